//! Real and integer functions that are computed one element at a time.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use super::vector::Real;
use super::vector::division::Part;

/// The inverse error function: an estimate, refined by Halley's method.
pub fn erf_inverse(y: f64) -> f64 {
    let target = y.abs();
    if target < 1e-9 {
        return y / FRAC_2_SQRT_PI;
    }
    if target == 1.0 {
        return y * f64::INFINITY;
    }
    let mut x = if target < 0.1 {
        target / FRAC_2_SQRT_PI
    } else {
        const SHAPE: f64 = 0.147;
        let logarithm = ((1.0 - target) * (1.0 + target)).ln();
        let middle = 2.0 / (PI * SHAPE) + logarithm / 2.0;
        ((middle * middle - logarithm / SHAPE).sqrt() - middle).sqrt()
    };
    for _ in 0..3 {
        // Near 1 only the complement has the digits.
        let excess =
            if target < 0.5 { libm::erf(x) - target } else { (1.0 - target) - libm::erfc(x) };
        x -= excess / (FRAC_2_SQRT_PI * (-x * x).exp() + x * excess);
    }
    x.copysign(y)
}

/// Python's `//` and `%`, and C's `%`. The first rounds the exact quotient down, not the rounded one.
pub fn divide_floats<T: Real>(x: T, y: T, part: Part) -> T {
    let (zero, rest) = (T::of(0.0), x % y);
    let borrows = rest != zero && (rest < zero) != (y < zero);
    match part {
        Part::Fmod => rest,
        Part::Remainder if borrows => rest + y,
        Part::Remainder => rest.with_sign_of(y),
        Part::Quotient if y == zero => x / y,
        Part::Quotient => {
            let quotient = ((x - rest) / y - T::of(f64::from(borrows))).widened();
            let nearest = quotient.floor() + f64::from(quotient - quotient.floor() > 0.5);
            T::of(nearest).with_sign_of(x / y)
        }
    }
}

/// An integer type, whose arithmetic wraps.
pub trait Integer: Copy + PartialEq {
    const ZERO: Self;

    /// This part of a division, or 0 for a divisor of 0.
    fn divide(self, divisor: Self, part: Part) -> Self;
    /// `self` − x·y.
    fn less_product(self, x: Self, y: Self) -> Self;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Integer for $integer {
            const ZERO: Self = 0;

            #[inline(always)]
            fn divide(self, divisor: Self, part: Part) -> Self {
                if divisor == 0 {
                    return 0;
                }
                let (quotient, rest) = (self.wrapping_div(divisor), self.wrapping_rem(divisor));
                let borrows = Self::from((rest != 0) & ((rest ^ divisor) < Self::ZERO));
                match part {
                    Part::Quotient => quotient.wrapping_sub(borrows),
                    Part::Remainder => rest.wrapping_add(borrows.wrapping_mul(divisor)),
                    Part::Fmod => rest,
                }
            }

            #[inline(always)]
            fn less_product(self, x: Self, y: Self) -> Self {
                self.wrapping_sub(x.wrapping_mul(y))
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 i8 i16 i32 i64);

/// The low 64 bits of an integer power.
pub fn wrapping_power(base: i128, exponent: i128) -> u64 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut square, mut bits, mut result) = (base as u64, exponent.unsigned_abs() as u64, 1u64);
    while bits != 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(square);
        }
        square = square.wrapping_mul(square);
        bits >>= 1;
    }
    result
}
