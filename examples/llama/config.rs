//! A model's `config.json`.

use std::f64::consts::TAU;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

/// The architectures that have Llama's layers.
const FAMILY: [&str; 2] = ["llama", "mistral"];

/// No model comes near this in any of its sizes.
const LARGEST: usize = 1 << 20;

#[derive(Clone, Debug, Deserialize)]
pub struct Config {
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    pub vocab_size: usize,
    max_position_embeddings: usize,
    sliding_window: Option<usize>,
    pub rms_norm_eps: f64,
    hidden_act: Option<String>,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    /// Newer files have this in place of the two above.
    rope_parameters: Option<Rope>,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    eos_token_id: Option<Ids>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
    factor: f64,
    low_freq_factor: f64,
    high_freq_factor: f64,
    original_max_position_embeddings: f64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
enum Ids {
    One(u32),
    Several(Vec<u32>),
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        let fields: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        let kind = fields["model_type"].as_str().unwrap_or("not given");
        ensure!(
            FAMILY.contains(&kind),
            "the architecture is `{kind}`, and only {} are supported",
            FAMILY.join(" and ")
        );
        let config: Self = serde_json::from_value(fields)?;
        let sizes = [
            config.hidden_size,
            config.num_attention_heads,
            config.head_dim.unwrap_or(1),
            config.num_hidden_layers,
        ];
        ensure!(
            sizes.iter().all(|size| (1..=LARGEST).contains(size)),
            "hidden_size, num_attention_heads, head_dim and num_hidden_layers must be from 1 to {LARGEST}"
        );
        let activation = config.hidden_act.as_deref().unwrap_or("silu");
        ensure!(
            activation == "silu",
            "the activation is `{activation}`, and only silu is supported"
        );
        let (heads, shared) = (config.num_attention_heads, config.key_value_heads());
        ensure!(
            heads.is_multiple_of(shared),
            "{heads} attention heads cannot share {shared} key-value heads"
        );
        ensure!(
            config.head_size().is_multiple_of(2),
            "RoPE needs an even head size, not {}",
            config.head_size()
        );
        let is_usable = |frequency: &f64| frequency.is_finite() && *frequency > 0.0;
        ensure!(
            config.frequencies()?.iter().all(is_usable),
            "rope_theta, and each factor that the RoPE scaling needs, must be positive"
        );
        Ok(config)
    }

    pub fn key_value_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_size(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// The most tokens of a text. Within a sliding window, attention sees them all.
    pub fn longest_text(&self) -> usize {
        self.max_position_embeddings.min(self.sliding_window.unwrap_or(usize::MAX))
    }

    pub fn ends_text(&self, token: u32) -> bool {
        match &self.eos_token_id {
            Some(Ids::One(id)) => *id == token,
            Some(Ids::Several(ids)) => ids.contains(&token),
            None => false,
        }
    }

    /// The angle that RoPE turns each pair of a head by, from one position to the next.
    pub fn frequencies(&self) -> Result<Vec<f64>> {
        let rope = self.rope_parameters.clone().or(self.rope_scaling.clone()).unwrap_or_default();
        let (base, size) = (rope.rope_theta.or(self.rope_theta).unwrap_or(1e4), self.head_size());
        let scaled = |frequency: f64| {
            Ok(match rope.rope_type.as_deref().or(rope.r#type.as_deref()).unwrap_or("default") {
                "default" => frequency,
                "linear" => frequency / rope.factor,
                // Slow pairs are stretched, fast ones are not, and those between are blended.
                "llama3" => {
                    let turns = rope.original_max_position_embeddings * frequency / TAU;
                    let kept = (turns - rope.low_freq_factor)
                        / (rope.high_freq_factor - rope.low_freq_factor);
                    let kept = kept.clamp(0.0, 1.0);
                    frequency * (kept + (1.0 - kept) / rope.factor)
                }
                other => {
                    bail!("the RoPE scaling is `{other}`, and only linear and llama3 are supported")
                }
            })
        };
        (0..size / 2).map(|pair| scaled(base.powf(-2.0 * pair as f64 / size as f64))).collect()
    }
}
