//! Plans for tensors past 2^32 elements. Nothing is allocated or run.

use cutensor::DType::{self, F16, F32, I8};
use cutensor::{Engine, ErrorKind, OperationDescriptor, PlanOptions, TensorDescriptor};
use cutensor_simulator::{Options, run};

use crate::cutensor::gpu;

const LONG: usize = (1 << 32) + 3;
const SIDE: usize = (1 << 16) + 1;

const CASES: [(&str, &[&[usize]]); 7] = [
    ("ij->ji", &[&[SIDE, SIDE]]),
    ("i->", &[&[LONG]]),
    ("ij->j", &[&[3, LONG]]),
    ("i,i->", &[&[LONG], &[LONG]]),
    ("ij,jk->ik", &[&[SIDE, 64], &[64, SIDE]]),
    ("ij,jk->ik", &[&[32, LONG], &[LONG, 32]]),
    ("bij,bjk->bik", &[&[LONG, 4, 4], &[LONG, 4, 4]]),
];

fn einsum((equation, shapes): (&str, &[&[usize]]), dtype: DType) -> OperationDescriptor {
    let describe = |extents: &&[usize]| TensorDescriptor::contiguous(extents, dtype).unwrap();
    OperationDescriptor::einsum(equation, &shapes.iter().map(describe).collect::<Vec<_>>()).unwrap()
}

#[test]
fn cutensor_plans_them_and_takes_no_device_memory() {
    run(|simulator| {
        let (device, options) = (gpu(), PlanOptions::new().with_engine(Engine::Cutensor));
        for case in CASES {
            device.plan_with(&einsum(case, F16), &options).unwrap();
        }
        let counters = simulator.counters();
        assert_eq!((counters.plans_built, counters.allocations), (CASES.len() as u64, 0));
    });
}

#[test]
fn a_release_that_would_corrupt_memory_is_never_asked() {
    Options::new().cutensor_version(20_500).run(|simulator| {
        let options = PlanOptions::new().with_engine(Engine::Cutensor);
        let refusal = gpu().plan_with(&einsum(CASES[0], F32), &options).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        assert!(refusal.to_string().contains("2.5.0 can corrupt memory"), "{refusal}");
        assert_eq!(simulator.calls("cutensorCreatePlan"), 0);
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_builds_their_kernels_with_wide_indices_and_little_workspace() {
    Options::new().multiprocessors(132).run(|_| {
        let device = gpu();
        for case in CASES {
            let plan = device.plan(&einsum(case, I8)).unwrap();
            let explanation = plan.explain();
            let source = explanation.steps()[0].source().unwrap();
            assert!(source.contains("unsigned long long Index"), "{explanation}");
            assert!(plan.workspace_bytes() < 64 << 20, "{explanation}");
        }
    });
}
