//! What this machine has.

use std::path::PathBuf;

use cutensor::Installation;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::Place;
use crate::devices;
use crate::error::guarded;

/// Report what this machine has, as a dict.
///
/// "cpu" describes the processor and "gpus" each GPU. "driver", "cutensor", "cublaslt" and "nvrtc" each
/// have "found", and then "version" and "location", or an "error" that says what was tried and what to
/// install. Arrays on the CPU need none of them.
#[pyfunction]
pub fn doctor(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    guarded(|| {
        let (installation, gpus) =
            py.detach(|| (Installation::inspect(), Installation::count_gpus()));
        let describe = |place| {
            devices::get(py, place).map_or_else(|error| error.to_string(), |it| it.description())
        };
        let findings = PyDict::new(py);
        findings.set_item("cpu", describe(Place::Cpu))?;
        findings.set_item("gpus", Vec::from_iter((0..gpus).map(Place::Cuda).map(describe)))?;
        for (name, library) in [
            ("driver", installation.driver()),
            ("cutensor", installation.cutensor()),
            ("cublaslt", installation.cublaslt()),
            ("nvrtc", installation.nvrtc()),
        ] {
            let entry = PyDict::new(py);
            entry.set_item("found", library.is_ok())?;
            match library {
                Ok(library) => {
                    entry.set_item("version", library.version())?;
                    entry.set_item("location", library.location())?;
                }
                Err(error) => entry.set_item("error", error.to_string())?,
            }
            findings.set_item(name, entry)?;
        }
        Ok(findings)
    })
}

/// Look for NVIDIA's wheels in these folders first.
#[pyfunction]
pub fn prefer_wheels_in(folders: Vec<PathBuf>) {
    cutensor_sys::search::prefer_wheels_in(folders);
}
