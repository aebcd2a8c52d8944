//! One execution, from checks to launches.

#[cfg(feature = "cpu")]
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use std::cell::Cell;

#[cfg(feature = "cuda")]
pub(super) use cuda::Recorder;

use super::arguments::Bindings;
use super::profile::Laps;
use super::route::StepTables;
use super::{Arguments, Plan};
use crate::backend::Backend;
use crate::{Explanation, Input, Result, TensorViewMut};

/// With no GPU back end there is nothing to record.
#[cfg(not(feature = "cuda"))]
#[derive(Debug, Default)]
pub(crate) struct Recorder {}

/// How the steps reach a stream. The CPU runs them directly whatever this says.
pub(crate) enum Dispatch<'a> {
    Direct,
    /// One at a time, with a clock on each.
    Timed(Laps),
    /// As a CUDA graph, once the same arguments come again.
    Replayed(#[cfg_attr(not(feature = "cuda"), expect(dead_code))] &'a mut Recorder),
    /// Into the caller's capture, on the terms of `cudarc_0_19::execute_in_capture`.
    #[cfg(feature = "cuda")]
    InCapture,
}

#[derive(Default)]
struct Tables {
    bindings: Bindings,
    step: Option<Box<StepTables>>,
}

thread_local! {
    /// Kept between executions, so that a warm one allocates nothing however many arguments it has.
    static TABLES: Cell<Option<Box<Tables>>> = const { Cell::new(None) };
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
        self.launch(arguments, Dispatch::Timed(laps.clone()))?;
        Ok(self.schedule.explain(&self.slices, &laps.seconds()))
    }

    pub(crate) fn launch(
        &self,
        arguments: &mut Arguments<'_, '_>,
        dispatch: Dispatch<'_>,
    ) -> Result<()> {
        arguments.check(&self.schedule, &self.device)?;
        let mut tables = TABLES.try_with(Cell::take).ok().flatten().unwrap_or_default();
        tables.bindings.slices = self.slices.clone();
        tables.bindings.progress.clone_from(&self.progress);
        tables.bindings.laps =
            if let Dispatch::Timed(laps) = &dispatch { Some(laps.clone()) } else { None };
        let outcome = match self.device.0.backend {
            #[cfg(feature = "cpu")]
            // SAFETY: the arguments were checked for this schedule and its device.
            Backend::Cpu(ref host) => unsafe { cpu::run(self, host, arguments, &mut tables) },
            #[cfg(feature = "cuda")]
            // SAFETY: the arguments were checked for this schedule and its device.
            Backend::Cuda(ref stream) => unsafe {
                cuda::run(self, stream, arguments, &mut tables, dispatch)
            },
        };
        // A thread that is exiting has nowhere to keep them.
        let _ = TABLES.try_with(|kept| kept.set(Some(tables)));
        outcome
    }
}
