//! Arrays in a device's memory.

use bytemuck::CheckedBitPattern;
use cutensor::cudarc_0_19::cudarc::driver::{CudaSlice, DeviceRepr};
use cutensor::{
    DType, Device, Element, Error, ErrorKind, Result, TensorDescriptor, TensorView, TensorViewMut,
    bf16, cudarc_0_19, f16,
};

use crate::Array;

/// Typed memory of one device, as a tensor library would own it.
trait Storage: Send + Sync {
    fn view(&self, tensor: &TensorDescriptor, offset: usize) -> Result<TensorView<'_>>;
    fn view_mut(&mut self, tensor: &TensorDescriptor, offset: usize) -> Result<TensorViewMut<'_>>;
    fn bytes(&self) -> Result<Vec<u8>>;
}

impl<T: Element> Storage for Vec<T> {
    fn view(&self, tensor: &TensorDescriptor, offset: usize) -> Result<TensorView<'_>> {
        TensorView::from_slice(self, tensor, offset)
    }

    fn view_mut(&mut self, tensor: &TensorDescriptor, offset: usize) -> Result<TensorViewMut<'_>> {
        TensorViewMut::from_slice(self, tensor, offset)
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(self).to_vec())
    }
}

impl<T: Element + DeviceRepr> Storage for CudaSlice<T> {
    fn view(&self, tensor: &TensorDescriptor, offset: usize) -> Result<TensorView<'_>> {
        cudarc_0_19::view(self, tensor, offset)
    }

    fn view_mut(&mut self, tensor: &TensorDescriptor, offset: usize) -> Result<TensorViewMut<'_>> {
        cudarc_0_19::view_mut(self, tensor, offset)
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        // SAFETY: elements have no padding, and any byte is a `u8`.
        let bytes =
            unsafe { self.transmute::<u8>(self.num_bytes()) }.expect("the length is the buffer's");
        self.stream().clone_dtoh(&bytes).map_err(|error| Error::new(ErrorKind::Device, error))
    }
}

fn store<T: Element + DeviceRepr + CheckedBitPattern>(
    device: &Device,
    bytes: &[u8],
) -> Result<Box<dyn Storage>> {
    let elements: Vec<T> =
        bytes.chunks(size_of::<T>()).map(bytemuck::checked::pod_read_unaligned).collect();
    match cudarc_0_19::stream(device) {
        None => Ok(Box::new(elements)),
        Some(stream) => Ok(Box::new(
            stream.clone_htod(&elements).map_err(|error| Error::new(ErrorKind::Device, error))?,
        )),
    }
}

/// A copy of an [`Array`] in a device's memory.
pub struct Buffer {
    storage: Box<dyn Storage>,
    tensor: TensorDescriptor,
    offset: usize,
}

impl Buffer {
    /// Copies `array` to `device`.
    pub fn new(device: &Device, array: &Array) -> Result<Self> {
        let store = match array.dtype {
            DType::Bool => store::<bool>,
            DType::U8 => store::<u8>,
            DType::U16 => store::<u16>,
            DType::U32 => store::<u32>,
            DType::U64 => store::<u64>,
            DType::I8 => store::<i8>,
            DType::I16 => store::<i16>,
            DType::I32 => store::<i32>,
            DType::I64 => store::<i64>,
            DType::F16 => store::<f16>,
            DType::BF16 => store::<bf16>,
            DType::F32 => store::<f32>,
            DType::F64 => store::<f64>,
            DType::ComplexF32 => store::<[f32; 2]>,
            DType::ComplexF64 => store::<[f64; 2]>,
            other => panic!("the runner lacks {other}"),
        };
        Ok(Self {
            storage: store(device, &array.bytes)?,
            tensor: array.descriptor()?,
            offset: array.offset,
        })
    }

    /// The array, for reading.
    pub fn view(&self) -> Result<TensorView<'_>> {
        self.storage.view(&self.tensor, self.offset)
    }

    /// The array, for writing.
    pub fn view_mut(&mut self) -> Result<TensorViewMut<'_>> {
        self.storage.view_mut(&self.tensor, self.offset)
    }

    /// Copies the whole buffer back.
    pub fn read(&self) -> Result<Array> {
        let (extents, strides) = (self.tensor.extents().to_vec(), self.tensor.strides().to_vec());
        Ok(Array {
            dtype: self.tensor.dtype(),
            extents,
            strides,
            offset: self.offset,
            bytes: self.storage.bytes()?,
        })
    }
}
