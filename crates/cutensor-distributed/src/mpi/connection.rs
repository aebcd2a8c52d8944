//! Messages on a duplicated MPI communicator.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use cutensor::{Error, ErrorKind, Result};

use super::abi::{Constants, Functions, Handle, Library, Status, read_text};
use super::{Mpi, Place};
use crate::{Communicator, invalid};

const TAG: c_int = 0;

/// MPI's own waits spin. After this long ours sleep, and leave the core to ranks that still work.
const SPIN_TIME: Duration = Duration::from_micros(500);
const SLEEP_TIME: Duration = Duration::from_micros(100);

/// How long a panicking rank waits for the others to notice, before it aborts the job.
const PANIC_GRACE: Duration = Duration::from_secs(10);
const PANIC_STATUS: c_int = 101;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// MPI is to be started, and finalised.
    World,
    /// The caller's communicator.
    Lent(usize),
}

/// # Safety
/// For `World`, MPI has not been started and nothing else starts it. For `Lent`, the terms of
/// [`Mpi::from_raw`].
pub(super) unsafe fn open(library: &Library, origin: Origin) -> Result<Mpi> {
    // SAFETY: the caller vouches for the origin, and the handles are of the library's type.
    unsafe {
        match library.constants.has_pointer_handles {
            true => Connection::<*mut c_void>::open(library, origin),
            false => Connection::<c_int>::open(library, origin),
        }
    }
}

/// Calls a function of `$connection`, and turns its code into an error.
macro_rules! mpi {
    ($connection:expr, $name:ident($($argument:expr),*)) => {{
        let code = ($connection.functions.$name)($($argument),*);
        $connection.check(stringify!($name), code)
    }};
}

/// While it lives MPI is running, `comm` is live, and this thread may call it.
struct Connection<H: Handle> {
    functions: Functions<H>,
    constants: Constants,
    origin: Origin,
    comm: H,
    place: Place,
    /// The requests of sends, each with the buffer that MPI reads until it completes.
    sends: Vec<(H, Vec<u8>)>,
    /// What arrived during a flush.
    early: VecDeque<(usize, Vec<u8>)>,
    /// Until then there is nothing to wait for or free.
    is_open: bool,
}

impl<H: Handle> Connection<H> {
    unsafe fn open(library: &Library, origin: Origin) -> Result<Mpi> {
        let constants = library.constants;
        let parent = H::from_bits(match origin {
            Origin::World => constants.comm_world,
            Origin::Lent(handle) => handle,
        });
        let mut this = Self {
            functions: Functions::load(library)?,
            constants,
            origin,
            comm: parent,
            place: Place { rank: 0, size: 1 },
            sends: vec![],
            early: VecDeque::new(),
            is_open: false,
        };
        let (mut host, no_hints) = (parent, H::from_bits(constants.info_null));
        // SAFETY: the caller vouches for starting MPI or for `parent`. The other handles are the
        // library's constants or what it has just returned.
        let place = unsafe {
            if origin == Origin::World {
                let (null, level) = (ptr::null_mut(), constants.thread_funneled);
                mpi!(this, MPI_Init_thread(null, null.cast(), level, &mut 0))?;
            }
            mpi!(this, MPI_Comm_dup(parent, &mut this.comm))?;
            mpi!(this, MPI_Comm_set_errhandler(this.comm, H::from_bits(constants.errors_return)))?;
            let shared = constants.comm_type_shared;
            mpi!(this, MPI_Comm_split_type(this.comm, shared, 0, no_hints, &mut host))?;
            this.place = this.place_in(this.comm)?;
            let place = this.place_in(host)?;
            mpi!(this, MPI_Comm_free(&mut host))?;
            place
        };
        this.is_open = true;
        Ok(Mpi { connection: Box::new(this), place })
    }

    /// # Safety
    /// `comm` is live.
    unsafe fn place_in(&self, comm: H) -> Result<Place> {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: the caller vouches for `comm`.
        unsafe {
            mpi!(self, MPI_Comm_rank(comm, &mut rank))?;
            mpi!(self, MPI_Comm_size(comm, &mut size))?;
        }
        Ok(Place { rank: rank as usize, size: size as usize })
    }

    fn check(&self, name: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the library returned the code, and the buffer is long enough.
        let describe =
            |text, length| unsafe { (self.functions.MPI_Error_string)(code, text, length) };
        Err(Error::new(ErrorKind::Io, format!("{name} failed: {}", read_text(describe))))
    }

    /// # Safety
    /// `request` is active.
    unsafe fn is_complete(&self, mut request: H) -> Result<bool> {
        let mut flag = 0;
        // SAFETY: the caller vouches for the request.
        unsafe { mpi!(self, MPI_Test(&mut request, &mut flag, &mut Status::default())) }?;
        Ok(flag != 0)
    }

    /// Frees the buffers of sends that have been received.
    fn reap(&mut self) -> Result<()> {
        for index in (0..self.sends.len()).rev() {
            // SAFETY: a request leaves the list when it completes or fails.
            match unsafe { self.is_complete(self.sends[index].0) } {
                Ok(false) => {}
                Ok(true) => drop(self.sends.swap_remove(index)),
                Err(error) => {
                    // MPI may still read the buffer.
                    mem::forget(self.sends.swap_remove(index));
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn try_receive(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        let (mut flag, mut count, mut status) = (0, 0, Status::default());
        let (any, byte) = (self.constants.any_source, H::from_bits(self.constants.byte));
        // SAFETY: the communicator is ours alone, so the message that is probed is the one received, and
        // the buffer has its length.
        unsafe {
            mpi!(self, MPI_Iprobe(any, TAG, self.comm, &mut flag, &mut status))?;
            if flag == 0 {
                return self.reap().map(|()| None);
            }
            mpi!(self, MPI_Get_count(&status, byte, &mut count))?;
            let (from, mut message) =
                (status.0[self.constants.source_field], vec![0; count as usize]);
            let buffer = message.as_mut_ptr();
            mpi!(self, MPI_Recv(buffer, count, byte, from, TAG, self.comm, &mut status))?;
            Ok(Some((from as usize, message)))
        }
    }

    /// Takes in messages until `is_done`. False if `limit` passed first.
    fn wait_until(
        &mut self,
        limit: Duration,
        mut is_done: impl FnMut(&Self) -> Result<bool>,
    ) -> Result<bool> {
        let start = Instant::now();
        loop {
            let message = self.try_receive()?;
            let is_idle = message.is_none();
            self.early.extend(message);
            if is_done(self)? {
                return Ok(true);
            }
            match start.elapsed() {
                waited if waited >= limit => return Ok(false),
                // A large send may advance only while MPI is called.
                waited if is_idle && waited > SPIN_TIME && !self.is_sending_much() => {
                    thread::sleep(SLEEP_TIME);
                }
                _ => thread::yield_now(),
            }
        }
    }

    fn is_sending_much(&self) -> bool {
        const EAGER_BYTES: usize = 1 << 16;
        self.sends.iter().any(|(_, buffer)| buffer.len() > EAGER_BYTES)
    }

    /// Waits until no rank has a message on its way, which MPI needs before it is finalised. This is the
    /// non-blocking consensus of Hoefler, Siebert and Lumsdaine (PPoPP 2010).
    fn drain(&mut self, limit: Duration) -> Result<bool> {
        if !self.wait_until(limit, |this| Ok(this.sends.is_empty()))? {
            return Ok(false);
        }
        let mut barrier = H::from_bits(0);
        // SAFETY: the communicator is live.
        unsafe { mpi!(self, MPI_Ibarrier(self.comm, &mut barrier)) }?;
        // SAFETY: the request is active, and is not tested again once it is complete.
        self.wait_until(limit, |this| unsafe { this.is_complete(barrier) })
    }
}

impl<H: Handle> Communicator for Connection<H> {
    fn rank(&self) -> usize {
        self.place.rank
    }

    fn size(&self) -> usize {
        self.place.size
    }

    fn send(&mut self, to: usize, message: Vec<u8>) -> Result<()> {
        let (bytes, size) = (message.len(), self.place.size);
        let Some(count) = c_int::try_from(bytes).ok().filter(|_| to < size) else {
            return Err(invalid(format!("MPI cannot send {bytes} bytes to rank {to} of {size}")));
        };
        let (mut request, byte) = (H::from_bits(0), H::from_bits(self.constants.byte));
        let buffer = message.as_ptr();
        // SAFETY: the rank is in range, and the buffer is kept until the request completes.
        unsafe {
            mpi!(self, MPI_Issend(buffer, count, byte, to as c_int, TAG, self.comm, &mut request))
        }?;
        self.sends.push((request, message));
        Ok(())
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<(usize, Vec<u8>)>> {
        if self.early.is_empty() {
            self.wait_until(wait, |this| Ok(!this.early.is_empty()))?;
        }
        Ok(self.early.pop_front())
    }

    fn flush(&mut self) -> Result<()> {
        self.wait_until(Duration::MAX, |this| Ok(this.sends.is_empty())).map(drop)
    }
}

impl<H: Handle> Drop for Connection<H> {
    fn drop(&mut self) {
        if !self.is_open {
            return;
        }
        let limit = if thread::panicking() { PANIC_GRACE } else { Duration::MAX };
        let is_drained = self.drain(limit).unwrap_or(false);
        // Any that are left may still be read.
        mem::forget(mem::take(&mut self.sends));
        // SAFETY: the communicator is live, and nothing is called afterwards.
        unsafe {
            if !is_drained {
                // Otherwise the other ranks would wait for this one forever.
                (self.functions.MPI_Abort)(self.comm, PANIC_STATUS);
                return;
            }
            (self.functions.MPI_Comm_free)(&mut self.comm);
            if self.origin == Origin::World {
                (self.functions.MPI_Finalize)();
            }
        }
    }
}
