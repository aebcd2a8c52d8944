//! Descriptors at and beyond every limit. Each is planned or refused, and none panics.
//!
//! `EXTREMES_SCALE=100` runs that many times the cases.

mod dense;
mod generate;
mod large;
mod sparse;

use std::panic::{AssertUnwindSafe, catch_unwind};

use cutensor::{Device, ErrorKind, OperationDescriptor, PlanOptions, Result, explain_for_cuda};
use fastrand::Rng;

/// Runs `case` on `count` seeds, and names those that panic. So that the generator cannot drift
/// into testing one side only, a tenth of the cases must be accepted and a tenth refused.
fn fuzz(count: u64, case: impl Fn(&mut Rng) -> Result<()>) {
    let count = count * std::env::var("EXTREMES_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let (mut accepted, mut failed) = (0, Vec::new());
    for seed in 0..count {
        let run = || is_accepted(case(&mut Rng::with_seed(seed)));
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(is) => accepted += u64::from(is),
            Err(_) => failed.push(seed),
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!((count / 10..count - count / 10).contains(&accepted), "{accepted} of {count} accepted");
}

/// A refusal must speak of the caller's input, not of a plan that the library got wrong.
fn is_accepted(outcome: Result<()>) -> bool {
    let Err(error) = outcome else { return true };
    let message = error.to_string();
    assert!(
        matches!(
            error.kind(),
            ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::OutOfMemory
        ) && !message.contains("malformed")
            && !message.contains("ill-typed"),
        "{error:?}"
    );
    false
}

/// Plans `operation` for a GPU and for the CPU, and gives the CPU's verdict.
fn plan_everywhere(operation: &OperationDescriptor, options: &PlanOptions) -> Result<()> {
    let check = |explanation: cutensor::Explanation| {
        let cap = options.workspace_cap().unwrap_or(isize::MAX as usize);
        assert!(explanation.workspace_bytes() <= cap, "{explanation}");
        assert!(explanation.to_string().contains("total: "));
    };
    is_accepted(explain_for_cuda(operation, options).map(check));
    let plan = Device::cpu().plan_with(operation, options)?;
    assert_eq!(plan.outputs(), std::slice::from_ref(operation.output()));
    assert!(plan.inputs().iter().eq(operation.inputs().iter().map(|input| input.tensor())));
    check(plan.explain());
    Ok(())
}
