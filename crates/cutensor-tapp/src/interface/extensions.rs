//! What TAPP leaves to each implementation: choosing an executor, and its attributes.

use std::ffi::{c_int, c_void};

use super::types::{TAPP_error, TAPP_executor, TAPP_key};
use crate::executor::{EXECUTORS, Executor};
use crate::failure::report;
use crate::pointers::create;

/// An executor's attribute: a size_t with the most bytes of scratch memory that a product may use
pub const CUTENSOR_TAPP_WORKSPACE_CAP: TAPP_key = 0x1000;

/// Creates an executor for host memory with threads of its own. With 1, products run on the
/// calling thread alone, which suits a caller that is parallel itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutensor_tapp_create_cpu_executor(
    exec: *mut TAPP_executor,
    threads: c_int,
) -> TAPP_error {
    // SAFETY: the interface's terms.
    unsafe { create(&EXECUTORS, "exec", exec, || Executor::cpu_with_threads(threads)) }
}

/// Creates an executor for the memory of the GPU with the ordinal `device`. Executions are enqueued
/// on `stream`: a cudaStream_t or CUstream of that GPU's primary context, which must outlive the
/// executor, or null for the default stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutensor_tapp_create_cuda_executor(
    exec: *mut TAPP_executor,
    device: c_int,
    stream: *mut c_void,
) -> TAPP_error {
    // SAFETY: the interface's terms, and the stream outlives the executor.
    unsafe { create(&EXECUTORS, "exec", exec, || Executor::cuda(device, stream)) }
}

/// Waits for all the work on the executor's stream. On the CPU there is none to wait for.
#[unsafe(no_mangle)]
pub extern "C" fn cutensor_tapp_synchronize(exec: TAPP_executor) -> TAPP_error {
    report(|| EXECUTORS.get("exec", exec)?.with_device(|device| Ok(device.synchronize()?)))
}
