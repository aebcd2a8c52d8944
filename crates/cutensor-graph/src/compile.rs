//! Compiling a graph: its options, the passes in order, and the plan.

use std::cell::Cell;

use cutensor::{Device, Error, Lower, PlanOptions, Result};
use cutensor_core::lowering::Lowering;

use crate::lower::{self, BlockSize, MemoryPlan};
use crate::run::Executor;
use crate::{ArenaSize, CompiledGraph, Graph, Op, Pass, Sym};

/// The choices in compiling a graph. By default every pass runs and a GPU replays.
///
/// ```
/// use cutensor_graph::{CompileOptions, Pass, PlanOptions};
///
/// let options = CompileOptions::new()
///     .without(Pass::FoldScales)
///     .with_plan_options(PlanOptions::new().with_workspace_cap(1 << 30));
/// assert!(options.runs(Pass::DropDead) && !options.runs(Pass::FoldScales));
/// ```
#[derive(Clone, Debug, Default)]
pub struct CompileOptions {
    skipped: Vec<Pass>,
    launches_singly: bool,
    plan: PlanOptions,
}

impl CompileOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs only these passes, still in the order of [`Pass::ALL`].
    #[must_use]
    pub fn with_passes(self, passes: &[Pass]) -> Self {
        let skipped = Pass::ALL.iter().copied().filter(|pass| !passes.contains(pass)).collect();
        Self { skipped, ..self }
    }

    /// Switches one pass off.
    #[must_use]
    pub fn without(mut self, pass: Pass) -> Self {
        self.skipped.push(pass);
        self
    }

    /// Whether a GPU replays the steps as a CUDA graph, or launches them one by one.
    #[must_use]
    pub fn with_replay(self, replays: bool) -> Self {
        Self { launches_singly: !replays, ..self }
    }

    /// The options for planning the steps. A compute type applies to the floating-point einsums that a
    /// library runs. A workspace cap covers the intermediates too, but only [blocks of rows](Pass::BlockRows)
    /// shrink to meet it.
    #[must_use]
    pub fn with_plan_options(self, plan: PlanOptions) -> Self {
        Self { plan, ..self }
    }

    /// Whether `pass` runs.
    pub fn runs(&self, pass: Pass) -> bool {
        !self.skipped.contains(&pass)
    }
}

impl Graph {
    /// The graph after the passes that `options` leave on. It has the same inputs, tables,
    /// parameters and outputs.
    ///
    /// ```
    /// use cutensor_graph::{CompileOptions, DType, Graph, TensorDescriptor};
    ///
    /// let mut graph = Graph::new();
    /// graph.input("x", &TensorDescriptor::contiguous(&[4, 64], DType::F32)?)?;
    /// graph.softmax("y", "x")?;
    /// graph.output("y")?;
    ///
    /// let fused = graph.optimised(&CompileOptions::new())?;
    /// let [op] = fused.ops() else { panic!("{fused}") };
    /// assert_eq!((op.kind(), op.covers.as_slice()), ("Reduction", &[0, 1, 2, 3][..]));
    /// # Ok::<(), cutensor_graph::Error>(())
    /// ```
    ///
    /// # Errors
    /// The rewritten graph is checked as any is, so an error here is a fault in a pass.
    pub fn optimised(&self, options: &CompileOptions) -> Result<Self> {
        let mut ops = self.ops().to_vec();
        for &pass in Pass::ALL.iter().filter(|&&pass| options.runs(pass)) {
            let blame = |error: Error| Error::new(error.kind(), format!("after {pass}: {error}"));
            ops = pass.rewrite(ops, &self.tensors).map_err(blame)?;
            if cfg!(debug_assertions) {
                self.with_ops(ops.clone()).map_err(blame)?;
            }
        }
        ops.iter_mut().for_each(sort_covers);
        self.with_ops(ops)
    }

    /// Compiles with the default options.
    ///
    /// # Errors
    /// As [`compile_with`](Self::compile_with).
    pub fn compile(&self, device: &Device) -> Result<CompiledGraph> {
        self.compile_with(device, &CompileOptions::new())
    }

    /// Runs the passes, places the intermediates and plans every step.
    ///
    /// # Errors
    /// As [`Device::plan_with`], and [`Invalid`](crate::ErrorKind::Invalid), naming the op, if the
    /// size of its loops overflows. The intermediates are allocated by the first run.
    pub fn compile_with(&self, device: &Device, options: &CompileOptions) -> Result<CompiledGraph> {
        let graph = self.optimised(options)?;
        let lowered = Lowered::new(
            &graph,
            options,
            if device.is_cuda() { BlockSize::GPU } else { BlockSize::CPU },
        );
        let replay = device.plan_with(&lowered, &options.plan)?.replay();
        let arena = lowered.arena.get();
        CompiledGraph::new(
            self,
            graph,
            Executor { replay, replays: !options.launches_singly },
            arena,
        )
    }

    /// The steps that an sm_90 GPU would run; see [`cutensor::explain_for_cuda`]. It needs no GPU.
    ///
    /// # Errors
    /// As [`compile_with`](Self::compile_with).
    #[cfg(feature = "cuda")]
    pub fn explain_for_cuda(&self, options: &CompileOptions) -> Result<cutensor::Explanation> {
        let graph = self.optimised(options)?;
        cutensor::explain_for_cuda(&Lowered::new(&graph, options, BlockSize::GPU), &options.plan)
    }
}

/// A graph as a device plans it. It is private because a bare plan would not check rows.
struct Lowered<'a> {
    graph: &'a Graph,
    memory: MemoryPlan,
    arena: Cell<ArenaSize>,
}

impl<'a> Lowered<'a> {
    fn new(graph: &'a Graph, options: &CompileOptions, block_size: BlockSize) -> Self {
        let block_size = options.runs(Pass::BlockRows).then_some(block_size);
        let memory = MemoryPlan { block_size, shares_buffers: options.runs(Pass::ShareBuffers) };
        Self { graph, memory, arena: Cell::default() }
    }
}

impl Lower for Lowered<'_> {
    fn lower(&self, options: &PlanOptions) -> Result<Lowering> {
        let lower =
            |memory| lower::lower(self.graph, options, memory).map(|it| (ArenaSize::of(&it), it));
        let (mut arena, mut lowering) = lower(self.memory)?;
        // Blocks keep both ends of their chain alive at once, which can take more than they save.
        if self.memory.block_size.is_some()
            && options.workspace_cap().is_some()
            && let Ok((smaller, whole)) = lower(MemoryPlan { block_size: None, ..self.memory })
            && smaller.bytes < arena.bytes
        {
            (arena, lowering) = (smaller, whole);
        }
        self.arena.set(arena);
        Ok(lowering)
    }
}

fn sort_covers(op: &mut Op) {
    op.covers.sort_unstable();
    if let Sym::Fused { parts, .. } = &mut op.sym {
        parts.iter_mut().for_each(sort_covers);
    }
}
