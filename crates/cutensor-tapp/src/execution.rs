//! Running a product on the caller's pointers.

use std::ffi::{c_int, c_void};
use std::ptr;

use cutensor::{
    DType, Device, Input, OperationDescriptor, Plan, Scalar, TensorDescriptor, TensorView,
    TensorViewMut, bf16, cudarc_0_19, f16,
};
use cutensor_core::overlap::may_overlap;

use crate::executor::Executor;
use crate::failure::{Result, fail};
use crate::gpu;
use crate::interface::codes::*;
use crate::pointers::{check_address, read};
use crate::product::Product;

const INPUT_NAMES: [&str; 3] = ["A", "B", "C"];
/// The position of C among the inputs.
const C: usize = 2;

/// Evaluates `$body` with `$element` as the Rust type of one of TAPP's types.
macro_rules! with_element {
    ($dtype:expr, $element:ident => $body:expr) => {
        with_element!($dtype, $element => $body;
            F16: f16, BF16: bf16, F32: f32, F64: f64, ComplexF32: [f32; 2], ComplexF64: [f64; 2])
    };
    ($dtype:expr, $element:ident => $body:expr; $($variant:ident: $rust:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $element = $rust;
                $body
            })*
            other => unreachable!("TAPP has no {other}"),
        }
    };
}

/// One member of a batch.
struct Tensors {
    inputs: [*const c_void; 3],
    output: *mut c_void,
}

/// Runs `product` on `count` sets of A, B, C and D, after checking them all.
///
/// # Safety
/// Each scalar is null or a value of D's type. Each array is null or has `count` pointers, each of
/// which is null or a tensor as `product` describes it, in memory that `executor` can use. Nothing
/// else writes the tensors, or reads a D, until the work is complete.
pub(crate) unsafe fn execute(
    product: &Product,
    executor: &Executor,
    count: c_int,
    [alpha, beta]: [*const c_void; 2],
    [a, b, c, d]: [*mut *const c_void; 4],
) -> Result<()> {
    let Ok(count) = usize::try_from(count) else {
        fail!(CUTENSOR_TAPP_ERROR_INVALID, "num_batches is {count}, which is negative");
    };
    // SAFETY: the caller's terms.
    let scalars = unsafe { [scalar(product, "alpha", alpha)?, scalar(product, "beta", beta)?] };
    let reads_c = scalars[1].to_integer() != Some(0);
    let operation = if reads_c { &product.with_c } else { &product.without_c };
    // SAFETY: the caller's terms.
    let (a, b, c, d) = unsafe {
        let c = if reads_c && !c.is_null() { read("C", c, count)? } else { &[] };
        (read("A", a, count)?, read("B", b, count)?, c, read("D", d, count)?)
    };
    let batch = (0..count).map(|index| Tensors {
        inputs: [a[index], b[index], c.get(index).copied().unwrap_or(ptr::null())],
        output: d[index].cast_mut(),
    });
    executor.with_device(|device| {
        for (index, tensors) in batch.clone().enumerate() {
            tensors.check(operation, executor, device).map_err(|failure| match count {
                1 => failure,
                _ => failure.of(&format!("batch {index}")),
            })?;
        }
        let plan = device.plan_cached(operation)?;
        let scalars = &scalars[..operation.scalar_count()];
        // SAFETY: the caller's terms, and D overlaps no input that is passed as a view.
        batch.clone().try_for_each(|tensors| unsafe { tensors.run(&plan, scalars) })
    })
}

/// # Safety
/// `pointer` is null, or a value of D's type.
unsafe fn scalar(product: &Product, name: &str, pointer: *const c_void) -> Result<Scalar> {
    let value = with_element!(product.with_c.output().dtype(), Element => {
        // SAFETY: the caller's terms are this call's.
        Scalar::from(unsafe { read::<Element>(name, pointer.cast(), 1) }?[0])
    });
    Ok(if product.conjugates_scalars { value.to_complex().conj().into() } else { value })
}

impl Tensors {
    fn is_in_place(&self, c: &TensorDescriptor, d: &TensorDescriptor) -> bool {
        self.inputs[C] == self.output.cast_const() && c.is_equivalent(d)
    }

    /// The safe layer would find most of these faults too, but only after writing earlier members
    /// of the batch, and it does not know the tensors by their letters.
    fn check(
        &self,
        operation: &OperationDescriptor,
        executor: &Executor,
        device: &Device,
    ) -> Result<()> {
        let check_tensor = |name, tensor: &TensorDescriptor, address| {
            if tensor.element_count() == 0 {
                return Ok(());
            }
            let unit = if device.is_cuda() { tensor.dtype() } else { tensor.dtype().real() };
            check_address(name, address, unit.size())?;
            if executor.needs_cuda_memory { gpu::check_memory(name, address) } else { Ok(()) }
        };
        let (d, d_address) = (operation.output(), self.output.addr());
        check_tensor("D", d, d_address)?;
        for (index, input) in operation.inputs().iter().enumerate() {
            let (name, tensor) = (INPUT_NAMES[index], input.tensor());
            let address = self.inputs[index].addr();
            if index == C && self.is_in_place(tensor, d) {
                continue;
            }
            if index == C && address == 0 && tensor.element_count() > 0 {
                fail!(
                    CUTENSOR_TAPP_ERROR_NULL_C,
                    "C is null, but beta is not 0; to accumulate in place, pass D as C"
                );
            }
            check_tensor(name, tensor, address)?;
            if may_overlap(d, d_address as i128, tensor, address as i128) {
                fail!(
                    CUTENSOR_TAPP_ERROR_OVERLAP,
                    "D overlaps {name}; it may share memory only with a C of the same address, type \
                     and strides"
                );
            }
        }
        Ok(())
    }

    /// # Safety
    /// The tensors are those of `plan`, on the terms of [`execute`], and have passed their check.
    unsafe fn run(&self, plan: &Plan, scalars: &[Scalar]) -> Result<()> {
        let (device, layouts, d) = (plan.device(), plan.inputs(), &plan.outputs()[0]);
        let mut inputs = [const { Input::Output(0) }; 3];
        for (index, layout) in layouts.iter().enumerate() {
            if index != C || !self.is_in_place(layout, d) {
                let pointer = self.inputs[index];
                // SAFETY: the caller's terms are these calls'.
                inputs[index] = Input::View(unsafe {
                    match device.is_cuda() {
                        true => cudarc_0_19::raw_view(device, pointer.addr() as u64, layout),
                        false => with_element!(layout.dtype(), Element => {
                            TensorView::from_raw_parts::<Element>(pointer.cast(), layout)
                        }),
                    }
                }?);
            }
        }
        // SAFETY: the caller's terms are these calls'. D is read only if the caller passed it as C.
        let output = unsafe {
            match device.is_cuda() {
                true => cudarc_0_19::raw_view_mut(device, self.output.addr() as u64, d),
                false => with_element!(d.dtype(), Element => {
                    TensorViewMut::from_raw_parts::<Element>(self.output.cast(), d)
                }),
            }
        }?;
        Ok(plan.execute(&inputs[..layouts.len()], &mut [output], scalars)?)
    }
}
