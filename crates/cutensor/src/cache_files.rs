//! cuTENSOR's own caches, saved between runs.

use std::path::Path;

use crate::{Device, Result};

impl Device {
    /// Saves cuTENSOR's plan cache, which holds what [autotuning](crate::PlanOptions::with_autotuning)
    /// found. The file is replaced whole or not at all.
    ///
    /// # Errors
    /// If this is the CPU, cuTENSOR does not load, or the file cannot be written.
    pub fn save_plan_cache(&self, path: impl AsRef<Path>) -> Result<()> {
        self.stream()?.context().write_plan_cache(path.as_ref())
    }

    /// Loads a saved plan cache for the plans made from now on; those that
    /// [`plan_cached`](Self::plan_cached) has kept stay as they are. It gives `false`, and changes
    /// nothing, if the file is missing, damaged, or from another GPU or release.
    ///
    /// # Errors
    /// If this is the CPU, cuTENSOR does not load, or the file is there but cannot be read.
    pub fn load_plan_cache(&self, path: impl AsRef<Path>) -> Result<bool> {
        self.stream()?.context().read_plan_cache(path.as_ref())
    }

    /// Saves the kernels that cuTENSOR's [JIT](crate::PlanOptions::with_jit) has compiled.
    ///
    /// # Errors
    /// As [`save_plan_cache`](Self::save_plan_cache), and if there is no JIT for this GPU.
    pub fn save_jit_cache(&self, path: impl AsRef<Path>) -> Result<()> {
        self.stream()?.context().write_kernel_cache(path.as_ref())
    }

    /// Loads saved JIT kernels, as [`load_plan_cache`](Self::load_plan_cache) does plans. They are
    /// run as code on the GPU, so load only files that you trust.
    ///
    /// # Errors
    /// As [`load_plan_cache`](Self::load_plan_cache).
    pub fn load_jit_cache(&self, path: impl AsRef<Path>) -> Result<bool> {
        self.stream()?.context().read_kernel_cache(path.as_ref())
    }
}
