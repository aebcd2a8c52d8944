//! cuTENSOR's plan cache and JIT kernel cache, as files.
//!
//! The library is never shown a file that may be damaged: ours hold its bytes under a checksum.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::{fs, io};

use cutensor_core::{Error, ErrorKind, Result};
use cutensor_sys::{Cutensor, cutensorHandle_t, cutensorStatus_t as Status};
use tempfile::NamedTempFile;

use super::handle::{Outcome, check};
use crate::captures::CaptureBlocker;
use crate::{Context, checked_file};

const PLANS: &str = "cuTENSOR plan cache";
const KERNELS: &str = "cuTENSOR kernel cache";

impl Context {
    /// Saves cuTENSOR's plan cache, which holds what autotuning found. The file is replaced whole
    /// or not at all.
    ///
    /// # Errors
    /// If cuTENSOR does not load or the file cannot be written.
    pub fn write_plan_cache(&self, path: &Path) -> Result<()> {
        // SAFETY: the name is a terminated string.
        self.write_cache(path, PLANS, |library, handle, name| unsafe {
            library.cutensorHandleWritePlanCacheToFile(handle, name)
        })
    }

    /// Saves the kernels that cuTENSOR's JIT has compiled. The file is replaced whole or not at all.
    ///
    /// # Errors
    /// If cuTENSOR does not load, has no JIT for this GPU, or the file cannot be written.
    pub fn write_kernel_cache(&self, path: &Path) -> Result<()> {
        // SAFETY: the name is a terminated string.
        self.write_cache(path, KERNELS, |library, handle, name| unsafe {
            library.cutensorWriteKernelCacheToFile(handle, name)
        })
    }

    /// Replaces cuTENSOR's plan cache with a saved one, for the plans made from now on. Returns
    /// `false` if the file is missing, damaged, or from another GPU or release.
    ///
    /// # Errors
    /// If cuTENSOR does not load or fails, or the file is there but cannot be read.
    pub fn read_plan_cache(&self, path: &Path) -> Result<bool> {
        // SAFETY: the name is a terminated string, and the handle is locked while it is resized.
        let is_loaded = self.read_cache(path, PLANS, |library, handle, name| unsafe {
            let mut entries = 0;
            let status = library.cutensorHandleReadPlanCacheFromFile(handle, name, &mut entries)?;
            if status != Status::CUTENSOR_STATUS_INSUFFICIENT_WORKSPACE {
                return Ok(status);
            }
            match library.cutensorHandleResizePlanCache(handle, entries)? {
                Status::CUTENSOR_STATUS_SUCCESS => {
                    library.cutensorHandleReadPlanCacheFromFile(handle, name, &mut entries)
                }
                failure => Ok(failure),
            }
        })?;
        if is_loaded {
            // A step that is remembered would never ask the library again.
            self.plans().clear();
        }
        Ok(is_loaded)
    }

    /// Adds saved JIT kernels, which are run as code on the GPU, to those that cuTENSOR has.
    /// Returns `false` if the file is missing, damaged, or from another GPU or release.
    ///
    /// # Errors
    /// If cuTENSOR does not load or fails, or the file is there but cannot be read.
    pub fn read_kernel_cache(&self, path: &Path) -> Result<bool> {
        let _blocker = CaptureBlocker::begin("loading JIT kernels")?;
        // SAFETY: the name is a terminated string.
        self.read_cache(path, KERNELS, |library, handle, name| unsafe {
            library.cutensorReadKernelCacheFromFile(handle, name)
        })
    }

    fn write_cache(
        &self,
        path: &Path,
        cache: &'static str,
        write: impl FnOnce(&Cutensor, cutensorHandle_t, *const c_char) -> Outcome,
    ) -> Result<()> {
        let handle = self.handle()?;
        self.bind()?;
        let failed = |error| io_error("write", path, error);
        let (file, name) = temporary_file(&[]).map_err(failed)?;
        let outcome = handle.status(|library, handle| write(library, handle, name.as_ptr()));
        check(handle.library(), &format!("saving the {cache}"), outcome)?;
        let contents = fs::read(file.path()).map_err(failed)?;
        checked_file::write(path, cache.as_bytes(), &contents).map_err(failed)
    }

    fn read_cache(
        &self,
        path: &Path,
        cache: &'static str,
        read: impl FnOnce(&Cutensor, cutensorHandle_t, *const c_char) -> Outcome,
    ) -> Result<bool> {
        let handle = self.handle()?;
        self.bind()?;
        let failed = |error| io_error("read", path, error);
        let Some(contents) = checked_file::read(path, cache.as_bytes()).map_err(failed)? else {
            return Ok(false);
        };
        let (_file, name) = temporary_file(&contents).map_err(failed)?;
        let outcome = handle.status(|library, handle| read(library, handle, name.as_ptr()));
        match check(handle.library(), &format!("loading the {cache}"), outcome) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

/// A file for the library to open, and its name.
fn temporary_file(contents: &[u8]) -> io::Result<(NamedTempFile, CString)> {
    let file = NamedTempFile::new()?;
    fs::write(file.path(), contents)?;
    let name = CString::new(file.path().as_os_str().as_encoded_bytes())?;
    Ok((file, name))
}

fn io_error(verb: &str, path: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot {verb} {}: {error}", path.display()))
}
