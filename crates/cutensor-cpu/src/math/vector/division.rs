//! Division that rounds down, and its remainders.

use super::{Real, by_precision, choose, unless};

/// What is wanted of a division.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Part {
    /// The quotient, rounded down.
    Quotient,
    /// What that leaves, with the sign of the divisor.
    Remainder,
    /// The remainder with the sign of the dividend.
    Fmod,
}

/// Exact, or NaN if the quotient is huge or the divisor is not finite. It needs multiply-add.
#[inline(always)]
pub fn divide_floats<T: Real>(x: T, y: T, part: Part) -> T {
    let (above, below, zero, one) = (x.magnitude(), y.magnitude(), T::of(0.0), T::of(1.0));
    // Rounding may have taken the quotient up to a whole number.
    let estimate = (above / below).whole();
    let excess = estimate.fused(-below, above);
    let quotient = choose(excess < zero, estimate - one, estimate);
    let rest = choose(excess < zero, excess + below, excess);
    let sign = one.with_sign_of(x) * one.with_sign_of(y);
    let borrows = (sign < zero) & (rest != zero) & (part != Part::Fmod);
    let result = match part {
        Part::Quotient => choose(borrows, quotient + one, quotient) * sign,
        _ => choose(borrows, below - rest, rest).with_sign_of(choose(part == Part::Fmod, x, y)),
    };
    let is_ordinary = (estimate < by_precision(4e6, 2e15)) & (below < T::of(f64::INFINITY));
    unless(!is_ordinary, result)
}

/// An unsigned integer type, whose bits may also stand for a signed one.
pub trait Word: Copy {
    /// `self` over `divisor`, rounded down.
    fn floor_divide(self, divisor: Divisor<Self>) -> Self;
    /// The same, and sooner, if the divisor is unsigned.
    fn unsigned_divide(self, divisor: Divisor<Self>) -> Self;
    /// Prepares to divide by `self`, which is not zero.
    fn divisor(self, is_signed: bool) -> Divisor<Self>;
}

/// Division by one integer as a multiplication and shifts, after Granlund and Montgomery.
#[derive(Clone, Copy)]
pub struct Divisor<T> {
    multiplier: T,
    /// The same, low half first. Given the whole, the compiler would multiply 64 bits lane by lane.
    halves: [u32; 2],
    shifts: (u32, u32),
    /// All ones if the type is signed; and if the divisor is negative.
    signed: T,
    negative: T,
}

macro_rules! word {
    ($word:ty, $signed:ty, |$x:ident, $divisor:ident| $high_product:expr) => {
        impl Word for $word {
            #[inline(always)]
            fn floor_divide(self, divisor: Divisor<Self>) -> Self {
                let Divisor { signed, negative, .. } = divisor;
                // Negating both changes nothing, and for n < 0, ⌊n/d⌋ is !(!n/d). The most negative
                // number negates to itself, which as an unsigned one is right.
                let flipped = (self ^ negative).wrapping_sub(negative);
                let is_below = flipped & signed & (self ^ negative);
                let below = (is_below as $signed >> (Self::BITS - 1)) as Self;
                (flipped ^ below).unsigned_divide(divisor) ^ below
            }

            #[inline(always)]
            fn unsigned_divide(self, $divisor: Divisor<Self>) -> Self {
                let ($x, shifts) = (self, $divisor.shifts);
                let high: Self = $high_product;
                let half = self.wrapping_sub(high).wrapping_shr(shifts.0);
                high.wrapping_add(half).wrapping_shr(shifts.1)
            }

            #[inline(never)]
            fn divisor(self, is_signed: bool) -> Divisor<Self> {
                let signed = if is_signed { Self::MAX } else { 0 };
                let negative = if (self as $signed) < 0 { signed } else { 0 };
                let size = u128::from((self ^ negative).wrapping_sub(negative));
                let power = size.next_power_of_two();
                let multiplier = (((power - size) << Self::BITS) / size + 1) as Self;
                let shifts = (power.ilog2().min(1), power.ilog2().saturating_sub(1));
                let halves = [0, 32].map(|shift| (u128::from(multiplier) >> shift) as u32);
                Divisor { multiplier, halves, shifts, signed, negative }
            }
        }
    };
}

word!(u8, i8, |x, by| (u16::from(x).wrapping_mul(by.multiplier.into()) >> 8) as u8);
word!(u16, i16, |x, by| (u32::from(x).wrapping_mul(by.multiplier.into()) >> 16) as u16);
word!(u32, i32, |x, by| (u64::from(x).wrapping_mul(by.multiplier.into()) >> 32) as u32);
// Vectors multiply only halves.
word!(u64, i64, |x, by| {
    let (low, high) = (|word: u64| word & u64::from(u32::MAX), |word: u64| word >> 32);
    let (by_low, by_high) = (u64::from(by.halves[0]), u64::from(by.halves[1]));
    let first = high(x).wrapping_mul(by_low).wrapping_add(high(low(x).wrapping_mul(by_low)));
    let second = low(x).wrapping_mul(by_high).wrapping_add(low(first));
    high(x).wrapping_mul(by_high).wrapping_add(high(first)).wrapping_add(high(second))
});
