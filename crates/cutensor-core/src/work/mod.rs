//! What one step asks of a back end.

mod bounded;
mod formula;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use bounded::Bounded;

use crate::lowering::{Lowering, Signature};
use crate::nest::{Access, Nest};
use crate::program::Instruction;
use crate::sparse::Table;
use crate::{DType, Engine, OperationDescriptor, ReductionOp, Result, StepExplanation};

/// One step's computation, with no memory attached. Cloning is cheap.
///
/// The [nest](Self::nest) gives the whole meaning. Work that came from a descriptor keeps it
/// too, for engines that match on formulas: its inputs and scalars are the nest's, in order.
///
/// Three sorts of work have a nest that only lists their arguments: a [table](Self::table) of products
/// of blocks, a descriptor that is offered to a library as a [shortcut](crate::lowering::Shortcut), and
/// [compound](Self::compound) work, which no back end sees.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Work(Arc<Parts>);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
struct Parts {
    kind: &'static str,
    nest: Nest,
    operation: Option<OperationDescriptor>,
    flops: u128,
    listing: Option<Listing>,
    bounded: Option<Bounded>,
}

/// What stands in for the program of a nest that only lists its arguments.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
struct Listing {
    in_place: Vec<(usize, usize)>,
    lowering: Option<SharedLowering>,
    table: Option<UnkeyedTable>,
}

/// A table that equality and hashing skip, since the work's descriptor determines it.
#[derive(Clone, Debug)]
struct UnkeyedTable(Arc<Table>);

impl PartialEq for UnkeyedTable {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for UnkeyedTable {}

impl Hash for UnkeyedTable {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// A lowering that is compared and hashed by its address.
#[derive(Clone, Debug)]
struct SharedLowering(Arc<Lowering>);

impl PartialEq for SharedLowering {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SharedLowering {}

impl Hash for SharedLowering {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl Work {
    /// An operation, as a single step.
    pub fn operation(operation: OperationDescriptor) -> Result<Self> {
        let spec = formula::spec(&operation)?;
        let operations_per_point = 1 + u128::from(!spec.reduced.is_empty());
        let nest = spec.build()?;
        let flops = points(&nest) * operations_per_point;
        Ok(Self(Arc::new(Parts {
            kind: operation.kind().name(),
            nest,
            operation: Some(operation),
            flops,
            listing: None,
            bounded: None,
        })))
    }

    /// An operation that no nest can express, as a single step with the arguments of `signature`.
    pub(crate) fn whole(
        operation: &OperationDescriptor,
        signature: &Signature,
        table: Option<Table>,
        flops: u128,
    ) -> Result<Self> {
        let (kind, nest) = (
            operation.kind().name(),
            Nest::listing(&signature.inputs, &signature.outputs, &signature.scalars)?,
        );
        let (in_place, table) =
            (signature.in_place.clone(), table.map(|it| UnkeyedTable(it.into())));
        let listing = Some(Listing { in_place, lowering: None, table });
        Ok(Self(Arc::new(Parts {
            kind,
            nest,
            operation: Some(operation.clone()),
            flops,
            listing,
            bounded: None,
        })))
    }

    /// A whole lowering as one step of another, so that it keeps its own choice of candidates.
    pub fn compound(kind: &'static str, lowering: Lowering) -> Result<Self> {
        let steps = lowering.candidates()[0].steps.iter();
        let flops = steps.map(|step| step.work.flops()).fold(0, u128::saturating_add);
        let Signature { inputs, outputs, scalars, in_place } = lowering.signature();
        let (nest, in_place) = (Nest::listing(inputs, outputs, scalars)?, in_place.clone());
        let listing = Some(Listing {
            in_place,
            lowering: Some(SharedLowering(Arc::new(lowering))),
            table: None,
        });
        Ok(Self(Arc::new(Parts { kind, nest, operation: None, flops, listing, bounded: None })))
    }

    /// Any nest, under the name that explanations give it.
    pub fn program(kind: &'static str, nest: Nest) -> Self {
        let is_arithmetic = |instruction: &&Instruction| {
            use Instruction::{Binary, Reduce, Scale, Select, Unary};
            matches!(instruction, Unary(..) | Binary(..) | Scale { .. } | Select(..) | Reduce(..))
        };
        let flops = points(&nest)
            * nest.program().instructions().iter().filter(is_arithmetic).count() as u128;
        Self(Arc::new(Parts { kind, nest, operation: None, flops, listing: None, bounded: None }))
    }

    /// The same work, counted as `flops` operations.
    #[must_use]
    pub fn costing(self, flops: u128) -> Self {
        Self(Arc::new(Parts { flops, ..Arc::unwrap_or_clone(self.0) }))
    }

    /// The name of the work in explanations.
    pub fn kind(&self) -> &'static str {
        self.0.kind
    }

    /// The meaning.
    pub fn nest(&self) -> &Nest {
        &self.0.nest
    }

    /// The descriptor that the work came from.
    pub fn descriptor(&self) -> Option<&OperationDescriptor> {
        self.0.operation.as_ref()
    }

    /// The products of blocks, if the work is block-sparse. It then has a descriptor too.
    pub fn table(&self) -> Option<&Table> {
        Some(&self.0.listing.as_ref()?.table.as_ref()?.0)
    }

    /// The lowering, if this is compound work.
    pub fn lowering(&self) -> Option<&Arc<Lowering>> {
        Some(&self.0.listing.as_ref()?.lowering.as_ref()?.0)
    }

    /// Whether the nest gives the meaning, and does not just list the arguments.
    pub fn has_program(&self) -> bool {
        self.0.listing.is_none()
    }

    /// The arguments of a run in which nothing is in place.
    pub fn signature(&self) -> Signature {
        let tensors = |all: &[Access]| all.iter().map(|access| access.tensor.clone()).collect();
        Signature {
            inputs: tensors(self.nest().inputs()),
            outputs: tensors(self.nest().outputs()),
            scalars: self.nest().program().scalars().into(),
            in_place: vec![],
        }
    }

    /// The arithmetic operations.
    pub fn flops(&self) -> u128 {
        self.0.flops
    }

    /// The bytes of all its tensors, each element counted once.
    pub fn bytes(&self) -> u128 {
        let nest = self.nest();
        let tensor_bytes = nest.inputs().iter().chain(nest.outputs()).map(|access| {
            let axes = nest.extents().iter().zip(&access.strides);
            let reached: usize =
                axes.filter(|&(_, &stride)| stride != 0).map(|(extent, _)| extent).product();
            let reached = if self.has_program() { reached } else { usize::MAX };
            (reached.min(access.tensor.span().len()) * access.dtype().size()) as u128
        });
        tensor_bytes.sum()
    }

    /// The type in which the work's sums are meant to be kept, if it has any; the narrowest, if it has
    /// several.
    pub fn sum_type(&self) -> Option<DType> {
        if self.table().is_some() {
            return self.descriptor().map(OperationDescriptor::arithmetic_type);
        }
        let program = self.nest().program();
        let sums = program.instructions().iter().filter_map(|instruction| match *instruction {
            Instruction::Reduce(ReductionOp::Sum, term) => Some(program.dtype(term)),
            _ => None,
        });
        sums.min_by_key(|dtype| dtype.size())
    }

    /// Whether it can be timed and compared on made-up operands. Bounds leave garbage beyond them, and
    /// made-up rows of a scatter would race.
    pub fn can_be_tried(&self) -> bool {
        let is_scattered = |output: &Access| {
            output.rows.is_some() && output.strides[..self.nest().kept_rank()].contains(&0)
        };
        self.bounded().is_none() && !self.nest().outputs().iter().any(is_scattered)
    }

    /// Whether there is no element to write. Back ends are never given such work.
    pub fn is_empty(&self) -> bool {
        match self.table() {
            Some(table) => table.sums().is_empty(),
            None => self.nest().program().stores().is_empty() && self.has_program(),
        }
    }

    /// Whether `input` may be the very memory of `output`. A descriptor's reduced inputs never may.
    pub fn allows_in_place(&self, input: usize, output: usize) -> bool {
        if let Some(listing) = &self.0.listing {
            return listing.in_place.contains(&(input, output));
        }
        let operation = self.bounded().map_or(self, Bounded::whole).descriptor();
        let reduced_inputs = operation.and_then(|operation| operation.form().reduced_inputs());
        self.is_empty()
            || input >= reduced_inputs.unwrap_or(0) && self.nest().allows_in_place(input, output)
    }

    /// Describes this work as run by `engine` in the program's own types, with its operation and byte
    /// counts.
    pub fn explain(&self, engine: Engine, why: impl Into<String>) -> StepExplanation {
        let sums = self.sum_type().map_or("no sums".into(), |dtype| format!("sums in {dtype}"));
        StepExplanation::new(self.kind(), engine, why.into(), self.flops(), self.bytes())
            .with_arithmetic(format!("{sums}, no tensor cores"))
    }
}

fn points(nest: &Nest) -> u128 {
    let is_empty = nest.program().stores().is_empty() || nest.is_empty_reduction();
    if is_empty { 0 } else { (nest.kept_size() * nest.reduced_size()) as u128 }
}
