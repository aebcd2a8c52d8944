//! NVIDIA's libraries: each is loaded once for the process, when it is first needed.

use std::sync::OnceLock;

use cudarc::driver::CudaContext;
use cutensor_core::{Error, ErrorKind, Result};
use cutensor_sys::cublaslt::CublasLt;
use cutensor_sys::search::{self, Component, Location, SharedLibrary, driver_version};
use cutensor_sys::{Cutensor, LoadError};

use crate::error::DriverCall;

/// The first driver that has every function called here. cudarc panics on one that is missing.
const OLDEST_DRIVER: (u32, u32) = (11, 4);
/// The oldest major version of CUDA for which the libraries' builds are supported.
const OLDEST_BUILD: u32 = 12;

/// The driver. Call this before cudarc, which panics where there is none.
pub(crate) fn driver() -> Result<&'static SharedLibrary> {
    static LOADED: OnceLock<Result<SharedLibrary>> = OnceLock::new();
    load_once(&LOADED, &search::DRIVER)
}

pub(crate) fn check_driver() -> Result<()> {
    let Some(found) = driver_version().filter(|&found| found < OLDEST_DRIVER) else {
        return Ok(());
    };
    let (found, oldest) = (dotted(found), dotted(OLDEST_DRIVER));
    let message = format!("the driver runs only CUDA {found}: update it to {oldest} or newer");
    Err(Error::new(ErrorKind::LibraryMissing, message))
}

/// NVRTC, with its builtins.
pub(crate) fn nvrtc() -> Result<&'static SharedLibrary> {
    static LOADED: OnceLock<Result<SharedLibrary>> = OnceLock::new();
    load_once(&LOADED, &search::NVRTC)
}

pub(crate) fn cutensor() -> Result<&'static Cutensor> {
    Cutensor::load().map_err(missing)
}

/// cuTENSOR, unless the driver is too old for it. Its own status for that is a bare `CUDA_ERROR`.
pub(crate) fn runnable_cutensor() -> Result<&'static Cutensor> {
    let library = cutensor()?;
    // SAFETY: the function takes nothing and needs no GPU.
    if let Ok(runtime) = unsafe { library.cutensorGetCudartVersion() } {
        check_driver_runs(&search::CUTENSOR, library.location(), (runtime / 1000) as u32)?;
    }
    Ok(library)
}

/// cuBLASLt, unless the driver is too old for it.
pub(crate) fn runnable_cublaslt() -> Result<&'static CublasLt> {
    let library = CublasLt::load().map_err(missing)?;
    // SAFETY: the function takes nothing and needs no GPU.
    if let Ok(runtime) = unsafe { library.cublasLtGetCudartVersion() } {
        check_driver_runs(&search::CUBLAS_LT, library.location(), (runtime / 1000) as u32)?;
    }
    Ok(library)
}

/// A driver runs every release of its own major version of CUDA, and of earlier ones.
pub(crate) fn check_driver_runs(
    component: &Component,
    location: &Location,
    needed: u32,
) -> Result<()> {
    let Some((major, minor)) = driver_version().filter(|&(major, _)| major < needed) else {
        return Ok(());
    };
    let (name, command) = (component.name(), component.install_command());
    let mut message = format!(
        "{name} at {location} is for CUDA {needed}, and the driver runs only CUDA {major}.{minor}: \
         update the driver"
    );
    if major >= OLDEST_BUILD {
        message += &format!(", or replace {name} with its build for CUDA {major} (`{command}`)");
    }
    Err(Error::new(ErrorKind::LibraryMissing, message))
}

fn load_once(
    cell: &'static OnceLock<Result<SharedLibrary>>,
    component: &'static Component,
) -> Result<&'static SharedLibrary> {
    cell.get_or_init(|| component.load().map_err(missing)).as_ref().map_err(Clone::clone)
}

pub(crate) fn missing(error: LoadError) -> Error {
    Error::new(ErrorKind::LibraryMissing, error)
}

/// How many GPUs the driver shows.
///
/// # Errors
/// If there is no driver, or it cannot start, as when there is no GPU at all.
pub fn device_count() -> Result<usize> {
    driver()?;
    Ok(CudaContext::device_count().named("cuInit")?.try_into().unwrap_or(0))
}

pub(crate) fn dotted((major, minor): (u32, u32)) -> String {
    format!("{major}.{minor}")
}
