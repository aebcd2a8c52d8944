//! Devices and views from the streams and buffers of cudarc 0.19.
//!
//! ```ignore,standalone_crate
//! use cutensor::cudarc_0_19::{self, cudarc::driver::CudaContext};
//! use cutensor::{DType, OperationDescriptor, TensorDescriptor};
//!
//! let stream = CudaContext::new(0)?.new_stream()?;
//! let device = cudarc_0_19::device(&stream)?;
//!
//! let matrix = TensorDescriptor::contiguous(&[64, 64], DType::F32)?;
//! let plan = device.plan(&OperationDescriptor::einsum("ij->ji", &[matrix.clone()])?)?;
//!
//! let source = stream.clone_htod(&Vec::from_iter((0..64 * 64).map(|index| index as f32)))?;
//! let mut transposed = stream.alloc_zeros::<f32>(64 * 64)?;
//! plan.execute(
//!     &[cudarc_0_19::view(&source, &matrix, 0)?.into()],
//!     &mut [cudarc_0_19::view_mut(&mut transposed, &matrix, 0)?],
//!     &[1.into()],
//! )?;
//! assert_eq!(stream.clone_dtoh(&transposed)?[..3], [0., 64., 128.]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A buffer may belong to any stream of the device's context: executions order themselves against
//! it. Complex elements are `[f32; 2]` or `[f64; 2]`.

#[cfg(doctest)]
mod borrows;

// The examples need a GPU, so they are ignored; CI runs them on the simulator. Rustdoc would skip
// the code of an ignored example that it merges with others, so each is a crate of its own.

use std::sync::Arc;

pub use cudarc;
use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut};
use cutensor_cuda::stream::{Reading, Stream, Writing};

use crate::backend::{Backend, Memory, MemoryMut};
use crate::plan::{Arguments, Dispatch};
use crate::view::start_within;
use crate::{
    Device, Element, Input, Plan, Result, Scalar, TensorDescriptor, TensorView, TensorViewMut,
};

mod sealed {
    use cudarc::driver::{CudaView, CudaViewMut};

    pub trait Read<'a, T> {
        fn into_view(self) -> CudaView<'a, T>;
    }

    pub trait Write<'a, T> {
        fn into_view_mut(self) -> CudaViewMut<'a, T>;
    }
}

/// A borrowed `CudaSlice`, `CudaView` or `CudaViewMut`, or a `CudaView` by value.
///
/// The trait is sealed. cudarc's own `DevicePtr` is not enough, since safe code can implement it
/// with any address.
pub trait Buffer<'a, T>: sealed::Read<'a, T> {}

/// A mutably borrowed `CudaSlice` or `CudaViewMut`, or a `CudaViewMut` by value. The trait is sealed.
pub trait BufferMut<'a, T>: sealed::Write<'a, T> {}

macro_rules! buffers {
    ($public:ident, $sealed:ident, $method:ident -> $view:ident: $($buffer:ty => $convert:expr,)*) => {$(
        impl<'a, T> $public<'a, T> for $buffer {}
        impl<'a, T> sealed::$sealed<'a, T> for $buffer {
            fn $method(self) -> $view<'a, T> {
                let convert: fn(Self) -> $view<'a, T> = $convert;
                convert(self)
            }
        }
    )*};
}

buffers! { Buffer, Read, into_view -> CudaView:
    &'a CudaSlice<T> => |slice| slice.as_view(),
    &'a CudaView<'_, T> => |view| view.slice(..),
    &'a CudaViewMut<'_, T> => |view| view.as_view(),
    CudaView<'a, T> => |view| view,
}

buffers! { BufferMut, Write, into_view_mut -> CudaViewMut:
    &'a mut CudaSlice<T> => |slice| slice.as_view_mut(),
    &'a mut CudaViewMut<'_, T> => |view| view.slice_mut(..),
    CudaViewMut<'a, T> => |view| view,
}

/// A device that runs on `stream`. This is cheap while another device or plan of the context lives.
/// The first one loads cuTENSOR and cuBLASLt, if installed, which could not be done later in a capture.
///
/// # Errors
/// [`Invalid`](crate::ErrorKind::Invalid) if `stream` is the per-thread stream. Otherwise if the
/// driver is too old or reports a failure.
///
/// ```ignore,standalone_crate
/// use cutensor::cudarc_0_19::{self, cudarc::driver::CudaContext};
///
/// let context = CudaContext::new(0)?;
/// assert!(cudarc_0_19::device(&context.new_stream()?)?.is_cuda());
/// assert!(cudarc_0_19::device(&context.per_thread_stream()).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn device(stream: &Arc<CudaStream>) -> Result<Device> {
    Ok(Device::new(Backend::Cuda(Arc::new(Stream::new(stream)?))))
}

/// As [`device`], but also for the per-thread stream. A raw `CUstream` comes in through cudarc's
/// `wrap_borrowed_stream`.
///
/// # Errors
/// If the driver is too old or reports a failure.
///
/// # Safety
/// The per-thread handle names another stream on each thread, and cudarc tracks nothing on it. With
/// it, the caller orders the uses and the release of each buffer and [`Tensor`](crate::Tensor)
/// across threads. The device's own scratch memory stays safe to share.
///
/// ```ignore,standalone_crate
/// use cutensor::cudarc_0_19::{self, cudarc::driver::CudaContext};
///
/// let stream = CudaContext::new(0)?.per_thread_stream();
/// // SAFETY: the tensor is made, used and dropped on this thread.
/// let device = unsafe { cudarc_0_19::device_unchecked(&stream) }?;
/// let tensor = cutensor::Tensor::from_slice(&device, &[2], &[1f32, 2.])?;
/// assert_eq!(tensor.to_vec::<f32>()?, [1., 2.]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub unsafe fn device_unchecked(stream: &Arc<CudaStream>) -> Result<Device> {
    // SAFETY: the caller's terms are this call's.
    Ok(Device::new(Backend::Cuda(Arc::new(unsafe { Stream::new_unchecked(stream) }?))))
}

/// The stream that `device` runs on, unless it is the CPU.
///
/// ```ignore,standalone_crate
/// let device = cutensor::Device::cuda(0)?;
/// let stream = cutensor::cudarc_0_19::stream(&device).expect("it is a GPU");
/// assert_eq!(stream.context().ordinal(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn stream(device: &Device) -> Option<&Arc<CudaStream>> {
    device.stream().ok().map(Stream::cuda)
}

/// Views `buffer` with the layout `tensor`; `offset` is the position of the element at index zero.
///
/// # Errors
/// If the types differ, an element falls outside `buffer`, or `buffer` claims more bytes than can
/// be addressed.
///
/// ```ignore,standalone_crate
/// use cutensor::cudarc_0_19::{self, cudarc::driver::CudaContext};
/// use cutensor::{DType, TensorDescriptor};
///
/// let buffer = CudaContext::new(0)?.default_stream().clone_htod(&[1f32, 2., 3.])?;
/// let backwards = TensorDescriptor::strided(&[3], &[-1], DType::F32)?;
/// assert!(cudarc_0_19::view(&buffer, &backwards, 2).is_ok());
/// assert!(cudarc_0_19::view(&buffer, &backwards, 1).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn view<'a, T: Element>(
    buffer: impl Buffer<'a, T>,
    tensor: &TensorDescriptor,
    offset: usize,
) -> Result<TensorView<'a>> {
    let buffer = buffer.into_view();
    let memory = Memory::Cuda(Reading::cudarc(&buffer)?);
    Ok(TensorView {
        memory,
        start: start_within::<T>(buffer.len(), tensor, offset)?,
        tensor: tensor.clone(),
    })
}

/// As [`view`], for writing.
///
/// # Errors
/// As [`view`], and if two elements coincide.
///
/// ```ignore,standalone_crate
/// use cutensor::cudarc_0_19::{self, cudarc::driver::CudaContext};
/// use cutensor::{DType, TensorDescriptor};
///
/// // One buffer holds an input and an output.
/// let mut buffer = CudaContext::new(0)?.default_stream().alloc_zeros::<f32>(8)?;
/// let (front, back) = buffer.split_at_mut(4);
/// let vector = TensorDescriptor::contiguous(&[4], DType::F32)?;
/// let input = cudarc_0_19::view(&front, &vector, 0)?;
/// let output = cudarc_0_19::view_mut(back, &vector, 0)?;
/// assert_eq!(input.descriptor(), output.descriptor());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn view_mut<'a, T: Element>(
    buffer: impl BufferMut<'a, T>,
    tensor: &TensorDescriptor,
    offset: usize,
) -> Result<TensorViewMut<'a>> {
    let buffer = buffer.into_view_mut();
    let length = buffer.len();
    let memory = MemoryMut::Cuda(Writing::cudarc(buffer)?);
    TensorViewMut::new(memory, start_within::<T>(length, tensor, offset)?, tensor)
}

/// Views GPU memory whose element at index zero is at `address`.
///
/// # Errors
/// If `device` is the CPU.
///
/// # Safety
/// Every element is memory of the device's context. On the stream of each execution that takes the
/// view, earlier writes are complete when it starts, and nothing writes or frees the memory until
/// it has completed, which is after its call returns.
///
/// ```ignore,standalone_crate
/// use cutensor::cudarc_0_19::{self, cudarc::driver::{CudaContext, DevicePtrMut}};
/// use cutensor::{DType, OperationDescriptor, TensorDescriptor};
///
/// let stream = CudaContext::new(0)?.default_stream();
/// let device = cudarc_0_19::device(&stream)?;
/// let pair = TensorDescriptor::contiguous(&[2], DType::F32)?;
/// let copy = device.plan(&OperationDescriptor::einsum("i->i", &[pair.clone()])?)?;
///
/// let mut buffer = stream.clone_htod(&[1f32, 2., 0., 0.])?;
/// let address = buffer.device_ptr_mut(&stream).0;
/// // SAFETY: the halves are apart, and the buffer is used and freed on the device's stream only.
/// let (input, output) = unsafe {
///     let input = cudarc_0_19::raw_view(&device, address, &pair)?;
///     (input, cudarc_0_19::raw_view_mut(&device, address + 8, &pair)?)
/// };
/// copy.execute(&[input.into()], &mut [output], &[10.into()])?;
/// assert_eq!(stream.clone_dtoh(&buffer)?, [1., 2., 10., 20.]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub unsafe fn raw_view<'a>(
    device: &Device,
    address: u64,
    tensor: &TensorDescriptor,
) -> Result<TensorView<'a>> {
    let memory = Memory::Cuda(Reading::raw(device.stream()?, address as usize));
    Ok(TensorView { memory, start: 0, tensor: tensor.clone() })
}

/// As [`raw_view`], for writing. The example there uses both.
///
/// # Errors
/// If `device` is the CPU or two elements coincide.
///
/// # Safety
/// As for [`raw_view`], and nothing else reads the memory meanwhile either.
pub unsafe fn raw_view_mut<'a>(
    device: &Device,
    address: u64,
    tensor: &TensorDescriptor,
) -> Result<TensorViewMut<'a>> {
    TensorViewMut::new(MemoryMut::Cuda(Writing::raw(device.stream()?, address as usize)), 0, tensor)
}

/// Executes `plan` while its stream is being captured into a graph of the caller's. Scalars are
/// frozen into the graph. [`Plan::replay`] is the safe way to get a graph of one plan.
///
/// The plan must be warm for these arguments, and needs `workspace` unless it needs no scratch
/// memory. cudarc's event tracking breaks a capture, so turn it off or use raw views.
///
/// # Errors
/// As [`Plan::execute_with_workspace`]. Also [`Invalid`](crate::ErrorKind::Invalid) if a step is
/// still being tuned or would need cuTENSOR's JIT; the steps before it are then in the graph.
///
/// # Safety
/// The plan and all the memory outlive every launch of the graph, and the caller orders those
/// launches against every other use of the memory.
///
/// ```ignore,standalone_crate
/// use cutensor::cudarc_0_19::{self, cudarc::driver::{CudaContext, sys}};
/// use cutensor::{DType, OperationDescriptor, Tensor};
///
/// let stream = CudaContext::new(0)?.new_stream()?;
/// let device = cudarc_0_19::device(&stream)?;
/// let x = Tensor::from_slice(&device, &[2], &[1f32, 2.])?;
/// let mut y = Tensor::zeros(&device, &[2], DType::F32)?;
/// let copy = device.plan(&OperationDescriptor::einsum("i->i", &[x.descriptor().clone()])?)?;
/// copy.execute(&[(&x).into()], &mut [y.view_mut()], &[1.into()])?;
///
/// stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
/// let (inputs, scalars) = ([(&x).into()], [3.into()]);
/// // SAFETY: the plan and both tensors outlive the graph, which is launched on their stream.
/// unsafe { cudarc_0_19::execute_in_capture(&copy, &inputs, &mut [y.view_mut()], &scalars, None) }?;
/// let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
/// stream.end_capture(flags)?.expect("work was captured").launch()?;
/// assert_eq!(y.to_vec::<f32>()?, [3., 6.]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub unsafe fn execute_in_capture(
    plan: &Plan,
    inputs: &[Input<'_>],
    outputs: &mut [TensorViewMut<'_>],
    scalars: &[Scalar],
    workspace: Option<&mut TensorViewMut<'_>>,
) -> Result<()> {
    let workspace = workspace.map(TensorViewMut::view_mut);
    plan.launch(&mut Arguments { inputs, outputs, scalars, workspace }, Dispatch::InCapture)
}
