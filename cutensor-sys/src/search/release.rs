//! Which CUDA the driver runs, and which a library was built for.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::{DRIVER, SharedLibrary};

/// How a library tells the major version of CUDA that it was built for.
#[derive(Clone, Copy, Debug)]
pub(super) enum CudaQuery {
    /// A function of no arguments that returns the runtime's version, such as 13000.
    Runtime(&'static str),
    /// `nvrtcVersion`.
    Compiler,
}

impl CudaQuery {
    /// Whether the driver is known to be too old for `library`. A driver runs every release of its
    /// own major version and of earlier ones.
    ///
    /// # Safety
    /// `library` must be the component that this query belongs to.
    pub unsafe fn outruns_driver(self, library: &SharedLibrary) -> bool {
        // SAFETY: the caller's terms are this call's.
        let needed = unsafe { self.major(library) };
        needed.is_some_and(|needed| driver_version().is_some_and(|(major, _)| major < needed))
    }

    /// # Safety
    /// As for [`Self::outruns_driver`].
    unsafe fn major(self, library: &SharedLibrary) -> Option<u32> {
        type Runtime = unsafe extern "C" fn() -> usize;
        type Compiler = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: these are the signatures in NVIDIA's headers, and neither function needs a GPU.
        unsafe {
            match self {
                Self::Runtime(name) => (library.symbol::<Runtime>(name)?() / 1000).try_into().ok(),
                Self::Compiler => {
                    let status =
                        library.symbol::<Compiler>("nvrtcVersion")?(&mut major, &mut minor);
                    (status == 0).then_some(major.unsigned_abs())
                }
            }
        }
    }
}

/// The major and minor version of the newest CUDA that the driver runs, or `None` if there is no
/// driver. This loads the driver's library, but does not start it.
///
/// ```
/// match cutensor_sys::search::driver_version() {
///     Some((major, minor)) => println!("the driver runs CUDA {major}.{minor}"),
///     None => println!("there is no driver"),
/// }
/// ```
pub fn driver_version() -> Option<(u32, u32)> {
    type GetVersion = unsafe extern "C" fn(*mut c_int) -> c_int;
    static GET_VERSION: OnceLock<Option<GetVersion>> = OnceLock::new();
    // SAFETY: this is the signature in cuda.h.
    let look_up = || unsafe { DRIVER.load().ok()?.symbol("cuDriverGetVersion") };
    let mut version = 0;
    // SAFETY: the pointer is to a live integer, and the function works before `cuInit`.
    let status = unsafe { (*GET_VERSION.get_or_init(look_up))?(&mut version) };
    let version = version.unsigned_abs();
    (status == 0).then_some((version / 1000, version % 1000 / 10))
}
