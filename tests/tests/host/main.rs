//! Attempts to get past the safe layer's checks on host memory. Run under valgrind, they also show
//! that nothing uninitialised reaches an output or a workspace.

mod booleans;
mod callers;
mod long_sums;
mod overlap;
mod parallel;
mod views;
mod workspace;

use cutensor::{DType, Device, Tensor, TensorDescriptor};
use cutensor_tests::Array;
use fastrand::Rng;

/// A small layout with any strides: negative, zero or overlapping.
fn any_layout(rng: &mut Rng, extents: &[usize], dtype: DType) -> TensorDescriptor {
    let strides: Vec<isize> = extents.iter().map(|_| rng.isize(-6..=6)).collect();
    TensorDescriptor::strided(extents, &strides, dtype).unwrap()
}

/// Where each element of `layout` lies, by plain counting. Positions below zero wrap.
fn positions(layout: &TensorDescriptor, offset: usize) -> Vec<usize> {
    Array::iota(layout.dtype(), &[]).window(layout.extents(), layout.strides(), offset).positions()
}

fn ones(device: &Device, extents: &[usize]) -> Tensor {
    Tensor::from_slice(device, extents, &vec![1f32; extents.iter().product()]).unwrap()
}
