//! What is known about each of NVIDIA's libraries, and about MPI.

use super::release::{CudaQuery, driver_version};

/// A shared library, and how to find it.
#[derive(Debug)]
pub struct Component {
    pub(super) name: &'static str,
    /// Its file names, newest release first.
    pub(super) files: &'static [&'static str],
    /// A function that every release exports.
    pub(super) probe: Option<&'static str>,
    pub(super) variable: Option<&'static str>,
    /// Its packages within `site-packages`. None for a library that only the system provides.
    pub(super) packages: &'static [&'static str],
    /// The program beside whose folder it is installed, for a library that is not NVIDIA's.
    pub(super) program: Option<&'static str>,
    install: &'static str,
    /// The command for a driver of CUDA 12, if that is another.
    install_for_12: Option<&'static str>,
    pub(super) cuda: Option<CudaQuery>,
    pub(super) dependencies: &'static [&'static Component],
    /// How the names start of the files beside it that it cannot find by itself.
    pub(super) companion_prefix: Option<&'static str>,
}

impl Component {
    /// The library's name in prose.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The environment variable that names its file or folder.
    pub fn variable(&self) -> Option<&'static str> {
        self.variable
    }

    /// The command that installs the build of it that has this file name.
    pub(super) fn install_command_for(&self, file: &str) -> &'static str {
        let is_for_12 = file.ends_with(".12") || file.ends_with("_12.dll");
        self.install_for_12.filter(|_| is_for_12).unwrap_or(self.install)
    }

    /// A command that installs a build of it that this machine's driver runs.
    pub fn install_command(&self) -> &'static str {
        let fits = |_: &&str| driver_version().is_some_and(|(major, _)| major <= 12);
        self.install_for_12.filter(fits).unwrap_or(self.install)
    }
}

const fn by_system<T: Copy>(linux: T, windows: T) -> T {
    if cfg!(windows) { windows } else { linux }
}

const PLAIN: Component = Component {
    name: "",
    files: &[],
    probe: None,
    variable: None,
    packages: &[],
    program: None,
    install: "",
    install_for_12: None,
    cuda: None,
    dependencies: &[],
    companion_prefix: None,
};

/// cuTENSOR. [`Cutensor::load`](crate::Cutensor::load) loads it and resolves its symbols.
pub static CUTENSOR: Component = Component {
    name: "cuTENSOR",
    files: by_system(&["libcutensor.so.2"], &["cutensor.dll"]),
    probe: Some("cutensorGetVersion"),
    variable: Some("CUTENSOR_LIBRARY"),
    packages: &["cutensor"],
    install: "pip install cutensor-cu13 nvidia-cublas",
    install_for_12: Some("pip install cutensor-cu12 nvidia-cublas-cu12"),
    cuda: Some(CudaQuery::Runtime("cutensorGetCudartVersion")),
    dependencies: &[&CUBLAS_LT],
    ..PLAIN
};

/// cuTENSORMp, the multi-process library.
pub static CUTENSOR_MP: Component = Component {
    name: "cuTENSORMp",
    files: &["libcutensorMp.so.2"],
    probe: Some("cutensorMpCreate"),
    variable: Some("CUTENSOR_MP_LIBRARY"),
    packages: &["cutensor"],
    install: "pip install cutensor-cu13 nvidia-cublas nvidia-nccl-cu13 nvidia-cuda-runtime",
    install_for_12: Some(
        "pip install cutensor-cu12 nvidia-cublas-cu12 nvidia-nccl-cu12 nvidia-cuda-runtime-cu12",
    ),
    dependencies: &[&CUTENSOR, &CUBLAS_LT, &NCCL, &CUDA_RUNTIME],
    ..PLAIN
};

/// NVRTC, the run-time compiler. Loading it also loads its builtins.
pub static NVRTC: Component = Component {
    name: "NVRTC",
    files: by_system(
        &["libnvrtc.so.13", "libnvrtc.so.12"],
        &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"],
    ),
    probe: Some("nvrtcCompileProgram"),
    variable: Some("CUTENSOR_NVRTC_LIBRARY"),
    packages: &["nvidia/cu13", "nvidia/cuda_nvrtc"],
    install: "pip install nvidia-cuda-nvrtc",
    install_for_12: Some("pip install nvidia-cuda-nvrtc-cu12"),
    cuda: Some(CudaQuery::Compiler),
    companion_prefix: Some(by_system("libnvrtc-builtins.so.", "nvrtc-builtins64_")),
    ..PLAIN
};

/// cuBLAS.
pub static CUBLAS: Component = Component {
    name: "cuBLAS",
    files: by_system(
        &["libcublas.so.13", "libcublas.so.12"],
        &["cublas64_13.dll", "cublas64_12.dll"],
    ),
    probe: Some("cublasCreate_v2"),
    variable: Some("CUTENSOR_CUBLAS_LIBRARY"),
    packages: CUBLAS_LT.packages,
    install: CUBLAS_LT.install,
    install_for_12: CUBLAS_LT.install_for_12,
    cuda: Some(CudaQuery::Runtime("cublasGetCudartVersion")),
    dependencies: &[&CUBLAS_LT],
    ..PLAIN
};

/// The CUDA driver's library. Its names are in the order in which cudarc tries them.
pub static DRIVER: Component = Component {
    name: "the CUDA driver",
    files: by_system(&["libcuda.so", "libcuda.so.1"], &["nvcuda.dll"]),
    probe: Some("cuInit"),
    install: by_system("apt install nvidia-open", "winget install Nvidia.CUDA"),
    ..PLAIN
};

/// cuBLASLt. [`CublasLt::load`](crate::cublaslt::CublasLt::load) loads the copy that cuTENSOR uses.
pub static CUBLAS_LT: Component = Component {
    name: "cuBLASLt",
    files: by_system(
        &["libcublasLt.so.13", "libcublasLt.so.12"],
        &["cublasLt64_13.dll", "cublasLt64_12.dll"],
    ),
    probe: Some("cublasLtGetVersion"),
    variable: Some("CUTENSOR_CUBLASLT_LIBRARY"),
    packages: &["nvidia/cu13", "nvidia/cublas"],
    install: "pip install nvidia-cublas",
    install_for_12: Some("pip install nvidia-cublas-cu12"),
    cuda: Some(CudaQuery::Runtime("cublasLtGetCudartVersion")),
    ..PLAIN
};

static NCCL: Component = Component {
    name: "NCCL",
    files: &["libnccl.so.2"],
    packages: &["nvidia/nccl"],
    install: "pip install nvidia-nccl-cu13",
    install_for_12: Some("pip install nvidia-nccl-cu12"),
    ..PLAIN
};

static CUDA_RUNTIME: Component = Component {
    name: "the CUDA runtime",
    files: &["libcudart.so.13", "libcudart.so.12"],
    packages: &["nvidia/cu13", "nvidia/cuda_runtime"],
    install: "pip install nvidia-cuda-runtime",
    install_for_12: Some("pip install nvidia-cuda-runtime-cu12"),
    ..PLAIN
};

const ANY_MPI: Component = Component {
    name: "MPI",
    files: &["libmpi.so.12", "libmpich.so.12", "libmpi.so.40", "libmpi_abi.so.1"],
    probe: Some("MPI_Init_thread"),
    variable: Some("CUTENSOR_MPI_LIBRARY"),
    program: Some("mpiexec"),
    install: "pip install mpich",
    ..PLAIN
};

/// Any MPI, for `cutensor-distributed`.
#[doc(hidden)]
pub static MPI: Component = ANY_MPI;

/// An MPI of MPICH's family, which has Intel's, Cray's and MVAPICH.
#[doc(hidden)]
pub static MPICH: Component = Component { files: &["libmpi.so.12", "libmpich.so.12"], ..ANY_MPI };

/// Open MPI 3 or newer.
#[doc(hidden)]
pub static OPEN_MPI: Component = Component { files: &["libmpi.so.40"], ..ANY_MPI };
