//! NumPy's element-wise functions at the values where libraries differ, with the right answers.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, PI};

use cutensor::DType::{self, BF16, ComplexF32, ComplexF64, F16, F32, F64, I8, I32, U8};
use cutensor::{BinaryOp, Complex, ReductionOp};
use cutensor_fused::{FusedBuilder, ParsedProgram};
use cutensor_tests::fused::Case;
use cutensor_tests::{Array, Formula, Value};

use crate::Target;

crate::on_every_device!(
    tests_jumps_and_outputs_see_rounded_halves,
    clip_takes_absent_and_unreachable_bounds,
    remainders_have_the_sign_of_the_divisor,
    integers_have_the_bitwise_operators,
    functions_of_floats_keep_special_values,
    the_largest_hypotenuse_is_finite,
    nextafter_takes_one_step_in_every_type,
    complex_functions_keep_special_values,
    negative_zero_is_less_than_zero,
    a_very_long_program_runs,
);

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn vector(dtype: DType, values: &[f64]) -> Array {
    Array::new(dtype, &[values.len()], values)
}

/// Bit for bit, but for the bits of a NaN.
fn are_same(found: &[f64], expected: &[f64]) -> bool {
    let bits = |value: &f64| (!value.is_nan()).then_some(value.to_bits());
    found.iter().map(bits).eq(expected.iter().map(bits))
}

impl Target {
    /// The outputs of `formulas` on `a` and `b`, which run as one program.
    fn formulas(&self, formulas: &[&str], inputs: &[Array]) -> Vec<Array> {
        let lines = formulas.iter().enumerate().map(|(at, formula)| format!("y{at} = {formula}\n"));
        let case = Case::parse(&String::from_iter(lines), inputs, &inputs[0].extents);
        case.run(&self.device, &self.options).unwrap().0
    }

    #[track_caller]
    fn expect(&self, inputs: &[Array], cases: &[(&str, &[f64])]) {
        let formulas: Vec<_> = cases.iter().map(|case| case.0).collect();
        for ((formula, expected), found) in cases.iter().zip(self.formulas(&formulas, inputs)) {
            let (found, dtype) = (found.reals(), inputs[0].dtype);
            assert!(are_same(&found, expected), "{formula} on {dtype} is {found:?}");
        }
    }
}

fn tests_jumps_and_outputs_see_rounded_halves(target: &Target) {
    // The products overflow, underflow, and round up to 2.
    let inputs = [
        vector(F16, &[300., 1e-4, 2. - 2f64.powi(-9)]),
        vector(F16, &[300., 1e-4, 1. + 2f64.powi(-10)]),
    ];
    target.expect(
        &inputs,
        &[
            ("isinf(a * b)", &[1., 0., 0.]),
            ("isfinite(a * b)", &[0., 1., 1.]),
            ("a * b > 0", &[1., 0., 1.]),
            ("where(a * b, 1, 0)", &[1., 0., 1.]),
            ("sign(a * b)", &[1., 0., 1.]),
            ("heaviside(a * b, 7)", &[1., 7., 1.]),
            ("floor(a * b)", &[INF, 0., 2.]),
            ("ceil(a * b)", &[INF, 0., 2.]),
            ("trunc(a * b)", &[INF, 0., 2.]),
            ("a * b // 1", &[NAN, 0., 2.]),
            ("a * b % 1", &[NAN, 0., 0.]),
        ],
    );

    let run = |outputs| {
        let program = ParsedProgram::new("p = a * a; y = p / a", &[("a", F16)], outputs).unwrap();
        let case = Case::new(program.graph().clone(), [vector(F16, &[300.; 2])], &[2]);
        Vec::from_iter(case.check(&target.device, &target.options).outputs.iter().map(Array::reals))
    };
    assert_eq!(run(&["p", "y"]), [[INF; 2]; 2]);
    assert_eq!(run(&["y"]), [[300.; 2]]);
}

fn clip_takes_absent_and_unreachable_bounds(target: &Target) {
    let bytes = [vector(U8, &[0., 7., 255.])];
    target.expect(
        &bytes,
        &[
            ("clip(a, 0, 1000)", &[0., 7., 255.]),
            ("clip(a, -1000, 9)", &[0., 7., 9.]),
            ("clip(a, 5, None)", &[5., 7., 255.]),
            ("clip(a, max=5)", &[0., 5., 5.]),
            ("clip(a, 9, 5)", &[5., 5., 5.]),
        ],
    );
    let builder = FusedBuilder::new();
    let graph = builder.finish([builder.input(U8).clamp(3, 1000)]).unwrap();
    let outcome = Case::new(graph, bytes, &[3]).check(&target.device, &target.options);
    assert_eq!(outcome.outputs[0].reals(), [3., 7., 255.]);
}

fn remainders_have_the_sign_of_the_divisor(target: &Target) {
    for dtype in [F16, F32, F64] {
        let inputs = [[-7.5, 7.5, 6., -1., 1., INF], [2., -2., -3., INF, 0., 1.]];
        target.expect(
            &inputs.map(|values| vector(dtype, &values)),
            &[
                ("a % b", &[0.5, -0.5, -0., INF, NAN, NAN]),
                ("fmod(a, b)", &[-1.5, 1.5, 0., -1., NAN, NAN]),
            ],
        );
    }
    let inputs = [[-7., 7., -128., 5.], [2., -2., -1., 0.]];
    target.expect(
        &inputs.map(|values| vector(I8, &values)),
        &[("a % b", &[1., -1., 0., 0.]), ("fmod(a, b)", &[-1., 1., 0., 0.])],
    );
}

fn integers_have_the_bitwise_operators(target: &Target) {
    target.expect(
        &[[6., -1., 0.], [3., 5., -8.]].map(|values| vector(I32, &values)),
        &[
            ("a ^ b", &[5., -6., -8.]),
            ("~a", &[-7., 0., -1.]),
            ("~u8(a)", &[249., 0., 255.]),
            ("sign(b)", &[1., 1., -1.]),
            ("signbit(a)", &[0., 1., 0.]),
            ("round(b * 5, -1)", &[20., 20., -40.]),
            ("a.imag + ones_like(a)", &[1., 1., 1.]),
        ],
    );
}

fn functions_of_floats_keep_special_values(target: &Target) {
    let inputs = [[0., -0., 3., NAN, -INF, 2.], [-0., -1., -4., INF, NAN, 2.]];
    target.expect(
        &inputs.map(|values| vector(F64, &values)),
        &[
            ("arctan2(a, b) * (a != 3)", &[PI, -PI, 0., NAN, NAN, FRAC_PI_4]),
            ("hypot(a, b) * (a != 2)", &[0., 1., 5., INF, INF, 0.]),
            ("copysign(b, a) * (a == a)", &[0., -1., 4., NAN, NAN, 2.]),
            ("fmin(a, b)", &[-0., -1., -4., INF, -INF, 2.]),
            ("fmax(a, b)", &[0., -0., 3., INF, -INF, 2.]),
            ("heaviside(a, b)", &[-0., -1., 1., NAN, 0., 1.]),
            ("signbit(a) & (a == a)", &[0., 1., 0., 0., 1., 0.]),
            ("sign(a)", &[0., 0., 1., NAN, -1., 1.]),
            ("exp2(b)", &[1., 0.5, 0.0625, INF, NAN, 4.]),
            ("complex(a, b).imag", &[-0., -1., -4., INF, NAN, 2.]),
        ],
    );
}

fn the_largest_hypotenuse_is_finite(target: &Target) {
    let inputs = [[f64::MAX, 0.5], [0.5, -f64::MAX]].map(|values| vector(F64, &values));
    let largest = &[f64::MAX; 2];
    target.expect(&inputs, &[("hypot(a, b)", largest), ("abs(complex(a, b))", largest)]);
}

fn nextafter_takes_one_step_in_every_type(target: &Target) {
    for (dtype, digits) in [(F16, 11), (BF16, 8), (F32, 24), (F64, 53)] {
        let number = |bits: u64| {
            Array { bytes: bits.to_le_bytes()[..dtype.size()].into(), ..vector(dtype, &[0.]) }
                .reals()[0]
        };
        let (binade, infinity) =
            (1u64 << (digits - 1), (1 << (8 * dtype.size() - 1)) - (1 << (digits - 1)));
        // Around zero, the ends of the lowest and highest binades, and an ordinary one.
        let edges = [
            1,
            binade,
            2 * binade,
            3 * binade,
            4 * binade,
            15 * binade,
            15 * binade + binade / 2,
            infinity - binade,
            infinity - 2,
        ];
        let bits: Vec<u64> =
            edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]).collect();
        let shifted = |step: u64, sign: f64| {
            Vec::from_iter(bits.iter().map(|bits| sign * number(bits + step)))
        };
        let (lower, upper) = (shifted(0, 1.), shifted(1, 1.));
        target.expect(
            &[vector(dtype, &lower), vector(dtype, &upper)],
            &[
                ("nextafter(a, inf)", &upper),
                ("nextafter(b, -inf)", &lower),
                ("nextafter(-a, -b)", &shifted(1, -1.)),
                ("nextafter(-b, 1)", &{
                    let mut inward = shifted(0, -1.);
                    inward[0] = -0.;
                    inward
                }),
                ("nextafter(b, b)", &upper),
                ("nextafter(a, nan)", &vec![NAN; bits.len()]),
            ],
        );
    }
}

fn complex_functions_keep_special_values(target: &Target) {
    let far = 2f64.ln() + 3f64.sqrt().mul_add(0.5, 1.).ln();
    let cases = [
        ("sign(a)", (3., -4.), (0.6, -0.8)),
        ("sign(a)", (0., 0.), (0., 0.)),
        ("sign(a)", (-INF, 5.), (-1., 0.)),
        ("round(a)", (2.5, -3.5), (2., -4.)),
        ("log2(a)", (-8., 0.), (3., PI / LN_2)),
        ("arcsin(a)", (2., 0.), (FRAC_PI_2, far)),
        ("arcsin(a)", (2., -0.), (FRAC_PI_2, -far)),
        ("arcsin(a)", (1e-20, -1e-20), (1e-20, -1e-20)),
        ("arccos(a)", (-INF, 1.), (PI, -INF)),
        ("arccosh(a)", (-2., -0.), (far, -PI)),
        ("arcsinh(a)", (-0., 2.), (-far, FRAC_PI_2)),
        ("arcsinh(a)", (1e30, 1e30), (1e30f64.ln() + 1.5 * LN_2, FRAC_PI_4)),
        ("arctanh(a)", (1., 0.), (INF, 0.)),
        ("arctanh(a)", (3., -0.), (LN_2 / 2., -FRAC_PI_2)),
        ("arctan(a)", (NAN, INF), (NAN, 0.)),
        ("isinf(a) + 0j", (NAN, -INF), (1., 0.)),
    ];
    let mut formulas: Vec<_> = cases.iter().map(|case| case.0).collect();
    formulas.dedup();
    for (dtype, epsilon) in [(ComplexF32, f32::EPSILON.into()), (ComplexF64, f64::EPSILON)] {
        let z = |at: usize| Value::Complex(Complex::new(cases[at].1.0, cases[at].1.1));
        let results = target.formulas(&formulas, &[Array::from_fn(dtype, &[cases.len()], z)]);
        for (at, (formula, z, (re, im))) in cases.into_iter().enumerate() {
            let found =
                results[formulas.iter().position(|&it| it == formula).unwrap()].get(at).complex();
            let is_near = |found: f64, part: f64| match part.is_finite() {
                true => (found - part).abs() <= 4. * epsilon * part.abs(),
                false => are_same(&[found], &[part]),
            };
            assert!(
                is_near(found.re, re) && is_near(found.im, im),
                "{formula} of {z:?} is {found}"
            );
        }
    }
}

fn negative_zero_is_less_than_zero(target: &Target) {
    for dtype in [F16, F32, F64] {
        for (reduction, odd) in [(ReductionOp::Min, -0.), (ReductionOp::Max, 0.)] {
            // Each row, and each column, has its one odd zero in another place.
            let zeros = Array::from_fn(dtype, &[67, 67], |at| {
                Value::Real(if at % 68 == 0 { odd } else { -odd })
            });
            for equation in ["ij->i", "ij->j"] {
                let case = cutensor_tests::Case::new(
                    Formula::Reduction(reduction),
                    equation,
                    [zeros.clone()],
                );
                assert!(
                    are_same(&target.check(&case).reals(), &[odd; 67]),
                    "{reduction:?} {equation}"
                );
            }
        }
        let inputs = [[0., -0.], [-0., 0.]].map(|values| vector(dtype, &values));
        target.expect(&inputs, &[("minimum(a, b)", &[-0.; 2]), ("maximum(a, b)", &[0.; 2])]);
        let case = cutensor_tests::Case::new(Formula::Binary(BinaryOp::Min), "i,i->i", inputs);
        assert!(are_same(&target.check(&case).reals(), &[-0.; 2]));
    }
}

/// On a GPU it is several functions, between which values of several types stay live.
fn a_very_long_program_runs(target: &Target) {
    let step = |at: usize| {
        format!("y = where(p, y * b, y) + {}; w = w ^ i32(y); y = y % 1000.5\n", at % 97)
    };
    let program =
        format!("p = a > 1; y = a; w = i32(b)\n{}z = y + w", String::from_iter((0..300).map(step)));
    let inputs = [vector(F64, &[1., 2., 3.]), vector(F64, &[3., -2., 5.])];
    let expected = [(1f64, 3.), (2., -2.), (3., 5.)].map(|(a, b)| {
        let (y, w) = (0..300).fold((a, b as i32), |(y, w), at| {
            let y = if a > 1. { y * b } else { y } + f64::from(at % 97);
            (y.rem_euclid(1000.5), w ^ y as i32)
        });
        y + f64::from(w)
    });
    let (outputs, explanation) =
        Case::parse(&program, &inputs, &[3]).run(&target.device, &target.options).unwrap();
    assert_eq!(outputs[0].reals(), expected);
    // NVRTC takes time out of proportion to the length of a function.
    let functions =
        explanation.steps()[0].source().into_iter().flat_map(|source| source.split("\n}\n"));
    assert!(functions.map(|function| function.lines().count()).all(|lines| lines < 500));
}
