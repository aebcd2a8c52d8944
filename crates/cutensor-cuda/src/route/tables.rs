//! The types and operators that cuTENSOR lists for each entry point.

use cutensor_core::{BinaryOp, ComputeType, DType, UnaryOp};
use cutensor_sys::{cudaDataType_t, cutensorOperator_t as Operator};

use super::Entry;
use crate::Capabilities;

const DATA_TYPES: [(DType, cudaDataType_t); 8] = [
    (DType::I8, cudaDataType_t::CUDA_R_8I),
    (DType::I32, cudaDataType_t::CUDA_R_32I),
    (DType::F16, cudaDataType_t::CUDA_R_16F),
    (DType::BF16, cudaDataType_t::CUDA_R_16BF),
    (DType::F32, cudaDataType_t::CUDA_R_32F),
    (DType::F64, cudaDataType_t::CUDA_R_64F),
    (DType::ComplexF32, cudaDataType_t::CUDA_C_32F),
    (DType::ComplexF64, cudaDataType_t::CUDA_C_64F),
];

pub(crate) fn data_type(dtype: DType) -> Option<cudaDataType_t> {
    DATA_TYPES.into_iter().find(|&(known, _)| known == dtype).map(|(_, code)| code)
}

pub(crate) fn dtype(code: cudaDataType_t) -> Option<DType> {
    DATA_TYPES.into_iter().find(|&(_, known)| known == code).map(|(dtype, _)| dtype)
}

/// The compute types listed for these types of the operands before C, and of C and the output.
pub(super) fn compute_types(
    entry: Entry,
    inputs: &[DType],
    output: DType,
) -> &'static [ComputeType] {
    use ComputeType as C;
    use DType::{BF16, ComplexF32, ComplexF64, F16, F32, F64};

    if inputs.iter().all(|&dtype| dtype == output) {
        return match (entry.contracts(), output) {
            (true, F16 | BF16) => &[C::F32],
            (true, F32) => &[C::F32, C::TF32, C::TF32x3, C::F16, C::BF16, C::BF16x9, C::F16x4],
            (true, ComplexF32) => &[C::F32, C::TF32, C::TF32x3, C::BF16x9, C::F16x4],
            (true, F64 | ComplexF64) => &[C::F64, C::F32, C::F64Emulated],
            (false, F16) => &[C::F32, C::F16],
            (false, BF16) => &[C::F32, C::BF16],
            (false, F32 | ComplexF32) => &[C::F32],
            (false, F64 | ComplexF64) => &[C::F64],
            _ => &[],
        };
    }
    match (entry, inputs, output) {
        (Entry::Contract, [F64, ComplexF64] | [ComplexF64, F64], ComplexF64) => &[C::F64],
        (Entry::Contract | Entry::ContractTrinary | Entry::Reduce(_), ..) => &[],
        (_, [F32] | [F32, F32], F16) | (Entry::Permute, [F16], F32) => &[C::F32],
        (_, [F64] | [F64, F64], F32)
        | (_, [ComplexF64] | [ComplexF64, ComplexF64], ComplexF32)
        | (Entry::Permute, [F32], F64)
        | (Entry::Permute, [ComplexF32], ComplexF64) => &[C::F64],
        _ => &[],
    }
}

/// What the GPU and the library need to compute in this way.
pub(super) fn requirement(compute: ComputeType) -> Capabilities {
    match compute {
        ComputeType::BF16 => Capabilities::BF16,
        ComputeType::TF32 | ComputeType::TF32x3 => Capabilities::TF32,
        ComputeType::BF16x9 => Capabilities::BF16X9,
        ComputeType::F16x4 => Capabilities::F16X4,
        ComputeType::F64Emulated => Capabilities::F64_EMULATED,
        _ => Capabilities::CUTENSOR,
    }
}

pub(crate) fn unary(operator: UnaryOp) -> Option<Operator> {
    Some(match operator {
        UnaryOp::Identity => Operator::CUTENSOR_OP_IDENTITY,
        UnaryOp::Negate => Operator::CUTENSOR_OP_NEG,
        UnaryOp::Abs => Operator::CUTENSOR_OP_ABS,
        UnaryOp::Sqrt => Operator::CUTENSOR_OP_SQRT,
        UnaryOp::Exp => Operator::CUTENSOR_OP_EXP,
        UnaryOp::Log => Operator::CUTENSOR_OP_LOG,
        UnaryOp::Sin => Operator::CUTENSOR_OP_SIN,
        UnaryOp::Cos => Operator::CUTENSOR_OP_COS,
        UnaryOp::Tan => Operator::CUTENSOR_OP_TAN,
        UnaryOp::Sinh => Operator::CUTENSOR_OP_SINH,
        UnaryOp::Cosh => Operator::CUTENSOR_OP_COSH,
        UnaryOp::Tanh => Operator::CUTENSOR_OP_TANH,
        UnaryOp::Asin => Operator::CUTENSOR_OP_ASIN,
        UnaryOp::Acos => Operator::CUTENSOR_OP_ACOS,
        UnaryOp::Atan => Operator::CUTENSOR_OP_ATAN,
        UnaryOp::Asinh => Operator::CUTENSOR_OP_ASINH,
        UnaryOp::Acosh => Operator::CUTENSOR_OP_ACOSH,
        UnaryOp::Atanh => Operator::CUTENSOR_OP_ATANH,
        UnaryOp::Ceil => Operator::CUTENSOR_OP_CEIL,
        UnaryOp::Floor => Operator::CUTENSOR_OP_FLOOR,
        UnaryOp::Relu => Operator::CUTENSOR_OP_RELU,
        UnaryOp::Reciprocal => Operator::CUTENSOR_OP_RCP,
        UnaryOp::Conjugate => Operator::CUTENSOR_OP_CONJ,
        UnaryOp::Sigmoid => Operator::CUTENSOR_OP_SIGMOID,
        UnaryOp::Mish => Operator::CUTENSOR_OP_MISH,
        UnaryOp::Swish => Operator::CUTENSOR_OP_SWISH,
        UnaryOp::SoftPlus => Operator::CUTENSOR_OP_SOFT_PLUS,
        UnaryOp::SoftSign => Operator::CUTENSOR_OP_SOFT_SIGN,
        _ => return None,
    })
}

/// A subtraction is an addition whose right operand has its scalar negated.
pub(crate) fn binary(operator: BinaryOp) -> Option<Operator> {
    Some(match operator {
        BinaryOp::Add | BinaryOp::Sub => Operator::CUTENSOR_OP_ADD,
        BinaryOp::Mul => Operator::CUTENSOR_OP_MUL,
        BinaryOp::Min => Operator::CUTENSOR_OP_MIN,
        BinaryOp::Max => Operator::CUTENSOR_OP_MAX,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_a_code_for_just_the_operators_that_fusion_maps_onto_cutensor() {
        for &operator in UnaryOp::ALL {
            assert_eq!(unary(operator).is_some(), operator.is_in_cutensor(), "{operator:?}");
        }
    }
}
