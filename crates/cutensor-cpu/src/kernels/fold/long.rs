//! Folds with vectors within each line, wherever the lines are.

use std::mem::{MaybeUninit, transmute_copy};

use super::{Sources, combined, one_term, spilled, spliced, terms};
use crate::kernels::{Block, for_each_group};
use crate::simd::{Narrow, Zip, keep_rolled};

/// How many elements of a line are summed apart before they join the rest, to keep errors small.
const STRETCH: usize = 1024;

/// Lines up to this long are read one after another, into partial results on the stack.
const HELD_BYTES: usize = 8 << 10;

#[repr(align(64))]
struct Held(MaybeUninit<[u8; HELD_BYTES]>);

/// Combines in a tree. It is apart so that the loop before it is vectorised at full width.
#[inline(always)]
fn total<T: Copy, const N: usize, const NARROW: usize>(
    lanes: [T; N],
    combine: impl Fn(T, T) -> T + Copy,
) -> T {
    let mut lanes = spilled(lanes);
    if const { size_of::<T>() < 4 } {
        // The compiler would take so many lanes apart, so they are kept in vectors of 16 bytes.
        // SAFETY: `NARROW` of `T` make such a vector, which every processor has, and `N` make four.
        unsafe {
            let [a, b, c, d]: [[T; NARROW]; 4] = transmute_copy(&lanes);
            let mut rest = combined(combined(a, b, combine), combined(c, d, combine), combine);
            unrolled!(_round < NARROW.ilog2() as usize, {
                let vector: Narrow = transmute_copy(&rest);
                let [low, high] = vector.zip::<T>(vector);
                rest = combined(transmute_copy(&low), transmute_copy(&high), combine);
            });
            return spilled(rest)[0];
        }
    }
    unrolled!(round < N.ilog2() as usize, {
        let half = N >> (round + 1);
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    });
    lanes[0]
}

/// # Safety
///
/// As for a [`Kernel`](super::Kernel), but the target is one accumulator for each line.
#[inline(always)]
pub unsafe fn fold_along<T: Copy, Y: Copy, const N: usize, const NARROW: usize>(
    block: &Block,
    identity: T,
    combine: impl Fn(T, T) -> T + Copy,
    term: impl Fn(T, Y) -> T + Copy,
) {
    let (Block { target, width, lines, .. }, sources) = (*block, Sources::of(block));
    // SAFETY: every group read ends within the width.
    unsafe {
        for line in 0..lines {
            let [mut result] = target.read::<T, 1>(0, line);
            if width < N {
                for position in 0..width {
                    result = combine(result, one_term(sources, line, position, term));
                    keep_rolled();
                }
            } else {
                let mut lanes = [identity; N];
                let (mut position, end) = (0, (width - 1) / N * N);
                while position + N < end {
                    let stop = (end - N).min(position + STRETCH);
                    let mut partial = [identity; N];
                    while position < stop {
                        let first = terms(sources, line, position, term);
                        let second = terms(sources, line, position + N, term);
                        partial = combined(partial, combined(first, second, combine), combine);
                        position += 2 * N;
                        keep_rolled();
                    }
                    lanes = combined(lanes, partial, combine);
                }
                if position < end {
                    lanes = combined(lanes, terms(sources, line, position, term), combine);
                }
                // The last group overlaps the one before it.
                let last = terms(sources, line, width - N, term);
                let last = spliced([identity; N], width.wrapping_neg() % N, last);
                result =
                    combine(result, total::<T, N, NARROW>(combined(lanes, last, combine), combine));
            }
            target.write(0, line, [result]);
        }
    }
}

/// # Safety
///
/// As for a [`Kernel`](super::Kernel), but the target is one accumulator for each position.
#[inline(always)]
pub unsafe fn fold_across<T: Copy, Y: Copy, const N: usize>(
    block: &Block,
    combine: impl Fn(T, T) -> T + Copy,
    term: impl Fn(T, Y) -> T + Copy,
) {
    let (Block { target, width, lines, .. }, sources) = (*block, Sources::of(block));
    // SAFETY: every group ends within the width. Partial results are written before they are read.
    unsafe {
        if width < N {
            for position in 0..width {
                let mut result = one_term(sources, 0, position, term);
                for line in 1..lines {
                    result = combine(result, one_term(sources, line, position, term));
                    keep_rolled();
                }
                target.write(0, position, [combine(target.read::<T, 1>(0, position)[0], result)]);
            }
            return;
        }
        // The last group overlaps the one before it, so its accumulators are read before any change.
        let last = width - N;
        let before_last = target.read(0, last);
        // As a closure it would be too large to be inlined, and lose its instruction set.
        macro_rules! finish {
            ($position:expr, $partial:expr) => {{
                let before =
                    if $position == last { before_last } else { target.read(0, $position) };
                target.write(0, $position, combined(before, $partial, combine));
            }};
        }
        if lines < 4 || width * size_of::<T>() > HELD_BYTES {
            return for_each_group(
                width,
                N,
                #[inline(always)]
                |position| {
                    let mut partial = terms(sources, 0, position, term);
                    for line in 1..lines {
                        partial = combined(partial, terms(sources, line, position, term), combine);
                        keep_rolled();
                    }
                    finish!(position, partial);
                },
            );
        }

        // Going down the columns of shorter lines would hide from the processor what to fetch next.
        let mut held = Held(MaybeUninit::uninit());
        let held = held.0.as_mut_ptr().cast::<T>();
        let middle = |position| held.add(position).cast::<[T; N]>();
        let mut ends = [terms(sources, 0, 0, term), terms(sources, 0, last, term)];
        for position in (N..last).step_by(N) {
            middle(position).write(terms(sources, 0, position, term));
            keep_rolled();
        }
        for line in 1..lines {
            ends[0] = combined(ends[0], terms(sources, line, 0, term), combine);
            let mut position = N;
            while position < last {
                let values = terms(sources, line, position, term);
                middle(position).write(combined(middle(position).read(), values, combine));
                position += N;
                keep_rolled();
            }
            ends[1] = combined(ends[1], terms(sources, line, last, term), combine);
            keep_rolled();
        }
        finish!(0, ends[0]);
        for position in (N..last).step_by(N) {
            finish!(position, middle(position).read());
            keep_rolled();
        }
        finish!(last, ends[1]);
    }
}
