//! Execution on a stream, directly or as a CUDA graph.

use std::marker::PhantomData;

use cudarc::driver::sys::CUstream;
use cutensor_core::launch::Source;
use cutensor_cuda::stream::{Queue, Recording, Stream};

use super::{Dispatch, Tables};
use crate::backend::{Memory, MemoryMut, Runner};
use crate::plan::arguments::{Bindings, Locate};
use crate::plan::{Arguments, Plan};
use crate::{DType, Input, Result, Scalar};

impl Locate for Queue<'_> {
    fn read(&mut self, memory: &Memory<'_>) -> Result<usize> {
        match memory {
            Memory::Cuda(memory) => Queue::read(self, memory),
            Memory::Host(..) => unreachable!("arguments are checked to be on the device"),
        }
    }

    fn write(&mut self, memory: &mut MemoryMut<'_>) -> Result<usize> {
        match memory {
            MemoryMut::Cuda(memory) => Queue::write(self, memory),
            MemoryMut::Host(..) => unreachable!("arguments are checked to be on the device"),
        }
    }

    fn alignment(dtype: DType) -> usize {
        dtype.size()
    }
}

/// # Safety
/// `plan` is on `stream`, `arguments` have passed their check against it,
/// and a recorder is only ever used with this plan.
pub(super) unsafe fn run(
    plan: &Plan,
    stream: &Stream,
    arguments: &mut Arguments<'_, '_>,
    tables: &mut Tables,
    dispatch: Dispatch<'_>,
) -> Result<()> {
    let schedule = &plan.schedule;
    let mut queue = if matches!(dispatch, Dispatch::InCapture) {
        stream.begin_in_capture()
    } else {
        stream.begin()
    }?;
    arguments.bind(schedule, &mut queue, &mut tables.bindings)?;
    if arguments.workspace.is_none() {
        tables.bindings.workspace = queue.workspace(schedule.aligned_workspace_bytes)?;
    }
    let target = queue.ready()?;
    // SAFETY: the bindings are checked, the queue has ordered their memory on `target`, and it will
    // order every later use and release after the launches.
    let launched = unsafe {
        match dispatch {
            Dispatch::Replayed(recorder) if schedule.is_recordable => {
                recorder.launch(plan, stream, tables, target)
            }
            Dispatch::Replayed(_) | Dispatch::Direct | Dispatch::Timed(_) | Dispatch::InCapture => {
                launch(plan, tables, target)
            }
        }
    };
    // Some steps may have been enqueued even if one failed, so the ordering is completed either way.
    let joined = queue.finish();
    record_uses(arguments);
    launched.and(joined).and(stream.confirm_records())
}

/// # Safety
/// As [`Schedule::launch`](crate::plan::Schedule::launch).
unsafe fn launch(plan: &Plan, tables: &mut Tables, target: CUstream) -> Result<()> {
    let (backend, runner) = (&plan.device.0.backend, Runner::Cuda(target, PhantomData));
    // SAFETY: the caller's terms are this call's.
    unsafe { plan.schedule.launch(&tables.bindings, &mut tables.step, backend, runner) }
}

fn record_uses(arguments: &mut Arguments<'_, '_>) {
    for input in arguments.inputs {
        if let Input::View(view) = input
            && let Memory::Cuda(memory) = &view.memory
        {
            memory.record_use();
        }
    }
    let record = |memory: &mut MemoryMut<'_>| {
        if let MemoryMut::Cuda(memory) = memory {
            memory.record_use();
        }
    };
    arguments.outputs.iter_mut().for_each(|view| record(&mut view.memory));
    arguments.workspace.iter_mut().for_each(|view| record(&mut view.memory));
}

/// After this many captures in a row have failed, the steps are taken to be beyond capturing.
const CAPTURE_ATTEMPTS: u32 = 3;

/// The CUDA graph of a schedule on one set of bindings.
///
/// A graph holds addresses and no borrow. It is launched only by an execution that has itself
/// borrowed and checked those same addresses, so it can never touch freed memory.
#[derive(Debug, Default)]
pub(crate) struct Recorder {
    bindings: Bindings,
    /// Executions in a row that had these bindings and succeeded.
    repeats: u32,
    failed_captures: u32,
    recording: Option<Recording>,
}

impl Recorder {
    /// # Safety
    /// As [`Schedule::launch`](crate::plan::Schedule::launch), always with the same schedule.
    unsafe fn launch(
        &mut self,
        plan: &Plan,
        stream: &Stream,
        tables: &mut Tables,
        target: CUstream,
    ) -> Result<()> {
        if self.repeats == 0 || !are_identical(&self.bindings, &tables.bindings) {
            self.recording = None;
            self.repeats = 0;
            self.bindings.inputs.clone_from(&tables.bindings.inputs);
            self.bindings.outputs.clone_from(&tables.bindings.outputs);
            self.bindings.scalars.clone_from(&tables.bindings.scalars);
            self.bindings.workspace = tables.bindings.workspace;
        }
        // Compiling variants and tuning cannot be captured, so they happen in direct runs first.
        let is_warm = self.repeats > plan.schedule.tuning_runs;
        if is_warm && self.recording.is_none() && self.failed_captures < CAPTURE_ATTEMPTS {
            // SAFETY: a capture runs nothing.
            let enqueue = |private| unsafe { launch(plan, tables, private) };
            // A graph only saves time. If the failure is the steps' own, the direct run reports it.
            match Recording::capture(stream, enqueue) {
                Ok(None) => {}
                Ok(recording) => (self.recording, self.failed_captures) = (recording, 0),
                Err(_) => self.failed_captures += 1,
            }
        }
        if let Some(recording) = &mut self.recording {
            // SAFETY: the graph is these launches on these bindings, for which the caller vouches.
            return unsafe { recording.launch(target) };
        }
        // SAFETY: the caller's terms are this call's.
        unsafe { launch(plan, tables, target) }?;
        self.repeats = self.repeats.saturating_add(1);
        Ok(())
    }
}

/// Whether a graph recorded with one can be replayed for the other.
fn are_identical(recorded: &Bindings, given: &Bindings) -> bool {
    let bits = |scalar: &Scalar| scalar.key();
    let source_bits = |source: &Source| match source {
        Source::Address(address) => Ok(*address),
        Source::Value(value) => Err(bits(value)),
    };
    recorded.workspace == given.workspace
        && recorded.outputs == given.outputs
        && recorded.inputs.iter().map(source_bits).eq(given.inputs.iter().map(source_bits))
        && recorded.scalars.iter().map(bits).eq(given.scalars.iter().map(bits))
}
