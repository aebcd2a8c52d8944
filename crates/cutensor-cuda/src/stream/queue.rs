//! One exclusive turn at enqueuing on a stream.

use std::sync::{Arc, MutexGuard};

use cudarc::driver::{CudaEvent, CudaStream, result, sys};
use cutensor_core::{Error, ErrorKind, Result};

use super::{
    Allocation, Reading, Stream, Writing, is_capturing, is_per_thread, per_thread_refusal,
    refuse_capture,
};
use crate::captures::Capturing;
use crate::driver;
use crate::error::DriverCall;

/// What the turns on one stream share.
#[derive(Debug, Default)]
pub(super) struct Shared {
    workspace: Option<Allocation>,
    /// Marks the last use of the workspace, on the per-thread stream only.
    workspace_fence: Option<CudaEvent>,
    /// Carries each join. A wait takes the event's state at the time, so one is enough.
    join: Option<CudaEvent>,
    /// The home streams that this turn has joined.
    homes: Vec<Arc<CudaStream>>,
}

impl Shared {
    pub(super) fn workspace_bytes(&self) -> usize {
        self.workspace.as_ref().map_or(0, Allocation::bytes)
    }
}

/// A turn on a stream, during which no other thread enqueues through the same [`Stream`].
///
/// The buffers passed to it must stay borrowed until it is finished or dropped. Either joins their
/// home streams to this one.
#[derive(Debug)]
pub struct Queue<'a> {
    stream: &'a Stream,
    shared: MutexGuard<'a, Shared>,
    uses_workspace: bool,
    /// Whether the stream has waited for events of cudarc's tracking.
    has_tracked: bool,
    capture: Option<Capturing>,
}

impl Stream {
    /// Binds the context and starts a turn, unless the stream is being captured.
    pub fn begin(&self) -> Result<Queue<'_>> {
        let shared = self.lock();
        self.refuse_capture()?;
        self.take_parked_failure()?;
        Ok(Queue { stream: self, shared, uses_workspace: false, has_tracked: false, capture: None })
    }

    /// Starts a turn that may be captured. A captured one joins no streams and lends no workspace.
    pub fn begin_in_capture(&self) -> Result<Queue<'_>> {
        let shared = self.lock();
        self.context.bind()?;
        self.take_parked_failure()?;
        Ok(Queue {
            stream: self,
            shared,
            uses_workspace: false,
            has_tracked: false,
            capture: is_capturing(&self.cuda)?.then(Capturing::notice),
        })
    }
}

impl Queue<'_> {
    /// The address of memory that the coming work reads.
    pub fn read(&mut self, memory: &Reading<'_>) -> Result<usize> {
        self.join(memory)?;
        Ok(memory.address_on(&self.stream.cuda))
    }

    /// The address of memory that the coming work writes.
    pub fn write(&mut self, memory: &mut Writing<'_>) -> Result<usize> {
        self.join(&memory.as_reading())?;
        Ok(memory.address_on(&self.stream.cuda))
    }

    /// The address of the stream's own scratch memory, grown to `bytes` if it is smaller.
    pub fn workspace(&mut self, bytes: usize) -> Result<usize> {
        if bytes == 0 {
            return Ok(0);
        }
        if self.capture.is_some() {
            return Err(Error::new(
                ErrorKind::Invalid,
                "a captured execution needs a workspace of the caller's",
            ));
        }
        self.claim_workspace()?;
        if self.shared.workspace_bytes() < bytes {
            // Freed first, so that the two never need room together.
            self.shared.workspace = None;
            self.shared.workspace = Some(Allocation::unwritten(self.stream, bytes)?);
        }
        Ok(self.shared.workspace.as_ref().map_or(0, Allocation::address))
    }

    pub(super) fn release_workspace(&mut self) -> Result<()> {
        self.claim_workspace()?;
        self.shared.workspace = None;
        Ok(())
    }

    /// The stream to launch on, if all the waits asked for so far took effect.
    pub fn ready(&mut self) -> Result<sys::CUstream> {
        if self.has_tracked && self.capture.is_none() {
            // Waiting for an event that was recorded in a capture draws a stream into that capture.
            // Nothing has been enqueued, so the home streams need not wait for this one and join the capture too.
            refuse_capture(&self.stream.cuda).inspect_err(|_| self.shared.homes.clear())?;
        }
        // cudarc parks the failure of a wait in the context instead of returning it.
        self.stream.take_parked_failure()?;
        Ok(self.stream.cuda.cu_stream())
    }

    /// Ends the turn, and reports a failure to join.
    pub fn finish(mut self) -> Result<()> {
        self.rejoin()
    }

    fn claim_workspace(&mut self) -> Result<()> {
        let ours = &self.stream.cuda;
        if is_per_thread(ours.cu_stream()) {
            ours.wait(event(&mut self.shared.workspace_fence, ours)?).named("cuStreamWaitEvent")?;
            self.uses_workspace = true;
        }
        Ok(())
    }

    fn join(&mut self, memory: &Reading<'_>) -> Result<()> {
        if !memory.is_reachable_from(self.stream) {
            return Err(Error::new(
                ErrorKind::Invalid,
                "the memory belongs to another CUDA context",
            ));
        }
        self.has_tracked |= memory.is_tracked();
        let ours = &self.stream.cuda;
        let Some(home) = memory.home().filter(|home| home.cu_stream() != ours.cu_stream()) else {
            return Ok(());
        };
        if self.capture.is_some() || self.shared.homes.contains(home) {
            return Ok(());
        }
        if is_per_thread(home.cu_stream()) {
            return Err(per_thread_refusal("a buffer's own stream"));
        }
        refuse_capture(home)?;
        let event = event(&mut self.shared.join, ours)?;
        event.record(home).named("cuEventRecord")?;
        ours.wait(event).named("cuStreamWaitEvent")?;
        self.shared.homes.push(Arc::clone(home));
        Ok(())
    }

    fn rejoin(&mut self) -> Result<()> {
        let signalled = self.signal();
        self.shared.homes.clear();
        self.uses_workspace = false;
        if signalled.is_err() {
            // With no event to order by, only completion keeps later frees and writes safe.
            self.stream.cuda.context().record_err(driver::wait_for(&self.stream.cuda));
        }
        signalled
    }

    fn signal(&self) -> Result<()> {
        let ours = &self.stream.cuda;
        if let Some(fence) = self.shared.workspace_fence.as_ref().filter(|_| self.uses_workspace) {
            fence.record(ours).named("cuEventRecord")?;
        }
        let Some(event) = self.shared.join.as_ref().filter(|_| !self.shared.homes.is_empty())
        else {
            return Ok(());
        };
        event.record(ours).named("cuEventRecord")?;
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        self.shared.homes.iter().try_for_each(|home| {
            // SAFETY: the stream and the event are alive, and of the bound context.
            unsafe { result::stream::wait_event(home.cu_stream(), event.cu_event(), flags) }
                .named("cuStreamWaitEvent")
        })
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        // A turn that is dropped unfinished already has an error to report.
        let _ = self.rejoin();
    }
}

fn event<'a>(slot: &'a mut Option<CudaEvent>, stream: &CudaStream) -> Result<&'a CudaEvent> {
    match slot {
        Some(event) => Ok(event),
        None => Ok(slot.insert(stream.context().new_event(None).named("cuEventCreate")?)),
    }
}
