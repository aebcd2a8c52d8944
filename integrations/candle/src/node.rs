//! The custom op that ties a result into candle's graph of gradients.
//!
//! A custom op has at most three arguments, and an einsum any number. So the result is computed first,
//! and then given to the last of a chain of nodes. The first answers for three of the operands that need
//! gradients, and each further one for the node before it and two more. Going backwards, the last node
//! computes all the gradients by one plan, and each hands over its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, ThreadId};

use candle_core::op::BackpropOp;
use candle_core::{
    CpuStorage, CudaStorage, CustomOp3, Error, Layout, Result, Shape, Storage, Tensor, bail,
};
use cutensor::OperationDescriptor;

use crate::evaluate::evaluate;

/// An operation, and the tensors that its inputs describe.
struct Call {
    operation: OperationDescriptor,
    operands: Vec<Tensor>,
    /// The operands that need gradients.
    tracked: Vec<usize>,
    /// For each thread that is on its way back through the chain, the gradients yet to be handed over.
    pending: Mutex<HashMap<ThreadId, HashMap<usize, Tensor>>>,
}

/// What an argument of a node is.
#[derive(Clone, Copy)]
enum Argument {
    Operand(usize),
    /// The node before, whose value is only a placeholder.
    Previous,
    /// The first argument again, to make up three.
    Padding,
}

struct Node {
    call: Arc<Call>,
    arguments: [Argument; 3],
    is_last: bool,
    /// The value, until candle's forward pass takes it.
    value: Mutex<Option<Storage>>,
}

/// Evaluates `operation` so that gradients flow back to `operands`.
pub(crate) fn apply(operation: OperationDescriptor, operands: Vec<Tensor>) -> Result<Tensor> {
    let value = evaluate(&operation, &operands)?.remove(0);
    attach(value, operation, operands)
}

/// Makes a tensor of `value`, which `operation` gave for `operands`.
fn attach(value: Storage, operation: OperationDescriptor, operands: Vec<Tensor>) -> Result<Tensor> {
    let is_tracked =
        |&index: &usize| operands[index].track_op() && operands[index].dtype().is_float();
    let tracked = (0..operands.len()).filter(is_tracked).collect();
    let call = Arc::new(Call { operation, operands, tracked, pending: Mutex::default() });
    let mut tracked = call
        .tracked
        .iter()
        .map(|&it| (Argument::Operand(it), call.operands[it].clone()))
        .peekable();
    let Some(mut first) = tracked.next() else {
        return Ok(Tensor::from_storage(
            value,
            call.operation.output().extents(),
            BackpropOp::none(),
            false,
        ));
    };
    loop {
        let mut next = || tracked.next().unwrap_or_else(|| (Argument::Padding, first.1.clone()));
        let (second, third) = (next(), next());
        let (arguments, is_last) = ([first.0, second.0, third.0], tracked.peek().is_none());
        let link = |value| {
            let node =
                Node { call: call.clone(), arguments, is_last, value: Mutex::new(Some(value)) };
            first.1.apply_op3(&second.1, &third.1, node)
        };
        if is_last {
            return link(value);
        }
        let zero = Tensor::zeros((), first.1.dtype(), first.1.device())?;
        first = (Argument::Previous, link(zero.storage_and_layout().0.try_clone(zero.layout())?)?);
    }
}

impl Call {
    /// The gradient of each tracked operand, for a contiguous `cotangent`. Each can be differentiated again.
    fn gradients(&self, cotangent: &Tensor) -> Result<HashMap<usize, Tensor>> {
        let inputs = [std::slice::from_ref(cotangent), &self.operands].concat();
        let values =
            evaluate(&self.operation.gradients(&self.tracked).map_err(Error::wrap)?, &inputs)?;
        let gradient = |(&index, value): (&usize, Storage)| {
            let others = [&inputs[..=index], &inputs[index + 2..]].concat();
            Ok((index, attach(value, self.operation.vjp(index).map_err(Error::wrap)?, others)?))
        };
        self.tracked.iter().zip(values).map(gradient).collect()
    }
}

impl Node {
    fn take_value(&self) -> Option<Storage> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    fn shape(&self) -> Shape {
        if self.is_last { self.call.operation.output().extents().into() } else { ().into() }
    }
}

impl CustomOp3 for Node {
    fn name(&self) -> &'static str {
        "einsum"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let Some(Storage::Cpu(value)) = self.take_value() else { bail!("no result on the CPU") };
        Ok((value, self.shape()))
    }

    fn cuda_fwd(
        &self,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        let Some(Storage::Cuda(value)) = self.take_value() else { bail!("no result on the GPU") };
        Ok((value, self.shape()))
    }

    fn bwd(
        &self,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        cotangent: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let computed =
            self.is_last.then(|| self.call.gradients(&cotangent.contiguous()?)).transpose()?;
        let (mut pending, thread) = (
            self.call.pending.lock().unwrap_or_else(PoisonError::into_inner),
            thread::current().id(),
        );
        let Some(mut gradients) = computed.or_else(|| pending.remove(&thread)) else {
            bail!("einsum's gradients were asked for before its result's")
        };
        let [first, second, third] = self.arguments.map(|argument| match argument {
            Argument::Operand(index) => Ok(gradients.remove(&index)),
            Argument::Previous => {
                Tensor::zeros((), cotangent.dtype(), cotangent.device()).map(Some)
            }
            Argument::Padding => Ok(None),
        });
        if !gradients.is_empty() {
            pending.insert(thread, gradients);
        }
        Ok((first?, second?, third?))
    }
}
