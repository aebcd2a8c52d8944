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
use self::draft::{Draft, Formula, LabelledSlot, Limit};
use self::steps::StepBuilder;
use crate::build::listing;
use crate::check::node::{EinsumClass, Node};
use crate::check::operand::Operand;
use crate::check::region::Part;
use crate::check::tensors::{TensorId, Tensors};
use crate::op::blame;
use crate::{Graph, Op, TensorOpSpec};

/// The passes that change no op, but save memory as steps are made.
#[derive(Clone, Copy)]
pub(crate) struct MemoryPlan {
    /// With one, chains run in blocks of rows.
    pub(crate) block_size: Option<BlockSize>,
    pub(crate) shares_buffers: bool,
}

pub(crate) fn lower(graph: &Graph, options: &PlanOptions, memory: MemoryPlan) -> Result<Lowering> {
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
    if let Some(size) = memory.block_size {
        drafts =
            blocks::cut_chains(drafts, size.within(options.workspace_cap()), &mut temporaries)?;
    }
    let mut builder = StepBuilder::new(options, temporaries);
    for draft in drafts {
        let op = &graph.ops()[draft.op];
        builder.bind(draft).map_err(blame(op))?;
    }
    if !memory.shares_buffers {
        builder.keep_temporaries_alive()?;
    }
    let descriptors =
        |ids: &[TensorId]| ids.iter().map(|&id| tensors[id].descriptor().clone()).collect();
    let signature = Signature {
        inputs: descriptors(&tensors.read_only),
        outputs: descriptors(&tensors.exported),
        ..Signature::default()
    };
    Lowering::new(signature, vec![Candidate::new("", builder.steps)])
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
                Some(EinsumClass::General) => return self.einsum(op, node),
                Some(EinsumClass::Streaming | EinsumClass::Pointwise) if has_fixed_address => {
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
        inputs: Vec<LabelledSlot>,
        outputs: Vec<LabelledSlot>,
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
        let bounds = node.bounds.iter().filter(|bound| axes.contains(&bound.axis));
        self.limits(bounds.map(|bound| (bound.axis as Mode, bound.parameter)))
    }

    /// A temporary that can stand in for `write`.
    fn stage(&mut self, write: &Operand) -> Result<Operand> {
        let extents = &write.slot.tensor().extents()[usize::from(write.rows.is_some())..];
        let slot = self.temporaries.add(TensorDescriptor::contiguous(extents, write.dtype())?);
        Ok(Operand { slot, rows: None, ..write.clone() })
    }
}

impl From<&Operand> for LabelledSlot {
    /// With the axes of its op as modes.
    fn from(operand: &Operand) -> Self {
        Self {
            slot: operand.slot.clone(),
            modes: operand.axes.iter().map(|&axis| axis as Mode).collect(),
        }
    }
}
