//! The precision in which an operation computes.

use crate::{DType, TypeClass};

/// The least precision that an operation's arithmetic may have.
///
/// Arithmetic is complex if any operand is. The variants below `F32` are permissions: NVIDIA's
/// libraries use them to reach tensor cores, and the other engines compute in `f32`.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::{ComputeType, DType};
///
/// assert_eq!(ComputeType::for_dtype(DType::F16), ComputeType::F32);
/// assert_eq!(ComputeType::for_dtype(DType::ComplexF64), ComputeType::F64);
/// ```
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum ComputeType {
    /// IEEE half precision.
    F16,
    /// bfloat16.
    BF16,
    /// TensorFloat-32, with a 10-bit mantissa.
    TF32,
    /// Close to single precision, from three TensorFloat-32 products.
    TF32x3,
    /// Single precision emulated by nine bfloat16 products.
    BF16x9,
    /// Single precision emulated by four half-precision products.
    F16x4,
    /// Single precision.
    F32,
    /// Double precision.
    F64,
    /// Double precision emulated in fixed point.
    F64Emulated,
    /// Exact, wrapping arithmetic in the smallest integer type that holds every operand, the output
    /// included. If all are `Bool`, sums are "or" and products are "and".
    Integer,
}

impl ComputeType {
    /// Every compute type.
    pub const ALL: &'static [Self] = &[
        Self::F16,
        Self::BF16,
        Self::TF32,
        Self::TF32x3,
        Self::BF16x9,
        Self::F16x4,
        Self::F32,
        Self::F64,
        Self::F64Emulated,
        Self::Integer,
    ];

    /// The compute type that loses none of `dtype`'s precision. Halves compute in `F32`.
    pub const fn for_dtype(dtype: DType) -> Self {
        match dtype.class() {
            TypeClass::Bool | TypeClass::Unsigned | TypeClass::Signed => Self::Integer,
            TypeClass::Float | TypeClass::Complex if dtype.real().size() > size_of::<f32>() => {
                Self::F64
            }
            TypeClass::Float | TypeClass::Complex => Self::F32,
        }
    }
}
