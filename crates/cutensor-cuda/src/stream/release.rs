//! Frees device memory, at once or when a capture has ended.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use cudarc::driver::{CudaStream, result};

use super::{is_capturing, is_per_thread};
use crate::captures::CaptureBlocker;
use crate::driver;

/// The memory of one context that could not be freed when it was dropped. A free in a capture
/// would become part of the graph, which the driver refuses for memory from outside it.
#[derive(Default)]
pub(crate) struct Unfreed(Mutex<Vec<Block>>);

struct Block {
    address: u64,
    home: Arc<CudaStream>,
    /// If the home is the per-thread stream, the only thread on which it names the right one.
    thread: Option<ThreadId>,
}

impl Unfreed {
    /// Frees an allocation now, or keeps it for [`Self::retry`].
    ///
    /// # Safety
    /// `address` was allocated in the manner of `home`'s context, every use of it was joined to
    /// `home`, and it is not used again.
    pub(super) unsafe fn release(&self, address: u64, home: &Arc<CudaStream>) {
        let thread = is_per_thread(home.cu_stream()).then(|| thread::current().id());
        self.free_or_keep(Block { address, home: Arc::clone(home), thread });
    }

    pub(super) fn retry(&self) {
        let blocks = mem::take(&mut *self.lock());
        blocks.into_iter().for_each(|block| self.free_or_keep(block));
    }

    fn free_or_keep(&self, block: Block) {
        if let Err(block) = block.free() {
            self.lock().push(block);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Block>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Unfreed {
    fn drop(&mut self) {
        self.retry();
    }
}

impl Block {
    /// Gives the block back if this is not the time. A failure to wait or to free is parked.
    fn free(self) -> Result<(), Self> {
        let context = self.home.context();
        // The default stream is that of the current context, so binding comes first.
        let is_possible = self.thread.is_none_or(|owner| owner == thread::current().id())
            && driver::bind(context).is_ok()
            && is_capturing(&self.home).is_ok_and(|is_capturing| !is_capturing);
        if !is_possible {
            return Err(self);
        }
        let freed = if context.has_async_alloc() {
            // SAFETY: every use was joined to the home stream, so the free follows them all.
            unsafe { result::free_async(self.address, self.home.cu_stream()) }
        } else {
            // This kind of free waits for the whole device.
            let Some(_blocker) = CaptureBlocker::try_begin() else { return Err(self) };
            let waited = driver::wait_for(&self.home);
            context.record_err(waited);
            if waited.is_err() {
                return Err(self);
            }
            // SAFETY: every use was joined to the home stream, which has been waited for.
            unsafe { result::free_sync(self.address) }
        };
        context.record_err(freed);
        Ok(())
    }
}
