//! Jobs on many ranks, on the CPU and on the simulator. The command's tests run them under MPI.

mod checkpoints;
mod failures;
mod mpi;
mod results;
mod streaming;

use cutensor::{Device, PlanOptions, Result};
use cutensor_distributed::{Completion, Group, JobOptions};
use cutensor_tests::ranks::{check_rank, seeded_options};
use cutensor_tests::{Array, Case, Value};

fn cpus(count: usize) -> Vec<Device> {
    vec![Device::cpu_serial(); count]
}

fn cutting(labels: &[(char, usize)]) -> JobOptions {
    let modes = labels.iter().map(|&(label, length)| (label as i32, length));
    JobOptions::new().with_plan_options(PlanOptions::new().with_sliced_modes(modes))
}

/// Small integers, whose sums are exact in any order.
fn integers(dtype: cutensor::DType, extents: &[usize], seed: u64) -> Array {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut array = Array::filled(dtype, extents, 0.0);
    array.positions().into_iter().for_each(|at| array.set(at, Value::from(random.i32(-3..4))));
    array
}

/// Runs `case` on `ranks` CPUs.
fn check(case: &Case, ranks: usize, options: &JobOptions) -> Result<Completion> {
    let ranks =
        Group::on_devices(&cpus(ranks), |group, cpu| check_rank(case, group, cpu, cpu, options));
    Ok(ranks?.remove(0))
}
