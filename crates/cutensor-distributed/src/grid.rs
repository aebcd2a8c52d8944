//! The numbering of slices, and what a range of them touches.
//!
//! Slices count through the pieces of the cuts as digits, those of the output first. A *cell* is the part
//! of the sum that consecutive slices add to. Sums are kept, sent and saved cell after cell, each packed, so
//! any range of slices touches one range of bytes.

use std::ops::Range;

use cutensor::{Mode, OperandDescriptor, Result, TensorView, TensorViewMut};

use crate::problem::Problem;

/// For each axis of a tensor, a range of its indices.
pub(crate) type Window = Vec<Range<usize>>;

#[derive(Clone, Copy, Debug)]
struct Cut {
    mode: Mode,
    extent: usize,
    length: usize,
    pieces: usize,
    /// The slices from one of its pieces to the next.
    stride: usize,
}

impl Cut {
    fn digit(&self, slice: usize) -> usize {
        slice / self.stride % self.pieces
    }

    /// The indices that `slices` touch, with any between them.
    fn hull(&self, slices: &Range<usize>) -> Range<usize> {
        let period = self.stride * self.pieces;
        match slices.end.checked_sub(1).filter(|&last| last >= slices.start) {
            None => 0..0,
            Some(last) if slices.start / period != last / period => 0..self.extent,
            Some(last) => {
                let end = ((self.digit(last) + 1) * self.length).min(self.extent);
                self.digit(slices.start) * self.length..end
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Grid {
    cuts: Vec<Cut>,
    output_cuts: usize,
    pub(crate) count: usize,
    slices_per_cell: usize,
    sum_bytes: usize,
}

impl Grid {
    /// `lengths` are from a division of `problem`, so their slices can be counted.
    pub(crate) fn new(problem: &Problem, lengths: &[(Mode, usize)]) -> Self {
        let is_summed = |mode| !problem.sum.output_modes().contains(&mode);
        let cut = |&(mode, length): &(Mode, usize)| {
            let extent = problem.extents[&mode];
            Cut { mode, extent, length, pieces: extent.div_ceil(length), stride: 1 }
        };
        let mut cuts: Vec<_> = lengths.iter().map(cut).collect();
        cuts.sort_by_key(|cut| (is_summed(cut.mode), cut.mode));
        let mut count = 1;
        for cut in cuts.iter_mut().rev() {
            cut.stride = count;
            count *= cut.pieces;
        }
        let output_cuts = cuts.partition_point(|cut| !is_summed(cut.mode));
        let slices_per_cell = cuts[output_cuts..].iter().map(|cut| cut.pieces).product();
        let sum_bytes = problem.sum.output().element_count() * problem.arithmetic().size();
        Self { cuts, output_cuts, count, slices_per_cell, sum_bytes }
    }

    fn cut_of(&self, mode: Mode, extent: usize) -> Option<&Cut> {
        self.cuts.iter().find(|cut| cut.mode == mode && cut.extent == extent)
    }

    /// The smallest window of a tensor that holds all that `slices` touch.
    pub(crate) fn window(
        &self,
        modes: &[Mode],
        extents: &[usize],
        slices: &Range<usize>,
    ) -> Window {
        let axis =
            |(&mode, &extent)| self.cut_of(mode, extent).map_or(0..extent, |it| it.hull(slices));
        modes.iter().zip(extents).map(axis).collect()
    }

    pub(crate) fn window_of(&self, operand: &OperandDescriptor, slices: &Range<usize>) -> Window {
        self.window(operand.modes(), operand.tensor().extents(), slices)
    }

    pub(crate) fn cuts(&self, operand: &OperandDescriptor) -> bool {
        self.cuts_of(operand).next().is_some()
    }

    fn cuts_of(&self, operand: &OperandDescriptor) -> impl Iterator<Item = &Cut> {
        let axes = || operand.modes().iter().zip(operand.tensor().extents());
        self.cuts.iter().filter(move |cut| axes().any(|axis| axis == (&cut.mode, &cut.extent)))
    }

    /// For each piece of `operand` in the window of `slices`, the first slice of all that reads it.
    pub(crate) fn pieces_of(
        &self,
        operand: &OperandDescriptor,
        slices: &Range<usize>,
    ) -> Vec<usize> {
        self.cuts_of(operand).fold(vec![0], |firsts, cut| {
            let hull = cut.hull(slices);
            let digits = hull.start / cut.length..hull.end.div_ceil(cut.length);
            let within = |first| digits.clone().map(move |digit| first + digit * cut.stride);
            firsts.into_iter().flat_map(within).collect()
        })
    }

    /// The slices that add to the same cell as `slice`.
    pub(crate) fn cell(&self, slice: usize) -> Range<usize> {
        let start = slice - slice % self.slices_per_cell;
        start..start + self.slices_per_cell
    }

    /// The cells that `slices` add to.
    pub(crate) fn cells(&self, slices: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let start = if slices.is_empty() { slices.end } else { self.cell(slices.start).start };
        (start..slices.end).step_by(self.slices_per_cell).map(|first| self.cell(first))
    }

    /// The slices that add to the output's window of `slices`.
    pub(crate) fn filling(&self, slices: &Range<usize>) -> Range<usize> {
        if slices.is_empty() {
            return 0..0;
        }
        let (first, last) = (slices.start, slices.end - 1);
        let strides = self.cuts[..self.output_cuts].iter().map(|cut| cut.stride);
        let stride = strides.into_iter().find(|stride| first / stride != last / stride);
        let stride = stride.unwrap_or(self.slices_per_cell);
        first / stride * stride..(last / stride + 1) * stride
    }

    /// Where the cells of `slices` lie among the sums.
    pub(crate) fn bytes(&self, slices: &Range<usize>) -> Range<usize> {
        if slices.is_empty() {
            return 0..0;
        }
        self.cell_bytes(slices.start).start..self.cell_bytes(slices.end - 1).end
    }

    pub(crate) fn cell_bytes(&self, slice: usize) -> Range<usize> {
        self.cuts[..self.output_cuts].iter().fold(0..self.sum_bytes, |outer, cut| {
            let (step, piece) = (outer.len() / cut.extent, cut.hull(&(slice..slice + 1)));
            outer.start + piece.start * step..outer.start + piece.end * step
        })
    }

    /// Slices differ in shape only where they have the short last piece of a cut. This has a bit for each
    /// cut that has one.
    pub(crate) fn shape(&self, slice: usize) -> usize {
        let is_short = |cut: &Cut| usize::from(cut.digit(slice) + 1 == cut.pieces);
        self.ragged().enumerate().map(|(bit, cut)| is_short(cut) << bit).sum()
    }

    /// For each shape, a slice of it and how many there are.
    pub(crate) fn shapes(&self) -> Vec<(usize, usize)> {
        self.ragged().fold(vec![(0, self.count)], |shapes, cut| {
            let last = cut.pieces - 1;
            let full = shapes.iter().map(|&(slice, count)| (slice, count / cut.pieces * last));
            let short =
                shapes.iter().map(|&(slice, n)| (slice + last * cut.stride, n / cut.pieces));
            full.chain(short).collect()
        })
    }

    fn ragged(&self) -> impl Iterator<Item = &Cut> {
        self.cuts.iter().filter(|cut| !cut.extent.is_multiple_of(cut.length))
    }
}

/// The bounds of a range of slices for each of `ranks`, with equal numbers of those that are not `saved`.
/// `saved` ranges ascend and are disjoint, and none is divided.
pub(crate) fn share_bounds(count: usize, saved: &[Range<usize>], ranks: usize) -> Vec<usize> {
    let undone = count - saved.iter().map(Range::len).sum::<usize>();
    let (mut saved, mut skipped) = (saved.iter().peekable(), 0);
    let bound = |rank: usize| {
        let before = (undone as u128 * rank as u128).div_ceil(ranks as u128) as usize;
        while let Some(range) = saved.next_if(|range| range.start <= before + skipped) {
            skipped += range.len();
        }
        before + skipped
    };
    std::iter::once(0).chain((1..=ranks).map(bound)).collect()
}

pub(crate) fn lengths(window: &Window) -> Vec<usize> {
    window.iter().map(Range::len).collect()
}

/// A view of the window `held` of some tensor.
#[derive(Clone)]
pub(crate) struct Held<V> {
    pub(crate) view: V,
    pub(crate) held: Window,
}

impl<V> Held<V> {
    /// The axis, start and length of each narrowing that leaves `window`.
    fn steps(&self, window: &Window) -> impl Iterator<Item = (usize, usize, usize)> {
        let axes =
            self.held.iter().zip(window).enumerate().filter(|(_, (held, part))| held != part);
        axes.map(|(axis, (held, part))| (axis, part.start.saturating_sub(held.start), part.len()))
    }
}

impl<'a> Held<TensorView<'a>> {
    pub(crate) fn part(&self, window: &Window) -> Result<TensorView<'a>> {
        self.steps(window)
            .try_fold(self.view.clone(), |view, (axis, at, n)| view.narrow(axis, at, n))
    }
}

impl Held<TensorViewMut<'_>> {
    pub(crate) fn part(&mut self, window: &Window) -> Result<TensorViewMut<'_>> {
        let mut steps = self.steps(window).collect::<Vec<_>>().into_iter();
        steps.try_fold(self.view.view_mut(), |view, (axis, at, n)| view.narrow(axis, at, n))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_even_in_what_is_left_and_keep_saved_ranges_whole() {
        assert_eq!(share_bounds(10, &[], 4), [0, 3, 5, 8, 10]);
        assert_eq!(share_bounds(1, &[], 3), [0, 1, 1, 1]);
        // 4, 5, 8 and 9 are left.
        assert_eq!(share_bounds(10, &[0..4, 6..8], 2), [0, 8, 10]);
        assert_eq!(share_bounds(10, &[0..4, 6..8], 4), [0, 5, 8, 9, 10]);
        assert_eq!(share_bounds(10, &[0..6, 6..10], 2), [0, 10, 10]);
        assert_eq!(share_bounds(usize::MAX, &[], 2), [0, 1 << (usize::BITS - 1), usize::MAX]);
    }
}
