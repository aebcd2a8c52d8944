//! Device memory that this crate owns.

use std::sync::Arc;

use cudarc::driver::{CudaStream, DriverError, result, sys};
use cutensor_core::{Error, ErrorKind, Result};

use super::{Reading, Stream, Writing};
use crate::error::DriverCall;
use crate::{Context, driver};

/// Device memory, aligned for any use and freed in the order of its home stream.
#[derive(Debug)]
pub struct Allocation {
    address: usize,
    bytes: usize,
    home: Arc<CudaStream>,
    context: Arc<Context>,
}

impl Allocation {
    /// `bytes` of zeros.
    pub fn zeroed(stream: &Stream, bytes: usize) -> Result<Self> {
        let allocation = Self::unwritten(stream, bytes)?;
        if bytes > 0 {
            // SAFETY: the range is the new allocation, used on its own stream.
            unsafe {
                result::memset_d8_async(
                    allocation.address as u64,
                    0,
                    bytes,
                    stream.cuda.cu_stream(),
                )
            }
            .named("cuMemsetD8Async")?;
        }
        Ok(allocation)
    }

    /// `bytes` of whatever the memory held before.
    pub fn unwritten(stream: &Stream, bytes: usize) -> Result<Self> {
        stream.refuse_capture()?;
        stream.context.unfreed().retry();
        let home = Arc::clone(&stream.cuda);
        let address = match (bytes, home.context().has_async_alloc()) {
            (0, _) => Ok(0),
            // SAFETY: the context is bound and the stream alive.
            (_, true) => unsafe { result::malloc_async(home.cu_stream(), bytes) },
            // SAFETY: the context is bound.
            (_, false) => unsafe { result::malloc_sync(bytes) },
        };
        let address = address.named("cuMemAlloc").map_err(|error| {
            Error::new(error.kind(), format!("cannot allocate {bytes} bytes on the GPU: {error}"))
        })?;
        Ok(Self { address: address as usize, bytes, home, context: Arc::clone(&stream.context) })
    }

    /// The size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn address(&self) -> usize {
        self.address
    }

    pub(super) fn home(&self) -> &Arc<CudaStream> {
        &self.home
    }

    /// Copies `source` in at `offset`. The host memory may be reused on return.
    pub fn upload(&mut self, stream: &Stream, offset: usize, source: &[u8]) -> Result<()> {
        // SAFETY: `copy` passes an address with `source.len()` bytes after it, and waits.
        self.copy(stream, offset, source.len(), |address| unsafe {
            result::memcpy_htod_async(address, source, stream.cuda.cu_stream())
        })
    }

    /// Fills `destination` from `offset`, after all earlier work on this memory.
    pub fn download(&self, stream: &Stream, offset: usize, destination: &mut [u8]) -> Result<()> {
        // SAFETY: `copy` passes an address with `destination.len()` bytes after it, and waits.
        self.copy(stream, offset, destination.len(), |address| unsafe {
            result::memcpy_dtoh_async(destination, address, stream.cuda.cu_stream())
        })
    }

    /// Enqueues a write of `word` at `offset`, a multiple of 4. It does not wait.
    pub fn set_word(&mut self, stream: &Stream, offset: usize, word: u32) -> Result<()> {
        self.check_range(offset, size_of::<u32>())?;
        let mut queue = stream.begin()?;
        let address = queue.write(&mut Writing::owned(self))? + offset;
        // SAFETY: the word is within the allocation, which the queue has ordered on its stream.
        unsafe { sys::cuMemsetD32Async(address as u64, word, 1, queue.ready()?) }
            .named("cuMemsetD32Async")?;
        queue.finish()
    }

    fn check_range(&self, offset: usize, bytes: usize) -> Result<()> {
        if offset.checked_add(bytes).is_none_or(|end| end > self.bytes) {
            let message =
                format!("{bytes} bytes at offset {offset} are not within {} bytes", self.bytes);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(())
    }

    fn copy(
        &self,
        stream: &Stream,
        offset: usize,
        bytes: usize,
        enqueue: impl FnOnce(u64) -> Result<(), DriverError>,
    ) -> Result<()> {
        self.check_range(offset, bytes)?;
        if bytes == 0 {
            return Ok(());
        }
        let mut queue = stream.begin()?;
        let address = queue.read(&Reading::owned(self))?;
        let enqueued = enqueue((address + offset) as u64).named("cuMemcpyAsync");
        let finished = queue.finish();
        // A slice may be page-locked memory, and then the copy outlasts its call, even a failed one.
        let waited = driver::wait_for(&stream.cuda).named("cuStreamSynchronize");
        enqueued.and(finished).and(waited)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: `unwritten` allocated it, and queues join every use to the home stream.
            unsafe { self.context.unfreed().release(self.address as u64, &self.home) };
        }
    }
}
