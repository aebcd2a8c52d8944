//! Graphs and their arguments are checked before anything runs.

#![cfg(feature = "cpu")]

use std::hash::{BuildHasher, RandomState};

use cutensor_fused::DType::{Bool, ComplexF32, ComplexF64, F16, F32, F64, I32, U8};
use cutensor_fused::FusedRef::{Constant, Input, Step};
use cutensor_fused::Primitive::{AsType, Binary, Select, Unary};
use cutensor_fused::{
    BinaryOp, Device, ErrorKind, Fused, FusedBuilder, FusedInst, FusedOp, FusedPlan, Primitive,
    Result, Tensor, TensorDescriptor, UnaryOp, fused_elementwise_into,
};

const ADD: Primitive = Binary(BinaryOp::Add);
const EXP: Primitive = Unary(UnaryOp::Exp);

fn message<T: std::fmt::Debug>(result: Result<T>) -> String {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    error.to_string()
}

fn packed(extents: &[usize]) -> TensorDescriptor {
    TensorDescriptor::contiguous(extents, F32).unwrap()
}

#[test]
fn each_malformed_step_has_its_own_error() {
    for (primitive, operands, expected) in [
        (EXP, vec![Step(1)], "(exp) reads step 1, which does not come before it"),
        (EXP, vec![Input(3)], "(exp) reads input 3, but the graph has only 3"),
        (EXP, vec![Constant(0)], "(exp) reads constant 0, but the graph has only 0"),
        (ADD, vec![Step(0)], "(add) takes 2 operand(s), but has 1"),
        (
            ADD,
            vec![Step(0), Input(1)],
            "(add) mixes f32 and i32; convert one operand to the other's type",
        ),
        (EXP, vec![Input(1)], "(exp) is not defined for i32"),
        (Select, vec![Input(1), Step(0), Step(0)], "(where) needs a bool condition, but has i32"),
        (AsType(F32), vec![Input(2)], "(f32) would drop the imaginary part of c32"),
    ] {
        let steps = vec![(EXP, vec![Input(0)]), (primitive, operands)];
        let found = message(Fused::new(&[F32, I32, ComplexF32], steps, &[0]));
        assert_eq!(found, format!("step 1 {expected}"));
    }
}

#[test]
fn a_graph_needs_steps_outputs_and_constants_that_fit() {
    let one_step = || vec![(EXP, vec![Input(0)])];
    assert!(message(Fused::new(&[F32], vec![], &[0])).ends_with("at least one step"));
    assert!(message(Fused::new(&[F32], one_step(), &[])).ends_with("at least one output"));
    assert!(message(Fused::new(&[F32], one_step(), &[0, 1])).starts_with("output 1 is step 1"));
    assert!(message(Fused::new(&[F32; 1025], one_step(), &[0])).contains("at most 1024 inputs"));
    for (dtype, bits, expected) in [
        (F16, 0x1_0000, "has the bits 0x10000, too many for f16"),
        (Bool, 2, "has the bits 0x2, too many for bool"),
        (ComplexF64, 0, "is a c64"),
    ] {
        let steps = vec![(ADD, vec![Input(0), Constant(0)])];
        let found = message(Fused::with_constants(&[dtype], &[(dtype, bits)], steps, &[0]));
        assert!(
            found.starts_with(&format!("constant 0, which step 0 reads, {expected}")),
            "{found}"
        );
    }
}

#[test]
fn support_depends_on_every_operand() {
    assert!(Fused::supports(&ADD, &[F64, F64]) && Fused::supports(&EXP, &[ComplexF64]));
    assert!(Fused::supports(&Select, &[Bool, U8, U8]) && Fused::supports(&AsType(U8), &[F16]));
    assert!(!Fused::supports(&ADD, &[F32, F64]) && !Fused::supports(&ADD, &[F32]));
    assert!(!Fused::supports(&Select, &[Bool, U8, F32]) && !Fused::supports(&EXP, &[]));
}

#[test]
fn three_spellings_give_one_graph() {
    let steps = vec![(ADD, vec![Input(0), Constant(0)]), (EXP, vec![Step(0)])];
    let numbered =
        |bits| Fused::with_constants(&[F32], &[(F32, bits)], steps.clone(), &[1]).unwrap();
    let builder = FusedBuilder::new();
    let built = builder.finish([(builder.input(F32) + 0).exp()]).unwrap();
    let hasher = RandomState::new();
    for graph in [built, Fused::parse("y = exp(x + 0)", &[("x", F32)]).unwrap()] {
        assert_eq!((hasher.hash_one(&graph), graph), (hasher.hash_one(numbered(0)), numbered(0)));
    }
    assert_ne!(numbered(0), numbered((-0f32).to_bits().into()));
    let graph = numbered(0);
    assert_eq!((graph.inputs(), graph.len(), graph.is_empty()), (&[F32][..], 2, false));
}

#[test]
fn the_builder_inlines_graphs_and_reports_its_first_mistake() {
    let names = [("a", F32), ("b", F32)];
    let builder = FusedBuilder::new();
    let [a, b] = builder.inputs([F32; 2]);
    let inner = Fused::parse("y = 1 - a / b", &names).unwrap();
    let graph = builder.finish(builder.inline(&inner, &[b.exp(), a])).unwrap();
    assert_eq!(graph, Fused::parse("y = 1 - exp(b) / a", &names).unwrap());

    let other = FusedBuilder::new();
    assert_eq!(message(other.finish([a])), "step 0 reads an expression of another builder");
    let other = FusedBuilder::new();
    let found = message(other.finish([(other.input(U8) * 0.5).exp()]));
    assert_eq!(found, "the constant 0.5 for step 0 is not a value of u8");
}

#[test]
fn outputs_have_numpys_extents_or_the_callers() {
    let graph = Fused::parse("y = a + b; z = -b; w = 1.5", &[("a", F32), ("b", F32)]).unwrap();
    let operation = graph.bind(&[packed(&[4, 1]), packed(&[3])]).unwrap();
    let extents: Vec<_> = operation.outputs().iter().map(TensorDescriptor::extents).collect();
    assert_eq!(extents, [&[4, 3][..], &[3], &[]]);

    let found = message(graph.bind(&[packed(&[2]), packed(&[3])]));
    assert_eq!(found, "step 0 (add) cannot broadcast extents [2] with [3]");
    assert_eq!(message(graph.bind(&[packed(&[2])])), "the graph takes 2 input(s), but got 1");
    let negation = Fused::parse("y = -a", &[("a", F32)]).unwrap();
    for (output, expected) in [
        (TensorDescriptor::contiguous(&[3], F64), "output 0 is f64, but the graph needs f32"),
        (Ok(packed(&[1])), "output 0 has extents [1], but its inputs broadcast to [3]"),
        (
            packed(&[3]).broadcast(&[2, 3]),
            "output 0 (f32[2, 3] with strides [0, 1]) overlaps itself",
        ),
    ] {
        assert_eq!(message(negation.bind_into(&[packed(&[3])], &[output.unwrap()])), expected);
    }
}

#[test]
fn an_invalid_untyped_call_writes_nothing() {
    let device = Device::cpu_serial();
    let [pair, triple] = [2, 3].map(|length| Tensor::zeros(&device, &[length], I32).unwrap());
    let real = Tensor::zeros(&device, &[2], F32).unwrap();
    let mut output = Tensor::from_slice(&device, &[2], &[7, 8]).unwrap();
    let plan = |op, inputs: &[usize], outputs: &[usize]| {
        FusedPlan::new(1, outputs.to_vec(), [FusedInst::new(op, inputs.to_vec())])
    };
    let negate = plan(FusedOp::Negate, &[0], &[1]);
    for (plan, input, expected) in [
        (
            plan(FusedOp::Clamp, &[0; 7], &[1]),
            &pair,
            "instruction 0 (Clamp) takes 3 operand(s), but has 7",
        ),
        (plan(FusedOp::Add, &[0, 1], &[1]), &pair, "instruction 0 (Add) reads value 1, but only 1"),
        (plan(FusedOp::Exp, &[0], &[1]), &pair, "instruction 0 (Exp) is not defined for i32"),
        (plan(FusedOp::Abs, &[0], &[2]), &pair, "output 0 is value 2"),
        (plan(FusedOp::Abs, &[0], &[]), &pair, "at least one output"),
        (plan(FusedOp::Abs, &[0], &[0, 1]), &pair, "takes 2 output(s), but got 1"),
        (FusedPlan { input_count: usize::MAX, ..negate.clone() }, &pair, "at most 1024 inputs"),
        (
            FusedPlan::new(1, [0], vec![FusedInst::default(); 100_001]),
            &pair,
            "at most 100000 steps",
        ),
        (FusedPlan { input_count: 2, ..negate.clone() }, &pair, "takes 2 input(s), but got 1"),
        (negate.clone(), &real, "input 0 is f32, but the graph needs i32"),
        (negate.clone(), &triple, "input 0 has extents [3], but output 0 has [2]"),
    ] {
        let result =
            fused_elementwise_into(&device, &mut [output.view_mut()], &[input.view()], &plan);
        let found = message(result);
        assert!(found.contains(expected), "{found}");
    }
    assert_eq!(output.to_vec::<i32>().unwrap(), [7, 8]);
}

#[test]
fn scratch_memory_does_not_grow_with_the_tensors() {
    let graph = Fused::parse("y = tanh(a * b + a) * erf(b)", &[("a", F32), ("b", F32)]).unwrap();
    let scratch = |length: usize| {
        let operation = graph.bind(&[packed(&[length]), packed(&[length])]).unwrap();
        Device::cpu_serial().plan(&operation).unwrap().workspace_bytes()
    };
    assert!(scratch(1 << 24) == scratch(1 << 30) && scratch(1 << 30) < 1 << 20);
}

#[test]
fn graphs_at_the_limits_run() {
    let device = Device::cpu_serial();
    let one = Tensor::from_slice(&device, &[1], &[1i32]).unwrap();
    let builder = FusedBuilder::new();
    let input = builder.input(I32);
    let long = builder.finish([(0..Fused::MAX_STEPS).fold(input, |sum, _| sum + input)]).unwrap();
    assert_eq!(long.evaluate(&device, [&one]).unwrap()[0].to_vec::<i32>().unwrap(), [100_001]);

    let builder = FusedBuilder::new();
    let wide = (0..Fused::MAX_TENSORS as i32).map(|addend| builder.input(I32) + addend);
    let outputs =
        builder.finish(wide).unwrap().evaluate(&device, [&one; Fused::MAX_TENSORS]).unwrap();
    let sums = outputs.iter().map(|output| output.to_vec::<i32>().unwrap()[0]);
    assert!(sums.eq(1..=1024));
}
