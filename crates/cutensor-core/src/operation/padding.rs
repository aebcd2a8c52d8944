//! Permutations whose result is surrounded by a constant.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Operation, lower};
use crate::invalid::Invalid;
use crate::lowering::{Lower, Lowering, Step};
use crate::{
    ComputeType, Mode, OperandDescriptor, OperationDescriptor, PlanOptions, Result, Scalar,
    TensorDescriptor,
};

/// The border of a padded permutation's output.
#[derive(Clone, Debug)]
pub struct Padding {
    /// For each axis of the output, the positions before and after the permuted tensor.
    pub widths: Vec<(usize, usize)>,
    /// What those positions get. It fits the output's type.
    pub value: Scalar,
    /// The permutation into the window that the border leaves.
    pub interior: OperationDescriptor,
}

impl OperationDescriptor {
    /// α·u(A), copied into the middle of the output, with `value` all around it.
    ///
    /// `output` is the whole result. `padding` has, for each of its axes, how many positions come
    /// before and after A. α does not scale `value`.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{ComputeType, DType, OperandDescriptor, OperationDescriptor, TensorDescriptor};
    ///
    /// // A 2x3 matrix, transposed, with a row of zeros above and two columns to the right.
    /// let a = OperandDescriptor::new(TensorDescriptor::contiguous(&[2, 3], DType::F32)?, &[0, 1])?;
    /// let output = TensorDescriptor::contiguous(&[1 + 3, 2 + 2], DType::F32)?;
    /// let padding = [(1, 0), (0, 2)];
    /// let padded = OperationDescriptor::padded_permutation(a, output, &[1, 0], &padding, 0, ComputeType::F32)?;
    /// assert_eq!(padded.output().extents(), [4, 4]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`permutation`](Self::permutation), for the output without its padding; unless there is
    /// one pair for each axis, which fits within it; and if the output's type cannot hold `value`.
    pub fn padded_permutation(
        a: OperandDescriptor,
        output: TensorDescriptor,
        modes: &[Mode],
        padding: &[(usize, usize)],
        value: impl Into<Scalar>,
        compute: ComputeType,
    ) -> Result<Self> {
        let (value, dtype) = (value.into(), output.dtype());
        let inner = output.extents().iter().zip(padding);
        let inner =
            inner.map(|(extent, &(before, after))| extent.checked_sub(before)?.checked_sub(after));
        let inner: Vec<_> =
            inner.collect::<Option<_>>().filter(|_| padding.len() == output.rank()).ok_or_else(
                || Invalid::Padding { extents: output.extents().into(), padding: padding.into() },
            )?;
        if !value.fits(dtype) {
            return Err(Invalid::PaddingValue { value, dtype }.into());
        }
        output.check_writable()?;
        let window = TensorDescriptor::strided(&inner, output.strides(), dtype)?;
        let interior = Self::permutation(a, window, modes, compute)?;
        let unpadded = Operation::clone(&interior.0);
        let output = OperandDescriptor::new(output, modes)?;
        let padding = Some(Box::new(Padding { widths: padding.into(), value, interior }));
        Ok(Self(Arc::new(Operation { output, padding, ..unpadded })))
    }

    /// The border of a padded permutation.
    #[doc(hidden)]
    pub fn padding(&self) -> Option<&Padding> {
        self.0.padding.as_deref()
    }
}

impl Padding {
    /// `operation`, whose padding this is, with another output or compute type.
    pub(super) fn of(
        &self,
        operation: &OperationDescriptor,
        output: TensorDescriptor,
        compute: ComputeType,
    ) -> Result<OperationDescriptor> {
        let (a, modes) = (operation.inputs()[0].clone(), operation.output_modes());
        OperationDescriptor::padded_permutation(a, output, modes, &self.widths, self.value, compute)
    }

    /// One step for each side of the border, and one for the interior.
    pub(super) fn lower(
        &self,
        operation: &OperationDescriptor,
        options: &PlanOptions,
    ) -> Result<Lowering> {
        if let Some(compute) = options.compute_type().filter(|&it| it != operation.compute_type()) {
            return self.of(operation, operation.output().clone(), compute)?.lower(options);
        }
        let mut signature = lower::signature(operation);
        signature.in_place.clear();
        let (mut window, mut fills) = (signature.output(0), Vec::new());
        for (axis, &(before, after)) in self.widths.iter().enumerate() {
            let inner = self.interior.output().extents()[axis];
            for (start, length) in [(0, before), (before + inner, after)] {
                if length > 0 {
                    fills.push(Step::fill(window.narrow(axis, start, length)?, self.value)?);
                }
            }
            window = window.narrow(axis, before, inner)?;
        }
        let mut candidate = lower::single_step(&self.interior, &signature, window, options)?;
        let flops = candidate.steps[0].work.flops();
        let shortcut = (!fills.is_empty())
            .then(|| operation.as_one_call("the border in the same call", &signature, flops));
        candidate.steps.append(&mut fills);
        Ok(Lowering::new(signature, vec![candidate])?.with_shortcut(shortcut))
    }

    fn identity(&self) -> impl Eq + Hash {
        (&self.widths, self.value.key(), &self.interior)
    }
}

impl PartialEq for Padding {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Padding {}

impl Hash for Padding {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
