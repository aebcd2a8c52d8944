//! How ranks reach one another.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use cutensor::Result;

/// Messages of bytes between the ranks of a [`Group`](crate::Group). Implement it to lend a transport of
/// your own. Collective operations, and agreement on failures, are built on it.
///
/// Messages from one rank to another arrive whole and in order. Sums travel in pieces of at most 16 MiB.
/// If a rank's process dies, the transport has to fail or end the others, as MPI's launchers do.
pub trait Communicator {
    /// This rank's number, below [`size`](Self::size).
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// Starts to send `message` to another rank, and returns without waiting for that rank. A message to
    /// a rank that has dropped its communicator is discarded.
    ///
    /// # Errors
    /// If the transport fails.
    fn send(&mut self, to: usize, message: Vec<u8>) -> Result<()>;

    /// The next message from any rank, with its sender, or none if `wait` passes first.
    ///
    /// # Errors
    /// If the transport fails.
    fn receive(&mut self, wait: Duration) -> Result<Option<(usize, Vec<u8>)>>;

    /// Returns once the messages sent so far will arrive with no further call on this rank. Their
    /// receivers are waiting for them. The default suits a transport that makes progress by itself.
    ///
    /// # Errors
    /// If the transport fails.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

type Envelope = (usize, Vec<u8>);

/// A rank among the threads of one process.
pub(crate) struct Channels {
    rank: usize,
    outboxes: Arc<[Sender<Envelope>]>,
    inbox: Receiver<Envelope>,
}

impl Channels {
    pub(crate) fn connect(size: usize) -> Vec<Self> {
        let (outboxes, inboxes): (Vec<_>, Vec<_>) = (0..size).map(|_| mpsc::channel()).unzip();
        let outboxes: Arc<[_]> = outboxes.into();
        let rank = |(rank, inbox)| Self { rank, outboxes: outboxes.clone(), inbox };
        inboxes.into_iter().enumerate().map(rank).collect()
    }
}

impl Communicator for Channels {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.outboxes.len()
    }

    fn send(&mut self, to: usize, message: Vec<u8>) -> Result<()> {
        // It fails only if the receiver has left, which that has announced.
        let _ = self.outboxes[to].send((self.rank, message));
        Ok(())
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Envelope>> {
        Ok(self.inbox.recv_timeout(wait).ok())
    }
}
