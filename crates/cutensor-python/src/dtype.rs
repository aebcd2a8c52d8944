//! Element types as NumPy names them, and its rules for casts.

use cutensor::{Complex, DType, Scalar};
use cutensor_core::TypeClass;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyFloat, PyString};

use crate::array::Role;
use crate::error::type_name;

pub fn name(dtype: DType) -> String {
    let family = match dtype.class() {
        TypeClass::Bool => return "bool".into(),
        TypeClass::Unsigned => "uint",
        TypeClass::Signed => "int",
        TypeClass::Float if dtype == DType::BF16 => "bfloat",
        TypeClass::Float => "float",
        TypeClass::Complex => "complex",
    };
    format!("{family}{}", 8 * dtype.size())
}

/// NumPy's letter for the class of a type. A `same_kind` cast goes to no earlier one of "buifc".
fn kind(dtype: DType) -> u8 {
    match dtype.class() {
        TypeClass::Bool => b'b',
        TypeClass::Unsigned => b'u',
        TypeClass::Signed => b'i',
        TypeClass::Float => b'f',
        TypeClass::Complex => b'c',
    }
}

/// The type of this class and size, other than bfloat16.
pub fn of_kind(letter: u8, bytes: usize) -> Option<DType> {
    let matches = |&it: &DType| it.size() == bytes && kind(it) == letter && it != DType::BF16;
    DType::ALL.iter().rev().copied().find(matches)
}

pub fn unsupported(role: impl std::fmt::Display, found: impl std::fmt::Display) -> PyErr {
    let known: Vec<_> = DType::ALL.iter().map(|&dtype| name(dtype)).collect();
    PyTypeError::new_err(format!("{role} is of type {found}; the types are {}", known.join(", ")))
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum Casting {
    No,
    Equivalent,
    Safe,
    SameKind,
    Unsafe,
}

impl Casting {
    pub const NAMES: [(&str, Self); 5] = [
        ("no", Self::No),
        ("equiv", Self::Equivalent),
        ("safe", Self::Safe),
        ("same_kind", Self::SameKind),
        ("unsafe", Self::Unsafe),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    pub fn allows(self, from: DType, to: DType) -> bool {
        let rank = |dtype| b"buifc".iter().position(|&letter| letter == kind(dtype));
        match self {
            Self::No | Self::Equivalent => from == to,
            Self::Safe => from.promote(to) == to,
            Self::SameKind => rank(from) <= rank(to),
            Self::Unsafe => true,
        }
    }

    pub fn check(self, role: Role, from: DType, to: DType) -> PyResult<()> {
        if self.allows(from, to) {
            return Ok(());
        }
        let subject = match role {
            Role::Out(_) => format!("the result into {role}"),
            Role::Input(_) => role.to_string(),
        };
        let (from, to, rule) = (name(from), name(to), self.name());
        Err(PyTypeError::new_err(format!(
            "cannot cast {subject} from {from} to {to} under casting='{rule}'"
        )))
    }
}

/// A number of Python's or NumPy's, which was passed as `what`.
pub fn scalar(what: &str, number: &Bound<'_, PyAny>) -> PyResult<Scalar> {
    if let Ok(real) = number.cast::<PyFloat>() {
        return Ok(real.value().into());
    }
    let whole = number.extract::<i64>().map(Scalar::from);
    if let Ok(whole) = whole.or_else(|_| number.extract::<u64>().map(Scalar::from)) {
        return Ok(whole);
    }
    // `complex` would read a string too.
    let converted = (!number.is_instance_of::<PyString>())
        .then(|| number.py().get_type::<PyComplex>().call1((number,)).ok()?.cast_into().ok());
    match converted.flatten() {
        Some::<Bound<'_, PyComplex>>(it) => Ok(Complex::new(it.real(), it.imag()).into()),
        None => Err(PyTypeError::new_err(format!(
            "`{what}` must be a number that a float holds, but is {}",
            type_name(number)
        ))),
    }
}
