//! A contraction through `cutensor-sys` alone, as a peer that has none of our checks.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use cutensor::cudarc_0_19::cudarc::driver::{CudaSlice, DevicePtr};
use cutensor::{DType, OperationDescriptor};
use cutensor_sys::{self as sys, Cutensor, MissingSymbol, cutensorStatus_t};

use super::real::Real;
use crate::Gpu;

/// What every allocation of the driver has.
const ALIGNMENT: u32 = 256;

/// A default cuTENSOR plan with its workspace. An object that is not made yet is null.
pub struct RawContraction<'a, T> {
    gpu: &'a Gpu,
    library: &'static Cutensor,
    handle: sys::cutensorHandle_t,
    tensors: [sys::cutensorTensorDescriptor_t; 3],
    operation: sys::cutensorOperationDescriptor_t,
    preference: sys::cutensorPlanPreference_t,
    plan: sys::cutensorPlan_t,
    workspace: Option<CudaSlice<u8>>,
    element: PhantomData<T>,
}

impl<'a, T: Real> RawContraction<'a, T> {
    /// `contraction` has two inputs, and each of its modes is in two operands or more.
    pub fn new(
        gpu: &'a Gpu,
        library: &'static Cutensor,
        contraction: &OperationDescriptor,
    ) -> Result<Self> {
        gpu.stream.context().bind_to_thread()?;
        let [a, b] = [0, 1].map(|input| &contraction.inputs()[input]);
        let compute = match T::DTYPE {
            DType::F64 => library.CUTENSOR_COMPUTE_DESC_64F()?,
            _ => library.CUTENSOR_COMPUTE_DESC_32F()?,
        };
        let mut raw = Self {
            gpu,
            library,
            handle: null_mut(),
            tensors: [null_mut(); 3],
            operation: null_mut(),
            preference: null_mut(),
            plan: null_mut(),
            workspace: None,
            element: PhantomData,
        };
        let same = sys::cutensorOperator_t::CUTENSOR_OP_IDENTITY;
        let (modes, mut bytes) = (contraction.output_modes().as_ptr(), 0);
        // SAFETY: each call gets live objects, arrays as long as its tensors' ranks, and a place
        // for its result.
        #[rustfmt::skip]
        unsafe {
            succeed(library.cutensorCreate(&raw mut raw.handle))?;
            let tensors = [a.tensor(), b.tensor(), contraction.output()];
            for (made, tensor) in raw.tensors.iter_mut().zip(tensors) {
                let extents: Vec<_> = tensor.extents().iter().map(|&size| size as i64).collect();
                let strides: Vec<_> = tensor.strides().iter().map(|&step| step as i64).collect();
                succeed(library.cutensorCreateTensorDescriptor(
                    raw.handle, made, tensor.rank() as u32, extents.as_ptr(), strides.as_ptr(),
                    T::CODE, ALIGNMENT,
                ))?;
            }
            succeed(library.cutensorCreateContraction(
                raw.handle, &raw mut raw.operation,
                raw.tensors[0], a.modes().as_ptr(), same, raw.tensors[1], b.modes().as_ptr(), same,
                raw.tensors[2], modes, same, raw.tensors[2], modes, compute,
            ))?;
            succeed(library.cutensorCreatePlanPreference(
                raw.handle, &raw mut raw.preference,
                sys::cutensorAlgo_t::CUTENSOR_ALGO_DEFAULT,
                sys::cutensorJitMode_t::CUTENSOR_JIT_MODE_NONE,
            ))?;
            succeed(library.cutensorEstimateWorkspaceSize(
                raw.handle, raw.operation, raw.preference,
                sys::cutensorWorksizePreference_t::CUTENSOR_WORKSPACE_DEFAULT, &raw mut bytes,
            ))?;
            succeed(library.cutensorCreatePlan(
                raw.handle, &raw mut raw.plan, raw.operation, raw.preference, bytes,
            ))?;
        };
        raw.workspace = (bytes > 0).then(|| gpu.stream.alloc_zeros(bytes as usize)).transpose()?;
        Ok(raw)
    }

    /// Enqueues D = A·B.
    ///
    /// # Safety
    /// The addresses are distinct whole allocations that hold the planned A, B and D.
    pub unsafe fn run(&self, addresses: [u64; 3]) -> Result<()> {
        let ([one, zero], stream) = (T::one_and_zero(), &self.gpu.stream);
        let [a, b, d] = addresses.map(|address| address as *mut c_void);
        let (workspace, bytes) = (self.workspace.as_ref())
            .map_or((0, 0), |workspace| (workspace.device_ptr(stream).0, workspace.len() as u64));
        // SAFETY: the caller vouches for the tensors, and the workspace is the plan's own.
        #[rustfmt::skip]
        let status = unsafe {
            self.library.cutensorContract(
                self.handle, self.plan, one, a, b, zero, d, d,
                workspace as *mut c_void, bytes, stream.cu_stream().cast(),
            )
        };
        succeed(status)
    }
}

impl<T> Drop for RawContraction<'_, T> {
    fn drop(&mut self) {
        let library = self.library;
        // If the wait fails, a launch may still need the objects.
        if self.gpu.stream.synchronize().is_err() {
            return;
        }
        // SAFETY: no launch is in flight, and each object is destroyed once, before its source.
        unsafe {
            destroy(self.plan, |plan| library.cutensorDestroyPlan(plan));
            destroy(self.preference, |made| library.cutensorDestroyPlanPreference(made));
            destroy(self.operation, |made| library.cutensorDestroyOperationDescriptor(made));
            for tensor in self.tensors {
                destroy(tensor, |tensor| library.cutensorDestroyTensorDescriptor(tensor));
            }
            destroy(self.handle, |handle| library.cutensorDestroy(handle));
        }
    }
}

type Status = Result<cutensorStatus_t, MissingSymbol>;

fn destroy<Object>(object: *mut Object, call: impl FnOnce(*mut Object) -> Status) {
    if !object.is_null() {
        let _ = call(object);
    }
}

fn succeed(status: Status) -> Result<()> {
    let status = status?;
    ensure!(status == cutensorStatus_t::CUTENSOR_STATUS_SUCCESS, "cuTENSOR answered {status:?}");
    Ok(())
}
