//! The account of a search that failed.

use std::fmt;

use super::{Component, Location};

/// One place that the search tried.
#[derive(Clone, Debug)]
pub(super) struct Attempt {
    pub location: Location,
    /// Why the file did not load, or `None` if there was no file.
    pub failure: Option<String>,
}

/// A library could not be loaded.
///
/// The message's first line says which, and how to install it. The others list what was tried.
///
/// ```
/// // SAFETY: there is no such file, so nothing is loaded.
/// let error = unsafe { cutensor_sys::Cutensor::load_from("no/such/file") }.unwrap_err();
/// assert_eq!(error.component().name(), "cuTENSOR");
/// assert!(error.attempts().all(|(place, _)| place.path().ends_with("no/such/file")));
/// ```
#[derive(Clone, Debug)]
pub struct LoadError {
    component: &'static Component,
    attempts: Vec<Attempt>,
}

impl LoadError {
    pub(super) fn new(component: &'static Component, attempts: Vec<Attempt>) -> Self {
        Self { component, attempts }
    }

    /// The library loaded, but cannot be used.
    pub(crate) fn unusable(
        component: &'static Component,
        location: &Location,
        reason: String,
    ) -> Self {
        Self::new(component, vec![Attempt { location: location.clone(), failure: Some(reason) }])
    }

    /// The library that was wanted.
    pub fn component(&self) -> &'static Component {
        self.component
    }

    /// Each file or folder tried, in order, with the reason if a file failed to load.
    pub fn attempts(&self) -> impl Iterator<Item = (&Location, Option<&str>)> {
        self.attempts.iter().map(|attempt| (&attempt.location, attempt.failure.as_deref()))
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Component { name, variable, .. } = self.component;
        let install = self.component.install_command();
        write!(formatter, "cannot load {name}: install it with `{install}`")?;
        if let Some(variable) = variable {
            write!(formatter, ", or set {variable} to its path")?;
        }
        for (location, failure) in self.attempts() {
            write!(formatter, "\n  tried {location}: {}", failure.unwrap_or("not there"))?;
        }
        Ok(())
    }
}

impl std::error::Error for LoadError {}
