//! Where a tensor's elements lie, relative to its first one.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::invalid::Invalid;
use crate::{DType, Result};

/// The type, extents and strides of a tensor. It has no address or offset; those belong to views.
///
/// Strides count elements and may be zero or negative. Cloning is cheap. `==` compares every
/// stride; [`is_equivalent`](Self::is_equivalent) only those that matter.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::{DType, TensorDescriptor};
///
/// let matrix = TensorDescriptor::contiguous(&[2, 3], DType::F32)?;
/// assert_eq!(matrix.strides(), [3, 1]);
/// assert_eq!(matrix.permute(&[1, 0])?, TensorDescriptor::column_major(&[3, 2], DType::F32)?);
/// assert_eq!(matrix.broadcast(&[4, 2, 3])?.strides(), [0, 3, 1]);
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Clone, Eq, Hash, PartialEq)]
pub struct TensorDescriptor(Arc<Layout>);

#[derive(Eq, Hash, PartialEq)]
struct Layout {
    dtype: DType,
    extents: Vec<usize>,
    strides: Vec<isize>,
    element_count: usize,
    span: Range<isize>,
}

impl TensorDescriptor {
    /// The highest rank accepted. The limit may rise.
    pub const MAX_RANK: usize = 256;

    /// A packed row-major tensor: the last axis has stride 1.
    ///
    /// # Errors
    /// If the rank is above [`MAX_RANK`](Self::MAX_RANK) or the size in bytes overflows `isize`.
    pub fn contiguous(extents: &[usize], dtype: DType) -> Result<Self> {
        Self::packed(extents, (0..extents.len()).rev(), dtype)
    }

    /// A packed column-major tensor: the first axis has stride 1.
    ///
    /// # Errors
    /// As for [`contiguous`](Self::contiguous).
    pub fn column_major(extents: &[usize], dtype: DType) -> Result<Self> {
        Self::packed(extents, 0..extents.len(), dtype)
    }

    /// A tensor with one stride for each axis.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{DType, TensorDescriptor};
    ///
    /// // A matrix with its rows in reverse: row 1 lies before row 0.
    /// let flipped = TensorDescriptor::strided(&[2, 3], &[-3, 1], DType::F32)?;
    /// assert_eq!(flipped.span(), -3..3);
    /// assert!(TensorDescriptor::strided(&[3], &[isize::MAX], DType::F32).is_err());
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`contiguous`](Self::contiguous), and if the counts of extents and strides differ or
    /// the memory spanned overflows `isize`.
    pub fn strided(extents: &[usize], strides: &[isize], dtype: DType) -> Result<Self> {
        check_size(extents, dtype)?;
        if extents.len() != strides.len() {
            return Err(
                Invalid::StrideCount { extents: extents.into(), strides: strides.into() }.into()
            );
        }
        let element_count = extents.iter().product();
        let span = if element_count == 0 { Some(0..0) } else { span(extents, strides, dtype) };
        let span = span.ok_or_else(|| Invalid::SpanTooLarge {
            extents: extents.into(),
            strides: strides.into(),
        })?;
        let (extents, strides) = (extents.into(), strides.into());
        Ok(Self(Arc::new(Layout { dtype, extents, strides, element_count, span })))
    }

    fn packed(
        extents: &[usize],
        fastest_first: impl Iterator<Item = usize>,
        dtype: DType,
    ) -> Result<Self> {
        check_size(extents, dtype)?;
        let mut strides = vec![0; extents.len()];
        let mut stride = 1;
        for axis in fastest_first {
            strides[axis] = stride;
            stride *= extents[axis].max(1) as isize;
        }
        Self::strided(extents, &strides, dtype)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The length of each axis.
    pub fn extents(&self) -> &[usize] {
        &self.0.extents
    }

    /// The distance in elements between neighbours along each axis.
    pub fn strides(&self) -> &[isize] {
        &self.0.strides
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.0.extents.len()
    }

    /// The product of the extents.
    pub fn element_count(&self) -> usize {
        self.0.element_count
    }

    /// The offsets that the elements cover, counted from the element at index zero. It starts
    /// below zero if a stride is negative, and is `0..0` for an empty tensor.
    pub fn span(&self) -> Range<isize> {
        self.0.span.clone()
    }

    /// Repeats the tensor to fill `extents` by NumPy's rule, using zero strides.
    ///
    /// # Errors
    /// If an extent, aligned from the last axis, is neither the new one nor 1, or the result would
    /// have fewer axes or be too large.
    pub fn broadcast(&self, extents: &[usize]) -> Result<Self> {
        let mismatch = || Invalid::Broadcast { from: self.extents().into(), to: extents.into() };
        let added = extents.len().checked_sub(self.rank()).ok_or_else(mismatch)?;
        let mut strides = vec![0; extents.len()];
        for (axis, (extent, stride)) in self.axes().enumerate() {
            if extent == extents[added + axis] {
                strides[added + axis] = stride;
            } else if extent != 1 {
                return Err(mismatch().into());
            }
        }
        Self::strided(extents, &strides, self.dtype())
    }

    /// The same elements with axis `axes[i]` as axis `i`.
    ///
    /// # Errors
    /// Unless `axes` holds each axis exactly once.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        if axes.len() != self.rank() || !(0..self.rank()).all(|axis| axes.contains(&axis)) {
            return Err(Invalid::AxisOrder { axes: axes.into(), rank: self.rank() }.into());
        }
        let extents: Vec<_> = axes.iter().map(|&axis| self.extents()[axis]).collect();
        let strides: Vec<_> = axes.iter().map(|&axis| self.strides()[axis]).collect();
        Self::strided(&extents, &strides, self.dtype())
    }

    /// The window of `length` positions of `axis` from `start`, and the offset in elements of its
    /// element at index zero from this tensor's.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{DType, TensorDescriptor};
    ///
    /// let (columns, offset) = TensorDescriptor::contiguous(&[4, 5], DType::F32)?.narrow(1, 3, 2)?;
    /// assert_eq!((columns.extents(), offset), (&[4, 2][..], 3));
    /// assert!(!columns.is_dense());
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis, or the window ends after it does.
    pub fn narrow(&self, axis: usize, start: usize, length: usize) -> Result<(Self, isize)> {
        let mut extents = self.extents().to_vec();
        let end = start.checked_add(length);
        if extents.get(axis).zip(end).is_none_or(|(&extent, end)| end > extent) {
            return Err(Invalid::Window { extents, axis, start, length }.into());
        }
        extents[axis] = length;
        let window = Self::strided(&extents, self.strides(), self.dtype())?;
        let offset =
            if window.element_count() == 0 { 0 } else { start as isize * self.strides()[axis] };
        Ok((window, offset))
    }

    /// Each axis as its extent and stride.
    #[doc(hidden)]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + Clone + '_ {
        self.extents().iter().copied().zip(self.strides().iter().copied())
    }

    /// Whether both have the same type and extents, and put every index at the same offset. So the
    /// strides of an empty tensor, or of an axis of extent 1, may differ. A plan takes any view
    /// that is equivalent to the layout that it was made for.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let strides_agree = || {
            self.axes()
                .zip(other.strides())
                .all(|((extent, own), &stride)| extent == 1 || own == stride)
        };
        Arc::ptr_eq(&self.0, &other.0)
            || self.dtype() == other.dtype()
                && self.extents() == other.extents()
                && (self.element_count() == 0 || strides_agree())
    }

    /// Whether every offset in the span belongs to exactly one index, in any order of the axes.
    pub fn is_dense(&self) -> bool {
        self.span().len() == self.element_count() && self.has_distinct_elements()
    }

    /// Refuses an output in which two indices may be one element.
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.has_distinct_elements() {
            return Ok(());
        }
        let (extents, strides) = (self.extents().into(), self.strides().into());
        Err(Invalid::OutputOverlap { extents, strides }.into())
    }

    /// Whether each stride, in order of magnitude, exceeds the span of the smaller ones.
    #[doc(hidden)]
    pub fn has_distinct_elements(&self) -> bool {
        let axes = self.axes().map(|(extent, stride)| (extent, stride.unsigned_abs()));
        let axes = axes.enumerate().filter(|&(_, (extent, _))| extent > 1);
        // Quadratic, to stay free of allocation: executions call this.
        self.element_count() == 0
            || axes.clone().all(|(axis, (_, stride))| {
                let finer =
                    axes.clone().filter(|&(other, (_, finer))| other != axis && finer <= stride);
                stride > finer.map(|(_, (extent, finer))| (extent - 1) * finer).sum()
            })
    }
}

fn check_size(extents: &[usize], dtype: DType) -> Result<()> {
    let limit = TensorDescriptor::MAX_RANK;
    if extents.len() > limit {
        return Err(Invalid::Rank { rank: extents.len(), limit }.into());
    }
    let bytes =
        extents.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent.max(1)));
    match bytes.map(isize::try_from) {
        Some(Ok(_)) => Ok(()),
        _ => Err(Invalid::TensorTooLarge { extents: extents.into(), dtype }.into()),
    }
}

fn span(extents: &[usize], strides: &[isize], dtype: DType) -> Option<Range<isize>> {
    let (mut start, mut end) = (0isize, 1isize);
    for (&extent, &stride) in extents.iter().zip(strides) {
        let reach = stride.checked_mul(extent as isize - 1)?;
        start = start.checked_add(reach.min(0))?;
        end = end.checked_add(reach.max(0))?;
    }
    end.checked_sub(start)?.checked_mul(dtype.size() as isize)?;
    Some(start..end)
}

impl fmt::Debug for TensorDescriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for TensorDescriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} with strides {:?}", self.dtype(), self.extents(), self.strides())
    }
}
