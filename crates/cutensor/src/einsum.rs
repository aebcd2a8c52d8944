//! Einsum in one call.

use crate::mistake::Mistake;
use crate::{
    DType, Device, Input, OperationDescriptor, Result, Scalar, Tensor, TensorDescriptor,
    TensorView, TensorViewMut,
};

/// Evaluates a NumPy einsum equation into a new tensor, on the device of the first operand.
///
/// The device [keeps](Device::plan_cached) the plans of recent calls. For views and conjugates there
/// is [`Device::einsum`], and for an output of your own [`Device::einsum_into`]. [`OperationDescriptor::einsum`] describes
/// the syntax.
///
/// ```
/// use cutensor::{Device, Tensor, einsum};
///
/// let matrix = Tensor::from_slice(&Device::auto(), &[2, 2], &[1i32, 2, 3, 4])?;
/// assert_eq!(einsum("ii", [&matrix])?.to_vec::<i32>()?, [5]);
///
/// let error = einsum("ijk", [&matrix]).unwrap_err();
/// assert!(error.to_string().starts_with("too many labels for input 0"));
/// # Ok::<(), cutensor::Error>(())
/// ```
///
/// # Errors
/// If the equation is malformed or does not fit the operands, they are on different devices, or
/// planning or allocation fails.
pub fn einsum<'a>(
    equation: &str,
    operands: impl IntoIterator<Item = &'a Tensor>,
) -> Result<Tensor> {
    evaluate(equation, operands.into_iter().collect(), None)
}

/// As [`einsum`], with a result of type `dtype`. The arithmetic is at least that wide, so bytes can be
/// summed into `i32` and halves into `f32`. A GPU does both on tensor cores.
///
/// ```
/// use cutensor::{DType, Device, Tensor, einsum_as};
///
/// let bytes = Tensor::from_slice(&Device::auto(), &[2], &[100i8, -100])?;
/// assert_eq!(einsum_as("i,i", [&bytes, &bytes], DType::I32)?.to_vec::<i32>()?, [20_000]);
/// # Ok::<(), cutensor::Error>(())
/// ```
///
/// # Errors
/// As [`einsum`], and if an operand is complex and `dtype` is not.
pub fn einsum_as<'a>(
    equation: &str,
    operands: impl IntoIterator<Item = &'a Tensor>,
    dtype: DType,
) -> Result<Tensor> {
    evaluate(equation, operands.into_iter().collect(), Some(dtype))
}

fn evaluate(equation: &str, operands: Vec<&Tensor>, dtype: Option<DType>) -> Result<Tensor> {
    operands.first().ok_or(Mistake::NoOperands)?.device().evaluate(equation, operands, dtype)
}

/// An operand of an einsum: a view, perhaps conjugated. Views and `&Tensor` convert to it, and their
/// `conj` makes a conjugated one.
#[derive(Clone, Debug)]
pub struct Factor<'a> {
    view: TensorView<'a>,
    is_conjugated: bool,
}

impl<'a> From<TensorView<'a>> for Factor<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Self { view, is_conjugated: false }
    }
}

impl<'a> From<&'a Tensor> for Factor<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view().into()
    }
}

impl<'a> TensorView<'a> {
    /// The conjugate, as an operand of [`Device::einsum`]. Nothing is copied.
    pub fn conj(self) -> Factor<'a> {
        Factor { view: self, is_conjugated: true }
    }
}

/// The operation of an einsum, and its inputs.
pub(crate) fn describe<'a>(
    equation: &str,
    operands: impl IntoIterator<Item = impl Into<Factor<'a>>>,
) -> Result<(OperationDescriptor, Vec<Input<'a>>)> {
    let factors: Vec<Factor> = operands.into_iter().map(Into::into).collect();
    let descriptors: Vec<_> =
        factors.iter().map(|factor| factor.view.descriptor().clone()).collect();
    let mut operation = OperationDescriptor::einsum(equation, &descriptors)?;
    for index in (0..factors.len()).filter(|&index| factors[index].is_conjugated) {
        operation = operation.with_conjugate(index)?;
    }
    Ok((operation, factors.into_iter().map(|factor| factor.view.into()).collect()))
}

impl Tensor {
    /// The conjugate, as an operand of [`Device::einsum`]. Nothing is copied.
    pub fn conj(&self) -> Factor<'_> {
        self.view().conj()
    }

    /// This tensor plus α times an einsum, added in place. Calls chain, as the terms of a sum do.
    ///
    /// ```
    /// use cutensor::{Device, Tensor, einsum};
    ///
    /// // A·A − 2·Aᵀ
    /// let a = Tensor::from_slice(&Device::auto(), &[2, 2], &[1f64, 2., 3., 4.])?;
    /// let sum = einsum("ij,jk->ik", [&a, &a])?.plus(-2, "ki->ik", [&a])?;
    /// assert_eq!(sum.to_vec::<f64>()?, [5., 4., 11., 14.]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Device::einsum_into`].
    pub fn plus<'a>(
        mut self,
        alpha: impl Into<Scalar>,
        equation: &str,
        operands: impl IntoIterator<Item = impl Into<Factor<'a>>>,
    ) -> Result<Self> {
        self.device().clone().update(
            describe(equation, operands)?,
            self.view_mut(),
            [alpha.into(), Scalar::ONE],
        )?;
        Ok(self)
    }

    /// A copy with elements of another type, on the same device.
    ///
    /// ```
    /// use cutensor::{DType, Device, Tensor};
    ///
    /// let x = Tensor::from_slice(&Device::auto(), &[2], &[1.5f64, -2.])?;
    /// assert_eq!(x.cast(DType::F32)?.to_vec::<f32>()?, [1.5, -2.]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the tensor is complex and `dtype` is not, or planning or allocation fails.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        einsum_as("...", [self], dtype)
    }
}

impl Device {
    /// As [`einsum`], for views and conjugates in this device's memory.
    ///
    /// ```
    /// use cutensor::{Complex, Device, Tensor};
    ///
    /// let device = Device::auto();
    /// let states = Tensor::from_slice(&device, &[2, 2], &[[1f64, 0.], [0., 1.], [0., 3.], [4., 0.]])?;
    /// let last = states.view().select(0, 1)?;
    /// let norm = device.einsum("i,i", [last.clone().conj(), last.into()])?;
    /// assert_eq!(norm.to_vec::<Complex<f64>>()?, [Complex::new(25., 0.)]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`einsum`].
    pub fn einsum<'a>(
        &self,
        equation: &str,
        operands: impl IntoIterator<Item = impl Into<Factor<'a>>>,
    ) -> Result<Tensor> {
        self.evaluate(equation, operands, None)
    }

    fn evaluate<'a>(
        &self,
        equation: &str,
        operands: impl IntoIterator<Item = impl Into<Factor<'a>>>,
        dtype: Option<DType>,
    ) -> Result<Tensor> {
        let (mut operation, inputs) = describe(equation, operands)?;
        if let Some(dtype) = dtype {
            let output = TensorDescriptor::contiguous(operation.output().extents(), dtype)?;
            operation = operation.with_output(output)?;
        }
        let plan = self.plan_cached(&operation)?;
        let mut output = Tensor::for_overwriting(self, operation.output())?;
        plan.execute(&inputs, &mut [output.view_mut()], &[Scalar::ONE])?;
        Ok(output)
    }

    /// Sets `output` to α times an einsum of `operands`, plus β times its old value, which a β of 0
    /// leaves unread. Plans are kept as for [`einsum`].
    ///
    /// ```
    /// use cutensor::{Device, Tensor};
    ///
    /// let device = Device::auto();
    /// let x = Tensor::from_slice(&device, &[2], &[1f64, 2.])?;
    /// let mut y = Tensor::from_slice(&device, &[2], &[10f64, 20.])?;
    /// device.einsum_into("i->i", [x.view()], y.view_mut(), 3, 1)?;
    /// assert_eq!(y.to_vec::<f64>()?, [13., 26.]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`einsum`], and if the output does not have the result's extents.
    pub fn einsum_into<'a>(
        &self,
        equation: &str,
        operands: impl IntoIterator<Item = TensorView<'a>>,
        output: TensorViewMut<'_>,
        alpha: impl Into<Scalar>,
        beta: impl Into<Scalar>,
    ) -> Result<()> {
        self.update(describe(equation, operands)?, output, [alpha.into(), beta.into()])
    }

    fn update(
        &self,
        (operation, mut inputs): (OperationDescriptor, Vec<Input<'_>>),
        output: TensorViewMut<'_>,
        scalars: [Scalar; 2],
    ) -> Result<()> {
        let mut operation = operation.with_output(output.descriptor().clone())?;
        if scalars[1].to_integer() != Some(0) {
            operation = operation.with_addend()?;
            inputs.push(Input::Output(0));
        }
        let scalars = &scalars[..operation.scalar_count()];
        self.plan_cached(&operation)?.execute(&inputs, &mut [output], scalars)
    }
}
