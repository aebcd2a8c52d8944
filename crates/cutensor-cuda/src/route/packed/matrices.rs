//! Packs a contraction's operands as batches of matrices, as in TTGT (Springer and Bientinesi, "Design
//! of a high-performance GEMM-like tensor-tensor multiplication"). An operand that is one already
//! stays where it is.

use std::cmp::Reverse;

use cutensor_core::lowering::{Slot, Step};
use cutensor_core::{DType, Mode, Result, Scalar, TensorDescriptor, UnaryOp};

use super::{ONE, Operand, Packer};
use crate::route::gemm::INTEGER_MULTIPLE;

/// The fastest kernels need each line of a matrix to start at a multiple of this.
const LINE_ALIGNMENT_BYTES: usize = 16;

// The modes of the matrices: the batch, and GEMM's M, N and K.
const BATCH: usize = 0;
const ROWS: usize = 1;
/// The output's faster side.
const COLUMNS: usize = 2;
const DEPTH: usize = 3;

/// A matrix's modes: the batch, its lines, and the position along a line.
type Shape = [usize; 3];

/// The axes of the nest that merge into each mode of the matrices, slowest first.
struct Groups {
    axes: [Vec<Mode>; 4],
    sizes: [usize; 4],
    /// The sizes that the library is given. Integers may need them rounded up.
    padded: [usize; 4],
    is_integer: bool,
}

impl Packer<'_> {
    pub(super) fn for_cublaslt(&mut self) -> Result<()> {
        let arithmetic = self.operation.arithmetic_type();
        let dtype = self.narrow_type().unwrap_or(arithmetic);
        let fastest_free = self.output.modes.iter().find(|&&mode| self.factors_along(mode) == 1);
        let has_columns =
            usize::from(fastest_free.is_some_and(|it| self.inputs[1].modes.contains(it)));
        let groups = self.groups(has_columns, dtype);
        let factors = [
            self.factor(1 - has_columns, ROWS, dtype, &groups)?,
            self.factor(has_columns, COLUMNS, dtype, &groups)?,
        ];

        let shape = [BATCH, ROWS, COLUMNS];
        let has_type =
            [arithmetic, dtype].contains(&self.output.dtype()) && self.output.dtype() != DType::I8;
        let addend = self.inputs.get(2);
        if has_type
            && self.needs_no_last_step()
            && !(groups.is_integer && addend.is_some())
            && let Some(output) = groups.in_place(&self.output, shape)
        {
            let addend = addend.and_then(|addend| groups.in_place(addend, shape));
            return self.finish(&factors, addend, output, None);
        }
        let (matrices, product) = self.matrices(shape, arithmetic, &groups)?;
        self.push(&factors, None, &matrices, vec![ONE], None)?;
        self.store(product)
    }

    fn groups(&self, has_columns: usize, dtype: DType) -> Groups {
        let mut axes: [Vec<Mode>; 4] = Default::default();
        for axis in 0..self.nest.extents().len() {
            let mode = axis as Mode;
            let group = match (axis < self.nest.kept_rank(), self.factors_along(mode)) {
                (true, 2) => BATCH,
                (true, 1) if self.inputs[has_columns].modes.contains(&mode) => COLUMNS,
                (true, 1) => ROWS,
                (false, 2) => DEPTH,
                _ => continue,
            };
            axes[group].push(mode);
        }
        // The largest tensor that has a group sets its order, as it costs the most to copy.
        for group in &mut axes {
            let tensors = self.inputs[..2].iter().chain([&self.output]);
            let owners = tensors.filter(|tensor| group.iter().all(|it| tensor.modes.contains(it)));
            if let Some(largest) = owners.max_by_key(|tensor| tensor.slot.tensor().element_count())
            {
                group.sort_by_key(|mode| Reverse(largest.modes.iter().position(|own| own == mode)));
            }
        }
        let sizes: [usize; 4] = axes.each_ref().map(|group| self.extents(group).iter().product());
        let (mut padded, is_integer) = (sizes, dtype.is_integer());
        if is_integer {
            for group in [COLUMNS, DEPTH] {
                padded[group] = sizes[group].next_multiple_of(INTEGER_MULTIPLE);
            }
        }
        Groups { axes, sizes, padded, is_integer }
    }

    /// Factor `index` as matrices of `dtype` with the side `free`, copied if need be.
    fn factor(
        &mut self,
        index: usize,
        free: usize,
        dtype: DType,
        groups: &Groups,
    ) -> Result<Operand> {
        let source = &self.inputs[index];
        if source.dtype() == dtype
            && source.unary == UnaryOp::Identity
            && self.lone_axes(index).is_empty()
            && let Some(matrices) = groups.in_place(source, [BATCH, free, DEPTH])
        {
            return Ok(matrices);
        }
        // A copy is fastest if it keeps the fastest axis, but integers must run along the sum.
        let runs_along_free = source.modes.first().is_some_and(|it| groups.axes[free].contains(it));
        let shape = match runs_along_free && !groups.is_integer {
            true => [BATCH, DEPTH, free],
            false => [BATCH, free, DEPTH],
        };
        let (matrices, packed) = self.matrices(shape, dtype, groups)?;
        self.pack_factor(index, &packed)?;
        // Zeros in one factor cancel whatever the other has there. Further columns are never read.
        let (depth, excess) = (groups.sizes[DEPTH], groups.padded[DEPTH] - groups.sizes[DEPTH]);
        if excess > 0 && free == ROWS {
            let zeros = Step::fill(matrices.slot.narrow(2, depth, excess)?, Scalar::ZERO)?;
            self.steps.push(Step { copy: Some("pads the sum with zeros"), ..zeros });
        }
        Ok(matrices)
    }

    /// A new temporary, as the matrices that the library sees and as a tensor over the nest's axes.
    fn matrices(&self, shape: Shape, dtype: DType, groups: &Groups) -> Result<(Operand, Operand)> {
        let mut stored = shape.map(|group| groups.padded[group]);
        stored[2] = stored[2].next_multiple_of(LINE_ALIGNMENT_BYTES / dtype.size());
        let whole = self.temporary(TensorDescriptor::contiguous(&stored, dtype)?);
        let corner = |sizes: [usize; 4]| -> Result<Slot> {
            whole.narrow(1, 0, sizes[shape[1]])?.narrow(2, 0, sizes[shape[2]])
        };
        let modes = groups.modes(shape);
        let split = corner(groups.sizes)?.reshape(&self.extents(&modes));
        let tensor = Operand::new(split.expect("an axis can always be split"), &modes);
        Ok((Operand::new(corner(groups.padded)?, &shape.map(|group| group as Mode)), tensor))
    }
}

impl Groups {
    fn modes(&self, shape: Shape) -> Vec<Mode> {
        shape.iter().flat_map(|&group| &self.axes[group]).copied().collect()
    }

    /// `tensor` as matrices where it lies, if the library takes it so. Unless they are integers, their
    /// lines may run along either side.
    fn in_place(&self, tensor: &Operand, shape: Shape) -> Option<Operand> {
        let axis = |mode| tensor.modes.iter().position(|&own| own == mode);
        let order = self.modes(shape).into_iter().map(axis).collect::<Option<Vec<_>>>()?;
        let sizes = shape.map(|group| self.sizes[group]);
        let slot = tensor.slot.permute(&order).ok()?.reshape(&sizes)?;
        let stride = |axis: usize, if_absent: usize| match sizes[axis] {
            1 => Some(if_absent),
            _ => usize::try_from(slot.tensor().strides()[axis]).ok(),
        };
        let batch_stride = stride(0, 0)?;
        let leading_dimension = |line: usize, along: usize| {
            stride(line, sizes[along])
                .filter(|&it| it >= sizes[along] && stride(along, 1) == Some(1))
        };
        let is_taken = if self.is_integer {
            let strides = [leading_dimension(1, 2)?, batch_stride];
            strides.iter().all(|stride| stride.is_multiple_of(INTEGER_MULTIPLE))
                && sizes == shape.map(|group| self.padded[group])
        } else {
            leading_dimension(1, 2).or(leading_dimension(2, 1)).is_some()
        };
        is_taken.then(|| Operand::new(slot, &shape.map(|group| group as Mode)))
    }
}
