//! One side of a tile: which points of its factor it holds, and how threads fetch them.

use std::cmp::Reverse;

use super::{SLAB, SMALL_SIDE, THREADS_PER_SIDE};
use crate::codegen::axes::{memory_order, size};
use crate::codegen::family::product::Product;
use crate::codegen::family::{THREADS, wastes_much};
use crate::codegen::lanes::{Lanes, PACK_BYTES};
use crate::codegen::writer::{Emit, Writer, emit};

/// The lengths that a [`Weave`] may give its runs, best first.
const RUNS: [usize; 2] = [8, 4];

pub(super) struct Side {
    /// 0 for the rows, and 1 for the columns.
    pub index: usize,
    /// The factor's free axes, outermost first.
    pub axes: Vec<usize>,
    pub size: usize,
    /// Results that a thread has along this side.
    pub per_thread: usize,
    /// How many of those it reads from shared memory at once.
    pub chunk: usize,
    /// Those that are neighbours in the output, and that the epilogue takes at once.
    pub stored: Lanes,
    /// The elements that it fetches at once.
    pub fetched: Lanes,
    /// Whether neighbouring threads fetch along the summed axes.
    pub fetches_along_sum: bool,
    weave: Option<Weave>,
}

/// An order for columns whose fastest axis in the output is not their factor's: a short run along
/// the output's, then a step along the factor's. A tile then has whole sectors of both.
#[derive(Clone, Copy)]
struct Weave {
    run: usize,
    /// The extents of the output's axis and of the factor's.
    along: usize,
    across: usize,
}

impl Side {
    /// Rows are free to follow their factor.
    pub fn rows(product: &Product, most_per_thread: usize) -> Self {
        let mut side = Self::new(product, 0, most_per_thread);
        side.axes.sort_by_key(|&axis| Reverse(product.factors[0].strides[axis].unsigned_abs()));
        side.fetched = side.widest_fetch(product, side.chunk);
        side
    }

    /// Columns follow the output.
    pub fn columns(product: &Product, most_per_thread: usize, rows: &Self) -> Self {
        let (nest, mut side) = (product.nest, Self::new(product, 1, most_per_thread));
        let axis = side.axes[side.axes.len() - 1];
        let width = Lanes::along(nest, axis).width.min(side.chunk);
        let along = nest.extents()[axis];
        // A pack must not straddle the end of its axis, unless nothing comes after that.
        if side.axes.len() == 1 || along.is_multiple_of(width) {
            side.stored = Lanes { axis, width, ..Lanes::SINGLE };
        }

        let fastest = memory_order(product.factors[1].strides).pop();
        let fastest = fastest.filter(|fastest| *fastest != axis && side.axes.contains(fastest));
        let run = RUNS.into_iter().find(|&run| !wastes_much(along, run));
        // With a short sum a tile writes more than it reads, and long runs of the output come first.
        if let Some((fastest, run)) = fastest.zip(run)
            && nest.reduced_size() >= rows.length()
        {
            side.axes.sort_by_key(|&other| (other == axis, other == fastest));
            side.weave = Some(Weave { run, along, across: nest.extents()[fastest] });
        }
        side.fetched = side.widest_fetch(product, side.stored.width);
        side
    }

    fn new(product: &Product, index: usize, most_per_thread: usize) -> Self {
        let factor = &product.factors[index];
        let order = memory_order(factor.strides);
        let place = |axis: Option<&usize>| order.iter().position(|known| Some(known) == axis);
        let size = size(product.nest, &factor.free_axes);
        let per_thread =
            size.div_ceil(THREADS_PER_SIDE).next_power_of_two().clamp(SMALL_SIDE, most_per_thread);
        let fastest_free = factor.free_axes.iter().filter_map(|axis| place(Some(axis))).max();
        Self {
            index,
            axes: factor.free_axes.clone(),
            size,
            per_thread,
            chunk: per_thread.min(PACK_BYTES / product.cell_type().size()),
            stored: Lanes::SINGLE,
            fetched: Lanes::SINGLE,
            fetches_along_sum: place(product.summed_axes.last()) > fastest_free,
            weave: None,
        }
    }

    /// Packs, if every row of the factor divides into them. In shared memory, only `neighbours`
    /// places together are sure to be neighbours along this side.
    fn widest_fetch(&self, product: &Product, neighbours: usize) -> Lanes {
        let (nest, access) =
            (product.nest, &product.nest.inputs()[product.factors[self.index].input]);
        let (axes, most) = match self.fetches_along_sum {
            true => (&product.summed_axes, self.chunk),
            false => (&self.axes, neighbours),
        };
        let width =
            most.min(self.length() * SLAB / THREADS).min(PACK_BYTES / access.dtype().size());
        let lanes = Lanes::exact(axes[axes.len() - 1], width);
        let divides = access.strides[lanes.axis] == 1
            && nest.extents()[lanes.axis].is_multiple_of(width)
            && !lanes.misses_rows_of(access);
        if divides { lanes } else { Lanes::SINGLE }
    }

    pub fn length(&self) -> usize {
        THREADS_PER_SIDE * self.per_thread
    }

    pub fn tiles(&self) -> usize {
        let padded = |Weave { run, along, .. }| self.size / along * along.next_multiple_of(run);
        self.weave.map_or(self.size, padded).div_ceil(self.length())
    }

    /// Packs that a thread fetches for each slab.
    pub fn turns(&self) -> usize {
        self.length() * SLAB / THREADS / self.fetched.width
    }

    /// Appends the loop over the thread's packs of a slab, each at `place` and `step`.
    pub fn for_each_turn(&self, writer: &mut Writer, body: impl FnOnce(&mut Writer)) {
        let (fast, slow, run) = match self.fetches_along_sum {
            true => ("step", "place", SLAB),
            false => ("place", "step", self.length()),
        };
        let (width, threads) = (self.fetched.width, run / self.fetched.width);
        let stride = THREADS / threads;
        writer.unrolled("turn", self.turns(), |writer| {
            emit!(writer, "const u32 {fast} = threadIdx.x % {threads} * {width};");
            emit!(writer, "const u32 {slow} = threadIdx.x / {threads} + turn * {stride};");
            body(writer);
        });
    }

    /// Defines `point0` or `point1`: the row or column at `place` in shared memory, as a row-major
    /// index over the axes. It is the side's size or more if there is none.
    pub fn define_point(&self, writer: &mut Writer, place: &str) {
        let (index, chunk) = (self.index, self.chunk);
        // Neighbouring threads store neighbouring packs of columns, even where packs are narrower
        // than chunks.
        let width = if index == 0 { chunk } else { self.stored.width };
        emit!(writer, "const u32 place{index} = {place};");
        emit!(
            writer,
            "Index point{index} = start{index} + deal<{THREADS_PER_SIDE}, {chunk}, {width}>(place{index});"
        );
        if let Some(Weave { run, along, across }) = self.weave {
            let [runs, across] = [("runs", along.div_ceil(run)), ("across", across)]
                .map(|(name, value)| writer.divisor(name, value));
            let along = writer.size("along", along);
            emit!(writer, "point1 = unweave<{run}>(point1, {runs}, {across}, {along}, a.size1);");
        }
    }
}
