//! What all the devices on one CUDA context share.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
};
use cudarc::driver::{CudaContext, result};
use cutensor_core::cache::BoundedCache;
use cutensor_core::{Error, ErrorKind, Result};

use crate::deferred::{Deferred, Retired};
use crate::error::DriverCall;
use crate::kernel::{Compiler, ModuleCache};
use crate::lazy_handle::LazyHandle;
use crate::library::Handle;
use crate::plan::{PlanKey, Planned};
use crate::stream::Unfreed;
use crate::{Target, cublaslt, driver, installation, loader};

/// How many planned steps a context remembers.
const CACHED_PLANS: usize = 1024;

type PlanCache = BoundedCache<PlanKey, Arc<Planned>>;

/// Every live [`Context`], under the address of its CUDA context.
static CONTEXTS: Mutex<Vec<(usize, Weak<Context>)>> = Mutex::new(Vec::new());

/// A CUDA context, with its libraries' handles and its caches.
///
/// Nothing that is cached here may own the `Context`, or it would never be released.
pub struct Context {
    plans: Mutex<PlanCache>,
    modules: ModuleCache,
    handle: LazyHandle<Handle>,
    jit_handle: LazyHandle<Handle>,
    cublaslt_handle: LazyHandle<cublaslt::Handle>,
    unfreed: Unfreed,
    retired: Arc<Retired>,
    cuda: Arc<CudaContext>,
    target: Target,
    name: String,
    /// Whether [`Self::check_ready`] has passed.
    is_ready: AtomicBool,
}

impl Context {
    /// The primary context of a GPU. It needs only the driver.
    ///
    /// # Errors
    /// If there is no driver or no such GPU.
    pub fn open(ordinal: usize) -> Result<Arc<Self>> {
        let count = loader::device_count()?;
        if ordinal >= count {
            let message = format!("there is no CUDA device {ordinal}: the driver shows {count}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Self::of(&CudaContext::new(ordinal).named("cuDevicePrimaryCtxRetain")?)
    }

    /// The one `Context` of this CUDA context, made if there is none.
    ///
    /// # Errors
    /// If the driver is too old, or cannot describe the GPU.
    pub fn of(cuda: &Arc<CudaContext>) -> Result<Arc<Self>> {
        let address = cuda.cu_ctx().addr();
        let mut contexts = CONTEXTS.lock().unwrap_or_else(PoisonError::into_inner);
        contexts.retain(|(_, context)| context.strong_count() > 0);
        let mut known = contexts.iter().filter(|(known, _)| *known == address);
        if let Some(context) = known.find_map(|(_, context)| context.upgrade()) {
            return Ok(context);
        }
        let context = Arc::new(Self::new(cuda)?);
        contexts.push((address, Arc::downgrade(&context)));
        Ok(context)
    }

    fn new(cuda: &Arc<CudaContext>) -> Result<Self> {
        loader::check_driver()?;
        let device = cuda.cu_device();
        let attribute = |attribute| {
            // SAFETY: the device is that of a live context.
            unsafe { result::device::get_attribute(device, attribute) }
                .named("cuDeviceGetAttribute")
        };
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok(Self {
            plans: Mutex::new(BoundedCache::new(CACHED_PLANS)),
            modules: ModuleCache::default(),
            handle: LazyHandle::default(),
            jit_handle: LazyHandle::default(),
            cublaslt_handle: LazyHandle::default(),
            unfreed: Unfreed::default(),
            retired: Retired::new(cuda.clone()),
            cuda: cuda.clone(),
            target: Target::new(
                (10 * major + minor).unsigned_abs(),
                multiprocessors.unsigned_abs(),
            ),
            name: result::device::get_name(device).named("cuDeviceGetName")?,
            is_ready: AtomicBool::new(false),
        })
    }

    /// cudarc's handle to the context. Other handles to the same context may exist, and each
    /// has its own event tracking.
    pub fn cuda(&self) -> &Arc<CudaContext> {
        &self.cuda
    }

    /// The GPU. This loads nothing, so the release of cuTENSOR in it is only the newest known.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The GPU, with the release of cuTENSOR that is installed.
    ///
    /// # Errors
    /// If cuTENSOR does not load.
    pub fn installed_target(&self) -> Result<Target> {
        Ok(self.target.with_cutensor_version(loader::cutensor()?.version()))
    }

    /// The GPU's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The GPU's model, and the releases of the driver and of the libraries, which this loads.
    pub fn identity(&self) -> String {
        let found = installation::Installation::inspect();
        let [driver, cutensor, cublaslt, nvrtc] =
            [&found.driver, &found.cutensor, &found.cublaslt, &found.nvrtc]
                .map(|library| library.as_ref().ok().and_then(|it| it.version()).unwrap_or("none"));
        format!(
            "{}, sm_{}, {} multiprocessors; CUDA {driver}, cuTENSOR {cutensor}, cuBLASLt {cublaslt}, \
             NVRTC {nvrtc}",
            self.name,
            self.target.architecture(),
            self.target.multiprocessors()
        )
    }

    /// Makes the context current on this thread.
    ///
    /// # Errors
    /// If the driver fails. A failure that cudarc has parked stays where it is.
    pub fn bind(&self) -> Result<()> {
        driver::bind(&self.cuda).named("binding the CUDA context")
    }

    /// Checks that every valid operation can run here, loading cuTENSOR and NVRTC.
    ///
    /// # Errors
    /// If the architecture is too old, or a library is missing, is too new for the driver, or does
    /// not work on this GPU.
    pub fn check_ready(&self) -> Result<()> {
        if self.is_ready.load(Ordering::Relaxed) {
            return Ok(());
        }
        let (name, found, oldest) =
            (&self.name, self.target.architecture(), Target::OLDEST_ARCHITECTURE);
        if found < oldest {
            let message = format!("{name} is sm_{found}, and sm_{oldest} or newer is needed");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        // cuTENSOR looks at the GPU when it makes a handle.
        self.handle()?;
        Compiler::runnable()?.nearest_architecture(found)?;
        self.is_ready.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub(crate) fn plans(&self) -> MutexGuard<'_, PlanCache> {
        self.plans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The cuTENSOR handle, made on first need.
    pub(crate) fn handle(&self) -> Result<Arc<Handle>> {
        Handle::get(&self.handle, &self.cuda)
    }

    /// A second handle, on which nothing is executed, so that compiling holds up no launch.
    pub(crate) fn jit_handle(&self) -> Result<Arc<Handle>> {
        Handle::get(&self.jit_handle, &self.cuda)
    }

    /// The cuBLASLt handle, made on first need.
    pub(crate) fn cublaslt_handle(&self) -> Result<Arc<cublaslt::Handle>> {
        self.cublaslt_handle.get(&self.cuda)
    }

    /// Makes the libraries' handles now if it can, since a capture cannot.
    pub(crate) fn prepare_handles(&self) {
        self.handle.prepare(&self.cuda);
        self.cublaslt_handle.prepare(&self.cuda);
    }

    pub(crate) fn modules(&self) -> &ModuleCache {
        &self.modules
    }

    pub(crate) fn unfreed(&self) -> &Unfreed {
        &self.unfreed
    }

    /// Wraps an object that launches use, so that it outlives them. This may synchronise the
    /// context to destroy older ones, so call it on cold paths only, and with no lock held that
    /// their destructors take.
    pub(crate) fn defer<T: Send + 'static>(&self, object: T) -> Deferred<T> {
        self.retired.collect_if_due();
        self.retired.defer(object)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Context").field("name", &self.name).field("target", &self.target))
            .finish_non_exhaustive()
    }
}
