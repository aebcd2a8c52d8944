//! The ranks that share a job.

use std::cell::RefCell;
use std::{fmt, thread};

use cutensor::{Device, Error, ErrorKind, Result};

use crate::communicator::Channels;
use crate::protocol::{Call, Endpoint, panicked};
use crate::{Communicator, invalid};

/// One rank's membership of a set of ranks.
///
/// Its methods, and those of its [`Job`](crate::Job)s that say so, are collective: every rank calls them,
/// in the same order. A collective call succeeds on all ranks or fails on all, with one error that names
/// the rank at fault. That includes a panic, and ranks that make different calls. After an error the group
/// can be used again, unless a rank has dropped it.
pub struct Group {
    endpoint: RefCell<Endpoint>,
    rank: usize,
    size: usize,
}

impl Group {
    /// The ranks that `communicator` connects.
    ///
    /// # Errors
    /// If its rank is not below its size.
    pub fn new(communicator: impl Communicator + 'static) -> Result<Self> {
        match (communicator.rank(), communicator.size()) {
            (rank, size) if rank < size => Ok(Self::connected(communicator)),
            (rank, size) => Err(invalid(format!("a communicator of {size} has no rank {rank}"))),
        }
    }

    fn connected(communicator: impl Communicator + 'static) -> Self {
        let (rank, size) = (communicator.rank(), communicator.size());
        Self { endpoint: RefCell::new(Endpoint::new(Box::new(communicator))), rank, size }
    }

    /// A group of one, for streaming and checkpoints on a single device.
    pub fn alone() -> Self {
        Self::connected(Channels::connect(1).remove(0))
    }

    /// Runs `work` once for each of `devices`, each as a rank on a thread of its own, and gives the results
    /// in their order.
    ///
    /// ```
    /// use cutensor::Device;
    /// use cutensor_distributed::Group;
    ///
    /// let devices = [Device::cpu_serial(), Device::cpu_serial()];
    /// assert_eq!(Group::on_devices(&devices, |group, _device| Ok(group.rank()))?, [0, 1]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no device, or `work` fails or panics on any. The error is the lowest such rank's, but
    /// not one that only says that another rank has left.
    pub fn on_devices<T: Send>(
        devices: &[Device],
        work: impl Fn(&Self, &Device) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        if devices.is_empty() {
            return Err(invalid("a group needs at least one device"));
        }
        let work = &work;
        let outcomes: Vec<Result<T>> = thread::scope(|scope| {
            let start = |(channels, device): (Channels, _)| {
                // If the thread cannot start, dropping this tells the ranks that did.
                let member = Member(Some(channels));
                thread::Builder::new().spawn_scoped(scope, move || work(&member.join(), device))
            };
            let ranks = Channels::connect(devices.len()).into_iter().zip(devices);
            let threads: Vec<_> = ranks.map(start).collect();
            let finish = |(rank, thread): (usize, std::io::Result<_>)| {
                let named =
                    |error: Error| Error::new(error.kind(), format!("rank {rank}: {error}"));
                let thread = thread.map_err(|it| named(Error::new(ErrorKind::OutOfMemory, it)))?;
                thread::ScopedJoinHandle::join(thread).map_err(|panic| named(panicked(&*panic)))?
            };
            threads.into_iter().enumerate().map(finish).collect()
        });
        let mut errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        match errors.find(|error| !error.to_string().ends_with(crate::protocol::DEPARTURE)) {
            Some(cause) => Err(cause.clone()),
            None => outcomes.into_iter().collect(),
        }
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Runs `work`, such as loading operands, and waits until every rank has. Collective.
    ///
    /// # Errors
    /// If `work` fails or panics on any rank. It cannot make a collective call itself.
    pub fn together<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.call("in `together`", |_| work())
    }

    pub(crate) fn call<T>(
        &self,
        name: &str,
        body: impl FnOnce(&mut Call<'_>) -> Result<T>,
    ) -> Result<T> {
        let nested = |_| invalid("a collective call cannot be made within `together`");
        self.endpoint.try_borrow_mut().map_err(nested)?.call(name, body)
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group(rank {} of {})", self.rank, self.size)
    }
}

/// A rank on its way to its thread, where a [`Group`] could not be sent.
struct Member(Option<Channels>);

impl Member {
    fn join(mut self) -> Group {
        Group::connected(self.0.take().expect("a member joins once"))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        drop(self.0.take().map(Group::connected));
    }
}
