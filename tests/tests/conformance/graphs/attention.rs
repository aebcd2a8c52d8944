//! Chains of product, row program and product, in blocks of rows.

use cutensor::DType::{F32, I64};
use cutensor_graph::{CompileOptions, CompiledGraph, Expr, Pass, ReductionOp, View};
use cutensor_tests::Array;
use cutensor_tests::graphs::Scenario;

use crate::Target;

crate::on_every_device!(
    masked_blocks_stop_short,
    other_masks_hide_nothing,
    a_sum_along_a_broadcast_keeps_its_repeats,
    a_prompt_of_any_length_follows_a_cache
);

const HEADS: usize = 2;
const TOKENS: usize = 43;
/// The scores take twice this, so they are cut into blocks of about ten rows.
const CAP: usize = 7500;

/// From a score, its key's position and its query's.
type Mask = for<'a> fn([Expr<'a>; 3]) -> Expr<'a>;

/// What comes between the mask and the product with the values.
#[derive(Clone, Copy, PartialEq)]
enum Weighting {
    Softmax,
    Raw,
}

fn attention(mask: Mask, weighting: Weighting) -> Scenario {
    let mut scenario = Scenario::default();
    for name in ["q", "k", "v"] {
        scenario.seeded_input(name, F32, &[HEADS, TOKENS, 3]);
    }
    let graph = &mut scenario.graph;
    graph.iota("keys", TOKENS, I64).unwrap();
    graph.view("queries", "keys", View::Reshape(vec![TOKENS, 1])).unwrap();
    graph.einsum("scores", "htd,hsd->hts", &["q", "k"]).unwrap();
    let mut shares = graph.map("masked", ["scores", "keys", "queries"], mask).unwrap();
    if weighting == Weighting::Softmax {
        shares = graph.softmax("shares", &shares).unwrap();
    }
    graph.einsum("y", "hts,hsd->thd", &[&shares, "v"]).unwrap();
    scenario.output("y");
    scenario
}

fn capped(target: &Target) -> CompileOptions {
    CompileOptions::new().with_plan_options(target.options.clone().with_workspace_cap(CAP))
}

/// The operations of the last product, as a share of those of the whole square.
fn share_of_work(compiled: &CompiledGraph) -> f64 {
    let explanation = compiled.explain();
    let last = explanation.steps().iter().filter(|step| step.label().starts_with("y from"));
    last.map(|step| step.flops()).sum::<u128>() as f64 / (2 * HEADS * TOKENS * TOKENS * 3) as f64
}

fn masked_blocks_stop_short(target: &Target) {
    const HIDDEN: f32 = f32::NEG_INFINITY;
    let masks: [(Mask, Weighting); 5] = [
        (|[score, key, query]| key.less_equal(query).select(score, HIDDEN), Weighting::Softmax),
        (
            |[score, key, query]| (query + 2).less(key).select(HIDDEN, score) * 0.5,
            Weighting::Softmax,
        ),
        // The first row sees nothing, and is NaN.
        (
            |[score, key, query]| score + (query - key).greater(0).select(0, HIDDEN).cast(F32),
            Weighting::Softmax,
        ),
        (
            |[score, key, query]| {
                (key.greater(query - 9) & !key.greater(query)).select(score, HIDDEN)
            },
            Weighting::Softmax,
        ),
        (|[score, key, query]| score * key.less_equal(query).cast(F32), Weighting::Raw),
    ];
    for (number, (mask, weighting)) in
        masks.into_iter().enumerate().take(if target.device.is_cuda() { 2 } else { 5 })
    {
        let scenario = attention(mask, weighting);
        let share = share_of_work(&scenario.check(&target.device, &capped(target)));
        assert!((0.45..0.7).contains(&share), "mask {number}: {share}");
        assert!(
            scenario
                .graph
                .compile_with(&target.device, &capped(target).without(Pass::BlockRows))
                .is_err()
        );
    }
}

fn other_masks_hide_nothing(target: &Target) {
    let masks: [(Mask, Weighting); 4] = [
        (
            |[score, key, query]| key.greater_equal(query).select(score, f32::NEG_INFINITY),
            Weighting::Softmax,
        ),
        // These scores of 0 each get a share.
        (|[score, key, query]| key.less_equal(query).select(score, 0), Weighting::Softmax),
        (
            |[score, key, query]| {
                (key.less_equal(query) | key.equal(40)).select(score, f32::NEG_INFINITY)
            },
            Weighting::Softmax,
        ),
        (|[score, key, query]| key.less_equal(query).select(score, 0) + 1, Weighting::Raw),
    ];
    for (mask, weighting) in masks.into_iter().take(if target.device.is_cuda() { 2 } else { 4 }) {
        assert_eq!(
            share_of_work(&attention(mask, weighting).check(&target.device, &capped(target))),
            1.0
        );
    }

    // A sum over the scores before their mask needs them all.
    let mut scenario = attention(|[score, ..]| score * 2, Weighting::Raw);
    let graph = &mut scenario.graph;
    graph.einsum("raw", "htd,hsd->hts", &["q", "k"]).unwrap();
    graph
        .push(cutensor_graph::Sym::reduce(ReductionOp::Sum, &[2], true).op("total", &["raw"]))
        .unwrap();
    graph
        .map("late", ["raw", "total", "keys", "queries"], |[raw, total, key, query]| {
            key.less_equal(query).select(raw - total, 0)
        })
        .unwrap();
    graph.einsum("z", "hts,hsd->thd", &["late", "v"]).unwrap();
    scenario.output("z");
    scenario.check(&target.device, &capped(target));
}

fn a_prompt_of_any_length_follows_a_cache(target: &Target) {
    const BUCKET: usize = 20;
    let mut scenario = Scenario::default();
    scenario.seeded_input("q", F32, &[BUCKET, HEADS, 2, 3]);
    scenario.seeded_input("new", F32, &[HEADS, BUCKET, 3]);
    // Only the first 25 rows have been written.
    let old = |at: usize| if at / 3 % TOKENS < 25 { (at as f64).sin() } else { f64::NAN };
    scenario.table(
        "cache",
        Array::new(F32, &[HEADS, TOKENS, 3], &Vec::from_iter((0..HEADS * TOKENS * 3).map(old))),
    );
    for name in ["position", "count", "length"] {
        scenario.parameter(name, 1);
    }
    let graph = &mut scenario.graph;
    graph.bound("live new", "new", 1, "count").unwrap();
    graph.write_rows("cache", 1, cutensor_graph::Row::parameter("position"), "live new").unwrap();
    graph.bound("live q", "q", 0, "count").unwrap();
    graph.bound("live cache", "cache", 1, "length").unwrap();
    graph.iota("keys", TOKENS, I64).unwrap();
    graph.iota("offsets", BUCKET, I64).unwrap();
    graph.view("queries", "offsets", View::Reshape(vec![BUCKET, 1])).unwrap();
    graph.einsum("scores", "thgd,hsd->hgts", &["live q", "live cache"]).unwrap();
    graph
        .map(
            "masked",
            ["scores", "keys", "queries", "position"],
            |[score, key, query, position]| {
                key.less_equal(query + position).select(score, f32::NEG_INFINITY)
            },
        )
        .unwrap();
    graph.softmax("shares", "masked").unwrap();
    graph.einsum("y", "hgts,hsd->thgd", &["shares", "live cache"]).unwrap();
    scenario.output("y");

    for options in [capped(target), target.compile_options()] {
        let mut compiled = scenario.graph.compile_with(&target.device, &options).unwrap();
        // The last fits the cache, though its whole bucket would not.
        for (position, count) in [(0, 1), (0, 20), (7, 13), (25, 18)] {
            let values = [("position", position), ("count", count), ("length", position + count)];
            scenario.parameters = values.map(|(name, value)| (name.to_owned(), value)).into();
            assert_eq!(scenario.check_compiled(&target.device, &mut compiled).unspecified, 0);
        }
    }
}

fn a_sum_along_a_broadcast_keeps_its_repeats(target: &Target) {
    let mut scenario = Scenario::default();
    // The scores are large enough to be cut on the CPU.
    let tokens = if target.device.is_cuda() { TOKENS } else { 400 };
    scenario.input("q", Array::filled(F32, &[tokens, 2], 1.0));
    scenario.graph.einsum("scores", "td,sd->ts", &["q", "q"]).unwrap();
    scenario.graph.view("repeated", "scores", View::Broadcast(vec![3, tokens, tokens])).unwrap();
    scenario.graph.reduce("y", ReductionOp::Sum, "repeated", &[0, 2]).unwrap();
    scenario.output("y");
    target.check_graph(&scenario);
}
