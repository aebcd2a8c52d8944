//! Generates CUDA C++ for any [`Work`]. It is a pure function of the work and the target, and loads
//! no library.
//!
//! Sources need no header. Extents, strides and most floating-point constants are arguments, so a
//! source depends only on the program's steps, the rank, which strides are 0 or 1, the width of
//! indices and the choice of tiles and packs.

mod arguments;
mod axes;
mod evaluate;
mod expression;
mod family;
mod functions;
mod grouped;
mod lanes;
mod outline;
mod prelude;
mod transfer;
mod variation;
mod weight;
mod writer;

use std::sync::Arc;

use cutensor_core::work::Work;
use cutensor_core::{Engine, Error, ErrorKind, Result, StepExplanation};

pub use arguments::Arguments;
pub use variation::Variation;

use self::family::{Family, Machine};
use self::variation::Choice;
use crate::Target;

/// The launches that compute one [`Work`].
#[derive(Clone, Debug)]
pub struct Kernels {
    work: Work,
    launches: Vec<Kernel>,
    workspace_bytes: usize,
    /// What the launches read from device memory besides their tensors.
    pub(crate) table: Vec<i64>,
}

/// One launch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Kernel {
    /// The family and its shape, in words.
    pub why: String,
    /// CUDA C++ that defines [`ENTRY`](Self::ENTRY).
    pub source: Arc<str>,
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Threads of a block, all along x.
    pub threads: u32,
    /// The kernel's one parameter.
    pub arguments: Arguments,
}

impl Kernel {
    /// The name of the function in every source.
    pub const ENTRY: &str = "cutensor_kernel";
}

impl Kernels {
    /// Chooses a family and writes its kernels. A cap only limits how far long sums are split.
    ///
    /// # Errors
    /// If the operands need more arguments or blocks than a GPU takes.
    pub fn new(work: &Work, target: &Target, workspace_cap: Option<usize>) -> Result<Self> {
        Self::generate(work, Machine::new(target, workspace_cap), None)
    }

    /// The few other shapes that are worth timing, the most promising first. No two give the same
    /// launches, and none gives those of [`Self::new`]. It writes no source.
    pub fn variations(
        work: &Work,
        target: &Target,
        workspace_cap: Option<usize>,
    ) -> Vec<Variation> {
        let choices = Family::of(work.nest()).choices(Machine::new(target, workspace_cap));
        choices.into_iter().map(Variation).collect()
    }

    /// Like [`Self::new`], with one of the [`Self::variations`] for the same arguments.
    ///
    /// # Errors
    /// As for [`Self::new`], and if `variation` is not one of those.
    pub fn varied(
        work: &Work,
        target: &Target,
        workspace_cap: Option<usize>,
        variation: Variation,
    ) -> Result<Self> {
        // Another work's variation could overflow shared memory or pass the cap.
        if !Self::variations(work, target, workspace_cap).contains(&variation) {
            let message = format!("the kernels of this step have no variation '{variation}'");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Self::generate(work, Machine::new(target, workspace_cap), Some(variation.0))
    }

    fn generate(work: &Work, machine: Machine, choice: Option<Choice>) -> Result<Self> {
        if let Some((operation, table)) = work.descriptor().zip(work.table()) {
            let (kernel, table) = grouped::generate(work, operation, table, machine)?;
            return Ok(Self {
                work: work.clone(),
                launches: vec![kernel],
                workspace_bytes: 0,
                table,
            });
        }
        let (launches, workspace_bytes) = Family::of(work.nest()).generate(machine, choice)?;
        Ok(Self { work: work.clone(), launches, workspace_bytes, table: vec![] })
    }

    /// The launches, in order.
    pub fn launches(&self) -> &[Kernel] {
        &self.launches
    }

    /// The scratch memory that carries partial results between the launches.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// One explanation for each launch. The first counts the whole work.
    pub fn explain(&self) -> Vec<StepExplanation> {
        let explain = |(position, kernel): (usize, &Kernel)| {
            let step = self.work.explain(Engine::Nvrtc, &kernel.why).with_source(&*kernel.source);
            if position == 0 { step } else { step.into_continuation() }
        };
        self.launches.iter().enumerate().map(explain).collect()
    }
}

/// Whether `work` is a large batch of tiny matrix products, at which cuTENSOR is slow.
pub fn is_tiny_batch(work: &Work) -> bool {
    family::Product::of(work.nest()).is_some_and(|product| product.is_tiny_batch())
}
