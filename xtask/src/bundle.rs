//! A folder that checks and measures a GPU host that has no Rust and no network.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{integrations, python, workspace};

/// Each program, with the Cargo option that selects it.
const PROGRAMS: [(&str, &str); 3] =
    [("--bin", "cutensor"), ("--test", "conformance"), ("--bench", "benchmarks")];

/// Has Cargo say where it put each program.
pub const JSON_MESSAGES: &str = "--message-format=json-render-diagnostics";

/// The bundle has to be small enough to carry to any machine.
const MAX_BYTES: u64 = 40 << 20;

/// Builds the bundle afresh and returns its folder. One that is not optimised is quick to make from
/// the tests' builds, and good only for seeing that the stages still run.
pub fn build(is_optimised: bool) -> Result<PathBuf> {
    let programs = build_programs(is_optimised)?;
    let folder = workspace::target()?.join("bundle");
    let binaries = folder.join("bin");
    if binaries.exists() {
        fs::remove_dir_all(&binaries)?;
    }
    fs::create_dir_all(&binaries)?;
    // Libraries that were put here stay.
    fs::create_dir_all(folder.join("lib"))?;

    let mut bytes = 0;
    for (name, built) in programs {
        let stripped = binaries.join(name);
        workspace::run(Command::new("strip").arg("-o").arg(&stripped).arg(built))?;
        bytes += fs::metadata(stripped)?.len();
    }
    for asset in fs::read_dir(workspace::root().join("xtask/assets"))? {
        let asset = asset?;
        if asset.file_type()?.is_file() {
            bytes += fs::copy(asset.path(), folder.join(asset.file_name()))?;
        }
    }
    let package = folder.join("python.tar.gz");
    python::archive(is_optimised, &package)?;
    bytes += fs::metadata(package)?.len();
    fs::write(folder.join("revision"), revision(&workspace::root()))?;
    ensure!(
        bytes <= MAX_BYTES || !is_optimised,
        "the bundle has {bytes} bytes, above its limit of {MAX_BYTES}"
    );
    eprintln!("the bundle has {:.1} MiB", bytes as f64 / f64::from(1 << 20));
    Ok(folder)
}

/// Adds candle's tests, which later builds of the bundle keep. They are compressed, since candle's own
/// kernels alone would nearly fill it.
pub fn add_candle() -> Result<PathBuf> {
    let messages = messages(&mut integrations::candle_for_gpu(&[JSON_MESSAGES])?)?;
    let folder = workspace::target()?.join("bundle");
    fs::create_dir_all(&folder)?;
    let program = folder.join("candle");
    workspace::run(
        Command::new("strip").arg("-o").arg(&program).arg(locate(&messages, "einsum")?),
    )?;
    workspace::run(Command::new("gzip").arg("--force").arg(program))?;
    Ok(folder)
}

fn build_programs(is_optimised: bool) -> Result<Vec<(&'static str, PathBuf)>> {
    let mut cargo = workspace::cargo();
    cargo.args(["build", "--workspace", "--lib", JSON_MESSAGES]);
    cargo.args(is_optimised.then_some("--release"));
    let messages =
        messages(cargo.args(PROGRAMS.iter().flat_map(|&(option, name)| [option, name])))?;
    PROGRAMS.into_iter().map(|(_, name)| Ok((name, locate(&messages, name)?))).collect()
}

/// What a Cargo command with [`JSON_MESSAGES`] reports, if it succeeds.
pub fn messages(cargo: &mut Command) -> Result<Vec<Value>> {
    let output = cargo.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    Ok(serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .collect::<Result<_, _>>()?)
}

fn locate(messages: &[Value], name: &str) -> Result<PathBuf> {
    let mut built = messages.iter().filter(|message| message["target"]["name"] == name);
    let path = built.find_map(|message| message["executable"].as_str());
    Ok(path.with_context(|| format!("Cargo did not say where `{name}` is"))?.into())
}

/// What a report was measured on.
fn revision(root: &Path) -> String {
    let described =
        Command::new("git").args(["describe", "--always", "--dirty"]).current_dir(root).output();
    let commit = described.map(|output| String::from_utf8_lossy(&output.stdout).into_owned());
    format!("{} {}", env!("CARGO_PKG_VERSION"), commit.unwrap_or_default())
}
