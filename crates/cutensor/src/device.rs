//! Where plans are made and run.

use std::fmt;
use std::sync::Arc;

use crate::backend::Backend;
#[cfg(feature = "cpu")]
use crate::backend::Host;
use crate::plan::Schedule;
use crate::recent_plans::RecentPlans;
use crate::{Error, Lower, Plan, PlanOptions, Result};

/// More than any machine has cores. Far beyond it, starting a pool takes minutes and may not end.
#[cfg(feature = "cpu")]
const MAX_THREADS: usize = 4096;

/// The CPU with a set of threads, or a GPU with a stream.
///
/// A device lends scratch memory to the executions that bring none, and keeps it for the next.
/// Clones share that memory. Devices on one CUDA context share a cuTENSOR handle and its caches,
/// for as long as one of them or of their plans lives.
///
/// ```
/// use cutensor::Device;
///
/// let device = Device::auto();
/// println!("{device}: {}", device.description());
/// // Either it is a GPU, or it can say why not.
/// assert_eq!(device.is_cuda(), device.why_not_cuda().is_none());
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) backend: Backend,
    pub(crate) recent_plans: RecentPlans,
    workspace_cap: Option<usize>,
    why_not_cuda: Option<Error>,
}

impl Device {
    /// The CPU, on the rayon pool that each call is made from, or else the global one.
    #[cfg(feature = "cpu")]
    pub fn cpu() -> Self {
        Self::new(Backend::Cpu(Host::new(cutensor_cpu::Threads::current())))
    }

    /// The CPU, on the calling thread alone. It suits callers that are parallel themselves.
    #[cfg(feature = "cpu")]
    pub fn cpu_serial() -> Self {
        Self::new(Backend::Cpu(Host::new(cutensor_cpu::Threads::serial())))
    }

    /// The CPU, on a pool of its own with this many threads.
    ///
    /// # Errors
    /// If `threads` is 0 or above 4096, or they cannot be started.
    #[cfg(feature = "cpu")]
    pub fn cpu_with_threads(threads: usize) -> Result<Self> {
        match threads {
            0 => Err(Error::new(
                crate::ErrorKind::Invalid,
                "the number of threads must be at least 1",
            )),
            1 => Ok(Self::cpu_serial()),
            _ if threads > MAX_THREADS => Err(Error::new(
                crate::ErrorKind::Invalid,
                format!("the number of threads must be at most {MAX_THREADS}, but is {threads}"),
            )),
            _ => match rayon::ThreadPoolBuilder::new().num_threads(threads).build() {
                Ok(pool) => Ok(Self::cpu_with_pool(Arc::new(pool))),
                Err(error) => Err(Error::new(
                    crate::ErrorKind::OutOfMemory,
                    format!("cannot start {threads} threads: {error}"),
                )),
            },
        }
    }

    /// The CPU, on the caller's pool, which is one of rayon 1.
    #[cfg(feature = "cpu")]
    pub fn cpu_with_pool(pool: Arc<rayon::ThreadPool>) -> Self {
        Self::new(Backend::Cpu(Host::new(cutensor_cpu::Threads::pool(pool))))
    }

    /// The GPU with this ordinal, on its default stream. It needs only the driver: NVIDIA's
    /// libraries are loaded by the first plan that uses them. It never falls back to the CPU.
    ///
    /// # Errors
    /// If there is no driver or no such GPU, or the `cuda` feature is off.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        #[cfg(feature = "cuda")]
        return Ok(Self::new(Backend::Cuda(Arc::new(cutensor_cuda::stream::Stream::open(
            ordinal,
        )?))));
        #[cfg(not(feature = "cuda"))]
        Err(Error::new(
            crate::ErrorKind::Unsupported,
            format!("cuda:{ordinal} needs the `cuda` feature of cutensor"),
        ))
    }

    /// The first GPU, if the driver, cuTENSOR and NVRTC all load, cuTENSOR makes a handle for it
    /// and NVRTC can build for it; otherwise the CPU, with the reason in
    /// [`why_not_cuda`](Self::why_not_cuda).
    #[cfg(feature = "cpu")]
    pub fn auto() -> Self {
        Self::cuda_or_cpu(0)
    }

    /// As [`auto`](Self::auto), for the GPU with this ordinal. No other GPU is touched.
    #[cfg(feature = "cpu")]
    pub fn cuda_or_cpu(ordinal: usize) -> Self {
        let gpu = Self::cuda(ordinal);
        #[cfg(feature = "cuda")]
        let gpu = gpu.and_then(|gpu| gpu.stream()?.context().check_ready().map(|()| gpu));
        gpu.unwrap_or_else(|reason| {
            let backend = Backend::Cpu(Host::new(cutensor_cpu::Threads::current()));
            Self::from_parts(backend, None, Some(reason))
        })
    }

    pub(crate) fn new(backend: Backend) -> Self {
        Self::from_parts(backend, None, None)
    }

    fn from_parts(
        backend: Backend,
        workspace_cap: Option<usize>,
        why_not_cuda: Option<Error>,
    ) -> Self {
        Self(Arc::new(Parts {
            backend,
            recent_plans: RecentPlans::default(),
            workspace_cap,
            why_not_cuda,
        }))
    }

    /// The same device, whose plans need at most `bytes` of scratch memory unless their
    /// [options](PlanOptions::with_workspace_cap) set another cap.
    #[must_use]
    pub fn with_workspace_cap(&self, bytes: usize) -> Self {
        Self::from_parts(self.0.backend.clone(), Some(bytes), self.0.why_not_cuda.clone())
    }

    /// Whether this is a GPU.
    pub fn is_cuda(&self) -> bool {
        self.0.backend.is_cuda()
    }

    /// Why `Device::auto` chose the CPU. No other device has a reason.
    pub fn why_not_cuda(&self) -> Option<&Error> {
        self.0.why_not_cuda.as_ref()
    }

    /// The GPU's model, or the CPU's instruction set and thread count.
    pub fn description(&self) -> String {
        match self.0.backend {
            #[cfg(feature = "cpu")]
            Backend::Cpu(ref host) => format!(
                "{}, {} thread(s)",
                cutensor_cpu::Isa::current().name(),
                host.threads.count()
            ),
            #[cfg(feature = "cuda")]
            Backend::Cuda(ref stream) => stream.context().name().to_owned(),
        }
    }

    /// Plans `operation` with the default options. It is an
    /// [`OperationDescriptor`](crate::OperationDescriptor), or a bound graph of `cutensor-fused`.
    /// [`Plan`] has an example.
    ///
    /// # Errors
    /// As [`plan_with`](Self::plan_with).
    pub fn plan(&self, operation: &(impl Lower + ?Sized)) -> Result<Plan> {
        self.plan_with(operation, &PlanOptions::new())
    }

    /// Plans `operation`. On a GPU this may compile kernels.
    ///
    /// ```
    /// use cutensor::{DType, Device, OperationDescriptor, PlanOptions, TensorDescriptor};
    ///
    /// let matrix = TensorDescriptor::contiguous(&[512, 512], DType::F32)?;
    /// let chain = OperationDescriptor::einsum("ij,jk,kl->il", &vec![matrix; 3])?;
    /// // The intermediate product alone would take 1 MiB, so the plan is sliced.
    /// let plan = Device::cpu().plan_with(&chain, &PlanOptions::new().with_workspace_cap(512 << 10))?;
    /// assert!(plan.workspace_bytes() <= 512 << 10 && plan.slice_count() > 1);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid) if an option does not fit the operation,
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the options rule out every route,
    /// [`LibraryMissing`](crate::ErrorKind::LibraryMissing) if every route needs an absent library, and
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if none fits the workspace cap. On a GPU,
    /// [`Device`](crate::ErrorKind::Device) if the driver or a library fails.
    pub fn plan_with(
        &self,
        operation: &(impl Lower + ?Sized),
        options: &PlanOptions,
    ) -> Result<Plan> {
        let options = match options.workspace_cap().or(self.0.workspace_cap) {
            Some(cap) => options.clone().with_workspace_cap(cap),
            None => options.clone(),
        };
        Ok(Plan::new(self.clone(), Arc::new(Schedule::for_device(self, operation, &options)?)))
    }

    /// Waits for all work enqueued on the device's stream. On the CPU, work is done on return.
    ///
    /// # Errors
    /// If the GPU reports a failure, which may be of earlier work.
    pub fn synchronize(&self) -> Result<()> {
        match self.0.backend {
            #[cfg(feature = "cpu")]
            Backend::Cpu(_) => Ok(()),
            #[cfg(feature = "cuda")]
            Backend::Cuda(ref stream) => stream.synchronize(),
        }
    }

    /// The bytes that the driver reports free on a GPU. None for the CPU.
    ///
    /// # Errors
    /// If the driver reports a failure.
    pub fn free_memory(&self) -> Result<Option<usize>> {
        match self.0.backend {
            #[cfg(feature = "cpu")]
            Backend::Cpu(_) => Ok(None),
            #[cfg(feature = "cuda")]
            Backend::Cuda(ref stream) => match stream.cuda().context().mem_get_info() {
                Ok((free, _)) => Ok(Some(free)),
                Err(error) => Err(Error::new(
                    crate::ErrorKind::Device,
                    format!("cuMemGetInfo failed: {error}"),
                )),
            },
        }
    }

    /// The scratch memory that the device holds between executions.
    pub fn workspace_bytes(&self) -> usize {
        match self.0.backend {
            #[cfg(feature = "cpu")]
            Backend::Cpu(ref host) => host.workspace_bytes(),
            #[cfg(feature = "cuda")]
            Backend::Cuda(ref stream) => stream.workspace_bytes(),
        }
    }

    /// Frees that scratch memory. The next execution that needs some allocates again.
    ///
    /// # Errors
    /// If the GPU reports a failure.
    pub fn release_workspace(&self) -> Result<()> {
        match self.0.backend {
            #[cfg(feature = "cpu")]
            Backend::Cpu(ref host) => host.release_workspace(),
            #[cfg(feature = "cuda")]
            Backend::Cuda(ref stream) => stream.release_workspace()?,
        }
        Ok(())
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn stream(&self) -> Result<&cutensor_cuda::stream::Stream> {
        match self.0.backend {
            #[cfg(feature = "cpu")]
            Backend::Cpu(_) => Err(Error::new(
                crate::ErrorKind::Invalid,
                "this needs a CUDA device, but got the CPU",
            )),
            Backend::Cuda(ref stream) => Ok(stream),
        }
    }
}

/// `cpu`, or `cuda:` and the ordinal.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.backend {
            #[cfg(feature = "cpu")]
            Backend::Cpu(_) => f.write_str("cpu"),
            #[cfg(feature = "cuda")]
            Backend::Cuda(ref stream) => write!(f, "cuda:{}", stream.cuda().context().ordinal()),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
