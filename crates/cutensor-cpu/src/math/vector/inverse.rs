//! The inverse trigonometric and hyperbolic functions. Tables are Chebyshev fits.

use std::f64::consts::FRAC_PI_4;

use super::{Real, by_precision, choose, fitted, log_of_parts, multiply_add, unless};

/// `count`·π/4 + `angle`, for a count from 0 to 4.
#[inline(always)]
fn eighth_turns_plus<T: Real, const BYTES: usize>(count: T, angle: T) -> T {
    let lost = by_precision(-2.1855695000931213e-8, 3.061616997868383e-17);
    multiply_add::<T, BYTES>(count, T::of(FRAC_PI_4), multiply_add::<T, BYTES>(count, lost, angle))
}

/// The inverse sine, or if `is_cosine` the inverse cosine.
#[inline(always)]
pub fn asin_or_acos<T: Real, const BYTES: usize>(x: T, is_cosine: bool) -> T {
    // (asin(s) − s)/s³ in s², up to s = ½.
    const SINGLE: [f64; 5] = [0.166666731, 0.0749885514, 0.0450013801, 0.0265545417, 0.0380850248];
    const DOUBLE: [f64; 12] = [
        0.1666666666666665,
        0.07500000000020764,
        0.044642857103423646,
        0.03038194736709848,
        0.02237204763174451,
        0.017355259955786323,
        0.013929652902326633,
        0.011875494382636922,
        0.0078029494773533175,
        0.01603551434914882,
        -0.010749050339697808,
        0.028169218060881414,
    ];
    // Above ½, acos |x| = 2 asin √((1 − |x|)/2).
    let (size, half) = (x.magnitude(), T::of(0.5));
    let is_small = size <= half;
    let square = choose(is_small, x * x, multiply_add::<T, BYTES>(size, -half, half));
    let sine = choose(is_small, size, square.root());
    let series = fitted::<T, BYTES>(square, &SINGLE, &DOUBLE);
    let angle = multiply_add::<T, BYTES>(sine * square, series, sine);
    // The inverse sine of x is `count` eighth turns plus this.
    let signed = choose(is_small, angle, -(angle + angle)) * T::of(1.0).with_sign_of(x);
    let count = choose(is_small, T::of(0.0), T::of(2.0)).with_sign_of(x);
    let (turn, sign) = if is_cosine { (T::of(2.0), T::of(-1.0)) } else { (T::of(0.0), T::of(1.0)) };
    let result = eighth_turns_plus::<T, BYTES>(turn + sign * count, sign * signed);
    choose((x == T::of(0.0)) & !is_cosine, x, result)
}

/// The angle of the point (`x`, `y`). NaN also where both are near overflow.
#[inline(always)]
pub fn atan2<T: Real, const BYTES: usize>(y: T, x: T) -> T {
    // (atan(t) − t)/t³ in t², up to t = ½.
    const SINGLE: [f64; 6] =
        [-0.333333343, 0.199998751, -0.142798007, 0.110068806, -0.0823550597, 0.0422568582];
    const DOUBLE: [f64; 12] = [
        -0.33333333333333326,
        0.199999999999916,
        -0.14285714284106285,
        0.11111110990139533,
        -0.09090904370311348,
        0.07692198451257941,
        -0.06665052856794013,
        0.058664967492257074,
        -0.05157516225552972,
        0.04283578705573422,
        -0.02895352123252625,
        0.011152908092096216,
    ];
    let is_steep = y.magnitude() > x.magnitude();
    let (short, long) = (choose(is_steep, x, y).magnitude(), choose(is_steep, y, x).magnitude());
    // Past a tangent of ½ the point is turned by π/4; the difference is then exact.
    let is_turned = short + short > long;
    let below = choose(is_turned, short + long, choose(long == T::of(0.0), T::of(1.0), long));
    let tangent = choose(is_turned, short - long, short) / below;
    let square = tangent * tangent;
    let series = fitted::<T, BYTES>(square, &SINGLE, &DOUBLE);
    let angle = multiply_add::<T, BYTES>(tangent * square, series, tangent);
    let count = choose(is_turned, T::of(1.0), T::of(0.0));
    let count = choose(is_steep, T::of(2.0) - count, count);
    let is_left = T::of(1.0).with_sign_of(x) < T::of(0.0);
    let count = choose(is_left, T::of(4.0) - count, count);
    let result = eighth_turns_plus::<T, BYTES>(count, choose(is_steep != is_left, -angle, angle));
    unless(short > by_precision(1e30, 1e300), result.with_sign_of(y))
}

/// log(1 + x) + `doublings`·ln 2, for a finite x that is not negative.
#[inline(always)]
fn log1p_doubled<T: Real, const BYTES: usize>(x: T, doublings: T) -> T {
    let (fraction, exponent) = (T::of(1.0) + x).split();
    // Scaling x itself keeps the digits that the sum has lost.
    let scale = (-exponent).power_of_two();
    let whole = multiply_add::<T, BYTES>(x, scale, scale - T::of(1.0));
    let excess = choose(exponent > T::of(60.0), fraction - T::of(1.0), whole);
    log_of_parts::<T, BYTES>(excess, exponent + doublings)
}

/// The inverse hyperbolic sine, or if `is_cosine` the cosine.
#[inline(always)]
pub fn asinh_or_acosh<T: Real, const BYTES: usize>(x: T, is_cosine: bool) -> T {
    let (size, one) = (x.magnitude(), T::of(1.0));
    let start = if is_cosine { x - one } else { size };
    let root =
        multiply_add::<T, BYTES>(start, start, if is_cosine { start + start } else { one }).root();
    let excess = start + if is_cosine { root } else { size * size / (one + root) };
    // Past this the result is log 2|x|.
    let is_large = size > T::of(1e9);
    let result = log1p_doubled::<T, BYTES>(
        choose(is_large, size - one, excess),
        choose(is_large, one, T::of(0.0)),
    );
    let result = choose(size < T::of(f64::INFINITY), result, size).with_sign_of(x);
    unless(is_cosine & (x < one), result)
}

#[inline(always)]
pub fn atanh<T: Real, const BYTES: usize>(x: T) -> T {
    let size = x.magnitude();
    let ratio = (size + size) / (T::of(1.0) - size);
    let result = T::of(0.5) * log1p_doubled::<T, BYTES>(ratio, T::of(0.0));
    let outside = unless(size != T::of(1.0), T::of(f64::INFINITY));
    choose(size < T::of(1.0), result, outside).with_sign_of(x)
}
