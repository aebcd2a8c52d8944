//! The time that each step of an execution takes.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use super::{Arguments, Manner};
use crate::backend::Runner;
use crate::{Explanation, Input, Plan, Result, TensorViewMut};

/// The seconds of each step so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Laps(Arc<Mutex<Vec<f64>>>);

impl Laps {
    pub(super) fn time<T>(
        &self,
        runner: Runner<'_>,
        step: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        runner.wait()?;
        let start = Instant::now();
        let outcome = step()?;
        runner.wait()?;
        let seconds = start.elapsed().as_secs_f64();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(seconds);
        Ok(outcome)
    }
}

impl Plan {
    /// Executes a plan that has no scalars and no slices, waiting for each step, and explains it with
    /// their times.
    #[doc(hidden)]
    pub fn profile(
        &self,
        inputs: &[Input<'_>],
        outputs: &mut [TensorViewMut<'_>],
    ) -> Result<Explanation> {
        let laps = Laps::default();
        let arguments = &mut Arguments { inputs, outputs, scalars: &[], workspace: None };
        self.launch(arguments, Manner::Timed(laps.clone()))?;
        Ok(self
            .schedule
            .explain(&self.slices, &laps.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}
