//! Finds and loads NVIDIA's shared libraries.
//!
//! A path given to [`Component::load_from`], or else in the component's environment variable, is
//! the only place tried. It names the file or its folder.
//!
//! | Component | Variable |
//! |---|---|
//! | [`CUTENSOR`] | `CUTENSOR_LIBRARY` |
//! | [`CUTENSOR_MP`] | `CUTENSOR_MP_LIBRARY` |
//! | [`NVRTC`] | `CUTENSOR_NVRTC_LIBRARY` |
//! | [`CUBLAS`] | `CUTENSOR_CUBLAS_LIBRARY` |
//! | [`CUBLAS_LT`] | `CUTENSOR_CUBLASLT_LIBRARY` |
//!
//! With neither, the first library that loads and that the driver runs is taken from:
//!
//! 1. the folders of `LD_LIBRARY_PATH` (`PATH` on Windows);
//! 2. `target/nvidia`, which `cargo xtask fetch` fills, for a program run from that target folder;
//! 3. pip wheels: in `PYTHONPATH`, the active virtual or conda environment, the user's packages,
//!    and the Python installations on `PATH` or under pyenv;
//! 4. the active conda environment;
//! 5. the system: `CUTENSOR_ROOT`, `CUDA_HOME`, `CUDA_PATH`, the dynamic loader's own search,
//!    then the usual installation folders.
//!
//! If every one found is built for a newer major version of CUDA than the driver's, the first is
//! returned all the same, since some uses need no GPU.
//!
//! What a library links to, such as cuBLASLt for cuTENSOR, is loaded first if its variable is
//! set. Otherwise it is looked for only if the dynamic loader cannot find it: first beside that
//! library, then in the places above. The [`DRIVER`] is left to the dynamic loader alone. Only
//! Linux is tested.
//!
//! ```
//! use cutensor_sys::search::NVRTC;
//!
//! match NVRTC.load() {
//!     Ok(library) => println!("NVRTC is at {}", library.location()),
//!     Err(_) => println!("run `{}`", NVRTC.install_command()),
//! }
//! ```

mod component;
mod error;
mod places;
mod release;
mod shared_library;

use std::fmt;
use std::path::{Path, PathBuf};

pub use component::{CUBLAS, CUBLAS_LT, CUTENSOR, CUTENSOR_MP, Component, DRIVER, NVRTC};
#[doc(hidden)]
pub use component::{MPI, MPICH, OPEN_MPI};
pub use error::LoadError;
#[doc(hidden)]
pub use places::prefer_wheels_in;
pub use release::driver_version;
pub use shared_library::SharedLibrary;

use error::Attempt;
use places::{Environment, Place};

/// The step of the search that found a library.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Origin {
    /// A path that the program gave.
    Explicit,
    /// The environment variable of this name.
    Variable(&'static str),
    /// `LD_LIBRARY_PATH`, or `PATH` on Windows.
    LibraryPath,
    /// `target/nvidia`.
    TargetFolder,
    /// A pip wheel.
    Wheel,
    /// The active conda environment.
    Conda,
    /// A system-wide installation.
    System,
    /// The copy that the library of this name links to.
    LinkedBy(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Explicit => "explicit path",
            Self::Variable(name) => name,
            Self::LibraryPath => places::LIBRARY_PATH,
            Self::TargetFolder => "cargo xtask fetch",
            Self::Wheel => "pip wheel",
            Self::Conda => "conda",
            Self::System => "system",
            Self::LinkedBy(name) => return write!(formatter, "linked by {name}"),
        })
    }
}

/// Where a library is, and how it was found.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Location {
    path: PathBuf,
    origin: Origin,
}

impl Location {
    /// The library's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The step of the search that found it.
    pub fn origin(&self) -> Origin {
        self.origin
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.path.display(), self.origin)
    }
}

impl Component {
    /// Searches for the library and loads it, with what it needs. Every call searches again.
    ///
    /// # Errors
    /// If no file loads. The error lists each place tried, and why a file there failed.
    pub fn load(&'static self) -> Result<SharedLibrary, LoadError> {
        let environment = Environment::of_process();
        let places = match self.chosen_place(&environment) {
            Some(place) => vec![place],
            None => environment.places(self),
        };
        // SAFETY: whoever sets up a process's environment already decides which code it loads.
        unsafe { self.load_first(self.files, &places, &environment) }
    }

    /// Like [`Self::load`], but prefers the copy that `dependent` links to. A second copy would
    /// take hundreds of megabytes, and one loaded earlier would displace the dependent's own.
    pub(crate) fn load_shared_with(
        &'static self,
        dependent: &'static Component,
    ) -> Result<SharedLibrary, LoadError> {
        let environment = Environment::of_process();
        if self.chosen_place(&environment).is_some() {
            return self.load();
        }
        let mut places = Vec::from_iter(self.place_linked_by(dependent));
        places.extend(environment.places(self));
        // SAFETY: the first place is loaded already, and the others are as in `load`.
        unsafe { self.load_first(self.files, &places, &environment) }
    }

    /// The copies of the library that the process has loaded already. Nothing is loaded.
    #[doc(hidden)]
    pub fn loaded(&self) -> Vec<SharedLibrary> {
        SharedLibrary::loaded(self.files, self.probe)
    }

    /// The place in the component's environment variable.
    fn chosen_place(&self, environment: &Environment) -> Option<Place> {
        let name = self.variable?;
        Some(Place::chosen(environment.path(name)?, Origin::Variable(name)))
    }

    /// Loads `dependent`, and finds the file of this component that it was given.
    fn place_linked_by(&self, dependent: &'static Component) -> Option<Place> {
        let path = dependent.load().ok()?.provider_of(self.probe?)?;
        // The symbol may come from a library that is not this one, but has it built in.
        let name = path.file_name()?.to_str()?;
        let is_this = self.files.iter().any(|file| name.starts_with(file));
        is_this.then(|| Place::chosen(path, Origin::LinkedBy(dependent.name)))
    }

    /// Loads the library from this file or folder, and from nowhere else.
    ///
    /// # Errors
    /// If it is not there, does not load, or lacks the function by which the component is known.
    ///
    /// # Safety
    /// Loading a library runs its code. If one is there, it must be this component.
    pub unsafe fn load_from(
        &'static self,
        path: impl AsRef<Path>,
    ) -> Result<SharedLibrary, LoadError> {
        let place = Place::chosen(path.as_ref().to_owned(), Origin::Explicit);
        // SAFETY: the caller vouches for the library.
        unsafe { self.load_first(self.files, &[place], &Environment::of_process()) }
    }

    /// # Safety
    /// Any library in `places` under one of the names in `files` must be this component.
    unsafe fn load_first(
        &'static self,
        files: &[&str],
        places: &[Place],
        environment: &Environment,
    ) -> Result<SharedLibrary, LoadError> {
        let is_too_new = |library: &SharedLibrary| {
            // SAFETY: the caller vouches that what loads is this component.
            self.cuda.is_some_and(|query| unsafe { query.outruns_driver(library) })
        };
        let (mut attempts, mut too_new) = (Vec::new(), None);
        for place in places {
            let candidates = place.candidates(files);
            if candidates.is_empty() {
                attempts.push(Attempt { location: place.location(), failure: None });
            }
            for location in candidates {
                // SAFETY: the caller vouches for the library.
                match unsafe { self.open(&location, environment) } {
                    Ok(library) if is_too_new(&library) => too_new = too_new.or(Some(library)),
                    Ok(library) => return Ok(library),
                    Err(reason) => attempts.push(Attempt { location, failure: Some(reason) }),
                }
            }
        }
        too_new.ok_or_else(|| LoadError::new(self, attempts))
    }

    /// Opens one file, loading each dependency that the dynamic loader misses.
    ///
    /// # Safety
    /// The library, and its dependencies beside it, must be safe to load.
    unsafe fn open(
        &self,
        location: &Location,
        environment: &Environment,
    ) -> Result<SharedLibrary, String> {
        for dependency in self.dependencies {
            if dependency.chosen_place(environment).is_some() {
                // Once loaded, it is what the dynamic loader gives for its name. If it does not
                // load, this library may still find another copy.
                let _ = dependency.load();
            }
        }
        let mut untried: Vec<(&'static Component, &str)> = (self.dependencies.iter())
            .flat_map(|&dependency| dependency.files.iter().map(move |&file| (dependency, file)))
            .collect();
        loop {
            // SAFETY: the caller vouches for the library.
            let reason = match unsafe { SharedLibrary::open(location, self.probe) } {
                Ok(library) => {
                    // SAFETY: its companions are part of the same installation.
                    unsafe { self.load_companions(library.location()) };
                    return Ok(library);
                }
                Err(reason) => reason,
            };
            // Windows does not say which dependency it missed.
            let is_missed = |&(_, file): &(_, &str)| cfg!(windows) || reason.contains(file);
            let Some(missed) = untried.iter().position(is_missed) else {
                return Err(reason);
            };
            let (dependency, file) = untried.remove(missed);
            let mut places = places::beside(location, dependency);
            places.extend(environment.places(dependency));
            // SAFETY: the caller vouches for what is beside the library; the rest is as in `load`.
            let loaded = unsafe { dependency.load_first(&[file], &places, environment) };
            if loaded.is_err() && (!cfg!(windows) || untried.is_empty()) {
                let (name, command) = (dependency.name, dependency.install_command_for(file));
                return Err(format!("{reason} (install {name} with `{command}`)"));
            }
        }
    }

    /// Loads the files beside a library that it opens later by their bare names.
    ///
    /// # Safety
    /// Those files must be safe to load.
    unsafe fn load_companions(&self, location: &Location) {
        let (Some(prefix), Some(folder)) = (self.companion_prefix, location.path.parent()) else {
            return;
        };
        for path in places::entries_starting_with(folder, prefix) {
            // If this fails the library may yet find the file, and otherwise reports it itself.
            // SAFETY: the caller vouches for the file.
            let _ = unsafe { SharedLibrary::open(&Location { path, ..*location }, None) };
        }
    }
}
