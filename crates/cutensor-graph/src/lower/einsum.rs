//! An einsum as an ordinary operation.

use cutensor::{ComputeType, DType, Mode, Result};

use super::{Draft, Formula, LabelledSlot, Lowerer};
use crate::Op;
use crate::check::node::Node;
use crate::check::operand::{Operand, overlap};

impl Lowerer<'_> {
    pub(super) fn einsum(&mut self, op: &Op, node: &Node) -> Result<()> {
        let (alpha, beta) = op.sym.einsum_factors().expect("only an einsum is a product");
        let write = &node.writes[0];
        let (factors, addend) = node.reads.split_at(node.reads.len() - usize::from(beta.is_some()));
        // A store that bounds guard cannot be in place.
        let accumulates =
            |c: &Operand| c.slot == write.slot && c.axes == write.axes && node.bounds.is_empty();
        let mut hazards = factors.iter().chain(addend.iter().filter(|c| !accumulates(c)));
        let is_staged =
            write.rows.is_some() || hazards.any(|read| overlap(&read.slot, &write.slot));
        let output = if is_staged { self.stage(write)? } else { write.clone() };

        let compute = match ComputeType::for_dtype(widest_type(node)) {
            ComputeType::Integer => ComputeType::Integer,
            full => self.options.compute_type().unwrap_or(full),
        };
        let (inputs, limits) = (
            node.reads.iter().map(LabelledSlot::from),
            self.limits_on(node, &Vec::from_iter(node.axes())),
        );
        let draft = self.draft(
            Formula::Einsum { alpha, beta, compute },
            inputs.collect(),
            vec![(&output).into()],
            limits,
        );
        self.drafts.push(Draft {
            reduced: node.reduced.iter().map(|&axis| axis as Mode).collect(),
            ..draft
        });
        if is_staged { self.copy(&output, write, op, node) } else { Ok(()) }
    }
}

/// The type that an einsum's operands and result promote to.
pub(super) fn widest_type(node: &Node) -> DType {
    let operands = DType::promote_all(node.reads.iter().map(Operand::dtype));
    operands.expect("an einsum has an operand").promote(node.writes[0].dtype())
}
