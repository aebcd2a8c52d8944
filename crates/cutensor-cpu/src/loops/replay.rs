//! Runs the kernel calls of one tile again for the tiles that follow it in a line.
//!
//! Interpreting an operation reads several scattered cache lines. While operands stream through L1
//! those miss, and the misses cost as much time as the tile's own memory traffic.

use std::ops::Range;

use super::code::{Action, Op};
use super::machine::Machine;
use super::tiling::{Orientation, Tile, Tiling};
use super::transfer::Pattern;
use crate::kernels::{Block, Kernel};

/// A line with fewer tiles than this does not repay recording one.
const LEAST_TILES: usize = 3;

/// A kernel and its arguments.
pub struct Call {
    kernel: Kernel,
    block: Block,
    /// Bytes from one tile to the next, in the target and in each source.
    steps: [usize; 4],
}

/// Whether the tiles of a line differ only in where `ops` find their tensors.
pub fn is_replayable(ops: &[Op], tiling: &Tiling) -> bool {
    let length = tiling.along.period;
    let has_stride = |pattern: &Pattern, stride: usize| {
        pattern.along[0].stride == stride as isize && pattern.along[0].extent == length
    };
    let suits = |op: &Op| match &op.action {
        Action::Load { pattern, recurs: true, .. } => has_stride(pattern, 0),
        Action::Load { pattern, .. } => has_stride(pattern, op.size),
        Action::Store { pattern, rows, .. } => rows.is_none() && has_stride(pattern, op.size),
        Action::Compute { .. } => true,
        Action::Constant(_) | Action::Scalar(..) => true,
        Action::Gather { .. } | Action::Counter { .. } | Action::Spread(_) | Action::Fold(_) => {
            false
        }
    };
    tiling.orientation == Orientation::Elementwise
        && tiling.across.step == 1
        && tiling.along.count >= LEAST_TILES
        && !Tile::line(tiling.along.span(0, 0)).is_flat()
        && ops.iter().all(suits)
}

impl Machine<'_> {
    /// Runs `ops`, which have just run on `tile`, on the next `count` tiles of its line. Those are as
    /// wide. If it returns false it has done nothing.
    pub fn replay(self, ops: Range<usize>, tile: Tile, count: usize) -> bool {
        let Some(calls) = self.record(ops, tile) else { return false };
        for _ in 0..count {
            // SAFETY: `record` has written the calls, and nothing else uses their memory.
            for Call { kernel, block, steps } in unsafe { &mut *calls } {
                let Block { target, sources: [x, y, z], .. } = block;
                for (slot, &mut step) in [target, x, y, z].into_iter().zip(steps) {
                    slot.start = slot.start.wrapping_add(step);
                }
                // SAFETY: it is the call that the machine would make for this tile.
                unsafe { kernel(block) };
            }
        }
        true
    }

    /// Lists the kernel calls that `ops` have made for `tile`, if they have done nothing else.
    fn record(self, ops: Range<usize>, tile: Tile) -> Option<*mut [Call]> {
        let code = self.job.code;
        let (calls, mut count) = (self.memory.wrapping_add(code.calls?).cast::<Call>(), 0);
        let memory = self.memory..self.memory.wrapping_add(code.bytes);
        for op in &code.ops[ops] {
            let (kernel, block) = match &op.action {
                Action::Load { is_exposed: true, .. } if self.job.is_in_place => return None,
                Action::Compute { skipped: Some(test), .. } if self.passes(op.sources[1], test) => {
                    continue;
                }
                Action::Compute { kernel, store, .. } => (*kernel, self.block(op, *store, tile)),
                Action::Store { output, pattern, .. } => {
                    let value = self.slot(op.sources[0]);
                    let place = pattern.in_place(self.output(*output, pattern), tile)?;
                    if value.mask == 0 {
                        return None;
                    } else if value.start == place.start {
                        continue;
                    }
                    let copy = pattern.movers.copy;
                    let kernel = if self.job.streams { pattern.movers.stream } else { copy };
                    (kernel, Block::of(place, value, tile.along.len * op.size, 1))
                }
                _ => continue,
            };
            let step = |start: *mut u8, op: &Op| {
                if memory.contains(&start) { 0 } else { tile.along.len * op.size }
            };
            let source = |at: usize| step(block.sources[at].start, &code.ops[op.sources[at]]);
            let steps = [step(block.target.start, op), source(0), source(1), source(2)];
            // SAFETY: the code has room for a call for each of its operations on tiles.
            unsafe { calls.add(count).write(Call { kernel, block, steps }) };
            count += 1;
        }
        Some(std::ptr::slice_from_raw_parts_mut(calls, count))
    }
}
