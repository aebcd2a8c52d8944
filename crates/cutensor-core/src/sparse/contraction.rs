//! The operands of a block-sparse sum of products, and the checks that span them.

use std::collections::HashMap;

use super::mistake::Mistake;
use super::order::Forest;
use super::{BlockSparseDescriptor, BlockSparseOperand, join};
use crate::extents::{ModeNames, numbered};
use crate::invalid::{Invalid, Role};
use crate::{DType, Mode, OperationDescriptor, Result, UnaryOp};

impl BlockSparseDescriptor {
    /// The packed tensor with axes `modes` that has exactly the blocks to which the product of `a`
    /// and `b` contributes, sorted by their coordinates. Its type holds both of theirs.
    ///
    /// # Errors
    /// If a mode's sections differ between the factors, one of `modes` is repeated or in neither,
    /// or more than [`MAX_BLOCK_PRODUCTS`](crate::OperationDescriptor::MAX_BLOCK_PRODUCTS) pairs of
    /// blocks meet.
    pub fn of_product(
        a: &BlockSparseOperand,
        b: &BlockSparseOperand,
        modes: &[Mode],
    ) -> Result<Self> {
        Self::of_sum_product(&[a.clone(), b.clone()], modes)
    }

    /// As [`of_product`](Self::of_product), for any number of factors.
    ///
    /// # Errors
    /// As there, and if there are no factors or more than
    /// [`MAX_FACTORS`](crate::OperationDescriptor::MAX_FACTORS).
    pub fn of_sum_product(factors: &[BlockSparseOperand], modes: &[Mode]) -> Result<Self> {
        Self::reached_by(factors, modes, &numbered)
    }

    pub(crate) fn reached_by(
        factors: &[BlockSparseOperand],
        modes: &[Mode],
        name: ModeNames,
    ) -> Result<Self> {
        check_factors(factors, modes)?;
        let sections = Sections::of(as_inputs(factors), name)?;
        let dtype =
            DType::promote_all(factors.iter().map(|it| it.tensor().dtype())).unwrap_or(DType::F32);
        let partners = Vec::from_iter(factors);
        let factors = factors.iter().map(|it| sections.cut(it, &partners)?.diagonal());
        let forest = Forest::of_few_products(factors.collect::<Result<_>>()?, modes, dtype)?;
        join::reached(&forest.operands(&forest.last()), modes, dtype)
    }
}

/// The checked operands of a block-sparse sum of products. Shared modes have equal sections, and no
/// two elements of the output coincide.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct BlockSparseContraction {
    inputs: Vec<BlockSparseOperand>,
    factors: usize,
    output: BlockSparseOperand,
}

impl BlockSparseContraction {
    pub(crate) fn new(
        factors: Vec<BlockSparseOperand>,
        c: Option<BlockSparseOperand>,
        output: BlockSparseOperand,
    ) -> Result<Self> {
        check_factors(&factors, output.modes())?;
        if let Some(c) = &c {
            let (found, expected) = (c.modes().to_vec(), output.modes().to_vec());
            if found.len() != expected.len() || !expected.iter().all(|mode| found.contains(mode)) {
                return Err(Mistake::AddendModes { found, expected }.into());
            }
        }
        if output.unary() != UnaryOp::Identity {
            return Err(Mistake::OutputOperator { unary: output.unary() }.into());
        }
        let contraction = Self::derived(factors, c, output);
        contraction.sections()?;
        contraction.output.tensor().check_writable()?;
        Ok(contraction)
    }

    /// Operands that come from those of a checked contraction. As a gradient's, the output may repeat
    /// a mode, or have one that no factor has.
    pub(crate) fn derived(
        mut inputs: Vec<BlockSparseOperand>,
        c: Option<BlockSparseOperand>,
        output: BlockSparseOperand,
    ) -> Self {
        let factors = inputs.len();
        inputs.extend(c);
        Self { inputs, factors, output }
    }

    /// The factors and then, if there is one, C.
    pub fn inputs(&self) -> &[BlockSparseOperand] {
        &self.inputs
    }

    /// The inputs that are multiplied.
    pub fn factors(&self) -> &[BlockSparseOperand] {
        &self.inputs[..self.factors]
    }

    /// C.
    pub fn addend(&self) -> Option<&BlockSparseOperand> {
        self.inputs.get(self.factors)
    }

    /// D.
    pub fn output(&self) -> &BlockSparseOperand {
        &self.output
    }

    /// Whether there is a C, with each element where the output has the same one.
    pub fn addend_matches_output(&self) -> bool {
        self.addend().is_some_and(|c| c.bare() == self.output.bare())
    }

    pub(crate) fn with_unary(&self, input: usize, unary: UnaryOp) -> Self {
        let mut changed = self.clone();
        changed.inputs[input] = self.inputs[input].clone().with_unary(unary);
        changed
    }

    fn operands(&self) -> impl Iterator<Item = (Role, &BlockSparseOperand)> + Clone {
        as_inputs(&self.inputs).chain([(Role::Output, &self.output)])
    }

    fn sections(&self) -> Result<Sections<'_>> {
        Sections::of(self.operands(), &numbered)
    }

    pub(crate) fn check_coefficients(&self, dtype: DType) -> Result<()> {
        for (role, operand) in self.operands().filter(|(_, it)| it.has_coefficients()) {
            let mut blocks = 0..operand.tensor().block_count();
            if let Some(block) = blocks.find(|&it| !operand.coefficient(it).is_factor_of(dtype)) {
                let value = operand.coefficient(block);
                return Err(Mistake::Coefficient { role, block, value, dtype }.into());
            }
        }
        Ok(())
    }

    /// The same, with dense tensors cut into blocks and one axis for each mode of an input.
    pub(super) fn in_blocks(&self) -> Result<Self> {
        let sections = self.sections()?;
        let partners = Vec::from_iter(self.factors().iter().chain([&self.output]));
        let factors = self.factors().iter().map(|it| sections.cut(it, &partners)?.diagonal());
        let c = self.addend().map(|it| sections.cut(it, &[&self.output])).transpose()?;
        Ok(Self::derived(factors.collect::<Result<_>>()?, c, sections.cut(&self.output, &[])?))
    }
}

fn as_inputs(
    operands: &[BlockSparseOperand],
) -> impl Iterator<Item = (Role, &BlockSparseOperand)> + Clone {
    operands.iter().enumerate().map(|(index, operand)| (Role::Input(index), operand))
}

/// Checks their number, and that they have each of the output's `modes`.
fn check_factors(factors: &[BlockSparseOperand], modes: &[Mode]) -> Result<()> {
    let (found, limit) = (factors.len(), OperationDescriptor::MAX_FACTORS);
    if !(1..=limit).contains(&found) {
        return Err(Invalid::FactorCount { found, limit }.into());
    }
    for (axis, &mode) in modes.iter().enumerate() {
        if modes[..axis].contains(&mode) {
            return Err(Invalid::RepeatedOutputMode { mode: numbered(mode) }.into());
        }
        if !factors.iter().any(|factor| factor.modes().contains(&mode)) {
            return Err(Mistake::UnknownOutputMode { mode: numbered(mode) }.into());
        }
    }
    Ok(())
}

/// The sections of every mode, and the tensor that fixed them.
struct Sections<'a>(HashMap<Mode, (&'a [usize], Role)>);

impl<'a> Sections<'a> {
    fn of(
        operands: impl Iterator<Item = (Role, &'a BlockSparseOperand)> + Clone,
        name: ModeNames,
    ) -> Result<Self> {
        let mut sections = HashMap::new();
        // A dense tensor takes the sections of the others.
        let which =
            |is_dense| operands.clone().filter(move |(_, it)| it.tensor().is_dense() == is_dense);
        for (role, operand) in which(false).chain(which(true)) {
            // Most operators would turn the blocks that are not stored into something other than zero.
            if !matches!(operand.unary(), UnaryOp::Identity | UnaryOp::Conjugate) {
                return Err(Mistake::Operator { role, unary: operand.unary() }.into());
            }
            for (&mode, second) in operand.modes().iter().zip(operand.tensor().sections()) {
                let (first, first_role) = *sections.entry(mode).or_insert((&second[..], role));
                let (total, is_dense) = (first.iter().sum(), operand.tensor().is_dense());
                if is_dense && second[0] != total {
                    let (mode, extent) = (name(mode), second[0]);
                    return Err(
                        Mistake::DenseExtent { mode, first_role, total, role, extent }.into()
                    );
                }
                if !is_dense && first != second {
                    let (mode, first, second) = (name(mode), first.into(), second.clone());
                    let second_role = role;
                    return Err(
                        Mistake::Sections { mode, first_role, first, second_role, second }.into()
                    );
                }
            }
        }
        Ok(Self(sections))
    }

    fn cut(
        &self,
        operand: &BlockSparseOperand,
        partners: &[&BlockSparseOperand],
    ) -> Result<BlockSparseOperand> {
        match operand.tensor().is_dense() {
            true => operand
                .cut(operand.modes().iter().map(|mode| self.0[mode].0.into()).collect(), partners),
            false => Ok(operand.clone()),
        }
    }
}
