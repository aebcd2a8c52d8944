//! The same memory under other axes, for views and slots. An offset counts elements from the old element
//! at index zero to the new one.

use crate::{Error, ErrorKind, Result, TensorDescriptor};

#[derive(Debug, thiserror::Error)]
enum Mistake<'a> {
    #[error("axis {axis} of extents {extents:?} has no index {index}")]
    Index { extents: &'a [usize], axis: usize, index: usize },
    #[error("axis {axis} of extents {extents:?} cannot be read in steps of {step}")]
    Step { extents: &'a [usize], axis: usize, step: isize },
    #[error("extents {extents:?} cannot have a new axis at position {axis}")]
    NewAxis { extents: &'a [usize], axis: usize },
    #[error("extents {from:?} and {to:?} do not hold the same number of elements")]
    Count { from: &'a [usize], to: &'a [usize] },
    #[error("no strides give {tensor} the extents {to:?}; copy it first")]
    NeedsCopy { tensor: &'a TensorDescriptor, to: &'a [usize] },
}

impl From<Mistake<'_>> for Error {
    fn from(mistake: Mistake<'_>) -> Self {
        Self::new(ErrorKind::Invalid, mistake.to_string())
    }
}

#[doc(hidden)]
impl TensorDescriptor {
    /// Position `index` of `axis`, without that axis.
    pub fn select(&self, axis: usize, index: usize) -> Result<(Self, isize)> {
        let mistake = |_| Mistake::Index { extents: self.extents(), axis, index };
        let (_, offset) = self.narrow(axis, index, 1).map_err(mistake)?;
        Ok((self.with_axes(|axes| _ = axes.remove(axis))?, offset))
    }

    /// Every `step`th position of `axis`: from the first, or from the last if the step is negative.
    pub fn step_by(&self, axis: usize, step: isize) -> Result<(Self, isize)> {
        let Some(&extent) = self.extents().get(axis).filter(|_| step != 0) else {
            return Err(Mistake::Step { extents: self.extents(), axis, step }.into());
        };
        let first = if step < 0 { extent.saturating_sub(1) } else { 0 };
        let (_, offset) = self.narrow(axis, first, extent.min(1))?;
        let left = extent.div_ceil(step.unsigned_abs());
        // A stride that is never taken may be of any size.
        let factor = if left > 1 && self.element_count() > 0 { step } else { step.signum() };
        Ok((self.with_axes(|axes| axes[axis] = (left, axes[axis].1.wrapping_mul(factor)))?, offset))
    }

    /// With an axis of extent 1 before `axis`.
    pub fn insert_axis(&self, axis: usize) -> Result<Self> {
        if axis > self.rank() {
            return Err(Mistake::NewAxis { extents: self.extents(), axis }.into());
        }
        self.with_axes(|axes| axes.insert(axis, (1, 0)))
    }

    fn with_axes(&self, change: impl FnOnce(&mut Vec<(usize, isize)>)) -> Result<Self> {
        let mut axes = self.axes().collect();
        change(&mut axes);
        let (extents, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        Self::strided(&extents, &strides, self.dtype())
    }

    /// The same elements in the same row-major order, under other extents.
    pub fn reshape(&self, extents: &[usize]) -> Result<Self> {
        let packed = Self::contiguous(extents, self.dtype())?;
        if packed.element_count() != self.element_count() {
            return Err(Mistake::Count { from: self.extents(), to: extents }.into());
        }
        if packed.element_count() == 0 {
            return Ok(packed);
        }
        let needs_copy = || Mistake::NeedsCopy { tensor: self, to: extents };
        let mut old_axes = self.axes().rev().filter(|&(extent, _)| extent != 1);
        let mut strides = vec![0; extents.len()];
        // The old axes taken so far form one run, with `left` positions unassigned, `stride` apart.
        let (mut left, mut stride) = (1usize, 0isize);
        for (axis, &extent) in extents.iter().enumerate().rev() {
            while !left.is_multiple_of(extent) {
                let (old_extent, old_stride) = old_axes.next().ok_or_else(needs_copy)?;
                if left == 1 {
                    stride = old_stride;
                } else if stride.checked_mul(left as isize) != Some(old_stride) {
                    return Err(needs_copy().into());
                }
                left *= old_extent;
            }
            strides[axis] = stride;
            left /= extent;
            stride = stride.saturating_mul(extent as isize);
        }
        Self::strided(extents, &strides, self.dtype())
    }
}
