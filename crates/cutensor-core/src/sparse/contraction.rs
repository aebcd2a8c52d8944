//! The operands of a block-sparse contraction, and the checks that span them.

use std::collections::HashMap;

use super::mistake::Mistake;
use super::{BlockSparseDescriptor, pairs};
use crate::extents::numbered;
use crate::invalid::{Invalid, Role};
use crate::{Mode, Result, UnaryOp};

/// An input of a block-sparse contraction: a tensor, a label for each axis, and an operator.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::{BlockSparseDescriptor, BlockSparseOperand, DType, UnaryOp};
///
/// let ket = BlockSparseDescriptor::new([[2, 3]], [[1]], DType::ComplexF64)?;
/// let bra = BlockSparseOperand::new(ket, &[0])?.with_unary(UnaryOp::Conjugate);
/// assert_eq!(bra.tensor().blocks()[0].tensor().extents(), [3]);
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct BlockSparseOperand {
    tensor: BlockSparseDescriptor,
    modes: Vec<Mode>,
    unary: UnaryOp,
}

impl BlockSparseOperand {
    /// Labels the axes of `tensor`. A repeated label takes the diagonal.
    ///
    /// # Errors
    /// Unless there is one mode for each axis.
    pub fn new(tensor: BlockSparseDescriptor, modes: &[Mode]) -> Result<Self> {
        if tensor.rank() != modes.len() {
            return Err(Mistake::ModeCount { rank: tensor.rank(), modes: modes.into() }.into());
        }
        Ok(Self { tensor, modes: modes.into(), unary: UnaryOp::Identity })
    }

    /// Applies `unary` to each element. A contraction accepts `Identity` and `Conjugate`.
    #[must_use]
    pub fn with_unary(self, unary: UnaryOp) -> Self {
        Self { unary, ..self }
    }

    /// The layout.
    pub fn tensor(&self) -> &BlockSparseDescriptor {
        &self.tensor
    }

    /// The label of each axis.
    pub fn modes(&self) -> &[Mode] {
        &self.modes
    }

    /// The operator applied on load.
    pub fn unary(&self) -> UnaryOp {
        self.unary
    }
}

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
        let sections = Sections::of_factors(a, b)?.of_output(modes)?;
        Self::new(
            sections,
            pairs::reached(a, b, modes)?,
            a.tensor.dtype().promote(b.tensor.dtype()),
        )
    }
}

/// The checked operands of a block-sparse contraction. Shared modes have equal sections, and no
/// two elements of the output coincide.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct BlockSparseContraction {
    inputs: Vec<BlockSparseOperand>,
    output: BlockSparseOperand,
}

impl BlockSparseContraction {
    pub(crate) fn new(
        [a, b]: [BlockSparseOperand; 2],
        c: Option<BlockSparseOperand>,
        output: BlockSparseOperand,
    ) -> Result<Self> {
        let mut sections = Sections::of_factors(&a, &b)?;
        sections.of_output(&output.modes)?;
        sections.add(&output, Role::Output)?;
        if let Some(c) = &c {
            let (found, expected) = (c.modes.clone(), output.modes.clone());
            if found.len() != expected.len() || !expected.iter().all(|mode| found.contains(mode)) {
                return Err(Mistake::AddendModes { found, expected }.into());
            }
            sections.add(c, Role::Input(2))?;
        }
        output.tensor.check_writable()?;
        Ok(Self { inputs: [a, b].into_iter().chain(c).collect(), output })
    }

    /// A, B and, if there is one, C.
    pub fn inputs(&self) -> &[BlockSparseOperand] {
        &self.inputs
    }

    /// D.
    pub fn output(&self) -> &BlockSparseOperand {
        &self.output
    }

    /// Whether there is a C, with each element where the output has the same one.
    pub fn addend_matches_output(&self) -> bool {
        let output = &self.output;
        self.inputs.get(2).is_some_and(|c| c.modes == output.modes && c.tensor == output.tensor)
    }
}

/// The sections of every mode, and the tensor that fixed them.
struct Sections<'a>(HashMap<Mode, (&'a [usize], Role)>);

impl<'a> Sections<'a> {
    fn of_factors(a: &'a BlockSparseOperand, b: &'a BlockSparseOperand) -> Result<Self> {
        let mut sections = Self(HashMap::new());
        sections.add(a, Role::Input(0))?;
        sections.add(b, Role::Input(1))?;
        Ok(sections)
    }

    fn add(&mut self, operand: &'a BlockSparseOperand, role: Role) -> Result<(), Mistake> {
        // Most operators would turn the blocks that are not stored into something other than zero.
        if !matches!(operand.unary, UnaryOp::Identity | UnaryOp::Conjugate) {
            return Err(Mistake::Operator { role, unary: operand.unary });
        }
        for (&mode, second) in operand.modes.iter().zip(operand.tensor.sections()) {
            let (first, first_role) = *self.0.entry(mode).or_insert((second, role));
            if first != second {
                let (mode, first, second) = (numbered(mode), first.into(), second.clone());
                return Err(Mistake::Sections {
                    mode,
                    first_role,
                    first,
                    second_role: role,
                    second,
                });
            }
        }
        Ok(())
    }

    /// The sections of each of an output's `modes`.
    fn of_output(&self, modes: &[Mode]) -> Result<Vec<&'a [usize]>> {
        let sections = |(axis, &mode): (usize, &Mode)| match self.0.get(&mode) {
            _ if modes[..axis].contains(&mode) => {
                Err(Invalid::RepeatedOutputMode { mode: numbered(mode) }.into())
            }
            Some(&(sections, _)) => Ok(sections),
            None => Err(Mistake::UnknownOutputMode { mode: numbered(mode) }.into()),
        };
        modes.iter().enumerate().map(sections).collect()
    }
}
