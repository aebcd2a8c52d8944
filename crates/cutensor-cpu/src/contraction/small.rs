//! Products with a small left factor, which micro-kernels compute straight from the operands.
//!
//! Nothing is set up at run time, and one call of a kernel runs through many matrices of a batch or
//! many columns.

use std::ops::Range;

use super::axes::{Axis, LEFT, OUTPUT, RIGHT};
use super::budget::Budget;
use super::choices::PathChoice;
use super::conversion::Conversion;
use super::elements;
use super::kernels::{Kernels, Lines, MAX_VECTORS, REAL_COLUMNS, Repeat, Segment, Tile};
use super::problem::{Operands, Problem};
use crate::Threads;
use crate::threads::share;

/// What one block reads and writes stays within the first-level cache.
const BLOCK_BYTES: usize = 16 << 10;

/// A block of a batch is this much smaller. Only its first tiles read new memory, and the processor
/// stops fetching ahead if the others take long.
const BATCH_SHARE: usize = 3;

/// The most elements of a left factor that is gathered because its rows are not contiguous.
const MOST_GATHERED: usize = 128;

/// Matrices need no packing if the left one takes no more of the second-level cache's budget than
/// one part in this many, and the right one and the output no more than one in the next.
const CACHED_LEFT_SHARE: usize = 10;
const CACHED_RIGHT_SHARE: usize = 4;

/// A left matrix of one part in this many stays in the first-level cache while any number of columns
/// stream past.
const STREAMED_LEFT_SHARE: usize = 96;

/// A left matrix that so few tiles of columns read, with so short a sum, is read faster than the
/// blocked path builds its tables.
const THIN_TILES: usize = 2;
const THIN_DEPTH: usize = 32;

/// From this many bytes of products in each matrix, a batch that exceeds the caches gains from the
/// blocked path, which prefetches the next matrices while it multiplies.
const PREFETCHED_PRODUCT_BYTES: usize = 1 << 20;

/// Products are added one after another, so a longer sum would lose accuracy.
const MOST_DEPTH: usize = 2048;

/// A variation that asks for this path may have matrices this many times larger than usual.
const STRETCH: usize = 4;

/// The rows of one tile.
#[derive(Clone, Copy, Debug)]
struct Panel {
    /// Bytes from the first row, in the left factor and in the output.
    start: isize,
    vectors: usize,
    segments: [Segment; MAX_VECTORS],
}

/// A plan in which rows, columns and depth are one axis each.
#[derive(Debug)]
pub(super) struct Small {
    pub problem: Problem,
    pub workers: usize,
    panels: Vec<Panel>,
    column: Axis,
    depth: Axis,
    right_columns: [isize; REAL_COLUMNS],
    output_columns: [isize; REAL_COLUMNS],
    column_blocks: usize,
    blocks: usize,
    /// The offset of each element of a left factor that has to be gathered.
    gathered: Vec<isize>,
    worker_bytes: usize,
}

impl Small {
    /// Whether `problem` is of the kind that this path does best.
    pub fn suits(problem: &Problem, budget: &Budget) -> bool {
        let [rows, columns, depth] = problem.dimensions();
        let size = problem.kernels.size;
        let (row, step) = (problem.rows.first_strides(), problem.depth.first_strides());
        let left_bytes = (rows * depth).saturating_mul(size);
        let stretch = if budget.choices.path == PathChoice::Small { STRETCH } else { 1 };
        let cache_bytes = stretch * budget.near_bytes;
        let is_cached = left_bytes <= cache_bytes / CACHED_LEFT_SHARE
            && (columns * depth.max(rows)).saturating_mul(size) <= cache_bytes / CACHED_RIGHT_SHARE;
        let is_streamed = left_bytes <= cache_bytes / STREAMED_LEFT_SHARE
            && (depth <= 16 || step[RIGHT] == size as isize);
        let is_thin = left_bytes <= cache_bytes
            && depth <= stretch * THIN_DEPTH
            && columns <= stretch * THIN_TILES * problem.kernels.columns();
        let bytes_each = (rows * depth)
            .saturating_add(columns * depth)
            .saturating_add(rows * columns)
            .saturating_mul(size);
        let waits_for_memory = stretch == 1
            && (rows * columns * depth).saturating_mul(size) >= PREFETCHED_PRODUCT_BYTES
            && problem.batch.len() > 1
            && bytes_each.saturating_mul(problem.batch.len()) > budget.far_bytes;
        [&problem.rows, &problem.columns, &problem.depth].iter().all(|group| group.axes.len() <= 1)
            && problem.conversions.iter().all(Conversion::is_identity)
            && problem.can_write_directly()
            && depth <= MOST_DEPTH
            && row[OUTPUT] == size as isize
            && (row[LEFT] == size as isize || rows * depth <= MOST_GATHERED)
            && (is_cached && !waits_for_memory || is_streamed || is_thin)
    }

    /// Plans a problem that [suits](Self::suits).
    pub fn new(mut problem: Problem, budget: &Budget, threads: usize) -> Self {
        let [rows, columns, depth] = problem.dimensions();
        let size = problem.kernels.size;
        // Half of a wide vector is slower than the whole of a narrow one.
        problem.kernels = problem.kernels.narrowed(rows, problem.dtype);
        let kernels = problem.kernels;

        let block_len = BLOCK_BYTES.min(budget.near_bytes) / size;
        let matrices = block_len / (rows * depth + columns * (rows + depth));
        if let Some(axis) = problem.batch.axes.first_mut() {
            axis.tile = (matrices / BATCH_SHARE).clamp(1, axis.extent);
        }
        if let Some(axis) = problem.columns.axes.first_mut() {
            let fitting = (block_len / (rows + depth)).max(1).next_multiple_of(kernels.columns());
            axis.tile = if matrices > 0 { columns } else { fitting.min(columns) };
        }
        problem.batch.walk_along(OUTPUT);
        problem.columns.walk_along(OUTPUT);

        let column = problem.columns.axes.first().copied().unwrap_or(Axis::new(1, [0; 4]));
        let (row, step) = (problem.rows.first_strides()[LEFT], problem.depth.axes[0]);
        let gathered: Vec<_> = match row == size as isize {
            true => vec![],
            false => (0..rows * depth)
                .map(|at| (at % rows) as isize * row + (at / rows) as isize * step.strides[LEFT])
                .collect(),
        };
        let offsets = |tensor: usize| {
            std::array::from_fn(|index| column.strides[tensor].wrapping_mul(index as isize))
        };
        let blocks = problem.batch.blocks() * column.tiles();
        Self {
            workers: budget.workers(threads, problem.cycles()).min(blocks),
            panels: panels(kernels, rows),
            column,
            depth: step,
            right_columns: offsets(RIGHT),
            output_columns: offsets(OUTPUT),
            column_blocks: column.tiles(),
            blocks,
            worker_bytes: (gathered.len() * size * problem.batch.block_len()).next_multiple_of(64),
            gathered,
            problem,
        }
    }

    /// Whether the left factor is gathered element by element.
    pub fn gathers_left(&self) -> bool {
        !self.gathered.is_empty()
    }

    pub fn workspace_bytes(&self) -> usize {
        self.workers * self.worker_bytes
    }

    /// # Safety
    ///
    /// `operands` and `workspace` come from a launch that meets its terms.
    #[inline]
    pub unsafe fn run(&self, operands: &Operands, workspace: usize, threads: &Threads) {
        if self.workers == 1 {
            // SAFETY: the caller's terms.
            return unsafe { self.run_blocks(operands, 0..self.blocks, workspace) };
        }
        threads.run(self.workers, &|worker| {
            let blocks = share(self.blocks, self.workers, worker);
            // SAFETY: each worker has its own blocks of the output and its own scratch memory.
            unsafe { self.run_blocks(operands, blocks, workspace + worker * self.worker_bytes) }
        });
    }

    unsafe fn run_blocks(&self, operands: &Operands, blocks: Range<usize>, scratch: usize) {
        let Problem { kernels, batch, columns, .. } = &self.problem;
        for index in blocks {
            let matrices = batch.block(index / self.column_blocks);
            let part = columns.block(index % self.column_blocks);
            let at = |tensor| operands.at(tensor, matrices.offsets[tensor] + part.offsets[tensor]);
            let [left, right, _, output] = batch.first_strides();
            let mut tile = Tile {
                depth: self.depth.extent,
                left: at(LEFT),
                left_step: self.depth.strides[LEFT],
                left_mask: Segment::WHOLE,
                right: at(RIGHT),
                right_columns: self.right_columns.as_ptr(),
                right_step: self.depth.strides[RIGHT],
                output: at(OUTPUT),
                output_columns: self.output_columns.as_ptr(),
                segments: std::ptr::null(),
                update: &operands.update,
                lines: Lines::default(),
                repeat: Repeat { more: matrices.len - 1, left, right, output },
            };
            // SAFETY: the tile describes the block's matrices, and the scratch memory holds as
            // many gathered ones.
            unsafe {
                if !self.gathered.is_empty() {
                    self.gather(&mut tile, std::ptr::with_exposed_provenance_mut(scratch));
                }
                self.multiply(kernels, &mut tile, part.len);
            }
        }
    }

    /// Copies the left factors of `tile` to `scratch`, with contiguous rows, and points it there.
    unsafe fn gather(&self, tile: &mut Tile<'_>, scratch: *mut u8) {
        let size = self.problem.kernels.size;
        let matrix_bytes = self.gathered.len() * size;
        for matrix in 0..=tile.repeat.more {
            let from = tile.left.wrapping_offset(matrix as isize * tile.repeat.left);
            // SAFETY: the caller's terms.
            unsafe {
                elements::gather(size, from, &self.gathered, 1, scratch.add(matrix * matrix_bytes))
            };
        }
        tile.left = scratch;
        tile.left_step = (matrix_bytes / tile.depth) as isize;
        tile.repeat.left = matrix_bytes as isize;
    }

    /// Covers every row of `columns` columns, from where `tile` points.
    #[inline]
    unsafe fn multiply(&self, kernels: &Kernels, tile: &mut Tile<'_>, mut columns: usize) {
        let (left, mut right, mut output) = (tile.left, tile.right, tile.output);
        let (is_batch, [_, right_step, _, output_step]) =
            (tile.repeat.more > 0, self.column.strides);
        while columns > 0 {
            // A last, narrow tile could not keep the multipliers busy.
            let evenly = || columns.div_ceil(columns.div_ceil(kernels.columns()));
            let width = if columns < 3 * kernels.columns() { evenly() } else { kernels.columns() };
            let mut done = width;
            if !is_batch {
                let tiles = if columns < 2 * width { 1 } else { columns / width };
                let across = |step: isize| step.wrapping_mul(width as isize);
                tile.repeat = Repeat {
                    more: tiles - 1,
                    left: 0,
                    right: across(right_step),
                    output: across(output_step),
                };
                done *= tiles;
            }
            for panel in &self.panels {
                tile.left = left.wrapping_offset(panel.start);
                tile.left_mask = panel.segments[panel.vectors - 1].mask;
                tile.right = right;
                tile.output = output.wrapping_offset(panel.start);
                tile.segments = panel.segments.as_ptr();
                // SAFETY: the caller's terms.
                unsafe { kernels.tile(panel.vectors, width)(tile) };
            }
            right = right.wrapping_offset(right_step.wrapping_mul(done as isize));
            output = output.wrapping_offset(output_step.wrapping_mul(done as isize));
            columns -= done;
        }
    }
}

fn panels(kernels: &Kernels, rows: usize) -> Vec<Panel> {
    let mut first = 0;
    let panel = |vectors: usize| {
        let segments = std::array::from_fn(|vector| {
            let count = rows.saturating_sub(first + vector * kernels.lanes).min(kernels.lanes);
            Segment::new((vector * kernels.vector_bytes()) as isize, kernels.mask(0, count), true)
        });
        let start = (first * kernels.size) as isize;
        first += vectors * kernels.lanes;
        Panel { start, vectors, segments }
    };
    kernels.heights(rows.div_ceil(kernels.lanes)).map(panel).collect()
}
