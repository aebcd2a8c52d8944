//! How a rank's memory is divided between the workspace and streaming.

use cutensor::{Device, Error, ErrorKind, PlanOptions, Result};
use serde::{Deserialize, Serialize};

use crate::JobOptions;

/// The memory that a rank can spare.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Caps {
    workspace: Option<usize>,
    /// If the job streams: for the workspace, the staged operands and a cell together.
    gpu: Option<usize>,
}

impl Caps {
    /// Of the memory for streaming, the workspace may take half.
    pub(crate) fn of(device: &Device, options: &JobOptions) -> Result<Self> {
        let free = if options.streams { device.free_memory()? } else { None };
        let cap = options.streaming_cap.unwrap_or(usize::MAX);
        let gpu = free.map(|free| rounded_down(free / 10 * 9).min(cap));
        let workspace = options.plan.workspace_cap().into_iter().chain(gpu.map(|it| it / 2)).min();
        Ok(Self { workspace, gpu })
    }

    pub(crate) fn least(all: &[Self]) -> Self {
        Self {
            workspace: all.iter().filter_map(|it| it.workspace).min(),
            gpu: all.iter().filter_map(|it| it.gpu).min(),
        }
    }

    /// What the workspace leaves.
    pub(crate) fn staging(self) -> Option<usize> {
        Some(self.gpu?.saturating_sub(self.workspace?))
    }

    pub(crate) fn apply(self, options: &JobOptions) -> PlanOptions {
        self.workspace.into_iter().fold(options.plan.clone(), PlanOptions::with_workspace_cap)
    }

    /// Takes from the workspace what slices need that could not be made smaller.
    pub(crate) fn making_room(self, needed: usize, are_stored: bool) -> Result<Self> {
        let Some(gpu) = self.gpu else { return Ok(self) };
        let Some(left) = gpu.checked_sub(needed) else {
            let slices = if are_stored { "the checkpoint's slices" } else { "these slices" };
            let message =
                format!("streaming takes {needed} bytes of GPU memory in {slices}, but has {gpu}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        };
        Ok(Self { workspace: self.workspace.min(Some(left)), ..self })
    }
}

/// To its leading bits, so that a little more or less free memory gives the same slices.
fn rounded_down(bytes: usize) -> usize {
    const KEPT_BITS: u32 = 4;
    let dropped = (usize::BITS - bytes.leading_zeros()).saturating_sub(KEPT_BITS);
    bytes >> dropped << dropped
}
