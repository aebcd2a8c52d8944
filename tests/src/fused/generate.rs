//! Seeded graphs and arguments for them.

use cutensor::{BinaryOp, DType, UnaryOp};
use cutensor_fused::{Fused, FusedRef, Primitive};
use fastrand::Rng;

use super::{Case, Passing};
use crate::generate::{Data, Layouts, blank, fill, pick};
use crate::{Array, Value};

/// Which cases to draw.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// Whether only what cuTENSOR has is used: its operators, its types, and constant factors.
    pub is_for_library: bool,
    /// The most steps in a graph.
    pub steps: usize,
    /// The most outputs of a graph.
    pub outputs: usize,
    /// The layouts of the inputs.
    pub layouts: Layouts,
    /// Whether an input may be an output's memory.
    pub in_place: bool,
    /// The most elements in an output.
    pub volume: usize,
}

/// Every primitive, type, layout and way of passing an input.
pub const ANYTHING: Recipe = Recipe {
    is_for_library: false,
    steps: 10,
    outputs: 3,
    layouts: Layouts::Overlapping,
    in_place: true,
    volume: 400,
};

/// Short graphs, of which some are one cuTENSOR plan and the others narrowly miss.
pub const NEAR_ONE_PLAN: Recipe =
    Recipe { is_for_library: true, steps: 5, outputs: 1, layouts: Layouts::Padded, ..ANYTHING };

/// Graphs that cuTENSOR can run as a chain of plans, with no help from generated kernels.
pub const LIBRARY_CHAINS: Recipe =
    Recipe { steps: 10, outputs: 3, in_place: false, ..NEAR_ONE_PLAN };

impl Recipe {
    /// Where factors `may_fold`, overflow may move, so graphs with constants get no huge values.
    pub(super) fn case(&self, rng: &mut Rng, may_fold: bool) -> Case {
        let graph = self.graph(rng);
        let mut kinds = vec![Data::Exact, Data::Random, Data::Sprinkled];
        if !may_fold || graph.constants().is_empty() {
            kinds.push(Data::Extreme);
        }
        let data = pick(rng, &kinds);
        let extents = self.extents(rng);
        let dtypes = graph.dtypes();
        let is_plain = self.is_for_library && rng.bool();
        let layout = |rng: &mut Rng, dtype, extents: &[usize], layouts: Layouts| match is_plain {
            true => Array::filled(dtype, extents, 99.0),
            false => blank(rng, dtype, extents, layouts),
        };
        let mut outputs: Vec<_> = (dtypes.iter())
            .map(|&dtype| layout(rng, dtype, &extents, self.layouts.min(Layouts::Reversed)))
            .collect();
        let mut inputs: Vec<(Array, Passing)> = Vec::new();
        for &dtype in graph.inputs() {
            let output = rng.usize(..outputs.len());
            let is_free = inputs.iter().all(|&(_, passing)| passing != Passing::Output(output));
            let (mut array, passing) = match rng.u8(..8) {
                0 | 1 if self.in_place && dtypes[output] == dtype && is_free => {
                    (outputs[output].clone(), Passing::Output(output))
                }
                2 => (Array::filled(dtype, &[], 0.0), Passing::Scalar),
                3 => {
                    let trailing = &extents[rng.usize(..=extents.len())..];
                    let fewer: Vec<_> =
                        trailing.iter().map(|&full| pick(rng, &[full, full, 1])).collect();
                    (layout(rng, dtype, &fewer, self.layouts), Passing::View)
                }
                _ => (layout(rng, dtype, &extents, self.layouts), Passing::View),
            };
            fill(rng, &mut array, data);
            if let Passing::Output(output) = passing {
                outputs[output] = array.clone();
            }
            inputs.push((array, passing));
        }
        Case { graph, inputs, outputs }
    }

    fn extents(&self, rng: &mut Rng) -> Vec<usize> {
        let rank = pick(rng, &[0, 1, 1, 2, 2, 2, 3, 3, 5]);
        let longest = (self.volume as f64).powf(1.0 / rank.max(1) as f64) as usize;
        let extent = |_| match rng.u8(..64) {
            0 => 0,
            1..=6 => 1,
            _ => rng.usize(longest / 2..=longest).max(2),
        };
        (0..rank).map(extent).collect()
    }

    pub(super) fn graph(&self, rng: &mut Rng) -> Fused {
        use DType::{BF16, ComplexF32, F16, F32, F64};
        let types: &[DType] = match self.is_for_library {
            true => &[F32, F32, F32, F64, F64, F16, BF16, ComplexF32],
            false if rng.u8(..3) == 0 => &[F32, F64],
            false => DType::ALL,
        };
        let main = pick(rng, types);
        let input =
            |_| if self.is_for_library || rng.u8(..4) > 0 { main } else { pick(rng, types) };
        let inputs: Vec<_> = (0..4).map(input).collect();
        let values =
            inputs.iter().enumerate().map(|(index, &dtype)| (FusedRef::Input(index), dtype));
        let mut draft = Draft { values: values.collect(), constants: vec![], steps: vec![] };
        let length = rng.usize(1..=self.steps);
        while draft.steps.len() < length {
            if self.is_for_library { draft.try_library_step(rng) } else { draft.try_any_step(rng) }
        }
        let mut outputs = vec![length - 1];
        outputs.extend((1..rng.usize(1..=self.outputs)).map(|_| rng.usize(..length)));
        Fused::with_constants(&inputs, &draft.constants, draft.steps, &outputs).unwrap()
    }
}

type Typed = (FusedRef, DType);

struct Draft {
    values: Vec<Typed>,
    constants: Vec<(DType, u64)>,
    steps: Vec<(Primitive, Vec<FusedRef>)>,
}

impl Draft {
    /// Most often the latest, so that few steps are dead.
    fn recent(&self, rng: &mut Rng) -> Typed {
        if rng.u8(..3) > 0 { self.values[self.values.len() - 1] } else { pick(rng, &self.values) }
    }

    fn of_type(&self, rng: &mut Rng, dtype: DType) -> Option<Typed> {
        let values: Vec<_> = self.values.iter().filter(|value| value.1 == dtype).collect();
        rng.choice(values).copied()
    }

    fn constant(&mut self, value: Value, dtype: DType) -> Option<Typed> {
        let mut bytes = [0; 8];
        value.encode(dtype, bytes.get_mut(..dtype.size())?);
        self.constants.push((dtype, u64::from_le_bytes(bytes)));
        Some((FusedRef::Constant(self.constants.len() - 1), dtype))
    }

    fn partner(&mut self, rng: &mut Rng, dtype: DType) -> Option<Typed> {
        match rng.u8(..8) {
            0 => self.constant(pick(rng, &[0.0, -0.0, 1.0, 2.0, 3.0, -1.0]).into(), dtype),
            1 => self.constant(Data::Extreme.draw(rng, dtype), dtype),
            _ => self.of_type(rng, dtype),
        }
    }

    fn try_any_step(&mut self, rng: &mut Rng) {
        use BinaryOp::{Add, Mul, Sub};
        let recent = self.recent(rng);
        let first = if rng.u8(..8) == 0 { self.partner(rng, recent.1) } else { Some(recent) };
        let (primitive, mut operands) = match rng.u8(..10) {
            0..=2 => (Primitive::Unary(pick(rng, UnaryOp::ALL)), vec![first]),
            3 => (Primitive::AsType(pick(rng, DType::ALL)), vec![first]),
            4 => (Primitive::Select, vec![self.of_type(rng, DType::Bool), first]),
            5 | 6 => (Primitive::Binary(pick(rng, &[Add, Sub, Mul])), vec![first]),
            _ => (Primitive::Binary(pick(rng, BinaryOp::ALL)), vec![first]),
        };
        if operands.len() < primitive.arity() {
            operands.push(self.partner(rng, recent.1));
        }
        self.try_step(rng, primitive, operands);
    }

    fn try_library_step(&mut self, rng: &mut Rng) {
        use BinaryOp::{Add, Mul, Sub};
        use UnaryOp::{Abs, Conjugate, Cos, Exp, Floor, Negate, Reciprocal, Sigmoid, Sqrt, Tanh};
        let first @ (_, dtype) = self.recent(rng);
        let (primitive, second) = match rng.u8(..10) {
            0 => (Primitive::Unary(pick(rng, &[Negate, Conjugate])), None),
            1 if dtype.is_float() => {
                let operators = [Abs, Cos, Exp, Floor, Reciprocal, Sigmoid, Sqrt, Tanh];
                (Primitive::Unary(pick(rng, &operators)), None)
            }
            2 | 3 => {
                let factor = pick(rng, &[2.0, 0.5, -1.0, -0.25, 3.0, -1.5]);
                (Primitive::Binary(Mul), self.constant(factor.into(), dtype))
            }
            4 if rng.bool() && matches!(dtype, DType::F16 | DType::F64) => {
                (Primitive::AsType(DType::F32), None)
            }
            4 if rng.bool() && dtype == DType::F32 => {
                (Primitive::AsType(pick(rng, &[DType::F16, DType::F64])), None)
            }
            _ => (Primitive::Binary(pick(rng, &[Add, Sub, Mul])), self.of_type(rng, dtype)),
        };
        self.try_step(rng, primitive, [Some(first), second][..primitive.arity()].to_vec());
    }

    fn try_step(&mut self, rng: &mut Rng, primitive: Primitive, operands: Vec<Option<Typed>>) {
        let Some(mut operands) = operands.into_iter().collect::<Option<Vec<_>>>() else {
            return;
        };
        if let [.., left, right] = &mut operands[..]
            && rng.bool()
        {
            std::mem::swap(left, right);
        }
        let (operands, types): (Vec<_>, Vec<_>) = operands.into_iter().unzip();
        let alone = (primitive, (0..types.len()).map(FusedRef::Input).collect());
        if let Ok(alone) = Fused::new(&types, vec![alone], &[0]) {
            self.values.push((FusedRef::Step(self.steps.len()), alone.dtypes()[0]));
            self.steps.push((primitive, operands));
        }
    }
}
