//! Runs a command with the CUDA simulator in place of NVIDIA's libraries.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs, iter};

use anyhow::{Context, Result, ensure};

use crate::{wheels, workspace};

/// Tells the simulator where the real NVRTC is, to which it forwards.
const NVRTC_VARIABLE: &str = "CUTENSOR_SIM_NVRTC";

/// Names the folder in which the simulator keeps what it has compiled.
const MEMO_VARIABLE: &str = "CUTENSOR_SIM_MEMO";

/// The names under which programs look for the libraries that the simulator replaces.
const LINKS: [&str; 7] = [
    "libcuda.so",
    "libcuda.so.1",
    "libnvrtc.so",
    "libnvrtc.so.13",
    "libcutensor.so.2",
    "libcublas.so.13",
    "libcublasLt.so.13",
];

/// These outrank the library path, so they would bring real libraries into a simulated run.
const OVERRIDES: [&str; 4] = [
    "CUTENSOR_LIBRARY",
    "CUTENSOR_CUBLASLT_LIBRARY",
    "CUTENSOR_CUBLAS_LIBRARY",
    "CUTENSOR_NVRTC_LIBRARY",
];

/// Fetches NVRTC and returns the variables with which the simulator can compile kernels.
pub fn compiler_variables() -> Result<[(&'static str, PathBuf); 2]> {
    let nvrtc = wheels::NVRTC.fetch()?.join("nvidia/cu13/lib/libnvrtc.so.13");
    let memo = workspace::target()?.join("simulator-memo");
    Ok([(NVRTC_VARIABLE, nvrtc), (MEMO_VARIABLE, memo)])
}

/// Makes `command` find the simulator in place of NVIDIA's libraries.
pub fn substitute(command: &mut Command) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the simulator runs on Linux only");
    let variables = compiler_variables()?;
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let inherited = env::split_paths(&inherited).filter(|folder| folder.is_absolute());
    let library_path = env::join_paths(iter::once(build_and_link()?).chain(inherited))?;
    command.env("LD_LIBRARY_PATH", library_path).envs(variables);
    for variable in OVERRIDES {
        command.env_remove(variable);
    }
    Ok(())
}

/// Runs `program` on the simulator and passes on its exit status.
pub fn run_command(program: &OsStr, arguments: &[OsString]) -> Result<ExitCode> {
    let mut command = Command::new(program);
    substitute(command.args(arguments))?;
    let status = command.status().with_context(|| format!("cannot start {}", program.display()))?;
    let code = status.code().with_context(|| format!("{} ended with {status}", program.display()));
    Ok(ExitCode::from(u8::try_from(code?)?))
}

/// Builds the simulator and returns a folder that holds it under each of [`LINKS`].
fn build_and_link() -> Result<PathBuf> {
    workspace::run(workspace::cargo().args([
        "build",
        "--quiet",
        "--package",
        "cutensor-simulator",
    ]))?;
    let folder = workspace::target()?.join("simulator");
    fs::create_dir_all(&folder)?;
    for link in LINKS.map(|name| folder.join(name)) {
        #[cfg(unix)]
        match std::os::unix::fs::symlink("../debug/libcutensor_simulator.so", &link) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error)?,
            _ => {}
        }
        ensure!(link.is_file(), "{} does not lead to the simulator", link.display());
    }
    Ok(folder)
}
