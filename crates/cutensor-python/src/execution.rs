//! Running a plan on addresses, with other Python threads and Ctrl-C in mind.

use std::ptr::with_exposed_provenance_mut;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{panic, thread};

use cutensor::{
    Complex, DType, Device, Explanation, Input, Plan, Progress, Result, Scalar, TensorDescriptor,
    TensorView, TensorViewMut, bf16, cudarc_0_19, f16,
};
use pyo3::prelude::*;

use crate::devices;
use crate::error::OrRaise;

/// What starting a step counts for, beside its operations and bytes.
const LAUNCH_WORK: u128 = 1_000;

/// Less work takes a few microseconds. Getting the interpreter's lock back from another thread can take
/// thousands.
const BRIEF_WORK: u128 = 50_000;

/// From this much work, which takes milliseconds, a thread's start is lost in it.
const INTERRUPTIBLE_WORK: u128 = 1_000_000_000;

const SIGNAL_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Length {
    /// It keeps the interpreter's lock, on the CPU.
    Brief,
    Long,
    /// It is long and has several steps or slices, between which it can be stopped.
    Interruptible,
}

impl Length {
    pub fn of(explanation: &Explanation) -> Self {
        let (mut runs, mut work) = (0u128, explanation.flops());
        for step in explanation.steps() {
            runs += step.runs() as u128;
            work =
                work.saturating_add(step.bytes()).saturating_add(step.runs() as u128 * LAUNCH_WORK);
        }
        match work {
            ..BRIEF_WORK => Self::Brief,
            INTERRUPTIBLE_WORK.. if runs > 1 => Self::Interruptible,
            _ => Self::Long,
        }
    }
}

pub enum Source {
    Address(usize),
    Value(Scalar),
    /// The old value of this output.
    Output(usize),
}

pub struct Arguments<'a> {
    pub inputs: &'a [Source],
    pub outputs: &'a [usize],
    pub scalars: &'a [Scalar],
}

/// # Safety
/// Each address is that of a tensor with the plan's layout for it, in the memory of the plan's device.
/// They stay valid until the work is done, and on a GPU are ready on its stream. Inputs are
/// initialised, and outputs may be written. Like NumPy, we leave it to the caller's other threads not
/// to touch them meanwhile.
pub unsafe fn run(
    py: Python<'_>,
    plan: &Plan,
    length: Length,
    arguments: &Arguments<'_>,
) -> PyResult<()> {
    // SAFETY: the caller's terms are this call's.
    let execute = |plan: &Plan| unsafe { execute(plan, arguments) };
    let is_on_gpu = plan.device().is_cuda();
    match length {
        Length::Brief if !is_on_gpu => execute(plan).or_raise(),
        Length::Brief | Length::Long => devices::detach(py, is_on_gpu, || execute(plan)).or_raise(),
        Length::Interruptible => devices::detach(py, is_on_gpu, || watch(plan, execute)),
    }
}

/// Executes on another thread, while this one runs Python's signal handlers. They may then call us
/// again, which they could not do from within an execution that holds a stream's lock.
fn watch(plan: &Plan, execute: impl Fn(&Plan) -> Result<()> + Sync) -> PyResult<()> {
    let progress = Progress::new();
    let (alive, ended) = channel::<()>();
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || {
            let _alive = alive;
            execute(&plan.with_progress(&progress))
        });
        let Ok(worker) = worker else {
            return execute(plan).or_raise();
        };
        let mut signals = Ok(());
        while signals.is_ok() && ended.recv_timeout(SIGNAL_POLL) == Err(RecvTimeoutError::Timeout) {
            signals = Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()));
        }
        progress.cancel();
        let outcome = worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
        signals.and(outcome.or_raise())
    })
}

/// # Safety
/// As for [`run`].
unsafe fn execute(plan: &Plan, arguments: &Arguments<'_>) -> Result<()> {
    let device = plan.device();
    let mut inputs = Vec::with_capacity(arguments.inputs.len());
    for (source, layout) in arguments.inputs.iter().zip(plan.inputs()) {
        inputs.push(match *source {
            // SAFETY: the caller vouches for the address, and the plan refuses an output that overlaps it.
            Source::Address(address) => unsafe { view(device, address, layout) }?.into(),
            Source::Value(value) => Input::Scalar(value),
            Source::Output(index) => Input::Output(index),
        });
    }
    let mut outputs = Vec::with_capacity(arguments.outputs.len());
    for (&address, layout) in arguments.outputs.iter().zip(plan.outputs()) {
        // SAFETY: as above.
        outputs.push(unsafe { view_mut(device, address, layout) }?);
    }
    plan.execute(&inputs, &mut outputs, arguments.scalars)
}

macro_rules! raw_view {
    ($name:ident, $view:ident, $on_gpu:ident) => {
        raw_view!($name, $view, $on_gpu:
            Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64,
            F16 f16, BF16 bf16, F32 f32, F64 f64, ComplexF32 Complex<f32>, ComplexF64 Complex<f64>);
    };
    ($name:ident, $view:ident, $on_gpu:ident: $($dtype:ident $element:ty),*) => {
        /// # Safety
        /// As for the constructors that it calls.
        unsafe fn $name<'a>(device: &Device, address: usize, layout: &TensorDescriptor) -> Result<$view<'a>> {
            // SAFETY: the caller's terms are these calls'.
            unsafe {
                match layout.dtype() {
                    _ if device.is_cuda() => cudarc_0_19::$on_gpu(device, address as u64, layout),
                    $(DType::$dtype => {
                        $view::from_raw_parts(with_exposed_provenance_mut::<$element>(address), layout)
                    })*
                    other => unreachable!("no array is borrowed as {other}"),
                }
            }
        }
    };
}

raw_view!(view, TensorView, raw_view);
raw_view!(view_mut, TensorViewMut, raw_view_mut);
