//! Codes widened to `f32`: multiplied at once by a few columns, or written out for a GEMM.

use cutensor_core::DType;
use half::{bf16, f16};

use super::{CHUNK, Code, Codes, Job};
use crate::Isa;
use crate::simd::{MAX_LANES, Widen, baseline, prefetch_nearest};

/// The most columns that share one decoding of a row.
pub(in super::super) const MOST_COLUMNS: usize = 4;

/// The most rows that share each load of a column.
const MOST_ROWS: usize = 4;

// A `Code` as a constant of the kernels.
const BF16: u8 = 0;
const F16: u8 = 1;
const I8: u8 = 2;
const NIBBLES: u8 = 3;

/// # Safety
///
/// The processor has their instructions, and all that the arguments describe is valid.
#[derive(Clone, Copy, Debug)]
pub(in super::super) struct FloatKernels {
    /// By the number of columns, less one.
    dots: [unsafe fn(&Job, std::ops::Range<usize>); MOST_COLUMNS],
    /// Writes each row, times its scales, after the one before.
    pub decode: unsafe fn(&Codes, *mut f32),
}

macro_rules! kernels {
    ($isa:ident, $vector:ty, $code:expr) => {{
        compiled_for!(
            $isa,
            unsafe fn dots<const CODE: u8, const COLUMNS: usize>(
                job: &Job,
                rows: std::ops::Range<usize>,
            ) {
                // SAFETY: the caller's terms.
                unsafe { multiply::<$vector, CODE, COLUMNS>(job, rows) }
            }
        );
        compiled_for!(
            $isa,
            unsafe fn decode<const CODE: u8>(codes: &Codes, to: *mut f32) {
                // SAFETY: the caller's terms.
                unsafe { write_out::<$vector, CODE>(codes, to) }
            }
        );
        fn of<const CODE: u8>() -> FloatKernels {
            FloatKernels {
                dots: [dots::<CODE, 1>, dots::<CODE, 2>, dots::<CODE, 3>, dots::<CODE, 4>],
                decode: decode::<CODE>,
            }
        }
        match $code {
            Code::BF16 => of::<BF16>(),
            Code::F16 => of::<F16>(),
            Code::I8 => of::<I8>(),
            Code::Nibbles { .. } => of::<NIBBLES>(),
        }
    }};
}

impl FloatKernels {
    pub fn get(isa: Isa, code: Code) -> Self {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => kernels!(Avx512, std::arch::x86_64::__m512, code),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => kernels!(Avx2, std::arch::x86_64::__m256, code),
            _ => kernels!(Baseline, baseline::Single, code),
        }
    }

    /// # Safety
    ///
    /// See the type.
    pub unsafe fn multiply(&self, job: &Job) {
        let (rows, passes) = (job.codes.rows, job.columns.div_ceil(MOST_COLUMNS));
        // Further passes find a few rows still in the nearest cache.
        let step = if passes == 1 { rows } else { MOST_ROWS };
        let width = job.columns.div_ceil(passes);
        for row in (0..rows).step_by(step) {
            for column in (0..job.columns).step_by(width) {
                let right = job.right.wrapping_add(column * job.codes.depth() * size_of::<f32>());
                let pass =
                    Job { right, sums: job.sums.wrapping_add(column * job.sums_pitch), ..*job };
                let kernel = self.dots[width.min(job.columns - column) - 1];
                // SAFETY: these columns and rows are among the job's.
                unsafe { kernel(&pass, row..rows.min(row + step)) };
            }
        }
    }
}

/// One chunk of a row: bytes to its codes and its scale, and the position of its first code.
#[derive(Clone, Copy)]
struct Chunk {
    codes: isize,
    scale: isize,
    depth: usize,
}

/// Runs `$body` for each whole chunk of a row. It is no closure, so that vectors stay in registers.
macro_rules! for_each_chunk {
    ($chunk:ident in $codes:expr, $body:block) => {
        let (bytes, depths) = match CODE {
            NIBBLES => (CHUNK / 2, CHUNK / 2),
            I8 => (CHUNK, CHUNK),
            _ => (2 * CHUNK, CHUNK),
        };
        let (mut group, mut within) = (Chunk { codes: 0, scale: 0, depth: 0 }, 0);
        let per_group = $codes.group_len / CHUNK;
        for _ in 0..$codes.groups * per_group {
            let $chunk = Chunk {
                codes: group.codes + (within * bytes) as isize,
                depth: group.depth + within * depths,
                ..group
            };
            $body
            within += 1;
            if within == per_group {
                group.codes = group.codes.wrapping_add($codes.group_step);
                group.scale = group.scale.wrapping_add($codes.scale_step);
                (group.depth, within) = (group.depth + $codes.group_len, 0);
            }
        }
    };
}

/// Pair `pair` of the vectors of the chunk at `from`.
#[inline(always)]
unsafe fn widened<V: Widen, const CODE: u8>(codes: &Codes, from: *const u8, pair: usize) -> [V; 2] {
    let first = 2 * pair * V::LANES;
    // SAFETY: the codes are the chunk's.
    unsafe {
        match CODE {
            BF16 => {
                [V::load_bf16(from.add(2 * first)), V::load_bf16(from.add(2 * (first + V::LANES)))]
            }
            F16 => {
                [V::load_f16(from.add(2 * first)), V::load_f16(from.add(2 * (first + V::LANES)))]
            }
            I8 => [V::load_i8(from.add(first)), V::load_i8(from.add(first + V::LANES))],
            _ => {
                let offset = if let Code::Nibbles { offset } = codes.code { offset } else { 0 };
                V::load_nibbles(from.add(first / 2), offset)
            }
        }
    }
}

/// Where along the depth the vectors of [`widened`] are.
#[inline(always)]
fn positions<V: Widen, const CODE: u8>(codes: &Codes, chunk: Chunk, pair: usize) -> [usize; 2] {
    let (first, distance) = match CODE {
        NIBBLES => (pair * V::LANES, codes.group_len / 2),
        _ => (2 * pair * V::LANES, V::LANES),
    };
    [chunk.depth + first, chunk.depth + first + distance]
}

/// The scale at `from`, in every lane.
#[inline(always)]
unsafe fn scale<V: Widen>(dtype: Option<DType>, from: *const u8) -> V {
    // SAFETY: there is a scale of that type.
    unsafe {
        match dtype {
            Some(DType::F16) => V::splat_f16(from),
            Some(DType::F32) => V::splat(from),
            Some(_) => V::splat([u32::from(from.cast::<u16>().read()) << 16].as_ptr().cast()),
            None => V::splat([1f32].as_ptr().cast()),
        }
    }
}

/// One code of a row that has no scale and no nibbles.
#[inline(always)]
unsafe fn single<const CODE: u8>(row: *const u8, position: usize) -> f32 {
    // SAFETY: the code is the row's.
    unsafe {
        match CODE {
            BF16 => row.cast::<bf16>().add(position).read().to_f32(),
            F16 => row.cast::<f16>().add(position).read().to_f32(),
            _ => row.cast::<i8>().add(position).read().into(),
        }
    }
}

#[inline(always)]
unsafe fn write_out<V: Widen, const CODE: u8>(codes: &Codes, to: *mut f32) {
    let (codes, depth, ahead) = (&{ *codes }, codes.depth(), codes.ahead(1));
    for row in 0..codes.rows {
        // SAFETY: the terms of `FloatKernels`.
        unsafe {
            let (from, to) = (codes.start.offset(row as isize * codes.pitch), to.add(row * depth));
            let scales = codes.scales.wrapping_offset(row as isize * codes.scale_pitch);
            for_each_chunk!(chunk in codes, {
                let from = from.offset(chunk.codes);
                prefetch_nearest(from.wrapping_offset(ahead));
                let scale = scale::<V>(codes.scale_type, scales.wrapping_offset(chunk.scale));
                unrolled!(pair < CHUNK / V::LANES / 2, {
                    let [first, second] = widened::<V, CODE>(codes, from, pair);
                    let places = positions::<V, CODE>(codes, chunk, pair);
                    first.mul(scale).store(to.add(places[0]).cast());
                    second.mul(scale).store(to.add(places[1]).cast());
                });
            });
            for position in depth / CHUNK * CHUNK..depth {
                to.add(position).write(single::<CODE>(from, position));
            }
        }
    }
}

#[inline(always)]
unsafe fn multiply<V: Widen, const CODE: u8, const COLUMNS: usize>(
    job: &Job,
    rows: std::ops::Range<usize>,
) {
    let Codes { group_len, scale_type, .. } = job.codes;
    // SAFETY: the terms of `FloatKernels`.
    unsafe {
        // The usual groups get loops of their own, in which these are constants.
        if const { CODE == I8 || CODE == NIBBLES }
            && (group_len, scale_type) == (CHUNK, Some(DType::F16))
        {
            let codes = Codes { group_len: CHUNK, scale_type: Some(DType::F16), ..job.codes };
            tiles::<V, CODE, COLUMNS>(&Job { codes, ..*job }, rows);
        } else {
            tiles::<V, CODE, COLUMNS>(job, rows);
        }
    }
}

#[inline(always)]
unsafe fn tiles<V: Widen, const CODE: u8, const COLUMNS: usize>(
    job: &Job,
    rows: std::ops::Range<usize>,
) {
    // SAFETY: the terms of `FloatKernels`.
    unsafe {
        if const { V::REGISTERS < 2 * MOST_ROWS * COLUMNS } {
            for row in rows.clone().step_by(2) {
                tile::<V, CODE, 2, COLUMNS>(job, row, rows.end - row);
            }
        } else {
            for row in rows.clone().step_by(MOST_ROWS) {
                tile::<V, CODE, MOST_ROWS, COLUMNS>(job, row, rows.end - row);
            }
        }
    }
}

/// Sums `ROWS` rows from `first`. If only `count` are left, the last is repeated.
#[inline(always)]
unsafe fn tile<V: Widen, const CODE: u8, const ROWS: usize, const COLUMNS: usize>(
    job: &Job,
    first: usize,
    count: usize,
) {
    let (codes, depth, ahead) = (&{ job.codes }, job.codes.depth(), job.codes.ahead(MOST_ROWS));
    let (mut rows, mut scales) = ([codes.start; MOST_ROWS], [codes.scales; MOST_ROWS]);
    unrolled!(row < ROWS, {
        let index = (first + row.min(count - 1)) as isize;
        rows[row] = codes.start.wrapping_offset(index * codes.pitch);
        scales[row] = codes.scales.wrapping_offset(index * codes.scale_pitch);
    });
    let right =
        |column: usize, at: usize| job.right.cast::<f32>().wrapping_add(column * depth + at);
    // SAFETY: the terms of `FloatKernels`.
    unsafe {
        let mut sums = [[V::zero(); MOST_ROWS]; MOST_COLUMNS];
        for_each_chunk!(chunk in codes, {
            unrolled!(row < ROWS, {
                let from = rows[row].offset(chunk.codes);
                prefetch_nearest(from.wrapping_offset(ahead));
                // Halves are never given scales.
                let is_scaled = const { CODE == I8 || CODE == NIBBLES };
                let scale = match is_scaled {
                    true => scale::<V>(codes.scale_type, scales[row].wrapping_offset(chunk.scale)),
                    false => V::zero(),
                };
                // With one column it is cheaper to scale the chunk's sum than its codes.
                let scales_sum = is_scaled && COLUMNS == 1;
                let mut part = V::zero();
                unrolled!(pair < CHUNK / V::LANES / 2, {
                    let (vectors, places) =
                        (widened::<V, CODE>(codes, from, pair), positions::<V, CODE>(codes, chunk, pair));
                    unrolled!(half < 2, {
                        let left = vectors[half];
                        if scales_sum {
                            part = left.mul_add(V::load(right(0, places[half]).cast()), part);
                        } else {
                            let left = if is_scaled { left.mul(scale) } else { left };
                            unrolled!(column < COLUMNS, {
                                let factor = V::load(right(column, places[half]).cast());
                                sums[column][row] = left.mul_add(factor, sums[column][row]);
                            });
                        }
                    });
                });
                if scales_sum {
                    sums[0][row] = part.mul_add(scale, sums[0][row]);
                }
            });
        });
        unrolled!(column < COLUMNS, {
            let (mut totals, to) =
                (totals(sums[column]), job.sums.add(column * job.sums_pitch + first));
            for position in depth / CHUNK * CHUNK..depth {
                unrolled!(row < ROWS, {
                    totals[row] += single::<CODE>(rows[row], position) * *right(column, position);
                });
            }
            unrolled!(row < ROWS, {
                if row < count {
                    to.add(row).write(totals[row]);
                }
            });
        });
    }
}

/// The sum of each vector's lanes.
#[inline(always)]
unsafe fn totals<V: Widen>([a, b, c, d]: [V; 4]) -> [f32; 4] {
    let mut lanes = [[0.0; 4]; MAX_LANES / 4];
    // SAFETY: the caller has `V`'s instructions, and `lanes` holds any vector.
    unsafe {
        let ([ac, more_ac], [bd, more_bd]) = (a.zip::<f32>(c), b.zip::<f32>(d));
        let [low, high] = ac.add(more_ac).zip::<f32>(bd.add(more_bd));
        low.add(high).store(lanes.as_mut_ptr().cast());
    }
    let mut totals = lanes[0];
    unrolled!(part < V::LANES / 4 - 1, {
        unrolled!(row < 4, { totals[row] += lanes[part + 1][row] });
    });
    totals
}
