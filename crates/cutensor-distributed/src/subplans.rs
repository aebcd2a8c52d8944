//! The ordinary plans that a rank runs: once for what all slices share, and then once for each slice.

use std::collections::HashMap;

use cutensor::{
    Device, Explanation, OperandDescriptor, OperationDescriptor, Plan, PlanOptions, Result,
    StepExplanation, TensorDescriptor,
};
use cutensor_core::division::{self, Division, Subtree};
use cutensor_core::launch::WORKSPACE_ALIGNMENT;

use crate::grid::{self, Grid};
use crate::problem::Problem;

#[derive(Debug)]
pub(crate) struct Subplans {
    device: Device,
    options: PlanOptions,
    /// The subtrees that no cut touches. Their results follow the factors among the operands.
    pub(crate) hoisted: Vec<Subtree>,
    pub(crate) body: Subtree,
    results: Vec<OperandDescriptor>,
    /// Callers choose layouts at each execution, and mostly the same.
    plans: HashMap<OperationDescriptor, Plan>,
}

impl Subplans {
    pub(crate) fn new(
        device: &Device,
        problem: &Problem,
        division: &Division,
        options: &PlanOptions,
    ) -> Result<Self> {
        let mut hoisted = division::subtrees(&problem.sum, division, options.workspace_cap())?;
        let body = hoisted.pop().expect("the last subtree is the body");
        let result = |subtree: &Subtree| {
            let (modes, extents): (Vec<_>, Vec<_>) = subtree.axes.iter().copied().unzip();
            let tensor = TensorDescriptor::contiguous(&extents, problem.arithmetic())?;
            OperandDescriptor::new(tensor, &modes)
        };
        let results = hoisted.iter().map(result).collect::<Result<_>>()?;
        let (device, options) = (device.clone(), options.clone());
        Ok(Self { device, options, hoisted, body, results, plans: HashMap::new() })
    }

    fn hoisted_bytes(&self) -> usize {
        let bytes =
            |it: &OperandDescriptor| it.tensor().element_count() * it.tensor().dtype().size();
        self.results.iter().map(|it| bytes(it).next_multiple_of(WORKSPACE_ALIGNMENT)).sum()
    }

    /// The plan of a hoisted subtree, whose operands have these `layouts`.
    pub(crate) fn once(
        &mut self,
        problem: &Problem,
        index: usize,
        layouts: Vec<TensorDescriptor>,
    ) -> Result<Plan> {
        let (subtree, result) = (&self.hoisted[index], &self.results[index]);
        let operation = self.operation(problem, subtree, layouts, result)?;
        let options = self.options.clone().for_steps().with_order(subtree.order.iter().copied());
        self.plan(operation, options)
    }

    /// The plan that adds a slice to its cell, which is its last input too.
    pub(crate) fn slice(
        &mut self,
        problem: &Problem,
        cell: TensorDescriptor,
        layouts: Vec<TensorDescriptor>,
    ) -> Result<Plan> {
        let cell = OperandDescriptor::new(cell, problem.sum.output_modes())?;
        let operation = self.operation(problem, &self.body, layouts, &cell)?.with_addend()?;
        let given = &self.options;
        let mut options = (given.clone().for_steps())
            .with_order(self.body.order.iter().copied())
            .with_tuning(given.tuning_time());
        if let Some(bytes) = given.tuning_memory() {
            options = options.with_tuning_memory(bytes);
        }
        if let Some(path) = given.tuning_file() {
            options = options.with_tuning_file(path);
        }
        self.plan(operation, options)
    }

    fn operation(
        &self,
        problem: &Problem,
        subtree: &Subtree,
        layouts: Vec<TensorDescriptor>,
        output: &OperandDescriptor,
    ) -> Result<OperationDescriptor> {
        let input = |(&index, layout)| with_layout(self.operand(problem, index), layout);
        OperationDescriptor::sum_product(
            subtree.operands.iter().zip(layouts).map(input).collect::<Result<_>>()?,
            None,
            output.tensor().clone(),
            output.modes(),
            problem.sum.compute_type(),
        )
    }

    fn operand<'a>(&'a self, problem: &'a Problem, index: usize) -> &'a OperandDescriptor {
        let factors = problem.factors();
        factors.get(index).unwrap_or_else(|| &self.results[index - factors.len()])
    }

    fn plan(&mut self, operation: OperationDescriptor, mut options: PlanOptions) -> Result<Plan> {
        if let Some(plan) = self.plans.get(&operation) {
            return Ok(plan.clone());
        }
        if let Some(cap) = options.workspace_cap() {
            options = options.with_workspace_cap(cap.saturating_sub(self.hoisted_bytes()));
        }
        let plan = self.device.plan_with(&operation, &options)?;
        self.plans.insert(operation, plan.clone());
        Ok(plan)
    }

    /// Plans every part for the operation's own layouts, and counts the steps of all slices.
    pub(crate) fn explain(&mut self, problem: &Problem, grid: &Grid) -> Result<Explanation> {
        let layouts = |this: &Self, subtree: &Subtree, slice: usize| {
            let layout = |&index: &usize| {
                let (operand, slices) = (this.operand(problem, index), slice..slice + 1);
                let (tensor, extents) = (operand.tensor(), grid.window_of(operand, &slices));
                TensorDescriptor::strided(
                    &grid::lengths(&extents),
                    tensor.strides(),
                    tensor.dtype(),
                )
            };
            subtree.operands.iter().map(layout).collect::<Result<Vec<_>>>()
        };
        let mut parts = vec![];
        for index in 0..self.hoisted.len() {
            let layouts = layouts(self, &self.hoisted[index], 0)?;
            parts.push((self.once(problem, index, layouts)?.explain(), "on each rank", 1));
        }
        for (slice, count) in grid.shapes() {
            let (cell, layouts) =
                (cell_layout(problem, grid, slice)?, layouts(self, &self.body, slice)?);
            parts.push((self.slice(problem, cell, layouts)?.explain(), "in each slice", count));
        }
        let mut steps: Vec<StepExplanation> = vec![];
        for (part, label, runs) in &parts {
            steps
                .extend(part.steps().iter().map(|it| it.clone().with_label(label).repeated(*runs)));
        }
        let workspace = parts.iter().map(|it| it.0.workspace_bytes()).max().unwrap_or(0);
        let mut notes: Vec<_> = parts.iter().flat_map(|it| it.0.notes().iter().cloned()).collect();
        notes.dedup();
        Ok(Explanation::new(steps, workspace + self.hoisted_bytes()).with_notes(notes))
    }
}

pub(crate) fn with_layout(
    operand: &OperandDescriptor,
    layout: TensorDescriptor,
) -> Result<OperandDescriptor> {
    Ok(OperandDescriptor::new(layout, operand.modes())?.with_unary(operand.unary()))
}

/// The layout of the cell that `slice` adds to.
pub(crate) fn cell_layout(
    problem: &Problem,
    grid: &Grid,
    slice: usize,
) -> Result<TensorDescriptor> {
    let sum = &problem.sum;
    let window = grid.window(sum.output_modes(), sum.output().extents(), &(slice..slice + 1));
    TensorDescriptor::contiguous(&grid::lengths(&window), problem.arithmetic())
}
