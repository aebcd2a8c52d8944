//! Powers, and exponentials and logarithms to other bases than e.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};

use super::{
    Real, by_precision, choose, clamp, exp_tail, fitted, ln_2, log_series, multiply_add, rounder,
    scale_factors, unless,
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
        // Zero would make NaN of an infinite exponent. This is rounded away.
        Self { of_e: (T::of(LOG2_E), rest), of_two: (T::of(1.0), T::of(1e-30)) }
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

/// The logarithm of a number with these [parts](super::log_parts). It is exact at whole powers of the base.
#[inline(always)]
pub fn log_to<T: Real, const BYTES: usize>(Base { of_e, of_two }: Base<T>, f: T, exponent: T) -> T {
    let small = multiply_add::<T, BYTES>(f, of_e.1, exponent * of_two.1);
    let small = multiply_add::<T, BYTES>(log_series::<T, BYTES>(f, T::of(-0.0)), of_e.0, small);
    multiply_add::<T, BYTES>(exponent, of_two.0, multiply_add::<T, BYTES>(f, of_e.0, small))
}

/// xʸ, given |x|ʸ if x is a normal number. NaN also if x is neither that nor zero, or y is huge.
#[inline(always)]
pub fn with_sign<T: Real>(x: T, y: T, magnitude: T) -> T {
    let is_whole = |y: T| (y + rounder()) - rounder() == y;
    let (zero, infinity) = (T::of(0.0), T::of(f64::INFINITY));
    let at_zero = choose(y > zero, zero, choose(y < zero, infinity, T::of(1.0)));
    let magnitude = choose(x == zero, at_zero, magnitude);
    let is_odd = is_whole(y) & !is_whole(y * T::of(0.5));
    let is_ordinary = (x.magnitude().is_positive_normal() | (x == zero))
        & (y.magnitude() < by_precision(4e6, 2e15));
    unless(
        !is_ordinary | (x < zero) & !is_whole(y),
        choose(is_odd, magnitude.with_sign_of(x), magnitude),
    )
}

/// The rounded sum and what the rounding lost, if `larger` is zero or the larger.
#[inline(always)]
fn exact_sum<T: Real>(larger: T, smaller: T) -> (T, T) {
    let sum = larger + smaller;
    (sum, (larger - sum) + smaller)
}

/// The rounded product and what the rounding lost.
#[inline(always)]
fn exact_product<T: Real>(x: T, y: T) -> (T, T) {
    let product = x * y;
    (product, x.fused(y, -product))
}

/// log x as the sum of two numbers, to more bits than one holds, since an exponential magnifies
/// its error.
#[inline(always)]
pub fn long_log<T: Real, const BYTES: usize>(x: T) -> (T, T) {
    // Chebyshev fits of the series from s⁵ on.
    const SINGLE: [f64; 3] = [0.400000151, 0.28562238, 0.230481531];
    const DOUBLE: [f64; 7] = [
        0.40000000000000024,
        0.2857142857133856,
        0.2222222227107745,
        0.18181808251607398,
        0.1538557450045883,
        0.13285967273890614,
        0.1291349606680315,
    ];
    let (two, two_thirds) = (T::of(2.0), T::of(2.0 / 3.0));
    let (fraction, exponent) = x.split();
    // log(1 + f) = 2s + ⅔s³ + ⅖s⁵ + …, where s = f/(2 + f).
    let f = fraction - T::of(1.0);
    let inverse = T::of(1.0) / (two + f);
    let s = f * inverse;
    let s_lost = s.fused(-f, s.fused(-two, f)) * inverse;
    let (square, square_lost) = exact_product(s, s);
    let series = fitted::<T, BYTES>(square, &SINGLE, &DOUBLE);
    let (high, low) = ln_2::<T>();
    let (linear, first_lost) = exact_sum(exponent * high, s + s);
    if T::IS_SINGLE {
        // Its exponents are smaller, so the cubic term may be rounded.
        let rest = s_lost.fused(square.fused(two, two), exponent.fused(low, first_lost));
        return exact_sum(linear, (square * s).fused(square.fused(series, two_thirds), rest));
    }
    let two_thirds_lost = T::of(3.700743415417188e-17);
    let (cube, cube_lost) = exact_product(square, s);
    let (cubic, cubic_lost) = exact_product(cube, two_thirds);
    let (sum, second_lost) = exact_sum(linear, cubic);
    let mut rest = square_lost.fused(s, cube_lost).fused(two_thirds, cubic_lost);
    rest = s_lost.fused(square.fused(square, square).fused(two, two), rest);
    rest = exponent.fused(low, rest + (first_lost + second_lost));
    exact_sum(sum, cube.fused(square.fused(series, two_thirds_lost), rest))
}

/// |x|ʸ from the [`long_log`] of a normal |x|, within 3 ULP, and exact where that is a number of the type. NaN also near the
/// ends of the range. It needs multiply-add.
#[inline(always)]
pub fn magnitude_power<T: Real, const BYTES: usize>((log, log_lost): (T, T), y: T) -> T {
    let (power, lost) = exact_product(y, log);
    let (high, low) = ln_2::<T>();
    let k = power.fused(T::of(LOG2_E), rounder()) - rounder();
    let (leading, trailing) = (k.fused(-high, power), k.fused(-low, y.fused(log_lost, lost)));
    let rest = leading + trailing;
    let (sum, sum_lost) = exact_sum(T::of(1.0), leading);
    let grown = sum + (rest * rest).fused(exp_tail::<T, BYTES>(rest), sum_lost + trailing);
    choose(power.magnitude() < by_precision(87.0, 708.0), grown * k.power_of_two(), T::of(f64::NAN))
}
