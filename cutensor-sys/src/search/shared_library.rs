//! An open shared library.

use std::error::Error;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::path::PathBuf;

use super::Location;

/// A loaded library. It stays loaded when this is dropped: NVIDIA's libraries register code with
/// the driver and with each other, so unloading one is never known to be safe.
#[derive(Debug)]
pub struct SharedLibrary {
    library: ManuallyDrop<libloading::Library>,
    location: Location,
}

impl SharedLibrary {
    /// Opens a file, which must export `probe`. A bare name is left to the dynamic loader.
    ///
    /// # Safety
    /// The library's initialisers must be safe to run.
    pub(super) unsafe fn open(location: &Location, probe: Option<&str>) -> Result<Self, String> {
        // SAFETY: the caller vouches for the initialisers.
        let library = unsafe { libloading::Library::new(location.path.as_os_str()) }
            .map_err(|error| error.source().map_or_else(|| error.to_string(), <_>::to_string))?;
        let mut opened = Self { library: ManuallyDrop::new(library), location: location.clone() };
        if let Some(probe) = probe {
            // SAFETY: every symbol has an address, and this one is not dereferenced.
            let address = unsafe { opened.symbol::<*const c_void>(probe) };
            let address = address.ok_or_else(|| format!("it does not export `{probe}`"))?;
            if location.path.is_relative() {
                opened.location.path = file_containing(address).unwrap_or(opened.location.path);
            }
        }
        Ok(opened)
    }

    /// The loaded libraries of these names, and what the program is linked to, if they export `probe`.
    #[cfg(target_os = "linux")]
    pub(super) fn loaded(files: &[&str], probe: Option<&str>) -> Vec<Self> {
        use libloading::os::unix::{Library, RTLD_LAZY};

        let open = |file| {
            // SAFETY: with this flag nothing is loaded, so no initialiser runs.
            unsafe { Library::open(Some(file), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
        };
        let describe = |library: Library| {
            let location = Location { path: PathBuf::new(), origin: super::Origin::System };
            let mut found = Self { library: ManuallyDrop::new(library.into()), location };
            found.location.path = found.provider_of(probe?)?;
            Some(found)
        };
        files
            .iter()
            .copied()
            .filter_map(open)
            .chain([Library::this()])
            .filter_map(describe)
            .collect()
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn loaded(_files: &[&str], _probe: Option<&str>) -> Vec<Self> {
        Vec::new()
    }

    /// Where the library was found.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The file that provides a symbol, among the library and those that it links to.
    pub(super) fn provider_of(&self, name: &str) -> Option<PathBuf> {
        // SAFETY: every symbol has an address, and this one is not dereferenced.
        file_containing(unsafe { self.symbol::<*const c_void>(name) }?)
    }

    /// The address of a symbol, if the library exports it. It is valid until the process ends.
    ///
    /// # Safety
    /// `T` must be the function's pointer type, or a pointer to the variable's type.
    pub unsafe fn symbol<T: Copy>(&self, name: &str) -> Option<T> {
        // SAFETY: the caller vouches for the type, and the library outlives any copy.
        unsafe { self.library.get::<T>(name) }.ok().map(|symbol| *symbol)
    }
}

/// The file from which the dynamic loader mapped an address.
#[cfg(target_os = "linux")]
fn file_containing(address: *const c_void) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;
    use std::ptr::NonNull;

    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` takes any address, and fills `info` when it returns nonzero. The name
    // lives as long as the library, which is never unloaded.
    let name = unsafe {
        if libc::dladdr(address, info.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(NonNull::new(info.assume_init().dli_fname.cast_mut())?.as_ptr())
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

#[cfg(not(target_os = "linux"))]
fn file_containing(_address: *const c_void) -> Option<PathBuf> {
    None
}
