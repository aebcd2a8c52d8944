//! From drafts to steps.

use std::collections::{HashMap, HashSet};

use cutensor::{ComputeType, Lower, OperationDescriptor, PlanOptions, Result, Scalar};
use cutensor_core::lowering::{Buffer, Coefficient, Slot, Step};
use cutensor_core::nest::{NestOperand, NestSpec};
use cutensor_core::work::Work;

use super::{Draft, Formula, LabelledSlot, Temporaries};
use crate::mistake::require;

pub(super) struct StepBuilder<'a> {
    pub(super) steps: Vec<Step>,
    options: &'a PlanOptions,
    temporaries: Temporaries,
    /// The layers of a model repeat, so each distinct einsum is lowered once; apart, if it is bounded.
    einsums: HashMap<(OperationDescriptor, bool), Vec<Step>>,
    /// Likewise, steps with equal work share it.
    works: HashSet<Work>,
}

impl Draft {
    /// The work of a program.
    pub(super) fn work(&self) -> Result<Work> {
        let Formula::Program { kind, program, counters, keeps_greatest } = &self.formula else {
            unreachable!("an einsum has a lowering of its own");
        };
        let output = |it: &LabelledSlot| {
            Ok(if *keeps_greatest { it.operand()?.keeping_greatest() } else { it.operand()? })
        };
        let spec = NestSpec {
            program: program.clone(),
            inputs: self.inputs.iter().map(LabelledSlot::operand).collect::<Result<_>>()?,
            outputs: self.outputs.iter().map(output).collect::<Result<Vec<NestOperand>>>()?,
            reduced: self.reduced.clone(),
            counters: counters.clone(),
        };
        let mut bounds = Self::bounds(self.limits.iter(), &slots(&self.outputs));
        // A dead point would write to a row that a live one may need.
        bounds
            .guards
            .iter_mut()
            .zip(&self.outputs)
            .for_each(|(guard, it)| *guard |= it.is_indexed());
        Work::program_within(kind, spec, bounds)
    }

    fn operation(&self, beta: Option<Scalar>, compute: ComputeType) -> Result<OperationDescriptor> {
        let mut factors =
            self.inputs.iter().map(LabelledSlot::descriptor).collect::<Result<Vec<_>>>()?;
        let addend = factors.pop_if(|_| beta.is_some());
        let (tensor, modes) = (self.outputs[0].slot.tensor().clone(), &self.outputs[0].modes);
        OperationDescriptor::sum_product_or_permutation(factors, addend, tensor, modes, compute)
    }
}

impl<'a> StepBuilder<'a> {
    pub(super) fn new(options: &'a PlanOptions, temporaries: Temporaries) -> Self {
        Self { steps: vec![], options, temporaries, einsums: HashMap::new(), works: HashSet::new() }
    }

    pub(super) fn bind(&mut self, draft: Draft) -> Result<()> {
        if let Formula::Einsum { alpha, beta, compute } = draft.formula {
            return self.einsum(&draft, [Some(alpha), beta], compute);
        }
        let mut inputs = slots(&draft.inputs);
        inputs.extend(draft.limits.iter().map(|limit| limit.parameter.clone()));
        self.push(Step::new(draft.work()?, inputs, slots(&draft.outputs), vec![]), &draft);
        Ok(())
    }

    fn push(&mut self, mut step: Step, draft: &Draft) {
        match self.works.get(&step.work) {
            Some(known) => step.work = known.clone(),
            None => _ = self.works.insert(step.work.clone()),
        }
        self.steps.push(Step { label: Some(draft.label.clone()), ..step });
    }

    fn einsum(
        &mut self,
        draft: &Draft,
        scalars: [Option<Scalar>; 2],
        compute: ComputeType,
    ) -> Result<()> {
        let operation = draft.operation(scalars[1], compute)?;
        let mut temporaries = HashMap::new();
        for mut step in self.steps_of(operation, draft)? {
            for slot in step.inputs.iter_mut().chain(&mut step.outputs) {
                let outer: &Slot = match slot.buffer() {
                    Buffer::Input(index) => &draft.inputs[index].slot,
                    Buffer::Output(_) => &draft.outputs[0].slot,
                    Buffer::Temporary(number) => temporaries
                        .entry(number)
                        .or_insert_with(|| self.temporaries.add(slot.buffer_tensor().clone())),
                };
                *slot = slot.within(outer)?;
            }
            for scalar in &mut step.scalars {
                if let Coefficient::Argument(index) = *scalar {
                    *scalar = Coefficient::Constant(
                        scalars[index].expect("the operation has that scalar"),
                    );
                }
            }
            // The steps of a network keep its modes.
            if let Some(operation) = step.work.descriptor().filter(|_| !draft.limits.is_empty()) {
                let has = |mode| {
                    operation.inputs().iter().any(|it| it.modes().contains(mode))
                        || operation.output_modes().contains(mode)
                };
                let limits = draft.limits.iter().filter(|limit| has(&limit.mode));
                step.inputs.extend(limits.clone().map(|limit| limit.parameter.clone()));
                step.work = Work::operation_within(
                    operation.clone(),
                    Draft::bounds(limits, &step.outputs),
                )?;
            }
            self.push(step, draft);
        }
        Ok(())
    }

    /// The steps of `operation`, which is that of `draft`, on arguments and temporaries of its own.
    fn steps_of(&mut self, operation: OperationDescriptor, draft: &Draft) -> Result<Vec<Step>> {
        let is_bounded = !draft.limits.is_empty();
        let key = (operation, is_bounded);
        if let Some(steps) = self.einsums.get(&key) {
            return Ok(steps.clone());
        }
        // Sliced steps cannot be inlined. Only the largest cap rules slicing out: having none does not.
        let mut options = (PlanOptions::new().with_workspace_cap(usize::MAX))
            .with_search_effort(self.options.search_effort())
            .with_search_seed(self.options.search_seed());
        if let Some(engine) = self.options.engine() {
            options = options.with_engine(engine);
        }
        let lowering = key.0.lower(&options)?;
        let is_whole = lowering.candidates().iter().all(|one| one.slicing.count() == 1);
        require(is_whole, "a step of the einsum is too large to index")?;
        let steps = match (lowering.candidates(), lowering.shortcut()) {
            // Inlined, its temporaries share memory with the graph's.
            ([first, others @ ..], shortcut)
                if is_bounded || others.is_empty() && shortcut.is_none() =>
            {
                first.steps.clone()
            }
            _ => {
                let signature = lowering.signature().clone();
                let work = Work::compound(key.0.kind().name(), lowering)?;
                vec![Step::on_all_arguments(work, &signature, signature.output(0))]
            }
        };
        self.einsums.insert(key, steps.clone());
        Ok(steps)
    }

    /// Ends with a fill of no elements within each temporary. It is never launched, but none can give
    /// its memory to another before it.
    pub(super) fn keep_temporaries_alive(&mut self) -> Result<()> {
        let slots = self.steps.iter().flat_map(|step| &step.outputs);
        let temporaries: Vec<_> = (slots
            .filter(|slot| matches!(slot.buffer(), Buffer::Temporary(_))))
        .map(|slot| Slot::whole(slot.buffer(), slot.buffer_tensor().clone()))
        .collect();
        for whole in temporaries {
            let nothing = match whole.tensor().rank() {
                0 => whole.broadcast(&[0])?,
                _ => whole.narrow(0, 0, 0)?.reshape(&[0]).expect("it has no elements"),
            };
            self.steps.push(Step::fill(nothing, Scalar::ZERO)?);
        }
        Ok(())
    }
}

fn slots(tensors: &[LabelledSlot]) -> Vec<Slot> {
    tensors.iter().map(|tensor| tensor.slot.clone()).collect()
}
