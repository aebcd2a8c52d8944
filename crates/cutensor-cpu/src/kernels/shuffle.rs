//! Moves elements that lie close together in any pattern: reversed, strided, repeated or in short runs.
//!
//! The pattern repeats from one *cell* to the next. A cell is moved in passes, each of which permutes
//! lanes of two vectors into a third. Masks keep every access to the elements themselves, since what
//! lies between them may belong to another thread. Only AVX-512 has such masks for all sizes.

use crate::Isa;

/// The most lanes in a vector. Bytes are widened to 16 bits, the narrowest that AVX-512 BW permutes.
const MOST_LANES: usize = 32;

/// Fills some lanes of one vector. Offsets are in bytes from the start of a cell.
#[derive(Clone, Debug)]
#[repr(C, align(64))]
struct Pass {
    /// For each lane of the target, its lane in the two sources. Each takes a lane's bits.
    indices: [u16; MOST_LANES],
    sources: [Window; 2],
    target: Window,
}

/// A vector in memory, and the lanes of it that are touched.
#[derive(Clone, Copy, Debug, Default)]
struct Window {
    offset: isize,
    mask: u32,
}

/// Evenly spaced things on both sides of a move.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86-64 has a kernel"))]
pub struct Repeats {
    pub count: usize,
    /// Bytes from each to the next, in the source and in the target.
    pub steps: (isize, isize),
}

/// Lines of cells.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86-64 has a kernel"))]
pub struct Cells {
    pub source: *const u8,
    pub target: *mut u8,
    pub cells: Repeats,
    pub lines: Repeats,
    /// As in a [`Slot`](super::Slot), for the source.
    pub ahead: isize,
}

/// How one cell is moved.
#[derive(Debug)]
pub struct Shuffle {
    passes: Vec<Pass>,
    kernel: unsafe fn(&[Pass], &Cells),
}

impl Shuffle {
    /// How many elements of `size` bytes a vector has.
    pub fn lanes(size: usize) -> usize {
        (64 / size).min(MOST_LANES)
    }

    /// Plans the moves of elements of `size` bytes from the first offset of each pair to the second.
    /// It is `None` if `isa` cannot shuffle, or would need more than `most_passes`.
    pub fn new(
        isa: Isa,
        size: usize,
        moves: &mut [(isize, isize)],
        most_passes: usize,
    ) -> Option<Self> {
        let kernel = kernel(isa, size)?;
        // Wider elements are several lanes of 32 bits.
        let (unit, reach) = (size.min(4), (Self::lanes(size) * size) as isize);
        let (parts, index_pitch) = (size / unit, unit.div_ceil(2));
        let lane = |offset: isize, window: &Window| (offset - window.offset) as usize / unit;
        let mask = |lane: usize| ((1 << parts) - 1) << lane;

        let mut passes = Vec::new();
        moves.sort_unstable_by_key(|&(_, to)| to);
        let mut rest = moves;
        while let Some(&(_, start)) = rest.first() {
            let (vector, later) =
                rest.split_at_mut(rest.partition_point(|&(_, to)| to < start + reach));
            rest = later;
            vector.sort_unstable();
            let mut pending = vector.iter().peekable();
            while pending.peek().is_some() {
                let target = Window { offset: start, mask: 0 };
                let mut pass = Pass { indices: [0; _], sources: Default::default(), target };
                for (side, source) in pass.sources.iter_mut().enumerate() {
                    source.offset = pending.peek().map_or(vector[0].0, |&&(from, _)| from);
                    while let Some(&(from, to)) = pending.next_if(|it| it.0 < source.offset + reach)
                    {
                        let (from, to) = (lane(from, source), lane(to, &pass.target));
                        source.mask |= mask(from);
                        pass.target.mask |= mask(to);
                        for part in 0..parts {
                            let index = side * Self::lanes(unit) + from + part;
                            pass.indices[(to + part) * index_pitch] = index as u16;
                        }
                    }
                }
                passes.push(pass);
            }
            if passes.len() > most_passes {
                return None;
            }
        }
        Some(Self { passes, kernel })
    }

    /// # Safety
    ///
    /// The planned elements of each cell are valid on both sides, and the sides are apart.
    #[inline]
    pub unsafe fn run(&self, cells: &Cells) {
        // SAFETY: as the caller promises, and the kernel was chosen for the processor.
        unsafe { (self.kernel)(&self.passes, cells) }
    }
}

fn kernel(isa: Isa, size: usize) -> Option<unsafe fn(&[Pass], &Cells)> {
    match (isa, size) {
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, 1) => Some(avx512::run::<1>),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, 2) => Some(avx512::run::<2>),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, _) => Some(avx512::run::<4>),
        _ => None,
    }
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;

    use super::{Cells, Pass};
    use crate::simd::{keep_rolled, prefetch};

    /// All passes go over so many cells before the next, which keeps those in the first cache.
    const CELLS_AT_ONCE: usize = 32;

    compiled_for!(
        Avx512,
        pub unsafe fn run<const LANE_BYTES: usize>(passes: &[Pass], job: &Cells) {
            let Cells { cells, lines, ahead, .. } = *job;
            for line in 0..lines.count as isize {
                for first in (0..cells.count).step_by(CELLS_AT_ONCE) {
                    let source = line * lines.steps.0 + first as isize * cells.steps.0;
                    let target = line * lines.steps.1 + first as isize * cells.steps.1;
                    for &Pass { ref indices, sources: [low, high], target: window } in passes {
                        let mut from = job.source.wrapping_offset(source);
                        let mut to = job.target.wrapping_offset(target + window.offset);
                        // SAFETY: the masks select the planned elements, and indices fill a vector.
                        unsafe {
                            let indices = indices.as_ptr().cast::<__m512i>().read();
                            for _ in 0..CELLS_AT_ONCE.min(cells.count - first) {
                                let [first, second] =
                                    [low.offset, high.offset].map(|it| from.wrapping_offset(it));
                                if ahead != 0 {
                                    prefetch(first.wrapping_offset(ahead));
                                    prefetch(second.wrapping_offset(ahead));
                                }
                                let sources = [(first, low.mask), (second, high.mask)];
                                permute::<LANE_BYTES>(sources, indices, to, window.mask);
                                from = from.wrapping_offset(cells.steps.0);
                                to = to.wrapping_offset(cells.steps.1);
                                keep_rolled();
                            }
                        }
                    }
                }
            }
        }
    );

    /// # Safety
    ///
    /// The processor has AVX-512, and the lanes that the masks select are valid.
    #[inline(always)]
    unsafe fn permute<const LANE_BYTES: usize>(
        [(low, low_mask), (high, high_mask)]: [(*const u8, u32); 2],
        indices: __m512i,
        to: *mut u8,
        mask: u32,
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            match LANE_BYTES {
                1 => {
                    let low = _mm512_cvtepu8_epi16(_mm256_maskz_loadu_epi8(low_mask, low.cast()));
                    let high =
                        _mm512_cvtepu8_epi16(_mm256_maskz_loadu_epi8(high_mask, high.cast()));
                    let lanes = _mm512_permutex2var_epi16(low, indices, high);
                    _mm256_mask_storeu_epi8(to.cast(), mask, _mm512_cvtepi16_epi8(lanes));
                }
                2 => {
                    let low = _mm512_maskz_loadu_epi16(low_mask, low.cast());
                    let high = _mm512_maskz_loadu_epi16(high_mask, high.cast());
                    let lanes = _mm512_permutex2var_epi16(low, indices, high);
                    _mm512_mask_storeu_epi16(to.cast(), mask, lanes);
                }
                _ => {
                    let low = _mm512_maskz_loadu_epi32(low_mask as u16, low.cast());
                    let high = match high_mask {
                        0 => low,
                        _ => _mm512_maskz_loadu_epi32(high_mask as u16, high.cast()),
                    };
                    let lanes = _mm512_permutex2var_epi32(low, indices, high);
                    _mm512_mask_storeu_epi32(to.cast(), mask as u16, lanes);
                }
            }
        }
    }
}
