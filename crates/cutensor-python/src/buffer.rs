//! Results in memory of our own, for libraries that take arrays only through DLPack.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;

use cutensor::cudarc_0_19::cudarc::driver::{CudaSlice, DevicePtr};
use cutensor::{DType, Tensor, TensorDescriptor, cudarc_0_19};
use dlpark::ffi::{DLDevice, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::metadata::Dynamic;
use dlpark::python::{DlpackExporter, ExportRequest, export_dlpack};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use pyo3::exceptions::{PyBufferError, PyMemoryError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::Place;
use crate::error::{OrRaise, guarded};
use crate::{devices, dlpack, dtype};

/// A row-major result that any library can take by `from_dlpack`, with no copy.
#[pyclass(frozen, module = "cutensor_rs._native")]
pub struct Buffer {
    memory: Arc<Memory>,
    address: usize,
    layout: TensorDescriptor,
    device: DLDevice,
}

enum Memory {
    Host(#[expect(dead_code, reason = "it is used through its address")] Tensor),
    /// It is absent only while it is dropped.
    Gpu(Option<CudaSlice<u8>>),
}

impl Buffer {
    /// `layout` is row-major. The call that writes it must wait for its work before it returns it.
    pub fn new(py: Python<'_>, place: Place, layout: &TensorDescriptor) -> PyResult<Self> {
        let bytes = (layout.element_count() * layout.dtype().size()).max(1);
        let (memory, address, device) = match place {
            Place::Cpu => {
                // It must not keep a pool of threads alive.
                let host = cutensor::Device::cpu_serial();
                let mut tensor = Tensor::zeros(&host, &[bytes], DType::U8).or_raise()?;
                let address = tensor.as_mut_slice::<u8>().or_raise()?.as_mut_ptr();
                (Memory::Host(tensor), address.expose_provenance(), DLDevice::CPU)
            }
            Place::Cuda(ordinal) => {
                let device = devices::get(py, place)?;
                let stream = cudarc_0_19::stream(&device).expect("the device is a GPU");
                let allocated = devices::detach(py, device.is_cuda(), || {
                    // SAFETY: the host never reads it, and every bit pattern is a byte.
                    let slice = unsafe { stream.alloc::<u8>(bytes) };
                    slice.map(|slice| ({ slice.device_ptr(stream).0 as usize }, slice))
                });
                let (address, slice) = allocated.map_err(|error| {
                    let message = format!("cannot allocate {bytes} bytes on {place}: {error}");
                    PyMemoryError::new_err(message)
                })?;
                (Memory::Gpu(Some(slice)), address, DLDevice::cuda(ordinal as i32))
            }
        };
        Ok(Self { memory: memory.into(), address, layout: layout.clone(), device })
    }

    fn export<M: ManagedTensorBase>(&self) -> PyResult<Managed<M>> {
        let axes = Dynamic::new(self.layout.extents(), self.layout.strides()).prepare_as::<M>();
        let axes = axes.map_err(|error| PyBufferError::new_err(error.to_string()))?;
        let mut tensor = axes.initialize(Arc::clone(&self.memory));
        tensor.set_data(with_exposed_provenance_mut::<c_void>(self.address));
        tensor.set_device(self.device).set_dtype(dlpack::data_type(self.layout.dtype()));
        // SAFETY: the tensor describes the memory, and keeps it alive.
        Ok(unsafe { tensor.finish() })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Self::Gpu(slice) = self {
            devices::keeping_context(true, || {
                // DLPack does not say on which streams a consumer has used it.
                let _ = slice.as_ref().map(|slice| slice.context().synchronize());
                *slice = None;
            });
        }
    }
}

impl DlpackExporter for Buffer {
    fn device(&self) -> DLDevice {
        self.device
    }

    fn flags(&self) -> DlpackFlags {
        DlpackFlags::empty()
    }

    /// No stream has anything to wait for.
    fn prepare_export(&self, _: Python<'_>, _: &ExportRequest<'_>) -> PyResult<()> {
        Ok(())
    }

    fn export_legacy(&self, _: Python<'_>) -> PyResult<Managed<DLManagedTensor>> {
        self.export()
    }

    fn export_versioned(&self, _: Python<'_>) -> PyResult<Managed<DLManagedTensorVersioned>> {
        self.export()
    }
}

#[pymethods]
impl Buffer {
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        let request = ExportRequest::parse(stream, max_version, dl_device, copy)?;
        guarded(|| export_dlpack(self, py, request))
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        (self.device.device_type.0, self.device.device_id)
    }

    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.layout.extents())
    }

    /// The name of the type of the elements.
    #[getter]
    fn dtype(&self) -> String {
        dtype::name(self.layout.dtype())
    }
}
