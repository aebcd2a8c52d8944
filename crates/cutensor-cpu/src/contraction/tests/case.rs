//! A contraction with its data, and plain loops that say what it must give.
//!
//! Values are small whole numbers, so sums are exact in any order and results compare bit for bit.

use cutensor_core::launch::{Launch, Source};
use cutensor_core::work::Work;
use cutensor_core::{
    ComputeType, DType, Mode, OperandDescriptor, OperationDescriptor, Scalar, TensorDescriptor,
    UnaryOp,
};
use fastrand::Rng;
use num_complex::Complex;

use crate::contraction::Contraction;
use crate::{StepPlan, Threads};

type Number = Complex<f64>;

/// What surrounds and separates elements. As a float it is NaN.
const FILLER: u8 = 0xFF;
const GUARD_BYTES: usize = 256;

/// What a case can be run with.
pub trait Plan {
    fn why(&self) -> String;
    fn workspace_bytes(&self) -> usize;
    /// # Safety
    ///
    /// As for [`StepPlan::run`].
    unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads);
}

impl Plan for Contraction {
    fn why(&self) -> String {
        self.why()
    }

    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes()
    }

    unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) {
        // SAFETY: the caller's terms.
        unsafe { self.run(launch, threads) }
    }
}

impl Plan for StepPlan {
    fn why(&self) -> String {
        self.explain().why().to_owned()
    }

    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes()
    }

    unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) {
        // SAFETY: the caller's terms.
        unsafe { self.run(launch, threads) }.unwrap();
    }
}

/// Bytes that start on a multiple of 256, between guard zones.
#[derive(Clone, Debug)]
pub struct Memory(Vec<Chunk>);

#[derive(Clone, Copy, Debug)]
#[repr(C, align(256))]
struct Chunk([u8; GUARD_BYTES]);

impl Memory {
    fn new(bytes: usize) -> Self {
        Self(vec![Chunk([FILLER; GUARD_BYTES]); bytes.div_ceil(GUARD_BYTES) + 2])
    }

    fn address(&mut self) -> usize {
        self.0.as_mut_ptr().expose_provenance() + GUARD_BYTES
    }

    fn write(&mut self, at: usize, bytes: &[u8]) {
        for (at, &byte) in (GUARD_BYTES + at..).zip(bytes) {
            self.0[at / GUARD_BYTES].0[at % GUARD_BYTES] = byte;
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|chunk| chunk.0).collect()
    }
}

/// A tensor, with its values both as numbers and in memory.
#[derive(Clone, Debug)]
pub struct Operand {
    pub tensor: TensorDescriptor,
    pub modes: Vec<Mode>,
    pub unary: UnaryOp,
    /// Elements from the start of the memory to index zero.
    origin: usize,
    values: Vec<Number>,
    memory: Memory,
}

impl Operand {
    /// Random values in `tensor`, whose lowest element is `shift` elements past an aligned address.
    pub fn new(rng: &mut Rng, tensor: TensorDescriptor, modes: &[Mode], shift: usize) -> Self {
        let (span, dtype) = (tensor.span(), tensor.dtype());
        let len = shift + span.len();
        let mut operand = Self {
            modes: modes.to_vec(),
            unary: UnaryOp::Identity,
            origin: shift + span.start.unsigned_abs(),
            values: vec![Number::ZERO; len],
            memory: Memory::new(len * dtype.size()),
            tensor,
        };
        let axes: Vec<_> =
            operand.tensor.axes().map(|(extent, stride)| (extent, [stride])).collect();
        for [offset] in offsets(&axes) {
            operand.set(offset, random_number(rng, dtype));
        }
        operand
    }

    /// Replaces every value by one whose sums round.
    pub fn make_fractional(&mut self, rng: &mut Rng) {
        self.tensor.span().for_each(|offset| self.set(offset, rng.f64().into()));
    }

    pub fn set(&mut self, offset: isize, value: Number) {
        let (at, dtype) = (self.origin.wrapping_add_signed(offset), self.tensor.dtype());
        self.values[at] = value;
        let mut bits = Scalar::from(value).to_bits(dtype);
        if dtype == DType::Bool && value.re == 3.0 {
            bits = 0x80;
        }
        self.memory.write(at * dtype.size(), &bits.to_le_bytes()[..dtype.size()]);
    }

    fn get(&self, offset: isize) -> Number {
        let value = self.values[self.origin.wrapping_add_signed(offset)];
        let value = if self.tensor.dtype() == DType::Bool {
            f64::from(value.re != 0.0).into()
        } else {
            value
        };
        match self.unary {
            UnaryOp::Identity => value,
            UnaryOp::Conjugate => value.conj(),
            UnaryOp::Negate => -value,
            UnaryOp::Abs => value.norm().into(),
            UnaryOp::Relu => value.re.max(0.0).into(),
            UnaryOp::Not => f64::from(value.re == 0.0).into(),
            other => panic!("the reference lacks {other:?}"),
        }
    }

    fn stride(&self, mode: Mode) -> isize {
        let axes = self.modes.iter().zip(self.tensor.strides());
        axes.filter(|&(&own, _)| own == mode).map(|(_, stride)| stride).sum()
    }

    fn address(&mut self) -> usize {
        self.memory.address() + self.origin * self.tensor.dtype().size()
    }

    fn descriptor(&self) -> OperandDescriptor {
        OperandDescriptor::new(self.tensor.clone(), &self.modes).unwrap().with_unary(self.unary)
    }
}

pub fn random_number(rng: &mut Rng, dtype: DType) -> Number {
    let is_signed = dtype.is_signed_integer() || dtype.is_float() || dtype.is_complex();
    match dtype {
        // Mostly false, so that long sums are not all true.
        DType::Bool => f64::from(rng.u8(..24).saturating_sub(20)).into(),
        _ if dtype.is_complex() => Number::new(rng.i8(-3..=3).into(), rng.i8(-3..=3).into()),
        _ => f64::from(rng.i8(if is_signed { -3 } else { 0 }..=9)).into(),
    }
}

/// Every combination of indices, as an offset in each of `N` tensors.
fn offsets<const N: usize>(axes: &[(usize, [isize; N])]) -> Vec<[isize; N]> {
    axes.iter().fold(vec![[0; N]], |starts, &(extent, strides)| {
        let along = |start: [isize; N]| {
            (0..extent as isize)
                .map(move |index| std::array::from_fn(|at| start[at] + index * strides[at]))
        };
        starts.into_iter().flat_map(along).collect()
    })
}

/// Where C comes from.
#[derive(Clone, Debug)]
pub enum Addend {
    None,
    InPlace,
    Tensor(Operand),
    /// An operand with no modes, passed by value.
    Value(Operand),
    /// An operand that has no memory, as β is zero.
    Unread(Operand),
}

#[derive(Clone, Debug)]
pub struct Case {
    /// For each mode.
    pub extents: Vec<usize>,
    pub factors: [Operand; 2],
    pub addend: Addend,
    pub output: Operand,
    pub compute: ComputeType,
    pub scalars: [Number; 2],
}

impl Case {
    fn addend(&self) -> Option<&Operand> {
        match &self.addend {
            Addend::None => None,
            Addend::InPlace => Some(&self.output),
            Addend::Tensor(operand) | Addend::Value(operand) | Addend::Unread(operand) => {
                Some(operand)
            }
        }
    }

    pub fn work(&self) -> Work {
        let [a, b] = self.factors.each_ref().map(Operand::descriptor);
        let (c, output) = (self.addend().map(Operand::descriptor), &self.output);
        let operation = OperationDescriptor::contraction(
            a,
            b,
            c,
            output.tensor.clone(),
            &output.modes,
            self.compute,
        );
        Work::operation(operation.unwrap()).unwrap()
    }

    /// The output's memory as plain loops leave it.
    pub fn expected(&self) -> Memory {
        let [a, b] = &self.factors;
        let tensors = [a, b, self.addend().unwrap_or(&self.output), &self.output];
        let axes = (0..)
            .zip(&self.extents)
            .map(|(mode, &extent)| (extent, tensors.map(|it| it.stride(mode))));
        let (kept, summed): (Vec<_>, Vec<_>) = axes.partition(|(_, strides)| strides[3] != 0);
        let ([alpha, beta], terms) = (self.scalars, offsets(&summed));
        let mut result = self.output.clone();
        for [in_a, in_b, in_c, in_d] in offsets(&kept) {
            let sum: Number =
                terms.iter().map(|term| a.get(in_a + term[0]) * b.get(in_b + term[1])).sum();
            let scaled = |value| if beta == Number::ONE { value } else { beta * value };
            let addend = self.addend().map_or(Number::ZERO, |c| scaled(c.get(in_c)));
            let value = alpha * sum + addend;
            let is_bool = result.tensor.dtype() == DType::Bool;
            result.set(in_d, if is_bool { f64::from(value.re != 0.0).into() } else { value });
        }
        result.memory
    }

    /// The output's memory as `plan` leaves it. The workspace must not be overrun.
    pub fn run(&self, plan: &dyn Plan, threads: &Threads) -> Memory {
        let mut case = self.clone();
        let output = case.output.address();
        let mut inputs: Vec<_> =
            case.factors.iter_mut().map(|it| Source::Address(it.address())).collect();
        inputs.extend(match &mut case.addend {
            Addend::None => None,
            Addend::InPlace => Some(Source::Address(output)),
            Addend::Tensor(operand) => Some(Source::Address(operand.address())),
            Addend::Value(operand) => Some(Source::Value(operand.values[operand.origin].into())),
            Addend::Unread(_) => Some(Source::Address(0)),
        });
        #[cfg(target_os = "linux")]
        let _fences = [0, 1].map(|input| {
            let Operand { tensor, memory, .. } = &self.factors[input];
            let (span, size, bytes) = (tensor.span(), tensor.dtype().size(), memory.bytes());
            let lowest = self.factors[input].origin.wrapping_add_signed(span.start);
            let bytes = &bytes[GUARD_BYTES + lowest * size..][..span.len() * size];
            let fenced = crate::fence::Fenced::new(bytes, lowest % 3 < 2);
            inputs[input] = Source::Address(fenced.address + span.start.unsigned_abs() * size);
            fenced
        });
        let scalars = &self.scalars.map(Scalar::from)[..inputs.len() - 1];
        let mut workspace = Memory::new(plan.workspace_bytes());
        let launch =
            Launch { inputs: &inputs, outputs: &[output], scalars, workspace: workspace.address() };
        // SAFETY: each operand has memory of its own for its whole span, as has the workspace.
        unsafe { plan.run(&launch, threads) };
        let bytes = workspace.bytes();
        let mut guards =
            bytes[..GUARD_BYTES].iter().chain(&bytes[GUARD_BYTES + plan.workspace_bytes()..]);
        assert!(guards.all(|&byte| byte == FILLER), "{} overran its workspace", plan.why());
        case.output.memory
    }

    /// Runs `plan`, and compares the output, its gaps and its guard zones with `expected`.
    pub fn check(&self, plan: &dyn Plan, threads: &Threads, expected: &Memory) {
        let part = self.output.tensor.dtype().real();
        let is_zero = |bytes: &[u8]| {
            let (sign, rest) = bytes.split_last().unwrap();
            part.is_float() && sign & 0x7F == 0 && rest.iter().all(|&byte| byte == 0)
        };
        let (found, expected) = (self.run(plan, threads).bytes(), expected.bytes());
        for (at, (found, expected)) in
            found.chunks(part.size()).zip(expected.chunks(part.size())).enumerate()
        {
            assert!(
                found == expected || is_zero(found) && is_zero(expected),
                "number {at} is {found:?}, not {expected:?}\n{}\n{:?}\nscalars {:?}",
                plan.why(),
                self.work().descriptor(),
                self.scalars,
            );
        }
    }
}
