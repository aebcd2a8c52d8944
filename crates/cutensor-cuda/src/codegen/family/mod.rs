//! The ways to spread a nest over threads, and the choice among them.

mod batched;
mod elementwise;
mod partials;
mod product;
mod rows;
mod teams;
mod tiled;
mod transpose;

use cutensor_core::Result;
use cutensor_core::nest::Nest;

pub(super) use product::Product;

use super::Kernel;

/// Threads of a block, unless a family has a reason for more.
const THREADS: usize = 256;
/// The bytes that shared memory serves at once, one word from each bank.
const BANK_ROW_BYTES: usize = 128;
const BANK_BYTES: usize = 4;

/// What the choice of a shape depends on, besides the nest.
#[derive(Clone, Copy)]
pub(super) struct Machine {
    pub multiprocessors: usize,
    pub workspace_cap: usize,
}

/// The launches for `nest`, and the workspace that they need.
pub(super) fn generate(nest: &Nest, machine: Machine) -> Result<(Vec<Kernel>, usize)> {
    let alone = |kernel: Result<Kernel>| Ok((vec![kernel?], 0));
    if nest.program().stores().is_empty() {
        return Ok((vec![], 0));
    }
    if nest.kept_rank() == nest.extents().len() {
        return alone(match transpose::Tiling::of(nest) {
            Some(tiling) => tiling.generate(),
            None => elementwise::generate(nest),
        });
    }
    match Product::of(nest) {
        Some(product) if batched::suits(&product) => alone(batched::generate(&product)),
        Some(product) if tiled::suits(&product) => tiled::generate(&product, machine),
        _ => rows::generate(nest, machine),
    }
}

/// Whether padding `points` to a multiple of `length` adds more than an eighth.
fn wastes_much(points: usize, length: usize) -> bool {
    points.next_multiple_of(length) - points > points / 8
}
