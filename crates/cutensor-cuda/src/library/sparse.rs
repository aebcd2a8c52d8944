//! A block-sparse contraction on cuTENSOR.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::CUstream;
use cutensor_core::launch::{Launch, Outcome, Source};
use cutensor_core::{
    Algorithm, ComputeType, DType, Error, ErrorKind, Result, Scalar, WorkspacePreference,
};
use cutensor_sys::{
    self as sys, Symbols, cutensorOperationDescriptorAttribute_t as Attribute,
    cutensorOperator_t as Operator,
};

use super::handle::Handle;
use super::objects::{Operation, Owned, Preference, RawPlan, compute_descriptor, unsupported};
use crate::Context;
use crate::calls::{is_zero, outcome};
use crate::deferred::Deferred;
use crate::route::{SparseCall, SparseTensor, over_cap, tables};

type Descriptor = Owned<sys::cutensorBlockSparseTensorDescriptor>;

pub(crate) struct SparseStep {
    objects: Deferred<Objects>,
    dtype: DType,
    workspace_bytes: usize,
    /// The blocks of A, B, C and D. The tables are reused, so that launching does not allocate.
    tables: Mutex<[Table; 4]>,
    /// Whether the library has refused to execute the plan, so that it is not asked again.
    is_refused: AtomicBool,
}

/// The plan, and then what it was made from, in the order that they are destroyed.
struct Objects {
    plan: RawPlan,
    _recipe: (Operation, Preference, [Descriptor; 3]),
}

/// Where a tensor's blocks are.
struct Table {
    offsets: Vec<usize>,
    addresses: Vec<usize>,
}

impl Table {
    fn new(tensor: &SparseTensor) -> Self {
        Self { offsets: tensor.offsets.clone(), addresses: tensor.offsets.clone() }
    }

    /// The array of pointers for a buffer at `base`.
    fn at(&mut self, base: usize) -> *const *const c_void {
        for (address, offset) in self.addresses.iter_mut().zip(&self.offsets) {
            *address = base + offset;
        }
        self.addresses.as_ptr().cast()
    }
}

impl SparseStep {
    /// Plans `call` within `cap` bytes of workspace.
    pub(crate) fn new(context: &Context, call: &SparseCall, cap: Option<usize>) -> Result<Self> {
        let handle = &context.handle()?;
        let [a, b, d] = &call.tensors;
        let describe = |tensor| describe_tensor(handle, tensor, call.dtype);
        let descriptors = [describe(a)?, describe(b)?, describe(d)?];
        let operation = describe_operation(handle, call, &descriptors)?;
        if call.asks_reproducible {
            ask_reproducible(&operation)?;
        }
        // The library ignores preferences here, and its estimate is exact.
        let jit = sys::cutensorJitMode_t::CUTENSOR_JIT_MODE_NONE;
        let preference = Preference::describe(handle, Algorithm::Default, jit, 0)?;
        let workspace_bytes =
            operation.estimate_workspace(&preference, WorkspacePreference::default())?;
        if let Some(cap) = cap.filter(|&cap| cap < workspace_bytes) {
            return Err(over_cap(workspace_bytes, cap));
        }
        let plan = RawPlan::create(&operation, &preference, workspace_bytes)?;
        let objects = Objects { plan, _recipe: (operation, preference, descriptors) };
        Ok(Self {
            objects: context.defer(objects),
            dtype: call.dtype,
            workspace_bytes,
            tables: Mutex::new([a, b, d, d].map(Table::new)),
            is_refused: AtomicBool::new(false),
        })
    }

    pub(crate) fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// # Safety
    /// The terms of [`Launch`] hold for the buffers of the planned contraction, and the context that
    /// planned it is bound.
    pub(crate) unsafe fn run(&self, launch: &Launch, stream: CUstream) -> Result<Outcome> {
        if self.is_refused.load(Ordering::Relaxed) {
            return Ok(Outcome::Declined);
        }
        let address = |input: usize| match launch.inputs[input] {
            Source::Address(address) => address,
            Source::Value(_) => unreachable!("inputs of one element are not routed here"),
        };
        let output = launch.outputs[0];
        // The library does not promise to leave C unread, so it is not told where C is.
        let (beta, addend) = match launch.scalars.get(1) {
            Some(&beta) if !is_zero(beta, self.dtype) => (beta, address(2)),
            _ => (Scalar::ZERO, output),
        };
        // CUDA hosts are little-endian, so each value is at the start of its `u128`.
        let bits = [launch.scalars[0], beta].map(|scalar| scalar.to_bits(self.dtype));
        let [alpha, beta] = bits.each_ref().map(|bits| ptr::from_ref(bits).cast::<c_void>());
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        let bases = [address(0), address(1), addend, output];
        let [a, b, c, d] = [0, 1, 2, 3].map(|tensor| tables[tensor].at(bases[tensor]));
        let size = self.workspace_bytes as u64;
        let workspace = ptr::without_provenance_mut(if size == 0 { 0 } else { launch.workspace });
        let (plan, d, stream) = (&self.objects.plan, d.cast(), stream.cast());

        // SAFETY: each table has a pointer for every planned block, and a descriptor keeps its
        // blocks within the buffer that the caller vouches for. The scalars have the tensors' type.
        let enqueued =
            plan.handle().call("cutensorBlockSparseContract", |library, handle| unsafe {
                let plan = plan.raw();
                library.cutensorBlockSparseContract(
                    handle, plan, alpha, a, b, beta, c, d, workspace, size, stream,
                )
            });
        let outcome = outcome(enqueued)?;
        self.is_refused.store(outcome == Outcome::Declined, Ordering::Relaxed);
        Ok(outcome)
    }
}

fn describe_tensor(
    handle: &Arc<Handle>,
    tensor: &SparseTensor,
    dtype: DType,
) -> Result<Descriptor> {
    let code = tables::data_type(dtype).ok_or_else(|| unsupported(format!("no {dtype}")))?;
    let function = "cutensorCreateBlockSparseTensorDescriptor";
    let destroy = Symbols::cutensorDestroyBlockSparseTensorDescriptor;
    // SAFETY: the arrays have the lengths that the counts of modes, sections and blocks imply.
    Descriptor::new(handle, function, destroy, |library, handle, made| unsafe {
        library.cutensorCreateBlockSparseTensorDescriptor(
            handle,
            made,
            tensor.modes.len() as u32,
            tensor.offsets.len() as u64,
            tensor.section_counts.as_ptr(),
            tensor.extents.as_ptr(),
            tensor.coordinates.as_ptr(),
            tensor.strides.as_ptr(),
            code,
        )
    })
}

fn describe_operation(
    handle: &Arc<Handle>,
    call: &SparseCall,
    descriptors: &[Descriptor; 3],
) -> Result<Operation> {
    let compute = compute_descriptor(handle.library(), ComputeType::for_dtype(call.dtype))?;
    let [a, b, d] = descriptors.each_ref().map(Descriptor::raw);
    let [a_modes, b_modes, d_modes] = call.tensors.each_ref().map(|tensor| tensor.modes.as_ptr());
    let plain = Operator::CUTENSOR_OP_IDENTITY;
    let (function, destroy) =
        ("cutensorCreateBlockSparseContraction", Symbols::cutensorDestroyOperationDescriptor);
    // SAFETY: the descriptors are alive, and each has as many modes as its array.
    Operation::new(handle, function, destroy, |library, handle, made| unsafe {
        library.cutensorCreateBlockSparseContraction(
            handle, made, a, a_modes, plain, b, b_modes, plain, d, d_modes, plain, d, d_modes,
            compute,
        )
    })
}

/// If the library declines, it still computes the contraction.
fn ask_reproducible(operation: &Operation) -> Result<(), Error> {
    operation
        .set(Attribute::CUTENSOR_OPERATION_DESCRIPTOR_BLOCKSPARSE_REPRODUCIBLE, &[1i32])
        .or_else(|error| if error.kind() == ErrorKind::Unsupported { Ok(()) } else { Err(error) })
}
