//! Packages the published crates, and uses them from outside the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace::{cargo, cargo_in, manifests, root, run, target};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What each package carries a copy of.
const SHARED_FILES: [&str; 3] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT"];

/// What the consumer depends on.
const LIBRARIES: [&str; 4] =
    ["cutensor", "cutensor-distributed", "cutensor-fused", "cutensor-graph"];

const COMMAND_JOB: [&str; 4] = ["einsum", "ij,jk->ik", "--shapes", "64x64,64x64"];

/// Checks that the packages alone compile, with a consumer of them.
pub fn check() -> Result<()> {
    let outside = tempfile::tempdir()?;
    unpack(outside.path())?;
    run(cargo_in(outside.path())?.args(["check", "--workspace", "--all-features"]))
}

/// Runs the consumer and the command from the packages, and then from the last commit through git.
pub fn run_every_route() -> Result<()> {
    let (packaged, through_git) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (packaged, through_git) = (packaged.path(), through_git.path());
    unpack(packaged)?;
    run(cargo_in(packaged)?.args(["build", "--workspace"]))?;
    run(&mut Command::new(target()?.join("debug/consumer")))?;
    run(Command::new(target()?.join("debug/cutensor")).args(COMMAND_JOB))?;

    let url = format!("file://{}", root().display());
    write_consumer(through_git, "")?;
    for library in LIBRARIES {
        run(cargo_in(through_git)?.args(["add", library, "--git", &url]))?;
    }
    run(cargo_in(through_git)?.arg("run"))?;

    let install = ["install", "--debug", "--locked", "--git", &url, "cutensor-cli", "--root", "."];
    run(cargo_in(through_git)?.args(install))?;
    run(Command::new(through_git.join("bin/cutensor")).args(COMMAND_JOB))
}

/// Makes `folder` a workspace of the consumer and the packages, which stand in for a registry.
fn unpack(folder: &Path) -> Result<()> {
    let names = published()?;
    // Cargo's own verification would build every package and its dependencies afresh.
    run(cargo()
        .args(["package", "--no-verify", "--allow-dirty", "--target-dir"])
        .arg(target()?)
        .args(names.iter().flat_map(|name| ["--package", name])))?;

    let mut manifest: String = LIBRARIES.map(|name| format!("{name} = \"{VERSION}\"\n")).concat();
    manifest += "[workspace]\nmembers = [\"cutensor-*\"]\n[patch.crates-io]\n";
    for name in &names {
        let package = format!("{name}-{VERSION}");
        let archive = target()?.join(format!("package/{package}.crate"));
        // With the archive's fixed dates, Cargo would take an earlier build for a fresh one.
        run(Command::new("tar").arg("-xmzf").arg(archive).current_dir(folder))?;
        for file in SHARED_FILES {
            let copy = fs::read(folder.join(&package).join(file)).ok();
            ensure!(copy == Some(fs::read(root().join(file))?), "{package} lacks {file}");
        }
        // Cargo warns of a patch that nothing uses, and nothing depends on the command.
        if name != "cutensor-cli" {
            manifest += &format!("{name} = {{ path = \"{package}\" }}\n");
        }
    }
    fs::copy(root().join("Cargo.lock"), folder.join("Cargo.lock"))?;
    write_consumer(folder, &manifest)
}

fn published() -> Result<Vec<String>> {
    let packages = manifests(&root().join("Cargo.toml"))?;
    let published = packages.iter().filter(|package| package["publish"].is_null());
    published.map(|package| Ok(package["name"].as_str().context("no name")?.to_owned())).collect()
}

/// `rest` follows the heading of the dependencies in the manifest.
fn write_consumer(folder: &Path, rest: &str) -> Result<()> {
    let head = "[package]\nname = \"consumer\"\nedition = \"2024\"\n[dependencies]\n";
    fs::write(folder.join("Cargo.toml"), format!("{head}{rest}"))?;
    fs::create_dir(folder.join("src"))?;
    Ok(fs::write(folder.join("src/main.rs"), include_str!("../consumer/main.rs"))?)
}
