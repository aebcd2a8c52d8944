//! Finds the points of a step that a mask hides, by abstract interpretation of its program.
//!
//! A comparison of positions is false on one side of a plane. There a selection gives −∞, which stays
//! −∞ when something is added, becomes 0 under `exp`, and stays 0 when it is multiplied or divided. If
//! every reduction of a step then gets its identity, the step need not visit those points.

use std::collections::{BTreeMap, HashMap};

use cutensor::{BinaryOp, DType, Mode, ReductionOp, Scalar, UnaryOp};
use cutensor_core::lowering::Buffer;
use cutensor_core::program::{Instruction, Program, Value};

use super::{Draft, Formula, LabelledSlot};

/// Positions and constants stay below this, so that no type which holds them wraps.
const LARGEST: i64 = i32::MAX as i64;

/// A sum of positions, a constant, and perhaps a parameter.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Affine {
    /// The factor of the position along each mode.
    pub(super) positions: BTreeMap<Mode, i64>,
    pub(super) constant: i64,
    /// The input of the graph, and its factor.
    pub(super) parameter: Option<(usize, i64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum KnownValue {
    Zero,
    NegativeInfinity,
}

/// The abstract value: what is known of a value at every point.
/// A *region* is the points at which an [`Affine`] is positive.
#[derive(Clone, Debug)]
enum Fact {
    Unknown,
    Index(Affine),
    /// A region in which a `Bool` is false, and one in which it is true.
    Test([Option<Affine>; 2]),
    Constant(KnownValue),
    Hidden(Affine, KnownValue),
}

impl Affine {
    fn constant(constant: i64) -> Self {
        Self { constant, ..Self::default() }
    }

    /// `self + sign·other`, unless both have a parameter.
    fn plus(&self, sign: i64, other: &Self) -> Option<Self> {
        let mut sum = self.clone();
        other
            .positions
            .iter()
            .for_each(|(&mode, factor)| *sum.positions.entry(mode).or_default() += sign * factor);
        sum.positions.retain(|_, factor| *factor != 0);
        sum.constant += sign * other.constant;
        let added = other.parameter.map(|(input, factor)| (input, sign * factor));
        sum.parameter = sum.parameter.xor(added);
        (self.parameter.is_none() || added.is_none()).then_some(sum)
    }

    /// The same along other modes; none if one that it has is not among `from`.
    pub(super) fn renamed(&self, from: &[Mode], to: &[Mode]) -> Option<Self> {
        let mut renamed = Self { positions: BTreeMap::new(), ..*self };
        for (mode, factor) in &self.positions {
            *renamed.positions.entry(to[from.iter().position(|own| own == mode)?]).or_default() +=
                factor;
        }
        Some(renamed)
    }
}

/// Of two regions that both hold, the one that follows more modes, as a causal mask does; and of a
/// sliding window's two, the one at the end of the last mode.
fn finer(first: Option<Affine>, second: Option<Affine>) -> Option<Affine> {
    second
        .into_iter()
        .chain(first)
        .max_by_key(|it| (it.positions.len(), it.positions.values().last().copied()))
}

/// What is known of the temporaries so far.
#[derive(Default)]
pub(super) struct Masks {
    facts: HashMap<Buffer, (LabelledSlot, Fact)>,
}

impl Masks {
    /// Takes in the next draft, and gives a region in which all its reductions get their identity.
    pub(super) fn hidden(&mut self, draft: &Draft) -> Option<Affine> {
        let program = match &draft.formula {
            Formula::Program { program, counters, .. }
                if !counters.is_empty() || self.knows_any(draft) =>
            {
                program
            }
            Formula::Program { .. } => return None,
            Formula::Einsum { beta, .. } => {
                let mut factors =
                    draft.inputs[..draft.inputs.len() - usize::from(beta.is_some())].iter();
                return factors.find_map(|it| {
                    if let Fact::Hidden(region, KnownValue::Zero) = self.read(it) {
                        Some(region)
                    } else {
                        None
                    }
                });
            }
        };
        let (mut facts, mut regions) =
            (Vec::with_capacity(program.instructions().len()), Vec::new());
        for (value, &instruction) in program.instructions().iter().enumerate() {
            if let Instruction::Reduce(reduction, term) = instruction {
                regions.push(match (reduction, &facts[term]) {
                    (ReductionOp::Sum, Fact::Hidden(region, KnownValue::Zero))
                    | (ReductionOp::Max, Fact::Hidden(region, KnownValue::NegativeInfinity)) => {
                        Some(region.clone())
                    }
                    _ => None,
                });
            }
            let fact = self
                .fact(draft, program, value, &facts)
                .filter(|fact| fits(fact, program.dtype(value), draft));
            facts.push(fact.unwrap_or(Fact::Unknown));
        }
        for store in program.stores() {
            let (output, fact) = (&draft.outputs[store.output], &facts[store.value]);
            if matches!(output.slot.buffer(), Buffer::Temporary(_))
                && !matches!(fact, Fact::Unknown)
            {
                self.facts.insert(output.slot.buffer(), (output.clone(), fact.clone()));
            }
        }
        let first = regions.first()?.clone();
        first.filter(|_| regions.iter().all(|region| *region == regions[0]))
    }

    fn knows_any(&self, draft: &Draft) -> bool {
        draft.inputs.iter().any(|input| self.facts.contains_key(&input.slot.buffer()))
    }

    fn read(&self, input: &LabelledSlot) -> Fact {
        let tensor = input.slot.buffer_tensor();
        if let (Buffer::Input(index), 0, DType::I64) =
            (input.slot.buffer(), tensor.rank(), tensor.dtype())
        {
            return Fact::Index(Affine { parameter: Some((index, 1)), ..Affine::default() });
        }
        let known = self.facts.get(&input.slot.buffer()).and_then(|(written, fact)| {
            let modes = input.modes_of(written)?;
            let rename = |affine: &Affine| affine.renamed(&written.modes, &modes);
            Some(match fact {
                Fact::Index(index) => Fact::Index(rename(index)?),
                Fact::Test(regions) => {
                    Fact::Test(regions.each_ref().map(|it| it.as_ref().and_then(rename)))
                }
                Fact::Hidden(region, known) => Fact::Hidden(rename(region)?, *known),
                other => other.clone(),
            })
        });
        known.unwrap_or(Fact::Unknown)
    }

    fn fact(&self, draft: &Draft, program: &Program, value: Value, facts: &[Fact]) -> Option<Fact> {
        use Fact::{Constant, Hidden, Index, Test};
        let dtype = program.dtype(value);
        Some(match program.instructions()[value] {
            Instruction::Load(input) => self.read(&draft.inputs[input]),
            Instruction::Counter(counter) => {
                let Formula::Program { counters, .. } = &draft.formula else { return None };
                Index(Affine { positions: [(counters[counter], 1)].into(), ..Affine::default() })
            }
            Instruction::Constant(DType::I64, bits) => Index(Affine::constant(bits as i64)),
            Instruction::Constant(DType::I32, bits) => {
                Index(Affine::constant((bits as i32).into()))
            }
            Instruction::Constant(_, 0) if dtype.is_float() => Constant(KnownValue::Zero),
            Instruction::Constant(_, bits)
                if dtype.is_float() && bits == Scalar::from(f64::NEG_INFINITY).to_bits(dtype) =>
            {
                Constant(KnownValue::NegativeInfinity)
            }
            Instruction::Cast(_, from) => match &facts[from] {
                Test([Some(region), _]) if dtype.is_float() => {
                    Hidden(region.clone(), KnownValue::Zero)
                }
                known @ (Constant(_) | Hidden(..)) if dtype.is_float() => known.clone(),
                index @ Index(_) => index.clone(),
                _ => return None,
            },
            Instruction::Unary(operator, of) => match (operator, &facts[of]) {
                (UnaryOp::Not, Test([is_false, is_true])) => {
                    Test([is_true.clone(), is_false.clone()])
                }
                (UnaryOp::Exp, Hidden(region, KnownValue::NegativeInfinity)) => {
                    Hidden(region.clone(), KnownValue::Zero)
                }
                _ => return None,
            },
            Instruction::Binary(operator, left, right) => {
                let is_positive = |value: Value| match program.instructions()[value] {
                    Instruction::Constant(dtype @ (DType::F32 | DType::F64), bits) => {
                        Scalar::from_bits(bits, dtype).to_complex().re > 0.0
                    }
                    _ => false,
                };
                let swaps = matches!(
                    operator,
                    BinaryOp::Add | BinaryOp::Mul | BinaryOp::And | BinaryOp::Or
                );
                let swapped = || {
                    binary(operator, &facts[right], &facts[left], is_positive(left))
                        .filter(|_| swaps)
                };
                binary(operator, &facts[left], &facts[right], is_positive(right))
                    .or_else(swapped)?
            }
            Instruction::Select(condition, yes, no) => {
                let regions = if let Test(regions) = &facts[condition] {
                    regions.clone()
                } else {
                    [None, None]
                };
                let [is_false, is_true] = regions;
                let (region, known, other) = match (&facts[yes], &facts[no]) {
                    (other, Constant(known @ KnownValue::NegativeInfinity)) => {
                        (is_false, known, other)
                    }
                    (Constant(known), other) => (is_true, known, other),
                    (other, Constant(known)) => (is_false, known, other),
                    _ => return None,
                };
                let inner = if let Hidden(inner, own) = other {
                    Some(inner.clone()).filter(|_| own == known)
                } else {
                    None
                };
                Hidden(finer(region, inner)?, *known)
            }
            _ => return None,
        })
    }
}

/// `is_positive` says that `right` is a positive constant.
fn binary(operator: BinaryOp, left: &Fact, right: &Fact, is_positive: bool) -> Option<Fact> {
    use BinaryOp::{Add, And, Div, Greater, GreaterEqual, Less, LessEqual, Mul, Or, Sub};
    use Fact::{Hidden, Index, Test};
    Some(match (operator, left, right) {
        (Add, Index(left), Index(right)) => Index(left.plus(1, right)?),
        (Sub, Index(left), Index(right)) => Index(left.plus(-1, right)?),
        (Less | LessEqual | Greater | GreaterEqual, Index(left), Index(right)) => {
            let (low, high) =
                if matches!(operator, Less | LessEqual) { (left, right) } else { (right, left) };
            let slack = Affine::constant(matches!(operator, LessEqual | GreaterEqual).into());
            let holds = high.plus(-1, low)?.plus(1, &slack)?;
            Test([Affine::constant(1).plus(-1, &holds), Some(holds)])
        }
        (And | Or, Test(own), other) => {
            let side = usize::from(operator == Or);
            let theirs = if let Test(regions) = other { regions[side].clone() } else { None };
            let mut regions = [None, None];
            regions[side] = finer(own[side].clone(), theirs);
            Test(regions)
        }
        (Add | Sub, Hidden(_, KnownValue::NegativeInfinity), _)
        | (Mul | Div, Hidden(_, KnownValue::Zero), _) => left.clone(),
        (Mul | Div, Hidden(_, KnownValue::NegativeInfinity), _) if is_positive => left.clone(),
        _ => return None,
    })
}

/// Whether a value of `dtype` really is its fact. A parameter may only be added, and only in 64 bits:
/// if that wraps, the parameter is negative or beyond every extent, and so bounds nothing.
fn fits(fact: &Fact, dtype: DType, draft: &Draft) -> bool {
    let Fact::Index(index) = fact else { return true };
    let terms = index
        .positions
        .iter()
        .map(|(&mode, factor)| i128::from(factor.abs()) * draft.extent(mode) as i128);
    let is_small = terms.sum::<i128>() + i128::from(index.constant).abs() < i128::from(LARGEST);
    is_small
        && match index.parameter {
            Some((_, factor)) => factor == 1 && dtype == DType::I64,
            None => matches!(dtype, DType::I32 | DType::I64),
        }
}
