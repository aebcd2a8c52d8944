//! The class of an operation.

use crate::DataType;

/// Which operation a descriptor is, with the type of each tensor under cuTENSOR's letter for it.
///
/// An absent C has the output's type.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::{DType, OperationDescriptor, OperationKind, TensorDescriptor};
///
/// let matrix = TensorDescriptor::contiguous(&[2, 3], DType::F32)?;
/// let kind = OperationDescriptor::einsum("ij->ji", &[matrix])?.kind();
/// assert_eq!(kind, OperationKind::Permutation { a: DType::F32, b: DType::F32 });
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum OperationKind {
    /// D = g(f(α·A, β·B), γ·C).
    ElementwiseTrinary {
        /// The first input.
        a: DataType,
        /// The second input.
        b: DataType,
        /// The third input.
        c: DataType,
        /// The output.
        d: DataType,
    },
    /// D = f(α·A, γ·C).
    ElementwiseBinary {
        /// The first input.
        a: DataType,
        /// The second input.
        c: DataType,
        /// The output.
        d: DataType,
    },
    /// B = α·A.
    Permutation {
        /// The input.
        a: DataType,
        /// The output.
        b: DataType,
    },
    /// D = α·Σ A·B + β·C.
    Contraction {
        /// The first factor.
        a: DataType,
        /// The second factor.
        b: DataType,
        /// The addend.
        c: DataType,
        /// The output.
        d: DataType,
    },
    /// D = α·reduce(A) + β·C.
    Reduction {
        /// The input.
        a: DataType,
        /// The addend.
        c: DataType,
        /// The output.
        d: DataType,
    },
    /// E = α·Σ A·B·C + β·D.
    ContractionTrinary {
        /// The first factor.
        a: DataType,
        /// The second factor.
        b: DataType,
        /// The third factor.
        c: DataType,
        /// The addend.
        d: DataType,
        /// The output.
        e: DataType,
    },
    /// D = α·Σ A·B + β·C over stored blocks.
    BlockSparseContraction {
        /// Blocks of the first factor.
        a_non_zero_blocks: u64,
        /// Blocks of the second factor.
        b_non_zero_blocks: u64,
        /// Blocks of the addend.
        c_non_zero_blocks: u64,
        /// Blocks of the output.
        d_non_zero_blocks: u64,
    },
    /// A sum of products of more than three factors.
    SumProduct {
        /// How many factors there are.
        factors: usize,
        /// The output.
        d: DataType,
    },
    /// A sum of products over stored blocks, of one factor or of more than two.
    #[non_exhaustive]
    BlockSparseSumProduct {
        /// How many factors there are.
        factors: usize,
    },
}

impl OperationKind {
    /// The name used in explanations and logs.
    pub const fn name(self) -> &'static str {
        match self {
            Self::ElementwiseTrinary { .. } => "elementwise_trinary",
            Self::ElementwiseBinary { .. } => "elementwise_binary",
            Self::Permutation { .. } => "permute",
            Self::Contraction { .. } => "contract",
            Self::Reduction { .. } => "reduce",
            Self::ContractionTrinary { .. } => "contract_trinary",
            Self::BlockSparseContraction { .. } => "block_sparse_contract",
            Self::SumProduct { .. } => "sum_product",
            Self::BlockSparseSumProduct { .. } => "block_sparse_sum_product",
        }
    }
}
