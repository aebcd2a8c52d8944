//! Moves a tile between a tensor and a register.

use super::cells::CellPattern;
use super::tiling::{Tile, Tiling, WIDE};
use super::walk::{Axis, Run, Runs, Span, Table, offset_of, period, single_run};
use crate::Isa;
use crate::kernels::copy::{Movers, copy_strided, interleavers, movers, stream_scattered};
use crate::kernels::transpose::Grid;
use crate::kernels::{Block, Kernel, LANES, Slot, least_width};
use crate::simd::{CACHE_LINE, prefetch};

/// Runs of fewer bytes than this are moved faster by shuffles, several at a time.
const SHORT_RUN_BYTES: usize = 32;
/// A pass of a shuffle takes about as long as moving this many elements singly, or in a strided loop.
const SINGLES_PER_PASS: usize = 3;
const STRIDED_PER_PASS: usize = 5;
/// Shorter runs are moved faster through a table of offsets than by a strided loop each.
const LEAST_STRIDED_RUN: usize = 32;
/// The narrowest squares that are transposed in vectors have rows of this many bytes.
const LEAST_SQUARE_BYTES: usize = 16;
/// The rows of a larger transposed tile would evict one another from the cache before their turn came.
const MOST_PREFETCHED_BYTES: usize = 32 << 10;
/// A smaller rectangle is streamed in less time than it takes to find it and call a kernel.
const LEAST_RECTANGLE_BYTES: usize = 1024;
/// The partial cache lines at the ends of a shorter run cost more than non-temporal stores save.
const LEAST_STREAMED_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Direction {
    Load,
    Store,
    /// A store that passes the caches by where it can.
    Stream,
}

impl Direction {
    /// The source and the target.
    pub fn orient<T>(self, tensor: T, register: T) -> (T, T) {
        if self == Self::Load { (tensor, register) } else { (register, tensor) }
    }
}

#[derive(Clone, Copy, Debug)]
enum Method {
    /// Elements are consecutive, or all one, along lines.
    Runs,
    /// Elements are consecutive across lines.
    Transposed,
    /// As transposed, and the tensor holds this many lines element by element.
    InterleavedTensor((Kernel, Kernel)),
    /// As transposed, and a line has so few elements that the register interleaves them.
    InterleavedRegister((Kernel, Kernel)),
    /// Elements are evenly spaced along long runs of each line.
    Strided,
    Elements,
}

/// See [`Pattern::contents`].
pub type Contents = [[isize; 2]; 2];

/// How tiles lie in one tensor. Strides are in bytes.
#[derive(Debug)]
pub struct Pattern {
    pub along: Vec<Axis>,
    pub across: Vec<Axis>,
    /// Where the walks start, from the address of the tensor. Every `base` here includes it.
    pub origin: isize,
    pub size: usize,
    pub movers: Movers,
    method: Method,
    /// It takes what it can of each tile, and leaves the rest to the method.
    cells: Option<CellPattern>,
}

impl Pattern {
    /// The pattern of a tensor that is moved in `direction`, or streamed where that is a store.
    pub fn new(
        isa: Isa,
        [mut along, across]: [Vec<Axis>; 2],
        size: usize,
        direction: Direction,
    ) -> Option<Self> {
        let unit = size as isize;
        if along[0].extent == 1 {
            along[0].stride = unit;
        }
        let (inner, outer) = (along[0], across[0]);
        let has_many_runs =
            inner.stride == unit && along.get(1).is_some_and(|next| next.extent >= 8);
        let has_long_runs = inner.extent >= 8
            || has_many_runs
            || along.len() == 1 && (across.len() == 1 || inner.extent * outer.extent >= 16);
        // Where neighbouring lines share cache lines, several are best moved at once.
        let is_nearest = inner.stride.unsigned_abs() <= outer.stride.unsigned_abs();
        let is_strided =
            inner.extent >= LEAST_STRIDED_RUN && (is_nearest || !shares_cache_lines(outer));
        let singly = if is_strided { Method::Strided } else { Method::Elements };
        let method = if (inner.stride == unit || inner.stride == 0) && has_long_runs {
            Method::Runs
        } else if outer.stride != unit {
            singly
        } else if let Some(kernels) = interleavers(isa, size, outer.extent)
            && inner.stride == outer.extent as isize * unit
            && inner.extent >= LANES
        {
            Method::InterleavedTensor(kernels)
        } else if let Some(kernels) = interleavers(isa, size, inner.extent)
            && along.len() == 1
            && outer.extent >= LANES
        {
            Method::InterleavedRegister(kernels)
        } else if outer.extent >= 4 {
            Method::Transposed
        } else {
            singly
        };
        let may_gain = match method {
            Method::Runs => {
                let is_dense = along.len() == 1
                    && across.len() == 1
                    && inner.stride == unit
                    && outer.stride == inner.extent as isize * unit;
                inner.extent.saturating_mul(size) < SHORT_RUN_BYTES && !is_dense
            }
            Method::Transposed => inner.extent.min(outer.extent) * size < LEAST_SQUARE_BYTES,
            Method::InterleavedTensor(_) | Method::InterleavedRegister(_) => false,
            Method::Strided | Method::Elements => true,
        };
        let per_pass = match method {
            // Copying two runs is as fast as a pass.
            Method::Runs => inner.extent.saturating_mul(2).saturating_add(1),
            Method::Strided if inner.extent >= WIDE => STRIDED_PER_PASS,
            _ => SINGLES_PER_PASS,
        };
        let cells =
            may_gain.then(|| CellPattern::new(isa, [&along, &across], size, direction, per_pass));
        Some(Self {
            along,
            across,
            origin: 0,
            size,
            movers: movers(isa, size)?,
            method,
            cells: cells.flatten(),
        })
    }

    /// The offset of a tile in which both directions are one run.
    #[inline(always)]
    fn regular_offset(&self, tile: Tile) -> Option<isize> {
        Some(single_run(&self.along, tile.along)? + single_run(&self.across, tile.across)?)
    }

    /// Whether a tile that has to be loaded may hold the same elements as the one before it.
    pub fn recurs(&self, tiling: &Tiling) -> bool {
        let repeats = |walk: &[Axis], step: usize| {
            walk[0].stride == 0 && walk[0].extent > step
                || period(walk).is_some_and(|period| step.is_multiple_of(period))
        };
        !self.has_tiles_in_place(tiling)
            && (repeats(&self.along, tiling.along.step)
                || repeats(&self.across, tiling.across.step))
    }

    /// Equal for tiles that hold the same elements in the same places, and never all zeros.
    #[inline]
    pub fn contents(&self, tile: Tile) -> Contents {
        let of = |walk: &[Axis], span: Span| match single_run(walk, span) {
            Some(offset) => [offset, span.len as isize],
            None => {
                let start = period(walk).map_or(span.start, |period| span.start % period);
                [start as isize, -(span.len as isize)]
            }
        };
        [of(&self.along, tile.along), of(&self.across, tile.across)]
    }

    /// Bytes from the start of one tile to the start of another.
    #[inline(always)]
    pub fn distance(&self, from: Tile, to: Tile) -> isize {
        let start = |tile: Tile| {
            offset_of(&self.along, tile.along.start) + offset_of(&self.across, tile.across.start)
        };
        start(to) - start(from)
    }

    /// Whether the tile is one stretch of consecutive elements.
    #[inline(always)]
    pub fn is_consecutive(&self, tile: Tile) -> bool {
        self.along[0].stride == self.size as isize
            && self.lines_adjoin(tile)
            && self.regular_offset(tile).is_some()
    }

    #[inline(always)]
    fn lines_adjoin(&self, tile: Tile) -> bool {
        tile.across.len == 1 || self.across[0].stride == (tile.along.len * self.size) as isize
    }

    /// The tile where it lies in the tensor at `base`, if kernels can work on it there.
    #[inline(always)]
    pub fn in_place(&self, base: *mut u8, tile: Tile) -> Option<Slot> {
        let (width, lines, pitch) = (tile.along.len, tile.across.len, self.across[0].stride);
        let suits = self.along[0].stride == self.size as isize
            && (!tile.is_flat()
                || self.lines_adjoin(tile) && width * lines >= least_width(self.size));
        let offset = if suits { self.regular_offset(tile) } else { None }?;
        Some(Slot::lines(base.wrapping_offset(offset), pitch))
    }

    /// Whether [`in_place`](Self::in_place) takes all but the smallest tiles.
    pub fn has_tiles_in_place(&self, tiling: &Tiling) -> bool {
        let (inner, outer, tile) = (self.along[0], self.across[0], tiling.largest());
        inner.stride == self.size as isize
            && tiling.along.keeps_within(inner.extent)
            && tiling.across.keeps_within(outer.extent)
            && (!tile.is_flat() || outer.stride == (tile.along.len * self.size) as isize)
    }

    /// Reads a tile of the tensor at `base` into `register`, and says how it lies there. What
    /// lies `ahead` bytes further is requested.
    ///
    /// # Safety
    ///
    /// The tile's elements are readable, and the register has room for any tile.
    #[inline(always)]
    pub unsafe fn load(&self, base: *mut u8, tile: Tile, register: *mut u8, ahead: isize) -> Slot {
        let mut slot = Slot::lines(register, tile.pitch(self.size) as isize);
        let (mut moved, pitch) = (tile, self.across[0].stride);
        // What is the same throughout a line, or in every line, is held once.
        if pitch == 0 && !tile.is_flat() && single_run(&self.across, tile.across).is_some() {
            (moved.across.len, slot.pitch) = (1, 0);
        }
        // SAFETY: as the caller promises.
        unsafe {
            if self.along[0].stride == 0
                && !tile.is_flat()
                && let Some(offset) = self.regular_offset(tile)
            {
                let source = Slot::lines(base.wrapping_offset(offset), pitch);
                let width = least_width(self.size);
                (self.movers.fill)(&Block::of(slot, source, width, moved.across.len));
                return Slot { mask: 0, ..slot };
            }
            let direction = Direction::Load;
            Transfer { pattern: self, base, tile: moved, register: slot, direction, ahead }.run();
        }
        slot
    }

    /// Moves a tile between the tensor at `base` and lines of consecutive elements.
    ///
    /// # Safety
    ///
    /// Both sides are valid for the tile. They are apart or the very same elements, and for
    /// [`Direction::Stream`] apart.
    #[inline(always)]
    pub unsafe fn transfer(&self, base: *mut u8, tile: Tile, lines: Slot, direction: Direction) {
        let ahead = lines.ahead;
        // SAFETY: as the caller promises.
        unsafe { Transfer { pattern: self, base, tile, register: lines, direction, ahead }.run() }
    }
}

fn shares_cache_lines(across: Axis) -> bool {
    across.stride.unsigned_abs() < CACHE_LINE && across.stride != 0
}

/// One call of [`Pattern::transfer`], whose terms are those of every unsafe method here.
#[derive(Clone, Copy)]
struct Transfer<'a> {
    pattern: &'a Pattern,
    base: *mut u8,
    tile: Tile,
    register: Slot,
    direction: Direction,
    /// As in a [`Slot`], for the source.
    ahead: isize,
}

impl Transfer<'_> {
    #[inline(always)]
    unsafe fn run(self) {
        let Self { pattern, base, tile, direction, ahead, .. } = self;
        // SAFETY: see the type. Between sides that are the very same elements, a shuffle moves each
        // to where it is.
        unsafe {
            let Some(cells) = &pattern.cells else {
                if let (Method::Runs, Some(offset)) = (pattern.method, pattern.regular_offset(tile))
                {
                    let tensor =
                        Slot::lines(base.wrapping_offset(offset), pattern.across[0].stride);
                    let register = Slot::lines(self.register.start, self.register.pitch);
                    return self.rectangle(tensor, register, tile.along.len, tile.across.len);
                }
                return self.by_method();
            };
            let otherwise = |tile, register| Self { tile, register, ..self }.by_method();
            let register = Slot { ahead, ..self.register };
            cells.transfer((base, &pattern.across), tile, register, direction, &otherwise);
        }
    }

    unsafe fn by_method(self) {
        // SAFETY: see the type. Sides that are the same elements are consecutive, so they go as runs
        // or singly, and both allow that.
        unsafe {
            match self.pattern.method {
                Method::Runs => self.by_runs(),
                Method::Strided => self.strided(),
                Method::Elements => self.by_elements(),
                _ => self.transposed(),
            }
        }
    }

    fn in_register(self, line: usize, position: usize) -> *mut u8 {
        self.register.line(line).wrapping_add(position * self.pattern.size)
    }

    #[inline(always)]
    unsafe fn rectangle(self, tensor: Slot, register: Slot, width: usize, lines: usize) {
        let Pattern { movers, size, along, .. } = self.pattern;
        let (source, target) = self.direction.orient(tensor, register);
        let mut block = Block::of(target, Slot { ahead: self.ahead, ..source }, width, lines);
        let mut kernel = movers.fill;
        if along[0].stride != 0 {
            block.width *= size;
            if source.pitch == block.width as isize && target.pitch == source.pitch {
                (block.width, block.lines) = (block.width * lines, 1);
            }
            let adjoins = target.pitch == block.width as isize;
            let has_whole_lines = (target.start.addr() | target.pitch as usize | block.width)
                .is_multiple_of(CACHE_LINE);
            let streams = self.direction == Direction::Stream
                && (block.width >= LEAST_STREAMED_BYTES || adjoins || has_whole_lines);
            kernel = if streams { movers.stream } else { movers.copy };
        }
        // SAFETY: the rectangle is part of the tile.
        unsafe { kernel(&block) }
    }

    unsafe fn by_runs(self) {
        let (Pattern { along, .. }, Tile { along: span, across }) = (self.pattern, self.tile);
        let run = along[0].extent;
        // SAFETY: the parts make up the tile.
        unsafe {
            if self.direction == Direction::Stream && self.by_cache_lines() {
                return;
            }
            if along.len() == 1 || span.len <= run * across.len.clamp(2, 8) {
                return self.down_lines(0, span);
            }
            let (first, end) = (span.start.div_ceil(run), (span.start + span.len) / run);
            let (head, tail) = (first * run - span.start, end * run - span.start);
            self.down_lines(0, Span { len: head, ..span });
            self.along_lines(head, Span { start: first, len: end - first });
            self.down_lines(tail, Span { start: end * run, len: span.len - tail });
        }
    }

    /// Streams a tile whose rectangles are too small to repay a kernel call each, if it consists of
    /// whole cache lines. Otherwise it returns false, and has done nothing.
    #[inline(never)]
    unsafe fn by_cache_lines(self) -> bool {
        let (Pattern { along, across, size, .. }, tile) = (self.pattern, self.tile);
        let (per_line, run) = (CACHE_LINE / size, along[0].extent.min(tile.along.len));
        let strides = along[1..].iter().chain(across).map(|axis| axis.stride as usize);
        let lengths = [along[0].extent, tile.along.start, tile.along.len].map(|len| len * size);
        let suits = run * across[0].extent.min(tile.across.len) * size < LEAST_RECTANGLE_BYTES
            && along[0].stride == *size as isize
            && tile.along.len <= Table::CAPACITY
            && strides.chain(lengths).fold(self.base.addr(), |all, it| all | it) % CACHE_LINE == 0;
        if suits {
            let (mut along_table, mut across_table) = (Table::new(), Table::new());
            let parts = along_table.fill_every(along, tile.along, per_line);
            for (first, lines) in tile.across.pieces(Table::CAPACITY) {
                let source = Slot::lines(self.in_register(first, 0), self.register.pitch);
                // SAFETY: the cache lines make up the tile, and are aligned.
                unsafe {
                    stream_scattered(source, self.base, across_table.fill(across, lines), parts)
                };
            }
        }
        suits
    }

    /// Moves whole `runs`, which begin at `position` in the tile, for one line after another.
    unsafe fn along_lines(self, position: usize, runs: Span) {
        let Pattern { along, across, size, .. } = self.pattern;
        let run = along[0].extent;
        for lines in Runs::new(across, self.tile.across) {
            for line in 0..lines.len {
                let offset = lines.offset + line as isize * across[0].stride;
                for batch in Runs::new(&along[1..], runs) {
                    let start = self.base.wrapping_offset(offset + batch.offset);
                    let place =
                        self.in_register(lines.position + line, position + batch.position * run);
                    let register = Slot::lines(place, (run * size) as isize);
                    // SAFETY: the rectangle is part of the tile.
                    unsafe {
                        self.rectangle(
                            Slot::lines(start, along[1].stride),
                            register,
                            run,
                            batch.len,
                        )
                    };
                }
            }
        }
    }

    /// Moves `span`, which begins at `position` in the tile, one run of all the lines after another.
    unsafe fn down_lines(self, position: usize, span: Span) {
        let (Pattern { along, across, .. }, tile) = (self.pattern, self.tile);
        // SAFETY: the rectangles are part of the tile.
        unsafe {
            for part in Runs::new(along, span) {
                for lines in Runs::new(across, tile.across) {
                    let start = self.base.wrapping_offset(part.offset + lines.offset);
                    let place = self.in_register(lines.position, position + part.position);
                    let register = Slot::lines(place, self.register.pitch);
                    self.rectangle(
                        Slot::lines(start, across[0].stride),
                        register,
                        part.len,
                        lines.len,
                    );
                }
            }
        }
    }

    /// Moves part of a run of lines with a kernel for a few interleaved ones; false if none fits.
    unsafe fn interleaved(self, run: Run, (position, part): (usize, Span)) -> bool {
        let Run { position: line, offset, len: lines } = run;
        let (Pattern { along, across, size, method, .. }, tile) = (self.pattern, self.tile);
        let Some(offset) = single_run(along, part).map(|within| offset + within) else {
            return false;
        };
        let is_load = self.direction == Direction::Load;
        let (separates, kernels, width) = match *method {
            Method::InterleavedTensor(kernels) if lines == across[0].extent => {
                (is_load, kernels, part.len)
            }
            Method::InterleavedRegister(kernels)
                if tile.along.len == along[0].extent
                    && self.register.pitch == (tile.along.len * size) as isize =>
            {
                (!is_load, kernels, lines)
            }
            _ => return false,
        };
        if width >= LANES {
            let tensor = Slot::lines(self.base.wrapping_offset(offset), along[0].stride);
            let register = Slot::lines(self.in_register(line, position), self.register.pitch);
            let (source, target) = self.direction.orient(tensor, register);
            let kernel = if separates { kernels.0 } else { kernels.1 };
            // SAFETY: the lines are part of the tile, and are as many as the kernel takes.
            unsafe { kernel(&Block::of(target, Slot { ahead: self.ahead, ..source }, width, 1)) };
        }
        width >= LANES
    }

    unsafe fn transposed(self) {
        let (Pattern { along, across, size, movers, .. }, tile) = (self.pattern, self.tile);
        let (mut tensor_table, mut register_table) = (Table::new(), Table::new());
        let ahead = if tile.along.len * tile.across.len * size <= MOST_PREFETCHED_BYTES {
            self.ahead
        } else {
            0
        };
        let register_walk = [Axis { extent: usize::MAX, stride: self.register.pitch }];
        for (position, part) in tile.along.pieces(Table::CAPACITY) {
            let mut tensor_rows: &[isize] = &[];
            for lines in Runs::new(across, tile.across) {
                // SAFETY: the lines are part of the tile.
                if unsafe { self.interleaved(lines, (position, part)) } {
                    continue;
                }
                if tensor_rows.is_empty() {
                    tensor_rows = tensor_table.fill(along, part);
                }
                let run = Span { start: lines.position, len: lines.len };
                for (line, piece) in run.pieces(Table::CAPACITY) {
                    let tensor = self.base.wrapping_offset(lines.offset).wrapping_add(line * size);
                    let register_rows = register_table.fill(&register_walk, piece);
                    let ((source, source_rows), (target, target_rows)) = self.direction.orient(
                        (tensor, tensor_rows),
                        (self.in_register(0, position), register_rows),
                    );
                    // SAFETY: the grid is part of the tile.
                    unsafe {
                        (movers.transpose)(&Grid {
                            source,
                            source_rows,
                            target,
                            target_rows,
                            ahead,
                        })
                    };
                }
            }
        }
    }

    unsafe fn strided(self) {
        let (Pattern { along, across, size, .. }, tile) = (self.pattern, self.tile);
        let steps = self.direction.orient(along[0].stride, *size as isize);
        for lines in Runs::new(across, tile.across) {
            let is_repeated = across[0].stride == 0 && self.direction == Direction::Load;
            let distinct = if is_repeated { 1 } else { lines.len };
            for line in 0..distinct {
                let start = lines.offset + line as isize * across[0].stride;
                for run in Runs::new(along, tile.along) {
                    let (from, to) = self.direction.orient(
                        self.base.wrapping_offset(start + run.offset),
                        self.in_register(lines.position + line, run.position),
                    );
                    // SAFETY: the run is part of the tile.
                    unsafe { copy_strided(*size, (from, to), steps, run.len, self.ahead) };
                }
            }
            let first = Slot::lines(self.in_register(lines.position, 0), 0);
            let rest = Slot::lines(self.in_register(lines.position + 1, 0), self.register.pitch);
            let copies = Block::of(rest, first, tile.along.len * size, lines.len - distinct);
            // SAFETY: all are lines of the register.
            unsafe { (self.pattern.movers.copy)(&copies) };
        }
    }

    unsafe fn by_elements(self) {
        // SAFETY: each type has the size of the elements.
        unsafe {
            match self.pattern.size {
                1 => self.by_elements_of::<u8>(),
                2 => self.by_elements_of::<u16>(),
                4 => self.by_elements_of::<u32>(),
                8 => self.by_elements_of::<u64>(),
                _ => self.by_elements_of::<u128>(),
            }
        }
    }

    #[inline(never)]
    unsafe fn by_elements_of<T>(self) {
        let (Pattern { along, across, .. }, tile) = (self.pattern, self.tile);
        let (mut along_table, mut across_table) = (Table::new(), Table::new());
        // Where neighbouring lines share cache lines, those are used up before they are evicted. Short
        // lines share the cost of starting a loop.
        let has_bands = shares_cache_lines(across[0]) || tile.along.len < LANES / 2;
        for (position, part) in tile.along.pieces(Table::CAPACITY) {
            let offsets = along_table.fill(along, part);
            for (first, lines) in tile.across.pieces(Table::CAPACITY) {
                let starts = across_table.fill(across, lines);
                let (bands, _) = starts[..if has_bands { lines.len } else { 0 }].as_chunks::<8>();
                // SAFETY: the elements are part of the tile.
                unsafe {
                    for (line, band) in (first..).step_by(8).zip(bands) {
                        self.band::<T, 8>(band, offsets, self.in_register(line, position));
                    }
                    for (line, &start) in (first..).zip(starts).skip(8 * bands.len()) {
                        self.band::<T, 1>(&[start], offsets, self.in_register(line, position));
                    }
                }
            }
        }
    }

    /// Moves the elements at `offsets` from each of `starts`, for `LINES` lines of the register.
    #[inline(always)]
    unsafe fn band<T, const LINES: usize>(
        self,
        starts: &[isize; LINES],
        offsets: &[isize],
        register: *mut u8,
    ) {
        let tensors = starts.map(|start| self.base.wrapping_offset(start));
        for &offset in offsets.iter().step_by(8 / LINES).filter(|_| self.ahead != 0) {
            prefetch(tensors[0].wrapping_offset(offset).wrapping_offset(self.ahead));
        }
        let registers = Slot::lines(register, self.register.pitch);
        macro_rules! each {
            (|$tensor:ident, $register:ident| $from:ident => $to:ident) => {
                for (position, &offset) in offsets.iter().enumerate() {
                    for (line, tensor) in tensors.into_iter().enumerate() {
                        let $tensor = tensor.wrapping_offset(offset).cast::<T>();
                        let $register = registers.line(line).cast::<T>().wrapping_add(position);
                        // SAFETY: the element is part of the tile.
                        unsafe { $to.write_unaligned($from.read_unaligned()) };
                    }
                }
            };
        }
        match self.direction {
            Direction::Load => each!(|tensor, register| tensor => register),
            _ => each!(|tensor, register| register => tensor),
        }
    }
}
