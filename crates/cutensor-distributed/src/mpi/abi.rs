//! The three binary interfaces of MPI: their handles, constants and functions.

use std::ffi::{CStr, c_char, c_int, c_void};

use cutensor::{Error, ErrorKind, Result};
use cutensor_sys::search::SharedLibrary;

/// At least `MPI_MAX_LIBRARY_VERSION_STRING` and `MPI_MAX_ERROR_STRING` in each.
const TEXT_BYTES: usize = 8192;

/// A communicator, data type, request or the like: an `int` in MPICH, and a pointer elsewhere.
pub(super) trait Handle: Copy + 'static {
    fn from_bits(bits: usize) -> Self;
}

impl Handle for c_int {
    fn from_bits(bits: usize) -> Self {
        bits as Self
    }
}

impl Handle for *mut c_void {
    fn from_bits(bits: usize) -> Self {
        std::ptr::with_exposed_provenance_mut(bits)
    }
}

/// Larger than `MPI_Status` in each, and aligned for it.
#[derive(Default)]
#[repr(C, align(8))]
pub(super) struct Status(pub(super) [c_int; 16]);

#[derive(Clone, Copy)]
pub(super) struct Constants {
    pub(super) has_pointer_handles: bool,
    pub(super) comm_world: usize,
    pub(super) byte: usize,
    pub(super) info_null: usize,
    pub(super) errors_return: usize,
    pub(super) any_source: c_int,
    pub(super) comm_type_shared: c_int,
    pub(super) thread_funneled: c_int,
    /// Which `int` of a status is `MPI_SOURCE`.
    pub(super) source_field: usize,
}

/// MPI 5.0, chapter 20.
const STANDARD: Constants = Constants {
    has_pointer_handles: true,
    comm_world: 0x101,
    byte: 0x247,
    info_null: 0x130,
    errors_return: 0x143,
    any_source: -1,
    comm_type_shared: 221,
    thread_funneled: 1024,
    source_field: 0,
};

const MPICH: Constants = Constants {
    has_pointer_handles: false,
    comm_world: 0x4400_0000,
    byte: 0x4c00_010d,
    info_null: 0x1c00_0000,
    errors_return: 0x5400_0001,
    any_source: -2,
    comm_type_shared: 1,
    thread_funneled: 1,
    source_field: 2,
};

/// An MPI library whose interface has been recognised.
pub(super) struct Library {
    shared: SharedLibrary,
    pub(super) constants: Constants,
}

impl Library {
    pub(super) fn new(shared: SharedLibrary) -> Result<Self> {
        let mut library = Self { shared, constants: MPICH };
        if library.has_standard_abi() {
            library.constants = STANDARD;
        } else if let Ok(comm_world) = library.address("ompi_mpi_comm_world") {
            library.constants = Constants {
                comm_world,
                byte: library.address("ompi_mpi_byte")?,
                info_null: library.address("ompi_mpi_info_null")?,
                errors_return: library.address("ompi_mpi_errors_return")?,
                comm_type_shared: 0,
                thread_funneled: 1,
                ..STANDARD
            };
        }
        Ok(library)
    }

    /// MPICH's own interface has the function too, and answers -1.
    fn has_standard_abi(&self) -> bool {
        type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: this is its type in the standard, which lets it be called at any time.
        unsafe {
            self.symbol::<GetVersion>("MPI_Abi_get_version").map(|it| it(&mut major, &mut minor))
        }
        .is_ok_and(|code| code == 0 && major > 0)
    }

    pub(super) fn location(&self) -> String {
        self.shared.location().to_string()
    }

    /// True after it has been finalised too.
    pub(super) fn is_initialised(&self) -> Result<bool> {
        let mut flag = 0;
        // SAFETY: this is its type in the standard, which lets any thread call it at any time.
        unsafe {
            self.symbol::<unsafe extern "C" fn(*mut c_int) -> c_int>("MPI_Initialized")?(&mut flag)
        };
        Ok(flag != 0)
    }

    pub(super) fn version(&self) -> Result<String> {
        type GetVersion = unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int;
        // SAFETY: this is its type in the standard.
        let get = unsafe { self.symbol::<GetVersion>("MPI_Get_library_version") }?;
        // SAFETY: it may be called at any time, and the buffer is long enough.
        let text = read_text(|buffer, length| unsafe { get(buffer, length) });
        // The rest describes the build.
        let name = text.split([',', '\n']).next().unwrap_or_default();
        Ok(name.split_whitespace().filter(|&word| word != "Version:").collect::<Vec<_>>().join(" "))
    }

    /// Of an object. A C program that names one has its own copy, which the library then uses instead.
    fn address(&self, name: &str) -> Result<usize> {
        // SAFETY: every symbol has an address.
        let own = unsafe { self.symbol::<*mut c_void>(name) }?;
        #[cfg(target_os = "linux")]
        // SAFETY: the name ends with a NUL.
        let own =
            match unsafe { libc::dlsym(libc::RTLD_DEFAULT, format!("{name}\0").as_ptr().cast()) } {
                copy if copy.is_null() => own,
                copy => copy,
            };
        Ok(own.expose_provenance())
    }

    /// # Safety
    /// `T` is the type of the symbol's address.
    unsafe fn symbol<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller vouches for the type, and a library is never unloaded.
        unsafe { self.shared.symbol(name) }.ok_or_else(|| {
            let message = format!("{} lacks {name}; MPI 3 or newer is needed", self.location());
            Error::new(ErrorKind::LibraryMissing, message)
        })
    }
}

/// What `fill` writes, given a buffer of [`TEXT_BYTES`] and a place for the length.
pub(super) fn read_text(fill: impl FnOnce(*mut c_char, *mut c_int) -> c_int) -> String {
    let mut buffer = vec![0u8; TEXT_BYTES + 1];
    fill(buffer.as_mut_ptr().cast(), &mut 0);
    CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned()
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Functions<H> {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        impl<H: Handle> Functions<H> {
            pub(super) fn load(library: &Library) -> Result<Self> {
                // SAFETY: these are the standard's types, and calling one is unsafe in its turn.
                unsafe { Ok(Self { $($name: library.symbol(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    MPI_Init_thread(*mut c_int, *mut c_void, c_int, *mut c_int);
    MPI_Finalize();
    MPI_Abort(H, c_int);
    MPI_Error_string(c_int, *mut c_char, *mut c_int);
    MPI_Comm_dup(H, *mut H);
    MPI_Comm_split_type(H, c_int, c_int, H, *mut H);
    MPI_Comm_free(*mut H);
    MPI_Comm_set_errhandler(H, H);
    MPI_Comm_rank(H, *mut c_int);
    MPI_Comm_size(H, *mut c_int);
    MPI_Issend(*const u8, c_int, H, c_int, c_int, H, *mut H);
    MPI_Iprobe(c_int, c_int, H, *mut c_int, *mut Status);
    MPI_Get_count(*const Status, H, *mut c_int);
    MPI_Recv(*mut u8, c_int, H, c_int, c_int, H, *mut Status);
    MPI_Ibarrier(H, *mut H);
    MPI_Test(*mut H, *mut c_int, *mut Status);
}
