//! NVIDIA's pinned wheels, installed with pip under `target/nvidia`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};

use crate::workspace;

/// Wheels that share one folder. `cutensor-sys` searches `nvrtc`, `cutensor` and `nccl`.
pub struct Set {
    name: &'static str,
    pins: &'static [(&'static str, &'static str)],
}

const CUDA_RUNTIME: (&str, &str) = ("nvidia-cuda-runtime", "13.0.96");

pub const NVRTC: Set = Set { name: "nvrtc", pins: &[("nvidia-cuda-nvrtc", "13.0.88")] };
pub const CUTENSOR: Set =
    Set { name: "cutensor", pins: &[("cutensor-cu13", "2.9.0"), ("nvidia-cublas", "13.1.0.3")] };
/// An older release, to check that the bindings load it.
const OLD_CUTENSOR: Set = Set { name: "cutensor-2.3", pins: &[("cutensor-cu13", "2.3.1")] };
/// What cuTENSORMp links to.
const NCCL: Set = Set { name: "nccl", pins: &[("nvidia-nccl-cu13", "2.30.4"), CUDA_RUNTIME] };
/// What generating the bindings takes, beside cuTENSOR's own headers.
pub const HEADERS: Set = Set { name: "headers", pins: &[CUDA_RUNTIME, ("libclang", "18.1.1")] };
/// nvcc, and what candle links to beside NVRTC and cuBLAS.
pub const TOOLKIT: Set = Set {
    name: "toolkit",
    pins: &[
        CUDA_RUNTIME,
        ("nvidia-cuda-cccl", "13.0.85"),
        ("nvidia-cuda-crt", "13.0.88"),
        ("nvidia-cuda-nvcc", "13.0.88"),
        ("nvidia-curand", "10.4.0.35"),
        ("nvidia-nvvm", "13.0.88"),
    ],
};

const SETS: [&Set; 6] = [&NVRTC, &CUTENSOR, &OLD_CUTENSOR, &NCCL, &HEADERS, &TOOLKIT];

/// The set with this name.
pub fn named(name: &str) -> Result<&'static Set> {
    SETS.into_iter().find(|set| set.name == name).with_context(|| {
        let names = SETS.map(|set| set.name).join(", ");
        format!("there is no set `{name}`; the sets are {names}")
    })
}

impl Set {
    /// Installs the set unless its pinned versions are there already, and returns its folder.
    pub fn fetch(&self) -> Result<PathBuf> {
        self.fetch_into(&workspace::target()?.join("nvidia"), &[])
    }

    /// Likewise under `parent`, for the platform that has these tags; with none, for this machine.
    pub fn fetch_into(&self, parent: &Path, tags: &[&str]) -> Result<PathBuf> {
        fs::create_dir_all(parent)?;
        let lock = fs::File::create(parent.join(format!("{}.lock", self.name)))?;
        lock.lock()?;
        let folder = parent.join(self.name);
        if self.is_installed_in(&folder) {
            return Ok(folder);
        }

        // An interrupted download must not leave half a set where the loader looks.
        let staging = tempfile::tempdir_in(parent)?;
        let staged = staging.path().join(self.name);
        self.install_in(&staged, tags)?;
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::rename(&staged, &folder)?;
        Ok(folder)
    }

    fn is_installed_in(&self, folder: &Path) -> bool {
        self.pins.iter().all(|(package, version)| {
            let record = format!("{}-{version}.dist-info", package.replace('-', "_"));
            folder.join(record).is_dir()
        })
    }

    fn install_in(&self, folder: &Path, tags: &[&str]) -> Result<()> {
        let python = env::var_os("PYTHON").unwrap_or_else(|| "python3".into());
        let mut pip = Command::new(python);
        pip.args(["-m", "pip", "install", "--no-deps", "--only-binary=:all:", "--target"])
            .arg(folder)
            .args(tags.iter().map(|tag| format!("--platform={tag}")))
            .args(self.pins.iter().map(|(package, version)| format!("{package}=={version}")))
            .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
            .env("PIP_ROOT_USER_ACTION", "ignore")
            // Standard output belongs to the command that `sim` runs.
            .stdout(io::stderr());
        workspace::run(&mut pip).with_context(|| {
            format!("cannot fetch `{}`, which takes Python (or $PYTHON) with pip", self.name)
        })
    }
}
