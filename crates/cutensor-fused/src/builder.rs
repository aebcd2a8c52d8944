//! Records the steps of a graph as its expressions are written.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::graph::check_limits;
use crate::mistake::{Mistake, check_types};
use crate::{DType, Expr, Fused, FusedRef, Primitive, Result, Scalar, UnaryOp};

/// Records the operators applied to its [`Expr`]s, and makes a [`Fused`] of them.
///
/// A number takes the type of the expression beside it. Nothing else is converted: use
/// [`cast`](Expr::cast). Operators cannot fail; [`finish`](Self::finish) reports the first mistake.
///
/// ```
/// use cutensor_fused::{DType, FusedBuilder};
///
/// let builder = FusedBuilder::new();
/// let [x, bias] = builder.inputs([DType::F32; 2]);
/// let sum = x + bias;
/// let leaky = sum.greater(0).select(sum, 0.01 * sum);
/// let graph = builder.finish([leaky.cast(DType::F16)])?;
/// assert_eq!(graph.dtypes(), [DType::F16]);
///
/// let mixed = x * builder.input(DType::I32);
/// let error = builder.finish([mixed]).unwrap_err();
/// assert!(error.to_string().starts_with("step 5 (multiply) mixes f32 and i32"));
/// # Ok::<(), cutensor_fused::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct FusedBuilder(RefCell<Draft>);

#[derive(Debug, Default)]
struct Draft {
    inputs: Vec<DType>,
    constants: Vec<(DType, u64)>,
    constant_numbers: HashMap<(DType, u64), usize>,
    steps: Vec<(Primitive, Vec<FusedRef>)>,
    first_mistake: Option<Mistake>,
}

impl FusedBuilder {
    /// A builder with no inputs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input. Executions take the inputs in the order that they were added.
    pub fn input(&self, dtype: DType) -> Expr<'_> {
        let inputs = &mut self.0.borrow_mut().inputs;
        inputs.push(dtype);
        Expr { builder: self, operand: FusedRef::Input(inputs.len() - 1), dtype }
    }

    /// Adds several inputs.
    pub fn inputs<const N: usize>(&self, dtypes: [DType; N]) -> [Expr<'_>; N] {
        dtypes.map(|dtype| self.input(dtype))
    }

    /// A constant: `value`, rounded if `dtype` is a floating-point type. Other types must hold it.
    pub fn constant(&self, value: impl Into<Scalar>, dtype: DType) -> Expr<'_> {
        self.scalar(value.into(), dtype)
    }

    fn scalar(&self, value: Scalar, dtype: DType) -> Expr<'_> {
        if !value.converts_to(dtype) {
            self.fail(|step| Mistake::Unrepresentable { step, value, dtype });
        }
        if dtype == DType::ComplexF64 {
            return self.double_complex(value);
        }
        self.constant_with_bits(dtype, value.to_bits(dtype) as u64)
    }

    pub(crate) fn constant_with_bits(&self, dtype: DType, bits: u64) -> Expr<'_> {
        let constant = (dtype, bits);
        let Draft { constants, constant_numbers, .. } = &mut *self.0.borrow_mut();
        let number = *constant_numbers.entry(constant).or_insert_with(|| {
            constants.push(constant);
            constants.len() - 1
        });
        Expr { builder: self, operand: FusedRef::Constant(number), dtype }
    }

    /// Assembles, exactly, the one type whose values are too wide for a constant.
    fn double_complex(&self, value: Scalar) -> Expr<'_> {
        let (re, im) = (value.to_complex().re, value.to_complex().im);
        let real = |part: f64| self.constant(part, DType::F64).cast(DType::ComplexF64);
        let single =
            |re: f32, im: f32| self.constant([re, im], DType::ComplexF32).cast(DType::ComplexF64);
        if im.to_bits() == 0 {
            real(re)
        } else if im.is_finite() && im != 0.0 {
            // The product has a real part of −0, which leaves every addend as it is.
            real(re) + real(im) * single(-0f32.copysign(im as f32), 1.0)
        } else {
            real(re).unary(UnaryOp::Conjugate) + single(-0.0, im as f32)
        }
    }

    /// Adds a step, for callers that translate a graph of their own. If the operands are not
    /// [supported](Fused::supports), [`finish`](Self::finish) says so.
    pub fn apply(&self, primitive: Primitive, operands: &[Expr<'_>]) -> Expr<'_> {
        if operands.iter().any(|operand| !operand.belongs_to(self)) {
            self.fail(|step| Mistake::ForeignExpression { step });
        }
        let types: Vec<_> = operands.iter().map(|operand| operand.dtype).collect();
        let dtype = primitive.result_type(&types).unwrap_or_else(|misuse| {
            self.fail(|step| Mistake::Step { step, primitive, misuse });
            types.last().copied().unwrap_or(DType::Bool)
        });
        let steps = &mut self.0.borrow_mut().steps;
        steps.push((primitive, operands.iter().map(|operand| operand.operand).collect()));
        Expr { builder: self, operand: FusedRef::Step(steps.len() - 1), dtype }
    }

    /// Adds the steps of `graph`, applied to `inputs`, and returns its outputs. If the inputs' count
    /// or types are not the graph's, [`finish`](Self::finish) says so.
    pub fn inline<'a>(&'a self, graph: &Fused, inputs: &[Expr<'a>]) -> Vec<Expr<'a>> {
        let types = inputs.iter().map(|input| input.dtype);
        if let Err(mistake) = check_types("input", graph.inputs().iter().copied(), types) {
            self.fail(|_| mistake);
            return graph.output_types().map(|dtype| self.constant(0, dtype)).collect();
        }
        let mut steps = Vec::with_capacity(graph.len());
        for (primitive, operands) in graph.steps() {
            let operand = |&operand: &FusedRef| {
                self.translate(graph, operand, |input| inputs[input], |step| steps[step])
            };
            let operands: Vec<_> = operands.iter().map(operand).collect();
            steps.push(self.apply(*primitive, &operands));
        }
        graph.outputs().iter().map(|&step| steps[step]).collect()
    }

    /// What stands here for an operand of `graph`, given what stands for its inputs and steps.
    pub(crate) fn translate<'a>(
        &'a self,
        graph: &Fused,
        operand: FusedRef,
        input_value: impl FnOnce(usize) -> Expr<'a>,
        step_result: impl FnOnce(usize) -> Expr<'a>,
    ) -> Expr<'a> {
        match operand {
            FusedRef::Input(input) => input_value(input),
            FusedRef::Step(step) => step_result(step),
            FusedRef::Constant(constant) => {
                let (dtype, bits) = graph.constants()[constant];
                self.constant_with_bits(dtype, bits)
            }
        }
    }

    /// The graph of all the steps so far, with these outputs.
    ///
    /// # Errors
    /// As [`Fused::with_constants`], and if a constant's type cannot hold it or an expression is
    /// from another builder.
    pub fn finish<'a>(&'a self, outputs: impl IntoIterator<Item = Expr<'a>>) -> Result<Fused> {
        let graph = self.finish_unlimited(outputs)?;
        check_limits(graph.len(), graph.inputs().len(), graph.outputs().len())?;
        Ok(graph)
    }

    /// For passes, which may add a few steps to a graph that is at the limit.
    pub(crate) fn finish_unlimited<'a>(
        &'a self,
        outputs: impl IntoIterator<Item = Expr<'a>>,
    ) -> Result<Fused> {
        let step = |output| match self.as_step(output).operand {
            FusedRef::Step(step) => step,
            other => unreachable!("{other} is not a step"),
        };
        let outputs: Vec<_> = outputs.into_iter().map(step).collect();
        let Draft { inputs, constants, steps, first_mistake, .. } = &*self.0.borrow();
        match first_mistake {
            Some(mistake) => Err(mistake.clone().into()),
            None => Fused::unlimited(inputs, constants, steps.clone(), &outputs),
        }
    }

    /// `expr` as a step of this builder, since only a step can be an output.
    pub(crate) fn as_step<'a>(&'a self, expr: Expr<'a>) -> Expr<'a> {
        match expr.operand {
            FusedRef::Step(_) if expr.belongs_to(self) => expr,
            _ => self.apply(Primitive::Unary(UnaryOp::Identity), &[expr]),
        }
    }

    /// Records a mistake in the step that comes next.
    fn fail(&self, mistake: impl FnOnce(usize) -> Mistake) {
        let Draft { steps, first_mistake, .. } = &mut *self.0.borrow_mut();
        first_mistake.get_or_insert_with(|| mistake(steps.len()));
    }

    pub(crate) fn first_mistake(&self) -> Option<Mistake> {
        self.0.borrow().first_mistake.clone()
    }

    pub(crate) fn step_count(&self) -> usize {
        self.0.borrow().steps.len()
    }

    /// The bits of `expr`, if it is a constant.
    pub(crate) fn bits(&self, expr: Expr<'_>) -> Option<u64> {
        match expr.operand {
            FusedRef::Constant(constant) => Some(self.0.borrow().constants[constant].1),
            _ => None,
        }
    }
}
