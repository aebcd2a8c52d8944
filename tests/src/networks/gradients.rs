//! Gradients against finite differences of the reference.

use cutensor::{Device, Input, PlanOptions, Scalar, UnaryOp};
use fastrand::Rng;
use num_complex::Complex64;

use super::EXACT_TYPES;
use super::generate::sum_product;
use crate::generate::{Data, fill};
use crate::reference::{self, Estimate};
use crate::{Array, Buffer, Case, Value};

/// Checks the gradients of seeded sums, contractions and networks.
pub fn random_gradients(cases: u64, device: &Device, options: &PlanOptions) {
    for seed in 0..cases {
        let rng = &mut Rng::with_seed(seed);
        let mut case = sum_product(rng, 1 + seed as usize % 5, 24, EXACT_TYPES);
        for input in &mut case.inputs {
            if input.array.dtype.is_complex() && input.unary == UnaryOp::Negate {
                input.unary = UnaryOp::Identity;
            }
        }
        check_gradients(&case, device, options);
    }
}

/// Checks the gradient of each input of `case`, whose type is `F64` or `ComplexF64`: alone, and by reverse
/// mode with all the other factors' and with some.
///
/// The loss is Re Σ conj(cotangent)·output. It is linear in each input, so a difference is its
/// derivative whatever the step.
pub fn check_gradients(case: &Case, device: &Device, options: &PlanOptions) {
    let mut cotangent = case.output.clone();
    fill(&mut Rng::with_seed(1), &mut cotangent, Data::Random);
    let all: Vec<_> = (0..case.formula.reduced_inputs().max(1)).collect();
    let some: Vec<_> = all.iter().rev().copied().step_by(3).collect();
    let together: Vec<_> = [all, some]
        .iter()
        .flat_map(|it| reverse_mode(case, it, &cotangent, device, options))
        .collect();
    for index in 0..case.inputs.len() {
        let mut ways = vec![gradient(case, index, &cotangent, device, options)];
        ways.extend(together.iter().filter(|(own, _)| *own == index).map(|(_, it)| it.clone()));
        // An input whose elements share memory cannot be changed one element at a time.
        let (input, mut moved) = (&case.inputs[index].array, case.clone());
        let positions = input.positions();
        let packed = Array::from_fn(input.dtype, &input.extents, |at| input.get(positions[at]));
        moved.inputs[index].array = packed.clone();
        let base = loss(&moved, &cotangent);
        for element in (0..positions.len()).step_by(1 + positions.len() / 64) {
            let mut difference = |step: Complex64| {
                let value = packed.get(element);
                moved.inputs[index].array.set(element, Value::Complex(value.complex() + step));
                let changed = loss(&moved, &cotangent);
                moved.inputs[index].array.set(element, value);
                changed - base
            };
            let imaginary = if input.dtype.is_complex() { difference(Complex64::I) } else { 0.0 };
            let expected = Complex64::new(difference(Complex64::ONE), imaginary);
            for (way, found) in ways.iter().map(|it| it.get(element).complex()).enumerate() {
                assert!(
                    (found - expected).norm() < 1e-9 * (1.0 + base.abs()),
                    "element {element} of gradient {index} is {found} in way {way}, but should be {expected}\n{case}"
                );
            }
        }
    }
}

/// The gradients of the `wanted` factors from one plan, each with its position.
pub fn reverse_mode(
    case: &Case,
    wanted: &[usize],
    cotangent: &Array,
    device: &Device,
    options: &PlanOptions,
) -> Vec<(usize, Array)> {
    let plan = device.plan_with(&case.descriptor().unwrap().gradients(wanted).unwrap(), options);
    let plan = plan.unwrap_or_else(|error| panic!("{error}\n{case}"));
    assert!(options.workspace_cap().is_none_or(|cap| plan.workspace_bytes() <= cap));
    let arrays = [cotangent]
        .into_iter()
        .chain(case.inputs.iter().map(|it| &it.array))
        .take(plan.inputs().len());
    let buffers: Vec<_> = arrays.map(|array| Buffer::new(device, array).unwrap()).collect();
    let inputs: Vec<Input> = buffers.iter().map(|buffer| buffer.view().unwrap().into()).collect();
    let poisoned =
        plan.outputs().iter().map(|it| Array::filled(it.dtype(), it.extents(), f64::NAN));
    let mut outputs: Vec<_> = poisoned.map(|array| Buffer::new(device, &array).unwrap()).collect();
    let mut views: Vec<_> = outputs.iter_mut().map(|it| it.view_mut().unwrap()).collect();
    plan.execute(&inputs, &mut views, &[case.scalars[0].into()]).unwrap();
    wanted.iter().copied().zip(outputs.iter().map(|it| it.read().unwrap())).collect()
}

fn loss(case: &Case, cotangent: &Array) -> f64 {
    let term = |(estimate, position): (Estimate, usize)| {
        let Estimate::Near(value, _) = estimate else { panic!("no definite result\n{case}") };
        (cotangent.get(position).complex().conj() * value.complex()).re
    };
    reference::evaluate(case).into_iter().zip(cotangent.positions()).map(term).sum()
}

fn gradient(
    case: &Case,
    index: usize,
    cotangent: &Array,
    device: &Device,
    options: &PlanOptions,
) -> Array {
    let input = &case.inputs[index];
    let operation = case.descriptor().unwrap().vjp(index).unwrap();
    let plan = device.plan_with(&operation, options).unwrap();
    let factors = case.formula.reduced_inputs().max(1);
    let others = (0..factors).filter(|&other| other != index && index < factors);
    let arrays = [cotangent].into_iter().chain(others.map(|other| &case.inputs[other].array));
    let buffers: Vec<_> = arrays.map(|array| Buffer::new(device, array).unwrap()).collect();
    let inputs: Vec<Input> = buffers.iter().map(|buffer| buffer.view().unwrap().into()).collect();

    let scalar = case.scalars[usize::from(index >= factors)].complex();
    let scalar = if input.unary == UnaryOp::Conjugate { scalar } else { scalar.conj() };
    let poisoned = Array::filled(input.array.dtype, &input.array.extents, f64::NAN);
    let mut output = Buffer::new(device, &poisoned).unwrap();
    plan.execute(&inputs, &mut [output.view_mut().unwrap()], &[Scalar::from(scalar)]).unwrap();
    output.read().unwrap()
}
