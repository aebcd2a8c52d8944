//! The layout and the value of a permutation's padding, which the header hardly describes.

use cutensor_core::{DType, Result};

use super::trial::{Formula, Trial, encode};
use super::{Affects, Probes, layout};
use crate::route::Border;

const VALUE: f32 = -7.0;
/// What the output's memory holds beforehand.
const UNTOUCHED: f64 = 99.0;
/// More than any reading of the attributes would write.
const OUTPUT_ELEMENTS: usize = 64;

/// A 3 x 2 result with one row of padding above it and one column after it.
const PADDED: &str = "-7 1 3 5 -7 2 4 6 -7 -7 -7 -7";
/// The same in columns of five elements, of which the last is no part of the tensor.
const PADDED_WITH_GAPS: &str = "-7 1 3 5 99 -7 2 4 6 99 -7 -7 -7 -7";

impl Probes<'_> {
    pub(super) fn padding(&mut self) {
        let written = |trial: &Trial, column_stride| {
            let mut output = padded_transpose(trial, column_stride, 1.0)?;
            while output.pop_if(|last| f64::from(*last) == UNTOUCHED).is_some() {}
            Ok(output.iter().map(f32::to_string).collect::<Vec<_>>().join(" "))
        };
        self.rely_on("permute: with padding", PADDED, |trial| written(trial, 4));
        // Routing gives it no such output.
        self.ask(
            "permute: padding in an output with gaps",
            PADDED_WITH_GAPS,
            Affects::Routes,
            |trial| written(trial, 5),
        );
        self.ask("permute: padding of -7 when α = 2", "-7", Affects::Routes, |trial| {
            Ok(padded_transpose(trial, 4, 2.0)?[0].to_string())
        });
    }
}

fn padded_transpose(trial: &Trial, column_stride: isize, alpha: f32) -> Result<Vec<f32>> {
    let mut call = trial.call(Formula::Permutation, DType::F32)?;
    call.operands[0].layout = layout(&[2, 3], &[1, 2], &[0, 1])?;
    call.output = layout(&[3, 2], &[1, column_stride], &[1, 0])?;
    let border = Border { left: vec![1, 0], right: vec![0, 1], value: VALUE.to_bits().into() };
    call.border = Some(Box::new(border));
    let recipe = trial.recipe(&call)?;
    let input = encode(DType::F32, (1..=6).map(f64::from));
    let tensors = [input, encode(DType::F32, [UNTOUCHED; OUTPUT_ELEMENTS])];
    let output = trial.run_on(recipe.plan(0)?, &call, &tensors, [alpha, 0.0, 0.0])?;
    Ok(output.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
}
