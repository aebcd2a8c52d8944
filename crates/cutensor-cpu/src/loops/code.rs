//! A program as operations on tiles, and the registers that they write.

use std::ops::Range;

use cutensor_core::DType;
use cutensor_core::nest::Rows;

use super::replay::{Call, is_replayable};
use super::tiling::Tiling;
use super::transfer::Pattern;
use super::walk::Axis;
use crate::kernels::{Kernel, Slot, least_width};
use crate::simd::CACHE_LINE;

/// How many partial sums are added in turn before their total moves up a tier.
pub const TIER_SIZE: usize = 16;

/// How often a value changes.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Level {
    /// Once in a run.
    Uniform,
    /// From row to row of a reduction.
    Row,
    /// From point to point.
    Point,
}

/// Recognises one value of a launch scalar, whatever the sign of its zeros.
#[derive(Clone, Copy, Debug)]
pub struct BitTest {
    pub mask: u128,
    pub bits: u128,
}

/// What an operation does. Its sources are named in order.
#[derive(Debug)]
pub enum Action {
    Constant(u128),
    Scalar(usize, DType),
    /// Reads an input, unless the source is a scalar that passes `skipped`.
    Load {
        input: usize,
        dtype: DType,
        pattern: Pattern,
        skipped: Option<BitTest>,
        /// Whether a store may overwrite the input before another has used this value.
        is_exposed: bool,
        /// Whether the register is kept for the next tile. The cache line before it names its contents.
        recurs: bool,
    },
    /// Reads an input in the rows of the source.
    Gather {
        input: usize,
        pattern: Pattern,
        rows: Rows,
    },
    Counter {
        along: Vec<Axis>,
        across: Vec<Axis>,
    },
    /// Gives each point the source's value for its row.
    Spread(Pattern),
    /// Applies a kernel to the sources.
    Compute {
        kernel: Kernel,
        /// The first source is the result if the second is a scalar that passes this.
        skipped: Option<BitTest>,
        /// The operation that stores the result, into whose tensor it may go at once.
        store: Option<usize>,
    },
    Fold(Fold),
    /// Writes the first source, to the rows of the second if the output has them.
    Store {
        output: usize,
        pattern: Pattern,
        rows: Option<Rows>,
    },
}

/// Adds the sources to accumulators. These come in tiers, so that long sums add like to like.
#[derive(Debug)]
pub struct Fold {
    pub kernel: Kernel,
    /// Adds one line of accumulators to another.
    pub merge: Kernel,
    pub fill: Kernel,
    pub identity: u128,
    pub tiers: usize,
    /// Bytes from each tier to the next.
    pub tier_bytes: usize,
}

#[derive(Debug)]
pub struct Op {
    pub action: Action,
    /// Earlier operations. Unused places repeat the first, or with no sources name this one.
    pub sources: [usize; 3],
    pub level: Level,
    /// Bytes in an element of the result.
    pub size: usize,
    /// Where in a worker's memory the result goes, unless it can stay where it is.
    pub register: usize,
}

impl Op {
    pub fn recurs(&self) -> bool {
        matches!(self.action, Action::Load { recurs: true, .. })
    }

    /// Whether the result may be the first source's memory.
    pub fn may_forward(&self) -> bool {
        matches!(self.action, Action::Spread(_) | Action::Compute { skipped: Some(_), .. })
    }
}

/// Operations that run together: once for a block of rows, or for each tile of those rows.
#[derive(Clone, Debug)]
pub struct Section {
    pub level: Level,
    pub ops: Range<usize>,
}

#[derive(Debug)]
pub struct Code {
    pub ops: Vec<Op>,
    /// How many operations, at the start, are uniform.
    pub uniform_count: usize,
    pub sections: Vec<Section>,
    /// A worker's memory: a slot for each operation, then the registers.
    pub bytes: usize,
    /// Where in that memory the calls of a tile are recorded, if they can be [replayed](super::replay).
    pub calls: Option<usize>,
    /// What the registers of points hold for each.
    pub bytes_per_point: usize,
    /// How many times the points of a row are visited.
    pub passes: usize,
}

impl Code {
    /// Gives registers to `ops`, reusing each once nothing needs its value.
    pub fn new(mut ops: Vec<Op>, sections: Vec<Section>, tiling: &Tiling) -> Self {
        let last_uses = last_uses(&ops, &sections, tiling);
        let mut by_last_use: Vec<_> = (0..ops.len()).collect();
        by_last_use.sort_by_key(|&op| last_uses[op]);
        let mut expiring = by_last_use.into_iter().peekable();

        let (tile, rows) = (tiling.largest(), tiling.most_rows());
        let room = |level, size: usize| {
            let bytes = match level {
                Level::Uniform => 0,
                Level::Row => rows * size,
                Level::Point => tile.pitch(size) * tile.across.len,
            };
            bytes.max(least_width(size) * size).next_multiple_of(CACHE_LINE)
        };
        let mut bytes = (ops.len() * size_of::<Slot>()).next_multiple_of(CACHE_LINE);
        let mut bytes_per_point = 0;
        let mut free: Vec<(Level, usize, usize)> = Vec::new();
        for index in 0..ops.len() {
            while let Some(dead) = expiring.next_if(|&op| last_uses[op] < index) {
                free.push((ops[dead].level, ops[dead].size, ops[dead].register));
            }
            let op = &mut ops[index];
            let fits = |&(level, size, _): &_| (level, size) == (op.level, op.size);
            let mut needed = room(op.level, op.size);
            if let Action::Fold(fold) = &mut op.action {
                fold.tier_bytes = needed;
                needed *= fold.tiers;
            } else if op.recurs() {
                bytes += CACHE_LINE;
            } else if let Some(found) = free.iter().rposition(fits) {
                op.register = free.remove(found).2;
                continue;
            }
            op.register = bytes;
            bytes += needed;
            bytes_per_point += if op.level == Level::Point { op.size } else { 0 };
        }
        let uniform_count = sections.first().map_or(ops.len(), |first| first.ops.start);
        let passes = sections.iter().filter(|section| section.level == Level::Point).count();
        let calls = is_replayable(&ops[uniform_count..], tiling).then_some(bytes);
        if calls.is_some() {
            bytes += ((ops.len() - uniform_count) * size_of::<Call>()).next_multiple_of(CACHE_LINE);
        }
        Self { ops, uniform_count, sections, bytes, calls, bytes_per_point, passes }
    }

    /// Whether `ops` fold their inputs as they are, with nothing computed in between.
    pub fn only_reads(&self, ops: &Range<usize>) -> bool {
        let reads = |op: &Op| matches!(op.action, Action::Load { .. } | Action::Fold(_));
        self.ops[ops.clone()].iter().all(reads)
    }

    /// Whether one kernel reads each tile where it lies, so that tiles need fit no cache.
    pub fn reads_once_in_place(&self, tiling: &Tiling) -> bool {
        let suits = |section: &Section| {
            let ops = &self.ops[section.ops.clone()];
            let stays = |op: &Op| match &op.action {
                Action::Load { pattern, .. } => pattern.has_tiles_in_place(tiling),
                _ => true,
            };
            let folds = ops.iter().filter(|op| matches!(op.action, Action::Fold(_))).count();
            self.only_reads(&section.ops) && folds == 1 && ops.iter().all(stays)
        };
        self.passes == 1 && self.sections.iter().filter(|it| it.level == Level::Point).all(suits)
    }
}

/// For each operation, the last one during which its register must stay intact.
fn last_uses(ops: &[Op], sections: &[Section], tiling: &Tiling) -> Vec<usize> {
    let repeats = tiling.kept_and_reduced().1.count > 1;
    let mut last_uses: Vec<_> = (0..ops.len()).collect();
    for section in sections.iter().rev() {
        for index in section.ops.clone().rev() {
            let op = &ops[index];
            if matches!(op.action, Action::Fold(_)) {
                last_uses[index] = usize::MAX;
            }
            for (place, source) in op.sources.into_iter().enumerate() {
                let forwards = place == 0 && op.may_forward();
                let mut until = if forwards { last_uses[index] } else { index };
                if repeats && section.level == Level::Point && source < section.ops.start {
                    until = until.max(section.ops.end - 1);
                }
                last_uses[source] = last_uses[source].max(until);
            }
        }
    }
    for (op, last_use) in ops.iter().zip(&mut last_uses) {
        if op.level == Level::Uniform || op.recurs() {
            *last_use = usize::MAX;
        }
    }
    last_uses
}
