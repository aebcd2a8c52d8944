//! An argument of any library, borrowed for one call.

use std::fmt;

use cutensor::{DType, Scalar, TensorDescriptor};
use cutensor_fused::Typing;
use dlpark::python::ImportedDlpack;
use numpy::PyUntypedArray;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use tinyvec::TinyVec;

use crate::error::{OrRaise, type_name};
use crate::options::Settings;
use crate::{dlpack, ndarray};

/// One value for each axis. Usual ranks take no allocation.
pub type Axes<T> = TinyVec<[T; 6]>;

/// Which argument a message is about.
#[derive(Clone, Copy)]
pub enum Role {
    Input(usize),
    Out(usize),
}

/// Whose memory holds an array.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Place {
    Cpu,
    Cuda(usize),
}

/// How a plan gets at an array's elements.
#[derive(Clone, Copy)]
pub enum Access {
    /// Where they are.
    Direct,
    /// By value.
    Value(Scalar),
    /// Through a copy, since they are unaligned or byte-swapped, or an output that overlaps an input.
    Staged,
}

/// While this lives, its object keeps the memory valid.
pub struct Array<'py> {
    pub object: Bound<'py, PyAny>,
    pub dtype: DType,
    pub extents: Axes<usize>,
    /// In elements.
    pub strides: Axes<isize>,
    /// Of the element at index zero.
    pub address: usize,
    pub place: Place,
    pub access: Access,
    pub is_writable: bool,
    pub typing: Typing,
    /// What DLPack lent, which goes back when this is dropped.
    pub loan: Option<ImportedDlpack>,
}

impl<'py> Array<'py> {
    /// Borrows an array, or makes one of anything else that NumPy can.
    pub fn input(object: &Bound<'py, PyAny>, index: usize, settings: &Settings) -> PyResult<Self> {
        match object.cast::<PyUntypedArray>() {
            Ok(array) => ndarray::borrow_input(array, index, settings),
            Err(_) if has_dlpack(object)? => dlpack::borrow(object, Role::Input(index)),
            Err(_) => ndarray::borrow_input(&ndarray::convert(object, index)?, index, settings),
        }
    }

    pub fn out(object: &Bound<'py, PyAny>, index: usize) -> PyResult<Self> {
        let role = Role::Out(index);
        let array = match object.cast::<PyUntypedArray>() {
            Ok(array) => ndarray::borrow(array, role)?,
            Err(_) if has_dlpack(object)? => dlpack::borrow(object, role)?,
            Err(_) => {
                let found = type_name(object);
                return Err(PyTypeError::new_err(format!("{role} must be an array, not {found}")));
            }
        };
        match array.is_writable {
            true => Ok(array),
            false => Err(PyValueError::new_err(format!("{role} is read-only"))),
        }
    }

    /// An array that is not initialised, of the library and on the device of `like`, or else of NumPy.
    /// `layout` has no gaps.
    pub fn empty(
        py: Python<'py>,
        like: Option<&Self>,
        layout: &TensorDescriptor,
    ) -> PyResult<Self> {
        match like.filter(|like| like.is_foreign()) {
            Some(like) => dlpack::empty(like, layout),
            None => ndarray::empty(py, layout),
        }
    }

    /// Whether it came through DLPack.
    pub fn is_foreign(&self) -> bool {
        self.loan.is_some()
    }

    /// The address at which a plan that wants elements of `dtype` finds them, if it can.
    pub fn address_as(&self, dtype: DType) -> Option<usize> {
        (matches!(self.access, Access::Direct) && dtype == self.dtype).then_some(self.address)
    }

    /// Its own layout if a plan can reach it as `dtype`, and otherwise that of its copy.
    pub fn layout_as(&self, dtype: DType) -> PyResult<TensorDescriptor> {
        match self.address_as(dtype) {
            Some(_) => TensorDescriptor::strided(&self.extents, &self.strides, dtype),
            None => TensorDescriptor::contiguous(&self.extents, dtype),
        }
        .or_raise()
    }

    /// Appends all that a plan may depend on.
    pub fn write_key(&self, key: &mut Vec<isize>) {
        let is_direct = matches!(self.access, Access::Direct);
        let flags = [is_direct, self.is_foreign(), matches!(self.typing, Typing::Weak)];
        let flags = flags.into_iter().fold(0, |bits, flag| bits << 1 | isize::from(flag));
        key.push((self.extents.len() as isize) << 16 | (self.dtype as isize) << 8 | flags);
        key.extend(self.extents.iter().map(|&extent| extent as isize));
        key.extend_from_slice(&self.strides);
        if let Typing::Literal(value) = self.typing {
            // No array's first word is negative.
            key.push(-1);
            key.extend(value.to_le_bytes().map(isize::from));
        }
    }
}

fn has_dlpack(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    object.get_type().hasattr(intern!(object.py(), "__dlpack__"))
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(index) => write!(f, "input {index}"),
            Self::Out(0) => f.write_str("`out`"),
            Self::Out(index) => write!(f, "`out[{index}]`"),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}
