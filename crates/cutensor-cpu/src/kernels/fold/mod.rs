//! Kernels that combine a block into accumulators, which the target holds in one line.

mod long;
mod short;

use cutensor_core::{DType, ReductionOp};
use num_complex::Complex;

use super::{Block, Kernel, Slot, least_width};
use crate::Isa;
use crate::math::vector::{greatest, least};
use crate::simd::{Narrow, from_lanes};

/// The ways to reduce a block. None reads beyond a narrow block.
#[derive(Clone, Copy, Debug)]
pub struct Folds {
    /// Combines each line into the accumulator of that line.
    pub along: Kernel,
    /// Combines each position of all lines into the accumulator of that position.
    pub across: Kernel,
    /// As `along`, for short lines. Those of each source adjoin, or are all one value.
    pub short_along: Kernel,
    /// As `across`, for such lines of fewer than [`least_width`] elements.
    pub short_across: Kernel,
}

/// The short fold in vectors of 16 bytes. Those hold too few elements of 8 bytes, whose sums get `wide` ones.
macro_rules! short_along {
    (narrow, $T:ty, $($arguments:expr),*) => {
        short::fold_along::<Narrow, _, _, { 16 / size_of::<$T>() }>($($arguments),*)
    };
    (wide, $T:ty, $($arguments:expr),*) => {{
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__m256i, __m512i};
            if const { BYTES == 64 && size_of::<$T>() >= 8 } {
                return short::fold_along::<__m512i, _, _, { 64 / size_of::<$T>() }>($($arguments),*);
            } else if const { BYTES >= 32 && size_of::<$T>() >= 8 } {
                return short::fold_along::<__m256i, _, _, { 32 / size_of::<$T>() }>($($arguments),*);
            }
        }
        short_along!(narrow, $T, $($arguments),*)
    }};
}

/// The [`Folds`] that use the kernels for long lines on short ones too. They are quicker to compile.
macro_rules! long_folds {
    ($isa:tt, $T:ty, $identity:expr, |$x:ident, $y:ident| $combined:expr, $term:expr) => {{
        const N: usize = least_width(size_of::<$T>());
        let along = kernel!($isa, |block| {
            long::fold_along::<_, _, N, { 16 / size_of::<$T>() }>(
                block,
                $identity,
                |$x: $T, $y: $T| $combined,
                $term,
            )
        });
        let across = kernel!($isa, |block| {
            long::fold_across::<_, _, N>(block, |$x: $T, $y: $T| $combined, $term)
        });
        Folds { along, across, short_along: along, short_across: across }
    }};
}

macro_rules! folds {
    ($isa:tt, $T:ty, $identity:expr, |$x:ident, $y:ident| $combined:expr) => {
        folds!(narrow $isa, $T, $identity, |$x, $y| $combined, |x: $T, (): ()| x)
    };
    ($vectors:ident $isa:tt, $T:ty, $identity:expr, |$x:ident, $y:ident| $combined:expr, $term:expr) => {
        Folds {
            short_along: kernel!($isa, |block| {
                short_along!($vectors, $T, block, $identity, |$x: $T, $y: $T| $combined, $term)
            }),
            short_across: kernel!($isa, |block| {
                short::fold_across::<_, _, { least_width(size_of::<$T>()) }>(block, $identity, |$x: $T, $y: $T| $combined, $term)
            }),
            ..long_folds!($isa, $T, $identity, |$x, $y| $combined, $term)
        }
    };
}

/// The kernels for `reduction` of the first source.
pub fn folds(isa: Isa, reduction: ReductionOp, dtype: DType) -> Option<Folds> {
    use ReductionOp::{Max, Min, Product, Sum};
    Some(match reduction {
        Sum if dtype == DType::Bool => folds(isa, Max, dtype)?,
        Product if dtype == DType::Bool => folds(isa, Min, dtype)?,
        _ if dtype.is_float() => with_type!(dtype, T in floats, match reduction {
            Sum => folds!(wide isa, T, 0.0, |x, y| x + y, |x: T, (): ()| x),
            Product => folds!(isa, T, 1.0, |x, y| x * y),
            Min => folds!(isa, T, T::INFINITY, |x, y| least(x, y)),
            Max => folds!(isa, T, T::NEG_INFINITY, |x, y| greatest(x, y)),
            _ => return None,
        }),
        Sum if dtype.is_complex() => with_type!(dtype.real(), T in floats, {
            folds!(wide isa, Complex<T>, Complex::ZERO, |x, y| x + y, |x: Complex<T>, (): ()| x)
        }),
        Product if dtype.is_complex() => with_type!(dtype.real(), T in floats, {
            long_folds!(isa, Complex<T>, Complex::ONE, |x, y| x * y, |x: Complex<T>, (): ()| x)
        }),
        Sum => {
            with_type!(dtype.size(), T in words, folds!(wide isa, T, 0, |x, y| x.wrapping_add(y), |x: T, (): ()| x))
        }
        Product => {
            with_type!(dtype.size(), T in words, long_folds!(isa, T, 1, |x, y| x.wrapping_mul(y), |x: T, (): ()| x))
        }
        Min | Max => with_type!(dtype.size(), T in words, {
            // With these bits flipped, each is the least of unsigned numbers.
            const FLIPS: [T; 4] = [0, !(T::MAX >> 1), T::MAX, T::MAX >> 1];
            let choice = 2 * u8::from(reduction == Max) + u8::from(dtype.is_signed_integer());
            folds!((isa, order @ [0 1 2 3] = choice), T, !FLIPS[order % 4], |x, y| {
                let flip = FLIPS[order % 4];
                (x ^ flip).min(y ^ flip) ^ flip
            })
        }),
        _ => return None,
    })
}

/// The kernels that sum the products of two sources, for the types that have them. The complex ones
/// are slow on short lines.
pub fn dot_products(isa: Isa, dtype: DType) -> Option<Folds> {
    Some(with_type!(dtype.real(), T in floats, match dtype.is_complex() {
        false => folds!(wide isa, T, 0.0, |x, y| x + y, |x: T, y: T| x * y),
        true => long_folds!(isa, Complex<T>, Complex::ZERO, |x, y| x + y, |x: Complex<T>, y: Complex<T>| x * y),
    }))
}

/// What a fold reads.
#[derive(Clone, Copy)]
struct Sources {
    x: Slot,
    y: Slot,
    /// See [`Block::prefetch_bound`].
    requesting: usize,
}

impl Sources {
    #[inline(always)]
    fn of(block: &Block) -> Self {
        Self { x: block.sources[0], y: block.sources[1], requesting: block.prefetch_bound() }
    }
}

/// # Safety
///
/// The group is in both slots.
#[inline(always)]
unsafe fn terms<T: Copy, Y: Copy, const N: usize>(
    Sources { x, y, requesting }: Sources,
    line: usize,
    position: usize,
    term: impl Fn(T, Y) -> T,
) -> [T; N] {
    // SAFETY: as the caller promises.
    let (x, y) = unsafe {
        if position < requesting {
            x.request::<T, N>(line, position);
            y.request::<Y, N>(line, position);
        }
        (x.read::<T, N>(line, position), y.read::<Y, N>(line, position))
    };
    from_lanes(|lane| term(x[lane], y[lane]))
}

/// # Safety
///
/// The element is in both slots.
#[inline(always)]
unsafe fn one_term<T, Y>(
    Sources { x, y, .. }: Sources,
    line: usize,
    position: usize,
    term: impl Fn(T, Y) -> T,
) -> T {
    // SAFETY: as the caller promises.
    let ([x], [y]) = unsafe { (x.read(line, position), y.read(line, position)) };
    term(x, y)
}

#[inline(always)]
fn combined<T: Copy, const N: usize>(x: [T; N], y: [T; N], combine: impl Fn(T, T) -> T) -> [T; N] {
    from_lanes(|lane| combine(x[lane], y[lane]))
}

/// Passes `lanes` through memory, so that the compiler cannot take apart the vectors that computed them.
#[inline(always)]
fn spilled<T: Copy>(lanes: T) -> T {
    /// A store that crosses cache lines is not forwarded to the loads that follow.
    #[repr(align(64))]
    struct Aligned<T>(T);
    std::hint::black_box(&Aligned(lanes)).0
}

/// `before` in the first `count` lanes, and `after` in the rest.
#[inline(always)]
fn spliced<T: Copy, const N: usize>(before: [T; N], count: usize, after: [T; N]) -> [T; N] {
    // Comparing lane numbers instead would be simplified lane by lane, and no longer vectorise.
    static FLAGS: [[u8; least_width(1)]; 2] = [[1; _], [0; _]];
    let is_before = &FLAGS.as_flattened()[least_width(1) - count % N..];
    from_lanes(|lane| {
        std::hint::select_unpredictable(is_before[lane] != 0, before[lane], after[lane])
    })
}
