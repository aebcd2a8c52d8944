//! The suite for sums of products of many factors: orders, slices and gradients.

mod generate;
mod gradients;

pub use generate::network;
pub use gradients::{check_gradients, random_gradients, reverse_mode};

use cutensor::{DType, Device, ErrorKind, Plan, PlanOptions};
use fastrand::Rng;

use crate::{Array, Case, Loaded, Value, check, compare, reference};

/// Types in which sums of the generated values are exact.
pub const EXACT_TYPES: &[DType] = &[DType::F64, DType::ComplexF64];

/// Checks seeded networks in the order that the search finds, and in a random one.
pub fn random_orders(cases: u64, types: &[DType], device: &Device, options: &PlanOptions) {
    for seed in 0..cases {
        let (case, rng) = (network(seed, types), &mut Rng::with_seed(seed));
        check(&case, device, options);
        let order = (2..=case.formula.reduced_inputs()).rev().map(|left| {
            let first = rng.usize(..left);
            (first, (first + rng.usize(1..left)) % left)
        });
        let order: Vec<_> = order.collect();
        let options = options.clone().with_order(order.clone());
        check(&case, device, &options);
        assert_eq!(plan(&case, device, &options).order(), order);
    }
}

/// Checks seeded networks when they are sliced on request, under the least cap that their refusal
/// names, and as that plan's order and sliced modes say.
pub fn random_slices(cases: u64, types: &[DType], device: &Device, options: &PlanOptions) {
    let mut sliced_by_cap = 0;
    for seed in 0..cases {
        let case = network(seed, types);
        check(&case, device, &options.clone().with_min_slices(2 + seed as usize % 11));

        let cap = least_cap(&case, device, options);
        let options = options.clone().with_workspace_cap(cap);
        let plan = plan(&case, device, &options);
        assert!(plan.workspace_bytes() <= cap, "{}", plan.explain());
        sliced_by_cap += u64::from(plan.slice_count() > 1);
        check(&case, device, &options);

        let kept = (options.with_order(plan.order().iter().copied()))
            .with_sliced_modes(plan.sliced_modes().iter().copied());
        assert_eq!(self::plan(&case, device, &kept).sliced_modes(), plan.sliced_modes());
        check(&case, device, &kept);
    }
    assert!(5 * sliced_by_cap >= cases, "only {sliced_by_cap} were sliced");
}

/// The bytes that planning asks for when it is given none.
fn least_cap(case: &Case, device: &Device, options: &PlanOptions) -> usize {
    let options = options.clone().with_workspace_cap(0);
    let Err(refusal) = device.plan_with(&case.descriptor().unwrap(), &options) else { return 0 };
    assert_eq!(refusal.kind(), ErrorKind::OutOfMemory, "{refusal}");
    let message = refusal.to_string();
    let bytes = message
        .strip_prefix("the plan needs ")
        .and_then(|rest| rest.split(' ').next()?.parse().ok());
    bytes.unwrap_or_else(|| panic!("no need is named: {message}"))
}

/// Deals the slices of seeded networks out to `devices` in ranges, and checks the sum of the parts.
pub fn random_shares(cases: u64, devices: &[Device], options: &PlanOptions) {
    let mut shared = 0;
    for seed in 0..cases {
        let (case, rng) = (network(seed, EXACT_TYPES), &mut Rng::with_seed(seed));
        let options = options.clone().with_min_slices(rng.usize(2..20));
        let plans: Vec<_> = devices.iter().map(|device| plan(&case, device, &options)).collect();
        let count = plans[0].slice_count();
        let mut without_addend = case.clone();
        without_addend.scalars.iter_mut().skip(1).for_each(|beta| *beta = 0.into());

        let (mut parts, mut start) = (Vec::new(), 0);
        for plan in plans.iter().cycle() {
            let end = rng.usize(start + 1..=count.min(start + count.div_ceil(2)));
            let mut part =
                Loaded::new(if start == 0 { &case } else { &without_addend }, plan.device())
                    .unwrap();
            part.execute(&plan.slices(start..end).unwrap()).unwrap();
            parts.push(part.output.read().unwrap());
            start = end;
            if start == count {
                break;
            }
        }
        shared += u64::from(parts.len() > 1);
        if let Err(why) = compare(&reference::evaluate(&case), &case.output, &sum(&parts)) {
            panic!("{why}\n{case}\n{}", plans[0].explain());
        }
    }
    assert!(2 * shared > cases, "only {shared} were shared");
}

fn sum(parts: &[Array]) -> Array {
    let mut total = parts[0].clone();
    for position in total.positions() {
        total.set(
            position,
            Value::Complex(parts.iter().map(|part| part.get(position).complex()).sum()),
        );
    }
    total
}

fn plan(case: &Case, device: &Device, options: &PlanOptions) -> Plan {
    let plan = device.plan_with(&case.descriptor().unwrap(), options);
    plan.unwrap_or_else(|error| panic!("{error}\n{case}"))
}
