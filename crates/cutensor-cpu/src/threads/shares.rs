//! Fork and join, where the forking thread neither steals work nor depends on another to start.
//!
//! rayon's own scopes would not do. A pool thread that waits in one runs its pool's other jobs, which
//! are the caller's: they enter the library again, without bound, or ask for a lock that the thread
//! holds. And a scope waits for jobs that have not started, though every thread that could start
//! them may be waiting for that lock.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// How long a thread looks out for something before it sleeps. Shares are of one size and the steps
/// of a graph follow closely, so most waits are shorter than it takes to wake a thread.
const SPIN_TIME: Duration = Duration::from_micros(200);
/// After this many looks, it lets any other thread have the core.
const LOOKS_PER_YIELD: usize = 64;

/// The calls of one closure, each of which any thread may claim.
pub(super) struct Shares {
    /// It dangles once every share has finished.
    work: *const (dyn Fn(usize) + Sync),
    count: usize,
    next: AtomicUsize,
    unfinished: AtomicUsize,
    /// Its lock is also the one for `finished`.
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
    finished: Condvar,
}

// SAFETY: the pointer stands for a shared reference to a closure that is `Sync`.
unsafe impl Send for Shares {}
// SAFETY: as above.
unsafe impl Sync for Shares {}

impl Shares {
    /// Calls `work` once with each index below `count`, and returns when all calls have finished.
    /// `offer` may hand the shares to other threads. This one runs all that they leave.
    ///
    /// A panic of any call continues here, after the others have finished.
    pub fn run(count: usize, work: &(dyn Fn(usize) + Sync), offer: impl FnOnce(&Arc<Self>)) {
        // SAFETY: only the lifetime changes. `finish` follows the pointer only for an unfinished
        // share, and `Join` keeps this function from ending while there is one.
        let work = unsafe {
            std::mem::transmute::<&(dyn Fn(usize) + Sync), *const (dyn Fn(usize) + Sync)>(work)
        };
        let shares = Arc::new(Self {
            work,
            count,
            // The first share is always this thread's, whose caches hold its data from the last run.
            next: AtomicUsize::new(1),
            unfinished: AtomicUsize::new(count),
            panics: Mutex::default(),
            finished: Condvar::new(),
        });
        let join = Join(&shares);
        offer(&shares);
        drop(join);
        let panics = std::mem::take(&mut *lock(&shares.panics));
        if let Some(first) = panics.into_iter().next() {
            resume_unwind(first);
        }
    }

    /// Runs shares until none is unclaimed. It may be called at any time, however late.
    pub fn help(&self) {
        let claim = |next: usize| (next < self.count).then_some(next + 1);
        while let Ok(index) = self.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim) {
            // SAFETY: the counter gives each index once.
            unsafe { self.finish(index) }
        }
    }

    /// # Safety
    ///
    /// The caller alone has claimed the share, and has not run it.
    unsafe fn finish(&self, index: usize) {
        // SAFETY: this share is unfinished, so `run` still borrows the closure.
        let call = AssertUnwindSafe(|| unsafe { (*self.work)(index) });
        if let Err(panic) = catch_unwind(call) {
            lock(&self.panics).push(panic);
        }
        if self.unfinished.fetch_sub(1, Ordering::Release) == 1 {
            // With the lock, the owner cannot be between its last look and its sleep.
            drop(lock(&self.panics));
            self.finished.notify_one();
        }
    }

    fn is_finished(&self) -> bool {
        self.unfinished.load(Ordering::Acquire) == 0
    }
}

/// Finishes the shares when it is dropped, be that by a panic.
struct Join<'a>(&'a Shares);

impl Drop for Join<'_> {
    fn drop(&mut self) {
        let shares = self.0;
        if shares.count > 0 {
            // SAFETY: the counter starts after this share, and there is only one `Join`.
            unsafe { shares.finish(0) }
        }
        shares.help();
        if spin_until(|| shares.is_finished()) {
            return;
        }
        let mut guard = lock(&shares.panics);
        while !shares.is_finished() {
            guard = shares.finished.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

/// Whether `happened` becomes true soon.
pub(super) fn spin_until(happened: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..LOOKS_PER_YIELD {
            if happened() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN_TIME {
            return false;
        }
        std::thread::yield_now();
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
