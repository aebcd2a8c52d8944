//! NumPy's broadcasting, step by step.

use cutensor_core::extents::broadcast;

use crate::mistake::Mistake;
use crate::passes::Traced;
use crate::{Fused, FusedRef, TensorDescriptor};

/// The extents of each output: those of the inputs that it depends on, broadcast together.
pub(super) fn output_extents(
    graph: &Fused,
    inputs: &[TensorDescriptor],
) -> Result<Vec<Vec<usize>>, Mistake> {
    let Traced { graph, origins } = Traced::new(graph).without_dead_steps();
    let mut steps: Vec<Vec<usize>> = Vec::with_capacity(graph.len());
    for (&(primitive, ref operands), &step) in graph.steps().iter().zip(&origins) {
        let mut extents = Vec::new();
        for &operand in operands {
            let other = match operand {
                FusedRef::Input(input) => inputs[input].extents(),
                FusedRef::Step(read) => &steps[read],
                FusedRef::Constant(_) => &[],
            };
            extents = broadcast(&extents, other).ok_or_else(|| Mistake::Broadcast {
                step,
                primitive,
                left: extents.clone(),
                right: other.into(),
            })?;
        }
        steps.push(extents);
    }
    Ok(graph.outputs().iter().map(|&step| steps[step].clone()).collect())
}
