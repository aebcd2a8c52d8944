//! The C interface, called as C calls it.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each is a call with its arguments in sight")]

mod calls;
mod errors;
mod gpu;
mod objects;
mod operations;
