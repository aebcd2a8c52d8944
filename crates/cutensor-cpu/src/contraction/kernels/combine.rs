//! Scales and adds sums that wait in scratch memory.

use super::Raw;
use crate::simd::Real;

/// `sums = α·sums + β·addends`, over `count` contiguous elements. A missing scalar is one.
#[derive(Clone, Copy, Debug)]
pub(in super::super) struct Combine {
    pub count: usize,
    pub sums: *mut u8,
    pub alpha: Option<Raw>,
    /// Scratch memory as well, which is scaled in place.
    pub addends: Option<*mut u8>,
    pub beta: Option<Raw>,
}

/// Combines elements that have `WIDTH` lanes.
///
/// # Safety
///
/// The sums and addends are aligned, distinct, and not in use elsewhere.
#[inline(always)]
pub(super) unsafe fn combine<T: Real, const WIDTH: usize>(terms: &Combine) {
    // SAFETY: the caller's terms.
    let lanes = |start: *mut u8| unsafe {
        std::slice::from_raw_parts_mut(start.cast::<T>(), terms.count * WIDTH)
    };
    let sums = lanes(terms.sums);
    scale::<T, WIDTH>(sums, terms.alpha);
    if let Some(addends) = terms.addends.map(lanes) {
        scale::<T, WIDTH>(addends, terms.beta);
        for (sum, addend) in sums.iter_mut().zip(addends) {
            *sum = sum.plus(*addend);
        }
    }
}

#[inline(always)]
fn scale<T: Real, const WIDTH: usize>(lanes: &mut [T], scalar: Option<Raw>) {
    let Some(scalar) = scalar else { return };
    // SAFETY: a `Raw` has room for two lanes of any type, and any bits are a number.
    let [real, imaginary] = unsafe { scalar.as_ptr().cast::<[T; 2]>().read() };
    if WIDTH == 1 {
        for lane in lanes {
            *lane = lane.times(real);
        }
        return;
    }
    for pair in lanes.as_chunks_mut().0 {
        let [x, y] = *pair;
        *pair = [x.times(real).minus(y.times(imaginary)), y.times(real).plus(x.times(imaginary))];
    }
}
