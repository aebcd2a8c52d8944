//! `cutensor_rs._native`, the compiled half of the Python package. It borrows arrays, keeps plans and
//! translates errors; the other crates compute. Comments on what Python sees are its docstrings.

mod array;
mod buffer;
mod call;
mod devices;
mod dlpack;
mod doctor;
mod dtype;
mod einsum;
mod error;
mod execution;
mod fused;
mod ndarray;
mod options;
mod plan;
mod request;
mod shutdown;
mod subscripts;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::error::guarded;
use crate::options::Options;
use crate::request::{Request, Task};

/// Evaluate an Einstein summation, as `numpy.einsum` does.
///
/// Takes `einsum("ij,jk->ik", a, b)` or `einsum(a, [0, 1], b, [1, 2], [0, 2])`. Arrays are borrowed,
/// with any strides, and the work runs where they are. The result is of their kind.
///
/// Parameters
/// ----------
/// out : array, optional
///     Receives the result, and is returned. It may overlap the operands.
/// dtype, order, casting
///     As in NumPy.
/// optimize : bool, str or path
///     An order is always searched for; "optimal" searches longer. A path, as `numpy.einsum_path`
///     or opt_einsum gives it, is followed.
/// alpha, beta : number
///     Computes `alpha * sum + beta * out`. With a `beta` of 0, `out` is not read.
/// compute : str, optional
///     The least precision of the arithmetic, such as "tf32".
/// memory_cap : int or str, optional
///     The most scratch memory, in bytes or as "2GiB". The work is sliced to fit.
/// tune : bool or float
///     Time the alternatives for at most this many seconds (20 if True), on first use.
/// tuning_file : path, optional
///     Takes choices from this file, and adds those that tuning makes.
#[pyfunction(name = "einsum")]
#[pyo3(signature = (*operands, **options))]
fn evaluate<'py>(
    operands: &Bound<'py, PyTuple>,
    options: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    guarded(|| {
        with_einsum(operands, options, |request, operands, options| {
            call::Call::new(&request, operands, options)?.evaluate(request)
        })
    })
}

/// Plan an `einsum` with these arguments, and return the `Plan` without running it.
///
/// Only the arrays' shapes, strides, types and devices are looked at, those of `out` included.
#[pyfunction(name = "plan")]
#[pyo3(signature = (*operands, **options))]
fn plan_einsum<'py>(
    operands: &Bound<'py, PyTuple>,
    options: Option<&Bound<'py, PyDict>>,
) -> PyResult<plan::Plan> {
    guarded(|| with_einsum(operands, options, plan::Plan::new))
}

fn with_einsum<'py, T>(
    arguments: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
    action: impl FnOnce(Request, &[Bound<'py, PyAny>], &Options<'py>) -> PyResult<T>,
) -> PyResult<T> {
    let py = arguments.py();
    let subscripts::Parsed { equation, operands, is_interleaved } = subscripts::parse(arguments)?;
    let options = Options::parse(py, keywords, options::OF_EINSUM, operands.len())?;
    let spelling = is_interleaved.then(|| equation.clone());
    let request = Request { task: Task::Einsum(equation), settings: options.settings.clone() };
    action(request, &operands, &options).inspect_err(|error| {
        // Messages name labels by letter.
        if let Some(equation) = spelling {
            let _ = error.add_note(py, format!("The sublists stand for '{equation}'."));
        }
    })
}

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<plan::Plan>()?;
    module.add_class::<buffer::Buffer>()?;
    module.add_class::<fused::Source>()?;
    for function in [
        wrap_pyfunction!(evaluate, module),
        wrap_pyfunction!(plan_einsum, module),
        wrap_pyfunction!(fused::free_names, module),
        wrap_pyfunction!(devices::set_num_threads, module),
        wrap_pyfunction!(devices::get_num_threads, module),
        wrap_pyfunction!(devices::clear_cache, module),
        wrap_pyfunction!(devices::after_fork, module),
        wrap_pyfunction!(shutdown::close, module),
        wrap_pyfunction!(dlpack::order_before, module),
        wrap_pyfunction!(doctor::doctor, module),
        wrap_pyfunction!(doctor::prefer_wheels_in, module),
    ] {
        module.add_function(function?)?;
    }
    Ok(())
}
