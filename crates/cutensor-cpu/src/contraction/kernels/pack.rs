//! Copies a block of the left factor from its strides into panels of whole vectors.

use super::Segment;
use crate::simd::{self, MAX_LANES, Vector};

/// Where one vector of rows goes, in bytes.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(in super::super) struct Slot {
    /// From the start of the panels, at depth zero.
    pub start: usize,
    /// From one depth to the next.
    pub step: usize,
}

/// The direction in which the source is contiguous.
#[derive(Clone, Copy, Debug)]
pub(in super::super) enum Grain<'a> {
    /// Along the lanes, within each of these segments.
    Lanes(&'a [Segment]),
    /// Along `count` depths that lie `spacing` apart.
    Depth { spacing: usize, count: usize },
    /// Along `count` vectors that lie evenly spaced over the block.
    Rows { count: usize },
}

/// A block to pack. Offsets are in bytes.
#[derive(Clone, Copy, Debug)]
pub(in super::super) struct Pack<'a> {
    pub source: *const u8,
    /// An offset for each lane of each vector. Spare lanes repeat some row.
    pub rows: &'a [isize],
    pub depths: &'a [isize],
    pub grain: Grain<'a>,
    pub panels: *mut u8,
    pub slots: &'a [Slot],
}

impl Pack<'_> {
    #[inline(always)]
    fn destination(&self, slot: Slot, depth: usize) -> *mut u8 {
        self.panels.wrapping_add(slot.start + depth * slot.step)
    }
}

/// Packs elements that have `WIDTH` lanes.
///
/// # Safety
///
/// The processor has `V`'s instructions, the source has the grain stated, and every element that
/// `block` describes is valid.
#[inline(always)]
pub(super) unsafe fn pack<V: Vector, const WIDTH: usize>(block: &Pack<'_>) {
    let side = V::LANES / WIDTH;
    // SAFETY: the caller's terms.
    unsafe {
        match block.grain {
            Grain::Lanes(segments) => copy::<V>(block, segments),
            Grain::Depth { spacing, count } => {
                for (rows, &slot) in block.rows.chunks_exact(side).zip(block.slots) {
                    for outer in (0..block.depths.len()).step_by(spacing * count) {
                        for inner in outer..outer + spacing {
                            for first in (0..count).step_by(side) {
                                let (depth, taken) = (inner + first * spacing, count - first);
                                let from = block.source.wrapping_offset(block.depths[depth]);
                                let square = transposed::<V, WIDTH>(from, rows, taken);
                                unrolled!(wide index < V::LANES / WIDTH, {
                                    if index < taken {
                                        let depth = depth + index * spacing;
                                        square[index].store(block.destination(slot, depth));
                                    }
                                });
                            }
                        }
                    }
                }
            }
            Grain::Rows { count } => {
                let spacing = block.slots.len() / count;
                for inner in 0..spacing {
                    for first in (0..count).step_by(side) {
                        let (vector, taken) = (inner + first * spacing, count - first);
                        let rows = &block.rows[vector * side..][..side];
                        for (depth, &offset) in block.depths.iter().enumerate() {
                            let from = block.source.wrapping_offset(offset);
                            let square = transposed::<V, WIDTH>(from, rows, taken);
                            unrolled!(wide index < V::LANES / WIDTH, {
                                if index < taken {
                                    let slot = *block.slots.get_unchecked(vector + index * spacing);
                                    square[index].store(block.destination(slot, depth));
                                }
                            });
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn copy<V: Vector>(block: &Pack<'_>, segments: &[Segment]) {
    // Each look at the tables serves this many depths. The last is repeated to fill a group.
    const GROUP: usize = 4;
    for first in (0..block.depths.len()).step_by(GROUP) {
        let (mut depths, mut sources) = ([0; GROUP], [block.source; GROUP]);
        unrolled!(index < GROUP, {
            depths[index] = (first + index).min(block.depths.len() - 1);
            sources[index] = block.source.wrapping_offset(block.depths[depths[index]]);
        });
        let mut segments = segments.iter();
        for &slot in block.slots {
            // SAFETY: the terms of `pack`. Lanes outside a segment are masked off.
            unsafe {
                let mut vectors = [V::zero(); GROUP];
                for segment in segments.by_ref() {
                    let mask = V::mask(segment.mask);
                    unrolled!(index < GROUP, {
                        let from = sources[index].wrapping_offset(segment.offset);
                        vectors[index] = vectors[index].load_masked(from, mask);
                    });
                    if segment.is_last() {
                        break;
                    }
                }
                unrolled!(index < GROUP, {
                    vectors[index].store(block.destination(slot, depths[index]));
                });
            }
        }
    }
}

/// Reads up to `count` elements from each row. Vector `i` of the result has the `i`th of each.
#[inline(always)]
pub(super) unsafe fn transposed<V: Vector, const WIDTH: usize>(
    from: *const u8,
    rows: &[isize],
    count: usize,
) -> [V; MAX_LANES] {
    let side = V::LANES / WIDTH;
    // SAFETY: the terms of `pack`. Elements beyond `count` are masked off.
    unsafe {
        let mask = V::mask((1 << (count.min(side) * WIDTH)) - 1);
        let mut square = [V::zero(); MAX_LANES];
        unrolled!(wide row < V::LANES / WIDTH, {
            square[row] = V::zero().load_masked(from.wrapping_offset(rows[row]), mask);
        });
        simd::transposed::<V, [V::Real; WIDTH], MAX_LANES>(square)
    }
}
