//! A [`gather`] or an [`argmax`] that stands alone. Loops can run both, but carry a 64-bit
//! position beside every element, which costs several times the work itself.

mod argmax;
mod gather;

use std::ops::Range;

use cutensor_core::launch::{Launch, Source};
use cutensor_core::nest::Nest;

use crate::threads::share;
use crate::variation::{ThreadCount, count_threads};
use crate::{Isa, Threads};

/// Points of the nest that repay waking a thread.
const POINTS_PER_THREAD: f64 = 100e3;

// The tensors of a step. An argmax has no positions.
const VALUES: usize = 0;
const POSITIONS: usize = 1;
const RESULTS: usize = 2;

/// An extent, and the stride in bytes of each tensor.
#[derive(Clone, Copy, Debug)]
struct Axis {
    extent: usize,
    strides: [isize; 3],
}

/// Lines of results, with the address of each tensor at the first.
#[derive(Clone, Copy)]
struct Rectangle {
    starts: [*mut u8; 3],
    along: Axis,
    across: Axis,
    /// The axis of the values that is indexed or searched: its extent, and its stride in elements.
    rows: (usize, isize),
}

/// What one kind of step makes of a nest.
#[derive(Debug)]
struct Step {
    name: &'static str,
    inputs: [usize; 2],
    rows: (usize, isize),
    /// The tensor whose order in memory is followed.
    leader: usize,
    /// It needs a valid rectangle of the nest, whose results no other thread has.
    kernel: unsafe fn(&Rectangle),
}

#[derive(Debug)]
pub(crate) struct IndexingPlan {
    step: Step,
    output: usize,
    /// The kept axes, fastest first. There are at least two.
    axes: Vec<Axis>,
    isa: Isa,
    workers: usize,
}

impl Rectangle {
    #[inline(always)]
    fn at<T>(&self, tensor: usize, line: usize, position: usize) -> *mut T {
        let offset = line as isize * self.across.strides[tensor]
            + position as isize * self.along.strides[tensor];
        self.starts[tensor].wrapping_offset(offset).cast()
    }
}

impl IndexingPlan {
    pub fn new(nest: &Nest, threads: &dyn Fn() -> usize, isa: Isa) -> Option<Self> {
        let &[store] = nest.program().stores() else { return None };
        let step = argmax::of(nest, store.value, isa).or_else(|| gather::of(nest, store.value))?;
        let [values, positions] = step.inputs.map(|input| &nest.inputs()[input]);
        let results = &nest.outputs()[store.output];
        if store.row.is_some() || nest.moves_in_row(&results.strides) || positions.is_uniform() {
            return None;
        }
        let strides = |axis: usize| {
            [values, positions, results].map(|it| it.strides[axis] * it.dtype().size() as isize)
        };
        let kept = nest.axes(nest.kept_axes()).rev();
        let mut axes: Vec<_> = kept
            .map(|axis| Axis { extent: nest.extents()[axis], strides: strides(axis) })
            .collect();
        axes.sort_by_key(|axis| axis.strides[step.leader].unsigned_abs());
        axes.resize(axes.len().max(2), Axis { extent: 1, strides: [0; 3] });
        let points = nest.kept_size() as f64 * nest.reduced_size() as f64;
        let useful = ThreadCount::Usual.limit(points / POINTS_PER_THREAD).min(nest.kept_size());
        let workers = if useful > 1 { threads().min(useful) } else { 1 };
        Some(Self { step, output: store.output, axes, isa, workers })
    }

    pub fn name(&self) -> &'static str {
        self.step.name
    }

    pub fn workers(&self) -> usize {
        self.workers
    }

    pub fn describe(&self) -> String {
        format!("{} in one pass, {}, {}", self.name(), self.isa, count_threads(self.workers))
    }

    /// # Safety
    ///
    /// `launch` meets its terms for the planned nest, in host memory.
    pub unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) {
        let [values, positions] = self.step.inputs.map(|input| match launch.inputs[input] {
            Source::Address(address) => address,
            Source::Value(_) => unreachable!("neither input is uniform"),
        });
        let all = self.axes.iter().map(|axis| axis.extent).product();
        threads.run(self.workers, &|worker| {
            let mut left = share(all, self.workers, worker);
            while !left.is_empty() {
                let rectangle =
                    self.first_rectangle([values, positions, launch.outputs[self.output]], &left);
                // SAFETY: it is part of this worker's share.
                unsafe { (self.step.kernel)(&rectangle) };
                left.start += rectangle.along.extent * rectangle.across.extent;
            }
        });
    }

    /// The largest rectangle that `points` begin with.
    fn first_rectangle(&self, addresses: [usize; 3], points: &Range<usize>) -> Rectangle {
        let (mut rest, mut starts) =
            (points.start, addresses.map(std::ptr::with_exposed_provenance_mut::<u8>));
        for Axis { extent, strides } in &self.axes {
            starts = std::array::from_fn(|it| {
                starts[it].wrapping_offset((rest % extent) as isize * strides[it])
            });
            rest /= extent;
        }
        let (inner, outer) = (self.axes[0], self.axes[1]);
        let len = points.len().min(inner.extent - points.start % inner.extent);
        let lines = match len == inner.extent {
            true => (points.len() / len).min(outer.extent - points.start / len % outer.extent),
            false => 1,
        };
        let (along, across) = (Axis { extent: len, ..inner }, Axis { extent: lines, ..outer });
        Rectangle { starts, along, across, rows: self.step.rows }
    }
}
