//! TAPP's functions.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use super::types::*;
use crate::execution::execute;
use crate::executor::{EXECUTORS, Executor};
use crate::failure::{explain, report};
use crate::handles::{LIBRARIES, STATUS, check_status};
use crate::pointers::{create, read, write};
use crate::product::{Operand, PRODUCTS, Product};
use crate::tensor_info::{INFOS, TensorInfo, checked_rank, with_info};

/// Whether `error` is 0.
#[unsafe(no_mangle)]
pub extern "C" fn TAPP_check_success(error: TAPP_error) -> bool {
    error == 0
}

/// Describes `error` in `message`, cut to fit `maxlen` bytes with its final zero, and returns the
/// length of that string. If `maxlen` is 0 or `message` is null, it only returns the uncut length.
/// If this thread's latest failure had this code, the text names the arguments and values at fault.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_explain_error(
    error: TAPP_error,
    maxlen: usize,
    message: *mut c_char,
) -> usize {
    let text = explain(error);
    if maxlen == 0 || message.is_null() {
        return text.len();
    }
    let length = text.floor_char_boundary(maxlen - 1);
    // SAFETY: `message` has room for `maxlen` bytes, which is more than `length`.
    unsafe {
        ptr::copy_nonoverlapping(text.as_ptr().cast(), message, length);
        message.add(length).write(0);
    }
    length
}

/// Creates a handle, which costs next to nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_create_handle(handle: *mut TAPP_handle) -> TAPP_error {
    // SAFETY: the interface's terms.
    unsafe { create(&LIBRARIES, "handle", handle, || Ok(())) }
}

/// Destroys a handle. The products that were created in it stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn TAPP_destroy_handle(handle: TAPP_handle) -> TAPP_error {
    report(|| LIBRARIES.remove("handle", handle))
}

/// Creates an executor for host memory. All such executors share one pool, with a thread for each
/// core that the process may use, or as many as RAYON_NUM_THREADS says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_create_executor(exec: *mut TAPP_executor) -> TAPP_error {
    // SAFETY: the interface's terms.
    unsafe { create(&EXECUTORS, "exec", exec, || Ok(Executor::cpu())) }
}

/// Destroys an executor, with its plans and scratch memory. Work that it enqueued still completes.
#[unsafe(no_mangle)]
pub extern "C" fn TAPP_destroy_executor(exec: TAPP_executor) -> TAPP_error {
    report(|| EXECUTORS.remove("exec", exec))
}

/// Checks that `status` came from an execution. There is nothing to free.
#[unsafe(no_mangle)]
pub extern "C" fn TAPP_destroy_status(status: TAPP_status) -> TAPP_error {
    report(|| check_status(status))
}

/// Sets an attribute to a copy of what `value` points to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_attr_set(
    attr: TAPP_attr,
    key: TAPP_key,
    value: *mut c_void,
) -> TAPP_error {
    report(|| {
        let executor = Executor::with_attribute(attr, key)?;
        // SAFETY: the interface's terms; the only attribute is a `size_t`.
        executor.set_workspace_cap(unsafe { read("value", value.cast(), 1) }?[0])
    })
}

/// Points `*value` at an attribute. It may be read, but not written, until `attr` is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_attr_get(
    attr: TAPP_attr,
    key: TAPP_key,
    value: *mut *mut c_void,
) -> TAPP_error {
    report(|| {
        let cap = Executor::with_attribute(attr, key)?.workspace_cap();
        // SAFETY: the interface's terms.
        unsafe { write("value", value, &[cap.cast()]) }
    })
}

/// Gives an attribute its default.
#[unsafe(no_mangle)]
pub extern "C" fn TAPP_attr_clear(attr: TAPP_attr, key: TAPP_key) -> TAPP_error {
    report(|| Executor::with_attribute(attr, key)?.set_workspace_cap(Executor::NO_CAP))
}

/// Describes a tensor of `nmode` modes. Strides count elements, and may be negative or zero. Both
/// arrays are copied, and may be null if `nmode` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_create_tensor_info(
    info: *mut TAPP_tensor_info,
    r#type: TAPP_datatype,
    nmode: c_int,
    extents: *const i64,
    strides: *const i64,
) -> TAPP_error {
    // SAFETY: the interface's terms.
    unsafe {
        create(&INFOS, "info", info, || {
            let rank = checked_rank(nmode)?;
            let (extents, strides) =
                (read("extents", extents, rank)?, read("strides", strides, rank)?);
            Ok(TensorInfo::new(r#type, extents, strides)?.into())
        })
    }
}

/// Destroys a tensor info. The products that were created from it stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn TAPP_destroy_tensor_info(info: TAPP_tensor_info) -> TAPP_error {
    report(|| INFOS.remove("info", info))
}

/// The number of modes, or -1 if `info` is not a live tensor info.
#[unsafe(no_mangle)]
pub extern "C" fn TAPP_get_nmodes(info: TAPP_tensor_info) -> c_int {
    let mut rank = -1;
    report(|| with_info("info", info, |info| Ok(info.rank())).map(|found| rank = found as c_int));
    rank
}

/// Drops the last modes, or adds modes of extent 1 and stride 0.
#[unsafe(no_mangle)]
pub extern "C" fn TAPP_set_nmodes(info: TAPP_tensor_info, nmodes: c_int) -> TAPP_error {
    report(|| with_info("info", info, |info| info.set_rank(nmodes)))
}

/// Writes the extent of each mode, or nothing if `info` is not a live tensor info.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_get_extents(info: TAPP_tensor_info, extents: *mut i64) {
    // SAFETY: the interface's terms.
    report(|| with_info("info", info, |info| unsafe { write("extents", extents, info.extents()) }));
}

/// Replaces the extent of each mode. Products that exist keep the old ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_set_extents(
    info: TAPP_tensor_info,
    extents: *const i64,
) -> TAPP_error {
    report(|| {
        with_info("info", info, |info| {
            // SAFETY: the interface's terms.
            info.set_extents(unsafe { read("extents", extents, info.rank()) }?)
        })
    })
}

/// Writes the stride of each mode, or nothing if `info` is not a live tensor info.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_get_strides(info: TAPP_tensor_info, strides: *mut i64) {
    // SAFETY: the interface's terms.
    report(|| with_info("info", info, |info| unsafe { write("strides", strides, info.strides()) }));
}

/// Replaces the stride of each mode. Products that exist keep the old ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_set_strides(
    info: TAPP_tensor_info,
    strides: *const i64,
) -> TAPP_error {
    report(|| {
        with_info("info", info, |info| {
            // SAFETY: the interface's terms.
            info.set_strides(unsafe { read("strides", strides, info.rank()) }?);
            Ok(())
        })
    })
}

/// Checks and creates the product D = op_D(alpha * op_A(A) * op_B(B) + beta * op_C(C)). Each idx
/// has a label for each mode of its tensor. Labels that D lacks are summed over, and a repeated one
/// takes the diagonal. C has the labels and extents of D, with any type and strides.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_create_tensor_product(
    plan: *mut TAPP_tensor_product,
    handle: TAPP_handle,
    op_A: TAPP_element_op,
    A: TAPP_tensor_info,
    idx_A: *const i64,
    op_B: TAPP_element_op,
    B: TAPP_tensor_info,
    idx_B: *const i64,
    op_C: TAPP_element_op,
    C: TAPP_tensor_info,
    idx_C: *const i64,
    op_D: TAPP_element_op,
    D: TAPP_tensor_info,
    idx_D: *const i64,
    prec: TAPP_prectype,
) -> TAPP_error {
    let operand = |name, op, info, (labels_name, labels)| {
        with_info(name, info, |info| {
            // SAFETY: the interface's terms.
            Operand::new(name, op, info, unsafe { read(labels_name, labels, info.rank()) }?)
        })
    };
    let product = || {
        LIBRARIES.get("handle", handle)?;
        let operands = [
            operand("A", op_A, A, ("idx_A", idx_A))?,
            operand("B", op_B, B, ("idx_B", idx_B))?,
            operand("C", op_C, C, ("idx_C", idx_C))?,
            operand("D", op_D, D, ("idx_D", idx_D))?,
        ];
        Product::new(operands, prec)
    };
    // SAFETY: the interface's terms.
    unsafe { create(&PRODUCTS, "plan", plan, product) }
}

/// Destroys a product. Work that was enqueued with it still completes.
#[unsafe(no_mangle)]
pub extern "C" fn TAPP_destroy_tensor_product(plan: TAPP_tensor_product) -> TAPP_error {
    report(|| PRODUCTS.remove("plan", plan))
}

/// Executes a product. A, B, C and D point to the elements at index zero, in the executor's memory.
/// alpha and beta are in host memory, and have the type of D. To accumulate in place, pass D as C.
/// If beta is 0, C is not read and may be null. `status` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_execute_product(
    plan: TAPP_tensor_product,
    exec: TAPP_executor,
    status: *mut TAPP_status,
    alpha: *const c_void,
    A: *const c_void,
    B: *const c_void,
    beta: *const c_void,
    mut C: *const c_void,
    mut D: *mut c_void,
) -> TAPP_error {
    let (A, B) = (&mut { A }, &mut { B });
    // SAFETY: the interface's terms, with arrays of one pointer each.
    unsafe {
        TAPP_execute_batched_product(plan, exec, status, 1, alpha, A, B, beta, &mut C, &mut D)
    }
}

/// Executes a product on each of `num_batches` sets of tensors, in order. The four arrays of pointers
/// are in host memory. Every set is checked before any is written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TAPP_execute_batched_product(
    plan: TAPP_tensor_product,
    exec: TAPP_executor,
    status: *mut TAPP_status,
    num_batches: c_int,
    alpha: *const c_void,
    A: *mut *const c_void,
    B: *mut *const c_void,
    beta: *const c_void,
    C: *mut *const c_void,
    D: *mut *mut c_void,
) -> TAPP_error {
    report(|| {
        if !status.is_null() {
            // SAFETY: the interface's terms.
            unsafe { write("status", status, &[STATUS]) }?;
        }
        let (product, executor) = (PRODUCTS.get("plan", plan)?, EXECUTORS.get("exec", exec)?);
        // SAFETY: the interface's terms.
        unsafe { execute(&product, &executor, num_batches, [alpha, beta], [A, B, C, D.cast()]) }
    })
}
