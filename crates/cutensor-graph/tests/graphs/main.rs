//! Checks, limits, memory and listings. Values are tested in the conformance suite.

mod errors;
mod extremes;
mod handles;
mod limits;
mod listing;

use cutensor::{DType, TensorDescriptor};

fn floats(extents: &[usize]) -> TensorDescriptor {
    TensorDescriptor::contiguous(extents, DType::F32).unwrap()
}
