//! What a compute command prints.

use std::fmt;
use std::time::Duration;

use cutensor::{Explanation, StepExplanation, Timing};
use serde_json::{Value, json};

use crate::network::label;

/// A run lists this many steps. `--explain` and `--json` list all.
const STEPS_SHOWN: usize = 12;

pub struct Report {
    pub device: String,
    pub description: String,
    pub explanation: Explanation,
    pub planning: Duration,
    /// Absent if nothing ran.
    pub best: Option<Duration>,
}

impl Report {
    pub fn to_json(&self) -> Value {
        let mut report = json!({
            "device": self.device,
            "description": self.description,
            "flops": count(self.explanation.flops()),
            "workspace_bytes": self.explanation.workspace_bytes(),
            "slices": self.explanation.slice_count(),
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
