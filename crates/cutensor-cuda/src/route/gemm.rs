//! Expresses work as one call to cuBLASLt, or says why it is not one.
//!
//! The call is D = α·op(A)·op(B) + β·C on column-major matrices, for each member of a batch.

use cutensor_core::nest::{Access, Nest};
use cutensor_core::operation::Form;
use cutensor_core::work::Work;
use cutensor_core::{ComputeType, DType, OperationDescriptor, UnaryOp};

use super::direct::effective_unary;
use super::{Basis, Refusal, tables};
use crate::{Capabilities, Target};

/// With `i8`, the rows, the depth, every stride and every address are multiples of this.
pub(crate) const INTEGER_MULTIPLE: usize = 4;

/// No sum of this many products of `i8` overflows `i32`, where tensor cores saturate and we wrap.
const MAX_INTEGER_DEPTH: usize = i32::MAX as usize / (128 * 128);

/// A side shorter than this leaves most of a tile empty.
const THIN_SIDE: usize = 32;

/// A batch of matrix products that obeys the library's rules. C is laid out as D.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gemm {
    /// A and B.
    pub factors: [Factor; 2],
    pub d: Matrix,
    pub depth: usize,
    pub batch: usize,
    pub compute: ComputeType,
    /// The type of the sums, and of α and β.
    pub arithmetic: DType,
    /// The algorithm's place in the heuristic's ranking.
    pub rank: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Factor {
    /// Which input of the work it is.
    pub input: usize,
    /// As it is stored.
    pub matrix: Matrix,
    pub transform: Transform,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Transform {
    None,
    Transpose,
    ConjugateTranspose,
}

/// A column-major matrix. Distances count elements.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Matrix {
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
    pub leading_dimension: usize,
    pub batch_stride: usize,
}

/// The axis of the nest that plays each part. With none, the part has an extent of 1.
#[derive(Clone, Copy)]
struct Roles {
    /// The input that is A.
    first: usize,
    rows: Option<usize>,
    columns: Option<usize>,
    depth: Option<usize>,
    batch: Option<usize>,
}

/// The type of both factors, if it is narrower than the arithmetic and cuBLASLt multiplies it as it is.
pub(super) fn narrow_type(operation: &OperationDescriptor) -> Option<DType> {
    let [a, b] = [0, 1].map(|input| &operation.inputs()[input]);
    let dtype = a.tensor().dtype();
    let is_listed = matches!(
        (dtype, operation.arithmetic_type()),
        (DType::F16 | DType::BF16, DType::F32) | (DType::I8, DType::I32)
    );
    let is_plain = [a, b].iter().all(|factor| effective_unary(factor) == UnaryOp::Identity);
    (is_listed && is_plain && b.tensor().dtype() == dtype).then_some(dtype)
}

/// The narrow type to which copies may bring both factors: their own, or `BF16` where the caller allows
/// that and one of them is no wider. Weights then stay where they are, and activations are rounded.
pub(super) fn packed_type(operation: &OperationDescriptor) -> Option<DType> {
    let factors = &operation.inputs()[..2];
    let may_round = (operation.compute_type(), operation.arithmetic_type())
        == (ComputeType::BF16, DType::F32)
        && factors.iter().any(|factor| factor.tensor().dtype().size() <= DType::BF16.size());
    narrow_type(operation).or(may_round.then_some(DType::BF16))
}

impl Gemm {
    pub(crate) fn new(
        work: &Work,
        target: &Target,
        rank: u32,
        basis: Basis,
    ) -> Result<Self, Refusal> {
        let nest = work.nest();
        let operation = (work.descriptor())
            .filter(|operation| operation.form() == Form::SumProduct { factors: 2 })
            .ok_or("it runs only products of two factors")?;
        if nest.is_empty_reduction() {
            return Err("it takes no extent of 0".into());
        }
        let compute = compute_type(operation, target)?;
        check_operands(operation, nest)?;
        let arithmetic = operation.arithmetic_type();
        let gemms = Roles::all(nest).filter_map(|roles| {
            let factors = [roles.factor(operation, nest, 0)?, roles.factor(operation, nest, 1)?];
            let d = roles.matrix(nest, &nest.outputs()[0], [roles.rows, roles.columns])?;
            let [depth, batch] = [roles.depth, roles.batch].map(|axis| extent(nest, axis));
            let gemm = Self { factors, d, depth, batch, compute, arithmetic, rank };
            gemm.has_legal_sizes().then_some(gemm)
        });
        let gemm = gemms.max_by_key(|gemm| (gemm.d.rows * gemm.d.columns, gemm.d.rows));
        match gemm {
            None if compute == ComputeType::Integer => Err(format!(
                "for i8 it needs matrices that run along the sum, with sizes and strides that are \
                 multiples of {INTEGER_MULTIPLE}"
            )),
            None => {
                Err("the tensors are not one batch of matrices, each with a stride of 1".into())
            }
            Some(gemm) => match gemm.why_slow().filter(|_| basis == Basis::Estimate) {
                Some(why) => Err(why.into()),
                None => Ok(gemm),
            },
        }
    }

    /// Why the call is expected to be slow, if it is.
    fn why_slow(&self) -> Option<&'static str> {
        // A factor that is broadcast along the batch is read again for each GEMM. That is cheap only if
        // the other factor is wide enough for each element to be used many times.
        let is_reread = |factor: &Factor, side| {
            self.batch > 1 && factor.matrix.batch_stride == 0 && side < THIN_SIDE
        };
        let [a, b] = &self.factors;
        if self.d.rows * self.d.columns == 1 {
            Some("it is slow on dot products")
        } else if is_reread(a, self.d.columns) || is_reread(b, self.d.rows) {
            Some("the strides would make a batch of thin products of one large one")
        } else {
            None
        }
    }

    fn has_legal_sizes(&self) -> bool {
        let matrices = [self.factors[0].matrix, self.factors[1].matrix, self.d];
        let sizes = matrices.iter().flat_map(|it| [it.rows, it.columns, it.leading_dimension]);
        let strides = matrices.iter().flat_map(|it| [it.leading_dimension, it.batch_stride]);
        // Releases have differed in which of these may pass 32 bits.
        sizes.chain([self.batch]).all(|size| i32::try_from(size).is_ok())
            && (self.compute != ComputeType::Integer
                || (strides.chain([self.d.rows, self.depth]))
                    .all(|size| size.is_multiple_of(INTEGER_MULTIPLE)))
    }
}

/// The compute type asked for, or else the IEEE type that it stands in for, which is more precise.
fn compute_type(operation: &OperationDescriptor, target: &Target) -> Result<ComputeType, Refusal> {
    let [a, b] = [0, 1].map(|input| operation.inputs()[input].tensor().dtype());
    let (output, arithmetic) = (operation.output().dtype(), operation.arithmetic_type());
    let is_listed = match narrow_type(operation) {
        Some(narrow) => output == arithmetic || narrow.is_half() && output == narrow,
        None => [a, b, output] == [arithmetic; 3] && !arithmetic.is_integer() && a != DType::Bool,
    };
    if !is_listed {
        return Err(format!("it cannot take {a} and {b} to {output} in {arithmetic}"));
    }
    let has = |capability| target.capabilities().contains(capability);
    if target.architecture() < Target::OLDEST_ARCHITECTURE
        || a == DType::BF16 && !has(Capabilities::BF16)
    {
        return Err(format!("it has no {a} on sm_{}", target.architecture()));
    }
    Ok(match operation.compute_type() {
        asked @ (ComputeType::TF32 | ComputeType::F16 | ComputeType::BF16)
            if a.real() == DType::F32 && has(tables::requirement(asked)) =>
        {
            asked
        }
        _ => ComputeType::for_dtype(arithmetic),
    })
}

fn check_operands(operation: &OperationDescriptor, nest: &Nest) -> Result<(), Refusal> {
    let is_integer = operation.compute_type() == ComputeType::Integer;
    if let Some(addend) = operation.addend() {
        let (c, d) = (&nest.inputs()[addend], &nest.outputs()[0]);
        if is_integer {
            return Err("adding C to integers may saturate".into());
        } else if effective_unary(&operation.inputs()[addend]) != UnaryOp::Identity {
            return Err("it cannot apply an operator to C".into());
        } else if c.dtype() != d.dtype() || c.strides != d.strides {
            return Err("C lacks the output's type and strides".into());
        }
    }
    if is_integer && nest.reduced_size() > MAX_INTEGER_DEPTH {
        return Err(format!("a sum of more than {MAX_INTEGER_DEPTH} integers may saturate"));
    }
    let unaries = operation.inputs()[..2].iter().map(effective_unary);
    match unaries.into_iter().find(|unary| !matches!(unary, UnaryOp::Identity | UnaryOp::Conjugate))
    {
        Some(unary) => Err(format!("it cannot apply {} to a factor", unary.name())),
        None => Ok(()),
    }
}

fn extent(nest: &Nest, axis: Option<usize>) -> usize {
    axis.map_or(1, |axis| nest.extents()[axis])
}

impl Roles {
    /// Each way to share out the axes. A factor may be repeated along the batch, so an axis that only
    /// the other walks can play that part too.
    fn all(nest: &Nest) -> impl Iterator<Item = Self> {
        let (kept, rank) = (nest.kept_rank(), nest.extents().len());
        let depth = (kept < rank).then_some(kept);
        // There are three parts for kept axes, and one for a summed axis.
        let fits = kept <= 3 && rank <= kept + 1;
        let sides = move |other: usize| {
            let free = (0..kept).filter(move |&axis| nest.inputs()[other].strides[axis] == 0);
            free.map(Some).chain([None])
        };
        [0, 1].into_iter().filter(move |_| fits).flat_map(move |first| {
            let pairs =
                sides(1 - first).flat_map(move |rows| sides(first).map(move |it| (rows, it)));
            pairs.filter_map(move |(rows, columns)| {
                let mut rest = (0..kept).filter(|&axis| ![rows, columns].contains(&Some(axis)));
                let roles = Self { first, rows, columns, depth, batch: rest.next() };
                (rest.next().is_none() && (rows.is_none() || rows != columns)).then_some(roles)
            })
        })
    }

    /// A, for a `position` of 0, or B.
    fn factor(
        self,
        operation: &OperationDescriptor,
        nest: &Nest,
        position: usize,
    ) -> Option<Factor> {
        let input = position ^ self.first;
        let [rows, columns] = [[self.rows, self.depth], [self.depth, self.columns]][position];
        let transforms: &[Transform] = match effective_unary(&operation.inputs()[input]) {
            UnaryOp::Conjugate => &[Transform::ConjugateTranspose],
            // Both factors must run along the sum.
            _ if operation.compute_type() == ComputeType::Integer => {
                &[Transform::Transpose, Transform::None][position..=position]
            }
            _ => &[Transform::None, Transform::Transpose],
        };
        transforms.iter().find_map(|&transform| {
            let axes = if transform == Transform::None { [rows, columns] } else { [columns, rows] };
            Some(Factor {
                input,
                matrix: self.matrix(nest, &nest.inputs()[input], axes)?,
                transform,
            })
        })
    }

    /// `access` as column-major matrices with these axes, if it is that.
    fn matrix(self, nest: &Nest, access: &Access, axes: [Option<usize>; 2]) -> Option<Matrix> {
        let [rows, columns] = axes.map(|axis| extent(nest, axis));
        let stride = |axis: Option<usize>, if_absent: usize| {
            axis.map_or(Some(if_absent), |axis| usize::try_from(access.strides[axis]).ok())
        };
        let (leading_dimension, batch_stride) = (stride(axes[1], rows)?, stride(self.batch, 0)?);
        (stride(axes[0], 1)? == 1 && leading_dimension >= rows).then_some(Matrix {
            dtype: access.dtype(),
            rows,
            columns,
            leading_dimension,
            batch_stride,
        })
    }
}
