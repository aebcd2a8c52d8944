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

use crate::contraction::Contraction;
use crate::testing::{Array, Memory, Number, with_workspace};
use crate::{StepPlan, Threads};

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

/// A tensor, its modes and its values.
#[derive(Clone, Debug)]
pub struct Operand {
    pub tensor: TensorDescriptor,
    pub modes: Vec<Mode>,
    pub unary: UnaryOp,
    array: Array,
}

impl Operand {
    /// Random values in `tensor`, whose lowest element is `shift` elements past an aligned address.
    pub fn new(rng: &mut Rng, tensor: TensorDescriptor, modes: &[Mode], shift: usize) -> Self {
        let (dtype, array) = (tensor.dtype(), Array::new(&tensor, shift));
        let mut operand = Self { modes: modes.to_vec(), unary: UnaryOp::Identity, array, tensor };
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
        self.array.set(offset, value);
    }

    fn get(&self, offset: isize) -> Number {
        let value = self.array.get(offset);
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
        result.array.memory
    }

    /// The output's memory as `plan` leaves it. The workspace must not be overrun.
    pub fn run(&self, plan: &dyn Plan, threads: &Threads) -> Memory {
        let mut case = self.clone();
        let output = case.output.array.address();
        let factors = self.factors.each_ref().map(|it| it.array.fenced());
        let mut inputs: Vec<_> = factors.iter().map(|it| Source::Address(it.1)).collect();
        inputs.extend(match &mut case.addend {
            Addend::None => None,
            Addend::InPlace => Some(Source::Address(output)),
            Addend::Tensor(operand) => Some(Source::Address(operand.array.address())),
            Addend::Value(operand) => Some(Source::Value(operand.array.get(0).into())),
            Addend::Unread(_) => Some(Source::Address(0)),
        });
        let scalars = &self.scalars.map(Scalar::from)[..inputs.len() - 1];
        with_workspace(
            plan.workspace_bytes(),
            || plan.why(),
            |workspace| {
                let launch = Launch { inputs: &inputs, outputs: &[output], scalars, workspace };
                // SAFETY: each operand has memory of its own for its whole span, as has the workspace.
                unsafe { plan.run(&launch, threads) };
            },
        );
        case.output.array.memory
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
