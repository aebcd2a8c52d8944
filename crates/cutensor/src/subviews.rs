//! Views of parts of views, and of the same elements under other axes. None copies anything.

use crate::mistake::Mistake;
use crate::{BlockSparseDescriptor, Result, TensorDescriptor, TensorView, TensorViewMut};

macro_rules! subviews {
    ($($view:ident),*) => {$(
        impl<'a> $view<'a> {
            /// Reorders the axes.
            ///
            /// # Errors
            /// As [`TensorDescriptor::permute`].
            pub fn permute(self, axes: &[usize]) -> Result<Self> {
                self.with(|tensor| Ok((tensor.permute(axes)?, 0)))
            }

            /// Keeps `length` positions of `axis`, from `start`.
            ///
            /// # Errors
            /// If the axis has no such positions.
            pub fn narrow(self, axis: usize, start: usize, length: usize) -> Result<Self> {
                self.with(|tensor| tensor.narrow(axis, start, length))
            }

            /// Fixes `axis` at `index`, and drops it: NumPy's `a[:, index]` for axis 1.
            ///
            /// # Errors
            /// If the axis has no such index.
            pub fn select(self, axis: usize, index: usize) -> Result<Self> {
                self.with(|tensor| tensor.select(axis, index))
            }

            /// Keeps every `step`th position of `axis`: NumPy's `a[::step]`. A negative step starts
            /// from the end.
            ///
            /// # Errors
            /// If there is no such axis, or the step is 0.
            pub fn step_by(self, axis: usize, step: isize) -> Result<Self> {
                self.with(|tensor| tensor.step_by(axis, step))
            }

            /// Adds an axis of extent 1, which becomes number `axis`: NumPy's `a[:, None]` for axis 1.
            ///
            /// # Errors
            /// If `axis` is above the rank, or the rank is at its limit.
            pub fn insert_axis(self, axis: usize) -> Result<Self> {
                self.with(|tensor| Ok((tensor.insert_axis(axis)?, 0)))
            }

            /// The same elements in the same row-major order, under other extents.
            ///
            /// # Errors
            /// If the number of elements would change, or NumPy would have to copy them.
            pub fn reshape(self, extents: &[usize]) -> Result<Self> {
                self.with(|tensor| Ok((tensor.reshape(extents)?, 0)))
            }

            /// The block at `coordinates`, with its own extents, of the block-sparse `tensor` whose
            /// [buffer](BlockSparseDescriptor::buffer) this is.
            ///
            /// # Errors
            /// If this is not laid out as that buffer, or the block is not stored. A view for writing also
            /// needs the block not to overlap itself.
            pub fn block(self, tensor: &BlockSparseDescriptor, coordinates: &[usize]) -> Result<Self> {
                self.with(|buffer| block_within(buffer, tensor, coordinates))?.checked()
            }

            /// `change` gives elements of this view, and the offset of their first. The start wraps,
            /// because a view from a pointer starts at zero and a negative stride goes below that.
            fn with(self, change: impl FnOnce(&TensorDescriptor) -> Result<(TensorDescriptor, isize)>) -> Result<Self> {
                let (tensor, offset) = change(&self.tensor)?;
                let start = self.start.wrapping_add_signed(offset * tensor.dtype().size() as isize);
                Ok(Self { start, tensor, ..self })
            }
        }
    )*};
}

subviews!(TensorView, TensorViewMut);

impl TensorView<'_> {
    fn checked(self) -> Result<Self> {
        Ok(self)
    }
}

impl TensorViewMut<'_> {
    fn checked(self) -> Result<Self> {
        Self::new(self.memory, self.start, &self.tensor)
    }
}

fn block_within(
    buffer: &TensorDescriptor,
    tensor: &BlockSparseDescriptor,
    coordinates: &[usize],
) -> Result<(TensorDescriptor, isize)> {
    if !buffer.is_equivalent(tensor.buffer()) {
        return Err(Mistake::NotTheBuffer {
            found: buffer.clone(),
            expected: tensor.buffer().clone(),
        }
        .into());
    }
    let block = tensor
        .block(coordinates)
        .ok_or_else(|| Mistake::NoBlock { coordinates: coordinates.into() })?;
    Ok((block.tensor().clone(), if block.is_empty() { 0 } else { block.offset() as isize }))
}
