//! Keeps stream captures apart from the calls that would spoil them.
//!
//! Synchronising a context spoils every capture in it, as making a cuTENSOR handle may, and cuTENSOR
//! forbids its JIT during one. All are rare, so one count serves all the contexts of a process.
//! Loading code only needs its thread to be [`Relaxed`].

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUstreamCaptureMode};
use cutensor_core::{Error, ErrorKind, Result};

use crate::error::DriverCall;

struct Counts {
    captures: usize,
    /// Those that wait for captures to end count too, so that new captures cannot starve them.
    blockers: usize,
}

static CAPTURE_ENDED: Condvar = Condvar::new();

thread_local! {
    static ON_THIS_THREAD: Cell<usize> = const { Cell::new(0) };
}

fn counts() -> MutexGuard<'static, Counts> {
    static COUNTS: Mutex<Counts> = Mutex::new(Counts { captures: 0, blockers: 0 });
    COUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this lives, its thread is capturing and no [`CaptureBlocker`] begins.
#[derive(Debug)]
pub(crate) struct Capturing(PhantomData<*const ()>);

impl Capturing {
    /// For a capture of our own, unless it is blocked. This never waits.
    pub(crate) fn try_begin() -> Option<Self> {
        let mut counts = counts();
        (counts.blockers == 0).then(|| Self::counted(&mut counts))
    }

    /// For a capture of the caller's, which has begun already.
    pub(crate) fn notice() -> Self {
        Self::counted(&mut counts())
    }

    fn counted(counts: &mut Counts) -> Self {
        counts.captures += 1;
        ON_THIS_THREAD.set(ON_THIS_THREAD.get() + 1);
        Self(PhantomData)
    }
}

impl Drop for Capturing {
    fn drop(&mut self) {
        ON_THIS_THREAD.set(ON_THIS_THREAD.get() - 1);
        counts().captures -= 1;
        CAPTURE_ENDED.notify_all();
    }
}

/// While this lives, no capture of our own begins.
pub(crate) struct CaptureBlocker(());

impl CaptureBlocker {
    /// For work that can be put off, unless a capture is under way. This never waits.
    pub(crate) fn try_begin() -> Option<Self> {
        let mut counts = counts();
        (counts.captures == 0).then(|| {
            counts.blockers += 1;
            Self(())
        })
    }

    /// Waits for other threads' captures, so the caller must hold no lock that a launch takes.
    pub(crate) fn begin(activity: &str) -> Result<Self> {
        refuse_on_this_thread(activity)?;
        let mut counts = counts();
        counts.blockers += 1;
        drop(CAPTURE_ENDED.wait_while(counts, |counts| counts.captures > 0));
        Ok(Self(()))
    }
}

impl Drop for CaptureBlocker {
    fn drop(&mut self) {
        counts().blockers -= 1;
    }
}

/// While this lives, its thread is in CUDA's relaxed capture mode.
///
/// By default, an allocation or a module load spoils the thread's own capture and any other
/// thread's global one, in case the graph was meant to repeat it. What planning does is not.
#[must_use]
pub(crate) struct Relaxed {
    /// `None` if the driver left the mode as it was.
    previous: Option<CUstreamCaptureMode>,
    _this_thread: PhantomData<*const ()>,
}

impl Relaxed {
    /// The mode only matters during a capture, so if the driver fails, the caller goes on without.
    pub(crate) fn enter() -> Self {
        let previous = exchange_mode(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        Self { previous, _this_thread: PhantomData }
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            exchange_mode(previous);
        }
    }
}

fn exchange_mode(mut mode: CUstreamCaptureMode) -> Option<CUstreamCaptureMode> {
    // SAFETY: the driver reads one mode from the pointer, and writes one to it.
    let exchanged = unsafe { sys::cuThreadExchangeStreamCaptureMode(&raw mut mode) }
        .named("cuThreadExchangeStreamCaptureMode");
    exchanged.inspect_err(|error| tracing::warn!("{error}")).ok().map(|()| mode)
}

pub(crate) fn refuse_on_this_thread(activity: &str) -> Result<()> {
    if ON_THIS_THREAD.get() > 0 {
        let message = format!(
            "{activity} cannot be captured: make the plan, and run it until it is warm, before the \
             capture begins"
        );
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    Ok(())
}
