//! Where the points of a group of axes lie in one tensor.

use std::mem::MaybeUninit;

/// Extents are at least 2 and their product fits `isize`.
const MAX_RANK: usize = 64;

/// The most points of a walk's first axes whose offsets a [`Table`] repeats.
const MOST_IN_CELL: usize = 16;

/// An axis of a walk.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub extent: usize,
    pub stride: isize,
}

/// Consecutive points of a group of axes, numbered with the first axis fastest.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: usize,
    pub len: usize,
}

impl Span {
    pub const fn first(len: usize) -> Self {
        Self { start: 0, len }
    }

    /// Parts of at most `limit` points, each with its position in the whole.
    pub fn pieces(self, limit: usize) -> impl Iterator<Item = (usize, Self)> {
        (0..self.len).step_by(limit).map(move |position| {
            (position, Self { start: self.start + position, len: limit.min(self.len - position) })
        })
    }
}

/// Points of a span that are evenly spaced in memory.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// Where in the span it begins.
    pub position: usize,
    pub offset: isize,
    pub len: usize,
}

/// Joins neighbours that continue one another. No axes at all become one of a single point.
pub fn merged(axes: impl Iterator<Item = Axis>) -> Vec<Axis> {
    let mut walk: Vec<Axis> = Vec::new();
    for axis in axes {
        match walk.last_mut() {
            Some(inner) if inner.stride.checked_mul(inner.extent as isize) == Some(axis.stride) => {
                inner.extent *= axis.extent;
            }
            _ => walk.push(axis),
        }
    }
    if walk.is_empty() {
        walk.push(Axis { extent: 1, stride: 0 });
    }
    walk
}

/// The offset of the first point of `span`, if all its points are one run.
#[inline(always)]
pub fn single_run(walk: &[Axis], span: Span) -> Option<isize> {
    let first = walk[0];
    if span.start + span.len <= first.extent {
        return Some(span.start as isize * first.stride);
    }
    (span.start % first.extent + span.len <= first.extent).then(|| later_offset(walk, span.start))
}

/// After how many points a walk comes back to where it was, if it does.
pub fn period(walk: &[Axis]) -> Option<usize> {
    let (last, inner) = walk.split_last()?;
    (last.stride == 0 && last.extent > 1).then(|| inner.iter().map(|axis| axis.extent).product())
}

/// The offset of one point.
#[inline(always)]
pub fn offset_of(walk: &[Axis], point: usize) -> isize {
    match walk.first() {
        Some(first) if point < first.extent => point as isize * first.stride,
        _ => later_offset(walk, point),
    }
}

#[inline(never)]
fn later_offset(walk: &[Axis], point: usize) -> isize {
    let (mut rest, mut offset) = (point, 0);
    for axis in walk {
        if rest < axis.extent {
            return offset + rest as isize * axis.stride;
        }
        offset += (rest % axis.extent) as isize * axis.stride;
        rest /= axis.extent;
    }
    offset
}

/// The runs along the first axis of a walk that make up a span.
pub struct Runs<'a> {
    walk: &'a [Axis],
    indices: [MaybeUninit<usize>; MAX_RANK],
    next: Run,
    total: usize,
}

impl<'a> Runs<'a> {
    #[inline(always)]
    pub fn new(walk: &'a [Axis], span: Span) -> Self {
        let mut indices = [MaybeUninit::uninit(); MAX_RANK];
        let (mut rest, mut offset, mut len) = (span.start, 0, 0);
        for (place, axis) in walk.iter().enumerate() {
            let index;
            (rest, index) = if rest < axis.extent {
                (0, rest)
            } else {
                (rest / axis.extent, rest % axis.extent)
            };
            offset += index as isize * axis.stride;
            indices[place].write(index);
            if place == 0 {
                len = axis.extent - index;
            }
        }
        Self { walk, indices, next: Run { position: 0, offset, len }, total: span.len }
    }
}

impl Iterator for Runs<'_> {
    type Item = Run;

    #[inline(always)]
    fn next(&mut self) -> Option<Run> {
        let (run, first) = (self.next, self.walk[0]);
        let left = self.total - run.position;
        if left <= run.len {
            self.next.position = self.total;
            return (left > 0).then_some(Run { len: left, ..run });
        }
        let mut offset = run.offset - (first.extent - run.len) as isize * first.stride;
        for (axis, index) in self.walk.iter().zip(&mut self.indices).skip(1) {
            // SAFETY: `new` wrote an index for each axis.
            let index = unsafe { index.assume_init_mut() };
            if *index + 1 < axis.extent {
                *index += 1;
                offset += axis.stride;
                break;
            }
            offset -= *index as isize * axis.stride;
            *index = 0;
        }
        self.next = Run { position: run.position + run.len, offset, len: first.extent };
        Some(run)
    }
}

/// Room for the offset of each point of a span.
pub struct Table([MaybeUninit<isize>; Self::CAPACITY + MOST_IN_CELL]);

impl Table {
    pub const CAPACITY: usize = 1024;

    #[inline(always)]
    pub fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; _])
    }

    /// The offsets of `span`, which is no longer than the capacity.
    pub fn fill(&mut self, walk: &[Axis], span: Span) -> &[isize] {
        // Short leading axes that the span has whole form a cell, whose offsets are worked out once.
        let (mut cell, mut len, mut outer) = ([0; MOST_IN_CELL], 1, walk);
        while let [axis, rest @ ..] = outer
            && !rest.is_empty()
            && axis.extent <= MOST_IN_CELL / len
            && [span.start, span.len].iter().all(|it| it.is_multiple_of(len * axis.extent))
        {
            (len..len * axis.extent).for_each(|at| cell[at] = cell[at - len] + axis.stride);
            (len, outer) = (len * axis.extent, rest);
        }
        let cells =
            if len == 1 { span } else { Span { start: span.start / len, len: span.len / len } };
        for run in Runs::new(outer, cells) {
            let (entries, mut start) = (&mut self.0[run.position * len..], run.offset);
            // Copies of a constant length are faster, and what they write beyond a cell is replaced.
            macro_rules! repeat {
                ($count:expr) => {
                    for index in 0..run.len {
                        let offsets: [_; $count] = std::array::from_fn(|at| {
                            MaybeUninit::new(start.wrapping_add(cell[at]))
                        });
                        entries[index * len..][..$count].copy_from_slice(&offsets);
                        start = start.wrapping_add(outer[0].stride);
                    }
                };
            }
            if len == 1 {
                for entry in &mut entries[..run.len] {
                    entry.write(start);
                    start = start.wrapping_add(outer[0].stride);
                }
            } else if len <= MOST_IN_CELL / 4 {
                repeat!(MOST_IN_CELL / 4);
            } else {
                repeat!(MOST_IN_CELL);
            }
        }
        // SAFETY: the runs cover the span.
        unsafe { self.0[..span.len].assume_init_ref() }
    }

    /// As [`fill`](Self::fill), for the first of each `step` points.
    pub fn fill_every(&mut self, walk: &[Axis], span: Span, step: usize) -> &[isize] {
        let count = self.fill(walk, span).len() / step;
        for index in 1..count {
            self.0[index] = self.0[index * step];
        }
        // SAFETY: `fill` has written at least so many.
        unsafe { self.0[..count].assume_init_ref() }
    }
}
