//! Kernels: one operation on a two-dimensional block of elements, compiled for each instruction set.
//!
//! A kernel works on [`LANES`] elements at a time, as arrays that the compiler turns into vectors.
//! It covers a width that is no multiple of that by overlapping the last group with the one before.

/// A [`Kernel`] for `$isa` with this body, in which `BYTES` is the width of a vector.
macro_rules! kernel {
    ($isa:expr, |$block:ident| $body:expr) => {{
        struct Local;
        impl $crate::kernels::Body for Local {
            #[inline(always)]
            unsafe fn run<const BYTES: usize>($block: &$crate::kernels::Block) {
                // SAFETY: a body only touches the block, which its caller vouches for.
                unsafe { $body }
            }
        }
        $crate::kernels::dispatch::<Local>($isa)
    }};
}

/// A [`Kernel`] that evaluates a branch-free expression of up to three sources in vectors.
macro_rules! lanewise {
    ($isa:expr, |$x:ident: $X:ty| $result:expr) => {
        lanewise!($isa, |$x: $X, _second: (), _third: ()| $result)
    };
    ($isa:expr, |$x:ident: $X:ty, $y:ident: $Y:ty| $result:expr) => {
        lanewise!($isa, |$x: $X, $y: $Y, _third: ()| $result)
    };
    ($isa:expr, |$x:ident: $X:ty, $y:ident: $Y:ty, $z:ident: $Z:ty| $result:expr) => {
        kernel!($isa, |block| $crate::kernels::map_lanes(
            block,
            #[inline(always)]
            |$x: $X, $y: $Y, $z: $Z| $result
        ))
    };
}

/// A [`Kernel`] that evaluates an expression one element at a time, on any instruction set.
macro_rules! elementwise {
    (|$x:ident: $X:ty| $result:expr) => {
        elementwise!(|$x: $X, _y: ()| $result)
    };
    (|$x:ident: $X:ty, $y:ident: $Y:ty| $result:expr) => {{
        unsafe fn run(block: &$crate::kernels::Block) {
            // SAFETY: the caller vouches for the block.
            unsafe { $crate::kernels::map_elements(block, |$x: $X, $y: $Y| $result) }
        }
        run as $crate::kernels::Kernel
    }};
}

/// Evaluates `$body` with `$T` naming the type that `$key` selects; any other key returns `None`.
macro_rules! with_type {
    ($key:expr, $T:ident in {$($pattern:pat => $rust:ty),*}, $body:expr) => {
        match $key {
            $($pattern => {
                type $T = $rust;
                $body
            })*
            _ => return None,
        }
    };
    ($dtype:expr, $T:ident in floats, $body:expr) => {
        with_type!($dtype, $T in {DType::F32 => f32, DType::F64 => f64}, $body)
    };
    ($dtype:expr, $T:ident in signed, $body:expr) => {
        with_type!($dtype, $T in {
            DType::I8 => i8, DType::I16 => i16, DType::I32 => i32, DType::I64 => i64
        }, $body)
    };
    ($dtype:expr, $T:ident in integers, $body:expr) => {
        with_type!($dtype, $T in {
            DType::Bool | DType::U8 => u8, DType::U16 => u16, DType::U32 => u32, DType::U64 => u64,
            DType::I8 => i8, DType::I16 => i16, DType::I32 => i32, DType::I64 => i64
        }, $body)
    };
    // Signed and unsigned integers share the operations that wrap.
    ($size:expr, $T:ident in words, $body:expr) => {
        with_type!($size, $T in {1 => u8, 2 => u16, 4 => u32, 8 => u64}, $body)
    };
    ($size:expr, $T:ident in sizes, $body:expr) => {
        with_type!($size, $T in {1 => u8, 2 => u16, 4 => u32, 8 => u64, 16 => [u64; 2]}, $body)
    };
}

pub mod binary;
pub mod cast;
pub mod copy;
pub mod fold;
pub mod transpose;
pub mod unary;

use crate::Isa;
use crate::simd::{CACHE_LINE, from_lanes, keep_rolled, prefetch};

/// The elements that a kernel handles at once.
pub const LANES: usize = 16;

/// Where the elements of one operand of a block are.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// The first element.
    pub start: *mut u8,
    /// Bytes from each line to the next.
    pub pitch: isize,
    /// All ones if a line is consecutive elements. Zero if they are all equal, and just [`LANES`]
    /// copies are in memory.
    pub mask: usize,
    /// Bytes from each element to one that will be read later, and is worth requesting now.
    pub ahead: isize,
}

impl Slot {
    /// Lines of consecutive elements.
    pub fn lines(start: *mut u8, pitch: isize) -> Self {
        Self { start, pitch, mask: usize::MAX, ahead: 0 }
    }

    /// One value everywhere.
    pub fn uniform(start: *mut u8) -> Self {
        Self { start, pitch: 0, mask: 0, ahead: 0 }
    }

    /// The address of a line.
    #[inline(always)]
    pub fn line(self, line: usize) -> *mut u8 {
        self.start.wrapping_offset(line as isize * self.pitch)
    }

    /// The address of an element.
    #[inline(always)]
    pub fn at<T>(self, line: usize, position: usize) -> *mut T {
        self.line(line).cast::<T>().wrapping_add(position & self.mask)
    }

    /// Reads `N` elements.
    ///
    /// # Safety
    ///
    /// They are readable.
    #[inline(always)]
    unsafe fn read<T, const N: usize>(self, line: usize, position: usize) -> [T; N] {
        // SAFETY: as the caller promises.
        unsafe { self.at::<T>(line, position).cast::<[T; N]>().read_unaligned() }
    }

    /// Asks for what lies ahead of a group of `N` elements.
    #[inline(always)]
    fn request<T, const N: usize>(self, line: usize, position: usize) {
        let later = self.at::<T>(line, position).cast::<u8>().wrapping_offset(self.ahead);
        let mut offset = 0;
        while offset < N * size_of::<T>() {
            prefetch(later.wrapping_add(offset));
            offset += CACHE_LINE;
        }
    }

    /// Writes `N` elements to a slot that has consecutive ones.
    ///
    /// # Safety
    ///
    /// They are writable.
    #[inline(always)]
    unsafe fn write<T, const N: usize>(self, line: usize, position: usize, values: [T; N]) {
        // SAFETY: as the caller promises.
        unsafe {
            self.line(line).cast::<T>().add(position).cast::<[T; N]>().write_unaligned(values)
        }
    }
}

/// The arguments of a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub target: Slot,
    pub sources: [Slot; 3],
    pub width: usize,
    pub lines: usize,
}

impl Block {
    /// A block with one source.
    pub fn of(target: Slot, source: Slot, width: usize, lines: usize) -> Self {
        Self { target, sources: [source; 3], width, lines }
    }
}

/// A function of a block.
///
/// # Safety
///
/// Each slot holds `lines` lines of `width` elements of the kernel's types, and the target overlaps
/// no source. Kernels for operators and casts treat a width below [`LANES`] as that many. The
/// processor has the instruction set for which the kernel was chosen.
pub type Kernel = unsafe fn(&Block);

trait Body {
    /// # Safety
    ///
    /// As for a [`Kernel`], in a function compiled for vectors of `BYTES`.
    unsafe fn run<const BYTES: usize>(block: &Block);
}

fn dispatch<B: Body>(isa: Isa) -> Kernel {
    #[cfg(target_arch = "x86_64")]
    compiled_for!(
        Avx512,
        unsafe fn avx512<B: Body>(block: &Block) {
            // SAFETY: the caller vouches for the block.
            unsafe { B::run::<64>(block) }
        }
    );

    #[cfg(target_arch = "x86_64")]
    compiled_for!(
        Avx2,
        unsafe fn avx2<B: Body>(block: &Block) {
            // SAFETY: the caller vouches for the block.
            unsafe { B::run::<32>(block) }
        }
    );

    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => avx512::<B>,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => avx2::<B>,
        _ => B::run::<16>,
    }
}

/// Calls `visit` with the start of each group of `size` that covers `width`.
#[inline(always)]
fn for_each_group(width: usize, size: usize, mut visit: impl FnMut(usize)) {
    let (last, mut position) = (width.saturating_sub(size), 0);
    while position < width {
        visit(position.min(last));
        position += size;
        keep_rolled();
    }
}

/// # Safety
///
/// As for a [`Kernel`].
#[inline(always)]
unsafe fn map_groups<X, Y, Z, R>(
    block: &Block,
    map: impl Fn([X; LANES], [Y; LANES], [Z; LANES]) -> [R; LANES],
) {
    let Block { target, sources: [x, y, z], width, lines } = *block;
    // A bound rather than a flag, on which the compiler would make two copies of every loop.
    let requesting = if x.ahead | y.ahead | z.ahead == 0 { 0 } else { width };
    for line in 0..lines {
        for_each_group(
            width,
            LANES,
            #[inline(always)]
            // SAFETY: the group is within the block.
            |at| unsafe {
                if at < requesting {
                    x.request::<X, LANES>(line, at);
                    y.request::<Y, LANES>(line, at);
                    z.request::<Z, LANES>(line, at);
                }
                target.write(line, at, map(x.read(line, at), y.read(line, at), z.read(line, at)));
            },
        );
    }
}

/// # Safety
///
/// As for a [`Kernel`].
#[inline(always)]
unsafe fn map_lanes<X: Copy, Y: Copy, Z: Copy, R: Copy>(block: &Block, map: impl Fn(X, Y, Z) -> R) {
    // SAFETY: as the caller promises.
    unsafe {
        map_groups(
            block,
            #[inline(always)]
            |x, y, z| {
                from_lanes(
                    #[inline(always)]
                    |lane| map(x[lane], y[lane], z[lane]),
                )
            },
        );
    }
}

/// Maps with `fast` in vectors, then redoes with `slow` the lanes that are not `is_ordinary`.
///
/// # Safety
///
/// As for a [`Kernel`].
#[inline(always)]
unsafe fn map_mostly<X: Copy, Y: Copy>(
    block: &Block,
    is_ordinary: impl Fn(X, Y) -> bool + Copy,
    fast: impl Fn(X, Y) -> X,
    slow: fn(X, Y) -> X,
) {
    let Block { target, sources: [x, y, _], width, lines } = *block;
    // SAFETY: as the caller promises; the target is no source, so the sources are intact.
    unsafe {
        map_lanes(
            block,
            #[inline(always)]
            |x, y, (): ()| fast(x, y),
        );
        for line in 0..lines {
            for_each_group(
                width,
                LANES,
                #[inline(always)]
                |at| {
                    let (xs, ys) = (x.read::<X, LANES>(line, at), y.read::<Y, LANES>(line, at));
                    if (0..LANES).fold(true, |all, lane| all & is_ordinary(xs[lane], ys[lane])) {
                        return;
                    }
                    for position in at..at + LANES {
                        let ([x], [y]) = (x.read(line, position), y.read(line, position));
                        if !is_ordinary(x, y) {
                            target.write(line, position, [slow(x, y)]);
                        }
                        keep_rolled();
                    }
                },
            );
        }
    }
}

/// # Safety
///
/// As for a [`Kernel`].
unsafe fn map_elements<X, Y, R>(block: &Block, map: impl Fn(X, Y) -> R) {
    let Block { target, sources: [x, y, _], width, lines } = *block;
    for line in 0..lines {
        for position in 0..width {
            // SAFETY: the element is within the block.
            unsafe {
                let ([x], [y]) = (x.read(line, position), y.read(line, position));
                target.write(line, position, [map(x, y)]);
            }
            keep_rolled();
        }
    }
}
