//! Reads a model's folder, and puts its weights on a device.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cutensor::{bf16, f16};
use cutensor_graph::{BlockFormat, Device, Sym, Tensor, Weights};
use safetensors::{Dtype, SafeTensors};
use tokenizers::Tokenizer;

use crate::config::Config;

/// How the matrices are kept.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Precision {
    F32,
    Bf16,
    Q8,
    Q4,
}

pub struct Model {
    pub config: Config,
    pub device: Device,
    pub precision: Precision,
    /// A quantised matrix is two: its name with `.codes` and with `.scales`.
    tensors: BTreeMap<String, Tensor>,
}

impl Precision {
    pub fn format(self) -> Option<BlockFormat> {
        match self {
            Self::F32 | Self::Bf16 => None,
            Self::Q8 => Some(BlockFormat::Q8_0),
            Self::Q4 => Some(BlockFormat::Q4_0),
        }
    }
}

fn read(folder: &Path, file: &str) -> Result<Vec<u8>> {
    let path = folder.join(file);
    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn config(folder: &Path) -> Result<Config> {
    let bytes = read(folder, "config.json")?;
    Config::parse(&String::from_utf8_lossy(&bytes))
        .with_context(|| format!("cannot use {}", folder.join("config.json").display()))
}

pub fn tokenizer(folder: &Path) -> Result<Tokenizer> {
    let parsed = Tokenizer::from_bytes(read(folder, "tokenizer.json")?);
    let mut tokenizer = parsed.map_err(|error| {
        anyhow!("cannot use {}: {error}", folder.join("tokenizer.json").display())
    })?;
    // A file that was saved after training may still cut or pad its texts.
    tokenizer.with_padding(None).with_truncation(None).map_err(|error| anyhow!(error))?;
    Ok(tokenizer)
}

/// The files that hold the weights: one, or those that an index names.
fn shards(folder: &Path) -> Result<BTreeSet<String>> {
    const INDEX: &str = "model.safetensors.index.json";
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    if !folder.join(INDEX).exists() {
        return Ok(["model.safetensors".to_owned()].into());
    }
    let index: Index = serde_json::from_slice(&read(folder, INDEX)?)
        .with_context(|| format!("cannot use {INDEX}"))?;
    Ok(index.weight_map.into_values().collect())
}

impl Model {
    pub fn load(
        folder: &Path,
        config: Config,
        precision: Precision,
        device: &Device,
    ) -> Result<Self> {
        let mut model =
            Self { config, device: device.clone(), precision, tensors: BTreeMap::new() };
        for file in shards(folder)? {
            let bytes = read(folder, &file)?;
            let blame = || format!("cannot use {}", folder.join(&file).display());
            for (name, stored) in SafeTensors::deserialize(&bytes).with_context(blame)?.iter() {
                let values: Vec<f32> = match stored.dtype() {
                    Dtype::F32 => bytemuck::pod_collect_to_vec(stored.data()),
                    Dtype::F16 => bytemuck::pod_collect_to_vec(stored.data())
                        .into_iter()
                        .map(f16::to_f32)
                        .collect(),
                    Dtype::BF16 => bytemuck::pod_collect_to_vec(stored.data())
                        .into_iter()
                        .map(bf16::to_f32)
                        .collect(),
                    other => bail!("{}: `{name}` is {other}, and not F32, F16 or BF16", blame()),
                };
                model.insert(name, stored.shape(), &values).with_context(blame)?;
            }
        }
        let layers = model.tensors.keys().filter(|name| name.ends_with(".input_layernorm.weight"));
        let (found, expected) = (layers.count(), model.config.num_hidden_layers);
        ensure!(
            found == expected,
            "the weights in {} have {found} Llama layers, but config.json says {expected}",
            folder.display()
        );
        Ok(model)
    }

    fn insert(&mut self, name: &str, extents: &[usize], values: &[f32]) -> Result<()> {
        let expected = self.extents_of(name).unwrap_or(extents.to_vec());
        ensure!(
            extents == expected,
            "`{name}` has extents {extents:?}, but config.json implies {expected:?}"
        );
        let tensor = match (self.precision, extents) {
            (Precision::Bf16, [_, _]) => Tensor::from_slice(
                &self.device,
                extents,
                &Vec::from_iter(values.iter().copied().map(bf16::from_f32)),
            ),
            _ => Tensor::from_slice(&self.device, extents, values),
        }?;
        match (self.precision.format(), extents) {
            (Some(format), [_, depth]) if depth.is_multiple_of(Sym::DEFAULT_GROUP) => {
                let names = ["codes", "scales"].map(|part| format!("{name}.{part}"));
                self.tensors.extend(names.into_iter().zip(format.quantize(&tensor)?));
            }
            _ => _ = self.tensors.insert(name.into(), tensor),
        }
        Ok(())
    }

    /// What the configuration says of a matrix.
    fn extents_of(&self, name: &str) -> Option<Vec<usize>> {
        let Config { hidden_size: hidden, intermediate_size: inner, vocab_size, .. } = self.config;
        let [queries, keys] = [self.config.num_attention_heads, self.config.key_value_heads()]
            .map(|heads| heads * self.config.head_size());
        Some(match name.strip_suffix(".weight")?.rsplit('.').next()? {
            "embed_tokens" | "lm_head" => vec![vocab_size, hidden],
            "q_proj" => vec![queries, hidden],
            "k_proj" | "v_proj" => vec![keys, hidden],
            "o_proj" => vec![hidden, queries],
            "gate_proj" | "up_proj" => vec![inner, hidden],
            "down_proj" => vec![hidden, inner],
            _ => return None,
        })
    }

    pub fn weights(&self) -> Weights<'_> {
        self.tensors.iter().map(|(name, tensor)| (name, tensor.view())).collect()
    }
}
