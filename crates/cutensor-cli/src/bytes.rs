//! Tensors as bytes.

use cutensor::{DType, Device, Tensor, TensorDescriptor};

use crate::failure::Outcome;

/// Data moves in pieces of this size, a multiple of every element's, so no second copy is held.
pub const CHUNK_BYTES: usize = 1 << 22;

/// A tensor whose bytes `fill` supplies, piece by piece and in order.
pub fn filled(
    device: &Device,
    extents: &[usize],
    dtype: DType,
    mut fill: impl FnMut(&mut [u8]) -> Outcome,
) -> Outcome<Tensor> {
    let mut tensor = Tensor::zeros(device, extents, dtype)?;
    let length = byte_length(tensor.descriptor());
    let mut buffer = vec![0; length.min(CHUNK_BYTES)];
    for offset in (0..length).step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..CHUNK_BYTES.min(length - offset)];
        fill(chunk)?;
        tensor.write_bytes(offset, chunk)?;
    }
    Ok(tensor)
}

pub fn byte_length(descriptor: &TensorDescriptor) -> usize {
    descriptor.element_count() * descriptor.dtype().size()
}
