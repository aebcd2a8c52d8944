//! Element types.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

/// The type of a tensor's elements. Types are ordered only so that they can be sorted.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::DType;
///
/// assert_eq!("complex64".parse::<DType>()?, DType::ComplexF32);
/// assert_eq!(DType::I32.promote(DType::F32), DType::F64);
/// assert_eq!((DType::BF16.name(), DType::BF16.size()), ("bf16", 2));
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum DType {
    /// One byte. Any nonzero byte reads as true; results are 0 or 1.
    Bool,
    /// `u8`.
    U8,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    BF16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// A pair of `f32`, real part first.
    ComplexF32,
    /// A pair of `f64`, real part first.
    ComplexF64,
}

/// Another name for [`DType`].
pub type DataType = DType;

/// The class of a [`DType`]. Other crates must give a match on `DType` a catch-all arm, which a new
/// type would fall into unnoticed; a match on this needs none.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum TypeClass {
    /// `Bool`.
    Bool,
    /// An unsigned integer.
    Unsigned,
    /// A signed integer.
    Signed,
    /// A real floating-point type.
    Float,
    /// A pair of floats.
    Complex,
}

impl DType {
    /// Every type.
    pub const ALL: &'static [Self] = &[
        Self::Bool,
        Self::U8,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::F16,
        Self::BF16,
        Self::F32,
        Self::F64,
        Self::ComplexF32,
        Self::ComplexF64,
    ];

    /// The short name, which [`FromStr`] reads. `c32` and `c64` are pairs of `f32` and `f64`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::ComplexF32 => "c32",
            Self::ComplexF64 => "c64",
        }
    }

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 | Self::ComplexF32 => 8,
            Self::ComplexF64 => 16,
        }
    }

    /// The class of the type.
    #[doc(hidden)]
    #[inline]
    pub const fn class(self) -> TypeClass {
        match self {
            Self::Bool => TypeClass::Bool,
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => TypeClass::Unsigned,
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => TypeClass::Signed,
            Self::F16 | Self::BF16 | Self::F32 | Self::F64 => TypeClass::Float,
            Self::ComplexF32 | Self::ComplexF64 => TypeClass::Complex,
        }
    }

    /// Whether this is a signed or unsigned integer. `Bool` is neither.
    pub const fn is_integer(self) -> bool {
        matches!(self.class(), TypeClass::Unsigned | TypeClass::Signed)
    }

    /// Whether this is a signed integer.
    pub const fn is_signed_integer(self) -> bool {
        matches!(self.class(), TypeClass::Signed)
    }

    /// Whether this is a real floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.class(), TypeClass::Float)
    }

    /// Whether this is `F16` or `BF16`.
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// Whether this is a complex type.
    pub const fn is_complex(self) -> bool {
        matches!(self.class(), TypeClass::Complex)
    }

    /// The type of a complex number's parts; any other type is its own.
    pub const fn real(self) -> Self {
        match self {
            Self::ComplexF32 => Self::F32,
            Self::ComplexF64 => Self::F64,
            other => other,
        }
    }

    /// The smallest type that holds both, as in NumPy 2. `F16` with `BF16` gives `F32`.
    pub fn promote(self, other: Self) -> Self {
        let (low, high) = (self.min(other), self.max(other));
        if low == high || low == Self::Bool {
            return high;
        }
        if high.is_integer() {
            if low.is_signed_integer() == high.is_signed_integer() || low.size() < high.size() {
                return high;
            }
            return match low {
                Self::U8 => Self::I16,
                Self::U16 => Self::I32,
                Self::U32 => Self::I64,
                _ => Self::F64,
            };
        }
        // An integer needs a float of twice its width.
        let low_bytes = if low.is_integer() { 2 * low.size() } else { low.real().size() };
        match (low_bytes.max(high.real().size()), high.is_complex()) {
            (2, _) if low.is_integer() => high,
            (..=4, false) => Self::F32,
            (..=4, true) => Self::ComplexF32,
            (_, false) => Self::F64,
            (_, true) => Self::ComplexF64,
        }
    }

    /// The smallest type that holds all of `types`, whatever their order.
    #[doc(hidden)]
    pub fn promote_all(types: impl IntoIterator<Item = Self>) -> Option<Self> {
        // Widest first, as NumPy does: `u8` and `i8` each fit `f16`, though together they need `i16`.
        let mut types: Vec<Self> = types.into_iter().collect();
        types.sort_unstable();
        types.into_iter().rev().reduce(Self::promote)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads a short name such as `f32`, or NumPy's such as `float32`, in either case. The error for
/// any other text lists the names.
impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lowercase = name.trim().to_lowercase();
        let short = match lowercase.as_str() {
            "complex64" => "c32".to_owned(),
            "complex128" => "c64".to_owned(),
            other => other.replace("float", "f").replace("uint", "u").replace("int", "i"),
        };
        Self::ALL.iter().copied().find(|dtype| dtype.name() == short).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
            let message = format!("unknown type '{name}'; the types are {}", known.join(", "));
            Error::new(ErrorKind::Invalid, message)
        })
    }
}
