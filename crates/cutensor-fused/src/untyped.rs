//! The untyped spelling of a graph, for callers whose tensors all have one type and shape.

use crate::graph::check_limits;
use crate::mistake::{Mistake, check_types};
use crate::primitive::Misuse;
use crate::{
    BinaryOp, DType, Device, Expr, Fused, FusedBuilder, Input, Plan, Result, TensorDescriptor,
    TensorView, TensorViewMut, TinyVec, UnaryOp,
};

/// How many operands a [`FusedInst`] holds without allocating.
pub const OPERAND_CAP: usize = 5;

/// The operation of a [`FusedInst`]. Its result has the type of its operands.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum FusedOp {
    /// x + y.
    #[default]
    Add,
    /// x·y.
    Multiply,
    /// x/y, for floating-point and complex types.
    Divide,
    /// The greater of two real numbers, or NaN if either is.
    Maximum,
    /// The lesser of two real numbers, or NaN if either is.
    Minimum,
    /// xʸ.
    Pow,
    /// min(max(x, low), high), with the operands in that order.
    Clamp,
    /// −x.
    Negate,
    /// The complex conjugate; x itself for other types.
    Conj,
    /// |x|. For a complex type, its imaginary part is zero.
    Abs,
    /// eˣ.
    Exp,
    /// The natural logarithm.
    Log,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The hyperbolic tangent.
    Tanh,
    /// √x.
    Sqrt,
    /// 1/√x.
    Rsqrt,
    /// eˣ − 1, accurate near zero.
    Expm1,
    /// log(1 + x), accurate near zero.
    Log1p,
}

impl FusedOp {
    /// The number of operands.
    pub const fn arity(self) -> usize {
        match self {
            Self::Clamp => 3,
            Self::Add | Self::Multiply | Self::Divide => 2,
            Self::Maximum | Self::Minimum | Self::Pow => 2,
            _ => 1,
        }
    }

    fn apply<'a>(self, operands: &[Expr<'a>]) -> Expr<'a> {
        let first = operands[0];
        let binary = |operator| first.binary(operator, operands[1]);
        match self {
            Self::Add => binary(BinaryOp::Add),
            Self::Multiply => binary(BinaryOp::Mul),
            Self::Divide => binary(BinaryOp::Div),
            Self::Maximum => binary(BinaryOp::Max),
            Self::Minimum => binary(BinaryOp::Min),
            Self::Pow => binary(BinaryOp::Pow),
            Self::Clamp => first.clamp(operands[1], operands[2]),
            Self::Abs if first.dtype().is_complex() => first.abs().cast(first.dtype()),
            Self::Abs => first.unary(UnaryOp::Abs),
            Self::Negate => first.unary(UnaryOp::Negate),
            Self::Conj => first.unary(UnaryOp::Conjugate),
            Self::Exp => first.unary(UnaryOp::Exp),
            Self::Log => first.unary(UnaryOp::Log),
            Self::Sin => first.unary(UnaryOp::Sin),
            Self::Cos => first.unary(UnaryOp::Cos),
            Self::Tanh => first.unary(UnaryOp::Tanh),
            Self::Sqrt => first.unary(UnaryOp::Sqrt),
            Self::Rsqrt => first.unary(UnaryOp::Rsqrt),
            Self::Expm1 => first.unary(UnaryOp::Expm1),
            Self::Log1p => first.unary(UnaryOp::Log1p),
        }
    }
}

/// One instruction of a [`FusedPlan`].
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct FusedInst {
    /// What is computed.
    pub op: FusedOp,
    /// The values that it reads.
    pub inputs: TinyVec<[usize; OPERAND_CAP]>,
}

impl FusedInst {
    /// How many operands an instruction holds without allocating.
    pub const OPERAND_CAP: usize = OPERAND_CAP;

    /// Applies `op` to the values `inputs`.
    pub fn new(op: FusedOp, inputs: impl IntoIterator<Item = usize>) -> Self {
        Self { op, inputs: inputs.into_iter().collect() }
    }
}

/// An untyped graph in single-assignment form. Values `0..input_count` are the inputs, and each
/// instruction adds one. It is checked when it is used, as by [`fused_elementwise_into`].
///
/// ```
/// use cutensor_fused::{DType, FusedInst, FusedOp, FusedPlan};
///
/// // Values 0 and 1 are a and b, 2 is a·b, and 3 is its tanh.
/// let ops = [FusedInst::new(FusedOp::Multiply, [0, 1]), FusedInst::new(FusedOp::Tanh, [2])];
/// let plan = FusedPlan::new(2, [3], ops);
/// assert_eq!(plan.to_fused(DType::F32)?.len(), 2);
///
/// let error = plan.to_fused(DType::I32).unwrap_err();
/// assert_eq!(error.to_string(), "instruction 1 (Tanh) is not defined for i32");
/// # Ok::<(), cutensor_fused::Error>(())
/// ```
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct FusedPlan {
    /// The number of inputs.
    pub input_count: usize,
    /// The value of each output, which may be an input.
    pub outputs: TinyVec<[usize; 5]>,
    /// The instructions.
    pub ops: TinyVec<[FusedInst; 8]>,
}

impl FusedPlan {
    /// Collects a plan. Nothing is checked yet.
    pub fn new(
        input_count: usize,
        outputs: impl IntoIterator<Item = usize>,
        ops: impl IntoIterator<Item = FusedInst>,
    ) -> Self {
        Self { input_count, outputs: outputs.into_iter().collect(), ops: ops.into_iter().collect() }
    }

    /// The same program, with every input and output of type `dtype`.
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid) if an instruction has the wrong number of operands,
    /// reads a value that does not precede it or is not defined for `dtype`, there is no output or
    /// one is not a value, or [`Fused::MAX_STEPS`] or [`Fused::MAX_TENSORS`] is passed. `Clamp` is
    /// two steps, as is a complex `Abs`.
    pub fn to_fused(&self, dtype: DType) -> Result<Fused> {
        self.check_limits()?;
        if self.outputs.is_empty() {
            return Err(Mistake::Missing("output").into());
        }
        let builder = FusedBuilder::new();
        let mut values: Vec<_> = (0..self.input_count).map(|_| builder.input(dtype)).collect();
        for (instruction, &FusedInst { op, ref inputs }) in self.ops.iter().enumerate() {
            let misused =
                |misuse| Mistake::Instruction { instruction, op: format!("{op:?}"), misuse };
            if inputs.len() != op.arity() {
                let misuse = Misuse::Arity { expected: op.arity(), found: inputs.len() };
                return Err(misused(misuse).into());
            }
            let count = values.len();
            let operand = |&value: &usize| {
                let unknown =
                    || Mistake::UnknownValue { instruction, op: format!("{op:?}"), value, count };
                values.get(value).copied().ok_or_else(unknown)
            };
            let operands = inputs.iter().map(operand).collect::<Result<Vec<_>, _>>()?;
            values.push(op.apply(&operands));
            if let Some(Mistake::Step { misuse, .. }) = builder.first_mistake() {
                return Err(misused(misuse).into());
            }
        }
        let count = values.len();
        let output = |(output, &value): (usize, &usize)| {
            values.get(value).copied().ok_or(Mistake::UnknownOutputValue { output, value, count })
        };
        builder.finish(self.outputs.iter().enumerate().map(output).collect::<Result<Vec<_>, _>>()?)
    }

    fn check_limits(&self) -> Result<(), Mistake> {
        check_limits(self.ops.len(), self.input_count, self.outputs.len())
    }

    fn plan(
        &self,
        device: &Device,
        inputs: &[TensorDescriptor],
        outputs: &[TensorDescriptor],
    ) -> Result<Plan> {
        let first = outputs.first().ok_or(match self.outputs.len() {
            0 => Mistake::Missing("output"),
            expected => Mistake::ArgumentCount { what: "output", expected, found: 0 },
        })?;
        let graph = self.to_fused(first.dtype())?;
        check_types("output", graph.output_types(), outputs.iter().map(TensorDescriptor::dtype))?;
        for (what, tensors) in [("input", inputs), ("output", outputs)] {
            if let Some(index) = tensors.iter().position(|each| each.extents() != first.extents()) {
                let (found, expected) = (tensors[index].extents().into(), first.extents().into());
                return Err(Mistake::UnequalExtents { what, index, found, expected }.into());
            }
        }
        device.plan(&graph.bind_into(inputs, outputs)?)
    }
}

/// Runs `plan` on views that all have one type and the same extents, with any strides.
///
/// The device remembers the plans of recent calls, so a repeated call plans and compiles nothing.
///
/// ```
/// use cutensor_fused::{DType, Device, FusedInst, FusedOp, FusedPlan, Tensor, fused_elementwise_into};
///
/// // (a + b)·a
/// let ops = [FusedInst::new(FusedOp::Add, [0, 1]), FusedInst::new(FusedOp::Multiply, [2, 0])];
/// let plan = FusedPlan::new(2, [3], ops);
///
/// let device = Device::auto();
/// let a = Tensor::from_slice(&device, &[2, 2], &[1f64, 2., 3., 4.])?;
/// let b = Tensor::from_slice(&device, &[2], &[10f64, 20.])?;
/// let mut result = Tensor::zeros(&device, &[2, 2], DType::F64)?;
/// let inputs = [a.view(), b.view().broadcast(&[2, 2])?];
/// fused_elementwise_into(&device, &mut [result.view_mut()], &inputs, &plan)?;
/// assert_eq!(result.to_vec::<f64>()?, [11., 44., 39., 96.]);
/// # Ok::<(), cutensor_fused::Error>(())
/// ```
///
/// An output cannot also be an input. To update in place, [bind](Fused::bind) the
/// [typed graph](FusedPlan::to_fused) and pass [`Input::Output`].
///
/// ```compile_fail,E0502
/// # use cutensor_fused::{Device, FusedPlan, Tensor, fused_elementwise_into};
/// fn update(device: &Device, x: &mut Tensor, plan: &FusedPlan) {
///     fused_elementwise_into(device, &mut [x.view_mut()], &[x.view()], plan).unwrap();
/// }
/// ```
///
/// # Errors
/// As [`FusedPlan::to_fused`] and [`Plan::execute`], and if the views' counts are not the plan's or
/// their types or extents differ. Nothing is written unless all is valid.
pub fn fused_elementwise_into(
    device: &Device,
    outputs: &mut [TensorViewMut<'_>],
    inputs: &[TensorView<'_>],
    plan: &FusedPlan,
) -> Result<()> {
    plan.check_limits()?;
    let layouts = (inputs.iter().map(TensorView::descriptor))
        .chain(outputs.iter().map(TensorViewMut::descriptor));
    let key = (plan.clone(), inputs.len(), layouts.cloned().collect::<Vec<_>>());
    let planned = device.remembered_plan(&key, || {
        let (inputs, outputs) = key.2.split_at(inputs.len());
        plan.plan(device, inputs, outputs)
    })?;
    let inputs: Vec<_> = inputs.iter().cloned().map(Input::from).collect();
    planned.execute(&inputs, outputs, &[])
}
