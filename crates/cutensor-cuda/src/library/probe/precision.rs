//! Where cuTENSOR rounds or overflows: partial sums of halves, scalars that are halves, and softplus.

use cutensor_core::{
    Algorithm, ComputeType, DType, Mode, OperandDescriptor, Result, TensorDescriptor,
};
use cutensor_sys::cutensorOperator_t as Operator;

use super::trial::{Formula, Submission, Trial, encode};
use super::{Affects, Probes};
use crate::route::Call;

const HALVES: [(DType, ComputeType); 2] =
    [(DType::F16, ComputeType::F16), (DType::BF16, ComputeType::BF16)];

/// M, K and N: a product whose partial sums hardware has rounded, one that suits tensor cores, and
/// one whose long sum and few results invite split-K.
const SHAPES: [[usize; 3]; 3] = [[37, 53, 41], [32, 512, 32], [4, 8192, 4]];

/// What was on offer when hardware rounded partial sums.
const AMPLE_WORKSPACE: usize = 128 << 20;

const ROUNDED_ONCE: &str = "rounded once";
const PARTIALS_ROUNDED: &str = "partial sums rounded";

impl Probes<'_> {
    pub(super) fn partial_sums(&mut self) {
        for (half, _) in HALVES {
            for shape @ [m, k, n] in SHAPES {
                let sum = CancellingSum { half, shape };
                let product = format!("contract: {half} {m}x{k}x{n}");
                self.rely_on(format!("{product}, GETT, no workspace"), ROUNDED_ONCE, |trial| {
                    sum.run(trial, Formula::Contraction, Algorithm::Gett, 0)
                });
                self.ask(
                    format!("{product}, with workspace"),
                    PARTIALS_ROUNDED,
                    Affects::Routes,
                    |trial| {
                        sum.run(trial, Formula::Contraction, Algorithm::Default, AMPLE_WORKSPACE)
                    },
                );
                let rows = format!("reduce: {half} {m}x{k}");
                self.rely_on(format!("{rows}, no workspace"), ROUNDED_ONCE, |trial| {
                    sum.run(trial, Formula::Reduction, Algorithm::Default, 0)
                });
                self.ask(
                    format!("{rows}, with workspace"),
                    PARTIALS_ROUNDED,
                    Affects::Routes,
                    |trial| sum.run(trial, Formula::Reduction, Algorithm::Default, AMPLE_WORKSPACE),
                );
            }
        }
    }

    pub(super) fn half_scalars(&mut self) {
        for (half, compute) in HALVES {
            let call = |trial: &Trial| -> Result<Call> {
                let mut call = trial.call(Formula::Permutation, half)?;
                call.compute = compute;
                Ok(call)
            };
            let subject = format!("permute: {half} computed in {half}");
            self.ask(format!("{subject}, scalar bytes"), "2", Affects::Routes, |trial| {
                Ok(trial.scalar_type(&call(trial)?)?.size().to_string())
            });
            // The scalar is passed in the type that the library reports, whichever that is.
            self.rely_on(format!("{subject}, 1.5 times 2"), "right", |trial| {
                let call = call(trial)?;
                let filled =
                    |value| encode(half, vec![value; call.output.tensor().element_count()]);
                let (plan, tensors) = (trial.plan(&call, 0)?, [filled(2.0), filled(0.0)]);
                let output = trial.run_on(plan, &call, &tensors, [1.5, 0.0, 0.0])?;
                Ok(if output == filled(3.0) { "right" } else { "wrong" }.into())
            });
        }
    }

    pub(super) fn softplus(&mut self) {
        // The exponential of this is beyond `f32`, but its softplus is only 100.
        const LARGE: f32 = 100.0;
        self.ask(format!("permute: softplus of {LARGE} in f32"), "inf", Affects::Routes, |trial| {
            let mut call = trial.call(Formula::Permutation, DType::F32)?;
            call.operands[0].operator = Operator::CUTENSOR_OP_SOFT_PLUS;
            Ok(trial
                .run(&call, [LARGE, 0.0, 0.0, 0.0], [1.0, 0.0, 0.0], Submission::Direct)?
                .to_string())
        });
    }
}

/// Sums whose terms are whole numbers that cancel in pairs, but for a 1 or two at the end.
///
/// In any order, each partial sum is exact in `f32`. Most have too many bits for a half, and one that
/// is rounded stands out in so small a total.
struct CancellingSum {
    half: DType,
    shape: [usize; 3],
}

impl CancellingSum {
    /// How far apart two terms that cancel are. It is no multiple of a tile, which would let their
    /// rounding errors cancel as well.
    fn pairs(&self) -> usize {
        (self.shape[1] - 1) / 2
    }

    /// Six significant bits, which both halves hold, at one of six scales.
    fn a(&self, row: usize, k: usize) -> f64 {
        let bits = scramble(row, k % self.pairs());
        let magnitude = f64::from((1 + bits % 63) << (bits / 63 % 6));
        [magnitude, -magnitude, 1.0][k / self.pairs()]
    }

    fn b(&self, k: usize, column: usize) -> f64 {
        let factor = f64::from(1 + scramble(k % self.pairs(), column) % 3);
        [factor, factor, 1.0][k / self.pairs()]
    }

    /// Multiplies A by B, or sums the rows of A, and says how that was rounded.
    fn run(
        &self,
        trial: &Trial,
        formula: Formula,
        algorithm: Algorithm,
        workspace: usize,
    ) -> Result<String> {
        let (half, [m, k, n]) = (self.half, self.shape);
        let packed = |extents: &[usize], modes: &[Mode]| {
            OperandDescriptor::new(TensorDescriptor::column_major(extents, half)?, modes)
        };
        // From `f32`, so that none of routing's own care over halves is in the call.
        let mut call = trial.call(formula, DType::F32)?;
        call.algorithm = algorithm;
        call.operands[0].layout = packed(&[m, k], &[0, 2])?;
        let mut tensors = vec![encode(half, (0..m * k).map(|at| self.a(at % m, at / m)))];
        if formula == Formula::Contraction {
            call.operands[1].layout = packed(&[k, n], &[2, 1])?;
            tensors.push(encode(half, (0..k * n).map(|at| self.b(at % k, at / k))));
            call.output = packed(&[m, n], &[0, 1])?;
        } else {
            call.output = packed(&[m], &[0])?;
        }
        call.operands[tensors.len()].layout = call.output.clone();
        let filled = |value| encode(half, vec![value; call.output.tensor().element_count()]);
        tensors.push(filled(0.0));

        let plan = trial.recipe(&call)?.plan(workspace)?;
        let output = trial.run_on(plan, &call, &tensors, [1.0, 0.0, 0.0])?;
        let exact = filled((k - 2 * self.pairs()) as f64);
        Ok(if output == exact { ROUNDED_ONCE } else { PARTIALS_ROUNDED }.into())
    }
}

/// A multiplicative hash of two indices.
fn scramble(first: usize, second: usize) -> u32 {
    const GOLDEN_RATIO: u32 = 0x9E37_79B9;
    let mixed = (first as u32).wrapping_mul(GOLDEN_RATIO).rotate_left(16) ^ second as u32;
    mixed.wrapping_mul(GOLDEN_RATIO) >> 16
}
