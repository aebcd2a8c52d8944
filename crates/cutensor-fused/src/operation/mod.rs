//! A graph bound to the layouts of its tensors.

mod extents;
mod lower;

use cutensor_core::extents::broadcast;

use crate::mistake::{Mistake, check_types};
use crate::{Device, Fused, Input, Result, Tensor, TensorDescriptor};

/// A [`Fused`] graph with the layout of each input and output, ready for [`Device::plan`].
///
/// Its plan takes no scalars. An input of one element may be an [`Input::Scalar`], whose value can
/// change from one execution to the next, and an input with the type and layout of an output may be
/// that [`Input::Output`].
///
/// ```
/// use cutensor_fused::{DType, Device, Fused, Input, TensorDescriptor, TensorView, TensorViewMut};
///
/// let names = ["weights", "rate", "gradient"].map(|name| (name, DType::F32));
/// let descent = Fused::parse("weights -= rate * gradient", &names)?;
/// let vector = TensorDescriptor::contiguous(&[3], DType::F32)?;
/// let number = TensorDescriptor::contiguous(&[], DType::F32)?;
/// let plan = Device::cpu().plan(&descent.bind(&[vector.clone(), number, vector.clone()])?)?;
///
/// let (mut weights, gradient) = ([1f32, 2., 3.], [4f32, 0., -4.]);
/// for rate in [0.5f32, 0.25] {
///     let gradient = TensorView::from_slice(&gradient, &vector, 0)?;
///     let inputs = [Input::Output(0), Input::Scalar(rate.into()), gradient.into()];
///     plan.execute(&inputs, &mut [TensorViewMut::from_slice(&mut weights, &vector, 0)?], &[])?;
/// }
/// assert_eq!(weights, [-2., 2., 6.]);
/// # Ok::<(), cutensor_fused::Error>(())
/// ```
///
/// Binding takes layouts and borrows nothing. Each execution borrows its tensors, so one that is
/// written cannot be lent as a view as well:
///
/// ```compile_fail,E0502
/// # use cutensor_fused::{Input, Plan, Tensor};
/// fn update(plan: &Plan, weights: &mut Tensor) {
///     plan.execute(&[Input::from(&*weights)], &mut [weights.view_mut()], &[]).unwrap();
/// }
/// ```
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct FusedOperation {
    graph: Fused,
    inputs: Vec<TensorDescriptor>,
    outputs: Vec<TensorDescriptor>,
}

impl FusedOperation {
    /// The graph.
    pub fn graph(&self) -> &Fused {
        &self.graph
    }

    /// The layout of each input.
    pub fn inputs(&self) -> &[TensorDescriptor] {
        &self.inputs
    }

    /// The layout of each output.
    pub fn outputs(&self) -> &[TensorDescriptor] {
        &self.outputs
    }
}

impl Fused {
    /// Gives the inputs their layouts. Each output is packed and row-major, with the extents that
    /// NumPy would give it: those of the inputs that it depends on, broadcast together.
    ///
    /// ```
    /// use cutensor_fused::{DType, Fused, TensorDescriptor};
    ///
    /// let graph = Fused::parse("y = a * b; z = -b", &[("a", DType::F32), ("b", DType::F32)])?;
    /// let layout = |extents: &[usize]| TensorDescriptor::contiguous(extents, DType::F32);
    /// let operation = graph.bind(&[layout(&[4, 1])?, layout(&[3])?])?;
    /// assert_eq!(operation.outputs(), [layout(&[4, 3])?, layout(&[3])?]);
    /// # Ok::<(), cutensor_fused::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid) if the inputs' count or types are not the graph's, a
    /// step's operands do not broadcast, or an output's size overflows.
    pub fn bind(&self, inputs: &[TensorDescriptor]) -> Result<FusedOperation> {
        let extents = self.checked_extents(inputs)?;
        self.bind_packed(inputs, &extents)
    }

    pub(crate) fn bind_packed(
        &self,
        inputs: &[TensorDescriptor],
        extents: &[Vec<usize>],
    ) -> Result<FusedOperation> {
        let outputs = (extents.iter().zip(self.output_types()))
            .map(|(extents, dtype)| TensorDescriptor::contiguous(extents, dtype))
            .collect::<Result<_>>()?;
        Ok(FusedOperation { graph: self.clone(), inputs: inputs.into(), outputs })
    }

    /// As [`bind`](Self::bind), with outputs of any layout. A result is broadcast to fill its output.
    ///
    /// ```
    /// use cutensor_fused::{DType, Device, Fused, TensorDescriptor, TensorView, TensorViewMut};
    ///
    /// let rows = TensorDescriptor::contiguous(&[2, 2], DType::I32)?;
    /// let columns = TensorDescriptor::column_major(&[2, 2], DType::I32)?;
    /// let graph = Fused::parse("y = 10 * x", &[("x", DType::I32)])?;
    /// let plan = Device::cpu().plan(&graph.bind_into(&[rows.clone()], &[columns.clone()])?)?;
    ///
    /// let (x, mut y) = ([1, 2, 3, 4], [0; 4]);
    /// let output = TensorViewMut::from_slice(&mut y, &columns, 0)?;
    /// plan.execute(&[TensorView::from_slice(&x, &rows, 0)?.into()], &mut [output], &[])?;
    /// assert_eq!(y, [10, 30, 20, 40]);
    /// # Ok::<(), cutensor_fused::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`bind`](Self::bind), and if the outputs' count or types are not the graph's, a result
    /// does not broadcast to its output, or an output overlaps itself.
    pub fn bind_into(
        &self,
        inputs: &[TensorDescriptor],
        outputs: &[TensorDescriptor],
    ) -> Result<FusedOperation> {
        let extents = self.checked_extents(inputs)?;
        check_types("output", self.output_types(), outputs.iter().map(TensorDescriptor::dtype))?;
        for (output, (tensor, computed)) in outputs.iter().zip(extents).enumerate() {
            let found = tensor.extents();
            if broadcast(found, &computed).is_none_or(|joined| joined != found) {
                return Err(Mistake::OutputExtents { output, found: found.into(), computed }.into());
            }
            if !tensor.has_distinct_elements() {
                return Err(Mistake::OutputOverlap { output, tensor: tensor.clone() }.into());
            }
        }
        Ok(FusedOperation { graph: self.clone(), inputs: inputs.into(), outputs: outputs.into() })
    }

    pub(crate) fn checked_extents(
        &self,
        inputs: &[TensorDescriptor],
    ) -> Result<Vec<Vec<usize>>, Mistake> {
        let types = inputs.iter().map(TensorDescriptor::dtype);
        check_types("input", self.inputs().iter().copied(), types)?;
        extents::output_extents(self, inputs)
    }

    /// Runs the graph into new tensors. The device remembers the plans of recent calls.
    ///
    /// # Errors
    /// As [`bind`](Self::bind), [`Device::plan`] and [`Plan::execute`](crate::Plan::execute), and
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the outputs cannot be allocated.
    pub fn evaluate<'a>(
        &self,
        device: &Device,
        inputs: impl IntoIterator<Item = &'a Tensor>,
    ) -> Result<Vec<Tensor>> {
        let (layouts, inputs): (Vec<_>, Vec<_>) = inputs
            .into_iter()
            .map(|input| (input.descriptor().clone(), Input::from(input)))
            .unzip();
        let key = (self.clone(), layouts);
        let plan = device.remembered_plan(&key, || device.plan(&self.bind(&key.1)?))?;
        let mut results = (plan.outputs().iter())
            .map(|output| Tensor::zeros(device, output.extents(), output.dtype()))
            .collect::<Result<Vec<_>>>()?;
        let mut outputs: Vec<_> = results.iter_mut().map(Tensor::view_mut).collect();
        plan.execute(&inputs, &mut outputs, &[])?;
        Ok(results)
    }
}
