//! Element-wise nests in which an input's fastest axis is not the output's.
//!
//! A block reads a tile of such inputs in their own order into shared memory, then evaluates the
//! tile in the output's order. Each side of the tile spans a group of axes, so that many short
//! axes fill it as well as one long one. Tiles are padded against bank conflicts, as in Harris's "An
//! efficient matrix transpose in CUDA C/C++" (2013).

use std::cmp::Reverse;

use cutensor_core::nest::Nest;
use cutensor_core::program::{Instruction, Value};
use cutensor_core::{DType, Result};

use super::{BANK_BYTES, BANK_ROW_BYTES, Machine, THREADS, wastes_much};
use crate::codegen::Kernel;
use crate::codegen::axes::{memory_order, size};
use crate::codegen::evaluate::Targets;
use crate::codegen::expression::element_type;
use crate::codegen::lanes::Lanes;
use crate::codegen::variation::Choice;
use crate::codegen::weight::unroll_limit;
use crate::codegen::writer::{Emit, KnownValues, Writer, emit};

/// A group takes axes until it has this many points.
const SIDE: usize = 32;
const MIN_AREA: usize = SIDE * SIDE;
const MAX_AREA: usize = 4 * MIN_AREA;
/// The loads that a block has in flight, if its elements are small enough to need a larger tile.
const TILE_BYTES: usize = 8192;
/// Elements of a word or less move this many at a time, or addressing would outweigh them.
const PACK_WIDTH: usize = 4;
/// The most points for which the loop that evaluates a tile is unrolled.
const MAX_UNROLLED_POINTS: usize = 4;
/// The shared memory for tiles, leaving room under 48 KiB for their padding.
const SHARED_BYTES: usize = 40 * 1024;

/// A load that goes through shared memory.
#[derive(Clone, Copy)]
struct Staged {
    value: Value,
    input: usize,
    dtype: DType,
}

impl Staged {
    /// Narrow elements take a whole word, so that neighbours never share a bank.
    fn cell_bytes(&self) -> usize {
        self.dtype.size().max(BANK_BYTES)
    }
}

/// One side of the tile.
struct Side {
    /// The coordinate's name in the source.
    name: &'static str,
    /// Outermost first.
    axes: Vec<usize>,
    length: usize,
}

pub(in crate::codegen) struct Tiling<'a> {
    pub(super) nest: &'a Nest,
    staged: Vec<Staged>,
    /// Along the output's fastest axes.
    x: Side,
    /// Along the staged inputs' fastest axes.
    y: Side,
    /// The points that a thread takes at once, along either side.
    pack_width: usize,
}

impl<'a> Tiling<'a> {
    /// `None` if no input gains from a tile. If inputs disagree, the largest that gains decides.
    pub(super) fn of(nest: &'a Nest) -> Option<Self> {
        let last = nest.extents().len().checked_sub(1)?;
        let order = |load: &Staged| memory_order(&nest.inputs()[load.input].strides);
        let loads = nest.program().instructions().iter().enumerate();
        let mut transposed: Vec<Staged> = loads
            .filter_map(|(value, instruction)| match *instruction {
                Instruction::Load(input) => {
                    Some(Staged { value, input, dtype: nest.program().dtype(value) })
                }
                _ => None,
            })
            .filter(|load| {
                order(load).split_last().is_some_and(|(_, slower)| slower.contains(&last))
            })
            .collect();
        transposed.sort_by_key(|load| Reverse(size(nest, &order(load))));
        transposed.iter().map(order).find_map(|leader| {
            let alike = transposed.iter().filter(|load| order(load).last() == leader.last());
            Self::new(nest, alike.copied().collect(), leader)
        })
    }

    /// A tiling for inputs whose fastest axis is that of the memory order `leader`.
    fn new(nest: &'a Nest, mut staged: Vec<Staged>, leader: Vec<usize>) -> Option<Self> {
        let cell_bytes = |staged: &[Staged]| staged.iter().map(Staged::cell_bytes).sum::<usize>();
        while cell_bytes(&staged) * MIN_AREA > SHARED_BYTES {
            staged.pop();
        }
        let orders = [(0..nest.extents().len()).collect(), leader];
        let mut sides = groups(nest, orders.clone());
        // With any other extent most packs would be misaligned, which is slower than no packs.
        let divides = sides.iter().all(|axes| {
            axes.last().is_some_and(|&axis| {
                nest.extents()[axis].is_multiple_of(PACK_WIDTH)
                    && Lanes::along(nest, axis).width >= PACK_WIDTH
            })
        });
        // Each further axis costs multiplications for each pack, which single elements cannot pay.
        if divides {
            widen(nest, &mut sides, &orders);
        }
        let [x_axes, y_axes] = sides;
        let (x_size, y_size) = (size(nest, &x_axes), size(nest, &y_axes));
        if x_size * y_size < MIN_AREA / 2 {
            return None;
        }
        let element_bytes: usize = staged.iter().map(|load| load.dtype.size()).sum();
        let limits =
            [TILE_BYTES / element_bytes, SHARED_BYTES / cell_bytes(&staged), x_size * y_size];
        let area = 1 << limits.into_iter().fold(MAX_AREA, usize::min).max(MIN_AREA).ilog2();
        let square_side = area / (1 << (usize::ilog2(area) / 2));
        let height =
            y_size.next_power_of_two().min(area / x_size.next_power_of_two().min(square_side));
        let x = Side { name: "x", axes: x_axes, length: area / height };
        let y = Side { name: "y", axes: y_axes, length: height };
        let pack_width = if divides && x.length.min(y.length) >= SIDE { PACK_WIDTH } else { 1 };
        Some(Self { nest, staged, x, y, pack_width })
    }

    /// Tiles with a side doubled or halved. A side under [`SIDE`] already spans its whole group, so
    /// it stays, and with it the width of packs.
    pub(super) fn choices(&self, machine: Machine) -> Vec<Choice> {
        let (x, y) = (self.x.length, self.y.length);
        // With less than a block for each multiprocessor, any shape takes the time of a launch.
        if self.nest.kept_size() < machine.multiprocessors * x * y {
            return vec![];
        }
        let cell_bytes: usize = self.staged.iter().map(Staged::cell_bytes).sum();
        let areas = MIN_AREA..=MAX_AREA.min(SHARED_BYTES / cell_bytes);
        let suits = |side: &Side, length: usize| {
            let longest = size(self.nest, &side.axes).next_power_of_two();
            length == side.length || (SIDE..=longest).contains(&length)
        };
        [[x, 2 * y], [x / 2, y], [x / 2, 2 * y], [2 * x, y], [x, y / 2], [2 * x, y / 2]]
            .into_iter()
            .filter(|&[x, y]| areas.contains(&(x * y)) && suits(&self.x, x) && suits(&self.y, y))
            .map(Choice::Tile)
            // The cache can do a tile's job for narrow or small tensors.
            .chain([Choice::Untiled])
            .collect()
    }

    pub(super) fn with(mut self, choice: Option<Choice>) -> Self {
        if let Some(Choice::Tile(lengths)) = choice {
            [self.x.length, self.y.length] = lengths;
        }
        self
    }

    pub(super) fn generate(&self) -> Result<Kernel> {
        let Self { nest, x, y, .. } = self;
        let is_outer = |axis: &usize| !x.axes.contains(axis) && !y.axes.contains(axis);
        let outer: Vec<usize> = (0..nest.extents().len()).filter(is_outer).collect();
        let tiles = |side: &Side| size(nest, &side.axes).div_ceil(side.length);

        let mut writer = Writer::new(nest, size(nest, &outer) * tiles(x) * tiles(y));
        writer.line("Index tile = block;");
        for side @ Side { name, length, .. } in [x, y] {
            let tiles = writer.divisor(&format!("{name}_tiles"), tiles(side));
            emit!(writer, "const Index {name}_start = peel(tile, {tiles}) * {length};");
            writer.size(&format!("{name}_size"), size(nest, &side.axes));
        }
        writer.split("tile", &outer, Lanes::SINGLE);
        self.stage(&mut writer);
        writer.line("__syncthreads();");

        let copies =
            unroll_limit(nest.program()).min(MAX_UNROLLED_POINTS).div_ceil(self.pack_width);
        emit!(writer, "#pragma unroll {copies}");
        let lanes = self.lanes_along(x);
        let column = if lanes.width > 1 { "(x + lane)" } else { "x" };
        let known: KnownValues =
            self.staged.iter().map(|load| (load.value, self.cell(load, column, "y"))).collect();
        let targets = Targets::storing(nest.program().stores().iter().copied());
        writer.block(&format!("for (int turn = 0; turn < {}; ++turn)", self.turns()), |writer| {
            self.within_pack(writer, x, y, |writer| writer.evaluate(lanes, &known, &targets));
        });
        let why = format!(
            "transposing kernel, {}x{} tiles in shared memory, {}",
            x.length,
            y.length,
            lanes.describe()
        );
        writer.finish(why, THREADS, 1)
    }

    fn turns(&self) -> usize {
        self.x.length * self.y.length / (THREADS * self.pack_width)
    }

    /// Fills the tiles. Fetching everything before storing any of it keeps all the loads in flight.
    fn stage(&self, writer: &mut Writer) {
        let (turns, width) = (self.turns(), self.pack_width);
        for load in &self.staged {
            let kind = element_type(load.dtype);
            let cell = if load.dtype.size() < BANK_BYTES { "u32" } else { kind };
            let BankPadding { period, padding } = self.padding(load);
            let cells = self.x.length * self.y.length / period * (period + padding);
            emit!(writer, "__shared__ {cell} tile{}[{cells}];", load.value);
            emit!(writer, "Pack<{kind}, {width}> fetched{}[{turns}] = {{}};", load.value);
        }
        let fetched = |load: &Staged| format!("fetched{}[turn]", load.value);
        let packs = self.staged.iter().map(|load| (fetched(load), load.input)).collect();
        let (fast, slow) = (&self.y, &self.x);
        writer.unrolled("turn", turns, |writer| {
            self.within_pack(writer, fast, slow, |writer| {
                writer.fetch(self.lanes_along(fast), packs)
            });
        });
        writer.unrolled("turn", turns, |writer| {
            self.place_thread(writer, fast, slow);
            writer.unrolled("lane", width, |writer| {
                for load in &self.staged {
                    emit!(
                        writer,
                        "{} = {}.at[lane];",
                        self.cell(load, "x", "y + lane"),
                        fetched(load)
                    );
                }
            });
        });
    }

    /// Defines `x` and `y` for this turn, with neighbouring threads neighbours along `fast`.
    fn place_thread(&self, writer: &mut Writer, fast: &Side, slow: &Side) {
        // A run of packs spans the banks just once; the warp's next run starts one bank on.
        let width = self.pack_width;
        let run = if width > 1 { SIDE } else { fast.length.min(THREADS) };
        let (threads, runs) = (run / width, fast.length / run);
        emit!(
            writer,
            "const u32 {} = threadIdx.x % {threads} * {width} + turn % {runs} * {run};",
            fast.name
        );
        emit!(
            writer,
            "const u32 {} = threadIdx.x / {threads} + turn / {runs} * {};",
            slow.name,
            THREADS / threads
        );
    }

    fn lanes_along(&self, side: &Side) -> Lanes {
        Lanes::exact(side.axes[side.axes.len() - 1], self.pack_width)
    }

    /// Appends `body` for the thread's pack along `fast`, if that exists.
    fn within_pack(
        &self,
        writer: &mut Writer,
        fast: &Side,
        slow: &Side,
        body: impl FnOnce(&mut Writer),
    ) {
        let lanes = self.lanes_along(fast);
        self.place_thread(writer, fast, slow);
        writer.block("if (x_start + x < a.x_size && y_start + y < a.y_size)", |writer| {
            let pack = format!("({0}_start + {0}) / {1}", fast.name, lanes.width);
            writer.split(&pack, &fast.axes, lanes);
            writer.split(&format!("{0}_start + {0}", slow.name), &slow.axes, Lanes::SINGLE);
            body(writer);
        });
    }

    /// Puts the cells that are served together in different banks, both in the order of writing and in
    /// that of reading.
    fn padding(&self, load: &Staged) -> BankPadding {
        let together = BANK_ROW_BYTES / load.cell_bytes();
        BankPadding {
            period: self.y.length.max(together),
            padding: (together / self.x.length).max(1),
        }
    }

    fn cell(&self, load: &Staged, x: &str, y: &str) -> String {
        let (BankPadding { period, padding }, height) = (self.padding(load), self.y.length);
        format!("tile{}[{x} * {height} + {y} + {x} / {} * {padding}]", load.value, period / height)
    }
}

/// After each `period` cells of a tile, `padding` cells are skipped.
struct BankPadding {
    period: usize,
    padding: usize,
}

/// The fastest axes of each of two memory orders, with none in both. Each is outermost first.
fn groups(nest: &Nest, mut orders: [Vec<usize>; 2]) -> [Vec<usize>; 2] {
    let mut groups = [Vec::new(), Vec::new()];
    while orders.iter().any(|order| !order.is_empty()) {
        for side in 0..2 {
            match orders[side].pop() {
                _ if size(nest, &groups[side]) >= SIDE => orders[side].clear(),
                // A short axis of the other group lies within the tile, so the run goes past it.
                Some(axis) if !groups[1 - side].contains(&axis) => groups[side].insert(0, axis),
                Some(axis) if nest.extents()[axis] >= SIDE => orders[side].clear(),
                _ => {}
            }
        }
    }
    groups
}

/// Gives each group further axes, the fastest first, while its last tile would leave many threads
/// idle. A narrow group takes no more, since it gets a narrow tile.
fn widen(nest: &Nest, groups: &mut [Vec<usize>; 2], orders: &[Vec<usize>; 2]) {
    for (side, order) in orders.iter().enumerate() {
        for &axis in order.iter().rev() {
            let points = size(nest, &groups[side]);
            let is_free = groups.iter().all(|group| !group.contains(&axis));
            if is_free && points > SIDE / 2 && wastes_much(points, 2 * SIDE) {
                groups[side].insert(0, axis);
            }
        }
    }
}
