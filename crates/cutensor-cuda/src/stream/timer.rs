//! The time that a GPU takes over some work.

use cudarc::driver::result;
use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult, CUstream};
use cutensor_core::{Error, ErrorKind, Result};

use super::Stream;
use crate::error::DriverCall;
use crate::loader;

/// cudarc calls this function's second version, and panics on a driver before 12.8, which lacks it.
const ELAPSED_TIME: &str = "cuEventElapsedTime";
type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

impl Stream {
    /// The seconds that the GPU takes over what `enqueue` puts on this stream. It waits for that.
    pub fn time(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<f64> {
        self.refuse_capture()?;
        // SAFETY: that is the function's signature in every driver.
        let elapsed_time = unsafe { loader::driver()?.symbol::<ElapsedTime>(ELAPSED_TIME) }
            .ok_or_else(|| {
                Error::new(ErrorKind::LibraryMissing, "the driver cannot time events")
            })?;
        // Both are made first, so that making the second is not timed.
        let event = || self.cuda.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let (start, end) = (event().named("cuEventCreate")?, event().named("cuEventCreate")?);
        start.record(&self.cuda).named("cuEventRecord")?;
        enqueue()?;
        end.record(&self.cuda).named("cuEventRecord")?;

        let mut milliseconds = 0.0;
        // SAFETY: both events are alive and recorded, and their context is bound.
        unsafe {
            result::event::synchronize(end.cu_event()).named("cuEventSynchronize")?;
            elapsed_time(&mut milliseconds, start.cu_event(), end.cu_event())
                .named(ELAPSED_TIME)?;
        }
        Ok(f64::from(milliseconds) / 1e3)
    }
}

/// Returns when `stream` has finished its work.
///
/// # Safety
/// The stream is alive, and its context is bound.
///
/// # Errors
/// If the GPU reports a failure.
pub unsafe fn wait_for(stream: CUstream) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { result::stream::synchronize(stream) }.named("cuStreamSynchronize")
}
