//! Shares the tiles of a run among threads.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use cutensor_core::launch::{Launch, Source};

use super::code::Level;
use super::machine::{Job, Machine};
use super::tiling::{Orientation, Tile, Tiling};
use super::{LoopPlan, STACK_BYTES};
use crate::Threads;
use crate::kernels::copy::finish_streaming;
use crate::simd::CACHE_LINE;

#[repr(align(64))]
struct Stack(MaybeUninit<[u8; STACK_BYTES]>);

impl LoopPlan {
    /// # Safety
    ///
    /// `launch` meets its terms for the planned nest, in host memory.
    pub unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) {
        let is_output = |source: &Source| matches!(source, Source::Address(address) if launch.outputs.contains(address));
        let is_in_place = launch.inputs.iter().any(is_output);
        let (code, tiling) = (&self.code, &self.tiling);
        let (streams, prefetches) = (self.streams && !is_in_place, self.prefetches);
        let job = Job { code, tiling, launch, is_in_place, streams, prefetches };
        // SAFETY: as the caller promises. Each worker has a part of the workspace to itself, and
        // tasks write different elements.
        unsafe {
            if self.fits_stack() {
                self.run_on_stack(&job);
            } else if self.workers == 1 {
                self.run_alone(&job, with_exposed_provenance_mut(launch.workspace));
            } else if self.splits_rows() {
                self.run_in_parts_of_rows(&job, threads);
            } else {
                self.run_in_batches(&job, threads);
            }
        }
    }

    /// How many independent pieces the work has: tiles, or else blocks of rows.
    fn tasks(&self) -> usize {
        match self.tiling.orientation {
            Orientation::Elementwise => self.tiling.along.count * self.tiling.across.count,
            _ => self.tiling.row_blocks(),
        }
    }

    /// Whether there are too few blocks of rows to keep the workers busy, and rows are long.
    fn splits_rows(&self) -> bool {
        let (blocks, spans) = (self.tasks(), self.tiling.kept_and_reduced().1.count);
        let Tile { along, across } = self.tiling.largest();
        // A worker's part must repay waking it.
        let least_spans = ((128 << 10) / (along.len * across.len)).clamp(2, 16);
        self.tiling.orientation != Orientation::Elementwise
            && blocks < 4 * self.workers
            && !blocks.is_multiple_of(self.workers)
            && spans >= least_spans * self.workers
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and one thread at a time uses a `worker` of the plan.
    unsafe fn machine<'a>(&self, job: &'a Job<'a>, worker: usize) -> Machine<'a> {
        let memory = with_exposed_provenance_mut(job.launch.workspace + worker * self.code.bytes);
        // SAFETY: as the caller promises.
        unsafe { Machine::new(job, memory) }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and the plan fits the stack.
    #[inline(never)]
    unsafe fn run_on_stack(&self, job: &Job<'_>) {
        let mut stack = Stack(MaybeUninit::uninit());
        let memory = stack.0.as_mut_ptr().cast::<u8>();
        // SAFETY: the code's bytes fit. Kernels compute on spare lanes, so those must be initialised.
        unsafe {
            memory.write_bytes(0, self.code.bytes);
            self.run_alone(job, memory);
        }
    }

    /// # Safety
    ///
    /// As for [`Machine::new`].
    unsafe fn run_alone(&self, job: &Job<'_>, memory: *mut u8) {
        // SAFETY: as the caller promises.
        let machine = unsafe { Machine::new(job, memory) };
        machine.run_uniform();
        self.run_tasks(job, machine, 0..self.tasks());
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn run_in_batches(&self, job: &Job<'_>, threads: &Threads) {
        let (tasks, next) = (self.tasks(), AtomicUsize::new(0));
        let batch = tasks.div_ceil(16 * self.workers);
        threads.run(self.workers.min(tasks), &|worker| {
            // SAFETY: each index is given once.
            let machine = unsafe { self.machine(job, worker) };
            machine.run_uniform();
            while let start = next.fetch_add(batch, Ordering::Relaxed)
                && start < tasks
            {
                self.run_tasks(job, machine, start..tasks.min(start + batch));
            }
        });
    }

    fn run_tasks(&self, job: &Job<'_>, machine: Machine<'_>, tasks: Range<usize>) {
        let (tiling, code) = (&self.tiling, &self.code);
        if tiling.orientation == Orientation::Elementwise {
            self.run_tiles(job, machine, tasks);
        } else {
            let (kept, reduced) = tiling.kept_and_reduced();
            for block in tasks.map(|index| tiling.row_block(index)) {
                let reads_once = reduced.count == 1 || code.passes == 1;
                let moves_on = reads_once && block.spans.end < kept.count;
                let next = if moves_on { block.spans.end } else { block.spans.start };
                for section in &code.sections {
                    match section.level {
                        Level::Point => machine.sweep(&section.ops, &block, 0..reduced.count, next),
                        _ => machine.run(section.ops.clone(), Tile::line(block.rows), None),
                    }
                }
            }
        }
        if job.streams {
            finish_streaming();
        }
    }

    /// Runs tiles of a nest that reduces nothing. They are numbered along the lines first.
    fn run_tiles(&self, job: &Job<'_>, machine: Machine<'_>, tiles: Range<usize>) {
        let (Tiling { along, across, .. }, code) = (&self.tiling, &self.code);
        let ops = code.uniform_count..code.ops.len();
        // Tiles then meet where cache lines of the output do.
        let skew = self
            .aligned_output
            .map_or(0, |(output, size)| job.launch.outputs[output] % CACHE_LINE / size);
        let (mut band, mut column) = match tiles.start {
            0 => (0, 0),
            start => (start / along.count, start % along.count),
        };
        let tile_at =
            |band, column| Tile { along: along.span(column, skew), across: across.span(band, 0) };
        let following = |band, column| {
            if column + 1 == along.count { (band + 1, 0) } else { (band, column + 1) }
        };
        let mut left = tiles.len();
        while left > 0 {
            let (tile, next) = (tile_at(band, column), following(band, column));
            let next = (job.prefetches && next.0 < across.count).then(|| tile_at(next.0, next.1));
            machine.run(ops.clone(), tile, next.as_ref());
            left -= 1;
            if code.calls.is_some() && tile.along.len == along.step && column + 1 < along.count {
                let ends_unevenly = along.span(along.count - 1, skew).len != along.step;
                let alike = left.min(along.count - 1 - column - usize::from(ends_unevenly));
                if alike > 0 && machine.replay(ops.clone(), tile, alike) {
                    (column, left) = (column + alike, left - alike);
                }
            }
            (band, column) = following(band, column);
        }
    }

    /// Gives each worker a fixed part of every pass, so that sums have the same bits on each run.
    /// The first worker keeps the values of rows, and the others read them there.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn run_in_parts_of_rows(&self, job: &Job<'_>, threads: &Threads) {
        let reduced = self.tiling.kept_and_reduced().1;
        let share = reduced.count.div_ceil(self.workers);
        // SAFETY: this thread uses the machines only between passes, and each worker its own.
        let machine = |worker| unsafe { self.machine(job, worker) };
        machine(0).run_uniform();
        for block in (0..self.tasks()).map(|index| self.tiling.row_block(index)) {
            let rows = block.rows;
            for section in &self.code.sections {
                let ops = &section.ops;
                if section.level != Level::Point {
                    machine(0).run(ops.clone(), Tile::line(rows), None);
                    continue;
                }
                (1..self.workers).for_each(|other| machine(other).borrow(machine(0), 0..ops.start));
                threads.run(self.workers, &|worker| {
                    let spans = worker * share..reduced.count.min((worker + 1) * share);
                    machine(worker).sweep(ops, &block, spans, block.spans.start);
                    finish_streaming();
                });
                (1..self.workers).for_each(|other| machine(0).merge(machine(other), ops, rows));
            }
        }
        finish_streaming();
    }
}
