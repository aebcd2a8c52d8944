//! Each call to NVIDIA's libraries fails in turn.

use cutensor::cudarc_0_19::{self, cudarc::driver::CudaContext};
use cutensor::{DType, Device, ErrorKind, Input, Result, Scalar, Tensor};
use cutensor_simulator::{Options, Simulator, run};
use cutensor_tests::{Array, Case, Loaded, Passing, compare, reference};

use crate::{kernel_cases, library_cases};

/// Calls `scenario` with 1, 2, 3 and so on, until it makes fewer calls than that.
fn for_each_call(sim: &Simulator, case: &Case, mut scenario: impl FnMut(u64) -> Option<String>) {
    for nth in 1.. {
        let Some(call) = scenario(nth) else {
            return assert!(nth > 5, "only {nth} calls");
        };
        sim.report_leaks();
        assert_eq!(sim.take_faults(), [], "when call {nth}, {call}, failed in {case}");
    }
}

/// Tries until it works. One failure may show once: at once, or later if it struck a destructor.
fn retry<T>(errors: &mut usize, mut attempt: impl FnMut() -> Result<T>) -> T {
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => {
                *errors += 1;
                assert!(
                    matches!(error.kind(), ErrorKind::Device | ErrorKind::OutOfMemory),
                    "{error:?}"
                );
                assert_eq!(*errors, 1, "the device did not recover: {error:?}");
            }
        }
    }
}

/// Plans, uploads, executes and downloads, all through the safe layer's own tensors.
fn whole_job(case: &Case, device: &Device) -> Result<Array> {
    let plan = device.plan(&case.descriptor()?)?;
    let upload = |array: &Array| {
        let mut tensor = Tensor::zeros(device, &array.extents, array.dtype)?;
        tensor.write_bytes(0, &array.bytes).map(|()| tensor)
    };
    let tensors =
        case.inputs.iter().map(|input| upload(&input.array)).collect::<Result<Vec<_>>>()?;
    let inputs: Vec<Input> = (case.inputs.iter().zip(&tensors))
        .map(
            |(input, tensor)| {
                if input.passing == Passing::InPlace { Input::Output(0) } else { tensor.into() }
            },
        )
        .collect();
    let scalars: Vec<Scalar> = case.scalars.iter().map(|&scalar| scalar.into()).collect();
    let (mut output, mut result) = (upload(&case.output)?, case.output.clone());
    plan.execute(&inputs, &mut [output.view_mut()], &scalars)?;
    output.read_bytes(0, &mut result.bytes).map(|()| result)
}

/// From opening the device to dropping it.
fn fail_throughout(sim: &Simulator, case: &Case) {
    let expected = reference::evaluate(case);
    for_each_call(sim, case, |nth| {
        let mut errors = 0;
        sim.fail_call(nth);
        let device = retry(&mut errors, || Device::cuda(0));
        let result = retry(&mut errors, || whole_job(case, &device));
        compare(&expected, &case.output, &result).unwrap();
        drop(device);
        sim.disarm()
    });
}

/// In a first execution on a caller's buffers of another stream, which are then freed at once.
fn fail_across_streams(sim: &Simulator, case: &Case) {
    for_each_call(sim, case, |nth| {
        let context = CudaContext::new(0).unwrap();
        let [device, home] =
            [(); 2].map(|()| cudarc_0_19::device(&context.new_stream().unwrap()).unwrap());
        let plan = device.plan(&case.descriptor().unwrap()).unwrap();
        let mut loaded = Loaded::new(case, &home).unwrap();
        sim.fail_call(nth);
        let outcome = loaded.execute(&plan);
        let struck = sim.disarm();
        match outcome {
            Ok(()) => drop(loaded.verify().unwrap()),
            Err(error) => assert!(
                struck.is_some()
                    && matches!(error.kind(), ErrorKind::Device | ErrorKind::OutOfMemory),
                "{error:?}"
            ),
        }
        drop(loaded);

        let mut again = Loaded::new(case, &home).unwrap();
        again.execute(&plan).unwrap();
        again.verify().unwrap();
        struck
    });
}

#[test]
fn cutensor_work_recovers_and_leaks_nothing() {
    run(|sim| library_cases().iter().for_each(|case| fail_throughout(sim, case)));
}

#[test]
fn so_does_work_on_a_device_with_no_memory_pools() {
    Options::new().without_memory_pools().run(|sim| {
        let chain = &library_cases()[5];
        fail_throughout(sim, chain);
        fail_across_streams(sim, chain);
    });
}

#[test]
fn cutensor_work_stays_ordered_with_other_streams() {
    run(|sim| library_cases().iter().for_each(|case| fail_across_streams(sim, case)));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_work_recovers_and_leaks_nothing() {
    // An owned tensor cannot have the last case's reversed layout.
    run(|sim| kernel_cases()[..3].iter().for_each(|case| fail_throughout(sim, case)));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_work_stays_ordered_with_other_streams() {
    run(|sim| kernel_cases().iter().for_each(|case| fail_across_streams(sim, case)));
}

#[test]
fn a_full_device_is_an_error_that_passes() {
    Options::new().memory(1 << 20).run(|_| {
        let (device, case) = (Device::cuda(0).unwrap(), &library_cases()[5]);
        let hoard = Tensor::zeros(&device, &[(1 << 20) - 5 * 128], DType::U8).unwrap();
        // The five tensors just fit, and the intermediates do not.
        assert_eq!(whole_job(case, &device).unwrap_err().kind(), ErrorKind::OutOfMemory);
        drop(hoard);
        compare(&reference::evaluate(case), &case.output, &whole_job(case, &device).unwrap())
            .unwrap();
    });
}
