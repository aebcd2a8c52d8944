//! Work whose extents a run cuts short.

use std::sync::Arc;

use super::{Parts, Work, formula};
use crate::nest::{Bound, Bounds, NestSpec};
use crate::{Mode, OperandDescriptor, OperationDescriptor, Result};

/// What [bounded](Work::bounded) work was made from, so that a back end can plan just its live part.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Bounded {
    whole: Work,
    spec: NestSpec,
    bounds: Bounds,
}

impl Work {
    /// The nest of `spec` within `bounds`, if there are any.
    pub fn program_within(kind: &'static str, spec: NestSpec, bounds: Bounds) -> Result<Self> {
        match bounds.modes.is_empty() {
            true => Ok(Self::program(kind, spec.build()?)),
            false => Self::program(kind, spec.clone().build()?).masked(spec, bounds),
        }
    }

    /// This descriptor within `bounds`, if there are any. It then counts as having no descriptor.
    pub fn operation_within(operation: OperationDescriptor, bounds: Bounds) -> Result<Self> {
        match bounds.modes.is_empty() {
            true => Self::operation(operation),
            false => Self::operation(operation.clone())?.masked(formula::spec(&operation)?, bounds),
        }
    }

    fn masked(self, spec: NestSpec, bounds: Bounds) -> Result<Self> {
        let (kind, flops, nest) = (self.kind(), self.flops(), spec.clone().build_masked(&bounds)?);
        let bounded = Some(Bounded { whole: self, spec, bounds });
        Ok(Self(Arc::new(Parts { kind, nest, operation: None, flops, listing: None, bounded })))
    }

    /// Its bounds. The nest has them as masks, and so gives the whole meaning all the same.
    pub fn bounded(&self) -> Option<&Bounded> {
        self.0.bounded.as_ref()
    }
}

impl Bounded {
    /// The work with no bounds. It takes the same arguments but for the bounds' inputs, which are last.
    pub fn whole(&self) -> &Work {
        &self.whole
    }

    /// Whether running the [whole](Self::whole) instead would only write more scratch memory.
    pub fn is_loose(&self) -> bool {
        !self.bounds.guards.contains(&true)
            && self.bounds.modes.iter().all(|(mode, _)| !self.spec.reduced.contains(mode))
    }

    /// Each bound, with the whole extent of its mode.
    pub fn bounds(&self) -> impl Iterator<Item = (Bound, usize)> + Clone {
        self.bounds.after(self.spec.inputs.len()).map(|bound| (bound, self.spec.extent(bound.mode)))
    }

    /// As [`whole`](Self::whole), cut to one length for each bound.
    pub fn live(&self, lengths: &[usize]) -> Result<Work> {
        let length = |mode: Mode, extent: usize| {
            // An axis that broadcasts stays as it is.
            let bounds = self
                .bounds()
                .zip(lengths)
                .filter(|((it, whole), _)| (it.mode, *whole) == (mode, extent));
            bounds.map(|(_, &length)| length).fold(extent, usize::min)
        };
        let Some(operation) = self.whole.descriptor() else {
            return Ok(Work::program(self.whole.kind(), self.spec.shortened(&length)?.build()?));
        };
        Work::operation(operation.shortened(&length)?)
    }
}

impl OperationDescriptor {
    /// The same operation on the beginning of each mode, whose `length` follows from its extent.
    #[doc(hidden)]
    pub fn shortened(&self, length: &dyn Fn(Mode, usize) -> usize) -> Result<Self> {
        let inputs = self.inputs().iter().map(|input| input.shortened(length));
        let modes = self.output_modes();
        let output = OperandDescriptor::new(self.output().clone(), modes)?.shortened(length)?;
        let (inputs, output) = (inputs.collect::<Result<_>>()?, output.tensor().clone());
        Self::new(self.form(), inputs, output, modes, self.compute_type())
    }
}
