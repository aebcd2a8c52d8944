//! What this machine has of NVIDIA's software.

use cutensor_cuda::InstalledLibrary;

use crate::{Error, Result};

/// The driver and libraries that a GPU device would use. The error for one that is missing says
/// what was tried, and gives the command that installs it.
///
/// ```
/// match cutensor::Installation::inspect().cutensor() {
///     Ok(library) => println!("cuTENSOR {:?} at {}", library.version(), library.location()),
///     Err(error) => println!("{error}"),
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Installation {
    driver: Result<Library>,
    cutensor: Result<Library>,
    cublaslt: Result<Library>,
    nvrtc: Result<Library>,
}

/// A library that was found and loaded.
#[derive(Clone, Debug)]
pub struct Library {
    location: String,
    version: Option<String>,
}

impl Installation {
    /// Looks for all four, and loads those that it finds. It needs no GPU.
    pub fn inspect() -> Self {
        let found = cutensor_cuda::Installation::inspect();
        let describe = |library: InstalledLibrary| Library {
            location: library.location().to_string(),
            version: library.version().map(str::to_owned),
        };
        Self {
            driver: found.driver.map(describe),
            cutensor: found.cutensor.map(describe),
            cublaslt: found.cublaslt.map(describe),
            nvrtc: found.nvrtc.map(describe),
        }
    }

    /// How many GPUs there are; none if the driver is missing or does not start. It loads only the
    /// driver.
    pub fn count_gpus() -> usize {
        cutensor_cuda::device_count().unwrap_or(0)
    }

    /// The CUDA driver. Its version is the newest CUDA that it runs.
    ///
    /// # Errors
    /// If it is absent or does not load.
    pub fn driver(&self) -> Result<&Library, &Error> {
        self.driver.as_ref()
    }

    /// cuTENSOR.
    ///
    /// # Errors
    /// If no release that is supported was found and loaded.
    pub fn cutensor(&self) -> Result<&Library, &Error> {
        self.cutensor.as_ref()
    }

    /// cuBLASLt.
    ///
    /// # Errors
    /// Where it was looked for, and the command that installs it.
    pub fn cublaslt(&self) -> Result<&Library, &Error> {
        self.cublaslt.as_ref()
    }

    /// NVRTC, which compiles the generated kernels.
    ///
    /// # Errors
    /// If no release that is supported was found and loaded.
    pub fn nvrtc(&self) -> Result<&Library, &Error> {
        self.nvrtc.as_ref()
    }
}

#[cfg(feature = "selftest")]
impl crate::Device {
    /// Asks cuTENSOR what its documentation leaves open, and reports each answer as soon as it is known.
    /// `cutensor selftest` prints them. The questions may change in any release.
    ///
    /// # Errors
    /// If this is the CPU, or cuTENSOR does not load. Any later failure is an answer.
    pub fn probe_cutensor(
        &self,
        set: crate::ProbeSet,
        report: &mut dyn FnMut(crate::Probe),
    ) -> Result<()> {
        cutensor_cuda::probe(self.stream()?, set, report)
    }
}

impl Library {
    /// Its file, and how that was found.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Its version, if it tells.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }
}
