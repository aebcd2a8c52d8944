//! Contractions of any shape, block by block.
//!
//! A *unit* is one block of rows, one of columns and one index of the batch, or several if their
//! matrices are interleaved in the output. Units are numbered with the rows fastest, and each worker
//! takes a range of them, or else a range of the depth.

mod finish;
mod scratch;
mod strategy;
mod thresholds;
mod window;
mod worker;

pub(super) use strategy::orient;

use super::axes::{Axis, LEFT, OUTPUT, RIGHT};
use super::budget::Budget;
use super::problem::{Operands, Problem};
use crate::Threads;
use crate::simd::CACHE_LINE;
use crate::threads::share;
use scratch::Layout;
use strategy::{Left, Right, Strategy};
use worker::Worker;

/// Intel's processors foresee rows from this length on, and are only held up by requests for them.
const FORESEEN_BYTES: usize = 1 << 10;

/// With no more panels of rows than this, kernels read the columns of the right factor almost as
/// dot products read rows.
const STREAMING_PANELS: usize = 2;

/// A block is prefetched only if the cache's budget has this many bytes for each of its lines.
const NEAR_BYTES_PER_LINE: usize = 40;

/// A plan for any problem.
#[derive(Debug)]
pub(super) struct Blocked {
    pub problem: Problem,
    strategy: Strategy,
    layout: Layout,
    worker_bytes: usize,
    /// How many blocks the rows, the columns and the depth have.
    blocks: [usize; 3],
    units: usize,
    /// Whether an output that is aligned and not added to is written past the cache.
    may_stream: bool,
    /// Whether the output is too large to be in the cache when a tile comes to write it.
    fetches_output: bool,
    /// Whether the packed block of the right factor lies too far off to be read unannounced.
    fetches_right: bool,
    /// Whether dot products ask for the rows to come, which the processor would not foresee.
    fetches_rows: bool,
    /// Whether the next blocks are prefetched, if a variation has changed that.
    varied_prefetching: Option<bool>,
}

impl Blocked {
    /// Plans an [oriented](orient) problem.
    pub fn new(mut problem: Problem, budget: &Budget, threads: usize) -> Self {
        let strategy = Strategy::choose(&mut problem, budget, threads);
        let [rows, columns, depth] = problem.dimensions();
        let bytes = |len: usize| (len * problem.batch.len()).saturating_mul(problem.kernels.size);
        let line_bytes = problem.depth.block_len() * problem.kernels.size;
        let is_foreseen = budget.suits_intel && line_bytes >= FORESEEN_BYTES;
        let possible = [(LEFT, rows), (RIGHT, columns)].map(|(factor, kept)| {
            let count = strategy.windows[factor].line_count();
            let pays = bytes(kept * depth) > 2 * budget.near_bytes
                && count <= budget.near_bytes / NEAR_BYTES_PER_LINE;
            let is_foreseen = factor == LEFT
                && matches!(strategy.left, Left::InPlace(_))
                && bytes(kept * depth) <= budget.foreseen_bytes;
            if pays && !is_foreseen && !strategy.uses_dots { count } else { 0 }
        });
        let right_streams = strategy.right == Right::InPlace(problem.kernels.size as isize)
            && rows <= STREAMING_PANELS * problem.kernels.rows()
            && problem.columns.blocks() > 1;
        let usual = if is_foreseen && right_streams { [possible[LEFT], 0] } else { possible };
        let lines = match budget.choices.flips_prefetching {
            false => usual,
            true if usual == possible => [0; 2],
            true => possible,
        };
        let layout = Layout::new(&problem, &strategy, lines, budget.len / 2);
        let blocks = [&problem.rows, &problem.columns, &problem.depth].map(|group| group.blocks());
        let is_written_once = !strategy.is_staged && blocks[2] == 1;
        let right_bytes = problem.columns.block_len() * line_bytes;
        Self {
            fetches_right: budget.suits_intel
                && !matches!(strategy.right, Right::InPlace(_))
                && right_bytes > budget.near_bytes,
            fetches_rows: !is_foreseen && bytes(rows * depth) > budget.foreseen_bytes,
            varied_prefetching: (lines != usual).then_some(lines != [0; 2]),
            // Only x86-64's kernels have non-temporal stores.
            may_stream: cfg!(target_arch = "x86_64")
                && is_written_once
                && bytes(rows * columns) > 4 * budget.far_bytes
                && has_whole_lines(&problem),
            fetches_output: !strategy.is_staged && bytes(rows * columns) > budget.far_bytes,
            units: problem.batch.blocks() * blocks[0] * blocks[1],
            worker_bytes: layout.bytes(),
            problem,
            strategy,
            layout,
            blocks,
        }
    }

    pub fn workers(&self) -> usize {
        self.strategy.workers
    }

    /// How many parts of each sum are added one after another.
    pub fn depth_blocks(&self) -> usize {
        self.blocks[2]
    }

    /// How many products of blocks there are.
    pub fn steps(&self) -> usize {
        self.units.saturating_mul(self.depth_blocks() * self.problem.batch.block_len())
    }

    /// Whether the left factor is packed with no transposition.
    pub fn copies_left(&self) -> bool {
        self.strategy.left == Left::Copied
    }

    /// Whether micro-kernels read the left factor where it is, several depths side by side.
    pub fn reads_left_across_depths(&self) -> bool {
        matches!(self.strategy.left, Left::InPlace(_)) && !self.strategy.uses_dots
    }

    pub fn workspace_bytes(&self) -> usize {
        self.workers() * self.worker_bytes
    }

    /// The block sizes by their names in BLIS, and the factors that are packed.
    pub fn name(&self) -> String {
        let Problem { rows, columns, depth, .. } = &self.problem;
        let [mc, nc, kc] = [rows, columns, depth].map(|group| group.block_len());
        let packed = match (self.strategy.left, self.strategy.right) {
            _ if self.strategy.uses_dots => "dot products",
            (Left::InPlace(_), Right::InPlace(_)) => "unpacked",
            (Left::InPlace(_), _) => "B packed",
            (_, Right::InPlace(_)) => "A packed",
            _ => "packed",
        };
        format!("{packed}, mc {mc}, nc {nc}, kc {kc}{}", self.prefetching())
    }

    /// Says how blocks are multiplied.
    pub fn method(&self) -> String {
        let Strategy { left, right, uses_dots, is_staged, splits_depth, .. } = self.strategy;
        let Problem { rows, columns, depth, .. } = &self.problem;
        let [rows, columns, depth] = [rows, columns, depth].map(|group| group.block_len());
        let left = match left {
            Left::InPlace(_) => "read in place",
            Left::Copied => "packed",
            Left::TransposedFromDepth(_) => "transposed along the depth",
            Left::TransposedFromRows => "transposed along the rows",
        };
        let right = match right {
            Right::InPlace(_) => "read in place",
            Right::Columns => "packed by columns",
            Right::Interleaved => "packed in panels",
        };
        let factors = match uses_dots {
            true => "dot products".to_owned(),
            false if left == right => format!("both factors {left}"),
            false => format!("one factor {left} and the other {right}"),
        };
        let sums = match (splits_depth, is_staged) {
            (true, _) => ", sums split between threads",
            (false, true) if self.problem.batch.block_len() > 1 => ", sums staged and transposed",
            (false, true) => ", sums staged",
            (false, false) if self.may_stream => ", streaming stores if aligned",
            (false, false) => "",
        };
        format!("blocks of {rows}x{columns}x{depth}, {factors}{sums}{}", self.prefetching())
    }

    fn prefetching(&self) -> &'static str {
        match self.varied_prefetching {
            None => "",
            Some(true) => ", prefetching",
            Some(false) => ", no prefetching",
        }
    }

    /// # Safety
    ///
    /// `operands` and `workspace` come from a launch that meets its terms.
    pub unsafe fn run(&self, operands: &Operands, workspace: usize, threads: &Threads) {
        let (workers, depth_blocks) = (self.workers(), self.blocks[2]);
        threads.run(workers, &|index| {
            let (units, depths) = match self.strategy.splits_depth {
                true => (0..self.units, share(depth_blocks, workers, index)),
                false => (share(self.units, workers, index), 0..depth_blocks),
            };
            // SAFETY: each worker has its own scratch memory, and writes only its own units of the
            // output, or none.
            unsafe {
                Worker::new(self, operands, workspace + index * self.worker_bytes)
                    .run(units, depths)
            }
        });
        if self.strategy.splits_depth {
            // SAFETY: the workers have finished, and have left their sums in their scratch memory.
            unsafe { Worker::new(self, operands, workspace).finish_split() }
        }
    }
}

/// Whether non-temporal stores would fill whole cache lines of an aligned output.
///
/// With AVX-512 its runs may end halfway through a line, if the next column or the next run of rows
/// supplies the other half before the write-combining buffer is flushed.
fn has_whole_lines(problem: &Problem) -> bool {
    let Some(first) = problem.rows.axes.first() else { return false };
    let size = problem.kernels.size;
    let is_in_units = |unit: usize| {
        [first.tile, first.extent].iter().all(|len| (len * size).is_multiple_of(unit))
            && problem.kept_axes().skip(1).all(|axis| axis.strides[OUTPUT] % unit as isize == 0)
    };
    let continues =
        |axis: &Axis| axis.strides[OUTPUT] == (first.extent * size) as isize && axis.tile > 1;
    let pairs_halves = problem.kernels.vector_bytes() == CACHE_LINE
        && first.tile >= first.extent
        && [problem.columns.axes.first(), problem.rows.axes.get(1)]
            .into_iter()
            .flatten()
            .any(continues);
    first.strides[OUTPUT] == size as isize
        && (is_in_units(CACHE_LINE) || pairs_halves && is_in_units(CACHE_LINE / 2))
}
