//! Operands in host memory that are larger than the GPU.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use cutensor::DType::F32;
use cutensor::{Device, ErrorKind, Tensor};
use cutensor_distributed::{Group, JobOptions};
use cutensor_simulator::Options;
use cutensor_tests::Case;

use crate::{check_rank, integers};

#[test]
fn operands_of_four_times_the_memory_stream_through_it() {
    const MEMORY: usize = 2 << 20;
    Options::new().memory(MEMORY as u64).run(|_| {
        let (rows, depth) = (4, 4 * MEMORY / 4 / 8 + 1);
        let value = |salt: usize| move |index: usize| ((index * salt + index / 7) % 5) as f32 - 2.0;
        let [a, b] = [3, 11].map(|salt| (0..rows * depth).map(value(salt)).collect::<Vec<_>>());
        let dot =
            |at: usize| (0..depth).map(|j| a[at / 4 * depth + j] * b[j * 4 + at % 4]).sum::<f32>();
        let expected: Vec<_> = (0..16).map(dot).collect();

        let a = Tensor::from_slice(&Device::cpu(), &[rows, depth], &a).unwrap();
        let b = Tensor::from_slice(&Device::cpu(), &[depth, rows], &b).unwrap();
        let gpus = [0, 1].map(|ordinal| Device::cuda(ordinal).unwrap());
        assert_eq!(a.to_device(&gpus[0]).unwrap_err().kind(), ErrorKind::OutOfMemory);
        for count in 1..=2 {
            let c =
                cutensor_distributed::einsum(&gpus[..count], "ij,jk->ik", &[a.view(), b.view()]);
            assert_eq!(c.unwrap().to_vec::<f32>().unwrap(), expected);
        }
    });
}

#[test]
fn a_cap_bounds_operands_output_and_workspace_together() {
    const CAP: usize = 40 << 10;
    cutensor_simulator::run(|simulator| {
        let array = |extents: &[usize]| integers(F32, extents, 5);
        let cases = [
            Case::einsum("ij,jk->ik", [array(&[150, 4]), array(&[4, 301])]),
            Case::einsum("ij,jk,kl->il", [array(&[2, 200]), array(&[200, 201]), array(&[201, 2])]),
        ];
        for case in cases {
            let (gpu, options) =
                (Device::cuda(0).unwrap(), JobOptions::new().with_streaming_cap(CAP));
            simulator.reset_peak();
            check_rank(&case, &Group::alone(), &gpu, &Device::cpu(), &options).unwrap();
            let peak = simulator.counters().peak_bytes;
            assert!((1..=CAP as u64).contains(&peak), "{peak}");
        }
    });
}

#[test]
fn given_slices_may_take_the_memory_that_the_workspace_does_not() {
    Options::new().memory(48 << 10).run(|_| {
        // 24 KiB of operands, of which a half is no gain with two buffers, and 4 KiB for a cell.
        let case =
            Case::einsum("ij,jk->ik", [integers(F32, &[64, 64], 1), integers(F32, &[64, 32], 2)]);
        let run = |cap: usize| {
            let options = crate::cutting(&[('i', 32)]).with_streaming_cap(cap);
            check_rank(&case, &Group::alone(), &Device::cuda(0).unwrap(), &Device::cpu(), &options)
        };
        run(28 << 10).unwrap();
        run(1 << 30).unwrap();
        let expected = "streaming takes 28672 bytes of GPU memory in these slices, but has 28671";
        assert_eq!(run((28 << 10) - 1).unwrap_err().to_string(), expected);
    });
}

#[test]
fn the_next_slice_is_copied_while_one_runs() {
    cutensor_simulator::run(|simulator| {
        let case =
            Case::einsum("ij,jk->ik", [integers(F32, &[8, 4096], 1), integers(F32, &[4096, 8], 2)]);
        let plan = cutensor::PlanOptions::new().with_engine(cutensor::Engine::Cutensor);
        let options = JobOptions::new().with_plan_options(plan).with_streaming_cap(64 << 10);
        let ((hold, is_held), (release, is_released)) = (mpsc::channel(), mpsc::channel::<()>());
        simulator.during("cutensorContract", 1, move || {
            hold.send(()).unwrap();
            let _ = is_released.recv();
        });
        thread::scope(move |scope| {
            scope.spawn(move || {
                let gpu = Device::cuda(0).unwrap();
                check_rank(&case, &Group::alone(), &gpu, &Device::cpu(), &options).unwrap();
            });
            let (_release, patience, start) = (release, Duration::from_secs(60), Instant::now());
            is_held.recv_timeout(patience).unwrap();
            // Each slice has two copies, and the first slice has not ended.
            while simulator.calls("cuMemcpyHtoDAsync_v2") < 4 {
                assert!(start.elapsed() < patience, "nothing was copied meanwhile");
                thread::yield_now();
            }
        });
    });
}
