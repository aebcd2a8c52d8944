//! The objects that C holds. A handle is a serial number with its kind, and never an address, so any
//! value can be looked up, and no destroyed handle comes to name a newer object.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use crate::failure::{Failure, Result, fail};
use crate::interface::codes::meaning;
use crate::{CUTENSOR_TAPP_ERROR_HANDLE, CUTENSOR_TAPP_ERROR_OUT_OF_MEMORY, TAPP_error};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Library = 1,
    Executor,
    TensorInfo,
    Product,
    Status,
}

const KIND_NAMES: [(Kind, &str); 5] = [
    (Kind::Library, "TAPP_handle"),
    (Kind::Executor, "TAPP_executor"),
    (Kind::TensorInfo, "TAPP_tensor_info"),
    (Kind::Product, "TAPP_tensor_product"),
    (Kind::Status, "TAPP_status"),
];

/// The low bits of a handle, which hold its kind.
const KIND_BITS: u32 = 3;

/// Serial numbers start here, so that no small integer is a handle. The numbers just below it stand
/// for creations that failed: each is this less the error code.
const FIRST_SERIAL: isize = 1 << 24;

static NEXT_SERIAL: AtomicIsize = AtomicIsize::new(FIRST_SERIAL + 1);

/// Every execution's status. Programs written for the reference never destroy one, so it owns nothing.
pub(crate) const STATUS: isize = Kind::Status.handle(FIRST_SERIAL);

/// A `TAPP_handle` has no state: plans and memory belong to executors.
pub(crate) static LIBRARIES: Table<()> = Table::new(Kind::Library);

impl Kind {
    const fn handle(self, serial: isize) -> isize {
        serial << KIND_BITS | self as isize
    }

    /// The code with which the creation of `handle` failed, if it did, and what that means.
    fn failed_creation(self, handle: isize) -> Option<(TAPP_error, &'static str)> {
        let serial = handle >> KIND_BITS;
        let code = TAPP_error::try_from(FIRST_SERIAL - serial).ok()?;
        Some((code, meaning(code)?)).filter(|_| code != 0 && self.handle(serial) == handle)
    }

    /// Why `handle` names no object of this kind.
    fn refuse<T>(self, name: &str, handle: isize) -> Result<T> {
        if let Some((code, meaning)) = self.failed_creation(handle) {
            fail!(code, "{name} could not be created: {meaning}");
        }
        let serial = handle >> KIND_BITS;
        let was_issued = (FIRST_SERIAL..NEXT_SERIAL.load(Ordering::Relaxed)).contains(&serial);
        let found = KIND_NAMES.iter().find(|(kind, _)| was_issued && kind.handle(serial) == handle);
        let problem = match found {
            Some(&(kind, _)) if kind == self => "has been destroyed".to_owned(),
            Some((_, other)) => format!("is a {other}"),
            None if handle == 0 => "is null".to_owned(),
            None => format!("is {handle:#x}, which was never created"),
        };
        let (_, expected) = KIND_NAMES[self as usize - 1];
        fail!(CUTENSOR_TAPP_ERROR_HANDLE, "{name} must be a live {expected}, but {problem}")
    }
}

pub(crate) fn check_status(status: isize) -> Result<()> {
    if status == STATUS { Ok(()) } else { Kind::Status.refuse("status", status) }
}

/// The live objects of one kind. A call holds its own reference, so another thread may destroy an
/// object that is in use.
pub(crate) struct Table<T> {
    kind: Kind,
    objects: RwLock<BTreeMap<isize, Arc<T>>>,
}

impl<T> Table<T> {
    pub(crate) const fn new(kind: Kind) -> Self {
        Self { kind, objects: RwLock::new(BTreeMap::new()) }
    }

    pub(crate) fn insert(&self, object: T) -> Result<isize> {
        let next = |serial: isize| (serial < isize::MAX >> KIND_BITS).then_some(serial + 1);
        let Ok(serial) = NEXT_SERIAL.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next)
        else {
            fail!(CUTENSOR_TAPP_ERROR_OUT_OF_MEMORY, "every value of a handle has been used");
        };
        let handle = self.kind.handle(serial);
        self.objects.write().unwrap_or_else(PoisonError::into_inner).insert(handle, object.into());
        Ok(handle)
    }

    /// A handle that owns nothing and gives the failure's code wherever it is used. The reference
    /// checks a product only at execution, so its callers look for the code there.
    pub(crate) fn placeholder(&self, failure: &Failure) -> isize {
        self.kind.handle(FIRST_SERIAL - failure.code as isize)
    }

    /// `name` is the argument that `handle` came in.
    pub(crate) fn get(&self, name: &str, handle: isize) -> Result<Arc<T>> {
        let found =
            self.objects.read().unwrap_or_else(PoisonError::into_inner).get(&handle).cloned();
        found.map_or_else(|| self.kind.refuse(name, handle), Ok)
    }

    pub(crate) fn remove(&self, name: &str, handle: isize) -> Result<()> {
        // Dropped after the lock is released, since an executor may wait for its GPU.
        let removed = self.objects.write().unwrap_or_else(PoisonError::into_inner).remove(&handle);
        match removed.is_some() || self.kind.failed_creation(handle).is_some() {
            true => Ok(()),
            false => self.kind.refuse(name, handle),
        }
    }
}
