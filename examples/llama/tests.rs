//! Random models, checked against a forward pass in plain loops.

use std::collections::BTreeMap;
use std::fs;

use clap::{Parser, ValueEnum};
use cutensor::{Device, Engine, bf16, f16};
use cutensor_graph::CompileOptions;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::folder::{self, Model, Precision};
use crate::text::{Rope, Text};
use crate::{Arguments, Report, continue_text};

const WORDS: usize = 40;
const EPSILON: f64 = 1e-5;
const THETA: f64 = 1e3;

/// The hidden size, that of the feed-forward layers, the heads, and those of the keys.
type Sizes = [usize; 4];
const TINY: Sizes = [64, 96, 4, 2];
const SMOLLM2_135M: Sizes = [576, 1536, 9, 3];
const LAYERS: usize = 2;

struct Random {
    folder: TempDir,
    sizes: Sizes,
    weights: BTreeMap<String, Vec<f32>>,
}

impl Random {
    fn new(sizes: Sizes) -> Self {
        let [hidden, inner, heads, shared] = sizes;
        let keys = hidden / heads * shared;
        let mut shapes = vec![
            ("model.embed_tokens".to_owned(), vec![WORDS, hidden]),
            ("lm_head".to_owned(), vec![WORDS, hidden]),
            ("model.norm".to_owned(), vec![hidden]),
        ];
        let parts: [(&str, &[usize]); 9] = [
            ("input_layernorm", &[hidden]),
            ("self_attn.q_proj", &[hidden, hidden]),
            ("self_attn.k_proj", &[keys, hidden]),
            ("self_attn.v_proj", &[keys, hidden]),
            ("self_attn.o_proj", &[hidden, hidden]),
            ("post_attention_layernorm", &[hidden]),
            ("mlp.gate_proj", &[inner, hidden]),
            ("mlp.up_proj", &[inner, hidden]),
            ("mlp.down_proj", &[hidden, inner]),
        ];
        for layer in 0..LAYERS {
            shapes.extend(
                parts.map(|(part, shape)| (format!("model.layers.{layer}.{part}"), shape.to_vec())),
            );
        }
        let mut rng = fastrand::Rng::with_seed(0);
        let mut random = |shape: &[usize]| {
            let (middle, width) =
                shape.get(1).map_or((1.0, 0.5), |&depth| (0.0, 4.0 / (depth as f32).sqrt()));
            Vec::from_iter((0..shape.iter().product()).map(|_| middle + width * (rng.f32() - 0.5)))
        };
        let weights =
            BTreeMap::from_iter(shapes.iter().map(|(name, shape)| (name.clone(), random(shape))));

        let model = Self { folder: TempDir::new().unwrap(), sizes, weights };
        let stored = shapes.into_iter().map(|(name, shape)| {
            let bytes = bytemuck::cast_slice(&model.weights[&name]);
            (format!("{name}.weight"), TensorView::new(Dtype::F32, shape, bytes).unwrap())
        });
        safetensors::serialize_to_file(
            stored,
            None,
            &model.folder.path().join("model.safetensors"),
        )
        .unwrap();
        let vocab = BTreeMap::from_iter((0..WORDS).map(|word| (format!("w{word}"), word)));
        let tokenizer = json!({
            "pre_tokenizer": {"type": "Whitespace"},
            "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "w0"},
        });
        fs::write(model.folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
        model.configure("model_type", json!("llama"));
        model
    }

    /// Writes `config.json`, with one field set.
    fn configure(&self, field: &str, value: Value) {
        let [hidden, inner, heads, shared] = self.sizes;
        let mut config = json!({
            "model_type": "llama", "hidden_size": hidden, "intermediate_size": inner,
            "num_hidden_layers": LAYERS, "num_attention_heads": heads, "num_key_value_heads": shared,
            "vocab_size": WORDS, "max_position_embeddings": 1024, "rms_norm_eps": EPSILON, "rope_theta": THETA,
        });
        config[field] = value;
        fs::write(self.folder.path().join("config.json"), config.to_string()).unwrap();
    }

    /// The report, and the text that was streamed.
    fn run(&self, prompt: &str, flags: &[&str]) -> anyhow::Result<(Report, String)> {
        let command = ["llama", self.folder.path().to_str().unwrap(), prompt];
        let (arguments, mut out) = (Arguments::try_parse_from([&command, flags].concat())?, vec![]);
        Ok((continue_text(&arguments, &Device::cpu(), &mut out)?, String::from_utf8(out)?))
    }

    /// The logits after each of `tokens`.
    fn reference(&self, tokens: &[u32], precision: Precision, rounds: bool) -> Vec<Vec<f64>> {
        let [hidden, _, heads, shared] = self.sizes;
        let size = hidden / heads;
        let matrices = BTreeMap::from_iter(
            self.weights.iter().map(|(name, all)| (name.as_str(), rounded(all, precision))),
        );
        let dot = |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>();
        let linear = |name: &str, x: &[f64]| {
            let coarse = rounded(&Vec::from_iter(x.iter().map(|&x| x as f32)), Precision::Q8);
            Vec::from_iter(
                matrices[name]
                    .chunks(x.len())
                    .map(|row| dot(row, if rounds { &coarse } else { x })),
            )
        };
        let normed = |name: &str, x: &[f64]| {
            let root = (dot(x, x) / hidden as f64 + EPSILON).sqrt();
            Vec::from_iter(
                x.iter().zip(&self.weights[name]).map(|(x, &gain)| x / root * f64::from(gain)),
            )
        };
        let mut caches = [const { Vec::<[Vec<f64>; 2]>::new() }; LAYERS];
        let next = |(position, &token): (usize, &u32)| {
            let rotated = |mut x: Vec<f64>| {
                for (head, pair) in (0..x.len() / 2).map(|at| (at / (size / 2), at % (size / 2))) {
                    let (sin, cos) =
                        (position as f64 / THETA.powf(2.0 * pair as f64 / size as f64)).sin_cos();
                    let [low, high] = [0, size / 2].map(|half| head * size + half + pair);
                    (x[low], x[high]) =
                        (x[low] * cos - x[high] * sin, x[high] * cos + x[low] * sin);
                }
                x
            };
            let mut x =
                matrices["model.embed_tokens"][token as usize * hidden..][..hidden].to_vec();
            for (layer, cache) in caches.iter_mut().enumerate() {
                let name = |part: &str| format!("model.layers.{layer}.{part}");
                let input = normed(&name("input_layernorm"), &x);
                let [query, key, value] = ["q", "k", "v"]
                    .map(|it| linear(&name(&format!("self_attn.{it}_proj")), &input));
                cache.push([rotated(key), value]);
                let mut mixed = vec![];
                for (head, query) in rotated(query).chunks(size).enumerate() {
                    let first = head / (heads / shared) * size;
                    let shares =
                        Vec::from_iter(cache.iter().map(|[key, _]| {
                            (dot(query, &key[first..]) / (size as f64).sqrt()).exp()
                        }));
                    let column = |at: usize| {
                        Vec::from_iter(cache.iter().map(|[_, value]| value[first + at]))
                    };
                    mixed.extend(
                        (0..size).map(|at| dot(&shares, &column(at)) / shares.iter().sum::<f64>()),
                    );
                }
                x.iter_mut()
                    .zip(linear(&name("self_attn.o_proj"), &mixed))
                    .for_each(|(x, y)| *x += y);
                let input = normed(&name("post_attention_layernorm"), &x);
                let [gate, up] =
                    ["mlp.gate_proj", "mlp.up_proj"].map(|it| linear(&name(it), &input));
                let inner = Vec::from_iter(
                    gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up),
                );
                x.iter_mut().zip(linear(&name("mlp.down_proj"), &inner)).for_each(|(x, y)| *x += y);
            }
            linear("lm_head", &normed("model.norm", &x))
        };
        tokens.iter().enumerate().map(next).collect()
    }
}

/// What is left of `values` in each type, by GGUF's definitions.
fn rounded(values: &[f32], precision: Precision) -> Vec<f64> {
    let group = |group: &[f32]| {
        let peak = group.iter().fold(0f32, |peak, &x| if x.abs() > peak.abs() { x } else { peak });
        let stored = |scale: f32| f16::from_f32(scale).to_f32();
        let round = |x: f32| match precision {
            Precision::F32 => x,
            Precision::Bf16 => bf16::from_f32(x).to_f32(),
            Precision::Q8 => (x / (peak.abs() / 127.0)).round() * stored(peak.abs() / 127.0),
            Precision::Q4 => {
                ((x * (-8.0 / peak) + 8.5).floor().min(15.0) - 8.0) * stored(peak / -8.0)
            }
        };
        Vec::from_iter(group.iter().map(|&x| f64::from(round(x))))
    };
    values.chunks(32).flat_map(group).collect()
}

fn words(tokens: impl IntoIterator<Item = u32>) -> String {
    Vec::from_iter(tokens.into_iter().map(|token| format!("w{token}"))).join(" ")
}

fn greatest_error(found: &[f32], expected: impl Iterator<Item = f64>) -> f64 {
    let errors = Vec::from_iter(expected.zip(found).map(|(x, &y)| (x - f64::from(y)).abs()));
    assert_eq!(errors.len(), found.len());
    errors.into_iter().max_by(f64::total_cmp).unwrap()
}

#[test]
fn logits_agree_with_plain_loops() {
    use Precision::{Bf16, F32, Q4, Q8};
    let model = Random::new(TINY);
    let file = model.folder.path().join("logits");
    // The longest prompt is read in two pieces.
    for (precision, rounds, length) in [
        (F32, false, 1),
        (F32, false, 530),
        (Bf16, false, 20),
        (Q8, false, 20),
        (Q4, false, 20),
        (Q8, true, 20),
        (Q4, true, 3),
    ] {
        let name = precision.to_possible_value().unwrap();
        let mut flags =
            vec!["--weights", name.get_name(), "--tokens", "5", "--logits", file.to_str().unwrap()];
        flags.extend(rounds.then_some("--quantize-activations"));
        let prompt = Vec::from_iter((0..length).map(|at| at * at % 37));
        let (report, streamed) = model.run(&words(prompt.clone()), &flags).unwrap();
        let tokens = [&prompt[..], &report.tokens].concat();
        assert_eq!((report.tokens.len(), streamed), (5, words(tokens.clone())));

        let expected = model
            .reference(&tokens[..tokens.len() - 1], precision, rounds)
            .split_off(prompt.len() - 1);
        let found: Vec<f32> = bytemuck::pod_collect_to_vec(&fs::read(&file).unwrap());
        let error = greatest_error(&found, expected.concat().into_iter());
        // An activation near a tie may round the other way.
        assert!(error < if rounds { 5e-2 } else { 1e-4 }, "{precision:?}, {length}: {error}");
        for (logits, &token) in found.chunks(WORDS).zip(&report.tokens) {
            assert!(logits.iter().all(|&logit| logit <= logits[token as usize]));
        }
    }
}

#[test]
fn a_text_stops_at_its_end_token() {
    let model = Random::new(TINY);
    let tokens = model.run("w1 w2", &["--tokens", "3"]).unwrap().0.tokens;
    model.configure("eos_token_id", json!([tokens[0]]));
    assert_eq!(model.run("w1 w2", &["--tokens", "3"]).unwrap().0.tokens, tokens[..1]);
    assert_eq!(model.run("w1 w2", &["--tokens", "3", "--ignore-end"]).unwrap().0.tokens, tokens);
}

#[test]
fn a_message_names_what_is_missing_or_unsupported() {
    let model = Random::new(TINY);
    let fails = |prompt, cause: &str| {
        let message = format!("{:#}", model.run(prompt, &[]).unwrap_err());
        assert!(message.contains(cause), "{message}");
    };
    fails("", "the prompt has no tokens");
    for (field, value, cause) in [
        ("model_type", json!("gpt2"), "the architecture is `gpt2`"),
        ("rope_scaling", json!({"rope_type": "yarn"}), "the RoPE scaling is `yarn`"),
        ("intermediate_size", json!(128), "but config.json implies"),
        ("num_hidden_layers", json!(1), "have 2 Llama layers, but config.json says 1"),
        ("rope_scaling", json!({"type": "linear"}), "must be positive"),
        ("head_dim", json!(1u64 << 40), "must be from 1 to"),
        ("max_position_embeddings", json!(64), "exceed the model's 64"),
    ] {
        model.configure(field, value);
        fails("w1", cause);
    }
    model.configure("model_type", json!("mistral"));
    for file in ["model.safetensors", "tokenizer.json", "config.json"] {
        fs::write(model.folder.path().join(file), "version https://git-lfs").unwrap();
        fails("w1", file);
        fs::remove_file(model.folder.path().join(file)).unwrap();
        fails("w1", file);
    }
}

/// The last layer's feed-forward part sees one token, so only the first is a whole layer of prefill.
#[test]
#[ignore = "needs a GPU"]
fn a_real_layer_agrees_with_the_cpu_on_hardware() {
    let (random, prompt) = (Random::new(SMOLLM2_135M), Vec::from_iter(0..11));
    for &precision in Precision::value_variants() {
        let [(expected, _), (found, steps)] =
            [Device::cpu(), Device::cuda(0).unwrap()].map(|device| {
                let folder = random.folder.path();
                let model =
                    Model::load(folder, folder::config(folder).unwrap(), precision, &device)
                        .unwrap();
                let rope = Rope::new(&model, 96).unwrap();
                let mut text = Text::new(&model, &rope, false, &CompileOptions::new()).unwrap();
                let (steps, prefill) = (text.profile(&prompt).unwrap(), text.logits().unwrap());
                text.read(&[7]).unwrap();
                ([prefill, text.logits().unwrap()].concat(), steps)
            });
        let error = greatest_error(&found, expected.into_iter().map(f64::from));
        assert!(error < 1e-3, "{precision:?}: {error}");
        for matrix in ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
        {
            let mut own = steps
                .steps()
                .iter()
                .filter(|it| it.label().contains("layers.0.") && it.label().contains(matrix));
            let is_library = |engine| matches!(engine, Engine::Cutensor | Engine::Cublaslt);
            assert!(own.any(|step| is_library(step.engine())), "{matrix}: {steps}");
        }
    }
}
