//! The one error type of the workspace.

use std::fmt;
use std::sync::Arc;

/// The result of any call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is wrong and no device will run it.
    Invalid,
    /// The request is valid, but not with these options or on this device.
    Unsupported,
    /// A library or the driver is absent or too old. The message says what was tried.
    LibraryMissing,
    /// The memory needed is not available, or is more than the caller's cap.
    OutOfMemory,
    /// The driver or one of NVIDIA's libraries reported a failure.
    Device,
    /// A file, or a message between ranks, could not be read or written.
    Io,
    /// The work was cancelled.
    Interrupted,
    /// A rank that shares the work panicked, or left its group.
    RankLost,
}

/// A failure, with a [kind](Error::kind) to match on and a message that names the cause. The
/// message's wording may change in any release. Cloning is cheap.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::{DType, ErrorKind, OperationDescriptor, TensorDescriptor};
///
/// let a = TensorDescriptor::contiguous(&[2, 3], DType::F32)?;
/// let error = OperationDescriptor::einsum("ij,jk->ik", &[a.clone(), a]).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Invalid);
/// assert!(error.to_string().starts_with("label 'j' has extent 3 in input 0 but 2 in input 1"));
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Arc<Failure>);

struct Failure {
    kind: ErrorKind,
    cause: Box<dyn std::error::Error + Send + Sync>,
}

impl Error {
    /// Wraps a message or another error, whose text becomes this error's.
    pub fn new(
        kind: ErrorKind,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self(Arc::new(Failure { kind, cause: cause.into() }))
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.cause, f)
    }
}

// `main` and `unwrap` print this form, so it carries the readable message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.cause)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.source()
    }
}
