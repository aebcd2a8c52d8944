//! The class `Plan`.

use std::sync::Arc;

use cutensor::{DType, Scalar, StepExplanation, Timing};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::array::{Array, Axes, Role};
use crate::call::Call;
use crate::dtype;
use crate::error::guarded;
use crate::options::Options;
use crate::request::{Key, Prepared, Request, Task};

/// An einsum or a fused program, made ready for operands of given shapes and types.
///
/// `plan(*operands, out=None, alpha=..., beta=...)` runs it, from any thread. `alpha` and `beta` are
/// for an einsum, and are as it was planned unless given. The result is never a view. Other strides
/// or another device get a plan with the same options, on first use.
#[pyclass(frozen, module = "cutensor_rs")]
pub struct Plan {
    key: Key,
    prepared: Arc<Prepared>,
    operands: Vec<(DType, Axes<usize>)>,
    alpha: Scalar,
    beta: Scalar,
}

impl Plan {
    pub fn new<'py>(
        request: Request,
        operands: &[Bound<'py, PyAny>],
        options: &Options<'py>,
    ) -> PyResult<Self> {
        let call = Call::new(&request, operands, options)?;
        let key = Key { request, layouts: call.layouts() };
        let prepared = key.prepared(&call)?;
        let operands = call.inputs.iter().map(|it| (it.dtype, it.extents.clone())).collect();
        Ok(Self { key, prepared, operands, alpha: options.alpha, beta: options.beta })
    }

    fn check(&self, inputs: &[Array<'_>]) -> PyResult<()> {
        let (found, expected) = (inputs.len(), self.operands.len());
        if found != expected {
            let message = format!("the plan takes {expected} operand(s), but got {found}");
            return Err(PyValueError::new_err(message));
        }
        for (index, (input, (dtype, extents))) in inputs.iter().zip(&self.operands).enumerate() {
            if (input.dtype, &input.extents) != (*dtype, extents) {
                return Err(PyValueError::new_err(format!(
                    "{} is {}{:?}, but the plan is for {}{:?}",
                    Role::Input(index),
                    dtype::name(input.dtype),
                    &input.extents[..],
                    dtype::name(*dtype),
                    &extents[..]
                )));
            }
        }
        Ok(())
    }
}

#[pymethods]
impl Plan {
    #[pyo3(signature = (*operands, out=None, alpha=None, beta=None))]
    fn __call__<'py>(
        &self,
        operands: &Bound<'py, PyTuple>,
        out: Option<Bound<'py, PyAny>>,
        alpha: Option<Bound<'py, PyAny>>,
        beta: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        guarded(|| {
            let request = &self.key.request;
            let factor = |name, given: Option<Bound<'py, PyAny>>, planned| match given {
                Some(_) if matches!(request.task, Task::Program(_)) => {
                    Err(PyTypeError::new_err(format!("a program takes no `{name}`")))
                }
                Some(number) => dtype::scalar(name, &number),
                None => Ok(planned),
            };
            let (alpha, beta) =
                (factor("alpha", alpha, self.alpha)?, factor("beta", beta, self.beta)?);
            let options =
                Options { py: operands.py(), settings: request.settings.clone(), out, alpha, beta };
            let call = Call::new(request, &Vec::from_iter(operands), &options)?;
            let layouts = call.layouts();
            if layouts == self.key.layouts {
                return call.run(request, Arc::clone(&self.prepared));
            }
            self.check(&call.inputs)?;
            let mut request = request.clone();
            if matches!(request.task, Task::Einsum(_)) && call.outs.is_empty() {
                // An `out` that it was planned with may have widened the arithmetic.
                request.settings.dtype = Some(self.prepared.plan().outputs()[0].dtype());
            }
            let prepared = Key { request: request.clone(), layouts }.prepared(&call)?;
            call.run(&request, prepared)
        })
    }

    /// Return each step with its engine, the reason for that, and what was passed over, as text.
    fn explain(&self) -> PyResult<String> {
        guarded(|| Ok(self.prepared.plan().explain().to_string()))
    }

    /// The steps of `explain`, as dicts with "kind", "engine", "why", "refusals", "runs", "flops",
    /// "bytes" and the "timings" of tuning.
    #[getter]
    fn steps<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        guarded(|| self.prepared.plan().explain().steps().iter().map(|it| step(py, it)).collect())
    }

    /// The floating-point operations of one run.
    #[getter]
    fn flops(&self) -> PyResult<u128> {
        guarded(|| Ok(self.prepared.plan().explain().flops()))
    }

    /// The scratch memory that a run needs, intermediates included.
    #[getter]
    fn workspace_bytes(&self) -> usize {
        self.prepared.plan().workspace_bytes()
    }

    /// The order of the pairwise products, as `optimize` takes it.
    #[getter]
    fn path(&self) -> Vec<(usize, usize)> {
        self.prepared.plan().order().into()
    }

    /// Into how many slices the work is divided.
    #[getter]
    fn slices(&self) -> usize {
        self.prepared.plan().slice_count()
    }

    /// The shape and the name of the type of each result.
    #[getter]
    fn results<'py>(&self, py: Python<'py>) -> PyResult<Vec<(Bound<'py, PyTuple>, String)>> {
        let outputs = self.prepared.plan().outputs().iter();
        outputs.map(|it| Ok((PyTuple::new(py, it.extents())?, dtype::name(it.dtype())))).collect()
    }

    /// "cpu", or "cuda:" and the ordinal.
    #[getter]
    fn device(&self) -> String {
        self.prepared.plan().device().to_string()
    }

    fn __repr__(&self) -> String {
        let subject = match &self.key.request.task {
            Task::Einsum(equation) => equation,
            Task::Program(_) => "a program",
        };
        format!("<cutensor_rs.Plan of {subject} on {}>", self.device())
    }
}

fn step<'py>(py: Python<'py>, step: &StepExplanation) -> PyResult<Bound<'py, PyDict>> {
    let timing = |timing: &Timing| {
        let entry = PyDict::new(py);
        entry.set_item("name", timing.name())?;
        entry.set_item("seconds", timing.seconds())?;
        entry.set_item("agrees", timing.agrees())?;
        entry.set_item("chosen", timing.is_chosen())?;
        Ok(entry)
    };
    let entry = PyDict::new(py);
    entry.set_item("kind", step.kind())?;
    entry.set_item("engine", step.engine().name())?;
    entry.set_item("why", step.why())?;
    entry.set_item("arithmetic", step.arithmetic())?;
    entry.set_item("copy", step.is_copy())?;
    entry.set_item("refusals", step.refusals())?;
    entry.set_item("runs", step.runs())?;
    entry.set_item("flops", step.flops())?;
    entry.set_item("bytes", step.bytes())?;
    step.source().map_or(Ok(()), |source| entry.set_item("source", source))?;
    entry.set_item("timings", step.timings().iter().map(timing).collect::<PyResult<Vec<_>>>()?)?;
    Ok(entry)
}
