//! The time that each step of an execution takes.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use crate::Result;
use crate::backend::Runner;

/// The seconds of each step so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Laps(Arc<Mutex<Vec<f64>>>);

impl Laps {
    pub(super) fn seconds(&self) -> Vec<f64> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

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
