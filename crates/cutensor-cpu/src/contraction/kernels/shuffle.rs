//! Multiplies whole matrices within vectors. Only AVX-512 can shuffle widely enough.

use super::Update;
use crate::Isa;
use crate::contraction::axes::Offsets;

/// Two vectors, from which a shuffle can take any lane.
pub(in super::super) const SHUFFLED_BYTES: usize = 128;

/// For each 32-bit word of two vectors, the word of two others that it takes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
pub(in super::super) struct Indices([u32; SHUFFLED_BYTES / 4]);

impl Indices {
    /// Has `lane` take the lane `source`, where lanes have `size` bytes.
    pub fn set(&mut self, lane: usize, source: usize, size: usize) {
        let words = size / 4;
        (0..words).for_each(|word| self.0[lane * words + word] = (source * words + word) as u32);
    }
}

/// The arguments of a [`Shuffle`].
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86-64 has a kernel"))]
pub(in super::super) struct Shuffled<'a> {
    pub factors: [*mut u8; 2],
    /// It is laid out as the output is.
    pub addend: Option<*const u8>,
    pub output: *mut u8,
    /// Bytes from each matrix to the next.
    pub steps: Offsets,
    pub matrices: usize,
    /// Of both factors, for each step of the sum.
    pub indices: &'a [[Indices; 2]],
    /// The lanes of each tensor that one matrix has, that two have, and so on.
    pub masks: &'a [[u32; 4]],
    pub update: &'a Update,
}

/// # Safety
///
/// The processor has the instruction set for which it was chosen, and the lanes that the masks
/// select are valid for all the matrices.
pub(in super::super) type Shuffle = unsafe fn(&Shuffled<'_>);

/// The kernel for real floats of `size` bytes, in one vector of each tensor or in two.
pub(in super::super) fn shuffle_kernel(isa: Isa, size: usize, is_wide: bool) -> Option<Shuffle> {
    #[cfg(target_arch = "x86_64")]
    use std::arch::x86_64::{__m512, __m512d};
    match (isa, size, is_wide) {
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, 4, false) => Some(avx512::multiply::<__m512, 1>),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, 4, true) => Some(avx512::multiply::<__m512, 2>),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, 8, false) => Some(avx512::multiply::<__m512d, 1>),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, 8, true) => Some(avx512::multiply::<__m512d, 2>),
        _ => None,
    }
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;
    use std::mem::transmute_copy;

    use super::{Indices, Shuffled};
    use crate::contraction::axes::{LEFT, OUTPUT, RIGHT};
    use crate::simd::Vector;

    compiled_for!(
        Avx512,
        pub unsafe fn multiply<V: Vector, const COUNT: usize>(job: &Shuffled<'_>) {
            // SAFETY: the terms of a `Shuffle`, and `V` has 64 bytes.
            unsafe { multiply_all::<V, COUNT>(job) }
        }
    );

    #[inline(always)]
    unsafe fn multiply_all<V: Vector, const COUNT: usize>(job: &Shuffled<'_>) {
        for first in (0..job.matrices).step_by(job.masks.len()) {
            let masks = job.masks[job.masks.len().min(job.matrices - first) - 1];
            let offset = |tensor: usize| first as isize * job.steps[tensor];
            // SAFETY: the caller's terms. Lanes of other matrices are masked off.
            unsafe {
                let left = load::<V, COUNT>(job.factors[LEFT].offset(offset(LEFT)), masks[LEFT]);
                let right =
                    load::<V, COUNT>(job.factors[RIGHT].offset(offset(RIGHT)), masks[RIGHT]);
                let mut sums = [V::zero(); 2];
                for [of_left, of_right] in job.indices {
                    unrolled!(part < COUNT, {
                        let factor = shuffled(right, of_right, part);
                        sums[part] = shuffled(left, of_left, part).mul_add(factor, sums[part]);
                    });
                }
                if let Some(alpha) = &job.update.alpha {
                    unrolled!(part < COUNT, {
                        sums[part] = sums[part].mul(V::splat(alpha.as_ptr()))
                    });
                }
                if let Some(addend) = job.addend {
                    let mut terms = load::<V, COUNT>(addend.offset(offset(OUTPUT)), masks[OUTPUT]);
                    unrolled!(part < COUNT, {
                        if let Some(beta) = &job.update.beta {
                            terms[part] = terms[part].mul(V::splat(beta.as_ptr()));
                        }
                        sums[part] = sums[part].add(terms[part]);
                    });
                }
                unrolled!(part < COUNT, {
                    let to = job.output.offset(offset(OUTPUT)).wrapping_add(part * V::BYTES);
                    sums[part].store_masked(to, V::mask(masks[OUTPUT] >> (part * V::LANES)));
                });
            }
        }
    }

    #[inline(always)]
    unsafe fn load<V: Vector, const COUNT: usize>(from: *const u8, mask: u32) -> [V; 2] {
        // SAFETY: the terms of `multiply`.
        unsafe {
            let mut vectors = [V::zero(); 2];
            unrolled!(part < COUNT, {
                let from = from.wrapping_add(part * V::BYTES);
                vectors[part] = V::zero().load_masked(from, V::mask(mask >> (part * V::LANES)));
            });
            vectors
        }
    }

    #[inline(always)]
    unsafe fn shuffled<V: Vector>(vectors: [V; 2], indices: &Indices, part: usize) -> V {
        // SAFETY: the terms of `multiply`. All these types are 64 or 128 bytes of plain data.
        unsafe {
            let [low, high]: [__m512; 2] = transmute_copy(&vectors);
            let indices = indices.0.as_ptr().cast::<__m512i>().add(part).read();
            transmute_copy(&_mm512_permutex2var_ps(low, indices, high))
        }
    }
}
