//! Gradients as operations.

use std::sync::Arc;

use super::{Form, Operation};
use crate::extents::{Extents, numbered};
use crate::lowering::{Buffer, Slot};
use crate::{
    DType, Error, ErrorKind, Mode, OperandDescriptor, OperationDescriptor, ReductionOp, Result,
    TensorDescriptor, UnaryOp,
};

/// Why no operation is the gradient.
#[derive(Debug, thiserror::Error)]
enum NotDifferentiable {
    #[error("the operation is not a sum of products, a sum or a permutation")]
    Form,
    #[error("the output is padded; permute the cotangent's interior instead")]
    Padded,
    #[error("{place} is {dtype}, which has no derivative")]
    Discrete { place: &'static str, dtype: DType },
    #[error("its operator {} is not linear", .0.name())]
    Nonlinear(UnaryOp),
    #[error(
        "it is {0} and the arithmetic is complex; give it a complex type, and keep the gradient's real part"
    )]
    RealInComplex(DType),
    #[error("input {input} would need both {} and a conjugate", unary.name())]
    TwoOperators { input: usize, unary: UnaryOp },
}

impl NotDifferentiable {
    fn refusal(self, index: usize) -> Error {
        let message = format!("no operation gives the gradient of input {index}: {self}");
        Error::new(ErrorKind::Unsupported, message)
    }
}

impl OperationDescriptor {
    /// The operation that takes a cotangent of the output to the gradient of input `index`.
    ///
    /// Its inputs are the cotangent, with the output's layout, and then the other factors in their
    /// order; the gradient of C takes the cotangent alone. It conjugates the factors itself. Its
    /// output is row-major with the input's extents and type, and is wholly written: broadcast modes
    /// are summed, and what lies off a diagonal is zero. There, its output modes repeat.
    /// A block-sparse input's gradient has that input's blocks, packed.
    ///
    /// Its one scalar is the conjugate of α, or of β for C; but α or β itself if the input has the
    /// operator `Conjugate`. For complex values the gradient of a real loss L is ∂L/∂re + i·∂L/∂im,
    /// as in PyTorch.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{DType, OperationDescriptor, TensorDescriptor};
    ///
    /// let a = TensorDescriptor::contiguous(&[2, 2, 3], DType::F64)?;
    /// let b = TensorDescriptor::contiguous(&[3, 4], DType::F64)?;
    /// let product = OperationDescriptor::einsum("iij,jk->ik", &[a.clone(), b.clone()])?;
    /// let gradient = product.vjp(0)?;
    /// assert_eq!(gradient.inputs()[0].tensor(), product.output());
    /// assert_eq!(gradient.inputs()[1].tensor(), &b);
    /// assert_eq!(gradient.output(), &a);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid) if there is no such input.
    /// [`Unsupported`](ErrorKind::Unsupported) for element-wise and padded operations, reductions other than
    /// sums, integers, an input whose operator is not linear, a real input of complex arithmetic, and
    /// a complex factor whose operator cannot be conjugated.
    pub fn vjp(&self, index: usize) -> Result<Self> {
        let (input, adjoint) = (self.input(index)?, self.check_differentiable(index)?);
        let factors = self.gradient_factors(index, adjoint).map_err(|it| it.refusal(index))?;
        if let Some(blocks) = self.blocks() {
            let unaries: Vec<_> = factors.iter().map(OperandDescriptor::unary).collect();
            return self.block_sparse_vjp(blocks, index, &unaries);
        }
        let modes = gradient_modes(input, &factors)?;
        let gradient =
            TensorDescriptor::contiguous(input.tensor().extents(), input.tensor().dtype())?;
        let form = match factors.as_slice() {
            [only] if only.modes().iter().all(|mode| modes.contains(mode)) => Form::Permutation,
            [_] => Form::Reduction(ReductionOp::Sum),
            _ => Form::SumProduct { factors: factors.len() },
        };
        let (diagonal, distinct) =
            Slot::whole(Buffer::Output(0), gradient.clone()).diagonal(&modes)?;
        let checked =
            Self::new(form, factors, diagonal.tensor().clone(), &distinct, self.compute_type())?;
        let output = OperandDescriptor::new(gradient, &modes)?;
        Ok(Self(Arc::new(Operation { output, ..Arc::unwrap_or_clone(checked.0) })))
    }

    /// The operator that takes a cotangent to the gradient of input `index`.
    pub(super) fn check_differentiable(&self, index: usize) -> Result<UnaryOp> {
        self.input(index)?;
        self.adjoint(index).map_err(|it| it.refusal(index))
    }

    fn adjoint(&self, index: usize) -> Result<UnaryOp, NotDifferentiable> {
        match self.form() {
            _ if self.padding().is_some() => return Err(NotDifferentiable::Padded),
            Form::SumProduct { .. } | Form::BlockSparse { .. } => {}
            Form::Reduction(ReductionOp::Sum) | Form::Permutation => {}
            Form::Reduction(_) | Form::Binary(_) | Form::Trinary(..) => {
                return Err(NotDifferentiable::Form);
            }
        }
        let (input, is_complex) = (&self.inputs()[index], self.arithmetic_type().is_complex());
        let dtype = input.tensor().dtype();
        for (place, dtype) in [("it", dtype), ("the output", self.output().dtype())] {
            if !(dtype.is_float() || dtype.is_complex()) {
                return Err(NotDifferentiable::Discrete { place, dtype });
            }
        }
        if is_complex && !dtype.is_complex() {
            return Err(NotDifferentiable::RealInComplex(dtype));
        }
        // A linear operator is its own adjoint. Conjugation also undoes that of the other factors.
        match input.unary() {
            UnaryOp::Conjugate if !is_complex => Ok(UnaryOp::Identity),
            unary @ (UnaryOp::Identity | UnaryOp::Negate | UnaryOp::Conjugate) => Ok(unary),
            unary => Err(NotDifferentiable::Nonlinear(unary)),
        }
    }

    /// The cotangent and the other factors, each with the operator that the gradient applies.
    fn gradient_factors(
        &self,
        index: usize,
        adjoint: UnaryOp,
    ) -> Result<Vec<OperandDescriptor>, NotDifferentiable> {
        let (factors, is_complex) =
            (self.form().reduced_inputs().unwrap_or(1), self.arithmetic_type().is_complex());
        let mut operands = vec![self.0.output.clone().with_unary(adjoint)];
        let others = (0..factors).filter(|&other| other != index && index < factors);
        for other in others {
            let factor = self.inputs()[other].clone();
            let is_real = !factor.tensor().dtype().is_complex();
            let unary = match factor.unary() {
                unary if !is_complex || adjoint == UnaryOp::Conjugate => unary,
                unary @ (UnaryOp::Identity | UnaryOp::Negate) if is_real => unary,
                unary @ (UnaryOp::Abs | UnaryOp::Real | UnaryOp::Imag) => unary,
                UnaryOp::Identity => UnaryOp::Conjugate,
                UnaryOp::Conjugate => UnaryOp::Identity,
                unary => return Err(NotDifferentiable::TwoOperators { input: other, unary }),
            };
            operands.push(factor.with_unary(unary));
        }
        Ok(operands)
    }
}

/// The input's modes. An axis of extent 1 that was broadcast gets a new one, so the old is summed.
fn gradient_modes(input: &OperandDescriptor, factors: &[OperandDescriptor]) -> Result<Vec<Mode>> {
    let extents = Extents::of(factors.iter().chain([input]), &numbered)?;
    let mut unused = (0..).filter(|&mode| !extents.contains(mode));
    let mode =
        |(mode, extent)| if extent == extents.get(mode) { Some(mode) } else { unused.next() };
    Ok(input.labelled_extents().filter_map(mode).collect())
}
