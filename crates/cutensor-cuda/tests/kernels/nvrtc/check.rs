//! Runs an einsum and compares it with plain loops.

use cutensor_core::DType::{self, Bool};
use num_complex::Complex64;

use super::{Input, Outcome, Run};
use crate::array::Array;
use crate::works::{Space, arrays, sum_product};

/// Runs 2·Σ(product of `factors`) + 3·(the output's old value) in place, and checks it.
#[track_caller]
pub fn check_arrays(factors: Vec<Array>, output: Array, family: &str, profile: bool) -> Outcome {
    let factors: Vec<_> =
        factors.into_iter().zip(1..).map(|(array, seed)| array.random(seed)).collect();
    let old = output.random(0);
    let (alpha, beta) = if old.dtype() == Bool { (1, 1) } else { (2, 3) };
    let mut run = Run { scalars: &[alpha.into(), beta.into()], profile, ..Run::new(&factors) };
    run.inputs.push(Input::Output(0));
    let outcome = run.run(&sum_product(&factors, Some(&old), &old), std::slice::from_ref(&old));
    assert!(outcome.why.contains(family), "{}", outcome.why);

    let mut summed: Vec<_> = factors.iter().flat_map(|factor| factor.axes.clone()).collect();
    summed.retain(|axis| !old.axes.contains(axis));
    summed.sort_unstable();
    summed.dedup();
    outcome.outputs[0].assert_is(|row| {
        let term = |point| factors.iter().map(|factor| factor.number(point)).product::<Complex64>();
        row.along(&summed).into_iter().map(term).sum::<Complex64>() * f64::from(alpha)
            + old.number(row) * f64::from(beta)
    });
    outcome
}

#[track_caller]
pub fn check(equation: &str, space: Space, dtype: DType, family: &str) {
    let (factors, output) = arrays(equation, space, dtype);
    check_arrays(factors, output, family, false);
}
