//! Small cases of the kinds that tensor libraries are known to get wrong, with their answers.

use cutensor::DType::{BF16, Bool, ComplexF32, ComplexF64, F16, F32, F64, I32, I64, U32, U64};
use cutensor::{BinaryOp, Complex, Input, OperationDescriptor, ReductionOp, Tensor, UnaryOp};
use cutensor_tests::{Array, Case, Formula, Value};

use crate::Target;

crate::on_every_device!(
    equations_with_equal_shapes_keep_their_own_plans,
    views_may_start_at_any_element,
    sliced_operands_need_no_copy,
    the_stride_of_a_unit_extent_is_ignored,
    subtraction_works_across_a_unit_extent,
    an_empty_batch_gives_an_empty_or_zero_result,
    reducing_nothing_or_one_element_copies,
    extremes_start_from_infinity_and_keep_nan,
    contractions_may_give_a_vector_or_a_scalar,
    halves_accumulate_and_scale_in_single_precision,
    a_trace_sums_the_diagonal,
    threads_may_share_a_device,
    contracted_modes_pair_by_label_not_by_position,
    a_unit_batch_broadcasts_from_either_side,
    an_empty_sum_still_applies_beta,
    sliding_windows_may_overlap,
    conjugation_applies_to_the_accumulated_operand,
    any_nonzero_byte_is_true,
    a_negative_power_of_a_huge_complex_number_is_zero,
    complex_division_works_up_to_the_largest_number,
    integers_are_rounded_once,
    a_scalar_that_would_overflow_is_refused,
);

fn equations_with_equal_shapes_keep_their_own_plans(target: &Target) {
    let run = |equation| {
        target
            .check(&Case::einsum(equation, [Array::iota(F64, &[2; 4]), Array::iota(F64, &[2; 2])]))
            .reals()
    };
    assert_eq!(run("ijkl,ik->jl"), [48., 54., 72., 78.]);
    assert_eq!(run("ijkl,jl->ik"), [24., 36., 72., 84.]);
}

fn views_may_start_at_any_element(target: &Target) {
    let (a, b) = (
        Array::iota(F32, &[16]).window(&[1, 4], &[4, 1], 0),
        Array::iota(F32, &[4]).window(&[1, 1], &[1, 1], 3),
    );
    let output = Array::filled(F32, &[8], -1.).window(&[4, 1], &[1, 1], 2);
    let result = target.check(&Case { output, ..Case::einsum("ji,jk->ik", [a, b]) });
    assert_eq!(result.window(&[8], &[1], 0).reals(), [-1., -1., 0., 3., 6., 9., -1., -1.]);
}

fn sliced_operands_need_no_copy(target: &Target) {
    let target = Target {
        device: target.device.clone(),
        options: target.options.clone().with_copies(false),
    };
    let buffer = Array::iota(F64, &[16]);
    for (offset, expected) in [(0, [20., 23., 68., 83.]), (1, [32., 38., 80., 98.])] {
        let operands =
            [buffer.window(&[2, 3], &[4, 1], offset), buffer.window(&[3, 2], &[4, 1], 0)];
        assert_eq!(target.check(&Case::einsum("ij,jk->ik", operands)).reals(), expected);
    }
}

fn the_stride_of_a_unit_extent_is_ignored(target: &Target) {
    let new_axis = Array::iota(F64, &[3]).window(&[1, 3], &[0, 1], 0);
    assert_eq!(
        target.check(&Case::einsum("mn,ln->ml", [new_axis, Array::iota(F64, &[2, 3])])).reals(),
        [5., 14.]
    );

    let last_row = Array::filled(F32, &[16_384], 1.).window(&[1, 2048], &[16_384, 1], 14_336);
    let columns = Array::filled(F32, &[32, 2048], 1.).window(&[2048, 32], &[1, 2048], 0);
    assert_eq!(target.check(&Case::einsum("ij,jk->ik", [last_row, columns])).reals(), [2048.; 32]);
}

fn subtraction_works_across_a_unit_extent(target: &Target) {
    let ones = Array::filled(F64, &[4, 1, 5], 1.);
    let case = Case::new(Formula::Binary(BinaryOp::Sub), "ijk,ijk->ijk", [ones.clone(), ones]);
    assert_eq!(target.check(&case).reals(), [0.; 20]);
}

fn an_empty_batch_gives_an_empty_or_zero_result(target: &Target) {
    let run = |equation| {
        target.check(&Case::einsum(equation, [Array::iota(F32, &[0, 512, 8, 8])])).reals()
    };
    assert_eq!(run("abcd->abcd"), [0.; 0]);
    assert_eq!(run("abcd->bcd"), vec![0.; 512 * 8 * 8]);
}

fn reducing_nothing_or_one_element_copies(target: &Target) {
    assert_eq!(
        target.check(&Case::einsum("i->i", [Array::iota(F64, &[4])])).reals(),
        [0., 1., 2., 3.]
    );
    let case =
        Case::new(Formula::Reduction(ReductionOp::Max), "i->", [Array::new(F64, &[1], &[1.])]);
    assert_eq!(target.check(&case).reals(), [1.]);
}

fn extremes_start_from_infinity_and_keep_nan(target: &Target) {
    let reduction =
        |reduction, equation, array| Case::new(Formula::Reduction(reduction), equation, [array]);
    let mut negated = reduction(ReductionOp::Max, "ij->i", Array::iota(F32, &[4, 4]));
    negated.inputs[0].unary = UnaryOp::Negate;
    assert_eq!(target.check(&negated).reals(), [0., -4., -8., -12.]);
    let infinities = reduction(ReductionOp::Min, "i->", Array::filled(F64, &[2], f64::INFINITY));
    assert_eq!(target.check(&infinities).reals(), [f64::INFINITY]);
    let with_nan = reduction(ReductionOp::Max, "i->", Array::new(F32, &[3], &[1., f64::NAN, 3.]));
    assert!(target.check(&with_nan).reals()[0].is_nan());
}

fn contractions_may_give_a_vector_or_a_scalar(target: &Target) {
    let vector =
        Case::einsum("cba,ba->c", [Array::iota(F32, &[4, 3, 5]), Array::filled(F32, &[3, 5], 1.)]);
    assert_eq!(target.check(&vector).reals(), [105., 330., 555., 780.]);
    let scalar = Case::einsum(
        "cba,cba->",
        [Array::iota(F32, &[5, 3, 5]), Array::filled(F32, &[5, 3, 5], 1.)],
    );
    assert_eq!(target.check(&scalar).reals(), [2775.]);
}

fn halves_accumulate_and_scale_in_single_precision(target: &Target) {
    let product = Case::einsum(
        "ij,jk->ik",
        [Array::filled(F16, &[2, 4096], 1.), Array::filled(F16, &[4096, 2], 1.)],
    );
    assert_eq!(target.check(&Case { scalars: vec![0.5.into()], ..product }).reals(), [2048.; 4]);
}

fn a_trace_sums_the_diagonal(target: &Target) {
    assert_eq!(
        target.check(&Case::einsum("iij->j", [Array::iota(F64, &[2, 2, 4])])).reals(),
        [12., 14., 16., 18.]
    );
}

fn threads_may_share_a_device(target: &Target) {
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                (0..20).for_each(|_| equations_with_equal_shapes_keep_their_own_plans(target))
            });
        }
    });
}

fn contracted_modes_pair_by_label_not_by_position(target: &Target) {
    let case = Case::einsum(
        "ab,ba->",
        [Array::iota(ComplexF64, &[3, 2]), Array::iota(ComplexF64, &[2, 3])],
    );
    assert_eq!(target.check(&case).reals(), [50.]);
}

fn a_unit_batch_broadcasts_from_either_side(target: &Target) {
    for (left, right) in [(1, 2), (2, 1)] {
        let operands =
            [Array::filled(F32, &[left, 3, 4], 1.), Array::filled(F32, &[right, 4, 5], 1.)];
        assert_eq!(target.check(&Case::einsum("bij,bjk->bik", operands)).reals(), [4.; 30]);
    }
}

fn an_empty_sum_still_applies_beta(target: &Target) {
    for (old, beta, expected) in [(f64::NAN, 0, 0.), (1., 10, 10.)] {
        let product = Case::einsum(
            "jnbf,menf->jbme",
            [Array::iota(F64, &[2, 0, 6, 8]), Array::iota(F64, &[2, 6, 0, 8])],
        );
        let case =
            Case { output: Array::filled(F64, &[2, 6, 2, 6], old), ..product }.accumulating(beta);
        assert_eq!(target.check(&case).reals(), [expected; 144]);
    }
}

fn sliding_windows_may_overlap(target: &Target) {
    let windows =
        Array::new(F32, &[6], &[1., 2., 3., 4., 5., 6.]).window(&[2, 2, 2], &[3, 1, 1], 0);
    let case = Case::einsum("zab,zbc->zac", [windows.clone(), windows]);
    assert_eq!(target.check(&case).reals(), [5., 8., 8., 13., 41., 50., 50., 61.]);
}

/// Some releases of cuTENSOR accept this operator and ignore it.
fn conjugation_applies_to_the_accumulated_operand(target: &Target) {
    let complex = |re, im| Value::Complex(Complex::new(re, im));
    let product =
        Case::einsum("i,i->", [Array::iota(ComplexF64, &[3]), Array::iota(ComplexF64, &[3])]);
    let mut case = Case { output: Array::from_fn(ComplexF64, &[], |_| complex(1., 2.)), ..product }
        .accumulating(1);
    case.inputs[2].unary = UnaryOp::Conjugate;
    assert_eq!(target.check(&case).get(0), complex(6., -2.));
}

/// Other libraries' masks may hold such bytes, and 2 and 4 have no bit in common.
fn any_nonzero_byte_is_true(target: &Target) {
    let mask = |bytes: [u8; 4]| {
        let mut tensor = Tensor::zeros(&target.device, &[4], Bool).unwrap();
        tensor.write_bytes(0, &bytes).unwrap();
        tensor
    };
    let (left, right) = (mask([2, 255, 0, 128]), mask([4, 0, 7, 1]));
    for (equation, expected) in
        [("i,i->i", &[1, 0, 0, 1][..]), ("i,j->i", &[1, 1, 0, 1]), ("i,i->", &[1])]
    {
        let case = Case::einsum(equation, [(); 2].map(|()| Array::iota(Bool, &[4])));
        let plan = target.device.plan_with(&case.descriptor().unwrap(), &target.options).unwrap();
        let mut output = Tensor::zeros(&target.device, &case.output.extents, Bool).unwrap();
        plan.execute(&[(&left).into(), (&right).into()], &mut [output.view_mut()], &[1.into()])
            .unwrap();
        let mut bytes = vec![9; expected.len()];
        output.read_bytes(0, &mut bytes).unwrap();
        assert_eq!(bytes, expected, "{equation}");
    }
}

fn a_negative_power_of_a_huge_complex_number_is_zero(target: &Target) {
    let complex = |re, im| Value::Complex(Complex::new(re, im));
    let operands = [(3e30, 4e30), (-20., 0.)]
        .map(|(re, im)| Array::from_fn(ComplexF64, &[2], |_| complex(re, im)));
    let case = Case::new(Formula::Binary(BinaryOp::Pow), "i,i->i", operands);
    assert_eq!(target.check(&case).get(1), complex(0., 0.));
}

fn complex_division_works_up_to_the_largest_number(target: &Target) {
    for (dtype, top) in [(ComplexF32, 2f64.powi(127)), (ComplexF64, 2f64.powi(1023))] {
        // (1 + i) / (1 − i) is i.
        for (above, below) in [(top, top), (1024., top), (top, 1024.)] {
            let operands = [Complex::new(above, above), Complex::new(below, -below)]
                .map(|z| Array::from_fn(dtype, &[2], |_| Value::Complex(z)));
            let case = Case::new(Formula::Binary(BinaryOp::Div), "i,i->i", operands);
            assert_eq!(target.check(&case).get(1), Value::Complex(Complex::new(0., above / below)));
        }
    }
}

/// By way of `f32`, one more than a tie of `bf16` would become the tie.
fn integers_are_rounded_once(target: &Target) {
    for (dtype, power, sign) in
        [(I32, 25, 1), (I32, 30, -1), (U32, 31, 1), (I64, 62, -1), (U64, 63, 1)]
    {
        let (low, half) = (1i128 << power, 1 << (power - 8));
        let given = [low + half + 1, low + half, low + 3 * half - 1, low + 3 * half];
        let input = Array::from_fn(dtype, &[4], |at| Value::Integer(sign * given[at]));
        let case = Case { output: Array::filled(BF16, &[4], 0.), ..Case::einsum("i->i", [input]) };
        let expected = [2, 0, 2, 4].map(|halves| (sign * (low + halves * half)) as f64);
        assert_eq!(target.check(&case).reals(), expected, "{dtype}");
    }
}

fn a_scalar_that_would_overflow_is_refused(target: &Target) {
    let mut output = Tensor::zeros(&target.device, &[], F16).unwrap();
    let copy = OperationDescriptor::einsum("->", &[output.descriptor().clone()]).unwrap();
    let plan = target.device.plan_with(&copy, &target.options).unwrap();
    for (x, alpha, message) in
        [(65536., 1., "65536, which f16"), (1., 1e40, "which f32 cannot hold")]
    {
        let result =
            plan.execute(&[Input::Scalar(x.into())], &mut [output.view_mut()], &[alpha.into()]);
        let error = result.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(output.to_vec::<cutensor::f16>().unwrap(), [cutensor::f16::ZERO]);
}
