//! Prologue and epilogue fusion: moves element-wise work into the GEMM that reads or feeds it.
//!
//! A factor is taken in only if storing it would cost more than making it: it is gathered, or larger
//! than what it is made from. Other work stays outside, where it is done once and leaves the product to
//! the plainest engine.

use cutensor::Result;

use super::sweep::Sweep;
use crate::check::align::align;
use crate::check::node::{EinsumClass, Node};
use crate::check::operand::distinct_bytes;
use crate::check::region::{Part, Region, writer};
use crate::check::tensors::Tensors;
use crate::{Op, Sym, TensorOpSpec, fuse};

/// The most tensors that a product reads.
const MAX_OPERANDS: usize = 16;
/// A factor is fused into its GEMM if it takes at least `EXPANDED_BYTES` to store for every
/// `SOURCE_BYTES` that it is made from.
const EXPANDED_BYTES: usize = 3;
const SOURCE_BYTES: usize = 2;

pub(super) fn fuse_products(ops: Vec<Op>, tensors: &Tensors) -> Result<Vec<Op>> {
    let mut sweep = Sweep::new(&ops, tensors);
    for mut op in ops {
        if !op.sym.combines_elements() {
            op = absorb(op, &mut sweep, tensors, &|producer, consumer| {
                takes_epilogue(producer, consumer, tensors)
            })?
            .0;
        } else if op.sym.einsum_factors().is_some() && is_one_product(&op, tensors)? {
            let mut has_grown = true;
            while has_grown {
                (op, has_grown) = absorb(op, &mut sweep, tensors, &|producer, consumer| {
                    is_factor(producer, consumer, tensors)
                })?;
            }
        }
        sweep.push(op);
    }
    Ok(sweep.finish())
}

/// Joins `op` with the last producer of its operands that is `wanted` and fits; and whether it found one.
fn absorb(
    op: Op,
    sweep: &mut Sweep<'_>,
    tensors: &Tensors,
    wanted: &dyn Fn(&Op, &Op) -> Result<bool>,
) -> Result<(Op, bool)> {
    for name in op.ins.iter().rev() {
        let Some((position, producer)) = sweep.private_producer(name) else { continue };
        let is_small = producer.parts().len() + op.parts().len() <= Op::MAX_PARTS
            && producer.ins.len() + op.ins.len() <= MAX_OPERANDS;
        let is_movable =
            producer.writes().len() == 1 && sweep.reads_the_same_now(position, producer);
        if is_small && is_movable && wanted(producer, &op)? && share_a_nest(producer, &op, tensors)?
        {
            let keeps = op.keeps.clone();
            return Ok((fuse(vec![sweep.take(position), op], keeps), true));
        }
    }
    Ok((op, false))
}

fn share_a_nest(producer: &Op, consumer: &Op, tensors: &Tensors) -> Result<bool> {
    let ops = || producer.parts().iter().chain(consumer.parts());
    let nodes = align(ops(), ops().map(|op| Node::new(op, tensors)).collect::<Result<_>>()?);
    let parts: Vec<_> = ops().zip(&nodes).map(|(op, node)| Part { op, node }).collect();
    let stored: Vec<_> = consumer.writes().into_iter().map(|name| tensors.id(name)).collect();
    Ok(Region::new(&parts, tensors, &|id| stored.contains(&id)).is_ok())
}

/// Whether an einsum needs no order of its own.
fn is_one_product(op: &Op, tensors: &Tensors) -> Result<bool> {
    let node = Node::new(op, tensors)?;
    let factors = op.ins.len() - usize::from(matches!(op.sym.einsum_factors(), Some((_, Some(_)))));
    let is_shared = |axis: &usize| {
        node.reads[..factors].iter().filter(|read| read.axes.contains(axis)).count() > 1
    };
    Ok(node.is_matrix_product()
        && node.reduced.iter().all(is_shared)
        && (factors == 2 || node.product == Some(EinsumClass::Quantised)))
}

fn is_factor(producer: &Op, product: &Op, tensors: &Tensors) -> Result<bool> {
    if producer.sym.combines_elements() {
        return Ok(false);
    }
    let nodes = Node::of_parts(producer, tensors)?;
    let parts: Vec<_> = Part::zip(producer, &nodes).collect();
    let mut read = 0;
    for (index, part) in parts.iter().enumerate() {
        let external =
            part.node.reads.iter().filter(|it| writer(&parts[..index], it.tensor).is_none());
        read = external.map(|it| distinct_bytes(&it.slot)).fold(read, usize::saturating_add);
    }
    let result = tensors[tensors.id(&producer.out)].descriptor();
    let expands =
        result.element_count() * result.dtype().size() / EXPANDED_BYTES >= read / SOURCE_BYTES;
    let gathers =
        parts.iter().any(|part| matches!(part.op.prim(), Some(TensorOpSpec::Gather { .. })));
    // A view that strides could not express is part of whatever has been taken in behind it.
    let is_view =
        product.is_fused() && parts.iter().all(|part| matches!(part.op.sym, Sym::View(_)));
    Ok(expands || gathers || is_view)
}

/// Plain products are left to libraries, which have no epilogue but α and β.
fn takes_epilogue(product: &Op, consumer: &Op, tensors: &Tensors) -> Result<bool> {
    let mut sums = product.parts().iter().filter(|part| part.sym.combines_elements());
    let (Some(sum), None) = (sums.next(), sums.next()) else { return Ok(false) };
    let node = Node::new(sum, tensors)?;
    if !(node.is_matrix_product()
        && (product.is_fused() || node.product == Some(EinsumClass::Quantised)))
    {
        return Ok(false);
    }
    let sums = tensors[tensors.id(&product.out)].descriptor().element_count();
    let is_no_larger = |node: &Node| {
        node.extents
            .iter()
            .try_fold(1usize, |all, &it| all.checked_mul(it))
            .is_some_and(|it| it <= sums)
    };
    Ok(Node::of_parts(consumer, tensors)?.iter().all(is_no_larger))
}
