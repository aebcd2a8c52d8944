//! Reading and writing through the caller's pointers, any of which may be null or misaligned.

use std::slice;

use crate::failure::{Result, fail, report};
use crate::handles::Table;
use crate::{CUTENSOR_TAPP_ERROR_INVALID, CUTENSOR_TAPP_ERROR_NULL_POINTER, TAPP_error};

/// `name` is the argument that `address` came in.
pub(crate) fn check_address(name: &str, address: usize, alignment: usize) -> Result<()> {
    if address == 0 {
        fail!(CUTENSOR_TAPP_ERROR_NULL_POINTER, "{name} is null");
    }
    if !address.is_multiple_of(alignment) {
        fail!(
            CUTENSOR_TAPP_ERROR_INVALID,
            "{name} is at address {address:#x}, which is not a multiple of {alignment}"
        );
    }
    Ok(())
}

/// # Safety
/// `pointer` is null, or holds `count` values that nothing changes during `'a`.
pub(crate) unsafe fn read<'a, T>(name: &str, pointer: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_address(name, pointer.addr(), align_of::<T>())?;
    // SAFETY: it is aligned and not null, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(pointer, count) })
}

/// # Safety
/// `pointer` is null, or has room for `values` apart from them.
pub(crate) unsafe fn write<T: Copy>(name: &str, pointer: *mut T, values: &[T]) -> Result<()> {
    if !values.is_empty() {
        check_address(name, pointer.addr(), align_of::<T>())?;
        // SAFETY: it is aligned and not null, and the caller vouches for the rest.
        unsafe { pointer.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
    }
    Ok(())
}

/// The body of a function that creates an object: it writes the handle, or else a
/// [placeholder](Table::placeholder).
///
/// # Safety
/// `place` is null, or has room for a handle.
pub(crate) unsafe fn create<T>(
    table: &Table<T>,
    name: &str,
    place: *mut isize,
    object: impl FnOnce() -> Result<T>,
) -> TAPP_error {
    report(|| {
        check_address(name, place.addr(), align_of::<isize>())?;
        let created = object().and_then(|object| table.insert(object));
        let handle = created.as_ref().map_or_else(|failure| table.placeholder(failure), |it| *it);
        // SAFETY: it is aligned and not null, and the caller vouches for the rest.
        unsafe { place.write(handle) };
        created.map(drop)
    })
}
