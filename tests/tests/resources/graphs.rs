//! A warm run of a graph is one launch, and a failed one leaves a graph that still works.

#[path = "../../decoder/model.rs"]
mod model;
#[path = "../../decoder/weights.rs"]
mod weights;

use cutensor::{DType, Device, Tensor, TensorDescriptor, TensorView, TensorViewMut};
use cutensor_graph::{CompileOptions, CompiledGraph, Graph, GraphBuilder, Row};
use cutensor_simulator::{Counters, run};
use model::{Decoder, Model};

use crate::allocator;

const WARM_STEPS: usize = 4;

/// Warms a decoder, calls `between`, and decodes on with no use of the heap. It gives the logits.
fn decode(device: &Device, options: &CompileOptions, mut between: impl FnMut()) -> Vec<f32> {
    let model = Model::new(device, &weights::seeded(1)).unwrap();
    let mut decoder = Decoder::new(&model, options).unwrap();
    (0..2).for_each(|position| decoder.feed(7, position).unwrap());
    between();
    let before = allocator::allocations();
    (2..2 + WARM_STEPS).for_each(|position| decoder.feed(3 * position, position).unwrap());
    assert_eq!(allocator::allocations(), before);
    between();
    decoder.prediction().unwrap().1
}

#[test]
fn a_warm_cpu_step_allocates_nothing() {
    decode(&Device::cpu_serial(), &CompileOptions::new(), || ());
}

#[test]
#[ignore = "needs NVRTC"]
fn a_warm_nvrtc_step_is_one_graph_launch() {
    run(|sim| {
        let device = Device::cuda(0).unwrap();
        let measure = |options: CompileOptions| {
            let mut counters = Vec::with_capacity(2);
            let logits = decode(&device, &options, || counters.push(sim.counters()));
            let costs = |now: Counters| {
                (
                    now.allocations,
                    now.synchronisations,
                    now.compilations,
                    now.plans_built,
                    now.live_objects,
                )
            };
            assert_eq!(costs(counters[0]), costs(counters[1]));
            let each = |count: fn(Counters) -> u64| {
                (count(counters[1]) - count(counters[0])) / WARM_STEPS as u64
            };
            (
                logits,
                each(|now| now.graph_launches),
                each(|now| now.kernel_launches + now.cutensor_executions),
            )
        };
        let (replayed, graph_launches, launches) = measure(CompileOptions::new());
        assert_eq!((graph_launches, launches), (1, 0));
        assert_eq!(sim.calls("cuGraphLaunch"), 1 + WARM_STEPS as u64);

        let (direct, graph_launches, fused) = measure(CompileOptions::new().with_replay(false));
        assert_eq!((graph_launches, direct), (0, replayed));
        let (_, _, unfused) = measure(CompileOptions::new().with_replay(false).with_passes(&[]));
        assert!(0 < fused && 2 * fused <= unfused, "{fused} launches, against {unfused}");
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_replays_every_live_length_from_one_capture() {
    run(|sim| {
        let (device, builder) = (Device::cuda(0).unwrap(), GraphBuilder::new());
        let x = Tensor::from_slice(&device, &[40, 24], &[1f32; 960]).unwrap();
        let live = builder.input("x", x.descriptor()).bound(0, builder.parameter("length"));
        builder.einsum("ki,kj->ij", [live + 1, live]).output("y");
        let mut compiled = builder.finish().unwrap().compile(&device).unwrap();
        let mut y = Tensor::zeros(&device, &[24, 24], DType::F32).unwrap();
        for length in [3, 40, 1, 17, 39] {
            compiled
                .run(&[("x", x.view())], &mut [("y", y.view_mut())], &[("length", length)])
                .unwrap();
            assert_eq!(y.to_vec::<f32>().unwrap(), [2.0 * length as f32; 576]);
        }
        assert_eq!((sim.calls("cuStreamBeginCapture_v2"), sim.calls("cuGraphLaunch")), (1, 4));
    });
}

/// history[row] = x + row.
fn recorder(device: &Device, x: &Tensor, history: &Tensor) -> CompiledGraph {
    let mut graph = Graph::new();
    graph.input("x", x.descriptor()).unwrap();
    graph.table("history", history.descriptor()).unwrap();
    graph.parameter("row").unwrap();
    graph.map("y", ["x", "row"], |[x, row]| x + row).unwrap();
    graph.write_rows("history", 0, Row::parameter("row"), "y").unwrap();
    graph.compile(device).unwrap()
}

fn record(
    compiled: &mut CompiledGraph,
    x: &Tensor,
    history: &mut Tensor,
    row: i64,
) -> cutensor::Result<()> {
    compiled.run(&[("x", x.view())], &mut [("history", history.view_mut())], &[("row", row)])
}

#[test]
#[ignore = "needs NVRTC"]
fn an_nvrtc_replay_follows_its_tensors_when_they_are_replaced() {
    run(|sim| {
        let device = Device::cuda(0).unwrap();
        let mut history = Tensor::zeros(&device, &[3], DType::I64).unwrap();
        let mut compiled =
            recorder(&device, &Tensor::zeros(&device, &[], DType::I64).unwrap(), &history);
        for value in [10i64, 20] {
            let x = Tensor::from_slice(&device, &[], &[value]).unwrap();
            history = Tensor::zeros(&device, &[3], DType::I64).unwrap();
            (0..3).for_each(|row| record(&mut compiled, &x, &mut history, row).unwrap());
            assert_eq!(history.to_vec::<i64>().unwrap(), [value, value + 1, value + 2]);
        }
        assert_eq!(sim.counters().graph_launches, 4);
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn an_nvrtc_parameter_that_failed_to_be_set_is_set_again() {
    run(|sim| {
        let device = Device::cuda(0).unwrap();
        let x = Tensor::from_slice(&device, &[], &[10i64]).unwrap();
        let mut history = Tensor::zeros(&device, &[3], DType::I64).unwrap();
        let mut compiled = recorder(&device, &x, &history);
        sim.fail_named("cuMemsetD32Async", 1);
        record(&mut compiled, &x, &mut history, 2).unwrap_err();
        record(&mut compiled, &x, &mut history, 2).unwrap();
        assert_eq!(history.to_vec::<i64>().unwrap(), [0, 0, 12]);
    });
}

#[test]
fn many_outputs_made_from_pointers_are_checked_for_overlap() {
    let tensor = TensorDescriptor::strided(&[2], &[2], DType::F32).unwrap();
    let mut graph = Graph::new();
    graph.input("x", &tensor).unwrap();
    for name in ["a", "b", "c"] {
        graph.table(name, &tensor).unwrap();
        graph.update([name, "x"], |[old, x]| old + x).unwrap();
    }
    let mut compiled = graph.compile(&Device::cpu_serial()).unwrap();
    let cases =
        [([0, 9, 3, 6], true), ([1, 0, 5, 4], true), ([5, 9, 3, 0], false), ([0, 9, 3, 7], false)];
    for ([x, a, b, c], are_apart) in cases {
        let mut memory = [1f32; 12];
        let base = memory.as_mut_ptr();
        // SAFETY: the views are within `memory`. Those that overlap are refused before any access.
        let (input, mut tables) = unsafe {
            let table =
                |(name, at)| (name, TensorViewMut::from_raw_parts(base.add(at), &tensor).unwrap());
            (
                TensorView::from_raw_parts(base.add(x), &tensor).unwrap(),
                [("a", a), ("b", b), ("c", c)].map(table),
            )
        };
        assert_eq!(compiled.run(&[("x", input)], &mut tables, &[]).is_ok(), are_apart);
        assert_eq!(memory.iter().sum::<f32>(), if are_apart { 18.0 } else { 12.0 });
    }
}
