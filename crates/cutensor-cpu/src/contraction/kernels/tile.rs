//! The micro-kernel: a tile of the output, summed in registers and written where it belongs.
//!
//! Complex numbers stay interleaved. The real and imaginary parts of the right factor count as two
//! real columns, so the loop over the depth is the real one, and signs are settled once after it.

use super::{MAX_VECTORS, REAL_COLUMNS, Raw, Segment};
use crate::simd::{CACHE_LINE, Narrow, Real, Vector, keep_rolled, prefetch};

/// A tile of fewer sums than this would wait for each FMA in turn, so it splits each into so many chains.
const CHAINS: usize = 4;

/// A shorter sum overlaps with the next tile's.
const LEAST_CHAINED_DEPTH: usize = 32;

/// How a sum becomes an element of the output.
#[derive(Clone, Copy, Debug, Default)]
pub(in super::super) struct Update {
    /// α, unless it is one.
    pub alpha: Option<Raw>,
    /// Bytes from an element of the output to its addend, if there is one.
    pub addend: Option<isize>,
    /// β, unless it is one.
    pub beta: Option<Raw>,
    /// Whether the left and the right factor are conjugated.
    pub conjugates: [bool; 2],
    /// Whether stores are non-temporal. Segments must then be aligned, and be whole vectors, or whole halves
    /// of vectors that fill a cache line.
    pub streams: bool,
}

/// Cache lines to ask for while summing: two at each step, for at most the whole depth.
#[derive(Clone, Copy, Debug, Default)]
pub(in super::super) struct Lines<'a> {
    pub base: *const u8,
    pub offsets: &'a [[isize; 2]],
}

/// Further tiles of the same shape, and the bytes that each tensor moves from one to the next.
#[derive(Clone, Copy, Debug, Default)]
pub(in super::super) struct Repeat {
    pub more: usize,
    pub left: isize,
    pub right: isize,
    pub output: isize,
}

/// The arguments of a micro-kernel. Steps and offsets are in bytes.
#[derive(Clone, Copy, Debug)]
pub(in super::super) struct Tile<'a> {
    /// How many products each sum has.
    pub depth: usize,
    /// The first of the left factor's vectors, which follow each other.
    pub left: *const u8,
    pub left_step: isize,
    /// The lanes of the last of them that may be read.
    pub left_mask: u32,
    pub right: *const u8,
    pub right_columns: *const isize,
    pub right_step: isize,
    pub output: *mut u8,
    pub output_columns: *const isize,
    /// Where the lanes of each vector go within a column.
    pub segments: *const Segment,
    pub update: &'a Update,
    pub lines: Lines<'a>,
    pub repeat: Repeat,
}

pub(super) type Sums<V> = [[V; REAL_COLUMNS]; MAX_VECTORS];

/// One step along the depth, in a function with the micro-kernel's generic parameters. `$load` reads
/// the last vector of the left factor from `$last`.
macro_rules! multiply_add {
    ($sums:ident, $left:ident, $columns:ident, $along:ident, $last:ident => $load:expr) => {
        let mut factors = [V::zero(); MAX_VECTORS];
        unrolled!(vector < VECTORS - 1, {
            factors[vector] = V::load($left.wrapping_add(vector * V::BYTES));
        });
        let $last = $left.wrapping_add((VECTORS - 1) * V::BYTES);
        factors[VECTORS - 1] = $load;
        unrolled!(column < COLUMNS * WIDTH, {
            let element = $columns[column / WIDTH].wrapping_offset($along);
            let factor = V::splat(element.add(column % WIDTH * size_of::<V::Real>()));
            unrolled!(vector < VECTORS, {
                $sums[vector][column] = factors[vector].mul_add(factor, $sums[vector][column]);
            });
        });
    };
}

/// Computes `VECTORS` vectors by `COLUMNS` columns of elements that have `WIDTH` lanes.
///
/// # Safety
///
/// The processor has `V`'s instructions, and every element that `tile` describes is valid.
#[inline(always)]
pub(super) unsafe fn multiply<
    V: Vector,
    const WIDTH: usize,
    const VECTORS: usize,
    const COLUMNS: usize,
>(
    tile: &Tile<'_>,
) {
    let (mut left, mut right, mut output) = (tile.left, tile.right, tile.output);
    let mut more = tile.repeat.more;
    loop {
        // SAFETY: the caller's terms.
        unsafe {
            let mut sums = [[V::zero(); REAL_COLUMNS]; MAX_VECTORS];
            sum::<V, WIDTH, VECTORS, COLUMNS>(tile, left, right, &mut sums);
            scale::<V, WIDTH, VECTORS, COLUMNS>(tile.update, &mut sums);
            let mut segments = tile.segments;
            unrolled!(vector < VECTORS, {
                segments = write::<V, WIDTH, COLUMNS>(tile, segments, &sums[vector], output);
            });
            let _ = segments;
        }
        if more == 0 {
            return;
        }
        more -= 1;
        left = left.wrapping_offset(tile.repeat.left);
        right = right.wrapping_offset(tile.repeat.right);
        output = output.wrapping_offset(tile.repeat.output);
    }
}

#[inline(always)]
unsafe fn sum<V: Vector, const WIDTH: usize, const VECTORS: usize, const COLUMNS: usize>(
    tile: &Tile<'_>,
    mut left: *const u8,
    right: *const u8,
    sums: &mut Sums<V>,
) {
    // SAFETY: the terms of `multiply`.
    unsafe {
        let mut columns = [right; REAL_COLUMNS];
        unrolled!(column < COLUMNS, {
            columns[column] = right.wrapping_offset(*tile.right_columns.add(column));
        });
        let mut along = 0;
        macro_rules! step {
            ($last:ident => $load:expr) => {
                step!(sums, $last => $load)
            };
            ($sums:ident, $last:ident => $load:expr) => {
                multiply_add!($sums, left, columns, along, $last => $load);
                left = left.wrapping_offset(tile.left_step);
                along = opaque(along.wrapping_add(tile.right_step));
            };
        }
        if const { VECTORS == 1 && COLUMNS * WIDTH < CHAINS && V::BYTES > size_of::<Narrow>() } {
            let (mask, mut lines) = (V::mask(tile.left_mask), tile.lines.offsets.iter());
            if tile.depth >= LEAST_CHAINED_DEPTH {
                let mut chains = [*sums; CHAINS];
                for _ in 0..tile.depth / CHAINS {
                    for &offset in lines.by_ref().take(CHAINS).flatten() {
                        prefetch(tile.lines.base.wrapping_offset(offset));
                        keep_rolled();
                    }
                    unrolled!(chain < CHAINS, {
                        let chain = &mut chains[chain];
                        step!(chain, last => V::zero().load_masked(last, mask));
                    });
                }
                unrolled!(column < COLUMNS * WIDTH, {
                    let [a, b, c, d] = &chains;
                    sums[0][column] =
                        a[0][column].add(b[0][column]).add(c[0][column].add(d[0][column]));
                });
                for _ in 0..tile.depth % CHAINS {
                    step!(last => V::zero().load_masked(last, mask));
                    keep_rolled();
                }
                return;
            }
        }
        if tile.left_mask != Segment::WHOLE {
            let mask = V::mask(tile.left_mask);
            for _ in 0..tile.depth {
                step!(last => V::zero().load_masked(last, mask));
            }
            return;
        }
        for &[first, second] in tile.lines.offsets {
            prefetch(tile.lines.base.wrapping_offset(first));
            prefetch(tile.lines.base.wrapping_offset(second));
            step!(last => V::load(last));
        }
        for _ in tile.lines.offsets.len()..tile.depth {
            step!(last => V::load(last));
        }
    }
}

/// Hides where `offset` comes from, or the compiler would step one pointer for each column instead.
#[inline(always)]
#[allow(unused_mut, reason = "only some targets change it")]
pub(super) fn opaque(mut offset: isize) -> isize {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: it is no instruction at all.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) offset, options(pure, nomem, nostack, preserves_flags));
    }
    offset
}

/// Leaves α times the sum for each column of elements in the first `COLUMNS` columns.
#[inline(always)]
pub(super) unsafe fn scale<
    V: Vector,
    const WIDTH: usize,
    const VECTORS: usize,
    const COLUMNS: usize,
>(
    update: &Update,
    sums: &mut Sums<V>,
) {
    // SAFETY: the terms of `multiply`.
    unsafe {
        if const { WIDTH == 2 } {
            let [left, right] = update.conjugates;
            let (straight, crossed) = (signs::<V>(false, left), signs::<V>(left == right, right));
            unrolled!(column < COLUMNS, {
                unrolled!(vector < VECTORS, {
                    let (by_real, by_imaginary) =
                        (sums[vector][WIDTH * column], sums[vector][WIDTH * column + WIDTH - 1]);
                    sums[vector][column] =
                        by_imaginary.swap_pairs().mul_add(crossed, by_real.mul(straight));
                });
            });
        }
        if let Some(alpha) = &update.alpha {
            let alpha = Factor::<V, WIDTH>::new(alpha);
            unrolled!(column < COLUMNS, {
                unrolled!(vector < VECTORS, {
                    sums[vector][column] = alpha.times(sums[vector][column]);
                });
            });
        }
    }
}

/// Writes one vector of each column, and returns the segments of the next vector.
#[inline(always)]
unsafe fn write<V: Vector, const WIDTH: usize, const COLUMNS: usize>(
    tile: &Tile<'_>,
    mut segments: *const Segment,
    sums: &[V; REAL_COLUMNS],
    output: *mut u8,
) -> *const Segment {
    loop {
        // SAFETY: the terms of `multiply`. Lanes outside a segment are masked off.
        unsafe {
            let segment = *segments;
            segments = segments.add(1);
            let (mask, mut values) = (V::mask(segment.mask), *sums);
            let mut offsets = [0; REAL_COLUMNS];
            unrolled!(column < COLUMNS, {
                offsets[column] = segment.offset.wrapping_add(*tile.output_columns.add(column));
            });
            if let Some(distance) = tile.update.addend {
                // It may be another allocation, which the output's pointer cannot reach.
                let addend: *const u8 =
                    std::ptr::with_exposed_provenance(output.addr().wrapping_add_signed(distance));
                let mut terms = [V::zero(); REAL_COLUMNS];
                unrolled!(column < COLUMNS, {
                    terms[column] =
                        V::zero().load_masked(addend.wrapping_offset(offsets[column]), mask);
                });
                if let Some(beta) = &tile.update.beta {
                    let beta = Factor::<V, WIDTH>::new(beta);
                    unrolled!(column < COLUMNS, { terms[column] = beta.times(terms[column]) });
                }
                unrolled!(column < COLUMNS, { values[column] = values[column].add(terms[column]) });
            }
            if const { V::BYTES == CACHE_LINE } && tile.update.streams {
                unrolled!(half < 2, {
                    if segment.mask >> (half * V::LANES / 2) & 1 == 1 {
                        unrolled!(column < COLUMNS, {
                            values[column]
                                .stream_half(half, output.wrapping_offset(offsets[column]));
                        });
                    }
                });
            } else if segment.mask != Segment::WHOLE {
                unrolled!(column < COLUMNS, {
                    values[column].store_masked(output.wrapping_offset(offsets[column]), mask);
                });
            } else if tile.update.streams {
                unrolled!(column < COLUMNS, {
                    values[column].stream(output.wrapping_offset(offsets[column]));
                });
            } else {
                unrolled!(column < COLUMNS, {
                    values[column].store(output.wrapping_offset(offsets[column]));
                });
            }
            if segment.is_last() {
                return segments;
            }
        }
    }
}

/// ±1 in the even and in the odd lanes.
#[inline(always)]
pub(super) unsafe fn signs<V: Vector>(negates_even: bool, negates_odd: bool) -> V {
    let row = &V::Real::SIGNS[usize::from(negates_even) + 2 * usize::from(negates_odd)];
    // SAFETY: a row has as many lanes as the widest vector.
    unsafe { V::load(row.as_ptr().cast()) }
}

/// A scalar, ready to multiply vectors of elements that have `WIDTH` lanes.
pub(super) struct Factor<V, const WIDTH: usize> {
    straight: V,
    crossed: V,
}

impl<V: Vector, const WIDTH: usize> Factor<V, WIDTH> {
    #[inline(always)]
    pub unsafe fn new(scalar: &Raw) -> Self {
        // SAFETY: a `Raw` has room for two lanes of any type.
        unsafe {
            let imaginary = V::splat(scalar.as_ptr().add(size_of::<V::Real>()));
            Self { straight: V::splat(scalar.as_ptr()), crossed: imaginary.mul(signs(true, false)) }
        }
    }

    #[inline(always)]
    pub unsafe fn times(&self, value: V) -> V {
        // SAFETY: the caller has `V`'s instructions.
        unsafe {
            let product = value.mul(self.straight);
            if const { WIDTH == 2 } {
                value.swap_pairs().mul_add(self.crossed, product)
            } else {
                product
            }
        }
    }
}
