//! MPI, loaded at run time.

#[allow(unsafe_code)]
mod abi;
#[allow(unsafe_code)]
mod connection;
mod launcher;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cutensor::{Error, ErrorKind, Result};

use crate::{Communicator, invalid};
use abi::Library;
use connection::Origin;

/// Whether [`Mpi::world`] has started MPI, or is about to.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// The processes of an MPI job, as a [`Communicator`].
///
/// It works with MPICH and its family, with Open MPI 3 or newer, and with any library of the MPI 5
/// standard ABI. Its messages travel on a duplicate of the communicator, so they meet no others. Dropping it
/// waits until every rank drops its own.
///
/// ```no_run
/// use cutensor_distributed::{Group, Mpi};
///
/// let mpi = Mpi::world()?;
/// let (local_rank, group) = (mpi.local_rank(), Group::new(mpi)?);
/// let device = group.together(|| cutensor::Device::cuda(local_rank))?;
/// # Ok::<(), cutensor::Error>(())
/// ```
pub struct Mpi {
    /// Not `Send`, since MPI is called only by the thread that started it.
    connection: Box<dyn Communicator>,
    place: Place,
}

/// A rank's place among those of its host.
#[derive(Clone, Copy)]
struct Place {
    rank: usize,
    size: usize,
}

/// The MPI library that [`Mpi::world`] would use.
#[derive(Clone, Debug)]
pub struct MpiLibrary {
    version: String,
    location: String,
}

impl Mpi {
    /// Finds and starts MPI, and joins all the processes that the launcher started. With no launcher the
    /// process is rank 0 of 1. MPI is finalised on drop, and cannot be started again.
    ///
    /// The library is `CUTENSOR_MPI_LIBRARY` if that is set. Otherwise it is looked for in
    /// `LD_LIBRARY_PATH`, in `lib` of the active virtual or conda environment, beside the `mpiexec` on
    /// `PATH`, and where the system's loader looks. One of the launcher's family is preferred.
    ///
    /// # Errors
    /// If there is no library, it has been started already, or it does not belong to the launcher.
    /// Print the error, and then call [`abort_launch`](Self::abort_launch).
    pub fn world() -> Result<Self> {
        let library = Library::new(launcher::load()?)?;
        if IS_TAKEN.swap(true, Ordering::SeqCst) || library.is_initialised()? {
            return Err(invalid("MPI has been started already; lend it with `Mpi::from_raw`"));
        }
        #[allow(unsafe_code)]
        // SAFETY: MPI has not been started, and only one call in a process comes this far.
        let mpi = unsafe { connection::open(&library, Origin::World) }?;
        launcher::check(mpi.size(), &library.location())?;
        Ok(mpi)
    }

    /// Borrows a communicator of the MPI that the process has started itself, such as one of the `mpi`
    /// crate or of mpi4py. `handle` is the `MPI_Comm` as an integer. Collective over that communicator.
    ///
    /// # Errors
    /// If the process has no MPI that has been started.
    ///
    /// # Safety
    /// `handle` is a live intracommunicator of that MPI, and the process has started no other. Until the
    /// result is dropped, MPI is not finalised, and its thread level allows calls from this thread whenever
    /// the result is used.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw(handle: usize) -> Result<Self> {
        for library in cutensor_sys::search::MPI.loaded() {
            let library = Library::new(library)?;
            if library.is_initialised()? {
                // SAFETY: the caller vouches for the handle and the thread.
                return unsafe { connection::open(&library, Origin::Lent(handle)) };
            }
        }
        Err(Error::new(ErrorKind::LibraryMissing, "this process has not started an MPI"))
    }

    /// Asks the launcher to end all ranks with this exit status, for a process that has to give up without
    /// starting MPI. MPICH's launcher would leave the others waiting for it forever. Without that launcher,
    /// or once MPI has been started, this does nothing.
    pub fn abort_launch(status: u8) {
        // Afterwards the launcher's socket is MPI's, which may have closed it.
        if !IS_TAKEN.load(Ordering::SeqCst) {
            launcher::abort(status);
        }
    }

    /// Finds the library without starting it.
    ///
    /// # Errors
    /// If there is none. The message says how to install one, and where it was looked for.
    pub fn library() -> Result<MpiLibrary> {
        let library = Library::new(launcher::load()?)?;
        Ok(MpiLibrary { version: library.version()?, location: library.location() })
    }

    /// This rank's number among those on its host.
    pub fn local_rank(&self) -> usize {
        self.place.rank
    }

    /// The number of ranks on this host.
    pub fn local_size(&self) -> usize {
        self.place.size
    }

    /// The GPU of this rank's local rank. If the host shows it fewer GPUs than it has ranks, as when a
    /// scheduler shows each rank only its own, they are dealt in turn.
    ///
    /// # Errors
    /// As [`Device::cuda`](cutensor::Device::cuda).
    #[cfg(feature = "cuda")]
    pub fn gpu(&self) -> Result<cutensor::Device> {
        cutensor::Device::cuda(self.place.rank % cutensor::Installation::count_gpus().max(1))
    }
}

impl Communicator for Mpi {
    fn rank(&self) -> usize {
        self.connection.rank()
    }

    fn size(&self) -> usize {
        self.connection.size()
    }

    fn send(&mut self, to: usize, message: Vec<u8>) -> Result<()> {
        self.connection.send(to, message)
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<(usize, Vec<u8>)>> {
        self.connection.receive(wait)
    }

    fn flush(&mut self) -> Result<()> {
        self.connection.flush()
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mpi(rank {} of {})", self.rank(), self.size())
    }
}

impl MpiLibrary {
    /// Its name and version, as it gives them.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Its file, and what led there.
    pub fn location(&self) -> &str {
        &self.location
    }
}
