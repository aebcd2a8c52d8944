//! Keyword arguments.

use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cutensor::{ComputeType, DType, PlanOptions, Scalar, SearchEffort};
use numpy::PyArrayDescr;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PyString, PyTuple};

use crate::dtype::{self, Casting};
use crate::error::type_name;
use crate::{ndarray, subscripts};

/// What `tune=True` allows, as the command's `--tune` does.
const DEFAULT_TUNING: Duration = Duration::from_secs(20);

/// The keywords that a kind of call takes, and its rule for casts unless they name one.
pub struct Keywords(&'static [&'static str], Casting);

pub const OF_EINSUM: Keywords = Keywords(
    &[
        "out",
        "dtype",
        "order",
        "casting",
        "optimize",
        "alpha",
        "beta",
        "compute",
        "memory_cap",
        "tune",
        "tuning_file",
    ],
    Casting::Safe,
);

pub const OF_PROGRAM: Keywords =
    Keywords(&["out", "order", "casting", "memory_cap", "tune", "tuning_file"], Casting::SameKind);

/// NumPy's choices for the layout of a result.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum Order {
    RowMajor,
    ColumnMajor,
    /// Column-major if every input is.
    Any,
    /// Like the inputs.
    Keep,
}

/// The options that a plan depends on.
#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Settings {
    pub dtype: Option<DType>,
    pub order: Order,
    pub casting: Casting,
    /// The usual call has none, and so none to hash.
    pub planning: Option<Arc<PlanOptions>>,
}

pub struct Options<'py> {
    pub py: Python<'py>,
    pub settings: Settings,
    pub out: Option<Bound<'py, PyAny>>,
    pub alpha: Scalar,
    pub beta: Scalar,
}

impl<'py> Options<'py> {
    /// A keyword whose value is `None` counts as absent.
    pub fn parse(
        py: Python<'py>,
        given: Option<&Bound<'py, PyDict>>,
        Keywords(known, casting): Keywords,
        operands: usize,
    ) -> PyResult<Self> {
        let settings = Settings { dtype: None, order: Order::Keep, casting, planning: None };
        let mut options = Self { py, settings, out: None, alpha: Scalar::ONE, beta: Scalar::ZERO };
        for (name, value) in given.into_iter().flatten() {
            let name = name.cast_into::<PyString>()?;
            let (name, settings) = (name.to_str()?, &mut options.settings);
            match name {
                _ if !known.contains(&name) => {
                    return Err(PyTypeError::new_err(format!(
                        "there is no keyword `{name}`; the keywords are {}",
                        known.join(", ")
                    )));
                }
                _ if value.is_none() => {}
                "out" => options.out = Some(value),
                "alpha" => options.alpha = dtype::scalar(name, &value)?,
                "beta" => options.beta = dtype::scalar(name, &value)?,
                "dtype" => settings.dtype = Some(element_type(&value)?),
                "casting" => settings.casting = choose(name, &value, Casting::NAMES)?,
                "order" => {
                    use Order::{Any, ColumnMajor, Keep, RowMajor};
                    let orders = [("C", RowMajor), ("F", ColumnMajor), ("A", Any), ("K", Keep)];
                    settings.order = choose(name, &value, orders)?;
                }
                "optimize" if value.is_instance_of::<PyBool>() => {}
                _ => {
                    let before = settings.planning.take().map(Arc::unwrap_or_clone);
                    let after = planning(before.unwrap_or_default(), name, &value, operands)?;
                    settings.planning = (after != PlanOptions::new()).then(|| after.into());
                }
            }
        }
        Ok(options)
    }
}

fn planning(
    options: PlanOptions,
    name: &str,
    value: &Bound<'_, PyAny>,
    operands: usize,
) -> PyResult<PlanOptions> {
    Ok(match name {
        "optimize" => optimize(options, value, operands)?,
        "compute" => {
            let spell = |it| format!("{it:?}").replace("Emulated", "_emulated").to_lowercase();
            let names = ComputeType::ALL.iter().map(|&it| (spell(it), it));
            options.with_compute_type(choose(name, value, names)?)
        }
        "memory_cap" => {
            let bytes = match value.cast::<PyString>() {
                Ok(text) => parse_size::parse_size(text.to_string_lossy().trim()).ok(),
                Err(_) => value.extract().ok().filter(|&it: &f64| it >= 0.0).map(|it| it as u64),
            };
            let expected = "a number of bytes, or a size such as '512MiB'";
            let bytes = bytes.ok_or_else(|| refusal(name, expected, value))?;
            options.with_workspace_cap(bytes.try_into().unwrap_or(usize::MAX))
        }
        "tune" if matches!(value.extract(), Ok(true)) => options.with_tuning(DEFAULT_TUNING),
        "tune" => {
            let limit = value.extract().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
            options.with_tuning(limit.ok_or_else(|| refusal(name, "a bool or seconds", value))?)
        }
        _ => {
            let file = value.extract::<PathBuf>().ok().and_then(|it| path::absolute(it).ok());
            options.with_tuning_file(file.ok_or_else(|| refusal(name, "a path", value))?)
        }
    })
}

fn optimize(
    options: PlanOptions,
    value: &Bound<'_, PyAny>,
    operands: usize,
) -> PyResult<PlanOptions> {
    let searching = |options: PlanOptions, name| {
        use SearchEffort::{Default, High};
        let efforts =
            [("greedy", Default), ("auto", Default), ("optimal", High), ("auto-hq", High)];
        Ok(options.with_search_effort(choose("optimize", name, efforts)?))
    };
    if value.is_instance_of::<PyString>() {
        return searching(options, value);
    }
    let mistyped = || {
        let expected = "a bool, 'greedy', 'optimal', or a path such as [(1, 2), (0, 1)]";
        PyTypeError::new_err(format!("`optimize` must be {expected}, but is {value:?}"))
    };
    if !value.is_instance_of::<PyList>() && !value.is_instance_of::<PyTuple>() {
        return Err(mistyped());
    }
    let items: Vec<Bound<'_, PyAny>> = value.extract()?;
    let steps = match &items[..] {
        [first, steps @ ..] if first.cast::<PyString>().is_ok_and(|it| it == "einsum_path") => {
            steps
        }
        // The number limits NumPy's search. Ours is limited by `memory_cap`.
        [name, limit] if name.is_instance_of::<PyString>() && limit.extract::<f64>().is_ok() => {
            return searching(options, name);
        }
        steps => steps,
    };
    let path = steps.iter().map(|step| step.extract().map_err(|_| mistyped()));
    Ok(match subscripts::pairs(&path.collect::<PyResult<Vec<_>>>()?, operands)? {
        Some(pairs) => options.with_order(pairs),
        None => options,
    })
}

fn element_type(value: &Bound<'_, PyAny>) -> PyResult<DType> {
    match PyArrayDescr::new(value.py(), value) {
        Ok(it) => ndarray::element_type(&it).ok_or_else(|| dtype::unsupported("`dtype`", it)),
        Err(_) => {
            // Such as `torch.float32`, or "bfloat16" where NumPy has not been taught it.
            let text = value.str()?.to_string();
            let is_named = |&it: &DType| text.rsplit('.').next() == Some(&dtype::name(it));
            let found = DType::ALL.iter().copied().find(is_named);
            found.ok_or_else(|| dtype::unsupported("`dtype`", &text))
        }
    }
}

/// The choice that `value` names, in either case.
fn choose<T>(
    keyword: &str,
    value: &Bound<'_, PyAny>,
    choices: impl IntoIterator<Item = (impl AsRef<str>, T)> + Clone,
) -> PyResult<T> {
    let Ok(text) = value.cast::<PyString>() else {
        let found = type_name(value);
        return Err(PyTypeError::new_err(format!("`{keyword}` must be a str, not {found}")));
    };
    let text = text.to_string_lossy();
    let chosen = choices.clone().into_iter().find(|it| it.0.as_ref().eq_ignore_ascii_case(&text));
    chosen.map(|(_, choice)| choice).ok_or_else(|| {
        let names = Vec::from_iter(choices.into_iter().map(|it| format!("'{}'", it.0.as_ref())));
        refusal(keyword, &format!("one of {}", names.join(", ")), value)
    })
}

fn refusal(keyword: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    PyValueError::new_err(format!("`{keyword}` must be {expected}, but is {value:?}"))
}
