//! Values with error bounds. A tolerance is not chosen: it is what rounding each step at the
//! operation's precision can do to the result.

use cutensor::{BinaryOp, ComputeType, DType, UnaryOp};
use num_complex::Complex64;

use super::scalar;
use crate::Value::{self, Complex, Integer, Real};

/// Units in the last place that a function other than plain arithmetic may be off by.
const FUNCTION_ULPS: f64 = 8.0;
/// An error that matters only by leaving the sign of a zero open.
const EITHER_ZERO: f64 = f64::MIN_POSITIVE;

/// What a correct engine may give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Estimate {
    /// Anything within this distance of the value.
    Near(Value, f64),
    /// An infinity or NaN; which one depends on the order of the arithmetic.
    NonFinite,
    /// Anything, as at a pole that rounding may or may not cross.
    Unspecified,
}

use Estimate::{Near, NonFinite, Unspecified};

impl Estimate {
    /// Exactly this value.
    pub fn exact(value: Value) -> Self {
        Near(value, 0.0)
    }

    /// Whether `found` is right for this result stored as `dtype`.
    pub fn admits(self, found: Value, dtype: DType) -> bool {
        let (value, error) = match self {
            Near(value, error) => (value, error),
            NonFinite => return !found.is_finite() || matches!(found, Integer(_)),
            Unspecified => return true,
        };
        if matches!(value, Integer(_)) {
            return found == value.cast(dtype);
        } else if dtype == DType::Bool && reaches_zero(value, error) {
            return matches!(found, Integer(0 | 1));
        }
        // Casts are monotonic, so the ends of the range bound all that it can become.
        let within = |centre: f64, found: Value| {
            let [low, high] =
                [centre - error, centre + error].map(|end| Real(end).cast(dtype.real()));
            match (low, found, high) {
                (Integer(low), Integer(found), Integer(high)) => (low..=high).contains(&found),
                (Real(low), Real(found), Real(high)) => {
                    (low..=high).contains(&found) || (low.is_nan() && found.is_nan())
                }
                _ => false,
            }
        };
        let Complex64 { re, im } = value.complex();
        match found {
            Complex(found) => within(re, Real(found.re)) && within(im, Real(found.im)),
            _ => within(re, found),
        }
    }
}

/// The arithmetic of one operation: its type, and how coarsely an engine may round.
#[derive(Clone, Copy, Debug)]
pub struct Arithmetic {
    /// The type that operands convert to.
    pub dtype: DType,
    /// The spacing of numbers just above one.
    pub(super) epsilon: f64,
    pub(super) smallest_normal: f64,
    pub(super) largest: f64,
    /// Whether an engine may use less range than `dtype` has.
    reduced: bool,
    is_cutensor: bool,
}

impl Arithmetic {
    /// Arithmetic in `dtype`, which is not a half type, at its full precision.
    pub fn of(dtype: DType) -> Self {
        let (epsilon, smallest_normal, largest) = match dtype.real() {
            DType::F64 => (f64::EPSILON, f64::MIN_POSITIVE, f64::MAX),
            _ => (f32::EPSILON.into(), f32::MIN_POSITIVE.into(), f32::MAX.into()),
        };
        Self { dtype, epsilon, smallest_normal, largest, reduced: false, is_cutensor: false }
    }

    /// The same, with the loss that a compute type permits.
    #[must_use]
    pub fn permitting(self, compute: ComputeType) -> Self {
        let coarser =
            |epsilon| Self { epsilon, largest: self.largest / 2.0, reduced: true, ..self };
        match compute {
            ComputeType::F16 => Self {
                smallest_normal: 2f64.powi(-14),
                largest: 65_504.0,
                ..coarser(2f64.powi(-10))
            },
            ComputeType::BF16 => coarser(2f64.powi(-7)),
            ComputeType::TF32 => coarser(2f64.powi(-10)),
            ComputeType::TF32x3
            | ComputeType::BF16x9
            | ComputeType::F16x4
            | ComputeType::F64Emulated => coarser(8.0 * self.epsilon),
            _ => self,
        }
    }

    /// The same on cuTENSOR, which may carry out a multiplication by one. That turns the finite part
    /// of a complex infinity into NaN. Its minimum or maximum of −0 and 0 may be either.
    #[must_use]
    pub fn on_cutensor(self) -> Self {
        Self { is_cutensor: true, ..self }
    }

    /// Converts an element or a scalar to the arithmetic's type.
    pub fn load(&self, value: Value) -> Estimate {
        let widest = match value.cast(self.dtype) {
            exact @ Integer(_) => return Estimate::exact(exact),
            Real(_) => DType::F64,
            Complex(_) => DType::ComplexF64,
        };
        self.rounded(value.cast(widest), 0.0, true)
    }

    /// Converts a result to another type in the middle of a program.
    pub fn cast(estimate: Estimate, dtype: DType) -> Estimate {
        match estimate {
            Near(value, 0.0) => Estimate::exact(value.cast(dtype)),
            Near(value, error) => match spread(
                neighbours(value, error).map(|near| near.cast(dtype)),
                value.cast(dtype),
            ) {
                // Integers carry no error, and a range that holds zero may be either `Bool`.
                Some(moved) if matches!(value.cast(dtype), Integer(_)) && moved > 0.0 => {
                    Unspecified
                }
                Some(_) if dtype == DType::Bool && reaches_zero(value, error) => Unspecified,
                Some(moved) => Near(value.cast(dtype), moved),
                None => Unspecified,
            },
            NonFinite if dtype.is_float() || dtype.is_complex() => NonFinite,
            _ => Unspecified,
        }
    }

    /// Multiplies by α, β or γ. A factor of one changes nothing, not even an infinity.
    pub fn scale(&self, factor: Value, estimate: Estimate) -> Estimate {
        match (factor.complex(), estimate) {
            (Complex64::ONE, Near(value @ Complex(_), _))
                if self.is_cutensor && !value.is_finite() =>
            {
                NonFinite
            }
            (Complex64::ONE, _) => estimate,
            (Complex64::ZERO, Near(value, _))
                if !matches!(value, Integer(_)) && value.is_finite() =>
            {
                Near(factor.cast(self.dtype), EITHER_ZERO)
            }
            (Complex64::ZERO, _) if self.dtype.is_float() || self.dtype.is_complex() => Unspecified,
            _ => self.binary(BinaryOp::Mul, self.load(factor), estimate),
        }
    }

    /// Applies a function of one value.
    pub fn unary(&self, operator: UnaryOp, estimate: Estimate) -> Estimate {
        use UnaryOp::*;
        let apply = |value| scalar::unary(operator, value, self.dtype);
        let moves_bits = matches!(operator, Identity | Negate | Conjugate | Real | Imag);
        let (input, error) = match estimate {
            NonFinite if matches!(operator, Real | Imag) => return Unspecified,
            Near(input, error) if moves_bits || matches!(input, Integer(_)) => {
                return Near(apply(input), error);
            }
            Near(input, error) => (input, error),
            _ => return if moves_bits { estimate } else { Unspecified },
        };
        let (value, complex) = (apply(input), self.dtype.is_complex());
        let Some(moved) = spread(neighbours(input, error).map(apply), value) else {
            return Unspecified;
        };
        // The ends of a range bound a function only if no pole or whole swing lies between them.
        let wild = match operator {
            Reciprocal | Rsqrt | Log | Log2 | Log10 => reaches_zero(input, error),
            Log1p if reaches_zero(Complex(input.complex() + 1.0), error) => true,
            Sign if complex => reaches_zero(input, error),
            // The sign of a zero that arithmetic gave chooses the side of a cut.
            Asin | Acos | Atan | Asinh | Acosh | Atanh if complex => {
                let Complex64 { re, im } = input.complex();
                error > 0.0 && re.abs().min(im.abs()) <= error
                    || input.magnitude() > self.largest.sqrt() / 2.0
            }
            // Both ends may lie outside a domain that lies between them.
            Asin | Acos | Atanh | ErfInv if value.is_nan() => input.magnitude() - error <= 1.0,
            Tan => error * (1.0 + value.magnitude()) > 0.125,
            _ => (complex || matches!(operator, Sin | Cos)) && error > 0.125,
        };
        if wild || complex && !(input.is_finite() && value.magnitude() < self.largest.sqrt()) {
            return Unspecified;
        }
        let allowed = match operator {
            Relu if input.magnitude() == 0.0 => EITHER_ZERO,
            Abs | Relu | Ceil | Floor | Trunc | Sign if !complex => 0.0,
            Round => 0.0,
            // One part of a complex result may be small only through cancellation.
            _ if complex => 2.0 * FUNCTION_ULPS * self.epsilon * (value.magnitude() + 1.0),
            // These multiply the input by something that may have underflowed.
            Swish | Mish => self.function_error(value) + self.smallest_normal * input.magnitude(),
            _ => self.function_error(value),
        };
        self.rounded(value, moved + allowed, true)
    }

    /// Applies a function of two values.
    pub fn binary(&self, operator: BinaryOp, left: Estimate, right: Estimate) -> Estimate {
        use BinaryOp::*;
        let plain = matches!(operator, Add | Sub | Mul);
        let (Near(x, mut x_error), Near(y, y_error)) = (left, right) else {
            return if plain && left != Unspecified && right != Unspecified {
                NonFinite
            } else {
                Unspecified
            };
        };
        let apply = |x, y| scalar::binary(operator, x, y, self.dtype);
        let (value, complex) = (apply(x, y), self.dtype.is_complex());
        if matches!(x, Integer(_)) {
            return Estimate::exact(value);
        } else if complex && !operator.is_comparison() && !(x.is_finite() && y.is_finite()) {
            return if plain { NonFinite } else { Unspecified };
        } else if complex
            && !operator.is_comparison()
            && ![x, y, value].iter().all(|z| z.magnitude() < self.largest.sqrt())
        {
            return Unspecified;
        } else if complex && operator == Pow {
            // On the branch cut, the sign of a zero decides.
            x_error += self.epsilon * x.magnitude();
        }
        let nearby =
            neighbours(x, x_error).flat_map(|x| neighbours(y, y_error).map(move |y| apply(x, y)));
        let Some(moved) = spread(nearby, value) else {
            return Unspecified;
        };
        let (x_near_zero, y_near_zero) = (reaches_zero(x, x_error), reaches_zero(y, y_error));
        let divides = matches!(operator, Div | FloorDiv | Remainder | Fmod);
        if (divides && y_near_zero) || (matches!(operator, Pow | Atan2) && x_near_zero) {
            return Unspecified;
        } else if matches!(operator, Remainder | Fmod) && x_error + y_error > 0.0 {
            // The ends of a range bound a sawtooth only if they are on one tooth.
            let quotients = neighbours(x, x_error).flat_map(|x| {
                neighbours(y, y_error).map(move |y| scalar::binary(FloorDiv, x, y, self.dtype))
            });
            if spread(quotients, scalar::binary(FloorDiv, x, y, self.dtype)) != Some(0.0) {
                return Unspecified;
            }
        } else if operator == CopySign && (y_near_zero || y.is_nan()) {
            // Engines differ in the sign of the NaN that arithmetic gives.
            return Unspecified;
        } else if operator == Complex {
            let is_exact = x_error + y_error == 0.0;
            return if is_exact || value.is_finite() { Near(value, moved) } else { NonFinite };
        } else if operator == Pow && y_error > 0.0 && matches!(x, Real(base) if base < 0.0) {
            // The power is a number only if the exponent happens to round to a whole one.
            return Unspecified;
        } else if operator.is_comparison() {
            let touching =
                x_error + y_error > 0.0 && (x.complex() - y.complex()).norm() <= x_error + y_error;
            return if moved > 0.0 || touching { Unspecified } else { Estimate::exact(value) };
        }
        let allowed = match operator {
            Min | Max if self.is_cutensor && x.magnitude() + y.magnitude() == 0.0 => EITHER_ZERO,
            FloorDiv if value.magnitude() == 0.0 => EITHER_ZERO,
            FloorDiv if value.magnitude() * self.epsilon < 0.125 => 0.0,
            Min | Max | Fmin | Fmax | Add | Sub | Fmod | Remainder | CopySign => 0.0,
            Mul if !complex || (self.is_short(x) && self.is_short(y)) => 0.0,
            Div if !complex => self.epsilon * value.magnitude(),
            Pow if complex => {
                self.function_error(value) * (2.0 + y.magnitude() * (1.0 + x.complex().ln().norm()))
            }
            LogAddExp => self.function_error(value) + FUNCTION_ULPS * self.epsilon,
            _ => self.function_error(value),
        };
        // A fused multiply-add skips a rounding that the reference makes in double precision.
        let unrounded =
            !plain || (self.is_short(x) && self.is_short(y)) || self.dtype.real() != DType::F64;
        self.rounded(value, moved + allowed, unrounded)
    }

    fn function_error(&self, value: Value) -> f64 {
        FUNCTION_ULPS * self.epsilon * value.magnitude() + self.smallest_normal
    }

    /// Whether a value has so few digits that a product of two such is exact.
    fn is_short(&self, value: Value) -> bool {
        value.magnitude() * self.epsilon.sqrt() < grain(value)
    }

    /// Adds the error of holding `value`, which has none if it is `unrounded` and fits.
    pub(super) fn rounded(&self, value: Value, error: f64, unrounded: bool) -> Estimate {
        let size = value.magnitude();
        if !value.is_finite() {
            return Estimate::exact(value);
        } else if size + error > self.largest {
            let surely_infinite = !self.reduced
                && !self.dtype.is_complex()
                && size - error > self.largest * (1.0 + self.epsilon);
            return if surely_infinite {
                Estimate::exact(value.cast(self.dtype))
            } else {
                Unspecified
            };
        }
        let Complex64 { re, im } = value.complex();
        let fits = [re, im].into_iter().all(|part| {
            part.abs().max(self.smallest_normal) * self.epsilon / 2.0 < grain(Real(part))
        });
        if fits && unrounded && (error == 0.0 || size == 0.0) {
            return Near(value, error);
        }
        Near(value, error + self.epsilon * (size + error).max(self.smallest_normal))
    }
}

/// The largest power of two that divides each part of a finite value.
pub(super) fn grain(value: Value) -> f64 {
    let of = |part: f64| {
        let (size, bits) = (part.abs(), part.abs().to_bits());
        match bits {
            0 => f64::INFINITY,
            _ if bits.trailing_zeros() >= 52 => size,
            _ => size - f64::from_bits(bits & (bits - 1)),
        }
    };
    of(value.complex().re).min(of(value.complex().im))
}

fn reaches_zero(value: Value, error: f64) -> bool {
    error > 0.0 && error >= value.magnitude()
}

/// Points at the edge of all that is within `error` of `value`.
fn neighbours(value: Value, error: f64) -> impl Iterator<Item = Value> {
    let corners = [(1.0, 1.0), (-1.0, -1.0), (1.0, -1.0), (-1.0, 1.0)];
    let count = match value {
        _ if error == 0.0 => 1,
        Complex(_) => 4,
        _ => 2,
    };
    corners.into_iter().take(count).map(move |(along, across)| match value {
        Real(x) if error > 0.0 => Real(x + along * error),
        Complex(z) if error > 0.0 => Complex(z + Complex64::new(along, across) * error),
        _ => value,
    })
}

/// How far `results` lie from `centre`, unless they differ in being infinite or NaN.
fn spread(mut results: impl Iterator<Item = Value>, centre: Value) -> Option<f64> {
    results.try_fold(0f64, |furthest, result| {
        let is_other_zero = matches!((result, centre), (Real(a @ 0.0), Real(b @ 0.0)) if a.to_bits() != b.to_bits());
        if (result == centre && !is_other_zero) || (result.is_nan() && centre.is_nan()) {
            return Some(furthest);
        }
        let distance = (result.complex() - centre.complex()).norm().max(EITHER_ZERO);
        (result.is_finite() && centre.is_finite()).then(|| furthest.max(distance))
    })
}
