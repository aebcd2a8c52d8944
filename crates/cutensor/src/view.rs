//! Borrowed tensors.

use std::marker::PhantomData;

use crate::backend::{Memory, MemoryMut};
use crate::mistake::Mistake;
use crate::{DType, Device, Element, Error, ErrorKind, Result, TensorDescriptor};

/// A tensor borrowed for reading, in host or GPU memory.
///
/// Views of GPU buffers are made by the functions in `cudarc_0_19`.
///
/// ```
/// use cutensor::{DType, Device, Tensor, TensorDescriptor, TensorView};
///
/// // The last two columns of a 2x3 matrix, transposed.
/// let (device, data) = (Device::cpu(), [1i32, 2, 3, 4, 5, 6]);
/// let layout = TensorDescriptor::contiguous(&[2, 3], DType::I32)?;
/// let view = TensorView::from_slice(&data, &layout, 0)?.narrow(1, 1, 2)?.permute(&[1, 0])?;
///
/// let mut copy = Tensor::zeros(&device, &[2, 2], DType::I32)?;
/// device.einsum_into("ij->ij", [view], copy.view_mut(), 1, 0)?;
/// assert_eq!(copy.to_vec::<i32>()?, [2, 5, 3, 6]);
/// # Ok::<(), cutensor::Error>(())
/// ```
///
/// A view, and any that is cut from it, cannot outlive its buffer:
///
/// ```compile_fail,E0515
/// # use cutensor::{Result, TensorDescriptor, TensorView};
/// fn first_row<'a>(lent: &'a [f32], own: Vec<f32>, layout: &TensorDescriptor) -> Result<TensorView<'a>> {
///     TensorView::from_slice(&own, layout, 0)?.narrow(0, 0, 1)
/// }
/// ```
/// ```
/// # use cutensor::{Result, TensorDescriptor, TensorView};
/// fn first_row<'a>(lent: &'a [f32], own: Vec<f32>, layout: &TensorDescriptor) -> Result<TensorView<'a>> {
///     TensorView::from_slice(lent, layout, 0)?.narrow(0, 0, 1)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct TensorView<'a> {
    pub(crate) memory: Memory<'a>,
    /// Bytes from the start of the memory to the element at index zero.
    pub(crate) start: usize,
    pub(crate) tensor: TensorDescriptor,
}

/// A tensor borrowed for writing, in host or GPU memory.
///
/// ```
/// use cutensor::{DType, Device, TensorDescriptor, TensorView, TensorViewMut};
///
/// // Fills the middle column of a 2x3 matrix.
/// let (column, mut matrix) = ([7i32, 8], [0i32; 6]);
/// let input = TensorView::from_slice(&column, &TensorDescriptor::contiguous(&[2, 1], DType::I32)?, 0)?;
/// let whole = TensorDescriptor::contiguous(&[2, 3], DType::I32)?;
/// let output = TensorViewMut::from_slice(&mut matrix, &whole, 0)?.narrow(1, 1, 1)?;
/// Device::cpu().einsum_into("ij->ij", [input], output, 1, 0)?;
/// assert_eq!(matrix, [0, 7, 0, 0, 8, 0]);
/// # Ok::<(), cutensor::Error>(())
/// ```
///
/// The borrow is exclusive, so a buffer cannot be both input and output; pass
/// [`Input::Output`](crate::Input::Output) for that.
///
/// ```compile_fail,E0502
/// # use cutensor::{TensorDescriptor, TensorView, TensorViewMut};
/// fn borrow(data: &mut [f32], other: &mut [f32], layout: &TensorDescriptor) {
///     let input = TensorView::from_slice(data, layout, 0);
///     let output = TensorViewMut::from_slice(data, layout, 0);
///     drop((input, output));
/// }
/// ```
/// ```
/// # use cutensor::{TensorDescriptor, TensorView, TensorViewMut};
/// fn borrow(data: &mut [f32], other: &mut [f32], layout: &TensorDescriptor) {
///     let input = TensorView::from_slice(data, layout, 0);
///     let output = TensorViewMut::from_slice(other, layout, 0);
///     drop((input, output));
/// }
/// ```
///
/// Nor can the view be cloned:
///
/// ```compile_fail,E0599
/// fn twice(mut output: cutensor::TensorViewMut<'_>) {
///     let second = output.clone();
/// }
/// ```
/// ```
/// fn twice(mut output: cutensor::TensorViewMut<'_>) {
///     let second = output.view_mut();
/// }
/// ```
#[derive(Debug)]
pub struct TensorViewMut<'a> {
    pub(crate) memory: MemoryMut<'a>,
    pub(crate) start: usize,
    pub(crate) tensor: TensorDescriptor,
}

impl<'a> TensorView<'a> {
    /// Views `data` with the layout `tensor`. `offset` is the position in `data` of the element at
    /// index zero, so with a negative stride it is not the lowest.
    ///
    /// ```
    /// use cutensor::{DType, TensorDescriptor, TensorView};
    ///
    /// let (data, backwards) = ([1f32, 2., 3.], TensorDescriptor::strided(&[3], &[-1], DType::F32)?);
    /// TensorView::from_slice(&data, &backwards, 2)?;
    ///
    /// let error = TensorView::from_slice(&data, &backwards, 0).unwrap_err();
    /// assert!(error.to_string().ends_with("reaches elements -2..1 of a buffer of 3"));
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// The elements are of a type whose bytes the back ends know. No other can be made an [`Element`]:
    ///
    /// ```compile_fail,E0277
    /// # use cutensor::{TensorDescriptor, TensorView};
    /// fn borrow(data: &[char], layout: &TensorDescriptor) {
    ///     let _ = TensorView::from_slice(data, layout, 0);
    /// }
    /// ```
    /// ```
    /// # use cutensor::{TensorDescriptor, TensorView};
    /// fn borrow(data: &[u32], layout: &TensorDescriptor) {
    ///     let _ = TensorView::from_slice(data, layout, 0);
    /// }
    /// ```
    ///
    /// # Errors
    /// If the types differ or an element falls outside `data`.
    pub fn from_slice<T: Element>(
        data: &'a [T],
        tensor: &TensorDescriptor,
        offset: usize,
    ) -> Result<Self> {
        let start = start_within::<T>(data.len(), tensor, offset)?;
        Ok(Self { memory: Memory::host(data.as_ptr()), start, tensor: tensor.clone() })
    }

    /// As [`from_slice`](Self::from_slice), for callers that know the type only at run time: `bytes`
    /// hold native-endian elements of the type of `tensor`, and may be a mapped file. Any byte but 0 is a
    /// true `Bool`.
    ///
    /// ```
    /// use cutensor::{DType, Device, TensorDescriptor, TensorView};
    ///
    /// let bytes = [1, 2, 255];
    /// let view = TensorView::from_bytes(&bytes, &TensorDescriptor::contiguous(&[3], DType::I8)?, 0)?;
    /// let sum = Device::cpu().plan(&cutensor::OperationDescriptor::einsum("i->", &[view.descriptor().clone()])?)?;
    /// assert_eq!(sum.run([view])?.to_vec::<i8>()?, [2]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an element falls outside `bytes`, or is not aligned.
    pub fn from_bytes(bytes: &'a [u8], tensor: &TensorDescriptor, offset: usize) -> Result<Self> {
        let start = start_in_bytes(bytes, tensor, offset)?;
        Ok(Self { memory: Memory::host(bytes.as_ptr()), start, tensor: tensor.clone() })
    }

    /// Views host memory whose element at index zero is at `pointer`. Nothing between the elements
    /// is touched, so views may interleave.
    ///
    /// # Errors
    /// If the types differ. An execution refuses a pointer that is not aligned.
    ///
    /// # Safety
    /// For `'a`, every element of `tensor` is initialised, valid for reads through `pointer`, and
    /// not written by anyone.
    pub unsafe fn from_raw_parts<T: Element>(
        pointer: *const T,
        tensor: &TensorDescriptor,
    ) -> Result<Self> {
        check_type::<T>(tensor.dtype())?;
        Ok(Self { memory: Memory::host(pointer), start: 0, tensor: tensor.clone() })
    }

    /// The layout.
    pub fn descriptor(&self) -> &TensorDescriptor {
        &self.tensor
    }

    /// Whether plans of `device` can take this view: host memory for the CPU, and for a GPU its own.
    pub fn is_on(&self, device: &Device) -> bool {
        device.0.backend.reaches(&self.memory)
    }

    /// Repeats the view to fill `extents`, with no copy.
    ///
    /// # Errors
    /// As [`TensorDescriptor::broadcast`].
    pub fn broadcast(self, extents: &[usize]) -> Result<Self> {
        Ok(Self { tensor: self.tensor.broadcast(extents)?, ..self })
    }

    /// The bytes along the last axis of a `U8` view, which are contiguous, as elements of `dtype`. There
    /// is none unless they, and the other strides, are whole elements. An execution checks the alignment.
    #[doc(hidden)]
    pub fn reinterpret(self, dtype: DType) -> Option<Self> {
        let size = dtype.size();
        let (mut extents, mut strides) =
            (self.tensor.extents().to_vec(), self.tensor.strides().to_vec());
        let (bytes, step) = (extents.pop()?, strides.pop()?);
        let is_whole =
            |(&extent, &stride): (&usize, &isize)| extent <= 1 || stride % size as isize == 0;
        let fits = self.tensor.dtype() == DType::U8 && step == 1 && bytes.is_multiple_of(size);
        if !(fits && extents.iter().zip(&strides).all(is_whole)) {
            return None;
        }
        let strides: Vec<_> =
            strides.iter().map(|stride| stride / size as isize).chain([1]).collect();
        extents.push(bytes / size);
        Some(Self { tensor: TensorDescriptor::strided(&extents, &strides, dtype).ok()?, ..self })
    }

    /// The same elements, if the last axis has extent 1.
    #[doc(hidden)]
    pub fn without_last_axis(self) -> Option<Self> {
        let (1, extents) = self.tensor.extents().split_last()? else { return None };
        let tensor = TensorDescriptor::strided(
            extents,
            &self.tensor.strides()[..extents.len()],
            self.tensor.dtype(),
        );
        Some(Self { tensor: tensor.ok()?, ..self })
    }
}

impl<'a> TensorViewMut<'a> {
    /// Views `data` for writing, with the layout and offset that [`TensorView::from_slice`] takes.
    ///
    /// # Errors
    /// If the types differ, an element falls outside `data`, or two elements coincide.
    pub fn from_slice<T: Element>(
        data: &'a mut [T],
        tensor: &TensorDescriptor,
        offset: usize,
    ) -> Result<Self> {
        let start = start_within::<T>(data.len(), tensor, offset)?;
        Self::new(MemoryMut::host(data.as_mut_ptr()), start, tensor)
    }

    /// Views `bytes` for writing, as [`TensorView::from_bytes`] does for reading.
    ///
    /// # Errors
    /// If an element falls outside `bytes` or is not aligned, or two elements coincide.
    pub fn from_bytes(
        bytes: &'a mut [u8],
        tensor: &TensorDescriptor,
        offset: usize,
    ) -> Result<Self> {
        let start = start_in_bytes(bytes, tensor, offset)?;
        Self::new(MemoryMut::host(bytes.as_mut_ptr()), start, tensor)
    }

    /// Views host memory for writing, as [`TensorView::from_raw_parts`] does for reading. This is how
    /// an output is written without being cleared first.
    ///
    /// ```
    /// use cutensor::{Device, Tensor, TensorViewMut};
    ///
    /// let device = Device::cpu();
    /// let x = Tensor::from_slice(&device, &[3], &[1f32, 2., 3.])?;
    /// let mut doubled = Vec::<f32>::with_capacity(3);
    /// // SAFETY: the capacity holds the three elements, and with a β of 0 they are not read.
    /// let output = unsafe { TensorViewMut::from_raw_parts(doubled.as_mut_ptr(), x.descriptor()) }?;
    /// device.einsum_into("i->i", [x.view()], output, 2, 0)?;
    /// // SAFETY: an execution that succeeds has written every element of its output.
    /// unsafe { doubled.set_len(3) };
    /// assert_eq!(doubled, [2., 4., 6.]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the types differ or two elements coincide.
    ///
    /// # Safety
    /// For `'a`, every element of `tensor` is valid for reads and writes through `pointer`, and not
    /// accessed by anyone else. The elements may be uninitialised only if the view is first used as
    /// the output of a dense descriptor or a fused graph, with no [`Input::Output`](crate::Input::Output)
    /// that names it. A workspace must be initialised.
    pub unsafe fn from_raw_parts<T: Element>(
        pointer: *mut T,
        tensor: &TensorDescriptor,
    ) -> Result<Self> {
        check_type::<T>(tensor.dtype())?;
        Self::new(MemoryMut::host(pointer), 0, tensor)
    }

    pub(crate) fn new(
        memory: MemoryMut<'a>,
        start: usize,
        tensor: &TensorDescriptor,
    ) -> Result<Self> {
        if !tensor.has_distinct_elements() {
            return Err(Mistake::SelfOverlap { tensor: tensor.clone() }.into());
        }
        Ok(Self { memory, start, tensor: tensor.clone() })
    }

    /// The layout.
    pub fn descriptor(&self) -> &TensorDescriptor {
        &self.tensor
    }

    /// The same tensor, for reading. It cannot be written meanwhile:
    ///
    /// ```compile_fail,E0502
    /// fn read_and_write(mut output: cutensor::TensorViewMut<'_>) {
    ///     let input = output.view();
    ///     drop((output.view_mut(), input));
    /// }
    /// ```
    /// ```
    /// fn read_and_write(mut output: cutensor::TensorViewMut<'_>) {
    ///     let input = output.view();
    ///     drop((output.view(), input));
    /// }
    /// ```
    pub fn view(&self) -> TensorView<'_> {
        TensorView {
            memory: self.memory.as_memory(),
            start: self.start,
            tensor: self.tensor.clone(),
        }
    }

    /// The same tensor, borrowed for a shorter time. There is one such view at a time:
    ///
    /// ```compile_fail,E0499
    /// fn write_twice(mut output: cutensor::TensorViewMut<'_>) {
    ///     drop([output.view_mut(), output.view_mut()]);
    /// }
    /// ```
    /// ```
    /// fn write_twice(mut output: cutensor::TensorViewMut<'_>) {
    ///     drop(output.view_mut());
    ///     drop(output.view_mut());
    /// }
    /// ```
    pub fn view_mut(&mut self) -> TensorViewMut<'_> {
        TensorViewMut {
            memory: self.memory.reborrow(),
            start: self.start,
            tensor: self.tensor.clone(),
        }
    }
}

impl Memory<'_> {
    pub(crate) fn host<T>(pointer: *const T) -> Self {
        Self::Host(pointer.expose_provenance(), PhantomData)
    }
}

impl MemoryMut<'_> {
    pub(crate) fn host<T>(pointer: *mut T) -> Self {
        Self::Host(pointer.expose_provenance(), PhantomData)
    }
}

pub(crate) fn check_type<T: Element>(expected: DType) -> Result<()> {
    if T::DTYPE != expected {
        return Err(Mistake::ElementType { found: T::DTYPE, expected }.into());
    }
    Ok(())
}

/// The byte position of the element at index zero, if all of `tensor` is in a buffer of `length`.
pub(crate) fn start_within<T: Element>(
    length: usize,
    tensor: &TensorDescriptor,
    offset: usize,
) -> Result<usize> {
    check_type::<T>(tensor.dtype())?;
    start_of_elements(length, tensor, offset)
}

fn start_in_bytes(bytes: &[u8], tensor: &TensorDescriptor, offset: usize) -> Result<usize> {
    let (dtype, address) = (tensor.dtype(), bytes.as_ptr().addr());
    if tensor.element_count() > 0 && !address.is_multiple_of(dtype.real().size()) {
        let message = format!("bytes at {address:#x} are not aligned for {dtype}");
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    start_of_elements(bytes.len() / dtype.size(), tensor, offset)
}

fn start_of_elements(length: usize, tensor: &TensorDescriptor, offset: usize) -> Result<usize> {
    if tensor.element_count() == 0 {
        return Ok(0);
    }
    let span = tensor.span();
    let reach = offset as i128 + span.start as i128..offset as i128 + span.end as i128;
    if reach.start < 0 || reach.end > length as i128 {
        return Err(Mistake::OutOfBounds { tensor: tensor.clone(), offset, reach, length }.into());
    }
    Ok(offset * tensor.dtype().size())
}
