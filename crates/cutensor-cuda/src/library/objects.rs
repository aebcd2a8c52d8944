//! Owning wrappers of cuTENSOR's descriptors, preferences and plans.

use std::ptr;
use std::sync::Arc;

use cutensor_core::{
    Algorithm, ComputeType, DType, Error, ErrorKind, OperandDescriptor, Result, WorkspacePreference,
};
use cutensor_sys::{
    self as sys, Cutensor, Symbols, cutensorAlgo_t, cutensorAutotuneMode_t, cutensorCacheMode_t,
    cutensorJitMode_t, cutensorOperationDescriptorAttribute_t, cutensorPlanAttribute_t,
    cutensorPlanPreferenceAttribute_t, cutensorWorksizePreference_t,
};

use super::handle::{Handle, Outcome};
use crate::route::{Border, Call, Entry, tables};

/// An object of the library, destroyed when this is dropped.
pub(super) struct Owned<T> {
    raw: *mut T,
    destroy: unsafe fn(&Symbols, *mut T) -> Outcome,
    handle: Arc<Handle>,
}

pub(super) type Tensor = Owned<sys::cutensorTensorDescriptor>;
pub(super) type Operation = Owned<sys::cutensorOperationDescriptor>;
pub(super) type Preference = Owned<sys::cutensorPlanPreference>;
pub(super) type RawPlan = Owned<sys::cutensorPlan>;

// SAFETY: the objects belong to no thread, and are only used under their handle's lock.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Calls `create`, which on success must have stored an object that `destroy` destroys.
    pub(super) fn new(
        handle: &Arc<Handle>,
        function: &'static str,
        destroy: unsafe fn(&Symbols, *mut T) -> Outcome,
        create: impl FnOnce(&Cutensor, sys::cutensorHandle_t, *mut *mut T) -> Outcome,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        handle.call(function, |library, handle| create(library, handle, &mut raw))?;
        Ok(Self { raw, destroy, handle: handle.clone() })
    }

    pub(super) fn raw(&self) -> *mut T {
        self.raw
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours and is not used again. A failure could only leak it.
        let _ = self.handle.status(|library, _| unsafe { (self.destroy)(library, self.raw) });
    }
}

pub(super) fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

impl Tensor {
    /// Describes a tensor whose address will be a multiple of `alignment`.
    pub(super) fn describe(
        handle: &Arc<Handle>,
        layout: &OperandDescriptor,
        alignment: u32,
    ) -> Result<Self> {
        let (tensor, dtype) = (layout.tensor(), layout.tensor().dtype());
        let code = tables::data_type(dtype).ok_or_else(|| unsupported(format!("no {dtype}")))?;
        let extents: Vec<i64> = tensor.extents().iter().map(|&extent| extent as i64).collect();
        let strides: Vec<i64> = tensor.strides().iter().map(|&stride| stride as i64).collect();
        let (rank, destroy) = (tensor.rank() as u32, Symbols::cutensorDestroyTensorDescriptor);
        Self::new(handle, "cutensorCreateTensorDescriptor", destroy, |library, handle, made| {
            let (extents, strides) = (extents.as_ptr(), strides.as_ptr());
            // SAFETY: both arrays have `rank` elements.
            unsafe {
                library.cutensorCreateTensorDescriptor(
                    handle, made, rank, extents, strides, code, alignment,
                )
            }
        })
    }
}

impl Operation {
    /// Describes `call`, given a descriptor for each operand before C, and one for C and the output.
    pub(super) fn describe(
        handle: &Arc<Handle>,
        call: &Call,
        leading: &[Tensor],
        output: &Tensor,
    ) -> Result<Self> {
        let compute = compute_descriptor(handle.library(), call.compute)?;
        let tensor = |index: usize| leading.get(index).unwrap_or(output).raw;
        let modes = |index: usize| call.operands[index].layout.modes().as_ptr();
        let unary = |index: usize| call.operands[index].operator;
        let (output, output_modes) = (output.raw, call.output.modes().as_ptr());

        macro_rules! create {
            ($function:ident, operands [$($index:literal),*], operators [$($operator:ident),*]) => {{
                let destroy = Symbols::cutensorDestroyOperationDescriptor;
                // SAFETY: the descriptors are alive, and each has as many modes as its array.
                Self::new(handle, stringify!($function), destroy, |library, handle, made| unsafe {
                    library.$function(
                        handle, made,
                        $(tensor($index), modes($index), unary($index),)*
                        output, output_modes,
                        $($operator,)*
                        compute,
                    )
                })
            }};
        }
        match call.entry {
            Entry::Permute => create!(cutensorCreatePermutation, operands [0], operators []),
            Entry::Binary(f) => {
                create!(cutensorCreateElementwiseBinary, operands [0, 1], operators [f])
            }
            Entry::Trinary(f, g) => {
                create!(cutensorCreateElementwiseTrinary, operands [0, 1, 2], operators [f, g])
            }
            Entry::Reduce(f) => create!(cutensorCreateReduction, operands [0, 1], operators [f]),
            Entry::Contract => create!(cutensorCreateContraction, operands [0, 1, 2], operators []),
            Entry::ContractTrinary => {
                create!(cutensorCreateContractionTrinary, operands [0, 1, 2, 3], operators [])
            }
        }
    }

    /// Has a permutation write `border` around its output, which is of `dtype`.
    pub(super) fn set_border(&self, border: &Border, dtype: DType) -> Result<()> {
        use cutensorOperationDescriptorAttribute_t as Attribute;
        self.set(Attribute::CUTENSOR_OPERATION_DESCRIPTOR_PADDING_LEFT, &border.left)?;
        self.set(Attribute::CUTENSOR_OPERATION_DESCRIPTOR_PADDING_RIGHT, &border.right)?;
        // Sixteen-bit words keep a half whole, and CUDA hosts are little-endian.
        let words: Vec<_> =
            (0..dtype.size() / 2).map(|at| (border.value >> (16 * at)) as u16).collect();
        self.set(Attribute::CUTENSOR_OPERATION_DESCRIPTOR_PADDING_VALUE, &words)
    }

    pub(super) fn set<T: Copy>(
        &self,
        attribute: cutensorOperationDescriptorAttribute_t,
        values: &[T],
    ) -> Result<()> {
        let (size, values) = (size_of_val(values), values.as_ptr().cast());
        // SAFETY: the operation is alive, and the library is told how many bytes there are.
        self.handle.call("cutensorOperationDescriptorSetAttribute", |library, handle| unsafe {
            library
                .cutensorOperationDescriptorSetAttribute(handle, self.raw, attribute, values, size)
        })
    }

    /// The type in which the library reads α, β and γ. It cannot detect a wrong one.
    pub(super) fn scalar_type(&self) -> Result<DType> {
        let mut code = sys::cudaDataType_t(u32::MAX);
        let attribute =
            cutensorOperationDescriptorAttribute_t::CUTENSOR_OPERATION_DESCRIPTOR_SCALAR_TYPE;
        let (value, size) = ((&raw mut code).cast(), size_of_val(&code));
        // SAFETY: the attribute is one `cudaDataType_t`.
        self.handle.call("cutensorOperationDescriptorGetAttribute", |library, handle| unsafe {
            library
                .cutensorOperationDescriptorGetAttribute(handle, self.raw, attribute, value, size)
        })?;
        tables::dtype(code)
            .ok_or_else(|| unsupported(format!("scalars of unknown type {}", code.0)))
    }

    /// The workspace that the library would like to be offered.
    pub(super) fn estimate_workspace(
        &self,
        preference: &Preference,
        amount: WorkspacePreference,
    ) -> Result<usize> {
        let amount = match amount {
            WorkspacePreference::Min => cutensorWorksizePreference_t::CUTENSOR_WORKSPACE_MIN,
            WorkspacePreference::Max => cutensorWorksizePreference_t::CUTENSOR_WORKSPACE_MAX,
            _ => cutensorWorksizePreference_t::CUTENSOR_WORKSPACE_DEFAULT,
        };
        let mut bytes = 0;
        // SAFETY: both objects are alive.
        self.handle.call("cutensorEstimateWorkspaceSize", |library, handle| unsafe {
            library.cutensorEstimateWorkspaceSize(
                handle,
                self.raw,
                preference.raw,
                amount,
                &mut bytes,
            )
        })?;
        Ok(usize::try_from(bytes).unwrap_or(usize::MAX))
    }
}

pub(super) fn compute_descriptor(
    library: &Cutensor,
    compute: ComputeType,
) -> Result<sys::cutensorComputeDescriptor_t> {
    let descriptor = match compute {
        ComputeType::F16 => library.CUTENSOR_COMPUTE_DESC_16F(),
        ComputeType::BF16 => library.CUTENSOR_COMPUTE_DESC_16BF(),
        ComputeType::TF32 => library.CUTENSOR_COMPUTE_DESC_TF32(),
        ComputeType::TF32x3 => library.CUTENSOR_COMPUTE_DESC_3XTF32(),
        ComputeType::BF16x9 => library.CUTENSOR_COMPUTE_DESC_9X16BF(),
        ComputeType::F16x4 => library.CUTENSOR_COMPUTE_DESC_4X16F(),
        ComputeType::F32 => library.CUTENSOR_COMPUTE_DESC_32F(),
        ComputeType::F64 => library.CUTENSOR_COMPUTE_DESC_64F(),
        ComputeType::F64Emulated => (library.CUTENSOR_COMPUTE_DESC_64F_FIXEDPOINT_EMULATED())
            // Its name before 2.9.
            .or_else(|_| library.CUTENSOR_COMPUTE_DESC_8XINT8()),
        other => return Err(unsupported(format!("no compute descriptor for {other:?}"))),
    };
    descriptor.map_err(|missing| Error::new(ErrorKind::LibraryMissing, missing))
}

impl Preference {
    /// With `candidates` above 0, each plan made with this tries another kernel, up to that many.
    pub(super) fn describe(
        handle: &Arc<Handle>,
        algorithm: Algorithm,
        jit: cutensorJitMode_t,
        candidates: u32,
    ) -> Result<Self> {
        use cutensorPlanPreferenceAttribute_t as Attribute;

        let algorithm = match algorithm {
            Algorithm::Patient => cutensorAlgo_t::CUTENSOR_ALGO_DEFAULT_PATIENT,
            Algorithm::Ttgt => cutensorAlgo_t::CUTENSOR_ALGO_TTGT,
            Algorithm::Tgett => cutensorAlgo_t::CUTENSOR_ALGO_TGETT,
            Algorithm::Gett => cutensorAlgo_t::CUTENSOR_ALGO_GETT,
            _ => cutensorAlgo_t::CUTENSOR_ALGO_DEFAULT,
        };

        let (function, destroy) =
            ("cutensorCreatePlanPreference", Symbols::cutensorDestroyPlanPreference);
        // SAFETY: the handle is alive.
        let preference = Self::new(handle, function, destroy, |library, handle, made| unsafe {
            library.cutensorCreatePlanPreference(handle, made, algorithm, jit)
        })?;
        if candidates > 0 {
            let cached = cutensorCacheMode_t::CUTENSOR_CACHE_MODE_PEDANTIC;
            let incremental = cutensorAutotuneMode_t::CUTENSOR_AUTOTUNE_MODE_INCREMENTAL;
            let count = candidates.min(i32::MAX.unsigned_abs());
            preference.set(Attribute::CUTENSOR_PLAN_PREFERENCE_CACHE_MODE, cached.0)?;
            preference.set(Attribute::CUTENSOR_PLAN_PREFERENCE_AUTOTUNE_MODE, incremental.0)?;
            preference.set(Attribute::CUTENSOR_PLAN_PREFERENCE_INCREMENTAL_COUNT, count)?;
        }
        Ok(preference)
    }

    pub(super) fn set_kernel_rank(&self, rank: u32) -> Result<()> {
        self.set(cutensorPlanPreferenceAttribute_t::CUTENSOR_PLAN_PREFERENCE_KERNEL_RANK, rank)
    }

    /// Keeps plans made with this out of the library's cache, and the cache's out of them.
    pub(super) fn bypass_cache(&self) -> Result<()> {
        let attribute = cutensorPlanPreferenceAttribute_t::CUTENSOR_PLAN_PREFERENCE_CACHE_MODE;
        self.set(attribute, cutensorCacheMode_t::CUTENSOR_CACHE_MODE_NONE.0)
    }

    fn set(&self, attribute: cutensorPlanPreferenceAttribute_t, value: u32) -> Result<()> {
        let (size, value) = (size_of_val(&value), (&raw const value).cast());
        // SAFETY: every attribute of a preference has four bytes.
        self.handle.call("cutensorPlanPreferenceSetAttribute", |library, handle| unsafe {
            library.cutensorPlanPreferenceSetAttribute(handle, self.raw, attribute, value, size)
        })
    }
}

impl RawPlan {
    /// Plans `operation` to run in at most `workspace_limit` bytes.
    pub(super) fn create(
        operation: &Operation,
        preference: &Preference,
        workspace_limit: usize,
    ) -> Result<Self> {
        let _relaxed = crate::captures::Relaxed::enter();
        let (limit, destroy) = (workspace_limit as u64, Symbols::cutensorDestroyPlan);
        // SAFETY: both objects are alive.
        Self::new(
            &operation.handle,
            "cutensorCreatePlan",
            destroy,
            |library, handle, made| unsafe {
                library.cutensorCreatePlan(handle, made, operation.raw, preference.raw, limit)
            },
        )
    }

    pub(super) fn required_workspace(&self) -> Result<usize> {
        let mut bytes = 0u64;
        let attribute = cutensorPlanAttribute_t::CUTENSOR_PLAN_REQUIRED_WORKSPACE;
        let (value, size) = ((&raw mut bytes).cast(), size_of_val(&bytes));
        // SAFETY: the attribute is one `u64`.
        self.handle.call("cutensorPlanGetAttribute", |library, handle| unsafe {
            library.cutensorPlanGetAttribute(handle, self.raw, attribute, value, size)
        })?;
        Ok(usize::try_from(bytes).unwrap_or(usize::MAX))
    }
}
