//! Block-sparse contractions.

use cutensor::DType::{self, ComplexF32, ComplexF64, F16, F32, F64, I32};
use cutensor::{
    BlockSparseDescriptor, BlockSparseOperand, ComputeType, Device, Engine, ErrorKind, Mode,
    OperationDescriptor, OperationKind, PlanOptions, Result, Scalar, Tensor, TensorDescriptor,
    UnaryOp,
};
use cutensor_simulator::Options;
use cutensor_tests::generate::Features;
use cutensor_tests::sparse::{Sparse, SparseCase};
use cutensor_tests::{Array, Value};
use fastrand::Rng;

use crate::{Target, on_every_device};

on_every_device!(
    random_patterns,
    any_number_of_factors,
    blocks_of_many_tiles,
    gradients,
    long_sums_into_one_element,
    copies_are_exact,
    halves_accumulate_in_single_precision,
    beta_zero_ignores_nan
);

const EXECUTE: &str = "cutensorBlockSparseContract";

fn random_patterns(target: &Target) {
    for seed in 0..if target.device.is_cuda() { 16 } else { 400 } {
        SparseCase::random(seed, Features::All).check(&target.device, &target.options);
    }
}

fn any_number_of_factors(target: &Target) {
    for seed in 0..if target.device.is_cuda() { 24 } else { 600 } {
        let dtype = [F64, ComplexF64, F32, I32, F16, ComplexF32][seed as usize % 6];
        SparseCase::algebra(seed, dtype).check(&target.device, &target.options);
    }
}

fn blocks_of_many_tiles(target: &Target) {
    for seed in 0..if target.device.is_cuda() { 3 } else { 100 } {
        let dtype = [F64, ComplexF64, F32, I32, ComplexF32][seed as usize % 5];
        SparseCase::tiled(seed, dtype).check(&target.device, &target.options);
    }
}

fn gradients(target: &Target) {
    for seed in 0..if target.device.is_cuda() { 6 } else { 150 } {
        let case = SparseCase::algebra(seed, [F64, ComplexF64][seed as usize % 2]);
        if case.inputs[0].buffer.dtype == case.output.buffer.dtype {
            case.check_gradients(&target.device, &target.options);
        }
    }
}

/// A GPU gives each such element a team of threads, and the CPU sums it in pieces.
fn long_sums_into_one_element(target: &Target) {
    for (extent, dtype) in [(20, F64), (70, ComplexF32)] {
        let (rng, sections) = (&mut Rng::with_seed(2), vec![vec![extent, 3], vec![31, 40]]);
        let mut factor = || {
            Sparse::new(
                "ij",
                sections.clone(),
                vec![vec![0, 0], vec![0, 1], vec![1, 1]],
                dtype,
                rng,
            )
        };
        let (inputs, scalars) = (vec![factor(), factor()], vec![2.into()]);
        let output = Sparse::new("", vec![], vec![vec![]], dtype, rng);
        SparseCase { inputs, output, is_in_place: false, scalars }
            .check(&target.device, &target.options);
    }
}

/// A product with one would turn −0 into +0, and an infinite real part into a NaN imaginary one.
fn copies_are_exact(target: &Target) {
    let matrix =
        BlockSparseDescriptor::new([[1, 2], [1, 1]], [[1, 0], [0, 1]], ComplexF64).unwrap();
    let values = [[-0.0, -0.0], [f64::INFINITY, 1.0], [2.0, f64::NEG_INFINITY]];
    let transpose = OperationDescriptor::block_sparse_einsum("ij->ji", &[matrix]).unwrap();
    let plan = target.device.plan_with(&transpose, &target.options).unwrap();
    let copy = plan.run([&Tensor::from_slice(&target.device, &[3], &values).unwrap()]).unwrap();
    assert_eq!(format!("{:?}", copy.to_vec::<[f64; 2]>().unwrap()), format!("{values:?}"));
}

/// Blocks too large for the grouped kernels, and blocks that threads share, against plain loops.
#[test]
fn large_blocks_give_the_same_bits_on_any_threads() {
    let (m, k, n) = ([140, 3, 900], [330, 5, 2], [310, 7, 4]);
    let diagonal =
        |sections| BlockSparseDescriptor::new(sections, [[0, 0], [1, 1], [2, 2]], F64).unwrap();
    let (a, b) = (diagonal([m, k]), diagonal([n, k]));
    let operation =
        OperationDescriptor::block_sparse_einsum("ik,jk->ji", &[a.clone(), b.clone()]).unwrap();
    let rng = &mut Rng::with_seed(3);
    let [x, y] = [&a, &b].map(|it| {
        Vec::from_iter((0..it.buffer().element_count()).map(|_| f64::from(rng.i8(-4..5))))
    });
    let mut expected = vec![];
    for (block, depth) in k.into_iter().enumerate() {
        for column in y[b.blocks()[block].offset()..].chunks(depth).take(n[block]) {
            let rows = x[a.blocks()[block].offset()..].chunks(depth).take(m[block]);
            expected
                .extend(rows.map(|row| row.iter().zip(column).map(|(x, y)| x * y).sum::<f64>()));
        }
    }
    for device in [Device::cpu_serial(), Device::cpu_with_threads(3).unwrap()] {
        let (plan, [x, y]) = (
            device.plan(&operation).unwrap(),
            [&x, &y].map(|it| Tensor::from_slice(&device, &[it.len()], it).unwrap()),
        );
        assert!(
            plan.explain().to_string().contains("of them by dense plans"),
            "{}",
            plan.explain()
        );
        assert!(plan.run([&x, &y]).unwrap().to_vec::<f64>().unwrap() == expected);
    }
}

/// Dense matrices of these sizes cost the same in any order.
#[test]
fn the_order_follows_the_stored_blocks() {
    let matrix = |rows: usize| {
        let blocks = (0..rows).flat_map(|row| (0..8).map(move |column| [row, column]));
        BlockSparseDescriptor::new([[16; 8]; 2], blocks, F64).unwrap()
    };
    for count in [3, 5, 14] {
        let terms = (0..count).map(|at| String::from_iter([b'a' + at, b'b' + at].map(char::from)));
        let mut chain = vec![matrix(8); count.into()];
        chain[0] = matrix(1);
        let operation =
            OperationDescriptor::block_sparse_einsum(&Vec::from_iter(terms).join(","), &chain)
                .unwrap();
        let plan = Device::cpu_serial().plan(&operation).unwrap();
        assert_eq!(plan.explain().flops(), u128::from(count - 1) * 2 * 16 * 128 * 128);

        let backwards: Vec<_> =
            (1..usize::from(count)).rev().map(|left| (left - 1, left)).collect();
        let given = Device::cpu_serial()
            .plan_with(&operation, &PlanOptions::new().with_order(backwards.clone()))
            .unwrap();
        assert_eq!(given.order(), backwards);
        assert_eq!(given.explain().flops(), (u128::from(count - 2) * 128 + 16) * 2 * 128 * 128);
    }
}

#[test]
fn intermediates_have_only_the_blocks_that_the_output_needs() {
    let full =
        BlockSparseDescriptor::new([[4; 3]; 2], (0..9).map(|at| [at / 3, at % 3]), F64).unwrap();
    let corner = BlockSparseDescriptor::new([[4; 3]; 2], [[0, 2]], F64).unwrap();
    let operation = OperationDescriptor::block_sparse_einsum("ij,jk,kl", &vec![full; 3]).unwrap();
    let plan = Device::cpu_serial().plan(&operation.with_output_blocks(corner).unwrap()).unwrap();
    assert_eq!(plan.explain().flops(), 2 * 4 * 12 * 12 + 2 * 4 * 12 * 4);

    // A row of the output is cheapest from the left, and a column from the right.
    for blocks in [[[1, 0], [1, 1], [1, 2]], [[0, 1], [1, 1], [2, 1]]] {
        let line = BlockSparseDescriptor::new([[4; 3]; 2], blocks, F64).unwrap();
        let plan = Device::cpu_serial().plan(&operation.with_output_blocks(line).unwrap()).unwrap();
        assert_eq!(plan.explain().flops(), 2 * (2 * 4 * 12 * 12));
    }
}

/// All its blocks would be more than the limit.
#[test]
fn a_dense_tensor_is_cut_only_where_it_meets_blocks() {
    let diagonal =
        BlockSparseDescriptor::new([[1; 50]; 4], (0..50).map(|at| [at; 4]), F64).unwrap();
    let dense = BlockSparseDescriptor::dense(&TensorDescriptor::contiguous(&[50; 4], F64).unwrap());
    let dot = OperationDescriptor::block_sparse_einsum("abcd,abcd", &[diagonal, dense]).unwrap();
    assert_eq!(Device::cpu_serial().plan(&dot).unwrap().explain().flops(), 2 * 50);
    let error = Device::cpu_serial().plan(&dot.vjp(1).unwrap().with_addend().unwrap()).unwrap_err();
    assert!(error.to_string().contains("extents [50, 50, 50, 50] into more than"), "{error}");
}

fn matrix(labels: &str, blocks: &[[usize; 2]], dtype: DType) -> Sparse {
    let blocks = blocks.iter().map(Vec::from).collect();
    Sparse::new(labels, vec![vec![2, 3]; 2], blocks, dtype, &mut Rng::with_seed(1))
}

/// Two products meet in one block of the output, which is accumulated in place.
fn product(dtype: DType) -> SparseCase {
    let output = matrix("ik", &[[0, 1], [1, 1]], dtype);
    let (a, b) =
        (matrix("ij", &[[0, 0], [0, 1], [1, 1]], dtype), matrix("jk", &[[0, 1], [1, 1]], dtype));
    let scalars = vec![2.into(), 3.into()];
    SparseCase { inputs: vec![a, b, output.clone()], output, is_in_place: true, scalars }
}

/// 2048 + 1 is 2048 in `f16`, so rounding each partial sum would lose all the ones.
fn halves_accumulate_in_single_precision(target: &Target) {
    let vector = BlockSparseDescriptor::new([[1; 17]], (0..17).map(|section| [section]), F16);
    let operand = BlockSparseOperand::new(vector.unwrap(), &[0]).unwrap();
    let output = BlockSparseDescriptor::of_product(&operand, &operand, &[]).unwrap();
    let dot = contract(operand.clone(), operand, None, output, &[]).unwrap();
    let mut values = [cutensor::f16::ONE; 17];
    let ones = Tensor::from_slice(&target.device, &[17], &values).unwrap();
    values[0] = cutensor::f16::from_f32(2048.0);
    let terms = Tensor::from_slice(&target.device, &[17], &values).unwrap();
    let mut sum = Tensor::zeros(&target.device, &[1], F16).unwrap();
    let plan = target.device.plan_with(&dot, &target.options).unwrap();
    plan.execute(&[(&terms).into(), (&ones).into()], &mut [sum.view_mut()], &[Scalar::ONE])
        .unwrap();
    assert_eq!(sum.to_vec::<cutensor::f16>().unwrap()[0].to_f32(), 2064.0);
}

fn beta_zero_ignores_nan(target: &Target) {
    let mut case = product(F64);
    case.output = matrix("ik", &[[0, 1], [1, 0]], F64);
    case.output.buffer = Array::filled(F64, &[12], f64::NAN);
    (case.inputs[2], case.scalars[1]) = (case.output.clone(), Value::Integer(0));
    case.check(&target.device, &target.options);
}

#[test]
fn a_workspace_cap_is_kept() {
    let options = PlanOptions::new().with_workspace_cap(8192).with_min_slices(4);
    for seed in 400..450 {
        let plan = SparseCase::random(seed, Features::All).check(&Device::cpu_serial(), &options);
        assert!(plan.workspace_bytes() <= 8192);
    }
}

#[test]
fn plain_patterns_are_one_call_to_cutensor() {
    cutensor_simulator::run(|simulator| {
        let device = Device::cuda(0).unwrap();
        let cases =
            (0..120).map(|seed| SparseCase::random(seed, Features::Cutensor)).filter(|case| {
                case.inputs
                    .iter()
                    .chain([&case.output])
                    .all(|tensor| tensor.buffer.buffer_len() > 1)
            });
        let mut checked = 0;
        for case in cases {
            case.check(&device, &PlanOptions::new());
            checked += 1;
        }
        assert!(checked > 50, "{checked}");
        assert_eq!(simulator.calls(EXECUTE), checked);
        assert_eq!(simulator.calls("cutensorOperationDescriptorSetAttribute"), checked);
    });
}

/// Checks that `case` runs as one generated kernel, and says why.
#[track_caller]
fn check_fallback(case: &SparseCase, options: &PlanOptions, reason: &str) {
    let explanation = case.check(&Device::cuda(0).unwrap(), options).explain();
    let [step] = explanation.steps() else { panic!("{explanation}") };
    assert_eq!(step.engine(), Engine::Nvrtc);
    assert!(step.refusals()[0].contains(reason), "{explanation}");
}

#[test]
#[ignore = "needs NVRTC"]
fn what_cutensor_lacks_costs_one_nvrtc_copy() {
    cutensor_simulator::run(|simulator| {
        let mut cases = [(); 4].map(|()| product(ComplexF64));
        cases[0].inputs[0].unary = UnaryOp::Conjugate;
        cases[1].inputs[1] = product(F64).inputs.remove(1);
        cases[2].inputs[1].coefficients = vec![1.into(), (-1).into()];
        cases[3].output.coefficients = vec![(-1).into(), 2.into()];
        for (earlier, case) in (0..).zip(&cases) {
            let explanation = case.check(&Device::cuda(0).unwrap(), &PlanOptions::new()).explain();
            assert_eq!(
                (explanation.steps().len(), simulator.calls(EXECUTE)),
                (2, earlier + 1),
                "{explanation}"
            );
        }
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn an_old_release_runs_one_nvrtc_kernel_whatever_the_blocks() {
    Options::new().cutensor_version(20_002).run(|_| {
        let mut other = product(F64);
        other.inputs[0] = matrix("ij", &[[1, 0], [1, 1]], F64);
        let sources = [product(F64), other].map(|case| {
            check_fallback(&case, &PlanOptions::new(), "has no block-sparse tensors");
            let options = PlanOptions::new().with_engine(Engine::Nvrtc);
            cutensor::explain_for_cuda(&case.descriptor(), &options).unwrap().steps()[0]
                .source()
                .unwrap()
                .to_owned()
        });
        assert_eq!(sources[0], sources[1]);
    });
}

#[test]
fn a_forced_library_with_no_such_call_runs_block_by_block() {
    Options::new().cutensor_version(20_002).run(|_| {
        for engine in [Engine::Cutensor, Engine::Cublaslt] {
            let plan = product(F64)
                .check(&Device::cuda(0).unwrap(), &PlanOptions::new().with_engine(engine));
            let explanation = plan.explain();
            let steps =
                Vec::from_iter(explanation.steps().iter().map(|it| (it.kind(), it.engine())));
            assert_eq!(steps, [("contract", engine); 3]);
        }
    });
}

#[test]
fn release_2_3_is_not_asked_for_reproducibility() {
    Options::new().cutensor_version(20_301).run(|simulator| {
        product(F64).check(&Device::cuda(0).unwrap(), &PlanOptions::new());
        assert_eq!(simulator.calls(EXECUTE), 1);
        assert_eq!(simulator.calls("cutensorOperationDescriptorSetAttribute"), 0);
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_cap_below_the_librarys_need_runs_the_nvrtc_kernel() {
    cutensor_simulator::run(|_| {
        check_fallback(
            &product(F64),
            &PlanOptions::new().with_workspace_cap(0),
            "the cap leaves 0",
        );
    });
}

#[test]
fn a_replay_does_not_record_the_librarys_call() {
    cutensor_simulator::run(|simulator| {
        let (device, operation) = (Device::cuda(0).unwrap(), product(F64).descriptor());
        let zeros = |extents: &[usize]| Tensor::zeros(&device, extents, F64).unwrap();
        let inputs: Vec<_> =
            operation.inputs().iter().map(|x| zeros(x.tensor().extents())).collect();
        let (inputs, mut output) =
            (Vec::from_iter(inputs.iter().map(Into::into)), zeros(operation.output().extents()));
        let mut replay = device.plan(&operation).unwrap().replay();
        for _ in 0..4 {
            replay.execute(&inputs, &mut [output.view_mut()], &[Scalar::ONE; 2]).unwrap();
        }
        assert_eq!((simulator.calls(EXECUTE), simulator.counters().graph_launches), (4, 0));
    });
}

fn contract(
    a: BlockSparseOperand,
    b: BlockSparseOperand,
    c: Option<BlockSparseOperand>,
    output: BlockSparseDescriptor,
    modes: &[Mode],
) -> Result<OperationDescriptor> {
    OperationDescriptor::block_sparse_contraction(a, b, c, output, modes, ComputeType::F32)
}

fn label(tensor: &BlockSparseDescriptor, modes: [Mode; 2]) -> BlockSparseOperand {
    BlockSparseOperand::new(tensor.clone(), &modes).unwrap()
}

#[test]
fn inference_lists_the_blocks_that_are_reached() {
    let tensor = |blocks: &[[usize; 2]]| BlockSparseDescriptor::new([[2, 3, 0]; 2], blocks, F64);
    let a = label(&tensor(&[[1, 0], [0, 0], [0, 2], [1, 1]]).unwrap(), [0, 1]);
    let b = label(&tensor(&[[0, 1], [2, 0], [1, 1]]).unwrap(), [1, 2]);
    let output = BlockSparseDescriptor::of_product(&a, &b, &[2, 0]).unwrap();
    assert_eq!(output, tensor(&[[1, 0], [1, 1]]).unwrap());
    let kind = OperationKind::BlockSparseContraction {
        a_non_zero_blocks: 4,
        b_non_zero_blocks: 3,
        c_non_zero_blocks: 2,
        d_non_zero_blocks: 2,
    };
    assert_eq!(contract(a, b, None, output, &[2, 0]).unwrap().kind(), kind);
}

/// The dense matrices would have 2³² elements each.
#[test]
fn work_follows_the_stored_blocks() {
    let count = 4096;
    let diagonal =
        BlockSparseDescriptor::new(vec![vec![16; count]; 2], (0..count).map(|i| [i, i]), F64);
    let diagonal = diagonal.unwrap();
    let [a, b, c] = [[0, 1], [1, 2], [0, 2]].map(|modes| label(&diagonal, modes));
    let operation = contract(a, b, Some(c), diagonal, &[0, 2]).unwrap();
    let options = PlanOptions::new().with_compute_type(ComputeType::F64);
    let on_cpu = Device::cpu().plan_with(&operation, &options).unwrap().explain();
    let on_gpu = cutensor::explain_for_cuda(&operation, &options).unwrap();
    assert_eq!([&on_cpu, &on_gpu].map(|plan| plan.flops()), [4096 * 2 * 16 * 16 * 16; 2]);
    assert_eq!((on_cpu.steps().len(), on_gpu.steps().len()), (1, 1));
    assert_eq!(on_gpu.steps()[0].kind(), "block_sparse_contract");
}

#[test]
fn blocks_may_be_windows_of_a_dense_matrix() {
    let mut case = product(F64);
    case.output = matrix("ik", &[[0, 0], [0, 1], [1, 1]], F64);
    case.output.layouts = Some([0, 2, 12].map(|offset| (offset, vec![5, 1])).into());
    case.output.buffer = Array::iota(F64, &[25]);
    case.inputs[2] = case.output.clone();
    case.check(&Device::cpu_serial(), &PlanOptions::new());
}

#[test]
fn mistakes_are_named() {
    let tensor = |sections: [[usize; 2]; 2], blocks: &[&[usize]]| {
        BlockSparseDescriptor::new(sections, blocks, F64)
    };
    let square = tensor([[2, 3]; 2], &[&[0, 0], &[1, 1]]).unwrap();
    let other = tensor([[3, 2], [2, 3]], &[&[0, 0]]).unwrap();
    let moved = |layouts: &[(usize, &[isize])]| square.with_layouts(layouts.iter().copied());
    let (a, b) = (|| label(&square, [0, 1]), || label(&square, [1, 2]));
    let into = |output, modes: &[Mode]| contract(a(), b(), None, output, modes);
    let plus = |c| contract(a(), b(), Some(c), square.clone(), &[0, 2]);
    let valid = into(square.clone(), &[0, 2]).unwrap();
    let einsum = |equation, inputs: &[BlockSparseDescriptor]| {
        OperationDescriptor::block_sparse_einsum(equation, inputs)
    };
    let dense = BlockSparseDescriptor::dense(&TensorDescriptor::contiguous(&[4, 5], F64).unwrap());
    let cases = [
        (
            tensor([[2, 3]; 2], &[&[0, 1], &[1, 1], &[0, 1]]).err(),
            "blocks 0 and 2 are duplicates: both are at [0, 1]",
        ),
        (tensor([[2, 3]; 2], &[&[0, 2]]).err(), "at [0, 2], but axis 1 has 2 section(s)"),
        (tensor([[2, 3]; 2], &[&[0]]).err(), "at [0], but the tensor has 2 axes"),
        (tensor([[usize::MAX, 1]; 2], &[&[0, 1]]).err(), "block 0: a tensor of f64"),
        (moved(&[(0, &[2, 1])]).err(), "2 block(s), but 1 layout(s)"),
        (moved(&[(0, &[2, 1]), (4, &[1])]).err(), "block 1: extents [3, 3] need 2 strides"),
        (moved(&[(0, &[2, -1]), (4, &[3, 1])]).err(), "block 0 at offset 0 reaches outside"),
        (moved(&[(0, &[2, 1]), (usize::MAX, &[3, 1])]).err(), "block 1 at offset"),
        (BlockSparseOperand::new(square.clone(), &[0]).err(), "2 axes needs as many modes"),
        (
            contract(a(), label(&other, [1, 2]), None, square.clone(), &[0, 2]).err(),
            "mode 1 has sections [2, 3] in input 0 but [3, 2] in input 1",
        ),
        (into(other.clone(), &[0, 2]).err(), "[2, 3] in input 0 but [3, 2] in the output"),
        (plus(label(&other, [0, 2])).err(), "[2, 3] in input 0 but [3, 2] in input 2"),
        (plus(a()).err(), "C has modes [0, 1]"),
        (plus(label(&square, [0, 2]).with_unary(UnaryOp::Exp)).err(), "input 2 has the operator"),
        (into(square.clone(), &[0, 7]).err(), "mode 7 of the output is in no factor"),
        (into(square.clone(), &[0, 0]).err(), "mode 0 is repeated in the output"),
        (
            into(moved(&[(0, &[2, 1]), (3, &[3, 1])]).unwrap(), &[0, 2]).err(),
            "blocks 0 and 1 of the output overlap",
        ),
        (
            into(moved(&[(0, &[1, 1]), (4, &[3, 1])]).unwrap(), &[0, 2]).err(),
            "block 0 of the output overlaps itself",
        ),
        (a().with_coefficients([1]).err(), "2 block(s), but 1 coefficient(s)"),
        (
            plus(label(&square, [0, 2]).with_coefficients([[1.0, 0.0], [0.0, 1.0]]).unwrap()).err(),
            "block 1 of input 2 has the coefficient 0+1i, which f32 cannot hold",
        ),
        (
            einsum("ij,jk", &[square.clone(), dense]).err(),
            "label 'j' has extent 5 in input 0 but 4 in input 1",
        ),
        (
            einsum("ij,jk", &[square.clone(), other.clone()]).err(),
            "label 'j' has sections [2, 3] in input 0",
        ),
        (einsum("ijk", std::slice::from_ref(&square)).err(), "too many labels for input 0"),
        (
            valid.with_output_blocks(other.clone()).err(),
            "[2, 3] in input 0 but [3, 2] in the output",
        ),
        (valid.with_output(valid.output().clone()).err(), "no dense form"),
    ];
    for (error, expected) in cases {
        let error = error.unwrap_or_else(|| panic!("no error says: {expected}"));
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
}
