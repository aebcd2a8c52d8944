//! Cuts as callers write them: modes, each with the length of its pieces.

use std::collections::{BTreeMap, BTreeSet};

use super::problem::Problem;
use super::slicer::MOST_RAGGED;
use crate::extents::numbered;
use crate::lowering::Cut;
use crate::{Error, ErrorKind, Mode, PlanOptions, Result};

#[derive(Debug, thiserror::Error)]
enum Mistake {
    #[error("only a dense sum of products of two or more factors has slices")]
    NoNetwork,
    #[error("no factor has it")]
    Unknown,
    #[error("it is listed twice")]
    Repeated,
    #[error("its pieces would have length 0")]
    Empty,
    #[error("it is summed within input {input}, before any pair")]
    Alone { input: usize },
    #[error(
        "pieces of {length} leave a remainder of its extent {extent}, and at most {MOST_RAGGED} modes may have one"
    )]
    Ragged { length: usize, extent: usize },
    #[error("with its {pieces} pieces there would be more than {} slices", usize::MAX)]
    Uncountable { pieces: usize },
}

fn refusal(mode: Mode, mistake: &Mistake) -> Error {
    Error::new(ErrorKind::Invalid, format!("{} cannot be sliced: {mistake}", numbered(mode)))
}

/// Checks that the caller gives no cuts, for an operation that can have none.
pub(super) fn check_none(options: &PlanOptions) -> Result<()> {
    match options.sliced_modes() {
        Some(&[(mode, _), ..]) => Err(refusal(mode, &Mistake::NoNetwork)),
        _ => Ok(()),
    }
}

/// Checks the caller's cuts, and gives the length of each label's pieces.
pub(super) fn lengths(problem: &Problem<'_>, options: &PlanOptions) -> Result<Vec<usize>> {
    let mut lengths = problem.extents.clone();
    let Some(given) = options.sliced_modes() else { return Ok(lengths) };
    let factors = &problem.operation.inputs()[..problem.inputs.len()];
    let holder_of: BTreeMap<Mode, usize> = (factors.iter().enumerate())
        .flat_map(|(input, factor)| factor.modes().iter().map(move |&mode| (mode, input)))
        .collect();
    let label_of: BTreeMap<_, _> = problem.modes.iter().copied().zip(0..).collect();
    let holders = problem.network.holders();
    let (mut seen, mut count, mut ragged) = (BTreeSet::new(), 1usize, 0);
    let mut cut = |mode: Mode, length: usize| {
        let &input = holder_of.get(&mode).ok_or(Mistake::Unknown)?;
        if !seen.insert(mode) {
            return Err(Mistake::Repeated);
        }
        if length == 0 {
            return Err(Mistake::Empty);
        }
        // One piece is no cut, so a plan can be kept for smaller tensors too.
        let Some(&label) = label_of.get(&mode).filter(|&&label| length < problem.extents[label])
        else {
            return Ok(());
        };
        if holders[label].is_empty() {
            return Err(Mistake::Alone { input });
        }
        let Cut { pieces, is_ragged, .. } = problem.cut(label, length);
        ragged += usize::from(is_ragged);
        if ragged > MOST_RAGGED {
            return Err(Mistake::Ragged { length, extent: problem.extents[label] });
        }
        count = count.checked_mul(pieces).ok_or(Mistake::Uncountable { pieces })?;
        lengths[label] = length;
        Ok(())
    };
    for &(mode, length) in given {
        cut(mode, length).map_err(|mistake| refusal(mode, &mistake))?;
    }
    Ok(lengths)
}
