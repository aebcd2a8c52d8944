//! A report of which of NVIDIA's libraries this machine has.

use cutensor_core::Result;
use cutensor_sys::cublaslt::CublasLt;
use cutensor_sys::search::{Location, driver_version};

use crate::kernel::Compiler;
use crate::loader::{cutensor, dotted, driver, missing, nvrtc};

/// A library that was found.
#[derive(Clone, Debug)]
pub struct InstalledLibrary {
    location: Location,
    version: Option<String>,
}

impl InstalledLibrary {
    /// Its file, and how that was found.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Its version, if it tells. The driver's is the newest CUDA that it runs.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }
}

/// What this machine has of NVIDIA's libraries. An error says what was tried, and gives the command
/// that installs what is missing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Installation {
    /// The CUDA driver.
    pub driver: Result<InstalledLibrary>,
    /// cuTENSOR.
    pub cutensor: Result<InstalledLibrary>,
    /// cuBLASLt.
    pub cublaslt: Result<InstalledLibrary>,
    /// NVRTC.
    pub nvrtc: Result<InstalledLibrary>,
}

impl Installation {
    /// Loads all four libraries. None of them needs a GPU for that.
    pub fn inspect() -> Self {
        let found =
            |location: &Location, version| InstalledLibrary { location: location.clone(), version };
        Self {
            driver: driver().map(|library| found(library.location(), driver_version().map(dotted))),
            cutensor: cutensor()
                .map(|library| found(library.location(), Some(library.version().to_string()))),
            cublaslt: (CublasLt::load().map_err(missing))
                .map(|library| found(library.location(), Some(library.version().to_string()))),
            nvrtc: nvrtc().map(|library| found(library.location(), nvrtc_version())),
        }
    }
}

fn nvrtc_version() -> Option<String> {
    Some(dotted(Compiler::load().ok()?.version()))
}
