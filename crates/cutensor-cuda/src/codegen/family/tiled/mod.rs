//! Matrix products of any type and layout, through tiles in shared memory and in registers.
//!
//! A block is a square of threads that computes one tile of the result. It walks the summed axes a
//! slab at a time, fetching the next slab into registers while it multiplies the current one. Side
//! 0 is the tile's rows and side 1 its columns, which are the output's faster direction.

use cutensor_core::Result;

use super::partials::Partials;
use super::product::Product;
use super::{Machine, THREADS, memory_order, rows, size};
use crate::codegen::Kernel;
use crate::codegen::expression::{element_type, value_type};
use crate::codegen::lanes::{Lanes, PACK_BYTES};
use crate::codegen::weight::unroll_limit;
use crate::codegen::writer::{Writer, emit};

/// Threads along each side of a block.
const SQUARE: usize = 16;
/// The summed points of one slab. With one pack of padding after each, stores of a slab are free
/// of bank conflicts whichever way it was fetched.
const SLAB: usize = 8;
/// The fewest slabs that are worth a block of their own when a sum is split.
const MIN_SLABS_PER_PART: usize = 16;
/// Below these, a tile would be mostly padding.
const MIN_SIDE: usize = 5;
const MIN_AREA: usize = 128;

pub(super) fn suits(product: &Product) -> bool {
    let [rows, columns] = product.sides();
    rows.min(columns) >= MIN_SIDE && rows * columns >= MIN_AREA
}

/// One side of the tile.
struct Side {
    /// The factor's free axes, outermost first.
    axes: Vec<usize>,
    size: usize,
    /// Results that a thread has along this side.
    per_thread: usize,
    /// How many of those are neighbours, and so are read from shared memory at once.
    chunk: usize,
    /// Whether neighbouring threads fetch along the summed axes.
    fetches_along_sum: bool,
}

impl Side {
    fn length(&self) -> usize {
        SQUARE * self.per_thread
    }

    fn tiles(&self) -> usize {
        self.size.div_ceil(self.length())
    }

    /// Elements that a thread fetches for each slab.
    fn turns(&self) -> usize {
        self.length() * SLAB / THREADS
    }
}

struct Tiles<'a> {
    product: &'a Product<'a>,
    sides: [Side; 2],
    /// The columns that the epilogue takes at once.
    lanes: Lanes,
}

pub(super) fn generate(product: &Product, machine: Machine) -> Result<(Vec<Kernel>, usize)> {
    let nest = product.nest;
    let mut tiles = Tiles::new(product, 8);
    // The largest tile needs a machine's worth of blocks, and cells of one register.
    let is_small = tiles.blocks() < machine.multiprocessors || product.cell_type().size() > 4;
    if is_small || unroll_limit(nest.program()) < 16 {
        tiles = Tiles::new(product, if unroll_limit(nest.program()) < 4 { 2 } else { 4 });
    }
    let wanted = (4 * machine.multiprocessors / tiles.blocks())
        .min(nest.reduced_size() / (SLAB * MIN_SLABS_PER_PART));
    match Partials::new(nest, wanted, machine.workspace_cap) {
        None => Ok((vec![tiles.kernel(None)?], 0)),
        Some(partials) => Ok((
            vec![tiles.kernel(Some(partials))?, rows::second_stage(nest, partials)?],
            partials.bytes(),
        )),
    }
}

impl<'a> Tiles<'a> {
    fn new(product: &'a Product<'a>, most_per_thread: usize) -> Self {
        let nest = product.nest;
        let mut sides = product.factors.each_ref().map(|factor| {
            let order = memory_order(factor.strides);
            let place = |axis: Option<&usize>| order.iter().position(|known| Some(known) == axis);
            let size = size(nest, &factor.free_axes);
            let per_thread = size.div_ceil(SQUARE).next_power_of_two().clamp(2, most_per_thread);
            let fastest_free = factor.free_axes.iter().filter_map(|axis| place(Some(axis))).max();
            Side {
                axes: factor.free_axes.clone(),
                size,
                per_thread,
                chunk: per_thread.min(PACK_BYTES / product.cell_type().size()),
                fetches_along_sum: place(product.summed_axes.last()) > fastest_free,
            }
        });
        // Columns follow the output. Rows are free to follow their factor.
        let strides = product.factors[0].strides;
        sides[0].axes.sort_by_key(|&axis| std::cmp::Reverse(strides[axis].unsigned_abs()));

        let columns = &mut sides[1];
        let axis = columns.axes[columns.axes.len() - 1];
        let width = Lanes::along(nest, axis).width.min(columns.chunk);
        // A pack must not straddle the end of its axis, unless nothing comes after that.
        let is_whole = columns.axes.len() == 1 || nest.extents()[axis].is_multiple_of(width);
        columns.chunk = if is_whole { width } else { 1 };
        let lanes = Lanes { axis, width: columns.chunk };
        Self { product, sides, lanes }
    }

    fn blocks(&self) -> usize {
        size(self.product.nest, &self.product.batch_axes)
            * self.sides[0].tiles()
            * self.sides[1].tiles()
    }

    fn kernel(&self, partials: Option<Partials>) -> Result<Kernel> {
        let (product, [rows, columns]) = (self.product, &self.sides);
        let cell = value_type(product.cell_type());
        let mut writer = Writer::new(product.nest, self.blocks());
        writer.line("Index tile = block;");
        for (index, side) in self.sides.iter().enumerate().rev() {
            let tiles = writer.divisor(&format!("tiles{index}"), side.tiles());
            emit!(writer, "const Index start{index} = peel(tile, {tiles}) * {};", side.length());
            writer.size(&format!("size{index}"), side.size);
            let pitch = side.length() + PACK_BYTES / product.cell_type().size();
            emit!(
                writer,
                "__shared__ __align__({PACK_BYTES}) {cell} slabs{index}[2][{SLAB}][{pitch}];"
            );
            let dtype = product.nest.inputs()[product.factors[index].input].dtype();
            emit!(writer, "{} fetched{index}[{}] = {{}};", element_type(dtype), side.turns());
        }
        writer.split("tile", &product.batch_axes, Lanes::SINGLE);
        emit!(
            writer,
            "const u32 thread0 = threadIdx.x / {SQUARE}, thread1 = threadIdx.x % {SQUARE};"
        );
        emit!(writer, "{cell} totals[{}][{}] = {{}};", rows.per_thread, columns.per_thread);

        // Each turn fetches a slab, multiplies the one before it, then publishes what it fetched.
        // The two halves of shared memory alternate, so one barrier is enough.
        let depth = writer.size("depth", product.nest.reduced_size());
        emit!(writer, "const Index first = blockIdx.z * {SLAB};");
        writer.line("u32 half = 0;");
        writer.line("#pragma unroll 1");
        emit!(writer, "for (Index slab = first;; slab += gridDim.z * {SLAB}, half ^= 1) {{");
        (0..2).for_each(|side| self.fetch(&mut writer, side));
        writer.line("if (slab != first) {");
        self.multiply(&mut writer);
        writer.line("}");
        emit!(writer, "if (slab >= {depth}) break;");
        (0..2).for_each(|side| self.publish(&mut writer, side));
        writer.line("__syncthreads();");
        writer.line("}");
        self.store(&mut writer, partials);

        let parts = partials.map_or(1, |partials| partials.parts);
        let split = if parts > 1 { format!(" in {parts} parts") } else { String::new() };
        let why = format!(
            "tiled contraction kernel{split}, {}x{} tiles",
            rows.length(),
            columns.length()
        );
        writer.finish(why, THREADS, parts)
    }

    /// Opens the loop over the thread's elements of a slab, each at `place` and `step`.
    fn enter_turn(&self, writer: &mut Writer, side: &Side) {
        writer.unrolled_loop("turn", side.turns());
        let (fast, slow, run) = if side.fetches_along_sum {
            ("step", "place", SLAB)
        } else {
            ("place", "step", side.length())
        };
        emit!(writer, "const u32 {fast} = threadIdx.x % {run};");
        emit!(writer, "const u32 {slow} = threadIdx.x / {run} + turn * {};", THREADS / run);
    }

    fn fetch(&self, writer: &mut Writer, index: usize) {
        let side = &self.sides[index];
        self.enter_turn(writer, side);
        writer.split(&format!("start{index} + place"), &side.axes, Lanes::SINGLE);
        writer.split("slab + step", &self.product.summed_axes, Lanes::SINGLE);
        let element = writer.load(self.product.factors[index].input);
        emit!(
            writer,
            "if (start{index} + place < a.size{index} && slab + step < a.depth) \
             fetched{index}[turn] = {element};"
        );
        writer.line("}");
    }

    fn publish(&self, writer: &mut Writer, index: usize) {
        let cell = value_type(self.product.cell_type());
        self.enter_turn(writer, &self.sides[index]);
        emit!(writer, "{cell} factor;");
        self.product.factors[index].assign(writer, &format!("fetched{index}[turn]"), "factor");
        // Past the end of the sum both factors are zero, whatever their operators make of zero.
        emit!(writer, "if (slab + step >= a.depth) factor = {cell}();");
        emit!(writer, "slabs{index}[half][step][place] = factor;");
        writer.line("}");
    }

    fn multiply(&self, writer: &mut Writer) {
        let cell = value_type(self.product.cell_type());
        writer.unrolled_loop("step", SLAB);
        for (index, side) in self.sides.iter().enumerate() {
            let (chunk, chunks) = (side.chunk, side.per_thread / side.chunk);
            emit!(writer, "Pack<{cell}, {chunk}> side{index}[{chunks}];");
            writer.unrolled_loop("chunk", chunks);
            emit!(
                writer,
                "side{index}[chunk] = \
                 ((const Pack<{cell}, {chunk}>*)slabs{index}[half ^ 1][step])\
                 [chunk * {SQUARE} + thread{index}];"
            );
            writer.line("}");
        }
        writer.unrolled_loop("row", self.sides[0].per_thread);
        writer.unrolled_loop("column", self.sides[1].per_thread);
        let [x, y] = [(0, "row"), (1, "column")].map(|(index, position)| {
            let chunk = self.sides[index].chunk;
            format!("side{index}[{position} / {chunk}].at[{position} % {chunk}]")
        });
        emit!(
            writer,
            "totals[row][column] = {};",
            self.product.multiply_add(&x, &y, "totals[row][column]")
        );
        (0..3).for_each(|_| writer.line("}"));
    }

    fn store(&self, writer: &mut Writer, partials: Option<Partials>) {
        let ([rows, columns], lanes) = (&self.sides, self.lanes);
        let (chunk, width) = (rows.chunk, lanes.width);
        writer.unrolled_loop("row", rows.per_thread);
        emit!(
            writer,
            "const Index place0 = start0 + \
             (row / {chunk} * {SQUARE} + thread0) * {chunk} + row % {chunk};"
        );
        writer.split("place0", &rows.axes, Lanes::SINGLE);
        writer.unrolled_loop("chunk", columns.per_thread / width);
        emit!(writer, "const Index pack = start1 / {width} + chunk * {SQUARE} + thread1;");
        emit!(writer, "if (place0 < a.size0 && pack * {width} < a.size1) {{");
        writer.split("pack", &columns.axes, lanes);
        let total = if width > 1 {
            format!("totals[row][chunk * {width} + lane]")
        } else {
            "totals[row][chunk]".into()
        };
        match partials {
            None => self.product.epilogue(writer, lanes, &total),
            Some(partials) => {
                let cell = partials.cell(writer, self.product.sum, "blockIdx.z", lanes);
                writer.unrolled_loop("lane", width);
                emit!(
                    writer,
                    "{}{cell} = {total};",
                    if width > 1 { "if (lane < count) " } else { "" }
                );
                writer.line("}");
            }
        }
        (0..3).for_each(|_| writer.line("}"));
    }
}
