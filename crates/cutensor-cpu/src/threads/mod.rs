//! The threads on which a step runs.

mod offers;
mod shares;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use rayon::{ThreadPool, ThreadPoolBuilder};

use shares::Shares;

/// Where a step may run its work. Small work stays on the calling thread whatever this says.
#[derive(Clone, Debug)]
pub struct Threads(Choice);

#[derive(Clone, Debug)]
enum Choice {
    Serial,
    Current,
    Pool(Arc<ThreadPool>),
}

impl Threads {
    /// The calling thread alone.
    pub const fn serial() -> Self {
        Self(Choice::Serial)
    }

    /// The rayon pool that the caller is running in, or else the global one.
    pub const fn current() -> Self {
        Self(Choice::Current)
    }

    /// This pool.
    pub const fn pool(pool: Arc<ThreadPool>) -> Self {
        Self(Choice::Pool(pool))
    }

    /// How many threads there are. For [`current`](Self::current) this starts the global pool.
    pub fn count(&self) -> usize {
        match &self.0 {
            Choice::Serial => 1,
            Choice::Current if has_current_pool() => rayon::current_num_threads(),
            Choice::Current => 1,
            Choice::Pool(pool) => pool.current_num_threads(),
        }
    }

    /// Calls `worker` once with each index below `workers`, and returns when all have finished.
    ///
    /// The calls may overlap or follow one another, so none may wait for another. The calling
    /// thread makes all that no other has started, and runs nothing else of the pool's, so it may
    /// hold any lock. A single worker touches no pool.
    pub(crate) fn run(&self, workers: usize, worker: &(dyn Fn(usize) + Sync)) {
        let pool = match &self.0 {
            Choice::Current if workers > 1 && has_current_pool() => None,
            Choice::Pool(pool) if workers > 1 => Some(pool),
            _ => return (0..workers).for_each(worker),
        };
        Shares::run(workers, worker, |shares| offers::offer(shares, workers - 1, pool));
    }
}

/// The part of `count` items that falls to one of `parts` workers.
pub(crate) fn share(count: usize, parts: usize, part: usize) -> Range<usize> {
    let start = |part: usize| count / parts * part + part.min(count % parts);
    start(part)..start(part + 1)
}

/// Starts the global pool if it is the current one. Left to itself, rayon would panic where the
/// system refuses the threads.
fn has_current_pool() -> bool {
    static HAS_GLOBAL_POOL: LazyLock<bool> = LazyLock::new(|| {
        // An error with no cause says that the program has seen to the pool itself.
        ThreadPoolBuilder::new().build_global().err().is_none_or(|error| error.source().is_none())
    });
    rayon::current_thread_index().is_some() || *HAS_GLOBAL_POOL
}
