//! Complex functions in double precision, with NumPy's branch cuts, which are C's. On a cut, the sign
//! of a zero chooses the side.

use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E, LOG10_E};

use num_complex::Complex64;

use super::system::sincos;

const ONE: Complex64 = Complex64::new(1.0, 0.0);

/// A product in which an exact zero stays zero beside an infinite or unknown factor.
fn times(factor: f64, maybe_zero: f64) -> f64 {
    if maybe_zero == 0.0 && !factor.is_finite() {
        maybe_zero * if factor < 0.0 { -1.0 } else { 1.0 }
    } else {
        factor * maybe_zero
    }
}

/// eˣ·`factor`, finite wherever the product is.
fn grown(x: f64, factor: f64) -> f64 {
    if x < 700.0 {
        return times(x.exp(), factor);
    }
    let root = (x / 2.0).exp();
    times(root, times(root, factor))
}

fn times_i(z: Complex64) -> Complex64 {
    Complex64::new(-z.im, z.re)
}

fn over_i(z: Complex64) -> Complex64 {
    Complex64::new(z.im, -z.re)
}

/// Divides by way of the ratio of the divisor's parts, so that no square overflows.
pub fn divide(z: Complex64, by: Complex64) -> Complex64 {
    // The sums below are up to twice their larger term, so an operand that is near overflow is scaled down.
    let is_large = |z: Complex64| (f64::MAX / 2.0..=f64::MAX).contains(&z.re.abs().max(z.im.abs()));
    if is_large(by) {
        divide(z, by * 0.25) * 0.25
    } else if is_large(z) {
        divide(z * 0.25, by) * 4.0
    } else if by.re == 0.0 && by.im == 0.0 {
        Complex64::new(z.re / 0.0, z.im / 0.0)
    } else if by.re.abs() >= by.im.abs() {
        let ratio = by.im / by.re;
        Complex64::new(z.re + z.im * ratio, z.im - z.re * ratio) / (by.re + by.im * ratio)
    } else {
        let ratio = by.re / by.im;
        Complex64::new(z.re * ratio + z.im, z.im * ratio - z.re) / (by.re * ratio + by.im)
    }
}

pub fn reciprocal(z: Complex64) -> Complex64 {
    divide(ONE, z)
}

pub fn sign(z: Complex64) -> Complex64 {
    match (z.re.is_infinite(), z.im.is_infinite()) {
        (true, false) => Complex64::new(z.re.signum(), 0.0),
        (false, true) => Complex64::new(0.0, z.im.signum()),
        _ if z == Complex64::ZERO => Complex64::ZERO,
        _ => {
            let scaled = z * range_scale(z).powi(2);
            scaled / magnitude(scaled)
        }
    }
}

/// The power of two by whose square to scale z, so that its magnitude neither overflows nor loses bits.
fn range_scale(z: Complex64) -> f64 {
    match z.re.abs().max(z.im.abs()) {
        1e300.. => 0.25,
        ..1e-300 => (1u64 << 40) as f64,
        _ => 1.0,
    }
}

/// |z|, sooner than by `hypot` where the squares are harmless.
fn magnitude(z: Complex64) -> f64 {
    match z.norm_sqr() {
        square @ 1e-290..f64::INFINITY => square.sqrt(),
        _ => z.norm(),
    }
}

pub fn sqrt(z: Complex64) -> Complex64 {
    if z.im.is_infinite() {
        return Complex64::new(f64::INFINITY, z.im);
    }
    if z.re == 0.0 && z.im == 0.0 {
        return Complex64::new(0.0, z.im);
    }
    let scale = range_scale(z);
    let scaled = z * (scale * scale);
    let larger = ((scaled.re.abs() + magnitude(scaled)) / 2.0).sqrt() / scale;
    let smaller = z.im.abs() / (2.0 * larger);
    let (re, im) = if z.re < 0.0 { (smaller, larger) } else { (larger, smaller) };
    Complex64::new(re, im.copysign(z.im))
}

pub fn rsqrt(z: Complex64) -> Complex64 {
    reciprocal(sqrt(z))
}

pub fn exp(z: Complex64) -> Complex64 {
    if z.re.is_infinite() && !z.im.is_finite() {
        return if z.re < 0.0 { Complex64::ZERO } else { Complex64::new(z.re, f64::NAN) };
    }
    let (sine, cosine) = sincos(z.im);
    Complex64::new(grown(z.re, cosine), grown(z.re, sine))
}

pub fn exp2(z: Complex64) -> Complex64 {
    if z.im == 0.0 { Complex64::new(z.re.exp2(), z.im) } else { exp(z * LN_2) }
}

pub fn expm1(z: Complex64) -> Complex64 {
    if z.re.abs() > 1.0 {
        return exp(z) - 1.0;
    }
    let ((sine, cosine), excess) = (sincos(z.im), z.re.exp_m1());
    // 1 − cos, without cancellation.
    let versine = if cosine > 0.0 { sine * sine / (1.0 + cosine) } else { 1.0 - cosine };
    Complex64::new(excess * cosine - versine, times(1.0 + excess, sine))
}

pub fn log(z: Complex64) -> Complex64 {
    let (larger, smaller) = (z.re.abs().max(z.im.abs()), z.re.abs().min(z.im.abs()));
    let re = match larger {
        _ if z.is_nan() => z.norm(),
        0.7..1.5 => ((larger - 1.0) * (larger + 1.0) + smaller * smaller).ln_1p() / 2.0,
        1e300.. => (z / 2.0).norm().ln() + LN_2,
        ..1e-300 => (z * (1u64 << 60) as f64).norm().ln() - 60.0 * LN_2,
        _ => magnitude(z).ln(),
    };
    Complex64::new(re, z.arg())
}

pub fn log2(z: Complex64) -> Complex64 {
    log(z) * LOG2_E
}

pub fn log10(z: Complex64) -> Complex64 {
    log(z) * LOG10_E
}

pub fn log1p(z: Complex64) -> Complex64 {
    let sum = Complex64::new(1.0 + z.re, z.im);
    if z.re.abs() < 0.5 && z.im.abs() < 0.5 {
        Complex64::new((z.re * (2.0 + z.re) + z.im * z.im).ln_1p() / 2.0, sum.arg())
    } else {
        log(sum)
    }
}

pub fn sigmoid(z: Complex64) -> Complex64 {
    if z.re < 0.0 { divide(exp(z), exp(z) + 1.0) } else { reciprocal(exp(-z) + 1.0) }
}

/// sinh(x)·`odd` and cosh(x)·`even`.
fn hyperbolic(x: f64, odd: f64, even: f64) -> (f64, f64) {
    if x.abs() > 700.0 {
        (grown(x.abs(), odd / 2.0) * x.signum(), grown(x.abs(), even / 2.0))
    } else {
        (if x == 0.0 && odd.is_nan() { x } else { times(x.sinh(), odd) }, times(x.cosh(), even))
    }
}

pub fn sinh(z: Complex64) -> Complex64 {
    let (sine, cosine) = sincos(z.im);
    let (re, im) = hyperbolic(z.re, cosine, sine);
    Complex64::new(if z.re.is_infinite() && cosine.is_nan() { z.re } else { re }, im)
}

pub fn cosh(z: Complex64) -> Complex64 {
    let (sine, cosine) = sincos(z.im);
    let (im, re) = hyperbolic(z.re, sine, cosine);
    Complex64::new(if z.re.is_infinite() && cosine.is_nan() { f64::INFINITY } else { re }, im)
}

pub fn tanh(z: Complex64) -> Complex64 {
    if z.re == 0.0 && !z.im.is_finite() {
        return Complex64::new(z.re, f64::NAN);
    }
    let (sine, cosine) = sincos(z.im);
    if z.re.abs() > 25.0 {
        let fading = 4.0 * sine * cosine * (-2.0 * z.re.abs()).exp();
        let im = if z.re.is_infinite() && fading.is_nan() { 0.0 } else { fading };
        return Complex64::new(if im.is_nan() { im } else { z.re.signum() }, im);
    }
    let odd = z.re.sinh();
    let denominator = odd * odd + cosine * cosine;
    Complex64::new(odd * z.re.cosh() / denominator, times(1.0 / denominator, sine * cosine))
}

pub fn sin(z: Complex64) -> Complex64 {
    over_i(sinh(times_i(z)))
}

pub fn cos(z: Complex64) -> Complex64 {
    cosh(times_i(z))
}

pub fn tan(z: Complex64) -> Complex64 {
    over_i(tanh(times_i(z)))
}

/// Past this magnitude, 1 is lost beside a square.
const LARGE: f64 = 1e9;

/// Kahan's method for the inverse sine and cosine. With z moved to the first quadrant, it gives a leg
/// whose ratio to Re z is the cotangent of Re arcsin z, and then Im arcsin z.
fn arc_parts(z: Complex64) -> (f64, f64) {
    let (x, y) = (z.re.abs(), z.im.abs());
    if x < LARGE && y < LARGE {
        let (below, above) = (sqrt(Complex64::new(1.0 - x, -y)), sqrt(Complex64::new(1.0 + x, y)));
        ((below * above).re, libm::asinh((below.conj() * above).im))
    } else if x == 0.0 && y.is_nan() {
        (1.0, y)
    } else {
        (y, log(z).re + LN_2)
    }
}

/// The reflection in the diagonal, which takes an odd function to its hyperbolic twin and back.
fn mirrored(z: Complex64) -> Complex64 {
    Complex64::new(z.im, z.re)
}

pub fn asin(z: Complex64) -> Complex64 {
    let (leg, height) = arc_parts(z);
    Complex64::new(z.re.atan2(leg), height.copysign(z.im))
}

pub fn acos(z: Complex64) -> Complex64 {
    let (leg, height) = arc_parts(z);
    Complex64::new(leg.atan2(z.re), -height.copysign(z.im))
}

pub fn acosh(z: Complex64) -> Complex64 {
    let (leg, height) = arc_parts(z);
    Complex64::new(height, leg.atan2(z.re).copysign(z.im))
}

pub fn asinh(z: Complex64) -> Complex64 {
    mirrored(asin(mirrored(z)))
}

pub fn atanh(z: Complex64) -> Complex64 {
    let (x, y, quarter_turn) = (z.re.abs(), z.im.abs(), FRAC_PI_2.copysign(z.im));
    let (re, im) = if x.is_infinite() || y.is_infinite() {
        (0.0, if y.is_nan() { y } else { quarter_turn })
    } else if x == 0.0 && y.is_nan() {
        (x, y)
    } else if x > LARGE || y > LARGE {
        (reciprocal(z).re, quarter_turn + reciprocal(z).im)
    } else {
        // At the pole the square of a small y would underflow.
        let re = match x == 1.0 && y < 1.0 / LARGE {
            true => (LN_2 - y.ln()) / 2.0,
            false => (4.0 * x / ((1.0 - x) * (1.0 - x) + y * y)).ln_1p() / 4.0,
        };
        (re, (2.0 * z.im).atan2((1.0 - x) * (1.0 + x) - y * y) / 2.0)
    };
    Complex64::new(re.copysign(z.re), im)
}

pub fn atan(z: Complex64) -> Complex64 {
    mirrored(atanh(mirrored(z)))
}

pub fn pow(base: Complex64, exponent: Complex64) -> Complex64 {
    if exponent == Complex64::ZERO {
        return ONE;
    }
    if base == Complex64::ZERO {
        return if exponent.re > 0.0 {
            Complex64::ZERO
        } else {
            Complex64::new(f64::NAN, f64::NAN)
        };
    }
    if exponent.im == 0.0 && exponent.re.fract() == 0.0 && exponent.re.abs() < 100.0 {
        let power = base.powu(exponent.re.abs() as u32);
        if exponent.re > 0.0 {
            return power;
        }
        // The reciprocal of an overflow would be NaN.
        if power.is_finite() {
            return reciprocal(power);
        }
    }
    exp(exponent * log(base))
}
