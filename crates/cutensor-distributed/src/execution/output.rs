//! From the finished sums to the caller's output: α, the addend, the type and the layout.

use std::collections::HashMap;

use cutensor::{
    ComputeType, Device, Input, OperandDescriptor, OperationDescriptor, Plan, Result, Tensor,
    TensorView, TensorViewMut,
};

use super::arguments::Arguments;
use super::share::cell_buffer;
use super::sums::Sums;
use crate::Job;
use crate::grid::Held;
use crate::subplans::{cell_layout, with_layout};

/// All that can fail short of a device's fault is done before it writes.
pub(super) struct Writer<'a, 'o> {
    job: &'a Job<'a>,
    arguments: Arguments<'a, 'o>,
    output: Held<TensorViewMut<'o>>,
    sums: Sums,
    /// Where the output is.
    device: Device,
    /// If that is a GPU, room for a cell.
    buffer: Option<Tensor>,
    /// By the shape of the cell's first slice.
    plans: HashMap<usize, Plan>,
}

impl<'a, 'o> Writer<'a, 'o> {
    pub(super) fn prepare(
        job: &'a Job<'a>,
        mut arguments: Arguments<'a, 'o>,
        sums: Sums,
    ) -> Result<Option<Self>> {
        let Some(output) = arguments.output.take() else { return Ok(None) };
        let is_on_device = output.view.view().is_on(&job.device);
        let device = if is_on_device { job.device.clone() } else { Device::cpu_serial() };
        let buffer = device.is_cuda().then(|| cell_buffer(job)).transpose()?;
        let plans = HashMap::new();
        let mut this = Self { job, arguments, output, sums, device, buffer, plans };
        for cell in job.grid.cells(this.arguments.wanted.clone()) {
            let shape = job.grid.shape(cell.start);
            if !this.plans.contains_key(&shape) {
                let plan = this.plan(cell.start)?;
                this.plans.insert(shape, plan);
            }
        }
        Ok(Some(this))
    }

    fn plan(&mut self, slice: usize) -> Result<Plan> {
        let Job { problem, grid, .. } = self.job;
        let cell = cell_layout(problem, grid, slice)?;
        let cell = OperandDescriptor::new(cell, problem.sum.output_modes())?;
        let given = addend_part(self.job, &self.arguments, slice)?;
        let output = output_part(self.job, &mut self.output, slice)?.descriptor().clone();
        let layout = given.as_ref().map_or(&output, TensorView::descriptor);
        let addend = problem.addend().map(|it| with_layout(it, layout.clone())).transpose()?;
        // The precision of the factors' products has no bearing on α and β.
        let compute = ComputeType::for_dtype(problem.arithmetic());
        let modes = problem.operation.output_modes();
        self.device.plan(&OperationDescriptor::sum_product(
            vec![cell],
            addend,
            output,
            modes,
            compute,
        )?)
    }

    pub(super) fn write(mut self) -> Result<()> {
        let job = self.job;
        for slice in job.grid.cells(self.arguments.wanted.clone()).map(|cell| cell.start) {
            let plan = &self.plans[&job.grid.shape(slice)];
            let (bytes, layout) = (self.sums.get(job.grid.cell_bytes(slice)), &plan.inputs()[0]);
            let cell = match &mut self.buffer {
                Some(buffer) => {
                    buffer.write_bytes(0, bytes)?;
                    buffer.view().narrow(0, 0, layout.element_count())?.reshape(layout.extents())?
                }
                None => TensorView::from_bytes(bytes, layout, 0)?,
            };
            let addend =
                addend_part(job, &self.arguments, slice)?.map_or(Input::Output(0), Input::View);
            let inputs = &[cell.into(), addend][..plan.inputs().len()];
            let output = output_part(job, &mut self.output, slice)?;
            plan.execute(inputs, &mut [output], self.arguments.scalars)?;
        }
        self.device.synchronize()
    }
}

fn addend_part<'a>(
    job: &Job<'_>,
    arguments: &Arguments<'a, '_>,
    slice: usize,
) -> Result<Option<TensorView<'a>>> {
    let given = job.problem.addend().zip(arguments.addend.as_ref());
    given
        .map(|(addend, given)| given.part(&job.grid.window_of(addend, &(slice..slice + 1))))
        .transpose()
}

fn output_part<'a>(
    job: &Job<'_>,
    output: &'a mut Held<TensorViewMut<'_>>,
    slice: usize,
) -> Result<TensorViewMut<'a>> {
    let (operation, slices) = (&job.problem.operation, slice..slice + 1);
    output.part(&job.grid.window(operation.output_modes(), operation.output().extents(), &slices))
}
