//! Operations that differ from another in one respect.

use super::{Form, Operation};
use crate::sparse::BlockSparseContraction;
use crate::{
    ComputeType, DType, Error, ErrorKind, OperandDescriptor, OperationDescriptor, ReductionOp,
    Result, TensorDescriptor, UnaryOp,
};

impl OperationDescriptor {
    /// The same operation into another layout or type, such as a window of a larger tensor. A
    /// default compute type widens if the new type needs it.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{DType, OperationDescriptor, TensorDescriptor};
    ///
    /// // A product of bytes, summed in 32 bits into a column-major result.
    /// let a = TensorDescriptor::contiguous(&[4, 4], DType::I8)?;
    /// let wide = TensorDescriptor::column_major(&[4, 4], DType::I32)?;
    /// let product = OperationDescriptor::einsum("ij,jk", &[a.clone(), a])?.with_output(wide.clone())?;
    /// assert_eq!(product.output(), &wide);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As the [constructors](Self#errors), and for a block-sparse operation or the
    /// [gradient](Self::vjp) of a diagonal.
    pub fn with_output(&self, output: TensorDescriptor) -> Result<Self> {
        let compute = self.compute_type_into(output.dtype());
        match self.padding() {
            Some(padding) => padding.of(self, output, compute),
            None => {
                Self::new(self.form(), self.inputs().into(), output, self.output_modes(), compute)
            }
        }
    }

    pub(super) fn compute_type_into(&self, new: DType) -> ComputeType {
        let old = self.output().dtype();
        match self.compute_type() {
            compute if compute != ComputeType::for_dtype(old) => compute,
            // `u64` with a signed type promotes to `f64`, which would round.
            ComputeType::Integer if new.is_integer() => ComputeType::Integer,
            _ => ComputeType::for_dtype(old.promote(new)),
        }
    }

    /// The same operation with input `index` conjugated, which changes nothing if it is real. It costs no copy
    /// where the engine can conjugate.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{DType, OperationDescriptor, TensorDescriptor, UnaryOp};
    ///
    /// let state = TensorDescriptor::contiguous(&[4], DType::ComplexF64)?;
    /// let norm = OperationDescriptor::einsum("i,i", &[state.clone(), state])?.with_conjugate(0)?;
    /// assert_eq!(norm.inputs()[0].unary(), UnaryOp::Conjugate);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such input, or it has an operator other than `Conjugate`.
    pub fn with_conjugate(&self, index: usize) -> Result<Self> {
        let input = self.input(index)?;
        let unary = match input.unary() {
            UnaryOp::Identity if !input.tensor().dtype().is_complex() => return Ok(self.clone()),
            UnaryOp::Identity => UnaryOp::Conjugate,
            UnaryOp::Conjugate => UnaryOp::Identity,
            other => {
                let message = format!(
                    "input {index} has the operator {}, and can have only one",
                    other.name()
                );
                return Err(Error::new(ErrorKind::Invalid, message));
            }
        };
        let mut operation = Operation::clone(&self.0);
        operation.inputs[index] = input.clone().with_unary(unary);
        operation.blocks = operation.blocks.map(|blocks| blocks.with_unary(index, unary).into());
        Ok(Self(operation.into()))
    }

    pub(super) fn input(&self, index: usize) -> Result<&OperandDescriptor> {
        self.inputs().get(index).ok_or_else(|| {
            let count = self.inputs().len();
            let message = format!("there is no input {index}: the operation has {count} input(s)");
            Error::new(ErrorKind::Invalid, message)
        })
    }

    /// The same sum of products, reduction or permutation plus β·C, where C is a further input with
    /// the output's layout. Passing the output as C accumulates in place.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{DType, OperationDescriptor, TensorDescriptor};
    ///
    /// let matrix = TensorDescriptor::contiguous(&[2, 3], DType::F32)?;
    /// let running_sum = OperationDescriptor::einsum("ij->j", &[matrix])?.with_addend()?;
    /// assert_eq!(running_sum.inputs()[1].tensor(), running_sum.output());
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the operation is element-wise or padded, has a C already, or is the
    /// [gradient](Self::vjp) of a diagonal.
    pub fn with_addend(&self) -> Result<Self> {
        let form = match self.form() {
            Form::Permutation if self.padding().is_none() => Form::Reduction(ReductionOp::Sum),
            form if form.reduced_inputs() == Some(self.inputs().len()) => form,
            _ => {
                let message = format!("this {} cannot take a further addend", self.kind().name());
                return Err(Error::new(ErrorKind::Invalid, message));
            }
        };
        if let Some(blocks) = self.blocks().filter(|it| !it.output().has_diagonal()) {
            let (factors, output) = (blocks.factors().into(), blocks.output().clone());
            let blocks = BlockSparseContraction::derived(factors, Some(output.bare()), output);
            return Self::of_blocks(blocks.into(), self.compute_type());
        }
        let inputs = self.inputs().iter().chain([&self.0.output]).cloned().collect();
        Self::new(form, inputs, self.output().clone(), self.output_modes(), self.compute_type())
    }
}
