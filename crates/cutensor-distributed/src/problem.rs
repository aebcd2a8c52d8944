//! An operation as the sum that ranks share, and the scaling and addend that come after it.

use std::collections::BTreeMap;

use cutensor::{
    DType, Error, ErrorKind, Mode, OperandDescriptor, OperationDescriptor, PlanOptions,
    ReductionOp, Result, TensorDescriptor, UnaryOp,
};
use cutensor_core::operation::Form;

#[derive(Debug)]
pub(crate) struct Problem {
    /// As the caller gave it.
    pub(crate) operation: OperationDescriptor,
    /// Its factors alone, summed into a packed tensor of the arithmetic's type. That has no mode
    /// along which the result is only repeated.
    pub(crate) sum: OperationDescriptor,
    /// The extent of each mode of the factors.
    pub(crate) extents: BTreeMap<Mode, usize>,
}

impl Problem {
    pub(crate) fn new(operation: &OperationDescriptor, options: &PlanOptions) -> Result<Self> {
        let count = match operation.form() {
            Form::SumProduct { factors } => factors,
            Form::Reduction(ReductionOp::Sum) => 1,
            Form::Permutation if operation.padding().is_none() => 1,
            _ => return Err(unsupported(&format!("this {}", operation.kind().name()))),
        };
        let factors = &operation.inputs()[..count];
        let axes = factors.iter().flat_map(|it| it.modes().iter().zip(it.tensor().extents()));
        // An axis of extent 1 is broadcast.
        let extents: BTreeMap<_, _> = axes.filter(|it| *it.1 != 1).map(|(&m, &e)| (m, e)).collect();
        let mut modes = operation.output_modes().to_vec();
        // Only the gradient of a diagonal has such an output.
        if (1..modes.len()).any(|axis| modes[..axis].contains(&modes[axis])) {
            return Err(unsupported("an output with a repeated mode"));
        }
        modes.retain(|mode| extents.contains_key(mode));
        let shape: Vec<_> = modes.iter().map(|mode| extents[mode]).collect();
        let compute = options.compute_type().unwrap_or(operation.compute_type());
        let sum_product = |addend, output, modes: &[Mode]| {
            OperationDescriptor::sum_product(factors.into(), addend, output, modes, compute)
        };
        let addend = operation.inputs().get(count).cloned();
        let whole = sum_product(addend, operation.output().clone(), operation.output_modes())?;
        let output = TensorDescriptor::contiguous(&shape, whole.arithmetic_type())?;
        let sum = sum_product(None, output, &modes)?;
        Ok(Self { operation: operation.clone(), sum, extents })
    }

    pub(crate) fn factors(&self) -> &[OperandDescriptor] {
        self.sum.inputs()
    }

    pub(crate) fn addend(&self) -> Option<&OperandDescriptor> {
        self.operation.inputs().get(self.factors().len())
    }

    pub(crate) fn arithmetic(&self) -> DType {
        self.sum.output().dtype()
    }

    /// All that decides the result but the data, a line for each part. Layouts do not. Checkpoints hold
    /// these lines, so their wording is part of that format.
    pub(crate) fn description(&self) -> Vec<String> {
        let tensor = |tensor: &TensorDescriptor, modes: &[Mode]| {
            let modes: Vec<_> = modes.iter().map(|&mode| label(mode)).collect();
            format!("{}{:?} with modes {}", tensor.dtype(), tensor.extents(), modes.join(","))
        };
        let inputs = self.operation.inputs();
        let mut lines = vec![format!("{} input(s)", inputs.len())];
        for (index, input) in inputs.iter().enumerate() {
            let unary = match input.unary() {
                UnaryOp::Identity => String::new(),
                unary => format!(" under {}", unary.name()),
            };
            lines
                .push(format!("input {index} of {}{unary}", tensor(input.tensor(), input.modes())));
        }
        let output = tensor(self.operation.output(), self.operation.output_modes());
        lines.push(format!("an output of {output}"));
        lines.push(format!("{} factor(s) in {:?}", self.factors().len(), self.sum.compute_type()));
        lines
    }
}

fn unsupported(what: &str) -> Error {
    let message = format!("ranks share only dense sums of products, and not {what}");
    Error::new(ErrorKind::Unsupported, message)
}

/// An einsum's label if the mode could be one, or else its number.
fn label(mode: Mode) -> String {
    let letter = u8::try_from(mode).ok().filter(u8::is_ascii_alphabetic);
    letter.map_or_else(|| mode.to_string(), |letter| char::from(letter).into())
}

/// The first lines at which two descriptions differ.
pub(crate) fn difference<'a>(ours: &'a [String], theirs: &'a [String]) -> Option<[&'a str; 2]> {
    let line =
        |lines: &'a [String], index: usize| lines.get(index).map_or("nothing", String::as_str);
    let pairs = (0..ours.len().max(theirs.len())).map(|it| [line(ours, it), line(theirs, it)]);
    pairs.into_iter().find(|[ours, theirs]| ours != theirs)
}
