//! MPICH's launcher, confined to this host.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The file is shared with the command's tests, whose package is one folder deeper.
fn workspace() -> &'static Path {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    folders.find(|folder| folder.join("xtask").is_dir()).expect("the tests are in the workspace")
}

/// Where `cargo xtask test` puts `bin` and `lib`.
pub fn prefix() -> PathBuf {
    let default = || workspace().join("target/mpich");
    std::env::var_os("CUTENSOR_TEST_MPICH").map_or_else(default, PathBuf::from)
}

/// The launcher, to which `-n` and the program are yet to be added. Its ranks find its library as that of a
/// virtual environment, and a job that hangs is ended.
pub fn mpiexec() -> Command {
    let mut command = Command::new(prefix().join("bin/mpiexec"));
    command.args(["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]);
    command.envs([("UCX_TLS", "self,sm"), ("FI_PROVIDER", "tcp"), ("FI_TCP_IFACE", "lo")]);
    command.env("VIRTUAL_ENV", prefix()).env("MPIEXEC_TIMEOUT", "300");
    command.env_remove("CUTENSOR_MPI_LIBRARY");
    command
}
