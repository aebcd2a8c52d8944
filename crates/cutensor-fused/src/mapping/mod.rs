//! Maps a graph onto cuTENSOR's element-wise plans.
//!
//! One walk gives each step a [`Formula`]. Where a step does not extend those of its operands, a
//! chain stores an operand in a temporary and goes on; the search for a single plan ends there.

mod emit;
mod formula;

use cutensor_core::lowering::{Buffer, Signature, Slot, Step};

use self::emit::{Chain, widens};
use self::formula::{Factor, Formula, is_foldable, is_power_of_two};
use crate::number::Number;
use crate::part::Part;
use crate::{BinaryOp, DType, Error, ErrorKind, FusedRef, PlanOptions, Primitive, UnaryOp};

/// Why a graph was not mapped.
pub(crate) enum MappingError {
    /// cuTENSOR cannot express it.
    Refusal(String),
    /// It cannot be planned at all.
    Failure(Error),
}

impl MappingError {
    /// The failure, or the refusal as an unsupported request with `prefix` before its reason.
    pub(crate) fn into_error(self, prefix: &str) -> Error {
        match self {
            Self::Refusal(reason) => {
                Error::new(ErrorKind::Unsupported, format!("{prefix}{reason}"))
            }
            Self::Failure(error) => error,
        }
    }
}

impl From<Error> for MappingError {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

type Mapped<T> = Result<T, MappingError>;

fn refusal(reason: impl Into<String>) -> MappingError {
    MappingError::Refusal(reason.into())
}

/// The one binary or trinary operation that computes the graph. Routing checks its layouts.
pub(crate) fn one_plan(part: &Part, signature: &Signature, options: &PlanOptions) -> Mapped<Step> {
    if signature.outputs.len() > 1 {
        return Err(refusal(format!("the graph has {} outputs", signature.outputs.len())));
    }
    let mut mapper = Mapper::walk(part, signature, options, None)?;
    let root = part.traced.graph.outputs()[0];
    let formula = mapper.formula(FusedRef::Step(root)).map_err(|why| mapper.at(root, why))?;
    if formula.terms.len() == 1 {
        return Err(refusal("the graph does not combine two tensors"));
    }
    if formula.pending != Factor::ONE {
        return Err(mapper.at(root, refusal(SCALED_SUM)));
    }
    Ok(emit::step(&formula, &signature.output(0), mapper.claim_operations(root))?)
}

/// Plans that compute the parts in turn.
pub(crate) fn chain(
    parts: &[Part],
    signature: &Signature,
    options: &PlanOptions,
) -> Mapped<Vec<Step>> {
    let mut chain = Chain::default();
    for part in parts {
        Mapper::walk(part, signature, options, Some(&mut chain))?.store_outputs()?;
    }
    Ok(chain.steps)
}

const SCALED_SUM: &str =
    "scales a result whose operands cannot take the factor without changing its value";

#[derive(Clone)]
enum Value {
    Constant(Factor),
    Tensor(Formula),
}

struct Mapper<'a> {
    part: &'a Part,
    signature: &'a Signature,
    propagates_nan: bool,
    /// Absent when the graph must be one plan.
    chain: Option<&'a mut Chain>,
    /// The value of each step so far.
    values: Vec<Value>,
    /// For each step, whether a plan has counted it among its operations.
    is_claimed: Vec<bool>,
}

impl<'a> Mapper<'a> {
    fn walk(
        part: &'a Part,
        signature: &'a Signature,
        options: &PlanOptions,
        chain: Option<&'a mut Chain>,
    ) -> Mapped<Self> {
        let propagates_nan = options.propagates_nan();
        let is_claimed = vec![false; part.traced.graph.len()];
        let mut mapper =
            Self { part, signature, propagates_nan, chain, values: vec![], is_claimed };
        for (step, (primitive, operands)) in part.traced.graph.steps().iter().enumerate() {
            let value = mapper.step(*primitive, operands).map_err(|why| mapper.at(step, why))?;
            mapper.values.push(value);
        }
        Ok(mapper)
    }

    /// Makes `step` the subject of a refusal.
    fn at(&self, step: usize, error: MappingError) -> MappingError {
        let MappingError::Refusal(reason) = error else {
            return error;
        };
        let traced = &self.part.traced;
        refusal(format!(
            "step {} ({}) {reason}",
            traced.origins[step],
            traced.graph.steps()[step].0
        ))
    }

    fn step(&mut self, primitive: Primitive, operands: &[FusedRef]) -> Mapped<Value> {
        let first = operands[0];
        let dtype = self.part.traced.graph.type_of(first);
        if let (Primitive::AsType(DType::ComplexF64), Some(constant)) =
            (primitive, self.constant(first))
        {
            return Ok(Value::Constant(constant));
        }
        let formula = match primitive {
            Primitive::Select => Err(refusal(NO_OPERATOR)),
            _ if !dtype.is_float() && !dtype.is_complex() => {
                Err(refusal(format!("takes {dtype}, which cuTENSOR lacks")))
            }
            _ if dtype.is_complex() && self.chain.is_none() => {
                Err(refusal("is complex, and cuTENSOR's factor of 1 gives an infinity a NaN part"))
            }
            Primitive::AsType(to) => self.converted(first, dtype, to),
            Primitive::Unary(operator) => self.unary(operator, first, dtype),
            Primitive::Binary(operator) => self.binary(operator, first, operands[1], dtype),
        };
        formula.map(Value::Tensor)
    }

    fn unary(&mut self, operator: UnaryOp, operand: FusedRef, dtype: DType) -> Mapped<Formula> {
        use UnaryOp::{Conjugate, Identity, Negate, Relu};
        match operator {
            Identity => return self.formula(operand),
            Negate => return self.scaled(operand, MINUS_ONE, dtype),
            Conjugate => {}
            _ if dtype.is_complex() => return Err(refusal(NO_COMPLEX_OPERATOR)),
            Relu if self.propagates_nan => return Err(refusal(MAY_DROP_NAN)),
            _ if operator.is_in_cutensor() => {}
            _ => return Err(refusal(NO_OPERATOR)),
        }
        self.extended(operand, "is applied to a computed value", |formula| formula.mapped(operator))
    }

    fn binary(
        &mut self,
        operator: BinaryOp,
        left: FusedRef,
        right: FusedRef,
        dtype: DType,
    ) -> Mapped<Formula> {
        use BinaryOp::{Add, Div, Max, Min, Mul, Sub};
        // Multiplying by a reciprocal rounds twice, which is allowed only if cuTENSOR is forced.
        let may_round_twice = self.chain.is_some();
        match (operator, self.constant(left), self.constant(right)) {
            (Mul, Some(factor), None) => self.scaled(right, factor, dtype),
            (Mul, None, Some(factor)) => self.scaled(left, factor, dtype),
            (Div, None, Some(divisor))
                if dtype.is_float() && (may_round_twice || is_power_of_two(divisor.re)) =>
            {
                self.scaled(left, divisor.re.recip().into(), dtype)
            }
            (Div, Some(dividend), None)
                if dtype.is_float() && (may_round_twice || is_power_of_two(dividend.re)) =>
            {
                let reciprocal = self.unary(UnaryOp::Reciprocal, right, dtype)?;
                let scaled = reciprocal.scaled(dividend).filter(|_| is_foldable(dividend, dtype));
                scaled.ok_or_else(|| refusal(UNFOLDABLE))
            }
            (Max, None, Some(Factor::ZERO)) => self.unary(UnaryOp::Relu, left, dtype),
            (Max, Some(Factor::ZERO), None) => self.unary(UnaryOp::Relu, right, dtype),
            (Min | Max, ..) if self.propagates_nan => Err(refusal(MAY_DROP_NAN)),
            (Add | Sub | Mul | Min | Max, ..) => self.combined(operator, left, right, dtype),
            _ => Err(refusal(NO_OPERATOR)),
        }
    }

    fn combined(
        &mut self,
        operator: BinaryOp,
        left: FusedRef,
        right: FusedRef,
        dtype: DType,
    ) -> Mapped<Formula> {
        // Each round stores one operand, and two bare tensors always combine.
        loop {
            let first = self.formula(left)?;
            let (operator, second) = match operator {
                BinaryOp::Sub => (BinaryOp::Add, self.scaled(right, MINUS_ONE, dtype)?),
                _ => (operator, self.formula(right)?),
            };
            if let Some(formula) = first.combined(operator, &second) {
                return Ok(formula);
            }
            let weight = |formula: &Formula| {
                (formula.rounding.is_some(), formula.pending != Factor::ONE, formula.terms.len())
            };
            let fits_three = first.terms.len() + second.terms.len() <= 3;
            let why = match first.rounding.or(second.rounding) {
                Some(_) => AFTER_ROUNDING,
                None if fits_three => SCALED_SUM,
                None => "brings the operands to more than three",
            };
            self.store(if weight(&first) < weight(&second) { right } else { left }, why)?;
        }
    }

    fn scaled(&mut self, operand: FusedRef, factor: Factor, dtype: DType) -> Mapped<Formula> {
        if !is_foldable(factor, dtype) {
            return Err(refusal(UNFOLDABLE));
        }
        self.extended(operand, "has a factor that cannot join the others", |formula| {
            formula.scaled(factor)
        })
    }

    fn converted(&mut self, operand: FusedRef, from: DType, to: DType) -> Mapped<Formula> {
        if !(from == to || widens(from, to) || widens(to, from)) {
            return Err(refusal(format!("converts {from} to {to}, which cuTENSOR cannot")));
        }
        self.extended(operand, AFTER_ROUNDING, |formula| match widens(from, to) {
            true => formula.is_bare().then(|| Formula { dtype: to, ..formula.clone() }),
            false if from == to && formula.is_bare() => Some(formula.clone()),
            false => (formula.rounding.is_none())
                .then(|| Formula { rounding: Some(to), ..formula.clone() }),
        })
    }

    /// Applies `extend` to the formula of `operand`, or else to its stored result.
    fn extended(
        &mut self,
        operand: FusedRef,
        why_not: &str,
        extend: impl Fn(&Formula) -> Option<Formula>,
    ) -> Mapped<Formula> {
        if let Some(formula) = extend(&self.formula(operand)?) {
            return Ok(formula);
        }
        self.store(operand, why_not)?;
        extend(&self.formula(operand)?).ok_or_else(|| refusal(why_not))
    }

    /// Computes a step into a temporary, from which the steps that follow read it.
    fn store(&mut self, operand: FusedRef, why_not: &str) -> Mapped<()> {
        let formula = self.formula(operand)?;
        let FusedRef::Step(step) = operand else { return Err(refusal(why_not)) };
        let operations = self.claim_operations(step);
        let chain = self.chain.as_mut().ok_or_else(|| refusal(why_not))?;
        let model = &self.signature.outputs[self.part.outputs[0]];
        let temporary = chain.temporary(model, formula.result_type())?;
        chain.store(&formula, &temporary, operations)?;
        self.values[step] = Value::Tensor(Formula::new(temporary));
        Ok(())
    }

    fn store_outputs(mut self) -> Mapped<()> {
        let steps = self.part.traced.graph.outputs();
        // An output may be the memory of an input, so only the first to be written may read one.
        for &step in &steps[1..] {
            let operand = FusedRef::Step(step);
            let formula = self.formula(operand).map_err(|why| self.at(step, why))?;
            if formula.terms.iter().any(|term| self.may_be_overwritten(&term.slot)) {
                self.store(operand, "").map_err(|why| self.at(step, why))?;
            }
        }
        for (&step, &output) in steps.iter().zip(&self.part.outputs) {
            let stored = self.formula(FusedRef::Step(step)).and_then(|formula| {
                let destination = self.signature.output(output);
                let operations = self.claim_operations(step);
                let chain = self.chain.as_mut();
                chain.map_or(Ok(()), |chain| chain.store(&formula, &destination, operations))
            });
            stored.map_err(|why| self.at(step, why))?;
        }
        Ok(())
    }

    /// How many arithmetic steps lead to `step` and are not yet counted. Each step counts once, as it
    /// does in a kernel, so a graph has the same FLOPs on every engine.
    fn claim_operations(&mut self, step: usize) -> usize {
        let (mut count, mut pending) = (0, vec![FusedRef::Step(step)]);
        while let Some(operand) = pending.pop() {
            if let FusedRef::Step(step) = operand
                && !std::mem::replace(&mut self.is_claimed[step], true)
            {
                let (primitive, operands) = &self.part.traced.graph.steps()[step];
                let is_move =
                    matches!(primitive, Primitive::AsType(_) | Primitive::Unary(UnaryOp::Identity));
                count += usize::from(!is_move);
                pending.extend(operands);
            }
        }
        count
    }

    fn may_be_overwritten(&self, slot: &Slot) -> bool {
        let is_like =
            |&output: &usize| self.signature.outputs[output].is_equivalent(slot.buffer_tensor());
        matches!(slot.buffer(), Buffer::Input(_)) && self.part.outputs.iter().any(is_like)
    }

    fn constant(&self, operand: FusedRef) -> Option<Factor> {
        match operand {
            FusedRef::Constant(constant) => {
                let (dtype, bits) = self.part.traced.graph.constants()[constant];
                Some(Number::from_bits(dtype, bits).to_complex())
            }
            FusedRef::Step(step) => match self.values[step] {
                Value::Constant(constant) => Some(constant),
                Value::Tensor(_) => None,
            },
            FusedRef::Input(_) => None,
        }
    }

    fn formula(&self, operand: FusedRef) -> Mapped<Formula> {
        match operand {
            FusedRef::Input(input) => {
                let whole = self.signature.input(self.part.inputs[input]);
                Ok(Formula::new(whole.broadcast(&self.part.extents)?))
            }
            FusedRef::Step(step) if let Value::Tensor(formula) = &self.values[step] => {
                Ok(formula.clone())
            }
            _ => {
                Err(refusal("has a constant operand, and cuTENSOR takes constants only as factors"))
            }
        }
    }
}

const MINUS_ONE: Factor = Factor::new(-1.0, 0.0);

const NO_OPERATOR: &str = "is not one of cuTENSOR's operators";
const NO_COMPLEX_OPERATOR: &str = "is not one of cuTENSOR's operators for complex numbers";
const MAY_DROP_NAN: &str = "may drop NaN on cuTENSOR; `with_nan_propagation(false)` allows that";
const UNFOLDABLE: &str = "has a factor that is zero, subnormal or not finite";
const AFTER_ROUNDING: &str = "needs a result rounded in the middle of the plan";
