//! The CUDA C++ for types, literals, operators and casts. Operands are names or in parentheses.

use cutensor_core::{BinaryOp, DType, ReductionOp, TypeClass, UnaryOp};

/// The type of a value.
pub(super) fn value_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F64 => "double",
        other => other.name(),
    }
}

/// The type of an element in memory, where a `Bool` may be any byte.
pub(super) fn element_type(dtype: DType) -> &'static str {
    if dtype == DType::Bool { "u8" } else { value_type(dtype) }
}

/// The type in which integers wrap. Narrower ones would be promoted to `int`, which must not
/// overflow.
fn wrapping_type(dtype: DType) -> &'static str {
    if dtype.size() == 8 { "u64" } else { "u32" }
}

/// A literal with exactly these bits.
pub(super) fn constant(dtype: DType, bits: u128) -> String {
    match dtype {
        DType::F32 => format!("__uint_as_float({bits:#x}u)"),
        DType::F64 => format!("__longlong_as_double((i64){bits:#x}ull)"),
        _ if dtype.is_complex() => {
            let (part, width) = (dtype.real(), 4 * dtype.size());
            let (re, im) =
                (constant(part, bits & ((1 << width) - 1)), constant(part, bits >> width));
            format!("{}{{{re}, {im}}}", value_type(dtype))
        }
        _ => format!("({}){bits:#x}ull", value_type(dtype)),
    }
}

pub(super) fn identity(reduction: ReductionOp, dtype: DType) -> String {
    constant(dtype, reduction.identity(dtype).to_bits(dtype))
}

pub(super) fn unary(operator: UnaryOp, dtype: DType, x: &str) -> String {
    use UnaryOp::*;
    let (name, kind) = (operator.name(), value_type(dtype));
    let negated = || format!("({kind})(0 - ({}){x})", wrapping_type(dtype));
    match operator {
        _ if dtype.is_complex() => format!("complex_{name}({x})"),
        Not => format!("!{x}"),
        Negate if dtype.is_integer() => negated(),
        Abs if dtype.is_integer() => format!("{x} < 0 ? {} : {x}", negated()),
        Sign if dtype.is_integer() => format!("({kind})({x} > 0 ? 1 : {x} == 0 ? 0 : -1)"),
        Negate => format!("-{x}"),
        Abs if dtype.is_half() => format!("({kind})({x} & 0x7fff)"),
        Abs => format!("fabs({x})"),
        Relu => format!("{x} < 0 ? ({kind})0 : {x}"),
        Round => format!("rint({x})"),
        Reciprocal => format!("1 / {x}"),
        Mish => format!("multiply({x}, tanh(softplus({x})))"),
        Swish => format!("multiply({x}, sigmoid({x}))"),
        SoftSign => format!("{x} / (1 + fabs({x}))"),
        Asin => format!("asin({x})"),
        Acos => format!("acos({x})"),
        Atan => format!("atan({x})"),
        Asinh => format!("asinh({x})"),
        Acosh => format!("acosh({x})"),
        Atanh => format!("atanh({x})"),
        // The rest have NumPy's names, in CUDA or in the prelude.
        _ => format!("{name}({x})"),
    }
}

pub(super) fn binary(operator: BinaryOp, dtype: DType, x: &str, y: &str) -> String {
    use BinaryOp::*;
    let (name, kind, unsigned) = (operator.name(), value_type(dtype), wrapping_type(dtype));
    let bits = 8 * dtype.size();
    let infix = |symbol: &str| format!("{x} {symbol} {y}");
    let wrapping = |symbol: &str| format!("({kind})(({unsigned}){x} {symbol} ({unsigned}){y})");
    match operator {
        _ if dtype.is_complex() => format!("complex_{name}({x}, {y})"),
        Equal => infix("=="),
        NotEqual => infix("!="),
        Less => infix("<"),
        LessEqual => infix("<="),
        Greater => infix(">"),
        GreaterEqual => infix(">="),
        And | Mul | Min | Fmin if dtype == DType::Bool => infix("&&"),
        Or | Add | Max | Fmax if dtype == DType::Bool => infix("||"),
        Min | Fmin if dtype.is_integer() => format!("{x} < {y} ? {x} : {y}"),
        Max | Fmax if dtype.is_integer() => format!("{x} > {y} ? {x} : {y}"),
        BitAnd => wrapping("&"),
        BitOr => wrapping("|"),
        BitXor => wrapping("^"),
        // C leaves other counts undefined.
        ShiftLeft => format!("({unsigned}){y} < {bits} ? {} : ({kind})0", wrapping("<<")),
        ShiftRight if dtype.is_signed_integer() => {
            format!("({kind})({x} >> (({unsigned}){y} < {bits} ? {y} : {bits} - 1))")
        }
        ShiftRight => format!("({kind})({y} < {bits} ? {x} >> {y} : 0)"),
        Add if dtype.is_integer() => wrapping("+"),
        Sub if dtype.is_integer() => wrapping("-"),
        Mul if dtype.is_integer() => wrapping("*"),
        Pow | FloorDiv if dtype.is_signed_integer() => {
            format!("signed_{name}<{unsigned}>({x}, {y})")
        }
        Pow if dtype.is_integer() => format!("unsigned_power<{unsigned}>({x}, {y})"),
        FloorDiv if dtype.is_integer() => format!("({kind})({y} == 0 ? 0 : {x} / {y})"),
        Remainder | Fmod if dtype.is_signed_integer() => format!("signed_{name}({x}, {y})"),
        Remainder | Fmod if dtype.is_integer() => format!("({kind})({y} == 0 ? 0 : {x} % {y})"),
        // C has functions of these names, which mean something else or leave the sign of zero open.
        Remainder => format!("floor_remainder({x}, {y})"),
        Fmin | Fmax => format!("{name}_ordered({x}, {y})"),
        Hypot => format!("hypotenuse({x}, {y})"),
        Atan2 => format!("atan2({x}, {y})"),
        Complex => format!("{}{{{x}, {y}}}", value_type(operator.result_type(dtype))),
        Sub => format!("add({x}, -{y})"),
        Div => infix("/"),
        Pow => format!("pow({x}, {y})"),
        _ => format!("{name}({x}, {y})"),
    }
}

/// `x * y + total`, fused for floats.
pub(super) fn multiply_add(dtype: DType, x: &str, y: &str, total: &str) -> String {
    match dtype.class() {
        TypeClass::Complex => format!("complex_fma({x}, {y}, {total})"),
        TypeClass::Float => format!("fma({x}, {y}, {total})"),
        // Without short circuits, so that an inner loop has no branches.
        TypeClass::Bool => format!("{x} & {y} | {total}"),
        TypeClass::Unsigned | TypeClass::Signed => {
            let (kind, unsigned) = (value_type(dtype), wrapping_type(dtype));
            format!("({kind})(({unsigned}){x} * ({unsigned}){y} + ({unsigned}){total})")
        }
    }
}

/// `factor * x`, or `x` untouched if `factor` is one.
pub(super) fn scale(dtype: DType, factor: &str, x: &str) -> String {
    let product = binary(BinaryOp::Mul, dtype, factor, x);
    match dtype.class() {
        TypeClass::Complex => {
            format!("{factor}.re == 1 && {factor}.im == 0 ? {x} : {product}")
        }
        TypeClass::Float => format!("{factor} == 1 ? {x} : {product}"),
        TypeClass::Bool | TypeClass::Unsigned | TypeClass::Signed => product,
    }
}

pub(super) fn is_nonzero(dtype: DType, x: &str) -> String {
    if dtype.is_complex() { format!("({x}.re != 0 || {x}.im != 0)") } else { format!("({x} != 0)") }
}

pub(super) fn cast(to: DType, from: DType, x: &str) -> String {
    let kind = value_type(to);
    match to {
        _ if to == from => x.to_owned(),
        _ if from.is_half() => cast(to, DType::F32, &format!("{from}_to_float({x})")),
        _ if from.is_complex() => {
            let part = value_type(to.real());
            format!("{kind}{{({part}){x}.re, ({part}){x}.im}}")
        }
        _ if to.is_complex() => format!("{kind}{{{}, 0}}", cast(to.real(), from, x)),
        _ if to.is_half() && from == DType::F64 => format!("double_to_{to}({x})"),
        DType::BF16 if from.is_integer() && from.size() > 2 => format!("integer_to_bf16({x})"),
        _ if to.is_half() => format!("float_to_{to}({})", cast(DType::F32, from, x)),
        DType::Bool => is_nonzero(from, x),
        _ if to.is_integer() && from.is_float() => {
            let (lowest, highest) =
                (identity(ReductionOp::Max, to), identity(ReductionOp::Min, to));
            format!("saturating_cast({x}, {lowest}, {highest})")
        }
        _ => format!("({kind}){x}"),
    }
}
