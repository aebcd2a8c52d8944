//! Blocks of the output as matrices with contiguous rows, and their products as strides.

use std::collections::HashMap;
use std::ops::Range;

use cutensor_core::sparse::{Axes, Sum, Table};
use cutensor_core::{DType, OperationDescriptor, Scalar, UnaryOp};

use super::super::kernels::Kernels;
use super::dense::{CALL_CYCLES, PLANNING_CYCLES};
use crate::Isa;

/// What it takes to start on a matrix, and on each of its products.
const START_CYCLES: f64 = 60.0;
const BYTES_PER_CYCLE: f64 = 16.0;

/// How often a plan is taken to run. An eigensolver applies each about this many times.
const LIKELY_RUNS: f64 = 8.0;

/// The right factor is read again for each tile of rows, and is not packed. Beyond this many bytes it
/// would leave the second-level cache, and beyond this many tiles that matters.
const MOST_RIGHT_BYTES: usize = 384 << 10;
const FEW_ROW_TILES: usize = 4;

/// With this many columns, a copy of the left factor in aligned vectors repays itself.
const PACKED_COLUMNS: usize = 96;

/// The sums that the grouped kernels take. Offsets and strides are in bytes.
#[derive(Debug)]
pub(super) struct Matrices {
    pub kernels: &'static Kernels,
    pub dtype: DType,
    pub factors: usize,
    pub conjugates: [bool; 2],
    pub sums: Vec<Matrix>,
    pub products: Vec<Product>,
    /// The axes that loops walk: those of each matrix, and then the summed ones of each of its products.
    pub loops: Vec<Loop>,
    /// The first is one.
    pub coefficients: Vec<Scalar>,
}

/// One block of the output.
#[derive(Debug)]
pub(super) struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub output: isize,
    pub output_column: isize,
    /// C's block, which has the output's strides, and its coefficient.
    pub addend: Option<(isize, usize)>,
    /// The factor that has the rows.
    pub left: usize,
    pub is_packed: bool,
    /// The other axes of the block, with the output's stride first in each.
    pub loops: Range<usize>,
    pub products: Range<usize>,
    pub cycles: f64,
}

/// Pairs are the left factor's and the right's.
#[derive(Debug)]
pub(super) struct Product {
    pub offsets: [isize; 2],
    pub depth: usize,
    pub steps: [isize; 2],
    pub left_row: isize,
    /// The right factor's; or the left's, if there is no other.
    pub column: isize,
    /// The matrix's loops, and then its own.
    pub loops: Range<usize>,
    pub coefficient: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Loop {
    pub extent: usize,
    pub strides: [isize; 2],
}

const NO_LOOP: Loop = Loop { extent: 1, strides: [0; 2] };

/// The extent and the stride in bytes of each label, for each block of a factor.
struct Spread {
    labels: usize,
    axes: Vec<(usize, isize)>,
    offsets: Vec<isize>,
    has: Vec<bool>,
}

impl Spread {
    /// A factor that is not there has one block, with no axes.
    fn new(factor: Option<&Axes>, labels: usize, size: isize) -> Self {
        let Some(factor) = factor else {
            return Self {
                labels,
                axes: vec![(1, 0); labels],
                offsets: vec![0],
                has: vec![false; labels],
            };
        };
        let (blocks, mut axes) =
            (0..factor.block_count(), Vec::with_capacity(factor.block_count() * labels));
        // Only an empty block can be out of reach.
        for block in blocks.clone() {
            axes.extend(
                factor.along(block, 0..labels).map(|(extent, it)| (extent, it.wrapping_mul(size))),
            );
        }
        let offsets = blocks.map(|block| factor.offset(block).wrapping_mul(size)).collect();
        Self { labels, axes, offsets, has: (0..labels).map(|label| factor.has(label)).collect() }
    }

    fn of(&self, block: usize) -> &[(usize, isize)] {
        &self.axes[block * self.labels..][..self.labels]
    }
}

/// Labels of the output that are walked as one, by the strides of the innermost.
#[derive(Clone, Copy)]
struct Kept {
    label: usize,
    extent: usize,
    stride: isize,
}

/// What all sums of a table share.
struct Context<'a> {
    table: &'a Table,
    factors: [Spread; 2],
    blocks: Vec<Axes<'a>>,
    output: Axes<'a>,
    addend: Option<Axes<'a>>,
    has_coefficients: bool,
    /// Room for the axes of the sum at hand.
    kept: Vec<Kept>,
    /// The cycles that these kernels have wasted on each shape.
    waste: HashMap<[usize; 4], f64>,
}

impl Matrices {
    /// There are none unless every tensor has the type of some kernels.
    pub fn new(operation: &OperationDescriptor, table: &Table, isa: Isa) -> Option<Self> {
        let (dtype, inputs) = (operation.arithmetic_type(), operation.inputs());
        let kernels = match dtype {
            // Wrapping sums and products do not depend on the sign.
            DType::I32 => Kernels::get(isa, DType::U32),
            DType::I64 => Kernels::get(isa, DType::U64),
            _ => Kernels::get(isa, dtype),
        }?;
        let factors = table.operands().factors().len();
        let is_conjugated = |input: usize| {
            dtype.is_complex()
                && inputs.get(input).is_some_and(|it| it.unary() == UnaryOp::Conjugate)
        };
        let mut tensors = inputs.iter().map(|input| input.tensor()).chain([operation.output()]);
        (tensors.all(|tensor| tensor.dtype() == dtype) && !is_conjugated(factors)).then(|| Self {
            kernels,
            dtype,
            factors,
            conjugates: [0, 1].map(is_conjugated),
            sums: Vec::with_capacity(table.sums().len()),
            products: Vec::with_capacity(table.products().len()),
            loops: vec![],
            coefficients: vec![Scalar::ONE],
        })
    }

    /// Takes the sums that suit the kernels, and returns the others.
    pub fn add_all<'a>(&mut self, table: &'a Table) -> Vec<&'a Sum> {
        let (factors, operands) = (table.factors(), table.operands());
        let spread =
            |it| Spread::new(factors.get(it), table.summed().end, self.kernels.size as isize);
        let mut context = Context {
            table,
            factors: [0, 1].map(spread),
            blocks: table.factors(),
            output: table.output(),
            addend: table.addend(),
            has_coefficients: operands
                .factors()
                .iter()
                .chain([operands.output()])
                .any(|it| it.has_coefficients()),
            kept: vec![],
            waste: HashMap::new(),
        };
        let is_left_over = |sum: &&Sum| {
            let before = (self.products.len(), self.loops.len());
            let Some(matrix) = self.matrix(&mut context, sum) else {
                self.products.truncate(before.0);
                self.loops.truncate(before.1);
                return true;
            };
            self.sums.push(matrix);
            false
        };
        table.sums().iter().filter(is_left_over).collect()
    }

    fn matrix(&mut self, context: &mut Context, sum: &Sum) -> Option<Matrix> {
        let (size, table) = (self.kernels.size as isize, context.table);
        let addend = match context.addend.as_ref().zip(sum.addend) {
            Some((c, block))
                if c.along(block, table.kept())
                    .eq(context.output.along(sum.block, table.kept())) =>
            {
                Some((c.offset(block) * size, self.coefficient(c.operand.coefficient(block))))
            }
            Some(_) => return None,
            None => None,
        };
        context.merge_kept(sum, size);
        let (left, rows, columns) = context.choose_axes(size, self.factors);
        let Context { factors, kept, .. } = &*context;
        let (sides, first_loop) = ([left, 1 - left], self.loops.len());
        self.loops
            .extend(kept.iter().map(|it| Loop { extent: it.extent, strides: [it.stride, 0] }));
        let (loops, first_product) = (first_loop..self.loops.len(), self.products.len());

        let (mut starts, mut depths, mut longest, mut is_strided) = (0.0, 0.0, 0, false);
        for &blocks in &table.products()[sum.products.clone()] {
            let axes = sides.map(|side| factors[side].of(blocks[side]));
            let (first_loop, stride) = (self.loops.len(), |side: usize, axis: Option<Kept>| {
                axis.map_or(0, |it| axes[side][it.label].1)
            });
            self.loops.extend(
                kept.iter()
                    .map(|it| Loop { extent: it.extent, strides: axes.map(|own| own[it.label].1) }),
            );
            let left_row = if rows.is_some() { stride(0, rows) } else { size };
            let (depth, rounds) =
                self.add_depths(axes, table.summed(), (left_row != size).then_some(size));
            let coefficient = match context.has_coefficients {
                true => self.coefficient(table.coefficient(sum, blocks, self.dtype)),
                false => 0,
            };
            self.products.push(Product {
                offsets: sides.map(|side| factors[side].offsets[blocks[side]]),
                depth: depth.extent,
                steps: depth.strides,
                left_row,
                column: stride(self.factors - 1, columns),
                loops: first_loop..self.loops.len(),
                coefficient,
            });
            (starts, depths) = (starts + rounds, depths + rounds * depth.extent as f64);
            (longest, is_strided) = (longest.max(depth.extent), is_strided || left_row != size);
        }
        if context.has_coefficients {
            // Products with one coefficient are summed before it is applied.
            self.products[first_product..].sort_by_key(|product| product.coefficient);
        }

        let [row_count, column_count] = [rows, columns].map(|axis| axis.map_or(1, |it| it.extent));
        let matrix = Matrix {
            rows: row_count,
            columns: column_count,
            output: context.output.offset(sum.block) * size,
            output_column: columns.map_or(0, |it| it.stride),
            addend,
            left,
            is_packed: self.factors == 2 && (is_strided || column_count >= PACKED_COLUMNS),
            loops,
            products: first_product..self.products.len(),
            cycles: 0.0,
        };
        let repeats: f64 = kept.iter().map(|it| it.extent as f64).product();
        let cycles = repeats * self.cycles(&matrix, starts, depths, is_strided);
        // A dense plan runs in about twice the least time. It is made once a shape has wasted what that takes.
        let waste = cycles
            - 2.0 * self.least_cycles(context, sum)
            - CALL_CYCLES * sum.products.len().max(1) as f64;
        let is_slow = waste > 0.0 && {
            let wasted = context
                .waste
                .entry([row_count, column_count, longest, repeats as usize])
                .or_default();
            *wasted += waste / sum.products.len().max(1) as f64;
            *wasted * LIKELY_RUNS > PLANNING_CYCLES
        };
        let right_bytes = column_count.saturating_mul(longest).saturating_mul(size as usize);
        let is_large =
            right_bytes > MOST_RIGHT_BYTES && row_count > FEW_ROW_TILES * self.kernels.rows();
        (!is_slow && !is_large).then_some(Matrix { cycles, ..matrix })
    }

    /// Adds the summed axes of a product as loops, but for the one that the kernel walks. That is the
    /// longest, or the left factor's with the `preferred` stride. Returns it, and the turns of the loops.
    fn add_depths(
        &mut self,
        axes: [&[(usize, isize)]; 2],
        labels: Range<usize>,
        preferred: Option<isize>,
    ) -> (Loop, f64) {
        let first = self.loops.len();
        for label in labels.rev() {
            let next = Loop {
                extent: axes[0][label].0.max(axes[1][label].0),
                strides: axes.map(|it| it[label].1),
            };
            let follows = |inner: &Loop, outer: &Loop| {
                inner.strides.map(|it| it.checked_mul(inner.extent as isize))
                    == outer.strides.map(Some)
            };
            match self.loops[first..]
                .last_mut()
                .map(|last| (last.extent.checked_mul(next.extent), last))
            {
                _ if next.extent == 1 => {}
                Some((Some(extent), last)) if follows(last, &next) => last.extent = extent,
                Some((Some(extent), last)) if follows(&next, last) => {
                    *last = Loop { extent, ..next }
                }
                _ => self.loops.push(next),
            }
        }
        let merit =
            |&at: &usize| (Some(self.loops[at].strides[0]) == preferred, self.loops[at].extent);
        let depth =
            (first..self.loops.len()).max_by_key(merit).map_or(NO_LOOP, |at| self.loops.remove(at));
        (depth, self.loops[first..].iter().map(|it| it.extent as f64).product())
    }

    /// Roughly how long one turn of a matrix's loops takes. Its products have `starts` terms, of `depths`
    /// in all.
    fn cycles(&self, matrix: &Matrix, starts: f64, depths: f64, is_strided: bool) -> f64 {
        let Kernels { lanes, width, size, .. } = *self.kernels;
        let (rows, columns, vectors) =
            (matrix.rows as f64, matrix.columns as f64, matrix.rows.div_ceil(lanes) as f64);
        if self.factors == 1 {
            let column = 4.0 * vectors + if is_strided { rows } else { 0.0 };
            return START_CYCLES + depths * (START_CYCLES / 4.0 + columns * column);
        }
        // A tile of few sums waits for each multiplication.
        let arithmetic = (vectors * columns * width as f64 / 2.0).max(4.0) * depths;
        let moved = (rows * columns + (rows + columns) * depths) * size as f64 / BYTES_PER_CYCLE;
        START_CYCLES * (1.0 + starts) + arithmetic.max(moved)
    }

    /// How long `sum` would take in full vectors, with each block moved once and nothing to start.
    fn least_cycles(&self, context: &Context, sum: &Sum) -> f64 {
        let Kernels { lanes, width, size, .. } = *self.kernels;
        let read = context.table.products()[sum.products.clone()]
            .iter()
            .flat_map(|it| context.blocks.iter().zip(it));
        let elements = read.map(|(factor, &block)| factor.size(block) as f64).sum::<f64>()
            + context.table.output_size(sum) as f64;
        (sum.flops / 4.0 * width as f64 / lanes as f64)
            .max(elements * size as f64 / BYTES_PER_CYCLE / 2.0)
    }

    /// The position of `value` among the coefficients. Signs, the usual ones, are found again.
    fn coefficient(&mut self, value: Scalar) -> usize {
        const SEARCHED: usize = 8;
        let same = |known: &Scalar| known.to_bits(self.dtype) == value.to_bits(self.dtype);
        self.coefficients.iter().take(SEARCHED).position(same).unwrap_or_else(|| {
            self.coefficients.push(value);
            self.coefficients.len() - 1
        })
    }
}

impl Context<'_> {
    /// Lists the block's axes from the innermost, as few as all its products allow.
    fn merge_kept(&mut self, sum: &Sum, size: isize) {
        let Self { table, factors, output, kept, .. } = self;
        let axes = output
            .along(sum.block, table.kept())
            .enumerate()
            .filter(|(_, (extent, _))| *extent > 1);
        kept.clear();
        kept.extend(axes.map(|(label, (extent, stride))| Kept {
            label,
            extent,
            stride: stride * size,
        }));
        kept.reverse();
        kept.sort_by_key(|axis| axis.stride.unsigned_abs());
        kept.dedup_by(|outer, inner| {
            let follows = |inner_stride: isize, stride| {
                inner_stride.checked_mul(inner.extent as isize) == Some(stride)
            };
            let is_one_axis = follows(inner.stride, outer.stride)
                && factors.iter().all(|it| it.has[inner.label] == it.has[outer.label])
                && table.products()[sum.products.clone()].iter().all(|blocks| {
                    let mut axes = factors.iter().zip(blocks).map(|(it, &block)| it.of(block));
                    axes.all(|axes| follows(axes[inner.label].1, axes[outer.label].1))
                });
            inner.extent *= if is_one_axis { outer.extent } else { 1 };
            is_one_axis
        });
    }

    /// Takes the rows and the columns from the kept axes, and says which factor is the left.
    fn choose_axes(
        &mut self,
        size: isize,
        factor_count: usize,
    ) -> (usize, Option<Kept>, Option<Kept>) {
        let Self { factors, kept, .. } = self;
        let lacks = |factor: usize, axis: &Kept| !factors[factor].has[axis.label];
        let longest = |kept: &[Kept], suits: &dyn Fn(&Kept) -> bool| {
            (0..kept.len()).filter(|&at| suits(&kept[at])).max_by_key(|&at| kept[at].extent)
        };
        let has_rows =
            kept.first().is_some_and(|it| it.stride == size && (lacks(0, it) || lacks(1, it)));
        let rows = has_rows.then(|| kept.remove(0));
        let left = match rows {
            Some(rows) => usize::from(!lacks(1, &rows)),
            None => usize::from(
                factor_count == 2
                    && longest(kept, &|it| lacks(0, it) || lacks(1, it))
                        .is_some_and(|at| lacks(1, &kept[at])),
            ),
        };
        let columns =
            longest(kept, &|it| factor_count == 1 || lacks(left, it)).map(|at| kept.remove(at));
        (left, rows, columns)
    }
}
