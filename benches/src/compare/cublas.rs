//! cuBLAS's matrix product, as a peer.

use std::ffi::{c_int, c_void};
use std::ptr;

use anyhow::{Context, Result, ensure};
use cutensor::DType;
use cutensor_sys::cudaDataType_t;
use cutensor_sys::search::{self, SharedLibrary};

use super::matrices::Matrices;
use super::real::Real;
use crate::Gpu;

type Handle = *mut c_void;
type Scalar = *const c_void;

type Create = unsafe extern "C" fn(*mut Handle) -> c_int;
type SetStream = unsafe extern "C" fn(Handle, *mut c_void) -> c_int;
type Destroy = unsafe extern "C" fn(Handle) -> c_int;

/// A matrix is its address, type and leading dimension.
#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(
    Handle, c_int, c_int, c_int, c_int, c_int,
    Scalar, u64, cudaDataType_t, c_int, u64, cudaDataType_t, c_int,
    Scalar, u64, cudaDataType_t, c_int, c_int, c_int,
) -> c_int;

/// Here a matrix also has the step to the next of its batch.
#[rustfmt::skip]
type BatchedGemm = unsafe extern "C" fn(
    Handle, c_int, c_int, c_int, c_int, c_int,
    Scalar, u64, cudaDataType_t, c_int, i64, u64, cudaDataType_t, c_int, i64,
    Scalar, u64, cudaDataType_t, c_int, i64, c_int, c_int, c_int,
) -> c_int;

const COMPUTE_32F: c_int = 68;
const COMPUTE_64F: c_int = 70;
const DEFAULT_ALGORITHM: c_int = -1;

/// A handle on the stream of a [`Gpu`].
pub struct Cublas<'a> {
    _gpu: &'a Gpu,
    _library: SharedLibrary,
    handle: Handle,
    gemm: Gemm,
    batched_gemm: BatchedGemm,
    destroy: Destroy,
}

impl<'a> Cublas<'a> {
    pub fn open(gpu: &'a Gpu) -> Result<Self> {
        let library = search::CUBLAS.load()?;
        // SAFETY: each type is that of its function in cublas_api.h.
        let functions = || unsafe {
            Some((
                library.symbol::<Create>("cublasCreate_v2")?,
                library.symbol::<SetStream>("cublasSetStream_v2")?,
                library.symbol::<Gemm>("cublasGemmEx")?,
                library.symbol::<BatchedGemm>("cublasGemmStridedBatchedEx")?,
                library.symbol::<Destroy>("cublasDestroy_v2")?,
            ))
        };
        let (create, set_stream, gemm, batched_gemm, destroy) =
            functions().with_context(|| format!("{} lacks a function", library.location()))?;
        gpu.stream.context().bind_to_thread()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to a place for the handle.
        succeed("cublasCreate", unsafe { create(&raw mut handle) })?;
        let cublas = Self { _gpu: gpu, _library: library, handle, gemm, batched_gemm, destroy };
        // SAFETY: the handle is live, and borrows the owner of the stream.
        succeed("cublasSetStream", unsafe { set_stream(handle, gpu.stream.cu_stream().cast()) })?;
        Ok(cublas)
    }

    /// Enqueues D = A·B, at the precision that we use by default.
    ///
    /// # Safety
    /// The addresses are distinct device memory that holds those three batches of matrices.
    pub unsafe fn multiply<T: Real>(&self, matrices: &Matrices, addresses: [u64; 3]) -> Result<()> {
        let [rows, columns, depth] = matrices.sizes.map(c_int::try_from);
        let (sides, k) = ([rows?, columns?], depth?);
        let (is_transposed, batch) = (matrices.is_transposed, c_int::try_from(matrices.batch)?);
        // cuBLAS is column-major, so it sees the transpose of what is stored. A row-major D is
        // therefore Bᵀ·Aᵀ to it, and a transposed one is A·B.
        let [left, right] = if is_transposed[2] { [0, 1] } else { [1, 0] };
        let (m, n) = (sides[left], sides[right]);
        let [flips_left, flips_right] =
            [left, right].map(|side| is_transposed[side] != is_transposed[2]);
        let (lda, ldb) = (if flips_left { k } else { m }, if flips_right { n } else { k });
        let (op_a, op_b) = (c_int::from(flips_left), c_int::from(flips_right));
        let (a, b, c) = (addresses[left], addresses[right], addresses[2]);
        let area = |rows, columns| i64::from(rows) * i64::from(columns);

        let [one, zero] = T::one_and_zero();
        let compute = if T::DTYPE == DType::F64 { COMPUTE_64F } else { COMPUTE_32F };
        // SAFETY: the caller vouches for the memory, and the scalars have the compute type.
        #[rustfmt::skip]
        let status = unsafe {
            match batch {
                1 => (self.gemm)(
                    self.handle, op_a, op_b, m, n, k,
                    one, a, T::CODE, lda, b, T::CODE, ldb,
                    zero, c, T::CODE, m, compute, DEFAULT_ALGORITHM,
                ),
                _ => (self.batched_gemm)(
                    self.handle, op_a, op_b, m, n, k,
                    one, a, T::CODE, lda, area(m, k), b, T::CODE, ldb, area(k, n),
                    zero, c, T::CODE, m, area(m, n), batch, compute, DEFAULT_ALGORITHM,
                ),
            }
        };
        succeed("cuBLAS's matrix product", status)
    }
}

impl Drop for Cublas<'_> {
    fn drop(&mut self) {
        // SAFETY: the library is still loaded, and the handle is not used again.
        unsafe { (self.destroy)(self.handle) };
    }
}

fn succeed(call: &str, status: c_int) -> Result<()> {
    ensure!(status == 0, "{call} failed with status {status}");
    Ok(())
}
