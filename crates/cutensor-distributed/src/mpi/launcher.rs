//! What a launcher's environment says about the library and the number of ranks.

use std::env;

use cutensor::{Error, ErrorKind, Result};
use cutensor_sys::search::{Component, MPI, MPICH, OPEN_MPI, SharedLibrary};

/// The variable in which each launcher gives the number of ranks, and its family. Slurm's is last, since
/// the others may run within it.
static LAUNCHERS: [(&str, &Component); 3] =
    [("OMPI_COMM_WORLD_SIZE", &OPEN_MPI), ("PMI_SIZE", &MPICH), ("SLURM_STEP_NUM_TASKS", &MPI)];

fn launcher() -> Option<(&'static str, usize, &'static Component)> {
    let ranks = |variable| env::var(variable).ok()?.parse().ok();
    LAUNCHERS.iter().find_map(|&(variable, family)| Some((variable, ranks(variable)?, family)))
}

pub(super) fn load() -> Result<SharedLibrary> {
    let preferred = launcher().and_then(|(.., family)| family.load().ok());
    let library = preferred.map_or_else(|| MPI.load(), Ok);
    library.map_err(|error| Error::new(ErrorKind::LibraryMissing, error))
}

/// A library that does not understand its launcher makes each process a job of its own.
pub(super) fn check(size: usize, location: &str) -> Result<()> {
    match launcher() {
        Some((variable, ranks @ 2.., _)) if size == 1 => Err(Error::new(
            ErrorKind::LibraryMissing,
            format!(
                "the launcher does not match the MPI library: {variable} is {ranks}, but {location} \
                 makes this process rank 0 of 1. Use that library's own mpiexec, or set \
                 CUTENSOR_MPI_LIBRARY to the launcher's library; with srun, choose --mpi"
            ),
        )),
        _ => Ok(()),
    }
}

/// The abort command of the PMI-1 wire protocol, on the socket that MPICH's launcher gives each process.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(super) fn abort(status: u8) {
    let socket = env::var("PMI_FD").ok().and_then(|socket| socket.parse().ok());
    if let (Some(socket), Some(("PMI_SIZE", 2.., _))) = (socket, launcher()) {
        let command = format!("cmd=abort exitcode={status}\n");
        // SAFETY: the buffer has that length. For a number that is no socket, the call fails.
        unsafe { libc::send(socket, command.as_ptr().cast(), command.len(), libc::MSG_NOSIGNAL) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn abort(_status: u8) {}
