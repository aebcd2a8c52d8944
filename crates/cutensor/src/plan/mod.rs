//! Plans and their execution.

mod arguments;
mod execution;
mod planner;
mod profile;
mod progress;
mod replay;
mod route;
mod schedule;
mod slices;
mod task;
mod tuning;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use arguments::Arguments;
pub use arguments::Input;
pub(crate) use execution::Dispatch;
#[cfg(feature = "cuda")]
pub use planner::explain_for_cuda;
pub use progress::Progress;
pub use replay::Replay;
pub(crate) use schedule::Schedule;

use crate::mistake::Mistake;
use crate::{Device, Explanation, Result, Scalar, Tensor, TensorDescriptor, TensorViewMut};

/// An operation made ready for one device. It owns no tensors and no scratch memory.
///
/// A plan is `Send + Sync` and cheap to clone. Once it has run with like arguments (the same
/// alignment, stream, and inputs in place), an execution does not compile, synchronise or allocate
/// memory, apart from what rayon needs to hand large CPU work to its threads.
///
/// ```
/// use cutensor::{
///     ComputeType, DType, Device, Input, OperandDescriptor, OperationDescriptor, TensorDescriptor,
///     TensorView, TensorViewMut,
/// };
///
/// // y = 2·A·x + y
/// let matrix = TensorDescriptor::contiguous(&[2, 3], DType::F64)?;
/// let x_layout = TensorDescriptor::contiguous(&[3], DType::F64)?;
/// let y_layout = TensorDescriptor::contiguous(&[2], DType::F64)?;
/// let (i, j) = (0, 1);
/// let operation = OperationDescriptor::contraction(
///     OperandDescriptor::new(matrix.clone(), &[i, j])?,
///     OperandDescriptor::new(x_layout.clone(), &[j])?,
///     Some(OperandDescriptor::new(y_layout.clone(), &[i])?),
///     y_layout.clone(),
///     &[i],
///     ComputeType::F64,
/// )?;
/// let plan = Device::cpu().plan(&operation)?;
///
/// let (a, x, mut y) = ([1., 2., 3., 4., 5., 6.], [1., 0., 1.], [10., 20.]);
/// let inputs = [
///     TensorView::from_slice(&a, &matrix, 0)?.into(),
///     TensorView::from_slice(&x, &x_layout, 0)?.into(),
///     Input::Output(0),
/// ];
/// let output = TensorViewMut::from_slice(&mut y, &y_layout, 0)?;
/// plan.execute(&inputs, &mut [output], &[2.into(), 1.into()])?;
/// assert_eq!(y, [18., 40.]);
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan {
    schedule: Arc<Schedule>,
    device: Device,
    /// The slices that an execution runs, all within the schedule's count.
    slices: Range<usize>,
    progress: Option<Progress>,
}

impl Plan {
    pub(crate) fn new(device: Device, schedule: Arc<Schedule>) -> Self {
        Self { slices: 0..schedule.slice_count(), schedule, device, progress: None }
    }

    pub(crate) fn schedule(&self) -> &Arc<Schedule> {
        &self.schedule
    }

    /// Runs the plan, with scratch memory from its device. On a GPU the work is enqueued on the
    /// device's stream, and later uses of the buffers are ordered after it.
    ///
    /// `inputs` and `outputs` have the layouts of [`inputs`](Self::inputs) and
    /// [`outputs`](Self::outputs), in that order. `scalars` are α, then β and γ where the operation
    /// [has them](crate::OperationDescriptor::scalar_count).
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid), with nothing written, if an argument's count, type,
    /// layout, device or alignment is wrong, an output overlaps another argument, or a scalar does
    /// not fit its type. Otherwise if memory runs out or the GPU reports a failure; the outputs of a
    /// plan of several steps may then be partly written.
    pub fn execute(
        &self,
        inputs: &[Input<'_>],
        outputs: &mut [TensorViewMut<'_>],
        scalars: &[Scalar],
    ) -> Result<()> {
        self.launch(&mut Arguments { inputs, outputs, scalars, workspace: None }, Dispatch::Direct)
    }

    /// [Executes](Self::execute) the plan into a new tensor, with every scalar 1.
    ///
    /// ```
    /// use cutensor::{Device, OperationDescriptor, Tensor};
    ///
    /// let x = Tensor::from_slice(&Device::auto(), &[2], &[3f32, 4.])?;
    /// let dot = OperationDescriptor::einsum("i,i", &[x.descriptor().clone(), x.descriptor().clone()])?;
    /// assert_eq!(x.device().plan(&dot)?.run([&x, &x])?.to_vec::<f32>()?, [25.]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`execute`](Self::execute), and unless the plan has one output, which is row-major.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Input<'a>>>,
    ) -> Result<Tensor> {
        let [layout] = self.outputs() else {
            return Err(Mistake::SeveralOutputs { count: self.outputs().len() }.into());
        };
        let mut output = Tensor::zeros(&self.device, layout.extents(), layout.dtype())?;
        self.run_into(inputs, [output.view_mut()])?;
        Ok(output)
    }

    /// [Executes](Self::execute) the plan with every scalar 1.
    ///
    /// # Errors
    /// As [`execute`](Self::execute).
    pub fn run_into<'a, 'b>(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Input<'a>>>,
        outputs: impl IntoIterator<Item = TensorViewMut<'b>>,
    ) -> Result<()> {
        let inputs: Vec<Input> = inputs.into_iter().map(Into::into).collect();
        let scalars = vec![Scalar::ONE; self.schedule.signature.scalars.len()];
        self.execute(&inputs, &mut Vec::from_iter(outputs), &scalars)
    }

    /// Runs the plan with the caller's scratch memory: a `U8` view, without gaps, of at least
    /// [`workspace_bytes`](Self::workspace_bytes). On a GPU it must start at a multiple of 256
    /// bytes, as allocations do, or have that much to spare. What it holds before does not matter,
    /// and what it holds afterwards is unspecified.
    ///
    /// ```
    /// use cutensor::{DType, Device, OperationDescriptor, Scalar, Tensor};
    ///
    /// let device = Device::auto();
    /// let matrix = Tensor::from_slice(&device, &[2, 2], &[1f64, 1., 1., 0.])?;
    /// let layouts = vec![matrix.descriptor().clone(); 4];
    /// let plan = device.plan(&OperationDescriptor::einsum("ij,jk,kl,lm->im", &layouts)?)?;
    ///
    /// let mut scratch = Tensor::zeros(&device, &[plan.workspace_bytes()], DType::U8)?;
    /// let mut power = Tensor::zeros(&device, &[2, 2], DType::F64)?;
    /// let (inputs, outputs) = (vec![(&matrix).into(); 4], &mut [power.view_mut()]);
    /// plan.execute_with_workspace(&inputs, outputs, &[Scalar::ONE], &mut scratch.view_mut())?;
    /// assert_eq!(power.to_vec::<f64>()?, [5., 3., 3., 2.]);
    /// assert_eq!(device.workspace_bytes(), 0);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// It is lent exclusively, so it cannot hold an input too:
    ///
    /// ```compile_fail,E0502
    /// # use cutensor::{Plan, Result, Tensor};
    /// fn run(plan: &Plan, scratch: &mut Tensor, x: &Tensor, y: &mut Tensor) -> Result<()> {
    ///     let inputs = [scratch.view().into()];
    ///     plan.execute_with_workspace(&inputs, &mut [y.view_mut()], &[], &mut scratch.view_mut())
    /// }
    /// ```
    /// ```
    /// # use cutensor::{Plan, Result, Tensor};
    /// fn run(plan: &Plan, scratch: &mut Tensor, x: &Tensor, y: &mut Tensor) -> Result<()> {
    ///     let inputs = [x.view().into()];
    ///     plan.execute_with_workspace(&inputs, &mut [y.view_mut()], &[], &mut scratch.view_mut())
    /// }
    /// ```
    ///
    /// # Errors
    /// As [`execute`](Self::execute), and if the workspace is too small, has gaps or another type,
    /// or overlaps another argument.
    pub fn execute_with_workspace(
        &self,
        inputs: &[Input<'_>],
        outputs: &mut [TensorViewMut<'_>],
        scalars: &[Scalar],
        workspace: &mut TensorViewMut<'_>,
    ) -> Result<()> {
        self.launch(
            &mut Arguments { inputs, outputs, scalars, workspace: Some(workspace.view_mut()) },
            Dispatch::Direct,
        )
    }

    /// The same plan on another stream of its CUDA context, or on other CPU threads, of which it
    /// uses no more than it was planned for. Nothing is planned again.
    ///
    /// ```
    /// use cutensor::{DType, Device, OperationDescriptor, TensorDescriptor};
    ///
    /// let vector = TensorDescriptor::contiguous(&[1 << 20], DType::F32)?;
    /// let plan = Device::cpu().plan(&OperationDescriptor::einsum("i->", &[vector])?)?;
    /// // For use inside a parallel loop of the caller's.
    /// let serial = plan.on(&Device::cpu_serial())?;
    /// assert_eq!(serial.workspace_bytes(), plan.workspace_bytes());
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `device` is of another kind or context.
    pub fn on(&self, device: &Device) -> Result<Self> {
        if !self.device.0.backend.shares_plans_with(&device.0.backend) {
            return Err(Mistake::OtherDevice {
                planned: self.device.to_string(),
                other: device.to_string(),
            }
            .into());
        }
        Ok(Self { device: device.clone(), ..self.clone() })
    }

    /// Wraps the plan so that repeated executions on the same memory are one CUDA graph launch.
    #[must_use]
    pub fn replay(&self) -> Replay {
        Replay::new(self.clone())
    }

    /// The device that runs the plan.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The layout that each input must have.
    pub fn inputs(&self) -> &[TensorDescriptor] {
        &self.schedule.signature.inputs
    }

    /// The layout that each output must have.
    pub fn outputs(&self) -> &[TensorDescriptor] {
        &self.schedule.signature.outputs
    }

    /// The scratch memory that any execution needs, intermediates included.
    pub fn workspace_bytes(&self) -> usize {
        self.schedule.workspace_bytes
    }

    /// The order of a sum of products, as [`with_order`](crate::PlanOptions::with_order) takes it.
    /// It is empty for other operations.
    pub fn order(&self) -> &[(usize, usize)] {
        self.schedule.order()
    }

    /// Each step with its engine, the reason for it, and the routes that were passed over.
    ///
    /// ```
    /// use cutensor::{DType, Device, Engine, OperationDescriptor, TensorDescriptor};
    ///
    /// let matrix = TensorDescriptor::contiguous(&[64, 64], DType::F32)?;
    /// let product = OperationDescriptor::einsum("ij,jk->ik", &[matrix.clone(), matrix])?;
    /// let explanation = Device::cpu().plan(&product)?.explain();
    /// assert_eq!(explanation.steps()[0].engine(), Engine::Cpu);
    /// assert_eq!(explanation.flops(), 2 * 64 * 64 * 64);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    pub fn explain(&self) -> Explanation {
        self.schedule.explain(&self.slices, &[])
    }

    /// Whether `input` may be passed as [`Input::Output`] of `output`.
    #[doc(hidden)]
    pub fn allows_in_place(&self, input: usize, output: usize) -> bool {
        self.schedule.signature.in_place.binary_search(&(input, output)).is_ok()
    }

    /// Whether a library has declined a step at execution, so that it ran otherwise than explained.
    pub fn has_fallen_back(&self) -> bool {
        self.schedule.route.has_fallen_back()
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut plan = f.debug_struct("Plan");
        plan.field("device", &self.device)
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs());
        plan.finish_non_exhaustive()
    }
}
