//! Whatever tuning chooses is right, and it finds nothing wrong that is right.

use std::time::Duration;

use cutensor::DType::{BF16, ComplexF64, F32, I8};
use cutensor::{ComputeType, DType, ReductionOp, Timing};
use cutensor_tests::generate::Data;
use cutensor_tests::{Array, Case, Formula, Loaded};

use crate::{Target, on_every_device};

on_every_device!(
    tuned_plans_are_right,
    a_tuning_file_of_nonsense_changes_no_result,
    a_limit_that_has_passed_leaves_the_default_routes
);

fn array(dtype: DType, extents: &[usize]) -> Array {
    let mut random = fastrand::Rng::with_seed(extents[0] as u64);
    Array::from_fn(dtype, extents, |_| Data::Exact.draw(&mut random, dtype))
}

/// Its sum is long enough for a generated kernel to have the choice of splitting it.
fn product(dtype: DType) -> Case {
    Case::einsum("ikl,lkj->ij", [array(dtype, &[10, 16, 32]), array(dtype, &[32, 16, 12])])
}

fn tuned_plans_are_right(target: &Target) {
    let mut reversed = product(F32).accumulating(-2.0);
    reversed.inputs[0].array =
        reversed.inputs[0].array.window(&[10, 16, 32], &[-512, 32, 1], 9 * 512);
    let chain = [array(F32, &[6, 7]), array(F32, &[7, 8]), array(F32, &[8, 9])];
    let cases = [
        reversed,
        product(BF16),
        product(I8),
        product(ComplexF64),
        Case { compute: ComputeType::TF32, ..product(F32) },
        Case::einsum("ij,jk,kl->il", chain),
        Case::new(Formula::Reduction(ReductionOp::Sum), "ij->j", [array(F32, &[300, 40])]),
        Case::new(Formula::Permutation, "ij->ji", [array(F32, &[70, 90])]),
    ];
    let (options, mut timed) = (target.options.clone().with_tuning(Duration::from_secs(600)), 0);
    for case in cases {
        let plan = target.device.plan_with(&case.descriptor().unwrap(), &options).unwrap();
        let (explanation, mut loaded) =
            (plan.explain(), Loaded::new(&case, &target.device).unwrap());
        loaded.execute(&plan).unwrap();
        loaded.verify().unwrap_or_else(|why| panic!("{why}\n{case}\n{explanation}"));
        let timings: Vec<_> = explanation.steps().iter().flat_map(|step| step.timings()).collect();
        assert!(
            timings.iter().copied().all(Timing::agrees) && explanation.notes().is_empty(),
            "{explanation}"
        );
        timed += usize::from(timings.len() > 1);
    }
    assert!(timed >= 4, "only {timed} cases were timed");
}

fn a_limit_that_has_passed_leaves_the_default_routes(target: &Target) {
    let options = target.options.clone().with_tuning(Duration::from_nanos(1));
    // It is large enough to have alternatives on any processor.
    let case = Case::einsum("ik,kj->ij", [array(F32, &[200, 512]), array(F32, &[512, 120])]);
    let plan = target.device.plan_with(&case.descriptor().unwrap(), &options).unwrap();
    let step = plan.explain().steps()[0].clone();
    assert!(step.timings().is_empty() && step.why().contains("had run out"), "{step}");
}

/// The file's hash only guards against accidents, so its names have to be checked too.
fn a_tuning_file_of_nonsense_changes_no_result(target: &Target) {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(5));
    // The CPU has only one way to make a small product.
    let large = || Case::einsum("ij,jk->ik", [array(F32, &[70, 300]), array(F32, &[300, 50])]);
    let case = if target.device.is_cuda() { product(F32) } else { large() };
    let path = folder.path().join("choices");
    let options = target.options.clone().with_tuning_file(&path);
    let tuning = options.clone().with_tuning(Duration::from_secs(600));
    let tuned = target.device.plan_with(&case.descriptor().unwrap(), &tuning).unwrap().explain();
    let names: Vec<_> =
        tuned.steps().iter().flat_map(|it| it.timings()).map(Timing::name).collect();
    let sound = std::fs::read_to_string(&path).unwrap();
    for _ in 0..12 {
        let mut text = String::new();
        for line in sound.lines().filter(|line| !line.starts_with("end ")) {
            let Some((key, _)) = line.rsplit_once('\t') else {
                text += &format!("{line}\n");
                continue;
            };
            let mut name: Vec<char> = random.choice(&names).unwrap().chars().collect();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..name.len());
                name[at] = *random.choice(&['0', '9', 'é', ',', '\0']).unwrap();
            }
            text += &format!("{key}\t{}\n", String::from_iter(name));
        }
        let hash = xxhash_rust::xxh64::xxh64(text.as_bytes(), 0);
        std::fs::write(&path, format!("{text}end {hash:016x}\n")).unwrap();
        cutensor_tests::check(&case, &target.device, &options);
        let plan = target.device.plan_with(&case.descriptor().unwrap(), &options).unwrap();
        assert!(plan.explain().notes().iter().all(|note| !note.contains("damaged")));
    }
}
