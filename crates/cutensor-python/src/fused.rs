//! Fused programs.

use std::sync::Arc;

use cutensor::{DType, Scalar};
use cutensor_fused::{ParsedProgram, Typing};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyDict, PyFloat, PyInt};

use crate::array::{Access, Array, Axes, Place, Role};
use crate::call::Call;
use crate::dtype;
use crate::error::{OrRaise, guarded};
use crate::options::{self, Options, Settings};
use crate::plan::Plan;
use crate::request::{Prepared, Request, Task, packed};

#[derive(Eq, Hash, PartialEq)]
pub struct Text {
    program: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
}

/// A program with the names of its inputs and outputs.
#[pyclass(frozen, module = "cutensor_rs._native")]
pub struct Source(Arc<Text>);

#[pymethods]
impl Source {
    #[new]
    fn new(program: String, inputs: Vec<String>, outputs: Vec<String>) -> Self {
        Self(Arc::new(Text { program, inputs, outputs }))
    }

    fn __getnewargs__(&self) -> (&str, &[String], &[String]) {
        (&self.0.program, &self.0.inputs, &self.0.outputs)
    }

    /// Run the program on one operand for each input.
    fn run<'py>(
        &self,
        operands: Vec<Bound<'py, PyAny>>,
        options: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.with_request(options, |request, options| {
            Call::new(&request, &operands, options)?.evaluate(request)
        })
    }

    /// Plan the program for one operand for each input.
    fn plan<'py>(
        &self,
        operands: Vec<Bound<'py, PyAny>>,
        options: &Bound<'py, PyDict>,
    ) -> PyResult<Plan> {
        self.with_request(options, |request, options| Plan::new(request, &operands, options))
    }
}

impl Source {
    fn with_request<'py, T>(
        &self,
        keywords: &Bound<'py, PyDict>,
        action: impl FnOnce(Request, &Options<'py>) -> PyResult<T>,
    ) -> PyResult<T> {
        let (py, inputs) = (keywords.py(), &self.0.inputs);
        let outcome = guarded(|| {
            let options = Options::parse(py, Some(keywords), options::OF_PROGRAM, inputs.len())?;
            let task = Task::Program(Arc::clone(&self.0));
            action(Request { task, settings: options.settings.clone() }, &options)
        });
        // Messages name inputs by number.
        outcome.inspect_err(|error| {
            let _ = error.add_note(py, format!("The inputs, from 0, are {inputs:?}."));
        })
    }
}

/// The names that a program reads, each with whether it is a constant unless an input has that name.
#[pyfunction]
pub fn free_names(program: &str) -> PyResult<Vec<(&str, bool)>> {
    guarded(|| Ok(ParsedProgram::free_names(program)))
}

/// One of Python's own numbers, which takes the type of the arrays that it meets, as in NumPy.
pub fn number<'py>(object: &Bound<'py, PyAny>, index: usize) -> PyResult<Option<Array<'py>>> {
    let (dtype, typing, value) = if object.is_exact_instance_of::<PyFloat>() {
        (DType::F64, Typing::Weak, dtype::scalar("float", object)?)
    } else if object.is_exact_instance_of::<PyComplex>() {
        (DType::ComplexF64, Typing::Weak, dtype::scalar("complex", object)?)
    } else if object.is_exact_instance_of::<PyInt>() {
        let too_large = |_| PyValueError::new_err(format!("input {index} has over 128 bits"));
        (DType::I64, Typing::Literal(object.extract().map_err(too_large)?), Scalar::ZERO)
    } else {
        return Ok(None);
    };
    Ok(Some(Array {
        object: object.clone(),
        dtype,
        extents: Axes::new(),
        strides: Axes::new(),
        address: 0,
        place: Place::Cpu,
        access: Access::Value(value),
        is_writable: false,
        typing,
        loan: None,
    }))
}

pub fn prepare(text: &Text, call: &Call<'_>, settings: &Settings) -> PyResult<Prepared> {
    let Call { inputs, outs, .. } = call;
    let named = text.inputs.iter().zip(inputs).map(|(name, input)| (&**name, input.dtype));
    let typings = Vec::from_iter(inputs.iter().map(|input| input.typing));
    let wanted = Vec::from_iter(text.outputs.iter().map(String::as_str));
    let program =
        ParsedProgram::with_typings(&text.program, &Vec::from_iter(named), &typings, &wanted);
    let program = program.or_raise()?;
    let layouts = inputs.iter().map(|input| input.layout_as(input.dtype));
    let layouts = layouts.collect::<PyResult<Vec<_>>>()?;
    let operation = program.bind(&layouts).or_raise()?;
    let results = operation.outputs();
    if !outs.is_empty() && outs.len() != results.len() {
        return Err(PyValueError::new_err(format!(
            "`out` has {} array(s), but the program's results are {}",
            outs.len(),
            program.output_names().join(", ")
        )));
    }
    let outputs = results.iter().enumerate().map(|(index, result)| match outs.get(index) {
        Some(out) => {
            settings.casting.check(Role::Out(index), result.dtype(), out.dtype)?;
            out.layout_as(result.dtype())
        }
        None => packed(result.extents(), result.dtype(), call, settings.order),
    });
    let outputs = outputs.collect::<PyResult<Vec<_>>>()?;
    Prepared::new(&program.graph().bind_into(&layouts, &outputs).or_raise()?, call, settings)
}
