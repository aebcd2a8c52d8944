//! The results as text, beside the goals.

use std::collections::BTreeMap;

use cutensor::Engine;

/// The kinds of work that have goals of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Two inputs that transposes would make into matrices.
    Contraction,
    /// One input, all of whose modes are kept.
    Transpose,
    /// One input with a sum or a diagonal.
    Reduction,
    /// An element-wise program.
    Fused,
    /// Any other einsum.
    Other,
}

/// A way to compute a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    /// Our plan, as it is routed by default.
    Ours,
    /// cuBLAS on operands that are matrices as they lie.
    Cublas,
    /// cuBLAS on other operands, with their transposes left out of the time.
    CublasOfEqualSize,
    /// cuBLAS and whatever transposes it needs.
    TransposeThenCublas,
    /// cuTENSOR called directly.
    RawCutensor,
    /// `torch.einsum`, with a row-major result.
    TorchEinsum,
    /// PyTorch, one operator at a time.
    TorchEager,
    /// `torch.compile`.
    TorchCompile,
    /// A copy that moves as many bytes. It has no result to check.
    DeviceCopy,
    /// Our plan, forced onto generated kernels.
    ForcedNvrtc,
    /// Our plan, forced onto cuTENSOR.
    ForcedCutensor,
}

impl Contender {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ours => "our plan",
            Self::Cublas => "cuBLAS (matrix-shaped)",
            Self::CublasOfEqualSize => "cuBLAS of equal size",
            Self::TransposeThenCublas => "transpose then cuBLAS",
            Self::RawCutensor => "raw cuTENSOR",
            Self::TorchEinsum => "torch.einsum",
            Self::TorchEager => "PyTorch eager",
            Self::TorchCompile => "torch.compile",
            Self::DeviceCopy => "a device copy",
            Self::ForcedNvrtc => "our plan forced to nvrtc",
            Self::ForcedCutensor => "our plan forced to cutensor",
        }
    }
}

/// The least speed that we aim at, as a multiple of a peer's.
#[derive(Clone, Copy)]
enum Goal {
    Mean(f64),
    Worst(f64),
}

const GOALS: [(Kind, Contender, Goal); 6] = [
    (Kind::Contraction, Contender::Cublas, Goal::Mean(0.95)),
    (Kind::Contraction, Contender::TransposeThenCublas, Goal::Mean(1.5)),
    (Kind::Contraction, Contender::TorchEinsum, Goal::Mean(1.5)),
    (Kind::Contraction, Contender::RawCutensor, Goal::Worst(0.95)),
    (Kind::Transpose, Contender::DeviceCopy, Goal::Mean(0.8)),
    (Kind::Fused, Contender::DeviceCopy, Goal::Mean(0.9)),
];

/// A case whose results were all right.
#[derive(Debug)]
pub struct Measured {
    /// The case's name.
    pub name: String,
    /// Its kind.
    pub kind: Kind,
    /// The engine of each step of our plan.
    pub engines: Vec<Engine>,
    /// Each contender that ran with its median time, ours first.
    pub seconds: Vec<(Contender, f64)>,
}

impl Measured {
    /// How many times as fast as each peer we are.
    fn ratios(&self) -> impl Iterator<Item = (Contender, f64)> {
        self.seconds[1..].iter().map(|&(peer, seconds)| (peer, seconds / self.seconds[0].1))
    }

    pub(super) fn line(&self, is_simulated: bool) -> String {
        let mut engines: Vec<_> = self.engines.iter().map(|engine| engine.name()).collect();
        engines.dedup();
        let describe = |(peer, ratio): (Contender, f64)| match is_simulated {
            true => peer.name().to_owned(),
            false => format!("{ratio:.2}x {}", peer.name()),
        };
        let ours = match is_simulated {
            true => "right".to_owned(),
            false => format!("{:.4} ms", self.seconds[0].1 * 1e3),
        };
        let peers: Vec<_> = self.ratios().map(describe).collect();
        format!("- `{}`: {ours} on {}; {}", self.name, engines.join(", "), peers.join(", "))
    }
}

/// A row for each kind and peer. A goal whose peer did not run keeps its row.
pub fn table(cases: &[Measured], is_simulated: bool) -> String {
    let mut rows: BTreeMap<(Kind, Contender), Vec<(f64, &str)>> = BTreeMap::new();
    for case in cases {
        for (kind, peer, _) in GOALS.into_iter().filter(|goal| goal.0 == case.kind) {
            rows.entry((kind, peer)).or_default();
        }
        for (peer, ratio) in case.ratios() {
            rows.entry((case.kind, peer)).or_default().push((ratio, &case.name));
        }
    }
    let mut text = String::from(
        "| Work | Beside | Cases | Geometric mean | Worst | Goal | Outcome |\n\
         |---|---|--:|--:|---|---|---|\n",
    );
    for ((kind, peer), ratios) in rows {
        let goal = GOALS.iter().find(|goal| (goal.0, goal.1) == (kind, peer)).map(|goal| goal.2);
        let mean =
            (ratios.iter().map(|ratio| ratio.0.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let (figures, outcome) = match ratios.iter().min_by(|x, y| x.0.total_cmp(&y.0)) {
            None => ("- | -".to_owned(), "did not run"),
            Some(_) if is_simulated => ("- | -".to_owned(), "no measurement"),
            Some(&(worst, name)) => {
                let outcome = match goal {
                    Some(Goal::Mean(least)) if mean >= least => "met",
                    Some(Goal::Worst(least)) if worst >= least => "met",
                    Some(_) => "MISSED",
                    None => "-",
                };
                (format!("{mean:.2} | {worst:.2} (`{name}`)"), outcome)
            }
        };
        let goal = match goal {
            Some(Goal::Mean(least)) => format!("mean {least}"),
            Some(Goal::Worst(least)) => format!("worst {least}"),
            None => "-".to_owned(),
        };
        let (peer, count) = (peer.name(), ratios.len());
        text += &format!("| {kind:?} | {peer} | {count} | {figures} | {goal} | {outcome} |\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::Contender::*;
    use super::*;

    fn cases() -> [Measured; 2] {
        [("first", 4.0, 1.0), ("second", 32.0, 8.0)].map(|(name, einsum, raw)| Measured {
            name: name.into(),
            kind: Kind::Contraction,
            engines: vec![Engine::Cutensor],
            seconds: vec![(Ours, 2.0), (TorchEinsum, einsum), (RawCutensor, raw)],
        })
    }

    #[test]
    fn goals_are_judged_by_the_mean_or_the_worst() {
        let table = table(&cases(), false);
        for row in [
            "| torch.einsum | 2 | 5.66 | 2.00 (`first`) | mean 1.5 | met |",
            "| raw cuTENSOR | 2 | 1.41 | 0.50 (`first`) | worst 0.95 | MISSED |",
            "| transpose then cuBLAS | 0 | - | - | mean 1.5 | did not run |",
        ] {
            assert!(table.contains(row), "{table}");
        }
    }

    #[test]
    fn the_simulator_gets_no_figure() {
        assert!(table(&cases(), true).contains("| 2 | - | - | mean 1.5 | no measurement |"));
        assert_eq!(
            cases()[0].line(true),
            "- `first`: right on cutensor; torch.einsum, raw cuTENSOR"
        );
    }
}
