//! Ordinary calls, lifted into ops.

use cutensor::{DType, ReductionOp, Result, UnaryOp};
use cutensor_fused::{Expr, Fused, FusedBuilder, FusedRef, Primitive};

use crate::mistake::Mistake;
use crate::{Dst, Error, Graph, Op, Row, Sym, View};

/// Each of these pushes one op or a few, and returns the name of the result, which is `out`.
impl Graph {
    /// An einsum in NumPy's syntax.
    ///
    /// # Errors
    /// As [`push`](Self::push), and as
    /// [`OperationDescriptor::einsum`](cutensor::OperationDescriptor::einsum).
    pub fn einsum(&mut self, out: &str, equation: &str, operands: &[&str]) -> Result<String> {
        self.push(Sym::einsum(equation).op(out, operands))
    }

    /// An einsum whose result is `dtype`, such as `I8` into `I32` or `F16` into `F32`. The arithmetic is
    /// at least as wide as that.
    ///
    /// # Errors
    /// As [`einsum`](Self::einsum), and if an operand is complex but `dtype` is not.
    pub fn einsum_as(
        &mut self,
        out: &str,
        equation: &str,
        operands: &[&str],
        dtype: DType,
    ) -> Result<String> {
        self.push(Sym::einsum_as(equation, dtype).op(out, operands))
    }

    /// An element-wise formula on operands that broadcast as in NumPy.
    ///
    /// ```
    /// use cutensor_graph::{DType, Graph, TensorDescriptor};
    ///
    /// let mut graph = Graph::new();
    /// graph.input("scores", &TensorDescriptor::contiguous(&[4, 128], DType::F32)?)?;
    /// graph.parameter("length")?;
    /// graph.iota("at", 128, DType::I64)?;
    /// graph.map("masked", ["scores", "at", "length"], |[score, at, length]| {
    ///     at.less(length).select(score, f32::NEG_INFINITY)
    /// })?;
    /// # Ok::<(), cutensor_graph::Error>(())
    /// ```
    ///
    /// An expression cannot leave its formula:
    ///
    /// ```compile_fail,E0521
    /// # fn leak(graph: &mut cutensor_graph::Graph) {
    /// let mut kept = None;
    /// graph.map("y", ["x"], |[x]| {
    ///     kept = Some(x);
    ///     -x
    /// });
    /// # }
    /// ```
    ///
    /// # Errors
    /// As [`push`](Self::push), and as [`FusedBuilder::finish`] for a mistake in the formula.
    pub fn map<const N: usize>(
        &mut self,
        out: &str,
        operands: [&str; N],
        formula: impl FnOnce([Expr<'_>; N]) -> Expr<'_>,
    ) -> Result<String> {
        let program = self.trace(operands, formula).map_err(self.blame_next(out))?;
        self.push(Sym::map(program).op(out, &operands))
    }

    /// Overwrites the first operand, a table, with an element-wise formula.
    ///
    /// ```
    /// use cutensor_graph::{DType, Device, Graph, Tensor};
    ///
    /// let device = Device::auto();
    /// let mut weights = Tensor::from_slice(&device, &[2], &[1f32, 2.])?;
    /// let gradient = Tensor::from_slice(&device, &[2], &[4f32, -4.])?;
    ///
    /// let mut graph = Graph::new();
    /// graph.table("weights", weights.descriptor())?;
    /// graph.input("gradient", gradient.descriptor())?;
    /// graph.update(["weights", "gradient"], |[weight, gradient]| weight - 0.25 * gradient)?;
    ///
    /// let mut step = graph.compile(&device)?;
    /// step.run(&[("gradient", gradient.view())], &mut [("weights", weights.view_mut())], &[])?;
    /// assert_eq!(weights.to_vec::<f32>()?, [0., 3.]);
    /// # Ok::<(), cutensor_graph::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`map`](Self::map), and unless the first operand is a table with the result's type and
    /// extents.
    pub fn update<const N: usize>(
        &mut self,
        operands: [&str; N],
        formula: impl FnOnce([Expr<'_>; N]) -> Expr<'_>,
    ) -> Result<()> {
        let table = operands.first().copied().unwrap_or_default();
        let program = self.trace(operands, formula).map_err(self.blame_next(table))?;
        self.push(Sym::update(program, &[0]).op(table, &operands)).map(drop)
    }

    /// `operand` combined along `axes`, which the result lacks.
    ///
    /// # Errors
    /// As [`push`](Self::push): if an axis is missing or repeated, or the type lacks `reduction`.
    pub fn reduce(
        &mut self,
        out: &str,
        reduction: ReductionOp,
        operand: &str,
        axes: &[usize],
    ) -> Result<String> {
        self.push(Sym::reduce(reduction, axes, false).op(out, &[operand]))
    }

    /// `table` at `positions` of `axis`, which may be a parameter; zeros where they are out of range.
    ///
    /// # Errors
    /// As [`push`](Self::push): if `axis` is missing, or the positions are not integers.
    pub fn gather(
        &mut self,
        out: &str,
        table: &str,
        axis: usize,
        positions: &str,
    ) -> Result<String> {
        self.push(Sym::gather(axis).op(out, &[table, positions]))
    }

    /// The positions from 0 up to `extent`.
    ///
    /// # Errors
    /// As [`push`](Self::push).
    pub fn iota(&mut self, out: &str, extent: usize, dtype: DType) -> Result<String> {
        self.push(Sym::iota(extent, dtype).op(out, &[]))
    }

    /// The position of the first greatest element along `axis`.
    ///
    /// # Errors
    /// As [`push`](Self::push): if `axis` is missing or empty, or the operand is complex.
    pub fn argmax(&mut self, out: &str, operand: &str, axis: usize) -> Result<String> {
        self.push(Sym::argmax(axis).op(out, &[operand]))
    }

    /// `operand`, rearranged.
    ///
    /// # Errors
    /// As [`push`](Self::push): if `view` does not fit the operand's extents.
    pub fn view(&mut self, out: &str, operand: &str, view: View) -> Result<String> {
        self.push(Sym::View(view).op(out, &[operand]))
    }

    /// `operand` with only the first positions of `axis` *live*: as many as the parameter `length` gives
    /// at each run, from 1 to the extent.
    ///
    /// Whatever is computed along that axis is bounded too, and work follows the live length. Sums and
    /// other reductions leave the rest out, even if it is NaN. A gather finds zeros there. Outputs and
    /// tables keep what they held there.
    ///
    /// ```
    /// use cutensor_graph::{DType, Device, Graph, ReductionOp, Tensor};
    ///
    /// let device = Device::auto();
    /// let x = Tensor::from_slice(&device, &[4], &[1., 2., 4., f32::NAN])?;
    /// let mut sum = Tensor::zeros(&device, &[], DType::F32)?;
    ///
    /// let mut graph = Graph::new();
    /// graph.input("x", x.descriptor())?;
    /// graph.parameter("length")?;
    /// graph.bound("live", "x", 0, "length")?;
    /// graph.reduce("sum", ReductionOp::Sum, "live", &[0])?;
    /// graph.output("sum")?;
    ///
    /// let mut compiled = graph.compile(&device)?;
    /// let mut run = |length| compiled.run(&[("x", x.view())], &mut [("sum", sum.view_mut())], &[("length", length)]);
    /// run(3)?;
    /// assert!(run(5).is_err());
    /// assert_eq!(sum.to_vec::<f32>()?, [7.]);
    /// # Ok::<(), cutensor_graph::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`push`](Self::push): if `axis` is missing, empty or bounded by another parameter. Later ops
    /// fail if they pair it with such an axis, or cut, reverse, split or merge it.
    pub fn bound(&mut self, out: &str, operand: &str, axis: usize, length: &str) -> Result<String> {
        self.view(out, operand, View::Bound { axis, parameter: length.into() })
    }

    /// `operand` as codes named `out` and scales named `scales`; see [`Sym::quantize`].
    ///
    /// # Errors
    /// As [`push`](Self::push): unless the operand is real floating-point, with whole groups along
    /// its last axis.
    pub fn quantize(&mut self, out: &str, scales: &str, operand: &str) -> Result<String> {
        self.push(Op { keeps: vec![scales.into()], ..Sym::quantize().op(out, &[operand]) })
    }

    /// Copies `value` into `table` from `row` of `axis`; see [`Dst::Rows`].
    ///
    /// # Errors
    /// As [`push`](Self::push): if the value's type or extents do not fit, or the rows are out of
    /// range. A parameter's row is checked by each [run](crate::CompiledGraph::run).
    pub fn write_rows(&mut self, table: &str, axis: usize, row: Row, value: &str) -> Result<()> {
        self.copy(value, Dst::rows(table, axis, row))
    }

    /// Writes each row of `value` along `axis` to the row of `table` that `positions` gives for it.
    ///
    /// `value` has the table's extents but for `axis`. `positions` broadcasts to the extents of `value`
    /// up to and including `axis`, so each sequence of a batch can have its own. Of rows with the same
    /// position the last is written; a row whose position is out of range, as −1 is, is not.
    ///
    /// ```
    /// use cutensor_graph::{DType, Device, Graph, Tensor};
    ///
    /// let device = Device::auto();
    /// let mut cache = Tensor::zeros(&device, &[2, 3], DType::F32)?;
    /// let keys = Tensor::from_slice(&device, &[2, 2], &[1f32, 2., 3., 4.])?;
    /// let positions = Tensor::from_slice(&device, &[2, 2], &[2, -1, 0, 0])?;
    ///
    /// let mut graph = Graph::new();
    /// graph.table("cache", cache.descriptor())?;
    /// graph.input("keys", keys.descriptor())?;
    /// graph.input("positions", positions.descriptor())?;
    /// graph.scatter("cache", 1, "positions", "keys")?;
    ///
    /// let inputs = [("keys", keys.view()), ("positions", positions.view())];
    /// graph.compile(&device)?.run(&inputs, &mut [("cache", cache.view_mut())], &[])?;
    /// assert_eq!(cache.to_vec::<f32>()?, [0., 0., 1., 4., 0., 0.]);
    /// # Ok::<(), cutensor_graph::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`push`](Self::push): if `axis` is missing, the positions are not integers, or a type or
    /// extents do not fit.
    pub fn scatter(
        &mut self,
        table: &str,
        axis: usize,
        positions: &str,
        value: &str,
    ) -> Result<()> {
        self.push(Sym::scatter(axis).op(table, &[table, positions, value])).map(drop)
    }

    /// Copies `value` into a table or buffer at the index `start`.
    ///
    /// # Errors
    /// As [`push`](Self::push): if the value's type or rank differs, or the window is out of range
    /// or overlaps an earlier one of a buffer.
    pub fn write_window(&mut self, tensor: &str, start: &[usize], value: &str) -> Result<()> {
        self.copy(value, Dst::window(tensor, start))
    }

    /// x·weight / √(mean(x²) + ε) along the last axis. Halves are computed in `F32`. The
    /// intermediates have names that start with `out` and a dot.
    ///
    /// # Errors
    /// As [`push`](Self::push): if `x` has no axis or is not floating-point, or `weight` does not
    /// broadcast with it.
    pub fn rms_norm(&mut self, out: &str, x: &str, weight: &str, epsilon: f64) -> Result<String> {
        let (axis, extent) = self.last_axis(x).map_err(self.blame_next(out))?;
        self.atomically(|graph| {
            let square = graph.map(&format!("{out}.square"), [x], |[x]| widen(x) * widen(x))?;
            let sum = graph.reduce_rows(&format!("{out}.sum"), ReductionOp::Sum, &square, axis)?;
            let factor = graph.map(&format!("{out}.factor"), [&sum], |[sum]| {
                (sum / extent as f64 + epsilon).rsqrt()
            })?;
            graph.map(out, [x, &factor, weight], |[x, factor, weight]| {
                (widen(x) * factor * weight.cast(factor.dtype())).cast(x.dtype())
            })
        })
    }

    /// eˣ / Σeˣ along the last axis, with no overflow. Halves are computed in `F32`. The
    /// intermediates have names that start with `out` and a dot.
    ///
    /// # Errors
    /// As [`push`](Self::push): if `x` has no axis or is not real floating-point.
    pub fn softmax(&mut self, out: &str, x: &str) -> Result<String> {
        let (axis, _) = self.last_axis(x).map_err(self.blame_next(out))?;
        let dtype = self.descriptor(x)?.dtype();
        self.atomically(|graph| {
            let max = graph.reduce_rows(&format!("{out}.max"), ReductionOp::Max, x, axis)?;
            let exp = graph
                .map(&format!("{out}.exp"), [x, &max], |[x, max]| (widen(x) - widen(max)).exp())?;
            let sum = graph.reduce_rows(&format!("{out}.sum"), ReductionOp::Sum, &exp, axis)?;
            graph.map(out, [&exp, &sum], |[exp, sum]| (exp / sum).cast(dtype))
        })
    }

    fn reduce_rows(
        &mut self,
        out: &str,
        reduction: ReductionOp,
        x: &str,
        axis: usize,
    ) -> Result<String> {
        self.push(Sym::reduce(reduction, &[axis], true).op(out, &[x]))
    }

    fn copy(&mut self, value: &str, dst: Dst) -> Result<()> {
        let program = self.descriptor(value).and_then(|tensor| identity(tensor.dtype()));
        let sym = Sym::map(program.map_err(self.blame_next(value))?);
        self.push(Op { dst, ..sym.op(value, &[value]) }).map(drop)
    }

    /// The number and extent of the last axis.
    fn last_axis(&self, name: &str) -> Result<(usize, usize)> {
        let last = self.descriptor(name)?.extents().iter().copied().enumerate().next_back();
        last.ok_or_else(|| Mistake::Axis { name: name.into(), extents: vec![], axis: 0 }.into())
    }

    fn trace<const N: usize>(
        &self,
        operands: [&str; N],
        formula: impl FnOnce([Expr<'_>; N]) -> Expr<'_>,
    ) -> Result<Fused> {
        let mut dtypes = [DType::Bool; N];
        for (dtype, name) in dtypes.iter_mut().zip(operands) {
            *dtype = self.descriptor(name)?.dtype();
        }
        let builder = FusedBuilder::new();
        builder.finish([formula(builder.inputs(dtypes))])
    }

    /// Names the op that was about to be pushed.
    fn blame_next(&self, out: &str) -> impl Fn(Error) -> Error {
        let number = self.original_count();
        move |error| Error::new(error.kind(), format!("op {number} (`{out}`): {error}"))
    }
}

fn identity(dtype: DType) -> Result<Fused> {
    Fused::new(
        &[dtype],
        vec![(Primitive::Unary(UnaryOp::Identity), vec![FusedRef::Input(0)])],
        &[0],
    )
}

fn widen(value: Expr<'_>) -> Expr<'_> {
    if value.dtype().is_half() { value.cast(DType::F32) } else { value }
}
