//! Damaged programs and graphs are refused cleanly, or give the reference's values.
//!
//! `DAMAGE_SCALE=100` runs that many times the cases.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cutensor::Device;
use cutensor_tests::{fused, graphs};
use fastrand::Rng;

/// Runs `case` on `count` seeds and names those that panic. A tenth must get as far as their values.
fn fuzz(count: u64, case: fn(&mut Rng, &Device) -> bool) {
    let count = count * std::env::var("DAMAGE_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let (device, mut checked, mut failed) = (Device::cpu_serial(), 0, Vec::new());
    for seed in 0..count {
        match catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed), &device))) {
            Ok(is_checked) => checked += u64::from(is_checked),
            Err(_) => failed.push(seed),
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!((count / 10..count).contains(&checked), "{checked} of {count} were checked");
}

#[test]
fn fused_graphs() {
    fuzz(2000, fused::damaged_graph);
}

#[test]
fn programs() {
    fuzz(2000, fused::damaged_text);
}

#[test]
fn graphs_of_ops() {
    fuzz(200, graphs::damaged);
}
