//! `libcutensor_tapp`: the TAPP C interface to cutensor, which `docs/tapp.md` describes.
//!
//! It turns handles and pointers into the safe layer's descriptors and views, and computes nothing
//! itself. `cargo xtask headers` generates the C headers and the Fortran module from `interface/`.

mod execution;
mod executor;
mod failure;
mod gpu;
mod handles;
mod interface;
mod pointers;
mod product;
mod tensor_info;

pub use interface::{codes::*, extensions::*, functions::*, types::*};
