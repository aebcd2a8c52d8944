//! Reverse mode: its cost, and its memory. Its values in general are checked with those of `vjp`.

use cutensor::DType::{self, ComplexF64, F16, F64};
use cutensor::{Device, ErrorKind, OperationDescriptor, PlanOptions, UnaryOp};
use cutensor_tests::networks::{check_gradients, reverse_mode};
use cutensor_tests::{Array, Case};

use crate::Target;

crate::on_every_device!(caps_are_kept, narrow_gradients_are_rounded_once);

/// A product of `COUNT` matrices, each of which shifts the rows by one place.
fn shifts<const COUNT: usize>(size: usize, dtype: DType) -> Case {
    let label = |at: usize| char::from_u32(0x4e00 + at as u32).unwrap();
    let terms: Vec<_> =
        (0..COUNT).map(|at| String::from_iter([label(at), label(at + 1)])).collect();
    let shift = Array::from_fn(dtype, &[size; 2], |at| {
        i32::from((at / size + 1) % size == at % size).into()
    });
    Case::einsum(
        &format!("{}->{}{}", terms.join(","), label(0), label(COUNT)),
        [(); COUNT].map(|()| shift.clone()),
    )
}

fn flops(operation: &impl cutensor::Lower, options: &PlanOptions) -> f64 {
    Device::cpu_serial().plan_with(operation, options).unwrap().explain().flops() as f64
}

#[test]
fn all_gradients_cost_three_times_the_product() {
    let (product, options) = (shifts::<93>(16, F64).descriptor().unwrap(), PlanOptions::new());
    let ratio = |wanted: &[usize], options: &PlanOptions| {
        flops(&product.gradients(wanted).unwrap(), options) / flops(&product, &PlanOptions::new())
    };
    let all: Vec<_> = (0..93).collect();
    assert!(ratio(&all, &options) <= 3.0);
    assert!(ratio(&[40], &options) <= 1.0);
    // A third of the intermediates fit, and checkpoints cost one more pass.
    assert!(ratio(&all, &options.with_workspace_cap(31 * 16 * 16 * 8)) <= 4.0);
}

/// From left to right, 14 checkpoints and a segment of 14 would do.
#[test]
fn a_ring_under_a_cap_is_not_sliced_at_a_price() {
    let matrix = cutensor::TensorDescriptor::contiguous(&[32, 32], F64).unwrap();
    let ring = (0..200)
        .map(|at| cutensor::OperandDescriptor::new(matrix.clone(), &[at, (at + 1) % 200]).unwrap());
    let scalar = cutensor::TensorDescriptor::contiguous(&[], F64).unwrap();
    let trace = OperationDescriptor::sum_product(
        ring.collect(),
        None,
        scalar,
        &[],
        cutensor::ComputeType::F64,
    )
    .unwrap();
    let gradients = trace.gradients(&Vec::from_iter(0..200)).unwrap();
    for matrices in [36, 44, 60] {
        let options = PlanOptions::new()
            .with_workspace_cap(matrices * 32 * 32 * 8)
            .with_max_slicing_overhead(1.5);
        assert!(flops(&gradients, &options) <= 4.0 * 200.0 * 2.0 * 32.0 * 32.0 * 32.0);
    }
}

/// The gradient of a product of shifts is the cotangent, shifted along both axes.
fn caps_are_kept(target: &Target) {
    let (count, size) = (30, 12);
    let (case, cotangent) = (shifts::<30>(size, F64), Array::iota(F64, &[size; 2]));
    let all: Vec<_> = (0..count).collect();
    for cap in [24_000, 14_000, 6000] {
        let options = target.options.clone().with_workspace_cap(cap);
        for (index, gradient) in reverse_mode(&case, &all, &cotangent, &target.device, &options) {
            let source = |at: usize| {
                (at / size + count * size - index) % size * size + (at + count - 1 - index) % size
            };
            assert_eq!(
                gradient.reals(),
                Vec::from_iter((0..size * size).map(|at| source(at) as f64)),
                "{index} in {cap}"
            );
        }
    }
    let refusal = target.device.plan_with(
        &case.descriptor().unwrap().gradients(&all).unwrap(),
        &target.options.clone().with_workspace_cap(300),
    );
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::OutOfMemory);
}

/// 2048 + 1 is 2048 in `f16`, so adding up the slices there would lose all the ones.
fn narrow_gradients_are_rounded_once(target: &Target) {
    let case = Case::einsum(
        "ij,j,i->i",
        [
            Array::filled(F16, &[17, 2], 1.0),
            Array::filled(F16, &[2], 1.0),
            Array::filled(F16, &[17], 1.0),
        ],
    );
    let cotangent = Array::from_fn(F16, &[17], |at| if at == 0 { 2048 } else { 1 }.into());
    let options = target.options.clone().with_sliced_modes([(case.inputs[2].modes[0], 1)]);
    let gradients = reverse_mode(&case, &[1, 2], &cotangent, &target.device, &options);
    assert_eq!(gradients[0].1.reals(), [2064.0; 2]);
    assert_eq!(gradients[1].1.reals()[..2], [4096.0, 2.0]);
}

#[test]
fn slices_may_be_ragged_and_leave_some_steps_out() {
    let array = |extents: &[usize]| {
        Array::from_fn(ComplexF64, extents, |at| {
            cutensor_tests::Value::Complex(cutensor::Complex::new(
                (at % 3) as f64,
                1.0 - (at % 4) as f64,
            ))
        })
    };
    let mut case = Case::einsum(
        "ab,bc,cdz,de,ef->af",
        [array(&[2, 3]), array(&[3, 2]), array(&[2, 3, 2]), array(&[3, 5]), array(&[5, 7])],
    );
    case.inputs[1].unary = UnaryOp::Conjugate;
    let cuts = [(case.inputs[4].modes[0], 2), (case.inputs[4].modes[1], 3)];
    let options =
        PlanOptions::new().with_sliced_modes(cuts).with_order([(0, 1), (0, 3), (0, 2), (0, 1)]);
    check_gradients(&case, &Device::cpu_serial(), &options);
}

#[test]
fn mistakes_are_named() {
    let product: OperationDescriptor =
        shifts::<2>(2, F64).descriptor().unwrap().with_addend().unwrap();
    for (wanted, expected) in [
        (&[][..], "no gradient is asked for"),
        (&[1, 1], "input 1 is asked for twice"),
        (&[2], "only `vjp`"),
        (&[3], "no input 3"),
    ] {
        let error = product.gradients(wanted).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
