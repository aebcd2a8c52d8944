//! The checks of an execution's arguments.

use std::ops::Range;

use cutensor::{Device, Input, Result, Scalar, TensorDescriptor, TensorView, TensorViewMut};

use crate::grid::{self, Held, Window};
use crate::{Job, invalid};

pub(super) struct Arguments<'a, 'o> {
    pub(super) factors: Vec<Held<TensorView<'a>>>,
    /// None also if it is the output itself, or there is no output.
    pub(super) addend: Option<Held<TensorView<'a>>>,
    pub(super) output: Option<Held<TensorViewMut<'o>>>,
    /// The slices that add to the output's window.
    pub(super) wanted: Range<usize>,
    pub(super) scalars: &'a [Scalar],
}

impl<'a, 'o> Arguments<'a, 'o> {
    pub(super) fn check(
        job: &Job<'_>,
        inputs: &'a [Input<'a>],
        output: Option<TensorViewMut<'o>>,
        scalars: &'a [Scalar],
    ) -> Result<Self> {
        let operation = &job.problem.operation;
        check_count("input", operation.inputs().len(), inputs.len())?;
        check_count("scalar", operation.scalar_count(), scalars.len())?;
        let arithmetic = job.problem.arithmetic();
        if let Some(index) = scalars.iter().position(|it| !it.is_factor_of(arithmetic)) {
            let value = scalars[index];
            return Err(invalid(format!(
                "scalar {index} is {value}, which {arithmetic} cannot hold"
            )));
        }
        let (host, windows) = (Device::cpu_serial(), job.input_windows());
        let held =
            |name: &str, view: &TensorView<'_>, whole: &TensorDescriptor, window: &Window| {
                if !(view.is_on(&job.device) || view.is_on(&host)) {
                    return Err(invalid(format!(
                        "{name} is neither in host memory nor on {}",
                        job.device
                    )));
                }
                held_window(name, view.descriptor(), whole, window)
            };
        let input = |index: usize| {
            let (name, whole) = (format!("input {index}"), operation.inputs()[index].tensor());
            let Input::View(view) = &inputs[index] else {
                return Err(invalid(format!(
                    "{name} must be a view; only an addend may be the output"
                )));
            };
            Ok(Held { held: held(&name, view, whole, &windows[index])?, view: view.clone() })
        };
        let count = job.problem.factors().len();
        let factors = (0..count).map(input).collect::<Result<_>>()?;
        let Some(view) = output else {
            return Ok(Self { factors, addend: None, output: None, wanted: 0..0, scalars });
        };
        let held = held("the output", &view.view(), operation.output(), &job.output_window())?;
        let is_whole = view.descriptor().extents() == operation.output().extents();
        let wanted = if is_whole { 0..job.grid.count } else { job.grid.filling(&job.share()) };
        let addend = match (job.problem.addend(), inputs.get(count)) {
            (Some(addend), Some(Input::Output(0))) => {
                let (modes, output) = (operation.output_modes(), operation.output());
                let is_alike = (addend.modes(), addend.tensor().extents(), addend.tensor().dtype())
                    == (modes, output.extents(), output.dtype());
                if !is_alike {
                    return Err(invalid(format!(
                        "input {count} cannot be the output, since their types, modes or extents differ"
                    )));
                }
                None
            }
            (Some(addend), _) => {
                let given = input(count)?;
                let needed = job.grid.window_of(addend, &wanted);
                let covers = |(held, it): (&Range<_>, &Range<_>)| {
                    held.start <= it.start && it.end <= held.end
                };
                if !given.held.iter().zip(&needed).all(covers) {
                    return Err(invalid(format!(
                        "input {count} must be whole, since the output is"
                    )));
                }
                if given.view.is_on(&host) != view.view().is_on(&host) {
                    return Err(invalid(format!("input {count} must be where the output is")));
                }
                Some(given)
            }
            (None, _) => None,
        };
        Ok(Self { factors, addend, output: Some(Held { view, held }), wanted, scalars })
    }
}

fn check_count(what: &str, expected: usize, found: usize) -> Result<()> {
    match found == expected {
        true => Ok(()),
        false => Err(invalid(format!("the job takes {expected} {what}(s), but got {found}"))),
    }
}

/// Which part of `whole` the caller has given.
fn held_window(
    name: &str,
    given: &TensorDescriptor,
    whole: &TensorDescriptor,
    window: &Window,
) -> Result<Window> {
    let (dtype, lengths) = (whole.dtype(), grid::lengths(window));
    if given.dtype() == dtype && given.extents() == whole.extents() {
        Ok(whole.extents().iter().map(|&extent| 0..extent).collect())
    } else if given.dtype() == dtype && given.extents() == lengths {
        Ok(window.clone())
    } else {
        Err(invalid(format!(
            "{name} is {}{:?}, but must be the whole {dtype}{:?} or this rank's window {window:?} of it",
            given.dtype(),
            given.extents(),
            whole.extents()
        )))
    }
}
