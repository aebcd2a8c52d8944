//! One call: its arrays, the copies that some of them need, and its result.

use std::sync::Arc;

use cutensor::{OperationDescriptor, Plan, Scalar, TensorDescriptor};
use cutensor_core::overlap::may_overlap;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::array::{Access, Array, Axes, Place, Role};
use crate::error::OrRaise;
use crate::execution::{self, Arguments, Length, Source};
use crate::options::Options;
use crate::request::{Key, Prepared, Request, Task};
use crate::{devices, dlpack, dtype, fused, ndarray};

/// Room for the key of a usual call.
const KEY_WORDS: usize = 48;

pub struct Call<'py> {
    pub py: Python<'py>,
    pub inputs: Vec<Array<'py>>,
    /// The caller's, if any.
    pub outs: Vec<Array<'py>>,
    pub place: Place,
    /// α and β, for an einsum.
    factors: Option<[Scalar; 2]>,
    /// Results and copies. On a GPU they must outlive the call's last step, as the rest must.
    made: Vec<Array<'py>>,
}

impl<'py> Call<'py> {
    pub fn new(
        request: &Request,
        operands: &[Bound<'py, PyAny>],
        options: &Options<'py>,
    ) -> PyResult<Self> {
        let is_einsum = matches!(request.task, Task::Einsum(_));
        let mut inputs = Vec::with_capacity(operands.len());
        for (index, object) in operands.iter().enumerate() {
            inputs.push(match if is_einsum { None } else { fused::number(object, index)? } {
                Some(number) => number,
                None => Array::input(object, index, &request.settings)?,
            });
        }
        let outs = match &options.out {
            None => Vec::new(),
            Some(many) if many.is_instance_of::<PyTuple>() || many.is_instance_of::<PyList>() => {
                if many.is_empty()? {
                    return Err(PyTypeError::new_err("`out` is empty; pass None for new arrays"));
                }
                let outs = many.try_iter()?.enumerate().map(|(index, it)| Array::out(&it?, index));
                outs.collect::<PyResult<_>>()?
            }
            Some(one) => vec![Array::out(one, 0)?],
        };
        let factors = is_einsum.then_some([options.alpha, options.beta]);
        let mut call =
            Self { py: options.py, inputs, outs, place: Place::Cpu, factors, made: vec![] };
        if call.reads_out() && call.outs.is_empty() {
            return Err(PyValueError::new_err(
                "`beta` scales the old value of `out`, so it needs one",
            ));
        }
        call.settle_place()?;
        call.check_outs_are_apart()?;
        Ok(call)
    }

    /// A plan would not see outputs meet that it writes through copies.
    fn check_outs_are_apart(&self) -> PyResult<()> {
        let span = |out: &Array<'_>| {
            Some((out.layout_as(out.dtype).ok()?, out.address_as(out.dtype)? as i128))
        };
        for (second, out) in self.outs.iter().enumerate().skip(1) {
            let meets = |other: &Array<'_>| {
                let both = span(out).zip(span(other));
                both.is_some_and(|(one, other)| may_overlap(&one.0, one.1, &other.0, other.1))
            };
            if let Some(first) = self.outs[..second].iter().position(meets) {
                let (first, second) = (Role::Out(first), Role::Out(second));
                return Err(PyValueError::new_err(format!("{first} and {second} overlap")));
            }
        }
        Ok(())
    }

    /// The work runs where the arrays are. Only a single number goes to a GPU from the host.
    fn settle_place(&mut self) -> PyResult<()> {
        let roles = || {
            let inputs = (0..self.inputs.len()).map(Role::Input);
            inputs.chain((0..self.outs.len()).map(Role::Out))
        };
        let arrays = || roles().zip(self.inputs.iter().chain(&self.outs));
        let Some((first, &Array { place, .. })) = arrays().find(|it| it.1.place != Place::Cpu)
        else {
            return Ok(());
        };
        let is_number = |array: &Array<'_>| array.place == Place::Cpu && array.extents.is_empty();
        for (role, array) in arrays() {
            if array.place != place && !(matches!(role, Role::Input(_)) && is_number(array)) {
                let message = format!("{role} is on {}, but {first} is on {place}", array.place);
                return Err(PyValueError::new_err(message));
            }
        }
        for input in self.inputs.iter_mut().filter(|input| is_number(input)) {
            if !matches!(input.access, Access::Value(_)) {
                let number = input.object.call_method0("item")?;
                input.access = Access::Value(dtype::scalar("item()", &number)?);
            }
        }
        self.place = place;
        Ok(())
    }

    pub fn reads_out(&self) -> bool {
        self.factors.is_some_and(|[_, beta]| beta.to_integer() != Some(0))
    }

    /// The array whose library makes the results, unless that is NumPy.
    fn model(&self) -> Option<&Array<'py>> {
        self.inputs.iter().find(|input| input.is_foreign() && input.place == self.place)
    }

    pub fn is_foreign(&self) -> bool {
        self.model().is_some()
    }

    /// All that a plan depends on but the request.
    pub fn layouts(&self) -> Vec<isize> {
        let mut key = Vec::with_capacity(KEY_WORDS);
        let place = if let Place::Cuda(ordinal) = self.place { ordinal as isize } else { -1 };
        key.extend([place, (self.outs.len() as isize) << 1 | isize::from(self.reads_out())]);
        self.inputs.iter().chain(&self.outs).for_each(|array| array.write_key(&mut key));
        key
    }

    /// Plans and runs, unless the result is a view, as NumPy's is.
    pub fn evaluate(self, request: Request) -> PyResult<Bound<'py, PyAny>> {
        let key = Key { request, layouts: self.layouts() };
        let prepared = key.prepared(&self)?;
        let is_unscaled = || self.factors.is_some_and(|[alpha, _]| alpha.to_integer() == Some(1));
        match &prepared.view {
            Some(targets) if self.outs.is_empty() && is_unscaled() => {
                finish(ndarray::view(&self.inputs[0], targets)?, targets.is_empty())
            }
            _ => self.run(&key.request, prepared),
        }
    }

    /// `prepared` is for this call's layouts.
    pub fn run(
        mut self,
        request: &Request,
        mut prepared: Arc<Prepared>,
    ) -> PyResult<Bound<'py, PyAny>> {
        while let Some(index) = self.overlapping_out(prepared.plan()) {
            self.outs[index].access = Access::Staged;
            prepared = Key { request: request.clone(), layouts: self.layouts() }.prepared(&self)?;
        }
        let mut outcome = self.execute(&prepared);
        if let Place::Cuda(ordinal) = self.place {
            // Some steps may have been enqueued even if one failed.
            let arrays = self.inputs.iter().chain(&self.outs);
            outcome = outcome.and(dlpack::hand_back(self.py, ordinal, arrays));
        }
        outcome?;
        let is_new = self.outs.is_empty();
        let results = match is_new {
            true => &self.made[self.made.len() - prepared.plan().outputs().len()..],
            false => &self.outs,
        };
        let result = |array: &Array<'py>| match self.model() {
            _ if !is_new => Ok(array.object.clone()),
            Some(model) => dlpack::adopt(model, array),
            None => finish(array.object.clone(), array.extents.is_empty()),
        };
        match results {
            [only] => result(only),
            _ => Ok(PyTuple::new(
                self.py,
                results.iter().map(result).collect::<PyResult<Vec<_>>>()?,
            )?
            .into_any()),
        }
    }

    /// The output whose memory is exactly that of an input, if the plan can update it in place.
    fn in_place(&self, plan: &Plan, input: usize, address: usize) -> Option<usize> {
        (0..self.outs.len()).find(|&output| {
            self.outs[output].address_as(plan.outputs()[output].dtype()) == Some(address)
                && plan.allows_in_place(input, output)
        })
    }

    /// An output that the plan would write where it has still to read.
    fn overlapping_out(&self, plan: &Plan) -> Option<usize> {
        (0..self.outs.len()).find(|&output| {
            let written = &plan.outputs()[output];
            let Some(target) = self.outs[output].address_as(written.dtype()) else { return false };
            self.inputs.iter().zip(plan.inputs()).enumerate().any(|(index, (input, read))| {
                input.address_as(read.dtype()).is_some_and(|source| {
                    may_overlap(written, target as i128, read, source as i128)
                        && self.in_place(plan, index, source) != Some(output)
                })
            })
        })
    }

    /// New results are the last of `made`.
    fn execute(&mut self, prepared: &Prepared) -> PyResult<()> {
        let plan = prepared.plan().on(&devices::get(self.py, self.place)?).or_raise()?;
        let mut sources = Vec::with_capacity(plan.inputs().len());
        for (index, (input, layout)) in self.inputs.iter().zip(plan.inputs()).enumerate() {
            sources.push(match (input.access, input.address_as(layout.dtype())) {
                (Access::Value(value), _) => Source::Value(value),
                (_, Some(address)) => match self.in_place(&plan, index, address) {
                    Some(output) => Source::Output(output),
                    None => Source::Address(address),
                },
                (_, None) => {
                    let stand_in = self.made.push_mut(Array::empty(self.py, Some(input), layout)?);
                    copy(input, stand_in)?;
                    Source::Address(stand_in.address)
                }
            });
        }
        let (first_result, mut targets) = (self.made.len(), Axes::new());
        for (index, layout) in plan.outputs().iter().enumerate() {
            let out = self.outs.get(index);
            targets.push(match out.and_then(|out| out.address_as(layout.dtype())) {
                Some(address) => address,
                None => {
                    let result = Array::empty(self.py, out.or_else(|| self.model()), layout)?;
                    self.made.push_mut(result).address
                }
            });
        }
        let is_staged = |(out, layout): &(&Array<'_>, &TensorDescriptor)| {
            out.address_as(layout.dtype()).is_none()
        };
        let staged = self.outs.iter().zip(plan.outputs()).filter(is_staged);
        let mut staged = staged.map(|(out, _)| out).zip(&self.made[first_result..]);
        if self.reads_out() {
            staged.clone().try_for_each(|(out, stand_in)| copy(out, stand_in))?;
            sources.push(Source::Output(0));
        }
        let scalars = self.factors.as_ref().map_or(&[][..], |it| &it[..=self.reads_out().into()]);
        let arguments = Arguments { inputs: &sources, outputs: &targets, scalars };
        // SAFETY: the plan was made for the layouts and the place of these arrays, and the copies and
        // results for the plan's. `self` keeps them all until `run` has handed them back. The caller's
        // outputs are writable, and a new one that is read has been filled.
        unsafe { execution::run(self.py, &plan, prepared.length, &arguments) }?;
        staged.try_for_each(|(out, stand_in)| copy(stand_in, out))
    }
}

/// Assigns to an array with the same extents, kind and place. It is the caller's `out`, or one that we made.
fn copy(from: &Array<'_>, to: &Array<'_>) -> PyResult<()> {
    if !from.is_foreign() {
        return ndarray::copy(from, to);
    }
    let py = from.object.py();
    let layout =
        |array: &Array<'_>| TensorDescriptor::strided(&array.extents, &array.strides, array.dtype);
    let device = devices::get(py, from.place)?;
    let (source, target) = (layout(from).or_raise()?, layout(to).or_raise()?);
    let plan = devices::detach(py, device.is_cuda(), || {
        let operation = OperationDescriptor::einsum("...", &[source])?;
        device.plan_cached(&operation.with_output(target)?)
    });
    let inputs = [Source::Address(from.address)];
    let arguments = Arguments { inputs: &inputs, outputs: &[to.address], scalars: &[Scalar::ONE] };
    // SAFETY: the plan is for the layouts of these arrays, which the call keeps, and `to` is writable.
    unsafe { execution::run(py, &plan.or_raise()?, Length::Long, &arguments) }
}

/// NumPy gives a result of rank 0 as a scalar.
fn finish(result: Bound<'_, PyAny>, is_scalar: bool) -> PyResult<Bound<'_, PyAny>> {
    if is_scalar { result.get_item(()) } else { Ok(result) }
}
