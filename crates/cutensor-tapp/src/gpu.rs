//! The caller's CUDA stream, context and pointers.

use std::ffi::c_uint;
use std::ptr;

use cutensor::Device;
use cutensor::cudarc_0_19::cudarc::driver::{DriverError, result, sys};
use cutensor::cudarc_0_19::{device_unchecked, stream};

use crate::failure::{Result, fail};
use crate::{CUTENSOR_TAPP_ERROR_DEVICE, CUTENSOR_TAPP_ERROR_INVALID};

fn named<T>(call: &str, outcome: std::result::Result<T, DriverError>) -> Result<T> {
    match outcome {
        Ok(value) => Ok(value),
        Err(DriverError(status)) => {
            fail!(CUTENSOR_TAPP_ERROR_DEVICE, "{call} failed with {status:?}")
        }
    }
}

/// The thread's context, which is made current again when this is dropped. It is also the CUDA
/// runtime's current device, so leaving ours bound would move the caller's next `cudaMalloc`.
pub(crate) struct CallersContext {
    address: usize,
}

impl CallersContext {
    pub(crate) fn save() -> Result<Self> {
        // cudarc would panic if there were no driver. This loads it, or says why it cannot.
        cutensor_cuda::device_count()?;
        let context = named("cuCtxGetCurrent", result::ctx::get_current())?;
        Ok(Self { address: context.map_or(0, <*mut _>::expose_provenance) })
    }
}

impl Drop for CallersContext {
    fn drop(&mut self) {
        // SAFETY: it is null or was current on this thread when the call began, so the caller has
        // kept it alive. If it cannot be bound, the caller's next use of it will say so.
        let _ = unsafe { result::ctx::set_current(ptr::with_exposed_provenance_mut(self.address)) };
    }
}

/// The GPU with this ordinal, on the stream `raw`.
///
/// # Safety
/// `raw` is null, or a stream that outlives the device.
pub(crate) unsafe fn open(ordinal: usize, raw: sys::CUstream) -> Result<Device> {
    let default = Device::cuda(ordinal)?;
    let context = stream(&default).expect("it is a GPU").context();
    // The default streams belong to whichever context is current.
    bind(&default)?;
    let mut owner = ptr::null_mut();
    // SAFETY: the stream is alive.
    named("cuStreamGetCtx", unsafe { sys::cuStreamGetCtx(raw, &mut owner) }.result())?;
    if owner != context.cu_ctx() {
        fail!(
            CUTENSOR_TAPP_ERROR_INVALID,
            "stream is not one of the primary context of CUDA device {ordinal}"
        );
    }
    // SAFETY: the stream is of this context and outlives the device. All buffers are the caller's,
    // who orders them, also across threads if this is the per-thread stream.
    Ok(unsafe { device_unchecked(&context.wrap_borrowed_stream(raw)) }?)
}

/// Whether the GPU can use memory from plain `malloc`, as with Grace Hopper or Linux's HMM.
pub(crate) fn reaches_host_memory(device: &Device) -> Result<bool> {
    let context = stream(device).expect("it is a GPU").context();
    let attribute = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS;
    Ok(named("cuDeviceGetAttribute", context.attribute(attribute))? != 0)
}

/// Refuses memory that the driver has neither allocated nor registered. A kernel that touched it
/// would fail later, and take the caller's whole context with it.
pub(crate) fn check_memory(name: &str, address: usize) -> Result<()> {
    let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    let mut memory_type: c_uint = 0;
    // SAFETY: the attribute is an `unsigned int`, and any address may be asked about.
    let status = unsafe {
        sys::cuPointerGetAttribute((&raw mut memory_type).cast(), attribute, address as u64)
    };
    if status == sys::CUresult::CUDA_ERROR_INVALID_VALUE {
        fail!(
            CUTENSOR_TAPP_ERROR_INVALID,
            "{name} is at address {address:#x}, which is not CUDA's memory, but the executor is a GPU's"
        );
    }
    named("cuPointerGetAttribute", status.result())
}

/// Makes the context of `device` current, if it has one.
pub(crate) fn bind(device: &Device) -> Result<()> {
    stream(device).map_or(Ok(()), |it| named("cuCtxSetCurrent", it.context().bind_to_thread()))
}
