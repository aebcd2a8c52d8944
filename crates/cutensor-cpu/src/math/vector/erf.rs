//! The error function and its inverse.

use super::{Real, choose, clamp, exp_parts, fitted, log, multiply_add, polynomial, unless};

#[inline(always)]
pub fn erf_single<const BYTES: usize>(x: f32) -> f32 {
    // Least-squares fits: erf(x)/x − 1 in x² up to 1, and log(erfc(x)) in x − 1 up to 4.
    const NEAR: [f64; 7] = [
        0.12837917,
        -0.37612626,
        0.11283597,
        -0.026854329,
        5.189312e-3,
        -8.018855e-4,
        7.8824974e-5,
    ];
    const FAR: [f64; 7] = [
        -1.8496056,
        -2.6389654,
        -0.8431367,
        -0.041419223,
        9.741133e-3,
        -1.7085726e-3,
        1.5327828e-4,
    ];
    let near = polynomial::<f32, BYTES>(x * x, 6, |power| NEAR[power]);
    let beyond = clamp(x.abs() - 1.0, 0.0, 3.0);
    let (k, small) =
        exp_parts::<f32, BYTES>(polynomial::<f32, BYTES>(beyond, 6, |power| FAR[power]));
    let far = multiply_add::<f32, BYTES>(-1.0 - small, k.power_of_two(), 1.0);
    choose(x.abs() < 1.0, multiply_add::<f32, BYTES>(x, near, x), far.copysign(x))
}

#[inline(always)]
pub fn erf_double<const BYTES: usize>(x: f64) -> f64 {
    // Chebyshev fits: erf(x)/x − 1 in x² up to 1, and erfc(x)·exp(x²) in (x − 2.5)/(x + 2.5) up to 6.
    const NEAR: [f64; 12] = [
        0.12837916709551256,
        -0.37612638903183543,
        0.11283791670945006,
        -0.02686617064323777,
        0.0052239776071164225,
        -0.0008548325975389692,
        0.00012055294904839707,
        -1.492473690741966e-05,
        1.6447424703317362e-06,
        -1.6208483801871705e-07,
        1.3720064546777686e-08,
        -7.795898827002142e-10,
    ];
    const FAR: [f64; 16] = [
        0.21080636406114356,
        -0.3717367339489732,
        0.251713193217456,
        -0.12503305237885554,
        0.0399225390747838,
        -0.0039937011641469865,
        -0.002642365927759658,
        0.0008759154019168855,
        0.00022837955896605415,
        -0.00012887649615317198,
        -3.4172229273553035e-05,
        1.8609712314617464e-05,
        7.48480117852628e-06,
        -2.2842173094341345e-06,
        -1.5625258507743158e-06,
        8.134380709229634e-08,
    ];
    let near = polynomial::<f64, BYTES>(x * x, 11, |power| NEAR[power]);
    let size = clamp(x.abs(), 1.0, 6.0);
    let scaled = polynomial::<f64, BYTES>((size - 2.5) / (size + 2.5), 15, |power| FAR[power]);
    let (k, small) = exp_parts::<f64, BYTES>(-size * size);
    let complement = multiply_add::<f64, BYTES>(small, scaled, scaled);
    let far = multiply_add::<f64, BYTES>(-complement, k.power_of_two(), 1.0);
    choose(x.abs() < 1.0, multiply_add::<f64, BYTES>(x, near, x), far.copysign(x))
}

/// The inverse error function. NaN also within about 0.001 of ±1.
#[inline(always)]
pub fn erf_inverse<T: Real, const BYTES: usize>(x: T) -> T {
    /// Half the range of −log(1 − x²) that the fits cover.
    const MIDDLE: f64 = 3.125;
    // Chebyshev fits of erfinv(x)/x, in that logarithm's distance from the middle.
    const SINGLE: [f64; 11] = [
        1.65365458,
        0.240158185,
        -0.0060336832,
        -0.000740698713,
        0.000186759396,
        -1.388702e-05,
        -1.37997426e-06,
        4.2566279e-07,
        -2.56528772e-08,
        -4.60764671e-09,
        6.98368086e-10,
    ];
    const DOUBLE: [f64; 24] = [
        1.6536545626831027,
        0.2401581824255883,
        -0.00603367087142785,
        -0.000740702534154477,
        0.00018673420802464837,
        -1.3882523394405316e-05,
        -1.3654691850603575e-06,
        4.234788173782339e-07,
        -2.9070382262927266e-08,
        -4.11266082002324e-09,
        1.0512181539804126e-09,
        -5.414287198084716e-11,
        -1.2976885526532075e-11,
        2.6304834740560442e-12,
        -8.118399443074353e-14,
        -4.001237735091896e-14,
        6.596407712420834e-15,
        -4.0282154327661744e-17,
        -1.3016928016796445e-16,
        1.557432024623325e-17,
        1.150022252066253e-18,
        -3.4996044354754177e-19,
        -1.113483769832702e-21,
        3.240704459379902e-21,
    ];
    let distance = T::of(-MIDDLE) - log::<T, BYTES>((T::of(1.0) - x) * (T::of(1.0) + x));
    unless(distance > T::of(MIDDLE), x * fitted::<T, BYTES>(distance, &SINGLE, &DOUBLE))
}
