//! The planned steps of a plan, and the loop that launches them.

use cutensor_core::launch::{Launch, Source};
use cutensor_core::lowering::{
    Arena, Buffer, Coefficient, Lowering, Motion, Occasion, Phase, Signature, Slicing, Slot, Step,
    Turn,
};

use super::arguments::Bindings;
use super::progress::{self, Meter};
use super::routing::{self, Account};
use crate::backend::{Backend, Runner, StepPlan};
use crate::{Explanation, PlanOptions, Result, Scalar};

/// The most runs of steps in one CUDA graph. Each takes memory in the driver, and slices are meant
/// to save memory.
#[cfg(feature = "cuda")]
const MAX_RECORDED_RUNS: usize = 1 << 14;

/// All of a plan but its device.
pub(crate) struct Schedule {
    pub(super) signature: Signature,
    /// The inputs that a step gathers from, in ascending order. They need memory, however small.
    pub(super) gathered_inputs: Vec<usize>,
    /// The need, from an aligned address.
    pub(super) aligned_workspace_bytes: usize,
    /// The need, from any address that the back end's memory may have.
    pub(super) workspace_bytes: usize,
    /// How many executions cuTENSOR spends on tuning.
    #[cfg(feature = "cuda")]
    pub(super) tuning_runs: u32,
    /// Whether the steps can be recorded as a CUDA graph. cuTENSOR does not say so of a block-sparse
    /// contraction, whose tables of pointers are in host memory.
    #[cfg(feature = "cuda")]
    pub(super) is_recordable: bool,
    steps: Vec<PlannedStep>,
    /// The position of the first step that repeats.
    loop_start: usize,
    /// The work before the loop, for reports of progress.
    once_work: f64,
    /// The mean work of a slice.
    slice_work: f64,
    arena_bytes: usize,
    pub(super) account: Account,
}

struct PlannedStep {
    plan: StepPlan,
    inputs: Vec<Place>,
    outputs: Vec<Place>,
    scalars: Vec<Coefficient>,
    occasion: Occasion,
    work: f64,
}

/// A slot, reduced to what turns it into an address.
struct Place {
    buffer: Buffer,
    /// Bytes from the argument's element at index zero, or from the workspace. It wraps.
    offset: usize,
    motions: Box<[Motion]>,
}

/// The arguments of the step being launched. They are reused, so that launching does not allocate.
#[derive(Default)]
pub(super) struct StepTables {
    inputs: Vec<Source>,
    outputs: Vec<usize>,
    scalars: Vec<Scalar>,
}

impl Schedule {
    pub(crate) fn new(
        backend: &Backend,
        lowering: &Lowering,
        options: &PlanOptions,
    ) -> Result<Self> {
        let route = routing::choose(lowering, backend.platform(), options, &|work, options| {
            let plan = backend.plan_step(work, options)?;
            let bytes = plan.workspace_bytes();
            Ok((plan, bytes))
        })?;
        #[cfg(feature = "cuda")]
        let is_recordable = route.steps.iter().all(|(step, _)| step.work.blocks().is_none())
            && (route.steps.iter().map(|(step, _)| route.account.slicing.runs(step.occasion)))
                .fold(0, usize::saturating_add)
                <= MAX_RECORDED_RUNS;
        let mut gathered_inputs: Vec<_> =
            route.steps.iter().flat_map(|(step, _)| gathered_inputs(step)).collect();
        gathered_inputs.sort_unstable();
        let places =
            |slots: &[Slot]| slots.iter().map(|slot| Place::of(slot, &route.arena)).collect();
        let steps = route.steps.into_iter().map(|(step, plan)| PlannedStep {
            plan,
            inputs: places(&step.inputs),
            outputs: places(&step.outputs),
            scalars: step.scalars.clone(),
            occasion: step.occasion,
            work: progress::work(step),
        });
        let steps: Vec<_> = steps.collect();
        let loop_start = steps.partition_point(|step| step.occasion.phase == Phase::Once);
        let slicing = &route.account.slicing;
        let total = |steps: &[PlannedStep]| -> f64 {
            steps.iter().map(|step| step.work * slicing.runs(step.occasion) as f64).sum()
        };
        Ok(Self {
            signature: lowering.signature().clone(),
            gathered_inputs,
            aligned_workspace_bytes: route.workspace_bytes,
            workspace_bytes: routing::with_slack(route.workspace_bytes, backend.platform()),
            #[cfg(feature = "cuda")]
            tuning_runs: options.autotune_candidates(),
            #[cfg(feature = "cuda")]
            is_recordable,
            loop_start,
            once_work: total(&steps[..loop_start]),
            slice_work: total(&steps[loop_start..]) / slicing.count() as f64,
            steps,
            arena_bytes: route.arena.bytes(),
            account: route.account,
        })
    }

    pub(super) fn explain(&self) -> Explanation {
        self.account.explain(
            self.steps.iter().map(|step| (step.occasion, step.plan.explain())),
            self.workspace_bytes,
        )
    }

    /// Launches the steps of the bindings' slices.
    ///
    /// # Safety
    /// `bindings` have passed their checks against this schedule's signature, with a workspace of
    /// the size needed, and all that memory is borrowed and ordered for `runner`. The runner's back
    /// end shares plans with the one that made the schedule.
    pub(super) unsafe fn launch(
        &self,
        bindings: &Bindings,
        tables: &mut StepTables,
        runner: Runner<'_>,
    ) -> Result<()> {
        let slicing = &self.account.slicing;
        let (before, repeated) = self.steps.split_at(self.loop_start);
        let work = self.once_work + self.slice_work * bindings.slices.len() as f64;
        let mut meter = Meter::start(bindings.progress.as_ref(), work);
        let mut launch = |step: &PlannedStep, turn: Turn| -> Result<()> {
            let source = |place: &Place| place.source(bindings, slicing, turn);
            tables.inputs.clear();
            tables.inputs.extend(step.inputs.iter().map(source));
            tables.outputs.clear();
            tables.outputs.extend(step.outputs.iter().filter_map(|place| match source(place) {
                Source::Address(address) => Some(address),
                Source::Value(_) => None,
            }));
            tables.scalars.clear();
            tables.scalars.extend(step.scalars.iter().map(|&scalar| match scalar {
                Coefficient::Argument(index) => bindings.scalars[index],
                Coefficient::Constant(value) => value,
            }));
            let launch = Launch {
                inputs: &tables.inputs,
                outputs: &tables.outputs,
                scalars: &tables.scalars,
                workspace: bindings.workspace + self.arena_bytes,
            };
            // SAFETY: the lowering was verified to keep each step within the signature's tensors
            // and free of races in every turn that includes it, the arena keeps live temporaries
            // apart, and the caller vouches for the arguments.
            unsafe { step.plan.run(&launch, runner) }?;
            meter.advance(step.work);
            Ok(())
        };
        before.iter().try_for_each(|step| launch(step, Turn::default()))?;
        if !repeated.is_empty() {
            for turn in slicing.turns(bindings.slices.clone()) {
                let mut included = repeated.iter().filter(|step| turn.includes(step.occasion));
                included.try_for_each(|step| launch(step, turn))?;
            }
        }
        meter.finish();
        Ok(())
    }
}

fn gathered_inputs(step: &Step) -> impl Iterator<Item = usize> {
    let reads = step.inputs.iter().zip(step.work.nest().inputs());
    reads.filter_map(|(slot, access)| match slot.buffer() {
        Buffer::Input(index) if access.rows.is_some() => Some(index),
        _ => None,
    })
}

impl Place {
    fn of(slot: &Slot, arena: &Arena) -> Self {
        let start = match slot.buffer() {
            Buffer::Temporary(number) => arena.offset(number),
            Buffer::Input(_) | Buffer::Output(_) => 0,
        };
        let offset = start.wrapping_add_signed(slot.byte_offset());
        Self { buffer: slot.buffer(), offset, motions: slot.motions().into() }
    }

    fn source(&self, bindings: &Bindings, slicing: &Slicing, turn: Turn) -> Source {
        let base = match self.buffer {
            Buffer::Input(index) => match bindings.inputs[index] {
                Source::Address(address) => address,
                value @ Source::Value(_) => return value,
            },
            Buffer::Output(index) => bindings.outputs[index],
            Buffer::Temporary(_) => bindings.workspace,
        };
        let moved = |motion: &Motion| motion.bytes * slicing.piece(motion.cut, turn) as isize;
        let travel = self.motions.iter().map(moved).sum();
        Source::Address(base.wrapping_add(self.offset).wrapping_add_signed(travel))
    }
}
