//! Compiles, caches, loads and launches generated kernels.

mod compiler;
mod disk;
mod module;
mod table;

use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::CUstream;
use cutensor_core::launch::Launch;
use cutensor_core::{Error, ErrorKind, PlanOptions, Result};
use cutensor_sys::search::driver_version;

pub use compiler::{Compiled, Compiler};
pub(crate) use module::ModuleCache;

use crate::Context;
use crate::codegen::{Arguments, Kernels};
use crate::deferred::Deferred;
use module::Module;
use table::DeviceTable;

/// The first CUDA whose kernels take more than [`SMALL_PARAMETER_BYTES`] of arguments.
const HAS_LARGE_PARAMETERS: (u32, u32) = (12, 1);
const SMALL_PARAMETER_BYTES: usize = 4096;

/// [`Kernels`] that are loaded in a context. One plan serves pointers of any alignment.
pub(crate) struct KernelPlan {
    kernels: Kernels,
    /// For each launch, its code and a buffer for its parameter, which the driver copies.
    loaded: Vec<(Arc<Deferred<Module>>, Mutex<Arguments>)>,
    _table: Option<Deferred<DeviceTable>>,
}

impl KernelPlan {
    pub(crate) fn new(
        context: &Context,
        mut kernels: Kernels,
        options: &PlanOptions,
    ) -> Result<Self> {
        let words = Some(std::mem::take(&mut kernels.table)).filter(|words| !words.is_empty());
        let table =
            words.map(|it| DeviceTable::upload(&it)).transpose()?.map(|it| context.defer(it));
        let loaded = kernels.launches().iter().map(|kernel| {
            check_parameter(kernel.arguments.size())?;
            let module =
                context.modules().get(context, &kernel.source, options.kernel_cache_dir())?;
            let mut arguments = kernel.arguments.clone();
            arguments.table = table.as_ref().map_or(0, |table| table.address);
            Ok((module, Mutex::new(arguments)))
        });
        Ok(Self { loaded: loaded.collect::<Result<_>>()?, kernels, _table: table })
    }

    pub(crate) fn kernels(&self) -> &Kernels {
        &self.kernels
    }

    /// Enqueues every launch on `stream`, allocating nothing.
    ///
    /// # Safety
    /// `launch` meets the terms of [`Launch`] for the plan's work. `stream` belongs to the plan's
    /// context, which is current.
    pub(crate) unsafe fn run(&self, launch: &Launch, stream: CUstream) -> Result<()> {
        for (kernel, (module, arguments)) in self.kernels.launches().iter().zip(&self.loaded) {
            let mut arguments = arguments.lock().unwrap_or_else(PoisonError::into_inner);
            // SAFETY: the module was compiled from this kernel, which touches only the elements
            // of its work's tensors and the workspace. The caller vouches for those and the stream.
            unsafe { module.launch(kernel.grid, kernel.threads, arguments.bind(launch), stream) }?;
        }
        Ok(())
    }
}

/// Refuses arguments that the generator allows, but the installed driver or NVRTC does not.
fn check_parameter(bytes: usize) -> Result<()> {
    if bytes <= SMALL_PARAMETER_BYTES {
        return Ok(());
    }
    let compiler = Compiler::load()?.version();
    if driver_version().unwrap_or(compiler).min(compiler) >= HAS_LARGE_PARAMETERS {
        return Ok(());
    }
    let (major, minor) = HAS_LARGE_PARAMETERS;
    let message = format!(
        "the tensors need {bytes} bytes of kernel arguments, and more than \
         {SMALL_PARAMETER_BYTES} takes a driver and NVRTC of CUDA {major}.{minor} or newer"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}
