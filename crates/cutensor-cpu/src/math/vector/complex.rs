//! Complex functions for ordinary arguments. Each gives NaN for the rest, which
//! [`math::complex`](crate::math::complex) takes.

use num_complex::{Complex, Complex64};

use super::{
    HYPERBOLIC_LIMIT, Real, TRIGONOMETRIC_LIMIT, by_precision, choose, multiply_add, unless,
};

/// √(x² + y²), unless the squares overflow or lose digits.
#[inline(always)]
pub fn hypot<T: Real, const BYTES: usize>(x: T, y: T) -> T {
    let sum = multiply_add::<T, BYTES>(x, x, y * y);
    let is_zero = (x == T::of(0.0)) & (y == T::of(0.0));
    let is_ordinary = (sum > by_precision(1e-30, 1e-290)) & (sum < T::of(f64::INFINITY));
    unless(!(is_ordinary | is_zero), sum.root())
}

/// Smith's method, which never squares the divisor.
#[inline(always)]
pub fn divide(z: Complex64, by: Complex64) -> Complex64 {
    let is_flat = by.re.abs() >= by.im.abs();
    let (long, short) = (choose(is_flat, by.re, by.im), choose(is_flat, by.im, by.re));
    let ratio = short / long;
    let (re, im) = (z.re * ratio, z.im * ratio);
    let below = long + short * ratio;
    let is_large = z.re.abs() + z.im.abs() + long.abs() > f64::MAX / 2.0;
    Complex::new(
        unless(is_large, choose(is_flat, z.re + im, re + z.im) / below),
        choose(is_flat, z.im - re, im - z.re) / below,
    )
}

#[inline(always)]
pub fn exp<T: Real, const BYTES: usize>(z: Complex<T>) -> Complex<T> {
    let size = super::exp::<T, BYTES>(z.re);
    let (sine, cosine) = super::sin_cos::<T, BYTES>(z.im);
    let is_ordinary = (z.re < by_precision(HYPERBOLIC_LIMIT, 700.0))
        & (z.im.magnitude() <= T::of(TRIGONOMETRIC_LIMIT));
    Complex::new(unless(!is_ordinary, size * cosine), size * sine)
}
