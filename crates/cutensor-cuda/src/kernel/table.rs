//! Constants of a plan in device memory.

use cudarc::driver::result::{self, stream};
use cutensor_core::Result;

use crate::captures::Relaxed;
use crate::error::DriverCall;

/// Words in the current context. Dropping them frees them at once, so they are kept
/// [`Deferred`](crate::deferred::Deferred).
pub(super) struct DeviceTable {
    pub address: u64,
}

impl DeviceTable {
    /// The words have arrived on return. They go by a stream of their own, which waits for no other work
    /// and spoils no capture.
    pub fn upload(words: &[i64]) -> Result<Self> {
        let _relaxed = Relaxed::enter();
        // SAFETY: the caller has bound the context. The copy fills the new memory, and is waited for
        // before the words are given back or the stream destroyed.
        unsafe {
            let table =
                Self { address: result::malloc_sync(size_of_val(words)).named("cuMemAlloc")? };
            let own = stream::create(stream::StreamKind::NonBlocking).named("cuStreamCreate")?;
            let copied =
                result::memcpy_htod_async(table.address, words, own).named("cuMemcpyAsync");
            let waited = stream::synchronize(own).named("cuStreamSynchronize");
            copied.and(waited).and(stream::destroy(own).named("cuStreamDestroy")).map(|()| table)
        }
    }
}

impl Drop for DeviceTable {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and either no launch has used it or it has been deferred.
        if let Err(error) = unsafe { result::free_sync(self.address) }.named("cuMemFree") {
            tracing::warn!("{error}");
        }
    }
}
