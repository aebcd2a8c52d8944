//! Padded permutations, against the reference's plain permutation into the window that the border leaves.

use cutensor::DType::{BF16, Bool, ComplexF32, F16, F32, F64, I8};
use cutensor::{
    ComputeType, DType, Engine, ErrorKind, OperandDescriptor, OperationDescriptor, Plan,
    PlanOptions, Result, TensorDescriptor, UnaryOp,
};
use cutensor_tests::generate::{Data, Features};
use cutensor_tests::{Array, Buffer, Case, Formula, Value, compare, reference};
use fastrand::Rng;

use crate::{Target, on_every_device};

on_every_device!(seeded_borders_surround_the_permutation);

struct Padded {
    /// Its output is the window, in the buffer of `whole`.
    interior: Case,
    whole: Array,
    padding: Vec<(usize, usize)>,
    value: Value,
}

impl Padded {
    /// What cuTENSOR takes is packed, not empty, and with α = 1.
    fn random(random: &mut Rng, [from, to]: [DType; 2], features: Features) -> Self {
        let plain = features == Features::Cutensor;
        let rank = random.usize(1..=3);
        let extents: Vec<_> = (0..rank).map(|_| random.usize(usize::from(plain)..6)).collect();
        let (labels, mut permuted) = (&"ijk"[..rank], b"ijk"[..rank].to_vec());
        random.shuffle(&mut permuted);
        let equation = format!("{labels}->{}", String::from_utf8(permuted).unwrap());
        let input = Array::from_fn(from, &extents, |_| Data::Exact.draw(random, from));
        let mut interior = Case::new(Formula::Permutation, &equation, [input]);
        interior.compute = ComputeType::for_dtype(from.promote(to));
        if !plain && from != Bool {
            (interior.scalars[0], interior.inputs[0].unary) = (3.into(), UnaryOp::Negate);
        }

        let mut padding: Vec<_> =
            (0..rank).map(|_| (random.usize(..3), random.usize(..3))).collect();
        padding[0].1 += 1;
        let inner = interior.output.extents.clone();
        let outer: Vec<_> = inner.iter().zip(&padding).map(|(it, (a, b))| a + it + b).collect();
        let mut whole = Array::filled(to, &outer, 0.0);
        if !plain && random.bool() {
            // Every second element of a longer buffer, whose gaps must stay as they are.
            let strides: Vec<_> = whole.strides.iter().map(|stride| 2 * stride).collect();
            whole = Array::filled(to, &[2 * whole.buffer_len()], 0.0).window(&outer, &strides, 0);
        }
        let offset =
            padding.iter().zip(&whole.strides).map(|(it, &stride)| it.0 * stride as usize).sum();
        interior.output = whole.window(&inner, &whole.strides, offset);
        let value = if to.is_complex() {
            Value::Complex(num_complex::Complex64::new(7.0, -0.5))
        } else {
            1.into()
        };
        Self { interior, whole, padding, value }
    }

    fn check(&self, target: &Target) -> Plan {
        let (case, input) = (&self.interior, &self.interior.inputs[0]);
        let a = OperandDescriptor::new(input.array.descriptor().unwrap(), &input.modes).unwrap();
        let (a, output) = (a.with_unary(input.unary), self.whole.descriptor().unwrap());
        let operation = OperationDescriptor::padded_permutation(
            a,
            output,
            &case.modes,
            &self.padding,
            self.value,
            case.compute,
        );
        let plan = target.device.plan_with(&operation.unwrap(), &target.options).unwrap();
        let source = Buffer::new(&target.device, &input.array).unwrap();
        let mut result = Buffer::new(&target.device, &self.whole).unwrap();
        let (inputs, alpha) = ([source.view().unwrap().into()], [case.scalars[0].into()]);
        plan.execute(&inputs, &mut [result.view_mut().unwrap()], &alpha).unwrap();

        // Around the window, the buffer must be as if the whole had been filled first.
        let mut filled = self.whole.clone();
        filled.positions().into_iter().for_each(|position| filled.set(position, self.value));
        let window = Array { bytes: result.read().unwrap().bytes, ..case.output.clone() };
        compare(&reference::evaluate(case), &filled, &window)
            .unwrap_or_else(|why| panic!("{why}\n{case}\n{:?}\n{}", self.padding, plan.explain()));
        plan
    }
}

fn seeded_borders_surround_the_permutation(target: &Target) {
    let mut random = Rng::with_seed(3);
    let types = [[F32, F32], [F32, F16], [I8, I8], [Bool, Bool], [F64, ComplexF32]];
    for case in 0..if target.device.is_cuda() { 20 } else { 300 } {
        let features = if case % 3 == 0 { Features::Cutensor } else { Features::All };
        Padded::random(&mut random, types[case % types.len()], features).check(target);
    }
}

fn on_cutensor() {
    let (target, mut random) = (Target::gpu(Some(Engine::Cutensor)), Rng::with_seed(4));
    for types in
        [[F16, F16], [BF16, BF16], [F32, F16], [F32, F64], [ComplexF32, ComplexF32]].repeat(8)
    {
        assert_eq!(
            Padded::random(&mut random, types, Features::Cutensor)
                .check(&target)
                .explain()
                .steps()
                .len(),
            1
        );
    }
}

#[test]
fn the_simulated_cutensor_writes_the_border_in_the_same_call() {
    cutensor_simulator::run(|simulator| {
        on_cutensor();
        assert_eq!(simulator.calls("cutensorPermute"), 40);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn hardware_cutensor_writes_the_border_in_the_same_call() {
    on_cutensor();
}

#[test]
fn a_border_that_does_not_fit_is_refused_by_name() {
    let padded = |extents: &[usize], padding: &[(usize, usize)], value: f64, dtype| -> Result<_> {
        let a = OperandDescriptor::new(TensorDescriptor::contiguous(&[2, 3], dtype)?, &[0, 1])?;
        let (output, compute) =
            (TensorDescriptor::contiguous(extents, dtype)?, ComputeType::for_dtype(dtype));
        OperationDescriptor::padded_permutation(a, output, &[1, 0], padding, value, compute)
    };
    let fits = padded(&[5, 2], &[(1, 1), (0, 0)], f64::NAN, F16).unwrap();
    assert!(
        fits == fits.clone() && fits != padded(&[5, 2], &[(2, 0), (0, 0)], f64::NAN, F16).unwrap()
    );
    for (result, expected) in [
        (padded(&[5, 2], &[(1, 1)], 0.0, F32), "one pair of padding each"),
        (padded(&[5, 2], &[(usize::MAX, 2), (0, 0)], 0.0, F32), "which fits within them"),
        (
            padded(&[5, 2], &[(1, 0), (0, 0)], 0.0, F32),
            "has extent 4 in the output but 3 in input 0",
        ),
        (
            padded(&[5, 2], &[(1, 1), (0, 0)], 0.5, I8),
            "0.5, which the output's type i8 cannot hold",
        ),
        (padded(&[5, 2], &[(1, 1), (0, 0)], 1e6, F16), "type f16 cannot hold"),
        (fits.with_addend(), "cannot take a further addend"),
    ] {
        let error = result.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(expected),
            "{error}"
        );
    }
    assert_eq!(fits.vjp(0).unwrap_err().kind(), ErrorKind::Unsupported);
    let wider = fits.with_output(TensorDescriptor::column_major(&[5, 2], F64).unwrap()).unwrap();
    let plan = cutensor::Device::cpu().plan_with(&wider, &PlanOptions::new()).unwrap();
    assert_eq!(plan.explain().steps().len(), 3);
}
