//! Memory next to pages that fault, so that reading beyond an operand fails a test.

/// A copy of some bytes that starts right after an inaccessible page, or ends right before one.
pub struct Fenced {
    mapping: *mut libc::c_void,
    len: usize,
    pub address: usize,
}

impl Fenced {
    pub fn new(bytes: &[u8], touches_end: bool) -> Self {
        // A multiple of every page size.
        const FENCE: usize = 64 << 10;
        let room = bytes.len().next_multiple_of(FENCE);
        let (len, flags) = (room + 2 * FENCE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and the copy lies in the part that is made writable.
        unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            let open = mapping.byte_add(FENCE);
            assert_eq!(libc::mprotect(open, room, libc::PROT_READ | libc::PROT_WRITE), 0);
            let start = open.cast::<u8>().add(if touches_end { room - bytes.len() } else { 0 });
            start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Self { mapping, len, address: start.expose_provenance() }
        }
    }
}

impl Drop for Fenced {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.mapping, self.len) };
    }
}
