//! Powers, and exponentials and logarithms to other bases than e.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};

use super::{
    INVERSE_FACTORIALS, Real, by_precision, choose, clamp, exp_tail, ln_2, log_series,
    multiply_add, polynomial, rounder, scale_factors, split_positive, unless, with_log_limits,
};

#[inline(always)]
pub fn exp2<T: Real, const BYTES: usize>(x: T) -> T {
    let limit: T = by_precision(200.0, 1500.0);
    let x = clamp(x, -limit, limit);
    let k = (x + rounder()) - rounder();
    let rest = (x - k) * T::of(LN_2);
    let small = multiply_add::<T, BYTES>(rest * rest, exp_tail::<T, BYTES>(rest), rest);
    let (first, second) = scale_factors::<T, BYTES>(k);
    multiply_add::<T, BYTES>(small, first, first) * second
}

/// The logarithms of e and of 2 to some base, each as a leading part and the rest.
#[derive(Clone, Copy)]
pub struct Base<T> {
    of_e: (T, T),
    /// Multiples of the leading part are exact.
    of_two: (T, T),
}

impl<T: Real> Base<T> {
    #[inline(always)]
    pub fn two() -> Self {
        let rest = by_precision(1.9259629911266175e-8, 2.0355273740931033e-17);
        Self { of_e: (T::of(LOG2_E), rest), of_two: (T::of(1.0), T::of(0.0)) }
    }

    #[inline(always)]
    pub fn ten() -> Self {
        Self {
            of_e: (T::of(LOG10_E), by_precision(-1.0103050052231683e-8, 1.098319650216765e-17)),
            of_two: (
                by_precision(0.301025390625, 0.301029995663157),
                by_precision(4.605038981195214e-6, 8.241712586023572e-13),
            ),
        }
    }
}

/// The logarithm, which is exact at whole powers of the base.
#[inline(always)]
pub fn log_to<T: Real, const BYTES: usize>(Base { of_e, of_two }: Base<T>, x: T) -> T {
    let (fraction, exponent) = split_positive(x);
    let excess = fraction - T::of(1.0);
    let small = multiply_add::<T, BYTES>(excess, of_e.1, exponent * of_two.1);
    let small = multiply_add::<T, BYTES>(log_series::<T, BYTES>(excess, T::of(0.0)), of_e.0, small);
    let rest = multiply_add::<T, BYTES>(excess, of_e.0, small);
    with_log_limits(x, multiply_add::<T, BYTES>(exponent, of_two.0, rest))
}

/// xʸ, given |x|ʸ for an x that is finite and not zero. NaN also if x is not finite or y is huge.
#[inline(always)]
fn with_sign<T: Real>(x: T, y: T, magnitude: T) -> T {
    let is_whole = |y: T| (y + rounder()) - rounder() == y;
    let (zero, infinity) = (T::of(0.0), T::of(f64::INFINITY));
    let at_zero = choose(y > zero, zero, choose(y < zero, infinity, T::of(1.0)));
    let magnitude = choose(x == zero, at_zero, magnitude);
    let is_odd = is_whole(y) & !is_whole(y * T::of(0.5));
    let is_ordinary = (x.magnitude() < infinity) & (y.magnitude() < by_precision(4e6, 2e15));
    unless(
        !is_ordinary | (x < zero) & !is_whole(y),
        choose(is_odd, magnitude.with_sign_of(x), magnitude),
    )
}

/// xʸ by way of `f64`, with series that are only as long as `f32` needs.
#[inline(always)]
pub fn pow_single<const BYTES: usize>(x: f32, y: f32) -> f32 {
    let (fraction, exponent) = f64::from(x.abs()).split();
    let s = (fraction - 1.0) / (fraction + 1.0);
    let series = polynomial::<f64, BYTES>(s * s, 6, |power| 2.0 * LOG2_E / (2 * power + 1) as f64);
    let doublings = f64::from(y) * multiply_add::<f64, BYTES>(s, series, exponent);
    let doublings = clamp(doublings, -200.0, 200.0);
    let k = (doublings + rounder::<f64>()) - rounder::<f64>();
    let grown =
        polynomial::<f64, BYTES>((doublings - k) * LN_2, 8, |power| INVERSE_FACTORIALS[power]);
    with_sign(x, y, (grown * k.power_of_two()) as f32)
}

/// The rounded sum and what the rounding lost, if `larger` is zero or the larger.
#[inline(always)]
fn exact_sum(larger: f64, smaller: f64) -> (f64, f64) {
    let sum = larger + smaller;
    (sum, (larger - sum) + smaller)
}

/// The rounded product and what the rounding lost.
#[inline(always)]
fn exact_product(x: f64, y: f64) -> (f64, f64) {
    let product = x * y;
    (product, x.mul_add(y, -product))
}

/// log x as the sum of two numbers, to about 64 bits, since an exponential magnifies its error.
#[inline(always)]
fn long_log<const BYTES: usize>(x: f64) -> (f64, f64) {
    const TWO_THIRDS: (f64, f64) = (2.0 / 3.0, 3.700743415417188e-17);
    let (fraction, exponent) = split_positive(x);
    // log(1 + f) = 2s + ⅔s³ + ⅖s⁵ + …, where s = f/(2 + f).
    let f = fraction - 1.0;
    let inverse = 1.0 / (2.0 + f);
    let s = f * inverse;
    let s_lost = s.mul_add(-f, s.mul_add(-2.0, f)) * inverse;
    let (square, square_lost) = exact_product(s, s);
    let (cube, cube_lost) = exact_product(square, s);
    let (cubic, cubic_lost) = exact_product(cube, TWO_THIRDS.0);
    let series = polynomial::<f64, BYTES>(square, 9, |power| 2.0 / (2 * power + 5) as f64);
    let (high, low) = ln_2::<f64>();
    let (linear, first_lost) = exact_sum(exponent * high, s + s);
    let (sum, second_lost) = exact_sum(linear, cubic);
    let mut rest = square_lost.mul_add(s, cube_lost).mul_add(TWO_THIRDS.0, cubic_lost);
    rest = (s_lost + s_lost).mul_add(square.mul_add(square, square) + 1.0, rest);
    rest = exponent.mul_add(low, rest + (first_lost + second_lost));
    exact_sum(sum, cube.mul_add(square.mul_add(series, TWO_THIRDS.1), rest))
}

/// xʸ within 1 ULP, and so exact where that is a number of the type. It needs multiply-add.
#[inline(always)]
pub fn pow_double<const BYTES: usize>(x: f64, y: f64) -> f64 {
    let (log, log_lost) = long_log::<BYTES>(x.abs());
    let (power, lost) = exact_product(y, log);
    let lost = choose(power.abs() < 1000.0, y.mul_add(log_lost, lost), 0.0);
    let power = clamp(power, -1000.0, 1000.0);
    let (high, low) = ln_2::<f64>();
    let k = power.mul_add(LOG2_E, rounder()) - rounder::<f64>();
    let (leading, trailing) = (k.mul_add(-high, power), k.mul_add(-low, lost));
    let rest = leading + trailing;
    let (sum, sum_lost) = exact_sum(1.0, leading);
    let grown = sum + (rest * rest).mul_add(exp_tail::<f64, BYTES>(rest), sum_lost + trailing);
    let (first, second) = scale_factors::<f64, BYTES>(k);
    with_sign(x, y, grown * first * second)
}
