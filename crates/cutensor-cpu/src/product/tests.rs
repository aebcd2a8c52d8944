//! Every kernel for codes, on each instruction set, beside plain loops in double precision.

use cutensor_core::launch::{Launch, Source};
use cutensor_core::nest::{NestOperand, NestSpec};
use cutensor_core::program::{Instruction, ProgramBuilder, Store};
use cutensor_core::{BinaryOp, DType, Mode, ReductionOp, Scalar, TensorDescriptor};
use fastrand::Rng;
use half::{bf16, f16};

use super::kernels::IntegerKernels;
use super::{Capabilities, ProductPlan};
use crate::variation::ThreadCount;
use crate::{HostBuffer, Isa, Threads};

const ROW: Mode = 0;
const COLUMN: Mode = 1;
const GROUP: Mode = 2;
const HALF: Mode = 3;
const RUN: Mode = 4;

/// Row-major numbers, and their bytes.
struct Operand {
    tensor: TensorDescriptor,
    modes: Vec<Mode>,
    values: Vec<f64>,
    bytes: Vec<u8>,
}

impl Operand {
    fn new(rng: &mut Rng, dtype: DType, modes: &[Mode], extents: [usize; 5]) -> Self {
        let tensor = TensorDescriptor::contiguous(
            &Vec::from_iter(modes.iter().map(|&it| extents[it as usize])),
            dtype,
        )
        .unwrap();
        // In some the bytes are all extreme, which is where sums in 16 bits would saturate.
        let (mut values, mut bytes, extreme) = (
            Vec::new(),
            Vec::new(),
            [None, None, Some(0x80), Some(0x7f), Some(0xff)][rng.usize(..5)],
        );
        for _ in 0..tensor.element_count() {
            let (byte, real) = (extreme.unwrap_or(rng.u8(..)), rng.f32() - 0.5);
            let (value, stored) = match dtype {
                DType::I8 => (f64::from(byte as i8), vec![byte]),
                DType::U8 => (f64::from(byte), vec![byte]),
                DType::F16 => {
                    (f16::from_f32(real).to_f64(), f16::from_f32(real).to_ne_bytes().to_vec())
                }
                DType::BF16 => {
                    (bf16::from_f32(real).to_f64(), bf16::from_f32(real).to_ne_bytes().to_vec())
                }
                _ => (f64::from(real), real.to_ne_bytes().to_vec()),
            };
            values.push(value);
            bytes.extend(stored);
        }
        Self { tensor, modes: modes.into(), values, bytes }
    }

    fn at(&self, point: [usize; 5]) -> f64 {
        let offsets = self
            .modes
            .iter()
            .zip(self.tensor.strides())
            .map(|(&mode, &stride)| point[mode as usize] * stride as usize);
        self.values[offsets.sum::<usize>()]
    }
}

/// The sum of the product of `factors`, of which the first is nibbles less 8 if it is `U8`.
fn spec(factors: &[Operand], extents: [usize; 5]) -> NestSpec {
    let mut builder =
        ProgramBuilder::new(&Vec::from_iter(factors.iter().map(|it| it.tensor.dtype())), &[]);
    let mut push = |instruction| builder.push(instruction).unwrap();
    let mut product = None;
    for (input, factor) in factors.iter().enumerate() {
        let mut value = push(Instruction::Load(input));
        if factor.tensor.dtype() == DType::U8 {
            let [two, mask, offset] = [2, 15, 8].map(|it| {
                push(Instruction::Constant(DType::I64, Scalar::from(it).to_bits(DType::I64)))
            });
            let (half, byte) =
                (push(Instruction::Counter(0)), push(Instruction::Cast(DType::I64, value)));
            let shift = push(Instruction::Binary(BinaryOp::ShiftLeft, half, two));
            let steps =
                [(BinaryOp::ShiftRight, shift), (BinaryOp::BitAnd, mask), (BinaryOp::Sub, offset)];
            value = steps.into_iter().fold(byte, |value, (operator, right)| {
                push(Instruction::Binary(operator, value, right))
            });
        }
        let value = push(Instruction::Cast(DType::F32, value));
        product = Some(
            product
                .map_or(value, |product| push(Instruction::Binary(BinaryOp::Mul, product, value))),
        );
    }
    let value = push(Instruction::Reduce(ReductionOp::Sum, product.unwrap()));
    let output = TensorDescriptor::contiguous(&[extents[1], extents[0]], DType::F32).unwrap();
    NestSpec {
        program: builder.finish(vec![Store { output: 0, value, row: None }]).unwrap(),
        inputs: factors
            .iter()
            .map(|it| NestOperand::new(it.tensor.clone(), &it.modes).unwrap())
            .collect(),
        outputs: vec![NestOperand::new(output, &[COLUMN, ROW]).unwrap()],
        reduced: vec![GROUP, HALF, RUN],
        counters: if factors[0].tensor.dtype() == DType::U8 { vec![HALF] } else { vec![] },
    }
}

fn case(rng: &mut Rng) -> (Vec<Operand>, [usize; 5]) {
    let code =
        [DType::BF16, DType::F16, DType::I8, DType::I8, DType::U8, DType::U8][rng.usize(..6)];
    let (is_grouped, halves) = (
        code == DType::U8 || code == DType::I8 && rng.u8(..4) > 0,
        1 + usize::from(code == DType::U8),
    );
    let (groups, run) = if is_grouped {
        (rng.usize(4..12), [32, 32, 64][rng.usize(..3)] / halves)
    } else {
        (1, rng.usize(128..300))
    };
    let extents = [
        rng.usize(16..150),
        [1, 1, rng.usize(2..13), rng.usize(13..30)][rng.usize(..4)],
        groups,
        halves,
        run,
    ];
    let is_integer = is_grouped && rng.bool();
    let mut factors = vec![
        Operand::new(rng, code, &[ROW, GROUP, RUN], extents),
        Operand::new(
            rng,
            if is_integer { DType::I8 } else { DType::F32 },
            &[COLUMN, GROUP, HALF, RUN],
            extents,
        ),
    ];
    for (_, mode) in [(is_grouped, ROW), (is_integer, COLUMN)].into_iter().filter(|it| it.0) {
        let dtype = [DType::F16, DType::BF16, DType::F32][rng.usize(..3)];
        factors.push(Operand::new(rng, dtype, &[mode, GROUP], extents));
    }
    (factors, extents)
}

/// Each sum, and the sum of its terms' magnitudes.
fn expected(
    factors: &[Operand],
    [rows, columns, groups, halves, run]: [usize; 5],
) -> Vec<(f64, f64)> {
    let sum = |at: usize| {
        let terms = (0..groups * halves * run).map(|depth| {
            let point =
                [at % rows, at / rows, depth / run / halves, depth / run % halves, depth % run];
            let number = |factor: &Operand| match factor.tensor.dtype() {
                DType::U8 => {
                    f64::from(factor.at(point) as u8 >> (4 * point[HALF as usize]) & 15) - 8.0
                }
                _ => factor.at(point),
            };
            factors.iter().map(number).product::<f64>()
        });
        terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()))
    };
    (0..rows * columns).map(sum).collect()
}

fn run(plan: &ProductPlan, factors: &[Operand], count: usize, touches_end: bool) -> Vec<f32> {
    #[cfg(all(target_os = "linux", not(miri)))]
    let memory = Vec::from_iter(
        factors.iter().map(|it| crate::testing::fence::Fenced::new(&it.bytes, touches_end)),
    );
    #[cfg(all(target_os = "linux", not(miri)))]
    let inputs = Vec::from_iter(memory.iter().map(|it| Source::Address(it.address)));
    #[cfg(not(all(target_os = "linux", not(miri))))]
    let (inputs, _) = (
        Vec::from_iter(
            factors.iter().map(|it| Source::Address(it.bytes.as_ptr().expose_provenance())),
        ),
        touches_end,
    );

    // What follows the workspace must stay as it is.
    let (mut sums, mut workspace) =
        (vec![f32::NAN; count], HostBuffer::zeroed(plan.workspace_bytes() + 256).unwrap());
    workspace.as_mut_slice().fill(0xff);
    let (outputs, address) = (
        [sums.as_mut_ptr().expose_provenance()],
        workspace.as_mut_slice().as_mut_ptr().expose_provenance(),
    );
    // SAFETY: these are the nest's tensors, and the workspace has the size that was asked for.
    unsafe {
        plan.run(
            &Launch { inputs: &inputs, outputs: &outputs, scalars: &[], workspace: address },
            &Threads::current(),
        )
    };
    assert!(workspace.as_slice()[plan.workspace_bytes()..].iter().all(|&byte| byte == 0xff));
    sums
}

#[test]
#[cfg_attr(miri, ignore = "it is too large for Miri")]
fn codes_are_decoded_alike_on_every_instruction_set() {
    let (rng, mut methods) = (&mut Rng::with_seed(0), String::new());
    for _ in 0..120 {
        let (factors, extents) = case(rng);
        let (nest, expected) =
            (spec(&factors, extents).build().unwrap(), expected(&factors, extents));
        for isa in Isa::available() {
            for integer_kernels in IntegerKernels::available(isa).map(Some).chain([None]) {
                let (capabilities, workers, cap) = (
                    Capabilities { isa, integer_kernels, trusts_rows: true },
                    rng.usize(1..4),
                    [usize::MAX, 100_000][rng.usize(..2)],
                );
                // Many rows of plain halves or bytes are a contraction's.
                let Some(plan) = ProductPlan::with_capabilities(
                    &nest,
                    &|| workers,
                    ThreadCount::Eager,
                    cap,
                    capabilities,
                ) else {
                    continue;
                };
                assert!(plan.workspace_bytes() <= cap);
                for (&found, &(sum, size)) in
                    run(&plan, &factors, expected.len(), rng.bool()).iter().zip(&expected)
                {
                    // Split into planes, a byte of −1 is −16 and 15.
                    assert!(
                        (f64::from(found) - sum).abs() <= 1e-5 * size,
                        "{found} for {sum}: {}",
                        plan.describe()
                    );
                }
                methods += &plan.describe();
            }
        }
    }
    let integer = IntegerKernels::available(Isa::current()).flat_map(|it| {
        ["8", "4"].map(|bits| format!("{} integer dot products of {bits}", it.name))
    });
    let float = [
        "with bf16",
        "with f16",
        "with 8-bit",
        "with 4-bit",
        "decoded from 8-bit",
        "decoded from 4-bit",
    ];
    integer
        .chain(float.map(String::from))
        .for_each(|method| assert!(methods.contains(&method), "no case had `{method}`"));
}
