//! The elements of a view as row-major bytes on the host, a bounded chunk at a time.

use cutensor::{
    ComputeType, DType, Device, Mode, OperandDescriptor, OperationDescriptor, Result, Scalar,
    Tensor, TensorDescriptor, TensorView, TensorViewMut,
};

/// Small enough to stay in the last-level cache between packing and use.
const CHUNK_BYTES: usize = 4 << 20;

pub(super) struct Packer {
    host: Device,
    /// Of bytes. A tensor is aligned for any element.
    chunk: Tensor,
}

impl Packer {
    pub(super) fn new() -> Result<Self> {
        let host = Device::cpu_serial();
        Ok(Self { chunk: Tensor::zeros(&host, &[0], DType::U8)?, host })
    }

    /// Gives `take` the bytes in order. The view is in host memory or on `device`.
    pub(super) fn pack(
        &mut self,
        view: TensorView<'_>,
        device: &Device,
        take: &mut impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let layout = view.descriptor();
        let bytes = layout.element_count() * layout.dtype().size();
        if bytes <= CHUNK_BYTES {
            return take(self.packed(view, device, bytes)?);
        }
        let mut axes = layout.extents().iter().copied().enumerate();
        let (axis, extent) = axes.find(|&(_, extent)| extent > 1).expect("it has many elements");
        let step = (CHUNK_BYTES / (bytes / extent)).max(1);
        (0..extent).step_by(step).try_for_each(|start| {
            self.pack(view.clone().narrow(axis, start, step.min(extent - start))?, device, take)
        })
    }

    fn packed(&mut self, view: TensorView<'_>, device: &Device, bytes: usize) -> Result<&[u8]> {
        if self.chunk.extents()[0] < bytes {
            self.chunk = Tensor::zeros(&self.host, &[bytes], DType::U8)?;
        }
        let chunk = &mut self.chunk.as_mut_slice::<u8>()?[..bytes];
        let (layout, dtype) = (view.descriptor(), view.descriptor().dtype());
        let packed = TensorDescriptor::contiguous(layout.extents(), dtype)?;
        let modes: Vec<Mode> = (0..).take(layout.rank()).collect();
        let source = OperandDescriptor::new(layout.clone(), &modes)?;
        let compute = ComputeType::for_dtype(dtype);
        let copy = OperationDescriptor::permutation(source, packed.clone(), &modes, compute)?;
        if view.is_on(&self.host) {
            let output = TensorViewMut::from_bytes(chunk, &packed, 0)?;
            self.host.plan_cached(&copy)?.execute(&[view.into()], &mut [output], &[Scalar::ONE])?;
        } else {
            device.plan_cached(&copy)?.run([view])?.read_bytes(0, chunk)?;
        }
        Ok(chunk)
    }
}
