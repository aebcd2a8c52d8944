//! Executors on the simulated GPU, which also faults on any leak or missing order.

use std::ptr::null_mut;

use cutensor::DType::F64;
use cutensor::cudarc_0_19::cudarc::driver::{CudaContext, result};
use cutensor_simulator::{Options, run};
use cutensor_tapp::*;
use cutensor_tests::{Array, Case};

use crate::calls::*;

#[test]
fn one_product_runs_on_the_cpu_and_on_every_kind_of_stream() {
    run(|_| {
        let (context, case) = (CudaContext::new(1).unwrap(), square());
        let streams = [context.default_stream(), context.per_thread_stream()].map(Target::on);
        let plan = product(&case);
        for target in streams.into_iter().chain([Target::gpu(0), Target::cpu()]) {
            let [mut a, mut d] = [&case.inputs[0].array, &case.output].map(|it| target.load(it));
            succeeds(execute(
                plan,
                target.exec,
                1.,
                [a.pointer(), a.pointer(), d.pointer(), d.pointer()],
            ));
            succeeds(cutensor_tapp_synchronize(target.exec));
            assert_eq!(d.read().reals(), SQUARE);
        }
    });
}

#[test]
fn batches() {
    run(|_| crate::objects::check_batches(&Target::gpu(0)));
}

#[test]
fn a_warm_execution_only_enqueues() {
    run(|sim| {
        let (target, case) = (Target::gpu(0), square());
        let [mut a, mut d] = [&case.inputs[0].array, &case.output].map(|it| target.load(it));
        let pointers = [a.pointer(), a.pointer(), d.pointer(), d.pointer()];
        succeeds(execute(product(&case), target.exec, 1., pointers));
        let before = sim.counters();
        // An equal product finds the first one's plan.
        succeeds(execute(product(&case), target.exec, 1., pointers));
        let after = sim.counters();
        assert_eq!(after.cutensor_executions, before.cutensor_executions + 1);
        let costs = [before, after].map(|it| (it.plans_built, it.allocations, it.synchronisations));
        assert_eq!(costs[0], costs[1]);
        succeeds(cutensor_tapp_synchronize(target.exec));
        assert_eq!(sim.counters().synchronisations, after.synchronisations + 1);
    });
}

#[test]
fn the_workspace_keeps_to_its_cap() {
    run(|sim| {
        let (target, matrix) = (Target::gpu(0), Array::iota(F64, &[24, 24]));
        let case = Case::einsum("ij,jk->ik", [matrix.clone(), matrix]).accumulating(1);
        let held_after_a_run = || {
            target.check(&case, TAPP_IDENTITY, TAPP_DEFAULT_PREC);
            sim.counters().live_bytes
        };
        let (key, mut nothing) = (CUTENSOR_TAPP_WORKSPACE_CAP, 0usize);
        assert_ne!(held_after_a_run(), 0);
        succeeds(unsafe { TAPP_attr_set(target.exec, key, (&raw mut nothing).cast()) });
        assert_eq!(held_after_a_run(), 0);
        succeeds(TAPP_attr_clear(target.exec, key));
        assert_ne!(held_after_a_run(), 0);
    });
}

#[test]
fn the_caller_s_current_device_is_kept() {
    run(|_| {
        let current = || result::ctx::get_current().unwrap();
        let create =
            || created(|it| unsafe { cutensor_tapp_create_cuda_executor(it, 1, null_mut()) });
        let exec = create();
        assert_eq!(current(), None);
        let other = CudaContext::new(0).unwrap();
        let (owner, case) = (Target::on(CudaContext::new(1).unwrap().default_stream()), square());
        let [mut a, mut d] = [&case.inputs[0].array, &case.output].map(|it| owner.load(it));
        let pointers = [a.pointer(), a.pointer(), d.pointer(), d.pointer()];

        other.bind_to_thread().unwrap();
        let keeps = |code| {
            succeeds(code);
            assert_eq!(current(), Some(other.cu_ctx()));
        };
        keeps(execute(product(&case), exec, 1., pointers));
        keeps(cutensor_tapp_synchronize(exec));
        keeps(TAPP_destroy_executor(exec));
        keeps(TAPP_destroy_executor(create()));
        assert_eq!(d.read().reals(), SQUARE);
    });
}

#[test]
fn wrong_devices_streams_and_memory_are_refused() {
    run(|sim| {
        let (target, case, invalid) = (Target::gpu(0), square(), CUTENSOR_TAPP_ERROR_INVALID);
        let stream = target.stream.as_ref().unwrap().cu_stream().cast();
        let create = |device| unsafe { cutensor_tapp_create_cuda_executor(&mut 0, device, stream) };
        fails(create(-1), invalid, "no CUDA device -1");
        fails(create(2), invalid, "no CUDA device 2");
        fails(create(1), invalid, "stream is not one of the primary context of CUDA device 1");

        let [mut a, mut d] = [&case.inputs[0].array, &case.output].map(|it| target.load(it));
        let (plan, mut host) = (product(&case), Loaded::host(&case.output));
        let code =
            execute(plan, target.exec, 1., [a.pointer(), host.pointer(), d.pointer(), d.pointer()]);
        fails(code, invalid, "B is at address");
        fails(code, invalid, "not CUDA's memory");
        sim.fail_named("cuStreamSynchronize", 1);
        fails(
            cutensor_tapp_synchronize(target.exec),
            CUTENSOR_TAPP_ERROR_DEVICE,
            "cuStreamSynchronize",
        );
        assert_eq!(d.read(), case.output);
    });
}

#[test]
fn missing_libraries_are_named() {
    Options::new().without_cutensor().without_cublas_lt().without_nvrtc().run(|_| {
        let (target, case) = (Target::gpu(0), square());
        let [mut a, mut d] = [&case.inputs[0].array, &case.output].map(|it| target.load(it));
        let pointers = [a.pointer(), a.pointer(), d.pointer(), d.pointer()];
        let code = execute(product(&case), target.exec, 1., pointers);
        fails(code, CUTENSOR_TAPP_ERROR_LIBRARY_MISSING, "pip install");
    });
}
