//! Rounding errors and special values.

use cutensor_core::program::Instruction;
use cutensor_core::{BinaryOp, DType, Element, ReductionOp, UnaryOp};
use fastrand::Rng;
use half::{bf16, f16};
use num_complex::Complex64;

use super::harness::{Problem, Push, run};
use crate::Isa;
use crate::loops::LoopPlan;

/// The results of `instruction` on vectors, or its one result if it reduces.
fn evaluate<T: Element, R: Element + Default>(
    isa: Isa,
    instruction: Instruction,
    operands: &[&[T]],
) -> Vec<R> {
    let reduces = matches!(instruction, Instruction::Reduce(..));
    let problem = Problem {
        inputs: &vec![("a", T::DTYPE); operands.len()],
        outputs: &[if reduces { "" } else { "a" }],
        reduced: if reduces { "a" } else { "" },
        program: &|push: Push<'_>| vec![(push(instruction), None)],
        is_in_place: false,
    };
    let nest = problem.nest(&[operands[0].len()], 0);
    assert_eq!(nest.outputs()[0].dtype(), R::DTYPE);
    let mut results = vec![R::default(); nest.kept_size()];
    let inputs: Vec<_> = operands.iter().map(|data| data.as_ptr().expose_provenance()).collect();
    let plan = LoopPlan::new(&nest, &|| 1, None, isa).unwrap();
    run(&plan, &inputs, &[results.as_mut_ptr().expose_provenance()]);
    results
}

/// Special values, then seeded ones: any bits, moderate ones, and those near multiples of π/2.
fn samples(seed: u64) -> Vec<f64> {
    let special = [0.0, 0.5, 1.0, 2.0, 3.0, 88.7, 89.4, 103.0, 709.7, 710.4, 745.0, 1e-40, 1e-310];
    let special = special.into_iter().chain([f32::MAX.into(), f64::MAX, f64::INFINITY, f64::NAN]);
    let mut values: Vec<_> = special.flat_map(|x| [x, -x]).collect();
    let mut rng = Rng::with_seed(seed);
    for _ in 0..2000 {
        values.extend([f64::from_bits(rng.u64(..)), f32::from_bits(rng.u32(..)).into()]);
        values.extend(
            [0.01, 1.0, 4.0, 20.0, 110.0, 750.0].map(|range| (rng.f64() * 2.0 - 1.0) * range),
        );
        values.push(f64::from(rng.i32(-600_000..600_000)) * std::f64::consts::FRAC_PI_2);
    }
    values
}

/// The error in units of the last place of a type with these digits and this least step.
fn ulps(actual: f64, exact: f64, rounded: f64, (digits, least): (u32, f64)) -> f64 {
    if actual.is_nan() || !rounded.is_finite() || exact == 0.0 && actual == 0.0 {
        let agree = actual.to_bits() == rounded.to_bits() || actual.is_nan() && rounded.is_nan();
        return if agree { 0.0 } else { f64::INFINITY };
    }
    let step = libm::ldexp(1.0, libm::frexp(exact).1 - digits as i32);
    (actual - exact).abs() / if exact == 0.0 { least } else { step.max(least) }
}

fn check_function(instruction: Instruction, x: &[f64], y: &[f64], exact: impl Fn(f64, f64) -> f64) {
    let narrow = |values: &[f64]| values.iter().map(|&value| value as f32).collect::<Vec<_>>();
    for isa in Isa::available() {
        let singles: Vec<f32> = evaluate(isa, instruction, &[&narrow(x), &narrow(y)]);
        let doubles: Vec<f64> = evaluate(isa, instruction, &[x, y]);
        for (index, (&x, &y)) in x.iter().zip(y).enumerate() {
            let (actual, wanted) = (singles[index], exact((x as f32).into(), (y as f32).into()));
            let error = ulps(actual.into(), wanted, (wanted as f32).into(), (24, 2f64.powi(-149)));
            assert!(
                error <= 4.0,
                "{isa} f32 {instruction:?} of {x:e}, {y:e}: {actual:e}, not {wanted:e}"
            );
            let (actual, wanted) = (doubles[index], exact(x, y));
            let error = ulps(actual, wanted, wanted, (53, f64::from_bits(1)));
            assert!(
                error <= 4.0,
                "{isa} f64 {instruction:?} of {x:e}, {y:e}: {actual:e}, not {wanted:e}"
            );
        }
    }
}

fn softplus(x: f64) -> f64 {
    if x > 0.0 { x + libm::log1p(libm::exp(-x)) } else { libm::log1p(libm::exp(x)) }
}

/// x times `gate(x)`, which far below zero is eˣ and would underflow before the product does.
fn gated(x: f64, gate: impl Fn(f64) -> f64) -> f64 {
    if x < -700.0 { x * libm::exp(x + 100.0) * libm::exp(-100.0) } else { x * gate(x) }
}

fn sigmoid(x: f64) -> f64 {
    if x < -40.0 { libm::exp(x) } else { 1.0 / (1.0 + libm::exp(-x)) }
}

macro_rules! within_four_ulps {
    ($($name:ident: $operator:ident = $exact:expr;)*) => {$(
        #[test]
        fn $name() {
            let (values, exact): (_, fn(f64) -> f64) = (samples(1), $exact);
            check_function(Instruction::Unary(UnaryOp::$operator, 0), &values, &values, |x, _| exact(x));
        }
    )*};
}

within_four_ulps! {
    exp_is_accurate: Exp = libm::exp;
    expm1_is_accurate: Expm1 = libm::expm1;
    log_is_accurate: Log = libm::log;
    log1p_is_accurate: Log1p = libm::log1p;
    sin_is_accurate: Sin = libm::sin;
    cos_is_accurate: Cos = libm::cos;
    tan_is_accurate: Tan = libm::tan;
    sinh_is_accurate: Sinh = libm::sinh;
    cosh_is_accurate: Cosh = libm::cosh;
    tanh_is_accurate: Tanh = libm::tanh;
    erf_is_accurate: Erf = libm::erf;
    sigmoid_is_accurate: Sigmoid = sigmoid;
    softplus_is_accurate: SoftPlus = softplus;
    swish_is_accurate: Swish = |x| gated(x, sigmoid);
    mish_is_accurate: Mish = |x| gated(x, |x| libm::tanh(softplus(x)));
}

#[test]
fn pow_is_accurate() {
    let (mut x, mut y) = (samples(2), samples(3));
    let special = samples(0);
    for (&base, &exponent) in
        special[..34].iter().flat_map(|x| special[..34].iter().map(move |y| (x, y)))
    {
        x.push(base);
        y.push(exponent);
    }
    check_function(Instruction::Binary(BinaryOp::Pow, 0, 1), &x, &y, libm::pow);
}

#[test]
fn erf_inverse_undoes_erf() {
    let x: Vec<_> = (-60..1).flat_map(|power| [0.7, -0.9].map(|x| x * 2f64.powi(power))).collect();
    let y: Vec<_> = x.iter().map(|&x| libm::erf(x)).collect();
    let back: Vec<f64> = evaluate(Isa::current(), Instruction::Unary(UnaryOp::ErfInv, 0), &[&y]);
    assert!(x.iter().zip(back).all(|(x, back)| (back / x - 1.0).abs() < 4.0 * f64::EPSILON));
}

#[test]
fn the_sign_of_zero_chooses_the_side_of_a_branch_cut() {
    let z = [Complex64::new(-4.0, 0.0), Complex64::new(-4.0, -0.0)];
    let apply =
        |operator| evaluate::<_, Complex64>(Isa::current(), Instruction::Unary(operator, 0), &[&z]);
    assert_eq!(apply(UnaryOp::Sqrt), [2.0, -2.0].map(|im| Complex64::new(0.0, im)));
    let pi = std::f64::consts::PI;
    assert_eq!(apply(UnaryOp::Log), [pi, -pi].map(|im| Complex64::new(4f64.ln(), im)));
}

#[test]
fn casts_round_and_saturate() {
    let mut values: Vec<_> = samples(4).iter().map(|&value| value as f32).collect();
    values.extend([127.5, 128.0, -128.9, 65520.0, 2147483648.0, -2147483648.0, 257.0]);
    macro_rules! check {
        ($($rust:ty: $expected:expr),*) => {$(
            for isa in Isa::available() {
                let actual: Vec<$rust> = evaluate(isa, Instruction::Cast(<$rust>::DTYPE, 0), &[&values]);
                let expected: Vec<$rust> = values.iter().copied().map($expected).collect();
                assert!(format!("{actual:?}") == format!("{expected:?}"), "{isa} {}", <$rust>::DTYPE);
            }
        )*};
    }
    check!(i8: |x| x as _, u8: |x| x as _, i16: |x| x as _, u16: |x| x as _, i32: |x| x as _);
    check!(i64: |x| x as _, f16: f16::from_f32, bf16: bf16::from_f32);
    let above_a_tie = [1.0 + 2f64.powi(-11) + 2f64.powi(-40); 2];
    let halves: Vec<f16> =
        evaluate(Isa::current(), Instruction::Cast(DType::F16, 0), &[&above_a_tie]);
    assert_eq!(halves[0].to_f64(), 1.0 + 2f64.powi(-10));
}

#[test]
fn a_long_single_precision_sum_stays_accurate() {
    let terms = vec![0.1f32; 3_000_001];
    for isa in Isa::available() {
        let sum: Vec<f32> = evaluate(isa, Instruction::Reduce(ReductionOp::Sum, 0), &[&terms]);
        assert!((f64::from(sum[0]) / 300_000.1 - 1.0).abs() < 2e-6, "{isa}: {sum:?}");
    }
}

#[test]
fn the_greatest_is_nan_wherever_that_is() {
    for (isa, position) in Isa::available().flat_map(|isa| (0..50).map(move |at| (isa, at))) {
        let mut values = [1f32; 50];
        values[position] = f32::NAN;
        let greatest: Vec<f32> =
            evaluate(isa, Instruction::Reduce(ReductionOp::Max, 0), &[&values]);
        assert!(greatest[0].is_nan(), "{isa} at {position}");
    }
}
