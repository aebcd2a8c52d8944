//! What a compute command prints.

use std::time::Duration;
use std::{fmt, io};

use cutensor::{Explanation, StepExplanation, Timing};
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::network::label;
use crate::settings::Settings;

/// A run lists this many steps. `--explain` and `--json` list all.
const STEPS_SHOWN: usize = 12;

pub struct Report {
    pub device: String,
    pub description: String,
    pub explanation: Explanation,
    pub planning: Duration,
    /// Absent if nothing ran.
    pub best: Option<Duration>,
    pub ranks: usize,
    pub slices_resumed: usize,
}

impl Report {
    pub fn new(
        device: String,
        description: String,
        explanation: Explanation,
        planning: Duration,
    ) -> Self {
        Self { device, description, explanation, planning, best: None, ranks: 1, slices_resumed: 0 }
    }

    /// If the result has taken standard output, the report goes to standard error.
    pub fn print(&self, settings: &Settings, prints_result: bool) -> Outcome {
        let text = if settings.json { self.to_json().to_string() } else { self.to_string() };
        if prints_result { crate::print_to(io::stderr(), text) } else { crate::print(text) }
    }

    fn to_json(&self) -> Value {
        let mut report = json!({
            "device": self.device,
            "description": self.description,
            "ranks": self.ranks,
            "flops": count(self.explanation.flops()),
            "workspace_bytes": self.explanation.workspace_bytes(),
            "slices": self.explanation.slice_count(),
            "slices_resumed": self.slices_resumed,
            "sliced_labels": self.sliced_labels().collect::<Vec<_>>(),
            "slicing_overhead": self.explanation.slicing_overhead(),
            "cap_without_overhead": self.explanation.cap_without_overhead(),
            "order": self.explanation.order(),
            "notes": self.explanation.notes(),
            "plan_seconds": self.planning.as_secs_f64(),
        });
        if let Some(best) = self.best {
            report["best_seconds"] = best.as_secs_f64().into();
        }
        report["steps"] = self.explanation.steps().iter().map(step_json).collect();
        report
    }

    fn sliced_labels(&self) -> impl Iterator<Item = (String, usize)> {
        self.explanation.sliced_modes().iter().map(|&(mode, length)| (label(mode), length))
    }
}

fn step_json(step: &StepExplanation) -> Value {
    let mut object = json!({
        "kind": step.kind(),
        "engine": step.engine().name(),
        "why": step.why(),
        "arithmetic": step.arithmetic(),
        "refusals": step.refusals(),
        "timings": step.timings().iter().map(timing_json).collect::<Value>(),
        "copy": step.is_copy(),
        "runs": step.runs(),
        "flops": count(step.flops()),
        "bytes": count(step.bytes()),
    });
    if !step.label().is_empty() {
        object["label"] = step.label().into();
    }
    if let Some(source) = step.source() {
        object["source"] = source.into();
    }
    object
}

fn timing_json(timing: &Timing) -> Value {
    json!({
        "name": timing.name(),
        "seconds": timing.seconds(),
        "agrees": timing.agrees(),
        "chosen": timing.is_chosen(),
    })
}

/// Exact where JSON readers have an integer for it.
fn count(count: u128) -> Value {
    u64::try_from(count).map_or_else(|_| (count as f64).into(), Value::from)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "device: {} ({})", self.device, self.description)?;
        if self.ranks > 1 {
            writeln!(f, "ranks: {}", self.ranks)?;
        }
        let cuts = self.sliced_labels().map(|(label, length)| format!("{label}={length}"));
        if self.explanation.slice_count() > 1 {
            writeln!(f, "sliced: {}", cuts.collect::<Vec<_>>().join(","))?;
        }
        let Some(best) = self.best else {
            return write!(f, "{}\nplanned in {:.2?}", self.explanation, self.planning);
        };
        let steps = self.explanation.steps();
        for (number, step) in (1..=STEPS_SHOWN).zip(steps) {
            writeln!(f, "{number}. {} on {}: {}", step.kind(), step.engine(), step.why())?;
            step.timings().iter().try_for_each(|timing| writeln!(f, "   timed: {timing}"))?;
        }
        if steps.len() > STEPS_SHOWN {
            writeln!(f, "and {} more steps; --explain lists them", steps.len() - STEPS_SHOWN)?;
        }
        if self.slices_resumed > 0 {
            let (planning, resumed, slices) =
                (self.planning, self.slices_resumed, self.explanation.slice_count());
            return write!(
                f,
                "planned in {planning:.2?}, ran in {best:.2?}, with {resumed} of {slices} slices from the checkpoint"
            );
        }
        let billions_per_second = |count: u128| count as f64 / best.as_nanos().max(1) as f64;
        let flops = billions_per_second(self.explanation.flops());
        let bytes = billions_per_second(steps.iter().map(StepExplanation::bytes).sum());
        write!(
            f,
            "planned in {:.2?}, ran in {best:.2?}: {flops:.1} GFLOP/s, {bytes:.1} GB/s",
            self.planning
        )
    }
}
