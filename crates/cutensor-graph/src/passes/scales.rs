//! Folds constant factors and additions into the α and β of einsums.

use cutensor::{BinaryOp, DType, Result, Scalar, UnaryOp};
use cutensor_fused::{Fused, FusedRef, Primitive};

use super::sweep::Sweep;
use crate::check::tensors::Tensors;
use crate::{Access, Dst, Op, Sym, TensorOpSpec};

pub(super) fn fold_scales(ops: Vec<Op>, tensors: &Tensors) -> Result<Vec<Op>> {
    let mut sweep = Sweep::new(&ops, tensors);
    for mut op in ops {
        absorb_operand_scales(&mut op, &mut sweep);
        let folded = fold_into_producer(&op, &mut sweep, tensors)?;
        sweep.push(folded.unwrap_or(op));
    }
    Ok(sweep.finish())
}

/// einsum(k·a, b) becomes k·einsum(a, b).
fn absorb_operand_scales(op: &mut Op, sweep: &mut Sweep<'_>) {
    let Some(TensorOpSpec::Einsum { beta, .. }) = op.prim() else { return };
    for factor in 0..op.ins.len() - usize::from(beta.is_some()) {
        while op.access[factor] == Access::Whole
            && let Some((position, scaling)) = sweep.private_producer(&op.ins[factor])
            && let Some(TensorOpSpec::Map(program)) = scaling.prim()
            && let Some(&[scale]) = linear_factors(program).as_deref()
            && sweep.reads_the_same_now(position, scaling)
            && let Sym::Prim(TensorOpSpec::Einsum { alpha, .. }) = &mut op.sym
            && let Some(scaled) = times(*alpha, scale, program.inputs()[0])
        {
            *alpha = scaled;
            let mut scaling = sweep.take(position);
            op.ins[factor] = scaling.ins.remove(0);
            op.access[factor] = scaling.access.remove(0);
            op.adopt(scaling.covers);
        }
    }
}

/// The einsum that computes `op`, where that is k·e or k·e + l·c and e is an einsum's result.
fn fold_into_producer(op: &Op, sweep: &mut Sweep<'_>, tensors: &Tensors) -> Result<Option<Op>> {
    let Some(TensorOpSpec::Map(program) | TensorOpSpec::Update { program, .. }) = op.prim() else {
        return Ok(None);
    };
    let Some(factors) = linear_factors(program) else { return Ok(None) };
    for operand in 0..factors.len() {
        let Some((position, producer)) = sweep.private_producer(&op.ins[operand]) else { continue };
        let Some(TensorOpSpec::Einsum { equation, alpha, beta }) = producer.prim() else {
            continue;
        };
        let result = tensors[tensors.id(&producer.out)].descriptor();
        let scaled = |scalar| times(scalar, factors[operand], result.dtype());
        let addend = (factors.len() == 2).then(|| 1 - operand);
        let new_beta = match (*beta, addend) {
            (None, None) => Some(None),
            (Some(beta), None) => scaled(beta).map(Some),
            (None, Some(addend)) => {
                let added = tensors[tensors.id(&op.ins[addend])].read(&op.access[addend])?;
                let fits = added.tensor().broadcast(result.extents()).is_ok();
                times(Scalar::ONE, factors[addend], result.dtype()).filter(|_| fits).map(Some)
            }
            (Some(_), Some(_)) => None,
        };
        let dst = match op.state_inputs()[..] {
            [] => Some(op.dst.clone()),
            [table] if op.access[table] == Access::Whole => {
                Some(Dst::window(&op.ins[table], &vec![0; result.rank()]))
            }
            _ => None,
        };
        let (Some(alpha), Some(beta), Some(dst)) = (scaled(*alpha), new_beta, dst) else {
            continue;
        };
        if op.access[operand] != Access::Whole || !sweep.reads_the_same_now(position, producer) {
            continue;
        }
        let sym = Sym::scaled_einsum(equation, alpha, beta);
        let mut folded = Op { sym, out: op.out.clone(), dst, ..sweep.take(position) };
        folded.ins.extend(addend.map(|addend| op.ins[addend].clone()));
        folded.access.extend(addend.map(|addend| op.access[addend].clone()));
        folded.adopt(op.covers.clone());
        return Ok(Some(folded));
    }
    Ok(None)
}

/// The product, if it is real and a normal number of the arithmetic. A zero or an infinity would
/// change which results are NaN.
fn times(scalar: Scalar, factor: f64, dtype: DType) -> Option<Scalar> {
    let product = scalar.to_complex().re * factor;
    (scalar.to_complex().im == 0.0 && is_normal(product, dtype)).then(|| product.into())
}

fn is_normal(value: f64, dtype: DType) -> bool {
    if dtype.real() == DType::F64 { value.is_normal() } else { (value as f32).is_normal() }
}

/// A step of a program that is linear in its inputs.
#[derive(Clone, Copy)]
enum Linear {
    Constant(f64),
    /// The factor of each input that appears, which it does once.
    Sum([Option<f64>; 2]),
}

/// The factor of each input, if `program` is k·x or k·x + l·y in one floating-point type.
fn linear_factors(program: &Fused) -> Option<Vec<f64>> {
    let (&[output], &[dtype, ref others @ ..]) = (program.outputs(), program.inputs()) else {
        return None;
    };
    let is_inexact = dtype.is_float() || dtype.is_complex();
    let has_one_type = others.iter().chain(program.step_types()).all(|&other| other == dtype);
    if !is_inexact || others.len() > 1 || !has_one_type {
        return None;
    }
    let mut terms: Vec<Linear> = Vec::with_capacity(program.len());
    for (primitive, operands) in program.steps() {
        let term = |position: usize| match operands[position] {
            FusedRef::Input(input) => {
                Some(Linear::Sum(std::array::from_fn(|index| (index == input).then_some(1.0))))
            }
            FusedRef::Step(step) => Some(terms[step]),
            FusedRef::Constant(index) => real_constant(program.constants()[index]),
        };
        let second = if operands.len() > 1 { Some(term(1)?) } else { None };
        terms.push(apply(*primitive, term(0)?, second, dtype)?);
    }
    let Linear::Sum(factors) = terms[output] else { return None };
    factors[..=others.len()].iter().copied().collect()
}

fn apply(
    primitive: Primitive,
    first: Linear,
    second: Option<Linear>,
    dtype: DType,
) -> Option<Linear> {
    use {Linear::*, Primitive::*};
    let scale = |sum: [Option<f64>; 2], by: f64| {
        let scaled = sum.map(|factor| factor.map(|factor| factor * by));
        scaled.iter().flatten().all(|&factor| is_normal(factor, dtype)).then_some(Sum(scaled))
    };
    match (primitive, first, second) {
        (AsType(_), Sum(sum), _) => Some(Sum(sum)),
        // The form that a double-precision complex constant takes.
        (AsType(DType::ComplexF64), Constant(value), _) => Some(Constant(value)),
        (Unary(UnaryOp::Negate), Sum(sum), _) => scale(sum, -1.0),
        (Binary(BinaryOp::Mul), Sum(sum), Some(Constant(by)))
        | (Binary(BinaryOp::Mul), Constant(by), Some(Sum(sum))) => scale(sum, by),
        (Binary(BinaryOp::Div), Sum(sum), Some(Constant(by))) => scale(sum, by.recip()),
        (Binary(operator @ (BinaryOp::Add | BinaryOp::Sub)), Sum(left), Some(Sum(right))) => {
            let sign = if operator == BinaryOp::Add { 1.0 } else { -1.0 };
            let is_disjoint = (0..2).all(|input| left[input].and(right[input]).is_none());
            let sum = [0, 1].map(|input| left[input].or(right[input].map(|factor| sign * factor)));
            is_disjoint.then_some(Sum(sum))
        }
        _ => None,
    }
}

fn real_constant((dtype, bits): (DType, u64)) -> Option<Linear> {
    let value = Scalar::from_bits(bits.into(), dtype).to_complex();
    // An imaginary part of −0 would change the sign of some zeros.
    let is_real = dtype.is_float() || dtype.is_complex() && value.im.to_bits() == 0;
    is_real.then_some(Linear::Constant(value.re))
}
