//! The suite for jobs that ranks share.

use std::ops::Range;

use cutensor::{Device, Error, ErrorKind, PlanOptions, Result};
use cutensor_distributed::{Completion, Group, JobOptions};

use crate::networks::{EXACT_TYPES, network};
use crate::{Case, Loaded};

/// Mostly more slices than ranks, so that shares have several cells and share some.
pub fn seeded_options(seed: u64) -> JobOptions {
    let slices = [1, 5, 12, 40][seed as usize % 4];
    JobOptions::new().with_plan_options(PlanOptions::new().with_min_slices(slices))
}

/// Runs `case` as one rank, with its data on `home`, and checks the whole output against the reference.
pub fn check_rank(
    case: &Case,
    group: &Group,
    device: &Device,
    home: &Device,
    options: &JobOptions,
) -> Result<Completion> {
    let job = group.plan(device, &case.descriptor()?, options)?;
    let mut loaded = Loaded::new(case, home)?;
    let (inputs, [output], scalars) = loaded.arguments()?;
    let outcome = job.execute(&inputs, Some(output), &scalars);
    drop(inputs);
    match &outcome {
        Ok(_) => {
            _ = loaded.verify().unwrap_or_else(|why| panic!("{why}\n{case}\n{}", job.explain()))
        }
        Err(_) => assert!(loaded.output.read()? == case.output, "a failed job wrote its output"),
    }
    outcome
}

/// Checks seeded networks on `devices`, whose data is by turns their own and in host memory.
pub fn random_jobs(seeds: Range<u64>, devices: &[Device]) {
    let host = Device::cpu();
    for seed in seeds {
        let (case, options) = (network(seed, EXACT_TYPES), seeded_options(seed));
        let rank = |group: &Group, device: &Device| {
            let home = if seed as usize % 3 == group.rank() { &host } else { device };
            check_rank(&case, group, device, home, &options)
        };
        Group::on_devices(devices, rank).unwrap();
    }
}

/// Checks seeded networks under the least streaming cap that they take, which has no room for whole operands.
pub fn random_streams(seeds: Range<u64>, gpu: &Device) {
    for case in seeds.map(|seed| network(seed, EXACT_TYPES)) {
        let mut outcomes = (1..1000).map(|kibibytes| {
            let options = JobOptions::new().with_streaming_cap(kibibytes << 10);
            check_rank(&case, &Group::alone(), gpu, &Device::cpu(), &options)
        });
        let is_too_small = |error: &Error| error.kind() == ErrorKind::OutOfMemory;
        outcomes.find(|outcome| !outcome.as_ref().is_err_and(is_too_small)).unwrap().unwrap();
    }
}
