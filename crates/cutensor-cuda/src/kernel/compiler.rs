//! NVRTC, called through the library that the search found.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr;

use cutensor_core::{Error, ErrorKind, Result};
use cutensor_sys::search::{NVRTC, SharedLibrary, driver_version};

use crate::loader;

type Program = *mut c_void;
type Strings = *const *const c_char;
type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
type GetNumbers = unsafe extern "C" fn(*mut c_int) -> c_int;
type Create = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;

const OUT_OF_MEMORY: c_int = 1;
/// What NVRTC answers for an architecture that it does not know.
const INVALID_OPTION: c_int = 5;
/// What NVRTC answers if it cannot load its builtins.
const BUILTIN_OPERATION_FAILURE: c_int = 7;
/// The first release with a cache of its own, which opens the driver.
const HAS_OWN_CACHE: (u32, u32) = (12, 9);

/// The installed NVRTC.
#[derive(Debug)]
pub struct Compiler {
    library: &'static SharedLibrary,
    version: (u32, u32),
}

/// The results of one compilation.
#[derive(Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The machine code.
    pub cubin: Vec<u8>,
    /// The PTX that it was assembled from.
    pub ptx: String,
    /// What the compiler printed.
    pub log: String,
}

impl Compiler {
    /// Finds and loads NVRTC, which needs no GPU.
    ///
    /// # Errors
    /// If it is not installed. The message has the command that installs it.
    pub fn load() -> Result<Self> {
        let mut compiler = Self { library: loader::nvrtc()?, version: (0, 0) };
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the type is the function's, and both pointers are to live integers.
        let status =
            unsafe { compiler.function::<Version>("nvrtcVersion")?(&mut major, &mut minor) };
        check(status, "nvrtcVersion", "")?;
        compiler.version = (major.unsigned_abs(), minor.unsigned_abs());
        Ok(compiler)
    }

    /// As [`load`](Self::load), unless the driver is too old to load what it compiles.
    pub(crate) fn runnable() -> Result<Self> {
        let compiler = Self::load()?;
        loader::check_driver_runs(&NVRTC, compiler.library.location(), compiler.version.0)?;
        Ok(compiler)
    }

    /// The major and minor version.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// The architecture to build for on a GPU of `architecture`: that itself if NVRTC knows it, or
    /// else the newest earlier one, whose PTX the driver compiles. A driver takes no PTX from a
    /// release newer than itself.
    pub(crate) fn nearest_architecture(&self, architecture: u32) -> Result<u32> {
        let takes_ptx = || driver_version().is_none_or(|driver| driver >= self.version);
        let nearest = self.architectures()?.filter(|&known| known <= architecture).max();
        nearest.filter(|&nearest| nearest == architecture || takes_ptx()).ok_or_else(|| {
            let ((major, minor), location) = (self.version, self.library.location());
            let message = format!(
                "NVRTC {major}.{minor} at {location} cannot build for sm_{architecture}: install a \
                 release that knows this GPU"
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    fn architectures(&self) -> Result<impl Iterator<Item = u32>> {
        let get = |name, numbers: &mut [c_int]| {
            // SAFETY: the type is the function's, and each call below has room for its answer.
            check(unsafe { self.function::<GetNumbers>(name)?(numbers.as_mut_ptr()) }, name, "")
        };
        let mut count = [0];
        get("nvrtcGetNumSupportedArchs", &mut count)?;
        let mut architectures = vec![0; count[0].unsigned_abs() as usize];
        get("nvrtcGetSupportedArchs", &mut architectures)?;
        Ok(architectures.into_iter().map(c_int::unsigned_abs))
    }

    /// What the driver loads to run `source` on a GPU of `architecture`: a cubin, or terminated PTX.
    pub(super) fn image(&self, source: &str, architecture: u32) -> Result<Vec<u8>> {
        let nearest = self.nearest_architecture(architecture)?;
        let Compiled { cubin, ptx, .. } = self.compile(source, nearest, &[])?;
        Ok(if nearest == architecture { cubin } else { c_string(&ptx)?.into_bytes_with_nul() })
    }

    /// Builds `source` for `sm_<architecture>`, with any further `options`.
    ///
    /// # Errors
    /// If NVRTC does not know the architecture or refuses the source. The message has its log.
    pub fn compile(&self, source: &str, architecture: u32, options: &[&str]) -> Result<Compiled> {
        let target = format!("-arch=sm_{architecture}");
        let no_cache = (self.version >= HAS_OWN_CACHE).then_some("--no-cache");
        let options = [target.as_str()].into_iter().chain(no_cache).chain(options.iter().copied());
        let options: Vec<CString> = options.map(c_string).collect::<Result<_>>()?;
        let pointers: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let source = c_string(source)?;

        // SAFETY: each type is its function's.
        let (create, compile, destroy) = unsafe {
            (
                self.function::<Create>("nvrtcCreateProgram")?,
                self.function::<Compile>("nvrtcCompileProgram")?,
                self.function::<Destroy>("nvrtcDestroyProgram")?,
            )
        };
        let (mut program, name, none) = (ptr::null_mut(), c"kernel.cu".as_ptr(), ptr::null());
        // SAFETY: the strings end in NUL, and there are no headers.
        let status = unsafe { create(&mut program, source.as_ptr(), name, 0, none, none) };
        check(status, "nvrtcCreateProgram", "")?;
        // SAFETY: the program is live, and `pointers` holds that many strings.
        let status = unsafe { compile(program, pointers.len() as c_int, pointers.as_ptr()) };
        // SAFETY: the program is live until it is destroyed below.
        let fetch = |part| unsafe { self.fetch(program, part) };
        let text =
            |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned();
        let compiled = fetch("ProgramLog").map(text).and_then(|log| {
            check(status, &format!("nvrtcCompileProgram for sm_{architecture}"), &log)?;
            Ok(Compiled { cubin: fetch("CUBIN")?, ptx: text(fetch("PTX")?), log })
        });
        // SAFETY: the program is live and is not used again.
        unsafe { destroy(&mut program) };
        compiled
    }

    /// Calls `nvrtcGet<part>Size` and `nvrtcGet<part>`.
    ///
    /// # Safety
    /// `program` is live, and the two functions have the types `GetSize` and `GetBytes`.
    unsafe fn fetch(&self, program: Program, part: &str) -> Result<Vec<u8>> {
        let (get_size, get_bytes) = (format!("nvrtcGet{part}Size"), format!("nvrtcGet{part}"));
        let mut size = 0;
        // SAFETY: the caller vouches for the program and the type.
        check(unsafe { self.function::<GetSize>(&get_size)?(program, &mut size) }, &get_size, "")?;
        let mut bytes = vec![0; size];
        // SAFETY: as above, and the buffer has the size that NVRTC asked for.
        let status = unsafe { self.function::<GetBytes>(&get_bytes)?(program, bytes.as_mut_ptr()) };
        check(status, &get_bytes, "").map(|()| bytes)
    }

    /// # Safety
    /// `T` is the type of the function.
    unsafe fn function<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller vouches for the type.
        unsafe { self.library.symbol(name) }.ok_or_else(|| {
            let message = format!("NVRTC at {} is too old to have {name}", self.library.location());
            Error::new(ErrorKind::LibraryMissing, message)
        })
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::new(ErrorKind::Invalid, error))
}

fn check(status: c_int, call: &str, log: &str) -> Result<()> {
    let kind = match status {
        0 => return Ok(()),
        OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        INVALID_OPTION => ErrorKind::Unsupported,
        BUILTIN_OPERATION_FAILURE => ErrorKind::LibraryMissing,
        _ => ErrorKind::Device,
    };
    Err(Error::new(
        kind,
        format!("{call} failed with status {status}\n{log}").trim_end().to_owned(),
    ))
}
