//! Runs a test in a child process that has the doubles on its library path.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::ErrorKind;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::{Simulator, config};

const LIBRARY: &str = "libcutensor_simulator.so";
/// Tells a child which of its test's simulated sections to run.
const SECTION: &str = "CUTENSOR_SIM_SECTION";
/// Shows that a child found its section, since a filter that matches no test also succeeds.
const STARTED: &str = "simulator: section started";
/// Where `cargo xtask fetch` puts NVRTC, from this package's folder.
const FETCHED_NVRTC: &str = "../../target/nvidia/nvrtc/nvidia/cu13/lib/libnvrtc.so.13";

/// Runs `body` under the doubles, with the default [`Options`].
pub fn run(body: impl FnOnce(&Simulator)) {
    Options::new().run(body);
}

/// The machine that a test runs on: by default two sm_90 devices of 16 GiB, and cuTENSOR 2.9.0.
///
/// Only tests with `nvrtc` in their path are given the real compiler, so that no other test can
/// come to need it unnoticed.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    settings: BTreeMap<&'static str, u64>,
    without_cublas_lt: bool,
    without_cutensor: bool,
    without_nvrtc: bool,
}

impl Options {
    /// The default machine.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the compute capability, such as 80 for sm_80.
    pub fn architecture(self, architecture: u32) -> Self {
        self.set(config::ARCHITECTURE, architecture.into())
    }

    /// Sets the version that cuTENSOR reports, such as 20301 for 2.3.1.
    pub fn cutensor_version(self, version: u32) -> Self {
        self.set(config::VERSION, version.into())
    }

    /// Sets the number of devices. With none, the driver fails to initialise.
    pub fn devices(self, count: u32) -> Self {
        self.set(config::DEVICES, count.into())
    }

    /// Sets the newest CUDA that the driver says it runs, such as 12040 for 12.4.
    pub fn driver_version(self, version: u32) -> Self {
        self.set(config::DRIVER, version.into())
    }

    /// Sets the memory of each device.
    pub fn memory(self, bytes: u64) -> Self {
        self.set(config::MEMORY, bytes)
    }

    /// Sets the number of multiprocessors that each device reports.
    pub fn multiprocessors(self, count: u32) -> Self {
        self.set(config::MULTIPROCESSORS, count.into())
    }

    /// Sets the release that NVRTC reports, such as 13010 for 13.1. The compiler stays the same.
    pub fn nvrtc_version(self, version: u32) -> Self {
        self.set(config::NVRTC_VERSION, version.into())
    }

    /// Leaves the devices with no stream-ordered allocation, as some virtual GPUs are.
    pub fn without_memory_pools(self) -> Self {
        self.set(config::POOLS, 0)
    }

    /// Leaves cuBLASLt off the library path. The double of cuTENSOR does not need it.
    pub fn without_cublas_lt(self) -> Self {
        Self { without_cublas_lt: true, ..self }
    }

    /// Leaves cuTENSOR off the library path.
    pub fn without_cutensor(self) -> Self {
        Self { without_cutensor: true, ..self }
    }

    /// Leaves NVRTC off the library path.
    pub fn without_nvrtc(self) -> Self {
        Self { without_nvrtc: true, ..self }
    }

    fn set(mut self, variable: &'static str, value: u64) -> Self {
        self.settings.insert(variable, value);
        self
    }

    /// Runs the calling test again in a child process, where `body` runs under the doubles.
    ///
    /// Call it from the test's own thread. A test may have several such sections; each gets a
    /// fresh process, in which the code before it runs too.
    ///
    /// # Panics
    ///
    /// If `body` panics, leaks, or causes a fault that it does not take.
    pub fn run(&self, body: impl FnOnce(&Simulator)) {
        if let Some((succeeded, _)) = self.section(body) {
            assert!(succeeded, "the test failed under the simulator; its output is above");
        }
    }

    /// Like [`Self::run`], for a `body` whose process must fail and print `expected`.
    pub fn run_failing(&self, expected: &str, body: impl FnOnce(&Simulator)) {
        if let Some((succeeded, output)) = self.section(body) {
            assert!(!succeeded, "the test passed under the simulator");
            assert!(output.contains(expected), "the output above lacks {expected:?}");
        }
    }

    /// A command that runs `program` under the doubles. Faults make it exit with status 70.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        // Under `cargo xtask sim` the path has every double on it, those to be left out included.
        let others = env::split_paths(&inherited).filter(|folder| !holds_doubles(folder));
        let links = self.links();
        let path = env::join_paths([links.clone()].into_iter().chain(others));

        let mut command = Command::new(program);
        command.env("LD_LIBRARY_PATH", path.expect("the build folder's name has no colon"));
        // These stop `cutensor-sys` from going on to find a real library where a double is left out.
        command.env("CUTENSOR_LIBRARY", &links).env("CUTENSOR_NVRTC_LIBRARY", &links);
        command.env("CUTENSOR_CUBLAS_LIBRARY", &links).env("CUTENSOR_CUBLASLT_LIBRARY", &links);
        command.envs(self.settings.iter().map(|(name, value)| (name, value.to_string())));
        if env::var_os(config::MEMO).is_none() {
            command.env(config::MEMO, build_folder().join("simulator-memo"));
        }
        if !test_name().contains("nvrtc") {
            command.env_remove(config::NVRTC);
        } else if env::var_os(config::NVRTC).is_none() {
            command.env(config::NVRTC, Path::new(env!("CARGO_MANIFEST_DIR")).join(FETCHED_NVRTC));
        }
        command
    }

    /// In the parent, runs the child and returns whether it succeeded and what it printed.
    fn section(&self, body: impl FnOnce(&Simulator)) -> Option<(bool, String)> {
        thread_local!(static SECTIONS: Cell<u32> = const { Cell::new(0) });
        let section = SECTIONS.replace(SECTIONS.get() + 1).to_string();
        if let Ok(wanted) = env::var(SECTION) {
            if wanted == section {
                eprintln!("{STARTED}");
                body(&Simulator::open(&build_folder().join(LIBRARY)));
                std::process::exit(0);
            }
            return None;
        }

        let child = self
            .command(env::current_exe().expect("the test binary has a path"))
            .args([&test_name(), "--exact", "--include-ignored", "--nocapture"])
            .env(SECTION, section)
            .output()
            .expect("the test binary starts");
        let output = String::from_utf8_lossy(&[child.stdout, child.stderr].concat()).into_owned();
        println!("{output}\nsimulator: {}", child.status);
        assert!(output.contains(STARTED), "the child never reached this section of the test");
        Some((child.status.success(), output))
    }

    /// A folder in which the simulator goes by the names of NVIDIA's libraries.
    fn links(&self) -> PathBuf {
        let mut names = vec!["libcuda.so", "libcuda.so.1", "libcublas.so.13"];
        let mut folder = String::from("simulator-cuda");
        if !self.without_nvrtc {
            names.extend(["libnvrtc.so", "libnvrtc.so.13"]);
            folder += "-nvrtc";
        }
        if !self.without_cutensor {
            names.push("libcutensor.so.2");
            folder += "-cutensor";
        }
        if !self.without_cublas_lt {
            names.push("libcublasLt.so.13");
            folder += "-cublaslt";
        }
        let folder = build_folder().join(folder);
        fs::create_dir_all(&folder).expect("the build folder is writable");
        for name in names {
            match symlink(Path::new("..").join(LIBRARY), folder.join(name)) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    panic!("cannot link {name}: {error}")
                }
                _ => {}
            }
        }
        folder
    }
}

fn holds_doubles(folder: &Path) -> bool {
    fs::read_link(folder.join("libcuda.so")).is_ok_and(|target| target.ends_with(LIBRARY))
}

/// Cargo puts the shared library of a dev-dependency beside the test binary.
fn build_folder() -> PathBuf {
    let library = env::current_exe().expect("the test binary has a path").with_file_name(LIBRARY);
    assert!(library.exists(), "{} was not built", library.display());
    library.with_file_name("")
}

/// The test runner names each test's thread after it.
fn test_name() -> String {
    std::thread::current().name().expect("called from a test's own thread").to_owned()
}
