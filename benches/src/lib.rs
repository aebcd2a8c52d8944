//! What the benchmarks share, and the comparison with other libraries on a GPU.

pub mod blocks;
pub mod compare;
mod gpu;
pub mod model;
mod ratios;

use cutensor::{Device, Element, Tensor};
pub use gpu::Gpu;
pub use ratios::{Ratios, criterion};

/// `count` values made from numbers in [−1, 1). Zeros would flatter a GPU's clock rate.
pub fn random<T>(count: usize, seed: u64, convert: impl Fn(f32) -> T) -> Vec<T> {
    // The streams of neighbouring seeds are correlated, so their products would not cancel.
    let mut generator = fastrand::Rng::with_seed(seed).fork();
    (0..count).map(|_| convert(2.0 * generator.f32() - 1.0)).collect()
}

/// A tensor of [`random`] values.
pub fn random_tensor<T: Element>(
    device: &Device,
    extents: &[usize],
    convert: impl Fn(f32) -> T,
) -> Tensor {
    let values = random(extents.iter().product(), 0, convert);
    Tensor::from_slice(device, extents, &values).expect("the operand fits in memory")
}

/// Says that `what` is skipped, with the first line of the reason.
fn skip(what: &str, reason: &dyn std::fmt::Display) {
    println!("skipped {what}: {}", format!("{reason:#}").lines().next().unwrap_or_default());
}
