//! A rough roofline model, used only to decide whether packing copies pay for themselves where nothing
//! is measured.
//!
//! The rates are estimates from the peak figures of data-centre GPUs, not measurements.

use cutensor_core::work::Work;
use cutensor_core::{ComputeType, Engine};

use super::gemm;
use crate::Target;

const LAUNCH_SECONDS: f64 = 4e-6;
/// A complex multiply-add is four real ones.
const REAL_FLOPS_PER_COMPLEX: f64 = 4.0;
// These are for one multiprocessor, in a second.
const BYTES: f64 = 18e9;
const GENERATED_FLOPS: f64 = 120e9;
const LIBRARY_FLOPS: f64 = 350e9;
const TENSOR_CORE_FLOPS: f64 = 1500e9;

/// The time that `engine` takes for `work`: one launch, bound by arithmetic or by memory. A library
/// is only asked about a contraction.
pub(super) fn seconds(work: &Work, engine: Engine, target: &Target) -> f64 {
    let uses_tensor_cores = || {
        work.descriptor().is_some_and(|operation| {
            use ComputeType::{BF16, F16, TF32};
            gemm::narrow_type(operation).is_some()
                || matches!(operation.compute_type(), F16 | BF16 | TF32)
        })
    };
    let rate = match engine {
        Engine::Nvrtc => GENERATED_FLOPS,
        _ if uses_tensor_cores() => TENSOR_CORE_FLOPS,
        _ => LIBRARY_FLOPS,
    };
    let is_complex = work.nest().outputs().iter().any(|output| output.dtype().is_complex());
    let flops = work.flops() as f64 * if is_complex { REAL_FLOPS_PER_COMPLEX } else { 1.0 };
    let on_one = f64::max(flops / rate, work.bytes() as f64 / BYTES);
    LAUNCH_SECONDS + on_one / f64::from(target.multiprocessors())
}
