//! An einsum as a job: on several ranks, streamed through a GPU, or with a checkpoint.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use cutensor::{
    Device, ErrorKind, Input, OperationDescriptor, PlanOptions, Progress, Scalar, Tensor,
};
use cutensor_distributed::{Group, JobOptions, Mpi};

use crate::bytes::byte_length;
use crate::destination::Destination;
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::job::{self, timed};
use crate::npy::NpyOutput;
use crate::operand::{Loaded, Operand};
use crate::progress::{self, Audience};
use crate::report::Report;
use crate::settings::{LocalRank, Settings, parse_seconds};

#[derive(clap::Args)]
pub struct Sharing {
    /// Share the work among the ranks of an MPI launcher. Rank 0 alone reports, and writes -o
    #[arg(long)]
    pub distributed: bool,
    /// Save progress in this folder, also on Ctrl-C, and resume from what is there
    #[arg(long, value_name = "FOLDER")]
    checkpoint: Option<PathBuf>,
    /// Save at most this often; 0 saves after each slice [default: 60, or more if saving is slow]
    #[arg(long, value_name = "N", requires = "checkpoint", value_parser = parse_seconds)]
    checkpoint_seconds: Option<Duration>,
    /// Choose slices for this many ranks, to explain a larger job or to checkpoint for one
    #[arg(long, value_name = "N")]
    ranks: Option<usize>,
}

/// An einsum whose operands have not been touched.
pub struct Task {
    pub operation: OperationDescriptor,
    pub options: PlanOptions,
    pub operands: Vec<Operand>,
    pub destination: Option<Destination>,
}

/// What the ranks of a process share.
struct Ready {
    operation: OperationDescriptor,
    options: PlanOptions,
    /// In host memory. There are none if nothing is to run.
    operands: Vec<Loaded>,
}

#[derive(Clone, Copy)]
struct Rank<'a> {
    group: &'a Group,
    device: &'a Device,
    /// How many ranks may have the same GPU.
    sharers: usize,
    gauge: &'a Progress,
}

/// What the root has at the end.
struct Finished {
    report: Report,
    result: Option<Tensor>,
}

/// Where the root puts the result.
struct Output {
    file: Option<NpyOutput>,
    is_standard_output: bool,
}

impl Task {
    /// Whether the operands and the result are more than a GPU has free.
    pub fn exceeds(&self, device: &Device) -> Outcome<bool> {
        Ok(device.free_memory()?.is_some_and(|free| tensor_bytes(&self.operation) > free as u128))
    }

    fn load(self, settings: &Settings) -> Outcome<(Ready, Output)> {
        let Self { operation, options, mut operands, mut destination } = self;
        if settings.explain {
            (operands, destination) = (vec![], None);
        }
        job::check_operands(operands.iter().filter(|operand| !operand.is_worth_mapping()))?;
        let is_standard_output = destination.as_ref().is_some_and(Destination::is_standard_output);
        let file = destination.map(|it| NpyOutput::create(&it, operation.output())).transpose()?;
        let operands = (1..).zip(operands).map(|(seed, operand)| operand.map_or_load(seed));
        let operands = operands.collect::<Outcome<_>>()?;
        Ok((Ready { operation, options, operands }, Output { file, is_standard_output }))
    }
}

impl Sharing {
    /// Whether one process with one device needs a job.
    pub fn is_asked_for(&self) -> bool {
        self.checkpoint.is_some() || self.ranks.is_some()
    }

    pub fn run_on_devices(&self, settings: &Settings, task: Task, devices: &[Device]) -> Outcome {
        let (ready, output) = task.load(settings)?;
        let gauges: Vec<_> = devices.iter().map(|_| Progress::new()).collect();
        let names: Vec<_> = devices.iter().map(Device::to_string).collect();
        let ranks = Group::on_devices(devices, |group, device| {
            let sharers = names.iter().filter(|&name| *name == names[group.rank()]).count();
            let rank = Rank { group, device, sharers, gauge: &gauges[group.rank()] };
            Ok(self.run_rank(settings, rank, &ready)?)
        });
        let mut finished =
            ranks.map_err(|error| self.explain_failure(error, &gauges[0]))?.swap_remove(0);
        finished.report.device = names.join(",");
        // The output may replace an input, which Windows refuses while that is mapped.
        drop(ready);
        output.deliver(settings, finished)
    }

    /// `task` is told the rank's group.
    pub fn run_on_mpi(
        &self,
        settings: &Settings,
        task: impl FnOnce(&Group) -> Outcome<Task>,
    ) -> Outcome {
        let mpi = Mpi::world().map_err(|error| {
            let failure = Failure::from(error);
            failure.print();
            Mpi::abort_launch(failure.status());
            failure.told()
        })?;
        let local = LocalRank { rank: mpi.local_rank(), size: mpi.local_size() };
        let (group, gauge) = (Group::new(mpi)?, Progress::new());
        let is_root = group.rank() == 0;
        let run = || {
            let (device, (ready, output)) = group.together(|| {
                let task = task(&group)?;
                Ok((settings.open_device(local)?, task.load(settings)?))
            })?;
            let sharers = settings.ranks_per_gpu(local);
            let rank = Rank { group: &group, device: &device, sharers, gauge: &gauge };
            let finished = self.run_rank(settings, rank, &ready)?;
            group
                .together(|| if is_root { Ok(output.deliver(settings, finished)?) } else { Ok(()) })
        };
        run().map_err(|error| {
            let failure = self.explain_failure(error, &gauge);
            // Once the group is dropped the others exit, and a launcher may then end this process.
            if is_root {
                failure.print();
            }
            failure.told()
        })
    }

    fn run_rank(&self, settings: &Settings, rank: Rank<'_>, ready: &Ready) -> Outcome<Finished> {
        let Rank { group, device, gauge, .. } = rank;
        let (is_root, output) = (group.rank() == 0, ready.operation.output());
        let options = group.together(|| Ok(self.job_options(settings, rank, ready)?))?;
        let (job, planning) = timed(|| group.plan(device, &ready.operation, &options))?;
        let mut report =
            Report::new(device.to_string(), device.description(), job.explain(), planning);
        report.ranks = self.ranks.filter(|_| settings.explain).unwrap_or(group.size());
        let warn = |notes: &[String]| if is_root { job::warn(notes) } else { Ok(()) };
        let (inputs, mut result) = group.together(|| {
            warn(report.explanation.notes())?;
            if settings.explain {
                return Ok((vec![], None));
            }
            // The root has the result and all of the sums, and the others the sums of their windows.
            let window = job.output_window().iter().map(Range::len).product();
            let (result, sums) =
                if is_root { (byte_length(output), output.element_count()) } else { (0, window) };
            let tensors = result as u128 + sums as u128 * job.sum_dtype().size() as u128;
            let workspace = if device.is_cuda() { 0 } else { report.explanation.workspace_bytes() };
            job::check_memory(tensors, workspace)?;
            if self.checkpoint.is_some() {
                interrupt::cancel_on_signal(gauge)?;
            }
            let inputs = ready.operands.iter().map(|operand| operand.view().map(Input::from));
            let zeros = || Tensor::zeros(&Device::cpu_serial(), output.extents(), output.dtype());
            Ok((inputs.collect::<Outcome<_>>()?, is_root.then(zeros).transpose()?))
        })?;
        let audience = if is_root { Audience::TerminalOrLog } else { Audience::Nobody };
        let (runs, mut notes) = (if settings.explain { 0 } else { settings.repeat.get() }, vec![]);
        progress::repeat(gauge, audience, runs, || {
            let result = result.as_mut().map(Tensor::view_mut);
            let (completion, elapsed) = timed(|| job.execute(&inputs, result, &[Scalar::ONE]))?;
            report.best = Some(elapsed.min(report.best.unwrap_or(Duration::MAX)));
            report.slices_resumed = completion.slices_resumed();
            notes = completion.notes().to_vec();
            Ok(())
        })?;
        warn(&notes)?;
        Ok(Finished { report, result })
    }

    fn job_options(
        &self,
        settings: &Settings,
        rank: Rank<'_>,
        ready: &Ready,
    ) -> Outcome<JobOptions> {
        let plan_options = job::with_tuning_memory(ready.options.clone(), rank.device);
        let mut options =
            JobOptions::new().with_plan_options(plan_options).with_progress(rank.gauge);
        let room = rank.device.free_memory()?.map(|free| free / 10 * 9 / rank.sharers);
        // The other half is for the workspace.
        if let Some(room) = room.filter(|&room| tensor_bytes(&ready.operation) > room as u128 / 2) {
            options = options.with_streaming_cap(settings.memory_cap.unwrap_or(room).min(room));
        }
        if let Some(folder) = &self.checkpoint {
            if settings.repeat.get() > 1 {
                return Err(Failure::input("--repeat would only read what --checkpoint has saved"));
            }
            options = options.with_checkpoint(folder);
        }
        if let Some(interval) = self.checkpoint_seconds {
            options = options.with_checkpoint_interval(interval);
        }
        if let Some(ranks) = self.ranks {
            options = options.with_ranks(ranks);
        }
        Ok(options)
    }

    fn explain_failure(&self, error: cutensor::Error, gauge: &Progress) -> Failure {
        match &self.checkpoint {
            Some(folder) if gauge.is_cancelled() && error.kind() == ErrorKind::Interrupted => {
                Failure::interrupted(format!(
                    "interrupted. The finished slices are saved in {}; the same command resumes from them",
                    folder.display()
                ))
            }
            _ => error.into(),
        }
    }
}

impl Output {
    fn deliver(self, settings: &Settings, Finished { report, result }: Finished) -> Outcome {
        if let Some((mut file, result)) = self.file.zip(result) {
            file.write(&result)?;
            file.commit()?;
        }
        report.print(settings, self.is_standard_output)
    }
}

fn tensor_bytes(operation: &OperationDescriptor) -> u128 {
    job::total_bytes(operation.inputs().iter().map(|it| it.tensor()).chain([operation.output()]))
}
