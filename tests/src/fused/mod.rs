//! The suite for fused graphs: seeded graphs, an evaluator of their own, and a runner.

mod generate;
mod mutate;
pub(crate) mod reference;

use cutensor::{DType, Device, Engine, Error, Explanation, Input, Plan, PlanOptions, Result};
use cutensor_fused::Fused;

pub use self::generate::{ANYTHING, LIBRARY_CHAINS, NEAR_ONE_PLAN, Recipe};
pub use self::mutate::{damaged_graph, damaged_text};
use crate::reference::Estimate;
use crate::{Array, Buffer, Tally, Value, compare};

/// How an input reaches an execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// In a buffer of its own.
    View,
    /// As its one value.
    Scalar,
    /// As this output, of which its array is a copy.
    Output(usize),
}

/// A graph and its arguments.
#[derive(Clone, Debug)]
pub struct Case {
    /// The graph.
    pub graph: Fused,
    /// The inputs.
    pub inputs: Vec<(Array, Passing)>,
    /// The outputs, as they are before the execution.
    pub outputs: Vec<Array>,
}

/// What a case gave, once checked.
#[derive(Debug)]
pub struct Outcome {
    /// The outputs.
    pub outputs: Vec<Array>,
    /// The plan that ran.
    pub explanation: Explanation,
    tally: Tally,
}

impl Case {
    /// `graph` on views of `inputs`, with packed outputs of these extents.
    pub fn new(graph: Fused, inputs: impl IntoIterator<Item = Array>, extents: &[usize]) -> Self {
        let blank = |dtype: DType| Array::filled(dtype, extents, 99.0);
        let outputs = graph.dtypes().into_iter().map(blank).collect();
        Self {
            graph,
            inputs: inputs.into_iter().map(|input| (input, Passing::View)).collect(),
            outputs,
        }
    }

    /// A program whose inputs are named `a`, `b`, `c` and so on.
    pub fn parse(program: &str, inputs: &[Array], extents: &[usize]) -> Self {
        let names = ["a", "b", "c", "d", "f", "g"].into_iter();
        let types: Vec<_> = names.zip(inputs.iter().map(|input| input.dtype)).collect();
        let graph = Fused::parse(program, &types).unwrap_or_else(|error| panic!("{error}"));
        Self::new(graph, inputs.to_vec(), extents)
    }

    /// Plans and runs the case, and checks every output, and the memory around it.
    ///
    /// # Panics
    /// If anything fails, or a result is not the reference's.
    #[track_caller]
    pub fn check(&self, device: &Device, options: &PlanOptions) -> Outcome {
        let Self { graph, inputs, outputs } = self;
        let fail = |why: String| -> ! { panic!("{why}\n{graph}\nfrom {inputs:?}\nto {outputs:?}") };
        let (results, explanation) =
            self.run(device, options).unwrap_or_else(|error: Error| fail(format!("{error:?}")));
        let mut tally = Tally::default();
        for (output, after) in results.iter().enumerate() {
            let expected = reference::evaluate(self, output, options.engine());
            tally += compare(&expected, &outputs[output], after)
                .and_then(|tally| compare_zeros(&expected, after).map(|()| tally))
                .unwrap_or_else(|why| fail(format!("output {output}: {why}\n{explanation}")));
        }
        Outcome { outputs: results, explanation, tally }
    }

    /// Plans and runs the case, and reads its outputs back.
    pub fn run(&self, device: &Device, options: &PlanOptions) -> Result<(Vec<Array>, Explanation)> {
        let inputs = || self.inputs.iter().map(|(array, _)| array);
        let operation = self.graph.bind_into(
            &inputs().map(Array::descriptor).collect::<Result<Vec<_>>>()?,
            &self.outputs.iter().map(Array::descriptor).collect::<Result<Vec<_>>>()?,
        )?;
        let plan = device.plan_with(&operation, options)?;
        Ok((execute(&plan, &self.inputs, &self.outputs)?, plan.explain()))
    }
}

/// Runs a plan that has no scalars on copies of these arguments, and reads its outputs back.
pub fn execute(plan: &Plan, inputs: &[(Array, Passing)], outputs: &[Array]) -> Result<Vec<Array>> {
    let load = |array| Buffer::new(plan.device(), array);
    let sources = inputs.iter().map(|(array, _)| load(array)).collect::<Result<Vec<_>>>()?;
    let mut results = outputs.iter().map(load).collect::<Result<Vec<_>>>()?;
    let arguments = inputs.iter().zip(&sources).map(|((array, passing), source)| match *passing {
        Passing::View => source.view().map(Input::View),
        Passing::Scalar => Ok(Input::Scalar(array.get(array.offset).into())),
        Passing::Output(output) => Ok(Input::Output(output)),
    });
    let mut views = results.iter_mut().map(Buffer::view_mut).collect::<Result<Vec<_>>>()?;
    plan.execute(&arguments.collect::<Result<Vec<_>>>()?, &mut views, &[])?;
    results.iter().map(Buffer::read).collect()
}

/// A zero that no rounding touched must have the right sign, which `==` does not see.
fn compare_zeros(expected: &[Estimate], found: &Array) -> Result<(), String> {
    let differs = |(estimate, found): (&Estimate, f64)| matches!(*estimate, Estimate::Near(Value::Real(zero @ 0.0), 0.0) if zero.to_bits() != found.to_bits());
    match expected.iter().zip(found.reals()).position(differs) {
        Some(index) => Err(format!("element {index} should be {:?}", expected[index])),
        None => Ok(()),
    }
}

/// Checks `cases` seeded cases, and returns how many of them ran on cuTENSOR. Unless that engine is
/// forced, each must be a single step.
///
/// # Panics
/// With the first case that fails.
pub fn random(recipe: &Recipe, cases: u64, device: &Device, options: &PlanOptions) -> usize {
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    let mut seeds = fastrand::Rng::with_seed(seed);
    let may_fold = device.is_cuda() && options.engine() != Some(Engine::Nvrtc);
    let (mut total, mut on_cutensor) = (Tally::default(), 0);
    for _ in 0..cases {
        let case = recipe.case(&mut seeds.fork(), may_fold);
        let Outcome { explanation, tally, .. } = case.check(device, options);
        let steps = explanation.steps();
        assert!(steps.len() <= 1 || options.engine() == Some(Engine::Cutensor), "{explanation}");
        on_cutensor += usize::from(steps.iter().any(|step| step.engine() == Engine::Cutensor));
        total += tally;
    }
    assert!(total.checked > 3 * total.unspecified, "too little was checked: {total:?}");
    on_cutensor
}
