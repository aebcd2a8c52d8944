//! Kernels for the operators of one operand.

use cutensor_core::{DType, UnaryOp};
use num_complex::{Complex, Complex64};

use super::{Block, Kernel, map_elements};
use crate::Isa;
use crate::math::vector::power::{self, Base};
use crate::math::vector::{
    self, HYPERBOLIC_LIMIT, Real as Float, TRIGONOMETRIC_LIMIT, erf, inverse, unless,
};
use crate::math::{complex, scalar, system};

/// The kernel for `operator`, unless it is undefined for `dtype` or returns its operand.
pub fn unary(isa: Isa, operator: UnaryOp, dtype: DType) -> Option<Kernel> {
    match operator {
        UnaryOp::Abs if dtype.is_half() => Some(lanewise!(isa, |x: u16| x & 0x7fff)),
        _ if dtype.is_float() => float(isa, operator, dtype),
        _ if dtype.is_complex() => complex(isa, operator, dtype),
        _ => Some(match operator {
            UnaryOp::Not => lanewise!(isa, |x: u8| x ^ 1),
            UnaryOp::Negate => {
                with_type!(dtype.size(), T in words, lanewise!(isa, |x: T| x.wrapping_neg()))
            }
            UnaryOp::Abs => with_type!(dtype, T in signed, lanewise!(isa, |x: T| x.wrapping_abs())),
            UnaryOp::Relu | UnaryOp::Sign => clamp(isa, operator, dtype)?,
            _ => return None,
        }),
    }
}

/// `Relu` and `Sign` both keep an integer within bounds.
fn clamp(isa: Isa, operator: UnaryOp, dtype: DType) -> Option<Kernel> {
    let choice =
        if operator == UnaryOp::Relu { 0 } else { 1 + u8::from(dtype.is_signed_integer()) };
    Some(with_type!(dtype.size(), T in {1 => i8, 2 => i16, 4 => i32, 8 => i64}, {
        shared!(isa, variant @ [0 1 2] = choice, |block| {
            // With the top bit flipped, unsigned numbers are in the order of signed ones.
            let (flip, low, high) = [(0, 0, T::MAX), (T::MIN, T::MIN, T::MIN + 1), (0, -1, 1)][variant];
            lanes!(block, |x: T| (x ^ flip).max(low).min(high) ^ flip)
        })
    }))
}

fn float(isa: Isa, operator: UnaryOp, dtype: DType) -> Option<Kernel> {
    use UnaryOp::*;
    macro_rules! vectors {
        (|$x:ident| $result:expr) => {
            with_type!(dtype, T in floats, lanewise!(isa, |$x: T| $result))
        };
    }
    /// Two operators with one kernel, in which `$is_second` says which is meant.
    macro_rules! twins {
        ($is_second:ident = $second:ident, |$x:ident| $result:expr) => {
            with_type!(dtype, T in floats, {
                shared!(isa, variant @ [0 1] = u8::from(operator == $second), |block| {
                    let $is_second = variant == 1;
                    lanes!(block, |$x: T| $result)
                })
            })
        };
    }
    macro_rules! vectors_within {
        ($limit:expr, |$x:ident| $result:expr, $library:path) => {
            with_type!(dtype, T in floats, kernel!(isa, |block| lanes_or!(
                block,
                |$x: T| unless($x.abs() > T::of($limit), $result),
                |x: T| T::of($library(x.widened()))
            )))
        };
    }
    Some(match operator {
        Negate => vectors!(|x| -x),
        Abs => vectors!(|x| x.abs()),
        Sign => vectors!(|x| if x.abs() > 0.0 { T::copysign(1.0, x) } else { x.abs() }),
        Sqrt => vectors!(|x| x.sqrt()),
        Rsqrt => vectors!(|x| 1.0 / x.sqrt()),
        Reciprocal => vectors!(|x| 1.0 / x),
        Ceil => vectors!(|x| x.ceil()),
        Floor => vectors!(|x| x.floor()),
        Trunc => vectors!(|x| x.trunc()),
        Round => vectors!(|x| x.round_ties_even()),
        Relu => vectors!(|x| if x < 0.0 { 0.0 } else { x }),
        SoftSign => vectors!(|x| x / (1.0 + x.abs())),
        Exp => vectors!(|x| vector::exp::<T, BYTES>(x)),
        Exp2 => vectors!(|x| power::exp2::<T, BYTES>(x)),
        Expm1 => vectors!(|x| vector::expm1::<T, BYTES>(x)),
        #[expect(clippy::redundant_closure, reason = "only a closure is sure to be inlined")]
        Log => with_type!(dtype, T in floats, kernel!(isa, |block| logarithms::<T, BYTES>(
            block,
            #[inline(always)]
            |f, exponent| vector::log_of_parts::<T, BYTES>(f, exponent)
        ))),
        Log1p => vectors!(|x| vector::log1p::<T, BYTES>(x)),
        Log2 | Log10 => with_type!(dtype, T in floats, {
            shared!(isa, variant @ [0 1] = u8::from(operator == Log10), |block| {
                let base = if variant == 1 { Base::ten() } else { Base::two() };
                logarithms::<T, BYTES>(
                    block,
                    #[inline(always)]
                    |f, exponent| power::log_to::<T, BYTES>(base, f, exponent),
                )
            })
        }),
        Tanh => vectors!(|x| vector::tanh::<T, BYTES>(x)),
        Sigmoid => vectors!(|x| vector::sigmoid::<T, BYTES>(x)),
        Swish => vectors!(|x| vector::swish::<T, BYTES>(x)),
        Mish => vectors!(|x| vector::mish::<T, BYTES>(x)),
        SoftPlus => vectors!(|x| vector::softplus::<T, BYTES>(x)),
        Sin => {
            vectors_within!(TRIGONOMETRIC_LIMIT, |x| vector::sin_cos::<T, BYTES>(x).0, system::sin)
        }
        Cos => {
            vectors_within!(TRIGONOMETRIC_LIMIT, |x| vector::sin_cos::<T, BYTES>(x).1, system::cos)
        }
        Tan => vectors_within!(TRIGONOMETRIC_LIMIT, |x| vector::tan::<T, BYTES>(x), system::tan),
        Sinh => vectors_within!(HYPERBOLIC_LIMIT, |x| vector::sinh::<T, BYTES>(x), libm::sinh),
        Cosh => vectors_within!(HYPERBOLIC_LIMIT, |x| vector::cosh::<T, BYTES>(x), libm::cosh),
        Asin | Acos => {
            twins!(is_cosine = Acos, |x| inverse::asin_or_acos::<T, BYTES>(x, is_cosine))
        }
        Atan => vectors!(|x| inverse::atan2::<T, BYTES>(x, 1.0)),
        Asinh | Acosh => {
            twins!(is_cosine = Acosh, |x| inverse::asinh_or_acosh::<T, BYTES>(x, is_cosine))
        }
        Atanh => vectors!(|x| inverse::atanh::<T, BYTES>(x)),
        Erf if dtype == DType::F32 => lanewise!(isa, |x: f32| erf::erf_single::<BYTES>(x)),
        Erf => lanewise!(isa, |x: f64| erf::erf_double::<BYTES>(x)),
        ErfInv => with_type!(dtype, T in floats, kernel!(isa, |block| lanes_or!(
            block,
            |x: T| erf::erf_inverse::<T, BYTES>(x),
            |x: T| T::of(scalar::erf_inverse(x.widened()))
        ))),
        _ => return None,
    })
}

/// Maps each element through its [parts](vector::log_parts), for which AVX-512 has instructions.
///
/// # Safety
///
/// As for a [`Kernel`], compiled for vectors of `BYTES`.
#[inline(always)]
unsafe fn logarithms<T: Float, const BYTES: usize>(block: &Block, of_parts: impl Fn(T, T) -> T) {
    // SAFETY: as the caller promises.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if const { BYTES == 64 } {
            return super::map_groups(
                block,
                #[inline(always)]
                |x: [T; super::LANES], _: [(); _], _: [(); _]| {
                    let [fractions, exponents] = crate::simd::fractions_and_exponents(x);
                    crate::simd::from_lanes(
                        #[inline(always)]
                        |lane| of_parts(fractions[lane] - T::of(1.0), exponents[lane]),
                    )
                },
            );
        }
        lanes!(block, |x: T| {
            let (f, exponent) = vector::log_parts(x);
            of_parts(f, exponent)
        })
    }
}

#[inline(always)]
pub(super) fn widen<T: Float>(z: Complex<T>) -> Complex64 {
    Complex::new(z.re.widened(), z.im.widened())
}

#[inline(always)]
pub(super) fn narrow<T: Float>(z: Complex64) -> Complex<T> {
    Complex::new(T::of(z.re), T::of(z.im))
}

/// Applies `function` to one element at a time, in double precision.
///
/// # Safety
///
/// As for a [`Kernel`].
#[inline(never)]
unsafe fn in_doubles<T: Float>(block: &Block, function: fn(Complex64) -> Complex64) {
    // SAFETY: as the caller promises.
    unsafe { map_elements(block, |z: Complex<T>, (): ()| narrow::<T>(function(widen(z)))) }
}

fn complex(isa: Isa, operator: UnaryOp, dtype: DType) -> Option<Kernel> {
    use UnaryOp::*;
    macro_rules! vectors {
        (|$z:ident| $result:expr) => {
            with_type!(dtype.real(), T in floats, lanewise!(isa, |$z: Complex<T>| $result))
        };
    }
    macro_rules! vectors_or {
        (|$z:ident| $result:expr, $slow:path) => {
            with_type!(dtype.real(), T in floats, kernel!(isa, |block| {
                lanes_or!(block, |$z: Complex<T>| $result, |z| narrow::<T>($slow(widen(z))))
            }))
        };
    }
    macro_rules! doubles {
        ($function:path) => {
            // SAFETY: this is a `Kernel`, whose caller vouches for the block.
            with_type!(dtype.real(), T in floats, (|block| unsafe { in_doubles::<T>(block, $function) }) as Kernel)
        };
    }
    Some(match operator {
        Negate | Conjugate => with_type!(dtype.real(), T in floats, {
            shared!(isa, variant @ [0 1] = u8::from(operator == Negate), |block| {
                // Only if both parts take the same steps do they stay side by side in vectors.
                let signs = [[0.0, -0.0], [-0.0, -0.0]][variant].map(T::to_bits);
                lanes!(block, |z: [T; 2]| {
                    [z[0].to_bits() ^ signs[0], z[1].to_bits() ^ signs[1]]
                })
            })
        }),
        Real => vectors!(|z| z.re),
        Imag => vectors!(|z| z.im),
        Round => vectors!(|z| Complex::new(z.re.round_ties_even(), z.im.round_ties_even())),
        Abs => with_type!(dtype.real(), T in floats, kernel!(isa, |block| lanes_or!(
            block,
            |z: Complex<T>| vector::complex::hypot::<T, BYTES>(z.re, z.im),
            |z| T::of(widen(z).norm())
        ))),
        Exp => vectors_or!(|z| vector::complex::exp::<T, BYTES>(z), complex::exp),
        Reciprocal => vectors_or!(
            |z| narrow::<T>(vector::complex::divide(Complex64::ONE, widen(z))),
            complex::reciprocal
        ),
        Sign => doubles!(complex::sign),
        Sqrt => doubles!(complex::sqrt),
        Rsqrt => doubles!(complex::rsqrt),
        Exp2 => doubles!(complex::exp2),
        Expm1 => doubles!(complex::expm1),
        Log => doubles!(complex::log),
        Log2 => doubles!(complex::log2),
        Log10 => doubles!(complex::log10),
        Log1p => doubles!(complex::log1p),
        Sigmoid => doubles!(complex::sigmoid),
        Sin => doubles!(complex::sin),
        Cos => doubles!(complex::cos),
        Tan => doubles!(complex::tan),
        Sinh => doubles!(complex::sinh),
        Cosh => doubles!(complex::cosh),
        Tanh => doubles!(complex::tanh),
        Asin => doubles!(complex::asin),
        Acos => doubles!(complex::acos),
        Atan => doubles!(complex::atan),
        Asinh => doubles!(complex::asinh),
        Acosh => doubles!(complex::acosh),
        Atanh => doubles!(complex::atanh),
        _ => return None,
    })
}
