//! Broadcasting: the extent on which the tensors of an operation agree, for each mode or axis.

use std::collections::BTreeMap;

use crate::invalid::{Invalid, Role};
use crate::{Mode, OperandDescriptor, Result};

/// The extent that two broadcast to, if they are equal or one is 1.
fn join(first: usize, second: usize) -> Option<usize> {
    if first == 1 { Some(second) } else { (second == 1 || second == first).then_some(first) }
}

/// The extents that two tensors broadcast to by NumPy's rule, which aligns their last axes.
pub fn broadcast(left: &[usize], right: &[usize]) -> Option<Vec<usize>> {
    let (longer, shorter) = if left.len() < right.len() { (right, left) } else { (left, right) };
    let mut extents = longer.to_vec();
    for (extent, &other) in extents.iter_mut().rev().zip(shorter.iter().rev()) {
        *extent = join(*extent, other)?;
    }
    Some(extents)
}

/// How messages spell a mode.
pub(crate) type ModeNames<'a> = &'a dyn Fn(Mode) -> String;

/// Spells a mode as its number, and as its letter too, since callers often write `'i' as Mode`.
pub(crate) fn numbered(mode: Mode) -> String {
    match u8::try_from(mode) {
        Ok(letter) if letter.is_ascii_alphabetic() => {
            format!("mode {mode} ('{}')", char::from(letter))
        }
        _ => format!("mode {mode}"),
    }
}

/// The full extent of every mode, and the tensor that fixed it.
#[derive(Default)]
pub(crate) struct Extents(BTreeMap<Mode, (usize, Role)>);

impl Extents {
    /// Joins the extents of `inputs`: those of one mode agree or are 1.
    pub(crate) fn of<'a>(
        inputs: impl IntoIterator<Item = &'a OperandDescriptor>,
        names: ModeNames,
    ) -> Result<Self> {
        let mut extents = Self::default();
        for (index, input) in inputs.into_iter().enumerate() {
            let role = Role::Input(index);
            for (axis, (mode, extent)) in input.labelled_extents().enumerate() {
                let earlier = input.labelled_extents().take(axis).find(|&(other, _)| other == mode);
                if let Some((_, first)) = earlier.filter(|&(_, first)| first != extent) {
                    return Err(Invalid::Diagonal {
                        role,
                        mode: names(mode),
                        first,
                        second: extent,
                    }
                    .into());
                }
                let known = extents.0.entry(mode).or_insert((extent, role));
                if known.0 == 1 {
                    *known = (extent, role);
                } else if join(known.0, extent).is_none() {
                    let (first, first_role) = *known;
                    let mode = names(mode);
                    return Err(Invalid::Extents {
                        mode,
                        first_role,
                        first,
                        second_role: role,
                        second: extent,
                    }
                    .into());
                }
            }
        }
        Ok(extents)
    }

    /// Adds an output, whose modes are distinct and have the full extent.
    pub(crate) fn add_output(&mut self, output: &OperandDescriptor) -> Result<()> {
        for (axis, (mode, found)) in output.labelled_extents().enumerate() {
            if output.modes()[..axis].contains(&mode) {
                return Err(Invalid::RepeatedOutputMode { mode: numbered(mode) }.into());
            }
            if let Some(&(expected, role)) = self.0.get(&mode)
                && expected != found
                && (expected != 1 || role == Role::Output)
            {
                return Err(
                    Invalid::OutputExtent { mode: numbered(mode), found, expected, role }.into()
                );
            }
            self.0.insert(mode, (found, Role::Output));
        }
        Ok(())
    }

    /// The full extent of `mode`; 1 if no tensor has it.
    pub(crate) fn get(&self, mode: Mode) -> usize {
        self.0.get(&mode).map_or(1, |&(extent, _)| extent)
    }

    pub(crate) fn contains(&self, mode: Mode) -> bool {
        self.0.contains_key(&mode)
    }

    /// Every mode with its full extent, in the order of their numbers.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Mode, usize)> + '_ {
        self.0.iter().map(|(&mode, &(extent, _))| (mode, extent))
    }
}
