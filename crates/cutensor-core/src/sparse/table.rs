//! A grouped GEMM: the products of blocks, listed under the block of the output that they add to.

use std::ops::Range;
use std::sync::Arc;

use super::join::{self, Labels};
use super::{BlockSparseContraction, BlockSparseDescriptor, BlockSparseOperand};
use crate::{DType, Mode, OperandDescriptor, Result, Scalar, TensorDescriptor};

/// A block-sparse sum of products of one or two factors, as back ends take it.
///
/// Modes are numbered as *labels*: the output's first, in its order, and then those that are summed.
/// No operand repeats one. Every block that is named has elements, all within its tensor's buffer.
#[derive(Debug)]
pub struct Table {
    pub(super) operands: Arc<BlockSparseContraction>,
    labels: Vec<Mode>,
    sums: Vec<Sum>,
    products: Vec<[usize; 2]>,
}

/// What is added up in one block of the output.
#[derive(Clone, Debug)]
pub struct Sum {
    /// The block of the output.
    pub block: usize,
    /// The block of C, if it stores this one.
    pub addend: Option<usize>,
    /// Its part of [`Table::products`].
    pub products: Range<usize>,
    /// Its arithmetic operations.
    pub flops: f64,
}

/// The blocks of one operand, by label.
#[derive(Clone, Debug)]
pub struct Axes<'a> {
    /// The operand.
    pub operand: &'a BlockSparseOperand,
    tensor: &'a BlockSparseDescriptor,
    /// For each label, its axis; or one past any, if the operand lacks it.
    axes: Vec<usize>,
}

impl Axes<'_> {
    /// How many blocks there are, empty ones included.
    pub fn block_count(&self) -> usize {
        self.tensor.block_count()
    }

    /// Whether the operand has `label`.
    pub fn has(&self, label: usize) -> bool {
        self.axes[label] < self.tensor.rank()
    }

    /// Elements from the buffer's element at index zero to the block's.
    #[inline]
    pub fn offset(&self, block: usize) -> isize {
        self.tensor.offset(block)
    }

    /// The elements of a block.
    #[inline]
    pub fn size(&self, block: usize) -> usize {
        self.tensor.size(block)
    }

    /// The extent and stride of a block along each of `labels`: 1 and 0 where it does not vary.
    #[inline]
    pub fn along(
        &self,
        block: usize,
        labels: Range<usize>,
    ) -> impl Iterator<Item = (usize, isize)> {
        let (extents, strides) = (self.tensor.extents(block), self.tensor.strides(block));
        self.axes[labels].iter().map(move |&axis| match extents.get(axis) {
            Some(&extent) if extent > 1 => (extent, strides[axis]),
            _ => (1, 0),
        })
    }

    pub(super) fn dense(&self, block: usize) -> Result<OperandDescriptor> {
        let Self { tensor, operand, .. } = self;
        let layout =
            TensorDescriptor::strided(tensor.extents(block), tensor.strides(block), tensor.dtype());
        Ok(OperandDescriptor::new(layout?, operand.modes())?.with_unary(operand.unary()))
    }
}

impl Table {
    /// There are one or two factors, no operand repeats a mode, and dense ones have been cut.
    pub(super) fn new(operands: BlockSparseContraction) -> Result<Self> {
        let (factors, output) = (Vec::from_iter(operands.factors()), operands.output());
        let labels = Labels::new(output.modes(), &factors);
        let products = join::products(&factors, output, &labels)?;
        let addend = operands.addend().map(|c| (c.tensor(), labels.of(c.modes())));
        let sums = output.tensor().occupied().map(|block| {
            let place = output.tensor().coordinates(block);
            let addend = addend
                .as_ref()
                .and_then(|(c, axes)| c.keys().find(axes.iter().map(|&it| place[it])));
            Sum {
                block,
                addend,
                products: products.starts[block]..products.starts[block + 1],
                flops: 0.0,
            }
        });
        let mut sums: Vec<_> = sums.collect();
        let table = Self {
            operands: operands.into(),
            labels: labels.0,
            sums: vec![],
            products: products.items,
        };
        table.count_flops(&mut sums);
        Ok(Self { sums, ..table })
    }

    /// A product costs the product of its extents, doubled if a label is summed.
    fn count_flops(&self, sums: &mut [Sum]) {
        let (factors, summed) = (self.factors(), self.summed());
        // A label that both factors have counts for the first.
        let depths = |factor: usize| -> Vec<f64> {
            let is_own = |&(label, _): &(usize, _)| factor == 0 || !factors[0].has(label);
            let depth = |axes: &Axes, block| {
                let own = summed.clone().zip(axes.along(block, summed.clone())).filter(is_own);
                own.map(|(_, (extent, _))| extent as f64).product()
            };
            factors.get(factor).map_or(vec![1.0], |it| {
                (0..it.block_count()).map(|block| depth(it, block)).collect()
            })
        };
        let (left, right) = (depths(0), depths(1));
        let each = if summed.is_empty() { 1.0 } else { 2.0 };
        for sum in sums {
            let depth: f64 =
                self.products[sum.products.clone()].iter().map(|&[a, b]| left[a] * right[b]).sum();
            sum.flops = each * depth * self.output_size(sum) as f64;
        }
    }

    /// The tensors.
    pub fn operands(&self) -> &BlockSparseContraction {
        &self.operands
    }

    /// The labels of the output.
    pub fn kept(&self) -> Range<usize> {
        0..self.operands.output().modes().len()
    }

    /// The other labels.
    pub fn summed(&self) -> Range<usize> {
        self.kept().end..self.labels.len()
    }

    /// One for each block of the output that has elements. No two write the same element.
    pub fn sums(&self) -> &[Sum] {
        &self.sums
    }

    /// A block of each factor. With one factor, the second is 0.
    pub fn products(&self) -> &[[usize; 2]] {
        &self.products
    }

    fn axes<'a>(&self, operand: &'a BlockSparseOperand) -> Axes<'a> {
        let axis = |mode: &Mode| operand.modes().iter().take_while(|own| *own != mode).count();
        Axes { operand, tensor: operand.tensor(), axes: self.labels.iter().map(axis).collect() }
    }

    /// The one or two factors.
    pub fn factors(&self) -> Vec<Axes<'_>> {
        self.operands.factors().iter().map(|it| self.axes(it)).collect()
    }

    /// C.
    pub fn addend(&self) -> Option<Axes<'_>> {
        self.operands.addend().map(|it| self.axes(it))
    }

    /// The output.
    pub fn output(&self) -> Axes<'_> {
        self.axes(self.operands.output())
    }

    /// The product of the coefficients of the factors' `blocks` and of the output's, in `dtype`.
    #[inline]
    pub fn coefficient(&self, sum: &Sum, blocks: [usize; 2], dtype: DType) -> Scalar {
        let factors = self.operands.factors().iter().zip(blocks);
        let all = factors
            .chain([(self.operands.output(), sum.block)])
            .filter(|(it, _)| it.has_coefficients());
        all.fold(Scalar::ONE, |product, (it, block)| product.times(it.coefficient(block), dtype))
    }

    /// The elements of the block that `sum` writes.
    pub fn output_size(&self, sum: &Sum) -> usize {
        self.operands.output().tensor().size(sum.block)
    }

    /// The most terms in the sum for one element.
    pub fn longest_sum(&self) -> f64 {
        let terms = |sum: &Sum| sum.flops / self.output_size(sum) as f64;
        self.sums.iter().map(terms).fold(1.0, f64::max)
    }
}
