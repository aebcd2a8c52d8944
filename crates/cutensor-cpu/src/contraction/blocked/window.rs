//! One block of a factor, seen in the order of that factor's memory.

use crate::contraction::axes::{Block, LEFT};
use crate::contraction::conversion::{Buffers, Conversion};
use crate::contraction::problem::Problem;
use crate::kernels::copy::copy_strided;
use crate::simd::CACHE_LINE;

#[derive(Clone, Copy, Debug)]
struct Side {
    is_depth: bool,
    /// In its group.
    position: usize,
    /// Of a whole block, and of one that is cut short.
    extents: [usize; 2],
    stride: isize,
    /// In elements of a converted block.
    dense_stride: usize,
}

/// The axes along which a block moves in a factor, the nearest in memory last.
#[derive(Clone, Debug)]
pub(super) struct Window {
    sides: Vec<Side>,
    /// Bytes in an element of the factor.
    size: usize,
}

/// Where a block is converted to, and with what.
#[derive(Clone, Copy, Debug)]
pub(super) struct Converting<'a> {
    pub conversion: &'a Conversion,
    pub buffers: Buffers,
    /// Bytes in a converted element.
    pub size: usize,
    /// The factor's blocks of kept axes and of the depth.
    pub blocks: [&'a Block; 2],
}

impl Window {
    /// Looks at the tiled `problem`. If `factor` has to be converted, its viewed strides become
    /// those of a dense block.
    pub fn new(problem: &mut Problem, factor: usize) -> Self {
        let kept = if factor == LEFT { &mut problem.rows } else { &mut problem.columns };
        let mut axes: Vec<_> = [(false, kept), (true, &mut problem.depth)]
            .into_iter()
            .flat_map(|(is_depth, group)| {
                group
                    .axes
                    .iter_mut()
                    .enumerate()
                    .map(move |(position, axis)| (is_depth, position, axis))
            })
            .filter(|(.., axis)| axis.tile > 1 && axis.strides[factor] != 0)
            .collect();
        axes.sort_by_key(|(.., axis)| axis.distance(factor));
        let (mut sides, mut dense_stride) = (Vec::with_capacity(axes.len()), 1);
        for (is_depth, position, axis) in axes {
            if !problem.conversions[factor].is_identity() {
                axis.viewed[factor] = (dense_stride * problem.kernels.size) as isize;
            }
            let extents = [false, true].map(|is_cut| axis.tile_extent(is_cut));
            sides.push(Side {
                is_depth,
                position,
                extents,
                stride: axis.strides[factor],
                dense_stride,
            });
            dense_stride *= axis.tile;
        }
        sides.reverse();
        Self { sides, size: problem.sizes[factor] }
    }

    /// The distinct elements of a whole block.
    pub fn len(&self) -> usize {
        self.sides.iter().map(|side| side.extents[0]).product()
    }

    /// The sides that separate contiguous runs, and the bytes of a run.
    fn runs(&self) -> (&[Side], usize) {
        let (mut sides, mut bytes) = (&self.sides[..], self.size);
        while let [outer @ .., side] = sides
            && (0..=bytes.max(CACHE_LINE) as isize).contains(&side.stride)
        {
            bytes += (side.extents[0] - 1) * side.stride as usize;
            sides = outer;
        }
        (sides, bytes)
    }

    /// The most offsets that [`list_lines`](Self::list_lines) writes.
    pub fn line_count(&self) -> usize {
        let (sides, bytes) = self.runs();
        let runs: usize = sides.iter().map(|side| side.extents[0]).product();
        runs * (bytes.div_ceil(CACHE_LINE) + 1)
    }

    /// Writes an offset within each cache line of a whole block, and returns how many.
    pub fn list_lines(&self, is_aligned: bool, table: &mut [isize]) -> usize {
        let (sides, bytes) = self.runs();
        let starts_lines = |side: &Side| side.stride % CACHE_LINE as isize == 0;
        let is_whole =
            is_aligned && bytes.is_multiple_of(CACHE_LINE) && sides.iter().all(starts_lines);
        let mut len = bytes.div_ceil(CACHE_LINE) + usize::from(!is_whole);
        for (line, offset) in table[..len].iter_mut().enumerate() {
            *offset = (line * CACHE_LINE).min(bytes - 1) as isize;
        }
        for side in sides.iter().rev() {
            for index in len..len * side.extents[0] {
                table[index] = table[index - len] + side.stride;
            }
            len *= side.extents[0];
        }
        len
    }

    /// Converts the block at `from` into the dense block at `to`.
    ///
    /// # Safety
    ///
    /// `from` is the first element of the blocks named, `to` has room for [`len`](Self::len)
    /// converted elements, and the buffers are the caller's to use.
    pub unsafe fn convert(&self, job: &Converting<'_>, from: *const u8, to: *mut u8) {
        // SAFETY: the caller's terms.
        unsafe { self.convert_sides(&self.sides, job, from, to) }
    }

    unsafe fn convert_sides(
        &self,
        sides: &[Side],
        job: &Converting<'_>,
        from: *const u8,
        to: *mut u8,
    ) {
        let extent = |side: &Side| {
            side.extents[usize::from(job.blocks[usize::from(side.is_depth)].is_cut(side.position))]
        };
        // Sides that continue each other, in the source and in the copy, make one row.
        let (stride, mut len) = (sides.last().map_or(0, |side| side.stride), 1);
        let is_row = sides.iter().rev().all(|side| {
            let continues =
                side.dense_stride == len && side.stride == stride.wrapping_mul(len as isize);
            len *= extent(side);
            continues
        });
        // SAFETY: every address is that of an element of the block or of its copy.
        unsafe {
            if let (false, [side, inner @ ..]) = (is_row, sides) {
                for index in 0..extent(side) {
                    let from = from.offset(index as isize * side.stride);
                    self.convert_sides(
                        inner,
                        job,
                        from,
                        to.add(index * side.dense_stride * job.size),
                    );
                }
                return;
            }
            for start in (0..len).step_by(job.buffers.len) {
                let count = job.buffers.len.min(len - start);
                let mut from = from.offset(start as isize * stride);
                if stride != self.size as isize {
                    let steps = (stride, self.size as isize);
                    copy_strided(self.size, (from.cast_mut(), job.buffers.raw()), steps, count, 0);
                    from = job.buffers.raw();
                }
                job.conversion.run(from, to.add(start * job.size), count, job.buffers);
            }
        }
    }
}
