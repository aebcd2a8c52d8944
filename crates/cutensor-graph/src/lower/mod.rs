//! From a graph to the steps of a plan.
//!
//! An op becomes a [draft] of one loop nest or of an einsum. A result that cannot be written where it
//! belongs as it is computed is *staged*: written to a temporary, then copied. Chains of drafts are cut
//! into [blocks], and then each becomes its [steps].

mod blocks;
mod copies;
mod draft;
mod einsum;
mod masks;
mod nest;
mod scalar;
mod steps;

use std::sync::Arc;

use cutensor::{Mode, PlanOptions, Result, TensorDescriptor};
use cutensor_core::lowering::{Buffer, Candidate, Lowering, Signature, Slot};

pub(crate) use self::blocks::BlockSize;
use self::draft::{Draft, Formula, Labelled, Limit};
use self::steps::Binder;
use crate::mistake::blame;
use crate::node::{Node, Operand, Product};
use crate::region::Part;
use crate::tensors::{TensorId, Tensors};
use crate::{Graph, Op, TensorOpSpec, listing};

/// With a `block_size`, chains run in blocks of rows.
pub(crate) fn lower(
    graph: &Graph,
    options: &PlanOptions,
    block_size: Option<BlockSize>,
    shares_buffers: bool,
) -> Result<Lowering> {
    let tensors = &graph.tensors;
    let mut lowerer = Lowerer {
        tensors,
        options,
        drafts: Vec::with_capacity(graph.ops().len()),
        temporaries: Temporaries(tensors.len()),
        current: (0, "".into()),
    };
    for (position, op) in graph.ops().iter().enumerate() {
        lowerer.current = (position, listing::label(op).into());
        lowerer.op(op).map_err(blame(op))?;
    }
    let Lowerer { mut drafts, mut temporaries, .. } = lowerer;
    if let Some(size) = block_size {
        drafts =
            blocks::cut_chains(drafts, size.within(options.workspace_cap()), &mut temporaries)?;
    }
    let mut binder = Binder::new(options, temporaries);
    for draft in drafts {
        let op = &graph.ops()[draft.op];
        binder.bind(draft).map_err(blame(op))?;
    }
    if !shares_buffers {
        binder.keep_temporaries_alive()?;
    }
    let descriptors =
        |ids: &[TensorId]| ids.iter().map(|&id| tensors[id].descriptor().clone()).collect();
    let signature = Signature {
        inputs: descriptors(&tensors.read_only),
        outputs: descriptors(&tensors.exported),
        ..Signature::default()
    };
    Lowering::new(signature, vec![Candidate::new("", binder.steps)])
}

/// The number of the next temporary.
struct Temporaries(usize);

impl Temporaries {
    fn add(&mut self, tensor: TensorDescriptor) -> Slot {
        self.0 += 1;
        Slot::whole(Buffer::Temporary(self.0 - 1), tensor)
    }
}

struct Lowerer<'a> {
    tensors: &'a Tensors,
    options: &'a PlanOptions,
    drafts: Vec<Draft>,
    temporaries: Temporaries,
    /// The position and the label of the op that is being lowered.
    current: (usize, Arc<str>),
}

impl Lowerer<'_> {
    fn op(&mut self, op: &Op) -> Result<()> {
        let nodes = Node::of_parts(op, self.tensors)?;
        if let [node] = nodes.as_slice() {
            if let Some(&TensorOpSpec::Scatter { axis }) = op.prim() {
                return self.scatter(node, axis);
            }
            // Only a nest can take its address from a parameter. That beats staging unless the
            // product needs an engine that reuses elements.
            let has_fixed_address = op.row_params().is_empty();
            match node.product {
                Some(Product::General) => return self.einsum(op, node),
                Some(Product::Streaming | Product::Pointwise) if has_fixed_address => {
                    return self.einsum(op, node);
                }
                _ => {}
            }
        }
        self.nest(op, &Part::zip(op, &nodes).collect::<Vec<_>>())
    }

    fn draft(
        &self,
        formula: Formula,
        inputs: Vec<Labelled>,
        outputs: Vec<Labelled>,
        limits: Vec<Limit>,
    ) -> Draft {
        let (op, label) = self.current.clone();
        Draft { formula, inputs, outputs, reduced: vec![], limits, op, label }
    }

    fn limits(&self, bounds: impl Iterator<Item = (Mode, TensorId)>) -> Vec<Limit> {
        bounds
            .map(|(mode, id)| Limit { mode, parameter: self.tensors[id].slot.clone(), offset: 0 })
            .collect()
    }

    /// The bounds of `node` on `axes`, which are its modes as well.
    fn limits_on(&self, node: &Node, axes: &[usize]) -> Vec<Limit> {
        self.limits(
            node.bounds
                .iter()
                .filter(|it| axes.contains(&it.0))
                .map(|&(axis, id)| (axis as Mode, id)),
        )
    }

    /// A temporary that can stand in for `write`.
    fn stage(&mut self, write: &Operand) -> Result<Operand> {
        let extents = &write.slot.tensor().extents()[usize::from(write.rows.is_some())..];
        let slot = self.temporaries.add(TensorDescriptor::contiguous(extents, write.dtype())?);
        Ok(Operand { slot, rows: None, ..write.clone() })
    }
}

impl From<&Operand> for Labelled {
    /// With the axes of its op as modes.
    fn from(operand: &Operand) -> Self {
        Self {
            slot: operand.slot.clone(),
            modes: operand.axes.iter().map(|&axis| axis as Mode).collect(),
        }
    }
}
