//! Runs a case of the conformance suite through TAPP's functions.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cutensor::cudarc_0_19::cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use cutensor::{DType, Mode, UnaryOp};
use cutensor_tapp::*;
use cutensor_tests::{Array, Case, Operand, Passing, Value, compare, reference};

pub fn explain(code: TAPP_error) -> String {
    let mut text = [0; 4096];
    unsafe { TAPP_explain_error(code, text.len(), text.as_mut_ptr()) };
    unsafe { CStr::from_ptr(text.as_ptr()) }.to_str().unwrap().to_owned()
}

#[track_caller]
pub fn succeeds(code: TAPP_error) {
    assert!(TAPP_check_success(code), "{code}: {}", explain(code));
}

#[track_caller]
pub fn fails(code: TAPP_error, expected: TAPP_error, words: &str) {
    let message = explain(code);
    assert!(code == expected && message.contains(words), "{code}: {message}");
    assert!(!TAPP_check_success(code));
}

#[track_caller]
pub fn created(create: impl FnOnce(*mut isize) -> TAPP_error) -> isize {
    let mut handle = 0;
    succeeds(create(&mut handle));
    handle
}

pub fn info(array: &Array) -> TAPP_tensor_info {
    use DType::*;
    // The numbers, not the crate's constants, since other headers have them compiled in.
    let datatype =
        [F32, F64, ComplexF32, ComplexF64, F16, BF16].iter().position(|&it| it == array.dtype);
    let extents = Vec::from_iter(array.extents.iter().map(|&extent| extent as i64));
    let strides = Vec::from_iter(array.strides.iter().map(|&stride| stride as i64));
    let (datatype, rank) = (datatype.unwrap() as i32, extents.len() as i32);
    created(|it| unsafe {
        TAPP_create_tensor_info(it, datatype, rank, extents.as_ptr(), strides.as_ptr())
    })
}

/// The code and the handle that creating the product gives. Its infos and library handle are
/// destroyed by then.
pub fn try_product(case: &Case, op_d: i32, prec: i32) -> (TAPP_error, TAPP_tensor_product) {
    // Negative modes become labels that differ from each other only above 32 bits.
    let labels = |modes: &[Mode]| {
        Vec::from_iter(
            modes.iter().map(|&mode| if mode < 0 { i64::from(mode) << 32 } else { mode.into() }),
        )
    };
    let describe = |input: &Operand| {
        (i32::from(input.unary == UnaryOp::Conjugate), info(&input.array), labels(&input.modes))
    };
    let [a, b, c] = [0, 1, 2].map(|index| describe(&case.inputs[index]));
    let d = (op_d, info(&case.output), labels(&case.modes));
    let (handle, mut plan) = (created(|it| unsafe { TAPP_create_handle(it) }), 0);
    #[rustfmt::skip]
    let code = unsafe {
        TAPP_create_tensor_product(
            &mut plan, handle,
            a.0, a.1, a.2.as_ptr(), b.0, b.1, b.2.as_ptr(),
            c.0, c.1, c.2.as_ptr(), d.0, d.1, d.2.as_ptr(),
            prec,
        )
    };
    [a, b, c, d].into_iter().for_each(|operand| succeeds(TAPP_destroy_tensor_info(operand.1)));
    succeeds(TAPP_destroy_handle(handle));
    (code, plan)
}

pub fn product(case: &Case) -> TAPP_tensor_product {
    let (code, plan) = try_product(case, TAPP_IDENTITY, TAPP_DEFAULT_PREC);
    succeeds(code);
    plan
}

/// [[0, 1], [2, 3]] squared and added in place to 99s, which gives [`SQUARE`].
pub fn square() -> Case {
    let matrix = Array::iota(DType::F64, &[2, 2]);
    Case::einsum("ij,jk->ik", [matrix.clone(), matrix]).accumulating(1)
}

pub const SQUARE: [f64; 4] = [101., 102., 105., 110.];

/// Executes a product of doubles with α = 1.
pub fn execute(plan: isize, exec: isize, beta: f64, [a, b, c, d]: [*mut c_void; 4]) -> TAPP_error {
    let [alpha, beta] = [&1., &beta].map(|scalar| (scalar as *const f64).cast());
    unsafe { TAPP_execute_product(plan, exec, null_mut(), alpha, a, b, beta, c, d) }
}

/// An executor, with the stream that its memory is used on.
pub struct Target {
    pub exec: TAPP_executor,
    pub stream: Option<Arc<CudaStream>>,
}

impl Target {
    pub fn cpu() -> Self {
        Self { exec: created(|it| unsafe { TAPP_create_executor(it) }), stream: None }
    }

    pub fn cpu_with_threads(threads: i32) -> Self {
        let exec = created(|it| unsafe { cutensor_tapp_create_cpu_executor(it, threads) });
        Self { exec, stream: None }
    }

    /// On a stream of its own.
    pub fn gpu(ordinal: usize) -> Self {
        let context = CudaContext::new(ordinal).expect("this test needs a GPU");
        Self::on(context.new_stream().unwrap())
    }

    pub fn on(stream: Arc<CudaStream>) -> Self {
        let (ordinal, raw) = (stream.context().ordinal() as i32, stream.cu_stream().cast());
        let exec = created(|it| unsafe { cutensor_tapp_create_cuda_executor(it, ordinal, raw) });
        Self { exec, stream: Some(stream) }
    }

    pub fn load(&self, array: &Array) -> Loaded {
        let Some(stream) = &self.stream else { return Loaded::host(array) };
        let memory = Memory::Gpu(stream.clone_htod(&array.bytes).unwrap());
        Loaded { array: array.clone(), memory }
    }

    /// D's buffer after the case has run. The inputs must be unchanged.
    #[track_caller]
    pub fn run(&self, case: &Case, op_d: TAPP_element_op, prec: TAPP_prectype) -> Array {
        let (code, plan) = try_product(case, op_d, prec);
        succeeds(code);
        let mut inputs = [0, 1, 2].map(|index| self.load(&case.inputs[index].array));
        let mut output = self.load(&case.output);
        let ([a, b, c], d) = (inputs.each_mut().map(Loaded::pointer), output.pointer());
        let c = if case.inputs[2].passing == Passing::InPlace { d } else { c };
        let mut scalars = [0, 1].map(|index| {
            Loaded::host(&Array::from_fn(case.output.dtype, &[], |_| case.scalars[index]))
        });
        let ([alpha, beta], mut status) = (scalars.each_mut().map(Loaded::pointer), 0);
        succeeds(unsafe {
            TAPP_execute_product(plan, self.exec, &mut status, alpha, a, b, beta, c, d)
        });
        succeeds(TAPP_destroy_status(status));
        succeeds(TAPP_destroy_tensor_product(plan));
        assert!(inputs.iter().all(|input| input.read() == input.array), "an input was written");
        output.read()
    }

    /// Compares D, and the gaps and surroundings of D, with the reference.
    #[track_caller]
    pub fn check(&self, case: &Case, op_d: TAPP_element_op, prec: TAPP_prectype) {
        let mut found = self.run(case, op_d, prec);
        // The reference has no operator on the output, so that is undone.
        for position in found.positions().into_iter().filter(|_| op_d == TAPP_CONJUGATE) {
            found.set(position, Value::Complex(found.get(position).complex().conj()));
        }
        match compare(&reference::evaluate(case), &case.output, &found) {
            Ok(tally) => assert_eq!(tally.unspecified, 0, "{case}"),
            Err(why) => panic!("{why}\nwith op_D {op_d} and prec {prec}: {case}"),
        }
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        succeeds(TAPP_destroy_executor(self.exec));
    }
}

/// A copy of an array in an executor's memory.
pub struct Loaded {
    array: Array,
    memory: Memory,
}

enum Memory {
    Host(Vec<u64>),
    Gpu(CudaSlice<u8>),
}

impl Loaded {
    pub fn host(array: &Array) -> Self {
        let mut words = vec![0; array.bytes.len().div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..array.bytes.len()].copy_from_slice(&array.bytes);
        Self { array: array.clone(), memory: Memory::Host(words) }
    }

    /// The element at index zero.
    pub fn pointer(&mut self) -> *mut c_void {
        let start: *mut c_void = match &mut self.memory {
            Memory::Host(words) => words.as_mut_ptr().cast(),
            Memory::Gpu(bytes) => bytes.device_ptr(bytes.stream()).0 as _,
        };
        start.wrapping_byte_add(self.array.offset * self.array.dtype.size())
    }

    pub fn read(&self) -> Array {
        let bytes = match &self.memory {
            Memory::Host(words) => bytemuck::cast_slice(words)[..self.array.bytes.len()].to_vec(),
            Memory::Gpu(bytes) => bytes.stream().clone_dtoh(bytes).unwrap(),
        };
        Array { bytes, ..self.array.clone() }
    }
}
