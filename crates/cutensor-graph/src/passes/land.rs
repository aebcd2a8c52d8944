//! Copy elision: has an op write straight to the rows or window that its result was copied to.

use cutensor::{Result, UnaryOp};
use cutensor_fused::{FusedRef, Primitive};

use super::sweep::Sweep;
use crate::check::node::{EinsumClass, Node};
use crate::check::tensors::Tensors;
use crate::{Access, Op, TensorOpSpec};

pub(super) fn land_results(ops: Vec<Op>, tensors: &Tensors) -> Result<Vec<Op>> {
    let mut sweep = Sweep::new(&ops, tensors);
    for op in ops {
        let Some((position, target)) = landing_producer(&op, &sweep, tensors)? else {
            sweep.push(op);
            continue;
        };
        let can_write_early = !sweep.is_used_from(position, target);
        let mut producer = sweep.take(position);
        if can_write_early {
            sweep.put(position, redirect(producer, op));
        } else if producer.keeps.is_empty()
            && !producer.ins.iter().any(|name| name == target)
            && sweep.reads_the_same_now(position, &producer)
        {
            producer = redirect(producer, op);
            sweep.push(producer);
        } else {
            sweep.put(position, producer);
            sweep.push(op);
        }
    }
    Ok(sweep.finish())
}

/// If `copy` only moves a result that its producer could write itself: the producer's position, and
/// the tensor written.
fn landing_producer<'a>(
    copy: &'a Op,
    sweep: &Sweep<'_>,
    tensors: &Tensors,
) -> Result<Option<(usize, &'a str)>> {
    let Some(target) = copy.dst.tensor().filter(|_| is_copy(copy)) else { return Ok(None) };
    let Some((position, producer)) = sweep.private_producer(&copy.ins[0]) else { return Ok(None) };
    // The engines for matrix products take only fixed addresses.
    let can_land = producer.prim().is_some()
        && (copy.row_params().is_empty()
            || Node::new(producer, tensors)?.product != Some(EinsumClass::General));
    Ok(can_land.then_some((position, target)))
}

fn is_copy(op: &Op) -> bool {
    let identity = (Primitive::Unary(UnaryOp::Identity), vec![FusedRef::Input(0)]);
    matches!(op.prim(), Some(TensorOpSpec::Map(program)) if program.steps() == [identity])
        && op.access == [Access::Whole]
        && op.keeps.is_empty()
}

fn redirect(mut producer: Op, copy: Op) -> Op {
    producer.dst = copy.dst;
    producer.adopt(copy.covers);
    producer
}
