//! Cuts a nest's space into two-dimensional tiles.
//!
//! The axes form two groups, each numbered as if it were one axis. A tile is a span of the group
//! that runs *along* its lines by a span of the group that runs *across* them. In a reduction one
//! group is the kept axes and the other the reduced ones.

use std::cmp::Reverse;
use std::ops::Range;

use cutensor_core::nest::{Access, AxisSet, Nest};

use super::walk::{Axis, Span, merged};
use crate::kernels::LANES;
use crate::simd::CACHE_LINE;

/// From this width on, each line of a tile has a place of its own. Narrower tiles are treated as
/// one long line.
pub const WIDE: usize = 64;
/// Bytes of consecutive memory at which reading or writing them runs at full speed.
const LONG_RUN: usize = 1024;
/// A run of this many bytes repays being a tile by itself.
const LEAST_UNJOINED_BYTES: usize = 2 * LONG_RUN;
/// Lines are added to a row's accumulator one by one, so more in a tile would cost accuracy.
const MOST_SUMMED_LINES: usize = 128;
const LEAST_SUMMED_LINES: usize = 6;
/// Lines that adjoin in memory are a sheet. One of this many points repays being a tile by itself,
/// which is used where it lies.
const LEAST_SHEET: usize = 384;
/// Sums of so few neighbours are fastest with the terms separated, and vectors along the rows.
const MOST_INTERLEAVED: usize = 4;

/// The points that are computed together.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub along: Span,
    pub across: Span,
}

impl Tile {
    pub const fn line(along: Span) -> Self {
        Self { along, across: Span::first(1) }
    }

    pub fn is_flat(self) -> bool {
        self.along.len < WIDE
    }

    /// Bytes between the lines of a register with elements of `size`.
    pub fn pitch(self, size: usize) -> usize {
        if self.is_flat() {
            return self.along.len * size;
        }
        // An odd number of cache lines spreads a column over all the sets of the cache.
        ((self.along.len * size).div_ceil(CACHE_LINE) | 1) * CACHE_LINE
    }
}

/// Axes that are numbered as one, and the spans into which they are cut.
#[derive(Debug)]
pub struct Group {
    /// Axes of the nest, fastest first.
    axes: Vec<usize>,
    /// No span crosses a multiple of this.
    pub period: usize,
    /// The length of every span but the last of a period.
    pub step: usize,
    per_period: usize,
    /// How many spans there are.
    pub count: usize,
}

/// How spans lie among a tensor's contiguous runs, where those are shorter than a span should be.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum ShortRuns {
    /// Each is a span, and can be read where it lies.
    Apart,
    /// A span holds several.
    Joined,
}

impl ShortRuns {
    fn apart_if(are_long_enough: bool) -> Self {
        if are_long_enough { Self::Apart } else { Self::Joined }
    }
}

impl Group {
    /// Cuts into spans of one `run` each.
    fn of_runs(nest: &Nest, axes: Vec<usize>, run: usize) -> Self {
        Self::new(nest, axes, run, run, ShortRuns::Apart)
    }

    /// Cuts into spans of about `wanted` points that keep within, or hold whole, each `run`.
    fn new(nest: &Nest, axes: Vec<usize>, run: usize, wanted: usize, short: ShortRuns) -> Self {
        let size = volume(nest, &axes);
        let wanted = wanted.max(1);
        let (period, step) = if short == ShortRuns::Apart || run >= wanted {
            let even = run.div_ceil((run / wanted + usize::from(run % wanted > wanted / 4)).max(1));
            (run, if even > LANES { even.next_multiple_of(LANES).min(run) } else { even })
        } else {
            (size, (wanted / run * run).min(size))
        };
        let per_period = period.div_ceil(step);
        Self { axes, period, step, per_period, count: size / period * per_period }
    }

    /// The span with this index. Its inner boundaries come `skew` points early.
    #[inline]
    pub fn span(&self, index: usize, skew: usize) -> Span {
        let (base, part) = if index < self.per_period {
            (0, index)
        } else {
            (index / self.per_period * self.period, index % self.per_period)
        };
        let start = (part * self.step).saturating_sub(skew);
        let is_last = part + 1 == self.per_period;
        let end = if is_last { self.period } else { (part + 1) * self.step - skew };
        Span { start: base + start, len: end - start }
    }

    /// Whether no span crosses a multiple of `run`.
    pub fn keeps_within(&self, run: usize) -> bool {
        run.is_multiple_of(self.period) || self.step == 1
    }

    /// The way through a tensor with these strides, in units of `unit`.
    pub fn walk(&self, nest: &Nest, strides: &[isize], unit: usize) -> Vec<Axis> {
        walk(nest, &self.axes, strides, unit)
    }
}

/// What the groups stand for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Orientation {
    /// Nothing is reduced.
    Elementwise,
    /// Each line is part of a row.
    RowsAcross,
    /// Each position of a line belongs to another row.
    RowsAlong,
}

impl Orientation {
    fn of_rows(are_along: bool) -> Self {
        if are_along { Self::RowsAlong } else { Self::RowsAcross }
    }
}

/// How many points a tile should have.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Ordinarily, to stay in the first cache.
    pub points: usize,
    /// Where that buys long runs on both sides of a transposition, or a whole row.
    pub staged_points: usize,
    /// Whether rows are passed over several times.
    pub wants_whole_rows: bool,
    /// How many will share the tiles.
    pub threads: usize,
}

/// Rows whose accumulators are held together.
#[derive(Clone, Debug)]
pub struct RowBlock {
    /// The indices of its spans of the kept axes.
    pub spans: Range<usize>,
    pub rows: Span,
}

#[derive(Debug)]
pub struct Tiling {
    pub along: Group,
    pub across: Group,
    pub orientation: Orientation,
    /// Whether some tensor has its axes in another order than the tiles.
    pub is_transposed: bool,
    /// How many spans of the kept axes are reduced side by side, as one block of rows.
    bundle: usize,
}

impl Tiling {
    /// The tiling of a nest whose `reversed` axes are walked from their ends.
    pub fn new(nest: &Nest, reversed: AxisSet, budget: Budget) -> Self {
        if nest.kept_rank() == nest.extents().len() {
            Self::elementwise(nest, reversed, budget)
        } else {
            Self::reducing(nest, reversed, budget).bundled(budget)
        }
    }

    /// Takes neighbouring rows together, so that memory is read in long runs even though tiles are
    /// small. The processor fetches those twice as fast as it does scattered ones.
    fn bundled(mut self, budget: Budget) -> Self {
        let (kept, reduced) = self.kept_and_reduced();
        let is_run_cut = self.orientation == Orientation::RowsAcross || kept.per_period == 1;
        let continues_in_row = is_run_cut && reduced.per_period > 1;
        if reduced.count > 1 && !continues_in_row && !budget.wants_whole_rows {
            let for_runs = budget.staged_points / (kept.step * reduced.step);
            let for_threads = if budget.threads > 1 { 4 * budget.threads } else { 1 };
            let most =
                for_runs.min(budget.staged_points / 16 / kept.step).min(kept.count / for_threads);
            self.bundle = kept.count.div_ceil(kept.count.div_ceil(most.max(1)));
        }
        self
    }

    /// How many blocks of rows there are.
    pub fn row_blocks(&self) -> usize {
        self.kept_and_reduced().0.count.div_ceil(self.bundle)
    }

    /// The most rows in a block.
    pub fn most_rows(&self) -> usize {
        self.kept_and_reduced().0.step * self.bundle
    }

    pub fn row_block(&self, index: usize) -> RowBlock {
        let kept = self.kept_and_reduced().0;
        let (first, end) = (index * self.bundle, kept.count.min((index + 1) * self.bundle));
        let (start, last) = (kept.span(first, 0).start, kept.span(end - 1, 0));
        RowBlock { spans: first..end, rows: Span { start, len: last.start + last.len - start } }
    }

    /// The group of kept axes, and that of reduced ones.
    pub fn kept_and_reduced(&self) -> (&Group, &Group) {
        match self.orientation {
            Orientation::RowsAcross => (&self.across, &self.along),
            _ => (&self.along, &self.across),
        }
    }

    /// The most by which [`Group::span`] may be skewed along the lines.
    pub fn greatest_skew(&self) -> usize {
        let is_cut = self.orientation == Orientation::Elementwise && self.along.per_period > 1;
        if is_cut && self.along.step > CACHE_LINE { CACHE_LINE } else { 0 }
    }

    /// Whether nothing is reduced or transposed, and each tile is part of one line.
    pub fn cuts_lines(&self) -> bool {
        self.orientation == Orientation::Elementwise && !self.is_transposed && self.across.step == 1
    }

    /// A tile that no other exceeds in either direction.
    pub fn largest(&self) -> Tile {
        let along = Span::first(self.along.step + self.greatest_skew());
        Tile { along, across: Span::first(self.across.step) }
    }

    /// Lines follow the first output. Across them come the axes that a rival layout has innermost.
    fn elementwise(nest: &Nest, reversed: AxisSet, budget: Budget) -> Self {
        let in_order: Vec<_> = (0..nest.extents().len()).rev().collect();
        let size = nest.outputs()[nest.program().stores()[0].output].dtype().size();
        let is_rival = |access: &&Access| {
            let moving = in_order.iter().map(|&axis| access.strides[axis].unsigned_abs());
            // One element that serves a whole long line is found quickly wherever it lies.
            let is_broadcast = |&axis: &usize| {
                access.strides[axis] == 0 && nest.extents()[axis] >= LONG_RUN / size
            };
            !moving.filter(|&stride| stride != 0).is_sorted()
                && !in_order.first().is_some_and(is_broadcast)
        };
        let rival = largest(nest, accesses(nest).filter(is_rival));
        let rival_order = rival.map_or(in_order.clone(), |rival| by_stride(rival, &in_order));

        let mut taken = in_order.len().min(1);
        while let Some(&next) = in_order.get(taken) {
            let bytes = volume(nest, &in_order[..taken]).saturating_mul(size);
            // Axes that come next in both layouts lengthen the output's runs from across the lines.
            let rival_rest = rival_order.iter().filter(|axis| !in_order[..taken].contains(axis));
            let shared = rival_rest.zip(&in_order[taken..]).take_while(|(a, b)| a == b).count();
            let reached = volume(nest, &in_order[..taken + shared]).saturating_mul(size);
            let suits_both = (reached >= LONG_RUN || taken + shared == in_order.len())
                && bytes.saturating_mul(nest.extents()[next]) >= 256;
            if bytes >= LONG_RUN || suits_both {
                break;
            }
            taken += 1;
        }
        let mut along = in_order[..taken].to_vec();
        if let Some(rival) = rival {
            cede_inner_axes(nest, rival, size, &mut along);
        }
        let across: Vec<_> = rival_order.into_iter().filter(|axis| !along.contains(axis)).collect();
        let length = volume(nest, &along);

        let (points, width, run) = match rival {
            Some(rival) => {
                let points = budget.staged_points;
                let width = (2 * LONG_RUN / size.max(4)).min(4 * points.isqrt());
                (
                    points,
                    width.max(points / volume(nest, &across)),
                    first_run(nest, reversed, rival, &across),
                )
            }
            None => (budget.points, budget.points, volume(nest, &across[..across.len().min(1)])),
        };
        let along = Group::new(nest, along, length, width, ShortRuns::Apart);
        let lines = (points / along.step).max(run.min(points / width.max(1)));
        let across = Group::new(nest, across, run, lines, ShortRuns::apart_if(2 * run >= lines));
        Self {
            along,
            across,
            orientation: Orientation::Elementwise,
            is_transposed: rival.is_some(),
            bundle: 1,
        }
    }

    /// Lines follow the largest tensor, through whichever group it has long runs in.
    fn reducing(nest: &Nest, reversed: AxisSet, budget: Budget) -> Self {
        let lead = largest(nest, accesses(nest)).unwrap_or(&nest.outputs()[0]);
        let axes: Vec<_> = (0..nest.extents().len()).rev().collect();
        let (reduced, kept) = axes.split_at(axes.len() - nest.kept_rank());
        let (reduced, kept) = (by_stride(lead, reduced), by_stride(lead, kept));
        let is_kept_inner =
            kept.first().is_some_and(|&axis| distance(lead, axis) < distance(lead, reduced[0]));
        let (inner, outer) = if is_kept_inner { (kept, reduced) } else { (reduced, kept) };
        let (inner_run, outer_run) =
            (first_run(nest, reversed, lead, &inner), first_run(nest, reversed, lead, &outer));
        let is_sheet = distance(lead, *inner.first().unwrap_or(&0)) == 0
            && outer.first().is_some_and(|&axis| distance(lead, axis) == inner_run - 1)
            && inner_run.saturating_mul(outer_run) >= LEAST_SHEET;
        let is_interleaved = !is_kept_inner && inner_run <= MOST_INTERLEAVED && outer_run >= WIDE;
        if is_sheet
            && !is_interleaved
            && inner_run < WIDE.min(budget.points)
            && !budget.wants_whole_rows
        {
            let mut lines = budget.points / inner_run;
            if is_kept_inner {
                // A short fold adds four vectors in a tree, and each may hold several lines.
                let per_step = if inner_run < LANES { LANES / inner_run * 4 } else { 1 };
                lines = lines.min(MOST_SUMMED_LINES * per_step);
            }
            return Self {
                along: Group::of_runs(nest, inner, inner_run),
                across: Group::new(nest, outer, outer_run, lines, ShortRuns::Apart),
                orientation: Orientation::of_rows(is_kept_inner),
                is_transposed: false,
                bundle: 1,
            };
        }
        let is_transposed = inner_run < LANES
            && (outer_run >= LANES || volume(nest, &inner) < LANES.min(volume(nest, &outer) / 2));
        let ((along, along_run), (across, across_run)) = if is_transposed {
            ((outer, outer_run), (inner, inner_run))
        } else {
            ((inner, inner_run), (outer, outer_run))
        };
        let has_rows_along = is_kept_inner != is_transposed;

        let (length, height) = (volume(nest, &along), volume(nest, &across));
        let (row, least_rows) = match (has_rows_along, is_transposed) {
            (true, _) => (height, WIDE.min(length)),
            (false, true) => (length, across_run),
            (false, false) => (length, 1),
        };
        let most_lines = if has_rows_along { MOST_SUMMED_LINES } else { usize::MAX };
        let holds_rows =
            budget.wants_whole_rows && row <= most_lines.min(budget.staged_points / least_rows);
        // A second large tensor that is contiguous across the lines is transposed, in whole squares.
        let is_rival = |access: &Access| {
            across.first().is_some_and(|&axis| distance(access, axis) == 0)
                && along.first().is_some_and(|&axis| access.strides[axis].unsigned_abs() >= LANES)
                && reach(nest, access) >= reach(nest, lead) / 2
        };
        let has_rival = !holds_rows && accesses(nest).any(is_rival);
        let points = match (holds_rows, has_rival) {
            (true, _) => budget.points.max(row * least_rows),
            (_, true) => budget.points.max(budget.staged_points / 2),
            _ => budget.points,
        };
        let least_lines = match has_rows_along {
            true if holds_rows => height,
            _ if has_rival => across_run.min(WIDE).min(points.isqrt()),
            _ if is_transposed => across_run,
            // Accumulators are read and written once for all the lines of a tile.
            true if height < 2 * LEAST_SUMMED_LINES => height,
            true => LEAST_SUMMED_LINES,
            false => 1,
        };
        let along = if holds_rows && !has_rows_along {
            Group::of_runs(nest, along, length)
        } else {
            // A long run is read where it lies, which joining it to others would prevent.
            let keeps_within = along_run >= LANES && along_run.saturating_mul(height) >= points / 4
                || along_run.saturating_mul(lead.dtype().size()) >= LEAST_UNJOINED_BYTES;
            Group::new(
                nest,
                along,
                along_run,
                points / least_lines,
                ShortRuns::apart_if(keeps_within),
            )
        };

        let lines = (points / along.step).max(least_lines).min(most_lines);
        let across = if holds_rows && has_rows_along {
            Group::of_runs(nest, across, height)
        } else {
            Group::new(
                nest,
                across,
                across_run,
                lines,
                ShortRuns::apart_if(is_sheet || 4 * across_run >= lines),
            )
        };
        Self {
            along,
            across,
            orientation: Orientation::of_rows(has_rows_along),
            is_transposed,
            bundle: 1,
        }
    }
}

/// Takes out of `along` the axes that lie within a cache line of `rival`, but not of the output, whose
/// elements have `size` bytes. Across the lines they make its runs long enough to transpose in vectors.
fn cede_inner_axes(nest: &Nest, rival: &Access, size: usize, along: &mut Vec<usize>) {
    let is_inner = |axis: usize| distance(rival, axis) < CACHE_LINE / rival.dtype().size() - 1;
    let fills_line = |&count: &usize| volume(nest, &along[..count]) * size >= CACHE_LINE;
    if let Some(first) = (1..along.len()).find(fills_line)
        && !along[..first].iter().any(|&axis| is_inner(axis))
    {
        along.retain(|&axis| !is_inner(axis));
    }
}

fn accesses(nest: &Nest) -> impl Iterator<Item = &Access> {
    nest.inputs().iter().chain(nest.outputs())
}

/// The bytes of a tensor that the nest reaches.
pub fn reach(nest: &Nest, access: &Access) -> usize {
    let moving = nest.extents().iter().zip(&access.strides).filter(|&(_, &stride)| stride != 0);
    moving.map(|(extent, _)| extent).product::<usize>().saturating_mul(access.dtype().size())
}

/// Roughly the bytes that reading a tensor brings into the caches, with the gaps between its elements.
pub fn footprint(nest: &Nest, access: &Access) -> usize {
    let axes = nest.extents().iter().zip(&access.strides);
    let last = axes.map(|(extent, stride)| (extent - 1).saturating_mul(stride.unsigned_abs()));
    let (elements, size) = (last.fold(1, usize::saturating_add), access.dtype().size());
    elements.saturating_mul(size).min(reach(nest, access).saturating_mul(CACHE_LINE / size))
}

fn largest<'a>(nest: &Nest, accesses: impl Iterator<Item = &'a Access>) -> Option<&'a Access> {
    accesses.min_by_key(|access| Reverse(reach(nest, access)))
}

fn volume(nest: &Nest, axes: &[usize]) -> usize {
    axes.iter().map(|&axis| nest.extents()[axis]).product()
}

/// An axis that a tensor lacks counts as its outermost.
fn distance(access: &Access, axis: usize) -> usize {
    access.strides[axis].unsigned_abs().wrapping_sub(1)
}

fn by_stride(access: &Access, axes: &[usize]) -> Vec<usize> {
    let mut sorted = axes.to_vec();
    sorted.sort_by_key(|&axis| distance(access, axis));
    sorted
}

fn walk(nest: &Nest, axes: &[usize], strides: &[isize], unit: usize) -> Vec<Axis> {
    let extents = nest.extents();
    merged(
        axes.iter()
            .map(|&axis| Axis { extent: extents[axis], stride: strides[axis] * unit as isize }),
    )
}

/// How many of the first points of `axes` are evenly spaced in a tensor.
fn first_run(nest: &Nest, reversed: AxisSet, access: &Access, axes: &[usize]) -> usize {
    let mut strides = access.strides.clone();
    nest.axes(reversed).for_each(|axis| strides[axis] = -strides[axis]);
    walk(nest, axes, &strides, 1)[0].extent
}
