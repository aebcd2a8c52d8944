//! The arrays of other libraries. `cutensor_rs._dlpack` speaks to those; this reads what they lend.

use cutensor::cudarc_0_19::cudarc::driver::{DriverError, result, sys};
use cutensor::{DType, TensorDescriptor, cudarc_0_19};
use cutensor_fused::Typing;
use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDeviceType};
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use crate::array::{Access, Array, Place, Role};
use crate::error::{OrRaise, guarded, type_name};
use crate::{devices, dtype};

fn helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let import = || py.import("cutensor_rs._dlpack").map(Bound::unbind);
    MODULE.get_or_try_init(py, import)?.bind(py).getattr(name)
}

/// On a GPU, our stream waits for the work that the producer has enqueued.
pub fn borrow<'py>(object: &Bound<'py, PyAny>, role: Role) -> PyResult<Array<'py>> {
    let is_out = matches!(role, Role::Out(_));
    let capsule = helper(object.py(), "lend")?.call1((object, role.to_string(), is_out))?;
    let loan = dlpark::python::from_dlpack(capsule.as_borrowed(), None, None)?;
    let malformed = |error| PyValueError::new_err(format!("{role} lent no valid tensor: {error}"));
    let tensor = loan.validate().map_err(malformed)?;
    let (device, DLDataType { code, bits, lanes }) = (tensor.device(), tensor.dtype());
    let place = match (device.device_type, usize::try_from(device.device_id)) {
        (DLDeviceType::CPU | DLDeviceType::CUDAHOST, _) => Place::Cpu,
        (DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED, Ok(ordinal)) => Place::Cuda(ordinal),
        (DLDeviceType(kind), _) => {
            return Err(PyValueError::new_err(format!(
                "{role} is on DLPack device ({kind}, {}), which is neither the CPU nor a CUDA GPU",
                device.device_id
            )));
        }
    };
    let dtype = element_type(tensor.dtype()).ok_or_else(|| {
        let DLDataTypeCode(code) = code;
        dtype::unsupported(role, format!("DLPack ({code}, {bits} bits, {lanes} lane(s))"))
    })?;
    let address = tensor.data_ptr().expose_provenance().wrapping_add(tensor.byte_offset() as usize);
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
        is_writable: !loan.flags().intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED),
        typing: Typing::Tensor,
        loan: Some(loan),
    })
}

fn element_type(DLDataType { code, bits, lanes }: DLDataType) -> Option<DType> {
    let kind = match code {
        _ if lanes != 1 || bits % 8 != 0 => return None,
        DLDataTypeCode::BFLOAT if bits == 16 => return Some(DType::BF16),
        DLDataTypeCode::BOOL => b'b',
        DLDataTypeCode::UINT => b'u',
        DLDataTypeCode::INT => b'i',
        DLDataTypeCode::FLOAT => b'f',
        DLDataTypeCode::COMPLEX => b'c',
        _ => return None,
    };
    dtype::of_kind(kind, usize::from(bits / 8))
}

/// An array that the library of `like` allocates beside it, so that its pool and its stream own the
/// memory. There is none if the library cannot, and NumPy can stand in.
pub fn empty<'py>(like: &Array<'py>, layout: &TensorDescriptor) -> PyResult<Option<Array<'py>>> {
    let py = like.object.py();
    let arguments =
        (&like.object, PyTuple::new(py, layout.extents())?, dtype::name(layout.dtype()));
    let object = helper(py, "empty")?.call1(arguments)?;
    if object.is_none() && like.place == Place::Cpu {
        return Ok(None);
    }
    let array = (!object.is_none()).then(|| borrow(&object, Role::Out(0))).transpose()?;
    match array {
        Some(array)
            if array.is_writable
                && array.place == like.place
                && array.layout_as(array.dtype)?.is_equivalent(layout) =>
        {
            Ok(Some(array))
        }
        _ => Err(PyTypeError::new_err(format!(
            "the library of {} made no writable {layout} on {}; pass `out`",
            type_name(&like.object),
            like.place
        ))),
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
