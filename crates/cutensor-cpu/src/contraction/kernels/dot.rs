//! Sums that are vectorised along the depth, for outputs too thin to fill a tile.

use crate::simd::{CACHE_LINE, MAX_LANES, Real, Vector, prefetch};

/// Rows that share each load of the right factor.
const ROWS: usize = 4;

/// Short rows are requested about this far ahead.
const AHEAD_BYTES: usize = 12 << 10;

/// Products of rows and columns that are each contiguous in memory. Offsets are in bytes.
#[derive(Clone, Copy, Debug)]
pub(in super::super) struct Dots<'a> {
    pub depth: usize,
    pub left: *const u8,
    pub rows: &'a [isize],
    pub right: *const u8,
    pub columns: &'a [isize],
    pub conjugates: [bool; 2],
    /// The sums, with each column contiguous.
    pub sums: *mut u8,
    pub column_bytes: usize,
    /// Whether the sums are added to, rather than replaced.
    pub accumulates: bool,
    /// Whether the rows to come are requested.
    pub fetches: bool,
}

/// Computes every sum, for elements that have `WIDTH` lanes.
///
/// # Safety
///
/// The processor has `V`'s instructions, and every element that `dots` describes is valid.
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector, const WIDTH: usize>(dots: &Dots<'_>) {
    let lead = (AHEAD_BYTES / (dots.depth * WIDTH * size_of::<V::Real>())).max(ROWS);
    for row in (0..dots.rows.len()).step_by(ROWS) {
        let mut column = 0;
        // SAFETY: the caller's terms.
        unsafe {
            while const { WIDTH == 1 } && column + 2 <= dots.columns.len() {
                tile::<V, 1, 2>(dots, row, column, lead);
                column += 2;
            }
            for column in column..dots.columns.len() {
                tile::<V, WIDTH, WIDTH>(dots, row, column, lead);
            }
        }
    }
}

/// Keeps `SUMS` vectors for each row: one for each real column, or two for a complex column.
#[inline(always)]
unsafe fn tile<V: Vector, const WIDTH: usize, const SUMS: usize>(
    dots: &Dots<'_>,
    first_row: usize,
    first_column: usize,
    lead: usize,
) {
    let row_count = ROWS.min(dots.rows.len() - first_row);
    let (mut rows, mut columns) = ([dots.left; ROWS], [dots.right; 2]);
    unrolled!(row < ROWS, {
        rows[row] = dots.left.wrapping_offset(dots.rows[first_row + row.min(row_count - 1)]);
    });
    unrolled!(column < SUMS / WIDTH, {
        columns[column] = dots.right.wrapping_offset(dots.columns[first_column + column]);
    });
    // SAFETY: the terms of `multiply`. The last, partial vector is masked.
    unsafe {
        let mut sums = [[V::zero(); 2]; ROWS];
        macro_rules! step {
            ($from:ident => $load:expr) => {
                let mut factors = [V::zero(); 2];
                unrolled!(column < SUMS / WIDTH, {
                    let $from = columns[column];
                    factors[column] = $load;
                });
                if const { WIDTH == 2 } {
                    factors[1] = factors[0].swap_pairs();
                }
                unrolled!(row < ROWS, {
                    let $from = rows[row];
                    let factor = $load;
                    unrolled!(sum < SUMS, {
                        sums[row][sum] = factor.mul_add(factors[sum], sums[row][sum]);
                    });
                });
            };
        }
        let (whole, rest) = (dots.depth * WIDTH / V::LANES, dots.depth * WIDTH % V::LANES);
        // For a processor that does not foresee rows that are read side by side, those `lead`
        // further on are requested meanwhile, one after another.
        let pitch = rows[1].addr().wrapping_sub(rows[0].addr());
        let (mut index, row_bytes) = (0, dots.depth * WIDTH * size_of::<V::Real>());
        for row in lead..lead + if dots.fetches { ROWS } else { 0 } {
            let later = if first_column == 0 { row } else { 0 };
            let (coming, mut asked) = (rows[0].wrapping_add(pitch.wrapping_mul(later)), 0);
            for _ in 0..whole / ROWS {
                for _ in 0..(ROWS * V::BYTES).div_ceil(CACHE_LINE) {
                    prefetch(coming.wrapping_add(asked));
                    asked += CACHE_LINE;
                }
                step!(from => V::load(from.add(index * V::BYTES)));
                index += 1;
            }
            while asked < row_bytes {
                prefetch(coming.wrapping_add(asked));
                asked += CACHE_LINE;
            }
        }
        for index in index..whole {
            step!(from => V::load(from.add(index * V::BYTES)));
        }
        if rest > 0 {
            let mask = V::mask((1 << rest) - 1);
            step!(from => V::zero().load_masked(from.add(whole * V::BYTES), mask));
        }

        let mut totals = [[V::Real::default(); 2]; ROWS];
        unrolled!(row < ROWS, { totals[row] = total::<V, WIDTH>(sums[row], dots.conjugates) });
        let first = dots.sums.add(first_column * dots.column_bytes);
        for (row, total) in (first_row..).zip(&totals[..row_count]) {
            unrolled!(sum < SUMS, {
                let column = first.add(sum / WIDTH * dots.column_bytes).cast::<V::Real>();
                let to = column.add(row * WIDTH + sum % WIDTH);
                *to = if dots.accumulates { total[sum].plus(*to) } else { total[sum] };
            });
        }
    }
}

/// The totals of two real sums, or the two parts of one complex sum.
#[inline(always)]
unsafe fn total<V: Vector, const WIDTH: usize>(
    sums: [V; 2],
    conjugates: [bool; 2],
) -> [V::Real; 2] {
    let mut lanes = [V::Real::default(); MAX_LANES];
    // SAFETY: the caller has `V`'s instructions, and `lanes` holds any vector.
    unsafe {
        let [mut first, mut second] = sums;
        if const { WIDTH == 2 } {
            let [left, right] = conjugates;
            first = first.mul(super::tile::signs(false, left == right));
            second = second.mul(super::tile::signs(right, left));
        }
        let [low, high] = first.zip::<V::Real>(second);
        low.add(high).store(lanes.as_mut_ptr().cast());
    }
    // Even lanes now belong to the first sum and odd lanes to the second.
    unrolled!(round < V::LANES.ilog2() as usize - 1, {
        let half = V::LANES >> (round + 1);
        for lane in 0..half {
            lanes[lane] = lanes[lane].plus(lanes[lane + half]);
        }
    });
    [lanes[0], lanes[1]]
}
