//! What the process keeps between calls: its threads, its GPUs and its recent plans.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::{env, mem, thread};

use cutensor::Device;
use cutensor::cudarc_0_19::cudarc::driver::result::ctx;
use cutensor_core::cache::BoundedCache;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::Place;
use crate::error::{OrRaise, guarded};
use crate::request::{Key, Prepared};

/// A coupled-cluster iteration goes through a few hundred shapes, and a network's order through more.
const RECENT_PLANS: usize = 2048;

/// What sets the number of threads until the caller does, in order.
const THREAD_VARIABLES: [&str; 2] = ["RAYON_NUM_THREADS", "OMP_NUM_THREADS"];

struct State {
    threads: usize,
    /// A pool of our own, since rayon's global one could not be replaced after a fork.
    cpu: Option<Device>,
    gpus: HashMap<usize, Device>,
    plans: BoundedCache<Key, Arc<Prepared>>,
}

impl State {
    fn new(threads: usize) -> Self {
        Self { threads, cpu: None, gpus: HashMap::new(), plans: BoundedCache::new(RECENT_PLANS) }
    }
}

/// It is locked only under the interpreter's lock, which a fork holds too. So no child finds it locked.
fn state(_: Python<'_>) -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
        let asked = |name| env::var(name).ok()?.split(',').next()?.trim().parse().ok();
        let threads = THREAD_VARIABLES.into_iter().find_map(asked);
        let threads = threads.or_else(|| thread::available_parallelism().ok());
        Mutex::new(State::new(threads.map_or(1, NonZero::get)))
    });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn get(py: Python<'_>, place: Place) -> PyResult<Device> {
    let Place::Cuda(ordinal) = place else {
        let State { threads, cpu, .. } = &mut *state(py);
        if cpu.is_none() {
            *cpu = Some(Device::cpu_with_threads(*threads).or_raise()?);
        }
        return Ok(cpu.clone().expect("it has just been made"));
    };
    if let Some(known) = state(py).gpus.get(&ordinal) {
        return Ok(known.clone());
    }
    let opened = detach(py, true, || Device::cuda(ordinal)).or_raise()?;
    Ok(state(py).gpus.entry(ordinal).or_insert(opened).clone())
}

pub fn recent_plan(py: Python<'_>, key: &Key) -> Option<Arc<Prepared>> {
    state(py).plans.get(key)
}

pub fn keep_plan(py: Python<'_>, key: Key, prepared: Arc<Prepared>) {
    state(py).plans.insert(key, prepared);
}

/// Runs `work` without the interpreter's lock.
pub fn detach<T: Send>(py: Python<'_>, is_on_gpu: bool, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| keeping_context(is_on_gpu, work))
}

/// PyTorch and CuPy take the thread's CUDA context for their current device, so work on a GPU leaves
/// that as it was.
pub fn keeping_context<T>(is_on_gpu: bool, work: impl FnOnce() -> T) -> T {
    if !is_on_gpu || cutensor_sys::search::driver_version().is_none() {
        return work();
    }
    let before = ctx::get_current().ok().flatten().unwrap_or_default();
    let outcome = work();
    // SAFETY: it is null, or was current on this thread, whose owner has had no chance to destroy it.
    let _ = unsafe { ctx::set_current(before) };
    outcome
}

/// Set how many threads work on the CPU uses, in the whole process.
///
/// Until then it is `RAYON_NUM_THREADS`, or `OMP_NUM_THREADS`, or the number of cores. A `Plan` uses no
/// more than it was made with.
#[pyfunction]
pub fn set_num_threads(py: Python<'_>, threads: i128) -> PyResult<()> {
    guarded(|| {
        let Ok(threads @ 1..) = usize::try_from(threads.min(isize::MAX as i128)) else {
            let message = format!("the number of threads must be at least 1, but is {threads}");
            return Err(PyValueError::new_err(message));
        };
        let mut state = state(py);
        if threads != state.threads {
            state.cpu = Some(Device::cpu_with_threads(threads).or_raise()?);
            state.threads = threads;
            state.plans.clear();
        }
        Ok(())
    })
}

/// Return how many threads work on the CPU uses.
#[pyfunction]
pub fn get_num_threads(py: Python<'_>) -> usize {
    state(py).threads
}

/// Forget the plans of recent calls, and free the scratch memory that is kept between calls.
#[pyfunction]
pub fn clear_cache(py: Python<'_>) -> PyResult<()> {
    guarded(|| {
        let old = take(py);
        detach(py, !old.gpus.is_empty(), move || {
            // A `Plan` may keep its GPU alive.
            old.gpus.values().try_for_each(Device::release_workspace)
        })
        .or_raise()
    })
}

/// Start afresh in a child process, which has none of its parent's threads.
#[pyfunction]
pub fn after_fork(py: Python<'_>) {
    // Dropping a pool would take locks that one of those threads may have held.
    mem::forget(take(py));
    crate::shutdown::forget_calls();
}

fn take(py: Python<'_>) -> State {
    let mut state = state(py);
    let fresh = State::new(state.threads);
    mem::replace(&mut state, fresh)
}
