//! The operations that the self-test runs. Extents are such that every tile has an edge.

use cutensor::{
    BinaryOp, BlockSparseDescriptor, BlockSparseOperand, ComputeType, DType, Engine, Lower, Mode,
    OperandDescriptor, OperationDescriptor, ReductionOp, Result, TensorDescriptor, UnaryOp,
};
use cutensor_fused::{Fused, FusedRef, Primitive};

pub struct Case {
    /// What tells it from the other cases of its operation.
    pub name: String,
    pub operation: Box<dyn Lower>,
    pub scalars: &'static [i32],
    /// Whether narrower inputs are no excuse for a less precise result.
    pub is_as_precise_as_output: bool,
}

impl Case {
    fn new(name: &str, operation: impl Lower + 'static, scalar_count: usize) -> Self {
        Self {
            name: name.into(),
            operation: Box::new(operation),
            scalars: &[2, 3, 1][..scalar_count],
            is_as_precise_as_output: false,
        }
    }
}

/// The cases of one operation in a type, for an engine.
type Build = fn(DType, Engine) -> Result<Vec<Case>>;

pub const ALL: &[(&str, Build)] = &[
    ("contract", |dtype, _| sum_product(&["mbk", "kbn"], "nbm", dtype)),
    ("contract, batched", |dtype, _| sum_product(&["zab", "zbc"], "zac", dtype)),
    ("matrix product", matrix_product),
    ("widening product", widening_product),
    ("contract_trinary", |dtype, _| sum_product(&["mk", "kb", "bn"], "mn", dtype)),
    ("sum_product", |dtype, _| sum_product(&["mk", "ka", "ab", "bn"], "mn", dtype)),
    ("block_sparse_contract", block_sparse),
    ("reduce", reductions),
    ("permute", |dtype, _| permutation(UnaryOp::Identity, dtype).map(|case| vec![case])),
    ("permute, padded", padded_permutation),
    ("elementwise_binary", |dtype, _| binary(BinaryOp::Add, dtype).map(|case| vec![case])),
    ("elementwise_trinary", trinary),
    ("fused", fused),
    ("operators", operators),
    ("casts", casts),
];

fn operand(labels: &str, dtype: DType) -> Result<OperandDescriptor> {
    let extent = |label| match label {
        'm' => 67,
        'n' => 35,
        'k' => 19,
        'z' => 4099,
        // cuBLASLt's integer products need multiples of 4.
        'M' => 68,
        'N' => 36,
        'K' => 20,
        _ => 3,
    };
    let extents: Vec<usize> = labels.chars().map(extent).collect();
    let modes: Vec<Mode> = labels.chars().map(|label| label as Mode).collect();
    OperandDescriptor::new(TensorDescriptor::contiguous(&extents, dtype)?, &modes)
}

/// A case whose output is laid out as `labels` say.
fn described(
    name: &str,
    labels: &str,
    dtype: DType,
    describe: impl FnOnce(TensorDescriptor, &[Mode], ComputeType) -> Result<OperationDescriptor>,
) -> Result<Case> {
    let output = operand(labels, dtype)?;
    let operation =
        describe(output.tensor().clone(), output.modes(), ComputeType::for_dtype(dtype))?;
    let scalar_count = operation.scalar_count();
    Ok(Case::new(name, operation, scalar_count))
}

fn sum_product(factors: &[&str], result: &str, dtype: DType) -> Result<Vec<Case>> {
    let mut inputs =
        factors.iter().map(|labels| operand(labels, dtype)).collect::<Result<Vec<_>>>()?;
    inputs[0] = inputs[0].clone().with_unary(UnaryOp::Conjugate);
    let c = Some(operand(result, dtype)?);
    let case = described("with C", result, dtype, |output, modes, compute| {
        OperationDescriptor::sum_product(inputs, c, output, modes, compute)
    })?;
    Ok(vec![case])
}

/// A plain GEMM, which every library takes as it is.
fn matrix_product(dtype: DType, _: Engine) -> Result<Vec<Case>> {
    let (a, b, c) = (operand("MK", dtype)?, operand("KN", dtype)?, operand("MN", dtype)?);
    let case = described("with C", "MN", dtype, |output, modes, compute| {
        OperationDescriptor::contraction(a, b, Some(c), output, modes, compute)
    })?;
    Ok(vec![case])
}

/// Narrow factors whose sums keep the accumulator's type. Both have K contiguous, the one layout in
/// which cuBLASLt multiplies integers on every GPU.
fn widening_product(factors: DType, _: Engine) -> Result<Vec<Case>> {
    let sums = match factors {
        DType::F16 | DType::BF16 => DType::F32,
        DType::I8 => DType::I32,
        _ => return Ok(Vec::new()),
    };
    let (a, b) = (operand("MK", factors)?, operand("NK", factors)?);
    let case = described(&format!("into {sums}"), "MN", sums, |output, modes, compute| {
        OperationDescriptor::contraction(a, b, None, output, modes, compute)
    })?;
    // cuBLASLt is not trusted with any other α for integers.
    let scalars = if factors == DType::I8 { &[1] } else { case.scalars };
    Ok(vec![Case { is_as_precise_as_output: true, scalars, ..case }])
}

/// No product reaches the output's last block. A dense cuTENSOR call cannot fill that, so the row
/// of that engine passes only through its block-sparse call.
fn block_sparse(dtype: DType, engine: Engine) -> Result<Vec<Case>> {
    let (m, k, n) = ([67, 1, 5], [19, 0, 3], [2, 35, 7]);
    let matrix = |sections, blocks: &[[usize; 2]], modes: [Mode; 2]| {
        BlockSparseOperand::new(BlockSparseDescriptor::new(sections, blocks, dtype)?, &modes)
    };
    let a = matrix([m, k], &[[0, 0], [1, 2], [0, 2], [2, 1]], [0, 1])?;
    let b = matrix([n, k], &[[1, 0], [1, 2], [0, 2], [2, 1]], [2, 1])?;
    let c = matrix([m, n], &[[0, 1], [1, 0], [1, 1], [2, 2]], [0, 2])?;
    let (output, compute) = (c.tensor().clone(), ComputeType::for_dtype(dtype));
    let case = |(name, c): (&str, _)| {
        let (a, b, output) = (a.clone(), b.clone(), output.clone());
        let operation =
            OperationDescriptor::block_sparse_contraction(a, b, c, output, &[0, 2], compute)?;
        let scalar_count = operation.scalar_count();
        Ok(Case::new(name, operation, scalar_count))
    };
    let mut cases = [("with C", Some(c.clone())), ("without C", None)]
        .into_iter()
        .map(case)
        .collect::<Result<Vec<_>>>()?;
    if engine == Engine::Nvrtc && dtype != DType::Bool {
        // No library has these.
        let signed = a.clone().with_coefficients([1, -1, -1, 2])?.with_unary(UnaryOp::Conjugate);
        let transposed = matrix([k, m], &[[2, 0], [2, 1], [0, 2]], [1, 0])?;
        let scalar =
            BlockSparseOperand::new(BlockSparseDescriptor::new([[0; 0]; 0], [[]], dtype)?, &[])?;
        for (name, factors, output) in [
            ("transposed", vec![signed.clone()], transposed),
            ("one element", vec![signed, a], scalar),
        ] {
            cases.push(Case::new(
                name,
                OperationDescriptor::block_sparse_sum_product(factors, None, output, compute)?,
                1,
            ));
        }
    }
    Ok(cases)
}

fn reductions(dtype: DType, _: Engine) -> Result<Vec<Case>> {
    let layouts = [
        (ReductionOp::Sum, "az", "a"),
        (ReductionOp::Product, "am", "m"),
        (ReductionOp::Min, "mk", "m"),
        (ReductionOp::Max, "kmn", "m"),
    ];
    let defined =
        layouts.into_iter().filter(|(reduction, ..)| reduction.combiner().supports(dtype));
    let case = |(reduction, input, result): (ReductionOp, _, _)| {
        described(reduction.name(), result, dtype, |output, modes, compute| {
            OperationDescriptor::reduction(
                operand(input, dtype)?,
                None,
                output,
                modes,
                reduction,
                compute,
            )
        })
    };
    defined.map(case).collect()
}

fn permutation(unary: UnaryOp, dtype: DType) -> Result<Case> {
    described(unary.name(), "nm", dtype, |output, modes, compute| {
        OperationDescriptor::permutation(
            operand("mn", dtype)?.with_unary(unary),
            output,
            modes,
            compute,
        )
    })
}

/// α is 1, the only value with which cuTENSOR writes the padding itself.
fn padded_permutation(dtype: DType, _: Engine) -> Result<Vec<Case>> {
    let case = described("with a border of ones", "NM", dtype, |output, _, compute| {
        let (modes, padding) = (['n', 'm'].map(|label| label as Mode), [(1, 0), (0, 1)]);
        let a = operand("mn", dtype)?;
        OperationDescriptor::padded_permutation(a, output, &modes, &padding, 1, compute)
    })?;
    Ok(vec![Case { scalars: &[1], ..case }])
}

fn binary(operator: BinaryOp, dtype: DType) -> Result<Case> {
    described(operator.name(), "mn", dtype, |output, modes, compute| {
        OperationDescriptor::elementwise_binary(
            operand("n", dtype)?,
            operand("mn", dtype)?,
            output,
            modes,
            operator,
            compute,
        )
    })
}

fn trinary(dtype: DType, _: Engine) -> Result<Vec<Case>> {
    let inputs = [operand("nm", dtype)?, operand("m", dtype)?, operand("mn", dtype)?];
    let case = described("add, multiply", "mn", dtype, |output, modes, compute| {
        OperationDescriptor::elementwise_trinary(
            inputs,
            output,
            modes,
            BinaryOp::Add,
            BinaryOp::Mul,
            compute,
        )
    })?;
    Ok(vec![case])
}

/// A graph of two vectors, with these of its steps as outputs.
fn graph(
    name: &str,
    dtype: DType,
    steps: Vec<(Primitive, Vec<FusedRef>)>,
    outputs: &[usize],
) -> Result<Vec<Case>> {
    let vector = operand("z", dtype)?.tensor().clone();
    let operation = Fused::new(&[dtype; 2], steps, outputs)?.bind(&[vector.clone(), vector])?;
    Ok(vec![Case::new(name, operation, 0)])
}

/// Longer than one trinary plan, so that cuTENSOR runs a chain.
fn fused(dtype: DType, _: Engine) -> Result<Vec<Case>> {
    let step = |operator, left, right| (Primitive::Binary(operator), vec![left, right]);
    let [a, b] = [0, 1].map(FusedRef::Input);
    let steps = vec![
        step(BinaryOp::Add, a, b),
        step(BinaryOp::Mul, FusedRef::Step(0), a),
        step(BinaryOp::Add, FusedRef::Step(1), b),
    ];
    graph("(a + b) * a + b", dtype, steps, &[2])
}

/// Every primitive that `dtype` has, each as an output of one kernel, since kernels are slow to build.
fn side_by_side(dtype: DType, primitives: impl Iterator<Item = Primitive>) -> Result<Vec<Case>> {
    let defined =
        primitives.filter(|primitive| Fused::supports(primitive, &vec![dtype; primitive.arity()]));
    let steps: Vec<_> = defined
        .map(|primitive| (primitive, (0..primitive.arity()).map(FusedRef::Input).collect()))
        .collect();
    let names: Vec<_> = steps.iter().map(|(primitive, _)| primitive.name()).collect();
    let outputs: Vec<_> = (0..steps.len()).collect();
    graph(&format!("outputs {}", names.join(", ")), dtype, steps, &outputs)
}

fn operators(dtype: DType, engine: Engine) -> Result<Vec<Case>> {
    let (unaries, binaries) = (UnaryOp::ALL.iter().copied(), BinaryOp::ALL.iter().copied());
    if engine == Engine::Nvrtc {
        return side_by_side(
            dtype,
            unaries.map(Primitive::Unary).chain(binaries.map(Primitive::Binary)),
        );
    }
    let unaries =
        unaries.filter(|unary| unary.supports(dtype)).map(|unary| permutation(unary, dtype));
    let keeps_type =
        |operator: &BinaryOp| !operator.is_comparison() && *operator != BinaryOp::Complex;
    let binaries = binaries.filter(|operator| operator.supports(dtype) && keeps_type(operator));
    unaries.chain(binaries.map(|operator| binary(operator, dtype))).collect()
}

fn casts(from: DType, engine: Engine) -> Result<Vec<Case>> {
    let targets = DType::ALL
        .iter()
        .copied()
        .filter(|&to| to != from && (to.is_complex() || !from.is_complex()));
    if engine == Engine::Nvrtc {
        return side_by_side(from, targets.map(Primitive::AsType));
    }
    let cast = |to: DType| {
        described(to.name(), "nm", to, |output, modes, _| {
            OperationDescriptor::permutation(
                operand("mn", from)?,
                output,
                modes,
                ComputeType::for_dtype(from.promote(to)),
            )
        })
    };
    targets.map(cast).collect()
}
