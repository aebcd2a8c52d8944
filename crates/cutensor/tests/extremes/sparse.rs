//! Block-sparse tensors.

use cutensor::{
    BlockSparseDescriptor, BlockSparseOperand, ComputeType, DType, Device, ErrorKind, Mode,
    OperationDescriptor, Result, UnaryOp,
};
use fastrand::Rng;

use crate::generate::{self, edge, layout, one_in, pick};
use crate::{fuzz, plan_everywhere};

fn operand(
    rng: &mut Rng,
    sections: &[Vec<usize>],
    modes: &[Mode],
    dtype: DType,
) -> Result<BlockSparseOperand> {
    let sections: Vec<_> = modes.iter().map(|&mode| &sections[mode as usize]).collect();
    let mut blocks: Vec<Vec<usize>> = (0..rng.usize(..7))
        .map(|_| sections.iter().map(|extents| rng.usize(..extents.len().max(1))).collect())
        .collect();
    blocks.sort();
    blocks.dedup();
    if one_in(rng, 30) {
        blocks.push((0..rng.usize(..4)).map(|_| generate::size(rng)).collect());
    }
    let mut tensor = BlockSparseDescriptor::new(sections, blocks, dtype)?;
    if one_in(rng, 3) {
        let (mut layouts, mut end) = (Vec::new(), 0usize);
        for block in tensor.blocks() {
            let moved = layout(rng, block.tensor().extents(), dtype, true)?;
            let next = end.saturating_add(moved.span().start.unsigned_abs());
            let offset =
                if block.is_empty() || one_in(rng, 8) { generate::size(rng) } else { next };
            end = end.saturating_add(moved.span().len());
            layouts.push((offset, moved.strides().to_vec()));
        }
        tensor = tensor.with_layouts(layouts)?;
    }
    let unary = if one_in(rng, 8) { UnaryOp::Conjugate } else { UnaryOp::Identity };
    Ok(BlockSparseOperand::new(tensor, modes)?.with_unary(unary))
}

#[test]
fn contractions() {
    let equations: [[&[Mode]; 3]; 6] = [
        [&[0, 1], &[1, 2], &[0, 2]],
        [&[0, 1, 3], &[3, 2, 1], &[2, 3, 0]],
        [&[0, 0], &[0, 1], &[1]],
        [&[0], &[1], &[1, 0]],
        [&[0, 1], &[0], &[]],
        [&[], &[], &[]],
    ];
    fuzz(500, |rng| {
        let (bits, dtype) = (pick(rng, &[2, 12, 22, 33, 64]), generate::dtype(rng));
        let extent = |rng: &mut Rng| match rng.u8(..40) {
            0 => usize::MAX,
            1..20 => edge(rng, bits),
            _ => rng.usize(..4),
        };
        let sections: Vec<Vec<usize>> =
            (0..4).map(|_| (0..rng.usize(1..4)).map(|_| extent(rng)).collect()).collect();
        let [left, right, modes] = pick(rng, &equations);
        let (a, b) =
            (operand(rng, &sections, left, dtype)?, operand(rng, &sections, right, dtype)?);
        let output = match rng.bool() {
            true => BlockSparseDescriptor::of_product(&a, &b, modes)?,
            false => operand(rng, &sections, modes, dtype)?.tensor().clone(),
        };
        let c = match rng.u8(..3) {
            0 => None,
            1 => Some(BlockSparseOperand::new(output.clone(), modes)?),
            _ => Some(operand(rng, &sections, modes, dtype)?),
        };
        let compute = ComputeType::for_dtype(dtype);
        let operation =
            OperationDescriptor::block_sparse_contraction(a, b, c, output, modes, compute)?;
        plan_everywhere(&operation, &generate::options(rng, 2))
    });
}

#[test]
fn counts_past_the_limits_are_refused() {
    let no_blocks: [[usize; 0]; 0] = [];
    let empty = |sections: Vec<Vec<usize>>| {
        BlockSparseDescriptor::new(sections, no_blocks, DType::F64).map(drop)
    };
    assert!(empty(vec![vec![1]; 256]).is_ok());

    // Every block of one factor meets every block of the other.
    let vector = BlockSparseDescriptor::new([[1; 2001]], (0..2001).map(|at| [at]), DType::F64);
    let [a, b] =
        [0, 1].map(|mode| BlockSparseOperand::new(vector.clone().unwrap(), &[mode]).unwrap());
    let outer = BlockSparseDescriptor::of_product(&a, &b, &[0, 1]).map(drop);
    let scalar = BlockSparseDescriptor::new(no_blocks, [[]], DType::F64).unwrap();
    let sum =
        OperationDescriptor::block_sparse_contraction(a, b, None, scalar, &[], ComputeType::F64);
    for (refusal, expected) in [
        (empty(vec![vec![1]; 257]), "rank 257 is above the limit of 256"),
        (empty(vec![vec![1], vec![1 << 62; 2]]), "the sections of axis 1 add up to"),
        (outer, "more than 4000000 products"),
        (Device::cpu().plan(&sum.unwrap()).map(drop), "more than 4000000 products"),
    ] {
        let error = refusal.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(expected),
            "{error}"
        );
    }
}
