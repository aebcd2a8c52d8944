//! The arrays of other libraries. `cutensor_rs._dlpack` speaks to those; this reads what they lend.

use cutensor::cudarc_0_19::cudarc::driver::{DriverError, result, sys};
use cutensor::{DType, TensorDescriptor, cudarc_0_19};
use cutensor_core::TypeClass;
use cutensor_fused::Typing;
use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDeviceType};
use dlpark::python::ImportedDlpack;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use crate::array::{Access, Array, Place, Role};
use crate::buffer::Buffer;
use crate::error::{OrRaise, guarded};
use crate::{devices, dtype};

fn helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let import = || py.import("cutensor_rs._dlpack").map(Bound::unbind);
    MODULE.get_or_try_init(py, import)?.bind(py).getattr(name)
}

/// On a GPU, our stream waits for the work that the producer has enqueued.
pub fn borrow<'py>(object: &Bound<'py, PyAny>, role: Role) -> PyResult<Array<'py>> {
    let is_out = matches!(role, Role::Out(_));
    let lent = helper(object.py(), "lend")?.call1((object, role.to_string(), is_out))?;
    let (capsule, ordinal): (Bound<'_, PyAny>, usize) = lent.extract()?;
    let loan = dlpark::python::from_dlpack(capsule.as_borrowed(), None, None)?;
    let malformed = |error| PyValueError::new_err(format!("{role} lent no valid tensor: {error}"));
    let tensor = loan.validate().map_err(malformed)?;
    let (device, DLDataType { code, bits, lanes }) = (tensor.device(), tensor.dtype());
    let place = match device.device_type {
        DLDeviceType::CPU | DLDeviceType::CUDAHOST => Place::Cpu,
        DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED => Place::Cuda(ordinal),
        DLDeviceType(kind) => {
            return Err(PyValueError::new_err(format!(
                "{role} is on DLPack device ({kind}, {}), which is neither the CPU nor a CUDA GPU",
                device.device_id
            )));
        }
    };
    let dtype = DType::ALL.iter().copied().find(|&it| data_type(it) == tensor.dtype());
    let dtype = dtype.ok_or_else(|| {
        let DLDataTypeCode(code) = code;
        dtype::unsupported(role, format!("DLPack ({code}, {bits} bits, {lanes} lane(s))"))
    })?;
    // PyTorch has such tensors, for zeros and for tracing.
    if tensor.data_ptr().is_null() && tensor.num_elements() > 0 {
        return Err(PyValueError::new_err(format!("{role} has elements, but no memory")));
    }
    let address = tensor.data_ptr().expose_provenance().wrapping_add(tensor.byte_offset() as usize);
    // A capsule with no version cannot say that it is read-only, so as in NumPy it counts as that.
    let is_immutable = is_out
        && matches!(loan, ImportedDlpack::Legacy(_))
        && !helper(object.py(), "is_mutable")?.call1((object,))?.is_truthy()?;
    let strides = tensor.strides_or_compact().map_err(malformed)?;
    Ok(Array {
        object: object.clone(),
        dtype,
        extents: tensor.shape().iter().map(|&extent| extent as usize).collect(),
        strides: strides.iter().map(|&stride| stride as isize).collect(),
        address,
        place,
        access: Access::Direct,
        // Writing to a copy would be lost.
        is_writable: !is_immutable
            && !loan.flags().intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED),
        typing: Typing::Tensor,
        loan: Some(loan),
    })
}

pub fn data_type(dtype: DType) -> DLDataType {
    let code = match dtype.class() {
        TypeClass::Bool => DLDataTypeCode::BOOL,
        TypeClass::Unsigned => DLDataTypeCode::UINT,
        TypeClass::Signed => DLDataTypeCode::INT,
        TypeClass::Float if dtype == DType::BF16 => DLDataTypeCode::BFLOAT,
        TypeClass::Float => DLDataTypeCode::FLOAT,
        TypeClass::Complex => DLDataTypeCode::COMPLEX,
    };
    DLDataType { code, bits: 8 * dtype.size() as u8, lanes: 1 }
}

/// A row-major array beside `like`. Where its library can be trusted to, that allocates it, so that
/// the library's pool and stream own the memory.
pub fn empty<'py>(like: &Array<'py>, layout: &TensorDescriptor) -> PyResult<Array<'py>> {
    let py = like.object.py();
    let (shape, type_name) = (PyTuple::new(py, layout.extents())?, dtype::name(layout.dtype()));
    let mut object = helper(py, "empty")?.call1((&like.object, shape, type_name))?;
    if object.is_none() {
        object = Bound::new(py, Buffer::new(py, like.place, layout)?)?.into_any();
    }
    let array = borrow(&object, Role::Out(0))?;
    let found = array.layout_as(array.dtype)?;
    if !(array.is_writable && array.place == like.place && found.is_equivalent(layout)) {
        return Err(PyRuntimeError::new_err(format!(
            "a writable {layout} on {} was asked for, but the library made {found} on {}",
            like.place, array.place
        )));
    }
    Ok(array)
}

/// What the caller gets for a result that [`empty`] made, once it has been handed back.
pub fn adopt<'py>(like: &Array<'py>, result: &Array<'py>) -> PyResult<Bound<'py, PyAny>> {
    match result.object.is_instance_of::<Buffer>() {
        true => helper(like.object.py(), "adopt")?.call1((&like.object, &result.object)),
        false => Ok(result.object.clone()),
    }
}

/// Orders all that the libraries of `arrays` do next after the work on our stream. That covers reading
/// the results, and also reusing the memory of inputs and copies.
pub fn hand_back<'a, 'py: 'a>(
    py: Python<'py>,
    ordinal: usize,
    arrays: impl Iterator<Item = &'a Array<'py>>,
) -> PyResult<()> {
    let on_gpu = arrays.filter(|array| array.place != Place::Cpu).map(|array| &array.object);
    let ordered = helper(py, "hand_back")?.call1((on_gpu.collect::<Vec<_>>(),));
    if !ordered.as_ref().is_ok_and(|it| it.is_truthy().unwrap_or(false)) {
        let device = devices::get(py, Place::Cuda(ordinal))?;
        devices::detach(py, device.is_cuda(), || device.synchronize()).or_raise()?;
    }
    ordered.map(drop)
}

/// Make `stream`, as DLPack encodes it, wait for our work on that GPU.
#[pyfunction]
pub fn order_before(py: Python<'_>, ordinal: usize, stream: usize) -> PyResult<()> {
    guarded(|| {
        let device = devices::get(py, Place::Cuda(ordinal))?;
        let ours = cudarc_0_19::stream(&device).expect("the device is a GPU");
        let wait = || -> Result<(), DriverError> {
            let (event, stream) = (ours.record_event(None)?, stream as sys::CUstream);
            let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
            // SAFETY: DLPack has a consumer name a stream that lives until `__dlpack__` returns.
            unsafe { result::stream::wait_event(stream, event.cu_event(), flags) }
        };
        devices::detach(py, device.is_cuda(), wait).map_err(|error| {
            PyRuntimeError::new_err(format!("cannot order stream {stream:#x} after ours: {error}"))
        })
    })
}
