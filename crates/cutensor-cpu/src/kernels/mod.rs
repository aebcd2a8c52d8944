//! Kernels: one operation on a two-dimensional block of elements, compiled for each instruction set.
//!
//! A kernel works on a [group](least_width) of elements at a time, as arrays that become vectors.
//! It covers a width that is no multiple of that by overlapping the last group with the one before.

/// A [`Kernel`] for `$isa` with this body, in which `BYTES` is the width of a vector. With
/// variants beside the `$isa`, in parentheses, it is [`shared!`].
macro_rules! kernel {
    (($isa:expr, $($variants:tt)*), |$block:ident| $body:expr) => {
        shared!($isa, $($variants)*, |$block| $body)
    };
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

/// One of several [`Kernel`]s that share a body, in which `$variant` is the `$choice`. Kernels are
/// most of the library's build time, so those that differ by a constant are compiled once.
macro_rules! shared {
    ($isa:expr, $variant:ident @ [$($known:literal)*] = $choice:expr, |$block:ident| $body:expr) => {{
        struct Local;
        impl $crate::kernels::SharedBody for Local {
            #[inline(always)]
            unsafe fn run<const BYTES: usize>($block: &$crate::kernels::Block, $variant: usize) {
                // SAFETY: a body only touches the block, which its caller vouches for.
                unsafe { $body }
            }
        }
        match $choice {
            $($known => $crate::kernels::dispatch_shared::<Local, $known>($isa),)*
            _ => return None,
        }
    }};
}

/// In the body of a kernel, evaluates a branch-free expression of up to three sources in vectors.
macro_rules! lanes {
    ($block:expr, |$x:ident: $X:ty| $result:expr) => {
        lanes!($block, |$x: $X, _second: (), _third: ()| $result)
    };
    ($block:expr, |$x:ident: $X:ty, $y:ident: $Y:ty| $result:expr) => {
        lanes!($block, |$x: $X, $y: $Y, _third: ()| $result)
    };
    ($block:expr, |$x:ident: $X:ty, $y:ident: $Y:ty, $z:ident: $Z:ty| $result:expr) => {
        $crate::kernels::map_lanes(
            $block,
            #[inline(always)]
            |$x: $X, $y: $Y, $z: $Z| $result,
        )
    };
}

/// The same, after which `$slow` redoes the elements for which the expression gave NaN.
macro_rules! lanes_or {
    ($block:expr, |$x:ident: $X:ty| $result:expr, $slow:expr) => {
        lanes_or!($block, |$x: $X, _second: ()| $result, |x, ()| $slow(x))
    };
    ($block:expr, |$x:ident: $X:ty, $y:ident: $Y:ty| $result:expr, $slow:expr) => {
        $crate::kernels::map_mostly(
            $block,
            #[inline(always)]
            |xs: [$X; $crate::kernels::LANES], ys: [$Y; $crate::kernels::LANES]| {
                $crate::simd::from_lanes(
                    #[inline(always)]
                    |lane| {
                        let ($x, $y) = (xs[lane], ys[lane]);
                        $result
                    },
                )
            },
            &$slow,
        )
    };
}

/// A [`Kernel`] that evaluates a branch-free expression of up to three sources in vectors.
macro_rules! lanewise {
    ($isa:expr, |$($x:ident: $X:ty),*| $result:expr) => {
        kernel!($isa, |block| lanes!(block, |$($x: $X),*| $result))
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
mod division;
pub mod fold;
pub mod shuffle;
pub mod transpose;
pub mod unary;

use std::cell::Cell;

use num_complex::Complex;

use crate::Isa;
use crate::math::vector::Real;
use crate::simd::{CACHE_LINE, from_lanes, keep_rolled, prefetch};

/// The elements that a kernel handles at once, if some have 32 bits or more.
pub const LANES: usize = 16;

/// The elements that a kernel handles at once, if the widest have `size` bytes. They fill a cache line.
pub const fn least_width(size: usize) -> usize {
    if size < CACHE_LINE / LANES { CACHE_LINE / size } else { LANES }
}

/// Where the elements of one operand of a block are.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// The first element.
    pub start: *mut u8,
    /// Bytes from each line to the next.
    pub pitch: isize,
    /// All ones if a line is consecutive elements. Zero if they are all equal, and just [`least_width`]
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

    /// The positions below this prefetch. Prefetching what is about to be loaded anyway slows reads
    /// from L3. A flag instead of a bound would make the compiler copy every loop.
    #[inline(always)]
    fn prefetch_bound(&self) -> usize {
        let [x, y, z] = &self.sources;
        if x.ahead | y.ahead | z.ahead == 0 { 0 } else { self.width * self.lines }
    }
}

/// A function of a block.
///
/// # Safety
///
/// Each slot holds `lines` lines of `width` elements of the kernel's types, and the target overlaps
/// no source. Kernels for operators and casts treat a width below [`least_width`] as that many. The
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

trait SharedBody {
    /// # Safety
    ///
    /// As for [`Body::run`].
    unsafe fn run<const BYTES: usize>(block: &Block, variant: usize);
}

fn dispatch_shared<B: SharedBody, const VARIANT: usize>(isa: Isa) -> Kernel {
    macro_rules! compiled {
        ($set:ident, $bytes:literal) => {{
            compiled_for!(
                $set,
                #[inline(never)]
                unsafe fn run<B: SharedBody>(block: &Block, variant: usize) {
                    // SAFETY: the caller vouches for the block.
                    unsafe { B::run::<$bytes>(block, variant) }
                }
            );
            // SAFETY: this is a `Kernel`, whose caller vouches for the block and the processor.
            |block| unsafe { run::<B>(block, VARIANT) }
        }};
    }
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => compiled!(Avx512, 64),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => compiled!(Avx2, 32),
        _ => compiled!(Baseline, 16),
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
unsafe fn map_groups<X, Y, Z, R, const N: usize>(
    block: &Block,
    map: impl Fn([X; N], [Y; N], [Z; N]) -> [R; N],
) {
    let Block { target, sources: [x, y, z], width, lines } = *block;
    let requesting = block.prefetch_bound();
    for line in 0..lines {
        for_each_group(
            width,
            N,
            #[inline(always)]
            // SAFETY: the group is within the block.
            |at| unsafe {
                if at < requesting {
                    x.request::<X, N>(line, at);
                    y.request::<Y, N>(line, at);
                    z.request::<Z, N>(line, at);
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
    macro_rules! in_groups_of {
        ($lanes:expr) => {
            map_groups::<X, Y, Z, R, { $lanes }>(
                block,
                #[inline(always)]
                |x, y, z| {
                    from_lanes(
                        #[inline(always)]
                        |lane| map(x[lane], y[lane], z[lane]),
                    )
                },
            )
        };
    }
    // SAFETY: as the caller promises.
    unsafe {
        if const { size_of::<X>() | size_of::<Y>() | size_of::<Z>() | size_of::<R>() < 2 } {
            in_groups_of!(least_width(1));
        } else if const { size_of::<X>() | size_of::<Y>() | size_of::<Z>() | size_of::<R>() < 4 } {
            in_groups_of!(least_width(2));
        } else {
            in_groups_of!(LANES);
        }
    }
}

/// Whether `holds` for any of [`LANES`], with no branch between them.
#[inline(always)]
fn any_lane(holds: impl Fn(usize) -> bool) -> bool {
    let (mut lane, mut any) = (0, false);
    while lane < LANES {
        any |= holds(lane);
        lane += 1;
    }
    any
}

/// A result that says by NaN that it has yet to be computed.
trait Provisional: Copy {
    /// Any value that is not open.
    fn settled() -> Self;
    fn is_open(self) -> bool;
    /// Itself if it is open, and otherwise something that is open if `other` is.
    fn or_open(self, other: Self) -> Self;
}

impl<T: Real> Provisional for T {
    #[inline(always)]
    fn settled() -> Self {
        T::of(0.0)
    }

    #[inline(always)]
    fn is_open(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    #[inline(always)]
    fn or_open(self, other: Self) -> Self {
        std::hint::select_unpredictable(self.is_open(), self, other)
    }
}

impl<T: Real> Provisional for Complex<T> {
    #[inline(always)]
    fn settled() -> Self {
        Self::new(T::settled(), T::settled())
    }

    #[inline(always)]
    fn is_open(self) -> bool {
        self.re.is_open()
    }

    #[inline(always)]
    fn or_open(self, other: Self) -> Self {
        // Only if both parts take the same steps do they stay side by side in vectors.
        Self::new(self.re.or_open(other.re), self.im.or_open(other.im))
    }
}

/// Maps with `fast` in vectors, then redoes with `slow` the elements for which that gave NaN.
///
/// # Safety
///
/// As for a [`Kernel`].
#[inline(always)]
unsafe fn map_mostly<X: Copy, Y: Copy, R: Provisional>(
    block: &Block,
    fast: impl Fn([X; LANES], [Y; LANES]) -> [R; LANES],
    slow: &dyn Fn(X, Y) -> R,
) {
    // Each lane keeps a NaN that it has met. Testing across lanes in the loop would lengthen its chains.
    let flags = Cell::new([R::settled(); LANES]);
    // SAFETY: as the caller promises.
    unsafe {
        map_groups(
            block,
            #[inline(always)]
            |x, y, _: [(); LANES]| {
                let results = fast(x, y);
                let met = flags.get();
                flags.set(from_lanes(
                    #[inline(always)]
                    |lane| results[lane].or_open(met[lane]),
                ));
                results
            },
        );
        if std::hint::black_box(flags.get()).into_iter().any(Provisional::is_open) {
            redo(block, slow);
        }
    }
}

/// # Safety
///
/// As for a [`Kernel`], whose target has been written. It is no source, so the sources are intact.
#[inline(never)]
unsafe fn redo<X, Y, R: Provisional>(block: &Block, slow: &dyn Fn(X, Y) -> R) {
    let Block { target, sources: [x, y, _], width, lines } = *block;
    for line in 0..lines {
        for position in 0..width {
            // SAFETY: the element is within the block.
            unsafe {
                if target.line(line).cast::<R>().add(position).read_unaligned().is_open() {
                    let ([x], [y]) = (x.read(line, position), y.read(line, position));
                    target.write(line, position, [slow(x, y)]);
                }
            }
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
