//! The general route, which runs any nest: an interpreter whose every step is a vector kernel on a
//! tile that fits the cache.
//!
//! [`tiling`] cuts the space, [`compile`] turns the program into [`code`], and a [`machine`] on each
//! thread runs that, with [`transfer`] moving the tiles that kernels cannot use where they lie.
//! Along a contiguous line, [`replay`] repeats one tile's kernel calls without interpreting them again.

mod analysis;
mod cells;
mod choices;
mod code;
mod compile;
mod indexed;
mod machine;
mod replay;
mod schedule;
#[cfg(test)]
mod tests;
mod tiling;
mod transfer;
mod walk;

use cutensor_core::nest::Nest;
use cutensor_core::program::Instruction;
use cutensor_core::{BinaryOp, Error, ErrorKind, Result};

use self::analysis::Analysis;
pub(crate) use self::choices::Choices;
use self::code::Code;
use self::tiling::{Budget, Orientation, Tiling, footprint, reach};
use crate::caches::Caches;
use crate::variation::{Scale, count_threads};
use crate::{Isa, vendor};

/// The fewest points that the defaults give a tile, since each of its kernels costs a call.
const LEAST_POINTS: usize = 256;
/// The tiles of operands that stream from far caches take one part in this many of L1.
const STREAMING_SHARE: usize = 4;
/// Bytes of simple operations that repay waking a thread.
const WORK_PER_THREAD: usize = 4 << 20;
/// Scratch memory that is taken from the stack rather than asked of the caller.
const STACK_BYTES: usize = 8 << 10;

/// A nest, ready to run.
#[derive(Debug)]
pub(crate) struct LoopPlan {
    tiling: Tiling,
    code: Code,
    isa: Isa,
    workers: usize,
    choices: Choices,
    /// Whether the outputs are so large that not caching them may pay.
    may_stream: bool,
    /// Whether the outputs are too large to be worth caching.
    streams: bool,
    /// Whether the next tile of the inputs is requested.
    prefetches: bool,
    /// The first output and the size of its elements, if lines follow it element by element.
    aligned_output: Option<(usize, usize)>,
}

impl LoopPlan {
    /// Plans a nest that has stores, for at most `threads` and `cap` bytes of workspace.
    pub fn new(
        nest: &Nest,
        threads: &dyn Fn() -> usize,
        cap: Option<usize>,
        isa: Isa,
    ) -> Result<Self> {
        Self::chosen(nest, threads, cap, isa, Choices::default())
    }

    /// As [`new`](Self::new), with departures from the defaults.
    pub fn chosen(
        nest: &Nest,
        threads: &dyn Fn() -> usize,
        cap: Option<usize>,
        isa: Isa,
        choices: Choices,
    ) -> Result<Self> {
        let useful = choices.threads.limit(work(nest) as f64 / WORK_PER_THREAD as f64);
        let threads = if useful > 1 { threads().min(useful) } else { 1 };
        let total = |accesses: &[_]| {
            accesses.iter().map(|access| reach(nest, access)).fold(0, usize::saturating_add)
        };
        let (read, written) = (total(nest.inputs()), total(nest.outputs()));
        let spanned =
            nest.inputs().iter().map(|it| footprint(nest, it)).fold(0, usize::saturating_add);
        let caches = Caches::current();
        let is_large = read > caches.second;
        let streams =
            written >= caches.last / 2 && written.saturating_add(spanned) > caches.last / 2 * 3;
        let analysis = Analysis::new(nest);
        let build = |budget| {
            let tiling = Tiling::new(nest, analysis.reversed, budget);
            let code = compile::compile(nest, &analysis, &tiling, isa).ok_or_else(|| {
                Error::new(ErrorKind::Unsupported, "the CPU has no kernel for an operator")
            })?;
            Ok::<_, Error>((tiling, code))
        };
        // The registers that a program needs decide the size of its tiles, so a draft counts them.
        let mut budget = Budget {
            points: LEAST_POINTS,
            staged_points: LEAST_POINTS,
            wants_whole_rows: false,
            threads,
        };
        let (mut tiling, mut code) = build(budget)?;
        if tiling.along.count * tiling.across.count > 1 {
            let first = 1 << caches.first.ilog2();
            let per_point = code.bytes_per_point.max(1);
            let points = |bytes: usize| 1 << (bytes / per_point).max(LEAST_POINTS).ilog2();
            budget.points = points(first);
            budget.staged_points = points(caches.second / 2);
            budget.wants_whole_rows = code.passes > 1;
            (tiling, code) = build(budget)?;
            if is_large && tiling.orientation != Orientation::Elementwise {
                // Each new tile interrupts the reading.
                let larger = Budget { points: budget.staged_points / 2, ..budget };
                let built = build(larger)?;
                if built.1.reads_once_in_place(&built.0) {
                    (budget, (tiling, code)) = (larger, built);
                }
            } else if is_large && code.calls.is_some()
                || streams && spanned > read && tiling.cuts_lines()
            {
                // Small tiles keep the streams of all the operands going at once.
                budget.points = points(first / STREAMING_SHARE);
                (tiling, code) = build(budget)?;
            }
        }
        if choices.tile != Scale::Usual {
            // Halving a budget that exceeds the whole nest would change nothing.
            let whole = (nest.kept_size() * nest.reduced_size()).max(LEAST_POINTS);
            budget.points = choices.tile.of(budget.points.min(whole));
            budget.staged_points = choices.tile.of(budget.staged_points.min(whole));
            (tiling, code) = build(budget)?;
        }
        let cap = cap.unwrap_or(usize::MAX);
        while code.bytes > cap.max(STACK_BYTES) {
            if budget.staged_points == 1 {
                let message = format!(
                    "the step needs {} bytes of workspace, but the cap is {cap}",
                    code.bytes
                );
                return Err(Error::new(ErrorKind::OutOfMemory, message));
            }
            budget.staged_points /= 2;
            budget.points = budget.points.min(budget.staged_points);
            (tiling, code) = build(budget)?;
        }

        let tiles = tiling.along.count * tiling.across.count;
        let workers = threads.min(tiles).min(cap / code.bytes);
        // AMD's hardware prefetchers keep up with replayed tiles, and software ones only hinder them.
        let is_followed = code.calls.is_some() && !vendor::is_intel();
        let prefetches =
            spanned > vendor::foreseen_bytes() && !is_followed || is_large && tiling.is_transposed;
        let output = nest.program().stores()[0].output;
        let access = &nest.outputs()[output];
        let is_aligned = tiling.greatest_skew() > 0
            && access.strides.last() == Some(&1)
            && analysis.reversed == 0;
        let aligned_output = is_aligned.then(|| (output, access.dtype().size()));
        Ok(Self {
            tiling,
            code,
            isa,
            workers: workers.max(1),
            choices,
            may_stream: written > caches.second,
            streams: streams != choices.flips_streaming,
            prefetches: prefetches != choices.flips_prefetching,
            aligned_output,
        })
    }

    pub fn workers(&self) -> usize {
        self.workers
    }

    fn fits_stack(&self) -> bool {
        self.workers == 1 && self.code.bytes <= STACK_BYTES
    }

    pub fn workspace_bytes(&self) -> usize {
        if self.fits_stack() { 0 } else { self.workers * self.code.bytes }
    }

    /// Says how the nest runs.
    pub fn describe(&self) -> String {
        let Tiling { along, across, orientation, is_transposed, .. } = &self.tiling;
        let what = match orientation {
            Orientation::Elementwise => "one pass".to_owned(),
            _ => {
                let axes = if *orientation == Orientation::RowsAlong { "kept" } else { "reduced" };
                let passes = self.code.passes;
                let plural = if passes == 1 { "" } else { "es" };
                format!("{passes} pass{plural} over each row, with vectors along the {axes} axes,")
            }
        };
        let transposed = if *is_transposed { "transposed " } else { "" };
        let (lines, width, isa) = (across.step, along.step, self.isa);
        let (memory, threads) = (self.memory_choices(), count_threads(self.workers));
        format!("{what} in {transposed}tiles of {lines}x{width}{memory}, {isa}, {threads}")
    }
}

/// The cost of a nest, as the bytes that simple operations would process in the same time.
fn work(nest: &Nest) -> usize {
    let program = nest.program();
    let cost = |(value, instruction): (usize, &Instruction)| {
        let weight = match instruction {
            Instruction::Constant(..) | Instruction::Scalar(_) => 0,
            Instruction::Unary(operator, _) if operator.is_cheap() => 1,
            Instruction::Binary(operator, ..)
                if operator.is_cheap() || *operator == BinaryOp::Div =>
            {
                1
            }
            Instruction::Load(_) => 2,
            Instruction::Unary(..) | Instruction::Binary(..) | Instruction::Gather { .. } => 8,
            _ => 1,
        };
        weight * program.dtype(value).size()
    };
    let per_point: usize = program.instructions().iter().enumerate().map(cost).sum();
    (nest.kept_size() * nest.reduced_size()).saturating_mul(per_point.max(1))
}
