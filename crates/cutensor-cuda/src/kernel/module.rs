//! Loaded code, and the cache that spares a context from compiling one source twice.

use std::ffi::CString;
use std::path::Path;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUfunction, CUmodule, CUstream};
use cutensor_core::Result;
use cutensor_core::cache::BoundedCache;

use super::compiler::Compiler;
use super::disk::CacheFile;
use crate::Context;
use crate::captures::Relaxed;
use crate::codegen::Kernel;
use crate::deferred::Deferred;
use crate::error::DriverCall;

/// The modules that a context keeps when no plan uses them.
const CAPACITY: usize = 512;

/// Code in the current context. Dropping it unloads it at once, so it is kept [`Deferred`].
pub(super) struct Module {
    module: CUmodule,
    function: CUfunction,
}

// SAFETY: the driver's handles may be used from any thread on which their context is current.
unsafe impl Send for Module {}
// SAFETY: as above; launching does not change the function.
unsafe impl Sync for Module {}

impl Module {
    fn load(image: &[u8]) -> Result<Self> {
        let _relaxed = Relaxed::enter();
        // SAFETY: the bytes are a whole image, from NVRTC or from a file that matched its checksum.
        let module = unsafe { result::module::load_data(image.as_ptr().cast()) };
        let mut loaded =
            Self { module: module.named("cuModuleLoadData")?, function: ptr::null_mut() };
        let name = CString::new(Kernel::ENTRY).expect("the name has no NUL");
        // SAFETY: the module was just loaded.
        let function = unsafe { result::module::get_function(loaded.module, name) };
        loaded.function = function.named("cuModuleGetFunction")?;
        Ok(loaded)
    }

    /// # Safety
    /// The kernel is sound with this shape and parameter, and `stream` is of the current context.
    pub(super) unsafe fn launch(
        &self,
        [x, y, z]: [u32; 3],
        threads: u32,
        parameter: &[u8],
        stream: CUstream,
    ) -> Result<()> {
        let mut parameters = [parameter.as_ptr().cast_mut().cast()];
        let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the driver only reads the parameter, and before it returns. The caller vouches
        // for the rest.
        unsafe {
            sys::cuLaunchKernel(self.function, x, y, z, threads, 1, 1, 0, stream, parameters, extra)
        }
        .named("cuLaunchKernel")
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is loaded, and either was never launched or has been deferred.
        if let Err(error) = unsafe { result::module::unload(self.module) }.named("cuModuleUnload") {
            tracing::warn!("{error}");
        }
    }
}

type Modules = BoundedCache<Arc<str>, Arc<Deferred<Module>>>;

/// The modules of one context, by source.
pub(crate) struct ModuleCache(Mutex<Modules>);

impl Default for ModuleCache {
    fn default() -> Self {
        Self(Mutex::new(BoundedCache::new(CAPACITY)))
    }
}

impl ModuleCache {
    fn lock(&self) -> MutexGuard<'_, Modules> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The module of `source`: from memory, else from `folder`, else compiled. The lock is not held
    /// meanwhile, so threads compile side by side.
    pub(super) fn get(
        &self,
        context: &Context,
        source: &Arc<str>,
        folder: Option<&Path>,
    ) -> Result<Arc<Deferred<Module>>> {
        let cached = self.lock().get(source);
        if let (Some(module), None) = (&cached, folder) {
            return Ok(module.clone());
        }
        // A folder gets its file even if the module is in memory, for the next process.
        let image = image(source, context.target().architecture(), folder)?;
        if let Some(module) = cached {
            return Ok(module);
        }
        context.bind()?;
        let module = Arc::new(context.defer(Module::load(&image)?));
        self.lock().insert(source.clone(), module.clone());
        Ok(module)
    }
}

fn image(source: &str, architecture: u32, folder: Option<&Path>) -> Result<Vec<u8>> {
    let compiler = Compiler::runnable()?;
    let file =
        folder.map(|folder| CacheFile::new(folder, source, architecture, compiler.version()));
    if let Some(image) = file.as_ref().and_then(CacheFile::read) {
        return Ok(image);
    }
    let image = compiler.image(source, architecture)?;
    if let Some(file) = file {
        file.write(&image)?;
    }
    Ok(image)
}
