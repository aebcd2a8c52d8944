//! Batches of matrices so small that whole ones fit a vector or two.
//!
//! Each step of the sum shuffles the two factors so that every lane has the pair of elements that
//! its element of the output needs. Any layout of a matrix therefore runs at the same speed.

use std::mem::MaybeUninit;
use std::ops::Range;

use cutensor_core::DType;

use super::axes::{ADDEND, Group, LEFT, OUTPUT, Offsets, RIGHT};
use super::budget::Budget;
use super::conversion::Conversion;
use super::kernels::{Indices, SHUFFLED_BYTES, Shuffle, Shuffled, shuffle_kernel};
use super::problem::{Operands, Problem};
use crate::Threads;
use crate::kernels::copy::{finish_streaming, movers};
use crate::kernels::{Block, Kernel, Slot};
use crate::simd::CACHE_LINE;
use crate::threads::share;

/// The output of one block of the batch. Streaming so little at a time overlaps with the reading.
const BLOCK_BYTES: usize = 2048;

#[repr(align(64))]
struct Stage(MaybeUninit<[u8; BLOCK_BYTES]>);

#[derive(Debug)]
pub(super) struct Tiny {
    pub problem: Problem,
    pub workers: usize,
    kernel: Shuffle,
    /// For each step of the sum, the lanes of each factor that the output's lanes take.
    indices: Vec<[Indices; 2]>,
    /// The lanes that each tensor has, by the number of matrices in the vectors, less one.
    masks: Vec<[u32; 4]>,
    /// Copies past the cache, if the output is large.
    stream: Option<Kernel>,
}

/// The offsets of all the elements of `group`.
fn elements(group: &Group) -> Vec<Offsets> {
    group.axes.iter().fold(vec![[0; 4]], |inner, axis| {
        let moved = |step| {
            let by = axis.strides.map(|stride| stride * step);
            inner.iter().map(move |&offsets| plus(offsets, by))
        };
        (0..axis.extent as isize).flat_map(moved).collect()
    })
}

fn plus(first: Offsets, second: Offsets) -> Offsets {
    std::array::from_fn(|tensor| first[tensor] + second[tensor])
}

impl Tiny {
    /// Plans `problem`, if it is of this kind.
    pub fn new(problem: &Problem, budget: &Budget, threads: usize) -> Option<Self> {
        let ([rows, columns, depth], size) = (problem.dimensions(), problem.kernels.size);
        let (lanes, steps) = (SHUFFLED_BYTES / size, problem.batch.axes.first()?.strides);
        let is_plain = matches!(problem.dtype, DType::F32 | DType::F64)
            && problem.conversions.iter().all(Conversion::is_identity)
            && problem.can_write_directly();
        if !is_plain || (rows * columns).max(depth) > lanes {
            return None;
        }
        let depths = elements(&problem.depth);
        let (of_rows, of_columns) = (elements(&problem.rows), elements(&problem.columns));
        let matrix = |index: usize| {
            let first = steps.map(|step| step.wrapping_mul(index as isize));
            let starts = of_rows.iter().map(move |&row| plus(first, row));
            starts.flat_map(|start| of_columns.iter().map(move |&column| plus(start, column)))
        };

        // Takes in one matrix after another, while all their elements are within the vectors.
        let mut indices = vec![[Indices::default(); 2]; depth];
        let (mut masks, mut mask) = (Vec::new(), [0u32; 4]);
        let lane = |offset: isize| usize::try_from(offset).ok().map(|bytes| bytes / size);
        let lanes_of = |offsets: Offsets| -> Option<[usize; 3]> {
            let within = |tensor| lane(offsets[tensor]).filter(|&lane| lane < lanes);
            Some([within(LEFT)?, within(RIGHT)?, within(OUTPUT)?])
        };
        for index in 0..problem.batch.axes[0].extent {
            let products =
                matrix(index).flat_map(|kept| depths.iter().map(move |&at| plus(kept, at)));
            let Some(products) = products.map(lanes_of).collect::<Option<Vec<_>>>() else { break };
            for (step, [left, right, output]) in (0..depth).cycle().zip(products) {
                indices[step][LEFT].set(output, left, size);
                indices[step][RIGHT].set(output, right, size);
                for (tensor, lane) in [(LEFT, left), (RIGHT, right), (OUTPUT, output)] {
                    mask[tensor] |= 1 << lane;
                }
            }
            masks.push(mask);
        }
        // One vector of each takes half the shuffles, so it is better if it holds as many matrices
        // for each of them.
        let is_narrow = |mask: &[u32; 4]| mask.iter().all(|bits| bits >> (lanes / 2) == 0);
        let narrow = masks.iter().take_while(|mask| is_narrow(mask)).count();
        if 2 * narrow >= masks.len() {
            masks.truncate(narrow);
        }
        let kernel = shuffle_kernel(problem.kernels.isa, size, !is_narrow(masks.last()?))?;

        let mut problem = problem.clone();
        let matrix_bytes = rows * columns * size;
        let has_no_gaps = steps[OUTPUT] == matrix_bytes as isize
            && masks[0][OUTPUT].trailing_ones() as usize == rows * columns;
        let streams = has_no_gaps && matrix_bytes * problem.batch.len() > 2 * budget.far_bytes;
        let mut tile = BLOCK_BYTES / (matrix_bytes * masks.len()) * masks.len();
        // Blocks are best whole cache lines, which streaming does not have to read.
        tile = (1..=tile).rev().find(|it| it * matrix_bytes % CACHE_LINE == 0).unwrap_or(tile);
        problem.batch.axes[0].tile = tile.min(problem.batch.axes[0].extent);
        problem.batch.walk_along(OUTPUT);
        Some(Self {
            workers: budget.workers(threads, problem.cycles()).min(problem.batch.blocks()),
            stream: movers(problem.kernels.isa, size).filter(|_| streams).map(|it| it.stream),
            problem,
            kernel,
            indices,
            masks,
        })
    }

    /// # Safety
    ///
    /// `operands` come from a launch that meets its terms.
    pub unsafe fn run(&self, operands: &Operands, threads: &Threads) {
        threads.run(self.workers, &|worker| {
            let blocks = share(self.problem.batch.blocks(), self.workers, worker);
            // SAFETY: each worker has its own blocks of the output.
            unsafe { self.run_blocks(operands, blocks) }
        });
    }

    unsafe fn run_blocks(&self, operands: &Operands, blocks: Range<usize>) {
        let (batch, mut stage) = (&self.problem.batch, Stage(MaybeUninit::uninit()));
        let (steps, stage) = (batch.first_strides(), stage.0.as_mut_ptr().cast::<u8>());
        // An output that is added to is in the cache by the time that it is written.
        let stream = self.stream.filter(|_| operands.update.addend != Some(0));
        for block in blocks.map(|index| batch.block(index)) {
            let at = |tensor| operands.at(tensor, block.offsets[tensor]);
            let job = Shuffled {
                factors: [at(LEFT), at(RIGHT)],
                addend: operands.update.addend.map(|_| at(ADDEND).cast_const()),
                output: if stream.is_some() { stage } else { at(OUTPUT) },
                steps,
                matrices: block.len,
                indices: &self.indices,
                masks: &self.masks,
                update: &operands.update,
            };
            // SAFETY: the masks select the elements of the block's matrices. An output that is
            // streamed has no gaps, so the kernel fills the bytes of the stage that are copied.
            unsafe {
                (self.kernel)(&job);
                if let Some(stream) = stream {
                    let (target, source) = (Slot::lines(at(OUTPUT), 0), Slot::lines(stage, 0));
                    stream(&Block::of(target, source, block.len * steps[OUTPUT] as usize, 1));
                }
            }
        }
        if stream.is_some() {
            finish_streaming();
        }
    }
}
