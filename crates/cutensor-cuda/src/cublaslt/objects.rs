//! Owning wrappers of cuBLASLt's handle and descriptors, and its two calls.

use std::ffi::c_void;
use std::sync::Arc;
use std::{mem, ptr};

use cudarc::driver::sys::CUstream;
use cudarc::driver::{CudaContext, result};
use cutensor_core::{ComputeType, DType, Error, ErrorKind, Result};
use cutensor_sys::cublaslt::{
    self as sys, CublasLt, Symbols, cublasComputeType_t, cublasLtReductionScheme_t,
    cublasOperation_t, cublasStatus_t as Status,
};
use cutensor_sys::{MissingSymbol, cudaDataType_t};

use crate::captures::Relaxed;
use crate::lazy_handle::LibraryHandle;
use crate::loader;
use crate::route::{Gemm, Matrix, Transform, tables};

/// What a function of the bindings returns.
type CallResult = Result<Status, MissingSymbol>;

/// A kernel and its configuration, with the workspace that it needs.
pub(super) type Algorithm = sys::cublasLtMatmulHeuristicResult_t;

/// For A, B, C and D, in bytes.
pub(super) type Alignments = [u32; 4];

/// A cuBLASLt handle. Threads may share it, since it is never reconfigured.
pub(crate) struct Handle {
    raw: Owned<sys::cublasLtContext>,
    cuda: Arc<CudaContext>,
}

impl LibraryHandle for Handle {
    type Library = CublasLt;

    const ACTIVITY: &str = "the first use of cuBLASLt";

    fn load() -> Result<&'static CublasLt> {
        loader::runnable_cublaslt()
    }

    fn new(cuda: &Arc<CudaContext>, library: &'static CublasLt) -> Result<Self> {
        // SAFETY: `made` is a place for the handle.
        let raw = Owned::new(library, "cublasLtCreate", Symbols::cublasLtDestroy, |made| unsafe {
            library.cublasLtCreate(made)
        })?;
        Ok(Self { raw, cuda: cuda.clone() })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: `self.cuda` keeps the context alive until the handle, which comes first among the
        // fields, has been destroyed. A failure here at worst leaks.
        let _ = unsafe { result::ctx::set_current(self.cuda.cu_ctx()) };
    }
}

/// An object of the library, destroyed when this is dropped.
struct Owned<T> {
    raw: *mut T,
    destroy: unsafe fn(&Symbols, *mut T) -> CallResult,
    library: &'static CublasLt,
}

// SAFETY: the objects belong to no thread, and are only read once they have been set up.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

/// The function that sets an attribute, of type `A`, of a `T`.
type Setter<T, A> = unsafe fn(&Symbols, *mut T, A, *const c_void, usize) -> CallResult;

impl<T> Owned<T> {
    /// Calls `create`, which on success must have stored an object that `destroy` destroys.
    fn new(
        library: &'static CublasLt,
        function: &str,
        destroy: unsafe fn(&Symbols, *mut T) -> CallResult,
        create: impl FnOnce(*mut *mut T) -> CallResult,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        check(library, function, create(&mut raw))?;
        Ok(Self { raw, destroy, library })
    }

    fn set<A, V: Copy>(&mut self, setter: Setter<T, A>, attribute: A, value: V) -> Result<()> {
        let (size, value) = (size_of_val(&value), (&raw const value).cast());
        // SAFETY: the object is alive and not shared, and the library is told the value's size.
        let answer = unsafe { setter(self.library, self.raw, attribute, value, size) };
        check(self.library, "setting an attribute of cuBLASLt", answer)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours and is not used again. A failure could only leak it.
        let _ = unsafe { (self.destroy)(self.library, self.raw) };
    }
}

type Layout = Owned<sys::cublasLtMatrixLayoutOpaque_t>;

/// All that describes a [`Gemm`] to the library.
pub(super) struct Descriptors {
    operation: Owned<sys::cublasLtMatmulDescOpaque_t>,
    /// A, B, and both C and D.
    layouts: [Layout; 3],
    handle: Arc<Handle>,
}

impl Descriptors {
    pub(super) fn new(handle: &Arc<Handle>, gemm: &Gemm) -> Result<Self> {
        use sys::cublasLtMatmulDescAttributes_t as Attribute;

        let library = handle.raw.library;
        let compute = match gemm.compute {
            ComputeType::TF32 => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            ComputeType::F16 => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_16F,
            ComputeType::BF16 => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_16BF,
            ComputeType::F32 => cublasComputeType_t::CUBLAS_COMPUTE_32F,
            ComputeType::F64 => cublasComputeType_t::CUBLAS_COMPUTE_64F,
            ComputeType::Integer => cublasComputeType_t::CUBLAS_COMPUTE_32I,
            other => return Err(unsupported(format!("it cannot compute in {other:?}"))),
        };
        let (scale, destroy) = (data_type(gemm.arithmetic)?, Symbols::cublasLtMatmulDescDestroy);
        // SAFETY: `made` is a place for the descriptor.
        let mut operation =
            Owned::new(library, "cublasLtMatmulDescCreate", destroy, |made| unsafe {
                library.cublasLtMatmulDescCreate(made, compute, scale)
            })?;
        let attributes =
            [Attribute::CUBLASLT_MATMUL_DESC_TRANSA, Attribute::CUBLASLT_MATMUL_DESC_TRANSB];
        for (attribute, factor) in attributes.into_iter().zip(gemm.factors) {
            let transform = match factor.transform {
                Transform::None => cublasOperation_t::CUBLAS_OP_N,
                Transform::Transpose => cublasOperation_t::CUBLAS_OP_T,
                Transform::ConjugateTranspose => cublasOperation_t::CUBLAS_OP_C,
            };
            operation.set(Symbols::cublasLtMatmulDescSetAttribute, attribute, transform)?;
        }
        let layout = |matrix| layout(library, matrix, gemm.batch);
        let layouts =
            [layout(gemm.factors[0].matrix)?, layout(gemm.factors[1].matrix)?, layout(gemm.d)?];
        Ok(Self { operation, layouts, handle: handle.clone() })
    }

    /// Up to `count` algorithms, best first, for pointers with these alignments.
    pub(super) fn ranked(
        &self,
        alignments: Alignments,
        workspace_bytes: usize,
        count: u32,
    ) -> Result<Vec<Algorithm>> {
        use sys::cublasLtMatmulPreferenceAttributes_t as Attribute;

        let (library, destroy) = (self.operation.library, Symbols::cublasLtMatmulPreferenceDestroy);
        // SAFETY: `made` is a place for the preference.
        let mut preference =
            Owned::new(library, "cublasLtMatmulPreferenceCreate", destroy, |made| unsafe {
                library.cublasLtMatmulPreferenceCreate(made)
            })?;
        // Left alone, the heuristic would assume no workspace and 256-byte alignment, and would let
        // split-K add its parts in the output's type.
        let set = Symbols::cublasLtMatmulPreferenceSetAttribute;
        let bytes = workspace_bytes as u64;
        preference.set(set, Attribute::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, bytes)?;
        let scheme = cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        preference.set(set, Attribute::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, scheme)?;
        let attributes = [
            Attribute::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
            Attribute::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
            Attribute::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            Attribute::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ];
        for (attribute, alignment) in attributes.into_iter().zip(alignments) {
            preference.set(set, attribute, alignment)?;
        }

        // SAFETY: the struct has only numbers.
        let mut ranked = vec![unsafe { mem::zeroed::<Algorithm>() }; count as usize];
        let (mut found, [a, b, d]) = (0, self.layouts.each_ref().map(|layout| layout.raw));
        // The heuristic may load the kernels that it names.
        let _relaxed = Relaxed::enter();
        // SAFETY: every object is alive, and the array has room for `count` results.
        let answer = unsafe {
            library.cublasLtMatmulAlgoGetHeuristic(
                self.handle.raw.raw,
                self.operation.raw,
                a,
                b,
                d,
                d,
                preference.raw,
                count as i32,
                ranked.as_mut_ptr(),
                &mut found,
            )
        };
        match check(library, "cublasLtMatmulAlgoGetHeuristic", answer) {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(vec![]),
            checked => checked?,
        }
        ranked.truncate(found.try_into().unwrap_or(0));
        ranked.retain(|algorithm| {
            algorithm.state == Status::CUBLAS_STATUS_SUCCESS
                && algorithm.workspaceSize <= workspace_bytes
        });
        Ok(ranked)
    }

    /// Enqueues the product of the matrices at `addresses`: A, B, C and D.
    ///
    /// # Safety
    /// The context is bound. `algorithm` was [ranked](Self::ranked) by `self` for alignments that the
    /// addresses have. They and the algorithm's workspace meet the terms of
    /// [`Launch`](cutensor_core::launch::Launch), and `scalars` are bits of the scale type.
    pub(super) unsafe fn multiply(
        &self,
        algorithm: &Algorithm,
        addresses: [usize; 4],
        scalars: [u128; 2],
        workspace: usize,
        stream: CUstream,
    ) -> Result<()> {
        // CUDA hosts are little-endian, so each value is at the start of its `u128`.
        let [alpha, beta] = scalars.each_ref().map(|bits| ptr::from_ref(bits).cast());
        let [a, b, c, d] = addresses.map(ptr::without_provenance_mut::<c_void>);
        let [a_layout, b_layout, d_layout] = self.layouts.each_ref().map(|layout| layout.raw);
        let (library, size) = (self.operation.library, algorithm.workspaceSize);
        let workspace = ptr::without_provenance_mut(if size == 0 { 0 } else { workspace });
        // SAFETY: the terms are the caller's.
        let answer = unsafe {
            library.cublasLtMatmul(
                self.handle.raw.raw,
                self.operation.raw,
                alpha,
                a,
                a_layout,
                b,
                b_layout,
                beta,
                c,
                d_layout,
                d,
                d_layout,
                &algorithm.algo,
                workspace,
                size,
                stream.cast(),
            )
        };
        check(library, "cublasLtMatmul", answer)
    }
}

fn layout(library: &'static CublasLt, matrix: Matrix, batch: usize) -> Result<Layout> {
    use sys::cublasLtMatrixLayoutAttribute_t as Attribute;

    let (code, destroy) = (data_type(matrix.dtype)?, Symbols::cublasLtMatrixLayoutDestroy);
    let (rows, columns) = (matrix.rows as u64, matrix.columns as u64);
    // SAFETY: `made` is a place for the layout.
    let mut layout = Owned::new(library, "cublasLtMatrixLayoutCreate", destroy, |made| unsafe {
        library.cublasLtMatrixLayoutCreate(
            made,
            code,
            rows,
            columns,
            matrix.leading_dimension as i64,
        )
    })?;
    let (set, stride) = (Symbols::cublasLtMatrixLayoutSetAttribute, matrix.batch_stride as i64);
    layout.set(set, Attribute::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch as i32)?;
    layout.set(set, Attribute::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride)?;
    Ok(layout)
}

fn data_type(dtype: DType) -> Result<cudaDataType_t> {
    tables::data_type(dtype).ok_or_else(|| unsupported(format!("it has no {dtype}")))
}

fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

/// Sorts a status by what a caller can do about it.
fn check(library: &CublasLt, function: &str, answer: CallResult) -> Result<()> {
    let status = answer.map_err(|missing| Error::new(ErrorKind::LibraryMissing, missing))?;
    let kind = match status {
        Status::CUBLAS_STATUS_SUCCESS => return Ok(()),
        // Arguments are checked before they get here, so an invalid value is a limit of this release.
        Status::CUBLAS_STATUS_NOT_SUPPORTED
        | Status::CUBLAS_STATUS_INVALID_VALUE
        | Status::CUBLAS_STATUS_ARCH_MISMATCH => ErrorKind::Unsupported,
        Status::CUBLAS_STATUS_ALLOC_FAILED => ErrorKind::OutOfMemory,
        _ => ErrorKind::Device,
    };
    Err(Error::new(kind, format!("{function} returned {}", library.status_name(status))))
}
