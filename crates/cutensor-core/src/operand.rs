//! A tensor with labelled axes.

use crate::invalid::Invalid;
use crate::{Result, TensorDescriptor, UnaryOp};

/// The label of an axis. Axes with the same label move together. Any value will do.
pub type Mode = i32;

/// An input of an operation: a tensor, a label for each axis, and an operator applied on load.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::{DType, Mode, OperandDescriptor, TensorDescriptor, UnaryOp};
///
/// // The conjugate of a matrix's diagonal.
/// let matrix = TensorDescriptor::contiguous(&[3, 3], DType::ComplexF64)?;
/// let i = 'i' as Mode;
/// let diagonal = OperandDescriptor::new(matrix, &[i, i])?.with_unary(UnaryOp::Conjugate);
/// assert_eq!(diagonal.modes(), [i, i]);
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct OperandDescriptor {
    tensor: TensorDescriptor,
    modes: Vec<Mode>,
    unary: UnaryOp,
}

impl OperandDescriptor {
    /// Labels the axes of `tensor`. A repeated label takes the diagonal.
    ///
    /// # Errors
    /// Unless there is one mode for each axis.
    pub fn new(tensor: TensorDescriptor, modes: &[Mode]) -> Result<Self> {
        if tensor.rank() != modes.len() {
            return Err(Invalid::ModeCount {
                extents: tensor.extents().into(),
                modes: modes.into(),
            }
            .into());
        }
        Ok(Self { tensor, modes: modes.into(), unary: UnaryOp::Identity })
    }

    /// Applies `unary` to each element, after its conversion to the compute type.
    #[must_use]
    pub fn with_unary(self, unary: UnaryOp) -> Self {
        Self { unary, ..self }
    }

    /// The layout.
    pub fn tensor(&self) -> &TensorDescriptor {
        &self.tensor
    }

    /// The label of each axis.
    pub fn modes(&self) -> &[Mode] {
        &self.modes
    }

    /// The operator applied on load.
    pub fn unary(&self) -> UnaryOp {
        self.unary
    }

    /// Each axis as its mode and extent.
    pub(crate) fn labelled_extents(&self) -> impl Iterator<Item = (Mode, usize)> + '_ {
        self.modes.iter().copied().zip(self.tensor.extents().iter().copied())
    }
}
