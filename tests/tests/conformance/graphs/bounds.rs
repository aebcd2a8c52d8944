//! Axes whose live length a parameter gives.

use cutensor::DType::{F32, I32};
use cutensor::{ErrorKind, Result};
use cutensor_graph::{Pass, ReductionOp, Row, View};
use cutensor_tests::graphs::Scenario;
use cutensor_tests::{Array, Tally};
use fastrand::Rng;

use crate::Target;

crate::on_every_device!(
    random_graphs_follow_their_bounds,
    a_bound_out_of_range_writes_nothing,
    long_axes_stop_anywhere,
    rows_that_are_not_bounded_may_be_split
);

/// The extent that each parameter bounds.
const BOUNDED: [(&str, usize); 2] = [("m", 5), ("n", 7)];

/// Adds an op on `x`, or fails as the graph refuses it.
fn extend(
    rng: &mut Rng,
    scenario: &mut Scenario,
    pool: &[String],
    out: &str,
) -> Result<Option<String>> {
    let [x, y] =
        [(); 2].map(|()| pool[rng.usize(pool.len().saturating_sub(4)..pool.len())].clone());
    let [extents, others] =
        [&x, &y].map(|name| scenario.graph.descriptor(name).unwrap().extents().to_vec());
    let (axis, fresh, mut order) = (
        rng.usize(..extents.len().max(1)),
        format!("{out}.other"),
        Vec::from_iter(0..extents.len()),
    );
    rng.shuffle(&mut order);
    let choice = if extents.is_empty() { 0 } else { rng.usize(..14) };
    let label = |extents: &[usize]| {
        String::from_iter(extents.iter().map(|&extent| char::from(b'a' + extent as u8 % 26)))
    };
    let mut wider = extents.clone();
    wider.get_mut(axis).into_iter().for_each(|extent| *extent += 3);
    let graph = &mut scenario.graph;
    Ok(Some(match choice {
        0 => graph.map(out, [&x], |[x]| x * 0.5 + 1)?,
        1 => graph.map(out, [&x, &y], |[x, y]| x - y)?,
        2 => {
            graph.reduce(out, [ReductionOp::Sum, ReductionOp::Max][rng.usize(..2)], &x, &[axis])?
        }
        3 => graph.softmax(out, &x)?,
        4 => graph.view(out, &x, View::Permute(order))?,
        5 | 6 => graph.bound(out, &x, axis, if extents[axis] == 5 { "m" } else { "n" })?,
        7 => {
            let (left, right) = (label(&extents), label(&others));
            let mut kept: Vec<_> =
                left.chars().chain(right.chars()).filter(|_| rng.bool()).collect();
            kept.sort_unstable();
            kept.dedup();
            graph.einsum(out, &format!("{left},{right}->{}", String::from_iter(kept)), &[&x, &y])?
        }
        8 => {
            scenario.input(&fresh, Array::new(I32, &[3], &[4., 0., 2.]));
            scenario.graph.gather(out, &x, axis, &fresh)?
        }
        9 => {
            scenario.table(&fresh, Array::iota(F32, &wider));
            return scenario
                .graph
                .write_rows(&fresh, axis, Row::parameter("row"), &x)
                .map(|()| None);
        }
        10 => {
            scenario.table(&fresh, Array::iota(F32, &extents));
            return scenario.graph.update([&fresh, &x], |[old, x]| old + 2 * x).map(|()| None);
        }
        11 => {
            let positions = Vec::from_iter((0..extents[axis]).map(|_| f64::from(rng.i8(-1..6))));
            scenario.input(out, Array::new(I32, &[extents[axis]], &positions));
            scenario.table(&fresh, Array::iota(F32, &wider));
            return scenario.graph.scatter(&fresh, axis, out, &x).map(|()| None);
        }
        12 => graph.view(
            out,
            &x,
            [View::Reverse(axis), View::Narrow { axis, start: 1, length: 2 }][rng.usize(..2)]
                .clone(),
        )?,
        _ => {
            graph.argmax(&fresh, &x, axis)?;
            graph.map(out, [&fresh], |[at]| at.cast(F32))?
        }
    }))
}

fn random_graphs_follow_their_bounds(target: &Target) {
    let mut tally = Tally::default();
    for seed in 0..if target.device.is_cuda() { 12 } else { 300 } {
        let (rng, mut scenario) = (&mut Rng::with_seed(seed).fork(), Scenario::default());
        scenario.parameter("row", rng.i64(0..4));
        for (name, _) in BOUNDED {
            scenario.parameter(name, 1);
        }
        scenario.seeded_input("a", F32, &[5, 4, 7]);
        let mut pool = vec![scenario.seeded_input("b", F32, &[4, 7])];
        pool.push(scenario.graph.bound("live a", "a", 0, "m").unwrap());
        pool.push(scenario.graph.bound("live b", "b", 1, "n").unwrap());
        for number in 0..10 {
            match extend(rng, &mut scenario, &pool, &format!("t{number}")) {
                Ok(result) => pool.extend(result),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Invalid),
            }
        }
        let last = pool.len() - 1;
        (1..=last)
            .filter(|&at| at == last || rng.u8(..4) == 0)
            .for_each(|at| scenario.output(&pool[at]));
        for passes in [Pass::ALL, &[]] {
            let compiled = scenario
                .graph
                .compile_with(&target.device, &target.compile_options().with_passes(passes));
            let mut compiled =
                compiled.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{}", scenario.graph));
            for _ in 0..3 {
                // A parameter may have come to bound a shorter axis too.
                let mut most = BOUNDED;
                for op in scenario.graph.ops() {
                    if let cutensor_graph::Sym::View(View::Bound { axis, parameter }) = &op.sym {
                        let extent = scenario.graph.descriptor(&op.out).unwrap().extents()[*axis];
                        most.iter_mut()
                            .filter(|it| it.0 == parameter)
                            .for_each(|it| it.1 = it.1.min(extent));
                    }
                }
                scenario.parameters.extend(
                    most.map(|(name, extent)| (name.to_owned(), rng.i64(1..=extent as i64))),
                );
                tally += scenario.check_compiled(&target.device, &mut compiled);
            }
        }
    }
    assert!(tally.checked > 10 * tally.unspecified, "too little was checked: {tally:?}");
}

fn a_bound_out_of_range_writes_nothing(target: &Target) {
    let mut scenario = Scenario::default();
    scenario.seeded_input("x", F32, &[4, 2]);
    scenario.table("cache", Array::iota(F32, &[6, 2]));
    scenario.table("early", Array::iota(F32, &[2]));
    scenario.parameter("count", 2);
    scenario.parameter("row", 4);
    scenario.graph.update(["early"], |[x]| x + 1).unwrap();
    scenario.graph.bound("live", "x", 0, "count").unwrap();
    scenario.graph.write_rows("cache", 0, Row::parameter("row"), "live").unwrap();
    let mut compiled = target.check_graph(&scenario);
    let range = |value| {
        format!(
            "parameter `count` is {value}, but it bounds axis 0 of `x`, so it must be from 1 to 4"
        )
    };
    let rows = "3 row(s) from row 4 are out of range for `cache`, which has 6".to_owned();
    for (count, message) in [(0, range(0)), (5, range(5)), (i64::MIN, range(i64::MIN)), (3, rows)] {
        scenario.parameters.insert("count".into(), count);
        let (outcome, after) = scenario.run(&target.device, &mut compiled);
        assert!(outcome.as_ref().unwrap_err().to_string().ends_with(&message), "{outcome:?}");
        assert!(after == *scenario.initial());
    }
}

/// These are long enough for packs, tiles and split rows.
fn long_axes_stop_anywhere(target: &Target) {
    for (extents, axis) in [([1030, 3], 0), ([3, 1030], 1), ([2, 4096], 1)] {
        let mut scenario = Scenario::default();
        scenario.seeded_input("x", F32, &extents);
        scenario.parameter("length", 1);
        scenario.graph.bound("live", "x", axis, "length").unwrap();
        scenario.graph.map("mapped", ["live"], |[x]| x + 1).unwrap();
        scenario.graph.reduce("along", ReductionOp::Sum, "live", &[axis]).unwrap();
        scenario.graph.reduce("across", ReductionOp::Min, "live", &[1 - axis]).unwrap();
        scenario.graph.einsum("gram", ["ki,kj->ij", "ik,jk->ij"][axis], &["live", "live"]).unwrap();
        ["mapped", "along", "across", "gram"].into_iter().for_each(|name| scenario.output(name));
        let mut compiled =
            scenario.graph.compile_with(&target.device, &target.compile_options()).unwrap();
        for length in [1, 6, 513, 1029, extents[axis] as i64] {
            scenario.parameters.insert("length".into(), length);
            scenario.check_compiled(&target.device, &mut compiled);
        }
    }
}

fn rows_that_are_not_bounded_may_be_split(target: &Target) {
    let mut scenario = Scenario::default();
    scenario.seeded_input("experts", F32, &[5, 3, 8]);
    scenario.seeded_input("x", F32, &[4, 8]);
    scenario.input("at", Array::new(I32, &[2], &[1., 3.]));
    scenario.table("cache", Array::iota(F32, &[4, 10]));
    scenario.parameter("count", 2);
    scenario.parameter("row", 1);
    let graph = &mut scenario.graph;
    graph.bound("live", "x", 0, "count").unwrap();
    graph.gather("chosen", "experts", 0, "at").unwrap();
    graph.einsum("product", "tk,eok->teo", &["live", "chosen"]).unwrap();
    graph.view("flat", "product", View::Reshape(vec![4, 6])).unwrap();
    graph.write_rows("cache", 1, Row::parameter("row"), "flat").unwrap();
    target.check_graph(&scenario);
}
