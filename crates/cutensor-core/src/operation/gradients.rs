//! The gradients of many factors at once.

use std::collections::HashSet;
use std::sync::Arc;

use super::Form;
use crate::lowering::{Lower, Lowering, Signature};
use crate::{
    Error, ErrorKind, OperationDescriptor, PlanOptions, Result, TensorDescriptor, network,
};

/// The gradients of several factors of an operation, by reverse mode. A device plans it as it does the
/// operation, with the same options. [`OperationDescriptor::gradients`] makes it.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Gradients {
    operation: OperationDescriptor,
    wanted: Arc<[usize]>,
}

impl OperationDescriptor {
    /// The gradients of these `factors`, all for about three times the cost of the operation.
    ///
    /// The plan's inputs are a cotangent, with the output's layout, and then every factor. It has an output
    /// for each of `factors`, as [`vjp`](Self::vjp) would give it. Its one scalar is α, unconjugated.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{DType, OperationDescriptor, TensorDescriptor};
    ///
    /// let matrix = TensorDescriptor::contiguous(&[4, 4], DType::F64)?;
    /// let trace = OperationDescriptor::einsum("ij,jk,ki", &vec![matrix; 3])?;
    /// trace.gradients(&[0, 2])?;
    /// assert!(trace.gradients(&[3]).unwrap_err().to_string().contains("there is no input 3"));
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`vjp`](Self::vjp), except that the other factors may have any operator.
    /// [`Invalid`](ErrorKind::Invalid) if the list is empty or names a factor twice, and
    /// [`Unsupported`](ErrorKind::Unsupported) for C and for block-sparse operations, which have only `vjp`.
    pub fn gradients(&self, factors: &[usize]) -> Result<Gradients> {
        let mut seen = HashSet::new();
        for &index in factors {
            self.check_differentiable(index)?;
            if !seen.insert(index) {
                return Err(Error::new(
                    ErrorKind::Invalid,
                    format!("the gradient of input {index} is asked for twice"),
                ));
            }
            if self.blocks().is_some() || self.addend() == Some(index) {
                let message =
                    format!("input {index} is no dense factor, so only `vjp` gives its gradient");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        }
        if factors.is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "no gradient is asked for"));
        }
        Ok(Gradients { operation: self.clone(), wanted: factors.into() })
    }
}

impl Lower for Gradients {
    fn lower(&self, options: &PlanOptions) -> Result<Lowering> {
        let Self { operation, wanted } = self;
        let factors = &operation.inputs()[..operation.form().reduced_inputs().unwrap_or(1)];
        let gradient = |&index: &usize| {
            TensorDescriptor::contiguous(
                factors[index].tensor().extents(),
                factors[index].tensor().dtype(),
            )
        };
        let mut signature = Signature {
            inputs: [operation.output()]
                .into_iter()
                .chain(factors.iter().map(|it| it.tensor()))
                .cloned()
                .collect(),
            outputs: wanted.iter().map(gradient).collect::<Result<_>>()?,
            ..Signature::default()
        };
        // Only the diagonal of a gradient's own output depends on the factors.
        let (cotangent, modes) = signature.input(0).diagonal(operation.output_modes())?;
        let (form, compute) = (
            Form::SumProduct { factors: factors.len() },
            options.compute_type().unwrap_or(operation.compute_type()),
        );
        let product = OperationDescriptor::new(
            form,
            factors.into(),
            cotangent.tensor().clone(),
            &modes,
            compute,
        )?;
        signature.scalars = vec![product.arithmetic_type()];
        let candidates = network::gradients(&product, wanted, cotangent, &signature, options)?;
        Lowering::new(signature, candidates)
    }
}
