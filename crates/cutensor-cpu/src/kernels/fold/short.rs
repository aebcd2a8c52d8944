//! Folds of lines that are too short to fill wide vectors. The lines of each source adjoin, so a
//! vector may reach from one into the next, but never beyond the block.

use std::mem::transmute_copy;

use super::{Sources, combined, one_term, spilled, terms};
use crate::kernels::Block;
use crate::simd::{CACHE_LINE, Select, Zip, from_lanes, keep_rolled};

/// Zeros, ones and zeros again, of which any stretch is a mask.
static MASKS: [[u8; CACHE_LINE]; 3] = [[0; _], [u8::MAX; _], [0; _]];

#[inline(always)]
fn mask_at<V: Select>(start: usize) -> V {
    let bytes = &MASKS.as_flattened()[start..start + size_of::<V>()];
    // SAFETY: any bytes are a vector.
    unsafe { bytes.as_ptr().cast::<V>().read_unaligned() }
}

#[inline(always)]
fn bytes_from<V: Select>(first: usize) -> V {
    mask_at(CACHE_LINE - first % size_of::<V>())
}

#[inline(always)]
fn bytes_below<V: Select>(end: usize) -> V {
    mask_at(2 * CACHE_LINE - end % size_of::<V>())
}

/// Combines each line into the accumulator of that line, for `N` lines at a time.
///
/// # Safety
///
/// As for [`fold_along`](super::long::fold_along), with sources whose lines adjoin or are all one
/// value. `N` of `T` make a vector `V`, which the processor has.
#[inline(always)]
pub unsafe fn fold_along<V: Zip + Select, T: Copy, Y: Copy, const N: usize>(
    block: &Block,
    identity: T,
    combine: impl Fn(T, T) -> T + Copy,
    term: impl Fn(T, Y) -> T + Copy,
) {
    let Block { target, width, lines, .. } = *block;
    let sources @ Sources { x, y, requesting } = Sources::of(block);
    // The vector that ends a line overlaps the one before it, or else the next lines.
    let (whole, last) = ((width - 1) / N * N, width.saturating_sub(N));
    let is_new: V = match width < N {
        true => bytes_below(width * size_of::<T>()),
        false => bytes_from((whole - last) * size_of::<T>()),
    };
    // So many lines are beyond whole vectors' reach, if a line is shorter than one.
    let (vectorised, mut done) = (lines.saturating_sub(N.div_ceil(width) - 1), 0);
    // SAFETY: the vectors read end within the block. Arrays and vectors are plain data of one size.
    unsafe {
        let identities: V = transmute_copy(&[identity; N]);
        while done < vectorised && N <= vectorised {
            let first = done.min(vectorised - N);
            // Together, the vectors of one step cover as many bytes as they ask for ahead.
            let step = |position: usize, flat: usize| -> [[T; N]; N] {
                if flat < requesting {
                    x.request::<[T; N], N>(first, flat);
                    y.request::<[Y; N], N>(first, flat);
                }
                from_lanes(
                    #[inline(always)]
                    |line| {
                        let x = x.read::<T, N>(first + line, position);
                        let y = y.read::<Y, N>(first + line, position);
                        from_lanes(|lane| term(x[lane], y[lane]))
                    },
                )
            };
            let ends = step(last, whole);
            let mut partials: [V; N] =
                from_lanes(|line| is_new.select(transmute_copy(&ends[line]), identities));
            let merge = |one: V, other: [T; N]| -> V {
                transmute_copy(&combined(transmute_copy(&one), other, combine))
            };
            for position in (0..whole).step_by(N) {
                let values = step(position, position);
                partials = from_lanes(|line| merge(partials[line], values[line]));
                keep_rolled();
            }
            for round in 1..=N.ilog2() {
                for line in 0..N >> round {
                    let [low, high] = partials[line].zip::<T>(partials[line + (N >> round)]);
                    partials[line] = merge(low, transmute_copy(&high));
                }
            }
            let unseen =
                bytes_from::<V>((done - first) * size_of::<T>()).select(partials[0], identities);
            let results: [T; N] = transmute_copy(&merge(unseen, target.read(0, first)));
            target.write(0, first, results);
            done = first + N;
            keep_rolled();
        }
        for line in done..lines {
            let [mut result] = target.read::<T, 1>(0, line);
            for position in 0..width {
                result = combine(result, one_term(sources, line, position, term));
                keep_rolled();
            }
            target.write(0, line, [result]);
        }
    }
}

/// Combines each position of all lines into the accumulator of that position.
///
/// # Safety
///
/// As for [`fold_across`](super::long::fold_across), with a width below `N` and sources whose
/// lines adjoin or are all one value.
#[inline(always)]
pub unsafe fn fold_across<T: Copy, Y: Copy, const N: usize>(
    block: &Block,
    identity: T,
    combine: impl Fn(T, T) -> T + Copy,
    term: impl Fn(T, Y) -> T + Copy,
) {
    let (Block { target, width, lines, .. }, sources) = (*block, Sources::of(block));
    // A vector holds as many whole lines as fit. What its further lanes gather is dropped.
    let (step, total) = (N / width * width, width * lines);
    let (mut lanes, mut position) = ([identity; N], 0);
    // SAFETY: the vectors read end within the block.
    unsafe {
        while position + 3 * step + N <= total {
            let [a, b, c, d]: [[T; N]; 4] = from_lanes(
                #[inline(always)]
                |index| terms(sources, 0, position + index * step, term),
            );
            let four = combined(combined(a, b, combine), combined(c, d, combine), combine);
            lanes = combined(lanes, four, combine);
            position += 4 * step;
            keep_rolled();
        }
        while position + N <= total {
            lanes = combined(lanes, terms(sources, 0, position, term), combine);
            position += step;
            keep_rolled();
        }
        let lanes = spilled(lanes);
        for column in 0..width {
            let mut result = lanes[column];
            for lane in (column + width..step).step_by(width) {
                result = combine(result, lanes[lane]);
                keep_rolled();
            }
            for position in (position + column..total).step_by(width) {
                result = combine(result, one_term(sources, 0, position, term));
                keep_rolled();
            }
            target.write(0, column, [combine(target.read::<T, 1>(0, column)[0], result)]);
        }
    }
}
