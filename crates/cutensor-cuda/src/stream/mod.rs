//! A stream that work is enqueued on, and the ordering that makes that sound.
//!
//! Every buffer has a home stream. Work on another stream is joined to it both ways: ours waits for
//! the home before the launch, and the home waits for ours afterwards. The home therefore comes
//! after every use, so a free on it, or a later use joined to it, is always in order.

mod allocation;
mod borrow;
mod capture;
mod queue;
mod release;
mod timer;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use allocation::Allocation;
pub use borrow::{Reading, Writing};
pub use capture::Recording;
use cudarc::driver::{CudaStream, DriverError, result, sys};
use cutensor_core::lowering::{Basis, Offer};
use cutensor_core::work::Work;
use cutensor_core::{Error, ErrorKind, PlanOptions, Result};
pub use queue::Queue;
pub(crate) use release::Unfreed;
pub use timer::wait_for;

use crate::captures::Capturing;
use crate::error::DriverCall;
use crate::{Alternative, Context, StepPlan, driver};

/// A stream, with the scratch memory and the event that its executions share.
#[derive(Debug)]
pub struct Stream {
    // Dropped first: releasing scratch memory needs the stream.
    shared: Mutex<queue::Shared>,
    cuda: Arc<CudaStream>,
    context: Arc<Context>,
}

impl Stream {
    /// The default stream of the GPU with this ordinal.
    pub fn open(ordinal: usize) -> Result<Self> {
        let context = Context::open(ordinal)?;
        Ok(Self { shared: Mutex::default(), cuda: context.cuda().default_stream(), context })
    }

    /// The caller's stream, unless it is the per-thread one.
    pub fn new(cuda: &Arc<CudaStream>) -> Result<Self> {
        if is_per_thread(cuda.cu_stream()) {
            return Err(per_thread_refusal("the stream"));
        }
        // SAFETY: the terms are about the per-thread stream only.
        unsafe { Self::new_unchecked(cuda) }
    }

    /// The caller's stream, whichever it is.
    ///
    /// # Safety
    /// The per-thread handle names another stream on each thread, which nothing here can order. With
    /// it, the caller orders the uses and the release of each buffer across threads.
    pub unsafe fn new_unchecked(cuda: &Arc<CudaStream>) -> Result<Self> {
        let context = Context::of(cuda.context())?;
        // The caller may capture this stream before it makes the first plan.
        if context.bind().is_ok() && is_capturing(cuda).is_ok_and(|is_capturing| !is_capturing) {
            context.prepare_handles();
        }
        Ok(Self { shared: Mutex::default(), cuda: Arc::clone(cuda), context })
    }

    /// What all streams of this CUDA context share.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// cudarc's stream.
    pub fn cuda(&self) -> &Arc<CudaStream> {
        &self.cuda
    }

    /// As [`Context::plan`], but if this stream is being captured, it does nothing to spoil that.
    pub fn plan(
        &self,
        work: &Work,
        alternative: Alternative,
        options: &PlanOptions,
        basis: Basis,
    ) -> Result<Offer<StepPlan>> {
        self.context.bind()?;
        let _capture = is_capturing(&self.cuda)?.then(Capturing::notice);
        self.context.plan(work, alternative, options, basis)
    }

    /// Waits for all that was enqueued, and then reports any failure that cudarc has parked.
    pub fn synchronize(&self) -> Result<()> {
        self.refuse_capture()?;
        self.context.unfreed().retry();
        driver::wait_for(&self.cuda).named("cuStreamSynchronize")?;
        self.take_parked_failure()
    }

    /// Takes any failure that cudarc has parked. It may mean that an event was never recorded, so nothing
    /// more is enqueued after one. cudarc does not keep the name of the call.
    fn take_parked_failure(&self) -> Result<()> {
        self.cuda.context().check_err().named("an earlier call through cudarc, on any thread,")
    }

    /// Reports a failure of `record_use`, which cudarc parks in the context. Its tracking then
    /// lacks an event, so the work is waited for instead.
    pub fn confirm_records(&self) -> Result<()> {
        self.take_parked_failure().inspect_err(|_| {
            // Waiting would spoil a capture, in which nothing has run.
            if !is_capturing(&self.cuda).unwrap_or(false) {
                let _ = driver::wait_for(&self.cuda);
            }
        })
    }

    /// The size of the scratch memory held for executions.
    pub fn workspace_bytes(&self) -> usize {
        self.lock().workspace_bytes()
    }

    /// Frees the scratch memory, in stream order.
    pub fn release_workspace(&self) -> Result<()> {
        let mut queue = self.begin()?;
        queue.release_workspace()?;
        queue.finish()
    }

    fn lock(&self) -> MutexGuard<'_, queue::Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Binds the context too.
    fn refuse_capture(&self) -> Result<()> {
        self.context.bind()?;
        refuse_capture(&self.cuda)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if is_per_thread(self.cuda.cu_stream()) && self.workspace_bytes() > 0 {
            // Another thread's stream may still be using the memory. If it cannot be waited for,
            // leaking is the only safe course.
            if self.release_workspace().is_err() {
                std::mem::forget(std::mem::take(&mut *self.lock()));
            }
        }
    }
}

fn is_per_thread(stream: sys::CUstream) -> bool {
    stream.addr() == 2
}

fn per_thread_refusal(subject: &str) -> Error {
    let advice = "which is another stream on each thread; use `cudarc_0_19::device_unchecked`";
    Error::new(ErrorKind::Invalid, format!("{subject} is the per-thread stream, {advice}"))
}

fn is_capturing(stream: &CudaStream) -> Result<bool> {
    // SAFETY: the borrow keeps the stream alive.
    match unsafe { result::stream::is_capturing(stream.cu_stream()) } {
        // The default stream, while a blocking stream that it would wait for is being captured.
        Err(DriverError(sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)) => Ok(true),
        status => Ok(status.named("cuStreamIsCapturing")?
            != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE),
    }
}

fn refuse_capture(stream: &CudaStream) -> Result<()> {
    if is_capturing(stream)? {
        let message = "the stream is being captured, and a replay could outlive the memory that it \
                       uses; use `Plan::replay`, or the unsafe `cudarc_0_19::execute_in_capture`";
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    Ok(())
}
