//! Operations from einsum equations.

mod equation;

use std::collections::BTreeMap;

use equation::{Equation, Mistake, Subscripts};

use crate::extents::Extents;
use crate::{
    BlockSparseDescriptor, BlockSparseOperand, ComputeType, DType, Error, ErrorKind, Mode,
    OperandDescriptor, OperationDescriptor, Result, TensorDescriptor,
};

impl OperationDescriptor {
    /// The operation that NumPy's `einsum` would run on tensors with these layouts.
    ///
    /// The output is row-major, of the inputs' [promoted](DType::promote) type, and is computed at
    /// that type's full precision. Any letter or generated symbol is a label. An output without the ellipsis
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
        let (terms, output_modes) = label(equation, inputs.iter().map(TensorDescriptor::extents))?;
        let operands =
            inputs.iter().zip(&terms).map(|(it, modes)| OperandDescriptor::new(it.clone(), modes));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let extents = Extents::of(&operands, &label_name)?;
        let output_extents: Vec<_> = output_modes.iter().map(|&mode| extents.get(mode)).collect();
        let dtype =
            DType::promote_all(inputs.iter().map(TensorDescriptor::dtype)).unwrap_or(DType::F32);
        let output = TensorDescriptor::contiguous(&output_extents, dtype)?;
        let compute = ComputeType::for_dtype(dtype);
        Self::sum_product_or_permutation(operands, None, output, &output_modes, compute)
    }

    /// As [`einsum`](Self::einsum), for block-sparse tensors and [dense](BlockSparseDescriptor::dense)
    /// ones. The [output](Self::output_blocks) has the blocks that are reached, packed.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{BlockSparseDescriptor, DType, OperationDescriptor};
    ///
    /// let shift = BlockSparseDescriptor::new([[2, 3, 4, 5]; 2], [[0, 1], [1, 2], [2, 3]], DType::F64)?;
    /// let cube = OperationDescriptor::block_sparse_einsum("ij,jk,kl->il", &vec![shift; 3])?;
    /// assert_eq!(cube.output_blocks().unwrap().blocks()[0].coordinates(), [0, 3]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`einsum`](Self::einsum) and [`BlockSparseDescriptor::of_sum_product`].
    pub fn block_sparse_einsum(equation: &str, inputs: &[BlockSparseDescriptor]) -> Result<Self> {
        let extents = |it: &BlockSparseDescriptor| {
            Vec::from_iter(it.sections().iter().map(|it| it.iter().sum()))
        };
        let (terms, modes) = label(equation, inputs.iter().map(extents))?;
        let factors =
            inputs.iter().zip(&terms).map(|(it, modes)| BlockSparseOperand::new(it.clone(), modes));
        let factors = factors.collect::<Result<Vec<_>>>()?;
        let output = BlockSparseDescriptor::reached_by(&factors, &modes, &label_name)?;
        let compute = ComputeType::for_dtype(output.dtype());
        Self::block_sparse_sum_product(
            factors,
            None,
            BlockSparseOperand::new(output, &modes)?,
            compute,
        )
    }
}

/// The modes of each input, given its extents, and those of the output.
fn label(
    equation: &str,
    inputs: impl ExactSizeIterator<Item = impl AsRef<[usize]>>,
) -> Result<(Vec<Vec<Mode>>, Vec<Mode>)> {
    let equation = Equation::parse(equation)?;
    let (terms, operands) = (equation.inputs.len(), inputs.len());
    if terms != operands {
        return Err(Mistake::OperandCount { terms, operands }.into());
    }
    let (mut all, mut ellipsis_rank) = (Vec::with_capacity(terms), 0);
    for (index, (term, extents)) in equation.inputs.iter().zip(inputs).enumerate() {
        let unlabelled = unlabelled_axes(index, term, extents.as_ref())?;
        ellipsis_rank = ellipsis_rank.max(unlabelled);
        all.push(modes(term, unlabelled));
    }
    Ok((all, modes(&output_term(equation)?, ellipsis_rank)))
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Self {
        Self::new(ErrorKind::Invalid, mistake)
    }
}

/// How many of `extents` the ellipsis stands for.
fn unlabelled_axes(index: usize, term: &Subscripts, extents: &[usize]) -> Result<usize, Mistake> {
    let labels = term.labels.len();
    let mistake = |amount| Mistake::LabelCount { amount, index, labels, extents: extents.into() };
    match extents.len().checked_sub(labels) {
        None => Err(mistake("many")),
        Some(1..) if term.ellipsis.is_none() => Err(mistake("few")),
        Some(unlabelled) => Ok(unlabelled),
    }
}

/// A label's mode is its code point. The ellipsis counts down from −1 at its last axis, which
/// aligns axes as broadcasting does.
fn modes(term: &Subscripts, ellipsis_rank: usize) -> Vec<Mode> {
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
fn output_term(equation: Equation) -> Result<Subscripts, Mistake> {
    let mut uses = BTreeMap::<char, usize>::new();
    for &label in equation.inputs.iter().flat_map(|term| &term.labels) {
        *uses.entry(label).or_default() += 1;
    }
    let Some(output) = equation.output else {
        uses.retain(|_, count| *count == 1);
        return Ok(Subscripts { labels: uses.into_keys().collect(), ellipsis: Some(0) });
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
