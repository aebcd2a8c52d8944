//! Small calls for probes to alter, plan and run.

use cudarc::driver::sys::CUstream;
use cutensor_core::launch::{Launch, Outcome, Source};
use cutensor_core::work::Work;
use cutensor_core::{
    BinaryOp, BlockSparseDescriptor, BlockSparseOperand, ComputeType, DType, Engine, Error,
    ErrorKind, Mode, OperandDescriptor, OperationDescriptor, PlanOptions, ReductionOp, Result,
    Scalar, TensorDescriptor, UnaryOp,
};
use cutensor_sys::Version;

use crate::Target;
use crate::library::SparseStep;
use crate::library::plan::{Alignments, Arguments, MAX_OPERANDS, Plan, Recipe};
use crate::route::{self, Call, SparseCall};
use crate::stream::{Allocation, Reading, Recording, Stream};

/// The extent of every mode.
const EXTENT: usize = 8;

pub(super) const ACCEPTED: &str = "accepted";
pub(super) const REFUSED: &str = "refused";

/// One of cuTENSOR's operations, on matrices.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Formula {
    Permutation,
    Binary,
    Trinary,
    Reduction,
    Contraction,
    TrinaryContraction,
}

impl Formula {
    pub(super) const ALL: [Self; 6] = [
        Self::Permutation,
        Self::Binary,
        Self::Trinary,
        Self::Reduction,
        Self::Contraction,
        Self::TrinaryContraction,
    ];

    pub(super) fn name(self) -> &'static str {
        let operation = self.operation([DType::F32; 2], UnaryOp::Identity, BinaryOp::Add);
        operation.map_or("", |operation| operation.kind().name())
    }

    /// `unary` is A's, and `binary` is every binary or reducing operator.
    fn operation(
        self,
        [from, to]: [DType; 2],
        unary: UnaryOp,
        binary: BinaryOp,
    ) -> Result<OperationDescriptor> {
        let packed = |rank: usize, dtype| TensorDescriptor::contiguous(&vec![EXTENT; rank], dtype);
        let matrix = |modes: [Mode; 2], dtype| OperandDescriptor::new(packed(2, dtype)?, &modes);
        let a = |modes| matrix(modes, from).map(|operand| operand.with_unary(unary));
        let (output, modes, compute) =
            (packed(2, to)?, &[0, 1], ComputeType::for_dtype(from.promote(to)));
        let c = matrix([0, 1], to)?;
        match self {
            Self::Permutation => {
                OperationDescriptor::permutation(a([1, 0])?, output, modes, compute)
            }
            Self::Binary => OperationDescriptor::elementwise_binary(
                a([1, 0])?,
                c,
                output,
                modes,
                binary,
                compute,
            ),
            Self::Trinary => {
                let inputs = [a([1, 0])?, matrix([0, 1], from)?, c];
                OperationDescriptor::elementwise_trinary(
                    inputs, output, modes, binary, binary, compute,
                )
            }
            Self::Reduction => {
                let reduction = ReductionOp::ALL
                    .iter()
                    .copied()
                    .find(|reduction| reduction.combiner() == binary);
                let reduction = reduction.unwrap_or(ReductionOp::Sum);
                OperationDescriptor::reduction(
                    a([0, 1])?,
                    None,
                    packed(1, to)?,
                    &[0],
                    reduction,
                    compute,
                )
            }
            Self::Contraction => OperationDescriptor::contraction(
                a([0, 2])?,
                matrix([2, 1], from)?,
                None,
                output,
                modes,
                compute,
            ),
            Self::TrinaryContraction => {
                let factors = vec![a([0, 2])?, matrix([2, 3], from)?, matrix([3, 1], from)?];
                OperationDescriptor::sum_product(factors, None, output, modes, compute)
            }
        }
    }
}

/// How a call reaches the stream.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Submission {
    Direct,
    /// As a CUDA graph.
    Captured,
}

pub(super) struct Trial<'a> {
    stream: &'a Stream,
    target: Target,
    options: PlanOptions,
}

impl<'a> Trial<'a> {
    pub(super) fn new(stream: &'a Stream) -> Result<Self> {
        // These ask for all that the library lists, whatever promises it may break.
        let options = PlanOptions::new().with_nan_propagation(false).with_engine(Engine::Cutensor);
        Ok(Self { stream, target: stream.context().installed_target()?, options })
    }

    pub(super) fn release(&self) -> Version {
        self.target.cutensor_version()
    }

    /// The call that routing makes of the formula, from inputs of one type to an output of another.
    pub(super) fn route(
        &self,
        formula: Formula,
        types: [DType; 2],
        unary: UnaryOp,
        binary: BinaryOp,
    ) -> Result<Call> {
        let work = Work::operation(formula.operation(types, unary, binary)?)?;
        route::direct_call(&work, &self.target, &self.options)
            .map_err(|refusal| Error::new(ErrorKind::Unsupported, refusal))
    }

    /// The call with one type and no operator but addition.
    pub(super) fn call(&self, formula: Formula, dtype: DType) -> Result<Call> {
        self.route(formula, [dtype; 2], UnaryOp::Identity, BinaryOp::Add)
    }

    pub(super) fn recipe(&self, call: &Call) -> Result<Recipe> {
        self.stream.context().bind()?;
        Recipe::new(self.stream.context(), call, Alignments::BEST, &self.options)
    }

    pub(super) fn scalar_type(&self, call: &Call) -> Result<DType> {
        Ok(self.recipe(call)?.scalar_type())
    }

    pub(super) fn plan(&self, call: &Call, workspace_cap: usize) -> Result<Plan> {
        let recipe = self.recipe(call)?;
        let wanted = recipe.estimate_workspace(call, &self.options)?;
        recipe.plan(wanted.min(workspace_cap))
    }

    /// The first element that an unaltered `f32` call writes, when each operand is filled with one of
    /// `values` and C is the output's memory.
    pub(super) fn run(
        &self,
        call: &Call,
        values: [f32; MAX_OPERANDS],
        scalars: [f32; 3],
        submission: Submission,
    ) -> Result<f32> {
        let plan = self.plan(call, usize::MAX)?;
        self.execute(plan, call, &values.map(filled), scalars, submission).map(first)
    }

    /// The output's bytes after `plan`, which was made from `call`, has run on these tensors. The last
    /// is both C and the output. Each must have all the elements that the plan reaches.
    pub(super) fn run_on(
        &self,
        plan: Plan,
        call: &Call,
        tensors: &[Vec<u8>],
        scalars: [f32; 3],
    ) -> Result<Vec<u8>> {
        self.execute(plan, call, tensors, scalars, Submission::Direct)
    }

    fn execute(
        &self,
        plan: Plan,
        call: &Call,
        tensors: &[Vec<u8>],
        scalars: [f32; 3],
        submission: Submission,
    ) -> Result<Vec<u8>> {
        let layouts = call.leading().iter().map(|operand| &operand.layout).chain([&call.output]);
        for (index, layout) in layouts.map(OperandDescriptor::tensor).enumerate() {
            let (span, elements) = (layout.span(), tensors[index].len() / layout.dtype().size());
            assert!(span.start == 0 && span.end as usize <= elements, "a probe's tensor is short");
        }
        let plan = self.stream.context().defer(plan);
        let (output, scalars) = (call.leading().len(), scalars.map(Scalar::from));
        self.launch(
            tensors,
            output,
            plan.workspace_bytes(),
            submission,
            &|operands, workspace, target| {
                let arguments =
                    Arguments { operands, output: operands[output], scalars, workspace };
                // SAFETY: the memory is as `launch` says, and the plan's destruction is deferred.
                unsafe { plan.execute(call.entry, &arguments, target) }
            },
        )
    }

    /// The product of two block-diagonal `f32` matrices, plus C, unless the library cannot plan it.
    pub(super) fn sparse_step(&self) -> Option<SparseStep> {
        let matrix =
            BlockSparseDescriptor::new([[EXTENT / 2; 2]; 2], [[0, 0], [1, 1]], DType::F32).ok()?;
        let label = |modes: [Mode; 2]| BlockSparseOperand::new(matrix.clone(), &modes).ok();
        let (a, b, c) = (label([0, 2])?, label([2, 1])?, label([0, 1]));
        let operation = OperationDescriptor::block_sparse_contraction(
            a,
            b,
            c,
            matrix,
            &[0, 1],
            ComputeType::F32,
        )
        .ok()?;
        let call = SparseCall::new(operation.blocks()?, DType::F32, &self.target).ok()?;
        self.stream.context().bind().ok()?;
        SparseStep::new(self.stream.context(), &call, None).ok()
    }

    /// As [`run`](Self::run), for the [block-sparse step](Self::sparse_step) with α = 3.
    pub(super) fn run_sparse(
        &self,
        step: &SparseStep,
        c: f32,
        beta: f32,
        submission: Submission,
    ) -> Result<f32> {
        let (values, scalars) = (&[2.0, 3.0, c].map(filled), &[3.into(), beta.into()]);
        self.launch(
            values,
            2,
            step.workspace_bytes(),
            submission,
            &|operands, workspace, target| {
                let inputs = &operands.map(Source::Address)[..3];
                // SAFETY: the memory is as `launch` says, and the step defers its own destruction.
                let outcome = unsafe {
                    step.run(
                        &Launch { inputs, outputs: &[operands[2]], scalars, workspace },
                        target,
                    )
                }?;
                match outcome {
                    Outcome::Done => Ok(()),
                    Outcome::Declined => {
                        Err(Error::new(ErrorKind::Unsupported, "refused at execution"))
                    }
                }
            },
        )
        .map(first)
    }

    /// Has `enqueue` work on operands and a workspace, and reads `output` back. Each operand is a
    /// whole allocation that holds one of `contents`, used by nothing else and freed in stream order.
    fn launch(
        &self,
        contents: &[Vec<u8>],
        output: usize,
        workspace_bytes: usize,
        submission: Submission,
        enqueue: &dyn Fn([usize; MAX_OPERANDS], usize, CUstream) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let stream = self.stream;
        let mut tensors = Vec::new();
        for bytes in contents {
            let mut tensor = Allocation::unwritten(stream, bytes.len())?;
            tensor.upload(stream, 0, bytes)?;
            tensors.push(tensor);
        }

        let mut queue = stream.begin()?;
        let mut operands = [0; MAX_OPERANDS];
        for (address, tensor) in operands.iter_mut().zip(&tensors) {
            *address = queue.read(&Reading::owned(tensor))?;
        }
        let workspace = queue.workspace(workspace_bytes)?;
        let execute = |target| enqueue(operands, workspace, target);
        if submission == Submission::Captured {
            let busy = || Error::new(ErrorKind::Device, "another thread kept it from a capture");
            let mut recording = Recording::capture(stream, execute)?.ok_or_else(busy)?;
            // SAFETY: the plan and the memory outlive the graph's one launch.
            unsafe { recording.launch(queue.ready()?) }?;
        } else {
            execute(queue.ready()?)?;
        }
        queue.finish()?;

        let mut result = vec![0; contents[output].len()];
        tensors[output].download(stream, 0, &mut result)?;
        Ok(result)
    }
}

/// The bytes of these elements. CUDA hosts are little-endian.
pub(super) fn encode(dtype: DType, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    let bytes = |value| Scalar::from(value).to_bits(dtype).to_le_bytes();
    values.into_iter().flat_map(|value| bytes(value).into_iter().take(dtype.size())).collect()
}

/// An `f32` tensor of the largest size that an unaltered call has.
fn filled(value: f32) -> Vec<u8> {
    value.to_le_bytes().repeat(EXTENT * EXTENT)
}

fn first(bytes: Vec<u8>) -> f32 {
    f32::from_le_bytes(bytes.as_chunks().0[0])
}

/// `accepted` or `refused`; any other failure stays one.
pub(super) fn verdict(planned: Result<Plan>) -> Result<String> {
    match planned {
        Ok(_) => Ok(ACCEPTED.into()),
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(REFUSED.into()),
        Err(error) => Err(error),
    }
}
