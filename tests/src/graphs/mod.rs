//! Graphs of ops: [scenarios](Scenario), a plain-loop evaluator, and the seeded suite.

mod evaluate;
mod generate;
mod mutate;

use std::collections::{BTreeMap, BTreeSet};

use cutensor::{DType, Device, Result};
use cutensor_graph::{CompileOptions, CompiledGraph, Graph, Pass};
use fastrand::Rng;

pub use self::mutate::damaged;
use crate::generate::{Data, fill};
use crate::{Array, Buffer, Tally, compare};

/// A graph with the arguments of one run.
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    /// The graph. Declare through the scenario, and push ops here.
    pub graph: Graph,
    inputs: BTreeMap<String, Array>,
    /// The tables and outputs, as they are before the run.
    written: BTreeMap<String, Array>,
    /// The value of each parameter.
    pub parameters: BTreeMap<String, i64>,
}

impl Scenario {
    /// Declares an input that holds `array`.
    pub fn input(&mut self, name: &str, array: Array) -> String {
        self.graph.input(name, &array.descriptor().unwrap()).unwrap();
        self.inputs.insert(name.into(), array);
        name.into()
    }

    /// Declares a row-major input of seeded values.
    pub fn seeded_input(&mut self, name: &str, dtype: DType, extents: &[usize]) -> String {
        let mut array = Array::filled(dtype, extents, 0.0);
        fill(&mut Rng::with_seed(self.inputs.len() as u64), &mut array, Data::Random);
        self.input(name, array)
    }

    /// Declares a table that starts as `array`.
    pub fn table(&mut self, name: &str, array: Array) -> String {
        self.graph.table(name, &array.descriptor().unwrap()).unwrap();
        self.written.insert(name.into(), array);
        name.into()
    }

    /// Declares a parameter with this value.
    pub fn parameter(&mut self, name: &str, value: i64) -> String {
        self.parameters.insert(name.into(), value);
        self.graph.parameter(name).unwrap()
    }

    /// Makes `name` an output.
    pub fn output(&mut self, name: &str) {
        self.graph.output(name).unwrap();
        let tensor = self.graph.descriptor(name).unwrap();
        self.written.insert(name.into(), Array::filled(tensor.dtype(), tensor.extents(), 77.0));
    }

    /// Compiles the graph, and [checks](Self::check_compiled) a run of it.
    #[track_caller]
    pub fn check(&self, device: &Device, options: &CompileOptions) -> CompiledGraph {
        let compiled = self.graph.compile_with(device, options);
        let mut compiled = compiled.unwrap_or_else(|error| panic!("{error:?}\n{}", self.graph));
        self.check_compiled(device, &mut compiled);
        compiled
    }

    /// Runs `compiled` once on fresh copies of the arguments.
    ///
    /// # Panics
    /// If a table or output is not what the evaluator gives, or anything else was written.
    #[track_caller]
    pub fn check_compiled(&self, device: &Device, compiled: &mut CompiledGraph) -> Tally {
        let listings = format!("before:\n{}after:\n{}", self.graph, compiled.graph());
        let (outcome, after) = self.run(device, compiled);
        outcome.unwrap_or_else(|error| panic!("{error:?}\n{listings}"));
        let expected = evaluate::evaluate(self);
        let mut tally = Tally::default();
        for (name, before) in &self.written {
            let compared = compare(&expected[name], before, &after[name]);
            tally += compared.unwrap_or_else(|why| panic!("`{name}`: {why}\n{listings}"));
        }
        tally
    }

    /// Runs `compiled` on fresh copies of the arguments, and gives the tables and outputs after it.
    pub fn run(
        &self,
        device: &Device,
        compiled: &mut CompiledGraph,
    ) -> (Result<()>, BTreeMap<String, Array>) {
        let load =
            |(name, array): (&String, _)| (name.clone(), Buffer::new(device, array).unwrap());
        let inputs: Vec<_> = self.inputs.iter().map(load).collect();
        let mut written: Vec<_> = self.written.iter().map(load).collect();
        let parameters: Vec<_> =
            self.parameters.iter().map(|(name, &value)| (&**name, value)).collect();
        let outcome = {
            let views: Vec<_> =
                inputs.iter().map(|(name, it)| (&**name, it.view().unwrap())).collect();
            let mut outputs: Vec<_> =
                written.iter_mut().map(|(name, it)| (&**name, it.view_mut().unwrap())).collect();
            compiled.run(&views, &mut outputs, &parameters)
        };
        for (name, buffer) in &inputs {
            assert!(buffer.read().unwrap() == self.inputs[name], "input `{name}` was written");
        }
        (outcome, written.into_iter().map(|(name, it)| (name, it.read().unwrap())).collect())
    }

    /// The tables and outputs before a run.
    pub fn initial(&self) -> &BTreeMap<String, Array> {
        &self.written
    }
}

/// Checks `count` seeded graphs with every pass, with none, and with a random few.
///
/// # Panics
/// If a result is wrong, an original op is not covered exactly once, or the graphs are too plain to
/// exercise every pass.
pub fn random(count: u64, device: &Device, options: &CompileOptions) {
    let (mut tally, mut effective) = (Tally::default(), BTreeSet::new());
    for seed in 0..count {
        let rng = &mut Rng::with_seed(seed);
        let scenario = generate::scenario(rng);
        effective.extend(passes_with_effect(&scenario.graph).into_iter().map(Pass::name));
        let some: Vec<_> = Pass::ALL.iter().copied().filter(|_| rng.bool()).collect();
        for passes in [Pass::ALL, &[], &some] {
            let compiled =
                scenario.graph.compile_with(device, &options.clone().with_passes(passes));
            let failed = |error| panic!("seed {seed}, {passes:?}: {error:?}\n{}", scenario.graph);
            tally += scenario.check_compiled(device, &mut compiled.unwrap_or_else(failed));
        }
    }
    assert!(tally.checked > 10 * tally.unspecified, "too little was checked: {tally:?}");
    // Two change no op, and products have graphs of their own.
    let idle = [Pass::BlockRows, Pass::ShareBuffers, Pass::FuseProducts];
    let mut others = Pass::ALL.iter().filter(|pass| !idle.contains(pass));
    assert!(
        others.all(|pass| effective.contains(pass.name())),
        "only {effective:?} changed a graph"
    );
}

/// Adds the passes one at a time, and checks after each that every original is covered once.
fn passes_with_effect(graph: &Graph) -> Vec<Pass> {
    let (mut effective, mut op_count) = (Vec::new(), graph.ops().len());
    for (index, &pass) in Pass::ALL.iter().enumerate() {
        let rewritten = graph.optimised(&CompileOptions::new().with_passes(&Pass::ALL[..=index]));
        let rewritten = rewritten.unwrap_or_else(|error| panic!("{error:?}\n{graph}"));
        let mut covered: Vec<_> = rewritten.ops().iter().flat_map(|op| op.covers.clone()).collect();
        covered.sort_unstable();
        assert!(covered.into_iter().eq(0..graph.ops().len()), "after {pass}:\n{rewritten}");
        if std::mem::replace(&mut op_count, rewritten.ops().len()) > op_count {
            effective.push(pass);
        }
    }
    effective
}
