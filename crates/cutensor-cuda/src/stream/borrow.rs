//! Borrowed device memory, with its type erased.

use std::sync::Arc;

use cudarc::driver::{
    CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop,
};
use cutensor_core::{Error, ErrorKind, Result};

use super::{Allocation, Stream};

/// Device memory borrowed for reading.
#[derive(Debug)]
pub struct Reading<'a>(Shared<'a>);

#[derive(Debug)]
enum Shared<'a> {
    Cudarc(CudaView<'a, u8>),
    Owned(&'a Allocation),
    Raw { context: usize, address: usize },
}

/// Device memory borrowed for writing.
#[derive(Debug)]
pub struct Writing<'a>(Exclusive<'a>);

#[derive(Debug)]
enum Exclusive<'a> {
    Cudarc(CudaViewMut<'a, u8>),
    Untracked(Reading<'a>),
}

impl<'a> Reading<'a> {
    /// The bytes of a cudarc view.
    pub fn cudarc<T>(view: &CudaView<'a, T>) -> Result<Self> {
        // SAFETY: any memory is valid as bytes.
        let bytes = byte_length(view).and_then(|length| unsafe { view.transmute(length) });
        bytes.map(|bytes| Self(Shared::Cudarc(bytes))).ok_or_else(impossible_length)
    }

    /// Memory of our own.
    pub fn owned(allocation: &'a Allocation) -> Self {
        Self(Shared::Owned(allocation))
    }

    /// Memory of `stream`'s context that the caller orders. Holding it is harmless; whoever runs work
    /// on it vouches for the address.
    pub fn raw(stream: &Stream, address: usize) -> Self {
        Self(Shared::Raw { context: context_id(&stream.cuda), address })
    }

    /// Whether the memory belongs to the CUDA context of `stream`.
    pub fn is_reachable_from(&self, stream: &Stream) -> bool {
        let own = match &self.0 {
            Shared::Cudarc(view) => context_id(view.stream()),
            Shared::Owned(allocation) => context_id(allocation.home()),
            Shared::Raw { context, .. } => *context,
        };
        own == context_id(&stream.cuda)
    }

    pub(super) fn home(&self) -> Option<&Arc<CudaStream>> {
        match &self.0 {
            Shared::Cudarc(view) => Some(view.stream()),
            Shared::Owned(allocation) => Some(allocation.home()),
            Shared::Raw { .. } => None,
        }
    }

    /// Whether cudarc keeps events for the memory.
    pub(super) fn is_tracked(&self) -> bool {
        matches!(&self.0, Shared::Cudarc(view)
            if view.stream().context().is_managing_stream_synchronization())
    }

    /// The address, once `stream` waits for the writes that cudarc has tracked.
    pub(super) fn address_on(&self, stream: &CudaStream) -> usize {
        match &self.0 {
            Shared::Cudarc(view) => {
                let (address, recorder) = view.device_ptr(stream);
                // It only holds references. `record_use` does its job, after the launch.
                std::mem::forget(recorder);
                address as usize
            }
            Shared::Owned(allocation) => allocation.address(),
            Shared::Raw { address, .. } => *address,
        }
    }

    /// Tells cudarc's tracking of a read that has been joined to the home stream. Its one read event
    /// goes there, where it follows every reader and not only the last.
    pub fn record_use(&self) {
        if let Shared::Cudarc(view) = &self.0
            && self.is_tracked()
        {
            let home = view.stream();
            let (_, recorder) = view.device_ptr(home);
            // Dropping the recorder replaces the event, which may stand for a read on a third stream.
            if let SyncOnDrop::Record(Some((earlier_read, _))) = &recorder {
                home.context().record_err(home.wait(earlier_read));
            }
        }
    }
}

impl Clone for Reading<'_> {
    fn clone(&self) -> Self {
        Self(match self.0 {
            Shared::Cudarc(ref view) => Shared::Cudarc(view.slice(..)),
            Shared::Owned(allocation) => Shared::Owned(allocation),
            Shared::Raw { context, address } => Shared::Raw { context, address },
        })
    }
}

impl<'a> Writing<'a> {
    /// The bytes of a cudarc view.
    pub fn cudarc<T>(mut view: CudaViewMut<'a, T>) -> Result<Self> {
        // SAFETY: any memory is valid as bytes, and back ends store only valid values of a type.
        let bytes =
            byte_length(&view).and_then(|length| unsafe { view.transmute_mut::<u8>(length) });
        // SAFETY: the new view refers to what `view` refers to, not to `view`, which is consumed. So
        // it alone holds the borrow for `'a`.
        let extend = |bytes| unsafe {
            std::mem::transmute::<CudaViewMut<'_, u8>, CudaViewMut<'a, u8>>(bytes)
        };
        bytes.map(|bytes| Self(Exclusive::Cudarc(extend(bytes)))).ok_or_else(impossible_length)
    }

    /// Memory of our own.
    pub fn owned(allocation: &'a mut Allocation) -> Self {
        Self(Exclusive::Untracked(Reading::owned(allocation)))
    }

    /// As [`Reading::raw`].
    pub fn raw(stream: &Stream, address: usize) -> Self {
        Self(Exclusive::Untracked(Reading::raw(stream, address)))
    }

    /// The same memory, for reading.
    pub fn as_reading(&self) -> Reading<'_> {
        match &self.0 {
            Exclusive::Cudarc(view) => Reading(Shared::Cudarc(view.as_view())),
            Exclusive::Untracked(reading) => reading.clone(),
        }
    }

    /// The same memory, for a shorter time.
    pub fn reborrow(&mut self) -> Writing<'_> {
        Writing(match &mut self.0 {
            Exclusive::Cudarc(view) => Exclusive::Cudarc(view.slice_mut(..)),
            Exclusive::Untracked(reading) => Exclusive::Untracked(reading.clone()),
        })
    }

    /// The address, once `stream` waits for the reads and writes that cudarc has tracked.
    pub(super) fn address_on(&mut self, stream: &CudaStream) -> usize {
        match &mut self.0 {
            Exclusive::Cudarc(view) => {
                let (address, recorder) = view.device_ptr_mut(stream);
                // As in `Reading::address_on`.
                std::mem::forget(recorder);
                address as usize
            }
            Exclusive::Untracked(reading) => reading.address_on(stream),
        }
    }

    /// Tells cudarc's tracking of a write that has been joined to the home stream.
    pub fn record_use(&mut self) {
        if let Exclusive::Cudarc(view) = &mut self.0 {
            let home = Arc::clone(view.stream());
            drop(view.device_ptr_mut(&home));
        }
    }
}

fn context_id(stream: &CudaStream) -> usize {
    stream.context().cu_ctx().addr()
}

/// cudarc multiplies a length by the element's size unchecked, so a slice can claim more elements
/// than were allocated.
fn byte_length<T>(view: &impl DeviceSlice<T>) -> Option<usize> {
    view.len().checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok())
}

fn impossible_length() -> Error {
    Error::new(ErrorKind::Invalid, "the device buffer claims more bytes than can be addressed")
}
