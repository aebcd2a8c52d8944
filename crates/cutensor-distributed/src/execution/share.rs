//! The loop over a rank's slices.

use std::ops::Range;
use std::{panic, thread};

use cutensor::{
    Error, ErrorKind, Input, Plan, Result, Scalar, Tensor, TensorDescriptor, TensorView,
    TensorViewMut,
};

use super::Completion;
use super::packing::Packer;
use super::staging::{self, Stage, Staged};
use super::sums::Sums;
use crate::Job;
use crate::checkpoint::Journal;
use crate::grid::Held;
use crate::protocol::{Call, interrupted};
use crate::subplans::cell_layout;

/// Adds the rank's slices to `sums`, in order: those of the checkpoint, and the others by running them.
pub(super) fn run(
    call: &mut Call<'_>,
    job: &Job<'_>,
    factors: &[Held<TensorView<'_>>],
    sums: &mut Sums,
    mut journal: Option<&mut Journal<'_>>,
) -> Result<Completion> {
    let (share, mut completion) = (job.share(), Completion { slices_resumed: 0, notes: vec![] });
    let planned = share.len() - journal.as_ref().map_or(0, |it| it.slices_ahead());
    let mut accumulator = Accumulator { job, sums, on_gpu: None, open: None };
    // Nothing is copied or hoisted for a share that has been saved whole.
    let mut runner = None;
    let (mut slice, mut done) = (share.start, 0);
    while slice < share.end {
        if let Some(journal) = journal.as_deref_mut().filter(|it| it.has_part_at(slice)) {
            match journal.resume(accumulator.close()?)? {
                Ok(end) => {
                    completion.slices_resumed += end - slice;
                    slice = end;
                }
                Err(damage) => completion.notes.push(damage),
            }
            continue;
        }
        if let Err(stop) = check_for_stop(call, job) {
            let Some(journal) = journal else { return Err(stop) };
            journal.save(slice, accumulator.download()?)?;
            return Err(stop);
        }
        let runner = match &mut runner {
            Some(runner) => runner,
            None => runner.insert(Runner::new(job, factors)?),
        };
        let next = journal.as_ref().map_or(slice + 1, |it| it.next_unsaved(slice + 1));
        let fraction = |slices: usize| (slices as f64 / planned.max(1) as f64).min(1.0);
        // After a failure within a slice its cell is spoilt, so the last save has to stand.
        runner.run(slice, next, &mut accumulator, fraction(done)..fraction(done + 1))?;
        (slice, done) = (slice + 1, done + 1);
        if let Some(journal) = journal.as_deref_mut() {
            journal.note_progress();
            if journal.is_due() {
                journal.save(slice, accumulator.download()?)?;
            }
        }
    }
    let sums = accumulator.close()?;
    journal.map_or(Ok(()), |journal| journal.save(share.end, sums))?;
    Ok(completion)
}

pub(super) fn check_for_stop(call: &mut Call<'_>, job: &Job<'_>) -> Result<()> {
    if job.options.progress.as_ref().is_some_and(|progress| progress.is_cancelled()) {
        return Err(interrupted("the job was cancelled"));
    }
    call.poll()
}

/// Where slices add their terms: in the sums themselves, or on a GPU in a copy of one cell.
struct Accumulator<'a> {
    job: &'a Job<'a>,
    sums: &'a mut Sums,
    on_gpu: Option<Tensor>,
    /// The bytes of the cell that is on the GPU.
    open: Option<Range<usize>>,
}

impl Accumulator<'_> {
    /// The cell of `slice`, which holds its terms so far unless this is the first.
    fn cell(
        &mut self,
        slice: usize,
        layout: &TensorDescriptor,
        is_first: bool,
    ) -> Result<TensorViewMut<'_>> {
        let (job, bytes) = (self.job, self.job.grid.cell_bytes(slice));
        if !job.device.is_cuda() {
            return TensorViewMut::from_bytes(self.sums.get_mut(bytes), layout, 0);
        }
        let is_open = self.open.as_ref() == Some(&bytes);
        if !is_open {
            self.close()?;
        }
        let buffer = match &mut self.on_gpu {
            Some(buffer) => buffer,
            none => none.insert(cell_buffer(job)?),
        };
        if !(is_open || is_first) {
            buffer.write_bytes(0, self.sums.get(bytes.clone()))?;
        }
        self.open = Some(bytes);
        buffer.view_mut().narrow(0, 0, layout.element_count())?.reshape(layout.extents())
    }

    /// The sums, brought up to date.
    fn download(&mut self) -> Result<&mut Sums> {
        if let Some((buffer, bytes)) = self.on_gpu.as_ref().zip(self.open.clone()) {
            buffer.read_bytes(0, self.sums.get_mut(bytes))?;
        }
        Ok(self.sums)
    }

    /// The sums, brought up to date and free to be changed.
    fn close(&mut self) -> Result<&mut Sums> {
        self.download()?;
        self.open = None;
        Ok(self.sums)
    }
}

/// Flat room on the job's device for any cell.
pub(super) fn cell_buffer(job: &Job<'_>) -> Result<Tensor> {
    let dtype = job.problem.arithmetic();
    Tensor::zeros(&job.device, &[job.grid.cell_bytes(0).len() / dtype.size()], dtype)
}

/// All that the slices read, on the job's device.
struct Runner<'a> {
    job: &'a Job<'a>,
    factors: &'a [Held<TensorView<'a>>],
    /// By the factor's index, the window of each that is copied once.
    copies: Vec<Option<Staged>>,
    hoisted: Vec<Tensor>,
    /// The first is the next to be run.
    stages: [Stage; 2],
    /// By the slice's shape.
    plans: Vec<Option<Plan>>,
}

impl<'a> Runner<'a> {
    fn new(job: &'a Job<'a>, factors: &'a [Held<TensorView<'a>>]) -> Result<Self> {
        let [copied, streamed] = staging::choose(job, factors);
        let mut copies: Vec<_> = factors.iter().map(|_| None).collect();
        let mut packer = Packer::new()?;
        for index in copied {
            let window = job.grid.window_of(&job.problem.factors()[index], &job.share());
            let copy = Staged::new(&job.device, &factors[index].view, &window)?;
            copies[index].insert(copy).fill(&factors[index], window, &mut packer)?;
        }
        let stages = [Stage::new(job, factors, &streamed)?, Stage::new(job, factors, &streamed)?];
        let plans = vec![None; job.grid.shapes().len()];
        let mut this = Self { job, factors, copies, hoisted: vec![], stages, plans };
        let mut subplans = job.subplans.borrow_mut();
        for index in 0..subplans.hoisted.len() {
            let sources = Sources { job, factors, copies: &this.copies, hoisted: &this.hoisted };
            let inputs = sources.inputs(&subplans.hoisted[index].operands, &[], 0)?;
            let result = subplans.once(&job.problem, index, layouts(&inputs))?.run(inputs)?;
            this.hoisted.push(result);
        }
        Ok(this)
    }

    /// Adds `slice` to its cell, and meanwhile stages the `next`. It is this `stretch` of the progress.
    fn run(
        &mut self,
        slice: usize,
        next: usize,
        accumulator: &mut Accumulator<'_>,
        stretch: Range<f64>,
    ) -> Result<()> {
        let Self { job, factors, copies, hoisted, stages: [current, spare], plans } = self;
        let (grid, operands, factors) = (&job.grid, job.problem.factors(), *factors);
        current.fill(grid, operands, factors, slice)?;
        let mut subplans = job.subplans.borrow_mut();
        let sources = Sources { job, factors, copies, hoisted };
        let views = sources.inputs(&subplans.body.operands, &current.pieces, slice)?;
        let plan = match &mut plans[grid.shape(slice)] {
            Some(plan) => plan,
            none => {
                let cell = cell_layout(&job.problem, grid, slice)?;
                none.insert(subplans.slice(&job.problem, cell, layouts(&views))?)
            }
        };
        let plan = match &job.options.progress {
            Some(progress) => plan.with_progress(&progress.part(stretch)),
            None => plan.clone(),
        };
        let inputs: Vec<_> = views.into_iter().map(Input::from).chain([Input::Output(0)]).collect();
        let is_first = slice == grid.cell(slice).start.max(job.share().start);
        let scalars = [Scalar::ONE, if is_first { Scalar::ZERO } else { Scalar::ONE }];
        let mut execute = || {
            let cell = accumulator.cell(slice, &plan.outputs()[0], is_first)?;
            // Without the wait, a GPU's queue would run far ahead of saves and cancellation.
            plan.execute(&inputs, &mut [cell], &scalars).and_then(|()| job.device.synchronize())
        };
        if spare.pieces.is_empty() || next >= job.share().end {
            return execute();
        }
        thread::scope(|scope| {
            let fill = || spare.fill(grid, operands, factors, next);
            let filling = thread::Builder::new().spawn_scoped(scope, fill);
            let filling = filling.map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
            let executed = execute();
            executed.and(filling.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
        })?;
        drop(inputs);
        self.stages.swap(0, 1);
        Ok(())
    }
}

struct Sources<'a> {
    job: &'a Job<'a>,
    factors: &'a [Held<TensorView<'a>>],
    copies: &'a [Option<Staged>],
    hoisted: &'a [Tensor],
}

impl<'a> Sources<'a> {
    /// What `slice` reads of these operands of a subtree.
    fn inputs(
        &self,
        operands: &[usize],
        streamed: &'a [(usize, Staged)],
        slice: usize,
    ) -> Result<Vec<TensorView<'a>>> {
        let input = |&index: &usize| {
            let Some(factor) = self.job.problem.factors().get(index) else {
                return Ok(self.hoisted[index - self.factors.len()].view());
            };
            let piece = streamed.iter().find(|it| it.0 == index).map(|it| &it.1);
            let staged = piece.or(self.copies[index].as_ref()).map(Staged::held).transpose()?;
            let source = staged.as_ref().unwrap_or(&self.factors[index]);
            match self.job.grid.cuts(factor) {
                true => source.part(&self.job.grid.window_of(factor, &(slice..slice + 1))),
                false => Ok(source.view.clone()),
            }
        };
        operands.iter().map(input).collect()
    }
}

fn layouts(views: &[TensorView<'_>]) -> Vec<TensorDescriptor> {
    views.iter().map(|view| view.descriptor().clone()).collect()
}
