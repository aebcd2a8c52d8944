//! Elementary functions with no branch or table, so that the compiler vectorises loops of them.
//!
//! Each is within 4 ULP. `BYTES` is the width of the vectors, which says whether multiply-add is
//! an instruction. Some give NaN for rare arguments, which their kernels then compute singly.

pub mod complex;
pub mod division;
pub mod erf;
pub mod inverse;
pub mod power;

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

/// `f32` or `f64`.
pub trait Real:
    Copy
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + Neg<Output = Self>
{
    /// Chooses between the constants of single and double precision.
    const IS_SINGLE: bool;

    fn of(value: f64) -> Self;
    fn widened(self) -> f64;
    fn magnitude(self) -> Self;
    fn root(self) -> Self;
    /// The whole part.
    fn whole(self) -> Self;
    /// The bits that are set in either.
    fn or_bits(self, other: Self) -> Self;
    fn is_positive_normal(self) -> bool;
    /// The low 32 bits.
    fn low_bits(self) -> u32;
    fn with_sign_of(self, other: Self) -> Self;
    fn fused(self, factor: Self, addend: Self) -> Self;
    /// 2 to the power of a whole number in the range of normal exponents.
    fn power_of_two(self) -> Self;
    /// A normal number's fraction between √½ and √2, and its exponent.
    fn split(self) -> (Self, Self);
}

macro_rules! real {
    ($float:ident, $bits:ident) => {
        impl Real for $float {
            const IS_SINGLE: bool = size_of::<Self>() == 4;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn widened(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn magnitude(self) -> Self {
                self.abs()
            }

            #[inline(always)]
            fn root(self) -> Self {
                self.sqrt()
            }

            #[inline(always)]
            fn whole(self) -> Self {
                self.trunc()
            }

            #[inline(always)]
            fn or_bits(self, other: Self) -> Self {
                Self::from_bits(self.to_bits() | other.to_bits())
            }

            // As two comparisons of floats it would be tested lane by lane.
            #[inline(always)]
            fn is_positive_normal(self) -> bool {
                let least = Self::MIN_POSITIVE.to_bits();
                self.to_bits().wrapping_sub(least) < Self::INFINITY.to_bits() - least
            }

            #[inline(always)]
            fn low_bits(self) -> u32 {
                self.to_bits() as _
            }

            #[inline(always)]
            fn with_sign_of(self, other: Self) -> Self {
                self.copysign(other)
            }

            #[inline(always)]
            fn fused(self, factor: Self, addend: Self) -> Self {
                self.mul_add(factor, addend)
            }

            #[inline(always)]
            fn power_of_two(self) -> Self {
                let biased = self + (rounder::<Self>() + (Self::MAX_EXP - 1) as Self);
                Self::from_bits(biased.to_bits() << (Self::MANTISSA_DIGITS - 1))
            }

            #[inline(always)]
            fn split(self) -> (Self, Self) {
                const SHIFT: u32 = $float::MANTISSA_DIGITS - 1;
                let lowest = std::$float::consts::FRAC_1_SQRT_2.to_bits();
                let shifted = self.to_bits().wrapping_add($float::to_bits(1.0) - lowest);
                let fraction = Self::from_bits((shifted & (((1 as $bits) << SHIFT) - 1)) + lowest);
                let biased = Self::from_bits(rounder::<Self>().to_bits() | shifted >> SHIFT);
                (fraction, biased - (rounder::<Self>() + (Self::MAX_EXP - 1) as Self))
            }
        }
    };
}

real!(f32, u32);
real!(f64, u64);

/// The magnitude up to which [`sin_cos`] and [`tan`] are accurate.
pub const TRIGONOMETRIC_LIMIT: f64 = 1e6;
/// The magnitude up to which [`sinh`] and [`cosh`] have no overflow on the way.
pub const HYPERBOLIC_LIMIT: f64 = 80.0;

const INVERSE_FACTORIALS: [f64; 18] = {
    let (mut table, mut index, mut factorial) = ([1.0; 18], 1, 1.0);
    while index < table.len() {
        factorial *= index as f64;
        table[index] = 1.0 / factorial;
        index += 1;
    }
    table
};

#[inline(always)]
fn by_precision<T: Real>(single: f64, double: f64) -> T {
    T::of(if T::IS_SINGLE { single } else { double })
}

/// Adding this to a smaller number leaves it rounded in the lowest bits.
#[inline(always)]
fn rounder<T: Real>() -> T {
    by_precision(1.5 * (1u64 << 23) as f64, 1.5 * (1u64 << 52) as f64)
}

#[inline(always)]
fn choose<T>(condition: bool, yes: T, no: T) -> T {
    if condition { yes } else { no }
}

/// NaN where `condition` holds.
#[inline(always)]
pub fn unless<T: Real>(condition: bool, value: T) -> T {
    choose(condition, T::of(f64::NAN), value)
}

/// `x`, or `other` if that is NaN.
#[inline(always)]
pub fn or_if_nan<T: Real>(x: T, other: T) -> T {
    std::hint::select_unpredictable(x.partial_cmp(&x).is_none(), other, x)
}

/// The lesser, or NaN if either is. −0 is less than 0.
#[inline(always)]
pub fn least<T: Real>(x: T, y: T) -> T {
    // Each choice is one instruction. They differ only at zeros and NaN, where the bits of −0 and of
    // NaN prevail.
    choose(x < y, x, y).or_bits(choose(y < x, y, x))
}

/// The greater, or NaN if either is. 0 is greater than −0.
#[inline(always)]
pub fn greatest<T: Real>(x: T, y: T) -> T {
    -(-choose(x > y, x, y)).or_bits(-choose(y > x, y, x))
}

/// Leaves NaN as it is.
#[inline(always)]
fn clamp<T: Real>(x: T, low: T, high: T) -> T {
    let raised = choose(x < low, low, x);
    choose(raised > high, high, raised)
}

/// Whether the instruction set with vectors of `bytes` multiplies and adds with one rounding.
pub const fn has_multiply_add(bytes: usize) -> bool {
    bytes > 16 || cfg!(target_arch = "aarch64")
}

#[inline(always)]
fn multiply_add<T: Real, const BYTES: usize>(x: T, factor: T, addend: T) -> T {
    if const { has_multiply_add(BYTES) } { x.fused(factor, addend) } else { x * factor + addend }
}

/// The sum of `coefficient(n)·xⁿ` for n up to `degree`, which is at most 23.
#[inline(always)]
fn polynomial<T: Real, const BYTES: usize>(
    x: T,
    degree: usize,
    coefficient: impl Fn(usize) -> f64,
) -> T {
    let mut sum = T::of(coefficient(degree));
    // Written out, since a loop here would keep the one around it from being vectorised.
    macro_rules! terms {
        ($($power:literal)*) => {$(
            if $power < degree {
                sum = multiply_add::<T, BYTES>(sum, x, T::of(coefficient($power)));
            }
        )*};
    }
    terms!(22 21 20 19 18 17 16 15 14 13 12 11 10 9 8 7 6 5 4 3 2 1 0);
    sum
}

/// The polynomial with the coefficients for `T`, lowest first.
#[inline(always)]
fn fitted<T: Real, const BYTES: usize>(x: T, single: &[f64], double: &[f64]) -> T {
    let table = if T::IS_SINGLE { single } else { double };
    polynomial::<T, BYTES>(
        x,
        table.len() - 1,
        #[inline(always)]
        |power| table[power],
    )
}

/// ln 2 in two parts; multiples of the first are exact.
#[inline(always)]
fn ln_2<T: Real>() -> (T, T) {
    (
        by_precision(0.693115234375, 0.6931471803691238),
        by_precision(3.1946184945309415e-5, 1.9082149292705877e-10),
    )
}

/// The whole number k and the small p for which eˣ = 2ᵏ(1 + p).
#[inline(always)]
fn exp_parts<T: Real, const BYTES: usize>(x: T) -> (T, T) {
    let (high, low) = ln_2::<T>();
    let k = multiply_add::<T, BYTES>(x, T::of(std::f64::consts::LOG2_E), rounder()) - rounder();
    let rest = multiply_add::<T, BYTES>(k, -low, multiply_add::<T, BYTES>(k, -high, x));
    (k, multiply_add::<T, BYTES>(rest * rest, exp_tail::<T, BYTES>(rest), rest))
}

/// (eˣ − 1 − x)/x², for |x| up to ½ ln 2.
#[inline(always)]
fn exp_tail<T: Real, const BYTES: usize>(x: T) -> T {
    let degree = if T::IS_SINGLE { 5 } else { 11 };
    polynomial::<T, BYTES>(x, degree, |power| INVERSE_FACTORIALS[power + 2])
}

/// Two normal numbers whose product is 2ᵏ.
#[inline(always)]
fn scale_factors<T: Real, const BYTES: usize>(k: T) -> (T, T) {
    let half = multiply_add::<T, BYTES>(k, T::of(0.5), rounder()) - rounder();
    (half.power_of_two(), (k - half).power_of_two())
}

#[inline(always)]
fn exp_limit<T: Real>() -> T {
    by_precision(150.0, 1000.0)
}

/// Two normal numbers whose product is eˣ, even where that overflows or is subnormal.
#[inline(always)]
fn exp_factors<T: Real, const BYTES: usize>(x: T) -> (T, T) {
    let (k, small) = exp_parts::<T, BYTES>(clamp(x, -exp_limit::<T>(), exp_limit()));
    let (first, second) = scale_factors::<T, BYTES>(k);
    (multiply_add::<T, BYTES>(small, first, first), second)
}

#[inline(always)]
pub fn exp<T: Real, const BYTES: usize>(x: T) -> T {
    let (first, second) = exp_factors::<T, BYTES>(x);
    first * second
}

/// eˣ − 1 where 2ᵏ is a normal number.
#[inline(always)]
fn moderate_expm1<T: Real, const BYTES: usize>(x: T) -> T {
    let (k, small) = exp_parts::<T, BYTES>(x);
    let scale = k.power_of_two();
    multiply_add::<T, BYTES>(small, scale, scale - T::of(1.0))
}

#[inline(always)]
pub fn expm1<T: Real, const BYTES: usize>(x: T) -> T {
    let (k, small) = exp_parts::<T, BYTES>(clamp(x, T::of(-50.0), by_precision(89.0, 710.0)));
    // Halved, because 2ᵏ overflows just before the result does.
    let half = (k - T::of(1.0)).power_of_two();
    let halved = multiply_add::<T, BYTES>(small, half, half - T::of(0.5));
    choose(x.magnitude() < T::of(1e-20), x, halved + halved)
}

/// As [`Real::split`], for subnormal numbers too.
#[inline(always)]
fn split_positive<T: Real>(x: T) -> (T, T) {
    let is_tiny = x < T::of(1e-30);
    let (fraction, exponent) = choose(is_tiny, x * T::of((1u64 << 60) as f64), x).split();
    (fraction, choose(is_tiny, exponent - T::of(60.0), exponent))
}

/// log(1 + f) − f + `addend`, where 1 + f is between √½ and 1½.
#[inline(always)]
fn log_series<T: Real, const BYTES: usize>(f: T, addend: T) -> T {
    if const { T::IS_SINGLE } {
        // A minimax fit of (log(1 + f) − f + ½f²)/f³. Estrin's scheme halves the latency of a division
        // and a series, which is what limits these kernels.
        const FIT: [[f64; 2]; 4] = [
            [0.3333347, -0.25001097],
            [0.19991347, -0.16607568],
            [0.14389426, -0.1348032],
            [0.116937265, -0.055712514],
        ];
        let (fma, square) = (multiply_add::<T, BYTES>, f * f);
        let low =
            fma(square, fitted::<T, BYTES>(f, &FIT[1], &[]), fitted::<T, BYTES>(f, &FIT[0], &[]));
        let high =
            fma(square, fitted::<T, BYTES>(f, &FIT[3], &[]), fitted::<T, BYTES>(f, &FIT[2], &[]));
        return fma(square * f, fma(square * square, high, low), fma(square, T::of(-0.5), addend));
    }
    // log(1 + f) = 2 atanh(s), arranged so that the rounded terms are small beside f.
    let s = f / (T::of(2.0) + f);
    let series = polynomial::<T, BYTES>(s * s, 9, |power| 2.0 / (2 * power + 3) as f64);
    let half_square = T::of(0.5) * f * f;
    let tail = multiply_add::<T, BYTES>(s * s, series, half_square);
    multiply_add::<T, BYTES>(s, tail, addend) - half_square
}

/// log(1 + f) + `exponent`·ln 2.
#[inline(always)]
pub fn log_of_parts<T: Real, const BYTES: usize>(f: T, exponent: T) -> T {
    let (high, low) = ln_2::<T>();
    multiply_add::<T, BYTES>(exponent, high, log_series::<T, BYTES>(f, exponent * low) + f)
}

/// A logarithm of x, given the `result` that is right if x is positive and finite.
#[inline(always)]
fn with_log_limits<T: Real>(x: T, result: T) -> T {
    let outside = choose(x == T::of(0.0), T::of(f64::NEG_INFINITY), T::of(f64::NAN));
    choose(x > T::of(0.0), choose(x == T::of(f64::INFINITY), x, result), outside)
}

/// The small f and the exponent for which x = (1 + f)·2^exponent. Outside the domain of logarithms f is
/// finite, and the exponent is their result.
#[inline(always)]
pub fn log_parts<T: Real>(x: T) -> (T, T) {
    let (fraction, exponent) = split_positive(x);
    (fraction - T::of(1.0), with_log_limits(x, exponent))
}

#[inline(always)]
pub fn log<T: Real, const BYTES: usize>(x: T) -> T {
    let (f, exponent) = log_parts(x);
    log_of_parts::<T, BYTES>(f, exponent)
}

#[inline(always)]
pub fn log1p<T: Real, const BYTES: usize>(x: T) -> T {
    let sum = T::of(1.0) + x;
    let lost = (x - (sum - T::of(1.0))) / sum;
    let is_ordinary = (sum > T::of(0.0)) & (sum < T::of(f64::INFINITY));
    choose(sum == T::of(1.0), x, log::<T, BYTES>(sum) + choose(is_ordinary, lost, T::of(0.0)))
}

#[inline(always)]
pub fn tanh<T: Real, const BYTES: usize>(x: T) -> T {
    let doubled = x.magnitude() + x.magnitude();
    let grown = moderate_expm1::<T, BYTES>(choose(doubled > T::of(50.0), T::of(50.0), doubled));
    (grown / (grown + T::of(2.0))).with_sign_of(x)
}

#[inline(always)]
pub fn sinh<T: Real, const BYTES: usize>(x: T) -> T {
    let grown = moderate_expm1::<T, BYTES>(x.magnitude());
    (T::of(0.5) * (grown + grown / (grown + T::of(1.0)))).with_sign_of(x)
}

#[inline(always)]
pub fn cosh<T: Real, const BYTES: usize>(x: T) -> T {
    let (k, small) = exp_parts::<T, BYTES>(x.magnitude());
    let grown = multiply_add::<T, BYTES>(small, k.power_of_two(), k.power_of_two());
    multiply_add::<T, BYTES>(grown, T::of(0.5), T::of(0.5) / grown)
}

#[inline(always)]
pub fn sigmoid<T: Real, const BYTES: usize>(x: T) -> T {
    let decayed = exp::<T, BYTES>(-x.magnitude());
    choose(x < T::of(0.0), decayed, T::of(1.0)) / (T::of(1.0) + decayed)
}

/// x·eˣ for negative x, accurate where eˣ alone is subnormal; and e^−|x|.
#[inline(always)]
fn damped<T: Real, const BYTES: usize>(x: T) -> (T, T) {
    let (first, second) = exp_factors::<T, BYTES>(-x.magnitude());
    (x * choose(x < -exp_limit::<T>(), T::of(0.0), first) * second, first * second)
}

#[inline(always)]
pub fn swish<T: Real, const BYTES: usize>(x: T) -> T {
    let (product, decayed) = damped::<T, BYTES>(x);
    choose(x < T::of(0.0), product, x) / (T::of(1.0) + decayed)
}

#[inline(always)]
pub fn mish<T: Real, const BYTES: usize>(x: T) -> T {
    // tanh(log(1 + eˣ)) is rational in eˣ; each side is written as one minus a small term.
    let (product, decayed) = damped::<T, BYTES>(x);
    let (is_negative, square) = (x < T::of(0.0), decayed * decayed);
    let lesser = choose(is_negative, square + decayed, square + square);
    let whole = lesser + choose(is_negative, decayed + T::of(2.0), decayed + decayed + T::of(1.0));
    let leading = choose(is_negative, product, x);
    choose(x > T::of(50.0), x, leading - leading * (lesser / whole)).with_sign_of(x)
}

#[inline(always)]
pub fn softplus<T: Real, const BYTES: usize>(x: T) -> T {
    choose(x < T::of(0.0), T::of(0.0), x) + log1p::<T, BYTES>(exp::<T, BYTES>(-x.magnitude()))
}

#[inline(always)]
pub fn log_add_exp<T: Real, const BYTES: usize>(x: T, y: T) -> T {
    // Equal infinities have no difference.
    let gap = choose(x == y, T::of(0.0), (x - y).magnitude());
    choose(x < y, y, x) + log1p::<T, BYTES>(exp::<T, BYTES>(-gap))
}

/// What is left of x after the nearest whole number of quarter turns, and that number's low bits.
#[inline(always)]
fn quarter_turns<T: Real, const BYTES: usize>(x: T) -> (T, u32) {
    if const { T::IS_SINGLE && has_multiply_add(BYTES) } {
        let rounded = x.fused(T::of(std::f64::consts::FRAC_2_PI), rounder());
        let quadrant = rounded - rounder();
        // π/2 as three numbers. The first difference is exact.
        let rest = quadrant.fused(T::of(-1.5707963705062866), x);
        let rest = quadrant.fused(T::of(4.371138828673793e-8), rest);
        return (quadrant.fused(T::of(1.7151245100058819e-15), rest), rounded.low_bits());
    }
    let wide = x.widened();
    let rounded = multiply_add::<f64, BYTES>(wide, std::f64::consts::FRAC_2_PI, rounder());
    let quadrant = rounded - rounder::<f64>();
    // π/2 in pieces of 33 bits, whose multiples are exact.
    let mut rest = multiply_add::<f64, BYTES>(quadrant, -1.5707963267341256, wide);
    rest = multiply_add::<f64, BYTES>(quadrant, -6.077100506303966e-11, rest);
    rest = multiply_add::<f64, BYTES>(quadrant, -2.0222662487111665e-21, rest);
    if !T::IS_SINGLE {
        rest = multiply_add::<f64, BYTES>(quadrant, -8.4784276603689e-32, rest);
    }
    (T::of(rest), rounded.low_bits())
}

/// (−1)ⁿ.
#[inline(always)]
fn alternating(n: usize) -> f64 {
    choose(n.is_multiple_of(2), 1.0, -1.0)
}

/// The sine and the cosine.
#[inline(always)]
pub fn sin_cos<T: Real, const BYTES: usize>(x: T) -> (T, T) {
    let (rest, turns) = quarter_turns::<T, BYTES>(x);
    let square = rest * rest;
    let (odd, even) = if T::IS_SINGLE { (3, 5) } else { (7, 8) };
    let series = polynomial::<T, BYTES>(square, odd, |power| {
        -alternating(power) * INVERSE_FACTORIALS[2 * power + 3]
    });
    let sine = multiply_add::<T, BYTES>(rest * square, series, rest);
    let cosine = polynomial::<T, BYTES>(square, even, |power| {
        alternating(power) * INVERSE_FACTORIALS[2 * power]
    });
    let (sine, cosine) =
        (choose(turns & 1 == 0, sine, cosine), choose(turns & 1 == 0, cosine, -sine));
    (
        choose(x == T::of(0.0), x, choose(turns & 2 == 0, sine, -sine)),
        choose(turns & 2 == 0, cosine, -cosine),
    )
}

/// The tangent, by Lambert's continued fraction.
#[inline(always)]
pub fn tan<T: Real, const BYTES: usize>(x: T) -> T {
    // tan(r)/r as a ratio of polynomials in r², without their constant terms.
    const fn over<const N: usize>(mut terms: [f64; N], constant: f64) -> [f64; N] {
        let mut index = 0;
        while index < N {
            terms[index] /= constant;
            index += 1;
        }
        terms
    }
    const SINGLE: [&[f64]; 2] =
        [&over([-1260.0, 21.0], 10395.0), &over([-4725.0, 210.0, -1.0], 10395.0)];
    const DOUBLE: [[f64; 4]; 2] = [
        over([-4729725.0, 135135.0, -990.0, 1.0], 34459425.0),
        over([-16216200.0, 945945.0, -13860.0, 45.0], 34459425.0),
    ];
    let (rest, turns) = quarter_turns::<T, BYTES>(x);
    let square = rest * rest;
    let above = fitted::<T, BYTES>(square, SINGLE[0], &DOUBLE[0]);
    let above = multiply_add::<T, BYTES>(rest * square, above, rest);
    let below = fitted::<T, BYTES>(square, SINGLE[1], &DOUBLE[1]);
    let below = multiply_add::<T, BYTES>(square, below, T::of(1.0));
    let tangent = choose(turns & 1 == 0, above, -below) / choose(turns & 1 == 0, below, above);
    choose(x == T::of(0.0), x, tangent)
}
