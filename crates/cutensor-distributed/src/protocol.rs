//! Collective calls that end the same way on every rank.
//!
//! No rank ever blocks on one peer: while it waits it reads all messages, so it learns of a failure. A
//! call ends as a two-phase commit does. Each rank tells the root that it is `Done`, with its error if it
//! has one, and the root answers all with one `Verdict`. At the first error the root sends `Abort`, which
//! ends the other ranks' work at their next wait or poll.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use cutensor::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Communicator, invalid};

const ROOT: usize = 0;

/// A wait is repeated until it ends, so its length hardly matters.
const WAIT: Duration = Duration::from_secs(1);

pub(crate) const DEPARTURE: &str = "it has left the group, by a panic or an early return";

const ERROR_KINDS: [ErrorKind; 8] = [
    ErrorKind::Device,
    ErrorKind::Invalid,
    ErrorKind::Unsupported,
    ErrorKind::LibraryMissing,
    ErrorKind::OutOfMemory,
    ErrorKind::Io,
    ErrorKind::Interrupted,
    ErrorKind::RankLost,
];

/// A message ends with its call's number and this, so that a payload need not be moved.
#[derive(Clone, Copy)]
enum Tag {
    Data,
    Done,
    Abort,
    Verdict,
    /// The sender has dropped its group, and will make no further call.
    Left,
}

const TAGS: [Tag; 5] = [Tag::Data, Tag::Done, Tag::Abort, Tag::Verdict, Tag::Left];
pub(crate) const TRAILER_BYTES: usize = 9;

/// An error on its way between ranks.
#[derive(Deserialize, Serialize)]
struct Failure {
    kind: usize,
    message: String,
}

impl Failure {
    fn of(rank: usize, error: &Error) -> Self {
        let kind = ERROR_KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
        Self { kind, message: format!("rank {rank}: {error}") }
    }

    fn departure(rank: usize) -> Self {
        Self::of(rank, &Error::new(ErrorKind::RankLost, DEPARTURE))
    }

    fn kind(&self) -> ErrorKind {
        *ERROR_KINDS.get(self.kind).unwrap_or(&ERROR_KINDS[0])
    }

    fn into_error(self) -> Error {
        Error::new(self.kind(), self.message)
    }
}

/// A rank's end of a group.
pub(crate) struct Endpoint {
    communicator: Box<dyn Communicator>,
    /// Numbers the calls, so that what a failed one left unread is discarded.
    calls: u64,
    departed: BTreeSet<usize>,
}

impl Endpoint {
    pub(crate) fn new(communicator: Box<dyn Communicator>) -> Self {
        Self { communicator, calls: 0, departed: BTreeSet::new() }
    }

    /// Runs `body` on every rank. It succeeds on all or on none. `name` says what the rank is doing.
    pub(crate) fn call<T>(
        &mut self,
        name: &str,
        body: impl FnOnce(&mut Call<'_>) -> Result<T>,
    ) -> Result<T> {
        self.calls += 1;
        let mut call = Call {
            rank: self.communicator.rank(),
            size: self.communicator.size(),
            endpoint: self,
            inbox: BTreeMap::new(),
            endings: BTreeMap::new(),
            is_aborted: false,
            has_yielded: false,
        };
        let run = AssertUnwindSafe(|| call.check_name(name).and_then(|()| body(&mut call)));
        let outcome = panic::catch_unwind(run).unwrap_or_else(|panic| Err(panicked(&*panic)));
        if call.size == 1 {
            return outcome;
        }
        let is_echo = |error: &Error| call.has_yielded && error.kind() == ErrorKind::Interrupted;
        let own = outcome.as_ref().err().filter(|error| !is_echo(error));
        let own = own.map(|error| Failure::of(call.rank, error));
        let verdict = if call.rank == ROOT { call.decide(own) } else { call.await_verdict(own) }?;
        verdict.map_or(outcome, |failure| Err(failure.into_error()))
    }

    fn post(&mut self, to: usize, tag: Tag, mut message: Vec<u8>) -> Result<()> {
        message.extend(self.calls.to_le_bytes());
        message.push(tag as u8);
        self.communicator.send(to, message)
    }

    fn post_to_others(&mut self, tag: Tag, message: &[u8]) -> Result<()> {
        (1..self.communicator.size()).try_for_each(|to| self.post(to, tag, message.into()))
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // If the transport has failed, there is no other way to tell.
        let _ = match self.communicator.rank() {
            ROOT => self.post_to_others(Tag::Left, &[]),
            _ => self.post(ROOT, Tag::Left, vec![]),
        };
    }
}

/// One rank's side of a collective call.
pub(crate) struct Call<'a> {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    endpoint: &'a mut Endpoint,
    inbox: BTreeMap<usize, VecDeque<Vec<u8>>>,
    /// On the root, how each rank ended. Elsewhere, the root's verdict.
    endings: BTreeMap<usize, Option<Failure>>,
    is_aborted: bool,
    /// Whether this rank has stopped because another failed.
    has_yielded: bool,
}

impl Call<'_> {
    pub(crate) fn send(&mut self, to: usize, message: Vec<u8>) -> Result<()> {
        self.endpoint.post(to, Tag::Data, message)
    }

    pub(crate) fn receive(&mut self, from: usize) -> Result<Vec<u8>> {
        loop {
            self.check()?;
            if let Some(message) = self.inbox.get_mut(&from).and_then(VecDeque::pop_front) {
                return Ok(message);
            }
            self.read(WAIT)?;
        }
    }

    /// Fails if another rank has. It does not wait.
    pub(crate) fn poll(&mut self) -> Result<()> {
        while self.size > 1 && self.read(Duration::ZERO)? {}
        self.check()
    }

    /// Gives the root every rank's `value`, in order, and every rank what the root makes of them.
    pub(crate) fn all_reduce<T, U>(
        &mut self,
        value: T,
        combine: impl FnOnce(Vec<T>) -> Result<U>,
    ) -> Result<U>
    where
        T: Serialize + DeserializeOwned,
        U: Serialize + DeserializeOwned,
    {
        let Some(values) = self.gather(value)? else { return decode(&self.receive(ROOT)?) };
        let result = combine(values)?;
        self.endpoint.post_to_others(Tag::Data, &encode(&result)?)?;
        Ok(result)
    }

    /// Gives every rank what `make` gives the root.
    pub(crate) fn broadcast<T: Serialize + DeserializeOwned>(
        &mut self,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.all_reduce((), |_| make())
    }

    fn gather<T: Serialize + DeserializeOwned>(&mut self, value: T) -> Result<Option<Vec<T>>> {
        if self.rank != ROOT {
            return self.send(ROOT, encode(&value)?).map(|()| None);
        }
        let others = (1..self.size).map(|from| decode(&self.receive(from)?));
        std::iter::once(Ok(value)).chain(others).collect::<Result<_>>().map(Some)
    }

    /// Ranks in different calls would wait for each other forever.
    fn check_name(&mut self, name: &str) -> Result<()> {
        let names = self.gather(name.to_owned())?.unwrap_or_default();
        match names.iter().position(|other| other != name) {
            Some(rank) => Err(invalid(format!(
                "ranks must make the same calls, but rank {rank} is {} while rank 0 is {name}",
                names[rank]
            ))),
            None => Ok(()),
        }
    }

    fn check(&mut self) -> Result<()> {
        self.has_yielded = self.is_aborted || !self.endpoint.departed.is_empty();
        if self.has_yielded { Err(interrupted("another rank has failed")) } else { Ok(()) }
    }

    /// Files one message. False if none came.
    fn read(&mut self, wait: Duration) -> Result<bool> {
        let Some((from, mut message)) = self.endpoint.communicator.receive(wait)? else {
            return Ok(false);
        };
        let &[call @ .., tag] = message.last_chunk::<TRAILER_BYTES>().ok_or_else(garbled)?;
        message.truncate(message.len() - TRAILER_BYTES);
        match TAGS.get(usize::from(tag)).ok_or_else(garbled)? {
            Tag::Left => _ = self.endpoint.departed.insert(from),
            _ if u64::from_le_bytes(call) != self.endpoint.calls => {}
            Tag::Data => self.inbox.entry(from).or_default().push_back(message),
            Tag::Abort => self.is_aborted = true,
            Tag::Done | Tag::Verdict => {
                let ending: Option<Failure> = decode(&message)?;
                self.is_aborted |= ending.is_some();
                self.endings.insert(from, ending);
            }
        }
        Ok(true)
    }

    /// The failure of the lowest rank that has one. An interruption hides no other kind.
    fn decide(&mut self, own: Option<Failure>) -> Result<Option<Failure>> {
        self.is_aborted |= own.is_some();
        self.endings.insert(ROOT, own);
        let mut has_sent_abort = false;
        for rank in 1..self.size {
            while !self.endings.contains_key(&rank) {
                if !has_sent_abort && self.check().is_err() {
                    self.endpoint.post_to_others(Tag::Abort, &[])?;
                    has_sent_abort = true;
                }
                if self.endpoint.departed.contains(&rank) {
                    self.endings.insert(rank, Some(Failure::departure(rank)));
                } else {
                    self.read(WAIT)?;
                }
            }
        }
        let failures = self.endings.values_mut().filter_map(Option::take);
        let verdict = failures.min_by_key(|it| it.kind() == ErrorKind::Interrupted);
        self.endpoint.post_to_others(Tag::Verdict, &encode(&verdict)?)?;
        self.endpoint.communicator.flush()?;
        Ok(verdict)
    }

    fn await_verdict(&mut self, own: Option<Failure>) -> Result<Option<Failure>> {
        self.endpoint.post(ROOT, Tag::Done, encode(&own)?)?;
        loop {
            if let Some(verdict) = self.endings.remove(&ROOT) {
                return Ok(verdict);
            }
            if self.endpoint.departed.contains(&ROOT) {
                return Ok(Some(Failure::departure(ROOT)));
            }
            self.read(WAIT)?;
        }
    }
}

pub(crate) fn panicked(panic: &(dyn std::any::Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(ErrorKind::RankLost, format!("panicked: {text}"))
}

pub(crate) fn interrupted(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Interrupted, message.into())
}

pub(crate) fn garbled() -> Error {
    Error::new(ErrorKind::Io, "a message from another rank is garbled, or of another release")
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::new(ErrorKind::Io, error))
}

fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<T> {
    serde_json::from_slice(message).map_err(|_| garbled())
}
