//! What an op computes.

use cutensor::{DType, ReductionOp, Scalar};
use cutensor_fused::Fused;

use super::{Access, Dst, Op, View};

/// What an [`Op`] computes. Match it by reference: it implements `Drop`, so nothing can be moved
/// out of it.
///
/// ```
/// use cutensor_graph::{Sym, TensorOpSpec};
///
/// let op = Sym::gather(0).op("rows", &["embedding", "tokens"]);
/// assert!(matches!(&op.sym, Sym::Prim(TensorOpSpec::Gather { axis: 0 })));
/// assert_eq!(op.ins, ["embedding", "tokens"]);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Sym {
    /// A primitive.
    Prim(TensorOpSpec),
    /// Several ops that run as one kernel; see [`fuse`](crate::fuse()).
    Fused {
        /// The sort of kernel.
        class: FusedClass,
        /// The ops, in order. None is fused itself.
        parts: Vec<Op>,
    },
    /// The one operand, rearranged. Like any result it keeps its value when a table that it was
    /// taken from is written later. It cannot land in another tensor.
    View(View),
    /// The one floating-point operand as `I8` codes, with an `F16` scale for each group.
    ///
    /// The last axis is split into groups. With d = max|x|/127 over a group, a code is x/d rounded
    /// with ties away from zero, or 0 if d is. The result has extents `[.., groups, group]`, and the
    /// one name in [`Op::keeps`] gets d, with extents `[.., groups]`.
    Quantize {
        /// The elements in a group.
        group: usize,
    },
}

/// The sort of kernel that a fused op is.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum FusedClass {
    /// Maps, updates, gathers, iotas and views.
    Elementwise,
    /// Reductions or einsums over the same rows, with the element-wise work around them. One einsum
    /// alone runs as a product, whose factors and epilogue are that work.
    Reduction,
}

/// An operation on whole tensors.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum TensorOpSpec {
    /// α·einsum(operands) + β·C. The result has the promoted type of the einsum's operands.
    Einsum {
        /// The equation, in NumPy's syntax.
        equation: String,
        /// The factor of the sum.
        alpha: Scalar,
        /// The factor of C, which is then the last operand. It has the result's type and broadcasts
        /// to its extents.
        beta: Option<Scalar>,
    },
    /// An element-wise program on operands that broadcast as in NumPy. Outputs after the first are
    /// named by [`Op::keeps`].
    Map(Fused),
    /// A map whose first outputs overwrite operands, which are tables. Any others are named by
    /// [`Op::keeps`].
    Update {
        /// The program.
        program: Fused,
        /// For each of the first outputs, the position of the operand that it overwrites.
        state: Vec<usize>,
    },
    /// The one operand combined along some axes. Halves accumulate in `F32`.
    Reduce {
        /// How elements combine.
        reduction: ReductionOp,
        /// The axes.
        axes: Vec<usize>,
        /// Whether those axes stay, with extent 1.
        keep_axes: bool,
    },
    /// The first operand at the integer positions in the second, whose axes replace `axis`. A
    /// position out of range gives zeros.
    Gather {
        /// The axis that is indexed.
        axis: usize,
    },
    /// The positions 0, 1, 2 and so on. It has no operand. A narrow type rounds or wraps them.
    Iota {
        /// How many.
        extent: usize,
        /// Their type.
        dtype: DType,
    },
    /// The `I64` position of the first greatest element along an axis, or of the first NaN.
    Argmax {
        /// The axis, which the result lacks.
        axis: usize,
    },
    /// An einsum whose result has a chosen type. The arithmetic is at least as wide as that, and as
    /// the operands'.
    #[non_exhaustive]
    EinsumAs {
        /// The equation, in NumPy's syntax.
        equation: String,
        /// The type of the result.
        dtype: DType,
    },
    /// Writes the third operand to the first, a table, at the positions in the second; see
    /// [`Graph::scatter`](crate::Graph::scatter).
    #[non_exhaustive]
    Scatter {
        /// The axis that is indexed.
        axis: usize,
    },
}

impl TensorOpSpec {
    /// The name of the variant; `Einsum` for both kinds.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Einsum { .. } | Self::EinsumAs { .. } => "Einsum",
            Self::Map(_) => "Map",
            Self::Update { .. } => "Update",
            Self::Reduce { .. } => "Reduce",
            Self::Gather { .. } => "Gather",
            Self::Iota { .. } => "Iota",
            Self::Argmax { .. } => "Argmax",
            Self::Scatter { .. } => "Scatter",
        }
    }
}

impl Sym {
    /// The usual size of a quantisation's groups.
    pub const DEFAULT_GROUP: usize = 32;

    /// A [`TensorOpSpec::Einsum`] with α = 1 and no C.
    pub fn einsum(equation: &str) -> Self {
        Self::scaled_einsum(equation, Scalar::ONE, None)
    }

    /// A [`TensorOpSpec::Einsum`]. With `beta`, the last operand is C.
    pub fn scaled_einsum(equation: &str, alpha: Scalar, beta: Option<Scalar>) -> Self {
        Self::Prim(TensorOpSpec::Einsum { equation: equation.into(), alpha, beta })
    }

    /// A [`TensorOpSpec::EinsumAs`].
    pub fn einsum_as(equation: &str, dtype: DType) -> Self {
        Self::Prim(TensorOpSpec::EinsumAs { equation: equation.into(), dtype })
    }

    /// A [`TensorOpSpec::Scatter`].
    pub fn scatter(axis: usize) -> Self {
        Self::Prim(TensorOpSpec::Scatter { axis })
    }

    /// A [`TensorOpSpec::Map`].
    pub fn map(program: Fused) -> Self {
        Self::Prim(TensorOpSpec::Map(program))
    }

    /// A [`TensorOpSpec::Update`].
    pub fn update(program: Fused, state: &[usize]) -> Self {
        Self::Prim(TensorOpSpec::Update { program, state: state.into() })
    }

    /// A [`TensorOpSpec::Reduce`].
    pub fn reduce(reduction: ReductionOp, axes: &[usize], keep_axes: bool) -> Self {
        Self::Prim(TensorOpSpec::Reduce { reduction, axes: axes.into(), keep_axes })
    }

    /// A [`TensorOpSpec::Gather`].
    pub fn gather(axis: usize) -> Self {
        Self::Prim(TensorOpSpec::Gather { axis })
    }

    /// A [`TensorOpSpec::Iota`].
    pub fn iota(extent: usize, dtype: DType) -> Self {
        Self::Prim(TensorOpSpec::Iota { extent, dtype })
    }

    /// A [`TensorOpSpec::Argmax`].
    pub fn argmax(axis: usize) -> Self {
        Self::Prim(TensorOpSpec::Argmax { axis })
    }

    /// A [`Sym::Quantize`] with groups of [`DEFAULT_GROUP`](Self::DEFAULT_GROUP).
    pub fn quantize() -> Self {
        Self::Quantize { group: Self::DEFAULT_GROUP }
    }

    /// The op that reads `ins` whole and has one result, in its own buffer.
    pub fn op(self, out: &str, ins: &[&str]) -> Op {
        Op {
            sym: self,
            ins: ins.iter().map(|&name| name.into()).collect(),
            access: vec![Access::Whole; ins.len()],
            out: out.into(),
            dst: Dst::Own,
            keeps: vec![],
            covers: vec![],
        }
    }

    pub(crate) const fn name(&self) -> &'static str {
        match self {
            Self::Prim(spec) => spec.name(),
            Self::Fused { class: FusedClass::Elementwise, .. } => "Elementwise",
            Self::Fused { class: FusedClass::Reduction, .. } => "Reduction",
            Self::View(_) => "View",
            Self::Quantize { .. } => "Quantize",
        }
    }

    /// The operands that a primitive overwrites.
    pub(crate) fn state(&self) -> &[usize] {
        match self {
            Self::Prim(TensorOpSpec::Update { state, .. }) => state,
            Self::Prim(TensorOpSpec::Scatter { .. }) => &[0],
            _ => &[],
        }
    }

    /// The α and β of an einsum of either kind.
    pub(crate) fn einsum_factors(&self) -> Option<(Scalar, Option<Scalar>)> {
        match *self {
            Self::Prim(TensorOpSpec::Einsum { alpha, beta, .. }) => Some((alpha, beta)),
            Self::Prim(TensorOpSpec::EinsumAs { .. }) => Some((Scalar::ONE, None)),
            _ => None,
        }
    }

    /// Whether an element of the result can depend on many elements of one operand.
    pub(crate) fn combines_elements(&self) -> bool {
        use TensorOpSpec::{Argmax, Einsum, EinsumAs, Gather, Iota, Map, Reduce, Scatter, Update};
        match self {
            Self::Prim(Einsum { .. } | EinsumAs { .. } | Reduce { .. } | Argmax { .. })
            | Self::Quantize { .. } => true,
            Self::Prim(Map(_) | Update { .. } | Gather { .. } | Scatter { .. } | Iota { .. })
            | Self::View(_) => false,
            Self::Fused { class, .. } => *class == FusedClass::Reduction,
        }
    }
}
