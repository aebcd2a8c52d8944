//! Failures, as a code for the caller and a message that its thread can ask for.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cutensor::ErrorKind;

use crate::TAPP_error;
use crate::interface::codes::*;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) code: TAPP_error,
    pub(crate) message: String,
}

/// Returns a [`Failure`] with this code and a formatted message.
macro_rules! fail {
    ($code:expr, $($message:tt)+) => {
        return Err($crate::failure::Failure { code: $code, message: format!($($message)+) })
    };
}
pub(crate) use fail;

impl Failure {
    /// Says which argument it is about.
    pub(crate) fn of(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl From<cutensor::Error> for Failure {
    fn from(error: cutensor::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid => CUTENSOR_TAPP_ERROR_INVALID,
            ErrorKind::Unsupported => CUTENSOR_TAPP_ERROR_UNSUPPORTED,
            ErrorKind::LibraryMissing => CUTENSOR_TAPP_ERROR_LIBRARY_MISSING,
            ErrorKind::OutOfMemory => CUTENSOR_TAPP_ERROR_OUT_OF_MEMORY,
            ErrorKind::Device => CUTENSOR_TAPP_ERROR_DEVICE,
            _ => CUTENSOR_TAPP_ERROR_INTERNAL,
        };
        Self { code, message: error.to_string() }
    }
}

thread_local! {
    /// Reached with `try_with`, since C++ destructors and `atexit` handlers run after it is gone.
    static LATEST: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

/// Runs the body of an exported function, so that nothing unwinds into C.
pub(crate) fn report(body: impl FnOnce() -> Result<()>) -> TAPP_error {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or(panic.downcast_ref().copied()).unwrap_or("a panic");
        fail!(CUTENSOR_TAPP_ERROR_INTERNAL, "a bug in cutensor: {text}")
    });
    let Err(failure) = outcome else { return 0 };
    let code = failure.code;
    let _ = LATEST.try_with(|latest| latest.replace(Some(failure)));
    code
}

/// The message of this thread's latest failure, if that had this code.
fn latest_message(code: TAPP_error) -> Option<String> {
    let message = |latest: &RefCell<Option<Failure>>| {
        latest.borrow().as_ref().filter(|it| it.code == code).map(|it| it.message.clone())
    };
    LATEST.try_with(message).ok().flatten()
}

pub(crate) fn explain(code: TAPP_error) -> String {
    latest_message(code)
        .or_else(|| meaning(code).map(str::to_owned))
        .unwrap_or_else(|| format!("{code} is not one of this library's error codes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_code_and_a_message() {
        assert_eq!(report(|| panic!("plain")), CUTENSOR_TAPP_ERROR_INTERNAL);
        assert_eq!(explain(CUTENSOR_TAPP_ERROR_INTERNAL), "a bug in cutensor: plain");
        let code = report(|| std::panic::panic_any(String::from("formatted")));
        assert_eq!(explain(code), "a bug in cutensor: formatted");
    }
}
