//! Continues a text with a Llama-family model from Hugging Face, greedily.
//!
//! ```sh
//! cargo run --release --example llama -- SmolLM2-135M-Instruct "The capital of France is" --weights q8
//! ```

mod config;
mod folder;
mod layers;
#[cfg(test)]
mod tests;
mod text;

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use cutensor::{ComputeType, Device, PlanOptions};
use cutensor_graph::CompileOptions;
use tokenizers::Tokenizer;

use crate::folder::{Model, Precision};
use crate::text::{Rope, Text};

/// Continues a text with a Llama-family model, greedily.
#[derive(Parser)]
struct Arguments {
    /// Has config.json, tokenizer.json, and the weights as safetensors
    model_folder: PathBuf,
    /// The text to continue, as it is: no chat template is applied
    #[arg(allow_hyphen_values = true)]
    prompt: String,
    /// How the matrices are kept; q8 and q4 are GGUF's Q8_0 and Q4_0
    #[arg(long, value_enum, default_value = "f32")]
    weights: Precision,
    /// The most tokens to add
    #[arg(long, default_value_t = 64, value_name = "N")]
    tokens: usize,
    /// Print the tokens and the speeds as JSON, in place of the text
    #[arg(long)]
    json: bool,
    /// Round the inputs of q8 and q4 matrices to 8 bits; on a GPU, those of any to bf16
    #[arg(long)]
    quantize_activations: bool,
    /// Go on after the token that ends a text
    #[arg(long)]
    ignore_end: bool,
    /// Do it all so many times, and report the best speeds
    #[arg(long, default_value_t = 1, value_name = "N")]
    rounds: usize,
    /// Save the logits that chose each token, as little-endian f32
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
    /// Print the time of each step of reading the prompt, and then one token
    #[arg(long)]
    profile: bool,
}

#[derive(Debug, Default, serde::Serialize)]
struct Report {
    prompt_tokens: Vec<u32>,
    tokens: Vec<u32>,
    text: String,
    prefill_per_second: f64,
    /// Zero with fewer than two tokens, as the prompt gives the first.
    decode_per_second: f64,
    device: String,
}

fn main() -> Result<()> {
    let (arguments, mut out) = (Arguments::parse(), std::io::stdout().lock());
    let report = continue_text(&arguments, &Device::auto(), &mut out)?;
    if arguments.json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&report)?)?);
    }
    writeln!(out)?;
    let Report { prefill_per_second: prefill, decode_per_second: decode, device, .. } = report;
    eprintln!("prefill {prefill:.1} tokens/s, decode {decode:.1} tokens/s, on {device}");
    Ok(())
}

/// Unless JSON is asked for, writes the text to `out` as it comes.
fn continue_text(arguments: &Arguments, device: &Device, out: &mut dyn Write) -> Result<Report> {
    let folder = &arguments.model_folder;
    let (config, tokenizer) = (folder::config(folder)?, folder::tokenizer(folder)?);
    let prompt = tokenizer
        .encode(arguments.prompt.as_str(), true)
        .map_err(|error| anyhow!(error))?
        .get_ids()
        .to_vec();
    let (context, longest) = (prompt.len().saturating_add(arguments.tokens), config.longest_text());
    ensure!(!prompt.is_empty(), "the prompt has no tokens");
    ensure!(
        context <= longest,
        "a prompt of {} tokens and {} more exceed the model's {longest}",
        prompt.len(),
        arguments.tokens
    );
    let unknown = prompt.iter().find(|&&token| token as usize >= config.vocab_size);
    ensure!(
        unknown.is_none(),
        "tokenizer.json gives token {}, but the model has only {}",
        unknown.unwrap_or(&0),
        config.vocab_size
    );

    let model = Model::load(folder, config, arguments.weights, device)?;
    let rope = Rope::new(&model, context + usize::from(arguments.profile))?;
    // Tensor cores take bf16, so rounding to 8 bits first would only lose more.
    let (is_narrow, is_cuda) = (arguments.quantize_activations, device.is_cuda());
    let plan = if is_narrow && is_cuda {
        PlanOptions::new().with_compute_type(ComputeType::BF16)
    } else {
        PlanOptions::new()
    };
    let text = Text::new(
        &model,
        &rope,
        is_narrow && !is_cuda,
        &CompileOptions::new().with_plan_options(plan),
    );
    let mut text =
        text.with_context(|| format!("cannot use the weights in {}", folder.display()))?;

    let mut report =
        Report { prompt_tokens: prompt, device: device.to_string(), ..Report::default() };
    for round in 0..arguments.rounds.max(1) {
        let shown: &mut dyn Write =
            if arguments.json || round > 0 { &mut std::io::sink() } else { out };
        generate(arguments, &model, &tokenizer, &mut text, &mut report, shown)?;
    }
    if arguments.profile {
        text.length = 0;
        eprintln!("{}", text.profile(&report.prompt_tokens)?);
        eprintln!("{}", text.profile(&report.prompt_tokens[..1])?);
    }
    Ok(report)
}

fn generate(
    arguments: &Arguments,
    model: &Model,
    tokenizer: &Tokenizer,
    text: &mut Text<'_>,
    report: &mut Report,
    out: &mut dyn Write,
) -> Result<()> {
    (text.length, report.tokens, report.text) = (0, vec![], String::new());
    let start = Instant::now();
    let mut next = text.read(&report.prompt_tokens)?;
    let prefill = report.prompt_tokens.len() as f64 / start.elapsed().as_secs_f64();
    report.prefill_per_second = report.prefill_per_second.max(prefill);

    // The prompt goes through the decoder too, which then knows whether the first word needs a space.
    let (mut decoder, mut logits, mut seconds) = (tokenizer.decode_stream(true), Vec::new(), 0.0);
    let mut decode = |token| {
        Ok::<_, anyhow::Error>(
            decoder.step(token).map_err(|error| anyhow!(error))?.unwrap_or_default(),
        )
    };
    report
        .prompt_tokens
        .iter()
        .try_for_each(|&token| Ok::<_, anyhow::Error>(write!(out, "{}", decode(token)?)?))?;
    while report.tokens.len() < arguments.tokens {
        let piece = decode(next)?;
        write!(out, "{piece}").and_then(|()| out.flush())?;
        report.text += &piece;
        report.tokens.push(next);
        if arguments.logits.is_some() {
            logits.extend(text.logits()?.into_iter().flat_map(f32::to_le_bytes));
        }
        if report.tokens.len() == arguments.tokens
            || model.config.ends_text(next) && !arguments.ignore_end
        {
            break;
        }
        let start = Instant::now();
        next = text.read(&[next])?;
        seconds += start.elapsed().as_secs_f64();
    }
    if report.tokens.len() > 1 {
        report.decode_per_second =
            report.decode_per_second.max((report.tokens.len() - 1) as f64 / seconds);
    }
    let save = |path: &PathBuf| {
        std::fs::write(path, &logits).with_context(|| format!("cannot write {}", path.display()))
    };
    arguments.logits.as_ref().map_or(Ok(()), save)
}
