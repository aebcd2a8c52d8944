//! The innermost loops, compiled once for each instruction set and type.

#[macro_use]
mod tile;

mod combine;
mod dot;
mod grouped;
mod pack;
mod shuffle;

pub(super) use combine::Combine;
pub(super) use dot::Dots;
pub(super) use grouped::{GemmOperands, Strided, Tiles};
pub(super) use pack::{Grain, Pack, Slot};
pub(super) use shuffle::{Indices, SHUFFLED_BYTES, Shuffle, Shuffled, shuffle_kernel};
pub(super) use tile::{Lines, Repeat, Tile, Update};

use cutensor_core::{DType, Scalar};

use crate::Isa;
use crate::simd::{Portable, Vector, baseline};

/// The most vectors that a tile is high.
pub(super) const MAX_VECTORS: usize = 4;

/// The most real columns that a tile is wide; a complex column counts as two.
pub(super) const REAL_COLUMNS: usize = 6;

/// Lanes of a vector that are contiguous in a tensor.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Segment {
    /// In bytes, where lane 0 would be if it belonged to the segment.
    pub offset: isize,
    /// A bit for each real lane, or [`WHOLE`](Self::WHOLE).
    pub mask: u32,
    // Not a `bool`, because tables are laid over arbitrary bytes.
    last: u32,
}

impl Segment {
    /// The mask of a segment that has every lane.
    pub const WHOLE: u32 = u32::MAX;

    pub const fn new(offset: isize, mask: u32, is_last: bool) -> Self {
        Self { offset, mask, last: is_last as u32 }
    }

    /// Whether it completes its vector.
    pub const fn is_last(self) -> bool {
        self.last != 0
    }
}

/// One element of any type, as it lies in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, align(8))]
pub(super) struct Raw([u8; 16]);

impl Raw {
    /// From what [`Scalar::to_bits`](cutensor_core::Scalar::to_bits) gives for `dtype`.
    pub fn new(bits: u128, dtype: DType) -> Self {
        let mut bytes = bits.to_le_bytes();
        if cfg!(target_endian = "big") {
            bytes.chunks_exact_mut(dtype.real().size()).for_each(<[u8]>::reverse);
        }
        Self(bytes)
    }

    /// Whether it is a zero of `dtype`, of either sign.
    pub fn is_zero(self, dtype: DType) -> bool {
        let negative = Scalar::from([-0.0f64; 2]).to_bits(dtype);
        self.0.iter().zip(Self::new(negative, dtype).0).all(|(byte, signs)| byte & !signs == 0)
    }

    pub const fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }
}

type Multiply = unsafe fn(&Tile<'_>);

/// The kernels for one type and instruction set. Each has the terms of the function that it wraps.
#[derive(Debug)]
pub(super) struct Kernels {
    pub isa: Isa,
    /// Bytes in an element.
    pub size: usize,
    /// Elements in a vector.
    pub lanes: usize,
    /// Real lanes in an element.
    pub width: usize,
    /// By the number of vectors and then of columns, each less one.
    tiles: &'static [&'static [Multiply]],
    pub dots: unsafe fn(&Dots<'_>),
    pub pack: unsafe fn(&Pack<'_>),
    pub combine: unsafe fn(&Combine),
    /// Laid out as `tiles`.
    pub grouped_tiles: &'static [&'static [unsafe fn(&Tiles<'_>)]],
    pub pack_strided: unsafe fn(&Strided, *mut u8),
    pub add: unsafe fn(&Strided, *mut u8, isize, &Update),
}

macro_rules! kernels {
    ($isa:ident, $vector:ty, real, $heights:tt) => {
        kernels!($isa, $vector, 1, $heights, [1, 2, 3, 4, 5, 6])
    };
    ($isa:ident, $vector:ty, complex, $heights:tt) => {
        kernels!($isa, $vector, 2, $heights, [1, 2, 3])
    };
    ($isa:ident, $vector:ty, $width:literal, [$($height:literal),*], $columns:tt) => {{
        type Real = <$vector as Vector>::Real;
        compiled_for!($isa, unsafe fn multiply<const VECTORS: usize, const COLUMNS: usize>(tile: &Tile<'_>) {
            // SAFETY: the caller's terms.
            unsafe { tile::multiply::<$vector, $width, VECTORS, COLUMNS>(tile) }
        });
        compiled_for!($isa, unsafe fn dots(dots: &Dots<'_>) {
            // SAFETY: the caller's terms.
            unsafe { dot::multiply::<$vector, $width>(dots) }
        });
        compiled_for!($isa, unsafe fn pack(block: &Pack<'_>) {
            // SAFETY: the caller's terms.
            unsafe { pack::pack::<$vector, $width>(block) }
        });
        compiled_for!($isa, unsafe fn combine(terms: &Combine) {
            // SAFETY: the caller's terms.
            unsafe { combine::combine::<Real, $width>(terms) }
        });
        compiled_for!($isa, unsafe fn multiply_grouped<const VECTORS: usize, const COLUMNS: usize>(tiles: &Tiles<'_>) {
            // SAFETY: the caller's terms.
            unsafe { grouped::multiply::<$vector, $width, VECTORS, COLUMNS>(tiles) }
        });
        compiled_for!($isa, unsafe fn pack_strided(source: &Strided, panel: *mut u8) {
            // SAFETY: the caller's terms.
            unsafe { grouped::pack::<$vector, $width>(source, panel) }
        });
        compiled_for!($isa, unsafe fn add(source: &Strided, output: *mut u8, column: isize, update: &Update) {
            // SAFETY: the caller's terms.
            unsafe { grouped::add::<$vector, $width>(source, output, column, update) }
        });
        static KERNELS: Kernels = Kernels {
            isa: Isa::$isa,
            size: $width * size_of::<Real>(),
            lanes: <$vector as Vector>::LANES / $width,
            width: $width,
            tiles: &[$(kernels!(@row multiply, $height, $columns)),*],
            dots,
            pack,
            combine,
            grouped_tiles: &[$(kernels!(@row multiply_grouped, $height, $columns)),*],
            pack_strided,
            add,
        };
        &KERNELS
    }};
    (@row $kernel:ident, $height:literal, [$($columns:literal),*]) => {
        &[$($kernel::<$height, $columns>),*]
    };
}

/// The kernels of the floating-point types, from vectors of single and of double precision.
macro_rules! float_kernels {
    ($dtype:expr, $isa:ident, $single:ty, $double:ty, $heights:tt) => {
        match $dtype {
            DType::F32 => kernels!($isa, $single, real, $heights),
            DType::F64 => kernels!($isa, $double, real, $heights),
            DType::ComplexF32 => kernels!($isa, $single, complex, $heights),
            DType::ComplexF64 => kernels!($isa, $double, complex, $heights),
            _ => return None,
        }
    };
}

impl Kernels {
    /// The kernels for `F32`, `F64`, a complex type, `U32` or `U64`.
    pub fn get(isa: Isa, dtype: DType) -> Option<&'static Self> {
        #[cfg(target_arch = "x86_64")]
        use std::arch::x86_64::{__m256, __m256d, __m512, __m512d};

        use baseline::{Double, Single};

        #[cfg(target_arch = "x86_64")]
        use crate::simd::Integers;
        // Integer sums have a latency of one cycle, so tiles of one vector keep the multipliers busy.
        Some(match (isa, dtype) {
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, DType::U32) => kernels!(Avx512, Integers<__m512, u32, 16>, real, [1]),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, DType::U64) => kernels!(Avx512, Integers<__m512d, u64, 8>, real, [1]),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, DType::U32) => kernels!(Avx2, Integers<__m256, u32, 8>, real, [1]),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, DType::U64) => kernels!(Avx2, Integers<__m256d, u64, 4>, real, [1]),
            (_, DType::U32) => kernels!(Baseline, Portable<u32, 4>, real, [1]),
            (_, DType::U64) => kernels!(Baseline, Portable<u64, 2>, real, [1]),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, _) => float_kernels!(dtype, Avx512, __m512, __m512d, [1, 2, 3, 4]),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, _) => float_kernels!(dtype, Avx2, __m256, __m256d, [1, 2]),
            // Neon has 32 registers.
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            _ => float_kernels!(dtype, Baseline, Single, Double, [1, 2, 3, 4]),
            #[cfg(not(all(target_arch = "aarch64", target_endian = "little")))]
            _ => float_kernels!(dtype, Baseline, Single, Double, [1, 2]),
        })
    }

    /// The kernels of a lesser instruction set, if `rows` elements of `dtype` fill its vector.
    pub fn narrowed(&'static self, rows: usize, dtype: DType) -> &'static Self {
        let lesser = [Isa::Baseline, Isa::Avx2].into_iter().filter(|&isa| isa < self.isa);
        lesser.filter_map(|isa| Self::get(isa, dtype)).find(|it| it.lanes == rows).unwrap_or(self)
    }

    /// The most vectors in a tile.
    pub fn vectors(&self) -> usize {
        self.tiles.len()
    }

    /// The most rows in a tile.
    pub fn rows(&self) -> usize {
        self.vectors() * self.lanes
    }

    /// The most columns in a tile.
    pub fn columns(&self) -> usize {
        self.tiles[0].len()
    }

    pub fn vector_bytes(&self) -> usize {
        self.lanes * self.size
    }

    pub fn tile(&self, vectors: usize, columns: usize) -> Multiply {
        self.tiles[vectors - 1][columns - 1]
    }

    /// The mask of `count` elements of a vector, from `first` on.
    pub fn mask(&self, first: usize, count: usize) -> u32 {
        match count == self.lanes {
            true => Segment::WHOLE,
            false => ((1 << (count * self.width)) - 1) << (first * self.width),
        }
    }

    /// The heights of the fewest tiles that cover `vectors`. They are as even as can be, because
    /// a tile of one vector cannot keep the multipliers busy.
    pub fn heights(&self, vectors: usize) -> impl Iterator<Item = usize> + use<> {
        let tiles = vectors.div_ceil(self.vectors());
        let (least, higher) = (vectors / tiles, vectors % tiles);
        (0..tiles).map(move |tile| least + usize::from(tile < higher))
    }
}
