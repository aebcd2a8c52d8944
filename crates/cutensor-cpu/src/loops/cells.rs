//! Cuts a tile into cells that all lie alike in a tensor, so that one [`Shuffle`] moves them.

use super::tiling::{Tile, WIDE};
use super::transfer::Direction;
use super::walk::{Axis, Runs, Span, offset_of};
use crate::Isa;
use crate::kernels::Slot;
use crate::kernels::shuffle::{Cells, Repeats, Shuffle};

/// A cell takes in whole axes while it has no more elements than this, and then part of the next.
const MOST_IN_WHOLE_AXES: usize = 128;
const MOST_IN_CELL: usize = 2 * MOST_IN_WHOLE_AXES;
/// A smaller tensor is moved in less time than it takes to plan a shuffle.
const LEAST_POINTS: usize = 512;

/// How the cells of a tile lie in a tensor. They are cut from the lines, or if those are short, made
/// of several lines.
#[derive(Debug)]
pub struct CellPattern {
    shuffle: Shuffle,
    /// The width of the lines, if a cell has several.
    flat_width: Option<usize>,
    /// The points in the whole axes of a cell, of the group that is cut.
    inner: usize,
    /// The rest of that group's walk, and how much a cell has of its first axis.
    outer: Vec<Axis>,
    steps: usize,
    size: usize,
}

impl CellPattern {
    /// The pattern for a tensor with these walks, if each pass moves `least_per_pass` elements.
    pub fn new(
        isa: Isa,
        [along, across]: [&[Axis]; 2],
        size: usize,
        direction: Direction,
        least_per_pass: usize,
    ) -> Option<Self> {
        let volume = |walk: &[Axis]| walk.iter().map(|axis| axis.extent).product::<usize>();
        if volume(along).saturating_mul(volume(across)) < LEAST_POINTS {
            return None;
        }
        let flat_width = Some(volume(along)).filter(|&width| width < WIDE);
        let (mut cell, mut outer) =
            flat_width.map_or((vec![], along), |_| (along.to_vec(), across));
        while let [next, rest @ ..] = outer
            && !rest.is_empty()
            && volume(&cell).saturating_mul(next.extent) <= MOST_IN_WHOLE_AXES
        {
            cell.push(*next);
            outer = rest;
        }
        let (whole, lanes) = (volume(&cell), Shuffle::lanes(size));
        // So many steps fill their vectors well, if any do.
        let fills = |&steps: &usize| 8 * ((whole * steps).wrapping_neg() % lanes) < whole * steps;
        let most_steps = outer[0].extent.min(MOST_IN_CELL / whole);
        let steps = (lanes.div_ceil(whole)..most_steps).find(fills).unwrap_or(most_steps);
        cell.push(Axis { extent: steps, ..outer[0] });

        let mut moves: Vec<_> = (0..whole * steps)
            .map(|point| direction.orient(offset_of(&cell, point), (point * size) as isize))
            .collect();
        let most_passes = moves.len() / least_per_pass;
        Some(Self {
            shuffle: Shuffle::new(isa, size, &mut moves, most_passes)?,
            flat_width,
            inner: whole / flat_width.unwrap_or(1),
            outer: outer.to_vec(),
            steps,
            size,
        })
    }

    /// Moves `tile` between the tensor at `base` and `register`. The parts that are no whole cells go
    /// to `otherwise`, each with its place in the register.
    ///
    /// # Safety
    ///
    /// Both sides are valid for the tile, and apart. `across` and `direction` are as planned.
    pub unsafe fn transfer(
        &self,
        (base, across): (*mut u8, &[Axis]),
        tile: Tile,
        register: Slot,
        direction: Direction,
        otherwise: &dyn Fn(Tile, Slot),
    ) {
        let line_bytes = (tile.along.len * self.size) as isize;
        let (span, point_bytes) = match self.flat_width {
            Some(width) if width != tile.along.len || register.pitch != line_bytes => {
                return otherwise(tile, register);
            }
            Some(_) => (tile.across, line_bytes),
            None => (tile.along, self.size as isize),
        };
        let place = |point: usize| {
            register.start.wrapping_offset((point - span.start) as isize * point_bytes)
        };
        let leave = |start: usize, end: usize| {
            let part = Span { start, len: end - start };
            let tile = match self.flat_width {
                Some(_) => Tile { across: part, ..tile },
                None => Tile { along: part, ..tile },
            };
            if start < end {
                otherwise(tile, Slot { start: place(start), ..register });
            }
        };
        let (first, end) = (span.start.div_ceil(self.inner), (span.start + span.len) / self.inner);
        let steps = (self.outer[0].stride, self.inner as isize * point_bytes);
        let (walk, lines) = match self.flat_width {
            Some(_) => (&[Axis { extent: 1, stride: 0 }][..], Span::first(1)),
            None => (across, tile.across),
        };
        let mut done = span.start;
        let runs = Runs::new(&self.outer, Span { start: first, len: end.saturating_sub(first) });
        for run in runs.filter(|run| run.len >= self.steps) {
            let start = (first + run.position) * self.inner;
            leave(done, start);
            done = start + run.len * self.inner;
            // The last cell overlaps the one before it.
            let last = (run.len - self.steps, usize::from(!run.len.is_multiple_of(self.steps)));
            for lines in Runs::new(walk, lines) {
                for (skipped, count) in [(0, run.len / self.steps), last] {
                    let tensor = run.offset + lines.offset + skipped as isize * steps.0;
                    let within = lines.position as isize * register.pitch;
                    let (source, target) = direction.orient(
                        base.wrapping_offset(tensor),
                        place(start + skipped * self.inner).wrapping_offset(within),
                    );
                    let per_cell = |step: isize| step * self.steps as isize;
                    let cells = Cells {
                        source,
                        target,
                        cells: Repeats {
                            count,
                            steps: direction.orient(per_cell(steps.0), per_cell(steps.1)),
                        },
                        lines: Repeats {
                            count: if count > 0 { lines.len } else { 0 },
                            steps: direction.orient(walk[0].stride, register.pitch),
                        },
                        ahead: register.ahead,
                    };
                    // SAFETY: the cells are part of the tile.
                    unsafe { self.shuffle.run(&cells) };
                }
            }
        }
        leave(done, span.start + span.len);
    }
}
