//! Any number of ranks gives the reference's result.

use std::ops::Range;

use cutensor::DType::{self, Bool, ComplexF32, ComplexF64, F16, F32, F64, I8, I32, U64};
use cutensor::{
    Device, Input, OperationDescriptor, PlanOptions, ReductionOp, Result, Scalar, Tensor,
    TensorDescriptor, TensorView,
};
use cutensor_distributed::{Group, JobOptions};
use cutensor_tests::networks::{EXACT_TYPES, network};
use cutensor_tests::{Array, Case, Formula, Loaded, reference};

use crate::{check, cpus, cutting, integers, seeded_options};

#[test]
fn seeded_networks_on_one_to_five_ranks() {
    for seed in 0..300 {
        let case = network(seed, &[F64, ComplexF64, F32, ComplexF32, F16, I8, I32, U64, Bool]);
        check(&case, 1 + seed as usize % 5, &seeded_options(seed)).unwrap();
    }
}

#[test]
fn one_and_two_factors_are_shared_too() {
    let array = |extents: &[usize]| integers(F64, extents, 1);
    let cases = [
        Case::einsum("ij,jk->ki", [array(&[7, 9]), array(&[9, 5])]).accumulating(-2),
        Case::einsum("i,i->", [array(&[101]), array(&[101])]),
        Case::einsum("ij,k->k", [array(&[7, 9]), array(&[5])]),
        Case::einsum("ij,jk->ik", [array(&[3, 0]), array(&[0, 5])]).accumulating(2),
        Case::einsum("ij,jk->ik", [array(&[0, 3]), array(&[3, 5])]),
        Case::einsum(",->", [array(&[]), array(&[])]),
        Case::new(Formula::Reduction(ReductionOp::Sum), "iij->j", [array(&[7, 7, 3])]),
        Case::new(Formula::Reduction(ReductionOp::Sum), "ij->", [array(&[7, 11])]),
        Case::new(Formula::Permutation, "ijk->kij", [array(&[7, 2, 3])]),
    ];
    for case in &cases {
        for ranks in 1..=4 {
            check(case, ranks, &seeded_options(ranks as u64)).unwrap();
        }
    }
}

#[test]
fn partial_sums_are_not_rounded_to_the_output_type() {
    // In f16, 2048 + 1 is 2048.
    let terms = Array::new(F16, &[4], &[2048., 1., -2048., 1.]);
    let case = Case::einsum("i,i->", [terms, Array::filled(F16, &[4], 1.0)]);
    let sums = Group::on_devices(&cpus(2), |group, cpu| {
        let mut loaded = Loaded::new(&case, cpu)?;
        let (inputs, [output], scalars) = loaded.arguments()?;
        let job = group.plan(cpu, &case.descriptor()?, &cutting(&[('i', 1)]))?;
        job.execute(&inputs, Some(output), &scalars)?;
        drop(inputs);
        Ok(loaded.output.read()?.reals())
    });
    assert_eq!(sums.unwrap(), [[2.0], [2.0]]);
}

fn narrowed<'a>(view: TensorView<'a>, window: &[Range<usize>]) -> Result<TensorView<'a>> {
    let mut axes = window.iter().enumerate();
    axes.try_fold(view, |view, (axis, range)| view.narrow(axis, range.start, range.len()))
}

#[test]
fn ranks_that_hold_only_their_windows_cover_the_output() {
    for seed in 0..100 {
        let (case, ranks) = (network(seed, EXACT_TYPES), 2 + seed as usize % 4);
        let expected = reference::evaluate(&case);
        let covered = Group::on_devices(&cpus(ranks), |group, cpu| {
            let job = group.plan(cpu, &case.descriptor()?, &seeded_options(seed))?;
            let (mut loaded, window) = (Loaded::new(&case, cpu)?, job.output_window());
            let (inputs, [output], scalars) = loaded.arguments()?;
            let part = |(input, window): (_, Vec<_>)| match input {
                Input::View(view) => narrowed(view, &window).map(Input::View),
                other => Ok(other),
            };
            let inputs = inputs.into_iter().zip(job.input_windows()).map(part);
            let mut axes = window.iter().enumerate();
            let output =
                axes.try_fold(output, |it, (axis, at)| it.narrow(axis, at.start, at.len()))?;
            job.execute(&inputs.collect::<Result<Vec<_>>>()?, Some(output), &scalars)?;

            let after = loaded.output.read()?;
            let is_inside = |mut index: usize| {
                window.iter().zip(&after.extents).rev().all(|(range, extent)| {
                    let at = index % extent;
                    index /= extent;
                    range.contains(&at)
                })
            };
            let covered: Vec<_> = (0..expected.len()).map(is_inside).collect();
            for (index, position) in after.positions().into_iter().enumerate() {
                let found = after.get(position);
                if covered[index] {
                    assert!(
                        expected[index].admits(found, after.dtype),
                        "seed {seed}, element {index}"
                    );
                } else {
                    let bytes = position * after.dtype.size()..(position + 1) * after.dtype.size();
                    assert_eq!(after.bytes[bytes.clone()], case.output.bytes[bytes]);
                }
            }
            Ok(covered)
        });
        let covered = covered.unwrap();
        assert!((0..expected.len()).all(|index| covered.iter().any(|rank| rank[index])));
    }
}

fn operation(equation: &str, shapes: &[&[usize]], dtype: DType) -> OperationDescriptor {
    let tensor = |shape: &&[usize]| TensorDescriptor::contiguous(shape, dtype).unwrap();
    OperationDescriptor::einsum(equation, &shapes.iter().map(tensor).collect::<Vec<_>>()).unwrap()
}

#[test]
fn shares_are_even_and_repeat_little() {
    let product = operation("ij,jk->ik", &[&[3000, 2000], &[2000, 1000]], F32);
    let ladder = operation("abcd,cdij->abij", &[&[90; 4], &[90, 90, 20, 20]], F64);
    for (operation, flops) in [(product, 2 * 3000 * 2000 * 1000), (ladder, 2 * 90u128.pow(4) * 400)]
    {
        for ranks in [2, 3, 7, 64, 1024] {
            let (group, options) = (Group::alone(), JobOptions::new().with_ranks(ranks));
            let plan = group.plan(&Device::cpu_serial(), &operation, &options).unwrap().explain();
            let slices = plan.slice_count();
            assert_eq!(plan.flops(), flops);
            assert!(slices.div_ceil(ranks) * ranks * 10 <= slices * 11, "{slices} for {ranks}");
        }
    }
}

#[test]
fn a_sum_within_one_factor_is_cut_too() {
    let (group, options) = (Group::alone(), JobOptions::new().with_ranks(8));
    let lopsided = operation("ijk,k->k", &[&[10_000, 10_000, 2], &[2]], F32);
    let plan = group.plan(&Device::cpu_serial(), &lopsided, &options).unwrap().explain();
    assert_eq!((plan.slice_count(), plan.order()), (8, &[(0, 1)][..]));

    let array = |extents: &[usize]| integers(F64, extents, 2);
    let case = Case::einsum("ij,jkk,lm->l", [array(&[5, 3]), array(&[3, 4, 4]), array(&[2, 7])]);
    for cuts in [&[('i', 2)][..], &[('k', 1), ('m', 3)], &[('l', 1)]] {
        check(&case, 3, &cutting(cuts)).unwrap();
    }
}

#[test]
fn what_all_slices_share_is_computed_once() {
    let chain = operation("ij,jk,kl->il", &[&[50, 60], &[60, 70], &[70, 80]], F32);
    let plan =
        PlanOptions::new().with_order([(0, 1), (0, 1)]).with_sliced_modes([('l' as i32, 10)]);
    let (group, options) = (Group::alone(), JobOptions::new().with_plan_options(plan));
    let plan = group.plan(&Device::cpu_serial(), &chain, &options).unwrap().explain();
    let steps: Vec<_> = plan.steps().iter().map(|it| (it.label(), it.runs(), it.flops())).collect();
    let expected = [("on each rank", 1, 2 * 50 * 60 * 70), ("in each slice", 8, 2 * 50 * 70 * 80)];
    assert_eq!(steps, expected);
}

#[test]
fn a_job_gives_the_same_bits_each_time_and_on_each_rank() {
    let mut random = fastrand::Rng::with_seed(3);
    let values: Vec<_> = (0..40_000 * 8).map(|_| random.f32() - 0.5).collect();
    let matrix = Tensor::from_slice(&Device::cpu(), &[8, 40_000], &values).unwrap();
    let operation = operation("ij->j", &[&[8, 40_000]], F32);
    let results = Group::on_devices(&cpus(4), |group, cpu| {
        let job = group.plan(cpu, &operation, &cutting(&[('i', 1)]))?;
        let mut sums = Tensor::zeros(cpu, &[40_000], F32)?;
        let mut run = |_| {
            job.execute(&[(&matrix).into()], Some(sums.view_mut()), &[Scalar::ONE])?;
            sums.to_vec::<f32>()
        };
        (0..3).map(&mut run).collect::<Result<Vec<_>>>()
    });
    let results = results.unwrap().concat();
    assert!(results.iter().all(|it| *it == results[0]));
    let exact = |j: usize| (0..8).map(|i| f64::from(values[i * 40_000 + j])).sum::<f64>();
    assert!((0..40_000).all(|j| (f64::from(results[0][j]) - exact(j)).abs() < 1e-6));
}
