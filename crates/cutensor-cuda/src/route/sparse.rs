//! Expresses a block-sparse contraction as one call to cuTENSOR, or says why it is not one.

use cutensor_core::sparse::{BlockSparseContraction, Copies};
use cutensor_core::{Block, BlockSparseOperand, DType, Mode, UnaryOp};

use super::Refusal;
use crate::{Capabilities, Target};

/// The most modes of a block-sparse tensor, without and with [`Capabilities::WIDE_BLOCK_SPARSE`].
const MAX_RANK: usize = 8;
const MAX_WIDE_RANK: usize = 32;

/// A block-sparse contraction that obeys the library's rules. C is laid out as the output.
#[derive(Clone, Debug)]
pub(crate) struct SparseCall {
    /// A, B and the output.
    pub tensors: [SparseTensor; 3],
    /// The type of every tensor, of the scalars and of the arithmetic.
    pub dtype: DType,
    /// Whether the release has the attribute that makes results repeat bit for bit.
    pub asks_reproducible: bool,
}

/// A tensor in the arrays that cuTENSOR takes, with its fastest axis first and no empty block.
#[derive(Clone, Debug)]
pub(crate) struct SparseTensor {
    pub modes: Vec<Mode>,
    /// One for each mode.
    pub section_counts: Vec<u32>,
    /// Those of every section of each mode in turn.
    pub extents: Vec<i64>,
    /// One for each mode of each block in turn.
    pub coordinates: Vec<i32>,
    /// As many as coordinates.
    pub strides: Vec<i64>,
    /// For each block, the bytes from the start of the buffer.
    pub offsets: Vec<usize>,
}

impl SparseCall {
    pub(crate) fn new(
        contraction: &BlockSparseContraction,
        dtype: DType,
        target: &Target,
    ) -> Result<Self, Refusal> {
        let (capabilities, version) = (target.capabilities(), target.cutensor_version());
        if !capabilities.contains(Capabilities::BLOCK_SPARSE) {
            let architecture = target.architecture();
            return Err(format!(
                "release {version} on sm_{architecture} has no block-sparse tensors"
            ));
        }
        let (inputs, output) = (contraction.inputs(), contraction.output());
        check_operands(contraction, dtype)?;
        let max_rank = if capabilities.contains(Capabilities::WIDE_BLOCK_SPARSE) {
            MAX_WIDE_RANK
        } else {
            MAX_RANK
        };
        let describe = |operand: &BlockSparseOperand, role: &str| {
            SparseTensor::new(operand, max_rank).map_err(|reason| format!("{role} {reason}"))
        };
        let tensors = [
            describe(&inputs[0], "input 0")?,
            describe(&inputs[1], "input 1")?,
            describe(output, "the output")?,
        ];
        let modes = || tensors.iter().flat_map(|tensor| &tensor.modes);
        let is_alone = |mode: &&Mode| modes().filter(|other| other == mode).count() == 1;
        if let Some(mode) = modes().find(is_alone) {
            return Err(format!("mode {mode} is summed within one factor"));
        }
        let asks_reproducible = capabilities.contains(Capabilities::REPRODUCIBLE_BLOCK_SPARSE);
        Ok(Self { tensors, dtype, asks_reproducible })
    }
}

fn check_operands(contraction: &BlockSparseContraction, arithmetic: DType) -> Result<(), Refusal> {
    let inputs = contraction.inputs();
    for operand in inputs.iter().chain([contraction.output()]) {
        let dtype = operand.tensor().dtype();
        if dtype != arithmetic || !matches!(dtype.real(), DType::F32 | DType::F64) {
            return Err(format!("it cannot contract blocks of {dtype} in {arithmetic}"));
        }
        if dtype.is_complex() && operand.unary() != UnaryOp::Identity {
            return Err("it cannot conjugate blocks".into());
        }
        if operand.has_coefficients() {
            return Err("it has no coefficients for blocks".into());
        }
    }
    if inputs.len() > 2 && !contraction.addend_matches_output() {
        return Err("C lacks the output's blocks and layout".into());
    }
    if inputs.iter().any(|input| input.tensor().buffer().span().len() == 1) {
        return Err("an input of one element may be passed by value, with no address".into());
    }
    Ok(())
}

/// The tensors of a product whose type, operator, coefficients or strides the library would refuse.
pub(super) fn copies(
    contraction: &BlockSparseContraction,
    arithmetic: DType,
) -> Result<Copies, Refusal> {
    if !matches!(arithmetic.real(), DType::F32 | DType::F64) {
        return Err(format!("it cannot contract blocks in {arithmetic}"));
    }
    let is_changed = |operand: &BlockSparseOperand| {
        let is_conjugated = arithmetic.is_complex() && operand.unary() != UnaryOp::Identity;
        operand.tensor().dtype() != arithmetic || is_conjugated || operand.has_coefficients()
    };
    let is_refused = |operand: &BlockSparseOperand| {
        let blocks: Vec<_> = operand.tensor().blocks().iter().filter(|it| !it.is_empty()).collect();
        is_changed(operand) || fastest_first(&blocks, operand.modes().len()).is_err()
    };
    let has_other_addend =
        contraction.addend().is_some_and(|c| is_changed(c) || !contraction.addend_matches_output());
    let factors = [0, 1].map(|factor| is_refused(&contraction.inputs()[factor]));
    let copies = Copies { factors, output: has_other_addend || is_refused(contraction.output()) };
    if copies == Copies::default() { Err("no copy would help".into()) } else { Ok(copies) }
}

impl SparseTensor {
    fn new(operand: &BlockSparseOperand, max_rank: usize) -> Result<Self, Refusal> {
        let (tensor, modes) = (operand.tensor(), operand.modes());
        let blocks: Vec<&Block> =
            tensor.blocks().iter().filter(|block| !block.is_empty()).collect();
        if !(1..=max_rank).contains(&modes.len()) {
            return Err(format!("has {} modes, and it takes from 1 to {max_rank}", modes.len()));
        }
        if blocks.is_empty() {
            return Err("stores nothing".into());
        }
        let axes = fastest_first(&blocks, modes.len())?;
        let sections = || axes.iter().map(|&axis| &tensor.sections()[axis]);
        if sections().any(|extents| i32::try_from(extents.len()).is_err()) {
            return Err("has too many sections".into());
        }
        // It takes no extent of 0. No block that it is given lies in such a section.
        let extents = sections().flatten().map(|&extent| i64::try_from(extent.max(1)));
        let entries =
            || blocks.iter().flat_map(|block| axes.iter().map(move |&axis| (block, axis)));
        Ok(Self {
            modes: axes.iter().map(|&axis| modes[axis]).collect(),
            section_counts: sections().map(|extents| extents.len() as u32).collect(),
            extents: extents.collect::<Result<_, _>>().map_err(|_| "has too long a section")?,
            coordinates: entries().map(|(block, axis)| block.coordinates()[axis] as i32).collect(),
            strides: entries().map(|(block, axis)| block.tensor().strides()[axis] as i64).collect(),
            offsets: blocks.iter().map(|block| block.offset() * tensor.dtype().size()).collect(),
        })
    }
}

/// The one order of the axes in which the strides of every block rise.
fn fastest_first(blocks: &[&Block], rank: usize) -> Result<Vec<usize>, Refusal> {
    let strides = |axis: usize| blocks.iter().map(move |block| block.tensor().strides()[axis]);
    let mut axes: Vec<usize> = (0..rank).collect();
    axes.sort_by(|&first, &second| strides(first).cmp(strides(second)));
    for block in blocks.iter().map(|block| block.tensor()) {
        if block.strides().iter().any(|&stride| stride <= 0) {
            return Err("has a stride that is not positive".into());
        }
        if !block.has_distinct_elements() {
            return Err("has a block that overlaps itself".into());
        }
        if !axes.iter().map(|&axis| block.strides()[axis]).is_sorted() {
            return Err("has blocks whose strides are in different orders".into());
        }
    }
    Ok(axes)
}
