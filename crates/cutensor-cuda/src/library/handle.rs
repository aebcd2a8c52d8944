//! The library's handle, and the one way in which it is called.

use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{CudaContext, result};
use cutensor_core::{Error, ErrorKind, Result};
use cutensor_sys::{Cutensor, MissingSymbol, cutensorHandle_t, cutensorStatus_t as Status};

use crate::lazy_handle::{LazyHandle, LibraryHandle};
use crate::loader;

/// The entries of cuTENSOR's own plan cache, which holds the results of autotuning.
const PLAN_CACHE_ENTRIES: u32 = 1024;

/// What a function of the bindings returns.
pub(super) type Outcome = Result<Status, MissingSymbol>;

/// A cuTENSOR handle. Every object made with it holds it, so it is destroyed last.
pub(crate) struct Handle {
    library: &'static Cutensor,
    /// Most calls are not marked thread-safe, so all are made under this lock.
    raw: Mutex<cutensorHandle_t>,
    cuda: Arc<CudaContext>,
}

// SAFETY: a handle belongs to a device, not to a thread, and is only used under its lock.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl LibraryHandle for Handle {
    type Library = Cutensor;

    const ACTIVITY: &str = "the first use of cuTENSOR";

    fn load() -> Result<&'static Cutensor> {
        loader::runnable_cutensor()
    }

    fn new(cuda: &Arc<CudaContext>, library: &'static Cutensor) -> Result<Self> {
        super::log::forward_to_tracing(library);

        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is a place for the handle.
        check(library, "cutensorCreate", unsafe { library.cutensorCreate(&mut raw) })?;
        let handle = Self { library, raw: Mutex::new(raw), cuda: cuda.clone() };
        match handle.resize_plan_cache(PLAN_CACHE_ENTRIES) {
            // The environment may have turned that cache off.
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
            _ => Ok(handle),
        }
    }
}

impl Handle {
    pub(crate) fn get(lazy: &LazyHandle<Self>, cuda: &Arc<CudaContext>) -> Result<Arc<Self>> {
        // A subscriber may have been installed since the handle was made.
        lazy.get(cuda).inspect(|handle| super::log::forward_to_tracing(handle.library))
    }

    /// Makes one call with the handle locked, and turns its status into an error naming `function`.
    pub(super) fn call(
        &self,
        function: &'static str,
        call: impl FnOnce(&Cutensor, cutensorHandle_t) -> Outcome,
    ) -> Result<()> {
        check(self.library, function, self.status(call))
    }

    /// Makes one call with the handle locked.
    pub(super) fn status(
        &self,
        call: impl FnOnce(&Cutensor, cutensorHandle_t) -> Outcome,
    ) -> Outcome {
        call(self.library, *self.raw.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn library(&self) -> &'static Cutensor {
        self.library
    }

    /// Empties cuTENSOR's plan cache, and makes room in it for `entries`.
    fn resize_plan_cache(&self, entries: u32) -> Result<()> {
        // SAFETY: the handle is alive, and the lock keeps every other call out.
        self.call("cutensorHandleResizePlanCache", |library, handle| unsafe {
            library.cutensorHandleResizePlanCache(handle, entries)
        })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: `self.cuda` keeps the context alive. No plan is left, and each was destroyed
        // after its launches. A failure here has no one to go to, and at worst leaks.
        unsafe {
            let _ = result::ctx::set_current(self.cuda.cu_ctx());
            let _ = self.status(|library, handle| library.cutensorDestroy(handle));
        }
    }
}

/// Sorts a status by what a caller can do about it.
pub(super) fn check(library: &Cutensor, function: &str, outcome: Outcome) -> Result<()> {
    let status = outcome.map_err(|missing| Error::new(ErrorKind::LibraryMissing, missing))?;
    let (kind, advice) = match status {
        Status::CUTENSOR_STATUS_SUCCESS => return Ok(()),
        // Arguments are checked before they get here, so an invalid value is a limit of this
        // release, and another engine can still do the work.
        Status::CUTENSOR_STATUS_NOT_SUPPORTED
        | Status::CUTENSOR_STATUS_INVALID_VALUE
        | Status::CUTENSOR_STATUS_ARCH_MISMATCH
        | Status::CUTENSOR_STATUS_INSUFFICIENT_WORKSPACE => (ErrorKind::Unsupported, ""),
        Status::CUTENSOR_STATUS_INSUFFICIENT_DRIVER => (
            ErrorKind::LibraryMissing,
            ": update the driver, or install cuTENSOR's build for an older CUDA",
        ),
        Status::CUTENSOR_STATUS_ALLOC_FAILED => (ErrorKind::OutOfMemory, ""),
        Status::CUTENSOR_STATUS_IO_ERROR => (ErrorKind::Io, ""),
        _ => (ErrorKind::Device, ""),
    };
    Err(Error::new(kind, format!("{function} returned {}{advice}", library.status_name(status))))
}
