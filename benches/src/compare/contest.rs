//! One case, run by each contender that can.

use anyhow::{Context, Result};
use cutensor::cudarc_0_19::cudarc::driver::{CudaSlice, DevicePtr};
use cutensor::cudarc_0_19::{view, view_mut};
use cutensor::{
    Device, Engine, ErrorKind, Input, Lower, OperationDescriptor, Plan, PlanOptions, Scalar,
    TensorDescriptor, TensorView, TensorViewMut,
};
use cutensor_fused::ParsedProgram;
use cutensor_sys::Cutensor;

use super::cases::{Case, INPUTS, Work};
use super::cublas::Cublas;
use super::matrices::Matrices;
use super::pytorch::PyTorch;
use super::raw::RawContraction;
use super::real::{Real, agree};
use super::report::{Contender, Kind, Measured};
use super::stopwatch::Stopwatch;
use crate::{Gpu, random, skip};

/// The peers that this machine has.
pub struct Field<'a> {
    gpu: &'a Gpu,
    stopwatch: Stopwatch<'a>,
    cublas: Option<Cublas<'a>>,
    cutensor: Option<&'static Cutensor>,
    pytorch: Option<PyTorch>,
}

impl<'a> Field<'a> {
    pub fn new(gpu: &'a Gpu, runs: usize, python: &str) -> Result<Self> {
        let stopwatch = Stopwatch::new(gpu, runs)?;
        let pytorch = PyTorch::start(gpu, python, stopwatch.evicted_bytes());
        Ok(Self {
            gpu,
            stopwatch,
            pytorch: pytorch.inspect_err(|error| skip("PyTorch", error)).ok(),
            cublas: Cublas::open(gpu).inspect_err(|error| skip("cuBLAS", error)).ok(),
            cutensor: Cutensor::load().inspect_err(|error| skip("cuTENSOR", error)).ok(),
        })
    }
}

pub fn run<T: Real>(field: &mut Field<'_>, case: &Case) -> Result<Measured> {
    let layouts = case.shapes.iter().map(|shape| TensorDescriptor::contiguous(shape, T::DTYPE));
    let layouts = layouts.collect::<Result<Vec<_>, _>>()?;
    match &case.work {
        Work::Einsum(equation) => {
            let operation = OperationDescriptor::einsum(equation, &layouts)?;
            let matrices = Matrices::of(&operation)?;
            let kind = match &layouts[..] {
                [_] if operation.output().rank() == layouts[0].rank() => Kind::Transpose,
                [_] => Kind::Reduction,
                _ if matrices.is_some() => Kind::Contraction,
                _ => Kind::Other,
            };
            let mut contest = Contest::<T>::new(field, case, kind, &operation, &[Scalar::ONE])?;
            if let Some(matrices) = &matrices {
                contest.raw_cutensor(&operation)?;
                contest.cublas(matrices)?;
            }
            contest.finish(&[])
        }
        Work::Fused(text) => {
            let names = INPUTS.map(|name| (name, T::DTYPE));
            let program = ParsedProgram::new(text, &names[..layouts.len()], &[])?;
            Contest::<T>::new(field, case, Kind::Fused, &program.bind(&layouts)?, &[])?
                .finish(program.output_names())
        }
    }
}

struct Contest<'a, 'g, T> {
    field: &'a mut Field<'g>,
    case: &'a Case,
    values: Vec<Vec<T>>,
    expected: Vec<Vec<T>>,
    inputs: Vec<CudaSlice<T>>,
    /// They hold NaN before each contender runs.
    outputs: Vec<CudaSlice<T>>,
    measured: Measured,
}

impl<'a, 'g, T: Real> Contest<'a, 'g, T> {
    /// Works out the result on the CPU, and runs our own contenders.
    fn new(
        field: &'a mut Field<'g>,
        case: &'a Case,
        kind: Kind,
        operation: &dyn Lower,
        scalars: &[Scalar],
    ) -> Result<Self> {
        let (gpu, reference) = (field.gpu, Device::cpu().plan(operation)?);
        let values: Vec<Vec<T>> = (reference.inputs().iter().zip(1..))
            .map(|(layout, seed)| random(layout.element_count(), seed, T::from_f32))
            .collect();
        let expected = on_cpu(&reference, &values, scalars)?;
        let inputs = values.iter().map(|values| gpu.stream.clone_htod(values));
        let inputs = inputs.collect::<Result<_, _>>()?;
        let outputs = expected.iter().map(|expected| unwritten(gpu, expected.len()));
        let outputs = outputs.collect::<Result<_>>()?;

        let routed = gpu.device.plan(operation)?;
        let engines: Vec<_> = routed.explain().steps().iter().map(|step| step.engine()).collect();
        let measured = Measured { name: case.name.clone(), kind, engines, seconds: Vec::new() };
        let mut contest = Self { field, case, values, expected, inputs, outputs, measured };
        contest.plan(Contender::Ours, &routed, scalars)?;
        // The engine that routing passed over shows whether it was right to.
        for (contender, engine) in
            [(Contender::ForcedNvrtc, Engine::Nvrtc), (Contender::ForcedCutensor, Engine::Cutensor)]
        {
            if contest.measured.engines.iter().all(|&routed| routed == engine) {
                continue;
            }
            match gpu.device.plan_with(operation, &PlanOptions::new().with_engine(engine)) {
                Ok(plan) => contest.plan(contender, &plan, scalars)?,
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                Err(error) if error.kind() == ErrorKind::LibraryMissing => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(contest)
    }

    fn plan(&mut self, contender: Contender, plan: &Plan, scalars: &[Scalar]) -> Result<()> {
        let (inputs, outputs) = (&self.inputs, &mut self.outputs);
        let seconds = self.field.stopwatch.time(|| execute(plan, inputs, outputs, scalars))?;
        self.record_outputs(contender, seconds)
    }

    fn addresses(&self) -> [u64; 3] {
        let buffers = [&self.inputs[0], &self.inputs[1], &self.outputs[0]];
        buffers.map(|buffer| buffer.device_ptr(&self.field.gpu.stream).0)
    }

    fn raw_cutensor(&mut self, contraction: &OperationDescriptor) -> Result<()> {
        let Some(library) = self.field.cutensor else { return Ok(()) };
        let raw = RawContraction::<T>::new(self.field.gpu, library, contraction);
        let Ok(raw) = raw.inspect_err(|error| skip(Contender::RawCutensor.name(), error)) else {
            return Ok(());
        };
        let addresses = self.addresses();
        // SAFETY: the buffers are those that the contraction describes.
        let seconds = self.field.stopwatch.time(|| unsafe { raw.run(addresses) })?;
        self.record_outputs(Contender::RawCutensor, seconds)
    }

    /// The product with the transposes that it needs, which are our own plans, and without them.
    fn cublas(&mut self, matrices: &Matrices) -> Result<()> {
        let (gpu, mut addresses) = (self.field.gpu, self.addresses());
        let Field { cublas: Some(cublas), stopwatch, .. } = &mut *self.field else { return Ok(()) };
        let mut stages = [None, None, None];
        for ((stage, address), copy) in stages.iter_mut().zip(&mut addresses).zip(&matrices.copies)
        {
            let Some(copy) = copy else { continue };
            let buffer = unwritten::<T>(gpu, copy.output().element_count())?;
            *address = buffer.device_ptr(&gpu.stream).0;
            *stage = Some((gpu.device.plan(copy)?, [buffer]));
        }
        // SAFETY: each address is of an operand, or of a buffer as long that stands in for it.
        let multiply = || unsafe { cublas.multiply::<T>(matrices, addresses) };
        let whole = stopwatch.time(|| {
            for (stage, input) in stages.iter_mut().zip(self.inputs.chunks(1)) {
                if let Some((plan, staged)) = stage {
                    execute(plan, input, staged, &[Scalar::ONE])?;
                }
            }
            multiply()?;
            let Some((plan, staged)) = &stages[2] else { return Ok(()) };
            execute(plan, staged, &mut self.outputs, &[Scalar::ONE])
        })?;
        let alone = match stages {
            [None, None, None] => (Contender::Cublas, whole),
            _ => (Contender::CublasOfEqualSize, stopwatch.time(multiply)?),
        };
        self.measured.seconds.push(alone);
        self.record_outputs(Contender::TransposeThenCublas, whole)
    }

    /// A copy reads and writes its bytes, so one of half the case's traffic moves as much.
    fn device_copy(&mut self) -> Result<()> {
        let length = self.values.iter().chain(&self.expected).map(Vec::len).sum::<usize>() / 2;
        let stream = &self.field.gpu.stream;
        let source = stream.clone_htod(&random(length, 0, T::from_f32))?;
        let mut copy = stream.alloc_zeros::<T>(length)?;
        let seconds = self.field.stopwatch.time(|| Ok(stream.memcpy_dtod(&source, &mut copy)?))?;
        self.measured.seconds.push((Contender::DeviceCopy, seconds));
        Ok(())
    }

    /// Runs the peers that take any case.
    fn finish(mut self, output_names: &[String]) -> Result<Measured> {
        if let Some(pytorch) = &mut self.field.pytorch {
            let runs = self.field.stopwatch.runs;
            for reply in pytorch.run(self.case, &self.values, output_names, runs)? {
                self.record(reply.contender, reply.seconds, &reply.outputs)?;
            }
        }
        if matches!(self.measured.kind, Kind::Transpose | Kind::Reduction | Kind::Fused) {
            self.device_copy()?;
        }
        Ok(self.measured)
    }

    fn record_outputs(&mut self, contender: Contender, seconds: f64) -> Result<()> {
        let (gpu, mut found) = (self.field.gpu, Vec::new());
        for output in &mut self.outputs {
            found.push(gpu.stream.clone_dtoh(output)?);
            *output = unwritten(gpu, output.len())?;
        }
        self.record(contender, seconds, &found)
    }

    fn record(&mut self, contender: Contender, seconds: f64, found: &[Vec<T>]) -> Result<()> {
        let tolerance = if self.measured.kind == Kind::Transpose { 0.0 } else { T::TOLERANCE };
        for (output, expected) in self.expected.iter().enumerate() {
            agree(found.get(output).map_or(&[], |found| &found[..]), expected, tolerance)
                .with_context(|| format!("output {output} of {} is wrong", contender.name()))?;
        }
        self.measured.seconds.push((contender, seconds));
        Ok(())
    }
}

fn unwritten<T: Real>(gpu: &Gpu, length: usize) -> Result<CudaSlice<T>> {
    Ok(gpu.stream.clone_htod(&vec![T::from_f32(f32::NAN); length])?)
}

/// Views are made for each call, as a tensor library would make them.
fn execute<T: Real>(
    plan: &Plan,
    inputs: &[CudaSlice<T>],
    outputs: &mut [CudaSlice<T>],
    scalars: &[Scalar],
) -> Result<()> {
    let inputs = inputs.iter().zip(plan.inputs()).map(|(buffer, layout)| view(buffer, layout, 0));
    let outputs = outputs.iter_mut().zip(plan.outputs());
    execute_on(plan, inputs, outputs.map(|(buffer, layout)| view_mut(buffer, layout, 0)), scalars)
}

fn on_cpu<T: Real>(plan: &Plan, inputs: &[Vec<T>], scalars: &[Scalar]) -> Result<Vec<Vec<T>>> {
    let blank = |layout: &TensorDescriptor| vec![T::zeroed(); layout.element_count()];
    let mut results: Vec<_> = plan.outputs().iter().map(blank).collect();
    let inputs = inputs.iter().zip(plan.inputs());
    let outputs = results.iter_mut().zip(plan.outputs());
    execute_on(
        plan,
        inputs.map(|(values, layout)| TensorView::from_slice(values, layout, 0)),
        outputs.map(|(values, layout)| TensorViewMut::from_slice(values, layout, 0)),
        scalars,
    )?;
    Ok(results)
}

fn execute_on<'v>(
    plan: &Plan,
    inputs: impl Iterator<Item = cutensor::Result<TensorView<'v>>>,
    outputs: impl Iterator<Item = cutensor::Result<TensorViewMut<'v>>>,
    scalars: &[Scalar],
) -> Result<()> {
    let inputs = inputs.map(|view| view.map(Input::from)).collect::<Result<Vec<_>, _>>()?;
    Ok(plan.execute(&inputs, &mut outputs.collect::<Result<Vec<_>, _>>()?, scalars)?)
}
