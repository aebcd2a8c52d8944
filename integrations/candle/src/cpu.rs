//! Candle's host storage.

use std::sync::LazyLock;

use candle_core::{Error, Result, Storage, WithDType, bail};
use cutensor::{Device, Element, TensorDescriptor, TensorView, TensorViewMut};

use crate::evaluate::{Operand, Operation, execute};

/// It keeps the plans and the scratch memory between calls.
static DEVICE: LazyLock<Device> = LazyLock::new(Device::cpu);

pub(crate) fn run<'a, T: Element + WithDType>(
    operation: &impl Operation,
    operands: &[Operand<'a>],
) -> Result<Vec<Storage>> {
    let view = |(storage, offset): Operand<'a>, layout: &TensorDescriptor| {
        let Storage::Cpu(storage) = storage else { bail!("an operand is not on the CPU") };
        TensorView::from_slice(storage.as_slice::<T>()?, layout, offset).map_err(Error::wrap)
    };
    let zeros = |layout: &TensorDescriptor| {
        let mut result = Vec::new();
        result.try_reserve_exact(layout.element_count()).map_err(Error::wrap)?;
        result.resize(layout.element_count(), T::from_f64(0.0));
        Ok(result)
    };
    let plan = DEVICE.plan_cached(operation).map_err(Error::wrap)?;
    let mut results = plan.outputs().iter().map(zeros).collect::<Result<Vec<_>>>()?;
    let outputs = results
        .iter_mut()
        .zip(plan.outputs())
        .map(|(it, layout)| TensorViewMut::from_slice(it, layout, 0));
    execute(&plan, operands, view, outputs)?;
    Ok(results.into_iter().map(|it| Storage::Cpu(T::to_cpu_storage_owned(it))).collect())
}
