//! Why the command failed, and the exit status for it.

use std::fmt;
use std::io::{self, Write};

use cutensor::ErrorKind;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    message: String,
    status: Status,
    /// Another rank, or an earlier call, has printed it.
    is_told: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Status {
    Other = 1,
    Input = 2,
    /// As a shell reports a command that Ctrl-C ended.
    Interrupted = 130,
}

impl Failure {
    /// Something is wrong with what the user gave, a problem too large for memory included.
    pub fn input(message: impl Into<String>) -> Self {
        Self { status: Status::Input, ..Self::other(message) }
    }

    pub fn interrupted(message: impl Into<String>) -> Self {
        Self { status: Status::Interrupted, ..Self::other(message) }
    }

    pub fn other(message: impl Into<String>) -> Self {
        Self { message: message.into(), status: Status::Other, is_told: false }
    }

    /// Names what the failure is about.
    pub fn of(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn told(self) -> Self {
        Self { is_told: true, ..self }
    }

    pub fn print(&self) {
        if !self.is_told {
            // With stderr closed too, the status is all that can be said.
            let _ = io::stderr().write_all(format!("error: {self}\n").as_bytes());
        }
    }

    pub fn status(&self) -> u8 {
        self.status as u8
    }
}

impl From<cutensor::Error> for Failure {
    fn from(error: cutensor::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::OutOfMemory => {
                Self::input(error.to_string())
            }
            ErrorKind::Interrupted => Self::interrupted(error.to_string()),
            _ => Self::other(error.to_string()),
        }
    }
}

/// For a failure that other ranks have to hear of. It comes back with the same status.
impl From<Failure> for cutensor::Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.status {
            Status::Other => ErrorKind::Io,
            Status::Input => ErrorKind::Invalid,
            Status::Interrupted => ErrorKind::Interrupted,
        };
        Self::new(kind, failure.message)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
