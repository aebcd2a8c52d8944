//! NumPy's arrays, through its C interface.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use cutensor::{DType, TensorDescriptor};
use cutensor_fused::Typing;
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NPY_TYPES, NpyTypes, PY_ARRAY_API};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::IntoPyDict;

use crate::array::{Access, Array, Axes, Place, Role};
use crate::dtype;
use crate::options::Settings;

/// Our type for one of NumPy's, whatever its byte order.
pub fn element_type(descriptor: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    if descriptor.num() < NPY_TYPES::NPY_USERDEF as c_int {
        return dtype::of_kind(descriptor.kind(), descriptor.itemsize());
    }
    // The package ml_dtypes adds it.
    descriptor.typeobj().name().is_ok_and(|name| name == "bfloat16").then_some(DType::BF16)
}

fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] =
        [const { PyOnceLock::new() }; _];
    let make = || PyArrayDescr::new(py, dtype::name(dtype)).map(Bound::unbind);
    Ok(KNOWN[dtype as usize].get_or_try_init(py, make)?.bind(py).clone())
}

/// `numpy.asarray`, for input `index`.
pub fn convert<'py>(
    object: &Bound<'py, PyAny>,
    index: usize,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    static ASARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = object.py();
    let array = ASARRAY.import(py, "numpy", "asarray")?.call1((object,)).inspect_err(|error| {
        let _ = error.add_note(py, format!("It is {}.", Role::Input(index)));
    });
    Ok(array?.cast_into()?)
}

/// As [`borrow`], but a type that we lack, such as `object`, may be cast to the `dtype` of the call.
pub fn borrow_input<'py>(
    array: &Bound<'py, PyUntypedArray>,
    index: usize,
    settings: &Settings,
) -> PyResult<Array<'py>> {
    let (py, role) = (array.py(), Role::Input(index));
    match settings.dtype {
        Some(dtype) if element_type(&array.dtype()).is_none() => {
            let keywords = [("casting", settings.casting.name())].into_py_dict(py)?;
            let cast = array.call_method("astype", (descriptor(py, dtype)?,), Some(&keywords))?;
            borrow(cast.cast()?, role)
        }
        _ => borrow(array, role),
    }
}

pub fn borrow<'py>(array: &Bound<'py, PyUntypedArray>, role: Role) -> PyResult<Array<'py>> {
    let descriptor = array.dtype();
    let dtype = element_type(&descriptor).ok_or_else(|| dtype::unsupported(role, &descriptor))?;
    let (data, is_writable) = header(array);
    // Sizes are powers of two.
    let (shift, axes) = (dtype.size().ilog2(), array.shape().iter().zip(array.strides()));
    let has_whole_strides =
        axes.clone().all(|(&extent, stride)| extent <= 1 || stride.trailing_zeros() >= shift);
    let is_direct =
        has_whole_strides && array.is_aligned() && descriptor.is_native_byteorder() != Some(false);
    Ok(Array {
        object: array.clone().into_any(),
        dtype,
        extents: array.shape().into(),
        strides: axes.map(|(_, stride)| stride >> shift).collect(),
        address: data.expose_provenance(),
        place: Place::Cpu,
        access: if is_direct { Access::Direct } else { Access::Staged },
        is_writable,
        typing: Typing::Tensor,
        loan: None,
    })
}

/// The address of index zero, and whether the array may be written.
fn header(array: &Bound<'_, PyUntypedArray>) -> (*mut c_void, bool) {
    // SAFETY: the object is an array, and we hold the interpreter's lock.
    let fields = unsafe { &(*array.as_array_ptr()).fields };
    (fields.data.cast(), fields.flags & NPY_ARRAY_WRITEABLE != 0)
}

/// `layout` has no gaps and no negative strides.
pub fn empty<'py>(py: Python<'py>, layout: &TensorDescriptor) -> PyResult<Array<'py>> {
    assert!(layout.span().start == 0 && layout.span().len() == layout.element_count());
    let size = layout.dtype().size() as isize;
    let axes = layout.axes().map(|(extent, stride)| (extent as isize, stride * size));
    // SAFETY: NumPy allocates room for the elements, and the layout reaches no further.
    let array = unsafe { new(descriptor(py, layout.dtype())?, axes, null_mut(), 0) }?;
    borrow(&array, Role::Out(0))
}

/// The view of `array` whose axis `targets[i]` runs along its axis `i`. Several make a diagonal.
pub fn view<'py>(array: &Array<'py>, targets: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    let base = array.object.cast::<PyUntypedArray>()?;
    let mut axes = vec![(isize::MAX, 0); targets.iter().max().map_or(0, |last| last + 1)];
    for ((&target, &extent), stride) in targets.iter().zip(base.shape()).zip(base.strides()) {
        let (least, sum) = axes[target];
        axes[target] = (least.min(extent as isize), stride.wrapping_add(sum));
    }
    assert!(targets.len() == base.ndim() && axes.iter().all(|axis| axis.0 < isize::MAX));
    let (data, is_writable) = header(base);
    let flags = if is_writable { NPY_ARRAY_WRITEABLE } else { 0 };
    // SAFETY: each index of the view is one of `base`, which the view is made to keep alive. NumPy
    // takes over that reference even if it fails.
    unsafe {
        let view = new(base.dtype(), axes.into_iter(), data, flags)?;
        let owner = base.clone().into_ptr();
        match PY_ARRAY_API.PyArray_SetBaseObject(base.py(), view.as_array_ptr(), owner) {
            0 => Ok(view.into_any()),
            _ => Err(PyErr::fetch(base.py())),
        }
    }
}

/// An array with these extents and strides in bytes, on `data` or, if that is null, on new memory.
///
/// # Safety
/// That memory holds every element, for as long as the array lives.
unsafe fn new<'py>(
    descriptor: Bound<'py, PyArrayDescr>,
    axes: impl Iterator<Item = (isize, isize)>,
    data: *mut c_void,
    flags: c_int,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let py = descriptor.py();
    let (mut extents, mut strides): (Axes<isize>, Axes<isize>) = axes.unzip();
    // SAFETY: both lists have the rank's length, the call takes over the descriptor's reference, and
    // it returns a new array or null.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            extents.len() as c_int,
            extents.as_mut_ptr(),
            strides.as_mut_ptr(),
            data,
            flags,
            null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

/// Assigns with NumPy's casts, which cope with any byte order and alignment. `numpy.copyto` would let a
/// subclass do otherwise, and so leave the buffer unwritten or free it.
pub fn copy(from: &Array<'_>, to: &Array<'_>) -> PyResult<()> {
    let py = from.object.py();
    let (from, to) = (from.object.cast::<PyUntypedArray>()?, to.object.cast::<PyUntypedArray>()?);
    // SAFETY: both are NumPy's arrays, and the thread is attached.
    match unsafe { PY_ARRAY_API.PyArray_CopyInto(py, to.as_array_ptr(), from.as_array_ptr()) } {
        0 => Ok(()),
        _ => Err(PyErr::fetch(py)),
    }
}
