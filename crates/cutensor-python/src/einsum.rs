//! The operation of an einsum, with NumPy's rules for types and for the layout of the result.

use cutensor::{DType, Mode, OperandDescriptor, OperationDescriptor, TensorDescriptor};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::array::Role;
use crate::call::Call;
use crate::dtype::{self, Casting};
use crate::error::OrRaise;
use crate::options::{Order, Settings};
use crate::request::{Prepared, packed};

pub fn prepare(equation: &str, call: &Call<'_>, settings: &Settings) -> PyResult<Prepared> {
    // As in NumPy, the type of `out` has a say in that of the arithmetic.
    let common = DType::promote_all(call.inputs.iter().chain(&call.outs).map(|array| array.dtype));
    let dtype = settings.dtype.or(common).expect("an einsum has an operand");
    let layouts = call.inputs.iter().enumerate().map(|(index, input)| {
        settings.casting.check(Role::Input(index), input.dtype, dtype)?;
        // A plan widens as it loads. Only a cast that may lose something is a copy.
        input.layout_as(if Casting::Safe.allows(input.dtype, dtype) { input.dtype } else { dtype })
    });
    let layouts = layouts.collect::<PyResult<Vec<_>>>()?;
    let operation = OperationDescriptor::einsum(equation, &layouts).or_raise()?;
    let extents = operation.output().extents();
    let output = match &call.outs[..] {
        [] if settings.order == Order::Keep && !call.is_foreign() => {
            like_inputs(&operation, dtype)?
        }
        [] => packed(extents, dtype, call, settings.order)?,
        [out] => {
            let fits = |(&found, &own): (&usize, &usize)| found == own || own == 1;
            if out.extents.len() != extents.len() || !out.extents.iter().zip(extents).all(fits) {
                return Err(PyValueError::new_err(format!(
                    "`out` has extents {:?}, but the result has {extents:?}",
                    &out.extents[..]
                )));
            }
            settings.casting.check(Role::Out(0), dtype, out.dtype)?;
            if call.reads_out() && !settings.casting.allows(out.dtype, dtype) {
                let [old, new] = [out.dtype, dtype].map(dtype::name);
                return Err(PyTypeError::new_err(format!(
                    "`beta` would round the old value of `out` from {old} to {new}; leave out `dtype`"
                )));
            }
            out.layout_as(dtype)?
        }
        outs => {
            let message = format!("an einsum has one result, but `out` has {}", outs.len());
            return Err(PyValueError::new_err(message));
        }
    };
    let mut operation = operation.with_output(output).or_raise()?;
    let view = match (&call.inputs[..], operation.inputs(), settings.order) {
        ([only], [input], Order::Keep) if only.dtype == dtype && !only.is_foreign() => {
            let target = |mode| operation.output_modes().iter().position(|it| it == mode);
            input.modes().iter().map(target).collect()
        }
        _ => None,
    };
    if call.reads_out() {
        operation = operation.with_addend().or_raise()?;
    }
    let mut prepared = Prepared::new(&operation, call, settings)?;
    prepared.view = view;
    Ok(prepared)
}

/// The layout for `order='K'`. Each axis in turn moves before those that have larger strides in the
/// inputs, as in NumPy's iterator. That pays where nothing is summed, and suits column-major programs.
/// Any other result is row-major, which is as fast to write and faster for the caller to add to.
fn like_inputs(operation: &OperationDescriptor, dtype: DType) -> PyResult<TensorDescriptor> {
    let (inputs, output) = (operation.inputs(), operation.output_modes());
    let extents = operation.output().extents();
    fn steps(input: &OperandDescriptor) -> impl Iterator<Item = (Mode, usize)> {
        let axes = input.modes().iter().zip(input.tensor().axes());
        axes.filter(|&(_, (extent, stride))| extent > 1 && stride != 0)
            .map(|(&mode, (_, stride))| (mode, stride.unsigned_abs()))
    }
    let is_row_major = |input| steps(input).is_sorted_by(|outer, inner| outer.1 >= inner.1);
    let is_column_major = |input| steps(input).is_sorted_by_key(|(_, step)| step);
    let summed = inputs.iter().flat_map(|it| it.modes()).filter(|mode| !output.contains(mode));
    let is_followed = summed.clone().next().is_none() || inputs.iter().all(is_column_major);
    if inputs.len() > 2 || inputs.iter().all(is_row_major) || !is_followed {
        return TensorDescriptor::contiguous(extents, dtype).or_raise();
    }
    // Whether `mode` is finer than `other` in every input that has both, if any has.
    let is_finer = |mode: Mode, other: Mode| {
        let step = |input, mode| Some(steps(input).find(|it| it.0 == mode)?.1);
        let verdicts = inputs.iter().filter_map(|it| Some(step(it, mode)? < step(it, other)?));
        verdicts.reduce(|all, this| all && this)
    };
    let mut finest_first: Vec<Mode> = Vec::new();
    for &mode in summed.chain(output.iter().rev()) {
        if !finest_first.contains(&mode) {
            let verdicts = (0..finest_first.len())
                .rev()
                .filter_map(|at| Some((at, is_finer(mode, finest_first[at])?)));
            let place = verdicts.take_while(|&(_, is_finer)| is_finer).last();
            finest_first.insert(place.map_or(finest_first.len(), |(at, _)| at), mode);
        }
    }
    let (mut strides, mut stride) = (vec![0; output.len()], 1isize);
    for axis in finest_first.iter().filter_map(|mode| output.iter().position(|it| it == mode)) {
        strides[axis] = stride;
        stride *= extents[axis].max(1) as isize;
    }
    TensorDescriptor::strided(extents, &strides, dtype).or_raise()
}
