//! Each operator on single values: exact for integers, and in double precision otherwise.

use cutensor::{BinaryOp, DType, ReductionOp, UnaryOp};
use num_complex::Complex64;

use crate::Value::{self, Complex, Integer, Real};
use crate::value::limits;

/// Applies an operator to a value of `dtype`, at which integers wrap. The absolute value and the
/// parts of a complex number come back as complex numbers.
pub fn unary(operator: UnaryOp, value: Value, dtype: DType) -> Value {
    match value {
        Integer(x) => Integer(integer_unary(operator, x)).cast(dtype),
        Real(x) => Real(real_unary(operator, x)),
        Complex(z) => Complex(complex_unary(operator, z)),
    }
}

/// Applies an operator to two values of `dtype`. A comparison gives the integer 0 or 1.
pub fn binary(operator: BinaryOp, left: Value, right: Value, dtype: DType) -> Value {
    if let Some(truth) = comparison(operator, left, right) {
        return Integer(truth.into());
    }
    match (left, right) {
        (Integer(x), Integer(y)) => Integer(integer_binary(operator, x, y, dtype)).cast(dtype),
        (Real(x), Real(y)) if operator == BinaryOp::Complex => Complex(Complex64::new(x, y)),
        (Real(x), Real(y)) => Real(real_binary(operator, x, y)),
        _ => Complex(complex_binary(operator, left.complex(), right.complex())),
    }
}

/// What a reduction combines with, and what it gives for no elements.
pub fn reduction(reduction: ReductionOp, dtype: DType) -> (BinaryOp, Value) {
    let (least, greatest) = match dtype.is_float() || dtype.is_complex() {
        true => (Real(f64::NEG_INFINITY), Real(f64::INFINITY)),
        false => (Integer(limits(dtype).0), Integer(limits(dtype).1)),
    };
    match reduction {
        ReductionOp::Sum => (BinaryOp::Add, Integer(0).cast(dtype)),
        ReductionOp::Product => (BinaryOp::Mul, Integer(1).cast(dtype)),
        ReductionOp::Min => (BinaryOp::Min, greatest),
        ReductionOp::Max => (BinaryOp::Max, least),
        other => panic!("the reference lacks {other:?}"),
    }
}

fn comparison(operator: BinaryOp, left: Value, right: Value) -> Option<bool> {
    use std::cmp::Ordering::{Equal, Greater, Less};
    let order = || match (left, right) {
        (Integer(x), Integer(y)) => x.partial_cmp(&y),
        _ => left.complex().re.partial_cmp(&right.complex().re),
    };
    match operator {
        BinaryOp::Equal => Some(left == right),
        BinaryOp::NotEqual => Some(left != right),
        BinaryOp::Less => Some(order() == Some(Less)),
        BinaryOp::LessEqual => Some(matches!(order(), Some(Less | Equal))),
        BinaryOp::Greater => Some(order() == Some(Greater)),
        BinaryOp::GreaterEqual => Some(matches!(order(), Some(Greater | Equal))),
        _ => None,
    }
}

fn integer_unary(operator: UnaryOp, x: i128) -> i128 {
    use UnaryOp::*;
    match operator {
        Identity | Conjugate | Ceil | Floor | Round | Trunc | Real => x,
        Sign => x.signum(),
        Negate => -x,
        Abs => x.abs(),
        Relu => x.max(0),
        Not => (x == 0).into(),
        other => panic!("{other:?} is not defined for integers"),
    }
}

fn integer_binary(operator: BinaryOp, x: i128, y: i128, dtype: DType) -> i128 {
    use BinaryOp::*;
    let is_count = (0..8 * dtype.size() as i128).contains(&y);
    match operator {
        Add | Or => x + y,
        Sub => x - y,
        Mul | And => x.wrapping_mul(y),
        Min | Fmin => x.min(y),
        Max | Fmax => x.max(y),
        BitAnd => x & y,
        BitOr => x | y,
        BitXor => x ^ y,
        ShiftLeft if is_count => x.wrapping_mul(2i128.pow(y as u32)),
        ShiftLeft => 0,
        ShiftRight if is_count => x.div_euclid(2i128.pow(y as u32)),
        ShiftRight => -i128::from(x < 0),
        FloorDiv | Remainder | Fmod if y == 0 => 0,
        Remainder => (x % y + y) % y,
        Fmod => x % y,
        FloorDiv => (x * y.signum()).div_euclid(y.abs()),
        Pow if y < 0 && x.abs() != 1 => 0,
        Pow => (0..64).rev().fold(1i128, |power, bit| {
            power.wrapping_mul(power).wrapping_mul(if y.abs() >> bit & 1 == 1 { x } else { 1 })
        }),
        other => panic!("{other:?} is not defined for integers"),
    }
}

fn real_unary(operator: UnaryOp, x: f64) -> f64 {
    use UnaryOp::*;
    match operator {
        Identity | Conjugate | Real => x,
        Sign if x == 0.0 => 0.0,
        Sign => x.signum(),
        Trunc => x.trunc(),
        Exp2 => libm::exp2(x),
        Negate => -x,
        Abs => x.abs(),
        Sqrt => x.sqrt(),
        Rsqrt => 1.0 / x.sqrt(),
        Reciprocal => 1.0 / x,
        Exp => libm::exp(x),
        Expm1 => libm::expm1(x),
        Log => libm::log(x),
        Log1p => libm::log1p(x),
        Sin => libm::sin(x),
        Cos => libm::cos(x),
        Tan => libm::tan(x),
        Sinh => libm::sinh(x),
        Cosh => libm::cosh(x),
        Tanh => libm::tanh(x),
        Asin => libm::asin(x),
        Acos => libm::acos(x),
        Atan => libm::atan(x),
        Asinh => libm::asinh(x),
        Acosh if x < 1.0 => f64::NAN,
        Acosh => libm::acosh(x),
        Log2 => x.log2(),
        Log10 => x.log10(),
        Atanh => libm::atanh(x),
        Erf => libm::erf(x),
        ErfInv => inverse_erf(x),
        Ceil => x.ceil(),
        Floor => x.floor(),
        Round => x.round_ties_even(),
        Relu => real_binary(BinaryOp::Max, x, 0.0),
        Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
        Swish => x * real_unary(Sigmoid, x),
        SoftPlus => real_binary(BinaryOp::LogAddExp, x, 0.0),
        Mish => x * libm::tanh(real_unary(SoftPlus, x)),
        SoftSign => x / (1.0 + x.abs()),
        other => panic!("{other:?} is not defined for real numbers"),
    }
}

/// Bisects on the bits of the answer, which are ordered as the non-negative numbers are.
fn inverse_erf(y: f64) -> f64 {
    let size = y.abs();
    if size >= 1.0 || size.is_nan() {
        return if size == 1.0 { y * f64::INFINITY } else { f64::NAN };
    }
    let too_small = |x| if size < 0.5 { libm::erf(x) < size } else { libm::erfc(x) > 1.0 - size };
    let (mut low, mut high) = (0, 7f64.to_bits());
    while low < high {
        let middle = low.midpoint(high);
        if too_small(f64::from_bits(middle)) { low = middle + 1 } else { high = middle }
    }
    f64::from_bits(low).copysign(y)
}

fn real_binary(operator: BinaryOp, x: f64, y: f64) -> f64 {
    use BinaryOp::*;
    match operator {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Pow => libm::pow(x, y),
        Hypot => libm::hypot(x, y),
        Atan2 => libm::atan2(x, y),
        CopySign => x.copysign(y),
        Fmin | Fmax if x.is_nan() => y,
        Fmin | Fmax if y.is_nan() => x,
        _ if x.is_nan() || y.is_nan() => f64::NAN,
        Min | Fmin => std::cmp::min_by(x, y, f64::total_cmp),
        Max | Fmax => std::cmp::max_by(x, y, f64::total_cmp),
        Fmod => libm::fmod(x, y),
        Remainder => match libm::fmod(x, y) {
            rest if rest * y.signum() < 0.0 => rest + y,
            rest => rest.copysign(y),
        },
        LogAddExp if x == y => x + std::f64::consts::LN_2,
        LogAddExp => x.max(y) + libm::log1p(libm::exp(-(x - y).abs())),
        FloorDiv if y == 0.0 => x / y,
        FloorDiv => {
            let remainder = x % y;
            let truncated = ((x - remainder) / y).round();
            truncated - f64::from(remainder != 0.0 && (remainder < 0.0) != (y < 0.0))
        }
        other => panic!("{other:?} is not defined for real numbers"),
    }
}

// These five take sines from `libm`. Those of `num_complex` are the C library's, which MinGW gets wrong.

fn exp(z: Complex64) -> Complex64 {
    if z.im == 0.0 || !z.im.is_finite() {
        return z.exp();
    }
    Complex64::new(libm::cos(z.im), libm::sin(z.im)) * z.re.exp()
}

fn sin(z: Complex64) -> Complex64 {
    Complex64::new(libm::sin(z.re) * z.im.cosh(), libm::cos(z.re) * z.im.sinh())
}

fn cos(z: Complex64) -> Complex64 {
    Complex64::new(libm::cos(z.re) * z.im.cosh(), -libm::sin(z.re) * z.im.sinh())
}

fn sinh(z: Complex64) -> Complex64 {
    Complex64::new(z.re.sinh() * libm::cos(z.im), z.re.cosh() * libm::sin(z.im))
}

fn cosh(z: Complex64) -> Complex64 {
    Complex64::new(z.re.cosh() * libm::cos(z.im), z.re.sinh() * libm::sin(z.im))
}

fn complex_unary(operator: UnaryOp, z: Complex64) -> Complex64 {
    use UnaryOp::*;
    let one = Complex64::ONE;
    match operator {
        Identity => z,
        Conjugate => z.conj(),
        Negate => -z,
        Abs => z.norm().into(),
        Sqrt => z.sqrt(),
        Rsqrt => one.fdiv(z.sqrt()),
        Reciprocal => one.fdiv(z),
        Exp => exp(z),
        Expm1 => exp(z) - 1.0,
        Log => z.ln(),
        Log1p => (z + 1.0).ln(),
        Sigmoid => one.fdiv(exp(-z) + 1.0),
        Sin => sin(z),
        Cos => cos(z),
        Tan => sin(z).fdiv(cos(z)),
        Sinh => sinh(z),
        Cosh => cosh(z),
        Tanh => sinh(z).fdiv(cosh(z)),
        Real => z.re.into(),
        Imag => z.im.into(),
        Round => Complex64::new(z.re.round_ties_even(), z.im.round_ties_even()),
        Sign if z == Complex64::ZERO => z,
        Sign => Complex64::from_polar(1.0, z.arg()),
        Exp2 => exp(z * std::f64::consts::LN_2),
        Log2 => z.ln() / std::f64::consts::LN_2,
        Log10 => z.ln() / std::f64::consts::LN_10,
        // The textbook logarithms, each in the half plane where its sum does not cancel.
        Asinh | Atanh if z.re.is_sign_negative() => -complex_unary(operator, -z),
        Asinh => (z + Complex64::new((1.0 - z.im) * (1.0 + z.im) + z.re * z.re, 2.0 * z.re * z.im)
            .sqrt())
        .ln(),
        Atanh => {
            (Complex64::new(1.0 + z.re, z.im).ln() - Complex64::new(1.0 - z.re, -z.im).ln()) / 2.0
        }
        Asin | Atan => {
            let twin = if operator == Asin { Asinh } else { Atanh };
            let turned = complex_unary(twin, Complex64::new(-z.im, z.re));
            Complex64::new(turned.im, -turned.re)
        }
        Acosh => (z + (z + 1.0).sqrt() * (z - 1.0).sqrt()).ln(),
        Acos => {
            let twin = complex_unary(Acosh, z);
            Complex64::new(twin.im.abs(), -twin.re.copysign(z.im))
        }
        other => panic!("{other:?} is not defined for complex numbers"),
    }
}

fn complex_binary(operator: BinaryOp, x: Complex64, y: Complex64) -> Complex64 {
    use BinaryOp::*;
    match operator {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x.fdiv(y),
        Pow => exp(y * x.ln()),
        other => panic!("{other:?} is not defined for complex numbers"),
    }
}
