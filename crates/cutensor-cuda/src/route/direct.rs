//! Expresses work as one call to cuTENSOR, or says why it is not one.
//!
//! The modes are the nest's axes, so extents of 1, diagonals and mergeable modes are already gone,
//! and a tensor omits each mode along which its stride is zero.

use std::ops::Range;

use cutensor_core::nest::{Access, Nest};
use cutensor_core::operation::Form;
use cutensor_core::work::Work;
use cutensor_core::{
    Algorithm, BinaryOp, ComputeType, DType, Engine, Mode, OperandDescriptor, OperationDescriptor,
    PlanOptions, ReductionOp, TensorDescriptor, UnaryOp,
};
use cutensor_sys::{Version, cutensorOperator_t as Operator};

use super::{Call, Entry, Operand, Refusal, padded, tables};
use crate::{Capabilities, Target};

/// These releases corrupt the host's heap when they plan a permutation of [`LARGE`] elements or
/// more (NVIDIA/cuDecomp#112). A permutation is a case of the other element-wise operations.
const UNSAFE_WHEN_LARGE: Range<Version> = Version::new(2, 3, 0)..Version::new(2, 6, 0);
const LARGE: usize = 1 << 30;

/// Earlier releases can choose a slow kernel for a contraction unless they are asked for their
/// best-ranked one (cupy/cupy#9500).
const RANKS_BY_DEFAULT: Version = Version::new(2, 8, 0);

pub(crate) fn call(work: &Work, target: &Target, options: &PlanOptions) -> Result<Call, Refusal> {
    let operation = work.descriptor().ok_or("it runs single operations, not programs")?;
    if let Some(padding) = operation.padding() {
        let interior = Work::operation(padding.interior.clone()).map_err(|it| it.to_string())?;
        if interior.is_empty() {
            return Err("it takes no extent of 0".into());
        }
        let call = padded::call(operation, padding, call(&interior, target, options)?)?;
        check_size(&call, operation.output(), target)?;
        return Ok(call);
    }
    let nest = work.nest();
    if !target.capabilities().contains(Capabilities::CUTENSOR) {
        return Err(format!("it does not support sm_{}", target.architecture()));
    }
    if operation.compute_type() == ComputeType::Integer {
        return Err("it has no integer arithmetic".into());
    }
    if nest.is_empty_reduction() {
        return Err("it takes no extent of 0".into());
    }
    let entry = entry(operation, nest, options)?;
    let output = layout(nest, &nest.outputs()[0], "the output")?;
    let mut operands = (0..operation.inputs().len())
        .map(|input| operand(operation, nest, input, entry, options))
        .collect::<Result<Vec<_>, _>>()?;
    if !entry.is_elementwise() && operation.addend().is_none() {
        let (layout, operator) = (output.clone(), Operator::CUTENSOR_OP_IDENTITY);
        operands.push(Operand { layout, operator, input: None, is_negated: false });
    }
    // All of cuTENSOR's binary operators commute.
    if matches!(entry, Entry::Binary(_)) && operands[1].layout != output {
        operands.swap(0, 1);
    }
    let is_guarded = risks_narrow_sums(work);
    let algorithm = match options.algorithm() {
        // The others end in a GEMM, which may split the sum.
        _ if is_guarded && entry.contracts() => Algorithm::Gett,
        Algorithm::Ttgt | Algorithm::Tgett | Algorithm::Gett if !entry.contracts() => {
            Algorithm::Default
        }
        algorithm => algorithm,
    };
    let (compute, arithmetic) = (operation.compute_type(), operation.arithmetic_type());
    let needs_rank = entry.contracts()
        && target.cutensor_version() < RANKS_BY_DEFAULT
        && options.autotune_candidates() == 0;
    let mut call = Call {
        entry,
        operands,
        output,
        compute,
        arithmetic,
        algorithm,
        kernel_rank: needs_rank.then_some(0),
        is_trial: false,
        is_guarded,
        border: None,
    };
    check_last_operand(&call)?;
    check_modes(&call, nest, target)?;
    check_size(&call, call.output.tensor(), target)?;
    call.compute = compute_type(&call, target)?;
    Ok(call)
}

/// Whether `work` reduces halves into halves, in a compute type that is more precise than they are.
/// Given workspace, cuTENSOR has been seen to round parts of such a sum to the half type.
pub(super) fn risks_narrow_sums(work: &Work) -> bool {
    work.descriptor().is_some_and(|operation| {
        let dtype = operation.output().dtype();
        let is_waived = matches!(
            (operation.compute_type(), dtype),
            (ComputeType::BF16, _) | (ComputeType::F16, DType::F16)
        );
        // Three factors cannot do without workspace. They reach cuTENSOR only when it is forced.
        let can_be_guarded = match operation.form() {
            Form::SumProduct { factors } => factors == 2,
            Form::Reduction(reduction) => {
                matches!(reduction, ReductionOp::Sum | ReductionOp::Product)
            }
            _ => false,
        };
        dtype.is_half() && !is_waived && can_be_guarded && work.nest().reduced_size() > 1
    })
}

fn entry(
    operation: &OperationDescriptor,
    nest: &Nest,
    options: &PlanOptions,
) -> Result<Entry, Refusal> {
    let binary = |operator: BinaryOp| {
        if matches!(operator, BinaryOp::Min | BinaryOp::Max) && options.propagates_nan() {
            return Err(may_drop_nan(operator.name()));
        }
        tables::binary(operator).ok_or_else(|| format!("it has no {}", operator.name()))
    };
    Ok(match operation.form() {
        Form::Permutation => Entry::Permute,
        Form::Binary(f) => Entry::Binary(binary(f)?),
        Form::Trinary(f, g) => Entry::Trinary(binary(f)?, binary(g)?),
        Form::Reduction(reduction) if nest.reduced_size() > 1 => {
            Entry::Reduce(binary(reduction.combiner())?)
        }
        Form::Reduction(_) if operation.addend().is_none() => Entry::Permute,
        Form::Reduction(_) => {
            return Err("nothing is reduced, and its addition may read C when β is 0".into());
        }
        Form::BlockSparse { .. } => return Err("the tensors are not dense".into()),
        Form::SumProduct { factors: 2 } => Entry::Contract,
        Form::SumProduct { factors: 3 } => Entry::ContractTrinary,
        Form::SumProduct { factors } => {
            return Err(format!("it cannot multiply {factors} factors"));
        }
    })
}

fn may_drop_nan(operator: &str) -> Refusal {
    format!("its {operator} may drop NaN; `with_nan_propagation(false)` allows that")
}

fn operand(
    operation: &OperationDescriptor,
    nest: &Nest,
    input: usize,
    entry: Entry,
    options: &PlanOptions,
) -> Result<Operand, Refusal> {
    let role = format!("input {input}");
    let unary = effective_unary(&operation.inputs()[input]);
    let name = unary.name();
    let is_plain = matches!(unary, UnaryOp::Identity | UnaryOp::Conjugate);
    // Some releases accept a conjugate of C and ignore it.
    if operation.addend() == Some(input) && unary != UnaryOp::Identity {
        return Err(format!("it cannot apply {name} to C"));
    } else if entry.contracts() && !is_plain {
        return Err(format!("it cannot apply {name} to a factor ({role})"));
    } else if operation.arithmetic_type().is_complex() && !is_plain {
        return Err(format!("it has no complex {name}"));
    } else if unary == UnaryOp::Relu && options.propagates_nan() {
        return Err(may_drop_nan(name));
    } else if matches!(unary, UnaryOp::SoftPlus | UnaryOp::Mish)
        && options.engine() != Some(Engine::Cutensor)
    {
        return Err(format!("its {name} takes log(exp(x) + 1), which overflows for large x"));
    }
    let is_negated = matches!(
        (operation.form(), input),
        (Form::Binary(BinaryOp::Sub) | Form::Trinary(BinaryOp::Sub, _), 1)
            | (Form::Trinary(_, BinaryOp::Sub), 2)
    );
    Ok(Operand {
        operator: tables::unary(unary).ok_or_else(|| format!("it has no {name}"))?,
        layout: layout(nest, &nest.inputs()[input], &role)?,
        input: Some(input),
        is_negated,
    })
}

/// cuTENSOR refuses to conjugate real data, which changes nothing.
pub(super) fn effective_unary(input: &OperandDescriptor) -> UnaryOp {
    match input.unary() {
        UnaryOp::Conjugate if !input.tensor().dtype().is_complex() => UnaryOp::Identity,
        unary => unary,
    }
}

/// The tensor of `access` over some of the nest's axes, fastest first, with each axis as its mode.
pub(super) fn over_axes(
    nest: &Nest,
    access: &Access,
    axes: impl IntoIterator<Item = usize>,
) -> cutensor_core::Result<OperandDescriptor> {
    let mut axes: Vec<usize> = axes.into_iter().collect();
    axes.sort_by_key(|&axis| access.strides[axis].unsigned_abs());
    let extents: Vec<_> = axes.iter().map(|&axis| nest.extents()[axis]).collect();
    let strides: Vec<_> = axes.iter().map(|&axis| access.strides[axis]).collect();
    let modes: Vec<_> = axes.iter().map(|&axis| axis as Mode).collect();
    OperandDescriptor::new(TensorDescriptor::strided(&extents, &strides, access.dtype())?, &modes)
}

/// The axes along which `access` moves.
pub(super) fn walked_axes(access: &Access) -> impl Iterator<Item = usize> {
    (0..access.strides.len()).filter(|&axis| access.strides[axis] != 0)
}

/// The layout that cuTENSOR is given for `access`, if it takes those strides.
pub(super) fn layout(
    nest: &Nest,
    access: &Access,
    role: &str,
) -> Result<OperandDescriptor, Refusal> {
    if access.strides.iter().any(|&stride| stride < 0) {
        return Err(format!("{role} has a negative stride"));
    }
    match over_axes(nest, access, walked_axes(access)) {
        Ok(layout) if layout.tensor().has_distinct_elements() => Ok(layout),
        _ => Err(format!("{role} overlaps itself")),
    }
}

fn check_last_operand(call: &Call) -> Result<(), Refusal> {
    match call.entry {
        Entry::Permute => Ok(()),
        _ if call.operands.last().is_some_and(|last| last.layout == call.output) => Ok(()),
        Entry::Binary(_) => Err("neither input has the output's type and strides".into()),
        Entry::Trinary(..) => Err("the third input lacks the output's type and strides".into()),
        _ => Err("C lacks the output's type and strides".into()),
    }
}

/// The rules for the modes of reductions and contractions. Element-wise inputs may omit any.
fn check_modes(call: &Call, nest: &Nest, target: &Target) -> Result<(), Refusal> {
    if call.entry.is_elementwise() {
        return Ok(());
    }
    for (axis, extent) in nest.extents().iter().enumerate() {
        if !call.leading().iter().any(|input| input.layout.modes().contains(&(axis as Mode))) {
            let mode = if axis < nest.kept_rank() { "an output mode" } else { "a reduced mode" };
            return Err(format!("no input varies along {mode} of extent {extent}"));
        }
    }
    let (capabilities, version) = (target.capabilities(), target.cutensor_version());
    if call.entry == Entry::ContractTrinary
        && !capabilities.contains(Capabilities::TRINARY_CONTRACTION)
    {
        return Err(format!("release {version} cannot multiply three factors"));
    }
    // The library may treat any output mode as a batch mode.
    let kept_strides = (nest.inputs().iter().chain(nest.outputs()))
        .flat_map(|access| &access.strides[..nest.kept_rank()]);
    if call.entry.contracts()
        && !capabilities.contains(Capabilities::WIDE_BATCH_STRIDES)
        && let Some(stride) = kept_strides.max().filter(|&&stride| i32::try_from(stride).is_err())
    {
        return Err(format!("release {version} can mishandle a stride as large as {stride}"));
    }
    Ok(())
}

/// Spans count, and not only elements, since the library's trouble is with 32-bit offsets.
fn check_size(call: &Call, output: &TensorDescriptor, target: &Target) -> Result<(), Refusal> {
    let tensors = call.operands.iter().map(|operand| operand.layout.tensor()).chain([output]);
    let span = tensors.map(|tensor| tensor.span().len()).max().unwrap_or(0);
    let version = target.cutensor_version();
    if call.entry.is_elementwise() && span >= LARGE && UNSAFE_WHEN_LARGE.contains(&version) {
        return Err(format!("release {version} can corrupt memory on {span} elements"));
    }
    Ok(())
}

/// The compute type asked for, or else the IEEE type that it stands in for, which is more precise.
fn compute_type(call: &Call, target: &Target) -> Result<ComputeType, Refusal> {
    let inputs: Vec<DType> = call.leading().iter().map(Operand::dtype).collect();
    let output = call.output.tensor().dtype();
    let listed = tables::compute_types(call.entry, &inputs, output);
    let is_usable = |compute: &ComputeType| {
        listed.contains(compute) && target.capabilities().contains(tables::requirement(*compute))
    };
    let choices = [call.compute, ComputeType::for_dtype(call.arithmetic)];
    choices.into_iter().find(is_usable).ok_or_else(|| {
        let inputs: Vec<_> = inputs.iter().map(|dtype| dtype.name()).collect();
        format!("it cannot take {} to {output} in {}", inputs.join(" and "), call.arithmetic)
    })
}
