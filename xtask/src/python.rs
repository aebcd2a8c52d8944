//! Builds and checks the Python package.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::workspace::{cargo, root, run, target};
use crate::{compare, simulator};

const PACKAGE: &str = "crates/cutensor-python";

/// What the tests and the checks of types import, from the root of the workspace.
const REQUIREMENTS: [&str; 2] = ["--requirement", "crates/cutensor-python/tests/requirements.txt"];

const JOB: &str = "import cutensor_rs; \
                   assert cutensor_rs.einsum('ij,j', [[1, 2], [3, 4]], [5, 6]).tolist() == [17, 39]";

/// Builds the module, and returns a folder for `PYTHONPATH` that holds the package.
pub fn build(is_optimised: bool) -> Result<PathBuf> {
    let selection: &[&str] = match is_optimised {
        true => &["--release", "--package", "cutensor-python"],
        // These give the dependencies the features that they have in the tests, so none is built again.
        false => &["--workspace", "--lib", "--example", "ccsd"],
    };
    run(cargo().arg("build").args(selection))?;
    assemble(is_optimised)
}

/// Puts the module that Cargo has built among the package's Python files.
fn assemble(is_optimised: bool) -> Result<PathBuf> {
    let profile = if is_optimised { "release" } else { "debug" };
    let library = target()?.join(format!("{profile}/{DLL_PREFIX}cutensor_python{DLL_SUFFIX}"));
    let folder = target()?.join("python").join(profile);
    let package = folder.join("cutensor_rs");
    // A library that a process has loaded must be replaced, not written over.
    copy_files(&root().join(PACKAGE).join("python/cutensor_rs"), &package)?;
    fs::copy(library, package.join(if cfg!(windows) { "_native.pyd" } else { "_native.abi3.so" }))?;
    Ok(folder)
}

/// Writes an archive of the package, once Cargo has built it, and of the program that checks it beside
/// PyTorch and CuPy.
pub fn archive(is_optimised: bool, archive: &Path) -> Result<()> {
    let folder = assemble(is_optimised)?;
    run(Command::new("strip").arg(folder.join("cutensor_rs/_native.abi3.so")))?;
    let mut tar = Command::new("tar");
    tar.arg("-czf").arg(archive).arg("-C").arg(folder).arg("cutensor_rs");
    run(tar.arg("-C").arg(root().join(PACKAGE).join("tests")).arg("dlpack_checks.py"))
}

/// Makes `to` a new folder with the files of `from`.
fn copy_files(from: &Path, to: &Path) -> Result<()> {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// Runs ruff and mypy on the package.
pub fn lint(python: &Path) -> Result<()> {
    let checks: [&[&str]; 3] =
        [&["ruff", "format", "--check"], &["ruff", "check"], &["mypy", "python"]];
    checks.into_iter().try_for_each(|check| run(module(python).args(check)))
}

/// Runs the package's tests, with the simulator for a GPU, and passes `arguments` on to pytest.
pub fn test(arguments: &[OsString]) -> Result<()> {
    let (python, folder) = (compare::environment(&REQUIREMENTS)?, build(false)?);
    let mut pytest = module(&python);
    simulator::substitute(&mut pytest)?;
    run(pytest.env("PYTHONPATH", &folder).args(["pytest", "--quiet"]).args(arguments))
}

fn module(python: &Path) -> Command {
    let mut command = Command::new(python);
    command.current_dir(root().join(PACKAGE)).arg("-m");
    command
}

/// Installs a wheel, and then the last commit through git, each into a new environment outside the
/// checkout, and runs an einsum there.
pub fn install_every_route() -> Result<()> {
    let outside = tempfile::tempdir()?;
    // The module's file name has no hash, so another checkout's would pass for ours in the usual folder.
    let (outside, target) = (outside.path(), target()?.join("python/install"));
    let pip = |name: &str| -> Result<Command> {
        let system = env::var_os("PYTHON").unwrap_or_else(|| "python3".into());
        run(Command::new(system).args(["-m", "venv"]).arg(outside.join(name)))?;
        let mut pip = Command::new(outside.join(name).join("bin/pip"));
        pip.current_dir(outside)
            .env("CARGO_TARGET_DIR", &target)
            .arg("--disable-pip-version-check");
        // An optimised build takes minutes, and is packaged no differently.
        pip.env("MATURIN_PEP517_ARGS", "--profile dev");
        Ok(pip)
    };
    run(pip("wheel")?
        .args(["wheel", "--no-cache-dir", "--no-deps", "--wheel-dir", "dist"])
        .arg(root().join(PACKAGE)))?;
    let wheels = fs::read_dir(outside.join("dist"))?.map(|entry| Ok(entry?.path().into()));
    let wheels: Vec<OsString> = wheels.collect::<Result<_>>()?;
    ensure!(matches!(&wheels[..], [it] if it.to_string_lossy().contains("-abi3-")), "{wheels:?}");
    let url = format!("git+file://{}#subdirectory={PACKAGE}", root().display());
    for (name, source) in [("wheel", wheels[0].clone()), ("git", url.into())] {
        run(pip(name)?.arg("install").arg(source))?;
        let python = outside.join(name).join("bin/python");
        run(Command::new(python).current_dir(outside).args(["-I", "-c", JOB]))?;
    }
    Ok(())
}
