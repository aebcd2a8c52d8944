//! Turns views into strided reads of what they view.

use cutensor::Result;

use super::sweep::Sweep;
use crate::tensors::Tensors;
use crate::{Access, Op, Sym, Window};

pub(super) fn views_to_strides(ops: Vec<Op>, tensors: &Tensors) -> Result<Vec<Op>> {
    let mut sweep = Sweep::new(&ops, tensors);
    // For each view, the first op that has stopped reading it.
    let mut heirs = vec![None; ops.len()];
    let mut is_read = vec![false; tensors.len()];
    for (position, mut op) in ops.into_iter().enumerate() {
        // The operands of a fused op are its parts' and stay as they are.
        let operand_count = if op.is_fused() { 0 } else { op.ins.len() };
        for operand in 0..operand_count {
            if op.access[operand] == Access::Whole
                && let Some((view_position, view)) = sweep.producer(&op.ins[operand])
                && sweep.reads_the_same_now(view_position, view)
                && let Some(access) = as_access(view, tensors)?
            {
                (op.ins[operand], op.access[operand]) = (view.ins[0].clone(), access);
                heirs[view_position].get_or_insert(position);
            }
        }
        op.ins.iter().for_each(|name| is_read[tensors.id(name)] = true);
        sweep.push(op);
    }

    let mut inheritances = vec![Vec::new(); heirs.len()];
    let (mut ops, mut position) = (sweep.finish(), 0);
    ops.retain_mut(|op| {
        inheritances[position].drain(..).for_each(|covers| op.adopt(covers));
        let heir = heirs[position].filter(|_| {
            let id = tensors.id(&op.out);
            !is_read[id] && !tensors[id].is_exported()
        });
        position += 1;
        heir.inspect(|&heir| inheritances[heir].push(std::mem::take(&mut op.covers))).is_none()
    });
    Ok(ops)
}

/// How to read the operand of `op` so as to see its result, if it is a view that strides express.
fn as_access(op: &Op, tensors: &Tensors) -> Result<Option<Access>> {
    let Sym::View(view) = &op.sym else { return Ok(None) };
    let viewed = &tensors[tensors.id(&op.ins[0])];
    if !viewed.descriptor().is_dense() {
        return Ok(None);
    }
    let own = &tensors[tensors.id(&op.out)].bounds;
    let bounds: Vec<_> =
        own.iter().map(|&(axis, parameter)| (axis, tensors[parameter].name.clone())).collect();
    Ok(view.of(&viewed.read(&op.access[0])?)?.map(|slot| {
        let tensor = slot.tensor();
        let offset = slot.byte_offset() / tensor.dtype().size() as isize;
        if offset == 0 && tensor.is_equivalent(viewed.descriptor()) && *own == viewed.bounds {
            Access::Whole
        } else {
            let (extents, strides) = (tensor.extents().into(), tensor.strides().into());
            Access::Strided(Window { offset, extents, strides, bounds })
        }
    }))
}
