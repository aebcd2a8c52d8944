//! Parts of a plan's buffers.

use crate::{Error, ErrorKind, Mode, Result, TensorDescriptor};

/// Memory that a plan's steps use.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Buffer {
    /// This input of the execution.
    Input(usize),
    /// This output of the execution.
    Output(usize),
    /// Scratch memory, under any number that the candidate chooses.
    Temporary(usize),
}

/// How a slot moves from slice to slice.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Motion {
    /// The position of the cut in the candidate's [`Slicing`](super::Slicing).
    pub cut: usize,
    /// The distance from one piece to the next.
    pub bytes: isize,
    /// How many pieces lie within the buffer.
    pub pieces: usize,
}

/// A tensor within a buffer.
///
/// A slot starts as a whole buffer and can only be cut down or rearranged, so it never reaches the
/// gaps between a caller's elements, which may be another view's.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Slot {
    buffer: Buffer,
    whole: TensorDescriptor,
    tensor: TensorDescriptor,
    offset: isize,
    motions: Vec<Motion>,
}

impl Slot {
    /// All of `buffer`, which has the layout `tensor`.
    pub fn whole(buffer: Buffer, tensor: TensorDescriptor) -> Self {
        Self { buffer, whole: tensor.clone(), tensor, offset: 0, motions: vec![] }
    }

    /// The buffer.
    pub fn buffer(&self) -> Buffer {
        self.buffer
    }

    /// The layout of the whole buffer.
    pub fn buffer_tensor(&self) -> &TensorDescriptor {
        &self.whole
    }

    /// The layout of this part.
    pub fn tensor(&self) -> &TensorDescriptor {
        &self.tensor
    }

    /// Bytes from the buffer's element at index zero to this part's.
    pub fn byte_offset(&self) -> isize {
        self.offset * self.tensor.dtype().size() as isize
    }

    /// `length` positions of `axis`, from `start`.
    pub fn narrow(&self, axis: usize, start: usize, length: usize) -> Result<Self> {
        let (tensor, offset) = self.tensor.narrow(axis, start, length)?;
        Ok(self.with(tensor, offset))
    }

    /// What is added to the [offset](Self::byte_offset) in each slice.
    pub fn motions(&self) -> &[Motion] {
        &self.motions
    }

    /// The first of `pieces` consecutive runs of `length` positions of `axis`. In each slice it
    /// moves to the run that `cut` is at.
    pub fn moving(&self, axis: usize, length: usize, pieces: usize, cut: usize) -> Result<Self> {
        self.tensor.narrow(axis, 0, length.saturating_mul(pieces))?;
        let mut first = self.narrow(axis, 0, length)?;
        let moves = pieces > 1 && first.tensor.element_count() > 0;
        let stride = if moves { self.tensor.strides()[axis] * length as isize } else { 0 };
        let bytes = stride * self.tensor.dtype().size() as isize;
        first.motions.push(Motion { cut, bytes, pieces });
        Ok(first)
    }

    /// The elements whose indices agree wherever `modes`, one for each axis, do; and their modes.
    pub fn diagonal(&self, modes: &[Mode]) -> Result<(Self, Vec<Mode>)> {
        let mismatch = || invalid(format!("{} has no diagonal {modes:?}", self.tensor));
        if modes.len() != self.tensor.rank() {
            return Err(mismatch());
        }
        let (mut distinct, mut extents, mut strides) = (vec![], vec![], vec![]);
        for (&mode, (extent, stride)) in modes.iter().zip(self.tensor.axes()) {
            let stride = if extent > 1 && self.tensor.element_count() > 0 { stride } else { 0 };
            match distinct.iter().position(|&other| other == mode) {
                Some(axis) if extents[axis] == extent => strides[axis] += stride,
                Some(_) => return Err(mismatch()),
                None => {
                    distinct.push(mode);
                    extents.push(extent);
                    strides.push(stride);
                }
            }
        }
        let tensor = TensorDescriptor::strided(&extents, &strides, self.tensor.dtype())?;
        Ok((self.with(tensor, 0), distinct))
    }

    /// Every `step`th position of `axis`, from the first.
    pub fn step_by(&self, axis: usize, step: usize) -> Result<Self> {
        let (tensor, offset) =
            self.tensor.step_by(axis, isize::try_from(step).unwrap_or(isize::MAX))?;
        Ok(self.with(tensor, offset))
    }

    /// The positions of `axis`, last first.
    pub fn reverse(&self, axis: usize) -> Result<Self> {
        let (tensor, offset) = self.tensor.step_by(axis, -1)?;
        Ok(self.with(tensor, offset))
    }

    /// Every run of `length` positions of `axis`. A new first axis says where the run starts.
    pub fn runs(&self, axis: usize, length: usize) -> Result<Self> {
        let (run, _) = self.tensor.narrow(axis, 0, length)?;
        let starts = self.tensor.extents()[axis] - length + 1;
        let extents = [&[starts], run.extents()].concat();
        let strides = [&[run.strides()[axis]], run.strides()].concat();
        Ok(self.with(TensorDescriptor::strided(&extents, &strides, run.dtype())?, 0))
    }

    /// The same part of `outer`, which must be laid out as this part's whole buffer.
    pub fn within(&self, outer: &Self) -> Result<Self> {
        if !self.whole.is_equivalent(&outer.tensor) {
            return Err(invalid(format!("{} cannot stand for {}", outer.tensor, self.whole)));
        }
        Ok(outer.with(self.tensor.clone(), self.offset))
    }

    /// See [`TensorDescriptor::permute`].
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        Ok(self.with(self.tensor.permute(axes)?, 0))
    }

    /// See [`TensorDescriptor::broadcast`].
    pub fn broadcast(&self, extents: &[usize]) -> Result<Self> {
        Ok(self.with(self.tensor.broadcast(extents)?, 0))
    }

    /// The same elements, in the same row-major order, under other extents. There is none if the
    /// counts differ or no strides can express it.
    pub fn reshape(&self, extents: &[usize]) -> Option<Self> {
        Some(self.with(self.tensor.reshape(extents).ok()?, 0))
    }

    /// Any `tensor` within this part, which must have no gaps, `offset` elements from its element
    /// at index zero.
    pub fn window(&self, tensor: TensorDescriptor, offset: isize) -> Result<Self> {
        let (outer, inner) = (self.tensor.span(), tensor.span());
        let is_inside = outer.start <= offset.saturating_add(inner.start)
            && offset.saturating_add(inner.end) <= outer.end;
        if !(is_inside && self.tensor.is_dense() && tensor.dtype() == self.tensor.dtype()) {
            return Err(invalid(format!(
                "{tensor} at offset {offset} is not within {}",
                self.tensor
            )));
        }
        Ok(self.with(tensor, offset))
    }

    fn with(&self, tensor: TensorDescriptor, offset: isize) -> Self {
        Self {
            buffer: self.buffer,
            whole: self.whole.clone(),
            tensor,
            offset: self.offset + offset,
            motions: self.motions.clone(),
        }
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
