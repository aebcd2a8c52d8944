//! GEMM for any type and layout, through tiles in shared memory and in registers, with no tensor cores.
//!
//! The hierarchy is that of CUTLASS's "Efficient GEMM in CUDA". A square of threads computes one block
//! tile of the result, and each thread a thread tile of that. The main loop walks K, the summed axes, a
//! *slab* (CUTLASS's K tile) at a time. It is double buffered: the next slab is fetched into registers
//! while the current one is multiplied. Side 0 is M, the tile's rows, and side 1 is N, its columns,
//! which are the output's faster direction.

mod side;

use cutensor_core::Result;

use self::side::Side;
use super::partials::Partials;
use super::product::Product;
use super::{BANK_BYTES, MAX_CHOICES, Machine, THREADS, rows, wastes_much};
use crate::codegen::Kernel;
use crate::codegen::axes::size;
use crate::codegen::expression::{element_type, value_type};
use crate::codegen::lanes::{Lanes, PACK_BYTES};
use crate::codegen::variation::Choice;
use crate::codegen::weight::unroll_limit;
use crate::codegen::writer::{Emit, Writer, emit};

/// Threads along each side of a block.
const THREADS_PER_SIDE: usize = 16;
/// The summed points of one slab. With one pack of padding after each, stores of a slab are free
/// of bank conflicts whichever way it was fetched.
const SLAB: usize = 8;
/// The fewest slabs that are worth a block of their own when a sum is split.
const MIN_SLABS_PER_PART: usize = 16;
/// A sum is split until each multiprocessor has about this many blocks.
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;
/// The results that a thread may have along each side, largest first.
const THREAD_TILES: [[usize; 2]; 5] = [[8, 8], [8, 4], [4, 8], [4, 4], [2, 2]];
/// The sides of the default thread tile: where blocks are many and cells small, elsewhere, and for the
/// heaviest epilogues.
const LARGE_SIDE: usize = 8;
const MEDIUM_SIDE: usize = 4;
const SMALL_SIDE: usize = 2;
/// The most bytes of a thread tile along one side. More would overflow both registers and shared memory.
const MAX_THREAD_SIDE_BYTES: usize = 64;
/// Tiles whose area is further than this factor from the default's are not worth timing.
const MAX_AREA_RATIO: usize = 4;
/// Below these, a tile would be mostly padding.
const MIN_SIDE: usize = 5;
const MIN_AREA: usize = 128;

pub(super) fn suits(product: &Product) -> bool {
    let [rows, columns] = product.sides();
    rows.min(columns) >= MIN_SIDE && rows * columns >= MIN_AREA
}

struct Tiles<'a> {
    product: &'a Product<'a>,
    sides: [Side; 2],
}

pub(super) fn choices(product: &Product, machine: Machine) -> Vec<Choice> {
    let (nest, default) = (product.nest, Tiles::by_default(product, machine));
    let mut splits = Vec::new();
    if default.blocks() < BLOCKS_PER_MULTIPROCESSOR * machine.multiprocessors {
        // Timing may show that parts of half the usual length still pay.
        let most = 2 * nest.reduced_size() / (SLAB * MIN_SLABS_PER_PART);
        let (partials, wanted) = (default.split(machine), default.parts_wanted(machine));
        splits = Partials::choices(nest, partials, wanted, most, machine.workspace_cap);
    }

    let most = most_per_thread(product).min(MAX_THREAD_SIDE_BYTES / product.cell_type().size());
    let area_ratio = |tiles: &Tiles| {
        let [own, usual] = [tiles, &default].map(|tiles| tiles.lengths().iter().product::<usize>());
        own.max(usual) / own.min(usual)
    };
    let mut others =
        THREAD_TILES.map(|sides| Tiles::new(product, sides.map(|side| side.min(most))));
    others.sort_by_key(area_ratio);
    let mut choices = Vec::new();
    for tiles in others.iter().filter(|tiles| area_ratio(tiles) <= MAX_AREA_RATIO) {
        let choice = Choice::Tile(tiles.lengths());
        // Larger tiles cannot win if they leave over half of the machine idle.
        let busy = tiles.blocks() * tiles.split(machine).map_or(1, |partials| partials.parts);
        let starves = tiles.blocks() < default.blocks() && 2 * busy < machine.multiprocessors;
        if !starves && tiles.lengths() != default.lengths() && !choices.contains(&choice) {
            choices.push(choice);
        }
    }
    choices.truncate(MAX_CHOICES - splits.len());
    [choices, splits].concat()
}

pub(super) fn generate(
    product: &Product,
    machine: Machine,
    choice: Option<Choice>,
) -> Result<(Vec<Kernel>, usize)> {
    let tiles = match choice {
        Some(Choice::Tile(lengths)) => {
            Tiles::new(product, lengths.map(|length| length / THREADS_PER_SIDE))
        }
        _ => Tiles::by_default(product, machine),
    };
    let partials = match choice {
        Some(Choice::Parts(parts)) => Partials::new(product.nest, parts, machine.workspace_cap),
        _ => tiles.split(machine),
    };
    match partials {
        None => Ok((vec![tiles.kernel(None)?], 0)),
        Some(partials) => Ok((
            vec![tiles.kernel(Some(partials))?, rows::second_stage(product.nest, partials)?],
            partials.bytes(),
        )),
    }
}

/// The epilogue is unrolled over a thread's results, so a heavy program gets fewer along each side.
fn most_per_thread(product: &Product) -> usize {
    match unroll_limit(product.nest.program()) {
        copies if copies < SMALL_SIDE * SMALL_SIDE => SMALL_SIDE,
        copies if copies < MEDIUM_SIDE * MEDIUM_SIDE => MEDIUM_SIDE,
        _ => LARGE_SIDE,
    }
}

impl<'a> Tiles<'a> {
    fn new(product: &'a Product<'a>, most_per_thread: [usize; 2]) -> Self {
        let rows = Side::rows(product, most_per_thread[0]);
        let columns = Side::columns(product, most_per_thread[1], &rows);
        Self { product, sides: [rows, columns] }
    }

    fn by_default(product: &'a Product<'a>, machine: Machine) -> Self {
        let largest = Self::new(product, [LARGE_SIDE; 2]);
        // The largest tile needs a machine's worth of blocks, and cells of one register. Parts of the
        // sum count as blocks unless the few tiles are much padded.
        let is_snug = largest.sides.iter().all(|side| !wastes_much(side.size, side.length()));
        let parts = largest.split(machine).filter(|_| is_snug).map_or(1, |partials| partials.parts);
        let is_small = largest.blocks() * parts < machine.multiprocessors
            || product.cell_type().size() > BANK_BYTES;
        let side = if is_small { MEDIUM_SIDE } else { LARGE_SIDE };
        Self::new(product, [most_per_thread(product).min(side); 2])
    }

    fn parts_wanted(&self, machine: Machine) -> usize {
        (BLOCKS_PER_MULTIPROCESSOR * machine.multiprocessors / self.blocks())
            .min(self.product.nest.reduced_size() / (SLAB * MIN_SLABS_PER_PART))
    }

    /// Split-K, if the tiles alone would not fill the machine.
    fn split(&self, machine: Machine) -> Option<Partials<'a>> {
        Partials::new(self.product.nest, self.parts_wanted(machine), machine.workspace_cap)
    }

    fn lengths(&self) -> [usize; 2] {
        self.sides.each_ref().map(Side::length)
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
        // While one block waits at its barrier, another must have work for the multiprocessor.
        // The totals of wider cells need all the registers, or they spill.
        let resident = if product.cell_type().size() > BANK_BYTES { 1 } else { 2 };
        let is_large = rows.per_thread * columns.per_thread > MEDIUM_SIDE * MEDIUM_SIDE;
        writer.resident_blocks = is_large.then_some(resident);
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
            let (kind, width) = (element_type(dtype), side.fetched.width);
            emit!(writer, "Pack<{kind}, {width}> fetched{index}[{}] = {{}};", side.turns());
        }
        writer.split("tile", &product.batch_axes, Lanes::SINGLE);
        emit!(
            writer,
            "const u32 thread0 = threadIdx.x / {THREADS_PER_SIDE}, thread1 = threadIdx.x % {THREADS_PER_SIDE};"
        );
        emit!(writer, "{cell} totals[{}][{}] = {{}};", rows.per_thread, columns.per_thread);

        // Each turn fetches a slab, multiplies the one before it, then stores what it fetched in shared memory.
        // The two halves of shared memory alternate, so one barrier is enough.
        let depth = writer.size("depth", product.nest.reduced_size());
        emit!(writer, "const Index first = blockIdx.z * {SLAB};");
        writer.line("u32 half = 0;");
        writer.line("#pragma unroll 1");
        let main_loop = format!("for (Index slab = first;; slab += gridDim.z * {SLAB}, half ^= 1)");
        writer.block(&main_loop, |writer| {
            writer.block(&format!("if (slab < {depth})"), |writer| {
                self.sides.iter().for_each(|side| self.fetch(writer, side));
            });
            writer.block("if (slab != first)", |writer| self.multiply(writer));
            emit!(writer, "if (slab >= {depth}) break;");
            self.sides.iter().for_each(|side| self.store_slab(writer, side));
            writer.line("__syncthreads();");
        });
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

    fn fetch(&self, writer: &mut Writer, side: &Side) {
        let (index, lanes) = (side.index, side.fetched);
        let [own, summed] = match side.fetches_along_sum {
            true => [Lanes::SINGLE, lanes],
            false => [lanes, Lanes::SINGLE],
        };
        side.for_each_turn(writer, |writer| {
            side.define_point(writer, "place");
            // Past an edge the last point is read again, which needs no branch and no register for it.
            let point = format!("min(point{index}, a.size{index} - 1) / {}", own.width);
            writer.split(&point, &side.axes, own);
            let step = format!("min(slab + step, a.depth - 1) / {}", summed.width);
            writer.split(&step, &self.product.summed_axes, summed);
            let (pack, input) =
                (format!("fetched{index}[turn]"), self.product.factors[index].input);
            writer.fetch(lanes, vec![(pack, input)]);
        });
    }

    fn store_slab(&self, writer: &mut Writer, side: &Side) {
        let (index, width) = (side.index, side.fetched.width);
        let cell = value_type(self.product.cell_type());
        side.for_each_turn(writer, |writer| {
            emit!(writer, "Pack<{cell}, {width}> factors;");
            writer.unrolled("lane", width, |writer| {
                let element = format!("fetched{index}[turn].at[lane]");
                self.product.factors[index].assign(writer, &element, "factors.at[lane]");
                // Past the end of the sum both factors are zero, whatever their operators make of zero.
                emit!(writer, "if (slab + step >= a.depth) factors.at[lane] = {cell}();");
                if side.fetches_along_sum {
                    emit!(writer, "slabs{index}[half][step + lane][place] = factors.at[lane];");
                }
            });
            if !side.fetches_along_sum {
                emit!(
                    writer,
                    "*(Pack<{cell}, {width}>*)&slabs{index}[half][step][place] = factors;"
                );
            }
        });
    }

    fn multiply(&self, writer: &mut Writer) {
        let cell = value_type(self.product.cell_type());
        let [x, y] = [(0, "row"), (1, "column")].map(|(index, position)| {
            let chunk = self.sides[index].chunk;
            format!("side{index}[{position} / {chunk}].at[{position} % {chunk}]")
        });
        let sum = self.product.multiply_add(&x, &y, "totals[row][column]");
        writer.unrolled("step", SLAB, |writer| {
            for (index, side) in self.sides.iter().enumerate() {
                let (chunk, chunks) = (side.chunk, side.per_thread / side.chunk);
                emit!(writer, "Pack<{cell}, {chunk}> side{index}[{chunks}];");
                let slab = format!("(const Pack<{cell}, {chunk}>*)slabs{index}[half ^ 1][step]");
                let place = format!("chunk * {THREADS_PER_SIDE} + thread{index}");
                writer.unrolled("chunk", chunks, |writer| {
                    emit!(writer, "side{index}[chunk] = ({slab})[{place}];");
                });
            }
            writer.unrolled("row", self.sides[0].per_thread, |writer| {
                writer.unrolled("column", self.sides[1].per_thread, |writer| {
                    emit!(writer, "totals[row][column] = {sum};");
                });
            });
        });
    }

    fn store(&self, writer: &mut Writer, partials: Option<Partials>) {
        let [rows, columns] = &self.sides;
        let (lanes, width) = (columns.stored, columns.stored.width);
        let place = |side: &Side, result: &str| {
            let (chunk, thread) = (side.chunk, side.index);
            format!(
                "({result} / {chunk} * {THREADS_PER_SIDE} + thread{thread}) * {chunk} + {result} % {chunk}"
            )
        };
        let total = if width > 1 {
            format!("totals[row][chunk * {width} + lane]")
        } else {
            "totals[row][chunk]".into()
        };
        let store_pack = |writer: &mut Writer| {
            writer.split(&format!("point1 / {width}"), &columns.axes, lanes);
            let Some(partials) = partials else {
                return self.product.epilogue(writer, lanes, &total);
            };
            let cell = partials.cell(writer, self.product.sum, "blockIdx.z", lanes);
            writer.unrolled("lane", width, |writer| {
                emit!(writer, "{}{cell} = {total};", lanes.guard())
            });
        };
        writer.unrolled("row", rows.per_thread, |writer| {
            rows.define_point(writer, &place(rows, "row"));
            writer.split("point0", &rows.axes, Lanes::SINGLE);
            writer.unrolled("chunk", columns.per_thread / width, |writer| {
                columns.define_point(writer, &place(columns, &format!("(chunk * {width})")));
                writer.block("if (point0 < a.size0 && point1 < a.size1)", store_pack);
            });
        });
    }
}
