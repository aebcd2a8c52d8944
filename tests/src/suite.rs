//! The suite that every back end must pass.
//!
//! Random cases are the same on every run. `PROPTEST_RNG_SEED` gives others.

use std::cell::Cell;

use cutensor::{BinaryOp, ComputeType, DType, Device, PlanOptions, ReductionOp, UnaryOp};
use fastrand::Rng;
use proptest::prelude::{Strategy, any};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};

use crate::generate::{Data, FLOATING, Layouts, Operators, Recipe, Shapes, Types};
use crate::runner::try_check;
use crate::{Array, Case, Formula, Tally};

/// The types, layouts and operators that cuTENSOR has.
pub const NATIVE: Recipe = Recipe {
    shapes: Shapes::Regular,
    layouts: Layouts::Padded,
    types: Types::Uniform(FLOATING),
    factors: 5,
    operators: Operators::Basic,
    data: &[Data::Exact, Data::Random],
};

/// Every layout and way of passing an input.
pub const LAYOUTS: Recipe =
    Recipe { shapes: Shapes::Irregular, layouts: Layouts::Overlapping, ..NATIVE };

/// Every element type and mixture of types.
pub const MIXED_TYPES: Recipe = Recipe {
    types: Types::Mixed,
    operators: Operators::Any,
    data: &[Data::Exact, Data::Random, Data::Extreme],
    ..LAYOUTS
};

/// Every compute type.
pub const COMPUTE_TYPES: Recipe = Recipe { types: Types::AnyCompute, ..NATIVE };

/// Every operator in combination, with infinities, NaN and the edges of each type.
pub const SPECIAL_VALUES: Recipe = Recipe {
    types: Types::Uniform(DType::ALL),
    operators: Operators::Any,
    data: &[Data::Sprinkled, Data::Extreme],
    ..NATIVE
};

/// Ranks up to 64.
pub const HIGH_RANKS: Recipe = Recipe { shapes: Shapes::HighRank, ..LAYOUTS };

/// Sizes that cross vector, tile and thread boundaries.
pub const LARGE: Recipe = Recipe {
    shapes: Shapes::Large,
    types: Types::Uniform({
        use DType::*;
        &[F32, F32, F32, F64, F64, F16, BF16, ComplexF32, ComplexF64, Bool, U8, I16, I32, U64]
    }),
    operators: Operators::Any,
    data: &[Data::Exact, Data::Exact, Data::Random],
    ..LAYOUTS
};

/// Checks `cases` seeded cases, each with at most `volume` combinations of indices.
///
/// # Panics
/// With the smallest failing case that it finds.
pub fn random(recipe: &Recipe, cases: u32, volume: usize, device: &Device, options: &PlanOptions) {
    let mut config =
        Config { cases, failure_persistence: None, max_shrink_iters: 24, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let total = Cell::new(Tally::default());
    let outcome =
        TestRunner::new(config).run(&(any::<u64>().no_shrink(), 1..=volume), |(seed, volume)| {
            let (_, mut tally, _) = try_check(&recipe.case(seed, volume), device, options)
                .map_err(TestCaseError::fail)?;
            tally += total.get();
            total.set(tally);
            Ok(())
        });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    require_substance(total.get());
}

/// Guards against a suite that passes because the reference allows anything.
fn require_substance(tally: Tally) {
    assert!(tally.checked > 3 * tally.unspecified, "too little was checked: {tally:?}");
}

/// Checks each of `cases`, and returns the plans that ran.
///
/// # Panics
/// With every case that fails.
pub fn check_all(
    cases: impl IntoIterator<Item = Case>,
    device: &Device,
    options: &PlanOptions,
) -> Vec<cutensor::Plan> {
    let (mut total, mut plans, mut failures) = (Tally::default(), Vec::new(), Vec::new());
    for case in cases {
        match try_check(&case, device, options) {
            Ok((_, tally, plan)) => {
                total += tally;
                plans.push(plan);
            }
            Err(why) => failures.push(why),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    require_substance(total);
    plans
}

/// A vector long enough for whole vectors and a tail, and to meet every extreme value.
fn extremes(rng: &mut Rng, dtype: DType, len: usize) -> Array {
    // Many functions of huge complex numbers are ill-conditioned, so those get fewer extremes.
    let choices: &[Data] = if dtype.is_complex() {
        &[Data::Random, Data::Exact, Data::Extreme]
    } else {
        &[Data::Extreme]
    };
    Array::from_fn(dtype, &[len], |position| choices[position % choices.len()].draw(rng, dtype))
}

fn arithmetic_for(dtype: DType) -> DType {
    crate::reference::arithmetic_type(ComputeType::for_dtype(dtype), &[dtype], dtype)
}

/// Each unary operator by itself, in each of `types` that has it.
pub fn unary_operators(types: &[DType]) -> Vec<Case> {
    let rng = &mut Rng::with_seed(2);
    let mut cases = Vec::new();
    for &dtype in types {
        for &unary in UnaryOp::ALL.iter().filter(|unary| unary.supports(arithmetic_for(dtype))) {
            let mut case = Case::new(Formula::Permutation, "i->i", [extremes(rng, dtype, 515)]);
            case.inputs[0].unary = unary;
            cases.push(case);
        }
    }
    cases
}

/// Each binary operator and reduction by itself, in each of `types` that has it.
pub fn binary_operators(types: &[DType]) -> Vec<Case> {
    let rng = &mut Rng::with_seed(3);
    let mut cases = Vec::new();
    for &dtype in types {
        let supported =
            |operator: BinaryOp| operator.supports(arithmetic_for(dtype)) && operator.keeps_type();
        for &operator in BinaryOp::ALL.iter().filter(|&&operator| supported(operator)) {
            cases.push(Case::new(
                Formula::Binary(operator),
                "i,i->i",
                [(); 2].map(|()| extremes(rng, dtype, 2051)),
            ));
        }
        for &reduction in
            ReductionOp::ALL.iter().filter(|reduction| supported(reduction.combiner()))
        {
            let rows = Array::from_fn(dtype, &[67, 5], |_| Data::Sprinkled.draw(rng, dtype));
            let empty = Array::filled(dtype, &[3, 0], 0.0);
            cases.extend(
                [rows, empty]
                    .map(|array| Case::new(Formula::Reduction(reduction), "ij->i", [array])),
            );
        }
    }
    cases
}

/// The conversion of each of `types` to every type that it may become.
pub fn conversions(types: &[DType]) -> Vec<Case> {
    let rng = &mut Rng::with_seed(4);
    let mut cases = Vec::new();
    for &from in types {
        for &to in DType::ALL.iter().filter(|to| to.is_complex() || !from.is_complex()) {
            let mut case = Case::new(Formula::Permutation, "i->i", [extremes(rng, from, 259)]);
            case.output = Array::filled(to, &[259], 99.0);
            cases.push(case);
        }
    }
    cases
}
