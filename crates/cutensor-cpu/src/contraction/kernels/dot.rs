//! Sums that are vectorised along the depth, for outputs too thin to fill a tile.

use super::tile::signs;
use crate::simd::{CACHE_LINE, MAX_LANES, Real, Vector, from_lanes, keep_rolled, prefetch};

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
                keep_rolled();
                step!(from => V::load(from.add(index * V::BYTES)));
                index += 1;
            }
            while asked < row_bytes {
                prefetch(coming.wrapping_add(asked));
                asked += CACHE_LINE;
                keep_rolled();
            }
            keep_rolled();
        }
        for index in index..whole {
            step!(from => V::load(from.add(index * V::BYTES)));
            keep_rolled();
        }
        if rest > 0 {
            let mask = V::mask((1 << rest) - 1);
            step!(from => V::zero().load_masked(from.add(whole * V::BYTES), mask));
        }

        let first = dots.sums.add(first_column * dots.column_bytes).cast::<V::Real>();
        let to = first.add(first_row * WIDTH);
        if const { WIDTH == 2 } {
            let [left, right] = dots.conjugates;
            let (real, imaginary) = (signs::<V>(false, left == right), signs::<V>(right, left));
            unrolled!(half < 2, {
                let ([a, b], [c, d]) = (sums[2 * half], sums[2 * half + 1]);
                let parts = [a.mul(real), b.mul(imaginary), c.mul(real), d.mul(imaginary)];
                let count = (WIDTH * row_count).saturating_sub(half * ROWS);
                write(totals(parts), to.wrapping_add(half * ROWS), count, dots.accumulates);
            });
        } else {
            unrolled!(sum < SUMS, {
                let column = [sums[0][sum], sums[1][sum], sums[2][sum], sums[3][sum]];
                write(
                    totals(column),
                    to.byte_add(sum * dots.column_bytes),
                    row_count,
                    dots.accumulates,
                );
            });
        }
    }
}

/// The horizontal sum of each vector. Together they take a third of the shuffles that they would singly.
#[inline(always)]
unsafe fn totals<V: Vector>([a, b, c, d]: [V; ROWS]) -> [V::Real; ROWS] {
    /// The even lanes add up to the sum of `even`, and the odd lanes to that of `odd`.
    #[inline(always)]
    unsafe fn paired<V: Vector>(even: V, odd: V) -> V {
        // SAFETY: the caller has `V`'s instructions.
        unsafe {
            let [low, high] = even.zip::<V::Real>(odd);
            low.add(high)
        }
    }
    let mut lanes = [V::Real::default(); MAX_LANES];
    // SAFETY: the caller has `V`'s instructions, and `lanes` holds any vector, or two of two lanes.
    unsafe {
        if const { V::LANES == 2 } {
            paired(a, b).store(lanes.as_mut_ptr().cast());
            paired(c, d).store(lanes.as_mut_ptr().add(2).cast());
        } else {
            paired(paired(a, c), paired(b, d)).store(lanes.as_mut_ptr().cast());
        }
    }
    unrolled!(round < V::LANES.div_ceil(ROWS).ilog2() as usize, {
        let half = V::LANES >> (round + 1);
        for lane in 0..half {
            lanes[lane] = lanes[lane].plus(lanes[lane + half]);
        }
    });
    from_lanes(|lane| lanes[lane])
}

/// Writes or adds the first `count` of `totals`.
///
/// # Safety
///
/// So many are valid at `to`.
#[inline(always)]
unsafe fn write<T: Real>(totals: [T; ROWS], to: *mut T, count: usize, accumulates: bool) {
    // SAFETY: as the caller promises.
    unsafe {
        if count >= ROWS {
            let to = to.cast::<[T; ROWS]>();
            *to = if accumulates { from_lanes(|it| totals[it].plus((*to)[it])) } else { totals };
            return;
        }
        for (index, &total) in std::hint::black_box(&totals).iter().take(count).enumerate() {
            let to = to.add(index);
            *to = if accumulates { total.plus(*to) } else { total };
            keep_rolled();
        }
    }
}
