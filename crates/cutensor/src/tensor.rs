//! A small owned tensor, for callers that have none of their own.

use crate::backend::Storage;
use crate::mistake::Mistake;
use crate::view::check_type;
use crate::{
    DType, Device, Element, Error, ErrorKind, Result, TensorDescriptor, TensorView, TensorViewMut,
};

/// A packed row-major tensor in a device's memory.
///
/// ```
/// use cutensor::{DType, Device, Tensor};
///
/// let matrix = Tensor::from_slice(&Device::auto(), &[6], &[1i32, 2, 3, 4, 5, 6])?.reshape(&[2, 3])?;
/// assert_eq!((matrix.dtype(), matrix.extents()), (DType::I32, &[2, 3][..]));
/// assert_eq!(matrix.to_vec::<i32>()?, [1, 2, 3, 4, 5, 6]);
///
/// let error = matrix.to_vec::<f32>().unwrap_err();
/// assert_eq!(error.to_string(), "the elements are f32, but the tensor is i32");
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Debug)]
pub struct Tensor {
    storage: Storage,
    descriptor: TensorDescriptor,
    device: Device,
}

impl Tensor {
    /// A tensor of zeros.
    ///
    /// # Errors
    /// If the size overflows or the memory is not available.
    pub fn zeros(device: &Device, extents: &[usize], dtype: DType) -> Result<Self> {
        let descriptor = TensorDescriptor::contiguous(extents, dtype)?;
        let storage = Storage::zeroed(&device.0.backend, byte_length(&descriptor))?;
        Ok(Self { storage, descriptor, device: device.clone() })
    }

    /// A copy of `data`, which is in row-major order.
    ///
    /// # Errors
    /// If `extents` do not hold exactly `data`, or the memory is not available.
    pub fn from_slice<T: Element>(device: &Device, extents: &[usize], data: &[T]) -> Result<Self> {
        let descriptor = TensorDescriptor::contiguous(extents, T::DTYPE)?;
        check_count(&descriptor, data.len())?;
        let mut tensor = Self::for_overwriting(device, &descriptor)?;
        tensor.copy_from_slice(data)?;
        Ok(tensor)
    }

    /// `descriptor` is packed and row-major.
    pub(crate) fn for_overwriting(device: &Device, descriptor: &TensorDescriptor) -> Result<Self> {
        let storage = Storage::for_overwriting(&device.0.backend, byte_length(descriptor))?;
        Ok(Self { storage, descriptor: descriptor.clone(), device: device.clone() })
    }

    /// The device whose memory holds the tensor.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The layout.
    pub fn descriptor(&self) -> &TensorDescriptor {
        &self.descriptor
    }

    /// The length of each axis.
    pub fn extents(&self) -> &[usize] {
        self.descriptor.extents()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.descriptor.dtype()
    }

    /// The same elements in the same order under other extents, with no copy.
    ///
    /// # Errors
    /// If the number of elements would change.
    pub fn reshape(self, extents: &[usize]) -> Result<Self> {
        let descriptor = TensorDescriptor::contiguous(extents, self.dtype())?;
        check_count(&descriptor, self.descriptor.element_count())?;
        Ok(Self { descriptor, ..self })
    }

    /// Borrows the tensor as an input. It can be dropped only after the view:
    ///
    /// ```compile_fail,E0505
    /// fn release(tensor: cutensor::Tensor) {
    ///     let view = tensor.view();
    ///     drop(tensor);
    ///     drop(view);
    /// }
    /// ```
    /// ```
    /// fn release(tensor: cutensor::Tensor) {
    ///     let view = tensor.view();
    ///     drop(view);
    ///     drop(tensor);
    /// }
    /// ```
    pub fn view(&self) -> TensorView<'_> {
        TensorView { memory: self.storage.memory(), start: 0, tensor: self.descriptor.clone() }
    }

    /// Borrows the tensor as an output.
    pub fn view_mut(&mut self) -> TensorViewMut<'_> {
        TensorViewMut {
            memory: self.storage.memory_mut(),
            start: 0,
            tensor: self.descriptor.clone(),
        }
    }

    /// Replaces every element. On a GPU this waits for the copy.
    ///
    /// # Errors
    /// If the type or the number of elements differs, or the GPU reports a failure.
    pub fn copy_from_slice<T: Element>(&mut self, data: &[T]) -> Result<()> {
        check_type::<T>(self.dtype())?;
        check_count(&self.descriptor, data.len())?;
        self.storage.write(0, bytemuck::cast_slice(data))
    }

    /// The elements in row-major order. On a GPU this waits for the work that writes them.
    ///
    /// # Errors
    /// If `T` is not the tensor's type, the memory is not available, or the GPU reports a failure.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        check_type::<T>(self.dtype())?;
        let mut elements = zeroed::<T>(self.descriptor.element_count())?;
        // SAFETY: the elements are initialised and have no padding. Every bit pattern is a value of each
        // element type but `bool`, which is made 0 or 1 before the vector is used again.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(
                elements.as_mut_ptr().cast::<u8>(),
                byte_length(&self.descriptor),
            )
        };
        let outcome = self.storage.read(0, bytes);
        if T::DTYPE == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        outcome.map(|()| elements)
    }

    /// The elements of a tensor on the CPU, in row-major order and with no copy: for LAPACK, say.
    ///
    /// ```
    /// use cutensor::{DType, Device, Tensor};
    ///
    /// let mut matrix = Tensor::zeros(&Device::cpu(), &[2, 2], DType::F64)?;
    /// matrix.as_mut_slice::<f64>()?[3] = 7.;
    /// assert_eq!(matrix.as_slice::<f64>()?, [0., 0., 0., 7.]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `T` is not the tensor's type, the tensor is on a GPU, or it is of `bool` and was
    /// [given](Self::write_bytes) a byte other than 0 and 1.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        check_type::<T>(self.dtype())?;
        let bytes = self
            .storage
            .as_slice()
            .ok_or_else(|| Mistake::NotOnHost { device: self.device.to_string() })?;
        if T::DTYPE == DType::Bool
            && let Some(index) = bytes.iter().position(|&byte| byte > 1)
        {
            return Err(Mistake::NotBool { index }.into());
        }
        // SAFETY: host storage is initialised, aligned for any element and as long as the tensor. Every
        // bit pattern is a value of each element type but `bool`, which has been checked.
        Ok(unsafe {
            std::slice::from_raw_parts(bytes.as_ptr().cast(), self.descriptor.element_count())
        })
    }

    /// As [`as_slice`](Self::as_slice), for writing.
    ///
    /// # Errors
    /// As there.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        let count = self.as_slice::<T>()?.len();
        let bytes = self.storage.as_mut_slice().expect("only host storage has a slice");
        // SAFETY: as in `as_slice`, and an element has no padding, so the bytes stay initialised.
        Ok(unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), count) })
    }

    /// A copy on `device`. It waits for any GPU at either end, and between two it passes through the host.
    ///
    /// # Errors
    /// If the memory is not available, or a GPU reports a failure.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        /// Bounds the host memory that a copy from a GPU takes.
        const STAGED_BYTES: usize = 32 << 20;
        let mut copy = Self::for_overwriting(device, &self.descriptor)?;
        match (self.storage.as_slice(), copy.storage.as_mut_slice()) {
            (Some(source), _) => copy.storage.write(0, source)?,
            (None, Some(destination)) => self.storage.read(0, destination)?,
            (None, None) => {
                let length = byte_length(&self.descriptor);
                let mut stage = vec![0; length.min(STAGED_BYTES)];
                for offset in (0..length).step_by(STAGED_BYTES) {
                    let part = &mut stage[..STAGED_BYTES.min(length - offset)];
                    self.storage.read(offset, part)?;
                    copy.storage.write(offset, part)?;
                }
            }
        }
        Ok(copy)
    }

    /// Replaces the native-endian bytes at `offset`, for callers that know the type only at run time.
    /// Any byte but 0 is a true `Bool`.
    ///
    /// ```
    /// use cutensor::{DType, Device, Tensor};
    ///
    /// let mut pair = Tensor::zeros(&Device::auto(), &[2], DType::F32)?;
    /// pair.write_bytes(4, &1.5f32.to_ne_bytes())?;
    /// assert_eq!(pair.to_vec::<f32>()?, [0., 1.5]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the range is not within the tensor, or the GPU reports a failure.
    pub fn write_bytes(&mut self, offset: usize, source: &[u8]) -> Result<()> {
        self.check_range(offset, source.len())?;
        self.storage.write(offset, source)
    }

    /// Replaces the 32-bit word at position `index`, in stream order and without waiting.
    /// `cutensor-graph` sets its parameters so.
    ///
    /// # Errors
    /// If the word is not within the tensor.
    #[doc(hidden)]
    pub fn set_word(&mut self, index: usize, word: u32) -> Result<()> {
        let offset = index.saturating_mul(size_of::<u32>());
        self.check_range(offset, size_of::<u32>())?;
        self.storage.set_word(offset, word)
    }

    /// Fills `destination` with the native-endian bytes at `offset`.
    ///
    /// # Errors
    /// If the range is not within the tensor, or the GPU reports a failure.
    pub fn read_bytes(&self, offset: usize, destination: &mut [u8]) -> Result<()> {
        self.check_range(offset, destination.len())?;
        self.storage.read(offset, destination)
    }

    fn check_range(&self, offset: usize, bytes: usize) -> Result<()> {
        let length = byte_length(&self.descriptor);
        if offset.checked_add(bytes).is_none_or(|end| end > length) {
            return Err(Mistake::ByteRange { offset, bytes, length }.into());
        }
        Ok(())
    }
}

/// `count` zeros, of a size that can be addressed.
pub(crate) fn zeroed<T: Element>(count: usize) -> Result<Vec<T>> {
    let mut elements = Vec::<T>::new();
    elements.try_reserve_exact(count).map_err(|_| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("cannot allocate {} bytes", count * size_of::<T>()),
        )
    })?;
    // SAFETY: the capacity holds the elements, and zero bits are a value of each element type.
    unsafe {
        elements.as_mut_ptr().write_bytes(0, count);
        elements.set_len(count);
    }
    Ok(elements)
}

fn byte_length(descriptor: &TensorDescriptor) -> usize {
    descriptor.element_count() * descriptor.dtype().size()
}

fn check_count(descriptor: &TensorDescriptor, found: usize) -> Result<()> {
    let expected = descriptor.element_count();
    if found != expected {
        return Err(Mistake::ElementCount {
            extents: descriptor.extents().into(),
            expected,
            found,
        }
        .into());
    }
    Ok(())
}
