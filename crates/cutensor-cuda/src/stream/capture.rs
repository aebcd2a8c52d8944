//! Work recorded once as a CUDA graph.

use std::sync::Arc;

use cudarc::driver::{result, sys};
use cutensor_core::Result;

use super::Stream;
use crate::captures::Capturing;
use crate::error::DriverCall;
use crate::{Context, driver};

/// An instantiated CUDA graph. It keeps alive none of the memory or plans that it uses.
#[derive(Debug)]
pub struct Recording {
    graph: sys::CUgraphExec,
    context: Arc<Context>,
}

// SAFETY: a graph may be used from any thread, one at a time, which `&mut self` in `launch` ensures.
unsafe impl Send for Recording {}
// SAFETY: nothing touches the graph through a shared reference.
unsafe impl Sync for Recording {}

impl Recording {
    /// Records, without running, what `enqueue` puts on the stream that it is given.
    ///
    /// That stream is private, so nothing of another thread's is caught, and the result can be
    /// launched on the default stream, which itself cannot be captured. It gives `None`, at once, while
    /// another thread is in a call that would spoil a capture.
    pub fn capture(
        stream: &Stream,
        enqueue: impl FnOnce(sys::CUstream) -> Result<()>,
    ) -> Result<Option<Self>> {
        let Some(_capturing) = Capturing::try_begin() else { return Ok(None) };
        stream.context.bind()?;
        let private = result::stream::create(result::stream::StreamKind::NonBlocking)
            .named("cuStreamCreate")?;
        // SAFETY: the stream was just made, and no one else knows it.
        let graph = unsafe { instantiate(private, enqueue) };
        // SAFETY: the stream is not used again.
        let destroyed = unsafe { result::stream::destroy(private) };
        let graph = graph.inspect_err(|error| tracing::warn!(%error, "a capture failed"))?;
        let recording = Self { graph, context: Arc::clone(&stream.context) };
        destroyed.named("cuStreamDestroy").map(|()| Some(recording))
    }

    /// Enqueues the recorded work.
    ///
    /// # Safety
    /// `stream` is alive and of the bound context. The recorded plans are alive, and all that their
    /// launches required of memory holds again.
    pub unsafe fn launch(&mut self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the graph is alive, and the caller vouches for the rest.
        unsafe { result::graph::launch(self.graph, stream) }.named("cuGraphLaunch")
    }
}

/// # Safety
/// `stream` is alive, of the bound context, and used by no one else.
unsafe fn instantiate(
    stream: sys::CUstream,
    enqueue: impl FnOnce(sys::CUstream) -> Result<()>,
) -> Result<sys::CUgraphExec> {
    // Other threads stay free to allocate and to synchronise their streams meanwhile.
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    // SAFETY: the caller vouches for the stream.
    unsafe { result::stream::begin_capture(stream, mode) }.named("cuStreamBeginCapture")?;
    let enqueued = enqueue(stream);
    // SAFETY: this thread began the capture.
    let graph = match unsafe { result::stream::end_capture(stream) }.named("cuStreamEndCapture") {
        Ok(graph) => graph,
        Err(error) => return enqueued.and(Err(error)),
    };
    let mut executable = std::ptr::null_mut();
    let instantiated = enqueued.and_then(|()| {
        // SAFETY: the graph is alive, and the result has a place to go.
        unsafe { sys::cuGraphInstantiateWithFlags(&raw mut executable, graph, 0) }
            .result()
            .named("cuGraphInstantiate")
    });
    // SAFETY: an executable graph does not refer to its template. A failure here only leaks.
    let _ = unsafe { result::graph::destroy(graph) };
    instantiated.map(|()| executable)
}

impl Drop for Recording {
    fn drop(&mut self) {
        let context = self.context.cuda();
        context.record_err(driver::bind(context));
        // SAFETY: the graph is not used again; the driver lets a launch in flight complete.
        context.record_err(unsafe { result::graph::exec_destroy(self.graph) });
    }
}
