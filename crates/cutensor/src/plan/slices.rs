//! Parts of a sliced plan.

use std::ops::Range;

use crate::mistake::Mistake;
use crate::{Mode, Plan, Result};

impl Plan {
    /// How many slices the whole operation has. It is 1 unless a sum of products was divided: to meet
    /// a [cap](crate::PlanOptions::with_workspace_cap), [on request](crate::PlanOptions::with_min_slices),
    /// or because its intermediates dwarf its tensors.
    pub fn slice_count(&self) -> usize {
        self.schedule.slice_count()
    }

    /// The modes that are sliced, each with the length of its pieces. With the [order](Self::order),
    /// they give this plan again with no search.
    ///
    /// ```
    /// use cutensor::{DType, Device, OperationDescriptor, PlanOptions, TensorDescriptor};
    ///
    /// let matrix = TensorDescriptor::contiguous(&[512, 512], DType::F32)?;
    /// let ring = OperationDescriptor::einsum("ij,jk,kl,li->", &vec![matrix; 4])?;
    /// let plan = Device::cpu().plan_with(&ring, &PlanOptions::new().with_workspace_cap(1 << 20))?;
    ///
    /// let kept = PlanOptions::new()
    ///     .with_order(plan.order().iter().copied())
    ///     .with_sliced_modes(plan.sliced_modes().iter().copied());
    /// assert_eq!(Device::cpu().plan_with(&ring, &kept)?.slice_count(), plan.slice_count());
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    pub fn sliced_modes(&self) -> &[(Mode, usize)] {
        self.schedule.summary().map_or(&[], |summary| &summary.modes)
    }

    /// The plan that runs only these of the operation's slices. Nothing is planned again. Its
    /// explanation counts the runs and operations of these slices.
    ///
    /// It takes the same arguments and writes the whole output: α times the terms of these slices,
    /// plus β·C. So the outputs of ranges that cover all slices add up to the result, if only one of
    /// them is given a β other than 0. Given the same operation and options, with a
    /// [minimum](crate::PlanOptions::with_min_slices) above 1, all GPUs number the slices alike, and
    /// so do all CPUs.
    ///
    /// ```
    /// use cutensor::{Device, OperationDescriptor, PlanOptions, Scalar, Tensor};
    ///
    /// let device = Device::auto();
    /// let x = Tensor::from_slice(&device, &[4], &[1f64, 2., 3., 4.])?;
    /// let cubes = OperationDescriptor::einsum("i,i,i->", &vec![x.descriptor().clone(); 3])?;
    /// let plan = device.plan_with(&cubes, &PlanOptions::new().with_min_slices(2))?;
    /// assert_eq!(plan.slice_count(), 2);
    ///
    /// let mut part = Tensor::zeros(&device, &[], x.dtype())?;
    /// let inputs = [(&x).into(), (&x).into(), (&x).into()];
    /// plan.slices(1..2)?.execute(&inputs, &mut [part.view_mut()], &[Scalar::ONE])?;
    /// assert_eq!(part.to_vec::<f64>()?, [27. + 64.]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the range is empty or ends after [`slice_count`](Self::slice_count).
    pub fn slices(&self, slices: Range<usize>) -> Result<Self> {
        let count = self.slice_count();
        if slices.is_empty() || slices.end > count {
            return Err(Mistake::Slices { slices, count }.into());
        }
        Ok(Self { slices, ..self.clone() })
    }
}
