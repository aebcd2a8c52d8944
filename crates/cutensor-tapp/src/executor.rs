//! A device, with the plans of the products that have run on it.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use cutensor::Device;

use crate::failure::{Result, fail};
use crate::gpu::{self, CallersContext};
use crate::handles::{Kind, Table};
use crate::{CUTENSOR_TAPP_ERROR_INVALID, CUTENSOR_TAPP_WORKSPACE_CAP, TAPP_attr, TAPP_key};

pub(crate) static EXECUTORS: Table<Executor> = Table::new(Kind::Executor);

/// A caller that holds a product expects it to stay planned, so this is far above a device's default.
const CACHED_PLANS: usize = 16_384;

pub(crate) struct Executor {
    uncapped: Device,
    /// `uncapped` itself, or the same under `workspace_cap`.
    device: RwLock<Device>,
    workspace_cap: AtomicUsize,
    /// Whether a pointer that the CUDA driver does not know must be a mistake.
    pub(crate) needs_cuda_memory: bool,
    /// Set when dropping starts. It is the last field, so it undoes what dropping the others binds.
    callers_context: Option<CallersContext>,
}

impl Executor {
    pub(crate) const NO_CAP: usize = usize::MAX;

    fn new(device: Device, needs_cuda_memory: bool) -> Self {
        device.set_cached_plan_limit(CACHED_PLANS);
        Self {
            uncapped: device.clone(),
            device: device.into(),
            workspace_cap: Self::NO_CAP.into(),
            needs_cuda_memory,
            callers_context: None,
        }
    }

    pub(crate) fn cpu() -> Self {
        Self::new(Device::cpu(), false)
    }

    pub(crate) fn cpu_with_threads(threads: c_int) -> Result<Self> {
        let Ok(threads) = usize::try_from(threads) else {
            fail!(CUTENSOR_TAPP_ERROR_INVALID, "an executor cannot have {threads} threads");
        };
        Ok(Self::new(Device::cpu_with_threads(threads)?, false))
    }

    /// # Safety
    /// `stream` is null, or a CUDA stream that outlives the executor.
    pub(crate) unsafe fn cuda(ordinal: c_int, stream: *mut c_void) -> Result<Self> {
        let Ok(ordinal) = usize::try_from(ordinal) else {
            fail!(CUTENSOR_TAPP_ERROR_INVALID, "there is no CUDA device {ordinal}");
        };
        let _context = CallersContext::save()?;
        // SAFETY: the caller's terms are this call's.
        let device = unsafe { gpu::open(ordinal, stream.cast()) }?;
        let reaches_host = gpu::reaches_host_memory(&device)?;
        Ok(Self::new(device, !reaches_host))
    }

    /// Runs `action` in the device's CUDA context, if it has one, and then returns to the caller's.
    pub(crate) fn with_device(&self, action: impl FnOnce(&Device) -> Result<()>) -> Result<()> {
        let _context = self.uncapped.is_cuda().then(CallersContext::save).transpose()?;
        let device = self.device.read().unwrap_or_else(PoisonError::into_inner).clone();
        gpu::bind(&device)?;
        action(&device)
    }

    /// The executor that `attr` names, if it has an attribute `key`.
    pub(crate) fn with_attribute(attr: TAPP_attr, key: TAPP_key) -> Result<Arc<Self>> {
        let executor = EXECUTORS.get("attr", attr)?;
        if key != CUTENSOR_TAPP_WORKSPACE_CAP {
            fail!(
                CUTENSOR_TAPP_ERROR_INVALID,
                "key is {key}, but the only attribute is CUTENSOR_TAPP_WORKSPACE_CAP"
            );
        }
        Ok(executor)
    }

    pub(crate) fn workspace_cap(&self) -> *mut usize {
        self.workspace_cap.as_ptr()
    }

    pub(crate) fn set_workspace_cap(&self, bytes: usize) -> Result<()> {
        self.with_device(|device| {
            if device.workspace_bytes() > bytes {
                device.release_workspace()?;
            }
            let mut device = self.device.write().unwrap_or_else(PoisonError::into_inner);
            *device = match bytes {
                Self::NO_CAP => self.uncapped.clone(),
                _ => self.uncapped.with_workspace_cap(bytes),
            };
            device.set_cached_plan_limit(CACHED_PLANS);
            self.workspace_cap.store(bytes, Ordering::Relaxed);
            Ok(())
        })
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        if self.uncapped.is_cuda() {
            self.callers_context = CallersContext::save().ok();
        }
    }
}
