//! Sliced sums of products with cuTENSOR forced, on the simulator.

use cutensor::DType::F64;
use cutensor::{Engine, PlanOptions};
use cutensor_simulator::run;
use cutensor_tests::{Array, Case, Loaded, check};

use crate::cutensor::{array, gpu};

fn forced(slices: usize) -> PlanOptions {
    PlanOptions::new().with_engine(Engine::Cutensor).with_min_slices(slices)
}

#[test]
#[ignore = "needs NVRTC"]
fn a_sliced_output_label_leaves_nothing_to_nvrtc_kernels() {
    run(|simulator| {
        let device = gpu();
        let chain = Case::einsum("ij,jk,kl->il", [[5, 2], [2, 2], [2, 7]].map(|x| array(F64, &x)));
        for case in [chain.clone(), chain.accumulating(2)] {
            // The summed labels make only four slices.
            for slices in [5, 12, 40, 140] {
                let plan = device.plan_with(&case.descriptor().unwrap(), &forced(slices)).unwrap();
                assert!(plan.slice_count() >= slices);
                assert!(
                    plan.explain().steps().iter().all(|step| step.engine() == Engine::Cutensor)
                );
                check(&case, &device, &forced(slices));
            }
        }
        assert_eq!(simulator.counters().kernel_launches, 0);
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_kernels_write_the_windows_that_a_range_of_slices_skips() {
    run(|_| {
        let device = gpu();
        let case = Case::einsum("i,i,i->i", [(); 3].map(|()| Array::filled(F64, &[4], 2.0)));
        let plan = device.plan_with(&case.descriptor().unwrap(), &forced(2)).unwrap();
        for (range, expected) in [(0..1, [8., 8., 0., 0.]), (1..2, [0., 0., 8., 8.])] {
            let mut loaded = Loaded::new(&case, &device).unwrap();
            loaded.execute(&plan.slices(range).unwrap()).unwrap();
            assert_eq!(loaded.output.read().unwrap().reals(), expected);
        }
    });
}

#[test]
fn a_replay_of_very_many_slices_builds_no_graph() {
    run(|simulator| {
        let device = gpu();
        let case = Case::einsum("i,i,i->", [(); 3].map(|()| Array::filled(F64, &[1 << 15], 1.0)));
        let mut loaded = Loaded::new(&case, &device).unwrap();
        for (slices, captures) in [(1 << 14, 0), (4, 1)] {
            let plan = device.plan_with(&case.descriptor().unwrap(), &forced(slices)).unwrap();
            let mut replay = plan.slices(0..2).unwrap().replay();
            let (inputs, mut outputs, scalars) = loaded.arguments().unwrap();
            (0..3).for_each(|_| replay.execute(&inputs, &mut outputs, &scalars).unwrap());
            assert_eq!(simulator.calls("cuStreamBeginCapture_v2"), captures);
        }
    });
}
