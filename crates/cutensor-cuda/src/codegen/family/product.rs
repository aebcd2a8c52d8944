//! A product whose factors are each a function of one element, so that tiles of them can be staged.

use cutensor_core::DType;
use cutensor_core::nest::{self, AxisRole, Nest};
use cutensor_core::program::{Instruction, Value};

use super::BANK_BYTES;
use crate::codegen::axes::{memory_order, size};
use crate::codegen::evaluate::Targets;
use crate::codegen::lanes::Lanes;
use crate::codegen::writer::{KnownValues, Writer};

/// The longest side of a tiny matrix, and the smallest batch that counts as large.
const TINY_SIDE: usize = 16;
const LARGE_BATCH: usize = 256;

/// One side of the product: a function of one input's element.
pub(super) struct Factor<'a> {
    pub input: usize,
    pub strides: &'a [isize],
    load: Value,
    value: Value,
    /// The kept axes that only this factor moves along, in the nest's order.
    pub free_axes: Vec<usize>,
}

/// A [`nest::Product`] of two such factors, with its axes in the order that kernels take them.
pub(in crate::codegen) struct Product<'a> {
    pub(super) nest: &'a Nest,
    /// The second has the fastest free axis of the output.
    pub(super) factors: [Factor<'a>; 2],
    /// The other kept axes.
    pub(super) batch_axes: Vec<usize>,
    /// Outermost first, and ending with a factor's fastest axis if one is summed.
    pub(super) summed_axes: Vec<usize>,
    /// The `Reduce`.
    pub(super) sum: Value,
}

impl<'a> Factor<'a> {
    fn of(product: &nest::Product<'a>, side: usize) -> Option<Self> {
        let (nest, &[value]) = (product.nest, &product.factors[side].multiplicands[..]) else {
            return None;
        };
        let instructions = nest.program().instructions();
        let mut sources =
            nest.program().reached([value], |_| false).into_iter().filter(|&source| {
                instructions[source].input().is_some()
                    || matches!(instructions[source], Instruction::Counter(_))
            });
        let (Some(load), None) = (sources.next(), sources.next()) else { return None };
        let Instruction::Load(input) = instructions[load] else { return None };
        let free_axes = nest.axes(product.axes(AxisRole::Free(side))).collect();
        Some(Self { input, strides: &nest.inputs()[input].strides, load, value, free_axes })
    }

    /// Emits `destination = factor`, given the input's `element`.
    pub fn assign(&self, writer: &mut Writer, element: &str, destination: &str) {
        let statements = vec![format!("{destination} = v{};", self.value)];
        let targets = Targets { values: vec![self.value], statements, stores: vec![] };
        writer.evaluate(
            Lanes::SINGLE,
            &KnownValues::from([(self.load, element.to_owned())]),
            &targets,
        );
    }
}

impl<'a> Product<'a> {
    pub fn of(nest: &'a Nest) -> Option<Self> {
        let product = nest::Product::of(nest)
            .filter(|it| it.scales.is_empty() && it.conditions.is_empty())?;
        let mut factors = [Factor::of(&product, 0)?, Factor::of(&product, 1)?];
        factors.sort_by_key(|factor| (factor.free_axes.last().copied(), factor.value));
        let (batch_axes, sum) = (nest.axes(product.axes(AxisRole::Batch)).collect(), product.sum);
        let fastest = factors.each_ref().map(|factor| memory_order(factor.strides).pop());
        let mut summed_axes: Vec<usize> = (nest.kept_rank()..nest.extents().len()).collect();
        summed_axes.sort_by_key(|&axis| fastest.contains(&Some(axis)));
        Some(Self { nest, factors, batch_axes, summed_axes, sum })
    }

    /// The rows and columns of each result.
    pub(super) fn sides(&self) -> [usize; 2] {
        self.factors.each_ref().map(|factor| size(self.nest, &factor.free_axes))
    }

    pub fn is_tiny_batch(&self) -> bool {
        self.sides().into_iter().chain([self.nest.reduced_size()]).all(|side| side <= TINY_SIDE)
            && size(self.nest, &self.batch_axes) >= LARGE_BATCH
    }

    /// The type of factors in shared memory and of running sums. Narrow integers widen to a word,
    /// whose low bits wrap the same way.
    pub(super) fn cell_type(&self) -> DType {
        let dtype = self.nest.program().dtype(self.sum);
        if dtype.size() < BANK_BYTES { DType::U32 } else { dtype }
    }

    /// `x * y + total` on cells.
    pub(super) fn multiply_add(&self, x: &str, y: &str, total: &str) -> String {
        let is_logical = self.nest.program().dtype(self.sum) == DType::Bool;
        let dtype = if is_logical { DType::Bool } else { self.cell_type() };
        crate::codegen::expression::multiply_add(dtype, x, y, total)
    }

    /// Emits the rest of the program and its stores, given the sum.
    pub(super) fn epilogue(&self, writer: &mut Writer, lanes: Lanes, total: &str) {
        let targets = Targets::storing(self.nest.program().stores().iter().copied());
        writer.evaluate(lanes, &KnownValues::from([(self.sum, total.to_owned())]), &targets);
    }
}
