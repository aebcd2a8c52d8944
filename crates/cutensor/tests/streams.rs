//! Streams, borrowed GPU buffers and capture, on the simulator, which faults on any use that is
//! unordered, out of bounds or of freed memory, and on any leak.

use std::sync::Arc;

use cutensor::cudarc_0_19::cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, sys};
use cutensor::cudarc_0_19::{self as gpu};
use cutensor::{
    DType, Device, ErrorKind, OperationDescriptor, Plan, Result, Scalar, Tensor, TensorDescriptor,
    einsum,
};
use cutensor_simulator::{FaultKind, Options, run};

const MATRIX: [f32; 4] = [1., 2., 3., 4.];
const SQUARED: [f32; 4] = [7., 10., 15., 22.];
const FOURTH_POWER: [f32; 4] = [199., 290., 435., 634.];

fn layout() -> TensorDescriptor {
    TensorDescriptor::contiguous(&[2, 2], DType::F32).unwrap()
}

fn power_plan(device: &Device, equation: &str) -> Plan {
    let factors = vec![layout(); equation.split(',').count()];
    device.plan(&OperationDescriptor::einsum(equation, &factors).unwrap()).unwrap()
}

fn streams<const N: usize>() -> [Arc<CudaStream>; N] {
    let context = CudaContext::new(0).unwrap();
    std::array::from_fn(|_| context.new_stream().unwrap())
}

fn square(plan: &Plan, matrix: &CudaSlice<f32>, result: &mut CudaSlice<f32>) -> Result<()> {
    let input = gpu::view(matrix, &layout(), 0)?;
    plan.execute(
        &[input.clone().into(), input.into()],
        &mut [gpu::view_mut(result, &layout(), 0)?],
        &[Scalar::ONE],
    )
}

#[test]
fn a_buffer_read_on_two_other_streams_is_freed_after_both() {
    run(|_| {
        let [home, first, second] = streams();
        let matrix = home.clone_htod(&MATRIX).unwrap();
        let results = [first, second].map(|stream| {
            // SAFETY: the execution writes every element before any is read.
            let mut result = unsafe { home.alloc(4) }.unwrap();
            square(&power_plan(&gpu::device(&stream).unwrap(), "ij,jk"), &matrix, &mut result)
                .unwrap();
            result
        });
        drop(matrix);
        for result in results {
            assert_eq!(home.clone_dtoh(&result).unwrap(), SQUARED);
        }
    });
}

#[test]
fn cudarcs_own_calls_on_a_third_stream_are_ordered_against_ours() {
    run(|_| {
        let [home, ours, third] = streams();
        let plan = power_plan(&gpu::device(&ours).unwrap(), "ij,jk");
        let (mut matrix, mut result) = (home.alloc_zeros(4).unwrap(), home.alloc_zeros(4).unwrap());
        third.memcpy_htod(&MATRIX, &mut matrix).unwrap();
        square(&plan, &matrix, &mut result).unwrap();
        third.memset_zeros(&mut matrix).unwrap();
        assert_eq!(third.clone_dtoh(&result).unwrap(), SQUARED);
    });
}

#[test]
fn a_read_of_ours_does_not_hide_an_earlier_one_from_cudarc() {
    run(|_| {
        let [home, ours, third] = streams();
        for stream in [&home, &ours] {
            let plan = power_plan(&gpu::device(stream).unwrap(), "ij,jk");
            let matrix = home.clone_htod(&MATRIX).unwrap();
            let mut result = home.alloc_zeros(4).unwrap();
            let copy = third.clone_dtod(&matrix).unwrap();
            square(&plan, &matrix, &mut result).unwrap();
            drop(matrix);
            assert_eq!(third.clone_dtoh(&copy).unwrap(), MATRIX);
        }
    });
}

#[test]
fn forgetting_views_and_replays_frees_nothing_early() {
    run(|simulator| {
        let [home, ours] = streams();
        let mut replay = power_plan(&gpu::device(&ours).unwrap(), "ij,jk").replay();
        let (matrix, mut result) =
            (home.clone_htod(&MATRIX).unwrap(), home.alloc_zeros::<f32>(4).unwrap());
        let inputs = vec![gpu::view(&matrix, &layout(), 0).unwrap().into(); 2];
        let mut outputs = [gpu::view_mut(&mut result, &layout(), 0).unwrap()];
        (0..3).for_each(|_| replay.execute(&inputs, &mut outputs, &[Scalar::ONE]).unwrap());
        std::mem::forget((inputs, outputs, replay));
        drop((matrix, result));
        simulator.report_leaks();
        let faults = simulator.take_faults();
        assert!(!faults.is_empty() && faults.iter().all(|fault| fault.kind == FaultKind::Leak));
    });
}

#[test]
fn streams_are_joined_back_when_a_later_step_fails() {
    run(|simulator| {
        let [home, ours] = streams();
        let plan = power_plan(&gpu::device(&ours).unwrap(), "ij,jk,kl,lm");
        let (matrix, mut result) =
            (home.clone_htod(&MATRIX).unwrap(), home.alloc_zeros::<f32>(4).unwrap());
        let inputs = vec![gpu::view(&matrix, &layout(), 0).unwrap().into(); 4];
        simulator.fail_named("cutensorContract", 2);
        let outcome = plan.execute(
            &inputs,
            &mut [gpu::view_mut(&mut result, &layout(), 0).unwrap()],
            &[Scalar::ONE],
        );
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Device);
        drop(inputs);
        drop(matrix);
    });
}

#[test]
fn memory_of_another_gpu_or_of_the_host_is_refused() {
    run(|_| {
        let on = |device: &Device| Tensor::from_slice(device, &[2, 2], &MATRIX).unwrap();
        let (first, second, host) =
            (on(&Device::cuda(0).unwrap()), on(&Device::cuda(1).unwrap()), on(&Device::cpu()));
        for (operands, place) in
            [([&first, &second], "cuda:0"), ([&second, &host], "cuda:1"), ([&host, &first], "cpu")]
        {
            let message = einsum("ij,jk", operands).unwrap_err().to_string();
            assert!(
                message.starts_with(&format!("input 1 is not in the memory of {place}")),
                "{message}"
            );
        }
        assert!(power_plan(first.device(), "ij,jk").on(second.device()).is_err());
        assert_eq!(einsum("ij,jk", [&second, &second]).unwrap().to_vec::<f32>().unwrap(), SQUARED);
    });
}

#[test]
fn the_per_thread_stream_needs_the_unsafe_constructor() {
    run(|_| {
        let context = CudaContext::new(0).unwrap();
        let per_thread = context.per_thread_stream();
        assert_eq!(gpu::device(&per_thread).unwrap_err().kind(), ErrorKind::Invalid);
        let (matrix, mut result) =
            (per_thread.clone_htod(&MATRIX).unwrap(), per_thread.alloc_zeros(4).unwrap());
        let refusal = square(&power_plan(&Device::cuda(0).unwrap(), "ij,jk"), &matrix, &mut result)
            .unwrap_err();
        assert!(refusal.to_string().contains("per-thread"), "{refusal}");

        // SAFETY: each thread uses and frees only buffers of its own.
        let device = unsafe { gpu::device_unchecked(&per_thread) }.unwrap();
        let fourth_power = || {
            let matrix = Tensor::from_slice(&device, &[2, 2], &MATRIX).unwrap();
            assert_eq!(
                einsum("ij,jk,kl,lm", [&matrix; 4]).unwrap().to_vec::<f32>().unwrap(),
                FOURTH_POWER
            );
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| (0..20).for_each(|_| fourth_power()))))
        });
    });
}

#[test]
fn a_slice_whose_byte_count_overflows_is_refused() {
    run(|_| {
        let [stream] = streams();
        let address = stream.alloc_zeros::<f32>(4).unwrap().leak();
        // SAFETY: nothing accesses the slice. This is what `alloc_zeros` returns in a release build
        // for a length whose byte count wraps to 16.
        let slice = unsafe { stream.upgrade_device_ptr::<f32>(address, (1 << 62) + 4) };
        assert_eq!(gpu::view(&slice, &layout(), 1000).unwrap_err().kind(), ErrorKind::Invalid);
    });
}

#[test]
fn raw_views_are_checked_for_alignment_and_overlap() {
    run(|_| {
        let [stream] = streams();
        let device = gpu::device(&stream).unwrap();
        let plan =
            device.plan(&OperationDescriptor::einsum("ij->ji", &[layout()]).unwrap()).unwrap();
        let buffer = stream.clone_htod(&[1f32, 2., 3., 4., 0., 0., 0., 0., 0.]).unwrap();
        let (address, _) = buffer.device_ptr(&stream);
        let transpose_to = |offset: u64| {
            // SAFETY: both are within the buffer, which is used on this stream only.
            let (input, output) = unsafe {
                (
                    gpu::raw_view(&device, address, &layout())?,
                    gpu::raw_view_mut(&device, address + offset, &layout())?,
                )
            };
            plan.execute(&[input.into()], &mut [output], &[Scalar::ONE])
        };
        assert!(transpose_to(12).unwrap_err().to_string().starts_with("input 0 overlaps output 0"));
        assert!(transpose_to(18).unwrap_err().to_string().contains("not a multiple of 4"));
        transpose_to(20).unwrap();
        assert_eq!(stream.clone_dtoh(&buffer).unwrap(), [1., 2., 3., 4., 0., 1., 3., 2., 4.]);
    });
}

#[test]
fn a_lent_workspace_replaces_the_devices() {
    run(|_| {
        let device = Device::cuda(0).unwrap();
        let plan = power_plan(&device, "ij,jk,kl,lm");
        let matrix = Tensor::from_slice(&device, &[2, 2], &MATRIX).unwrap();
        let mut result = Tensor::zeros(&device, &[2, 2], DType::F32).unwrap();
        let mut with_bytes = |bytes| {
            let mut workspace = Tensor::zeros(&device, &[bytes], DType::U8)?;
            plan.execute_with_workspace(
                &vec![(&matrix).into(); 4],
                &mut [result.view_mut()],
                &[Scalar::ONE],
                &mut workspace.view_mut(),
            )
        };
        assert_eq!(with_bytes(plan.workspace_bytes() - 1).unwrap_err().kind(), ErrorKind::Invalid);
        with_bytes(plan.workspace_bytes()).unwrap();
        assert_eq!(result.to_vec::<f32>().unwrap(), FOURTH_POWER);
        assert_eq!(device.workspace_bytes(), 0);
    });
}

#[test]
fn capture_is_refused_unless_it_is_unsafe() {
    run(|_| {
        let context = CudaContext::new(0).unwrap();
        // SAFETY: only one stream is used.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream().unwrap();
        let plan = power_plan(&gpu::device(&stream).unwrap(), "ij,jk");
        let (matrix, mut result) =
            (stream.clone_htod(&MATRIX).unwrap(), stream.alloc_zeros(4).unwrap());
        let mut workspace =
            Tensor::zeros(plan.device(), &[plan.workspace_bytes()], DType::U8).unwrap();
        square(&plan, &matrix, &mut result).unwrap();

        stream
            .begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
            .unwrap();
        assert!(
            square(&plan, &matrix, &mut result).unwrap_err().to_string().contains("being captured")
        );
        let inputs = vec![gpu::view(&matrix, &layout(), 0).unwrap().into(); 2];
        let outputs = &mut [gpu::view_mut(&mut result, &layout(), 0).unwrap()];
        // SAFETY: the plan and the buffers outlive the graph's one launch, which is waited for.
        unsafe {
            gpu::execute_in_capture(
                &plan,
                &inputs,
                outputs,
                &[2.into()],
                Some(&mut workspace.view_mut()),
            )
        }
        .unwrap();
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = stream.end_capture(flags).unwrap().unwrap();

        assert_eq!(stream.clone_dtoh(&result).unwrap(), SQUARED);
        graph.launch().unwrap();
        assert_eq!(stream.clone_dtoh(&result).unwrap(), SQUARED.map(|element| 2. * element));
    });
}

#[test]
fn a_replay_follows_new_contents_and_never_touches_old_memory() {
    run(|simulator| {
        let device = Device::cuda(0).unwrap();
        let mut replay = power_plan(&device, "ij,jk,kl,lm").replay();
        let mut result = Tensor::zeros(&device, &[2, 2], DType::F32).unwrap();
        let mut scaled_power = |matrix: &Tensor, alpha: i32| {
            let before = simulator.counters();
            replay
                .execute(&vec![matrix.into(); 4], &mut [result.view_mut()], &[alpha.into()])
                .unwrap();
            let after = simulator.counters();
            let launches = (
                after.graph_launches - before.graph_launches,
                after.cutensor_executions - before.cutensor_executions,
            );
            (result.to_vec::<f32>().unwrap(), launches)
        };
        let mut matrix = Tensor::from_slice(&device, &[2, 2], &MATRIX).unwrap();
        assert_eq!(scaled_power(&matrix, 1), (FOURTH_POWER.into(), (0, 3)));
        assert_eq!(scaled_power(&matrix, 1), (FOURTH_POWER.into(), (1, 3)));
        matrix.copy_from_slice(&[2f32, 0., 0., 1.]).unwrap();
        assert_eq!(scaled_power(&matrix, 1), (vec![16., 0., 0., 1.], (1, 0)));

        matrix = Tensor::from_slice(&device, &[2, 2], &[1f32, 1., 0., 1.]).unwrap();
        assert_eq!(scaled_power(&matrix, 1), (vec![1., 4., 0., 1.], (0, 3)));
        scaled_power(&matrix, 1);
        assert_eq!(scaled_power(&matrix, 3), (vec![3., 12., 0., 3.], (0, 3)));
    });
}

#[test]
fn auto_takes_a_gpu_only_if_everything_works() {
    let falls_back = |machine: Options, reason: &str| {
        machine.run(|_| {
            let device = Device::auto();
            assert!(!device.is_cuda());
            let why = device.why_not_cuda().unwrap().to_string();
            assert!(why.contains(reason), "{why}");
        });
    };
    falls_back(Options::new().without_cutensor(), "pip install");
    falls_back(Options::new().without_nvrtc(), "NVRTC");
    falls_back(Options::new().architecture(70), "sm_70");
    falls_back(Options::new().devices(0), "NO_DEVICE");
    falls_back(Options::new().driver_version(11_020), "update it to 11.4");
    // NVRTC does not know this GPU, and the driver would not take its PTX for an older one.
    falls_back(Options::new().architecture(130).nvrtc_version(13_010), "cannot build for sm_130");
    run(|simulator| {
        simulator.fail_named("cutensorCreate", 1);
        assert!(Device::auto().why_not_cuda().unwrap().to_string().contains("cutensorCreate"));
        assert!(Device::auto().is_cuda());
    });
}
