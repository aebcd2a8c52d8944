//! The checks that span an operation's operands.

use super::Form;
use crate::extents::{Extents, numbered};
use crate::invalid::{Invalid, Role};
use crate::{
    BinaryOp, ComputeType, DType, OperandDescriptor, OperationDescriptor, Result, UnaryOp,
};

pub(super) fn check_modes(
    form: Form,
    inputs: &[OperandDescriptor],
    output: &OperandDescriptor,
) -> Result<()> {
    let limit = OperationDescriptor::MAX_FACTORS;
    if let Some(found) = form.reduced_inputs().filter(|found| !(1..=limit).contains(found)) {
        return Err(Invalid::FactorCount { found, limit }.into());
    }
    Extents::of(inputs, &numbered)?.add_output(output)?;
    for (index, input) in inputs.iter().enumerate().skip(form.reduced_inputs().unwrap_or(0)) {
        if let Some(&mode) = input.modes().iter().find(|mode| !output.modes().contains(mode)) {
            return Err(
                Invalid::DroppedMode { role: Role::Input(index), mode: numbered(mode) }.into()
            );
        }
    }
    output.tensor().check_writable()
}

/// The type in which the operation computes, for which all its operators must be defined.
pub(super) fn arithmetic_type(
    form: Form,
    inputs: &[OperandDescriptor],
    output: DType,
    compute: ComputeType,
) -> Result<DType> {
    for (index, input) in inputs.iter().enumerate() {
        let (role, dtype) = (Role::Input(index), input.tensor().dtype());
        if dtype.is_complex() && !output.is_complex() {
            return Err(Invalid::ComplexToReal { role, dtype, output }.into());
        }
        if compute == ComputeType::Integer && (dtype.is_float() || dtype.is_complex()) {
            return Err(Invalid::Compute { role, dtype, compute }.into());
        }
    }
    let binaries = match form {
        Form::SumProduct { .. } | Form::BlockSparse { .. } | Form::Permutation => vec![],
        Form::Reduction(reduction) => vec![reduction.combiner()],
        Form::Binary(f) => vec![f],
        Form::Trinary(f, g) => vec![f, g],
    };
    let dtype = match (compute, output.is_complex()) {
        (ComputeType::Integer, _) => integer_type(inputs, output, &binaries)?,
        (ComputeType::F64 | ComputeType::F64Emulated, true) => DType::ComplexF64,
        (ComputeType::F64 | ComputeType::F64Emulated, false) => DType::F64,
        (_, true) => DType::ComplexF32,
        (_, false) => DType::F32,
    };
    if let Some((index, input)) =
        inputs.iter().enumerate().find(|(_, input)| !input.unary().supports(dtype))
    {
        let place = format!(" of {}", Role::Input(index));
        return Err(Invalid::Operator { operator: input.unary().name(), place, dtype }.into());
    }
    for binary in binaries {
        let operator = binary.name();
        if !binary.keeps_type() {
            return Err(Invalid::Comparison { operator }.into());
        }
        if !binary.supports(dtype) {
            return Err(Invalid::Operator { operator, place: String::new(), dtype }.into());
        }
    }
    Ok(dtype)
}

fn integer_type(
    inputs: &[OperandDescriptor],
    output: DType,
    binaries: &[BinaryOp],
) -> Result<DType> {
    let input_types = || inputs.iter().map(|input| input.tensor().dtype());
    let is_exact_output = output.is_integer() || output == DType::Bool;
    // A floating-point output has no width to wrap at, so the arithmetic gets the widest.
    let result = match is_exact_output {
        true => output,
        false if input_types().any(|dtype| dtype == DType::U64) => DType::U64,
        false => DType::I64,
    };
    let joined = input_types().fold(result, DType::promote);
    if !joined.is_float() {
        return Ok(joined);
    }
    // `u64` has met a signed type. Wrapping sums and products have the same bits in either.
    let ignores_sign =
        binaries.iter().all(|f| matches!(f, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul))
            && inputs.iter().all(|input| {
                !matches!(input.unary(), UnaryOp::Abs | UnaryOp::Relu | UnaryOp::Sign)
            });
    if ignores_sign && is_exact_output { Ok(DType::I64) } else { Err(Invalid::MixedSigns.into()) }
}
