//! A contraction as one batch of matrix products, with the fewest elements transposed for it.

use cutensor::{
    ComputeType, Mode, OperandDescriptor, OperationDescriptor, Result, TensorDescriptor,
};

/// D = A·B on packed row-major matrices. Each array is in the order A, B, D.
#[derive(Debug)]
pub struct Matrices {
    pub batch: usize,
    /// The rows and columns of D, and the length of the sum.
    pub sizes: [usize; 3],
    /// Whether it is the matrix's transpose that is stored.
    pub is_transposed: [bool; 3],
    /// The copy into the matrix's order, or for D out of it; none if the operand has that order.
    pub copies: [Option<OperationDescriptor>; 3],
}

/// The two operands that have the rows, the columns and the summed modes.
const OWNERS: [[usize; 2]; 3] = [[0, 2], [1, 2], [0, 1]];
/// The two of those groups that each matrix has.
const GROUPS: [[usize; 2]; 3] = [[0, 2], [2, 1], [0, 1]];

impl Matrices {
    /// None unless there are two inputs, and each mode is in two operands or more, at one extent.
    pub fn of(operation: &OperationDescriptor) -> Result<Option<Self>> {
        let [a, b] = operation.inputs() else { return Ok(None) };
        let d = OperandDescriptor::new(operation.output().clone(), operation.output_modes())?;
        let operands = [a, b, &d];
        let axes = |operand: &OperandDescriptor| -> Vec<(Mode, usize)> {
            let extents = operand.tensor().extents().iter().copied();
            operand.modes().iter().copied().zip(extents).collect()
        };
        let axes = operands.map(axes);
        let owners = |axis: &(Mode, usize)| axes.iter().filter(|own| own.contains(axis)).count();
        let uses = |mode| axes.iter().flatten().filter(|axis| axis.0 == mode).count();
        if axes.iter().flatten().any(|axis| owners(axis) < 2 || owners(axis) != uses(axis.0)) {
            return Ok(None);
        }
        let batch: Vec<_> = axes[2].iter().copied().filter(|axis| owners(axis) == 3).collect();

        // Each group takes the order that it has in one of its two owners.
        let arrange = |choice: usize| {
            let groups = [0, 1, 2].map(|group| {
                let [leader, other] =
                    [0, 1].map(|turn| OWNERS[group][(choice >> group ^ turn) & 1]);
                let is_member = |axis: &_| owners(axis) == 2 && axes[other].contains(axis);
                axes[leader].iter().copied().filter(is_member).collect::<Vec<_>>()
            });
            let orders = [0, 1, 2].map(|matrix| {
                let [outer, inner] = GROUPS[matrix].map(|group| &groups[group][..]);
                // The operand's fastest mode stays in the inner group.
                let is_transposed = axes[matrix].last().is_some_and(|last| outer.contains(last));
                let parts = if is_transposed {
                    [&batch[..], inner, outer]
                } else {
                    [&batch[..], outer, inner]
                };
                (is_transposed, parts.concat())
            });
            (groups.each_ref().map(|group| size(group)), orders)
        };
        let (sizes, orders) = (0..8)
            .map(arrange)
            .min_by_key(|(_, orders)| {
                let copied = orders.iter().zip(&axes).filter(|((_, order), own)| order != *own);
                copied.map(|(_, own)| size(own)).sum::<usize>()
            })
            .expect("there are eight choices");

        let copy = |matrix: usize| {
            let (order, operand) = (&orders[matrix].1, operands[matrix]);
            let (modes, extents): (Vec<_>, Vec<_>) = order.iter().copied().unzip();
            let dtype = operand.tensor().dtype();
            let staged = TensorDescriptor::contiguous(&extents, dtype)?;
            let staged = OperandDescriptor::new(staged, &modes)?;
            let (from, to) = if matrix == 2 { (&staged, operand) } else { (operand, &staged) };
            let (output, compute) = (to.tensor().clone(), ComputeType::for_dtype(dtype));
            let copy = OperationDescriptor::permutation(from.clone(), output, to.modes(), compute);
            copy.map(|copy| (*order != axes[matrix]).then_some(copy))
        };
        Ok(Some(Self {
            batch: size(&batch),
            sizes,
            is_transposed: orders.each_ref().map(|order| order.0),
            copies: [copy(0)?, copy(1)?, copy(2)?],
        }))
    }
}

fn size(axes: &[(Mode, usize)]) -> usize {
    axes.iter().map(|axis| axis.1).product()
}

#[cfg(test)]
mod tests {
    use cutensor::DType;

    use super::*;

    fn matrices(equation: &str, shapes: [&[usize]; 2]) -> Option<Matrices> {
        let inputs = shapes.map(|shape| TensorDescriptor::contiguous(shape, DType::F32).unwrap());
        Matrices::of(&OperationDescriptor::einsum(equation, &inputs).unwrap()).unwrap()
    }

    #[test]
    fn only_what_must_be_is_copied() {
        let copied = |equation, shapes| {
            matrices(equation, shapes).unwrap().copies.map(|copy| copy.is_some())
        };
        assert_eq!(copied("ca,bc->ba", [&[2, 3], &[4, 2]]), [false; 3]);
        assert_eq!(copied("zabk,zkc->zcab", [&[2, 3, 4, 5], &[2, 5, 6]]), [false; 3]);
        assert_eq!(copied("akl,lkb->ab", [&[9, 2, 3], &[3, 2, 4]]), [false, true, false]);
        assert_eq!(copied("akl,lkb->ab", [&[4, 2, 3], &[3, 2, 9]]), [true, false, false]);
        assert_eq!(copied("abk,kc->acb", [&[2, 3, 4], &[4, 5]]), [false, false, true]);
    }

    #[test]
    fn diagonals_lone_sums_and_broadcasts_are_no_matrix_products() {
        assert!(matrices("aab,bc->ac", [&[2, 2, 3], &[3, 4]]).is_none());
        assert!(matrices("abk,bc->ac", [&[2, 3, 5], &[3, 4]]).is_none());
        assert!(matrices("ab,ab->ab", [&[2, 3], &[1, 3]]).is_none());
    }
}
