//! The sizes of a small transformer, and seeded weights for it.

use std::collections::BTreeMap;

pub const LAYERS: usize = 2;
pub const VOCABULARY: usize = 96;
/// The most tokens in a sequence.
pub const CONTEXT: usize = 64;
pub const KV_HEADS: usize = 2;
/// The query heads that share one key and value head.
pub const QUERIES: usize = 2;
pub const HEAD: usize = 16;
pub const WIDTH: usize = KV_HEADS * QUERIES * HEAD;
pub const HIDDEN: usize = 128;
pub const EPSILON: f64 = 1e-5;
pub const ROPE_BASE: f64 = 10_000.0;

/// Row-major values.
pub struct Weight {
    pub extents: Vec<usize>,
    pub values: Vec<f32>,
    /// Whether it is a projection, which is kept as int8. Its last axis is then its input.
    pub is_projection: bool,
}

/// Every weight by name. RoPE pairs the two halves of a head, so those are an axis of their own.
pub fn seeded(seed: u64) -> BTreeMap<String, Weight> {
    let mut generator = fastrand::Rng::with_seed(seed);
    let mut weights = BTreeMap::new();
    let mut add = |name: String, extents: &[usize], mean: f32, is_projection: bool| {
        let inputs = extents[extents.len() - 1] as f32;
        let spread = if is_projection { 4.0 / inputs.sqrt() } else { 1.0 };
        let count = extents.iter().product();
        let values = (0..count).map(|_| mean + spread * (generator.f32() - 0.5)).collect();
        weights.insert(name, Weight { extents: extents.into(), values, is_projection });
    };
    add("embedding".into(), &[VOCABULARY, WIDTH], 0.0, false);
    for layer in 0..LAYERS {
        let name = |part: &str| format!("layer{layer}.{part}");
        add(name("attention_norm"), &[WIDTH], 1.0, false);
        add(name("query"), &[KV_HEADS, QUERIES, 2, HEAD / 2, WIDTH], 0.0, true);
        add(name("key"), &[KV_HEADS, 2, HEAD / 2, WIDTH], 0.0, true);
        add(name("value"), &[KV_HEADS, HEAD, WIDTH], 0.0, true);
        add(name("out"), &[WIDTH, WIDTH], 0.0, true);
        add(name("mlp_norm"), &[WIDTH], 1.0, false);
        add(name("gate"), &[HIDDEN, WIDTH], 0.0, true);
        add(name("up"), &[HIDDEN, WIDTH], 0.0, true);
        add(name("down"), &[WIDTH, HIDDEN], 0.0, true);
    }
    add("final_norm".into(), &[WIDTH], 1.0, false);
    add("head".into(), &[VOCABULARY, WIDTH], 0.0, true);
    weights
}
