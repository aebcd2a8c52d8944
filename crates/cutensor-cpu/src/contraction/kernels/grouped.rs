//! The kernels of a grouped GEMM. They take plain strides, so that a product needs no tables, and sum
//! several products in registers before they write.

use super::pack::transposed;
use super::tile::{Factor, Sums, opaque, scale, signs};
use super::{MAX_VECTORS, REAL_COLUMNS, Segment, Update};
use crate::simd::{CACHE_LINE, MAX_LANES, Vector, prefetch, prefetch_all};

/// The factors of one GEMM. Strides are in bytes, and the left factor's rows are contiguous.
#[derive(Clone, Copy, Debug)]
pub(in super::super) struct GemmOperands {
    pub left: *const u8,
    pub right: *const u8,
    /// At least one.
    pub depth: usize,
    /// Of the left and the right factor, along the depth.
    pub steps: [isize; 2],
    pub right_column: isize,
}

/// A grid of equal tiles of a sum of products. The output's rows are contiguous.
#[derive(Clone, Copy, Debug)]
pub(in super::super) struct Tiles<'a> {
    pub gemms: &'a [GemmOperands],
    /// Bytes from each GEMM's left factor to the first row.
    pub first_row: usize,
    pub first_column: usize,
    /// How many tiles there are along the rows and along the columns.
    pub counts: [usize; 2],
    /// The lanes of a tile's last vector that exist.
    pub mask: u32,
    /// The first row, in column zero.
    pub output: *mut u8,
    pub output_column: isize,
    pub update: &'a Update,
    /// Whether each tile asks for its part of the output before it starts to sum.
    pub fetches_output: bool,
}

/// Computes tiles of `VECTORS` vectors by `COLUMNS` columns of elements that have `WIDTH` lanes.
///
/// # Safety
///
/// The processor has `V`'s instructions, every element that `tiles` describes is valid, and
/// every GEMM has some depth.
#[inline(always)]
pub(super) unsafe fn multiply<
    V: Vector,
    const WIDTH: usize,
    const VECTORS: usize,
    const COLUMNS: usize,
>(
    tiles: &Tiles<'_>,
) {
    for row in (0..tiles.counts[0]).map(|tile| tile * VECTORS * V::BYTES) {
        for column in
            (0..tiles.counts[1]).map(|tile| (tiles.first_column + tile * COLUMNS) as isize)
        {
            // SAFETY: the caller's terms.
            unsafe {
                let output =
                    tiles.output.wrapping_add(row).wrapping_offset(column * tiles.output_column);
                if tiles.fetches_output {
                    for line in (0..COLUMNS as isize)
                        .map(|it| output.wrapping_offset(it * tiles.output_column))
                    {
                        prefetch_all(line, VECTORS * V::BYTES + CACHE_LINE);
                    }
                }
                let mut sums = [[V::zero(); REAL_COLUMNS]; MAX_VECTORS];
                match tiles.mask {
                    Segment::WHOLE => {
                        sum::<V, WIDTH, VECTORS, COLUMNS, false>(tiles, row, column, &mut sums)
                    }
                    _ => sum::<V, WIDTH, VECTORS, COLUMNS, true>(tiles, row, column, &mut sums),
                }
                scale::<V, WIDTH, VECTORS, COLUMNS>(tiles.update, &mut sums);
                write::<V, WIDTH, VECTORS, COLUMNS>(tiles, output, &mut sums);
            }
        }
    }
}

#[inline(always)]
unsafe fn sum<
    V: Vector,
    const WIDTH: usize,
    const VECTORS: usize,
    const COLUMNS: usize,
    const IS_MASKED: bool,
>(
    tiles: &Tiles<'_>,
    row: usize,
    first_column: isize,
    sums: &mut Sums<V>,
) {
    for gemm in tiles.gemms {
        let right = gemm.right.wrapping_offset(first_column * gemm.right_column);
        let (mut left, mut along, mut columns) =
            (gemm.left.wrapping_add(tiles.first_row + row), 0, [right; REAL_COLUMNS]);
        unrolled!(column < COLUMNS, {
            columns[column] = right.wrapping_offset(opaque(column as isize * gemm.right_column));
        });
        // If the right factor is packed along the depth, this walks over the next tile's columns.
        let mut ahead = right.wrapping_offset(COLUMNS as isize * gemm.right_column);
        // SAFETY: the terms of `multiply`.
        unsafe {
            // With a way round the loop, the compiler keeps a second copy of the sums, and spills.
            std::hint::assert_unchecked(gemm.depth > 0);
            let mask = V::mask(tiles.mask);
            for _ in 0..gemm.depth {
                multiply_add!(sums, left, columns, along, last => match IS_MASKED {
                    true => V::zero().load_masked(last, mask),
                    false => V::load(last),
                });
                prefetch(ahead);
                ahead = ahead.wrapping_add(COLUMNS * WIDTH * size_of::<V::Real>());
                (left, along) = (
                    left.wrapping_offset(gemm.steps[0]),
                    opaque(along.wrapping_add(gemm.steps[1])),
                );
            }
        }
    }
}

#[inline(always)]
unsafe fn write<V: Vector, const WIDTH: usize, const VECTORS: usize, const COLUMNS: usize>(
    tiles: &Tiles<'_>,
    output: *mut u8,
    sums: &mut Sums<V>,
) {
    let offset = |vector: usize, column: usize| {
        (vector * V::BYTES) as isize + column as isize * tiles.output_column
    };
    // SAFETY: the terms of `multiply`. Lanes beyond the last row are masked off.
    unsafe {
        let mask = V::mask(tiles.mask);
        if let Some(distance) = tiles.update.addend {
            // It may be another allocation, which the output's pointer cannot reach.
            let addend: *const u8 =
                std::ptr::with_exposed_provenance(output.addr().wrapping_add_signed(distance));
            unrolled!(column < COLUMNS, {
                unrolled!(vector < VECTORS, {
                    let from = addend.wrapping_offset(offset(vector, column));
                    let mut addend = if vector + 1 < VECTORS {
                        V::load(from)
                    } else {
                        V::zero().load_masked(from, mask)
                    };
                    if let Some(beta) = &tiles.update.beta {
                        addend = Factor::<V, WIDTH>::new(beta).times(addend);
                    }
                    sums[vector][column] = sums[vector][column].add(addend);
                });
            });
        }
        unrolled!(column < COLUMNS, {
            unrolled!(vector < VECTORS, {
                let to = output.wrapping_offset(offset(vector, column));
                match vector + 1 < VECTORS || tiles.mask == Segment::WHOLE {
                    true => sums[vector][column].store(to),
                    false => sums[vector][column].store_masked(to, mask),
                }
            });
        });
    }
}

/// A matrix to read. Strides are in bytes.
#[derive(Clone, Copy, Debug)]
pub(in super::super) struct Strided {
    pub start: *const u8,
    pub extents: [usize; 2],
    pub strides: [isize; 2],
}

impl Strided {
    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> *const u8 {
        self.start
            .wrapping_offset(row as isize * self.strides[0] + column as isize * self.strides[1])
    }
}

/// Copies `source` to `panel`, where each column is whole vectors and follows the last.
///
/// # Safety
///
/// The processor has `V`'s instructions, every element of `source` is valid, and the panel has room.
#[inline(always)]
pub(super) unsafe fn pack<V: Vector, const WIDTH: usize>(source: &Strided, panel: *mut u8) {
    let ([rows, columns], side) = (source.extents, V::LANES / WIDTH);
    let (size, step) = (WIDTH * size_of::<V::Real>(), rows.div_ceil(side) * V::BYTES);
    for first in (0..rows).step_by(side) {
        let (count, to) = (side.min(rows - first), panel.wrapping_add(first * size));
        // SAFETY: the caller's terms. Lanes beyond `count` are masked off, or repeat the last row.
        unsafe {
            if source.strides[0] == size as isize {
                let mask = V::mask((1 << (count * WIDTH)) - 1);
                for column in 0..columns {
                    V::zero()
                        .load_masked(source.at(first, column), mask)
                        .store(to.add(column * step));
                }
            } else if source.strides[1] == size as isize {
                let lanes: [isize; MAX_LANES] =
                    std::array::from_fn(|lane| lane.min(count - 1) as isize * source.strides[0]);
                for column in (0..columns).step_by(side) {
                    let square =
                        transposed::<V, WIDTH>(source.at(first, column), &lanes, columns - column);
                    unrolled!(wide index < V::LANES / WIDTH, {
                        if column + index < columns {
                            square[index].store(to.add((column + index) * step));
                        }
                    });
                }
            } else {
                for column in 0..columns {
                    let to = to.add(column * step);
                    V::zero().store(to);
                    for lane in 0..count {
                        to.add(lane * size)
                            .copy_from_nonoverlapping(source.at(first + lane, column), size);
                    }
                }
            }
        }
    }
}

/// Updates a matrix with contiguous rows by `source` alone. With no scalars it is an exact copy.
///
/// # Safety
///
/// The processor has `V`'s instructions, and every element of `source`, of the output and of any addend
/// is valid.
#[inline(always)]
pub(super) unsafe fn add<V: Vector, const WIDTH: usize>(
    source: &Strided,
    output: *mut u8,
    output_column: isize,
    update: &Update,
) {
    let ([rows, columns], side, size) =
        (source.extents, V::LANES / WIDTH, WIDTH * size_of::<V::Real>());
    let Update { alpha, addend, beta, conjugates: [is_conjugated, _], .. } = *update;
    for column in 0..columns {
        for first in (0..rows).step_by(side) {
            let (count, to) = (
                side.min(rows - first),
                output.wrapping_offset(column as isize * output_column).wrapping_add(first * size),
            );
            // SAFETY: the caller's terms. Lanes beyond `count` are masked off.
            unsafe {
                let (mask, mut value) = (V::mask((1 << (count * WIDTH)) - 1), V::zero());
                if source.strides[0] == size as isize {
                    value = value.load_masked(source.at(first, column), mask);
                } else {
                    for lane in 0..count {
                        let from = source.at(first + lane, column).wrapping_sub(lane * size);
                        value =
                            value.load_masked(from, V::mask(((1 << WIDTH) - 1) << (lane * WIDTH)));
                    }
                }
                if WIDTH == 2 && is_conjugated {
                    value = value.mul(signs(false, true));
                }
                if let Some(alpha) = &alpha {
                    value = Factor::<V, WIDTH>::new(alpha).times(value);
                }
                if let Some(distance) = addend {
                    let from =
                        std::ptr::with_exposed_provenance(to.addr().wrapping_add_signed(distance));
                    let mut addend = V::zero().load_masked(from, mask);
                    if let Some(beta) = &beta {
                        addend = Factor::<V, WIDTH>::new(beta).times(addend);
                    }
                    value = value.add(addend);
                }
                if count == side { value.store(to) } else { value.store_masked(to, mask) }
            }
        }
    }
}
