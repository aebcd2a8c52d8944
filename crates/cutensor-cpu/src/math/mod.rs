//! Functions of single numbers, which kernels apply to blocks.

pub mod complex;
pub mod scalar;
pub mod system;
pub mod vector;
