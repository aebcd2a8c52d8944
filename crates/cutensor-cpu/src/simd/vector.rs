//! The vector operations that kernels are written in, and their portable form.

use super::Zip;
use super::zip::zip_source;

/// The most lanes that any [`Vector`] has.
pub const MAX_LANES: usize = 16;

/// The contents of one lane. Integers wrap.
pub trait Real: Copy + Default + 'static {
    /// Ones in every lane: all positive, the even negated, the odd negated, and all negated.
    const SIGNS: &'static [[[Self; 2]; MAX_LANES / 2]; 4];

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! reals {
    ($($real:ty),*: $plus:path, $minus:path, $times:path) => {$(
        impl Real for $real {
            const SIGNS: &'static [[[Self; 2]; MAX_LANES / 2]; 4] = &{
                let (plus, minus) = (1i8 as Self, -1i8 as Self);
                [[[plus, plus]; _], [[minus, plus]; _], [[plus, minus]; _], [[minus, minus]; _]]
            };

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                $minus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )*};
}

reals!(u32, u64: Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul);
reals!(f32, f64: std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul);

/// One register of real lanes. A complex number takes two neighbouring lanes.
///
/// # Safety
///
/// Every method needs the processor to have the type's instructions. Addresses are aligned to a
/// lane, and the lanes that a method touches are valid memory. Masked-off lanes are not touched.
pub trait Vector: Zip {
    type Real: Real;
    type Mask: Copy;
    const LANES: usize;
    const BYTES: usize = Self::LANES * size_of::<Self::Real>();

    unsafe fn zero() -> Self;
    /// The number at `from`, in every lane.
    unsafe fn splat(from: *const u8) -> Self;
    unsafe fn load(from: *const u8) -> Self;
    unsafe fn store(self, to: *mut u8);
    /// Stores past the cache, at a multiple of [`BYTES`](Self::BYTES).
    unsafe fn stream(self, to: *mut u8);
    /// Stores the lower (0) or upper (1) half where [`store`](Self::store) would, past the cache if the
    /// type can. The address is a multiple of half of [`BYTES`](Self::BYTES).
    #[inline(always)]
    unsafe fn stream_half(self, half: usize, to: *mut u8) {
        let lanes = Self::LANES / 2;
        // SAFETY: the caller's terms are stricter than those of `store_masked`.
        unsafe { self.store_masked(to, Self::mask(((1 << lanes) - 1) << (half * lanes))) }
    }
    /// Selects the lanes whose bits are set. Further bits are ignored.
    unsafe fn mask(bits: u32) -> Self::Mask;
    /// Replaces the selected lanes by those in memory.
    unsafe fn load_masked(self, from: *const u8, mask: Self::Mask) -> Self;
    unsafe fn store_masked(self, to: *mut u8, mask: Self::Mask);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    /// `self * factor + addend`.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Exchanges each even lane with the next.
    unsafe fn swap_pairs(self) -> Self;
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
/// Defines methods of [`Vector`] that are each one expression of intrinsics.
macro_rules! methods {
    ($(fn $name:ident ($($arguments:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name ($($arguments)*) $(-> $result)? {
            // SAFETY: the trait's terms are those of the intrinsics.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use methods;

/// Completes a [`Vector`] that has no instructions for partial vectors or for streaming.
macro_rules! masks_by_lane {
    () => {
        type Mask = u32;

        #[inline(always)]
        unsafe fn stream(self, to: *mut u8) {
            // SAFETY: the caller's terms are stricter than those of `store`.
            unsafe { self.store(to) }
        }

        #[inline(always)]
        unsafe fn mask(bits: u32) -> u32 {
            bits & ((1 << Self::LANES) - 1)
        }

        #[inline(always)]
        unsafe fn load_masked(self, from: *const u8, mask: u32) -> Self {
            let mut lanes = self;
            // SAFETY: only selected lanes are read, and a vector is an array of its lanes.
            unsafe {
                if mask == Self::mask(u32::MAX) {
                    return Self::load(from);
                }
                super::vector::copy_lanes::<Self::Real>(from, (&raw mut lanes).cast(), mask);
            }
            lanes
        }

        #[inline(always)]
        unsafe fn store_masked(self, to: *mut u8, mask: u32) {
            // SAFETY: only selected lanes are written, and a vector is an array of its lanes.
            unsafe { super::vector::copy_lanes::<Self::Real>((&raw const self).cast(), to, mask) }
        }
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use masks_by_lane;

/// Lanes in an array, which the compiler keeps in whatever registers the target always has.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Portable<T, const LANES: usize>([T; LANES]);

impl<T: Real, const LANES: usize> Portable<T, LANES> {
    #[inline(always)]
    fn of(lane: impl FnMut(usize) -> T) -> Self {
        Self(std::array::from_fn(lane))
    }
}

impl<T: Real, const LANES: usize> Vector for Portable<T, LANES> {
    type Real = T;
    const LANES: usize = LANES;

    masks_by_lane!();

    #[inline(always)]
    unsafe fn zero() -> Self {
        Self([T::default(); LANES])
    }

    #[inline(always)]
    unsafe fn splat(from: *const u8) -> Self {
        // SAFETY: the trait's terms.
        Self([unsafe { from.cast::<T>().read() }; LANES])
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the trait's terms; an array is aligned as its elements.
        Self(unsafe { from.cast::<[T; LANES]>().read() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: as for `load`.
        unsafe { to.cast::<[T; LANES]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self::of(|lane| self.0[lane].plus(other.0[lane]))
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        Self::of(|lane| self.0[lane].times(other.0[lane]))
    }

    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self::of(|lane| self.0[lane].times(factor.0[lane]).plus(addend.0[lane]))
    }

    #[inline(always)]
    unsafe fn swap_pairs(self) -> Self {
        Self::of(|lane| self.0[lane ^ 1])
    }
}

impl<T: Real, const LANES: usize> Zip for Portable<T, LANES> {
    #[inline(always)]
    unsafe fn zip<E>(self, other: Self) -> [Self; 2] {
        let pick = |lane| {
            let source = zip_source(lane, size_of::<E>() / size_of::<T>(), LANES);
            [self, other][source / LANES].0[source % LANES]
        };
        [Self::of(pick), Self::of(|lane| pick(LANES + lane))]
    }
}

/// Copies the lanes that `mask` selects.
///
/// # Safety
///
/// They are valid, on both sides.
#[inline(always)]
pub(super) unsafe fn copy_lanes<T>(from: *const u8, to: *mut u8, mut mask: u32) {
    while mask != 0 {
        let lane = mask.trailing_zeros() as usize;
        let (from, to) = (from.cast::<T>().wrapping_add(lane), to.cast::<T>().wrapping_add(lane));
        // SAFETY: the caller's terms.
        unsafe { to.write(from.read()) };
        mask &= mask - 1;
    }
}
