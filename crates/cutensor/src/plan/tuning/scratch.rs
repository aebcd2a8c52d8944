//! The tensors on which a task's alternatives are timed. A caller's would not do: a step that
//! accumulates cannot be repeated on them, and planning has none.

use cutensor_core::TypeClass;
use cutensor_core::nest::Access;

use super::tolerance::{Expected, Tolerance};
use crate::plan::Plan;
use crate::plan::task::Task;
use crate::{
    Complex, DType, Device, Error, ErrorKind, Input, Result, Scalar, Tensor, TensorDescriptor,
    TensorView, TensorViewMut,
};

/// Data repeats after this many elements. It is prime, so that no stride keeps meeting one value.
const PERIOD: usize = 65_521;

/// Outputs are read back in parts of this many elements.
const CHUNK: usize = 1 << 16;

pub(super) struct Scratch {
    inputs: Vec<Buffer>,
    outputs: Vec<Buffer>,
    scalars: Vec<Scalar>,
    workspace: Tensor,
}

/// Memory for the whole span of a layout.
struct Buffer {
    memory: Tensor,
    layout: TensorDescriptor,
    /// One period of its contents, for as long as it is to be filled again.
    pattern: Vec<u8>,
}

/// The bytes of the tensors, and of the host's copy of the reference's results.
fn tensor_bytes(task: &Task) -> usize {
    let signature = task.signature();
    let all = signature.inputs.iter().chain(&signature.outputs).chain(&signature.outputs);
    all.map(|it| it.span().len() * it.dtype().size()).fold(0, usize::saturating_add)
}

/// Says why not, if the tensors alone take more than `room`.
pub(super) fn check_room(task: &Task, room: usize) -> Result<(), String> {
    match tensor_bytes(task) {
        bytes if bytes > room => {
            Err(format!("scratch tensors of {bytes} bytes do not fit the cap"))
        }
        _ => Ok(()),
    }
}

impl Scratch {
    /// Tensors for `task`, and the largest of the workspaces in `needs` that fits `room` beside them.
    /// The first of those must fit.
    pub(super) fn new(
        device: &Device,
        task: &Task,
        needs: impl Iterator<Item = usize> + Clone,
        room: usize,
    ) -> Result<Self> {
        let left = room.saturating_sub(tensor_bytes(task));
        if needs.clone().next().is_some_and(|default| default > left) {
            let message = "scratch tensors do not fit the cap beside the workspace";
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let workspace_bytes = needs.filter(|&bytes| bytes <= left).max().unwrap_or(0);
        // Any integer input may be a position, and those out of range would make a gather trivial.
        let rows = match task {
            Task::Whole(_) => None,
            Task::Step { work, .. } => {
                let accesses = work.nest().inputs().iter().chain(work.nest().outputs());
                accesses.filter_map(|access: &Access| Some(access.rows?.count)).min()
            }
        };
        let (signature, mut random) = (task.signature(), fastrand::Rng::with_seed(0));
        let inputs = signature.inputs.iter().map(|layout| {
            let mut buffer = Buffer::new(device, layout, rows, &mut random)?;
            buffer.fill()?;
            Ok(Buffer { pattern: Vec::new(), ..buffer })
        });
        let inputs = inputs.collect::<Result<_>>()?;
        let outputs = signature.outputs.iter().map(|it| Buffer::new(device, it, rows, &mut random));
        let outputs = outputs.collect::<Result<_>>()?;
        Ok(Self {
            inputs,
            outputs,
            scalars: vec![Scalar::ONE; signature.scalars.len()],
            // Memory of our own is aligned as a workspace must be.
            workspace: Tensor::zeros(device, &[workspace_bytes], DType::U8)?,
        })
    }

    /// Gives the outputs their first contents, so that an element that a run misses shows, and so
    /// does one written between them.
    pub(super) fn reset(&mut self) -> Result<()> {
        self.outputs.iter_mut().try_for_each(Buffer::fill)
    }

    /// The seconds that `repeats` executions of `plan` take.
    pub(super) fn time(&mut self, plan: &Plan, repeats: u32) -> Result<f64> {
        if plan.workspace_bytes() > self.workspace.descriptor().element_count() {
            let message = "its workspace does not fit the cap beside the scratch tensors";
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let inputs: Vec<Input<'_>> =
            self.inputs.iter().map(|buffer| buffer.view().into()).collect();
        let mut outputs: Vec<_> = self.outputs.iter_mut().map(Buffer::view_mut).collect();
        let workspace = &mut self.workspace.view_mut();
        plan.device().0.backend.time(|| {
            (0..repeats).try_for_each(|_| {
                plan.execute_with_workspace(&inputs, &mut outputs, &self.scalars, workspace)
            })
        })
    }

    /// What the outputs hold.
    pub(super) fn results(&self) -> Result<Vec<Expected>> {
        let read = |buffer: &Buffer| {
            let mut bytes = Vec::new();
            (bytes.try_reserve_exact(buffer.bytes()))
                .map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
            bytes.resize(buffer.bytes(), 0);
            buffer.memory.read_bytes(0, &mut bytes)?;
            Ok(Expected::new(bytes, buffer.layout.dtype()))
        };
        self.outputs.iter().map(read).collect()
    }

    /// The first place where the outputs are too far from `expected`, in words.
    pub(super) fn difference(
        &self,
        expected: &[Expected],
        tolerance: &Tolerance,
    ) -> Result<Option<String>> {
        for (output, (buffer, expected)) in self.outputs.iter().zip(expected).enumerate() {
            let size = buffer.layout.dtype().size();
            let mut found = vec![0; buffer.bytes().min(CHUNK * size)];
            for start in (0..buffer.bytes()).step_by(CHUNK * size) {
                let found = &mut found[..(buffer.bytes() - start).min(CHUNK * size)];
                buffer.memory.read_bytes(start, found)?;
                if let Some(difference) = expected.difference(start / size, found, tolerance) {
                    return Ok(Some(format!("in output {output}, {difference}")));
                }
            }
        }
        Ok(None)
    }
}

impl Buffer {
    fn new(
        device: &Device,
        layout: &TensorDescriptor,
        rows: Option<usize>,
        random: &mut fastrand::Rng,
    ) -> Result<Self> {
        let (dtype, length) = (layout.dtype(), layout.span().len());
        let mut pattern = Vec::with_capacity(length.min(PERIOD) * dtype.size());
        for index in 0..length.min(PERIOD) {
            let bits = element(dtype, rows.map(|rows| index % rows.max(1)), random).to_bits(dtype);
            pattern.extend_from_slice(&bits.to_le_bytes()[..dtype.size()]);
        }
        let flat = TensorDescriptor::contiguous(&[length], dtype)?;
        Ok(Self {
            memory: Tensor::for_overwriting(device, &flat)?,
            layout: layout.clone(),
            pattern,
        })
    }

    fn bytes(&self) -> usize {
        self.layout.span().len() * self.layout.dtype().size()
    }

    fn fill(&mut self) -> Result<()> {
        let (bytes, period) = (self.bytes(), self.pattern.len());
        (0..bytes).step_by(period.max(1)).try_for_each(|start| {
            self.memory.write_bytes(start, &self.pattern[..period.min(bytes - start)])
        })
    }

    /// The bytes before the element at index zero, which negative strides reach.
    fn start(&self) -> usize {
        self.layout.span().start.unsigned_abs() * self.layout.dtype().size()
    }

    fn view(&self) -> TensorView<'_> {
        TensorView { start: self.start(), tensor: self.layout.clone(), ..self.memory.view() }
    }

    fn view_mut(&mut self) -> TensorViewMut<'_> {
        TensorViewMut { start: self.start(), tensor: self.layout.clone(), ..self.memory.view_mut() }
    }
}

/// A number that is not zero, since hardware can be faster on zeros. Signs vary, so that long sums
/// neither overflow nor hide a wrong term.
fn element(dtype: DType, position: Option<usize>, random: &mut fastrand::Rng) -> Scalar {
    let mut part = || (0.5 + random.f64() / 2.0) * if random.bool() { 1.0 } else { -1.0 };
    match (dtype.class(), position) {
        (TypeClass::Complex, _) => Complex::new(part(), part()).into(),
        (TypeClass::Float, _) => part().into(),
        (TypeClass::Bool, _) => random.bool().into(),
        (TypeClass::Unsigned | TypeClass::Signed, Some(position)) => (position as u64).into(),
        (TypeClass::Unsigned | TypeClass::Signed, None) => ((part() * 100.0) as i64).into(),
    }
}
