//! Where things are, and how other programs are run.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The root of the repository.
pub fn root() -> PathBuf {
    // Cargo's value at run time is right even if this binary was built in another checkout.
    let package = env::var_os("CARGO_MANIFEST_DIR")
        .map_or_else(|| env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
    package.parent().unwrap_or(&package).to_owned()
}

/// Cargo's target folder, wherever it is configured to be: this program is `debug/xtask` in it.
pub fn target() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let target = program.ancestors().nth(2).map(Path::to_owned);
    target.context("xtask is not running from a target folder")
}

/// A Cargo command at the root of the repository.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    command
}

/// A Cargo command in another workspace, which shares this one's target folder.
pub fn cargo_in(folder: &Path) -> Result<Command> {
    let mut command = cargo();
    command.current_dir(folder).env("CARGO_TARGET_DIR", target()?);
    Ok(command)
}

/// A value for `RUSTDOC` that has rustdoc's unstable abilities on any toolchain.
pub fn unstable_rustdoc() -> PathBuf {
    root().join("xtask/unstable-rustdoc")
}

/// What Cargo reads in the manifest of each package in the workspace of `manifest`.
pub fn manifests(manifest: &Path) -> Result<Vec<Value>> {
    let arguments = ["metadata", "--no-deps", "--format-version", "1", "--manifest-path"];
    let mut metadata: Value =
        serde_json::from_slice(&output(cargo().args(arguments).arg(manifest))?)?;
    Ok(serde_json::from_value(metadata["packages"].take())?)
}

/// What a command prints, if it succeeds.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// Runs a command, and fails unless it succeeds.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// The folder of a virtual environment in the build folder, into which pip has installed `requirements`.
pub fn environment(name: &str, requirements: &[&str]) -> Result<PathBuf> {
    let folder = target()?.join(name);
    if !folder.join("bin/pip").exists() {
        let system = env::var_os("PYTHON").unwrap_or_else(|| "python3".into());
        run(Command::new(system).args(["-m", "venv"]).arg(&folder))?;
    }
    run(Command::new(folder.join("bin/python"))
        .current_dir(root())
        .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"])
        .args(requirements))?;
    Ok(folder)
}
