//! The integers that a run gives, in the device's memory.

use cutensor::{DType, Device, Result, Tensor};

use crate::mistake::{Mistake, blame};
use crate::node::Node;
use crate::tensors::Role;
use crate::{Dst, Graph, Op};

pub(super) struct Parameter {
    /// The two halves of the value in the device's memory, where they are known.
    words: [Option<u32>; 2],
    pub(super) tensor: Tensor,
    /// Of the ops that land in its rows, the one that leaves it the least room.
    limit: Option<RowLimit>,
}

struct RowLimit {
    op: Op,
    count: usize,
    rows: usize,
}

impl Parameter {
    pub(super) fn check(&self, (name, value): (&str, i64)) -> Result<()> {
        let Some(&RowLimit { ref op, count, rows }) = self.limit.as_ref() else { return Ok(()) };
        if usize::try_from(value).is_ok_and(|row| row <= rows - count) {
            return Ok(());
        }
        let table = op.dst.tensor().unwrap_or_default().into();
        let range = Mistake::RowRange { count, row: value.into(), name: table, rows };
        Err(blame(op)(Mistake::ParameterRange(name.into(), Box::new(range)).into()))
    }

    pub(super) fn set(&mut self, value: i64) -> Result<()> {
        let bytes = value.to_ne_bytes();
        for (index, (known, &bytes)) in self.words.iter_mut().zip(bytes.as_chunks().0).enumerate() {
            let word = u32::from_ne_bytes(bytes);
            // Unknown until the write has been accepted.
            if known.take() != Some(word) {
                self.tensor.set_word(index, word)?;
            }
            *known = Some(word);
        }
        Ok(())
    }
}

/// For each input of the plan, its parameter if it is one.
pub(super) fn parameters(graph: &Graph, device: &Device) -> Result<Vec<Option<Parameter>>> {
    let tensors = &graph.tensors;
    let mut limits: Vec<Option<RowLimit>> = (0..tensors.len()).map(|_| None).collect();
    for op in graph.ops().iter().flat_map(Op::parts) {
        let (&[parameter], Dst::Rows { table, axis, .. }) = (op.row_params().as_slice(), &op.dst)
        else {
            continue;
        };
        let landing = Node::new(op, tensors)?.landing.expect("the op lands in rows");
        let (count, rows) = (landing.extents[*axis], graph.descriptor(table)?.extents()[*axis]);
        let limit = &mut limits[tensors.id(parameter)];
        if limit.as_ref().is_none_or(|limit| rows - count < limit.rows - limit.count) {
            *limit = Some(RowLimit { op: op.clone(), count, rows });
        }
    }
    let mut parameter = |id: usize| -> Result<Parameter> {
        let tensor = Tensor::zeros(device, &[], DType::I64)?;
        Ok(Parameter { words: [Some(0); 2], tensor, limit: limits[id].take() })
    };
    (tensors.read_only.iter())
        .map(|&id| (tensors[id].role == Role::Parameter).then(|| parameter(id)).transpose())
        .collect()
}
