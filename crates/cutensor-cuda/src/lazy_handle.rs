//! A library's handle that is made when it is first needed. Making one may synchronise the context,
//! which would spoil any capture.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::CudaContext;
use cutensor_core::Result;

use crate::captures::CaptureBlocker;
use crate::driver;
use crate::error::DriverCall;

/// The handle of one of NVIDIA's libraries.
pub(crate) trait LibraryHandle: Sized {
    type Library: 'static;

    /// What making one is called in errors.
    const ACTIVITY: &str;

    fn load() -> Result<&'static Self::Library>;

    /// Makes a handle for the context, which is bound.
    fn new(context: &Arc<CudaContext>, library: &'static Self::Library) -> Result<Self>;
}

pub(crate) struct LazyHandle<H>(Mutex<Option<Arc<H>>>);

impl<H> Default for LazyHandle<H> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<H: LibraryHandle> LazyHandle<H> {
    /// The first call waits for other threads' captures, so its caller must hold no lock that their
    /// launches take. In a capture of this thread's, it fails.
    pub(crate) fn get(&self, context: &Arc<CudaContext>) -> Result<Arc<H>> {
        if let Some(handle) = self.made() {
            return Ok(handle);
        }
        let library = H::load()?;
        // Before the lock, which the capture that this waits for may take.
        let blocker = CaptureBlocker::begin(H::ACTIVITY)?;
        self.make(context, library, &blocker)
    }

    /// Makes the handle unless that would mean waiting. [`get`](Self::get) meets any failure again.
    pub(crate) fn prepare(&self, context: &Arc<CudaContext>) {
        if self.made().is_none()
            && let Ok(library) = H::load()
            && let Some(blocker) = CaptureBlocker::try_begin()
            && let Err(error) = self.make(context, library, &blocker)
        {
            tracing::debug!(%error, "{} failed", H::ACTIVITY);
        }
    }

    fn made(&self) -> Option<Arc<H>> {
        self.lock().clone()
    }

    fn make(
        &self,
        context: &Arc<CudaContext>,
        library: &'static H::Library,
        _: &CaptureBlocker,
    ) -> Result<Arc<H>> {
        match &mut *self.lock() {
            Some(handle) => Ok(handle.clone()),
            vacant => {
                driver::bind(context).named("binding the CUDA context")?;
                Ok(vacant.insert(Arc::new(H::new(context, library)?)).clone())
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Arc<H>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
