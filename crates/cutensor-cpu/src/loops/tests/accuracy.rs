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
    evaluate_all(isa, &[instruction], operands)
}

/// The same for the last of `instructions`.
fn evaluate_all<T: Element, R: Element + Default>(
    isa: Isa,
    instructions: &[Instruction],
    operands: &[&[T]],
) -> Vec<R> {
    let reduces = matches!(instructions, [Instruction::Reduce(..)]);
    let problem = Problem {
        inputs: &vec![("a", T::DTYPE); operands.len()],
        outputs: &[if reduces { "" } else { "a" }],
        reduced: if reduces { "a" } else { "" },
        program: &|push: Push<'_>| vec![(instructions.iter().fold(0, |_, &it| push(it)), None)],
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

/// Special values, then seeded ones: any bits, moderate ones, and those near 1 and near multiples of π/2.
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
        values.push(1.0 + (rng.f64() - 0.5) * 0.5f64.powi(rng.i32(0..50)));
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

/// The nearer of the two numbers that bisection on the bits leaves.
fn erf_inverse(y: f64) -> f64 {
    let size = y.abs();
    if size >= 1.0 || size.is_nan() {
        return if size == 1.0 { y * f64::INFINITY } else { f64::NAN };
    }
    let excess = |bits| match f64::from_bits(bits) {
        x if size < 0.5 => libm::erf(x) - size,
        x => (1.0 - size) - libm::erfc(x),
    };
    let (mut low, mut high) = (0, 7f64.to_bits());
    while high - low > 1 {
        let middle = low.midpoint(high);
        if excess(middle) < 0.0 { low = middle } else { high = middle }
    }
    f64::from_bits(if -excess(low) < excess(high) { low } else { high }).copysign(y)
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
    exp2_is_accurate: Exp2 = libm::exp2;
    log2_is_accurate: Log2 = libm::log2;
    log10_is_accurate: Log10 = libm::log10;
    asin_is_accurate: Asin = libm::asin;
    acos_is_accurate: Acos = libm::acos;
    atan_is_accurate: Atan = libm::atan;
    asinh_is_accurate: Asinh = libm::asinh;
    acosh_is_accurate: Acosh = |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) };
    atanh_is_accurate: Atanh = libm::atanh;
    erf_inverse_is_accurate: ErfInv = erf_inverse;
    sigmoid_is_accurate: Sigmoid = sigmoid;
    softplus_is_accurate: SoftPlus = softplus;
    swish_is_accurate: Swish = |x| gated(x, sigmoid);
    mish_is_accurate: Mish = |x| gated(x, |x| libm::tanh(softplus(x)));
}

/// Unrelated samples, then every pair of special values.
fn pairs() -> (Vec<f64>, Vec<f64>) {
    let (mut x, mut y) = (samples(2), samples(3));
    let special = x[..34].to_vec();
    x.extend(special.iter().flat_map(|&first| [first; 34]));
    y.extend(special.repeat(34));
    // Powers near 1 take large exponents to leave it.
    let mut rng = Rng::with_seed(5);
    for _ in 0..2000 {
        let base = 0.5 + 1.5 * rng.f64();
        x.extend([base; 2]);
        y.extend([85.0, 700.0].map(|limit| limit * (2.0 * rng.f64() - 1.0) / base.ln()));
    }
    (x, y)
}

#[test]
fn functions_of_two_operands_are_accurate() {
    let (x, y) = pairs();
    let instruction = |operator| Instruction::Binary(operator, 0, 1);
    check_function(instruction(BinaryOp::Pow), &x, &y, libm::pow);
    check_function(instruction(BinaryOp::Atan2), &x, &y, libm::atan2);
    check_function(instruction(BinaryOp::Hypot), &x, &y, libm::hypot);
}

#[test]
fn results_that_are_numbers_of_the_type_are_exact() {
    macro_rules! check {
        ($T:ty, $isa:expr) => {
            let powers = (2u64..200).flat_map(|base| (0..60).map(move |power| (base, power)));
            let fits = |&(base, power): &(u64, u32)| {
                base.checked_pow(power).is_some_and(|it| it >> <$T>::MANTISSA_DIGITS == 0)
            };
            let (x, (y, exact)): (Vec<_>, (Vec<_>, Vec<_>)) = powers
                .filter(fits)
                .map(|(base, power)| (base as $T, (power as $T, base.pow(power) as $T)))
                .unzip();
            let found: Vec<$T> =
                evaluate($isa, Instruction::Binary(BinaryOp::Pow, 0, 1), &[&x, &y]);
            assert_eq!(found, exact, "{}", $isa);

            let apply = |operator, x: &[$T]| {
                evaluate::<$T, $T>($isa, Instruction::Unary(operator, 0), &[x])
            };
            let least = <$T>::MIN_EXP - <$T>::MANTISSA_DIGITS as i32;
            let (powers, twos): (Vec<_>, Vec<_>) =
                (least..<$T>::MAX_EXP).map(|it| (it as $T, libm::ldexp(1.0, it) as $T)).unzip();
            assert!(apply(UnaryOp::Exp2, &powers) == twos && apply(UnaryOp::Log2, &twos) == powers);
            let (powers, tens): (Vec<_>, Vec<$T>) = (<$T>::MIN_10_EXP..=<$T>::MAX_10_EXP)
                .map(|it| (it as $T, format!("1e{it}").parse::<$T>().unwrap()))
                .unzip();
            assert_eq!(apply(UnaryOp::Log10, &tens), powers, "{}", $isa);
        };
    }
    for isa in Isa::available() {
        check!(f32, isa);
        check!(f64, isa);
    }
}

#[test]
fn extremes_of_integers_follow_their_sign() {
    macro_rules! check {
        ($($T:ty)*) => {$(
            for (isa, length) in Isa::available().flat_map(|isa| [3, 200].map(|length| (isa, length))) {
                let mut rng = Rng::with_seed(7);
                let x: Vec<$T> = (0..length).map(|_| rng.u64(..) as $T).collect();
                let reduce = |reduction| evaluate::<$T, $T>(isa, Instruction::Reduce(reduction, 0), &[&x]);
                assert_eq!(reduce(ReductionOp::Min).first(), x.iter().min(), "{isa}");
                assert_eq!(reduce(ReductionOp::Max).first(), x.iter().max(), "{isa}");
            }
        )*};
    }
    check!(u8 i8 u16 i16 u32 i32 u64 i64);
}

#[test]
fn remainders_of_floats_are_exact() {
    let (mut x, mut y) = pairs();
    // Multiples whose rounded quotient is whole, though the exact one is not.
    x.extend((1..500).map(|count| f64::from(count) * 0.1));
    y.resize(x.len(), 0.1);
    for isa in Isa::available() {
        let [quotients, remainders, rests] =
            [BinaryOp::FloorDiv, BinaryOp::Remainder, BinaryOp::Fmod].map(|operator| {
                evaluate::<f64, f64>(isa, Instruction::Binary(operator, 0, 1), &[&x, &y])
            });
        let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        for (at, (&x, &y)) in x.iter().zip(&y).enumerate() {
            let rest = libm::fmod(x, y);
            let borrows = rest * y.signum() < 0.0;
            assert!(same(rests[at], rest), "{isa} fmod({x:e}, {y:e})");
            let remainder = if borrows { rest + y } else { rest.copysign(y) };
            assert!(same(remainders[at], remainder), "{isa} {x:e} % {y:e}");
            let quotient = (((x - rest) / y).round() - f64::from(borrows)).copysign(x / y);
            assert!((x / y).abs() > 1e15 || same(quotients[at], quotient), "{isa} {x:e} // {y:e}");
        }
    }
}

#[test]
fn division_by_one_integer_is_exact() {
    macro_rules! check {
        ($($T:ty)*) => {$(
            let mut rng = Rng::with_seed(6);
            let ends = (0..70).flat_map(|near| [near, <$T>::MAX - near, <$T>::MIN + near, (<$T>::MAX / 2 - 2).wrapping_add(near), !near]);
            let mut x: Vec<$T> = ends.collect();
            x.extend((0..100).map(|_| (rng.i64(..) >> rng.u32(..64)) as $T));
            for (&y, isa) in x.iter().flat_map(|y| Isa::available().map(move |isa| (y, isa))) {
                let constant = Instruction::Constant(<$T>::DTYPE, cutensor_core::Scalar::from(y).to_bits(<$T>::DTYPE));
                for operator in [BinaryOp::FloorDiv, BinaryOp::Remainder, BinaryOp::Fmod] {
                    let exact = |&x: &$T| {
                        let (x, y) = (i128::from(x), i128::from(y));
                        let quotient = (x * y.signum()).checked_div_euclid(y.abs());
                        quotient.map_or(0, |quotient| match operator {
                            BinaryOp::FloorDiv => quotient,
                            BinaryOp::Remainder => x - quotient * y,
                            _ => x % y,
                        }) as $T
                    };
                    let found: Vec<$T> = evaluate_all(isa, &[constant, Instruction::Binary(operator, 0, 1)], &[&x]);
                    assert!(found.into_iter().eq(x.iter().map(exact)), "{isa} {operator:?} by {y} in {}", <$T>::DTYPE);
                }
            }
        )*};
    }
    check!(u8 i8 u16 i16 u32 i32 u64 i64);
}

#[test]
fn complex_functions_in_vectors_are_accurate() {
    let (re, im) = pairs();
    let z: Vec<_> = re.iter().zip(&im).map(|(&re, &im)| Complex64::new(re, im)).collect();
    let by: Vec<_> = z.iter().rev().copied().collect();
    let is_near =
        |found: f64, exact: f64| ulps(found, exact, exact, (53, f64::from_bits(1))) <= 4.0;
    for isa in Isa::available() {
        let sizes: Vec<f64> = evaluate(isa, Instruction::Unary(UnaryOp::Abs, 0), &[&z]);
        let grown: Vec<Complex64> = evaluate(isa, Instruction::Unary(UnaryOp::Exp, 0), &[&z]);
        let ratios: Vec<Complex64> =
            evaluate(isa, Instruction::Binary(BinaryOp::Div, 0, 1), &[&z, &by]);
        for (at, z) in z.iter().enumerate() {
            assert!(is_near(sizes[at], libm::hypot(z.re, z.im)), "{isa} |{z}|");
            let exact = [libm::cos(z.im), libm::sin(z.im)].map(|part| libm::exp(z.re) * part);
            let is_right = is_near(grown[at].re, exact[0]) && is_near(grown[at].im, exact[1]);
            assert!(is_right || !(z.re < 709.0 && z.im.is_finite()), "{isa} exp {z}");
            if [z, &by[at]].iter().all(|it| (1e-100..1e100).contains(&it.norm())) {
                let exact = z / by[at];
                assert!(
                    (ratios[at] - exact).norm() <= 4.0 * f64::EPSILON * exact.norm(),
                    "{isa} {z}"
                );
            }
        }
    }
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
