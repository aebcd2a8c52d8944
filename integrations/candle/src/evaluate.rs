//! Runs an operation on the storage of candle's tensors.

use std::collections::HashMap;
use std::hash::Hash;
use std::ptr;

use candle_core::{DType, Device, Error, Result, Storage, Tensor, bail};
use cutensor::{Input, Lower, Plan, TensorDescriptor, TensorView, TensorViewMut, bf16, f16};

/// Evaluates `$body` with `$element` as the Rust type of a candle type that cutensor has too.
macro_rules! with_element {
    ($dtype:expr, $element:ident => $body:expr) => {
        with_element!($dtype, $element => $body;
            U8 u8, U32 u32, I16 i16, I32 i32, I64 i64, BF16 bf16, F16 f16, F32 f32, F64 f64)
    };
    ($dtype:expr, $element:ident => $body:expr; $($variant:ident $rust:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $element = $rust;
                $body
            })*
            other => Err(Error::UnsupportedDTypeForOp(other, "einsum")),
        }
    };
}

/// A tensor's memory, and the position in it of the element at index zero.
pub(crate) type Operand<'a> = (&'a Storage, usize);

/// The type, extents and strides of `tensor`.
pub(crate) fn describe(tensor: &Tensor) -> Result<TensorDescriptor> {
    let dtype = with_element!(tensor.dtype(), T => Ok(<T as cutensor::Element>::DTYPE))?;
    let strides: Vec<isize> = tensor.stride().iter().map(|&stride| stride as isize).collect();
    TensorDescriptor::strided(tensor.dims(), &strides, dtype).map_err(Error::wrap)
}

/// What a device can keep the plan of.
pub(crate) trait Operation: Lower + Clone + Eq + Hash + Send + 'static {}

impl<T: Lower + Clone + Eq + Hash + Send + 'static> Operation for T {}

/// The outputs of `operation`, whose inputs describe `tensors`.
pub(crate) fn evaluate(operation: &impl Operation, tensors: &[Tensor]) -> Result<Vec<Storage>> {
    let Some(first) = tensors.first() else { bail!("einsum needs at least one operand") };
    for tensor in tensors {
        if tensor.dtype() != first.dtype() {
            let (lhs, rhs) = (first.dtype(), tensor.dtype());
            return Err(Error::DTypeMismatchBinaryOp { lhs, rhs, op: "einsum" });
        }
        if !tensor.device().same_device(first.device()) {
            let (lhs, rhs) = (first.device().location(), tensor.device().location());
            return Err(Error::DeviceMismatchBinaryOp { lhs, rhs, op: "einsum" });
        }
    }
    // Operands may share storage, and locking it twice would deadlock with a writer in between.
    let identity = |tensor: &Tensor| ptr::from_ref::<Storage>(&tensor.storage_and_layout().0);
    let identities: Vec<_> = tensors.iter().map(identity).collect();
    let mut locks = HashMap::new();
    for (identity, tensor) in identities.iter().zip(tensors) {
        locks.entry(identity).or_insert_with(|| tensor.storage_and_layout().0);
    }
    let operands: Vec<Operand> = (identities.iter().zip(tensors))
        .map(|(identity, tensor)| (&*locks[identity], tensor.layout().start_offset()))
        .collect();
    match first.device() {
        Device::Cpu => {
            with_element!(first.dtype(), T => crate::cpu::run::<T>(operation, &operands))
        }
        #[cfg(feature = "cuda")]
        Device::Cuda(gpu) => {
            with_element!(first.dtype(), T => crate::cuda::run::<T>(gpu, operation, &operands))
        }
        other => bail!("this build of einsum cannot run on {:?}", other.location()),
    }
}

/// Runs `plan`, with `view` to borrow each operand in the layout of its input.
pub(crate) fn execute<'a, 'b>(
    plan: &Plan,
    operands: &[Operand<'a>],
    view: impl Fn(Operand<'a>, &TensorDescriptor) -> Result<TensorView<'a>>,
    outputs: impl Iterator<Item = cutensor::Result<TensorViewMut<'b>>>,
) -> Result<()> {
    let inputs = (operands.iter().zip(plan.inputs()))
        .map(|(&operand, layout)| view(operand, layout).map(Input::from))
        .collect::<Result<Vec<_>>>()?;
    let outputs = outputs.collect::<cutensor::Result<Vec<_>>>().map_err(Error::wrap)?;
    plan.run_into(inputs, outputs).map_err(Error::wrap)
}
