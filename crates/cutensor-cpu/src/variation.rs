//! Other ways to run a step than the default, for a tuner to time.

use std::fmt;

use crate::{contraction, loops};

/// One way to run a step other than the default. See [`StepPlan::variations`](crate::StepPlan::variations).
///
/// It displays as a one-line name, which no other variation of the same step has.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Variation {
    pub(crate) name: String,
    pub(crate) choices: RouteChoices,
}

impl fmt::Display for Variation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

/// A route, and how it departs from its defaults.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum RouteChoices {
    Contraction(contraction::Choices),
    Product(ThreadCount),
    Loops(loops::Choices),
}

impl RouteChoices {
    pub fn with_threads(self, threads: ThreadCount) -> Self {
        match self {
            Self::Contraction(rest) => Self::Contraction(contraction::Choices { threads, ..rest }),
            Self::Product(_) => Self::Product(threads),
            Self::Loops(rest) => Self::Loops(loops::Choices { threads, ..rest }),
        }
    }
}

/// A size, relative to the one that the defaults give.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum Scale {
    Quarter,
    Half,
    #[default]
    Usual,
    Double,
    Quadruple,
}

impl Scale {
    pub fn of(self, size: usize) -> usize {
        match self {
            Self::Quarter => size.div_ceil(4),
            Self::Half => size.div_ceil(2),
            Self::Usual => size,
            Self::Double => size.saturating_mul(2),
            Self::Quadruple => size.saturating_mul(4),
        }
    }
}

/// How many threads a step takes.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum ThreadCount {
    /// As many as have enough work to repay waking them.
    #[default]
    Usual,
    /// More, for pools whose threads wake quickly.
    Eager,
    AtMost(usize),
}

impl ThreadCount {
    /// The most threads for work that would usually repay waking `repaid` of them.
    pub fn limit(self, repaid: f64) -> usize {
        /// An eager count gives each thread this many times less work.
        const EAGERNESS: f64 = 4.0;
        let limit = match self {
            Self::Usual => repaid as usize,
            Self::Eager => (repaid * EAGERNESS) as usize,
            Self::AtMost(most) => most.min(repaid as usize),
        };
        limit.max(1)
    }
}

/// Such as "2 threads".
pub(crate) fn count_threads(count: usize) -> String {
    format!("{count} thread{}", if count == 1 { "" } else { "s" })
}
