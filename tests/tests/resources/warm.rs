//! A warm execution only launches.

use cutensor::cudarc_0_19::{self, cudarc::driver::CudaContext};
use cutensor::{Device, Engine, Input, PlanOptions, Scalar};
use cutensor_simulator::{Counters, Simulator, run};
use cutensor_tests::generate::Features;
use cutensor_tests::sparse::SparseCase;
use cutensor_tests::{Buffer, Case, Loaded};

use crate::{allocator, kernel_cases, library_cases};

/// Warms a plan on `device`, calls `between`, and runs it again with no use of the heap.
fn rerun(
    case: &Case,
    device: &Device,
    home: &Device,
    options: &PlanOptions,
    between: impl FnOnce(),
) {
    let plan = device.plan_with(&case.descriptor().unwrap(), options).unwrap();
    let mut loaded = Loaded::new(case, home).unwrap();
    loaded.execute(&plan).unwrap();
    loaded.verify().unwrap();
    let (inputs, mut outputs, scalars) = loaded.arguments().unwrap();
    between();
    let before = allocator::allocations();
    for _ in 0..3 {
        plan.execute(&inputs, &mut outputs, &scalars).unwrap();
    }
    assert_eq!(allocator::allocations(), before, "{case}");
}

/// Tries each case with buffers on the device's own stream, and on another.
fn only_launches(sim: &Simulator, cases: Vec<Case>, engine: Option<Engine>) {
    let options = engine.into_iter().fold(PlanOptions::new(), PlanOptions::with_engine);
    let context = CudaContext::new(0).unwrap();
    let [device, other] =
        [(); 2].map(|()| cudarc_0_19::device(&context.new_stream().unwrap()).unwrap());
    let costs =
        |now: Counters| (now.allocations, now.synchronisations, now.compilations, now.plans_built);
    let launches = |now: Counters| now.kernel_launches + now.cutensor_executions;
    for case in &cases {
        for home in [&device, &other] {
            let mut warm = Counters::default();
            rerun(case, &device, home, &options, || warm = sim.counters());
            assert_eq!(costs(sim.counters()), costs(warm), "{case}");
            assert!(launches(sim.counters()) >= launches(warm) + 3, "{case}");
        }
    }
}

#[test]
fn on_cutensor() {
    run(|sim| only_launches(sim, library_cases(), Some(Engine::Cutensor)));
}

#[test]
#[ignore = "needs NVRTC"]
fn on_nvrtc() {
    run(|sim| {
        only_launches(sim, library_cases(), Some(Engine::Nvrtc));
        only_launches(sim, kernel_cases(), None);
    });
}

#[test]
fn when_sliced() {
    let options = PlanOptions::new().with_min_slices(8);
    let case = &library_cases().pop().unwrap().accumulating(2);
    let device = Device::cpu_serial();
    rerun(case, &device, &device, &options, || ());
}

#[test]
#[ignore = "needs NVRTC"]
fn when_sliced_with_nvrtc() {
    run(|sim| {
        let (device, mut warm) = (Device::cuda(0).unwrap(), Counters::default());
        let (case, options) =
            (library_cases().pop().unwrap(), PlanOptions::new().with_min_slices(8));
        rerun(&case, &device, &device, &options, || warm = sim.counters());
        let costs = |now: Counters| (now.allocations, now.synchronisations, now.plans_built);
        assert_eq!(costs(sim.counters()), costs(warm));
    });
}

#[test]
fn when_block_sparse() {
    let stores_enough = |case: &SparseCase| {
        case.inputs.iter().chain([&case.output]).all(|tensor| tensor.buffer.buffer_len() > 8)
    };
    let case =
        (0..).map(|seed| SparseCase::random(seed, Features::Cutensor)).find(stores_enough).unwrap();
    run(|sim| {
        for device in [Device::cpu_serial(), Device::cuda(0).unwrap()] {
            let plan = device.plan(&case.descriptor()).unwrap();
            let load = |array| Buffer::new(&device, array).unwrap();
            let buffers: Vec<_> = case.inputs.iter().map(|input| load(&input.buffer)).collect();
            let inputs: Vec<Input> = buffers.iter().map(|x| x.view().unwrap().into()).collect();
            let mut output = load(&case.output.buffer);
            let mut outputs = [output.view_mut().unwrap()];
            let scalars = &[Scalar::ONE; 2][..case.scalars.len()];
            let costs = |now: Counters| (now.allocations, now.synchronisations, now.plans_built);
            plan.execute(&inputs, &mut outputs, scalars).unwrap();
            let (warm, before) = (sim.counters(), allocator::allocations());
            plan.execute(&inputs, &mut outputs, scalars).unwrap();
            assert_eq!(allocator::allocations(), before);
            assert_eq!(costs(sim.counters()), costs(warm));
        }
        assert_eq!(sim.calls("cutensorBlockSparseContract"), 2);
    });
}

#[test]
fn on_one_cpu_thread() {
    let device = Device::cpu_serial();
    for case in library_cases().iter().chain(&kernel_cases()) {
        rerun(case, &device, &device, &PlanOptions::new(), || ());
    }
}
