//! The constructors of block-sparse operations.

use std::sync::Arc;

use super::{Form, Operation, validate};
use crate::sparse::BlockSparseContraction;
use crate::{
    BlockSparseDescriptor, BlockSparseOperand, ComputeType, Error, ErrorKind, Mode,
    OperandDescriptor, OperationDescriptor, OperationKind, Result, UnaryOp,
};

impl OperationDescriptor {
    /// The most products of a block with a block that one pair of tensors may have. Planning refuses
    /// more. The limit may rise.
    pub const MAX_BLOCK_PRODUCTS: usize = 4_000_000;

    /// α·Σ u(A)·u(B) + β·u(C) for block-sparse tensors, in the blocks that `output` lists and no
    /// others. A block to which no product contributes gets β·u(C), or zero.
    /// [`BlockSparseDescriptor::of_product`] lists those that some product reaches.
    ///
    /// Each tensor is passed as its flat [buffer](BlockSparseDescriptor::buffer), and that is what
    /// [`inputs`](Self::inputs) and [`output`](Self::output) describe. C may store other blocks than
    /// the output. With the output's descriptor and modes, it can be passed in place.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{BlockSparseDescriptor, BlockSparseOperand, ComputeType, DType, OperationDescriptor};
    ///
    /// // The square of a block-diagonal matrix.
    /// let matrix = BlockSparseDescriptor::new([[2, 3], [2, 3]], [[0, 0], [1, 1]], DType::F64)?;
    /// let a = BlockSparseOperand::new(matrix.clone(), &[0, 1])?;
    /// let b = BlockSparseOperand::new(matrix, &[1, 2])?;
    /// let output = BlockSparseDescriptor::of_product(&a, &b, &[0, 2])?;
    /// let square =
    ///     OperationDescriptor::block_sparse_contraction(a, b, None, output, &[0, 2], ComputeType::F64)?;
    /// assert_eq!(square.output().extents(), [4 + 9]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a mode's sections differ between tensors, a mode of the output is in no factor, C's
    /// modes are not the output's, blocks of the output overlap, or an operator is neither `Identity`
    /// nor `Conjugate`; and for the types that a dense contraction refuses.
    pub fn block_sparse_contraction(
        a: BlockSparseOperand,
        b: BlockSparseOperand,
        c: Option<BlockSparseOperand>,
        output: BlockSparseDescriptor,
        modes: &[Mode],
        compute: ComputeType,
    ) -> Result<Self> {
        Self::block_sparse_sum_product(
            vec![a, b],
            c,
            BlockSparseOperand::new(output, modes)?,
            compute,
        )
    }

    /// As [`block_sparse_contraction`](Self::block_sparse_contraction), for any number of factors.
    /// Planning orders them by what their stored blocks cost. With one, this is a permutation, a sum or
    /// a trace, or an addition of two patterns.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{BlockSparseDescriptor, BlockSparseOperand, ComputeType, DType, OperationDescriptor};
    ///
    /// // α·Aᵀ + β·A, in the blocks that either has.
    /// let matrix = |blocks: &[[usize; 2]]| BlockSparseDescriptor::new([[2, 3]; 2], blocks, DType::F64);
    /// let [transposed, plain] = [[1, 0], [0, 1]].map(|modes| BlockSparseOperand::new(matrix(&[[0, 1]])?, &modes));
    /// let sum = BlockSparseOperand::new(matrix(&[[0, 1], [1, 0]])?, &[0, 1])?;
    /// let sum = OperationDescriptor::block_sparse_sum_product(vec![transposed?], Some(plain?), sum, ComputeType::F64)?;
    /// assert_eq!(sum.output().extents(), [12]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As there; and if there are no factors or more than [`MAX_FACTORS`](Self::MAX_FACTORS), the output
    /// has an operator, or the arithmetic cannot hold a coefficient.
    pub fn block_sparse_sum_product(
        factors: Vec<BlockSparseOperand>,
        c: Option<BlockSparseOperand>,
        output: BlockSparseOperand,
        compute: ComputeType,
    ) -> Result<Self> {
        Self::of_blocks(Arc::new(BlockSparseContraction::new(factors, c, output)?), compute)
    }

    /// The blocks of the output, if the operation is block-sparse.
    pub fn output_blocks(&self) -> Option<&BlockSparseDescriptor> {
        Some(self.blocks()?.output().tensor())
    }

    /// The same block-sparse operation, into these blocks and no others. A default compute type widens
    /// if their type needs it.
    ///
    /// # Errors
    /// As [`block_sparse_sum_product`](Self::block_sparse_sum_product); and if the operation is dense, or
    /// its output has coefficients.
    pub fn with_output_blocks(&self, output: BlockSparseDescriptor) -> Result<Self> {
        let Some(blocks) = self.blocks().filter(|it| !it.output().has_coefficients()) else {
            let message =
                "only a block-sparse output with no coefficients can be given other blocks";
            return Err(Error::new(ErrorKind::Invalid, message));
        };
        let compute = self.compute_type_into(output.dtype());
        let output = BlockSparseOperand::new(output, blocks.output().modes())?;
        Self::block_sparse_sum_product(
            blocks.factors().into(),
            blocks.addend().cloned(),
            output,
            compute,
        )
    }

    pub(crate) fn of_blocks(
        blocks: Arc<BlockSparseContraction>,
        compute: ComputeType,
    ) -> Result<Self> {
        let buffer = |(mode, operand): (Mode, &BlockSparseOperand)| {
            let (tensor, flat) = (operand.tensor().buffer(), [mode]);
            let modes: Vec<_> =
                if tensor.rank() == 1 { flat.into() } else { (0..).take(tensor.rank()).collect() };
            OperandDescriptor::new(tensor.clone(), &modes).map(|it| it.with_unary(operand.unary()))
        };
        let inputs = (0..).zip(blocks.inputs()).map(buffer).collect::<Result<Vec<_>>>()?;
        let factors = blocks.factors().len();
        let (form, output) =
            (Form::BlockSparse { factors }, buffer((factors as Mode, blocks.output()))?);
        let arithmetic =
            validate::arithmetic_type(form, &inputs, output.tensor().dtype(), compute)?;
        blocks.check_coefficients(arithmetic)?;
        let (blocks, padding) = (Some(blocks), None);
        Ok(Self(Arc::new(Operation { form, inputs, output, compute, arithmetic, blocks, padding })))
    }

    /// The gradient of input `index` of `blocks`. `unaries` are the operators of the cotangent and of
    /// the other factors.
    pub(super) fn block_sparse_vjp(
        &self,
        blocks: &BlockSparseContraction,
        index: usize,
        unaries: &[UnaryOp],
    ) -> Result<Self> {
        let is_conjugated = self.arithmetic_type().is_complex() && unaries[0] != UnaryOp::Conjugate;
        let adjoint = |it: BlockSparseOperand| {
            if is_conjugated { it.with_conjugate_coefficients() } else { it }
        };
        let mut factors = blocks.factors().to_vec();
        if index < factors.len() {
            factors.remove(index);
            factors.insert(0, blocks.output().clone());
        } else {
            factors = vec![blocks.output().bare()];
        }
        let factors =
            factors.into_iter().zip(unaries).map(|(it, &unary)| adjoint(it).with_unary(unary));
        let output = adjoint(blocks.inputs()[index].repacked()?).with_unary(UnaryOp::Identity);
        Self::of_blocks(
            BlockSparseContraction::derived(factors.collect(), None, output).into(),
            self.compute_type(),
        )
    }

    /// The operands of a block-sparse contraction.
    #[doc(hidden)]
    pub fn blocks(&self) -> Option<&Arc<BlockSparseContraction>> {
        self.0.blocks.as_ref()
    }

    pub(super) fn block_sparse_kind(&self) -> OperationKind {
        let count = |index: usize| {
            self.blocks().map_or(0, |blocks| {
                blocks.inputs().get(index).unwrap_or(blocks.output()).tensor().block_count() as u64
            })
        };
        if let Some(factors) = self.form().reduced_inputs().filter(|&factors| factors != 2) {
            return OperationKind::BlockSparseSumProduct { factors };
        }
        OperationKind::BlockSparseContraction {
            a_non_zero_blocks: count(0),
            b_non_zero_blocks: count(1),
            c_non_zero_blocks: count(2),
            d_non_zero_blocks: count(3),
        }
    }
}
