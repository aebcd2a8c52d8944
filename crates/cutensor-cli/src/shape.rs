//! Shapes as people type them: `2x3`, or as Python prints them, `(2, 3)`.

use crate::failure::{Failure, Outcome};

const OPENERS: [char; 2] = ['(', '['];
const CLOSERS: [char; 2] = [')', ']'];

/// The items of a list, which commas outside brackets separate. The list may itself be in brackets.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let items = bracketed(list).filter(|items| items.starts_with(OPENERS)).unwrap_or(list);
    let mut depth = 0;
    items.split(move |character| {
        depth += i32::from(OPENERS.contains(&character)) - i32::from(CLOSERS.contains(&character));
        character == ',' && depth == 0
    })
}

pub fn extents(shape: &str) -> Outcome<Vec<usize>> {
    let numbers: Vec<&str> = match bracketed(shape) {
        Some(tuple) => tuple.split_terminator(',').collect(),
        None if shape.trim() == "-" => vec![],
        None => shape.split(['x', 'X', '×', '*']).collect(),
    };
    let extents = numbers.iter().map(|number| number.trim().parse());
    extents.collect::<Result<_, _>>().map_err(|error| {
        Failure::input(format!(
            "cannot read the shape '{shape}' ({error}); write extents as 512x256 or (512, 256), a \
             scalar as -, and commas between operands"
        ))
    })
}

fn bracketed(text: &str) -> Option<&str> {
    Some(text.trim().strip_prefix(OPENERS)?.strip_suffix(CLOSERS)?.trim())
}
