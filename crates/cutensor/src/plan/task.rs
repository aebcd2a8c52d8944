//! What the planner and the tuner choose for, and what they choose among.

use std::fmt;
use std::sync::Arc;

use cutensor_core::lowering::{Lowering, Signature};
use cutensor_core::work::Work;

use crate::backend::Method;
use crate::{Engine, Error, ErrorKind};

/// What a route is chosen for.
#[derive(Clone)]
pub(super) enum Task {
    Whole(Arc<Lowering>),
    Step {
        work: Work,
        /// The engine that its candidate ties it to.
        only: Option<Engine>,
    },
}

/// One way to do a [`Task`]. Nothing of it is worked out until it is tried.
#[derive(Clone)]
pub(super) enum Alternative {
    Shortcut(&'static str),
    Candidate { position: usize, why: String },
    Method(Method),
}

impl Task {
    pub(super) fn signature(&self) -> Signature {
        match self {
            Self::Whole(lowering) => lowering.signature().clone(),
            Self::Step { work, .. } => work.signature(),
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(_) => f.write_str("the operation"),
            Self::Step { work, .. } => write!(f, "`{}`", work.kind()),
        }
    }
}

impl Alternative {
    /// Whether it is a candidate in slices. Callers count those, so it cannot stand in for another.
    pub(super) fn is_sliced(&self, task: &Task) -> bool {
        matches!((self, task), (&Self::Candidate { position, .. }, Task::Whole(lowering))
            if lowering.candidates()[position].slicing.count() > 1)
    }
}

impl fmt::Display for Alternative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shortcut(why) => f.write_str(why),
            Self::Candidate { why, .. } if !why.is_empty() => f.write_str(why),
            Self::Candidate { position: 0, .. } => f.write_str("step by step"),
            Self::Candidate { position, .. } => write!(f, "candidate {}", position + 1),
            Self::Method(method) => method.fmt(f),
        }
    }
}

/// Whether another alternative may succeed. After any other error something is broken.
pub(super) fn is_refusal(error: &Error) -> bool {
    use ErrorKind::{LibraryMissing, OutOfMemory, Unsupported};
    matches!(error.kind(), Unsupported | LibraryMissing | OutOfMemory)
}
