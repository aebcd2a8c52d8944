//! The expressions that one cuTENSOR plan computes, and the rewrites that keep a graph among them.

use cutensor_core::lowering::Slot;

use crate::{BinaryOp, Complex, DType, UnaryOp};

/// A scalar of a plan.
pub(super) type Factor = Complex<f64>;

/// factor·unary(slot).
#[derive(Clone, Debug)]
pub(super) struct ScaledOperand {
    pub(super) slot: Slot,
    pub(super) unary: UnaryOp,
    pub(super) factor: Factor,
}

impl ScaledOperand {
    pub(super) fn new(slot: Slot) -> Self {
        Self { slot, unary: UnaryOp::Identity, factor: Factor::ONE }
    }

    pub(super) fn dtype(&self) -> DType {
        self.slot.tensor().dtype()
    }
}

/// pending·g(f(A, B), C), or a leading part of that.
#[derive(Clone, Debug)]
pub(super) struct Formula {
    /// One to three.
    pub(super) terms: Vec<ScaledOperand>,
    /// f and then g, one fewer than the terms. Each is `Add`, `Mul`, `Min` or `Max`.
    pub(super) operators: Vec<BinaryOp>,
    /// A factor on the whole that no term could take. A later product may.
    pub(super) pending: Factor,
    /// The type of the arithmetic, which holds every term exactly.
    pub(super) dtype: DType,
    /// The type to which the result is converted. Nothing can follow that in the same plan.
    pub(super) rounding: Option<DType>,
}

impl Formula {
    pub(super) fn new(slot: Slot) -> Self {
        let dtype = slot.tensor().dtype();
        let terms = vec![ScaledOperand::new(slot)];
        Self { terms, operators: vec![], pending: Factor::ONE, dtype, rounding: None }
    }

    pub(super) fn result_type(&self) -> DType {
        self.rounding.unwrap_or(self.dtype)
    }

    /// Whether it only reads a tensor.
    pub(super) fn is_bare(&self) -> bool {
        let is_plain =
            |term: &ScaledOperand| term.unary == UnaryOp::Identity && term.factor == Factor::ONE;
        matches!(&self.terms[..], [term] if is_plain(term)) && self.rounding.is_none()
    }

    pub(super) fn mapped(&self, unary: UnaryOp) -> Option<Self> {
        let mut result = self.is_bare().then(|| self.clone())?;
        result.terms[0].unary = unary;
        Some(result)
    }

    pub(super) fn scaled(&self, factor: Factor) -> Option<Self> {
        if self.rounding.is_some() {
            return None;
        }
        let pending = product(self.pending, factor, self.dtype)?;
        let mut result = Self { pending: Factor::ONE, ..self.clone() };
        if result.absorb(pending, self.terms.len()).is_some() {
            return Some(result);
        }
        (self.terms.len() > 1).then(|| Self { pending, ..self.clone() })
    }

    /// Moves `factor` into the expression of the first `count` terms.
    fn absorb(&mut self, factor: Factor, count: usize) -> Option<()> {
        let last = count - 1;
        if factor == Factor::ONE {
            return Some(());
        }
        if last > 0 {
            match self.operators[last - 1] {
                // Reordering complex products moves their NaN parts and signed zeros.
                _ if self.dtype.is_complex() => return None,
                BinaryOp::Mul => {}
                // Any other factor rounds before the terms cancel, or changes the sign of a zero sum.
                BinaryOp::Add if factor.re < 0.0 || !is_power_of_two(factor.re) => return None,
                operator => {
                    // Only a minimum or maximum gets here with a negative factor.
                    if factor.re < 0.0 {
                        self.operators[last - 1] =
                            if operator == BinaryOp::Min { BinaryOp::Max } else { BinaryOp::Min };
                    }
                    self.absorb(factor, last)?;
                }
            }
        }
        self.terms[last].factor = product(self.terms[last].factor, factor, self.dtype)?;
        Some(())
    }

    /// `operator` commutes, so either side may be the longer.
    pub(super) fn combined(&self, operator: BinaryOp, other: &Self) -> Option<Self> {
        let (long, short) =
            if self.terms.len() < other.terms.len() { (other, self) } else { (self, other) };
        if long.terms.len() > 2
            || short.terms.len() > 1
            || long.rounding.or(short.rounding).is_some()
        {
            return None;
        }
        let mut result = Self { pending: Factor::ONE, ..long.clone() };
        result.terms.push(short.terms[0].clone());
        result.operators.push(operator);
        if long.pending != Factor::ONE && operator != BinaryOp::Mul {
            return None;
        }
        result.absorb(long.pending, result.terms.len())?;
        Some(result)
    }
}

/// Whether cuTENSOR multiplies by `factor` as the graph would. For a zero it may read nothing.
pub(super) fn is_foldable(factor: Factor, dtype: DType) -> bool {
    let is_normal = |part: f64| match dtype.real() {
        DType::F64 => part.is_normal(),
        _ => (part as f32).is_normal(),
    };
    factor != Factor::ZERO
        && [factor.re, factor.im].iter().all(|&part| part == 0.0 || is_normal(part))
}

pub(super) fn is_power_of_two(value: f64) -> bool {
    value.is_normal() && value.to_bits() << (u64::BITS - f64::MANTISSA_DIGITS + 1) == 0
}

fn product(left: Factor, right: Factor, dtype: DType) -> Option<Factor> {
    if left == Factor::ONE {
        return Some(right);
    } else if right == -Factor::ONE {
        return Some(-left);
    }
    let product = Factor::from(left.re * right.re);
    (!dtype.is_complex() && is_foldable(product, dtype)).then_some(product)
}
