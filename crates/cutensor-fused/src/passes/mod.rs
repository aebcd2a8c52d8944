//! Dead-code elimination, common-subexpression elimination and constant folding. Each is one walk over
//! the steps, and none changes what happens to NaN, an infinity or the sign of a zero.

mod constants;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::{Expr, Fused, FusedBuilder, FusedRef, Primitive};

impl Fused {
    /// The same function, without dead steps, repeated steps or arithmetic on constants alone.
    /// Planning does this itself. Inputs and outputs keep their places.
    ///
    /// ```
    /// use cutensor_fused::{DType, Fused};
    ///
    /// let graph = Fused::parse("y = exp(x) / (1 * exp(x))", &[("x", DType::F32)])?;
    /// assert_eq!((graph.len(), graph.simplified().len()), (4, 2));
    /// # Ok::<(), cutensor_fused::Error>(())
    /// ```
    #[must_use]
    pub fn simplified(&self) -> Self {
        let rounded = Traced::new(self).with_outputs_rounded().simplified().graph;
        // Roundings that are written out could take a graph past its limit.
        if rounded.len() <= Self::MAX_STEPS { rounded } else { self.clone() }
    }
}

/// A rewritten graph that remembers where its steps came from, so that errors can name them.
#[derive(Clone, Debug)]
pub(crate) struct Traced {
    pub(crate) graph: Fused,
    /// For each step, its number in the graph that the caller wrote.
    pub(crate) origins: Vec<usize>,
}

impl Traced {
    pub(crate) fn new(graph: &Fused) -> Self {
        Self { graph: graph.clone(), origins: (0..graph.len()).collect() }
    }

    pub(crate) fn simplified(&self) -> Self {
        self.with_constants_folded().with_repeats_merged().without_dead_steps()
    }

    /// Has the steps that read a half which is also an output read it as it is written, so that the
    /// outputs agree with one another.
    pub(crate) fn with_outputs_rounded(self) -> Self {
        let graph = &self.graph;
        let halves = graph.outputs().iter().filter(|&&step| graph.step_types()[step].is_half());
        let saved: HashSet<_> = halves.map(|&step| FusedRef::Step(step)).collect();
        let converts = |primitive| matches!(primitive, Primitive::AsType(_));
        let reads_one = |(primitive, operands): &(Primitive, Vec<FusedRef>)| {
            !converts(*primitive) && operands.iter().any(|operand| saved.contains(operand))
        };
        if !graph.steps().iter().any(reads_one) {
            return self;
        }
        let builder = FusedBuilder::new();
        let (mut steps, mut rounded) = (graph.steps().iter(), HashMap::new());
        self.rewritten(&builder, &self.everything(), |primitive, operands| {
            let originals = steps.next().into_iter().flat_map(|(_, originals)| originals);
            let mut operands = operands.to_vec();
            for (operand, original) in operands.iter_mut().zip(originals) {
                if !converts(primitive) && saved.contains(original) {
                    let conversion = || operand.cast(operand.dtype());
                    *operand = *rounded.entry(original).or_insert_with(conversion);
                }
            }
            builder.apply(primitive, &operands)
        })
    }

    pub(crate) fn without_dead_steps(&self) -> Self {
        let outputs = self.graph.outputs();
        self.copied(&Selection { steps: self.needed_steps(outputs), ..self.everything() })
    }

    /// The graph that gives the steps `outputs`, and the inputs that it has kept. It costs only its
    /// own size, since a graph may be cut into a thousand.
    pub(crate) fn extract(&self, outputs: &[usize]) -> (Self, Vec<usize>) {
        let steps = self.needed_steps(outputs);
        let operands = steps.iter().flat_map(|&step| &self.graph.steps()[step].1);
        let inputs = operands.filter_map(|operand| match *operand {
            FusedRef::Input(input) => Some(input),
            FusedRef::Step(_) | FusedRef::Constant(_) => None,
        });
        let inputs = Vec::from_iter(BTreeSet::from_iter(inputs));
        let selection = Selection { inputs, steps, outputs };
        (self.copied(&selection), selection.inputs)
    }

    fn with_repeats_merged(&self) -> Self {
        let builder = FusedBuilder::new();
        let mut known = HashMap::new();
        self.rewritten(&builder, &self.everything(), |primitive, operands| {
            let key: Vec<_> = operands.iter().map(|operand| operand.operand).collect();
            *known.entry((primitive, key)).or_insert_with(|| builder.apply(primitive, operands))
        })
    }

    fn with_constants_folded(&self) -> Self {
        let builder = FusedBuilder::new();
        self.rewritten(&builder, &self.everything(), |primitive, operands| {
            constants::fold(&builder, primitive, operands)
                .unwrap_or_else(|| builder.apply(primitive, operands))
        })
    }

    fn everything(&self) -> Selection<'_> {
        Selection {
            inputs: (0..self.graph.inputs().len()).collect(),
            steps: (0..self.graph.len()).collect(),
            outputs: self.graph.outputs(),
        }
    }

    /// `outputs` and the steps that they depend on, in order.
    fn needed_steps(&self, outputs: &[usize]) -> Vec<usize> {
        let (mut needed, mut pending) = (Vec::new(), BTreeSet::from_iter(outputs));
        while let Some(&step) = pending.pop_last() {
            needed.push(step);
            for operand in &self.graph.steps()[step].1 {
                if let FusedRef::Step(read) = operand {
                    pending.insert(read);
                }
            }
        }
        needed.reverse();
        needed
    }

    fn copied(&self, selection: &Selection<'_>) -> Self {
        let builder = FusedBuilder::new();
        self.rewritten(&builder, selection, |primitive, operands| {
            builder.apply(primitive, operands)
        })
    }

    /// Copies the selected steps into `builder` through `rewrite`.
    fn rewritten<'a>(
        &self,
        builder: &'a FusedBuilder,
        selection: &Selection<'_>,
        mut rewrite: impl FnMut(Primitive, &[Expr<'a>]) -> Expr<'a>,
    ) -> Self {
        let graph = &self.graph;
        let declare = |&input: &usize| (input, builder.input(graph.inputs()[input]));
        let inputs: HashMap<_, _> = selection.inputs.iter().map(declare).collect();
        let outputs: HashSet<_> = selection.outputs.iter().collect();
        let mut steps = HashMap::with_capacity(selection.steps.len());
        let mut origins = Vec::with_capacity(selection.steps.len());
        for &step in &selection.steps {
            let (primitive, operands) = &graph.steps()[step];
            let operand = |&operand: &FusedRef| {
                builder.translate(graph, operand, |input| inputs[&input], |read| steps[&read])
            };
            let operands: Vec<_> = operands.iter().map(operand).collect();
            let result = rewrite(*primitive, &operands);
            let is_output = outputs.contains(&step);
            steps.insert(step, if is_output { builder.as_step(result) } else { result });
            origins.resize(builder.step_count(), self.origins[step]);
        }
        let graph = builder.finish_unlimited(selection.outputs.iter().map(|step| steps[step]));
        Self { graph: graph.expect("a pass keeps types"), origins }
    }
}

/// What a pass carries over from a graph. The steps are in order, and read nothing that is left out.
struct Selection<'a> {
    inputs: Vec<usize>,
    steps: Vec<usize>,
    outputs: &'a [usize],
}
