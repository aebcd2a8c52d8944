//! Parsing, planning and compiling a job ten times the size use about ten times the heap.

use cutensor::{DType, Device, TensorDescriptor};
use cutensor_fused::{Fused, FusedBuilder};
use cutensor_graph::Graph;

use crate::allocator;

/// Lists double as they grow, so bytes get more room than calls.
#[track_caller]
fn grows_linearly(size: usize, job: impl Fn(usize)) {
    let counters = || [allocator::allocations(), allocator::allocated_bytes()];
    let [small, large] = [size, 10 * size].map(|size| {
        let before = counters();
        job(size);
        [0, 1].map(|which| counters()[which] - before[which])
    });
    assert!(large[0] <= 11 * small[0] && large[1] <= 14 * small[1], "{small:?} grew to {large:?}");
}

fn floats(extents: &[usize]) -> TensorDescriptor {
    TensorDescriptor::contiguous(extents, DType::F32).unwrap()
}

#[test]
fn with_the_steps_of_a_program() {
    grows_linearly(200, |steps| {
        let text = format!("y = x\n{}", "y = tanh(y) * x\n".repeat(steps / 2));
        let graph = Fused::parse(&text, &[("x", DType::F32)]).unwrap();
        Device::cpu_serial().plan(&graph.bind(&[floats(&[4096])]).unwrap()).unwrap();
    });
}

#[test]
fn with_tensors_of_different_shapes() {
    grows_linearly(50, |count| {
        let builder = FusedBuilder::new();
        let graph =
            builder.finish((0..count).map(|_| builder.input(DType::F32).exp() + 1)).unwrap();
        let layouts: Vec<_> = (0..count).map(|index| floats(&[1000 + index])).collect();
        Device::cpu_serial().plan(&graph.bind(&layouts).unwrap()).unwrap();
    });
}

#[test]
fn with_the_layers_of_a_forward_and_backward_pass() {
    grows_linearly(20, |layers| {
        let mut graph = Graph::new();
        let mut x = graph.input("x", &floats(&[8, 64])).unwrap();
        graph.input("w", &floats(&[64, 64])).unwrap();
        for layer in 0..layers {
            x = graph.einsum(&format!("product{layer}"), "bi,io->bo", &[&x, "w"]).unwrap();
            x = graph.softmax(&format!("saved{layer}"), &x).unwrap();
        }
        for layer in (0..layers).rev() {
            let operands = [&*x, &format!("saved{layer}")];
            x = graph.map(&format!("gated{layer}"), operands, |[x, saved]| x * saved).unwrap();
            x = graph.einsum(&format!("back{layer}"), "bo,io->bi", &[&x, "w"]).unwrap();
        }
        graph.output(&x).unwrap();
        graph.compile(&Device::cpu_serial()).unwrap();
    });
}
