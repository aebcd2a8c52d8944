//! Each case, and a suite's totals, as text.

use std::collections::BTreeMap;

use super::measured::{Contender, Measured};

/// As a file of cases has them.
pub fn shapes(shapes: &[Vec<usize>]) -> String {
    let shape = |shape: &Vec<usize>| match &shape[..] {
        [] => "-".to_owned(),
        extents => extents.iter().map(usize::to_string).collect::<Vec<_>>().join("x"),
    };
    shapes.iter().map(shape).collect::<Vec<_>>().join(",")
}

/// Our plans, and then each peer with how many times as fast as it the default plan is.
pub fn line(case: &Measured, is_simulated: bool) -> String {
    let ours = |plan| match case.time(plan).filter(|_| !is_simulated) {
        Some(seconds) => format!("{:.4} ms", seconds * 1e3),
        None => "right".to_owned(),
    };
    let size = case.shrunk.as_ref().map(|shrunk| format!(" at {}", shapes(&shrunk.shapes)));
    let (name, size) = (&case.name, size.unwrap_or_default());
    let mut text = format!("- `{name}`{size}: {} on {}", ours(Contender::Ours), case.route);
    if let Some(route) = &case.tuned_route {
        let (tuned, count) = (ours(Contender::Tuned), case.alternatives);
        text += &format!("; tuned, {tuned} on {route}, of {count} alternatives");
    }
    let peers = case.seconds[1..].iter().filter(|timed| timed.0 != Contender::Tuned);
    let peers = peers.map(|&(peer, seconds)| {
        let ratio = if is_simulated {
            String::new()
        } else {
            format!("{:.2}x ", seconds / case.seconds[0].1)
        };
        let remark = if case.imprecise.contains(&peer) { " (less precise)" } else { "" };
        format!("{ratio}{}{remark}", peer.name())
    });
    text += &format!("; {}", peers.collect::<Vec<_>>().join(", "));
    if let Some(route) = case.missed_route() {
        text += &format!("\n  ANOTHER ROUTE: at full extents it takes {route}");
    }
    case.warnings.iter().fold(text, |text, warning| format!("{text}\n  FAILED: {warning}"))
}

/// What was done for a suite of `count` cases, of which `cases` were right.
pub fn totals(cases: &[Measured], count: usize) -> String {
    let total = |of: fn(&Measured) -> usize| cases.iter().map(of).sum::<usize>();
    let mut routes = BTreeMap::new();
    for case in cases {
        *routes.entry(case.route.to_string()).or_insert(0) += 1;
    }
    let routes: Vec<_> =
        routes.iter().map(|(route, count)| format!("{count} on {route}")).collect();
    let mut text = format!(
        "{} of {count} cases are right: {}. {} results were checked, and {} alternatives timed.",
        cases.len(),
        routes.join("; "),
        total(|case| case.checked),
        total(|case| case.alternatives),
    );
    let missed = total(|case| case.missed_route().is_some().into());
    if missed > 0 {
        // The bundle's summary reads this line.
        text += &format!(
            "\nincomplete: {missed} case(s) have no shrink within --max-volume that keeps the route"
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use cutensor::Engine;

    use super::super::route::Step;
    use super::super::{Kind, Route, Shrunk};
    use super::Contender::*;
    use super::*;

    fn case() -> Measured {
        let route = Route(vec![Step::Compute(Engine::Cutensor)]);
        Measured {
            tuned_route: Some(Route(vec![
                Step::Copy(Engine::Nvrtc),
                Step::Compute(Engine::Cublaslt),
            ])),
            seconds: vec![(Ours, 0.002), (Tuned, 0.001), (RawCutensor, 0.003)],
            imprecise: vec![RawCutensor],
            alternatives: 9,
            ..Measured::new("first".into(), Kind::Contraction, route)
        }
    }

    #[test]
    fn the_default_stands_beside_the_tuned() {
        assert_eq!(
            line(&case(), false),
            "- `first`: 2.0000 ms on cutensor; tuned, 1.0000 ms on nvrtc copy + cublaslt, of 9 \
             alternatives; 1.50x raw cuTENSOR (less precise)"
        );
    }

    #[test]
    fn the_simulator_gets_no_figure_and_owns_up_to_another_route() {
        let full_route = Route(vec![Step::Compute(Engine::Nvrtc)]);
        let shrunk = Some(Shrunk { shapes: vec![vec![2, 3], vec![]], full_route });
        let cases = [case(), Measured { shrunk, ..case() }];
        assert_eq!(
            line(&cases[1], true),
            "- `first` at 2x3,-: right on cutensor; tuned, right on nvrtc copy + cublaslt, of 9 \
             alternatives; raw cuTENSOR (less precise)\n  ANOTHER ROUTE: at full extents it takes nvrtc"
        );
        assert!(totals(&cases, 2).contains("\nincomplete: 1 case"));
        assert!(!totals(&cases[..1], 1).contains("incomplete"));
    }
}
