//! Transposes a grid of elements, in squares that fit vector registers.

use super::for_each_group;
use crate::Isa;
use crate::simd::keep_rolled;

/// Two sets of rows of consecutive elements, each row at its own offset in bytes. Element `c` of
/// source row `r` becomes element `r` of target row `c`.
pub struct Grid<'a> {
    pub source: *const u8,
    pub source_rows: &'a [isize],
    pub target: *mut u8,
    pub target_rows: &'a [isize],
    /// As in a [`Slot`](super::Slot), for the source. With zero, its own later rows are requested.
    #[cfg_attr(
        not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little"))),
        expect(dead_code, reason = "only squares look ahead")
    )]
    pub ahead: isize,
}

/// A function that transposes.
///
/// # Safety
///
/// All rows are valid, for as many elements as the other side has rows, and the sides are apart.
/// The processor has the instruction set for which the function was chosen.
pub type Transpose = unsafe fn(&Grid<'_>);

pub fn transposer(isa: Isa, size: usize) -> Option<Transpose> {
    Some(match (isa, size) {
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, ..=8) => with_type!(size, T in words, squares::avx512::<T> as Transpose),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, ..=8) => with_type!(size, T in words, squares::avx2::<T> as Transpose),
        #[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little")))]
        (_, ..=8) => with_type!(size, T in words, squares::baseline::<T> as Transpose),
        _ => with_type!(size, T in sizes, by_elements::<T> as Transpose),
    })
}

/// # Safety
///
/// As for a [`Transpose`].
unsafe fn by_elements<T>(grid: &Grid<'_>) {
    const BAND: usize = 8;
    let Grid { source, source_rows, target, target_rows, .. } = *grid;
    for_each_group(source_rows.len(), BAND, |first| {
        let band = &source_rows[first..source_rows.len().min(first + BAND)];
        for (column, &target_row) in target_rows.iter().enumerate() {
            for (row, &source_row) in (first..).zip(band) {
                // SAFETY: both elements are in the grid.
                unsafe {
                    let element =
                        source.offset(source_row).cast::<T>().add(column).read_unaligned();
                    target.offset(target_row).cast::<T>().add(row).write_unaligned(element);
                }
            }
            keep_rolled();
        }
    });
}

#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little")))]
mod squares {
    #[cfg(target_arch = "x86_64")]
    use std::arch::x86_64::{__m256i, __m512i};

    use super::{Grid, by_elements, for_each_group};
    use crate::simd::{CACHE_LINE, Narrow, Zip, from_lanes, prefetch, transposed};

    /// How many rows ahead of those being read are requested.
    const ROWS_AHEAD: usize = 16;

    /// Transposes in squares of `N`, the last of which overlap; false if the grid is too small.
    ///
    /// # Safety
    ///
    /// As for a [`Transpose`](super::Transpose), and `V` holds `N` of `T`.
    #[inline(always)]
    unsafe fn by_squares<T, V: Zip, const N: usize>(grid: &Grid<'_>) -> bool {
        let Grid { source, source_rows, target, target_rows, .. } = *grid;
        if source_rows.len() < N || target_rows.len() < N {
            return false;
        }
        for_each_group(
            source_rows.len(),
            N,
            #[inline(always)]
            |row| {
                let band = &source_rows[row..row + N];
                let later = if grid.ahead == 0 { row + ROWS_AHEAD } else { row };
                let coming = source_rows.get(later..).unwrap_or(&[]);
                let coming = &coming[..coming.len().min(N)];
                let request = |offset: usize| {
                    let start = source.wrapping_add(offset).wrapping_offset(grid.ahead);
                    coming.iter().for_each(|&row| prefetch(start.wrapping_offset(row)));
                };
                if target_rows.len() * size_of::<T>() > CACHE_LINE {
                    request(target_rows.len() * size_of::<T>() - 1);
                }
                for_each_group(
                    target_rows.len(),
                    N,
                    #[inline(always)]
                    // SAFETY: the square is in the grid.
                    |column| unsafe {
                        let from = source.wrapping_add(column * size_of::<T>());
                        if column * size_of::<T>() % CACHE_LINE < size_of::<V>() {
                            request(column * size_of::<T>());
                        }
                        let square = transposed::<V, T, N>(from_lanes(|index| {
                            from.wrapping_offset(band[index]).cast::<V>().read_unaligned()
                        }));
                        let to = target.wrapping_add(row * size_of::<T>());
                        let places = &target_rows[column..column + N];
                        for index in 0..N {
                            let place = to.wrapping_offset(places[index]);
                            place.cast::<V>().write_unaligned(square[index]);
                        }
                    },
                );
            },
        );
        true
    }

    /// # Safety
    ///
    /// As for a [`Transpose`](super::Transpose).
    pub unsafe fn baseline<T>(grid: &Grid<'_>) {
        // SAFETY: as the caller promises.
        unsafe {
            let is_done = match const { size_of::<T>() } {
                1 => by_squares::<T, Narrow, 16>(grid),
                2 => by_squares::<T, Narrow, 8>(grid),
                4 => by_squares::<T, Narrow, 4>(grid),
                _ => by_squares::<T, Narrow, 2>(grid),
            };
            if !is_done {
                by_elements::<T>(grid);
            }
        }
    }

    #[cfg(target_arch = "x86_64")]
    compiled_for!(
        Avx2,
        pub unsafe fn avx2<T>(grid: &Grid<'_>) {
            // SAFETY: the terms of a `Transpose`.
            unsafe {
                let is_done = match const { size_of::<T>() } {
                    2 => by_squares::<T, __m256i, 16>(grid),
                    4 => by_squares::<T, __m256i, 8>(grid),
                    8 => by_squares::<T, __m256i, 4>(grid),
                    _ => false,
                };
                if !is_done {
                    baseline::<T>(grid);
                }
            }
        }
    );

    #[cfg(target_arch = "x86_64")]
    compiled_for!(
        Avx512,
        pub unsafe fn avx512<T>(grid: &Grid<'_>) {
            // SAFETY: the terms of a `Transpose`.
            unsafe {
                let is_done = match const { size_of::<T>() } {
                    4 => by_squares::<T, __m512i, 16>(grid),
                    8 => by_squares::<T, __m512i, 8>(grid),
                    _ => false,
                };
                if !is_done {
                    avx2::<T>(grid);
                }
            }
        }
    );
}
