//! One worker's scratch memory: offset tables for the current blocks, and room for packed ones.

use crate::contraction::axes::{ADDEND, Axis, Block, LEFT, OUTPUT, RIGHT};
use crate::contraction::conversion::Buffers;
use crate::contraction::kernels::{Kernels, Segment, Slot};
use crate::contraction::problem::Problem;
use crate::simd::CACHE_LINE;

use super::strategy::{Left, Right, Strategy};

/// The rows of one tile.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Panel {
    pub first_vector: usize,
    pub vectors: usize,
    /// The start and the end of its segments of the output.
    pub segments: [usize; 2],
}

/// How a block's rows lie in vectors: `count` spans, each padded to a whole number of them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spans {
    pub count: usize,
    pub len: usize,
    pub padded: usize,
}

impl Spans {
    pub fn of(problem: &Problem, strategy: &Strategy, block: &Block) -> Self {
        let count = match strategy.left {
            Left::TransposedFromRows => problem.rows.extent_of(block, problem.rows.axes.len() - 1),
            _ => 1,
        };
        let len = block.len / count;
        Self { count, len, padded: len.next_multiple_of(problem.kernels.lanes) }
    }

    /// The rows, with their padding.
    pub fn total(&self) -> usize {
        self.count * self.padded
    }
}

/// How many entries or bytes each part of a worker's scratch memory has.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    rows: usize,
    vectors: usize,
    columns: usize,
    depth: usize,
    has_addend_tables: bool,
    pub lines: [usize; 2],
    converted_bytes: [usize; 2],
    packed_bytes: [usize; 2],
    /// Between the packed columns of the right factor, or its packed panels.
    pub right_pitch: usize,
    /// Of the staged sums of one block.
    pub sums_bytes: usize,
    sums_blocks: usize,
    has_tiers: bool,
    buffer_len: usize,
}

/// A worker's scratch memory, in its parts. Offsets are in bytes from a block's first element.
#[derive(Debug)]
pub(super) struct Scratch<'a> {
    /// For each tensor, the offsets of the rows with their padding, or of the columns.
    pub rows: [&'a mut [isize]; 4],
    pub columns: [&'a mut [isize]; 4],
    pub depths: [&'a mut [isize]; 2],
    /// Where kernels find each column of the right factor, once it is packed.
    pub packed_columns: &'a mut [isize],
    pub left_segments: &'a mut [Segment],
    pub output_segments: &'a mut [Segment],
    pub slots: &'a mut [Slot],
    pub panels: &'a mut [Panel],
    pub lines: [&'a mut [isize]; 2],
    pub converted: [*mut u8; 2],
    pub packed: [*mut u8; 2],
    pub sums: *mut u8,
    /// The upper tier of the sums, laid out alike.
    pub totals: *mut u8,
    pub buffers: Buffers,
    pub spans: Spans,
    pub panel_count: usize,
    /// The shapes that the tables of the rows, the columns and the depth are for.
    shapes: [Option<u64>; 3],
}

/// Hands out consecutive, line-aligned parts of memory.
struct Carver {
    start: *mut u8,
    used: usize,
}

impl Carver {
    fn bytes(&mut self, bytes: usize) -> *mut u8 {
        let part = self.start.wrapping_add(self.used);
        self.used += bytes.next_multiple_of(CACHE_LINE);
        part
    }

    /// A table, which is empty if there is no memory because the parts are only being measured.
    unsafe fn table<'a, T>(&mut self, len: usize) -> &'a mut [T] {
        let part = self.bytes(len * size_of::<T>()).cast();
        if self.start.is_null() {
            return &mut [];
        }
        // SAFETY: the terms of `Scratch::new`. Every table's entries are plain integers.
        unsafe { std::slice::from_raw_parts_mut(part, len) }
    }
}

impl Layout {
    pub fn new(
        problem: &Problem,
        strategy: &Strategy,
        lines: [usize; 2],
        buffer_len: usize,
    ) -> Self {
        let kernels = problem.kernels;
        let rows = Spans::of(problem, strategy, &problem.rows.block(0)).total();
        let (columns, depth) = (problem.columns.block_len(), problem.depth.block_len());
        let vectors = rows / kernels.lanes;
        // An odd number of lines between columns keeps them in different sets of the cache.
        let odd_lines = |bytes: usize| (bytes.div_ceil(CACHE_LINE) | 1) * CACHE_LINE;
        let (right_pitch, right_parts) = match strategy.right {
            Right::InPlace(_) => (0, 0),
            Right::Columns => (odd_lines(depth * kernels.size), columns),
            Right::Interleaved => (
                odd_lines(depth * kernels.columns() * kernels.size),
                columns.div_ceil(kernels.columns()),
            ),
        };
        let left_bytes = match strategy.left {
            Left::InPlace(_) => 0,
            _ => rows * depth * kernels.size + vectors * CACHE_LINE,
        };
        let converts = problem.conversions.iter().any(|conversion| !conversion.is_identity());
        let units = problem.batch.blocks() * problem.rows.blocks() * problem.columns.blocks();
        let matrices = problem.batch.block_len();
        Self {
            rows,
            vectors,
            columns,
            depth,
            has_addend_tables: strategy.is_staged && problem.has_addend,
            lines,
            converted_bytes: [LEFT, RIGHT].map(|factor| {
                let is_converted = !problem.conversions[factor].is_identity();
                usize::from(is_converted) * strategy.windows[factor].len() * kernels.size
            }),
            packed_bytes: [left_bytes, right_pitch * right_parts],
            right_pitch,
            sums_bytes: match matrices {
                1 => rows * columns * kernels.size,
                _ => odd_lines(rows * columns * kernels.size),
            },
            sums_blocks: match strategy.is_staged {
                true if matrices > 1 => matrices,
                true if strategy.splits_depth => units,
                true if problem.depth.blocks() > 1 => strategy.sweep,
                is_staged => usize::from(is_staged),
            },
            has_tiers: strategy.tier_blocks.is_some(),
            buffer_len: match converts || strategy.is_staged {
                true => buffer_len.min(rows.max(depth) * columns.max(depth)).max(rows),
                false => 0,
            },
        }
    }

    pub fn bytes(&self) -> usize {
        let mut carver = Carver { start: std::ptr::null_mut(), used: 0 };
        // SAFETY: with no memory, no table is made.
        unsafe { self.carve(&mut carver) };
        carver.used
    }

    unsafe fn carve<'a>(&self, carver: &mut Carver) -> Scratch<'a> {
        let addend = |len: usize| if self.has_addend_tables { len } else { 0 };
        // SAFETY: the caller's terms.
        unsafe {
            Scratch {
                rows: [self.rows, 0, addend(self.rows), self.rows].map(|len| carver.table(len)),
                columns: [0, self.columns, addend(self.columns), self.columns]
                    .map(|len| carver.table(len)),
                depths: [self.depth; 2].map(|len| carver.table(len)),
                packed_columns: carver.table(self.columns),
                left_segments: carver.table(self.rows),
                output_segments: carver.table(self.rows),
                slots: carver.table(self.vectors),
                panels: carver.table(self.vectors),
                lines: self.lines.map(|len| carver.table(len)),
                converted: self.converted_bytes.map(|bytes| carver.bytes(bytes)),
                packed: self.packed_bytes.map(|bytes| carver.bytes(bytes)),
                sums: carver.bytes(self.sums_blocks * self.sums_bytes),
                totals: carver
                    .bytes(usize::from(self.has_tiers) * self.sums_blocks * self.sums_bytes),
                buffers: Buffers::new(
                    carver.bytes(Buffers::bytes(self.buffer_len)),
                    self.buffer_len,
                ),
                spans: Spans::default(),
                panel_count: 0,
                shapes: [None; 3],
            }
        }
    }
}

impl Scratch<'_> {
    /// # Safety
    ///
    /// `address` has [`Layout::bytes`] initialised bytes, is aligned to a cache line, and is not
    /// used otherwise while the result lives.
    pub unsafe fn new(layout: &Layout, address: usize) -> Self {
        let start = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: the caller's terms.
        unsafe { layout.carve(&mut Carver { start, used: 0 }) }
    }

    fn is_new_shape(&mut self, group: usize, block: &Block) -> bool {
        self.shapes[group].replace(block.shape) != Some(block.shape)
    }

    /// Makes the tables of the rows those of `block`.
    pub fn describe_rows(&mut self, problem: &Problem, strategy: &Strategy, block: &Block) {
        if !self.is_new_shape(0, block) {
            return;
        }
        let (kernels, spans) = (problem.kernels, Spans::of(problem, strategy, block));
        self.spans = spans;
        for (tensor, table) in
            self.rows.iter_mut().enumerate().filter(|(_, table)| !table.is_empty())
        {
            problem.rows.fill(block, &|axis| stride(axis, tensor), table);
            for span in (0..spans.count).rev() {
                let start = span * spans.padded;
                table.copy_within(span * spans.len..(span + 1) * spans.len, start);
                let last = table[start + spans.len - 1];
                table[start + spans.len..start + spans.padded].fill(last);
            }
        }
        if strategy.left == Left::Copied {
            split_into_segments(kernels, spans, self.rows[LEFT], self.left_segments);
        }
        if !strategy.is_staged {
            split_into_segments(kernels, spans, self.rows[OUTPUT], self.output_segments);
        }

        let (mut first_vector, mut segment, mut start) = (0, 0, 0);
        self.panel_count = 0;
        for vectors in kernels.heights(spans.total() / kernels.lanes) {
            let first_segment = segment;
            let step = vectors * kernels.vector_bytes();
            for vector in 0..vectors {
                let start = start + vector * kernels.vector_bytes();
                self.slots[first_vector + vector] = Slot { start, step };
                while !strategy.is_staged && !self.output_segments[segment].is_last() {
                    segment += 1;
                }
                segment += 1;
            }
            self.panels[self.panel_count] =
                Panel { first_vector, vectors, segments: [first_segment, segment] };
            self.panel_count += 1;
            first_vector += vectors;
            // The spare line keeps panels that are written together in different sets of the cache.
            start += step * problem.depth.block_len() + CACHE_LINE;
        }
    }

    /// Makes the tables of the columns those of `block`.
    pub fn describe_columns(
        &mut self,
        problem: &Problem,
        right: Right,
        pitch: usize,
        block: &Block,
    ) {
        if !self.is_new_shape(1, block) {
            return;
        }
        for (tensor, table) in
            self.columns.iter_mut().enumerate().filter(|(_, table)| !table.is_empty())
        {
            problem.columns.fill(block, &|axis| stride(axis, tensor), table);
        }
        let width = match right {
            Right::InPlace(_) => return,
            Right::Columns => 1,
            Right::Interleaved => problem.kernels.columns(),
        };
        for (part, offsets) in self.packed_columns[..block.len].chunks_mut(width).enumerate() {
            for (column, offset) in offsets.iter_mut().enumerate() {
                *offset = (part * pitch + column * problem.kernels.size) as isize;
            }
        }
    }

    /// Makes the tables of the depth those of `block`.
    pub fn describe_depth(&mut self, problem: &Problem, block: &Block) {
        if self.is_new_shape(2, block) {
            for (factor, table) in self.depths.iter_mut().enumerate() {
                problem.depth.fill(block, &|axis| axis.viewed[factor], table);
            }
        }
    }
}

fn stride(axis: &Axis, tensor: usize) -> isize {
    match tensor {
        ADDEND | OUTPUT => axis.strides[tensor],
        factor => axis.viewed[factor],
    }
}

/// Lists, vector by vector, the runs of lanes that are contiguous by `offsets`.
fn split_into_segments(kernels: &Kernels, spans: Spans, offsets: &[isize], table: &mut [Segment]) {
    let (size, mut count) = (kernels.size as isize, 0);
    for span in offsets[..spans.total()].chunks(spans.padded) {
        for lanes in span[..spans.len].chunks(kernels.lanes) {
            let mut first = 0;
            for run in lanes.chunk_by(|&before, &after| after - before == size) {
                let (offset, mask) =
                    (run[0] - first as isize * size, kernels.mask(first, run.len()));
                first += run.len();
                table[count] = Segment::new(offset, mask, first == lanes.len());
                count += 1;
            }
        }
    }
}
