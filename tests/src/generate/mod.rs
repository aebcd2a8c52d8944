//! Seeded generators of valid cases.

mod data;
mod layout;
mod product;
mod shape;
mod types;

use cutensor::{BinaryOp, DType, Mode, ReductionOp, UnaryOp};
use fastrand::Rng;

pub use data::Data;
pub use layout::{Layouts, blank, fill, placed};
pub use product::{PRODUCT_TYPES, matrix_product, scrambled_product};
pub use shape::Shapes;
pub use types::{FLOATING, Types};

use crate::reference::arithmetic_type;
use crate::{Case, Formula, Operand, Passing};

/// Which features a generator may give its cases.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Features {
    /// Only those that cuTENSOR's own call has.
    Cutensor,
    /// All of ours.
    All,
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub(crate) fn chance(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(..100) < percent
}

/// Which operators a case has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operators {
    /// Sums, products, and conjugation of the factors of a contraction.
    Basic,
    /// Any that the arithmetic's type has.
    Any,
}

/// The space from which cases are drawn.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// The modes and extents.
    pub shapes: Shapes,
    /// The strides. From [`Layouts::Reversed`] on, C may be unlike D and inputs may be scalars.
    pub layouts: Layouts,
    /// The element and compute types.
    pub types: Types,
    /// The most factors in a sum of products, at least two.
    pub factors: usize,
    /// The operators.
    pub operators: Operators,
    /// The values, one of these for each case.
    pub data: &'static [Data],
}

impl Recipe {
    /// The case for a seed, with at most `volume` combinations of indices.
    pub fn case(&self, seed: u64, volume: usize) -> Case {
        let rng = &mut Rng::with_seed(seed);
        // How many inputs are under the sum, and how many are not.
        let (reduced, others) = match rng.u8(..12) {
            0..=3 => (2, rng.usize(0..=1)),
            4 => (rng.usize(3..=5).min(self.factors), rng.usize(0..=1)),
            5..=7 => (1, rng.usize(0..=1)),
            8 | 9 => (0, 1),
            10 => (0, 2),
            _ => (0, 3),
        };
        let (types, output_type, compute) = self.types.draw(rng, reduced + others);
        let arithmetic = arithmetic_type(compute, &types, output_type);
        let formula = self.formula(rng, reduced, others, arithmetic);
        let scalars: Vec<_> =
            (0..others + reduced.min(1)).map(|_| data::scalar(rng, arithmetic)).collect();
        let data = match pick(rng, self.data) {
            _ if formula == Formula::Reduction(ReductionOp::Product)
                && self.shapes == Shapes::Large =>
            {
                Data::NearOne
            }
            Data::Extreme if reduced > 0 && FLOATING.contains(&arithmetic) => Data::Sprinkled,
            data => data,
        };
        // Whole ranges of integers would overflow floating-point arithmetic.
        let data_for = |dtype| match data {
            Data::Random if !FLOATING.contains(&dtype) && FLOATING.contains(&arithmetic) => {
                Data::Exact
            }
            _ => data,
        };

        let (axes, output_axes) = self.shapes.draw(rng, volume, types.len(), reduced);
        let (modes, extents): (Vec<Mode>, Vec<usize>) = output_axes.into_iter().unzip();
        let mut output = blank(rng, output_type, &extents, self.layouts.min(Layouts::Reversed));
        let unusual = self.layouts >= Layouts::Reversed;
        let mut inputs = Vec::new();
        for (index, (axes, &dtype)) in axes.into_iter().zip(&types).enumerate() {
            let must_match = !unusual && index + 1 == types.len() && index > 0;
            let like_output = index >= reduced && (must_match || chance(rng, 35));
            let (mut array, own_modes) = if like_output {
                (layout::with_strides(rng, dtype, &extents, &output.strides), modes.clone())
            } else {
                let (own_modes, extents): (Vec<Mode>, Vec<usize>) = axes.into_iter().unzip();
                match unusual && chance(rng, 5) {
                    true => (
                        layout::with_strides(rng, dtype, &extents, &vec![0; extents.len()]),
                        own_modes,
                    ),
                    false => (blank(rng, dtype, &extents, self.layouts), own_modes),
                }
            };
            // With β = 0, C keeps its poison.
            if !(index == reduced && reduced > 0 && scalars[1].magnitude() == 0.0) {
                fill(rng, &mut array, data_for(dtype));
            }
            let uniform = array.positions().iter().all(|&position| position == array.offset)
                && !array.extents.contains(&0);
            let passing = match () {
                () if like_output
                    && dtype == output_type
                    && (must_match || unusual)
                    && chance(rng, 60) =>
                {
                    Passing::InPlace
                }
                () if uniform && unusual && chance(rng, 60) => Passing::Scalar,
                () => Passing::View,
            };
            if passing == Passing::InPlace {
                output = array.clone();
            }
            inputs.push(Operand {
                array,
                modes: own_modes,
                unary: self.unary(rng, arithmetic, index < reduced),
                passing,
            });
        }
        for input in inputs.iter_mut().filter(|input| input.passing == Passing::InPlace) {
            input.array = output.clone();
        }
        Case { formula, inputs, output, modes, compute, scalars }
    }

    fn formula(&self, rng: &mut Rng, reduced: usize, others: usize, arithmetic: DType) -> Formula {
        let allowed = |operator: BinaryOp| match self.operators {
            Operators::Basic => matches!(operator, BinaryOp::Add | BinaryOp::Mul),
            Operators::Any => operator.supports(arithmetic) && operator.keeps_type(),
        };
        let binaries: Vec<_> =
            BinaryOp::ALL.iter().copied().filter(|&operator| allowed(operator)).collect();
        let reductions: Vec<_> = ReductionOp::ALL
            .iter()
            .copied()
            .filter(|reduction| allowed(reduction.combiner()))
            .collect();
        match (reduced, others) {
            (0, 1) => Formula::Permutation,
            (0, 2) => Formula::Binary(pick(rng, &binaries)),
            (0, _) => Formula::Trinary(pick(rng, &binaries), pick(rng, &binaries)),
            (1, _) if chance(rng, 30) => Formula::SumProduct(1),
            (1, _) => Formula::Reduction(pick(rng, &reductions)),
            (factors, _) => Formula::SumProduct(factors),
        }
    }

    fn unary(&self, rng: &mut Rng, arithmetic: DType, is_factor: bool) -> UnaryOp {
        let supported: Vec<_> =
            UnaryOp::ALL.iter().copied().filter(|operator| operator.supports(arithmetic)).collect();
        match self.operators {
            Operators::Any if chance(rng, 30) => pick(rng, &supported),
            _ if is_factor && chance(rng, 25) => UnaryOp::Conjugate,
            _ => UnaryOp::Identity,
        }
    }
}
