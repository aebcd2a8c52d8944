//! Keeps daemon threads out of this module while the interpreter ends.
//!
//! Python ends such a thread where it next takes the GIL, by unwinding. If that is in Python code that
//! we have called, the unwinding meets our frames, and the process aborts.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;

/// A call that takes longer is computing without the GIL, and PyO3 stops it when it comes back.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(1);

static CALLS: AtomicIsize = AtomicIsize::new(0);
/// The thread that ends the interpreter. Later exit handlers may still call us on it.
static CLOSER: OnceLock<ThreadId> = OnceLock::new();

/// A call in progress. The GIL orders its start with [`close`].
pub struct InFlight(());

impl InFlight {
    /// Fails with `SystemExit`, which ends a thread quietly, once the interpreter is ending.
    pub fn begin() -> PyResult<Self> {
        if CLOSER.get().is_some_and(|&closer| closer != thread::current().id()) {
            return Err(PySystemExit::new_err("the interpreter is shutting down"));
        }
        CALLS.fetch_add(1, Ordering::Relaxed);
        Ok(Self(()))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Refuses further calls from other threads, and waits for those that have begun.
#[pyfunction]
pub fn close(py: Python<'_>) {
    CLOSER.get_or_init(|| thread::current().id());
    let start = Instant::now();
    while CALLS.load(Ordering::Relaxed) > 0 && start.elapsed() < LONGEST_WAIT {
        py.detach(|| thread::sleep(POLL));
    }
}

/// The calls of a parent's other threads never end in its child.
pub fn forget_calls() {
    CALLS.store(0, Ordering::Relaxed);
}
