//! The CUDA back end, through the safe layer, on the simulator.

mod captures;
mod cutensor;
mod fused;
mod kernels;
mod large;
mod options;
mod slices;
