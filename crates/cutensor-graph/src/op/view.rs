//! Rearrangements of a tensor.

use cutensor::{Result, TensorDescriptor};
use cutensor_core::lowering::Slot;

use crate::mistake::Mistake;

/// A rearrangement that strides can usually express, so that it costs nothing.
///
/// ```
/// use cutensor_graph::{DType, Graph, TensorDescriptor, View};
///
/// let mut graph = Graph::new();
/// graph.input("x", &TensorDescriptor::contiguous(&[10, 64], DType::F32)?)?;
/// graph.view("split", "x", View::Reshape(vec![10, 4, 16]))?;
/// graph.view("heads", "split", View::Permute(vec![1, 0, 2]))?;
/// assert_eq!(graph.descriptor("heads")?.extents(), [4, 10, 16]);
/// # Ok::<(), cutensor_graph::Error>(())
/// ```
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum View {
    /// Some positions of an axis.
    Narrow {
        /// The axis.
        axis: usize,
        /// The first position.
        start: usize,
        /// How many positions.
        length: usize,
    },
    /// Evenly spaced positions of an axis, from the first.
    Step {
        /// The axis.
        axis: usize,
        /// The distance between them.
        step: usize,
    },
    /// The positions of this axis, last first.
    Reverse(usize),
    /// These axes, in this order.
    Permute(Vec<usize>),
    /// The tensor repeated to fill these extents, as in NumPy.
    Broadcast(Vec<usize>),
    /// The same elements in the same row-major order, under these extents.
    Reshape(Vec<usize>),
    /// The first positions of an axis, as many as a parameter gives; see [`Graph::bound`](crate::Graph::bound).
    Bound {
        /// The axis.
        axis: usize,
        /// The parameter.
        parameter: String,
    },
}

impl View {
    /// The view of `slot`, unless it is a reshape that needs a copy.
    pub(crate) fn of(&self, slot: &Slot) -> Result<Option<Slot>> {
        Ok(Some(match self {
            &Self::Narrow { axis, start, length } => slot.narrow(axis, start, length)?,
            &Self::Step { axis, step } => slot.step_by(axis, step)?,
            &Self::Reverse(axis) => slot.reverse(axis)?,
            Self::Permute(axes) => slot.permute(axes)?,
            Self::Broadcast(extents) => slot.broadcast(extents)?,
            Self::Bound { .. } => slot.clone(),
            Self::Reshape(extents) => {
                let from = slot.tensor();
                let to = TensorDescriptor::contiguous(extents, from.dtype())?;
                if to.element_count() != from.element_count() {
                    let (from, to) = (from.extents().into(), extents.clone());
                    return Err(Mistake::Reshape { from, to }.into());
                }
                return Ok(slot.reshape(extents));
            }
        }))
    }
}
