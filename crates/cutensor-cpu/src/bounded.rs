//! Work whose extents a run cuts short. Only its live part is planned, and run.

use std::sync::{Arc, Mutex, PoisonError};

use cutensor_core::Result;
use cutensor_core::launch::{Launch, Source};
use cutensor_core::nest::Bound;
use cutensor_core::work::Bounded;

use crate::plan::Route;
use crate::{Isa, Threads};

/// A live part may need more scratch memory than the whole, as it may take another route. It gets at
/// least this much for each thread, unless the cap is lower.
const LEAST_WORKER_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct BoundedPlan {
    work: Bounded,
    bounds: Vec<(Bound, usize)>,
    /// The plan for the whole extents.
    pub whole: Arc<Route>,
    pub workspace_bytes: usize,
    isa: Isa,
    /// The lengths of the latest run, and its plan. The layers of a model share both.
    latest: Mutex<(Vec<usize>, Arc<Route>)>,
}

impl BoundedPlan {
    pub fn new(
        work: &Bounded,
        threads: &dyn Fn() -> usize,
        cap: Option<usize>,
        isa: Isa,
    ) -> Result<Self> {
        let whole = Arc::new(Route::new(work.whole(), threads, cap, isa)?);
        let wanted = whole.workspace_bytes().max(whole.workers() * LEAST_WORKER_BYTES);
        let bounds: Vec<_> = work.bounds().collect();
        let latest =
            Mutex::new((bounds.iter().map(|&(_, extent)| extent).collect(), whole.clone()));
        Ok(Self {
            work: work.clone(),
            bounds,
            whole,
            workspace_bytes: wanted.min(cap.unwrap_or(wanted)),
            isa,
            latest,
        })
    }

    /// # Safety
    ///
    /// `launch` meets its terms for the planned work, in host memory.
    pub unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) -> Result<()> {
        let lengths = self.bounds.iter().map(|&(bound, extent)| {
            let value = match launch.inputs[bound.input] {
                // SAFETY: the input of a bound is one `I64`.
                Source::Address(address) => unsafe {
                    std::ptr::with_exposed_provenance::<i64>(address).read()
                },
                Source::Value(value) => value.to_integer().unwrap_or_default() as i64,
            };
            bound.length(value, extent)
        });
        let route = {
            let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
            if !lengths.clone().eq(latest.0.iter().copied()) {
                let (lengths, workers): (Vec<_>, _) = (lengths.collect(), self.whole.workers());
                let route = Route::new(
                    &self.work.live(&lengths)?,
                    &|| workers,
                    Some(self.workspace_bytes),
                    self.isa,
                )?;
                *latest = (lengths, Arc::new(route));
            }
            latest.1.clone()
        };
        // SAFETY: the live part reaches no element that the whole does not, in no more workspace.
        unsafe { route.run(launch, threads) };
        Ok(())
    }
}
