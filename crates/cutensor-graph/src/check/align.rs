//! Splits the axes of a fused op's parts, so that one can read another's result reshaped.
//!
//! Weights that are dequantised as `[rows, groups, 32]` are multiplied as `[rows, depth]`. The two
//! share a loop nest once the product's depth is two axes as well.

use cutensor::Result;

use super::node::Node;
use super::operand::Operand;
use super::space::Axis;
use super::tensors::Tensors;
use crate::{Op, TensorOpSpec};

impl Node {
    /// A node for each part of `op`, which has been checked.
    pub(crate) fn of_parts(op: &Op, tensors: &Tensors) -> Result<Vec<Self>> {
        let nodes = op.parts().iter().map(|part| Self::new(part, tensors));
        Ok(align(op.parts().iter(), nodes.collect::<Result<_>>()?))
    }
}

/// `nodes` are those of `parts`. Where axes cannot be made to agree, no region will take the parts.
pub(crate) fn align<'a>(parts: impl Iterator<Item = &'a Op>, mut nodes: Vec<Node>) -> Vec<Node> {
    let counts = |op: &Op| {
        matches!(op.prim(), Some(TensorOpSpec::Iota { .. } | TensorOpSpec::Argmax { .. }))
    };
    let is_rigid: Vec<_> = parts.map(counts).collect();
    while let Some((part, axis, inner)) = next_split(&nodes, &is_rigid) {
        split(&mut nodes[part], axis, inner);
    }
    nodes
}

/// A part, its axis, and the extent of the inner of the two axes that this should be.
fn next_split(nodes: &[Node], is_rigid: &[bool]) -> Option<(usize, Axis, usize)> {
    let find = |part: usize, own: &Operand, other: &Operand| {
        let is_free = |axis: Axis| {
            !is_rigid[part] && nodes[part].bounds.iter().all(|bound| bound.axis != axis)
        };
        let mut axes = own
            .slot
            .tensor()
            .axes()
            .zip(&own.axes)
            .filter(|&((_, stride), &axis)| stride > 0 && is_free(axis));
        axes.find_map(|((extent, stride), &axis)| {
            let steps = other
                .slot
                .tensor()
                .strides()
                .iter()
                .filter(|&&step| step > stride && step % stride == 0);
            let mut inners = steps.map(|step| (step / stride) as usize);
            Some((
                part,
                axis,
                inners.find(|&inner| inner < extent && extent.is_multiple_of(inner))?,
            ))
        })
    };
    let is_plain = |operand: &&Operand| operand.rows.is_none() && operand.slot.byte_offset() == 0;
    (1..nodes.len()).find_map(|reader| {
        nodes[reader].reads.iter().filter(is_plain).find_map(|read| {
            (0..reader).find_map(|writer| {
                let write = nodes[writer]
                    .writes
                    .iter()
                    .filter(is_plain)
                    .find(|it| it.tensor == read.tensor)?;
                find(reader, read, write).or_else(|| find(writer, write, read))
            })
        })
    })
}

fn split(node: &mut Node, axis: Axis, inner: usize) {
    let new = node.extents.len();
    node.extents[axis] /= inner;
    node.extents.push(inner);
    if node.reduced.contains(&axis) {
        node.reduced.push(new);
    }
    for operand in node.reads.iter_mut().chain(&mut node.writes) {
        operand.axes = (operand.axes.iter())
            .flat_map(|&own| [own].into_iter().chain((own == axis).then_some(new)))
            .collect();
        let rows = operand.rows.map(|_| operand.slot.tensor().extents()[0]);
        let extents: Vec<_> =
            rows.into_iter().chain(operand.axes.iter().map(|&own| node.extents[own])).collect();
        operand.slot = operand.slot.reshape(&extents).expect("an axis can always be split");
    }
}
