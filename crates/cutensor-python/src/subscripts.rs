//! Einsum's positional arguments, and its paths.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};

use crate::error::type_name;

/// The letters that stand for the numbers of sublists, in an order that sorting keeps. NumPy has the
/// first two runs.
const LETTERS: [(char, char); 4] =
    [('A', 'Z'), ('a', 'z'), ('一', '龥'), ('\u{20000}', '\u{2a6d6}')];

pub struct Parsed<'py> {
    pub equation: String,
    pub operands: Vec<Bound<'py, PyAny>>,
    pub is_interleaved: bool,
}

/// Reads an equation and its operands, or operands that are each followed by a sublist.
pub fn parse<'py>(arguments: &Bound<'py, PyTuple>) -> PyResult<Parsed<'py>> {
    if arguments.len() < 2 {
        return Err(PyValueError::new_err(
            "einsum takes an equation and its operands, or operands that are each followed by a \
             list of labels",
        ));
    }
    let first = arguments.get_borrowed_item(0)?;
    let equation = if let Ok(text) = first.cast::<PyString>() {
        text.to_str()?.to_owned()
    } else if let Ok(bytes) = first.cast::<PyBytes>() {
        bytes.call_method0("decode")?.extract()?
    } else {
        return interleaved(&Vec::from_iter(arguments));
    };
    Ok(Parsed { equation, operands: arguments.iter().skip(1).collect(), is_interleaved: false })
}

fn interleaved<'py>(arguments: &[Bound<'py, PyAny>]) -> PyResult<Parsed<'py>> {
    let (pairs, output) = arguments.as_chunks::<2>();
    let terms = pairs
        .iter()
        .enumerate()
        .map(|(index, [_, labels])| term(labels, || format!("the sublist of input {index}")));
    let mut equation = terms.collect::<PyResult<Vec<_>>>()?.join(",");
    if let [labels] = output {
        equation += "->";
        equation += &term(labels, || "the output's sublist".into())?;
    }
    let operands = pairs.iter().map(|[operand, _]| operand.clone()).collect();
    Ok(Parsed { equation, operands, is_interleaved: true })
}

fn term(labels: &Bound<'_, PyAny>, subject: impl Fn() -> String) -> PyResult<String> {
    let mistyped = |verb, found: &Bound<'_, PyAny>| {
        let (subject, found) = (subject(), type_name(found));
        PyTypeError::new_err(format!("{subject} must list integers or `...`, but {verb} {found}"))
    };
    let mut term = String::new();
    for label in labels.try_iter().map_err(|_| mistyped("is", labels))? {
        let label = label?;
        if label.is(label.py().Ellipsis()) {
            term += "...";
            continue;
        }
        let number: i128 = label.extract().map_err(|_| mistyped("has", &label))?;
        let letters = || LETTERS.into_iter().flat_map(|(first, last)| first..=last);
        match usize::try_from(number).ok().and_then(|number| letters().nth(number)) {
            Some(letter) => term.push(letter),
            None => {
                let (subject, last) = (subject(), letters().count() - 1);
                let message = format!("{subject} has the label {number}; labels are 0 to {last}");
                return Err(PyValueError::new_err(message));
            }
        }
    }
    Ok(term)
}

/// The pairs of a path whose steps each take tensors from a list of `operands` and append their
/// product. A step of one tensor only moves it. A step of more than two gives no order among them,
/// and one taken at random could cost any amount, so then the order is left to the search.
pub fn pairs(path: &[Vec<usize>], operands: usize) -> PyResult<Option<Vec<(usize, usize)>>> {
    // The path's list and ours hold the same tensors, but a step of one reorders only theirs.
    let mut theirs = Vec::from_iter(0..operands);
    let (mut ours, mut pairs) = (theirs.clone(), Vec::new());
    for (index, step) in path.iter().enumerate() {
        let left = theirs.len();
        let taken = step.iter().filter_map(|&position| theirs.get(position).copied());
        let taken: Vec<usize> = taken.collect();
        theirs.retain(|tensor| !taken.contains(tensor));
        if step.is_empty() || left - theirs.len() != step.len() {
            return Err(PyValueError::new_err(format!(
                "step {index} of the path is {step:?}, which does not name distinct positions \
                 among the {left} tensor(s) left by then"
            )));
        }
        if let [only] = taken[..] {
            theirs.push(only);
            continue;
        }
        let mut positions = (0..ours.len()).filter(|&at| taken.contains(&ours[at]));
        pairs.extend(positions.next().zip(positions.next()));
        ours.retain(|tensor| !taken.contains(tensor));
        ours.push(operands + index);
        theirs.push(operands + index);
    }
    if theirs.len() > 1 {
        let message = format!("the path leaves {} tensors, but must leave one", theirs.len());
        return Err(PyValueError::new_err(message));
    }
    Ok((operands > 2 && pairs.len() + 1 == operands).then_some(pairs))
}
