//! What the compute commands have in common: plan, load, run, save and report.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use cutensor::{
    Device, Input, Installation, Lower, Plan, PlanOptions, Progress, Scalar, Tensor,
    TensorDescriptor,
};

use crate::bytes::byte_length;
use crate::destination::Destination;
use crate::failure::{Failure, Outcome};
use crate::npy::NpyOutput;
use crate::operand::{Loaded, Operand};
use crate::progress::Audience;
use crate::report::Report;
use crate::settings::{LocalRank, Settings};
use crate::{memory, progress};

pub struct Job<'a> {
    pub operation: &'a dyn Lower,
    pub options: PlanOptions,
    pub operands: Vec<Operand>,
    pub scalars: Vec<Scalar>,
    /// For each output of the operation, where to save it. All are packed and row-major.
    pub destinations: Vec<Option<Destination>>,
}

impl Job<'_> {
    /// `device` is what [`one_device`] gave.
    pub fn run(self, settings: &Settings, device: Option<Device>) -> Outcome {
        let prints_result = !settings.explain
            && self.destinations.iter().flatten().any(Destination::is_standard_output);
        let report = match device {
            None => {
                let (explanation, planning) =
                    timed(|| cutensor::explain_for_cuda(self.operation, &self.options))?;
                warn(explanation.notes())?;
                let device = format!("cuda:{}", settings.ordinals()[0]);
                Report::new(device, "no GPU here; routed for sm_90".into(), explanation, planning)
            }
            Some(device) => {
                if !(settings.explain || device.is_cuda()) {
                    check_operands(&self.operands)?;
                }
                let options = with_tuning_memory(self.options.clone(), &device);
                let (plan, planning) = timed(|| device.plan_with(self.operation, &options))?;
                // A warning that slices multiply the work is of no use once that work is done.
                let explanation = plan.explain();
                warn(explanation.notes())?;
                let mut report =
                    Report::new(device.to_string(), device.description(), explanation, planning);
                if !settings.explain {
                    report.best = Some(self.execute(&plan, settings.repeat.get())?);
                }
                report
            }
        };
        report.print(settings, prints_result)
    }

    /// The time of the fastest execution.
    fn execute(self, plan: &Plan, repeat: u32) -> Outcome<Duration> {
        let device = plan.device();
        if !device.is_cuda() {
            check_plan(plan)?;
        }
        let mut files = Vec::new();
        for (index, (destination, output)) in
            self.destinations.iter().zip(plan.outputs()).enumerate()
        {
            if let Some(destination) = destination {
                files.push((index, NpyOutput::create(destination, output)?));
            }
        }
        let zeros =
            |output: &TensorDescriptor| Tensor::zeros(device, output.extents(), output.dtype());
        let mut results = plan.outputs().iter().map(zeros).collect::<Result<Vec<_>, _>>()?;
        let operands = (1..).zip(self.operands).map(|(seed, operand)| operand.load(device, seed));
        let operands: Vec<Loaded> = operands.collect::<Outcome<_>>()?;
        let inputs: Vec<Input> = operands
            .iter()
            .map(|operand| operand.view().map(Input::from))
            .collect::<Outcome<_>>()?;

        let mut outputs: Vec<_> = results.iter_mut().map(Tensor::view_mut).collect();
        let mut best = Duration::MAX;
        device.synchronize()?;
        let gauge = Progress::new();
        let plan =
            if io::stderr().is_terminal() { plan.with_progress(&gauge) } else { plan.clone() };
        progress::repeat(&gauge, Audience::Terminal, repeat, || {
            let ((), elapsed) = timed(|| {
                plan.execute(&inputs, &mut outputs, &self.scalars)
                    .and_then(|()| device.synchronize())
            })?;
            best = best.min(elapsed);
            Ok(())
        })?;
        drop(outputs);

        // All are written before any replaces its file, so a full disk changes none.
        files.iter_mut().try_for_each(|(index, file)| file.write(&results[*index]))?;
        files.into_iter().try_for_each(|(_, file)| file.commit())?;
        Ok(best)
    }
}

/// None if a GPU's plan is to be explained where there is no GPU.
pub fn one_device(settings: &Settings) -> Outcome<Option<Device>> {
    match settings.ordinals().len() {
        2.. => Err(Failure::input("only einsum runs on several GPUs")),
        1 if settings.explain && Installation::count_gpus() == 0 => Ok(None),
        _ => settings.open_device(LocalRank::ALONE).map(Some),
    }
}

/// On the CPU, scratch tensors that do not fit would have the process killed.
pub fn with_tuning_memory(options: PlanOptions, device: &Device) -> PlanOptions {
    let is_tuned = !(options.tuning_time().is_zero() || device.is_cuda());
    match is_tuned.then(memory::available).flatten() {
        Some(bytes) => options.with_tuning_memory(bytes.try_into().unwrap_or(usize::MAX)),
        None => options,
    }
}

pub fn warn(notes: &[String]) -> Outcome {
    notes.iter().try_for_each(|note| crate::print_to(io::stderr(), format_args!("warning: {note}")))
}

pub fn timed<T>(work: impl FnOnce() -> cutensor::Result<T>) -> Outcome<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}

/// Comes before planning, which can take seconds for a network.
pub fn check_operands<'a>(operands: impl IntoIterator<Item = &'a Operand> + Clone) -> Outcome {
    let needed = total_bytes(operands.clone().into_iter().map(Operand::descriptor));
    let largest = operands.into_iter().max_by_key(|operand| byte_length(operand.descriptor()));
    match memory::shortage(needed).zip(largest) {
        Some((shortage, largest)) => Err(Failure::input(format!(
            "the operands need {needed} bytes of memory, but {shortage}; the largest is {largest}"
        ))),
        None => Ok(()),
    }
}

fn check_plan(plan: &Plan) -> Outcome {
    let tensors = total_bytes(plan.inputs().iter().chain(plan.outputs()));
    check_memory(tensors, plan.workspace_bytes())
}

pub fn check_memory(tensors: u128, workspace: usize) -> Outcome {
    let needed = tensors + workspace as u128;
    let Some(shortage) = memory::shortage(needed) else { return Ok(()) };
    let would_fit = memory::shortage(tensors).is_none();
    let advice = if would_fit { "; --memory-cap limits the workspace" } else { "" };
    Err(Failure::input(format!(
        "the operands, results and workspace need {needed} bytes of memory, but {shortage}{advice}"
    )))
}

pub fn total_bytes<'a>(tensors: impl Iterator<Item = &'a TensorDescriptor>) -> u128 {
    tensors.map(|tensor| byte_length(tensor) as u128).sum()
}
