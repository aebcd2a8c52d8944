//! A table of products of blocks, as a grouped GEMM: threads share out the blocks of the output.
//!
//! Most blocks are [matrices] for kernels that need no planning, and the [worker] runs those. The
//! others, which are large or of awkward types or layouts, get a [dense] plan for each shape.

mod dense;
mod matrices;
mod worker;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use cutensor_core::launch::{Launch, WORKSPACE_ALIGNMENT};
use cutensor_core::sparse::Table;
use cutensor_core::{ErrorKind, OperationDescriptor, Result};

use crate::threads::share;
use crate::variation::count_threads;
use crate::{Isa, Threads};
use dense::Dense;
use matrices::Matrices;
use worker::Worker;

/// The least work that pays for waking a thread.
const THREAD_CYCLES: f64 = 50_000.0;

/// Costs are only estimates, so the work is cut this finely and threads take what others have left.
const TASKS_PER_WORKER: usize = 16;

/// Each thread starts on a run of tasks of its own, whose data its caches are likely to hold.
const MOST_QUEUES: usize = 64;

/// A planned table.
#[derive(Debug)]
pub(crate) struct Grouped {
    matrices: Option<Matrices>,
    dense: Dense,
    /// The dense sums that are too large a share for one thread. They run first, each on all threads.
    shared: Dense,
    tasks: Vec<Task>,
    workers: usize,
    isa: Isa,
    /// The products, and the blocks of the output.
    counts: [usize; 2],
}

#[derive(Clone, Debug)]
enum Task {
    /// One of several parts of each of these matrices.
    Matrices {
        sums: Range<usize>,
        part: usize,
        parts: usize,
    },
    Dense(Range<usize>),
}

impl Grouped {
    /// Plans the `table` of `operation`. `isa` must be available.
    pub fn new(
        operation: &OperationDescriptor,
        table: &Table,
        threads: &dyn Fn() -> usize,
        cap: Option<usize>,
        isa: Isa,
    ) -> Result<Self> {
        let mut matrices = Matrices::new(operation, table, isa);
        let others = match &mut matrices {
            Some(matrices) => matrices.add_all(table),
            None => table.sums().iter().collect(),
        };
        let matrix_cycles = || matrices.iter().flat_map(|it| &it.sums).map(|sum| sum.cycles);
        let dense_cycles = |sum| dense::cycles(operation, table, sum);
        let total: f64 = matrix_cycles().chain(others.iter().copied().map(dense_cycles)).sum();
        let repaid = (total / THREAD_CYCLES) as usize;
        let mut workers = if repaid > 1 { threads().min(repaid) } else { 1 };
        let (dense, shared, own) = loop {
            let is_large =
                |sum: &_| workers > 1 && 2.0 * dense_cycles(*sum) > total / workers as f64;
            let (large, own): (Vec<_>, Vec<_>) = others.iter().copied().partition(is_large);
            let each = cap.map(|cap| {
                if workers > 1 {
                    cap / workers / WORKSPACE_ALIGNMENT * WORKSPACE_ALIGNMENT
                } else {
                    cap
                }
            });
            match Dense::new(operation, table, &own, 1, each, isa) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && workers > 1 => workers /= 2,
                dense => {
                    break (dense?, Dense::new(operation, table, &large, workers, cap, isa)?, own);
                }
            }
        };

        let goal =
            if workers > 1 { total / (workers * TASKS_PER_WORKER) as f64 } else { f64::INFINITY };
        let mut tasks = Vec::from_iter(
            runs(own.into_iter().map(dense_cycles), goal).map(|(sums, _)| Task::Dense(sums)),
        );
        for (sums, cycles) in runs(matrix_cycles(), goal) {
            let parts = ((cycles / goal) as usize).max(1);
            tasks.extend((0..parts).map(|part| Task::Matrices { sums: sums.clone(), part, parts }));
        }
        let counts = [table.products().len(), table.sums().len()];
        Ok(Self { matrices, dense, shared, tasks, workers, isa, counts })
    }

    fn worker_bytes(&self) -> usize {
        self.dense.workspace_bytes.next_multiple_of(WORKSPACE_ALIGNMENT)
    }

    pub fn workspace_bytes(&self) -> usize {
        let own = (self.workers - 1) * self.worker_bytes() + self.dense.workspace_bytes;
        own.max(self.shared.workspace_bytes)
    }

    pub fn workers(&self) -> usize {
        self.workers
    }

    pub fn describe(&self) -> String {
        let ([products, blocks], threads) = (self.counts, count_threads(self.workers));
        let dense = match self.dense.len() + self.shared.len() {
            0 => String::new(),
            count => format!(", {count} of them by dense plans"),
        };
        format!(
            "{products} products of blocks, grouped into {blocks} blocks{dense}; {}, {threads}",
            self.isa
        )
    }

    /// # Safety
    ///
    /// `launch` meets the terms of [`Launch`] for the planned work, in host memory.
    pub unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) {
        // SAFETY: the caller's terms.
        unsafe { self.shared.run(0..self.shared.len(), launch, threads) };
        let queues = self.workers.min(MOST_QUEUES);
        let taken = [const { AtomicUsize::new(0) }; MOST_QUEUES];
        threads.run(self.workers, &|worker| {
            let launch =
                &Launch { workspace: launch.workspace + worker * self.worker_bytes(), ..*launch };
            for queue in (worker..worker + queues).map(|queue| queue % queues) {
                let tasks = &self.tasks[share(self.tasks.len(), queues, queue)];
                while let Some(task) = tasks.get(taken[queue].fetch_add(1, Ordering::Relaxed)) {
                    // SAFETY: the caller's terms. Each task is taken once, no two write the same
                    // element, and each worker has its own part of the workspace.
                    unsafe {
                        match (task, &self.matrices) {
                            (Task::Dense(sums), _) => {
                                self.dense.run(sums.clone(), launch, &Threads::serial())
                            }
                            (Task::Matrices { sums, part, parts }, Some(matrices)) => {
                                Worker::run(matrices, launch, sums.clone(), *part, *parts);
                            }
                            (Task::Matrices { .. }, None) => {}
                        }
                    }
                }
            }
        });
    }
}

/// Cuts a list of costs into runs of about `goal`, each with its cost. A larger item is a run by itself.
fn runs(costs: impl Iterator<Item = f64>, goal: f64) -> impl Iterator<Item = (Range<usize>, f64)> {
    let mut costs = costs.enumerate().peekable();
    std::iter::from_fn(move || {
        let (start, mut total) = costs.next()?;
        let mut end = start + 1;
        while let Some((_, cost)) = costs.next_if(|(_, cost)| total < goal && *cost < goal) {
            (end, total) = (end + 1, total + cost);
        }
        Some((start..end, total))
    })
}
