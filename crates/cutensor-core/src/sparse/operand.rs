//! A block-sparse tensor in an operation.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::BlockSparseDescriptor;
use super::keys::Keys;
use super::mistake::Mistake;
use crate::{Mode, OperationDescriptor, Result, Scalar, TensorDescriptor, UnaryOp};

/// A tensor of a block-sparse operation, with a label for each axis, an operator, and perhaps a
/// coefficient for each block.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::{BlockSparseDescriptor, BlockSparseOperand, DType, UnaryOp};
///
/// let ket = BlockSparseDescriptor::new([[2, 3]], [[1]], DType::ComplexF64)?;
/// let bra = BlockSparseOperand::new(ket, &[0])?.with_unary(UnaryOp::Conjugate);
/// assert_eq!(bra.tensor().blocks()[0].tensor().extents(), [3]);
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct BlockSparseOperand {
    tensor: BlockSparseDescriptor,
    modes: Vec<Mode>,
    unary: UnaryOp,
    coefficients: Option<Arc<[Coefficient]>>,
}

/// A number that is equal to itself, even if it is NaN.
#[derive(Clone, Copy, Debug)]
struct Coefficient(Scalar);

impl PartialEq for Coefficient {
    fn eq(&self, other: &Self) -> bool {
        self.0.key() == other.0.key()
    }
}

impl Eq for Coefficient {}

impl Hash for Coefficient {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key().hash(state);
    }
}

impl BlockSparseOperand {
    /// Labels the axes of `tensor`. A repeated label takes the diagonal.
    ///
    /// # Errors
    /// Unless there is one mode for each axis.
    pub fn new(tensor: BlockSparseDescriptor, modes: &[Mode]) -> Result<Self> {
        if tensor.rank() != modes.len() {
            return Err(Mistake::ModeCount { rank: tensor.rank(), modes: modes.into() }.into());
        }
        Ok(Self::plain(tensor, modes))
    }

    /// There is one mode for each axis.
    pub(super) fn plain(tensor: BlockSparseDescriptor, modes: &[Mode]) -> Self {
        Self { tensor, modes: modes.into(), unary: UnaryOp::Identity, coefficients: None }
    }

    /// Multiplies each block, after the operator, by a number of its own: a fermion's sign, say. They
    /// are in the order of the [blocks](BlockSparseDescriptor::blocks), and are part of the plan. An
    /// output's multiply the sum of products, and not C.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{BlockSparseDescriptor, BlockSparseOperand, DType};
    ///
    /// // Exchanging two axes negates the blocks that are odd along both.
    /// let tensor = BlockSparseDescriptor::new([[2, 3], [2, 3]], [[0, 0], [1, 1]], DType::F64)?;
    /// let signs = tensor.blocks().iter().map(|block| if block.coordinates() == [1, 1] { -1 } else { 1 });
    /// let swapped = BlockSparseOperand::new(tensor.clone(), &[1, 0])?.with_coefficients(signs)?;
    /// assert_eq!(swapped.coefficient(1), (-1).into());
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// Unless there is one for each block. An operation refuses one that its arithmetic cannot hold.
    pub fn with_coefficients(
        self,
        coefficients: impl IntoIterator<Item = impl Into<Scalar>>,
    ) -> Result<Self> {
        let all: Arc<[_]> = coefficients.into_iter().map(|it| Coefficient(it.into())).collect();
        let (expected, found) = (self.tensor.block_count(), all.len());
        if expected != found {
            return Err(Mistake::CoefficientCount { expected, found }.into());
        }
        let is_needed = all.iter().any(|it| it.0.to_integer() != Some(1));
        Ok(Self { coefficients: is_needed.then_some(all), ..self })
    }

    /// The number that multiplies the block at this position in the list; one if none was given.
    #[inline]
    pub fn coefficient(&self, block: usize) -> Scalar {
        self.coefficients.as_ref().and_then(|all| all.get(block)).map_or(Scalar::ONE, |it| it.0)
    }

    /// Whether any coefficient is other than one.
    #[doc(hidden)]
    pub fn has_coefficients(&self) -> bool {
        self.coefficients.is_some()
    }

    /// Applies `unary` to each element. A contraction accepts `Identity` and `Conjugate`.
    #[must_use]
    pub fn with_unary(self, unary: UnaryOp) -> Self {
        Self { unary, ..self }
    }

    /// The layout.
    pub fn tensor(&self) -> &BlockSparseDescriptor {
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

    /// The same tensor and modes, with no operator and no coefficients.
    pub(crate) fn bare(&self) -> Self {
        Self::plain(self.tensor.clone(), &self.modes)
    }

    pub(crate) fn with_conjugate_coefficients(self) -> Self {
        let conjugate = |it: &Coefficient| Coefficient(it.0.to_complex().conj().into());
        Self {
            coefficients: self.coefficients.map(|all| all.iter().map(conjugate).collect()),
            ..self
        }
    }

    /// The same blocks, packed; or a dense tensor in row-major order.
    pub(crate) fn repacked(&self) -> Result<Self> {
        let (buffer, dtype) = (self.tensor.buffer(), self.tensor.dtype());
        let tensor = match self.tensor.is_dense() {
            true => BlockSparseDescriptor::dense(&TensorDescriptor::contiguous(
                buffer.extents(),
                dtype,
            )?),
            false => self.tensor.repacked(dtype)?,
        };
        Ok(Self { tensor, ..self.clone() })
    }

    /// A dense tensor, cut into `sections`. Only the blocks that some block of a partner multiplies are
    /// listed, by the partner that rules out the most.
    pub(super) fn cut(&self, sections: Vec<Vec<usize>>, partners: &[&Self]) -> Result<Self> {
        let count = |(axes, keys): &(Vec<usize>, Keys)| {
            let free = (0..sections.len()).filter(|axis| !axes.contains(axis));
            free.map(|axis| sections[axis].len()).fold(keys.len(), usize::saturating_mul)
        };
        let mut any = Keys::with_capacity(0, 1);
        any.insert([].into_iter());
        let projections = partners
            .iter()
            .filter(|it| !it.tensor.is_dense())
            .map(|it| it.projection_on(&self.modes));
        let projection =
            projections.fold((vec![], any), |best, it| std::cmp::min_by_key(best, it, count));
        let (count, (axes, keys)) = (count(&projection), projection);
        if count > OperationDescriptor::MAX_BLOCK_PRODUCTS {
            return Err(
                Mistake::TooManyPieces { extents: self.tensor.buffer().extents().into() }.into()
            );
        }
        let (mut coordinates, mut place) =
            (Keys::with_capacity(sections.len(), count), vec![0; sections.len()]);
        for mut rest in 0..count {
            for axis in (0..sections.len()).rev().filter(|axis| !axes.contains(axis)) {
                (rest, place[axis]) = (rest / sections[axis].len(), rest % sections[axis].len());
            }
            axes.iter().zip(keys.row(rest)).for_each(|(&axis, &section)| place[axis] = section);
            coordinates.insert(place.iter().copied());
        }
        let coefficients = self.coefficients.as_ref().map(|only| only.repeat(count).into());
        Ok(Self { tensor: self.tensor.cut(sections, coordinates)?, coefficients, ..self.clone() })
    }

    /// The projection of the blocks onto the modes shared with `modes`: where those are in `modes`, and
    /// the distinct coordinates along them.
    fn projection_on(&self, modes: &[Mode]) -> (Vec<usize>, Keys) {
        let own = |(axis, mode): (usize, &Mode)| {
            Some((axis, self.modes.iter().position(|it| it == mode)?))
        };
        let (axes, own): (Vec<_>, Vec<_>) = modes.iter().enumerate().filter_map(own).unzip();
        let mut keys = Keys::with_capacity(axes.len(), 0);
        for place in self.tensor.occupied().map(|block| self.tensor.coordinates(block)) {
            keys.insert(own.iter().map(|&axis| place[axis]));
        }
        (axes, keys)
    }

    /// Without the blocks that meet none of `other`: a semi-join.
    pub(super) fn meeting(&self, other: &Self) -> Result<Self> {
        let (axes, keys) = other.projection_on(&self.modes);
        let meets = |&block: &usize| {
            keys.find(axes.iter().map(|&it| self.tensor.coordinates(block)[it])).is_some()
        };
        let blocks: Vec<_> = self.tensor.occupied().filter(meets).collect();
        if blocks.len() == self.tensor.occupied().count() {
            return Ok(self.clone());
        }
        let coefficients =
            self.coefficients.as_ref().map(|all| blocks.iter().map(|&it| all[it]).collect());
        Ok(Self { tensor: self.tensor.restricted(&blocks)?, coefficients, ..self.clone() })
    }

    pub(crate) fn has_diagonal(&self) -> bool {
        (1..self.modes.len()).any(|axis| self.modes[..axis].contains(&self.modes[axis]))
    }

    /// The same operand with one axis for each mode.
    pub(super) fn diagonal(&self) -> Result<Self> {
        if !self.has_diagonal() {
            return Ok(self.clone());
        }
        let first = |mode: &Mode| self.modes.iter().take_while(|other| *other != mode).count();
        let firsts: Vec<_> = self.modes.iter().map(first).collect();
        let (tensor, blocks) = self.tensor.diagonal(&firsts)?;
        let modes =
            (0..firsts.len()).filter(|&it| firsts[it] == it).map(|it| self.modes[it]).collect();
        let coefficients =
            self.coefficients.as_ref().map(|all| blocks.iter().map(|&it| all[it]).collect());
        Ok(Self { tensor, modes, coefficients, unary: self.unary })
    }
}
