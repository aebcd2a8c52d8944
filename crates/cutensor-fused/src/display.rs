//! A graph as text.

use std::fmt;

use crate::number::Number;
use crate::{BinaryOp, DType, Fused, FusedRef, Primitive};

/// One line for each step, in the syntax that [`Fused::parse`] reads. Input `i` is `xi`, step `i` is
/// `ti` and output `i` is `yi`.
///
/// ```
/// use cutensor_fused::{DType, Fused};
///
/// let graph = Fused::parse("y = tanh(0.1 * a) > b", &[("a", DType::F32), ("b", DType::F32)])?;
/// let text = "# x0: f32, x1: f32\nt0 = f32(0.1) * x0\nt1 = tanh(t0)\nt2 = t1 > x1\ny0 = t2";
/// assert_eq!(graph.to_string(), text);
/// # Ok::<(), cutensor_fused::Error>(())
/// ```
impl fmt::Display for Fused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (input, dtype) in self.inputs().iter().enumerate() {
            write!(f, "{} x{input}: {dtype}", if input == 0 { "#" } else { "," })?;
        }
        for (step, (primitive, operands)) in self.steps().iter().enumerate() {
            if step > 0 || !self.inputs().is_empty() {
                writeln!(f)?;
            }
            let operands: Vec<_> = operands.iter().map(|&operand| self.spell(operand)).collect();
            match symbol(*primitive) {
                Some(symbol) => write!(f, "t{step} = {} {symbol} {}", operands[0], operands[1])?,
                None => write!(f, "t{step} = {primitive}({})", operands.join(", "))?,
            }
        }
        let mut outputs = self.outputs().iter().enumerate();
        outputs.try_for_each(|(output, step)| write!(f, "\ny{output} = t{step}"))
    }
}

impl Fused {
    fn spell(&self, operand: FusedRef) -> String {
        match operand {
            FusedRef::Input(input) => format!("x{input}"),
            FusedRef::Step(step) => format!("t{step}"),
            FusedRef::Constant(constant) => {
                let (dtype, bits) = self.constants()[constant];
                format!("{dtype}({})", shortest(dtype, bits))
            }
        }
    }
}

/// The constant with as few digits as give the same bits when read back.
fn shortest(dtype: DType, bits: u64) -> Number {
    let exact = Number::from_bits(dtype, bits);
    let Number::Real(value) = exact else {
        return exact;
    };
    (0..f64::DIGITS as usize)
        .filter_map(|digits| format!("{value:.digits$e}").parse().ok().map(Number::Real))
        .find(|short| short.to_scalar().to_bits(dtype) == bits.into())
        .unwrap_or(exact)
}

fn symbol(primitive: Primitive) -> Option<&'static str> {
    let Primitive::Binary(operator) = primitive else {
        return None;
    };
    Some(match operator {
        BinaryOp::Add => "+",
        BinaryOp::Sub => "-",
        BinaryOp::Mul => "*",
        BinaryOp::Div => "/",
        BinaryOp::FloorDiv => "//",
        BinaryOp::Remainder => "%",
        BinaryOp::Pow => "**",
        BinaryOp::And | BinaryOp::BitAnd => "&",
        BinaryOp::Or | BinaryOp::BitOr => "|",
        BinaryOp::ShiftLeft => "<<",
        BinaryOp::ShiftRight => ">>",
        BinaryOp::Equal => "==",
        BinaryOp::NotEqual => "!=",
        BinaryOp::Less => "<",
        BinaryOp::LessEqual => "<=",
        BinaryOp::Greater => ">",
        BinaryOp::GreaterEqual => ">=",
        _ => return None,
    })
}
