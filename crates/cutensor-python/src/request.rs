//! What a call asks for, and the plan that answers it for one set of layouts.

use std::ffi::CString;
use std::sync::Arc;

use cutensor::{DType, Device, Lower, Plan, PlanOptions, TensorDescriptor};
use pyo3::exceptions::{PyRuntimeWarning, PyValueError};
use pyo3::prelude::*;

use crate::array::Array;
use crate::call::Call;
use crate::error::OrRaise;
use crate::execution::Length;
use crate::options::{Order, Settings};
use crate::{devices, einsum, fused};

#[derive(Clone, Eq, Hash, PartialEq)]
pub enum Task {
    Einsum(String),
    Program(Arc<fused::Text>),
}

#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Request {
    pub task: Task,
    pub settings: Settings,
}

/// All that a plan depends on.
#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Key {
    pub request: Request,
    pub layouts: Vec<isize>,
}

/// A plan's tensors have the layouts of the call's arrays, or of their copies where it cannot reach them.
pub struct Prepared {
    /// On the CPU it is kept on no threads, so that it holds no pool that a fork or the caller has
    /// replaced. It is absent only while it is dropped.
    plan: Option<Plan>,
    pub length: Length,
    /// If the result is only a view of the one input, the axis of it that each of the input's becomes.
    pub view: Option<Vec<usize>>,
}

impl Key {
    /// The plan of a recent call like this one, or else a new one.
    pub fn prepared(&self, call: &Call<'_>) -> PyResult<Arc<Prepared>> {
        if let Some(known) = devices::recent_plan(call.py, self) {
            return Ok(known);
        }
        let Request { task, settings } = &self.request;
        let prepared = Arc::new(match task {
            Task::Einsum(equation) => einsum::prepare(equation, call, settings)?,
            Task::Program(text) => fused::prepare(text, call, settings)?,
        });
        devices::keep_plan(call.py, self.clone(), Arc::clone(&prepared));
        Ok(prepared)
    }
}

impl Prepared {
    pub fn new(
        operation: &(impl Lower + Sync),
        call: &Call<'_>,
        settings: &Settings,
    ) -> PyResult<Self> {
        let (py, default) = (call.py, PlanOptions::new());
        let device = devices::get(py, call.place)?;
        let options = settings.planning.as_deref().unwrap_or(&default);
        let plan = devices::detach(py, device.is_cuda(), || device.plan_with(operation, options));
        let plan = plan.or_raise()?;
        let explanation = plan.explain();
        for note in explanation.notes() {
            PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &CString::new(&**note)?, 1)?;
        }
        let plan =
            if device.is_cuda() { plan } else { plan.on(&Device::cpu_serial()).or_raise()? };
        Ok(Self { plan: Some(plan), length: Length::of(&explanation), view: None })
    }

    pub fn plan(&self) -> &Plan {
        self.plan.as_ref().expect("it is not being dropped")
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        devices::keeping_context(self.plan().device().is_cuda(), || self.plan = None);
    }
}

/// The layout of a new result, for any order but one that follows the inputs axis by axis.
pub fn packed(
    extents: &[usize],
    dtype: DType,
    call: &Call<'_>,
    order: Order,
) -> PyResult<TensorDescriptor> {
    let is_like = |input: &Array<'_>, packing: fn(&[usize], DType) -> cutensor::Result<_>| {
        let own = input.layout_as(input.dtype).ok().zip(packing(&input.extents, input.dtype).ok());
        own.is_some_and(|(own, packed)| own.is_equivalent(&packed))
    };
    let all_are = |packing| call.inputs.iter().all(|input| is_like(input, packing));
    let is_column_major = match order {
        Order::ColumnMajor if call.is_foreign() => {
            return Err(PyValueError::new_err(
                "order='F' is for NumPy's arrays; pass an `out` of that layout",
            ));
        }
        Order::RowMajor => false,
        Order::ColumnMajor => true,
        Order::Any | Order::Keep => {
            !call.is_foreign()
                && all_are(TensorDescriptor::column_major)
                && !all_are(TensorDescriptor::contiguous)
        }
    };
    match is_column_major {
        true => TensorDescriptor::column_major(extents, dtype),
        false => TensorDescriptor::contiguous(extents, dtype),
    }
    .or_raise()
}
