//! A small decoder that is written with names and masks, beside the same transformer as plain loops.

#[path = "../../../decoder/model.rs"]
pub mod model;
#[path = "../../../decoder/weights.rs"]
pub mod weights;

use std::collections::{BTreeMap, BTreeSet};

use cutensor::f16;
use model::{Decoder, Model};
use weights::{CONTEXT, EPSILON, HEAD, KV_HEADS, LAYERS, QUERIES, ROPE_BASE, WIDTH, Weight};

use crate::Target;

crate::on_every_device!(matches_plain_loops, takes_at_most_half_the_steps);

fn matches_plain_loops(target: &Target) {
    let weights = weights::seeded(1);
    let model = Model::new(&target.device, &weights).unwrap();
    let mut decoder = Decoder::new(&model, &target.compile_options()).unwrap();
    let mut reference = Reference::new(&weights);
    let (mut token, mut seen) = (0, BTreeSet::new());
    for position in 0..CONTEXT {
        decoder.feed(token, position).unwrap();
        let (next, logits) = decoder.prediction().unwrap();
        let expected = reference.step(token);
        assert_eq!(logits.len(), expected.len());
        for (&found, &expected) in logits.iter().zip(&expected) {
            approx::assert_abs_diff_eq!(f64::from(found), expected, epsilon = 1e-4);
        }
        token = (0..expected.len()).max_by(|&a, &b| expected[a].total_cmp(&expected[b])).unwrap();
        assert_eq!(next, token, "at position {position}");
        seen.insert(token);
    }
    assert!(seen.len() > 16, "the model only repeats itself: {seen:?}");

    let error = decoder.feed(token, CONTEXT).unwrap_err().to_string();
    assert!(error.contains("row 64 are out of range for `layer0.keys`"), "{error}");
}

fn takes_at_most_half_the_steps(target: &Target) {
    let model = Model::new(&target.device, &weights::seeded(1)).unwrap();
    let compile = |options| Decoder::new(&model, &options).unwrap().step;
    let fused = compile(target.compile_options());
    let unfused = compile(target.compile_options().with_passes(&[]));
    let steps = [&fused, &unfused].map(|compiled| compiled.explain().steps().len());
    assert!(2 * steps[0] <= steps[1], "{steps:?}");
    assert_eq!((fused.graph().ops().len(), unfused.graph().ops().len()), (34, 92));

    let arena = fused.arena();
    assert!(4 * arena.bytes <= 5 * arena.peak_live_bytes, "{arena:?}");
}

/// The transformer in double precision, with caches that grow.
struct Reference {
    weights: BTreeMap<String, Vec<f64>>,
    /// For each layer and earlier position, the keys and the values of all heads.
    caches: [Vec<(Vec<f64>, Vec<f64>)>; LAYERS],
}

impl Reference {
    fn new(weights: &BTreeMap<String, Weight>) -> Self {
        let widen = |weight: &Weight| match weight.is_projection {
            true => weight.values.chunks(32).flat_map(through_int8).collect(),
            false => weight.values.iter().map(|&value| value.into()).collect(),
        };
        let weights = weights.iter().map(|(name, weight)| (name.clone(), widen(weight))).collect();
        Self { weights, caches: Default::default() }
    }

    fn step(&mut self, token: usize) -> Vec<f64> {
        let mut x = self.weights["embedding"][token * WIDTH..][..WIDTH].to_vec();
        for (layer, cache) in self.caches.iter_mut().enumerate() {
            let weight = |part: &str| &self.weights[&format!("layer{layer}.{part}")];
            let normed = rms_norm(&x, weight("attention_norm"));
            let query = rotate(times(weight("query"), &normed), cache.len());
            let key = rotate(times(weight("key"), &normed), cache.len());
            cache.push((key, times(weight("value"), &normed)));

            let mut mixed = vec![0.0; WIDTH];
            for head in 0..KV_HEADS * QUERIES {
                let (own, shared) = (head * HEAD, head / QUERIES * HEAD);
                let score = |key: &[f64]| dot(&query[own..][..HEAD], &key[shared..][..HEAD]);
                let shares: Vec<_> = cache
                    .iter()
                    .map(|(key, _)| (score(key) / (HEAD as f64).sqrt()).exp())
                    .collect();
                let total: f64 = shares.iter().sum();
                for (share, (_, value)) in shares.iter().zip(&*cache) {
                    (0..HEAD).for_each(|at| mixed[own + at] += share / total * value[shared + at]);
                }
            }
            x.iter_mut().zip(times(weight("out"), &mixed)).for_each(|(x, change)| *x += change);

            let normed = rms_norm(&x, weight("mlp_norm"));
            let pairs =
                times(weight("gate"), &normed).into_iter().zip(times(weight("up"), &normed));
            let hidden: Vec<_> =
                pairs.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
            x.iter_mut().zip(times(weight("down"), &hidden)).for_each(|(x, change)| *x += change);
        }
        times(&self.weights["head"], &rms_norm(&x, &self.weights["final_norm"]))
    }
}

fn through_int8(group: &[f32]) -> impl Iterator<Item = f64> {
    let scale = group.iter().fold(0f32, |greatest, value| greatest.max(value.abs())) / 127.0;
    group
        .iter()
        .map(move |value| f64::from((value / scale).round()) * f16::from_f32(scale).to_f64())
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn times(matrix: &[f64], vector: &[f64]) -> Vec<f64> {
    matrix.chunks(vector.len()).map(|row| dot(row, vector)).collect()
}

fn rms_norm(x: &[f64], weight: &[f64]) -> Vec<f64> {
    let root = (dot(x, x) / x.len() as f64 + EPSILON).sqrt();
    x.iter().zip(weight).map(|(x, weight)| x / root * weight).collect()
}

fn rotate(mut heads: Vec<f64>, position: usize) -> Vec<f64> {
    for head in heads.chunks_mut(HEAD) {
        for pair in 0..HEAD / 2 {
            let (sin, cos) =
                (position as f64 / ROPE_BASE.powf((2 * pair) as f64 / HEAD as f64)).sin_cos();
            let (first, second) = (head[pair], head[pair + HEAD / 2]);
            (head[pair], head[pair + HEAD / 2]) =
                (first * cos - second * sin, first * sin + second * cos);
        }
    }
    heads
}
