//! Seeded programs and instruction lists, beside the same arithmetic in plain Rust.

#![cfg(feature = "cpu")]

use cutensor_fused::{
    DType, Device, ErrorKind, Fused, FusedInst, FusedOp, FusedPlan, Tensor, fused_elementwise_into,
};
use fastrand::Rng;

const A: [i64; 4] = [-7, 0, 3, i64::MAX];
const B: [i64; 4] = [2, -5, 0, -1];

type Arithmetic = fn(i64, i64) -> i64;

/// An expression over `a` and `b`, with no more parentheses than Python needs.
struct Written {
    text: String,
    /// How tightly its outermost operator binds.
    binding: u8,
    values: [i64; 4],
}

fn floor_divide(x: i64, y: i64) -> i64 {
    let quotient =
        (i128::from(x) * i128::from(y.signum())).checked_div_euclid(y.unsigned_abs().into());
    quotient.unwrap_or(0) as i64
}

fn remainder(x: i64, y: i64) -> i64 {
    if y == 0 { 0 } else { x.wrapping_sub(floor_divide(x, y).wrapping_mul(y)) }
}

fn expression(rng: &mut Rng, depth: u8) -> Written {
    if depth == 0 {
        let (text, values) = if rng.bool() { ("a", A) } else { ("b", B) };
        return Written { text: text.into(), binding: 5, values };
    }
    let choice = rng.usize(..9);
    let gap = ["", " ", "\t", " \\\r\n "][rng.usize(..4)];
    let mut operand = |loosest: u8| {
        let depth = rng.u8(..depth);
        let inner = expression(rng, depth);
        let text = if inner.binding < loosest { format!("({})", inner.text) } else { inner.text };
        (text, inner.values)
    };
    let infix: [(_, _, Arithmetic); 5] = [
        ("+", 1, i64::wrapping_add),
        ("-", 1, i64::wrapping_sub),
        ("*", 2, i64::wrapping_mul),
        ("//", 2, floor_divide),
        ("%", 2, remainder),
    ];
    let each = |value: &dyn Fn(usize) -> i64| [0, 1, 2, 3].map(value);
    let (text, binding, values) = match choice {
        0..=4 => {
            let (symbol, binding, apply) = infix[choice];
            let ((left, x), (right, y)) = (operand(binding), operand(binding + 1));
            (format!("{left}{gap}{symbol}{gap}{right}"), binding, each(&|at| apply(x[at], y[at])))
        }
        5 => {
            let (text, x) = operand(3);
            (format!("-{gap}{text}"), 3, x.map(i64::wrapping_neg))
        }
        6 => {
            let (text, x) = operand(5);
            (format!("{text}{gap}**{gap}3"), 4, x.map(|x| x.wrapping_pow(3)))
        }
        7 => {
            let ((left, x), (right, y)) = (operand(0), operand(0));
            (format!("np.minimum({left}, # why\n{right},)"), 5, each(&|at| x[at].min(y[at])))
        }
        _ => {
            let [(yes, x), (middle, y), (no, z)] = [1, 1, 0].map(operand);
            let chosen = |at: usize| if -6 < y[at] && y[at] <= B[at] { x[at] } else { z[at] };
            (format!("{yes} if -6 < {middle} <= b else {no}"), 0, each(&chosen))
        }
    };
    Written { text, binding, values }
}

#[test]
fn programs_mean_what_they_do_in_python() {
    let (device, rng) = (Device::cpu_serial(), &mut Rng::with_seed(1));
    let inputs = [A, B].map(|values| Tensor::from_slice(&device, &[4], &values).unwrap());
    for _ in 0..500 {
        let Written { text, values, .. } = expression(rng, 5);
        let graph = Fused::parse(&format!("y = {text}"), &[("a", DType::I64), ("b", DType::I64)]);
        let outputs = graph.and_then(|graph| graph.evaluate(&device, &inputs)).unwrap();
        assert_eq!(outputs[0].to_vec::<i64>().unwrap(), values, "{text}");
    }
}

/// The outputs of `plan` on integers, or none if it is not valid.
fn interpret(plan: &FusedPlan, inputs: &[i64]) -> Option<Vec<i64>> {
    let mut values = Some(inputs.to_vec()).filter(|_| plan.input_count == inputs.len())?;
    for FusedInst { op, inputs } in &plan.ops {
        let operands: Option<Vec<_>> = inputs.iter().map(|&id| values.get(id).copied()).collect();
        values.push(match (op, operands?.as_slice()) {
            (FusedOp::Add, &[x, y]) => x.wrapping_add(y),
            (FusedOp::Multiply, &[x, y]) => x.wrapping_mul(y),
            (FusedOp::Maximum, &[x, y]) => x.max(y),
            (FusedOp::Clamp, &[x, low, high]) => x.max(low).min(high),
            (FusedOp::Negate, &[x]) => x.wrapping_neg(),
            (FusedOp::Abs, &[x]) => x.wrapping_abs(),
            (FusedOp::Conj, &[x]) => x,
            _ => return None,
        });
    }
    plan.outputs.iter().map(|&id| values.get(id).copied()).collect()
}

#[test]
fn instruction_lists_are_refused_exactly_when_they_are_wrong() {
    use FusedOp::{Abs, Add, Clamp, Conj, Divide, Maximum, Multiply, Negate};
    let (device, rng, mut accepted) = (Device::cpu_serial(), &mut Rng::with_seed(1), 0);
    let tensor = |value: i64| Tensor::from_slice(&device, &[], &[value]).unwrap();
    let numbers = [-3, 5, i64::MIN];
    let inputs = numbers.map(tensor);
    let usually = |rng: &mut Rng, right: usize| match rng.u8(..100) {
        0 => right + 1,
        1 => usize::MAX,
        _ => right,
    };
    for _ in 0..2000 {
        let mut plan = FusedPlan::new(usually(rng, 3), [], []);
        for count in 3..rng.usize(3..15) {
            let op = rng.choice([Abs, Add, Clamp, Conj, Maximum, Multiply, Negate]).unwrap();
            let op = if rng.u8(..100) == 0 { Divide } else { op };
            let arity = usually(rng, op.arity()).min(7);
            let operands = (0..arity).map(|_| usually(rng, count - 1) - rng.usize(..3));
            plan.ops.push(FusedInst::new(op, operands));
        }
        plan.outputs.extend((0..2).map(|_| rng.usize(..=3 + plan.ops.len())));

        let mut outputs = [77, 77].map(tensor);
        let (views, written) = (inputs.each_ref().map(Tensor::view), outputs.each_mut());
        let outcome =
            fused_elementwise_into(&device, &mut written.map(Tensor::view_mut), &views, &plan);
        let found = outputs.map(|output| output.to_vec::<i64>().unwrap()[0]).to_vec();
        let expected = match interpret(&plan, &numbers) {
            Some(values) => (Ok(()), values),
            None => (Err(ErrorKind::Invalid), vec![77, 77]),
        };
        accepted += usize::from(outcome.is_ok());
        assert_eq!((outcome.map_err(|error| error.kind()), found), expected, "{plan:?}");
    }
    assert!((400..1600).contains(&accepted), "{accepted}");
}
