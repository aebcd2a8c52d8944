//! Loading NVIDIA's own libraries, from the wheels that `cargo xtask fetch` installs.

use std::path::{Path, PathBuf};

/// The folder of a fetched set that holds `libcutensor`.
fn cutensor_folder(set: &str) -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    target.join("nvidia").join(set).join(if cfg!(windows) {
        "cutensor/bin"
    } else {
        "cutensor/lib"
    })
}

mod real_library {
    use cutensor_sys::cublaslt::{self, CublasLt, cublasStatus_t};
    use cutensor_sys::{Cutensor, Symbols, Version, cutensorStatus_t, search};

    fn load(set: &str) -> Cutensor {
        // SAFETY: the folder holds NVIDIA's wheel.
        let library = unsafe { Cutensor::load_from(super::cutensor_folder(set)) };
        let library = library.unwrap_or_else(|error| panic!("{error}"));
        let status = cutensorStatus_t::CUTENSOR_STATUS_NOT_SUPPORTED;
        assert_eq!(library.status_name(status), "CUTENSOR_STATUS_NOT_SUPPORTED");
        let single = library.CUTENSOR_COMPUTE_DESC_32F().unwrap();
        assert!(!single.is_null());
        assert_ne!(single, library.CUTENSOR_COMPUTE_DESC_64F().unwrap());
        library
    }

    #[test]
    #[ignore = "needs cuTENSOR: cargo xtask fetch cutensor"]
    fn release_2_9_has_every_symbol() {
        let library = load("cutensor");
        assert_eq!(library.version(), Version::new(2, 9, 0));
        assert_eq!(library.version().number(), cutensor_sys::CUTENSOR_VERSION as usize);
        assert_eq!(library.missing(), [""; 0]);
        assert_eq!(Symbols::NAMES.len(), 45 + 10, "45 functions and 10 compute descriptors");
    }

    #[test]
    #[ignore = "needs cuTENSOR: cargo xtask fetch cutensor cutensor-2.3"]
    fn release_2_3_lacks_only_what_came_later() {
        let library = load("cutensor-2.3");
        assert_eq!(library.version().to_string(), "2.3.1");
        let later = [
            "CUTENSOR_COMPUTE_DESC_64F_FIXEDPOINT_EMULATED",
            "CUTENSOR_COMPUTE_DESC_8XINT8",
            "CUTENSOR_COMPUTE_DESC_4X16F",
            "cutensorPlanPreferenceGetAttribute",
        ];
        assert_eq!(library.missing(), later);
    }

    #[test]
    #[ignore = "needs cuTENSOR: cargo xtask fetch cutensor"]
    fn the_search_finds_cutensor_and_cublas() {
        assert!(Cutensor::load().unwrap().location().path().is_file());
        assert!(search::CUBLAS.load().unwrap().location().path().is_file());
    }

    #[test]
    #[ignore = "needs cuBLASLt: cargo xtask fetch cutensor"]
    fn cublas_lt_has_every_symbol_and_is_the_copy_that_cutensor_links_to() {
        let library = CublasLt::load().unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(library.version(), Version::new(13, 1, 0));
        // Windows does not say which file a library's imports came from.
        if !cfg!(windows) {
            assert_eq!(library.location().origin(), search::Origin::LinkedBy("cuTENSOR"));
        }
        assert_eq!(library.missing(), [""; 0]);
        assert_eq!(cublaslt::Symbols::NAMES.len(), 16);
        let status = cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED;
        assert_eq!(library.status_name(status), "CUBLAS_STATUS_NOT_SUPPORTED");
    }
}

mod nvrtc {
    use std::ffi::{c_char, c_int, c_void};
    use std::ptr::{null, null_mut};

    type Program = *mut c_void;
    type Text = *const c_char;
    type Create =
        unsafe extern "C" fn(*mut Program, Text, Text, c_int, *const Text, *const Text) -> c_int;
    type Compile = unsafe extern "C" fn(Program, c_int, *const Text) -> c_int;

    #[test]
    #[ignore = "needs NVRTC: cargo xtask fetch nvrtc"]
    fn the_compiler_finds_its_builtins() {
        let library = cutensor_sys::search::NVRTC.load().unwrap();
        let source = c"__global__ void fill(float* x) { *x = 1; }";
        let mut program = null_mut();
        // SAFETY: these are the signatures in nvrtc.h, and the strings are terminated.
        unsafe {
            let create: Create = library.symbol("nvrtcCreateProgram").unwrap();
            let compile: Compile = library.symbol("nvrtcCompileProgram").unwrap();
            assert_eq!(create(&mut program, source.as_ptr(), null(), 0, null(), null()), 0);
            assert_eq!(compile(program, 0, null()), 0);
        }
    }
}
