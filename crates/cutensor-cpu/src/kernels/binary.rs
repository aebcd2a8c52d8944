//! Kernels for the operators of two and three operands.

use cutensor_core::{BinaryOp, DType};
use num_complex::Complex;

use super::unary::{narrow, widen};
use super::{Kernel, map_mostly};
use crate::Isa;
use crate::math::{complex, scalar, vector};

/// The kernel for `operator` on `dtype`. `Greater` and `GreaterEqual` have none: swap the operands.
pub fn binary(isa: Isa, operator: BinaryOp, dtype: DType) -> Option<Kernel> {
    match (operator, dtype) {
        _ if dtype.is_float() => float(isa, operator, dtype),
        _ if dtype.is_complex() => complex(isa, operator, dtype),
        (BinaryOp::Add | BinaryOp::Or, DType::Bool) => integer(isa, BinaryOp::Max, dtype),
        (BinaryOp::Mul | BinaryOp::And, DType::Bool) => integer(isa, BinaryOp::Min, dtype),
        _ => integer(isa, operator, dtype),
    }
}

/// The lesser, or NaN if either is.
#[inline(always)]
pub(super) fn least<T: PartialOrd>(x: T, y: T) -> T {
    if (x < y) | x.partial_cmp(&x).is_none() { x } else { y }
}

/// The greater, or NaN if either is.
#[inline(always)]
pub(super) fn greatest<T: PartialOrd>(x: T, y: T) -> T {
    if (x > y) | x.partial_cmp(&x).is_none() { x } else { y }
}

fn integer(isa: Isa, operator: BinaryOp, dtype: DType) -> Option<Kernel> {
    macro_rules! wrapping {
        (|$x:ident, $y:ident| $result:expr) => {
            with_type!(dtype.size(), T in words, lanewise!(isa, |$x: T, $y: T| $result))
        };
    }
    macro_rules! ordered {
        (|$x:ident, $y:ident| $result:expr) => {
            with_type!(dtype, T in integers, lanewise!(isa, |$x: T, $y: T| $result))
        };
    }
    Some(match operator {
        BinaryOp::Add => wrapping!(|x, y| x.wrapping_add(y)),
        BinaryOp::Sub => wrapping!(|x, y| x.wrapping_sub(y)),
        BinaryOp::Mul => wrapping!(|x, y| x.wrapping_mul(y)),
        BinaryOp::Equal => wrapping!(|x, y| u8::from(x == y)),
        BinaryOp::NotEqual => wrapping!(|x, y| u8::from(x != y)),
        BinaryOp::BitAnd => wrapping!(|x, y| x & y),
        BinaryOp::BitOr => wrapping!(|x, y| x | y),
        BinaryOp::BitXor => wrapping!(|x, y| x ^ y),
        BinaryOp::ShiftLeft => wrapping!(|x, y| x.unbounded_shl(y.min(T::BITS as T) as _)),
        BinaryOp::ShiftRight => ordered!(|x, y| {
            x.unbounded_shr(if (0..T::BITS as T).contains(&y) { y as u32 } else { T::BITS })
        }),
        BinaryOp::Min => ordered!(|x, y| x.min(y)),
        BinaryOp::Max => ordered!(|x, y| x.max(y)),
        BinaryOp::Less => ordered!(|x, y| u8::from(x < y)),
        BinaryOp::LessEqual => ordered!(|x, y| u8::from(x <= y)),
        BinaryOp::Pow => with_type!(dtype, T in integers, {
            elementwise!(|x: T, y: T| scalar::wrapping_power(x.into(), y.into()) as T)
        }),
        BinaryOp::FloorDiv if dtype.is_signed_integer() => with_type!(dtype, T in signed, {
            elementwise!(|x: T, y: T| scalar::floor_divide_signed(x as _, y as _) as T)
        }),
        BinaryOp::FloorDiv => with_type!(dtype.size(), T in words, {
            elementwise!(|x: T, y: T| x.checked_div(y).unwrap_or(0))
        }),
        _ => return None,
    })
}

fn float(isa: Isa, operator: BinaryOp, dtype: DType) -> Option<Kernel> {
    macro_rules! vectors {
        (|$x:ident, $y:ident| $result:expr) => {
            with_type!(dtype, T in floats, lanewise!(isa, |$x: T, $y: T| $result))
        };
    }
    Some(match operator {
        BinaryOp::Add => vectors!(|x, y| x + y),
        BinaryOp::Sub => vectors!(|x, y| x - y),
        BinaryOp::Mul => vectors!(|x, y| x * y),
        BinaryOp::Div => vectors!(|x, y| x / y),
        BinaryOp::Min => vectors!(|x, y| least(x, y)),
        BinaryOp::Max => vectors!(|x, y| greatest(x, y)),
        BinaryOp::Equal => vectors!(|x, y| u8::from(x == y)),
        BinaryOp::NotEqual => vectors!(|x, y| u8::from(x != y)),
        BinaryOp::Less => vectors!(|x, y| u8::from(x < y)),
        BinaryOp::LessEqual => vectors!(|x, y| u8::from(x <= y)),
        BinaryOp::LogAddExp => vectors!(|x, y| vector::log_add_exp::<T, BYTES>(x, y)),
        BinaryOp::Pow if dtype == DType::F32 => kernel!(isa, |block| map_mostly(
            block,
            |x: f32, y: f32| x.is_finite() & (y.abs() < 4e6) & (y != 0.0),
            #[inline(always)]
            |x: f32, y: f32| -> f32 { vector::pow_single::<BYTES>(x, y) },
            f32::powf,
        )),
        BinaryOp::Pow => elementwise!(|x: f64, y: f64| x.powf(y)),
        BinaryOp::FloorDiv if dtype == DType::F32 => {
            elementwise!(|x: f32, y: f32| scalar::floor_divide_single(x, y))
        }
        BinaryOp::FloorDiv => elementwise!(|x: f64, y: f64| scalar::floor_divide_double(x, y)),
        _ => return None,
    })
}

fn complex(isa: Isa, operator: BinaryOp, dtype: DType) -> Option<Kernel> {
    macro_rules! vectors {
        (|$x:ident, $y:ident| $result:expr) => {
            with_type!(dtype.real(), T in floats, {
                lanewise!(isa, |$x: Complex<T>, $y: Complex<T>| $result)
            })
        };
    }
    macro_rules! singly {
        (|$x:ident, $y:ident| $result:expr) => {
            with_type!(dtype.real(), T in floats, {
                elementwise!(|$x: Complex<T>, $y: Complex<T>| $result)
            })
        };
    }
    Some(match operator {
        BinaryOp::Add => vectors!(|x, y| x + y),
        BinaryOp::Sub => vectors!(|x, y| x - y),
        BinaryOp::Mul => vectors!(|x, y| x * y),
        BinaryOp::Equal => singly!(|x, y| u8::from(x == y)),
        BinaryOp::NotEqual => singly!(|x, y| u8::from(x != y)),
        BinaryOp::Div => singly!(|x, y| narrow::<T>(complex::divide(widen(x), widen(y)))),
        BinaryOp::Pow => singly!(|x, y| narrow::<T>(complex::pow(widen(x), widen(y)))),
        _ => return None,
    })
}

/// The kernel for `outer(inner(x, y), z)`, or if `is_swapped` for `outer(z, inner(x, y))`.
///
/// Both operations round, so the bits are those of two kernels; the saving is a pass over the block.
pub fn pair(
    isa: Isa,
    inner: BinaryOp,
    outer: BinaryOp,
    is_swapped: bool,
    dtype: DType,
) -> Option<Kernel> {
    macro_rules! then {
        ($inner:tt) => {
            with_type!(dtype, T in floats, match outer {
                BinaryOp::Add => lanewise!(isa, |x: T, y: T, z: T| (x $inner y) + z),
                BinaryOp::Mul => lanewise!(isa, |x: T, y: T, z: T| (x $inner y) * z),
                BinaryOp::Sub if is_swapped => lanewise!(isa, |x: T, y: T, z: T| z - (x $inner y)),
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
