//! Valid graphs and programs, damaged. Each is refused, or else gives the reference's values.

use cutensor::{BinaryOp, DType, Device, ErrorKind, PlanOptions, Result, UnaryOp};
use cutensor_fused::{Fused, FusedRef, Primitive};
use fastrand::Rng;

use super::{ANYTHING, Case};
use crate::Array;
use crate::generate::{Data, fill, pick};

/// Damages the lists that make a graph, and says whether it was accepted.
///
/// # Panics
/// If it is refused as anything but invalid, or gives a wrong result.
pub fn damaged_graph(rng: &mut Rng, device: &Device) -> bool {
    let graph = ANYTHING.graph(rng);
    let (mut inputs, mut constants) = (graph.inputs().to_vec(), graph.constants().to_vec());
    let (mut steps, mut outputs) = (graph.steps().to_vec(), graph.outputs().to_vec());
    let index = |rng: &mut Rng| pick(rng, &[0, 0, 1, 1, 2, 3, 4, 9, 1 << 32, usize::MAX]);
    let operand = |rng: &mut Rng| {
        pick(rng, &[FusedRef::Input, FusedRef::Step, FusedRef::Constant])(index(rng))
    };
    for _ in 0..rng.usize(1..=2) {
        let (step, other) = (rng.usize(..steps.len()), rng.usize(..steps.len()));
        match rng.u8(..10) {
            0 => inputs.iter_mut().for_each(|dtype| *dtype = pick(rng, &[*dtype, DType::F32])),
            1 => inputs = vec![pick(rng, DType::ALL); rng.usize(..6)],
            2 => constants.insert(0, (pick(rng, DType::ALL), rng.u64(..) >> rng.u32(..64))),
            3 => constants.iter_mut().for_each(|(_, bits)| *bits ^= 1 << rng.u32(..64)),
            4 => outputs = (0..rng.usize(..4)).map(|_| index(rng)).collect(),
            5 => steps.swap(step, other),
            6 => steps.insert(step, steps[other].clone()),
            7 => steps[step].1 = (0..rng.usize(..5)).map(|_| operand(rng)).collect(),
            8 => steps[step].1.iter_mut().take(1).for_each(|first| *first = operand(rng)),
            _ => {
                let primitives = [
                    Primitive::Unary(pick(rng, UnaryOp::ALL)),
                    Primitive::Binary(pick(rng, BinaryOp::ALL)),
                    Primitive::AsType(pick(rng, DType::ALL)),
                    Primitive::Select,
                ];
                steps[step].0 = pick(rng, &primitives);
            }
        }
    }
    check(Fused::with_constants(&inputs, &constants, steps, &outputs), rng, device)
}

const PIECES: &str = "( ) , . ; = - + * ** // % ^ & ~ < == # \\ _ e j 0 1 9 0x 1e400 -129 x1 t0 \
    np. .abs() not if else sign( trunc( isfinite( f16( u8( bool( \n \r \t \0 \u{feff} − ² é 🙂";

/// As [`damaged_graph`], for the text of a program.
pub fn damaged_text(rng: &mut Rng, device: &Device) -> bool {
    let graph = ANYTHING.graph(rng);
    let mut text: Vec<_> = graph.to_string().chars().collect();
    let pieces: Vec<_> = PIECES.split(' ').collect();
    for _ in 0..rng.usize(1..=2) {
        let start = rng.usize(..=text.len());
        let end = text.len().min(start + pick(rng, &[0, 0, 1, 1, 2, 8]));
        text.splice(start..end, pick(rng, &pieces).chars().take(rng.usize(..12)));
    }
    let mut inputs: Vec<_> =
        ["x0", "x1", "x2", "x3"].into_iter().zip(graph.inputs().to_vec()).collect();
    // The parser promotes, so another type is seldom a mistake.
    inputs[rng.usize(..4)].1 = pick(rng, DType::ALL);
    check(Fused::parse(&String::from_iter(text), &inputs), rng, device)
}

fn check(graph: Result<Fused>, rng: &mut Rng, device: &Device) -> bool {
    let Ok(graph) = graph.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Invalid)) else {
        return false;
    };
    let input = |&dtype: &DType| {
        let mut array = Array::filled(dtype, &[9], 0.0);
        fill(rng, &mut array, Data::Extreme);
        array
    };
    let inputs: Vec<_> = graph.inputs().iter().map(input).collect();
    Case::new(graph, inputs, &[9]).check(device, &PlanOptions::new());
    true
}
