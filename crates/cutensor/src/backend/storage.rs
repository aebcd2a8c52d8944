//! Owned memory on either back end.

#[cfg(feature = "cuda")]
use std::sync::Arc;

#[cfg(feature = "cpu")]
use cutensor_cpu::HostBuffer;
#[cfg(feature = "cuda")]
use cutensor_cuda::stream::{Allocation, Reading, Stream, Writing};

use super::{Backend, Memory, MemoryMut};
use crate::Result;

#[derive(Debug)]
pub(crate) enum Storage {
    #[cfg(feature = "cpu")]
    Host(HostBuffer),
    #[cfg(feature = "cuda")]
    Cuda(Allocation, Arc<Stream>),
}

impl Storage {
    pub(crate) fn zeroed(backend: &Backend, bytes: usize) -> Result<Self> {
        Ok(match *backend {
            #[cfg(feature = "cpu")]
            Backend::Cpu(_) => Self::Host(HostBuffer::zeroed(bytes)?),
            #[cfg(feature = "cuda")]
            Backend::Cuda(ref stream) => {
                Self::Cuda(Allocation::zeroed(stream, bytes)?, Arc::clone(stream))
            }
        })
    }

    /// Memory that is about to be overwritten, so need not be cleared where that costs a pass.
    pub(crate) fn for_overwriting(backend: &Backend, bytes: usize) -> Result<Self> {
        match *backend {
            #[cfg(feature = "cpu")]
            Backend::Cpu(_) => Self::zeroed(backend, bytes),
            #[cfg(feature = "cuda")]
            Backend::Cuda(ref stream) => {
                Ok(Self::Cuda(Allocation::unwritten(stream, bytes)?, Arc::clone(stream)))
            }
        }
    }

    pub(crate) fn memory(&self) -> Memory<'_> {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Host(ref buffer) => Memory::host(buffer.as_slice().as_ptr()),
            #[cfg(feature = "cuda")]
            Self::Cuda(ref allocation, _) => Memory::Cuda(Reading::owned(allocation)),
        }
    }

    pub(crate) fn memory_mut(&mut self) -> MemoryMut<'_> {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Host(ref mut buffer) => MemoryMut::host(buffer.as_mut_slice().as_mut_ptr()),
            #[cfg(feature = "cuda")]
            Self::Cuda(ref mut allocation, _) => MemoryMut::Cuda(Writing::owned(allocation)),
        }
    }

    /// The bytes, if they are in host memory.
    pub(crate) fn as_slice(&self) -> Option<&[u8]> {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Host(ref buffer) => Some(buffer.as_slice()),
            #[cfg(feature = "cuda")]
            Self::Cuda(..) => None,
        }
    }

    pub(crate) fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Host(ref mut buffer) => Some(buffer.as_mut_slice()),
            #[cfg(feature = "cuda")]
            Self::Cuda(..) => None,
        }
    }

    /// The range must be within the memory.
    pub(crate) fn write(&mut self, offset: usize, source: &[u8]) -> Result<()> {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Host(ref mut buffer) => {
                buffer.as_mut_slice()[offset..][..source.len()].copy_from_slice(source)
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(ref mut allocation, ref stream) => {
                allocation.upload(stream, offset, source)?
            }
        }
        Ok(())
    }

    /// The word must be within the memory, at a multiple of its size.
    pub(crate) fn set_word(&mut self, offset: usize, word: u32) -> Result<()> {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Host(_) => self.write(offset, &word.to_ne_bytes()),
            #[cfg(feature = "cuda")]
            Self::Cuda(ref mut allocation, ref stream) => allocation.set_word(stream, offset, word),
        }
    }

    /// The range must be within the memory.
    pub(crate) fn read(&self, offset: usize, destination: &mut [u8]) -> Result<()> {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Host(ref buffer) => {
                destination.copy_from_slice(&buffer.as_slice()[offset..][..destination.len()])
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(ref allocation, ref stream) => {
                allocation.download(stream, offset, destination)?
            }
        }
        Ok(())
    }
}
