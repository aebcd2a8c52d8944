//! Plan options and cache files, on the simulator.

use std::fs;

use cutensor::DType::F32;
use cutensor::{
    Algorithm, ComputeType, Engine, ErrorKind, PlanOptions, ReductionOp, WorkspacePreference,
};
use cutensor_simulator::Options;
use cutensor_tests::{Case, Formula, Loaded, check};

use crate::cutensor::{array, gpu, matrix_product};

// The numbers of cuTENSOR's preference attributes.
const AUTOTUNE_MODE: usize = 0;
const INCREMENTAL_COUNT: usize = 2;
const ALGORITHM: usize = 3;
const JIT: usize = 5;

fn row_sums() -> Case {
    Case::new(Formula::Reduction(ReductionOp::Sum), "ij->i", [array(F32, &[3, 4])])
}

#[test]
fn an_algorithm_reaches_the_operations_that_have_it() {
    cutensor_simulator::run(|simulator| {
        let device = gpu();
        for (algorithm, codes) in [
            (Algorithm::Default, [-1, -1]),
            (Algorithm::Patient, [-6, -6]),
            (Algorithm::Ttgt, [-2, -1]),
            (Algorithm::Tgett, [-3, -1]),
            (Algorithm::Gett, [-4, -1]),
        ] {
            for (case, code) in [matrix_product(F32), row_sums()].iter().zip(codes) {
                check(case, &device, &PlanOptions::new().with_algorithm(algorithm));
                assert_eq!(
                    simulator.last_preference()[ALGORITHM],
                    code,
                    "{algorithm:?} for {case}"
                );
            }
        }
    });
}

#[test]
fn a_refused_algorithm_gives_way_to_the_default_and_says_so() {
    const NOT_SUPPORTED: i32 = 15;
    cutensor_simulator::run(|simulator| {
        let options = PlanOptions::new().with_algorithm(Algorithm::Ttgt);
        simulator.fail_named_with("cutensorCreatePlan", 1, NOT_SUPPORTED);
        let plan = gpu().plan_with(&matrix_product(F32).descriptor().unwrap(), &options).unwrap();
        assert_eq!(simulator.last_preference()[ALGORITHM], -1);
        assert!(plan.explain().to_string().contains("default algorithm"), "{}", plan.explain());
    });
}

#[test]
fn jit_is_asked_for_on_contractions_from_sm_80() {
    for (architecture, case, jit) in
        [(80, matrix_product(F32), 1), (80, row_sums(), 0), (75, matrix_product(F32), 0)]
    {
        Options::new().architecture(architecture).run(|simulator| {
            check(&case, &gpu(), &PlanOptions::new().with_jit(true));
            assert_eq!(
                (simulator.counters().plans_built, simulator.last_preference()[JIT]),
                (1 + jit as u64, jit)
            );
        });
    }
}

#[test]
fn autotuning_plans_anew_for_each_candidate_and_once_for_the_best() {
    cutensor_simulator::run(|simulator| {
        let (device, case) = (gpu(), matrix_product(F32));
        let options = PlanOptions::new().with_autotuning(3);
        let plan = device.plan_with(&case.descriptor().unwrap(), &options).unwrap();
        let mut loaded = Loaded::new(&case, &device).unwrap();
        for plans in [1, 2, 3, 4, 4, 4] {
            loaded.execute(&plan).unwrap();
            loaded.verify().unwrap();
            assert_eq!(simulator.counters().plans_built, plans);
        }
        let preference = simulator.last_preference();
        assert_eq!((preference[AUTOTUNE_MODE], preference[INCREMENTAL_COUNT]), (1, 3));
    });
}

#[test]
fn a_plan_reports_the_workspace_that_it_needs_and_not_what_was_offered() {
    cutensor_simulator::run(|_| {
        let (device, case) = (gpu(), matrix_product(F32));
        let need = |options: PlanOptions| {
            let options = options.with_engine(Engine::Cutensor);
            check(&case, &device, &options);
            device.plan_with(&case.descriptor().unwrap(), &options).unwrap().workspace_bytes()
        };
        // The simulator offers a fast kernel with workspace, and a slow one with none. Its
        // estimates are several times the fast one's need.
        let fast = need(PlanOptions::new());
        assert!(fast > 0);
        assert_eq!(
            need(PlanOptions::new().with_workspace_preference(WorkspacePreference::Max)),
            fast
        );
        assert_eq!(need(PlanOptions::new().with_workspace_preference(WorkspacePreference::Min)), 0);
        assert_eq!(need(PlanOptions::new().with_workspace_cap(fast)), fast);
        assert_eq!(need(PlanOptions::new().with_workspace_cap(fast - 1)), 0);
    });
}

#[test]
fn a_forced_plan_that_cannot_fit_says_what_it_asks_for() {
    cutensor_simulator::run(|_| {
        // A one-element input may be passed by value, and cuTENSOR then needs it in memory.
        let fill = Case::new(Formula::Permutation, "->", [array(F32, &[])]);
        let options = PlanOptions::new().with_engine(Engine::Cutensor).with_workspace_cap(8);
        let error = gpu().plan_with(&fill.descriptor().unwrap(), &options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("256 bytes"), "{error}");
    });
}

#[test]
fn cache_files_load_only_when_whole_and_of_their_own_kind() {
    cutensor_simulator::run(|simulator| {
        let (device, folder) = (gpu(), tempfile::tempdir().unwrap());
        let [plans, kernels] = ["plans", "kernels"].map(|name| folder.path().join(name));
        assert!(!device.load_plan_cache(&plans).unwrap());
        check(&matrix_product(F32), &device, &PlanOptions::new());
        device.save_plan_cache(&plans).unwrap();
        device.save_jit_cache(&kernels).unwrap();
        assert!(
            device.load_plan_cache(&plans).unwrap() && device.load_jit_cache(&kernels).unwrap()
        );

        assert!(!device.load_plan_cache(&kernels).unwrap());
        let whole = fs::read(&plans).unwrap();
        for damaged in [&[][..], &whole[..whole.len() - 1], &[&whole[..], b"\n"].concat()] {
            fs::write(&plans, damaged).unwrap();
            assert!(!device.load_plan_cache(&plans).unwrap());
        }
        assert_eq!(simulator.calls("cutensorHandleReadPlanCacheFromFile"), 1, "it saw a bad file");
    });
}

#[test]
fn the_cache_files_of_the_first_release_load() {
    cutensor_simulator::run(|_| {
        let released = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("released");
        assert!(gpu().load_plan_cache(released.join("plans")).unwrap());
        assert!(gpu().load_jit_cache(released.join("jit")).unwrap());
    });
}

#[test]
fn a_loaded_plan_cache_reaches_operations_that_were_planned_before() {
    cutensor_simulator::run(|simulator| {
        let (device, file) = (gpu(), tempfile::NamedTempFile::new().unwrap());
        let operation = matrix_product(F32).descriptor().unwrap();
        device.plan(&operation).unwrap();
        device.save_plan_cache(&file).unwrap();
        assert!(device.load_plan_cache(&file).unwrap());
        device.plan(&operation).unwrap();
        assert_eq!(simulator.counters().plans_built, 2);
    });
}

#[test]
fn a_refused_compute_type_gives_way_to_ieee_arithmetic_on_cutensor() {
    // This release exports the descriptor, and lists it for no operation.
    Options::new().cutensor_version(20_401).without_nvrtc().run(|_| {
        let case = Case { compute: ComputeType::BF16x9, ..matrix_product(F32) };
        check(&case, &gpu(), &PlanOptions::new());
        let explanation = gpu().plan(&case.descriptor().unwrap()).unwrap().explain();
        assert!(explanation.to_string().contains("BF16x9 is not available"), "{explanation}");
    });
}

#[test]
fn a_cache_file_from_another_gpu_or_release_is_passed_over() {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/plans-of-sm-90");
    cutensor_simulator::run(|_| gpu().save_plan_cache(path).unwrap());
    for (machine, loads) in [
        (Options::new(), true),
        (Options::new().architecture(80), false),
        (Options::new().cutensor_version(20_301), false),
    ] {
        machine.run(|_| assert_eq!(gpu().load_plan_cache(path).unwrap(), loads));
    }
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() {
    cutensor_simulator::run(|simulator| {
        let (device, folder) = (gpu(), tempfile::tempdir().unwrap());
        let path = folder.path().join("plans");
        fs::write(&path, "old").unwrap();
        simulator.fail_named("cutensorHandleWritePlanCacheToFile", 1);
        device.save_plan_cache(&path).unwrap_err();
        let error = device.save_plan_cache(folder.path().join("absent/plans")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    });
}
