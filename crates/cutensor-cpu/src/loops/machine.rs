//! Runs operations on one tile after another, in one worker's memory.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use cutensor_core::launch::{Launch, Source};
use cutensor_core::nest::Rows;

use super::code::{Action, BitTest, Code, Fold, Level, Op, TIER_SIZE};
use super::indexed;
use super::tiling::{Orientation, RowBlock, Tile, Tiling};
use super::transfer::{Contents, Direction, Pattern};
use super::walk::Span;
use crate::kernels::{Block, LANES, Slot, least_width};

/// Where memory is read in order, asking further ahead than this is slower.
const SEQUENTIAL_AHEAD: isize = 4096;
/// A tile of this many consecutive bytes counts as read in order, wherever the next one lies.
const LONG_RUN: isize = 32 << 10;

/// What all the workers of a run share.
pub struct Job<'a> {
    pub code: &'a Code,
    pub tiling: &'a Tiling,
    pub launch: &'a Launch<'a>,
    /// Whether some output is also an input, so that it must not be written early.
    pub is_in_place: bool,
    /// Whether stores pass the caches by.
    pub streams: bool,
    /// Whether the next tile of the inputs is requested.
    pub prefetches: bool,
}

fn walk_start(address: usize, pattern: &Pattern) -> *mut u8 {
    with_exposed_provenance_mut(address.wrapping_add_signed(pattern.origin))
}

/// A worker's view of a run.
///
/// Its methods are safe because [`Machine::new`] is not: they touch only the launch's tensors at
/// points of the nest, and registers that [`Code`] has sized for the largest tile.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) memory: *mut u8,
    /// Where in their block the rows of the tile begin.
    first_row: usize,
    /// How far ahead memory that is read in order is requested.
    sequential_ahead: isize,
}

impl<'a> Machine<'a> {
    /// # Safety
    ///
    /// The job's launch meets its terms for the nest of the code and tiling. `memory` is the code's
    /// size of initialised bytes, aligned to a cache line, that no other thread uses meanwhile. The
    /// caller runs the uniform operations and then the sections in order, on tiles of the tiling
    /// that no other worker writes.
    pub unsafe fn new(job: &'a Job<'a>, memory: *mut u8) -> Self {
        Self { job, memory, first_row: 0, sequential_ahead: SEQUENTIAL_AHEAD }
    }

    /// The fields are read singly, as they were written. A wider read could not be forwarded from those
    /// stores, and would wait for all the stores of the last kernel.
    #[inline(always)]
    pub(super) fn slot(self, op: usize) -> Slot {
        // SAFETY: the memory begins with a slot for each operation.
        unsafe {
            let slot = self.memory.cast::<Slot>().add(op);
            Slot {
                start: (&raw const (*slot).start).read_volatile(),
                pitch: (&raw const (*slot).pitch).read_volatile(),
                mask: (&raw const (*slot).mask).read_volatile(),
                ahead: (&raw const (*slot).ahead).read_volatile(),
            }
        }
    }

    #[inline(always)]
    fn set_slot(self, op: usize, slot: Slot) {
        // SAFETY: the memory begins with a slot for each operation.
        unsafe { self.memory.cast::<Slot>().add(op).write(slot) }
    }

    fn register(self, op: &Op) -> *mut u8 {
        self.memory.wrapping_add(op.register)
    }

    fn lines(self, op: &Op, tile: Tile) -> Slot {
        Slot::lines(self.register(op), tile.pitch(op.size) as isize)
    }

    #[inline(always)]
    pub(super) fn output(self, output: usize, pattern: &Pattern) -> *mut u8 {
        walk_start(self.job.launch.outputs[output], pattern)
    }

    /// Records what the register of a load that recurs holds, and says if it did so already.
    fn has_loaded(self, op: &Op, contents: Contents) -> bool {
        // SAFETY: the cache line before such a register is for this.
        unsafe { self.register(op).cast::<Contents>().sub(1).replace(contents) == contents }
    }

    /// Forgets which tiles are in registers.
    fn reset(self) {
        for op in self.job.code.ops.iter().filter(|op| op.recurs()) {
            self.has_loaded(op, Contents::default());
        }
    }

    pub fn run_uniform(self) {
        self.reset();
        self.run(0..self.job.code.uniform_count, Tile::line(Span::first(LANES)), None);
    }

    /// Runs `ops` on `tile`, while requesting the inputs of the `next`.
    pub fn run(self, ops: Range<usize>, tile: Tile, next: Option<&Tile>) {
        for (index, op) in ops.clone().zip(&self.job.code.ops[ops]) {
            match &op.action {
                Action::Load { skipped: Some(test), .. } if self.passes(op.sources[0], test) => {
                    self.set_uniform(index, op, 0);
                }
                Action::Load { pattern, recurs: true, .. }
                    if self.has_loaded(op, pattern.contents(tile)) => {}
                Action::Load { input, dtype, pattern, is_exposed, .. } => {
                    let base = match &self.job.launch.inputs[*input] {
                        Source::Address(address) => walk_start(*address, pattern),
                        Source::Value(value) => {
                            self.set_uniform(index, op, value.to_bits(*dtype));
                            continue;
                        }
                    };
                    let ahead = next.map_or(0, |next| self.ahead(pattern, tile, *next));
                    let may_stay = !(*is_exposed && self.job.is_in_place);
                    match pattern.in_place(base, tile) {
                        Some(slot) if may_stay && op.level != Level::Uniform => {
                            self.set_slot(index, Slot { ahead, ..slot });
                        }
                        _ => self.load(index, pattern, base, &tile, ahead),
                    }
                }
                Action::Compute { skipped: Some(test), .. } if self.passes(op.sources[1], test) => {
                    self.set_slot(index, self.slot(op.sources[0]));
                }
                Action::Compute { kernel, store, .. } => {
                    let block = self.block(op, *store, tile);
                    self.set_slot(index, block.target);
                    // SAFETY: see the type. A tile narrower than its `least_width` is in a register,
                    // which has room for that many, and no operation shares a register with its sources.
                    unsafe { kernel(&block) };
                }
                Action::Fold(fold) => {
                    let (mut target, sources) = (self.tier(op, fold, 0), self.sources(op));
                    target.start = target.start.wrapping_add(self.first_row * op.size);
                    let (width, lines) = (tile.along.len, tile.across.len);
                    // SAFETY: see the type.
                    unsafe { (fold.kernel)(&Block { target, sources, width, lines }) };
                }
                Action::Store { output, pattern, rows } => {
                    let base = self.output(*output, pattern);
                    let is_there = |at: Slot| at.start == self.slot(op.sources[0]).start;
                    if rows.is_some() || !pattern.in_place(base, tile).is_some_and(is_there) {
                        self.store(op, pattern, rows, base, &tile);
                    }
                }
                Action::Constant(bits) => self.set_uniform(index, op, *bits),
                Action::Scalar(scalar, dtype) => {
                    self.set_uniform(index, op, self.job.launch.scalars[*scalar].to_bits(*dtype));
                }
                Action::Gather { input, pattern, rows } => {
                    let base = match self.job.launch.inputs[*input] {
                        Source::Address(address) => walk_start(address, pattern),
                        Source::Value(_) => unreachable!("an indexed input is not uniform"),
                    };
                    let (indices, target) = (self.slot(op.sources[0]), self.lines(op, tile));
                    // SAFETY: see the type.
                    unsafe {
                        let direction = Direction::Load;
                        indexed::transfer((pattern, *rows), base, tile, indices, target, direction);
                    }
                    self.set_slot(index, target);
                }
                Action::Counter { along, across } => {
                    let target = self.lines(op, tile);
                    // SAFETY: see the type.
                    unsafe { indexed::count(along, across, tile, target) };
                    self.set_slot(index, target);
                }
                Action::Spread(pattern) => self.spread(index, op, pattern, &tile),
            }
        }
    }

    #[inline(never)]
    fn spread(self, index: usize, op: &Op, pattern: &Pattern, tile: &Tile) {
        let Slot { start, mask, .. } = self.slot(op.sources[0]);
        if mask == 0 {
            return self.set_slot(index, Slot::uniform(start));
        }
        let start = start.wrapping_add(self.first_row * op.size);
        let tile =
            Tile { along: Span::first(tile.along.len), across: Span::first(tile.across.len) };
        match pattern.in_place(start, tile) {
            Some(slot) => self.set_slot(index, slot),
            None => self.load(index, pattern, start, &tile, 0),
        }
    }

    #[inline(always)]
    fn sources(self, op: &Op) -> [Slot; 3] {
        let [first, second, third] = op.sources;
        [self.slot(first), self.slot(second), self.slot(third)]
    }

    pub(super) fn passes(self, scalar: usize, test: &BitTest) -> bool {
        // SAFETY: the register of a scalar has at least 16 bytes of its copies.
        let bytes = unsafe { self.slot(scalar).start.cast::<[u8; 16]>().read() };
        u128::from_le_bytes(bytes) & test.mask == test.bits
    }

    /// Puts one value in all the lanes of a register.
    fn set_uniform(self, index: usize, op: &Op, bits: u128) {
        let register = self.register(op);
        // SAFETY: every register has room for that many elements, and is aligned to a cache line.
        unsafe {
            match op.size {
                1 => register.cast::<[u8; least_width(1)]>().write([bits as u8; _]),
                2 => register.cast::<[u16; least_width(2)]>().write([bits as u16; _]),
                4 => register.cast::<[u32; LANES]>().write([bits as u32; LANES]),
                8 => register.cast::<[u64; LANES]>().write([bits as u64; LANES]),
                _ => register.cast::<[u128; LANES]>().write([bits; LANES]),
            }
        }
        self.set_slot(index, Slot::uniform(register));
    }

    /// How far ahead of what it reads in `tile` a kernel should request memory.
    #[inline(always)]
    fn ahead(self, pattern: &Pattern, tile: Tile, next: Tile) -> isize {
        let distance = pattern.distance(tile, next);
        let bytes = (tile.along.len * tile.across.len * pattern.size) as isize;
        let is_long_run = bytes >= LONG_RUN && pattern.is_consecutive(tile);
        if (distance == bytes || is_long_run) && !self.job.tiling.is_transposed {
            bytes.min(self.sequential_ahead)
        } else {
            distance
        }
    }

    /// Copies a tile into the register of the operation at `index`.
    #[inline(never)]
    fn load(self, index: usize, pattern: &Pattern, base: *mut u8, tile: &Tile, ahead: isize) {
        let op = &self.job.code.ops[index];
        if op.level == Level::Uniform {
            let target = Slot::uniform(self.register(op));
            let block = Block::of(target, Slot::uniform(base), least_width(op.size), 1);
            // SAFETY: see the type.
            unsafe { (pattern.movers.fill)(&block) };
            return self.set_slot(index, target);
        }
        // SAFETY: see the type.
        self.set_slot(index, unsafe { pattern.load(base, *tile, self.register(op), ahead) });
    }

    /// The arguments for the kernel of `op`.
    #[inline(always)]
    pub(super) fn block(self, op: &Op, store: Option<usize>, tile: Tile) -> Block {
        let sources @ [first, second, third] = self.sources(op);
        let (width, lines) = (tile.along.len, tile.across.len);
        let mut block = Block { target: self.lines(op, tile), sources, width, lines };
        if tile.is_flat() {
            (block.width, block.lines) = (width * lines, 1);
        }
        if let Some(store) = store
            && let Some(place) = self.final_place(op, store, tile)
        {
            block.target = place;
        } else {
            // What is the same throughout a line, or in every line, is computed once.
            if first.mask | second.mask | third.mask == 0 {
                (block.width, block.target.mask) = (least_width(op.size), 0);
            }
            let is_repeated = if tile.is_flat() {
                block.target.mask == 0
            } else {
                first.pitch | second.pitch | third.pitch == 0
            };
            if is_repeated {
                (block.lines, block.target.pitch) = (1, 0);
            }
        }
        block
    }

    /// Where in its output a store would put the tile, if the kernel of `op` may write it there at once.
    #[inline(always)]
    fn final_place(self, op: &Op, store: usize, tile: Tile) -> Option<Slot> {
        let store = &self.job.code.ops[store];
        let last = &self.job.code.ops[store.sources[0]];
        let is_final = std::ptr::eq(op, last)
            || matches!(&last.action, Action::Compute { skipped: Some(test), .. } if self.passes(last.sources[1], test));
        match &store.action {
            Action::Store { output, pattern, .. }
                if is_final && !self.job.is_in_place && !self.job.streams =>
            {
                pattern.in_place(self.output(*output, pattern), tile)
            }
            _ => None,
        }
    }

    #[inline(never)]
    fn store(self, op: &Op, pattern: &Pattern, rows: &Option<Rows>, base: *mut u8, &tile: &Tile) {
        let mut value = self.slot(op.sources[0]);
        let streams = self.job.streams;
        // SAFETY: see the type. A run that streams has no output that is also an input.
        unsafe {
            if value.mask == 0 {
                let lines = self.lines(op, tile);
                (pattern.movers.fill)(&Block::of(lines, value, tile.along.len, tile.across.len));
                value = lines;
            }
            let direction = if streams { Direction::Stream } else { Direction::Store };
            match rows {
                Some(rows) => {
                    let indices = self.slot(op.sources[1]);
                    indexed::transfer((pattern, *rows), base, tile, indices, value, direction);
                }
                None => pattern.transfer(base, tile, value, direction),
            }
        }
    }

    fn folds(self, ops: &Range<usize>) -> impl Iterator<Item = (usize, &'a Op, &'a Fold)> {
        ops.clone().zip(&self.job.code.ops[ops.clone()]).filter_map(|(index, op)| {
            match &op.action {
                Action::Fold(fold) => Some((index, op, fold)),
                _ => None,
            }
        })
    }

    fn tier(self, op: &Op, fold: &Fold, tier: usize) -> Slot {
        Slot::lines(self.register(op).wrapping_add(tier * fold.tier_bytes), 0)
    }

    /// Runs one pass for a block of rows, over the given spans of the reduced axes. The pass after
    /// it begins with the span `next` of the kept axes.
    pub fn sweep(self, ops: &Range<usize>, block: &RowBlock, spans: Range<usize>, next: usize) {
        let (tiling, rows) = (self.job.tiling, block.rows);
        let clear = |op, fold: &Fold, tier| {
            let mut identity = fold.identity.to_le_bytes();
            let identity = Slot::uniform(identity.as_mut_ptr());
            let width = rows.len.max(LANES);
            // SAFETY: a tier has an accumulator for each row, and at least `LANES`.
            unsafe { (fold.fill)(&Block::of(self.tier(op, fold, tier), identity, width, 1)) };
        };
        let carry = |op, fold: &Fold, tier| {
            let (upper, lower) = (self.tier(op, fold, tier), self.tier(op, fold, tier - 1));
            // SAFETY: as above.
            unsafe { (fold.merge)(&Block::of(upper, lower, rows.len, 1)) };
        };
        for (_, op, fold) in self.folds(ops) {
            (0..fold.tiers).for_each(|tier| clear(op, fold, tier));
        }
        let (kept, reduced) = tiling.kept_and_reduced();
        let tile_at = |part, index| {
            let (rows, points) = (kept.span(part, 0), reduced.span(index, 0));
            let tile = match tiling.orientation {
                Orientation::RowsAcross => Tile { along: points, across: rows },
                _ => Tile { along: rows, across: points },
            };
            (tile, rows.start)
        };
        // Where long lines are read without a pause, the hardware prefetcher does best when left alone.
        let is_steady = self.job.code.only_reads(ops) && !tiling.largest().is_flat();
        let sequential_ahead = if is_steady { 0 } else { SEQUENTIAL_AHEAD };
        let mut coming = tile_at(block.spans.start, spans.start);
        for (done, index) in (1usize..).zip(spans.clone()) {
            for part in block.spans.clone() {
                let (tile, first_row) = coming;
                coming = match (part + 1 < block.spans.end, index + 1 < spans.end) {
                    (true, _) => tile_at(part + 1, index),
                    (false, true) => tile_at(block.spans.start, index + 1),
                    (false, false) => tile_at(next, spans.start),
                };
                let machine = Self { first_row: first_row - rows.start, sequential_ahead, ..self };
                machine.run(ops.clone(), tile, self.job.prefetches.then_some(&coming.0));
            }
            let full_tiers = (done.trailing_zeros() / TIER_SIZE.ilog2()) as usize;
            if full_tiers > 0 {
                for (_, op, fold) in self.folds(ops) {
                    for tier in 1..fold.tiers.min(full_tiers + 1) {
                        carry(op, fold, tier);
                        clear(op, fold, tier - 1);
                    }
                }
            }
        }
        for (index, op, fold) in self.folds(ops) {
            (1..fold.tiers).for_each(|tier| carry(op, fold, tier));
            self.set_slot(index, self.tier(op, fold, fold.tiers - 1));
        }
    }

    /// Adds to the results of a pass those that `other` has for other points of the same rows.
    pub fn merge(self, other: Self, ops: &Range<usize>, rows: Span) {
        for (index, _, fold) in self.folds(ops) {
            // SAFETY: each slot has an accumulator for each row.
            unsafe { (fold.merge)(&Block::of(self.slot(index), other.slot(index), rows.len, 1)) };
        }
    }

    /// Takes the values of `ops` from where `other` has them.
    pub fn borrow(self, other: Self, ops: Range<usize>) {
        self.reset();
        ops.for_each(|op| self.set_slot(op, other.slot(op)));
    }
}
