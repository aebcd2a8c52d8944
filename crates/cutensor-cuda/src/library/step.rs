//! A step on cuTENSOR: the plans for each alignment and aliasing that its launches turn out to have.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUstream};
use cutensor_core::launch::{Launch, Outcome, Source, WORKSPACE_ALIGNMENT};
use cutensor_core::{DType, ErrorKind, PlanOptions, Result, Scalar};

use super::plan::{Alignments, Arguments, MAX_OPERANDS, Plan, Recipe, compile_ahead, uses_jit};
use crate::Context;
use crate::calls::{is_zero, outcome};
use crate::captures::{self, CaptureBlocker};
use crate::deferred::Deferred;
use crate::error::DriverCall;
use crate::route::{Call, over_cap};

const JIT: &str = "cuTENSOR's JIT";

pub(crate) struct LibraryStep {
    call: Call,
    /// The call with A and C changed over, if they can be.
    swapped: Option<Call>,
    options: PlanOptions,
    /// The library's part of the workspace, which follows the staged operands.
    library_bytes: usize,
    variants: Mutex<Vec<Variant>>,
}

/// What tells apart the launches that need plans of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
struct VariantKey {
    alignments: Alignments,
    is_swapped: bool,
}

struct Variant {
    key: VariantKey,
    /// `None` if the library refused to make it or to execute it.
    plan: Option<Deferred<Plan>>,
    executions: u64,
}

impl LibraryStep {
    /// Plans `call` for well-aligned pointers, within the options' cap.
    pub(crate) fn new(context: &Context, owned: Call, options: &PlanOptions) -> Result<Self> {
        let (call, cap) = (&owned, options.workspace_cap());
        let _blocker =
            uses_jit(context, call, options).then(|| CaptureBlocker::begin(JIT)).transpose()?;
        let recipe = Recipe::new(context, call, Alignments::BEST, options)?;
        let (staging, wanted) =
            (call.staging_within(cap)?, recipe.estimate_workspace(call, options)?);
        let offered = cap.map_or(wanted, |cap| wanted.min(cap - staging));
        let compiled = compile_ahead(context, call, Alignments::BEST, options, offered);
        let plan =
            compiled.and_then(|()| recipe.plan(offered)).map_err(|error| match error.kind() {
                ErrorKind::Unsupported if offered < wanted => {
                    over_cap(staging.saturating_add(wanted), staging + offered)
                }
                _ => error,
            })?;
        // Each kernel that autotuning tries may need all that was offered.
        let is_tuned = options.autotune_candidates() > 0;
        let library_bytes = if is_tuned { offered } else { plan.workspace_bytes() };

        let swapped = call.can_swap().then(|| Call {
            operands: call.operands.iter().rev().cloned().collect(),
            ..call.clone()
        });
        let plan = Some(context.defer(plan));
        let key = VariantKey { alignments: Alignments::BEST, is_swapped: false };
        let first = Variant { key, plan, executions: 0 };
        Ok(Self {
            call: owned,
            swapped,
            options: options.clone(),
            library_bytes,
            variants: Mutex::new(vec![first]),
        })
    }

    /// The need of every variant.
    pub(crate) fn workspace_bytes(&self) -> usize {
        self.call.staging_bytes() + self.library_bytes
    }

    /// # Safety
    /// The terms of [`Launch`] hold for this step's work, and `context`, which planned it, is bound.
    pub(crate) unsafe fn run(
        &self,
        context: &Context,
        launch: &Launch,
        stream: CUstream,
    ) -> Result<Outcome> {
        let mut variants = self.lock();
        let orders = [(false, Some(&self.call)), (true, self.swapped.as_ref())];
        let usable = orders.into_iter().find_map(|(is_swapped, call)| {
            let (call, arguments) = (call?, arguments(call?, launch));
            // Only C may be the output's memory.
            let leading = &arguments.operands[..call.leading().len()];
            (!leading.contains(&arguments.output)).then_some((is_swapped, call, arguments))
        });
        let Some((is_swapped, call, arguments)) = usable else { return Ok(Outcome::Declined) };
        // Nothing says whether α scales a border, which matters unless it is 1.
        if call.border.is_some() && arguments.scalars[0].to_integer() != Some(1) {
            return Ok(Outcome::Declined);
        }
        let alignments = Alignments::of(call, &arguments.operands, arguments.output);
        let key = VariantKey { alignments, is_swapped };
        let mut _blocker = None;
        if !self.is_settled(&variants, key) {
            if self.options.autotune_candidates() > 0 {
                // Autotuning times this plan and then replaces it, which a captured graph would not survive.
                captures::refuse_on_this_thread("autotuning")?;
            }
            if uses_jit(context, call, &self.options) {
                // The capture that this waits for may be about to launch this very step.
                drop(variants);
                _blocker = Some(CaptureBlocker::begin(JIT)?);
                variants = self.lock();
            }
        }
        let variant = self.variant(context, &mut variants, call, key)?;
        let Some(plan) = &variant.plan else { return Ok(Outcome::Declined) };
        // SAFETY: the caller meets the terms of the launch. The plan was made for this call and these
        // alignments, and needs no more workspace than was reported.
        let outcome = unsafe {
            stage_values(call, launch, &arguments, stream)?;
            outcome(plan.execute(call.entry, &arguments, stream))?
        };
        match outcome {
            Outcome::Done => variant.executions += 1,
            Outcome::Declined => (variant.plan, variant.executions) = (None, 0),
        }
        Ok(outcome)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Variant>> {
        self.variants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a variant has the plan, or the refusal, that it will keep.
    fn is_settled(&self, plans: &[Variant], key: VariantKey) -> bool {
        let candidates = u64::from(self.options.autotune_candidates());
        let variant = plans.iter().find(|variant| variant.key == key);
        variant.is_some_and(|variant| {
            candidates == 0 || variant.executions > candidates || variant.plan.is_none()
        })
    }

    /// Finds or makes a variant. While it is being tuned, each execution gets a new plan: cuTENSOR
    /// tries another kernel in each, and gives the fastest once it has tried them all.
    fn variant<'a>(
        &self,
        context: &Context,
        plans: &'a mut Vec<Variant>,
        call: &Call,
        key: VariantKey,
    ) -> Result<&'a mut Variant> {
        let make = || {
            let (options, limit, alignments) = (&self.options, self.library_bytes, key.alignments);
            let plan = compile_ahead(context, call, alignments, options, limit)
                .and_then(|()| Recipe::new(context, call, alignments, options)?.plan(limit));
            match plan {
                Ok(plan) => Ok(Some(context.defer(plan))),
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    tracing::debug!(%error, ?alignments, "cuTENSOR refused a variant");
                    Ok(None)
                }
                Err(error) => Err(error),
            }
        };
        let position = match plans.iter().position(|variant| variant.key == key) {
            Some(position) => position,
            None => {
                plans.push(Variant { key, plan: make()?, executions: 0 });
                plans.len() - 1
            }
        };
        let variant = &mut plans[position];
        if (1..=self.options.autotune_candidates().into()).contains(&variant.executions) {
            variant.plan = make()?.or(variant.plan.take());
        }
        Ok(variant)
    }
}

/// Arranges a launch as `call` takes it. An operand passed by value gets a slot of the workspace.
fn arguments(call: &Call, launch: &Launch) -> Arguments {
    let output = launch.outputs[0];
    let mut arguments = Arguments {
        operands: [output; MAX_OPERANDS],
        output,
        scalars: [Scalar::ZERO; 3],
        workspace: launch.workspace,
    };
    for (position, operand) in call.operands.iter().enumerate() {
        let Some(input) = operand.input else { continue };
        arguments.operands[position] = match launch.inputs[input] {
            Source::Address(address) => address,
            Source::Value(_) => arguments.workspace,
        };
        if operand.is_uniform() {
            arguments.workspace += WORKSPACE_ALIGNMENT;
        }
        if call.entry.is_elementwise() {
            let scalar = launch.scalars[input];
            arguments.scalars[position] =
                if operand.is_negated { (-scalar.to_complex()).into() } else { scalar };
        }
    }
    if !call.entry.is_elementwise() {
        arguments.scalars[..launch.scalars.len()].copy_from_slice(launch.scalars);
        // The library does not promise to leave C unread, so it is not told where C is.
        if is_zero(arguments.scalars[1], call.arithmetic) {
            arguments.scalars[1] = Scalar::ZERO;
            arguments.operands[call.leading().len()] = output;
        }
    }
    arguments
}

/// Writes each operand passed by value to its slot.
///
/// # Safety
/// `arguments` came from `call` and `launch`, whose workspace is ours to write on `stream`.
unsafe fn stage_values(
    call: &Call,
    launch: &Launch,
    arguments: &Arguments,
    stream: CUstream,
) -> Result<()> {
    for (operand, &address) in call.operands.iter().zip(&arguments.operands) {
        if let Some(Source::Value(value)) = operand.input.map(|input| launch.inputs[input])
            && address != arguments.output
        {
            // SAFETY: a slot is larger than any element.
            unsafe { write_element(address, value, operand.dtype(), stream)? };
        }
    }
    Ok(())
}

/// Unlike a copy from the host, setting memory neither waits nor keeps a pointer to the value.
///
/// # Safety
/// `address` is aligned device memory for the element, rounded up to whole 32-bit words.
unsafe fn write_element(
    address: usize,
    value: Scalar,
    dtype: DType,
    stream: CUstream,
) -> Result<()> {
    let bits = value.to_bits(dtype);
    (0..dtype.size()).step_by(4).try_for_each(|offset| {
        let word = (bits >> (8 * offset)) as u32;
        // SAFETY: the word is within the memory that the caller vouches for.
        unsafe { sys::cuMemsetD32Async((address + offset) as u64, word, 1, stream) }
            .named("cuMemsetD32Async")
    })
}
