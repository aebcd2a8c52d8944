//! Runs nests on seeded layouts and compares them with plain loops.
//!
//! Data are small whole numbers, so results are exact in any order of summation.

use cutensor_core::launch::{Launch, Source};
use cutensor_core::nest::{Access, Nest, NestOperand, NestSpec};
use cutensor_core::program::{Instruction, ProgramBuilder, Store, Value};
use cutensor_core::{BinaryOp, DType, Mode, Scalar, TensorDescriptor};
use fastrand::Rng;

use crate::loops::{Choices, LoopPlan};
use crate::testing::{Array, with_workspace};
use crate::{Isa, Threads};

/// The label of an axis that a gather or a store indexes, and its extent.
const INDEXED: char = '#';
const INDEXED_EXTENT: usize = 3;
/// The launch scalars, all `F32`.
const SCALARS: [f64; 3] = [0.0, 1.0, -2.0];

/// Appends an instruction. Values from 0 are the inputs that are not indexed.
pub type Push<'a> = &'a mut dyn FnMut(Instruction) -> Value;

/// What an output gets, and in which row.
type Stored = (Value, Option<Value>);

/// A nest over the labels `a`, `b`, and so on. Counter `n` counts the `n`th of them.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub inputs: &'a [(&'a str, DType)],
    pub outputs: &'a [&'a str],
    pub reduced: &'a str,

    pub program: &'a dyn Fn(Push<'_>) -> Vec<Stored>,
    /// Whether each output is the memory of the input in its position.
    pub is_in_place: bool,
}

fn modes(labels: &str) -> Vec<Mode> {
    labels.bytes().filter(u8::is_ascii_lowercase).map(|label| (label - b'a').into()).collect()
}

/// Row-major for seed 0; otherwise axes may be reordered, padded, spaced and reversed.
fn operand(labels: &str, dtype: DType, extents: &[usize], seed: u64) -> NestOperand {
    let extent =
        |label| if label == INDEXED { INDEXED_EXTENT } else { extents[label as usize - 97] };
    let extents: Vec<_> = labels.chars().map(extent).collect();
    let (mut rng, mut order) = (Rng::with_seed(seed), (0..extents.len()).rev().collect::<Vec<_>>());
    let is_awkward = seed != 0 && extents.len() <= 5 && rng.u8(..3) == 0;
    if seed != 0 && rng.u8(..3) > 0 {
        rng.shuffle(&mut order);
    }
    let (mut strides, mut stride) =
        (vec![0; extents.len()], 1 + isize::from(is_awkward && rng.bool()));
    for axis in order {
        strides[axis] = if is_awkward && rng.u8(..3) == 0 { -stride } else { stride };
        stride = stride * extents[axis] as isize + isize::from(is_awkward && rng.bool());
    }
    let tensor = TensorDescriptor::strided(&extents, &strides, dtype).unwrap();
    match labels.find(INDEXED) {
        Some(axis) => NestOperand::indexed(tensor, axis, &modes(labels)).unwrap(),
        None => NestOperand::new(tensor, &modes(labels)).unwrap(),
    }
}

impl Problem<'_> {
    pub fn nest(&self, extents: &[usize], seed: u64) -> Nest {
        let types: Vec<_> = self.inputs.iter().map(|input| input.1).collect();
        let mut builder = ProgramBuilder::new(&types, &[DType::F32; SCALARS.len()]);
        for (input, _) in self.inputs.iter().enumerate().filter(|(_, it)| !it.0.contains(INDEXED)) {
            builder.push(Instruction::Load(input)).unwrap();
        }
        let results = (self.program)(&mut |instruction| builder.push(instruction).unwrap());
        let layout = |position: usize| seed * (position as u64 * 1000 + 1);
        let first_output = if self.is_in_place { 0 } else { self.inputs.len() };
        let inputs = (self.inputs.iter().enumerate())
            .map(|(at, &(labels, dtype))| operand(labels, dtype, extents, layout(at)));
        let outputs =
            (self.outputs.iter().zip(&results).enumerate()).map(|(at, (labels, result))| {
                operand(labels, builder.dtype(result.0), extents, layout(first_output + at))
            });
        let stores = (results.iter().enumerate()).map(|(output, &(value, row))| Store {
            output,
            value,
            row,
        });
        let spec = NestSpec {
            inputs: inputs.collect(),
            outputs: outputs.collect(),
            program: builder.finish(stores.collect()).unwrap(),
            reduced: modes(self.reduced),
            counters: (0..extents.len() as Mode).collect(),
        };
        spec.build().unwrap()
    }

    /// Checks every byte of the outputs and around them, for each instruction set and way to run.
    pub fn check(&self, extents: &[usize], seed: u64) {
        let nest = self.nest(extents, seed);
        let mut rng = Rng::with_seed(seed);
        let mut random = |access| random_array(access, &mut rng);
        let inputs: Vec<_> = nest.inputs().iter().map(&mut random).collect();
        let before = match self.is_in_place {
            true => inputs[..self.outputs.len()].to_vec(),
            false => nest.outputs().iter().map(random).collect(),
        };
        let bytes = |arrays: &[Array]| Vec::from_iter(arrays.iter().map(|it| it.memory.bytes()));
        let expected = bytes(&plain_loops(&nest, &inputs, before.clone()));
        let fenced: Vec<_> = inputs.iter().map(Array::fenced).collect();
        let ways = [(None, 1, false), (None, 3, true), (Some(0), 2, false)];
        let varied_isa = extents.iter().sum::<usize>() % Isa::available().count();
        for (position, isa) in Isa::available().enumerate() {
            let usual = LoopPlan::new(&nest, &|| 1, None, isa).unwrap();
            let alternatives = if position == varied_isa { usual.alternatives() } else { vec![] };
            let varied = alternatives.into_iter().zip(ways[..2].iter().cycle().skip(seed as usize));
            let plain = ways.iter().map(|way| (Choices::default(), way));
            for (choices, &(cap, workers, streams)) in plain.chain(varied) {
                let mut plan = LoopPlan::chosen(&nest, &|| 1, cap, isa, choices).unwrap();
                assert!(plan.workspace_bytes() <= cap.unwrap_or(usize::MAX));
                (plan.workers, plan.streams) = (workers, streams);
                let mut actual = before.clone();
                let outputs: Vec<_> = actual.iter_mut().map(Array::address).collect();
                let mut addresses: Vec<_> = fenced.iter().map(|it| it.1).collect();
                if self.is_in_place {
                    addresses[..outputs.len()].copy_from_slice(&outputs);
                }
                run(&plan, &addresses, &outputs);
                assert!(
                    bytes(&actual) == expected,
                    "{extents:?}, seed {seed}: {}\n{nest:?}",
                    plan.describe()
                );
            }
        }
    }
}

/// Runs on a dirty workspace, and checks that nothing is written beyond it.
pub fn run(plan: &LoopPlan, inputs: &[usize], outputs: &[usize]) {
    let inputs = &inputs.iter().copied().map(Source::Address).collect::<Vec<_>>();
    with_workspace(
        plan.workspace_bytes(),
        || plan.describe(),
        |workspace| {
            let launch = Launch { inputs, outputs, scalars: &SCALARS.map(Scalar::from), workspace };
            // SAFETY: the tests give buffers that cover the span of each tensor.
            unsafe { plan.run(&launch, &Threads::current()) };
        },
    );
}

fn random_array(access: &Access, rng: &mut Rng) -> Array {
    let mut array = Array::new(&access.tensor, rng.usize(16..32));
    access.tensor.span().for_each(|offset| array.set(offset, f64::from(rng.i8(-3..5)).into()));
    array
}

/// The offset of the element for a point, if the tensor has the row.
fn place(nest: &Nest, access: &Access, point: usize, row: f64) -> Option<isize> {
    let row_offset = match access.rows {
        Some(rows) if row < 0.0 || row >= rows.count as f64 => return None,
        rows => rows.map_or(0, |rows| row as isize * rows.stride),
    };
    Some(offset(nest, &access.strides, point) + row_offset)
}

fn offset(nest: &Nest, strides: &[isize], mut point: usize) -> isize {
    let mut offset = 0;
    for (extent, stride) in nest.extents().iter().zip(strides).rev() {
        offset += (point % extent) as isize * stride;
        point /= extent;
    }
    offset
}

fn apply(operator: BinaryOp, x: f64, y: f64) -> f64 {
    match operator {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x * y,
        BinaryOp::Min => x.min(y),
        BinaryOp::Max => x.max(y),
        BinaryOp::Equal => (x == y).into(),
        BinaryOp::Greater => (x > y).into(),
        other => panic!("the reference lacks {other:?}"),
    }
}

fn plain_loops(nest: &Nest, inputs: &[Array], mut outputs: Vec<Array>) -> Vec<Array> {
    let (length, points) = (nest.reduced_size(), nest.kept_size() * nest.reduced_size());
    let read = |input: usize, point, row| {
        let place = place(nest, &nest.inputs()[input], point, row);
        place.map_or(0.0, |place| inputs[input].get(place).re)
    };
    let mut values: Vec<Vec<f64>> = vec![];
    for &instruction in nest.program().instructions() {
        let mut total = 0.0;
        let at = |point: usize| match instruction {
            Instruction::LoadUnlessZero { scalar, .. } if SCALARS[scalar] == 0.0 => 0.0,
            Instruction::Load(input) | Instruction::LoadUnlessZero { input, .. } => {
                read(input, point, 0.0)
            }
            Instruction::Gather { input, row } => read(input, point, values[row][point]),
            Instruction::Scalar(scalar) => SCALARS[scalar],
            Instruction::Constant(DType::I64, bits) => bits as f64,
            Instruction::Counter(counter) => offset(nest, &nest.counters()[counter], point) as f64,
            Instruction::Binary(operator, x, y) => {
                apply(operator, values[x][point], values[y][point])
            }
            Instruction::Scale { scalar, value } => SCALARS[scalar] * values[value][point],
            Instruction::Select(condition, yes, no) => {
                values[if values[condition][point] != 0.0 { yes } else { no }][point]
            }
            Instruction::Cast(_, value) => values[value][point],
            Instruction::Reduce(reduction, value) => {
                if point.is_multiple_of(length) {
                    let (first, rest) = values[value][point..point + length].split_first().unwrap();
                    let start =
                        if reduction.combiner() == BinaryOp::Add { 0.0 + first } else { *first };
                    total = rest.iter().fold(start, |x, &y| apply(reduction.combiner(), x, y));
                }
                total
            }
            other => panic!("the reference lacks {other:?}"),
        };
        values.push((0..points).map(at).collect());
    }
    for store in nest.program().stores() {
        let (output, access) = (&mut outputs[store.output], &nest.outputs()[store.output]);
        for (point, &value) in values[store.value].iter().enumerate() {
            let row = store.row.map_or(0.0, |row| values[row][point]);
            if let Some(place) = place(nest, access, point, row) {
                output.set(place, value.into());
            }
        }
    }
    outputs
}
