//! Routing, checked as data: an operation goes in, and its route comes out as text.

use cutensor_core::{
    BinaryOp, ComputeType, DType, Mode, OperandDescriptor, OperationDescriptor, ReductionOp,
    TensorDescriptor, UnaryOp,
};
use cutensor_sys::{Version, cutensorOperator_t as Operator};

use super::*;
use DType::{ComplexF32, ComplexF64, F16, F32, F64, I32};

/// Large enough for a packing copy to pay for itself.
const N: usize = 1024;
const ROW: isize = N as isize;

fn modes(labels: &str) -> Vec<Mode> {
    labels.bytes().map(Mode::from).collect()
}

/// A row-major operand whose every extent is `N`.
fn dense(labels: &str, dtype: DType) -> OperandDescriptor {
    let tensor = TensorDescriptor::contiguous(&vec![N; labels.len()], dtype).unwrap();
    OperandDescriptor::new(tensor, &modes(labels)).unwrap()
}

fn strided(labels: &str, extents: &[usize], strides: &[isize]) -> OperandDescriptor {
    let tensor = TensorDescriptor::strided(extents, strides, F32).unwrap();
    OperandDescriptor::new(tensor, &modes(labels)).unwrap()
}

fn compute_for(output: &OperandDescriptor) -> ComputeType {
    ComputeType::for_dtype(output.tensor().dtype())
}

fn product(
    factors: &[OperandDescriptor],
    c: Option<OperandDescriptor>,
    d: OperandDescriptor,
    compute: ComputeType,
) -> Work {
    let (tensor, factors) = (d.tensor().clone(), factors.to_vec());
    let operation = OperationDescriptor::sum_product(factors, c, tensor, d.modes(), compute);
    Work::operation(operation.unwrap()).unwrap()
}

fn contraction(a: OperandDescriptor, b: OperandDescriptor, d: OperandDescriptor) -> Work {
    let compute = compute_for(&d);
    product(&[a, b], None, d, compute)
}

/// `ij,jk->ik` in one type, with this C.
fn matrix_product(dtype: DType, c: Option<OperandDescriptor>, compute: ComputeType) -> Work {
    product(&[dense("ij", dtype), dense("jk", dtype)], c, dense("ik", dtype), compute)
}

fn binary(a: OperandDescriptor, f: BinaryOp, b: OperandDescriptor, d: OperandDescriptor) -> Work {
    let (tensor, compute) = (d.tensor().clone(), compute_for(&d));
    let operation = OperationDescriptor::elementwise_binary(a, b, tensor, d.modes(), f, compute);
    Work::operation(operation.unwrap()).unwrap()
}

fn reduction(a: OperandDescriptor, f: ReductionOp, d: OperandDescriptor) -> Work {
    let (tensor, compute) = (d.tensor().clone(), compute_for(&d));
    let operation = OperationDescriptor::reduction(a, None, tensor, d.modes(), f, compute);
    Work::operation(operation.unwrap()).unwrap()
}

fn route(work: &Work) -> Route {
    Route::new(work, &Target::sm_90(), &PlanOptions::new())
}

/// The candidates in order. A packed one lists where each stage reads and writes.
fn ways(route: &Route) -> Vec<String> {
    let describe_stage = |stage: &Stage| {
        let verb = if stage.call.is_some() { "contract" } else { "copy" };
        format!("{verb} {:?} to {:?}", stage.inputs, stage.output)
    };
    let describe = |candidate: &Candidate| match &candidate.way {
        Way::Library(call) => call.entry.function().to_owned(),
        Way::Sparse(_) => "cutensorBlockSparseContract".to_owned(),
        Way::Generated => "kernel".to_owned(),
        Way::Packed(packing) => {
            packing.stages.iter().map(describe_stage).collect::<Vec<_>>().join(", ")
        }
    };
    route.candidates.iter().map(describe).collect()
}

fn call_on(work: &Work, target: Target) -> Result<Call, Refusal> {
    direct::call(work, &target, &PlanOptions::new())
}

fn call(work: &Work) -> Call {
    call_on(work, Target::sm_90()).unwrap()
}

/// Each operand's axes as cuTENSOR gets them, then the output's.
fn axes(call: &Call) -> Vec<Vec<(usize, isize)>> {
    let layouts = call.leading().iter().map(|operand| &operand.layout).chain([&call.output]);
    layouts.map(|layout| layout.tensor().axes().collect()).collect()
}

#[test]
fn cutensor_goes_first_and_a_kernel_stands_behind_it() {
    let route = route(&matrix_product(F32, None, ComputeType::F32));
    assert_eq!(ways(&route), ["cutensorContract", "kernel"]);
    assert_eq!(route.refusals, [""; 0]);
}

#[test]
fn diagonals_broadcasts_and_extents_of_one_become_plain_modes() {
    let diagonal = strided("iij", &[3, 3, 4], &[12, 4, 1]);
    let broadcast = strided("ujik", &[1, 4, 3, 5], &[0, 5, 0, 1]);
    let call = call(&contraction(diagonal, broadcast, strided("ik", &[3, 5], &[5, 1])));
    assert_eq!(axes(&call), [[(4, 1), (3, 16)], [(5, 1), (4, 5)], [(5, 1), (3, 5)]]);
}

#[test]
fn modes_merge_only_where_every_tensor_agrees() {
    let scalar = || strided("", &[], &[]);
    let a = || strided("ab", &[3, 2], &[2, 1]);
    assert_eq!(axes(&call(&contraction(a(), a(), scalar())))[0], [(6, 1)]);
    let transposed = strided("ba", &[2, 3], &[3, 1]);
    assert_eq!(axes(&call(&contraction(a(), transposed, scalar())))[0], [(2, 1), (3, 2)]);
}

#[test]
fn what_cutensor_would_refuse_or_get_wrong_is_kept_from_it() {
    let f32s = |labels| dense(labels, F32);
    let times_b = |a| contraction(a, f32s("jk"), f32s("ik"));
    let with_c = |dtype, c| matrix_product(dtype, Some(c), ComputeType::F32);
    let add = |a, b, d| binary(a, BinaryOp::Add, b, d);
    let complex = || dense("i", ComplexF32);
    let cases = [
        (times_b(strided("ij", &[N, N], &[-ROW, 1])), "input 0 has a negative stride"),
        (times_b(strided("ij", &[N, N], &[1, 1])), "input 0 overlaps itself"),
        (times_b(strided("ij", &[N, N], &[0, 1])), "no input varies along an output mode"),
        (times_b(strided("ijl", &[N, N, 2], &[ROW, 1, 0])), "varies along a reduced mode"),
        (times_b(f32s("ij").with_unary(UnaryOp::Exp)), "cannot apply exp to a factor"),
        (times_b(dense("ij", F16)), "cannot take f16 and f32 to f32"),
        (times_b(strided("ijl", &[N, N, 0], &[ROW, 1, 1])), "no extent of 0"),
        (with_c(F32, f32s("k")), "C lacks the output's type and strides"),
        (with_c(F32, f32s("ki")), "C lacks the output's type and strides"),
        (with_c(ComplexF32, dense("ik", ComplexF32).with_unary(UnaryOp::Conjugate)), "conj to C"),
        (matrix_product(F32, None, ComputeType::F64), "cannot take f32 and f32 to f32 in f64"),
        (matrix_product(I32, None, ComputeType::Integer), "no integer arithmetic"),
        (add(f32s("i"), f32s("j"), f32s("ij")), "neither input has the output's"),
        (add(complex().with_unary(UnaryOp::Exp), complex(), complex()), "no complex exp"),
        (add(f32s("i").with_unary(UnaryOp::Erf), f32s("i"), f32s("i")), "no erf"),
        (binary(f32s("i"), BinaryOp::Div, f32s("i"), f32s("i")), "no divide"),
        (reduction(f32s("ij"), ReductionOp::Sum, f32s("ik")), "along an output mode"),
        (product(&[f32s("i")], Some(f32s("i")), f32s("i"), ComputeType::F32), "nothing is reduced"),
    ];
    for (work, reason) in cases {
        let route = route(&work);
        assert!(route.refusals[0].contains(reason), "{:?} lacks {reason:?}", route.refusals);
        assert!(route.candidates.iter().all(|one| !matches!(one.way, Way::Library(_))));
        assert!(ways(&route).contains(&"kernel".to_owned()));
    }
}

#[test]
fn operators_that_may_drop_nan_need_a_waiver() {
    let vector = || dense("i", F32);
    let waived = PlanOptions::new().with_nan_propagation(false);
    for work in [
        binary(vector(), BinaryOp::Min, vector(), vector()),
        binary(vector().with_unary(UnaryOp::Relu), BinaryOp::Add, vector(), vector()),
        reduction(dense("ij", F32), ReductionOp::Max, vector()),
    ] {
        assert!(call_on(&work, Target::sm_90()).unwrap_err().contains("may drop NaN"));
        assert!(direct::call(&work, &Target::sm_90(), &waived).is_ok());
    }
}

#[test]
fn a_subtraction_keeps_its_sign_when_its_operands_change_places() {
    let call = call(&binary(dense("ij", F16), BinaryOp::Sub, dense("j", F32), dense("ij", F16)));
    assert_eq!(call.entry, Entry::Binary(Operator::CUTENSOR_OP_ADD));
    let operands: Vec<_> = call.operands.iter().map(|one| (one.input, one.is_negated)).collect();
    assert_eq!(operands, [(Some(1), true), (Some(0), false)]);
}

#[test]
fn a_real_factor_is_not_conjugated() {
    let conjugate = |labels, dtype| dense(labels, dtype).with_unary(UnaryOp::Conjugate);
    let work =
        contraction(conjugate("ij", F64), conjugate("jk", ComplexF64), dense("ik", ComplexF64));
    let operators: Vec<_> = call(&work).leading().iter().map(|one| one.operator).collect();
    assert_eq!(operators, [Operator::CUTENSOR_OP_IDENTITY, Operator::CUTENSOR_OP_CONJ]);
}

#[test]
fn work_with_nothing_to_sum_is_element_wise() {
    let column = strided("ij", &[N, 1], &[1, 0]);
    let copy = reduction(column, ReductionOp::Max, dense("i", F32));
    assert_eq!(ways(&route(&copy)), ["cutensorPermute", "kernel"]);
    let outer = contraction(dense("i", F32), dense("j", F32), dense("ij", F32));
    assert_eq!(ways(&route(&outer)), ["kernel", "cutensorContract"]);
}

#[test]
fn a_compute_type_that_is_not_available_gives_way_to_a_more_precise_one() {
    use ComputeType as C;
    let (old, new) = (Version::new(2, 3, 1), Version::new(2, 9, 0));
    for (dtype, asked, architecture, version, used) in [
        (F32, C::TF32, 80, old, C::TF32),
        (F32, C::TF32, 75, new, C::F32),
        (F32, C::BF16x9, 90, new, C::BF16x9),
        (F32, C::BF16x9, 90, old, C::F32),
        (F32, C::F16x4, 90, new, C::F32),
        (F32, C::F16x4, 100, new, C::F16x4),
        (F16, C::F16, 90, new, C::F32),
        (ComplexF32, C::BF16, 90, new, C::F32),
        (F64, C::F64Emulated, 90, new, C::F64Emulated),
        (F64, C::F64Emulated, 90, Version::new(2, 6, 0), C::F64Emulated),
        (F64, C::F64Emulated, 90, Version::new(2, 5, 0), C::F64),
    ] {
        let target = Target::new(architecture, 100).with_cutensor_version(version);
        let call = call_on(&matrix_product(dtype, None, asked), target).unwrap();
        assert_eq!(call.compute, used, "{dtype} in {asked:?} on {target:?}");
    }
}

#[test]
fn old_gpus_and_releases_are_kept_from_what_they_get_wrong() {
    let release = |minor| Target::sm_90().with_cutensor_version(Version::new(2, minor, 0));
    let batch = |labels| strided(labels, &[2, N, N], &[1 << 31, ROW, 1]);
    let wide = contraction(batch("bij"), batch("bjk"), batch("bik"));
    assert!(call_on(&wide, release(3)).unwrap_err().contains("2147483648"));
    assert!(call_on(&wide, release(4)).is_ok());
    assert!(call_on(&wide, Target::new(70, 80)).unwrap_err().contains("sm_70"));

    let factors = ["ij", "jk", "kl"].map(|labels| dense(labels, F32));
    let chain = product(&factors, None, dense("il", F32), ComputeType::F32);
    assert!(call_on(&chain, release(0)).unwrap_err().contains("three factors"));
    assert_eq!(call_on(&chain, release(2)).unwrap().entry, Entry::ContractTrinary);
}

#[test]
fn large_element_wise_work_is_kept_from_the_releases_that_corrupt_memory() {
    let release = |minor| Target::sm_90().with_cutensor_version(Version::new(2, minor, 1));
    let sum = |length| {
        let vector = || strided("i", &[length], &[1]);
        binary(vector(), BinaryOp::Add, vector(), vector())
    };
    for (minor, is_affected) in [(2, false), (3, true), (5, true), (6, false)] {
        assert!(call_on(&sum((1 << 30) - 1), release(minor)).is_ok());
        assert_eq!(call_on(&sum(1 << 30), release(minor)).is_err(), is_affected, "2.{minor}");
    }
}

#[test]
fn extents_and_strides_past_32_bits_reach_cutensor_whole() {
    const LONG: usize = (1 << 32) + 3;
    let matrix = strided("ij", &[3, LONG], &[LONG as isize, 1]);
    let call = call(&contraction(matrix, strided("j", &[LONG], &[1]), strided("i", &[3], &[1])));
    assert_eq!(axes(&call), [&[(LONG, 1), (3, LONG as isize)][..], &[(LONG, 1)], &[(3, 1)]]);
}

#[test]
fn packing_copies_only_what_cutensor_cannot_take() {
    let reversed = |labels| strided(labels, &[N, N], &[-ROW, 1]);
    let halves = |c| matrix_product(F16, Some(c), ComputeType::F32);
    let cases = [
        (
            contraction(dense("ij", F32), reversed("jk"), dense("ik", F32)),
            "copy [Input(1)] to Scratch(0), contract [Input(0), Scratch(0)] to Output",
        ),
        (
            contraction(dense("ij", F32), dense("jk", F32), reversed("ik")),
            "contract [Input(0), Input(1)] to Scratch(0), copy [Scratch(0)] to Output",
        ),
        (
            halves(dense("k", F16)),
            "copy [Input(2)] to Output, contract [Input(0), Input(1), Output] to Output",
        ),
        // Rounding this C to the output's type first would round the result twice.
        (
            halves(dense("ik", F32)),
            "copy [Input(0)] to Scratch(0), copy [Input(1)] to Scratch(4194304), \
             contract [Scratch(0), Scratch(4194304)] to Scratch(8388608), \
             copy [Scratch(8388608), Input(2)] to Output",
        ),
    ];
    for (work, stages) in cases {
        assert_eq!(ways(&route(&work)), [stages, "kernel"]);
    }
}

#[test]
fn packing_is_passed_over_when_forbidden_too_large_or_too_slow() {
    let reversed = || strided("ij", &[N, N], &[-ROW, 1]);
    let matrices = contraction(reversed(), dense("jk", F32), dense("ik", F32));
    let vector = contraction(reversed(), dense("j", F32), dense("i", F32));
    let windows = contraction(
        strided("ij", &[1 << 20, N], &[1, 1]),
        strided("jk", &[N, 128], &[128, 1]),
        strided("ik", &[1 << 20, 128], &[128, 1]),
    );
    for (work, options, reason) in [
        (&matrices, PlanOptions::new().with_copies(false), "copies are forbidden"),
        (&matrices, PlanOptions::new().with_workspace_cap(1000), "need 4194304 bytes"),
        (&windows, PlanOptions::new(), "need 4294967296 bytes"),
        (&vector, PlanOptions::new(), "estimated at"),
    ] {
        let route = Route::new(work, &Target::sm_90(), &options);
        assert_eq!(ways(&route), ["kernel"]);
        assert!(route.refusals[1].contains(reason), "{:?} lacks {reason:?}", route.refusals);
    }
}

#[test]
fn a_forced_engine_is_the_only_candidate() {
    let forced = |work: &Work, engine| {
        Route::new(work, &Target::sm_90(), &PlanOptions::new().with_engine(engine))
    };
    let plain = matrix_product(F32, None, ComputeType::F32);
    assert_eq!(ways(&forced(&plain, Engine::Cutensor)), ["cutensorContract"]);
    assert_eq!(ways(&forced(&plain, Engine::Nvrtc)), ["kernel"]);

    let biased = matrix_product(F32, Some(dense("k", F32)), ComputeType::F32);
    let error = forced(&biased, Engine::Cutensor).first_accepted(&biased, |_| Ok(())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("C lacks the output's type and strides"), "{error}");
}
