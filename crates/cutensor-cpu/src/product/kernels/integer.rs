//! Products of quantised codes on both sides, in integer dot products.
//!
//! Each lane is one row. The instructions want unsigned bytes on that side, so codes get an offset,
//! and a *correction* for each group of each column takes it away again. Without VNNI they can only
//! sum nibbles exactly, so a byte is two *planes*: its low nibble, and its high one with 16 times the
//! scale.

use cutensor_core::DType;

use super::{CHUNK, Code, Codes, IntegerKernels, IntegerTables, Job};
use crate::simd::{
    Bytes, Bytes256, Bytes512, CACHE_LINE, MAX_LANES, Vector, Widen, prefetch_nearest,
};

/// Dot products in a chunk.
const STEPS: usize = CHUNK / 4;

/// Vectors of rows in a panel.
const VECTORS: usize = 2;

macro_rules! kernels {
    ($name:literal, $isa:ident, $bytes:ty, [$($columns:literal),*]) => {{
        compiled_for!($isa, unsafe fn correct(job: &Job, tables: &IntegerTables) {
            // SAFETY: the caller's terms.
            unsafe { write_corrections::<$bytes>(job, tables) }
        });
        compiled_for!($isa, unsafe fn tile<const COLUMNS: usize>(tile: &Tile<'_>) {
            // SAFETY: the caller's terms.
            unsafe { multiply_panel::<$bytes, COLUMNS>(tile) }
        });
        compiled_for!($isa, unsafe fn multiply(job: &Job, tables: &IntegerTables) {
            // SAFETY: the caller's terms.
            unsafe {
                match (job.columns, job.codes.code) {
                    (1, Code::I8) => multiply_column::<$bytes, true>(job, tables),
                    (1, _) => multiply_column::<$bytes, false>(job, tables),
                    _ => multiply_columns::<$bytes>(job, tables, &[$(tile::<$columns>),*]),
                }
            }
        });
        let lanes = <<$bytes as Bytes>::Floats as Vector>::LANES;
        IntegerKernels { name: $name, lanes, correct, multiply }
    }};
}

pub(super) static VNNI: IntegerKernels = kernels!("VNNI", Vnni, Bytes512<true>, [1, 2, 3, 4, 5, 6]);
pub(super) static AVX512: IntegerKernels =
    kernels!("AVX-512", Avx512, Bytes512<false>, [1, 2, 3, 4, 5, 6]);
pub(super) static AVX2: IntegerKernels = kernels!("AVX2", Avx2, Bytes256, [1, 2, 3, 4]);

/// One plane of a group of rows, as the dot products take it.
#[derive(Clone, Copy)]
#[repr(C)]
struct Plane<B: Bytes> {
    codes: [B; STEPS],
    scales: B::Floats,
}

fn plane_count<B: Bytes>(code: Code) -> usize {
    1 + usize::from(code == Code::I8 && !B::TAKES_WHOLE_BYTES)
}

#[inline(always)]
unsafe fn write_corrections<B: Bytes>(job: &Job, tables: &IntegerTables) {
    let offset = match job.codes.code {
        Code::Nibbles { offset } => offset,
        _ if B::TAKES_WHOLE_BYTES => 128,
        _ => 8,
    };
    for group in 0..job.columns * job.codes.groups {
        // SAFETY: the terms of `IntegerKernels`.
        unsafe {
            // Unsigned bytes are summed by one instruction.
            let bytes = job.right.cast::<[u8; CHUNK]>().add(group).read();
            let raised: u32 = bytes.into_iter().map(|byte| u32::from(byte ^ 0x80)).sum();
            tables.corrections.add(group).write(offset * (128 * CHUNK as i32 - raised as i32));
        }
    }
}

/// Reads a group of the vector of rows from `first`. The plane that needs the correction comes first;
/// with one plane, the second means nothing.
#[inline(always)]
unsafe fn planes<B: Bytes, const IS_BYTES: bool>(
    codes: &Codes,
    first: isize,
    group: usize,
) -> [Plane<B>; 2] {
    let from = codes.start.wrapping_offset(first * codes.pitch + group as isize * codes.group_step);
    // SAFETY: the terms of `IntegerKernels`.
    unsafe {
        let (scales, front) =
            (scales::<B::Floats>(codes, first, group), B::load_rows(from, codes.pitch));
        let mut planes = [Plane { codes: [front[0]; STEPS], scales }; 2];
        if const { !IS_BYTES } {
            unrolled!(step < STEPS / 2, {
                [planes[0].codes[step], planes[0].codes[(step + STEPS / 2) % STEPS]] =
                    front[step].nibbles();
            });
            return planes;
        }
        let halves = [front, B::load_rows(from.add(CHUNK / 2), codes.pitch)];
        unrolled!(wide step < STEPS, {
            let unsigned = halves[step / 4][step % 4].xor(0x80);
            if const { B::TAKES_WHOLE_BYTES } {
                planes[0].codes[step] = unsigned;
            } else {
                [planes[1].codes[step], planes[0].codes[step]] = unsigned.nibbles();
            }
        });
        if const { !B::TAKES_WHOLE_BYTES } {
            planes[0].scales = scales.mul(B::Floats::splat([16f32].as_ptr().cast()));
        }
        planes
    }
}

/// The scale of one group in each row of a vector.
#[inline(always)]
unsafe fn scales<V: Widen>(codes: &Codes, first: isize, group: usize) -> V {
    let from =
        codes.scales.wrapping_offset(first * codes.scale_pitch + group as isize * codes.scale_step);
    // SAFETY: the terms of `IntegerKernels`.
    unsafe {
        match codes.scale_type {
            Some(DType::F16) => {
                V::load_f16(column::<V, u16>(from, codes.scale_pitch).as_ptr().cast())
            }
            Some(DType::F32) => V::load(column::<V, u32>(from, codes.scale_pitch).as_ptr().cast()),
            Some(_) => V::load_bf16(column::<V, u16>(from, codes.scale_pitch).as_ptr().cast()),
            None => V::splat([1f32].as_ptr().cast()),
        }
    }
}

#[inline(always)]
unsafe fn column<V: Widen, T: Copy + Default>(from: *const u8, pitch: isize) -> [T; MAX_LANES] {
    let mut lanes = [T::default(); MAX_LANES];
    // SAFETY: there is an element for each lane.
    unrolled!(wide row < V::LANES, { lanes[row] = unsafe { from.offset(row as isize * pitch).cast::<T>().read() } });
    lanes
}

/// Requests a share of the rows that are `ahead`, in the order of memory, as each group is read.
struct Lookahead {
    next: *const u8,
    lines: usize,
}

impl Lookahead {
    #[inline(always)]
    fn new(codes: &Codes, first: isize, lanes: usize) -> Self {
        let next =
            codes.start.wrapping_offset(first * codes.pitch).wrapping_offset(codes.ahead(lanes));
        // Rows that lie far apart have long runs, which the processor foresees.
        let bytes = codes.pitch.clamp(0, 2 * codes.depth() as isize) as usize * lanes;
        Self { next, lines: bytes.div_ceil(codes.groups * CACHE_LINE) }
    }

    #[inline(always)]
    fn advance(&mut self) {
        for _ in 0..self.lines {
            prefetch_nearest(self.next);
            self.next = self.next.wrapping_add(CACHE_LINE);
        }
    }
}

/// The first row of the vector that covers `row`. The last vector overlaps the one before.
fn vector_start(codes: &Codes, row: usize, lanes: usize) -> isize {
    (row as isize).min(codes.rows as isize - lanes as isize)
}

/// With one column, each plane is used once and never leaves the registers.
#[inline(always)]
unsafe fn multiply_column<B: Bytes, const IS_BYTES: bool>(job: &Job, tables: &IntegerTables) {
    let (codes, lanes) = (&{ job.codes }, B::Floats::LANES);
    for row in (0..codes.rows).step_by(lanes) {
        let first = vector_start(codes, row, lanes);
        let mut lookahead = Lookahead::new(codes, first, lanes);
        // SAFETY: the terms of `IntegerKernels`.
        unsafe {
            let mut total = B::Floats::zero();
            for group in 0..codes.groups {
                lookahead.advance();
                let (planes, right) =
                    (planes::<B, IS_BYTES>(codes, first, group), job.right.add(group * CHUNK));
                let scale = B::Floats::splat(tables.scales.add(group).cast());
                let corrections = [tables.corrections.add(group).read(), 0];
                unrolled!(plane < 1 + (IS_BYTES && !B::TAKES_WHOLE_BYTES) as usize, {
                    let correction = B::splat(corrections[plane..].as_ptr().cast());
                    let mut sum = B::begin(correction);
                    unrolled!(wide step < STEPS, {
                        sum = sum.dot(planes[plane].codes[step], B::splat(right.add(4 * step)));
                    });
                    total = sum.end(correction).mul_add(planes[plane].scales.mul(scale), total);
                });
            }
            total.store(job.sums.offset(first).cast());
        }
    }
}

/// The packed panel times the columns from `column`.
struct Tile<'a> {
    job: &'a Job,
    tables: &'a IntegerTables,
    /// The first row of each vector.
    firsts: [isize; VECTORS],
    column: usize,
}

#[inline(always)]
unsafe fn multiply_columns<B: Bytes>(
    job: &Job,
    tables: &IntegerTables,
    tiles: &[unsafe fn(&Tile<'_>)],
) {
    let (codes, lanes) = (&{ job.codes }, B::Floats::LANES);
    let (panel, count) = (tables.panel.cast::<[Plane<B>; VECTORS]>(), plane_count::<B>(codes.code));
    for row in (0..codes.rows).step_by(VECTORS * lanes) {
        let firsts = [row, row + lanes].map(|row| vector_start(codes, row, lanes));
        // SAFETY: the terms of `IntegerKernels`.
        unsafe {
            for (vector, &first) in firsts.iter().enumerate() {
                let mut lookahead = Lookahead::new(codes, first, lanes);
                for group in 0..codes.groups {
                    lookahead.advance();
                    let planes = match codes.code {
                        Code::I8 => planes::<B, true>(codes, first, group),
                        _ => planes::<B, false>(codes, first, group),
                    };
                    (*panel.add(group * count))[vector] = planes[0];
                    if count == 2 {
                        (*panel.add(group * count + 1))[vector] = planes[1];
                    }
                }
            }
            for column in (0..job.columns).step_by(tiles.len()) {
                tiles[tiles.len().min(job.columns - column) - 1](&Tile {
                    job,
                    tables,
                    firsts,
                    column,
                });
            }
        }
    }
}

#[inline(always)]
unsafe fn multiply_panel<B: Bytes, const COLUMNS: usize>(tile: &Tile<'_>) {
    let (Tile { job, tables, .. }, groups) = (tile, tile.job.codes.groups);
    let (count, first_entry) = (plane_count::<B>(job.codes.code), tile.column * groups);
    // SAFETY: the terms of `IntegerKernels`, and the panel has been packed.
    unsafe {
        let (mut panel, zero) =
            (tables.panel.cast::<[Plane<B>; VECTORS]>(), B::splat([0; 4].as_ptr()));
        let mut totals = [[B::Floats::zero(); VECTORS]; COLUMNS];
        for entry in first_entry..first_entry + groups {
            for plane in 0..if const { B::TAKES_WHOLE_BYTES } { 1 } else { count } {
                let correction = |column: usize| match plane {
                    0 => tables.corrections.add(entry + column * groups).cast_const(),
                    _ => std::ptr::from_ref(&0),
                };
                let mut sums = [[zero; VECTORS]; COLUMNS];
                unrolled!(column < COLUMNS, {
                    sums[column] = [B::begin(B::splat(correction(column).cast())); VECTORS]
                });
                unrolled!(wide step < STEPS, {
                    let left = [(*panel)[0].codes[step], (*panel)[1].codes[step]];
                    unrolled!(column < COLUMNS, {
                        let right = B::splat(job.right.add((entry + column * groups) * CHUNK + 4 * step));
                        unrolled!(vector < VECTORS, { sums[column][vector] = sums[column][vector].dot(left[vector], right) });
                    });
                });
                unrolled!(column < COLUMNS, {
                    let scale = B::Floats::splat(tables.scales.add(entry + column * groups).cast());
                    let correction = B::splat(correction(column).cast());
                    unrolled!(vector < VECTORS, {
                        let (sum, total) =
                            (sums[column][vector].end(correction), &mut totals[column][vector]);
                        *total = sum.mul_add((*panel)[vector].scales.mul(scale), *total);
                    });
                });
                panel = panel.add(1);
            }
        }
        unrolled!(column < COLUMNS, {
            let sums = job.sums.add((tile.column + column) * job.sums_pitch);
            unrolled!(vector < VECTORS, {
                totals[column][vector].store(sums.offset(tile.firsts[vector]).cast())
            });
        });
    }
}
