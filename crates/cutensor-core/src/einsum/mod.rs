//! Operations from einsum equations.

mod equation;

use std::collections::BTreeMap;

use equation::{Equation, Mistake, Term};

use crate::extents::Extents;
use crate::{
    ComputeType, DType, Error, ErrorKind, Mode, OperandDescriptor, OperationDescriptor, Result,
    TensorDescriptor,
};

impl OperationDescriptor {
    /// The operation that NumPy's `einsum` would run on tensors with these layouts.
    ///
    /// The output is row-major, of the inputs' [promoted](DType::promote) type, and is computed at
    /// that type's full precision. Any Unicode letter is a label. An output without the ellipsis
    /// sums over it. The operation takes one scalar, α.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{DType, OperationDescriptor, TensorDescriptor};
    ///
    /// let stack = TensorDescriptor::contiguous(&[5, 2, 3], DType::F32)?;
    /// let vector = TensorDescriptor::contiguous(&[3], DType::F64)?;
    /// let product = OperationDescriptor::einsum("...ij,j->...i", &[stack, vector])?;
    /// assert_eq!(product.output(), &TensorDescriptor::contiguous(&[5, 2], DType::F64)?);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::Invalid`] if the equation is malformed or does not fit the tensors, or the
    /// output's rank or size, or the number of operands, is past its limit.
    pub fn einsum(equation: &str, inputs: &[TensorDescriptor]) -> Result<Self> {
        let equation = Equation::parse(equation)?;
        if equation.inputs.len() != inputs.len() {
            return Err(Mistake::OperandCount {
                terms: equation.inputs.len(),
                operands: inputs.len(),
            }
            .into());
        }
        let mut operands = Vec::with_capacity(inputs.len());
        let mut ellipsis_rank = 0;
        for (index, (term, tensor)) in equation.inputs.iter().zip(inputs).enumerate() {
            let unlabelled = unlabelled_axes(index, term, tensor)?;
            ellipsis_rank = ellipsis_rank.max(unlabelled);
            operands.push(OperandDescriptor::new(tensor.clone(), &modes(term, unlabelled))?);
        }
        let output_modes = modes(&output_term(equation)?, ellipsis_rank);
        let extents = Extents::of(&operands, &label_name)?;
        let output_extents: Vec<_> = output_modes.iter().map(|&mode| extents.get(mode)).collect();
        let dtype =
            DType::promote_all(inputs.iter().map(TensorDescriptor::dtype)).unwrap_or(DType::F32);
        let output = TensorDescriptor::contiguous(&output_extents, dtype)?;
        let compute = ComputeType::for_dtype(dtype);
        match operands.as_slice() {
            [only] if only.modes().iter().all(|mode| output_modes.contains(mode)) => {
                Self::permutation(only.clone(), output, &output_modes, compute)
            }
            _ => Self::sum_product(operands, None, output, &output_modes, compute),
        }
    }
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Self {
        Self::new(ErrorKind::Invalid, mistake)
    }
}

/// How many axes of `tensor` the ellipsis stands for.
fn unlabelled_axes(index: usize, term: &Term, tensor: &TensorDescriptor) -> Result<usize, Mistake> {
    let labels = term.labels.len();
    let mistake =
        |amount| Mistake::LabelCount { amount, index, labels, extents: tensor.extents().into() };
    match tensor.rank().checked_sub(labels) {
        None => Err(mistake("many")),
        Some(1..) if term.ellipsis.is_none() => Err(mistake("few")),
        Some(unlabelled) => Ok(unlabelled),
    }
}

/// A label's mode is its code point. The ellipsis counts down from −1 at its last axis, which
/// aligns axes as broadcasting does.
fn modes(term: &Term, ellipsis_rank: usize) -> Vec<Mode> {
    let mut modes: Vec<Mode> = term.labels.iter().map(|&label| label as Mode).collect();
    if let Some(position) = term.ellipsis {
        modes.splice(position..position, -(ellipsis_rank as Mode)..0);
    }
    modes
}

fn label_name(mode: Mode) -> String {
    match u32::try_from(mode).ok().and_then(char::from_u32) {
        Some(label) => format!("label '{label}'"),
        None => format!("axis {mode} of the ellipsis"),
    }
}

/// The written output, checked; or the ellipsis and then the labels used once, sorted.
fn output_term(equation: Equation) -> Result<Term, Mistake> {
    let mut uses = BTreeMap::<char, usize>::new();
    for &label in equation.inputs.iter().flat_map(|term| &term.labels) {
        *uses.entry(label).or_default() += 1;
    }
    let Some(output) = equation.output else {
        uses.retain(|_, count| *count == 1);
        return Ok(Term { labels: uses.into_keys().collect(), ellipsis: Some(0) });
    };
    for (position, &label) in output.labels.iter().enumerate() {
        if uses.remove(&label).is_none() {
            let is_repeated = output.labels[..position].contains(&label);
            return Err(if is_repeated {
                Mistake::RepeatedOutput { label }
            } else {
                Mistake::UnknownOutput { label }
            });
        }
    }
    Ok(output)
}
