//! How far an execution has come.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use cutensor_core::work::Work;

use crate::{Error, ErrorKind, Plan, Result};

/// The multiplications that take as long as launching a step.
const LAUNCH_WORK: f64 = 1e4;

/// A gauge that one thread reads while another [executes](Plan::with_progress) a plan.
/// Clones read the same gauge.
///
/// ```
/// use cutensor::{Device, OperationDescriptor, Progress, Scalar, Tensor};
///
/// let device = Device::auto();
/// let x = Tensor::from_slice(&device, &[3], &[1f32, 2., 3.])?;
/// let mut sum = Tensor::zeros(&device, &[], x.dtype())?;
/// let plan = device.plan(&OperationDescriptor::einsum("i->", &[x.descriptor().clone()])?)?;
///
/// let progress = Progress::new();
/// plan.with_progress(&progress).execute(&[(&x).into()], &mut [sum.view_mut()], &[Scalar::ONE])?;
/// assert_eq!(progress.fraction(), 1.0);
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Progress(Handle);

#[derive(Clone, Debug, Default)]
struct Handle {
    gauge: Arc<Gauge>,
    /// The stretch of the gauge that an execution fills, if it is one of many.
    part: Option<Range<f64>>,
}

#[derive(Debug, Default)]
struct Gauge {
    fraction: AtomicU64,
    is_cancelled: AtomicBool,
}

impl Progress {
    /// A gauge at 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// The share of the latest execution's work that is done, from 0 to 1. It moves after each
    /// step. On a GPU it counts what is enqueued, which is ahead of what has run.
    pub fn fraction(&self) -> f64 {
        f64::from_bits(self.0.gauge.fraction.load(Ordering::Relaxed))
    }

    /// Makes the executions that report here fail as [interrupted](ErrorKind::Interrupted) before their
    /// next step, with their outputs perhaps partly written. It cannot be undone.
    pub fn cancel(&self) {
        self.0.gauge.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.gauge.is_cancelled.load(Ordering::Relaxed)
    }

    /// For an execution that is this stretch of a larger job. It is never cancelled half way, since the
    /// job may want to keep what it adds to.
    #[doc(hidden)]
    #[must_use]
    pub fn part(&self, part: Range<f64>) -> Self {
        Self(Handle { gauge: Arc::clone(&self.0.gauge), part: Some(part) })
    }
}

impl Plan {
    /// The same plan, whose executions report to `progress`.
    #[must_use]
    pub fn with_progress(&self, progress: &Progress) -> Self {
        Self { progress: Some(progress.clone()), ..self.clone() }
    }
}

/// What one run of `work` adds to the progress.
pub(super) fn work(work: &Work) -> f64 {
    work.nest().kept_size() as f64 * work.nest().reduced_size() as f64 + LAUNCH_WORK
}

/// Moves a gauge through one execution.
pub(super) struct Meter<'a> {
    progress: Option<&'a Progress>,
    done: f64,
    total: f64,
}

impl<'a> Meter<'a> {
    pub(super) fn start(progress: Option<&'a Progress>, total: f64) -> Self {
        let mut meter = Self { progress, done: 0.0, total: total.max(1.0) };
        meter.advance(0.0);
        meter
    }

    pub(super) fn advance(&mut self, work: f64) {
        if let Some(Progress(Handle { gauge, part })) = self.progress {
            self.done += work;
            let Range { start, end } = part.clone().unwrap_or(0.0..1.0);
            let fraction = (start + (end - start) * self.done / self.total).min(end);
            gauge.fraction.store(fraction.to_bits(), Ordering::Relaxed);
        }
    }

    pub(super) fn check_cancellation(&self) -> Result<()> {
        match self.progress {
            Some(progress) if progress.0.part.is_none() && progress.is_cancelled() => {
                Err(Error::new(ErrorKind::Interrupted, "the execution was cancelled"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn finish(mut self) {
        self.advance(self.total);
    }
}
