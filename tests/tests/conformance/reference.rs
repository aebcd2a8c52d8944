//! The reference against known values, and the comparison against planted mistakes.

use approx::assert_relative_eq;
use cutensor::DType::{self, BF16, Bool, F16, F32, F64, I8, I32, U8};
use cutensor::{BinaryOp, ComputeType, UnaryOp};
use cutensor_tests::Value::{Integer, Real};
use cutensor_tests::reference::{evaluate, scalar};
use cutensor_tests::{Array, Case, Formula, compare};

#[test]
fn functions_have_their_tabulated_values() {
    for (operator, x, expected) in [
        (UnaryOp::ErfInv, 0.5, 0.476_936_276_204_469_9),
        (UnaryOp::ErfInv, -0.999, -2.326_753_765_513_524_6),
        (UnaryOp::Sigmoid, 1., 0.731_058_578_630_004_9),
        (UnaryOp::Mish, 1., 0.865_098_388_267_310_3),
        (UnaryOp::SoftPlus, 1000., 1000.),
        (UnaryOp::Round, 2.5, 2.),
    ] {
        assert_relative_eq!(
            scalar::unary(operator, Real(x), F64).complex().re,
            expected,
            max_relative = 1e-14
        );
    }
    assert_eq!(scalar::binary(BinaryOp::FloorDiv, Real(1.), Real(0.1), F64), Real(9.));
}

#[test]
fn integers_wrap_and_round_down() {
    for (operator, x, y, expected) in [
        (BinaryOp::Add, 127, 1, -128),
        (BinaryOp::Pow, 3, 5, -13),
        (BinaryOp::Pow, -1, -3, -1),
        (BinaryOp::Pow, 2, -1, 0),
        (BinaryOp::FloorDiv, -7, 2, -4),
        (BinaryOp::FloorDiv, 7, -2, -4),
        (BinaryOp::FloorDiv, -128, -1, -128),
        (BinaryOp::FloorDiv, 7, 0, 0),
        (BinaryOp::ShiftLeft, 3, 6, -64),
        (BinaryOp::ShiftLeft, 3, 8, 0),
        (BinaryOp::ShiftRight, -7, 1, -4),
        (BinaryOp::ShiftRight, -7, -1, -1),
        (BinaryOp::ShiftRight, 127, 8, 0),
        (BinaryOp::BitXor, -1, 5, -6),
    ] {
        assert_eq!(scalar::binary(operator, Integer(x), Integer(y), I8), Integer(expected));
    }
}

#[test]
fn casts_saturate_and_round_once() {
    for (value, dtype, expected) in [
        (3e9, I32, Integer(i32::MAX.into())),
        (-1.5, U8, Integer(0)),
        (f64::NAN, I8, Integer(0)),
        (f64::NAN, Bool, Integer(1)),
        (65_519., F16, Real(65_504.)),
        (65_520., F16, Real(f64::INFINITY)),
        (2049. + 1e-9, F16, Real(2050.)),
        (257., BF16, Real(256.)),
    ] {
        assert_eq!(Real(value).cast(dtype), expected);
    }
}

/// Whether the comparison accepts these elements as the case's result.
fn accepts(case: &Case, values: &[f64]) -> bool {
    let mut after = case.output.clone();
    for (position, &value) in after.positions().into_iter().zip(values) {
        after.set(position, value.into());
    }
    compare(&evaluate(case), &case.output, &after).is_ok()
}

#[test]
fn one_lost_term_in_a_long_sum_is_noticed() {
    let case = Case::einsum("i->", [Array::filled(F32, &[1_000_000], 0.5)]);
    assert!(accepts(&case, &[500_000.]));
    assert!(!accepts(&case, &[499_999.5]));
}

#[test]
fn lost_precision_is_noticed_unless_permitted() {
    let squared =
        |dtype: DType| Case::einsum("i,i->", [(); 2].map(|()| Array::filled(dtype, &[1], 1.1)));
    assert!(accepts(&squared(F32), &[1.21]));
    assert!(!accepts(&squared(F32), &[1.209]));
    assert!(accepts(&Case { compute: ComputeType::TF32, ..squared(F32) }, &[1.209]));
    assert!(!accepts(&squared(F64), &[1.21f32.into()]));
}

#[test]
fn a_dropped_or_invented_nan_is_noticed() {
    let operands = [Array::new(F32, &[2], &[f64::NAN, 1.]), Array::iota(F32, &[2])];
    let case = Case::new(Formula::Binary(BinaryOp::Max), "i,i->i", operands);
    assert!(accepts(&case, &[f64::NAN, 1.]));
    assert!(!accepts(&case, &[0., 1.]));
    assert!(!accepts(&case, &[f64::NAN, f64::NAN]));
}

#[test]
fn a_write_between_elements_is_noticed() {
    let output = Array::filled(F32, &[3], 9.).window(&[2], &[2], 0);
    let case = Case { output, ..Case::einsum("i->i", [Array::iota(F32, &[2])]) };
    let verdict = |gap| {
        compare(
            &evaluate(&case),
            &case.output,
            &Array::new(F32, &[3], &[0., gap, 1.]).window(&[2], &[2], 0),
        )
    };
    assert!(verdict(9.).is_ok());
    assert!(verdict(0.).unwrap_err().contains("position 1"));
}
