//! Tests that every device must pass. Each runs on the CPU, on the simulator, and on a GPU.

mod conveniences;
mod damage;
mod engines;
mod errors;
mod fused;
mod graphs;
mod huge;
mod kernels;
mod networks;
mod padding;
mod pitfalls;
mod ranks;
mod reference;
mod reverse;
mod sparse;
mod suite;
mod tuning;
mod vocabulary;

use cutensor::{Device, Engine, PlanOptions};
use cutensor_tests::{Array, Case};

/// A device, and how to plan for it.
struct Target {
    device: Device,
    options: PlanOptions,
}

impl Target {
    fn new(device: Device) -> Self {
        Self { device, options: PlanOptions::new() }
    }

    fn gpu(engine: Option<Engine>) -> Self {
        let options = engine.into_iter().fold(PlanOptions::new(), PlanOptions::with_engine);
        Self { device: Device::cuda(0).expect("this test needs a GPU"), options }
    }

    #[track_caller]
    fn check(&self, case: &Case) -> Array {
        cutensor_tests::check(case, &self.device, &self.options)
    }

    fn check_all(&self, cases: Vec<Case>) {
        cutensor_tests::suite::check_all(cases, &self.device, &self.options);
    }
}

/// Makes a test of each function for each kind of device.
macro_rules! on_every_device {
    ($($test:ident),* $(,)?) => {
        mod cpu_serial {
            $(#[test]
            fn $test() {
                super::$test(&crate::Target::new(cutensor::Device::cpu_serial()));
            })*
        }

        mod cpu_threads {
            $(#[test]
            fn $test() {
                super::$test(&crate::Target::new(cutensor::Device::cpu_with_threads(3).unwrap()));
            })*
        }

        // Routing sees the multiprocessors of an H100. With the default few, small tensors give
        // kernels the shapes of large ones.
        crate::on_gpu!(nvrtc_routed, hardware_routed, None, .multiprocessors(132); $($test)*);
        crate::on_gpu!(nvrtc_kernels, hardware_kernels, Some(Nvrtc); $($test)*);
    };
}
use on_every_device;

/// Makes a module of tests on the simulator, with any setting of it, and one of tests on a GPU. The
/// bundle selects tests by the second's name.
macro_rules! on_gpu {
    ($simulated:ident, $real:ident, $engine:expr $(, .$setting:ident($value:expr))?; $($test:ident)*) => {
        mod $simulated {
            fn run(test: fn(&crate::Target)) {
                let simulator = cutensor_simulator::Options::new()$(.$setting($value))?;
                simulator.run(|_| test(&super::$real::target()));
            }

            $(#[test]
            #[ignore = "needs NVRTC"]
            fn $test() {
                run(super::$test);
            })*
        }

        mod $real {
            pub fn target() -> crate::Target {
                #[allow(unused_imports, reason = "default routing names no engine")]
                use cutensor::Engine::*;
                crate::Target::gpu($engine)
            }

            $(#[test]
            #[ignore = "needs a GPU"]
            fn $test() {
                super::$test(&target());
            })*
        }
    };
}
use on_gpu;
