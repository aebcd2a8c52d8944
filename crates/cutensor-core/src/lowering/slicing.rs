//! Steps that repeat, each time on other pieces of their tensors.

use std::fmt;
use std::ops::Range;

use crate::Mode;

/// Slicing that adds more than a tenth to the operations is worth a warning.
const NOTABLE_OVERHEAD: f64 = 1.1;

/// The division of one mode into pieces.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Cut {
    /// How many pieces there are; at least 2.
    pub pieces: usize,
    /// Whether the last piece is shorter than the others, and so has steps of its own.
    pub is_ragged: bool,
    /// Whether the mode is summed. If not, each piece belongs to another part of the output.
    pub is_summed: bool,
}

/// The slices of a candidate: one for each choice of a piece from every cut.
///
/// Slices are numbered with the last cut changing fastest. Summed cuts come last, so the slices
/// that add up to one *window* of the output are consecutive. With no cuts there is one slice.
#[derive(Clone, Debug, Default)]
pub struct Slicing {
    /// Each cut, and the distance between slices that differ by one piece of it.
    cuts: Vec<(Cut, usize)>,
}

/// The slices of a candidate in the caller's terms, and their price.
#[derive(Clone, Debug)]
pub struct SliceSummary {
    /// The mode of each cut, and the length of its pieces.
    pub modes: Vec<(Mode, usize)>,
    /// The operations, over those of the cheapest order with no cap and no slices.
    pub overhead: f64,
    /// If the cap adds to the overhead, one that would not.
    pub cap_without_overhead: Option<usize>,
    /// The overhead under that cap, which is that of slices that were asked for.
    pub uncapped_overhead: f64,
}

impl Default for SliceSummary {
    fn default() -> Self {
        Self { modes: vec![], overhead: 1.0, cap_without_overhead: None, uncapped_overhead: 1.0 }
    }
}

impl SliceSummary {
    /// The warning that the overhead deserves, if any.
    pub fn note(&self) -> Option<String> {
        (self.overhead > NOTABLE_OVERHEAD).then(|| self.to_string())
    }
}

impl fmt::Display for SliceSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = if self.modes.is_empty() { "an order that fits the cap" } else { "slicing" };
        write!(f, "{cause} multiplies the operations by ")?;
        match self.overhead {
            large @ 1e4.. => write!(f, "{large:.1e}"),
            small => write!(f, "{small:.2}"),
        }?;
        match self.cap_without_overhead {
            Some(cap) if self.uncapped_overhead > NOTABLE_OVERHEAD => {
                write!(f, "; a cap of {cap} bytes lowers that to {:.2}", self.uncapped_overhead)
            }
            Some(cap) => write!(f, "; a cap of {cap} bytes avoids that"),
            None => Ok(()),
        }
    }
}

/// When a step runs.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Phase {
    /// Before all slices. These steps come first in a candidate.
    #[default]
    Once,
    /// In each slice.
    Each,
    /// In the first slice of a window that the execution runs.
    First,
    /// In that window's other slices.
    Later,
    /// In the last slice of a window that the execution runs.
    Last,
    /// For a window of which the execution runs no slice.
    Idle,
}

/// The turns in which a step runs.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct RunCondition {
    /// The part of the loop.
    pub phase: Phase,
    /// A bit for each ragged cut that is at its last piece. The other ragged cuts are not.
    pub short_pieces: u64,
}

/// One pass over the steps that repeat.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turn {
    slice: usize,
    short_pieces: u64,
    is_first: bool,
    is_last: bool,
    is_idle: bool,
}

impl Slicing {
    /// None unless the cuts are as described above, and their slices can be counted.
    pub fn new(cuts: &[Cut]) -> Option<Self> {
        let is_valid =
            cuts.iter().all(|cut| cut.pieces >= 2) && cuts.is_sorted_by_key(|cut| cut.is_summed);
        let count = cuts.iter().try_fold(1usize, |count, cut| count.checked_mul(cut.pieces));
        let mut period = count.filter(|_| is_valid)?;
        let cuts = cuts.iter().map(|&cut| {
            period /= cut.pieces;
            (cut, period)
        });
        Some(Self { cuts: cuts.collect() })
    }

    /// The cuts, of which there are fewer than 64.
    pub fn cuts(&self) -> impl Iterator<Item = Cut> + '_ {
        self.cuts.iter().map(|&(cut, _)| cut)
    }

    /// How many slices there are.
    pub fn count(&self) -> usize {
        self.cuts.first().map_or(1, |(cut, period)| cut.pieces * period)
    }

    /// The turns of an execution that runs `slices`, which are within the count.
    pub fn turns(&self, slices: Range<usize>) -> impl Iterator<Item = Turn> + '_ {
        let length = self.window_length();
        (0..self.count()).step_by(length).flat_map(move |window| {
            let (start, end) = (slices.start.max(window), slices.end.min(window + length));
            let is_idle = start >= end;
            let visited = if is_idle { window..window + 1 } else { start..end };
            visited.map(move |slice| Turn {
                slice,
                short_pieces: self.short_pieces(slice),
                is_first: slice == start,
                is_last: slice + 1 == end,
                is_idle,
            })
        })
    }

    /// Which piece of cut number `cut` the turn is about.
    pub fn piece(&self, cut: usize, turn: Turn) -> usize {
        let (cut, period) = self.cuts[cut];
        turn.slice / period % cut.pieces
    }

    fn short_pieces(&self, slice: usize) -> u64 {
        let is_short = |&(cut, period): &(Cut, usize)| {
            cut.is_ragged && slice / period % cut.pieces + 1 == cut.pieces
        };
        self.cuts.iter().rev().fold(0, |bits, cut| bits << 1 | u64::from(is_short(cut)))
    }

    fn window_length(&self) -> usize {
        self.cuts().filter(|cut| cut.is_summed).map(|cut| cut.pieces).product()
    }

    /// How often a step runs in an execution of all slices.
    pub fn runs(&self, condition: RunCondition) -> usize {
        self.runs_within(condition, &(0..self.count()))
    }

    /// How often a step runs in an execution of `slices`, which are not empty.
    pub fn runs_within(&self, condition: RunCondition, slices: &Range<usize>) -> usize {
        let RunCondition { phase, short_pieces } = condition;
        let (length, Range { start, end }) = (self.window_length(), slices.clone());
        let count = |slices: Range<usize>, phase| {
            self.count_below(slices.end, short_pieces, phase)
                - self.count_below(slices.start, short_pieces, phase)
        };
        // A range also opens and closes the windows that it has only a part of.
        let first = count(start..start + 1, Phase::Each) + count(start + 1..end, Phase::First);
        match phase {
            Phase::Once => 1,
            Phase::Each => count(start..end, Phase::Each),
            Phase::First => first,
            Phase::Later => count(start..end, Phase::Each) - first,
            Phase::Last => count(start..end - 1, Phase::Last) + count(end - 1..end, Phase::Each),
            Phase::Idle => {
                count(0..start - start % length, Phase::First)
                    + count(end..self.count(), Phase::First)
            }
        }
    }

    /// How many slices before `end` have these `short_pieces`. For the phases `First` and `Last`, only
    /// the slices that have that place in their window count.
    fn count_below(&self, end: usize, short_pieces: u64, phase: Phase) -> usize {
        // A slice's number has a digit for each cut. From the last digit up, these are the
        // combinations that count, and those of them that are less than the same digits of `end`.
        let (mut all, mut below) = (1, 0);
        for (index, &(cut, period)) in self.cuts.iter().enumerate().rev() {
            let last = cut.pieces - 1;
            let mut pieces = match short_pieces >> index & 1 {
                1 => last..cut.pieces,
                _ => 0..cut.pieces - usize::from(cut.is_ragged),
            };
            match phase {
                Phase::First if cut.is_summed => pieces.end = 1,
                Phase::Last if cut.is_summed => pieces.start = last,
                _ => {}
            }
            let digit = end / period % cut.pieces;
            below = (pieces.start..pieces.end.min(digit)).len() * all
                + if pieces.contains(&digit) { below } else { 0 };
            all *= pieces.len();
        }
        if end == self.count() { all } else { below }
    }
}

impl Turn {
    /// Whether the steps of `condition` run in this turn.
    pub fn includes(self, condition: RunCondition) -> bool {
        let is_phase = match condition.phase {
            Phase::Once => false,
            Phase::Idle => self.is_idle,
            _ if self.is_idle => false,
            Phase::Each => true,
            Phase::First => self.is_first,
            Phase::Later => !self.is_first,
            Phase::Last => self.is_last,
        };
        is_phase && condition.short_pieces == self.short_pieces
    }
}
