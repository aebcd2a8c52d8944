//! Validated operations.

mod block_sparse;
mod gradient;
mod gradients;
mod kind;
mod lower;
mod padding;
mod quantised;
mod validate;
mod variants;

use std::sync::Arc;

pub use gradients::Gradients;
pub use kind::OperationKind;
pub use padding::Padding;
pub use quantised::is_quantised_product;

use crate::invalid::Invalid;
use crate::sparse::BlockSparseContraction;
use crate::{
    BinaryOp, ComputeType, DType, Mode, OperandDescriptor, ReductionOp, Result, TensorDescriptor,
};

/// The formula of an operation, apart from its tensors. Inputs beyond those that the formula
/// names are the addend C.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Form {
    /// α·Σ Π u(input) + β·u(C), for two factors or more.
    SumProduct {
        /// How many inputs are multiplied.
        factors: usize,
    },
    /// α·reduce(u(A)) + β·u(C).
    Reduction(ReductionOp),
    /// α·u(A).
    Permutation,
    /// f(α·u(A), β·u(B)).
    Binary(BinaryOp),
    /// g(f(α·u(A), β·u(B)), γ·u(C)).
    Trinary(BinaryOp, BinaryOp),
    /// α·Σ Π u(input) + β·u(C) over stored blocks. The tensors are only their buffers.
    BlockSparse {
        /// How many inputs are multiplied.
        factors: usize,
    },
}

/// A validated operation. It holds no buffers and belongs to no device. Cloning is cheap.
///
/// Below, `u` is an operand's [unary operator](OperandDescriptor::with_unary), and α, β and γ are
/// the scalars passed at execution. Inputs are passed at execution in the constructor's order,
/// C last.
///
/// - A mode repeated in one input takes the diagonal.
/// - Across inputs, the extents of a mode agree or are 1. An input that lacks a mode is repeated
///   along it.
/// - Each input converts to the compute type on load, and the result to the output's type.
/// - With β = 0, the C of a contraction or reduction is never read.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::{DType, OperationDescriptor, TensorDescriptor};
///
/// let batch = TensorDescriptor::contiguous(&[8, 2, 3], DType::F32)?;
/// let gram = OperationDescriptor::einsum("bik,bjk->bij", &[batch.clone(), batch])?;
/// assert_eq!(gram.output().extents(), [8, 2, 2]);
/// assert_eq!((gram.kind().name(), gram.scalar_count()), ("contract", 1));
/// # Ok::<(), cutensor::Error>(())
/// ```
///
/// # Errors
/// Every constructor fails with [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if extents
/// disagree, the output repeats a mode or overlaps itself, a mode that is not reduced is absent
/// from the output, a complex input meets a real output, the compute type cannot hold an input,
/// or an operator is not defined for it. So it does unless the output has one mode for each axis.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct OperationDescriptor(Arc<Operation>);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
struct Operation {
    form: Form,
    inputs: Vec<OperandDescriptor>,
    output: OperandDescriptor,
    compute: ComputeType,
    arithmetic: DType,
    blocks: Option<Arc<BlockSparseContraction>>,
    padding: Option<Box<Padding>>,
}

impl OperationDescriptor {
    /// The most factors that [`sum_product`](Self::sum_product) accepts. The limit may rise.
    pub const MAX_FACTORS: usize = 100_000;

    /// α·Σ u(A)·u(B) + β·u(C), summed over the modes absent from the output.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{ComputeType, DType, OperandDescriptor, OperationDescriptor, TensorDescriptor};
    ///
    /// // y = α·A·x + β·y
    /// let layout = |extents: &[usize]| TensorDescriptor::contiguous(extents, DType::F64);
    /// let (i, j) = (0, 1);
    /// let a = OperandDescriptor::new(layout(&[2, 3])?, &[i, j])?;
    /// let x = OperandDescriptor::new(layout(&[3])?, &[j])?;
    /// let y = OperandDescriptor::new(layout(&[2])?, &[i])?;
    /// let product = OperationDescriptor::contraction(a, x, Some(y), layout(&[2])?, &[i], ComputeType::F64)?;
    /// assert_eq!((product.inputs().len(), product.scalar_count()), (3, 2));
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the operands break one of the [rules](Self#errors) of every operation.
    pub fn contraction(
        a: OperandDescriptor,
        b: OperandDescriptor,
        c: Option<OperandDescriptor>,
        output: TensorDescriptor,
        modes: &[Mode],
        compute: ComputeType,
    ) -> Result<Self> {
        Self::sum_product(vec![a, b], c, output, modes, compute)
    }

    /// α·Σ Π u(input) + β·u(C), for any number of factors. Planning chooses their order.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{ComputeType, DType, OperandDescriptor, OperationDescriptor, TensorDescriptor};
    ///
    /// // The trace of a product of 100 matrices.
    /// let matrix = TensorDescriptor::contiguous(&[4, 4], DType::F64)?;
    /// let ring = (0..100).map(|bond| OperandDescriptor::new(matrix.clone(), &[bond, (bond + 1) % 100]));
    /// let factors = ring.collect::<Result<_, _>>()?;
    /// let scalar = TensorDescriptor::contiguous(&[], DType::F64)?;
    /// let trace = OperationDescriptor::sum_product(factors, None, scalar, &[], ComputeType::F64)?;
    /// assert_eq!(trace.kind().name(), "sum_product");
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the operands break one of the [rules](Self#errors) of every operation, or there
    /// are no factors or more than [`MAX_FACTORS`](Self::MAX_FACTORS).
    pub fn sum_product(
        mut inputs: Vec<OperandDescriptor>,
        c: Option<OperandDescriptor>,
        output: TensorDescriptor,
        modes: &[Mode],
        compute: ComputeType,
    ) -> Result<Self> {
        let form = match inputs.len() {
            1 => Form::Reduction(ReductionOp::Sum),
            factors => Form::SumProduct { factors },
        };
        inputs.extend(c);
        Self::new(form, inputs, output, modes, compute)
    }

    /// As [`sum_product`](Self::sum_product), but a permutation if there is nothing to multiply, sum
    /// or add.
    #[doc(hidden)]
    pub fn sum_product_or_permutation(
        inputs: Vec<OperandDescriptor>,
        c: Option<OperandDescriptor>,
        output: TensorDescriptor,
        modes: &[Mode],
        compute: ComputeType,
    ) -> Result<Self> {
        match (inputs.as_slice(), &c) {
            ([only], None) if only.modes().iter().all(|mode| modes.contains(mode)) => {
                Self::new(Form::Permutation, inputs, output, modes, compute)
            }
            _ => Self::sum_product(inputs, c, output, modes, compute),
        }
    }

    /// α·reduce(u(A)) + β·u(C), reduced over the modes absent from the output.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{
    ///     ComputeType, DType, OperandDescriptor, OperationDescriptor, ReductionOp, TensorDescriptor,
    /// };
    ///
    /// // The greatest element of each row.
    /// let a = OperandDescriptor::new(TensorDescriptor::contiguous(&[2, 3], DType::F32)?, &[0, 1])?;
    /// let rows = TensorDescriptor::contiguous(&[2], DType::F32)?;
    /// let greatest = OperationDescriptor::reduction(a, None, rows, &[0], ReductionOp::Max, ComputeType::F32)?;
    /// assert_eq!(greatest.kind().name(), "reduce");
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the operands break one of the [rules](Self#errors) of every operation.
    pub fn reduction(
        a: OperandDescriptor,
        c: Option<OperandDescriptor>,
        output: TensorDescriptor,
        modes: &[Mode],
        reduction: ReductionOp,
        compute: ComputeType,
    ) -> Result<Self> {
        Self::new(
            Form::Reduction(reduction),
            std::iter::once(a).chain(c).collect(),
            output,
            modes,
            compute,
        )
    }

    /// α·u(A), copied into the output's layout.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{ComputeType, DType, OperandDescriptor, OperationDescriptor, TensorDescriptor};
    ///
    /// // A transpose that also narrows to half precision.
    /// let a = OperandDescriptor::new(TensorDescriptor::contiguous(&[2, 3], DType::F32)?, &[0, 1])?;
    /// let output = TensorDescriptor::contiguous(&[3, 2], DType::F16)?;
    /// let transpose = OperationDescriptor::permutation(a, output, &[1, 0], ComputeType::F32)?;
    /// assert_eq!(transpose.kind().name(), "permute");
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the operands break one of the [rules](Self#errors) of every operation.
    pub fn permutation(
        a: OperandDescriptor,
        output: TensorDescriptor,
        modes: &[Mode],
        compute: ComputeType,
    ) -> Result<Self> {
        Self::new(Form::Permutation, vec![a], output, modes, compute)
    }

    /// f(α·u(A), β·u(B)).
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{
    ///     BinaryOp, ComputeType, DType, OperandDescriptor, OperationDescriptor, TensorDescriptor,
    /// };
    ///
    /// // A bias added to every row.
    /// let matrix = TensorDescriptor::contiguous(&[2, 3], DType::F32)?;
    /// let a = OperandDescriptor::new(matrix.clone(), &[0, 1])?;
    /// let bias = OperandDescriptor::new(TensorDescriptor::contiguous(&[3], DType::F32)?, &[1])?;
    /// let (add, compute) = (BinaryOp::Add, ComputeType::F32);
    /// let sum = OperationDescriptor::elementwise_binary(a, bias, matrix, &[0, 1], add, compute)?;
    /// assert_eq!(sum.scalar_count(), 2);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the operands break one of the [rules](Self#errors) of every operation, or `f` is a
    /// comparison.
    pub fn elementwise_binary(
        a: OperandDescriptor,
        b: OperandDescriptor,
        output: TensorDescriptor,
        modes: &[Mode],
        f: BinaryOp,
        compute: ComputeType,
    ) -> Result<Self> {
        Self::new(Form::Binary(f), vec![a, b], output, modes, compute)
    }

    /// g(f(α·u(A), β·u(B)), γ·u(C)).
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{
    ///     BinaryOp, ComputeType, DType, OperandDescriptor, OperationDescriptor, TensorDescriptor,
    /// };
    ///
    /// // α·a · β·b + γ·c
    /// let vector = TensorDescriptor::contiguous(&[8], DType::F32)?;
    /// let operand = OperandDescriptor::new(vector.clone(), &[0])?;
    /// let inputs = [operand.clone(), operand.clone(), operand];
    /// let (f, g) = (BinaryOp::Mul, BinaryOp::Add);
    /// let axpy = OperationDescriptor::elementwise_trinary(inputs, vector, &[0], f, g, ComputeType::F32)?;
    /// assert_eq!(axpy.scalar_count(), 3);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the operands break one of the [rules](Self#errors) of every operation, or `f` or `g`
    /// is a comparison.
    pub fn elementwise_trinary(
        inputs: [OperandDescriptor; 3],
        output: TensorDescriptor,
        modes: &[Mode],
        f: BinaryOp,
        g: BinaryOp,
        compute: ComputeType,
    ) -> Result<Self> {
        Self::new(Form::Trinary(f, g), inputs.into(), output, modes, compute)
    }

    pub(crate) fn new(
        form: Form,
        inputs: Vec<OperandDescriptor>,
        output: TensorDescriptor,
        modes: &[Mode],
        compute: ComputeType,
    ) -> Result<Self> {
        if let Form::BlockSparse { .. } = form {
            return Err(Invalid::NotDense.into());
        }
        let output = OperandDescriptor::new(output, modes)?;
        validate::check_modes(form, &inputs, &output)?;
        let arithmetic =
            validate::arithmetic_type(form, &inputs, output.tensor().dtype(), compute)?;
        let (blocks, padding) = (None, None);
        Ok(Self(Arc::new(Operation { form, inputs, output, compute, arithmetic, blocks, padding })))
    }

    /// The inputs, in the order that an execution takes them.
    pub fn inputs(&self) -> &[OperandDescriptor] {
        &self.0.inputs
    }

    /// The output's layout.
    pub fn output(&self) -> &TensorDescriptor {
        self.0.output.tensor()
    }

    /// The label of each axis of the output. They are distinct, except in the [gradient](Self::vjp)
    /// of a diagonal.
    pub fn output_modes(&self) -> &[Mode] {
        self.0.output.modes()
    }

    /// The least precision of the arithmetic.
    pub fn compute_type(&self) -> ComputeType {
        self.0.compute
    }

    /// How many scalars an execution takes: α, then β and γ where the formula has them.
    pub fn scalar_count(&self) -> usize {
        match self.0.form {
            Form::SumProduct { .. } | Form::Reduction(_) | Form::BlockSparse { .. } => {
                1 + usize::from(self.addend().is_some())
            }
            Form::Permutation | Form::Binary(_) | Form::Trinary(..) => self.inputs().len(),
        }
    }

    /// Which operation this is.
    pub fn kind(&self) -> OperationKind {
        let d = self.output().dtype();
        let input =
            |index: usize| self.inputs().get(index).map_or(d, |input| input.tensor().dtype());
        let (a, b, c) = (input(0), input(1), input(2));
        match self.0.form {
            Form::SumProduct { factors: 2 } => OperationKind::Contraction { a, b, c, d },
            Form::SumProduct { factors: 3 } => {
                OperationKind::ContractionTrinary { a, b, c, d: input(3), e: d }
            }
            Form::SumProduct { factors } => OperationKind::SumProduct { factors, d },
            Form::Reduction(_) => OperationKind::Reduction { a, c: b, d },
            Form::Permutation => OperationKind::Permutation { a, b: d },
            Form::Binary(_) => OperationKind::ElementwiseBinary { a, c: b, d },
            Form::Trinary(..) => OperationKind::ElementwiseTrinary { a, b, c, d },
            Form::BlockSparse { .. } => self.block_sparse_kind(),
        }
    }

    /// The formula.
    #[doc(hidden)]
    pub fn form(&self) -> Form {
        self.0.form
    }

    /// The type that inputs and scalars convert to. It is never a half type.
    #[doc(hidden)]
    pub fn arithmetic_type(&self) -> DType {
        self.0.arithmetic
    }

    /// The position of the C that β scales in a sum of products or a reduction.
    #[doc(hidden)]
    pub fn addend(&self) -> Option<usize> {
        self.0.form.reduced_inputs().filter(|&count| count < self.inputs().len())
    }
}

impl Form {
    /// How many leading inputs are under the sum or reduction; none for element-wise forms.
    pub fn reduced_inputs(self) -> Option<usize> {
        match self {
            Self::SumProduct { factors } | Self::BlockSparse { factors } => Some(factors),
            Self::Reduction(_) => Some(1),
            Self::Permutation | Self::Binary(_) | Self::Trinary(..) => None,
        }
    }
}
