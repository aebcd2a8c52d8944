//! cuTENSORMp: operations on tensors spread over processes, each with one GPU.
//!
//! The library ships with cuTENSOR from 2.4, for Linux, and needs NCCL and the CUDA runtime.
//!
//! ```
//! match cutensor_sys::mp::CutensorMp::load() {
//!     Ok(library) => println!("{} lacks {:?}", library.location(), library.missing()),
//!     Err(error) => println!("{error}"),
//! }
//! ```

use std::ops::Deref;
use std::path::Path;

use crate::search::{CUTENSOR_MP, LoadError, Location, SharedLibrary};

#[allow(missing_docs, non_camel_case_types, non_snake_case)]
mod generated {
    use crate::generated::*;
    include!("generated/cutensor_mp.rs");
}

pub use generated::*;

/// A loaded cuTENSORMp, which dereferences to its [`Symbols`]. It is never unloaded.
#[derive(Debug)]
pub struct CutensorMp {
    symbols: Symbols,
    location: Location,
}

impl CutensorMp {
    /// Loads the library, found as [`search`](crate::search) describes.
    ///
    /// # Errors
    /// If it, or a library that it needs, does not load.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: a library installed under cuTENSORMp's name is trusted, as a linker trusts it.
        Ok(unsafe { Self::from_library(CUTENSOR_MP.load()?) })
    }

    /// Loads cuTENSORMp from this file or folder, and from nowhere else.
    ///
    /// # Errors
    /// If it is not there, or it or a library that it needs does not load.
    ///
    /// # Safety
    /// Loading a library runs its code. If one is there, it must be cuTENSORMp.
    pub unsafe fn load_from(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the library.
        Ok(unsafe { Self::from_library(CUTENSOR_MP.load_from(path)?) })
    }

    /// # Safety
    /// `library` must be cuTENSORMp.
    unsafe fn from_library(library: SharedLibrary) -> Self {
        // SAFETY: the declarations were generated from its header.
        let symbols = unsafe { Symbols::resolve(&library) };
        Self { symbols, location: library.location().clone() }
    }

    /// Where the library was found.
    pub fn location(&self) -> &Location {
        &self.location
    }
}

impl Deref for CutensorMp {
    type Target = Symbols;

    fn deref(&self) -> &Symbols {
        &self.symbols
    }
}
