//! Chooses how one step runs.

use cutensor_core::launch::Launch;
use cutensor_core::work::Work;
use cutensor_core::{Engine, PlanOptions, Result, StepExplanation};

use crate::contraction::Contraction;
use crate::loops::LoopPlan;
use crate::{Isa, Threads};

/// One step of work, ready to run any number of times and from any thread.
#[derive(Debug)]
pub struct StepPlan {
    work: Work,
    route: Route,
}

#[derive(Debug)]
enum Route {
    Nothing,
    Contraction(Contraction),
    Loops(Box<LoopPlan>),
}

impl StepPlan {
    /// Plans `work` for at most as many threads as `threads` has. Small work does not ask, so
    /// it starts no pool.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](cutensor_core::ErrorKind::OutOfMemory) if one thread and the smallest blocks
    /// need more scratch memory than `options` allow.
    pub fn new(work: &Work, threads: &Threads, options: &PlanOptions) -> Result<Self> {
        let (threads, isa) = (&|| threads.count(), Isa::current());
        let route = if work.is_empty() {
            Route::Nothing
        } else if let Some(plan) = Contraction::new(work, threads, options, isa) {
            Route::Contraction(plan)
        } else {
            Route::Loops(Box::new(LoopPlan::new(
                work.nest(),
                threads,
                options.workspace_cap(),
                isa,
            )?))
        };
        Ok(Self { work: work.clone(), route })
    }

    /// The scratch memory that a run needs. It is bounded by cache blocks for each thread.
    pub fn workspace_bytes(&self) -> usize {
        match &self.route {
            Route::Nothing => 0,
            Route::Contraction(plan) => plan.workspace_bytes(),
            Route::Loops(plan) => plan.workspace_bytes(),
        }
    }

    /// Says how the step runs.
    pub fn explain(&self) -> StepExplanation {
        let why = match &self.route {
            Route::Nothing => "there is nothing to write".to_owned(),
            Route::Contraction(plan) => plan.why(),
            Route::Loops(plan) => plan.describe(),
        };
        self.work.explain(Engine::Cpu, why)
    }

    /// Runs the step, on no more threads than were planned. The result does not depend on
    /// `threads`.
    ///
    /// # Safety
    ///
    /// `launch` meets the terms of [`Launch`] for the planned work, in host memory.
    pub unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) {
        match &self.route {
            Route::Nothing => {}
            // SAFETY: as the caller promises.
            Route::Contraction(plan) => unsafe { plan.run(launch, threads) },
            // SAFETY: as the caller promises.
            Route::Loops(plan) => unsafe { plan.run(launch, threads) },
        }
    }
}
