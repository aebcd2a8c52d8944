//! Memory stays level however long a program runs.

use cutensor::DType::{ComplexF64, F32, F64, I32};
use cutensor::{
    Device, OperationDescriptor, PlanOptions, Scalar, Tensor, TensorDescriptor, cudarc_0_19, einsum,
};
use cutensor_simulator::{Options, Simulator, run};
use cutensor_tests::{Array, Case, Loaded, check};

use crate::allocator;

/// Runs `step` 10,000 times. Caches may fill in the first half, but the second may not need more
/// than a tenth above it in heap, device objects or device memory.
fn stays_level(sim: Option<&Simulator>, mut step: impl FnMut(usize)) {
    let start = allocator::live_bytes();
    let [first, second] = [0..5000, 5000..10_000].map(|steps| {
        steps.fold([0; 3], |peaks, index| {
            step(index);
            let device = sim.map(Simulator::counters).unwrap_or_default();
            let now = [
                (allocator::live_bytes() - start).max(0) as u64,
                device.live_objects,
                device.live_bytes,
            ];
            [0, 1, 2].map(|which| now[which].max(peaks[which]))
        })
    });
    assert!(
        (0..3).all(|which| second[which] <= first[which] + first[which] / 10),
        "{first:?} grew to {second:?}"
    );
}

/// The `index`th of 10,000 shapes, ordered so that sizes do not drift upwards.
fn new_shape(index: usize) -> [usize; 4] {
    [1, 10, 100, 1000].map(|place| 1 + index * 7919 % 10_000 / place % 10)
}

fn multiply_new_shape(device: &Device, index: usize) {
    let [b, i, j, k] = new_shape(index);
    let [left, right] =
        [[b, i, j], [b, j, k]].map(|extents| Tensor::zeros(device, &extents, F32).unwrap());
    assert_eq!(einsum("bij,bjk->bik", [&left, &right]).unwrap().extents(), [b, i, k]);
}

#[test]
fn ten_thousand_shapes_on_the_cpu() {
    let device = Device::cpu_serial();
    stays_level(None, |index| multiply_new_shape(&device, index));
}

#[test]
fn ten_thousand_shapes_on_cutensor() {
    Options::new().without_nvrtc().run(|sim| {
        let device = Device::cuda(0).unwrap();
        stays_level(Some(sim), |index| multiply_new_shape(&device, index));
        assert!(sim.counters().plans_built > 9000);
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn ten_thousand_shapes_share_a_few_nvrtc_kernels() {
    run(|sim| {
        let device = Device::cuda(0).unwrap();
        stays_level(Some(sim), |index| {
            let extents = new_shape(index);
            let tensor = Tensor::zeros(&device, &extents, I32).unwrap();
            assert_eq!(einsum("ijkl->ijkl", [&tensor]).unwrap().extents(), extents);
        });
        assert!(sim.counters().compilations <= 8, "{:?}", sim.counters());
    });
}

#[test]
fn ten_thousand_shapes_tuned_and_replayed() {
    Options::new().without_nvrtc().run(|sim| {
        let device = Device::cuda(0).unwrap();
        let options = PlanOptions::new().with_autotuning(1);
        let mut y = Tensor::zeros(&device, &[2], F32).unwrap();
        let buffer = cudarc_0_19::stream(&device).unwrap().alloc_zeros::<f32>(10_002).unwrap();
        stays_level(Some(sim), |index| {
            let ends = TensorDescriptor::strided(&[2], &[1 + index as isize], F32).unwrap();
            let copy = OperationDescriptor::einsum("i->i", std::slice::from_ref(&ends)).unwrap();
            let mut replay = device.plan_with(&copy, &options).unwrap().replay();
            let inputs = [cudarc_0_19::view(&buffer, &ends, index % 2).unwrap().into()];
            let mut outputs = [y.view_mut()];
            (0..3).for_each(|_| replay.execute(&inputs, &mut outputs, &[Scalar::ONE]).unwrap());
        });
        assert_eq!(sim.counters().graph_launches, 10_000);
    });
}

#[test]
fn planning_afresh_for_every_call() {
    run(|sim| {
        let device = Device::cuda(0).unwrap();
        let trace = Case::einsum("iij->j", [Array::iota(F64, &[2, 2, 4])]);
        let product = Case::einsum(
            "kji,lk->lji",
            [Array::iota(ComplexF64, &[2; 3]), Array::iota(ComplexF64, &[2; 2])],
        );
        stays_level(Some(sim), |index| {
            drop(check([&trace, &product][index % 2], &device, &PlanOptions::new()))
        });
        assert!(sim.counters().plans_built <= 4);
    });
}

#[test]
fn plans_share_one_workspace_of_the_largest_real_need() {
    run(|sim| {
        let device = Device::cuda(0).unwrap();
        let cases: Vec<Case> = (10..30)
            .map(|n| {
                Case::einsum("aij,ja->i", [Array::iota(F32, &[3, n, n]), Array::iota(F32, &[n, 3])])
            })
            .collect();
        let pass = || -> Vec<_> {
            let run_case = |case: &Case| {
                let plan = device.plan(&case.descriptor().unwrap()).unwrap();
                Loaded::new(case, &device).unwrap().execute(&plan).unwrap();
                plan
            };
            cases.iter().map(run_case).collect()
        };
        let largest = pass().iter().map(|plan| plan.workspace_bytes()).max().unwrap();
        let built = sim.counters().plans_built;
        let _plans = pass();
        assert_eq!(sim.counters().plans_built, built);
        assert!((1..=largest as u64).contains(&sim.counters().live_bytes));
        // The double needs a little more than the operands' size, and estimates three times that.
        assert!(largest < 2 * cases[19].inputs[0].array.bytes.len(), "{largest}");
    });
}
