//! What runs when a library refuses at execution a plan that it had accepted.

use cutensor::DType::{F16, F32};
use cutensor::{Engine, PlanOptions};
use cutensor_simulator::MatmulRefusal;
use cutensor_tests::generate::Features;
use cutensor_tests::sparse::SparseCase;
use cutensor_tests::{Case, Loaded, check};

use crate::cutensor::{array, gpu, matrix_product};

#[test]
fn each_library_stands_in_for_the_other_and_is_asked_only_once() {
    cutensor_simulator::run(|simulator| {
        let device = gpu();
        let thrice = |case: &Case| {
            let plan = device.plan(&case.descriptor().unwrap()).unwrap();
            for run in 0..3 {
                assert_eq!(plan.has_fallen_back(), run > 0);
                let mut loaded = Loaded::new(case, &device).unwrap();
                loaded.execute(&plan).unwrap();
                loaded.verify().unwrap();
            }
            ["cutensorContract", "cublasLtMatmul"].map(|name| simulator.calls(name))
        };
        simulator.refuse_executions(true);
        assert_eq!(thrice(&matrix_product(F32).accumulating(2.0)), [1, 3]);
        simulator.refuse_executions(false);
        simulator.refuse_matmuls(MatmulRefusal::AtExecution);
        assert_eq!(thrice(&matrix_product(F16).accumulating(2.0)), [1 + 3, 3 + 1]);
    });
}

#[test]
fn three_factors_fall_back_to_two_products() {
    cutensor_simulator::run(|simulator| {
        let factors = [array(F32, &[3, 4]), array(F32, &[4, 5]), array(F32, &[5, 6])];
        simulator.fail_named_with("cutensorContractTrinary", 1, 15);
        check(
            &Case::einsum("ij,jk,kl->il", factors).accumulating(0.5),
            &gpu(),
            &PlanOptions::new(),
        );
        assert_eq!(
            ["cutensorContractTrinary", "cutensorContract"].map(|it| simulator.calls(it)),
            [1, 2]
        );
    });
}

mod nvrtc {
    use cutensor::DType::{I8, I32};
    use cutensor_simulator::Options;

    use super::*;
    use crate::cublaslt::{engines, into};

    #[test]
    #[ignore = "needs NVRTC"]
    fn a_kernel_is_the_last_resort_even_of_a_forced_engine_or_of_copies() {
        Options::new().multiprocessors(1).run(|simulator| {
            let device = gpu();
            simulator.refuse_executions(true);
            simulator.refuse_matmuls(MatmulRefusal::AtExecution);
            for engine in [Engine::Cutensor, Engine::Cublaslt] {
                check(
                    &matrix_product(F32).accumulating(2.0),
                    &device,
                    &PlanOptions::new().with_engine(engine),
                );
            }
            let mut packed =
                Case::einsum("ij,jk->ik", [array(F32, &[130, 130]), array(F32, &[130, 130])]);
            packed.inputs[0].array =
                packed.inputs[0].array.window(&[130, 130], &[-130, 1], 129 * 130);
            let packed = packed.accumulating(2.0);
            assert_eq!(engines(&packed, &device, &PlanOptions::new()), ["copy", "cutensor"]);
            check(&packed, &device, &PlanOptions::new());
        });
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn block_sparse_products_fall_back_to_the_kernel() {
        cutensor_simulator::run(|simulator| {
            let device = gpu();
            simulator.refuse_executions(true);
            for seed in 0..8 {
                SparseCase::random(seed, Features::Cutensor).check(&device, &PlanOptions::new());
            }
            assert!(simulator.calls("cutensorBlockSparseContract") > 0);
        });
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn an_integer_alpha_is_kept_from_cublaslt_and_a_replay_records_the_fallback() {
        cutensor_simulator::run(|simulator| {
            let device = gpu();
            let mut case =
                into(Case::einsum("ik,jk->ij", [array(I8, &[4, 8]), array(I8, &[4, 8])]), I32);
            case.scalars[0] = (1 << 29).into();
            let mut replay = device.plan(&case.descriptor().unwrap()).unwrap().replay();
            let mut loaded = Loaded::new(&case, &device).unwrap();
            for _ in 0..3 {
                let (inputs, mut outputs, scalars) = loaded.arguments().unwrap();
                replay.execute(&inputs, &mut outputs, &scalars).unwrap();
            }
            loaded.verify().unwrap();
            assert_eq!(
                (simulator.calls("cublasLtMatmul"), simulator.counters().graph_launches),
                (0, 2)
            );
        });
    }
}
