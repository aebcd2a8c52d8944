//! Turns views into strided reads of what they view.

use cutensor::Result;

use super::sweep::Sweep;
use crate::check::tensors::Tensors;
use crate::{Access, Op, Sym, Window};

pub(super) fn views_to_strides(ops: Vec<Op>, tensors: &Tensors) -> Result<Vec<Op>> {
    let mut sweep = Sweep::new(&ops, tensors);
    // For each view, the first op that now bypasses it. That op covers the view if it is dropped.
    let mut first_bypasses = vec![None; ops.len()];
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
                first_bypasses[view_position].get_or_insert(position);
            }
        }
        op.ins.iter().for_each(|name| is_read[tensors.id(name)] = true);
        sweep.push(op);
    }

    let mut moved_covers = vec![Vec::new(); first_bypasses.len()];
    let (mut ops, mut position) = (sweep.finish(), 0);
    ops.retain_mut(|op| {
        moved_covers[position].drain(..).for_each(|covers| op.adopt(covers));
        let bypass = first_bypasses[position].filter(|_| {
            let id = tensors.id(&op.out);
            !is_read[id] && !tensors[id].is_exported()
        });
        position += 1;
        bypass
            .inspect(|&bypass| moved_covers[bypass].push(std::mem::take(&mut op.covers)))
            .is_none()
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
        own.iter().map(|bound| (bound.axis, tensors[bound.parameter].name.clone())).collect();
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
