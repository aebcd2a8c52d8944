//! Plans replayed as CUDA graphs.

use super::execution::Recorder;
use super::{Arguments, Dispatch};
use crate::{Input, Plan, Result, Scalar, TensorViewMut};

/// A [`Plan`] whose repeated executions are one CUDA graph launch, however many steps it has.
///
/// The first execution runs directly. The second with the same addresses and scalars captures a
/// graph, and later ones launch it; what the memory holds may change freely. Other addresses or
/// scalars start over. Each execution borrows and checks its arguments as always, so a graph never
/// outlives its memory. On the CPU this is the plan itself.
///
/// The plan runs directly wherever it cannot be captured: if it has a block-sparse step on cuTENSOR
/// or launches more than 16,384 steps, while another thread is in a call that would spoil a capture,
/// and when a capture fails. After three failures in a row, none is tried again.
///
/// ```
/// use cutensor::{DType, Device, OperationDescriptor, Scalar, Tensor};
///
/// let device = Device::auto();
/// let mut x = Tensor::zeros(&device, &[2], DType::F32)?;
/// let mut sum = Tensor::zeros(&device, &[], DType::F32)?;
/// let operation = OperationDescriptor::einsum("i->", &[x.descriptor().clone()])?;
/// let mut replay = device.plan(&operation)?.replay();
/// for value in [1f32, 2., 3.] {
///     x.copy_from_slice(&[value, 10.])?;
///     replay.execute(&[(&x).into()], &mut [sum.view_mut()], &[Scalar::ONE])?;
///     assert_eq!(sum.to_vec::<f32>()?, [value + 10.]);
/// }
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Debug)]
pub struct Replay {
    // Dropped first: the graph refers to the plan's kernels.
    recorder: Recorder,
    plan: Plan,
}

impl Replay {
    pub(super) fn new(plan: Plan) -> Self {
        Self { recorder: Recorder::default(), plan }
    }

    /// The plan that is replayed.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Runs the plan.
    ///
    /// # Errors
    /// As [`Plan::execute`].
    pub fn execute(
        &mut self,
        inputs: &[Input<'_>],
        outputs: &mut [TensorViewMut<'_>],
        scalars: &[Scalar],
    ) -> Result<()> {
        self.plan.launch(
            &mut Arguments { inputs, outputs, scalars, workspace: None },
            Dispatch::Replayed(&mut self.recorder),
        )
    }
}
