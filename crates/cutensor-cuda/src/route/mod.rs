//! The alternatives for a step, and what each of them would do. Routing is pure: it needs no GPU and
//! loads no library. The planner of the safe layer chooses among the alternatives.

mod alternatives;
mod call;
mod cost;
mod direct;
mod explain;
mod gemm;
mod packed;
mod padded;
mod sparse;
mod split;
pub(crate) mod tables;
#[cfg(test)]
mod tests;

pub use alternatives::Alternative;
pub(crate) use alternatives::Method;
pub(crate) use call::{Border, Call, Entry, Operand, over_cap};
#[cfg(feature = "selftest")]
pub(crate) use direct::call as direct_call;
pub(crate) use gemm::{Gemm, Matrix, Transform};
pub(crate) use sparse::{SparseCall, SparseTensor};

use cutensor_core::lowering::{Basis, Offer};
use cutensor_core::sparse::Pairs;
use cutensor_core::work::Work;
use cutensor_core::{Engine, Error, ErrorKind, PlanOptions, Result, StepExplanation};

use crate::Target;
use crate::codegen::Kernels;

/// Why a way of running a step is ruled out.
type Refusal = String;

/// What an engine is asked to run, as plain data.
#[derive(Clone, Debug)]
pub(crate) enum Route {
    /// One call to cuTENSOR.
    Cutensor(Call),
    /// One call to cuTENSOR on block-sparse tensors.
    Sparse(Box<SparseCall>),
    /// One call to cuBLASLt.
    Cublaslt(Gemm),
    /// Generated kernels.
    Kernels(Kernels),
}

/// How an alternative would run on a GPU that is not there.
#[derive(Debug)]
pub struct Description {
    /// Each launch, with the reason for it.
    pub launches: Vec<StepExplanation>,
    /// The workspace that is known to be needed.
    pub workspace_bytes: usize,
}

impl Alternative {
    /// Works this alternative out for `work`.
    pub(crate) fn route(
        &self,
        work: &Work,
        target: &Target,
        options: &PlanOptions,
        basis: Basis,
    ) -> Result<Offer<Route>> {
        let refused = |reason: Refusal| Error::new(ErrorKind::Unsupported, reason);
        let cap = options.workspace_cap();
        // An estimate never overrules the caller.
        let basis = if options.engine().is_some() { Basis::Measurement } else { basis };
        Ok(Offer::Call(match self.method {
            Method::Cutensor(_)
                if let Some(operation) = work.descriptor()
                    && let Some(blocks) = operation.blocks() =>
            {
                let call = SparseCall::new(blocks, operation.arithmetic_type(), target);
                Route::Sparse(call.map_err(refused)?.into())
            }
            Method::Cutensor(setting) => {
                let call = direct::call(work, target, options).map_err(refused)?;
                call.staging_within(cap)?;
                Route::Cutensor(setting.apply(call))
            }
            Method::Cublaslt { rank } => {
                Route::Cublaslt(Gemm::new(work, target, rank, basis).map_err(refused)?)
            }
            Method::Packed(_)
                if let Some((operation, table)) = work.descriptor().zip(work.table()) =>
            {
                let copies = sparse::copies(table.operands(), operation.arithmetic_type());
                return copies
                    .map_err(refused)?
                    .around(work, Some(Engine::Cutensor))
                    .map(Offer::Steps);
            }
            Method::Packed(engine) => {
                let steps = packed::steps(work, engine, target, options, basis);
                return steps.map(Offer::Steps).map_err(refused);
            }
            Method::Pairs => {
                let grouped = work.descriptor().zip(work.table());
                let (operation, table) =
                    grouped.ok_or_else(|| refused("the tensors are dense".into()))?;
                return Pairs::lowering(operation, table).map(Offer::Steps);
            }
            Method::Split => {
                return split::steps(work, target, options, basis)
                    .map(Offer::Steps)
                    .map_err(refused);
            }
            Method::Kernel(None) => Route::Kernels(Kernels::new(work, target, cap)?),
            Method::Kernel(Some(variation)) => {
                Route::Kernels(Kernels::varied(work, target, cap, variation)?)
            }
        }))
    }

    /// How this alternative would run `work` on `target`.
    /// This needs no GPU and loads no library, so it assumes that a library accepts what it lists,
    /// and counts none of the library's own workspace.
    ///
    /// # Errors
    /// If the alternative does not take the work.
    pub fn describe(
        &self,
        work: &Work,
        target: &Target,
        options: &PlanOptions,
    ) -> Result<Offer<Description>> {
        Ok(self.route(work, target, options, Basis::Estimate)?.map(|route| {
            let workspace_bytes = match &route {
                Route::Cutensor(call) => call.staging_bytes(),
                Route::Sparse(_) | Route::Cublaslt(_) => 0,
                Route::Kernels(kernels) => kernels.workspace_bytes(),
            };
            Description { launches: route.explain(work, target, self.why), workspace_bytes }
        }))
    }
}
