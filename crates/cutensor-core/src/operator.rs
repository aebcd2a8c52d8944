//! Scalar operators, and the types for which each is defined.

use crate::DType;

macro_rules! operators {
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
        Identity = "identity",
        /// −x. Integers wrap.
        Negate = "negative",
        /// |x|. The most negative integer is its own.
        Abs = "abs",
        /// √x.
        Sqrt = "sqrt",
        /// eˣ.
        Exp = "exp",
        /// The natural logarithm.
        Log = "log",
        /// The sine.
        Sin = "sin",
        /// The cosine.
        Cos = "cos",
        /// The tangent.
        Tan = "tan",
        /// The hyperbolic sine.
        Sinh = "sinh",
        /// The hyperbolic cosine.
        Cosh = "cosh",
        /// The hyperbolic tangent.
        Tanh = "tanh",
        /// The inverse sine.
        Asin = "arcsin",
        /// The inverse cosine.
        Acos = "arccos",
        /// The inverse tangent.
        Atan = "arctan",
        /// The inverse hyperbolic sine.
        Asinh = "arcsinh",
        /// The inverse hyperbolic cosine.
        Acosh = "arccosh",
        /// The inverse hyperbolic tangent.
        Atanh = "arctanh",
        /// The least whole number not below x.
        Ceil = "ceil",
        /// The greatest whole number not above x.
        Floor = "floor",
        /// max(x, 0). NaN stays NaN.
        Relu = "relu",
        /// 1/x.
        Reciprocal = "reciprocal",
        /// The complex conjugate; x itself for other types.
        Conjugate = "conj",
        /// 1/(1 + e⁻ˣ).
        Sigmoid = "sigmoid",
        /// x·tanh(softplus(x)).
        Mish = "mish",
        /// x·sigmoid(x).
        Swish = "swish",
        /// log(1 + eˣ), with no overflow for large x.
        SoftPlus = "softplus",
        /// x/(1 + |x|).
        SoftSign = "softsign",
        /// 1/√x.
        Rsqrt = "rsqrt",
        /// eˣ − 1, accurate near zero.
        Expm1 = "expm1",
        /// log(1 + x), accurate near zero.
        Log1p = "log1p",
        /// The logarithm to base 2.
        Log2 = "log2",
        /// The logarithm to base 10.
        Log10 = "log10",
        /// The error function.
        Erf = "erf",
        /// The inverse error function.
        ErfInv = "erfinv",
        /// The nearest whole number, ties to even.
        Round = "round",
        /// Logical negation of a `Bool`.
        Not = "logical_not",
    }
}

operators! {
    /// A function of two elements of one type. Comparisons are for fused programs only.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{BinaryOp, DType};
    ///
    /// assert!(BinaryOp::FloorDiv.supports(DType::I32) && !BinaryOp::Div.supports(DType::I32));
    /// ```
    BinaryOp {
        /// x + y. Integers wrap; on `Bool` it is `Or`.
        Add = "add",
        /// x − y. Integers wrap.
        Sub = "subtract",
        /// x·y. Integers wrap; on `Bool` it is `And`.
        Mul = "multiply",
        /// x/y. Integers have [`FloorDiv`](Self::FloorDiv) instead.
        Div = "divide",
        /// The lesser, or NaN if either is. Between −0 and 0 it may be either.
        Min = "minimum",
        /// The greater, or NaN if either is. Between −0 and 0 it may be either.
        Max = "maximum",
        /// xʸ. Integers wrap, and a negative exponent gives 0 unless x is 1 or −1.
        Pow = "power",
        /// x/y rounded down, as Python's `//`. An integer divisor of 0 gives 0.
        FloorDiv = "floor_divide",
        /// log(eˣ + eʸ), with no overflow for large values.
        LogAddExp = "logaddexp",
        /// Logical conjunction of `Bool`s.
        And = "logical_and",
        /// Logical disjunction of `Bool`s.
        Or = "logical_or",
        /// x = y.
        Equal = "equal",
        /// x ≠ y; true if either is NaN.
        NotEqual = "not_equal",
        /// x < y.
        Less = "less",
        /// x ≤ y.
        LessEqual = "less_equal",
        /// x > y.
        Greater = "greater",
        /// x ≥ y.
        GreaterEqual = "greater_equal",
        /// The bits that are set in both.
        BitAnd = "bitwise_and",
        /// The bits that are set in either.
        BitOr = "bitwise_or",
        /// The bits that are set in just one.
        BitXor = "bitwise_xor",
        /// x·2ʸ, which wraps. A count that is negative, or not below the type's bits, gives 0.
        ShiftLeft = "left_shift",
        /// x/2ʸ rounded down. A count that is negative, or not below the type's bits, gives 0, or −1
        /// if x is negative.
        ShiftRight = "right_shift",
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
    /// Whether the operator is defined for `dtype`.
    pub const fn supports(self, dtype: DType) -> bool {
        use UnaryOp::*;
        match self {
            Identity | Conjugate | Abs => true,
            Not => matches!(dtype, DType::Bool),
            Negate => !matches!(dtype, DType::Bool),
            Relu | Ceil | Floor | Round => dtype.is_float() || dtype.is_integer(),
            Sqrt | Rsqrt | Reciprocal | Exp | Expm1 | Log | Log1p | Sigmoid | Sin | Cos | Tan
            | Sinh | Cosh | Tanh => dtype.is_float() || dtype.is_complex(),
            Log2 | Log10 | Asin | Acos | Atan | Asinh | Acosh | Atanh | Mish | Swish | SoftPlus
            | SoftSign | Erf | ErfInv => dtype.is_float(),
        }
    }
}

impl BinaryOp {
    /// Whether the operator is defined for two operands of `dtype`.
    pub const fn supports(self, dtype: DType) -> bool {
        use BinaryOp::*;
        match self {
            Add | Mul | Equal | NotEqual => true,
            Sub | Pow => !matches!(dtype, DType::Bool),
            Div => dtype.is_float() || dtype.is_complex(),
            FloorDiv => dtype.is_float() || dtype.is_integer(),
            LogAddExp => dtype.is_float(),
            And | Or => matches!(dtype, DType::Bool),
            BitAnd | BitOr | BitXor => dtype.is_integer() || matches!(dtype, DType::Bool),
            ShiftLeft | ShiftRight => dtype.is_integer(),
            Min | Max | Less | LessEqual | Greater | GreaterEqual => !dtype.is_complex(),
        }
    }

    /// Whether the result is a `Bool` whatever the operands' type.
    pub const fn is_comparison(self) -> bool {
        use BinaryOp::*;
        matches!(self, Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual)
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
