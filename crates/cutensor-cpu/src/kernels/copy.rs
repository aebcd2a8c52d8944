//! Kernels that move elements unchanged. None touches a byte outside its block.

use super::transpose::{Transpose, transposer};
use super::{Block, Kernel, LANES, Slot, for_each_group};
use crate::Isa;
use crate::simd::{CACHE_LINE, from_lanes, keep_rolled, prefetch};

/// The kernels for elements of one size.
#[derive(Clone, Copy, Debug)]
pub struct Movers {
    /// Copies lines whose width is given in bytes. The target may be the very source.
    pub copy: Kernel,
    /// The same past the caches. [`finish_streaming`] must come before the target is used.
    pub stream: Kernel,
    /// Fills each line with the first element of the source's.
    pub fill: Kernel,
    pub transpose: Transpose,
}

pub fn movers(isa: Isa, size: usize) -> Option<Movers> {
    Some(Movers {
        copy: kernel!(isa, |block| copy(block)),
        stream: kernel!(isa, |block| stream::<BYTES>(block)),
        fill: with_type!(size, T in sizes, kernel!(isa, |block| fill::<T>(block))),
        transpose: transposer(isa, size)?,
    })
}

/// Copies `count` elements of `size` bytes, which lie `steps` bytes apart in the source and the target.
/// Unless `ahead` is zero, the source is prefetched that many bytes further on.
///
/// # Safety
///
/// They are valid on both sides, and the sides are apart.
pub unsafe fn copy_strided(
    size: usize,
    (from, to): (*mut u8, *mut u8),
    steps: (isize, isize),
    count: usize,
    ahead: isize,
) {
    #[inline(never)]
    unsafe fn copy<T: Copy>(
        from: *mut u8,
        to: *mut u8,
        steps: (isize, isize),
        count: usize,
        ahead: isize,
    ) {
        /// With fewer at a time the loop's own instructions take longer than the moves, and with more
        /// their addresses outnumber the registers.
        const GROUP: usize = 4;
        let at = |start: *mut u8, step: isize, index: usize| {
            start.wrapping_offset(index as isize * step).cast::<T>()
        };
        // SAFETY: as the caller promises.
        let each = |(from_step, to_step): (isize, isize), first: usize| unsafe {
            for index in first..count {
                at(to, to_step, index).write_unaligned(at(from, from_step, index).read_unaligned());
            }
        };
        // With constant steps the compiler reverses whole vectors.
        let unit = size_of::<T>() as isize;
        if steps == (-unit, unit) {
            return each((-unit, unit), 0);
        }
        let groups = if steps.1 == unit { count / GROUP } else { 0 };
        let (mut source, is_sparse) = (from, 2 * steps.0.unsigned_abs() > CACHE_LINE);
        for group in 0..groups {
            let request = |lane| prefetch(at(source.wrapping_offset(ahead), steps.0, lane).cast());
            if ahead != 0 {
                [0, 2].into_iter().for_each(request);
                if is_sparse {
                    [1, 3].into_iter().for_each(request);
                }
            }
            // SAFETY: as the caller promises.
            unsafe {
                let values = from_lanes(|lane| at(source, steps.0, lane).read_unaligned());
                to.cast::<[T; GROUP]>().add(group).write_unaligned(values);
            }
            source = at(source, steps.0, GROUP).cast();
            keep_rolled();
        }
        each(steps, groups * GROUP);
    }
    // SAFETY: as the caller promises, and each type has the size of the elements.
    unsafe {
        match size {
            1 => copy::<u8>(from, to, steps, count, ahead),
            2 => copy::<u16>(from, to, steps, count, ahead),
            4 => copy::<u32>(from, to, steps, count, ahead),
            8 => copy::<u64>(from, to, steps, count, ahead),
            _ => copy::<u128>(from, to, steps, count, ahead),
        }
    }
}

/// Kernels between `count` lines and one line in which their elements alternate: the one that
/// separates them, and the one that interleaves. The width is that of the separate lines, and at
/// least [`LANES`].
pub fn interleavers(isa: Isa, size: usize, count: usize) -> Option<(Kernel, Kernel)> {
    macro_rules! of {
        ($count:literal) => {
            with_type!(size, T in words, (
                kernel!(isa, |block| separate::<T, $count>(block)),
                kernel!(isa, |block| interleave::<T, $count>(block)),
            ))
        };
    }
    Some(match count {
        2 => of!(2),
        3 => of!(3),
        4 => of!(4),
        _ => return None,
    })
}

/// # Safety
///
/// As for a [`Kernel`], with the source one line of `COUNT` times the width.
#[inline(always)]
unsafe fn separate<T: Copy, const COUNT: usize>(block: &Block) {
    let Block { target, sources: [source, ..], width, .. } = *block;
    for_each_group(
        width,
        LANES,
        #[inline(always)]
        // SAFETY: the group is within the block.
        |at| unsafe {
            source.request::<[T; COUNT], LANES>(0, at);
            let mixed = source.read::<[T; COUNT], LANES>(0, at);
            let lines: [[T; LANES]; COUNT] =
                from_lanes(|line| from_lanes(|lane| mixed[lane][line]));
            for (line, values) in lines.into_iter().enumerate() {
                target.write(line, at, values);
            }
        },
    );
}

/// # Safety
///
/// As for a [`Kernel`], with the target one line of `COUNT` times the width.
#[inline(always)]
unsafe fn interleave<T: Copy, const COUNT: usize>(block: &Block) {
    let Block { target, sources: [source, ..], width, .. } = *block;

    for_each_group(
        width,
        LANES,
        #[inline(always)]
        // SAFETY: the group is within the block.
        |at| unsafe {
            (0..COUNT).for_each(|line| source.request::<T, LANES>(line, at));
            let lines: [[T; LANES]; COUNT] = from_lanes(|line| source.read(line, at));
            let mixed = from_lanes(|lane| from_lanes(|line| lines[line][lane]));
            target.write::<[T; COUNT], LANES>(0, at, mixed);
        },
    );
}

/// # Safety
///
/// As for a [`Kernel`] on bytes, with a width of at least `N`.
#[inline(always)]
unsafe fn copy_in_groups<const N: usize>(block: &Block) {
    let Block { target, sources: [source, ..], width, lines } = *block;
    let requesting = block.prefetch_bound();
    for line in 0..lines {
        let (from, to) = (source.line(line), target.line(line));
        // SAFETY: the group is within the line.
        let group = |at| unsafe {
            if at < requesting {
                prefetch(from.add(at).wrapping_offset(source.ahead));
            }
            to.add(at).cast::<[u8; N]>().write(from.add(at).cast::<[u8; N]>().read());
        };
        if N == CACHE_LINE {
            for_each_group(width, N, group);
        } else {
            group(0);
            group(width - N);
            keep_rolled();
        }
    }
}

/// # Safety
///
/// As for a [`Kernel`] on bytes.
#[inline(always)]
unsafe fn copy(block: &Block) {
    // SAFETY: each group size is at most the width.
    unsafe {
        match block.width {
            64.. => copy_in_groups::<64>(block),
            32.. => copy_in_groups::<32>(block),
            16.. => copy_in_groups::<16>(block),
            8.. => copy_in_groups::<8>(block),
            4.. => copy_in_groups::<4>(block),
            2.. => copy_in_groups::<2>(block),
            1 => copy_in_groups::<1>(block),
            0 => {}
        }
    }
}

/// # Safety
///
/// As for a [`Kernel`] on bytes, compiled for vectors of `BYTES`, and the target is not the source.
#[inline(always)]
unsafe fn stream<const BYTES: usize>(block: &Block) {
    let Block { target, sources: [source, ..], width, lines } = *block;
    // The ends of a line are ordinary stores, which would wait for memory and hold up the rest.
    const LINES_AHEAD: usize = 4;
    let request_ends = |line: usize| {
        let start = target.line(line);
        for (boundary, byte) in [(0, 0), (width, width.wrapping_sub(1))] {
            if line < lines && !start.wrapping_add(boundary).addr().is_multiple_of(CACHE_LINE) {
                prefetch(start.wrapping_add(byte));
            }
        }
    };
    (0..LINES_AHEAD.min(lines)).for_each(request_ends);
    let requesting = block.prefetch_bound();
    // SAFETY: the head, the whole cache lines and the tail make up each line.
    unsafe {
        for line in 0..lines {
            let (from, to) = (source.line(line), target.line(line));
            let head = (to.addr().wrapping_neg() % CACHE_LINE).min(width);
            let end = head + (width - head) / CACHE_LINE * CACHE_LINE;
            request_ends(line + LINES_AHEAD);
            if head > 0 {
                to.copy_from_nonoverlapping(from, head);
            }
            for at in (head..end).step_by(CACHE_LINE) {
                if at < requesting {
                    prefetch(from.add(at).wrapping_offset(source.ahead));
                }
                stream_line::<BYTES>(from.add(at), to.add(at));
                keep_rolled();
            }
            if end < width {
                to.add(end).copy_from_nonoverlapping(from.add(end), width - end);
            }
        }
    }
}

/// # Safety
///
/// Both are valid for a cache line, to which `to` is aligned, and vectors of `BYTES` exist.
#[inline(always)]
unsafe fn stream_line<const BYTES: usize>(from: *const u8, to: *mut u8) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    for at in (0..CACHE_LINE).step_by(BYTES) {
        use std::arch::x86_64::*;
        // SAFETY: as the caller promises.
        unsafe {
            let (from, to) = (from.add(at), to.add(at));
            match BYTES {
                64 => _mm512_stream_si512(to.cast(), _mm512_loadu_si512(from.cast())),
                32 => _mm256_stream_si256(to.cast(), _mm256_loadu_si256(from.cast())),
                _ => _mm_stream_si128(to.cast(), _mm_loadu_si128(from.cast())),
            }
        }
    }
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    // SAFETY: as the caller promises.
    unsafe {
        to.copy_from_nonoverlapping(from, CACHE_LINE);
    }
}

/// Writes lines of whole cache lines past the caches, each to `target` plus one of `lines`, and each of
/// its cache lines to that plus one of `parts`. [`finish_streaming`] must come before they are used.
///
/// # Safety
///
/// Both sides are valid and apart, and the target's cache lines are aligned.
#[inline(never)]
pub unsafe fn stream_scattered(source: Slot, target: *mut u8, lines: &[isize], parts: &[isize]) {
    for (line, &start) in lines.iter().enumerate() {
        for (index, &part) in parts.iter().enumerate() {
            let to = target.wrapping_offset(start + part);
            // SAFETY: as the caller promises, and every processor has the narrowest vectors.
            unsafe { stream_line::<16>(source.line(line).add(index * CACHE_LINE), to) };
        }
    }
}

/// Orders this thread's streaming stores before whatever follows.
pub fn finish_streaming() {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: every x86-64 processor has the fence.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// # Safety
///
/// As for a [`Kernel`], but the source needs one element in each line.
#[inline(always)]
unsafe fn fill<T: Copy>(block: &Block) {
    // SAFETY: as the caller promises.
    unsafe {
        match block.width * size_of::<T>() >= CACHE_LINE {
            true if const { size_of::<T>() == 1 } => fill_in_groups::<T, 64>(block),
            true if const { size_of::<T>() == 2 } => fill_in_groups::<T, 32>(block),
            // The compiler would build a vector of these on the stack, and stall on loading it.
            _ if const { size_of::<T>() == 16 } => fill_in_groups::<T, 1>(block),
            _ if const { size_of::<T>() == 8 } => fill_in_groups::<T, 8>(block),
            _ => fill_in_groups::<T, LANES>(block),
        }
    }
}

/// # Safety
///
/// As for [`fill`].
#[inline(always)]
unsafe fn fill_in_groups<T: Copy, const N: usize>(block: &Block) {
    let Block { target, sources: [source, ..], width, lines } = *block;
    // Where short lines adjoin, a whole group may spill into lines that are written later.
    let is_dense = target.pitch == (width * size_of::<T>()) as isize;
    for line in 0..lines {
        // SAFETY: each write ends within the line, or within the dense block.
        unsafe {
            let [value] = source.read::<T, 1>(line, 0);
            if width >= N || is_dense && (lines - line) * width >= N {
                for_each_group(width, N, |at| target.write(line, at, [value; N]));
            } else {
                for_each_group(width, 1, |at| target.write(line, at, [value]));
            }
        }
    }
}
