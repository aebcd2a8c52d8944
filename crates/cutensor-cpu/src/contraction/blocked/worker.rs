//! One thread's walk through its blocks.

use std::ops::Range;

use crate::contraction::axes::{Block, LEFT, OUTPUT, Offsets, RIGHT};
use crate::contraction::elements::{self, Interleave};
use crate::contraction::kernels::{
    Dots, Grain, Kernels, Lines, MAX_VECTORS, Pack, REAL_COLUMNS, Repeat, Segment, Tile, Update,
};
use crate::contraction::problem::Operands;
use crate::kernels::copy::finish_streaming;
use crate::simd::{CACHE_LINE, prefetch};

use super::Blocked;
use super::scratch::{Panel, Scratch};
use super::strategy::{Left, Right};
use super::window::Converting;

/// Micro-kernels prefetch the output while they sum if a block has so many tiles of columns that it does
/// not matter that the first few go without.
const LEAST_TILES_FETCHED_IN_KERNEL: usize = 64;

/// So few pairs of cache lines are requested at once without a stall.
const FEW_LINES: usize = 2;

/// The product of one block of each factor.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub rows: Block,
    pub columns: Block,
    depth: Block,
    /// Of the first element in each tensor.
    pub offsets: Offsets,
    /// Which of the staged blocks has its sums.
    pub sums_block: usize,
    starts_sums: bool,
    ends_sums: bool,
    carry: Option<Carry>,
}

/// What becomes of the lower tier of the sums after a step.
#[derive(Clone, Copy, Debug)]
pub(super) enum Carry {
    /// It is the upper tier.
    First,
    /// It is added to the upper tier.
    Further,
    /// The upper tier is added to it, which completes the sums.
    Last,
}

impl Step {
    /// The step of `unit` at this block of the depth, as if it were the unit's only one.
    pub fn new(plan: &Blocked, unit: usize, depth: usize) -> Self {
        let ([row_blocks, column_blocks, _], problem) = (plan.blocks, &plan.problem);
        let rows = problem.rows.block(unit % row_blocks);
        let columns = problem.columns.block(unit / row_blocks % column_blocks);
        let batch = problem.batch.block(unit / row_blocks / column_blocks);
        let depth = problem.depth.block(depth);
        let offsets = std::array::from_fn(|tensor| {
            [rows, columns, depth, batch].iter().map(|block| block.offsets[tensor]).sum()
        });
        Self {
            rows,
            columns,
            depth,
            offsets,
            sums_block: unit,
            starts_sums: true,
            ends_sums: true,
            carry: None,
        }
    }

    /// The same step in a later one of the `matrices` of its unit, whose first has `strides` to the next.
    fn in_matrix(self, matrix: usize, matrices: usize, strides: Offsets) -> Self {
        Self {
            offsets: std::array::from_fn(|it| self.offsets[it] + matrix as isize * strides[it]),
            sums_block: self.sums_block + matrix,
            ends_sums: self.ends_sums && matrix + 1 == matrices,
            ..self
        }
    }

    fn kept(&self, factor: usize) -> &Block {
        if factor == LEFT { &self.rows } else { &self.columns }
    }

    /// Equal for steps that read the same block of `factor`.
    fn identity(&self, factor: usize) -> (isize, u64, u64) {
        (self.offsets[factor], self.kept(factor).shape, self.depth.shape)
    }
}

/// The steps of `units`, such that a block of the right factor serves a sweep of row blocks.
fn steps(plan: &Blocked, units: Range<usize>, depths: Range<usize>) -> impl Iterator<Item = Step> {
    let (row_blocks, mut start) = (plan.blocks[0], units.start);
    let sweeps = std::iter::from_fn(move || {
        let len = plan.strategy.sweep.min(row_blocks - start % row_blocks).min(units.end - start);
        start += len;
        (len > 0).then_some(start - len..start)
    });
    sweeps.flat_map(move |sweep| {
        let (first, last, sweep_start) = (depths.start, depths.end - 1, sweep.start);
        let tier = plan.strategy.tier_blocks.unwrap_or(usize::MAX);
        let batch = &plan.problem.batch;
        let matrices = match batch.block_len() {
            1 => 1,
            _ => batch.block(sweep_start / row_blocks / plan.blocks[1]).len,
        };
        let (mut matrix, mut depth, mut unit) = (0, first, sweep_start);
        let places = std::iter::from_fn(move || {
            let place = (matrix < matrices).then_some((matrix, depth, unit));
            (matrix, depth, unit) = match (unit + 1 < sweep.end, depth < last) {
                (true, _) => (matrix, depth, unit + 1),
                (false, true) => (matrix, depth + 1, sweep_start),
                (false, false) => (matrix + 1, first, sweep_start),
            };
            place
        });
        places.map(move |(matrix, depth, unit)| {
            Step {
                sums_block: match plan.strategy.splits_depth {
                    true => unit,
                    false if first == last => 0,
                    false => unit - sweep_start,
                },
                starts_sums: (depth - first).is_multiple_of(tier),
                carry: match (depth == last, depth - first >= tier) {
                    (true, has_carried) => has_carried.then_some(Carry::Last),
                    _ if !(depth - first + 1).is_multiple_of(tier) => None,
                    (false, false) => Some(Carry::First),
                    (false, true) => Some(Carry::Further),
                },
                ends_sums: depth == last && !plan.strategy.splits_depth,
                ..Step::new(plan, unit, depth)
            }
            .in_matrix(matrix, matrices, batch.first_strides())
        })
    })
}

/// Spreads the cache lines of the next step's blocks over the tiles of this one.
struct Lookahead<'a> {
    lists: [Lines<'a>; 2],
    per_tile: usize,
}

impl<'a> Lookahead<'a> {
    fn take(&mut self) -> Lines<'a> {
        let list = &mut self.lists[usize::from(self.lists[0].offsets.is_empty())];
        let (offsets, rest) = list.offsets.split_at(self.per_tile.min(list.offsets.len()));
        list.offsets = rest;
        Lines { base: list.base, offsets }
    }
}

pub(super) struct Worker<'a> {
    pub plan: &'a Blocked,
    pub operands: &'a Operands,
    pub scratch: Scratch<'a>,
    /// The blocks that are converted or packed already.
    prepared: [Option<(isize, u64, u64)>; 2],
}

impl<'a> Worker<'a> {
    /// # Safety
    ///
    /// `operands` come from a launch that meets its terms, and `scratch` is a worker's share of the
    /// workspace. No other thread uses that, or the units of the output that this worker writes.
    pub unsafe fn new(plan: &'a Blocked, operands: &'a Operands, scratch: usize) -> Self {
        // SAFETY: the caller's terms.
        let scratch = unsafe { Scratch::new(&plan.layout, scratch) };
        Self { plan, operands, scratch, prepared: [None; 2] }
    }

    pub fn run(mut self, units: Range<usize>, depths: Range<usize>) {
        let Blocked { problem, strategy, .. } = self.plan;
        for (factor, table) in self.scratch.lines.iter_mut().enumerate() {
            if !table.is_empty() {
                let is_aligned = self.operands.at(factor, 0).addr().is_multiple_of(CACHE_LINE);
                let len = strategy.windows[factor].list_lines(is_aligned, table);
                *table = &mut std::mem::take(table)[..len];
            }
        }
        let mut steps = steps(self.plan, units, depths).peekable();
        while let Some(step) = steps.next() {
            self.describe(&step);
            if !strategy.uses_dots || strategy.right == Right::Columns {
                self.scratch.describe_depth(problem, &step.depth);
            }
            let factors = [LEFT, RIGHT].map(|factor| self.prepare(&step, factor));
            match strategy.uses_dots {
                true => self.multiply_dots(&step, factors),
                false => self.multiply_tiles(&step, factors, steps.peek()),
            }
            if let Some(carry) = step.carry {
                self.carry(&step, carry);
            }
            if strategy.is_staged && step.ends_sums {
                self.finish(&step);
            }
        }
        if self.plan.may_stream {
            finish_streaming();
        }
    }

    /// Makes the tables of the rows and the columns those of `step`.
    pub fn describe(&mut self, step: &Step) {
        let Blocked { problem, strategy, layout, .. } = self.plan;
        self.scratch.describe_rows(problem, strategy, &step.rows);
        self.scratch.describe_columns(problem, strategy.right, layout.right_pitch, &step.columns);
    }

    pub fn sums(&self, step: &Step) -> *mut u8 {
        self.scratch.sums.wrapping_add(step.sums_block * self.plan.layout.sums_bytes)
    }

    /// Converts and packs the block of `factor` as needed, and returns where kernels find it.
    fn prepare(&mut self, step: &Step, factor: usize) -> *const u8 {
        let Blocked { problem, strategy, .. } = self.plan;
        let identity = step.identity(factor);
        let is_new = self.prepared[factor].replace(identity) != Some(identity);
        let mut block = self.operands.at(factor, step.offsets[factor]);
        let conversion = &problem.conversions[factor];
        if !conversion.is_identity() {
            let job = Converting {
                conversion,
                buffers: self.scratch.buffers,
                size: problem.kernels.size,
                blocks: [step.kept(factor), &step.depth],
            };
            let converted = self.scratch.converted[factor];
            if is_new {
                // SAFETY: the step names a block of the factor, and the layout has room for it.
                unsafe { strategy.windows[factor].convert(&job, block, converted) };
            }
            block = converted;
        }
        match (factor, strategy.left, strategy.right) {
            (LEFT, Left::InPlace(_), _) | (RIGHT, _, Right::InPlace(_)) => return block,
            (LEFT, ..) if is_new => self.pack_left(step, block),
            (RIGHT, ..) if is_new => self.pack_right(step, block),
            _ => {}
        }
        self.scratch.packed[factor]
    }

    fn pack_left(&self, step: &Step, source: *const u8) {
        let (Blocked { problem, strategy, .. }, scratch) = (self.plan, &self.scratch);
        let extent = |position| problem.depth.extent_of(&step.depth, position);
        let rows = scratch.spans.total();
        let block = Pack {
            source,
            rows: &scratch.rows[LEFT][..rows],
            depths: &scratch.depths[LEFT][..step.depth.len],
            grain: match strategy.left {
                Left::TransposedFromDepth(position) => Grain::Depth {
                    spacing: (0..position).map(extent).product(),
                    count: extent(position),
                },
                Left::TransposedFromRows => Grain::Rows { count: scratch.spans.count },
                _ => Grain::Lanes(scratch.left_segments),
            },
            panels: scratch.packed[LEFT],
            slots: &scratch.slots[..rows / problem.kernels.lanes],
        };
        // SAFETY: the tables describe the step's block, and the strategy has checked the grain.
        unsafe { (problem.kernels.pack)(&block) }
    }

    fn pack_right(&self, step: &Step, source: *const u8) {
        let (Blocked { problem, strategy, layout, .. }, scratch) = (self.plan, &self.scratch);
        let columns = &scratch.columns[RIGHT][..step.columns.len];
        let depths = &scratch.depths[RIGHT][..step.depth.len];
        let (size, panels) = (problem.kernels.size, scratch.packed[RIGHT]);
        // SAFETY: the tables describe the step's block, and the layout has room for it.
        unsafe {
            if strategy.right == Right::Interleaved {
                let (width, panel_bytes) = (problem.kernels.columns(), layout.right_pitch);
                return Interleave { source, columns, depths, width, panels, panel_bytes }
                    .run(size);
            }
            let has_runs = problem.depth.axes[0].viewed[RIGHT] == size as isize;
            let run = if has_runs { problem.depth.extent_of(&step.depth, 0) } else { 1 };
            for (&from, &to) in columns.iter().zip(&*scratch.packed_columns) {
                elements::gather(size, source.offset(from), depths, run, panels.offset(to));
            }
        }
    }

    fn multiply_dots(&self, step: &Step, [left, right]: [*const u8; 2]) {
        let (kernels, scratch) = (self.plan.problem.kernels, &self.scratch);
        let columns: &[isize] = match self.plan.strategy.right {
            Right::InPlace(_) => scratch.columns[RIGHT],
            _ => scratch.packed_columns,
        };
        let dots = Dots {
            depth: step.depth.len,
            left,
            rows: &scratch.rows[LEFT][..step.rows.len],
            right,
            columns: &columns[..step.columns.len],
            conjugates: self.operands.update.conjugates,
            sums: self.sums(step),
            column_bytes: scratch.spans.total() * kernels.size,
            accumulates: !step.starts_sums,
            fetches: self.plan.fetches_rows,
        };
        // SAFETY: the tables describe the step's blocks, which are contiguous along the depth.
        unsafe { (kernels.dots)(&dots) }
    }

    fn update(&self, step: &Step) -> Update {
        let asked = self.operands.update;
        let is_aligned = self.operands.at(OUTPUT, 0).addr().is_multiple_of(CACHE_LINE);
        match (self.plan.strategy.is_staged, step.starts_sums) {
            (true, true) => Update { alpha: None, addend: None, beta: None, ..asked },
            (true, false) => Update { alpha: None, addend: Some(0), beta: None, ..asked },
            (false, true) => Update {
                streams: self.plan.may_stream && is_aligned && asked.addend != Some(0),
                ..asked
            },
            (false, false) => Update { addend: Some(0), beta: None, ..asked },
        }
    }

    fn lookahead(&self, step: &Step, next: Option<&Step>, tiles: usize) -> Lookahead<'_> {
        let lists = [LEFT, RIGHT].map(|factor| match next {
            Some(next) if next.offsets[factor] != step.offsets[factor] => Lines {
                base: self.operands.at(factor, next.offsets[factor]),
                offsets: self.scratch.lines[factor].as_chunks().0,
            },
            _ => Lines::default(),
        });
        let count = lists[LEFT].offsets.len() + lists[RIGHT].offsets.len();
        Lookahead { lists, per_tile: count.div_ceil(tiles).min(step.depth.len) }
    }

    fn multiply_tiles(&self, step: &Step, [left, right]: [*const u8; 2], next: Option<&Step>) {
        let (Blocked { problem, strategy, .. }, scratch) = (self.plan, &self.scratch);
        let kernels = problem.kernels;
        let (vector_bytes, width) = (kernels.vector_bytes(), kernels.columns());
        let (right_columns, right_step) = match strategy.right {
            Right::InPlace(step) => (scratch.columns[RIGHT].as_ptr(), step),
            Right::Columns => (scratch.packed_columns.as_ptr(), kernels.size as isize),
            Right::Interleaved => {
                (scratch.packed_columns.as_ptr(), (width * kernels.size) as isize)
            }
        };
        let (sums, column_bytes) = (self.sums(step), scratch.spans.total() * kernels.size);
        let sums_columns: [_; REAL_COLUMNS] =
            std::array::from_fn(|column| (column * column_bytes) as isize);
        let sums_segments: [_; MAX_VECTORS] = std::array::from_fn(|vector| {
            Segment::new((vector * vector_bytes) as isize, Segment::WHOLE, true)
        });
        let update = self.update(step);
        let mut tile = Tile {
            depth: step.depth.len,
            left,
            left_step: 0,
            left_mask: Segment::WHOLE,
            right,
            right_columns,
            right_step,
            output: self.operands.at(OUTPUT, step.offsets[OUTPUT]),
            output_columns: sums_columns.as_ptr(),
            segments: sums_segments.as_ptr(),
            update: &update,
            lines: Lines::default(),
            repeat: Repeat::default(),
        };
        let (panels, columns) = (&scratch.panels[..scratch.panel_count], step.columns.len);
        let last_mask = kernels.mask(0, (step.rows.len - 1) % kernels.lanes + 1);
        // The first tile of each column asks for the next one's part of the right factor instead.
        let fetchers = usize::from(self.plan.fetches_right && panels.len() > 1);
        let mut lookahead =
            self.lookahead(step, next, (panels.len() - fetchers) * columns.div_ceil(width));
        let fetches_output = self.plan.fetches_output && !update.streams;
        let tiles = columns.div_ceil(width);
        let fetches_in_kernel = fetches_output
            && !strategy.has_columns_inner
            && tiles >= LEAST_TILES_FETCHED_IN_KERNEL
            && lookahead.per_tile <= FEW_LINES
            && step.depth.len >= MAX_VECTORS * width;
        let in_order = |a, b| if strategy.has_columns_inner { (b, a) } else { (a, b) };
        let (outer_count, inner_count) = in_order(tiles, panels.len());
        for outer in 0..outer_count {
            for inner in 0..inner_count {
                let (tile_column, index) = in_order(outer, inner);
                let (column, panel) = (tile_column * width, &panels[index]);
                tile.right_columns = right_columns.wrapping_add(column);
                let (row_bytes, following) =
                    (panel.first_vector * vector_bytes, panels.get(index + 1));
                if let Left::InPlace(step) = strategy.left {
                    (tile.left, tile.left_step) = (left.wrapping_add(row_bytes), step);
                    tile.left_mask = if following.is_none() { last_mask } else { Segment::WHOLE };
                } else {
                    let slot = scratch.slots[panel.first_vector];
                    (tile.left, tile.left_step) =
                        (left.wrapping_add(slot.start), slot.step as isize);
                }
                if strategy.is_staged {
                    tile.output = sums.wrapping_add(column * column_bytes + row_bytes);
                } else {
                    tile.output_columns = scratch.columns[OUTPUT][column..].as_ptr();
                    tile.segments = scratch.output_segments[panel.segments[0]..].as_ptr();
                }
                tile.lines = match index < fetchers {
                    true => self.packed_right_lines(step, column + width),
                    false => lookahead.take(),
                };
                if fetches_in_kernel && index >= fetchers {
                    for &offset in tile.lines.offsets.as_flattened() {
                        prefetch(tile.lines.base.wrapping_offset(offset));
                    }
                    tile.lines = self.output_lines(step, panel, tile_column);
                } else if fetches_output {
                    let (panel, column) = match strategy.has_columns_inner {
                        true if column + width < columns => (panel, column + width),
                        true => (following.unwrap_or(panel), 0),
                        false => following.map_or((&panels[0], column + width), |it| (it, column)),
                    };
                    self.fetch_output(tile.output, panel, column..columns.min(column + width));
                }
                // SAFETY: the tile lies within the step's blocks, as the tables describe them.
                unsafe { kernels.tile(panel.vectors, width.min(columns - column))(&tile) };
            }
        }
    }

    /// The cache lines of the packed right factor that the tiles which start at `column` read.
    fn packed_right_lines(&self, step: &Step, column: usize) -> Lines<'static> {
        // One line at each step is as much as the last-level cache delivers.
        static IN_ORDER: [[isize; 2]; 512] = {
            let (mut offsets, mut line) = ([[0; 2]; 512], 0);
            while line < offsets.len() {
                offsets[line] = [(line * CACHE_LINE) as isize; 2];
                line += 1;
            }
            offsets
        };
        let Blocked { problem, strategy, layout, .. } = self.plan;
        let Some(&offset) = self.scratch.packed_columns.get(column) else {
            return Lines::default();
        };
        let parts = if strategy.right == Right::Columns { problem.kernels.columns() } else { 1 };
        let count = (parts * layout.right_pitch / CACHE_LINE).min(IN_ORDER.len());
        Lines {
            base: self.scratch.packed[RIGHT].wrapping_offset(offset),
            offsets: &IN_ORDER[..count.min(step.depth.len)],
        }
    }

    /// The offset of a segment's last lane. Memory is written upwards, so that is what reaches a new line.
    #[inline]
    fn segment_end(&self, segment: &Segment) -> isize {
        let Kernels { lanes, width, size, .. } = *self.plan.problem.kernels;
        let last_lane = (segment.mask.ilog2() as usize).min(lanes * width - 1);
        segment.offset.wrapping_add((last_lane * (size >> (width - 1))) as isize)
    }

    /// Cache lines that later tiles of `panel` will write, for a micro-kernel to prefetch. Successive
    /// tiles take the panel's segments in turn, each for the columns of as many tiles.
    #[inline]
    fn output_lines(&self, step: &Step, panel: &Panel, tile: usize) -> Lines<'_> {
        let segments = &self.scratch.output_segments[panel.segments[0]..panel.segments[1]];
        let (width, turn) = (self.plan.problem.kernels.columns(), tile % segments.len());
        let first = (tile - turn + segments.len()) * width;
        let count = (segments.len() * width).min(2 * step.depth.len);
        let columns = self.scratch.columns[OUTPUT].get(first..step.columns.len.min(first + count));
        let offset = step.offsets[OUTPUT].wrapping_add(self.segment_end(&segments[turn]));
        Lines {
            base: self.operands.at(OUTPUT, offset),
            offsets: columns.unwrap_or(&[]).as_chunks().0,
        }
    }

    /// Asks for the cache lines that a later tile will write.
    #[inline]
    fn fetch_output(&self, output: *const u8, panel: &Panel, columns: Range<usize>) {
        let Some(columns) = self.scratch.columns[OUTPUT].get(columns) else { return };
        for segment in &self.scratch.output_segments[panel.segments[0]..panel.segments[1]] {
            let end = output.wrapping_offset(self.segment_end(segment));
            for &column in columns {
                prefetch(end.wrapping_offset(column));
            }
        }
    }
}
