//! Rounding to odd, which makes a conversion in two stages round as one would (Boldo and Melquiond,
//! "When double rounding is odd", 2005).

/// Keeps the leading `digits` bits of an integer of up to 64, and sets the last if anything was
/// lost, for the same reason as [`round_to_odd`].
#[inline(always)]
pub fn integer_to_odd(value: i128, digits: u32) -> f64 {
    let magnitude = value.unsigned_abs() as u64;
    let lost = u64::MAX >> (magnitude | 1).leading_zeros() >> digits;
    let odd = ((((magnitude & lost) + lost) | magnitude) & !lost) as f64;
    if value < 0 { -odd } else { odd }
}

/// Narrows to `f32`, setting the last bit if anything was lost. Rounding that result to a half
/// type equals rounding `value` directly, which rounding to nearest twice does not.
pub fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let rounded_away = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(rounded_away)) | 1)
}
