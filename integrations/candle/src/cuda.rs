//! Candle's GPU buffers and stream.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::cuda::CudaDType;
use candle_core::{CudaDevice, CudaStorage, Error, Result, Storage, bail};
use cutensor::cudarc_0_19::{self, cudarc::driver::DeviceRepr};
use cutensor::{Device, Element, TensorDescriptor};

use crate::evaluate::{Operand, Operation, execute};

/// For each GPU, the device on the stream that was last used. It keeps the plans between calls.
static DEVICES: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());

pub(crate) fn run<'a, T: Element + CudaDType + DeviceRepr>(
    gpu: &CudaDevice,
    operation: &impl Operation,
    operands: &[Operand<'a>],
) -> Result<Vec<Storage>> {
    let view = |(storage, offset): Operand<'a>, layout: &TensorDescriptor| {
        let Storage::Cuda(storage) = storage else { bail!("an operand is not on a GPU") };
        cudarc_0_19::view(storage.as_cuda_slice::<T>()?, layout, offset).map_err(Error::wrap)
    };
    // SAFETY: the execution writes every element, and on failure the buffer is dropped unread.
    let unwritten = |layout: &TensorDescriptor| unsafe { gpu.alloc::<T>(layout.element_count()) };
    let plan = device(gpu)?.plan_cached(operation).map_err(Error::wrap)?;
    let mut results = plan.outputs().iter().map(unwritten).collect::<Result<Vec<_>>>()?;
    let outputs = results
        .iter_mut()
        .zip(plan.outputs())
        .map(|(it, layout)| cudarc_0_19::view_mut(it, layout, 0));
    execute(&plan, operands, view, outputs)?;
    Ok(results
        .into_iter()
        .map(|it| Storage::Cuda(CudaStorage::wrap_cuda_slice(it, gpu.clone())))
        .collect())
}

fn device(gpu: &CudaDevice) -> Result<Device> {
    let stream = gpu.cuda_stream();
    let ordinal = stream.context().ordinal();
    let mut devices = DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
    let is_on_stream =
        |device: &&Device| cudarc_0_19::stream(device).is_some_and(|own| Arc::ptr_eq(own, &stream));
    if let Some(known) = devices.get(&ordinal).filter(is_on_stream) {
        return Ok(known.clone());
    }
    // SAFETY: this is the per-thread stream by default. Our work is enqueued on it just as candle's
    // own kernels are, so whatever orders those across threads orders ours.
    let device = unsafe { cudarc_0_19::device_unchecked(&stream) }.map_err(Error::wrap)?;
    devices.insert(ordinal, device.clone());
    Ok(device)
}
