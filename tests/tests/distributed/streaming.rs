//! Operands in host memory that are larger than the GPU.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use cutensor::DType::F32;
use cutensor::{Device, ErrorKind, Tensor};
use cutensor_distributed::{Group, JobOptions};
use cutensor_simulator::Options;
use cutensor_tests::Case;
use cutensor_tests::networks::{EXACT_TYPES, network};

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
#[ignore = "needs NVRTC"]
fn nvrtc_seeded_networks_stream() {
    cutensor_simulator::run(|_| stream_networks());
}

#[test]
#[ignore = "needs a GPU"]
fn hardware_seeded_networks_stream() {
    stream_networks();
}

fn stream_networks() {
    let gpu = Device::cuda(0).unwrap();
    for seed in 20..26 {
        let case = network(seed, EXACT_TYPES);
        // The least cap that will do leaves no room for whole windows.
        let run = |cap| {
            let options = JobOptions::new().with_streaming_cap(cap);
            check_rank(&case, &Group::alone(), &gpu, &Device::cpu(), &options)
        };
        let mut outcomes = (1..1000).map(|kibibytes| run(kibibytes << 10));
        let is_too_small = |error: &cutensor::Error| error.kind() == ErrorKind::OutOfMemory;
        outcomes.find(|outcome| !outcome.as_ref().is_err_and(is_too_small)).unwrap().unwrap();
    }
}

#[test]
fn the_next_slice_is_copied_while_one_runs() {
    cutensor_simulator::run(|simulator| {
        let case =
            Case::einsum("ij,jk->ik", [integers(F32, &[8, 4096], 1), integers(F32, &[4096, 8], 2)]);
        let plan = cutensor::PlanOptions::new().with_engine(cutensor::Engine::Cutensor);
        let options = JobOptions::new().with_plan_options(plan).with_streaming_cap(64 << 10);
        let (is_copying, seen) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        // Each slice has two copies. The first contraction is held until the third has begun.
        let flag = is_copying.clone();
        simulator.during("cuMemcpyHtoDAsync_v2", 3, move || flag.store(true, SeqCst));
        let overlaps = seen.clone();
        simulator.during("cutensorContract", 1, move || {
            let start = Instant::now();
            while !is_copying.load(SeqCst) && start.elapsed() < Duration::from_secs(60) {
                std::thread::yield_now();
            }
            overlaps.fetch_add(is_copying.load(SeqCst).into(), SeqCst);
        });
        let gpu = Device::cuda(0).unwrap();
        check_rank(&case, &Group::alone(), &gpu, &Device::cpu(), &options).unwrap();
        assert_eq!(seen.load(SeqCst), 1);
    });
}
