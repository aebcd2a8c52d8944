//! A job in one call.

use cutensor::{
    Device, Input, OperationDescriptor, Result, Scalar, Tensor, TensorView, TensorViewMut,
};

use crate::{Group, JobOptions};

/// Evaluates an einsum on all of `devices`. The operands are in host memory, and may be larger than the
/// devices'. So is the result.
///
/// # Errors
/// As [`Group::plan`] and [`Job::execute`](crate::Job::execute).
pub fn einsum(devices: &[Device], equation: &str, operands: &[TensorView<'_>]) -> Result<Tensor> {
    let operation = operation(equation, operands)?;
    let mut results = Group::on_devices(devices, |group, device| {
        let is_first = group.rank() == 0;
        let mut result =
            group.together(|| is_first.then(|| zeros(&Device::cpu(), &operation)).transpose())?;
        group.run(device, &operation, operands, result.as_mut().map(Tensor::view_mut))?;
        Ok(result)
    })?;
    Ok(results.swap_remove(0).expect("the first rank has the result"))
}

impl Group {
    /// Evaluates an einsum, for which every rank gives the same operands and gets the whole result.
    /// Collective.
    ///
    /// Operands in host memory stream through a GPU, and then the result is in host memory too.
    ///
    /// # Errors
    /// As [`plan`](Self::plan) and [`Job::execute`](crate::Job::execute).
    pub fn einsum(
        &self,
        device: &Device,
        equation: &str,
        operands: &[TensorView<'_>],
    ) -> Result<Tensor> {
        let (operation, mut result) = self.together(|| {
            let operation = operation(equation, operands)?;
            let home = if are_on(device, operands) { device.clone() } else { Device::cpu() };
            let result = zeros(&home, &operation)?;
            Ok((operation, result))
        })?;
        self.run(device, &operation, operands, Some(result.view_mut()))?;
        Ok(result)
    }

    fn run(
        &self,
        device: &Device,
        operation: &OperationDescriptor,
        operands: &[TensorView<'_>],
        output: Option<TensorViewMut<'_>>,
    ) -> Result<()> {
        let options = JobOptions::new().with_streaming(!are_on(device, operands));
        let inputs: Vec<_> = operands.iter().cloned().map(Input::from).collect();
        self.plan(device, operation, &options)?.execute(&inputs, output, &[Scalar::ONE]).map(drop)
    }
}

fn are_on(device: &Device, operands: &[TensorView<'_>]) -> bool {
    operands.iter().all(|operand| operand.is_on(device))
}

fn operation(equation: &str, operands: &[TensorView<'_>]) -> Result<OperationDescriptor> {
    let layouts: Vec<_> = operands.iter().map(|operand| operand.descriptor().clone()).collect();
    OperationDescriptor::einsum(equation, &layouts)
}

fn zeros(device: &Device, operation: &OperationDescriptor) -> Result<Tensor> {
    Tensor::zeros(device, operation.output().extents(), operation.output().dtype())
}
