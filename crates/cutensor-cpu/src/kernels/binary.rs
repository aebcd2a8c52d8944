//! Kernels for the operators of two and three operands.

use std::cell::Cell;
use std::mem::MaybeUninit;

use cutensor_core::{BinaryOp, DType};
use num_complex::Complex;

use super::division::division;
use super::unary::{narrow, widen};
use super::{Block, Kernel, LANES, Slot, any_lane, for_each_group, map_elements, map_mostly};
use crate::Isa;
use crate::math::system;
use crate::math::vector::division::Part;
use crate::math::vector::{
    self, Real, greatest, has_multiply_add, inverse, least, or_if_nan, power,
};
use crate::math::{complex, scalar};
use crate::simd::{from_lanes, keep_rolled};

/// The logarithms of so many bases wait on the stack.
const POWERS_AT_ONCE: usize = 512;

/// The kernel for `operator` on `dtype`. `Greater` and `GreaterEqual` have none: swap the operands.
pub fn binary(isa: Isa, operator: BinaryOp, dtype: DType) -> Option<Kernel> {
    match (operator, dtype) {
        _ if dtype.is_complex() => complex(isa, operator, dtype),
        (BinaryOp::FloorDiv, _) => division(isa, Part::Quotient, dtype),
        (BinaryOp::Remainder, _) => division(isa, Part::Remainder, dtype),
        (BinaryOp::Fmod, _) => division(isa, Part::Fmod, dtype),
        _ if dtype.is_float() => float(isa, operator, dtype),
        (_, DType::Bool) if let Some(kernel) = logical(isa, operator) => Some(kernel),
        _ => integer(isa, operator, dtype),
    }
}

/// The kernel for `operator` on `Bool`, if there is one that takes any nonzero byte as true.
pub fn logical(isa: Isa, operator: BinaryOp) -> Option<Kernel> {
    use BinaryOp::*;
    Some(match operator {
        Add | Or | BitOr | Max => lanewise!(isa, |x: u8, y: u8| (x | y).min(1)),
        Mul | And | BitAnd | Min => lanewise!(isa, |x: u8, y: u8| x.min(y).min(1)),
        NotEqual | BitXor => lanewise!(isa, |x: u8, y: u8| x.min(1) ^ y.min(1)),
        _ => return None,
    })
}

fn integer(isa: Isa, operator: BinaryOp, dtype: DType) -> Option<Kernel> {
    use BinaryOp::*;
    macro_rules! wrapping {
        (|$x:ident, $y:ident| $result:expr) => {
            with_type!(dtype.size(), T in words, lanewise!(isa, |$x: T, $y: T| $result))
        };
    }
    /// One kernel for both signs and for two operators. With the bits `$flip` flipped, operands compare as
    /// unsigned ones; in reverse if `$is_second`.
    macro_rules! ordered {
        ($is_second:ident = $choice:expr, $flip:ident, |$x:ident, $y:ident| $result:expr) => {{
            let choice = 2 * u8::from($choice) + u8::from(dtype.is_signed_integer());
            with_type!(dtype.size(), T in words, shared!(isa, variant @ [0 1 2 3] = choice, |block| {
                let $is_second = variant >= 2;
                let top = T::from(variant % 2 == 1) << (T::BITS - 1);
                let $flip = if $is_second { !top } else { top };
                lanes!(block, |$x: T, $y: T| $result)
            }))
        }};
    }
    Some(match operator {
        Add => wrapping!(|x, y| x.wrapping_add(y)),
        Sub => wrapping!(|x, y| x.wrapping_sub(y)),
        Mul => wrapping!(|x, y| x.wrapping_mul(y)),
        Equal | NotEqual => with_type!(dtype.size(), T in words, {
            shared!(isa, negation @ [0 1] = u8::from(operator == NotEqual), |block| {
                lanes!(block, |x: T, y: T| u8::from(x == y) ^ negation as u8)
            })
        }),
        BitAnd | BitOr | BitXor => with_type!(dtype.size(), T in words, {
            shared!(isa, variant @ [0 1 2] = u8::from(operator != BitAnd) + u8::from(operator == BitXor), |block| {
                // Which of the bits that are set in both, and in just one, are kept.
                let (both, one) = [(T::MAX, 0), (T::MAX, T::MAX), (0, T::MAX)][variant];
                lanes!(block, |x: T, y: T| x & y & both | (x ^ y) & one)
            })
        }),
        ShiftLeft => wrapping!(|x, y| x.unbounded_shl(y.min(T::BITS as T) as _)),
        ShiftRight => with_type!(dtype.size(), T in words, {
            shared!(isa, sign @ [0 1] = u8::from(dtype.is_signed_integer()), |block| {
                lanes!(block, |x: T, y: T| {
                    // Complementing a negative number before and after brings ones in.
                    let fill = (x >> (T::BITS - 1) & sign as T).wrapping_neg();
                    (x ^ fill).unbounded_shr(y.min(T::BITS as T) as _) ^ fill
                })
            })
        }),
        Min | Max | Fmin | Fmax => {
            ordered!(_is_max = matches!(operator, Max | Fmax), flip, |x, y| {
                (x ^ flip).min(y ^ flip) ^ flip
            })
        }
        Less | LessEqual => ordered!(or_equal = operator == LessEqual, flip, |x, y| {
            u8::from((x ^ flip < y ^ flip) != or_equal)
        }),
        Pow => with_type!(dtype, T in integers, {
            elementwise!(|x: T, y: T| scalar::wrapping_power(x.into(), y.into()) as T)
        }),
        _ => return None,
    })
}

fn float(isa: Isa, operator: BinaryOp, dtype: DType) -> Option<Kernel> {
    use BinaryOp::*;
    macro_rules! vectors {
        (|$x:ident, $y:ident| $result:expr) => {
            with_type!(dtype, T in floats, lanewise!(isa, |$x: T, $y: T| $result))
        };
    }
    macro_rules! vectors_or {
        (|$x:ident, $y:ident| $result:expr, $library:path) => {
            with_type!(dtype, T in floats, kernel!(isa, |block| {
                lanes_or!(block, |$x: T, $y: T| $result, |x: T, y: T| T::of($library(x.widened(), y.widened())))
            }))
        };
    }
    Some(match operator {
        Add => vectors!(|x, y| x + y),
        Sub => vectors!(|x, y| x - y),
        Mul => vectors!(|x, y| x * y),
        Div => vectors!(|x, y| x / y),
        Min => vectors!(|x, y| least(x, y)),
        Max => vectors!(|x, y| greatest(x, y)),
        Fmin => vectors!(|x, y| least(or_if_nan(x, y), or_if_nan(y, x))),
        Fmax => vectors!(|x, y| greatest(or_if_nan(x, y), or_if_nan(y, x))),
        Equal | NotEqual => with_type!(dtype, T in floats, {
            shared!(isa, negation @ [0 1] = u8::from(operator == NotEqual), |block| {
                lanes!(block, |x: T, y: T| u8::from(x == y) ^ negation as u8)
            })
        }),
        Less => vectors!(|x, y| u8::from(x < y)),
        LessEqual => vectors!(|x, y| u8::from(x <= y)),
        CopySign => vectors!(|x, y| x.copysign(y)),
        Complex => vectors!(|x, y| [x, y]),
        LogAddExp => vectors!(|x, y| vector::log_add_exp::<T, BYTES>(x, y)),
        Hypot => vectors_or!(|x, y| vector::complex::hypot::<T, BYTES>(x, y), f64::hypot),
        Atan2 => vectors_or!(|y, x| inverse::atan2::<T, BYTES>(y, x), f64::atan2),
        Pow => match dtype {
            DType::F32 => kernel!(isa, |block| powers::<f32, BYTES>(block, system::powf)),
            DType::F64 => kernel!(isa, |block| powers::<f64, BYTES>(block, system::pow)),
            _ => return None,
        },
        _ => return None,
    })
}

/// # Safety
///
/// As for a [`Kernel`].
#[inline(always)]
unsafe fn powers<T: Real, const BYTES: usize>(block: &Block, slow: fn(T, T) -> T) {
    // SAFETY: as the caller promises.
    unsafe {
        if const { !has_multiply_add(BYTES) } {
            return map_elements(block, slow);
        }
        for line in 0..block.lines {
            for start in (0..block.width).step_by(POWERS_AT_ONCE) {
                // The last part has at least one group, for which it may overlap the one before.
                let at = start.min(block.width.saturating_sub(LANES));
                let from = |slot: Slot| Slot { start: slot.at::<T>(line, at).cast(), ..slot };
                let ([x, y, _], width) = (block.sources, POWERS_AT_ONCE.min(block.width - at));
                let (target, sources) = (from(block.target), [from(x), from(y), from(y)]);
                some_powers::<T, BYTES>(&Block { target, sources, width, lines: 1 }, slow);
                keep_rolled();
            }
        }
    }
}

/// Takes all the logarithms and then all the exponentials. In one loop the chain of dependent instructions
/// is so long that the processor cannot overlap enough groups.
///
/// # Safety
///
/// As for a [`Kernel`], with one line of at most [`POWERS_AT_ONCE`].
#[inline(always)]
unsafe fn some_powers<T: Real, const BYTES: usize>(block: &Block, slow: fn(T, T) -> T) {
    #[repr(align(64))]
    struct Logs<T>(MaybeUninit<[[[T; LANES]; 2]; POWERS_AT_ONCE / LANES]>);
    let mut logs = Logs::<T>(MaybeUninit::uninit());
    let first = logs.0.as_mut_ptr().cast::<[[T; LANES]; 2]>();
    let next = Cell::new(first);
    let take = || next.replace(next.get().wrapping_add(1));
    // SAFETY: as the caller promises. Both loops visit the same groups, for which there is room.
    unsafe {
        for_each_group(
            block.width,
            LANES,
            #[inline(always)]
            |at| {
                let x = block.sources[0].read::<T, LANES>(0, at);
                let (mut high, mut low) = (x, x);
                for lane in 0..LANES {
                    (high[lane], low[lane]) = power::long_log::<T, BYTES>(x[lane].magnitude());
                }
                take().write([high, low]);
            },
        );
        next.set(first);
        map_mostly(
            block,
            #[inline(always)]
            |x, y| {
                let [high, low] = take().read();
                let sizes = from_lanes(
                    #[inline(always)]
                    |lane| power::magnitude_power::<T, BYTES>((high[lane], low[lane]), y[lane]),
                );
                // Signs and zeros are a fifth of the work, and most groups have none.
                if !any_lane(
                    #[inline(always)]
                    |lane| !T::is_positive_normal(x[lane]),
                ) {
                    return sizes;
                }
                from_lanes(
                    #[inline(always)]
                    |lane| power::with_sign(x[lane], y[lane], sizes[lane]),
                )
            },
            &slow,
        );
    }
}

fn complex(isa: Isa, operator: BinaryOp, dtype: DType) -> Option<Kernel> {
    macro_rules! vectors {
        (|$x:ident, $y:ident| $result:expr) => {
            with_type!(dtype.real(), T in floats, {
                lanewise!(isa, |$x: Complex<T>, $y: Complex<T>| $result)
            })
        };
    }
    Some(match operator {
        BinaryOp::Add => vectors!(|x, y| x + y),
        BinaryOp::Sub => vectors!(|x, y| x - y),
        BinaryOp::Mul => vectors!(|x, y| x * y),
        BinaryOp::Equal | BinaryOp::NotEqual => with_type!(dtype.real(), T in floats, {
            shared!(isa, negation @ [0 1] = u8::from(operator == BinaryOp::NotEqual), |block| {
                lanes!(block, |x: Complex<T>, y: Complex<T>| {
                    u8::from((x.re == y.re) & (x.im == y.im)) ^ negation as u8
                })
            })
        }),
        BinaryOp::Div => with_type!(dtype.real(), T in floats, kernel!(isa, |block| lanes_or!(
            block,
            |x: Complex<T>, y: Complex<T>| narrow::<T>(vector::complex::divide(widen(x), widen(y))),
            |x, y| narrow::<T>(complex::divide(widen(x), widen(y)))
        ))),
        BinaryOp::Pow => with_type!(dtype.real(), T in floats, {
            elementwise!(|x: Complex<T>, y: Complex<T>| narrow::<T>(complex::pow(widen(x), widen(y))))
        }),
        _ => return None,
    })
}

/// Which operand of the outer operator of a [`pair`] is the inner one's result.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Side {
    Left,
    Right,
}

/// The kernel for `outer(inner(x, y), z)`, or for `outer(z, inner(x, y))`.
///
/// Both operations round, so the bits are those of two kernels; the saving is a pass over the block.
pub fn pair(
    isa: Isa,
    inner: BinaryOp,
    outer: BinaryOp,
    side: Side,
    dtype: DType,
) -> Option<Kernel> {
    macro_rules! then {
        ($inner:tt) => {
            with_type!(dtype, T in floats, match outer {
                BinaryOp::Add => lanewise!(isa, |x: T, y: T, z: T| (x $inner y) + z),
                BinaryOp::Mul => lanewise!(isa, |x: T, y: T, z: T| (x $inner y) * z),
                BinaryOp::Sub if side == Side::Right => lanewise!(isa, |x: T, y: T, z: T| z - (x $inner y)),
                BinaryOp::Sub => lanewise!(isa, |x: T, y: T, z: T| (x $inner y) - z),
                _ => return None,
            })
        };
    }
    Some(match inner {
        BinaryOp::Add => then!(+),
        BinaryOp::Sub => then!(-),
        BinaryOp::Mul => then!(*),
        _ => return None,
    })
}

/// The kernel that takes the second source where the first is true, else the third.
pub fn select(isa: Isa, size: usize) -> Option<Kernel> {
    Some(with_type!(size, T in sizes, {
        lanewise!(isa, |condition: u8, yes: T, no: T| if condition != 0 { yes } else { no })
    }))
}
