//! Destroys plans and modules only after every launch that may use them has completed.
//!
//! A launch may be on any stream, so only synchronising the whole context shows that. Doing it
//! for a batch of objects keeps it rare.

use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{CudaContext, result};

use crate::captures::CaptureBlocker;
use crate::driver;

/// How many dropped objects are worth a synchronisation.
const BATCH: usize = 256;

/// The objects of one context that wait to be destroyed.
pub(crate) struct Retired {
    objects: Mutex<Vec<Box<dyn Send>>>,
    cuda: Arc<CudaContext>,
}

impl Retired {
    pub(crate) fn new(cuda: Arc<CudaContext>) -> Arc<Self> {
        Arc::new(Self { objects: Mutex::default(), cuda })
    }

    pub(crate) fn defer<T: Send + 'static>(self: &Arc<Self>, object: T) -> Deferred<T> {
        Deferred { object: ManuallyDrop::new(object), retired: self.clone() }
    }

    /// Destroys the objects if there are many. During a capture, or if the driver fails, they wait
    /// for the next time.
    pub(crate) fn collect_if_due(&self) {
        let (_blocker, batch) = {
            let mut objects = self.objects.lock().unwrap_or_else(PoisonError::into_inner);
            if objects.len() < BATCH {
                return;
            }
            // Waiting could deadlock: a capture may need a lock that the caller holds.
            let Some(blocker) = CaptureBlocker::try_begin() else { return };
            (blocker, mem::take(&mut *objects))
        };
        if !self.wait_until_idle() {
            self.objects.lock().unwrap_or_else(PoisonError::into_inner).extend(batch);
        }
    }

    fn wait_until_idle(&self) -> bool {
        driver::bind(&self.cuda).and_then(|()| result::ctx::synchronize()).is_ok()
    }
}

impl Drop for Retired {
    fn drop(&mut self) {
        let objects = mem::take(self.objects.get_mut().unwrap_or_else(PoisonError::into_inner));
        // A first failure may be an earlier launch's. After a second, work may still be running.
        if !(objects.is_empty() || self.wait_until_idle() || self.wait_until_idle()) {
            mem::forget(objects);
        }
    }
}

/// Owns a `T` whose destructor runs later: with its context bound, once that has been idle.
pub(crate) struct Deferred<T: Send + 'static> {
    object: ManuallyDrop<T>,
    retired: Arc<Retired>,
}

impl<T: Send> Deref for Deferred<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<T: Send> Drop for Deferred<T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let object = Box::new(unsafe { ManuallyDrop::take(&mut self.object) });
        self.retired.objects.lock().unwrap_or_else(PoisonError::into_inner).push(object);
    }
}
