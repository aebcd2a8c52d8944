//! Kernels for division that rounds down, and for its remainders.

use cutensor_core::DType;

use super::{Block, Kernel, map_elements};
use crate::Isa;
use crate::math::scalar::{Integer, divide_floats};
use crate::math::vector::division::{self, Part, Word};
use crate::math::vector::{Real, has_multiply_add};

const PARTS: [Part; 3] = [Part::Quotient, Part::Remainder, Part::Fmod];

/// The fewest elements for which it pays to turn a divisor into a multiplier.
const LEAST_FOR_A_MULTIPLIER: usize = 32;

/// The kernel for this part of a division of real numbers.
pub(super) fn division(isa: Isa, part: Part, dtype: DType) -> Option<Kernel> {
    if dtype.is_float() {
        return Some(with_type!(dtype, T in floats, {
            shared!(isa, variant @ [0 1 2] = part as u8, |block| floats::<T, BYTES>(block, PARTS[variant]))
        }));
    }
    let variant = 2 * part as u8 + u8::from(dtype.is_signed_integer());
    macro_rules! integers {
        ($unsigned:ty, $signed:ty) => {
            shared!(isa, variant @ [0 1 2 3 4 5] = variant, |block| {
                let (part, is_signed) = (PARTS[variant / 2], variant % 2 == 1);
                if !by_one_number::<$unsigned>(block, part, is_signed) {
                    (if is_signed { singly::<$signed> } else { singly::<$unsigned> })(block, part);
                }
            })
        };
    }
    Some(match dtype.size() {
        1 => integers!(u8, i8),
        2 => integers!(u16, i16),
        4 => integers!(u32, i32),
        _ => integers!(u64, i64),
    })
}

/// # Safety
///
/// As for a [`Kernel`].
#[inline(always)]
unsafe fn floats<T: Real, const BYTES: usize>(block: &Block, part: Part) {
    let slow = |x: T, y: T| divide_floats(x, y, part);
    // SAFETY: as the caller promises.
    unsafe {
        if const { !has_multiply_add(BYTES) } {
            return map_elements(block, slow);
        }
        lanes_or!(block, |x: T, y: T| division::divide_floats(x, y, part), slow);
    }
}

/// Divides in vectors, and says so, if the whole block has one divisor.
///
/// # Safety
///
/// As for a [`Kernel`].
#[inline(always)]
unsafe fn by_one_number<T: Word + Integer>(block: &Block, part: Part, is_signed: bool) -> bool {
    let divisors = block.sources[1];
    let is_uniform = divisors.mask == 0 && (divisors.pitch == 0 || block.lines == 1);
    let rounds_down = part != Part::Fmod || !is_signed;
    if !is_uniform || !rounds_down || block.width * block.lines < LEAST_FOR_A_MULTIPLIER {
        return false;
    }
    // SAFETY: as the caller promises; the block has an element.
    unsafe {
        let [y] = divisors.read::<T, 1>(0, 0);
        if y == T::ZERO {
            return false;
        }
        let divisor = y.divisor(is_signed);
        if part == Part::Quotient && !is_signed {
            lanes!(block, |x: T| x.unsigned_divide(divisor));
        } else {
            lanes!(block, |x: T| {
                let quotient = x.floor_divide(divisor);
                if part == Part::Quotient { quotient } else { x.less_product(quotient, y) }
            });
        }
    }
    true
}

/// # Safety
///
/// As for a [`Kernel`].
#[inline(never)]
unsafe fn singly<T: Integer>(block: &Block, part: Part) {
    // SAFETY: as the caller promises.
    unsafe { map_elements(block, |x: T, y: T| x.divide(y, part)) }
}
