//! A graph made ready for one device, and its runs.

mod arguments;
mod parameter;
mod weights;

use std::fmt;

use cutensor::{Explanation, Input, Replay, Result, TensorView, TensorViewMut};
use cutensor_core::lowering::{Arena, Lowering};

use self::arguments::ArgumentOrder;
use self::parameter::Parameters;
pub use self::weights::{BoundGraph, Weights};
use crate::Graph;

/// The memory for a compiled graph's intermediates, each rounded up to 256 bytes.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct ArenaSize {
    /// What is set aside.
    pub bytes: usize,
    /// The most that is alive at one step, which no layout could go below.
    pub peak_live_bytes: usize,
}

impl ArenaSize {
    pub(crate) fn of(lowering: &Lowering) -> Self {
        let steps = &lowering.candidates()[0].steps;
        // The intermediates of a compound step follow the graph's own.
        let compounds = steps.iter().filter_map(|step| step.work.lowering());
        let inner = compounds.map(|inner| Arena::new(&inner.candidates()[0].steps).bytes()).max();
        let arena = Arena::new(steps);
        let [bytes, peak_live_bytes] = [arena.bytes(), arena.peak_live_bytes()]
            .map(|bytes| bytes.saturating_add(inner.unwrap_or(0)));
        Self { bytes, peak_live_bytes }
    }
}

/// A [`Graph`] made ready for one device. It owns its parameters and nothing else: tensors are
/// borrowed by each run, and intermediates live in the device's scratch memory.
///
/// On a GPU the first run launches each step, and the second with the same addresses captures them.
/// From then on a run is one graph launch, after a 4-byte write for each parameter that changed; it
/// does not allocate, compile or wait. Other addresses start over. On the CPU, a run allocates when a
/// [bound](Graph::bound) has changed, since its steps are planned again.
///
/// ```
/// use cutensor_graph::{DType, Device, Graph, Row, Tensor};
///
/// let device = Device::auto();
/// let key = Tensor::from_slice(&device, &[2], &[1f32, 2.])?;
/// let mut cache = Tensor::zeros(&device, &[3, 2], DType::F32)?;
///
/// let mut graph = Graph::new();
/// graph.input("key", key.descriptor())?;
/// graph.table("cache", cache.descriptor())?;
/// graph.parameter("row")?;
/// graph.write_rows("cache", 0, Row::parameter("row"), "key")?;
///
/// let mut compiled = graph.compile(&device)?;
/// let mut append =
///     |row| compiled.run(&[("key", key.view())], &mut [("cache", cache.view_mut())], &[("row", row)]);
/// append(0)?;
/// append(2)?;
/// assert!(append(3).is_err());
/// assert_eq!(cache.to_vec::<f32>()?, [1., 2., 0., 0., 1., 2.]);
/// # Ok::<(), cutensor_graph::Error>(())
/// ```
///
/// # Borrows
///
/// A run has each table to itself. It cannot also be an input:
///
/// ```compile_fail,E0502
/// # use cutensor_graph::{CompiledGraph, Tensor};
/// fn step(compiled: &mut CompiledGraph, cache: &mut Tensor) {
///     compiled.run(&[("key", cache.view())], &mut [("cache", cache.view_mut())], &[]).unwrap();
/// }
/// ```
///
/// Nor can it be given under two names:
///
/// ```compile_fail,E0499
/// # use cutensor_graph::{CompiledGraph, Tensor};
/// fn step(compiled: &mut CompiledGraph, cache: &mut Tensor) {
///     let mut tables = [("keys", cache.view_mut()), ("values", cache.view_mut())];
///     compiled.run(&[], &mut tables, &[]).unwrap();
/// }
/// ```
///
/// A replay cannot reach a table that has been freed, since every run needs a live view of it:
///
/// ```compile_fail,E0505
/// # use cutensor_graph::{CompiledGraph, Tensor};
/// fn step(compiled: &mut CompiledGraph, mut cache: Tensor) {
///     let mut tables = [("cache", cache.view_mut())];
///     compiled.run(&[], &mut tables, &[]).unwrap();
///     drop(cache);
///     compiled.run(&[], &mut tables, &[]).unwrap();
/// }
/// ```
///
/// A run sets the parameters, so threads cannot share one compiled graph without a lock:
///
/// ```compile_fail,E0596
/// fn step(compiled: &cutensor_graph::CompiledGraph) {
///     compiled.run(&[], &mut [], &[("row", 0)]).unwrap();
/// }
/// ```
pub struct CompiledGraph {
    graph: Graph,
    executor: Executor,
    arena: ArenaSize,
    parameters: Parameters,
    order: ArgumentOrder,
    lists: ReusedLists,
}

/// The plan, and how it reaches the device.
pub(crate) struct Executor {
    pub(crate) replay: Replay,
    /// Whether it goes as a CUDA graph, and not step by step.
    pub(crate) replays: bool,
}

impl Executor {
    fn execute(&mut self, inputs: &[Input<'_>], outputs: &mut [TensorViewMut<'_>]) -> Result<()> {
        match self.replays {
            true => self.replay.execute(inputs, outputs, &[]),
            false => self.replay.plan().execute(inputs, outputs, &[]),
        }
    }

    fn profile(
        &mut self,
        inputs: &[Input<'_>],
        outputs: &mut [TensorViewMut<'_>],
    ) -> Result<Explanation> {
        self.replay.plan().profile(inputs, outputs)
    }
}

/// Lists that are empty between runs, and kept for their memory.
#[derive(Default)]
struct ReusedLists {
    inputs: Vec<Input<'static>>,
    outputs: Vec<TensorViewMut<'static>>,
}

impl CompiledGraph {
    /// `graph` is what the passes have made of the `written` one, and `executor` has its plan.
    pub(crate) fn new(
        written: &Graph,
        graph: Graph,
        executor: Executor,
        arena: ArenaSize,
    ) -> Result<Self> {
        let parameters = Parameters::new(written, &graph, executor.replay.plan().device())?;
        let (order, lists) = Default::default();
        Ok(Self { graph, executor, arena, parameters, order, lists })
    }

    /// Runs the graph on its `inputs`, its tables and `outputs`, and its `parameters`. Each is given
    /// once, by name and in any order.
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid), with nothing written, if a name is unknown, repeated
    /// or missing, a layout differs from the graph's, or a parameter is out of range for a row or a
    /// [bound](Graph::bound).
    /// Otherwise as [`Plan::execute`](cutensor::Plan::execute).
    pub fn run(
        &mut self,
        inputs: &[(&str, TensorView<'_>)],
        outputs: &mut [(&str, TensorViewMut<'_>)],
        parameters: &[(&str, i64)],
    ) -> Result<()> {
        self.launch(&[], inputs, outputs, parameters, Executor::execute)
    }

    /// As [`run`](Self::run), but waits for each step, and gives the [explanation](Self::explain) with
    /// their [times](cutensor::StepExplanation::seconds). On a GPU each includes a launch and a wait,
    /// which a replay does not pay; and a first run may compile.
    ///
    /// # Errors
    /// As [`run`](Self::run).
    pub fn profile(
        &mut self,
        inputs: &[(&str, TensorView<'_>)],
        outputs: &mut [(&str, TensorViewMut<'_>)],
        parameters: &[(&str, i64)],
    ) -> Result<Explanation> {
        self.launch(&[], inputs, outputs, parameters, Executor::profile)
    }

    /// Checks and arranges the arguments, and passes them to `run`. `bound` has those inputs of the plan
    /// that are not given.
    fn launch<T>(
        &mut self,
        bound: &[Option<TensorView<'_>>],
        inputs: &[(&str, TensorView<'_>)],
        outputs: &mut [(&str, TensorViewMut<'_>)],
        parameters: &[(&str, i64)],
        run: fn(&mut Executor, &[Input<'_>], &mut [TensorViewMut<'_>]) -> Result<T>,
    ) -> Result<T> {
        self.order.find(&self.graph.tensors, bound, inputs, outputs, parameters)?;
        self.parameters.set(&|input| parameters[self.order.source(input)])?;

        let mut plan_inputs = recycle(std::mem::take(&mut self.lists.inputs));
        plan_inputs.extend((0..self.graph.tensors.read_only.len()).map(|input| {
            match (self.parameters.tensor(input), bound.get(input)) {
                (Some(tensor), _) => Input::from(tensor),
                (None, Some(Some(view))) => Input::View(view.clone()),
                (None, _) => Input::View(inputs[self.order.source(input)].1.clone()),
            }
        }));
        let mut plan_outputs = recycle(std::mem::take(&mut self.lists.outputs));
        plan_outputs.extend(outputs.iter_mut().map(|(_, view)| view.view_mut()));
        self.order.sort_outputs(&mut plan_outputs);
        let outcome = run(&mut self.executor, &plan_inputs, &mut plan_outputs);
        (self.lists.inputs, self.lists.outputs) = (recycle(plan_inputs), recycle(plan_outputs));
        outcome
    }

    /// The graph after the passes.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Each step, with its ops and tensors, its engine and the reason for that.
    pub fn explain(&self) -> Explanation {
        self.executor.replay.plan().explain()
    }

    /// The memory for intermediates. The [explanation](Self::explain) adds what the steps need.
    pub fn arena(&self) -> ArenaSize {
        self.arena
    }
}

impl fmt::Debug for CompiledGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompiledGraph")
            .field("device", self.executor.replay.plan().device())
            .field("ops", &self.graph.ops().len())
            .finish_non_exhaustive()
    }
}

/// Empties a list and hands its memory to one whose items differ only in lifetime.
fn recycle<From, To>(mut list: Vec<From>) -> Vec<To> {
    list.clear();
    list.into_iter().map(|_| unreachable!("the list is empty")).collect()
}
