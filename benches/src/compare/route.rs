//! Which engines a plan runs on.

use std::fmt;

use cutensor::{Engine, Plan, StepExplanation};

/// The steps of a plan.
#[derive(Debug, PartialEq, Eq)]
pub struct Route(pub(super) Vec<Step>);

/// A step, by its engine.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Compute(Engine),
    /// It only moves data to suit another step.
    Copy(Engine),
}

impl Route {
    pub(super) fn of(plan: &Plan) -> Self {
        let step = |step: &StepExplanation| match step.is_copy() {
            true => Step::Copy(step.engine()),
            false => Step::Compute(step.engine()),
        };
        Self(plan.explain().steps().iter().map(step).collect())
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = |step: &Step| match step {
            Step::Copy(engine) => format!("{engine} copy"),
            Step::Compute(engine) => engine.to_string(),
        };
        f.write_str(&self.0.iter().map(step).collect::<Vec<_>>().join(" + "))
    }
}
