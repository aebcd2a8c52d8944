//! Hand-built programs: dependent reductions, counters, gathers and row stores.

use cutensor_core::BinaryOp::*;
use cutensor_core::DType::*;
use cutensor_core::program::Instruction;
use cutensor_core::{ReductionOp, UnaryOp};
use cutensor_cuda::Target;
use cutensor_cuda::codegen::Kernels;

use super::{Input, Run};
use crate::array::{Array, Point};
use crate::works::{Sketch, softmax};

#[test]
#[ignore = "needs NVRTC"]
fn softmax_in_place_along_and_across_rows() {
    for (letters, rows, length, launches) in [
        ("ij", 9, 7, 1),
        ("ij", 3, 1500, 1),
        ("ij", 5, 301, 1),
        ("ji", 13, 90, 1),
        ("ij", 1, (1 << 18) + 5, 3),
    ] {
        let logits = Array::new(letters, &[('i', rows), ('j', length)], F32).random(1);
        let run = Run { inputs: vec![Input::Output(0)], ..Run::new(&[]) };
        let outcome = run.run(&softmax(&logits, &logits), std::slice::from_ref(&logits));
        assert_eq!(outcome.why.split("; ").count(), launches, "{}", outcome.why);
        for row in Point::default().along(&[('i', rows)]) {
            let points = row.along(&[('j', length)]);
            let total: f64 = points.iter().map(|&point| logits.real(point).exp()).sum();
            for point in points {
                let expected = logits.real(point).exp() / total;
                approx::assert_relative_eq!(
                    outcome.outputs[0].real(point),
                    expected,
                    max_relative = 1e-5
                );
            }
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn argmax_takes_the_first_of_equals() {
    for letters in ["ij", "ji"] {
        let space = [('i', 11), ('j', 333)];
        let (inputs, output) =
            ([Array::new(letters, &space, F32).random(2)], Array::new("i", &space, I64));
        let mut sketch = Sketch::new(&inputs);
        let x = sketch.load(0);
        let greatest = sketch.reduce(ReductionOp::Max, x);
        let is_greatest = sketch.binary(Equal, x, greatest);
        let (position, never) =
            (sketch.counter('j'), sketch.push(Instruction::Constant(I64, 1 << 40)));
        let candidate = sketch.push(Instruction::Select(is_greatest, position, never));
        let first = sketch.reduce(ReductionOp::Min, candidate);
        sketch.store(&output, first, None);
        Run::new(&inputs).run(&sketch.finish("j"), &[output]).outputs[0].assert_is(|row| {
            let value = |j| inputs[0].real(row.with('j', j));
            (0..333).fold(0, |best, j| if value(j) > value(best) { j } else { best }) as i64
        });
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn quantisation_stores_for_each_point_and_each_row_of_a_table() {
    let space = [('r', 3), ('g', 5), ('j', 32)];
    let inputs = [Array::new("gj", &space, F32).random(3), Array::new("", &space, I64)];
    let outputs = [
        Array::new("rgj", &space, I8).filled(|_| 99),
        Array::new("gr", &space, F16).filled(|_| 99),
    ];
    let mut sketch = Sketch::new(&inputs);
    let (x, row) = (sketch.load(0), sketch.load(1));
    let magnitude = sketch.unary(UnaryOp::Abs, x);
    let greatest = sketch.reduce(ReductionOp::Max, magnitude);
    let product = sketch.binary(Mul, x, greatest);
    let (code, scale) = (sketch.cast(I8, product), sketch.cast(F16, greatest));
    sketch.store(&outputs[0], code, Some(row));
    sketch.store(&outputs[1], scale, Some(row));
    let work = sketch.finish("j");

    let greatest = |point: Point| {
        point.along(&space[2..]).iter().map(|&at| inputs[0].real(at).abs()).fold(0.0, f64::max)
    };
    for row in [-1i64, 0, 2, 3, 1 << 32] {
        let in_memory = inputs[1].clone().filled(|_| row);
        for parameter in [Input::Array(&in_memory), Input::Value(row.into())] {
            let run = Run { inputs: vec![Input::Array(&inputs[0]), parameter], ..Run::new(&[]) };
            let results = run.run(&work, &outputs).outputs;
            let is_written = |point: Point| point['r'] as i64 == row;
            results[0].assert_is(|at| {
                if is_written(at) { inputs[0].real(at) * greatest(at) } else { 99.0 }
            });
            results[1].assert_is(|at| if is_written(at) { greatest(at) } else { 99.0 });
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn gathers_give_zero_outside_the_table() {
    let space = [('r', 6), ('i', 9), ('j', 21)];
    let rows = Array::new("i", &space, I64)
        .filled(|at| [5, -1, 0, 6, 2, i64::MIN, 2, 1 << 32, 1][at['i']]);
    for (table, kept, reduced) in
        [("rj", "ij", ""), ("jr", "ji", ""), ("rj", "j", "i"), ("rj", "i", "j")]
    {
        let inputs = [Array::new(table, &space, F32).random(4), rows.clone()];
        let output = Array::new(kept, &space, F32);
        let mut sketch = Sketch::new(&inputs);
        let row = sketch.load(1);
        let element = sketch.push(Instruction::Gather { input: 0, row });
        let total = sketch.reduce(ReductionOp::Sum, element);
        sketch.store(&output, total, None);
        let summed: Vec<_> = space.into_iter().filter(|axis| reduced.contains(axis.0)).collect();
        Run::new(&inputs).run(&sketch.finish(reduced), &[output]).outputs[0].assert_is(|kept| {
            let element = |at| match rows.integer(at) {
                row @ 0..6 => inputs[0].real(at.with('r', row as usize)),
                _ => 0.0,
            };
            kept.along(&summed).into_iter().map(element).sum::<f64>()
        });
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn outputs_in_place_all_see_the_old_values() {
    let space = [('i', 40), ('j', 35)];
    for second in ["ij", "ji"] {
        let old =
            [Array::new("ij", &space, I32).random(5), Array::new(second, &space, I32).random(6)];
        let mut sketch = Sketch::new(&old);
        let (x, y, column) = (sketch.load(0), sketch.load(1), sketch.counter('j'));
        let column = sketch.cast(I32, column);
        let sum = sketch.binary(Add, y, column);
        sketch.store(&old[0], sum, None);
        sketch.store(&old[1], x, None);
        let run = Run { inputs: vec![Input::Output(0), Input::Output(1)], ..Run::new(&[]) };
        let results = run.run(&sketch.finish(""), &old).outputs;
        results[0].assert_is(|at| old[1].real(at) + at['j'] as f64);
        results[1].assert_is(|at| old[0].real(at));
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_team_may_read_the_element_that_it_overwrites() {
    let space = [('i', 6), ('j', 50)];
    let inputs = [Array::new("ij", &space, F32).random(7), Array::new("i", &space, F32).random(8)];
    let mut sketch = Sketch::new(&inputs);
    let (x, centre) = (sketch.load(0), sketch.load(1));
    let deviation = sketch.binary(Sub, x, centre);
    let total = sketch.reduce(ReductionOp::Sum, deviation);
    sketch.store(&inputs[1], total, None);
    let run = Run { inputs: vec![Input::Array(&inputs[0]), Input::Output(0)], ..Run::new(&[]) };
    run.run(&sketch.finish("j"), &inputs[1..]).outputs[0].assert_is(|row| {
        row.along(&space[1..])
            .into_iter()
            .map(|at| inputs[0].real(at) - inputs[1].real(at))
            .sum::<f64>()
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn extremes_keep_nan_and_infinity_through_both_stages() {
    let space = [('i', 3), ('j', 40_000)];
    let input = Array::new("ij", &space, F64).filled(|at| match (at['i'], at['j']) {
        (0, 39_999) => f64::NAN,
        (1, _) => f64::INFINITY,
        (_, j) => -1.0 - j as f64,
    });
    let outputs = [Array::new("i", &space, F64), Array::new("i", &space, F64)];
    let mut sketch = Sketch::new(std::slice::from_ref(&input));
    for (reduction, output) in [ReductionOp::Min, ReductionOp::Max].into_iter().zip(&outputs) {
        let x = sketch.load(0);
        let extreme = sketch.reduce(reduction, x);
        sketch.store(output, extreme, None);
    }
    let outcome = Run::new(&[input]).run(&sketch.finish("j"), &outputs);
    assert!(outcome.why.contains("second stage"));
    let rows =
        |output: &Array| output.points().into_iter().map(|at| output.real(at)).collect::<Vec<_>>();
    let found: Vec<_> = outcome.outputs.iter().map(rows).collect();
    assert_eq!(format!("{found:?}"), "[[NaN, inf, -40000.0], [NaN, inf, -1.0]]");
}

#[test]
#[ignore = "needs NVRTC"]
fn many_operands_and_many_reductions() {
    let space = [('i', 36), ('j', 40)];
    let types = [F64, I32, U8, F32];
    for (letters, kept, reduced) in
        [("ij", "ij", ""), ("ji", "ij", ""), ("ij", "i", "j"), ("ji", "i", "j")]
    {
        let input = |seed: usize| Array::new(letters, &space, types[seed % 4]).random(seed as u64);
        let (inputs, output) =
            ((0..40).map(input).collect::<Vec<_>>(), Array::new(kept, &space, F64));
        let mut sketch = Sketch::new(&inputs);
        let mut total = sketch.push(Instruction::Constant(F64, 0));
        for input in 0..inputs.len() {
            let x = sketch.load(input);
            let greatest = sketch.reduce(ReductionOp::Max, x);
            let greatest = sketch.cast(F64, greatest);
            total = sketch.binary(Add, total, greatest);
        }
        sketch.store(&output, total, None);
        let along = &space[kept.len()..];
        Run::new(&inputs).run(&sketch.finish(reduced), &[output]).outputs[0].assert_is(|row| {
            let greatest = |input: &Array| {
                row.along(along).into_iter().map(|at| input.real(at)).fold(f64::MIN, f64::max)
            };
            inputs.iter().map(greatest).sum::<f64>()
        });
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_function_used_many_times_is_compiled_once() {
    for dtype in [F32, F64, ComplexF64] {
        let inputs = [Array::new("i", &[('i', 5)], dtype).filled(|at| 0.25 * (at['i'] + 1) as f64)];
        let mut sketch = Sketch::new(&inputs);
        let x = sketch.load(0);
        let last = (0..100).fold(x, |value, _| {
            let cosine = sketch.unary(UnaryOp::Cos, value);
            sketch.binary(Pow, cosine, x)
        });
        sketch.store(&inputs[0], last, None);
        let work = sketch.finish("");
        let kernels = Kernels::new(&work, &Target::sm_90(), None).unwrap();
        assert_eq!(kernels.launches()[0].source.matches("__noinline__").count(), 2);
        let result = &Run::new(&inputs).run(&work, &inputs).outputs[0];
        for at in result.points() {
            let x = inputs[0].real(at);
            let expected = (0..100).fold(x, |value, _| value.cos().powf(x));
            approx::assert_relative_eq!(result.real(at), expected, max_relative = 1e-5);
        }
    }
}
