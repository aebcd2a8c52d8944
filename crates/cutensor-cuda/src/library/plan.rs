//! A cuTENSOR plan for one order of operands and one alignment of each.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUstream;
use cutensor_core::launch::WORKSPACE_ALIGNMENT;
use cutensor_core::{
    ComputeType, DType, Error, ErrorKind, PlanOptions, Result, Scalar, WorkspacePreference,
};
use cutensor_sys::cutensorJitMode_t as JitMode;

use super::handle::Handle;
use super::objects::{Operation, Preference, RawPlan, Tensor};
use crate::calls::alignment_class;
use crate::route::{Call, Entry};
use crate::{Capabilities, Context};

/// The most operands of any call, C included.
pub(super) const MAX_OPERANDS: usize = 4;

/// The alignment that a plan promises for each operand before C, then for both C and the output.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Alignments([u16; MAX_OPERANDS]);

impl Alignments {
    /// That of whole allocations.
    pub(super) const BEST: Self = Self([WORKSPACE_ALIGNMENT as u16; MAX_OPERANDS]);

    /// What these addresses of the operands and the output allow.
    pub(super) fn of(call: &Call, operands: &[usize; MAX_OPERANDS], output: usize) -> Self {
        let (mut alignments, leading) = (Self::BEST, call.leading().len());
        for (alignment, &address) in alignments.0.iter_mut().zip(&operands[..leading]) {
            *alignment = alignment_class(address);
        }
        let addend = operands[leading..call.operands.len()].first();
        alignments.0[leading] = alignment_class(output | addend.unwrap_or(&0));
        alignments
    }
}

/// All that a plan is made from.
pub(super) struct Recipe {
    operation: Operation,
    preference: Preference,
    scalar_type: DType,
    /// Nothing says that an operation copies its tensors' descriptors, so they are kept.
    _tensors: (Vec<Tensor>, Tensor),
}

impl Recipe {
    pub(super) fn new(
        context: &Context,
        call: &Call,
        alignments: Alignments,
        options: &PlanOptions,
    ) -> Result<Self> {
        Self::on(&context.handle()?, context, call, alignments, options)
    }

    fn on(
        handle: &Arc<Handle>,
        context: &Context,
        call: &Call,
        alignments: Alignments,
        options: &PlanOptions,
    ) -> Result<Self> {
        let tensor =
            |layout, index: usize| Tensor::describe(handle, layout, alignments.0[index].into());
        let leading = (call.leading().iter().enumerate())
            .map(|(index, operand)| tensor(&operand.layout, index))
            .collect::<Result<Vec<_>>>()?;
        let output = tensor(&call.output, leading.len())?;
        let operation = Operation::describe(handle, call, &leading, &output)?;
        if let Some(border) = &call.border {
            operation.set_border(border, call.output.tensor().dtype())?;
        }
        let scalar_type = operation.scalar_type()?;
        check_scalar_type(call, scalar_type)?;

        let jit = match uses_jit(context, call, options) {
            true => JitMode::CUTENSOR_JIT_MODE_DEFAULT,
            false => JitMode::CUTENSOR_JIT_MODE_NONE,
        };
        let preference =
            Preference::describe(handle, call.algorithm, jit, options.autotune_candidates())?;
        if let Some(rank) = call.kernel_rank {
            preference.set_kernel_rank(rank)?;
        }
        if call.is_trial {
            preference.bypass_cache()?;
        }
        Ok(Self { operation, preference, scalar_type, _tensors: (leading, output) })
    }

    #[cfg(feature = "selftest")]
    pub(super) fn scalar_type(&self) -> DType {
        self.scalar_type
    }

    /// The workspace that the library would like to be offered.
    pub(super) fn estimate_workspace(&self, call: &Call, options: &PlanOptions) -> Result<usize> {
        if call.entry.is_elementwise() || call.is_guarded {
            return Ok(0);
        }
        let amount = match options.workspace_preference() {
            // The default amount is only meant for the kernels that the library would choose itself.
            WorkspacePreference::Default if call.is_trial => WorkspacePreference::Max,
            amount => amount,
        };
        self.operation.estimate_workspace(&self.preference, amount)
    }

    /// A plan that runs in at most `workspace_limit` bytes.
    pub(super) fn plan(self, workspace_limit: usize) -> Result<Plan> {
        let raw = RawPlan::create(&self.operation, &self.preference, workspace_limit)?;
        let workspace_bytes = raw.required_workspace()?;
        if workspace_bytes > workspace_limit {
            let message = format!("its plan needs {workspace_bytes} bytes of workspace");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Plan { raw, workspace_bytes, recipe: self })
    }
}

pub(super) fn uses_jit(context: &Context, call: &Call, options: &PlanOptions) -> bool {
    options.jit()
        && call.entry.contracts()
        && context.target().capabilities().contains(Capabilities::JIT)
}

/// Has the JIT, if it is in use, compile the kernel of a plan that is about to be made.
///
/// That takes seconds with the handle locked, so it is done on another. The library shares its
/// kernels between handles, and the real plan then finds this one.
pub(super) fn compile_ahead(
    context: &Context,
    call: &Call,
    alignments: Alignments,
    options: &PlanOptions,
    workspace_limit: usize,
) -> Result<()> {
    if !uses_jit(context, call, options) {
        return Ok(());
    }
    let untuned = options.clone().with_autotuning(0);
    let recipe = Recipe::on(&context.jit_handle()?, context, call, alignments, &untuned)?;
    recipe.plan(workspace_limit).map(drop)
}

/// Refuses a plan whose scalars would be less precise than its arithmetic.
fn check_scalar_type(call: &Call, scalar_type: DType) -> Result<()> {
    let holds_scalars = match (call.compute, scalar_type) {
        (ComputeType::F16, DType::F16) | (ComputeType::BF16, DType::BF16) => true,
        _ => scalar_type.promote(call.arithmetic) == scalar_type,
    };
    if holds_scalars {
        return Ok(());
    }
    let message = format!("it takes {scalar_type} scalars for arithmetic in {}", call.arithmetic);
    Err(Error::new(ErrorKind::Unsupported, message))
}

pub(super) struct Plan {
    // Declared first, so that it is destroyed before what it was made from.
    raw: RawPlan,
    workspace_bytes: usize,
    recipe: Recipe,
}

/// The arguments of one execution, in cuTENSOR's order.
pub(super) struct Arguments {
    pub operands: [usize; MAX_OPERANDS],
    pub output: usize,
    /// One for each element-wise operand, or else α and β.
    pub scalars: [Scalar; 3],
    pub workspace: usize,
}

impl Plan {
    /// The exact need.
    pub(super) fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// Enqueues the operation.
    ///
    /// # Safety
    /// `entry` is the one that was planned, and the context is bound. The addresses are as aligned
    /// as was promised, and meet the terms of [`Launch`](cutensor_core::launch::Launch) for the
    /// planned tensors and workspace. No operand but C overlaps the output.
    pub(super) unsafe fn execute(
        &self,
        entry: Entry,
        arguments: &Arguments,
        stream: CUstream,
    ) -> Result<()> {
        // CUDA hosts are little-endian, so each value is at the start of its `u128`.
        let bits = arguments.scalars.map(|scalar| scalar.to_bits(self.recipe.scalar_type));
        let [alpha, beta, gamma] = bits.each_ref().map(|bits| ptr::from_ref(bits).cast::<c_void>());
        let device = ptr::without_provenance_mut::<c_void>;
        let ([a, b, c, d], output) = (arguments.operands.map(device), device(arguments.output));
        let size = self.workspace_bytes as u64;
        let workspace = device(if size == 0 { 0 } else { arguments.workspace });
        let (plan, stream) = (self.raw.raw(), stream.cast());

        // SAFETY: the caller vouches for the memory, and the scalars have the library's own type.
        self.raw.handle().call(entry.function(), |library, handle| unsafe {
            match entry {
                Entry::Permute => library.cutensorPermute(handle, plan, alpha, a, output, stream),
                Entry::Binary(_) => library.cutensorElementwiseBinaryExecute(
                    handle, plan, alpha, a, beta, b, output, stream,
                ),
                Entry::Trinary(..) => library.cutensorElementwiseTrinaryExecute(
                    handle, plan, alpha, a, beta, b, gamma, c, output, stream,
                ),
                Entry::Reduce(_) => library.cutensorReduce(
                    handle, plan, alpha, a, beta, b, output, workspace, size, stream,
                ),
                Entry::Contract => library.cutensorContract(
                    handle, plan, alpha, a, b, beta, c, output, workspace, size, stream,
                ),
                Entry::ContractTrinary => library.cutensorContractTrinary(
                    handle, plan, alpha, a, b, c, beta, d, output, workspace, size, stream,
                ),
            }
        })
    }
}
