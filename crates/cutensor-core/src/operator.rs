//! Scalar operators, and the types for which each is defined.

use crate::{DType, TypeClass};

// What a row of the tables below says of its operator: the types that have it, then its traits.
const BOOL: u16 = 1;
const INTEGER: u16 = 1 << 1;
const FLOAT: u16 = 1 << 2;
const COMPLEX: u16 = 1 << 3;
const ORDERED: u16 = BOOL | INTEGER | FLOAT;
const NUMBER: u16 = INTEGER | FLOAT | COMPLEX;
const ANY: u16 = BOOL | NUMBER;
/// On real numbers it costs about as much as an addition.
const CHEAP: u16 = 1 << 4;
/// The least change of an operand can change the result by a whole step.
const JUMPS: u16 = 1 << 5;
/// Of a complex number it gives a real one.
const TO_REAL: u16 = 1 << 6;
const TO_BOOL: u16 = 1 << 7;
const COMPARES: u16 = CHEAP | JUMPS | TO_BOOL;

/// cuTENSOR has the unary operator. The CUDA back end has its code, and tests that the two agree.
const CUTENSOR: u16 = 1 << 8;

const fn kind(dtype: DType) -> u16 {
    match dtype.class() {
        TypeClass::Bool => BOOL,
        TypeClass::Unsigned | TypeClass::Signed => INTEGER,
        TypeClass::Float => FLOAT,
        TypeClass::Complex => COMPLEX,
    }
}

macro_rules! operators {
    ($(#[$doc:meta])* $enum:ident { $($(#[$variant_doc:meta])* $variant:ident = $name:literal: $facts:expr,)* }) => {
        operators!($(#[$doc])* $enum { $($(#[$variant_doc])* $variant = $name,)* });

        impl $enum {
            /// Whether the operator is defined for operands of `dtype`.
            pub const fn supports(self, dtype: DType) -> bool {
                self.has(kind(dtype))
            }

            /// Whether on real numbers it costs about as much as an addition.
            #[doc(hidden)]
            pub const fn is_cheap(self) -> bool {
                self.has(CHEAP)
            }

            /// Whether the least change of an operand can change the result by a whole step.
            #[doc(hidden)]
            pub const fn jumps(self) -> bool {
                self.has(JUMPS)
            }

            const fn has(self, fact: u16) -> bool {
                match self {
                    $(Self::$variant => ($facts) & fact != 0,)*
                }
            }
        }
    };
    ($(#[$doc:meta])* $enum:ident { $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
        #[non_exhaustive]
        pub enum $enum {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $enum {
            /// Every operator.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The name in lower case; NumPy's, where NumPy has the operator.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

operators! {
    /// A function of one element.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{DType, UnaryOp};
    ///
    /// assert!(UnaryOp::Sqrt.supports(DType::ComplexF32) && !UnaryOp::Sqrt.supports(DType::I32));
    /// assert_eq!(UnaryOp::Asin.name(), "arcsin");
    /// ```
    UnaryOp {
        /// x.
        Identity = "identity": ANY | CHEAP | CUTENSOR,
        /// −x. Integers wrap.
        Negate = "negative": NUMBER | CHEAP | CUTENSOR,
        /// |x|. The most negative integer is its own.
        Abs = "abs": ANY | CHEAP | TO_REAL | CUTENSOR,
        /// √x.
        Sqrt = "sqrt": FLOAT | COMPLEX | CUTENSOR,
        /// eˣ.
        Exp = "exp": FLOAT | COMPLEX | CUTENSOR,
        /// The natural logarithm.
        Log = "log": FLOAT | COMPLEX | CUTENSOR,
        /// The sine.
        Sin = "sin": FLOAT | COMPLEX | CUTENSOR,
        /// The cosine.
        Cos = "cos": FLOAT | COMPLEX | CUTENSOR,
        /// The tangent.
        Tan = "tan": FLOAT | COMPLEX | CUTENSOR,
        /// The hyperbolic sine.
        Sinh = "sinh": FLOAT | COMPLEX | CUTENSOR,
        /// The hyperbolic cosine.
        Cosh = "cosh": FLOAT | COMPLEX | CUTENSOR,
        /// The hyperbolic tangent.
        Tanh = "tanh": FLOAT | COMPLEX | CUTENSOR,
        /// The inverse sine.
        Asin = "arcsin": FLOAT | COMPLEX | CUTENSOR,
        /// The inverse cosine.
        Acos = "arccos": FLOAT | COMPLEX | CUTENSOR,
        /// The inverse tangent.
        Atan = "arctan": FLOAT | COMPLEX | CUTENSOR,
        /// The inverse hyperbolic sine.
        Asinh = "arcsinh": FLOAT | COMPLEX | CUTENSOR,
        /// The inverse hyperbolic cosine.
        Acosh = "arccosh": FLOAT | COMPLEX | CUTENSOR,
        /// The inverse hyperbolic tangent.
        Atanh = "arctanh": FLOAT | COMPLEX | CUTENSOR,
        /// The least whole number not below x.
        Ceil = "ceil": INTEGER | FLOAT | CHEAP | JUMPS | CUTENSOR,
        /// The greatest whole number not above x.
        Floor = "floor": INTEGER | FLOAT | CHEAP | JUMPS | CUTENSOR,
        /// max(x, 0). NaN stays NaN.
        Relu = "relu": INTEGER | FLOAT | CHEAP | CUTENSOR,
        /// 1/x.
        Reciprocal = "reciprocal": FLOAT | COMPLEX | CUTENSOR,
        /// The complex conjugate; x itself for other types.
        Conjugate = "conj": ANY | CHEAP | CUTENSOR,
        /// 1/(1 + e⁻ˣ).
        Sigmoid = "sigmoid": FLOAT | COMPLEX | CUTENSOR,
        /// x·tanh(softplus(x)).
        Mish = "mish": FLOAT | CUTENSOR,
        /// x·sigmoid(x).
        Swish = "swish": FLOAT | CUTENSOR,
        /// log(1 + eˣ), with no overflow for large x.
        SoftPlus = "softplus": FLOAT | CUTENSOR,
        /// x/(1 + |x|).
        SoftSign = "softsign": FLOAT | CUTENSOR,
        /// 1/√x.
        Rsqrt = "rsqrt": FLOAT | COMPLEX,
        /// eˣ − 1, accurate near zero.
        Expm1 = "expm1": FLOAT | COMPLEX,
        /// log(1 + x), accurate near zero.
        Log1p = "log1p": FLOAT | COMPLEX,
        /// The logarithm to base 2.
        Log2 = "log2": FLOAT | COMPLEX,
        /// The logarithm to base 10.
        Log10 = "log10": FLOAT | COMPLEX,
        /// The error function.
        Erf = "erf": FLOAT,
        /// The inverse error function.
        ErfInv = "erfinv": FLOAT,
        /// The nearest whole number, ties to even; of a complex number, for each part.
        Round = "round": NUMBER | CHEAP | JUMPS,
        /// Logical negation of a `Bool`.
        Not = "logical_not": BOOL | CHEAP,
        /// 2ˣ.
        Exp2 = "exp2": FLOAT | COMPLEX,
        /// The whole part, toward zero.
        Trunc = "trunc": INTEGER | FLOAT | CHEAP | JUMPS,
        /// −1, 0 or 1, or NaN for NaN. Of a complex number, z/|z|, or 0 for 0.
        Sign = "sign": NUMBER | CHEAP | JUMPS,
        /// The real part; x itself for other types.
        Real = "real": ANY | CHEAP | TO_REAL,
        /// The imaginary part of a complex number.
        Imag = "imag": COMPLEX | CHEAP | TO_REAL,
    }
}

operators! {
    /// A function of two elements of one type. Comparisons and [`Complex`](Self::Complex) give
    /// another type, and are for fused programs only.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{BinaryOp, DType};
    ///
    /// assert!(BinaryOp::FloorDiv.supports(DType::I32) && !BinaryOp::Div.supports(DType::I32));
    /// ```
    BinaryOp {
        /// x + y. Integers wrap; on `Bool` it is `Or`.
        Add = "add": ANY | CHEAP,
        /// x − y. Integers wrap.
        Sub = "subtract": NUMBER | CHEAP,
        /// x·y. Integers wrap; on `Bool` it is `And`.
        Mul = "multiply": ANY | CHEAP,
        /// x/y. Integers have [`FloorDiv`](Self::FloorDiv) instead.
        Div = "divide": FLOAT | COMPLEX,
        /// The lesser, or NaN if either is. −0 counts as less than 0.
        Min = "minimum": ORDERED | CHEAP,
        /// The greater, or NaN if either is. −0 counts as less than 0.
        Max = "maximum": ORDERED | CHEAP,
        /// xʸ. Integers wrap, and a negative exponent gives 0 unless x is 1 or −1.
        Pow = "power": NUMBER,
        /// x/y rounded down, as Python's `//`. An integer divisor of 0 gives 0.
        FloorDiv = "floor_divide": INTEGER | FLOAT | JUMPS,
        /// log(eˣ + eʸ), with no overflow for large values.
        LogAddExp = "logaddexp": FLOAT,
        /// Logical conjunction of `Bool`s.
        And = "logical_and": BOOL | CHEAP,
        /// Logical disjunction of `Bool`s.
        Or = "logical_or": BOOL | CHEAP,
        /// x = y.
        Equal = "equal": ANY | COMPARES,
        /// x ≠ y; true if either is NaN.
        NotEqual = "not_equal": ANY | COMPARES,
        /// x < y.
        Less = "less": ORDERED | COMPARES,
        /// x ≤ y.
        LessEqual = "less_equal": ORDERED | COMPARES,
        /// x > y.
        Greater = "greater": ORDERED | COMPARES,
        /// x ≥ y.
        GreaterEqual = "greater_equal": ORDERED | COMPARES,
        /// The bits that are set in both.
        BitAnd = "bitwise_and": BOOL | INTEGER | CHEAP,
        /// The bits that are set in either.
        BitOr = "bitwise_or": BOOL | INTEGER | CHEAP,
        /// The bits that are set in just one.
        BitXor = "bitwise_xor": BOOL | INTEGER | CHEAP,
        /// x·2ʸ, which wraps. A count that is negative, or not below the type's bits, gives 0.
        ShiftLeft = "left_shift": INTEGER | CHEAP,
        /// x/2ʸ rounded down. A count that is negative, or not below the type's bits, gives 0, or −1
        /// if x is negative.
        ShiftRight = "right_shift": INTEGER | CHEAP,
        /// What [`FloorDiv`](Self::FloorDiv) leaves, with the sign of y, as Python's `%`. An integer
        /// divisor of 0 gives 0.
        Remainder = "remainder": INTEGER | FLOAT | JUMPS,
        /// The remainder with the sign of x, as C's `%`. An integer divisor of 0 gives 0.
        Fmod = "fmod": INTEGER | FLOAT | JUMPS,
        /// As [`Min`](Self::Min), but NaN only if both are.
        Fmin = "fmin": ORDERED | CHEAP,
        /// As [`Max`](Self::Max), but NaN only if both are.
        Fmax = "fmax": ORDERED | CHEAP,
        /// The angle of the point whose ordinate is x and whose abscissa is y, from −π to π.
        Atan2 = "arctan2": FLOAT,
        /// √(x² + y²), with no overflow or underflow on the way.
        Hypot = "hypot": FLOAT,
        /// |x| with the sign of y.
        CopySign = "copysign": FLOAT | CHEAP,
        /// The complex number with these real and imaginary parts.
        Complex = "complex": FLOAT | CHEAP,
    }
}

operators! {
    /// A way to combine any number of elements.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{DType, ReductionOp};
    ///
    /// // Complex numbers have no order, and so no maximum.
    /// assert!(!ReductionOp::Max.combiner().supports(DType::ComplexF32));
    /// ```
    ReductionOp {
        /// The sum; 0 of none.
        Sum = "sum",
        /// The product; 1 of none.
        Product = "prod",
        /// The least, or NaN if any is; the type's greatest value of none.
        Min = "min",
        /// The greatest, or NaN if any is; the type's least value of none.
        Max = "max",
    }
}

impl UnaryOp {
    /// Whether cuTENSOR can apply it to a real operand.
    #[doc(hidden)]
    pub const fn is_in_cutensor(self) -> bool {
        self.has(CUTENSOR)
    }

    /// The type of the result for an operand of `dtype`.
    #[doc(hidden)]
    pub const fn result_type(self, dtype: DType) -> DType {
        if self.has(TO_REAL) { dtype.real() } else { dtype }
    }
}

impl BinaryOp {
    /// Whether the result is a `Bool` whatever the operands' type.
    pub const fn is_comparison(self) -> bool {
        self.has(TO_BOOL)
    }

    /// Whether the result has the operands' type, as an operation's descriptor needs.
    #[doc(hidden)]
    pub const fn keeps_type(self) -> bool {
        !self.is_comparison() && !matches!(self, Self::Complex)
    }

    /// The type of the result for operands of `dtype`.
    #[doc(hidden)]
    pub fn result_type(self, dtype: DType) -> DType {
        match self {
            Self::Complex => dtype.promote(DType::ComplexF32),
            _ if self.is_comparison() => DType::Bool,
            _ => dtype,
        }
    }
}

impl ReductionOp {
    /// The operator that combines two elements.
    pub const fn combiner(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Product => BinaryOp::Mul,
            Self::Min => BinaryOp::Min,
            Self::Max => BinaryOp::Max,
        }
    }

    /// The result of reducing no elements of `dtype`.
    #[doc(hidden)]
    pub fn identity(self, dtype: DType) -> crate::Scalar {
        let unused_bits = 64 - 8 * dtype.size().min(8);
        match self {
            Self::Sum => 0.into(),
            Self::Product => 1.into(),
            Self::Min if dtype.is_float() => f64::INFINITY.into(),
            Self::Max if dtype.is_float() => f64::NEG_INFINITY.into(),
            Self::Min if dtype.is_signed_integer() => (i64::MAX >> unused_bits).into(),
            Self::Max if dtype.is_signed_integer() => (i64::MIN >> unused_bits).into(),
            Self::Min => (u64::MAX >> unused_bits).into(),
            Self::Max => 0.into(),
        }
    }
}
