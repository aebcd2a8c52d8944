//! Failures as Python's exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cutensor::ErrorKind;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::shutdown::InFlight;

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for cutensor::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let message = error.to_string();
            match error.kind() {
                ErrorKind::Invalid | ErrorKind::Unsupported => PyValueError::new_err(message),
                ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
                ErrorKind::Io => PyOSError::new_err(message),
                _ => PyRuntimeError::new_err(message),
            }
        })
    }
}

/// Turns a panic into a `RuntimeError`. PyO3's own exception for one is not an `Exception`, so it
/// would pass a caller's handlers and end the program.
pub fn guarded<T>(action: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    let _call = InFlight::begin()?;
    catch_unwind(AssertUnwindSafe(action)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref().copied()).unwrap_or("no message");
        Err(PyRuntimeError::new_err(format!("this is a bug in cutensor: {text}")))
    })
}

/// The name of an object's type, for messages.
pub fn type_name(object: &Bound<'_, PyAny>) -> String {
    object.get_type().name().map_or_else(|_| "an unknown type".into(), |name| name.to_string())
}
