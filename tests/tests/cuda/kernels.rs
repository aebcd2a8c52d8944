//! Generated kernels and their caches, through the safe layer, on the simulator.

use cutensor::DType::I32;
use cutensor::{Engine, ErrorKind, PlanOptions};
use cutensor_simulator::Options;
use cutensor_tests::Case;

use crate::cutensor::{array, gpu};

fn forced() -> PlanOptions {
    PlanOptions::new().with_engine(Engine::Nvrtc)
}

fn square(length: usize) -> Case {
    Case::einsum("i,i->i", [array(I32, &[length]), array(I32, &[length])])
}

#[test]
fn a_missing_compiler_is_named_with_the_command_that_installs_it() {
    Options::new().without_nvrtc().run(|_| {
        let error = gpu().plan_with(&square(5).descriptor().unwrap(), &forced()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LibraryMissing);
        assert!(error.to_string().contains("nvidia-cuda-nvrtc"), "{error}");
    });
}

mod nvrtc {
    use std::fs;

    use cutensor::DType::{Bool, F32};
    use cutensor::cudarc_0_19::{self, cudarc::driver::CudaContext};
    use cutensor::{Tensor, einsum};
    use cutensor_tests::{Array, Loaded, check};

    use super::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn new_sizes_compile_nothing() {
        cutensor_simulator::run(|simulator| {
            let device = gpu();
            for length in 2..40 {
                check(&square(length), &device, &forced());
            }
            assert_eq!(
                (simulator.counters().compilations, simulator.calls("cuModuleLoadData")),
                (1, 1)
            );
        });
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn a_gpu_newer_than_the_compiler_is_given_ptx() {
        Options::new().architecture(130).run(|simulator| {
            let folder = tempfile::tempdir().unwrap();
            for _ in 0..2 {
                let device = cutensor::Device::auto();
                check(&square(9), &device, &forced().with_kernel_cache_dir(folder.path()));
            }
            let counters = simulator.counters();
            assert_eq!((counters.compilations, counters.kernel_launches), (1, 2));
        });
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn a_cubin_runs_on_an_older_driver_of_its_major_version() {
        Options::new().nvrtc_version(13_010).run(|_| drop(check(&square(9), &gpu(), &forced())));
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn a_module_outlives_a_launch_on_a_stream_that_is_gone() {
        cutensor_simulator::run(|simulator| {
            let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
            let (device, case) = (cudarc_0_19::device(&stream).unwrap(), square(9));
            let plan = device.plan(&case.descriptor().unwrap()).unwrap();
            Loaded::new(&case, &device).unwrap().execute(&plan).unwrap();
            drop((stream, device, plan));
            assert_eq!(simulator.calls("cuModuleUnload"), 1);
        });
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn any_byte_of_a_bool_loads_as_true_and_is_stored_as_one() {
        cutensor_simulator::run(|_| {
            let mut flags = Tensor::zeros(&gpu(), &[3], Bool).unwrap();
            flags.write_bytes(0, &[0, 2, 255]).unwrap();
            assert_eq!(flags.to_vec::<bool>().unwrap(), [false, true, true]);
            let mut stored = [9; 3];
            einsum("i->i", [&flags]).unwrap().read_bytes(0, &mut stored).unwrap();
            assert_eq!(stored, [0, 1, 1]);
        });
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn a_warm_sum_in_two_stages_only_launches() {
        cutensor_simulator::run(|simulator| {
            let case = Case::einsum("i->", [Array::filled(F32, &[40_000], 0.5)]);
            let device = gpu();
            let plan = device.plan_with(&case.descriptor().unwrap(), &forced()).unwrap();
            let mut loaded = Loaded::new(&case, &device).unwrap();
            loaded.execute(&plan).unwrap();
            let before = simulator.counters();
            loaded.execute(&plan).unwrap();
            let after = simulator.counters();
            assert_eq!(after.kernel_launches - before.kernel_launches, 2);
            assert_eq!(
                (after.allocations, after.compilations, after.synchronisations),
                (before.allocations, before.compilations, before.synchronisations)
            );
            assert_eq!(loaded.output.read().unwrap().reals(), [20_000.0]);
        });
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn a_cache_folder_outlives_the_device_and_heals() {
        cutensor_simulator::run(|simulator| {
            let parent = tempfile::tempdir().unwrap();
            let folder = parent.path().join("not/yet/made");
            // Each call has a device of its own, and so an empty cache in memory.
            let compilations = || {
                let before = simulator.counters().compilations;
                check(&square(9), &gpu(), &forced().with_kernel_cache_dir(&folder));
                simulator.counters().compilations - before
            };
            assert_eq!([compilations(), compilations()], [1, 0]);

            let files: Vec<_> =
                fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path()).collect();
            let [file] = &files[..] else { panic!("{files:?}") };
            let whole = fs::read(file).unwrap();
            let mut flipped = whole.clone();
            flipped[whole.len() - 50] ^= 1;
            for damaged in [&[], &whole[..whole.len() - 1], &flipped] {
                fs::write(file, damaged).unwrap();
                assert_eq!([compilations(), compilations()], [1, 0]);
            }
        });
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn a_cache_folder_that_cannot_be_made_is_an_io_error() {
        cutensor_simulator::run(|_| {
            let file = tempfile::NamedTempFile::new().unwrap();
            let options = forced().with_kernel_cache_dir(file.path());
            let error = gpu().plan_with(&square(5).descriptor().unwrap(), &options).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Io, "{error}");
        });
    }
}

#[test]
fn the_width_of_a_norm_is_no_part_of_its_kernel() {
    use cutensor::{DType, TensorDescriptor};
    use cutensor_graph::{CompileOptions, Graph};

    for dtype in [DType::F32, DType::BF16] {
        let source = |width: usize, epsilon: f64| {
            let mut graph = Graph::new();
            graph.input("x", &TensorDescriptor::contiguous(&[64, width], dtype).unwrap()).unwrap();
            graph.input("weight", &TensorDescriptor::contiguous(&[width], dtype).unwrap()).unwrap();
            graph.rms_norm("y", "x", "weight", epsilon).unwrap();
            graph.output("y").unwrap();
            let explanation = graph.explain_for_cuda(&CompileOptions::new()).unwrap();
            String::from_iter(explanation.steps().iter().map(|step| step.source().unwrap()))
        };
        assert_eq!(source(1000, 1e-5), source(1008, 1e-6));
        // What is left is the choice of threads and packs.
        let sources =
            std::collections::HashSet::<_>::from_iter((1..=600).map(|step| source(7 * step, 1e-5)));
        assert!(sources.len() <= 30, "{}", sources.len());
    }
}
