//! Times the CPU back end beside its peers.

use std::env;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::workspace::{self, cargo, run};

/// What only the language model needs, from the root of the workspace.
const LLAMA_REQUIREMENTS: [&str; 2] = ["--requirement", "benches/compare/llama/requirements.txt"];

const ORDERS_REQUIREMENTS: [&str; 2] = ["--requirement", "benches/compare/orders/requirements.txt"];

/// A launcher, and libraries of two of MPI's three ABIs.
pub const MPICH: &str = "mpich==5.0.2";

const CCSD_REQUIREMENTS: [&str; 2] = ["--requirement", "benches/compare/ccsd/requirements.txt"];

/// Installs the peers, builds the Rust ones and our Python package, and passes `arguments` on to `benches/compare`.
pub fn compare(arguments: &[OsString]) -> Result<()> {
    let (python, target) = (environment(&[])?, workspace::target()?);
    run(cargo().args(["build", "--release", "--package", "cutensor-contenders"]))?;
    let library = format!("{DLL_PREFIX}cutensor_contenders{DLL_SUFFIX}");
    run(Command::new(python)
        .env("PYTHONPATH", with_package()?)
        .args(["-m", "compare", "--library"])
        .arg(target.join("release").join(library))
        .arg("--out")
        .arg(target.join("compare"))
        .args(arguments))
}

/// Times the `llama` example beside llama.cpp, and checks its logits.
pub fn llama(arguments: &[OsString]) -> Result<()> {
    example("llama", &LLAMA_REQUIREMENTS, arguments)
}

/// Checks the `ccsd` example against PySCF, and times it beside NumPy.
pub fn ccsd(arguments: &[OsString]) -> Result<()> {
    example("ccsd", &CCSD_REQUIREMENTS, arguments)
}

/// Times the Python package's calls beside NumPy's, and PySCF's CCSD on it.
pub fn python(arguments: &[OsString]) -> Result<()> {
    let python = environment(&CCSD_REQUIREMENTS)?;
    let path = with_package()?;
    run(Command::new(python).env("PYTHONPATH", path).args(["-m", "compare.python"]).args(arguments))
}

/// A `PYTHONPATH` with the comparisons and an optimised build of our package.
fn with_package() -> Result<OsString> {
    Ok(env::join_paths([workspace::root().join("benches"), crate::python::build(true)?])?)
}

/// Builds an example, and hands it to the comparison of the same name.
fn example(name: &str, requirements: &[&str], arguments: &[OsString]) -> Result<()> {
    let (python, target) = (environment(requirements)?, workspace::target()?);
    run(cargo().args(["build", "--release", "--package", "cutensor-examples", "--example", name]))?;
    run(Command::new(python)
        .env("PYTHONPATH", workspace::root().join("benches"))
        .args(["-m", &format!("compare.{name}"), "--example"])
        .arg(target.join(format!("release/examples/{name}{EXE_SUFFIX}")))
        .arg("--out")
        .arg(target.join("compare"))
        .args(arguments))
}

/// Times block-sparse products beside a loop over the `dgemm` that NumPy brings.
pub fn blocks(arguments: &[OsString]) -> Result<()> {
    let find = "import numpy, pathlib; print(*pathlib.Path(numpy.__path__[0] + '.libs').glob('*openblas*'))";
    let openblas =
        String::from_utf8(Command::new(environment(&[])?).args(["-c", find]).output()?.stdout)?;
    run(cargo()
        .args(["bench", "--quiet", "--package", "cutensor-benches", "--bench", "benchmarks", "--"])
        .args(["blocks", "--openblas", openblas.trim()])
        .args(arguments))
}

/// Compares the costs of the command's orders and slices with cotengra's.
pub fn orders(arguments: &[OsString]) -> Result<()> {
    command("orders", &ORDERS_REQUIREMENTS, arguments)
}

/// Times the command on MPI ranks beside cotengra's, and predicts its efficiency on many.
pub fn ranks(arguments: &[OsString]) -> Result<()> {
    command("ranks", &[ORDERS_REQUIREMENTS, [MPICH, "mpi4py==4.1.2"]].concat(), arguments)
}

/// Builds the command, and hands it to the comparison of this name.
fn command(name: &str, requirements: &[&str], arguments: &[OsString]) -> Result<()> {
    let python = environment(requirements)?;
    let target = workspace::target()?;
    run(cargo().args(["build", "--release", "--package", "cutensor-cli"]))?;
    run(Command::new(python)
        .env("PYTHONPATH", workspace::root().join("benches"))
        .args(["-m", &format!("compare.{name}"), "--command"])
        .arg(target.join(format!("release/cutensor{EXE_SUFFIX}")))
        .arg("--out")
        .arg(target.join("compare"))
        .args(arguments))
}

/// Checks the command's element-wise functions, and numexpr's test expressions, against NumPy.
pub fn results(arguments: &[OsString]) -> Result<()> {
    run(cargo().args(["build", "--package", "cutensor-cli"]))?;
    run(Command::new(environment(&[])?)
        .env("PYTHONPATH", workspace::root().join("benches"))
        .args(["-m", "compare.results", "--command"])
        .arg(workspace::target()?.join(format!("debug/cutensor{EXE_SUFFIX}")))
        .args(arguments))
}

/// Runs ruff and mypy on the comparison's source and the Python package.
pub fn lint() -> Result<()> {
    let python = environment(&[LLAMA_REQUIREMENTS, ["mypy==2.5.0", "ruff==0.17.8"]].concat())?;
    let checks: [&[&str]; 3] =
        [&["ruff", "format", "--check"], &["ruff", "check"], &["mypy", "compare", "pytorch"]];
    checks.into_iter().try_for_each(|check| {
        run(Command::new(&python)
            .current_dir(workspace::root().join("benches"))
            .arg("-m")
            .args(check))
    })?;
    crate::python::lint(&python)
}

/// The interpreter of a virtual environment that has the peers and `more`.
pub fn environment(more: &[&str]) -> Result<PathBuf> {
    let peers = [&["--requirement", "benches/compare/requirements.txt"], more].concat();
    Ok(workspace::environment("peers", &peers)?.join("bin/python"))
}
