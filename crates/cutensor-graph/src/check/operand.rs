//! A tensor as an op reads or writes it.

use cutensor::DType;
use cutensor_core::lowering::Slot;
use cutensor_core::overlap::may_overlap;

use super::space::Axis;
use super::tensors::TensorId;

#[derive(Clone)]
pub(crate) struct Operand {
    pub(crate) tensor: TensorId,
    pub(crate) slot: Slot,
    /// What walks each axis of the slot; if it has `rows`, each but the first.
    pub(crate) axes: Vec<Axis>,
    pub(crate) rows: Option<RowChoice>,
}

/// What chooses a position on an operand's first axis.
#[derive(Clone, Copy)]
pub(crate) enum RowChoice {
    /// The second operand of a gather or a scatter.
    Gathered,
    Parameter(TensorId),
}

impl Operand {
    pub(crate) fn new(
        tensor: TensorId,
        slot: &Slot,
        axes: &[Axis],
        rows: Option<RowChoice>,
    ) -> Self {
        let (rows_extent, walked) = slot.tensor().extents().split_at(usize::from(rows.is_some()));
        let long = axes.iter().zip(walked).filter(|&(_, &extent)| extent != 1);
        let (axes, extents): (Vec<Axis>, Vec<usize>) = long.unzip();
        let slot = match extents.len() == walked.len() {
            true => slot.clone(),
            false => (slot.reshape(&[rows_extent, &extents].concat()))
                .expect("strides can always drop an axis of extent 1"),
        };
        Self { tensor, slot, axes, rows }
    }

    pub(crate) fn dtype(&self) -> DType {
        self.slot.tensor().dtype()
    }
}

/// Whether two slots may share an element.
pub(crate) fn overlap(first: &Slot, second: &Slot) -> bool {
    let address = |slot: &Slot| slot.byte_offset() as i128;
    first.buffer() == second.buffer()
        && may_overlap(first.tensor(), address(first), second.tensor(), address(second))
}

/// The bytes that reading all of `slot` brings from memory. A broadcast repeats them at no cost.
pub(crate) fn distinct_bytes(slot: &Slot) -> usize {
    let tensor = slot.tensor();
    tensor.element_count().min(tensor.span().len()) * tensor.dtype().size()
}
