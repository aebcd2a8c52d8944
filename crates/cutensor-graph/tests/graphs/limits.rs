//! How large a fused op gets, and how much memory a graph takes.

use cutensor::ReductionOp::Sum;
use cutensor::{Device, ErrorKind, OperationDescriptor, PlanOptions, SearchEffort};
use cutensor_graph::{ArenaSize, CompileOptions, Graph, Op, Pass, View};

use crate::floats;

fn optimised(graph: &Graph) -> Vec<Op> {
    graph.optimised(&CompileOptions::new()).unwrap().ops().into()
}

#[test]
fn a_long_chain_is_cut_at_48_parts_or_24_tensors() {
    for (reads_new_inputs, expected) in [(false, vec![48, 48, 4]), (true, vec![22, 22, 22, 22, 12])]
    {
        let mut graph = Graph::new();
        let mut x = graph.input("x", &floats(&[8])).unwrap();
        for number in 0..100 {
            let other = graph.input(&format!("other{number}"), &floats(&[8])).unwrap();
            let other = if reads_new_inputs { other } else { x.clone() };
            x = graph.map(&format!("x{number}"), [&x, &other], |[x, other]| x * other).unwrap();
        }
        graph.output(&x).unwrap();
        assert_eq!(
            optimised(&graph).iter().map(|op| op.covers.len()).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_few_very_long_rows_are_not_passed_over_twice() {
    for (extents, op_count) in [([1, 1 << 17], 1), ([64, 1 << 20], 1), ([1, 1 << 20], 3)] {
        let mut graph = Graph::new();
        graph.input("x", &floats(&extents)).unwrap();
        graph.softmax("y", "x").unwrap();
        graph.output("y").unwrap();
        assert_eq!(optimised(&graph).len(), op_count, "{extents:?}");
    }
}

/// Tensors of many sizes, each read by a later op at a random distance of up to `reach`.
fn varied(seed: u64, length: usize, reach: usize) -> Graph {
    let mut generator = fastrand::Rng::with_seed(seed);
    let mut graph = Graph::new();
    let mut names = vec![graph.input("x", &floats(&[1, 64])).unwrap()];
    for number in 0..length {
        let far = &names[generator.usize(names.len().saturating_sub(reach)..names.len())];
        let sum =
            graph.einsum(&format!("sum{number}"), "ik,jk->k", &[&names[number], far]).unwrap();
        let extents = View::Broadcast(vec![generator.usize(1..=64), 64]);
        let wide = graph.view(&format!("wide{number}"), &sum, extents).unwrap();
        names.push(graph.map(&format!("x{number}"), [&wide], |[x]| x.tanh()).unwrap());
    }
    graph.reduce("y", Sum, &names[length], &[0]).unwrap();
    graph.output("y").unwrap();
    graph
}

fn arena(graph: &Graph, options: &CompileOptions) -> ArenaSize {
    graph.compile_with(&Device::cpu_serial(), options).unwrap().arena()
}

#[test]
fn the_arena_is_close_to_the_peak_of_live_bytes() {
    let short = (0..20).map(|seed| varied(seed, 60, 1 + seed as usize));
    for graph in short.chain([varied(0, 1500, 1500)]) {
        let arena = arena(&graph, &CompileOptions::new());
        assert!(
            arena.peak_live_bytes > 0 && 4 * arena.bytes <= 5 * arena.peak_live_bytes,
            "{arena:?}"
        );
    }
}

#[test]
fn sharing_can_be_switched_off() {
    let mut graph = Graph::new();
    let mut x = graph.input("x", &floats(&[16, 16])).unwrap();
    for number in 0..6 {
        x = graph.einsum(&format!("x{number}"), "ij,jk->ik", &[&x, "x"]).unwrap();
    }
    graph.output(&x).unwrap();
    let apart = CompileOptions::new().without(Pass::ShareBuffers);
    assert_eq!(
        [&CompileOptions::new(), &apart].map(|options| arena(&graph, options).bytes),
        [2048, 5120]
    );

    let capped = apart
        .without(Pass::BlockRows)
        .with_plan_options(PlanOptions::new().with_workspace_cap(4096));
    let error = graph.compile_with(&Device::cpu_serial(), &capped).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
}

#[test]
fn an_einsum_is_searched_with_the_effort_asked_for_and_is_never_sliced() {
    let flops = |equation: &str, shapes: &[&[usize]], effort| {
        let layouts: Vec<_> = shapes.iter().map(|extents| floats(extents)).collect();
        let mut graph = Graph::new();
        let names: Vec<_> = (layouts.iter().enumerate())
            .map(|(number, layout)| graph.input(&format!("x{number}"), layout).unwrap())
            .collect();
        graph.einsum("y", equation, &names.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
        graph.output("y").unwrap();

        let (device, options) =
            (Device::cpu_serial(), PlanOptions::new().with_search_effort(effort));
        let alone = OperationDescriptor::einsum(equation, &layouts).unwrap();
        let expected = device.plan_with(&alone, &options).unwrap().explain().flops();
        let compiled =
            graph.compile_with(&device, &CompileOptions::new().with_plan_options(options));
        assert_eq!(compiled.unwrap().explain().flops(), expected);
        expected
    };
    let sides = [90, 80, 70, 9, 300, 200, 8, 100, 400, 50];
    let matrices: Vec<_> = sides.windows(2).collect();
    let chain = |effort| flops("ab,bc,cd,de,ef,fg,gh,hi,ij->aj", &matrices, effort);
    assert!(chain(SearchEffort::High) < chain(SearchEffort::Low));
    let rows = [30_000, 100];
    flops("ab,cbe,ae->ac", &[&rows, &[40, 100, 100], &rows], SearchEffort::Default);
}
