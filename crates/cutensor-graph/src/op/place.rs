//! How operands are read, and where results land.

/// How an operand is read.
///
/// ```
/// use cutensor_graph::{Access, DType, Graph, Op, ReductionOp, Sym, TensorDescriptor};
///
/// let mut graph = Graph::new();
/// graph.input("signal", &TensorDescriptor::contiguous(&[10], DType::F32)?)?;
///
/// // Sums of `count` sliding windows of three elements.
/// let sums = |count| Op {
///     access: vec![Access::strided(0, &[count, 3], &[1, 1])],
///     ..Sym::reduce(ReductionOp::Sum, &[1], false).op("sums", &["signal"])
/// };
/// assert!(graph.push(sums(9)).is_err());
/// graph.push(sums(8))?;
/// # Ok::<(), cutensor_graph::Error>(())
/// ```
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Access {
    /// As it is.
    #[default]
    Whole,
    /// Through a window of its memory, which must have no gaps.
    Strided(Window),
}

impl Access {
    /// A read through a [`Window`].
    pub fn strided(offset: isize, extents: &[usize], strides: &[isize]) -> Self {
        Self::Strided(Window {
            offset,
            extents: extents.into(),
            strides: strides.into(),
            bounds: vec![],
        })
    }
}

/// A strided tensor within the memory of another. The results of ops are packed and row-major.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub struct Window {
    /// Elements from the other tensor's element at index zero to this one's.
    pub offset: isize,
    /// The length of each axis.
    pub extents: Vec<usize>,
    /// Elements between neighbours along each axis; it may be zero or negative.
    pub strides: Vec<isize>,
    /// Axes that are [bounded](crate::Graph::bound), each with its parameter. Those that the other
    /// tensor has need not be listed.
    pub bounds: Vec<(usize, String)>,
}

/// Where a result lands.
///
/// ```
/// use cutensor_graph::{DType, Dst, Graph, Op, Sym, TensorDescriptor};
///
/// // Two products side by side, with no copy.
/// let mut graph = Graph::new();
/// graph.input("x", &TensorDescriptor::contiguous(&[4, 4], DType::F32)?)?;
/// graph.buffer("both", &[4, 8], DType::F32)?;
/// for (equation, column) in [("ij,jk->ik", 0), ("ij,kj->ik", 4)] {
///     let product = Sym::einsum(equation).op("product", &["x", "x"]);
///     graph.push(Op { dst: Dst::window("both", &[0, column]), ..product })?;
/// }
/// graph.output("both")?;
/// # Ok::<(), cutensor_graph::Error>(())
/// ```
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Dst {
    /// In a buffer of its own, named by [`Op::out`](crate::Op::out).
    #[default]
    Own,
    /// In rows of a table. A result that lacks the table's `axis` is one row; one that has it is
    /// that many rows, one after another.
    Rows {
        /// The table.
        table: String,
        /// The axis that counts rows.
        axis: usize,
        /// The first row written.
        row: Row,
    },
    /// In a window of a table, or of a [buffer](crate::Graph::buffer), of the same rank.
    Window {
        /// The wider tensor.
        tensor: String,
        /// Its index at which the result starts.
        start: Vec<usize>,
    },
}

impl Dst {
    /// See [`Dst::Rows`].
    pub fn rows(table: &str, axis: usize, row: Row) -> Self {
        Self::Rows { table: table.into(), axis, row }
    }

    /// See [`Dst::Window`].
    pub fn window(tensor: &str, start: &[usize]) -> Self {
        Self::Window { tensor: tensor.into(), start: start.into() }
    }

    /// The table or wider tensor.
    pub(crate) fn tensor(&self) -> Option<&str> {
        match self {
            Self::Own => None,
            Self::Rows { table: tensor, .. } | Self::Window { tensor, .. } => Some(tensor),
        }
    }

    pub(crate) fn parameter(&self) -> Option<&str> {
        match self {
            Self::Rows { row: Row::Parameter(name), .. } => Some(name),
            _ => None,
        }
    }
}

/// A row of a table.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Row {
    /// This one.
    Fixed(usize),
    /// The one that this [parameter](crate::Graph::parameter) gives at each run.
    Parameter(String),
}

impl Row {
    /// See [`Row::Parameter`].
    pub fn parameter(name: &str) -> Self {
        Self::Parameter(name.into())
    }
}
