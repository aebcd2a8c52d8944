//! A checking interpreter for the PTX that NVRTC emits, so that kernels are tested with no GPU.
//!
//! [`Module::parse`] decodes the text once and refuses any instruction or modifier that is not
//! implemented. [`Kernel::launch`] then runs each thread to its next barrier or shuffle and stops
//! at the first broken rule; [`FaultKind`] lists them. Races are found from shadow memory, so they
//! show whatever order the threads happen to run in.
//!
//! It is stricter than hardware: every thread of a block must reach each barrier, and every lane
//! of a mask each shuffle. It is blind to `ptxas`, to timing, and to the last bits of `.approx`
//! instructions. `__syncwarp` is refused, and so is every atomic but a 64-bit maximum, as no
//! generated kernel uses them. To the race check that maximum is a read.

mod fault;
mod launch;
mod load;
mod ops;
mod program;
mod run;

use std::sync::Arc;

pub use fault::{Fault, FaultKind, LoadError};
pub use launch::{GlobalMemory, Launch, Report};
use program::{Entry, Program};

/// A loaded PTX module.
#[derive(Clone, Debug)]
pub struct Module {
    program: Arc<Program>,
}

impl Module {
    /// Parses and decodes PTX text.
    pub fn parse(text: &str) -> Result<Self, LoadError> {
        Ok(Self { program: Arc::new(load::parse(text)?) })
    }

    /// The `.entry` with this name.
    pub fn kernel(&self, name: &str) -> Option<Kernel> {
        let index = self.program.entries.iter().position(|entry| entry.name == name)?;
        Some(Kernel { program: Arc::clone(&self.program), index })
    }
}

/// An entry point. It keeps its module alive and is cheap to clone.
#[derive(Clone, Debug)]
pub struct Kernel {
    program: Arc<Program>,
    index: usize,
}

impl Kernel {
    fn entry(&self) -> &Entry {
        &self.program.entries[self.index]
    }

    /// The entry's name.
    pub fn name(&self) -> &str {
        &self.entry().name
    }

    /// The size in bytes of each parameter.
    pub fn parameter_sizes(&self) -> &[usize] {
        &self.entry().parameter_sizes
    }

    /// Checks the shape of a launch as a driver does, without running it.
    pub fn check_launch(&self, launch: &Launch) -> Result<(), Fault> {
        run::check_limits(self.entry(), launch).map_err(|violation| self.fault(violation))
    }

    /// Runs every thread to its end. `parameters` holds the bytes of each parameter.
    pub fn launch(
        &self,
        launch: &Launch,
        parameters: &[&[u8]],
        memory: &mut dyn GlobalMemory,
    ) -> Result<Report, Fault> {
        run::grid(&self.program, self.entry(), launch, parameters, memory)
            .map_err(|violation| self.fault(violation))
    }

    fn fault(&self, violation: run::Violation) -> Fault {
        Fault { kind: violation.kind, kernel: self.name().to_owned(), detail: violation.detail }
    }
}
