//! What the compute commands have in common: plan, load, run, save and report.

use std::io;
use std::time::{Duration, Instant};

use cutensor::{
    Explanation, Input, Installation, Lower, Plan, PlanOptions, Scalar, Tensor, TensorDescriptor,
};

use crate::bytes::byte_length;
use crate::destination::Destination;
use crate::failure::{Failure, Outcome};
use crate::npy::NpyOutput;
use crate::operand::{Loaded, Operand};
use crate::report::Report;
use crate::settings::{DeviceChoice, Settings};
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
    pub fn run(self, settings: &Settings) -> Outcome {
        let prints_result = !settings.explain
            && self.destinations.iter().flatten().any(Destination::is_standard_output);
        let report = match settings.device {
            DeviceChoice::Cuda(ordinal) if settings.explain && Installation::count_gpus() == 0 => {
                let (explanation, planning) =
                    timed(|| cutensor::explain_for_cuda(self.operation, &self.options))?;
                warn(&explanation)?;
                let (device, description) =
                    (format!("cuda:{ordinal}"), "no GPU here; routed for sm_90".into());
                Report { device, description, explanation, planning, best: None }
            }
            _ => {
                let device = settings.open_device()?;
                if !(settings.explain || device.is_cuda()) {
                    check_operands(&self.operands)?;
                }
                let mut options = self.options.clone();
                if settings.tune
                    && !device.is_cuda()
                    && let Some(bytes) = memory::available()
                {
                    options = options.with_tuning_memory(bytes.try_into().unwrap_or(usize::MAX));
                }
                let (plan, planning) = timed(|| device.plan_with(self.operation, &options))?;
                // A warning that slices multiply the work is of no use once that work is done.
                let explanation = plan.explain();
                warn(&explanation)?;
                let best = if settings.explain {
                    None
                } else {
                    Some(self.execute(&plan, settings.repeat.get())?)
                };
                let (device, description) = (device.to_string(), device.description());
                Report { device, description, explanation, planning, best }
            }
        };
        let text = if settings.json { report.to_json().to_string() } else { report.to_string() };
        if prints_result { crate::print_to(io::stderr(), text) } else { crate::print(text) }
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
        progress::repeat(plan, repeat, |plan| {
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

fn warn(explanation: &Explanation) -> Outcome {
    let mut notes = explanation.notes().iter();
    notes.try_for_each(|note| crate::print_to(io::stderr(), format_args!("warning: {note}")))
}

fn timed<T>(work: impl FnOnce() -> cutensor::Result<T>) -> Outcome<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}

/// Comes before planning, which can take seconds for a network.
fn check_operands(operands: &[Operand]) -> Outcome {
    let needed = total_bytes(operands.iter().map(Operand::descriptor));
    let largest = operands.iter().max_by_key(|operand| byte_length(operand.descriptor()));
    match memory::shortage(needed).zip(largest) {
        Some((shortage, largest)) => Err(Failure::input(format!(
            "the operands need {needed} bytes of memory, but {shortage}; the largest is {largest}"
        ))),
        None => Ok(()),
    }
}

fn check_plan(plan: &Plan) -> Outcome {
    let tensors = total_bytes(plan.inputs().iter().chain(plan.outputs()));
    let needed = tensors + plan.workspace_bytes() as u128;
    let Some(shortage) = memory::shortage(needed) else { return Ok(()) };
    let would_fit = memory::shortage(tensors).is_none();
    let advice = if would_fit { "; --memory-cap limits the workspace" } else { "" };
    Err(Failure::input(format!(
        "the operands, results and workspace need {needed} bytes of memory, but {shortage}{advice}"
    )))
}

fn total_bytes<'a>(tensors: impl Iterator<Item = &'a TensorDescriptor>) -> u128 {
    tensors.map(|tensor| byte_length(tensor) as u128).sum()
}
