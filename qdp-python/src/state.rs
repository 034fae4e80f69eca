//! Results, and their export through DLPack.

use std::ptr::{NonNull, null_mut};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use qdp_core::dlpack::abi::{Legacy, Versioned};
use qdp_core::dlpack::{self, Managed};
use qdp_core::{CudaStream, Device};

use crate::array::{Array, Exchange};
use crate::errors::{detached, to_python};

/// Releases the tensor, unless a consumer took it and renamed the capsule.
unsafe extern "C" fn release_unconsumed<M: Managed>(capsule: *mut ffi::PyObject) {
    let name = M::CAPSULE[0].as_ptr();
    // SAFETY: Python passes a live capsule, and under its first name it still owns the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, name) == 1 {
            M::release(ffi::PyCapsule_GetPointer(capsule, name).cast());
        }
    }
}

fn capsule<'py, M: Managed>(py: Python<'py>, state: &State, copied: bool) -> PyResult<Bound<'py, PyCapsule>> {
    let managed = NonNull::new(dlpack::export::<M>(&state.0, copied)).expect("a new allocation");
    // SAFETY: the capsule owns the tensor, which any thread may release.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(
            py,
            managed.cast(),
            M::CAPSULE[0],
            Some(release_unconsumed::<M>),
        )
    }
}

#[pyclass(frozen, module = "qdp._native")]
pub struct State(pub qdp_core::State);

#[pymethods]
impl State {
    #[getter]
    fn shape(&self) -> (usize, usize) {
        self.0.shape().into()
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype().name()
    }

    #[getter]
    fn address(&self) -> usize {
        self.0.address()
    }

    /// The GPU's number, or None on the host.
    #[getter]
    fn gpu(&self) -> Option<u32> {
        if let Device::Cuda(ordinal) = self.0.device() { Some(ordinal) } else { None }
    }

    /// A copy of a dense host array, on this GPU or on the host.
    #[staticmethod]
    fn of(py: Python, array: &Array, gpu: Option<u32>) -> PyResult<Self> {
        detached(py, || qdp_core::State::of(array.0.clone(), gpu.map_or(Device::Cpu, Device::Cuda))).map(Self)
    }

    fn slice(&self, py: Python, start: usize, stop: usize) -> PyResult<Self> {
        detached(py, || Ok(self.0.slice(start..stop))).map(Self)
    }

    /// `rows` are the bytes of 64-bit row numbers.
    fn pick(&self, py: Python, rows: &[u8]) -> PyResult<Self> {
        detached(py, || self.0.pick(&bytemuck::pod_collect_to_vec(rows))).map(Self)
    }

    fn copy(&self, py: Python, to_host: bool) -> PyResult<Self> {
        detached(py, || if to_host { self.0.copy_to_host() } else { self.0.copy() }).map(Self)
    }

    /// Makes later work on the stream with this handle wait for the states.
    fn order_before(&self, stream: usize) -> PyResult<()> {
        // SAFETY: the Python package, like a consumer under DLPack, passes a live stream.
        self.0.order_before(unsafe { CudaStream::from_raw(stream) }).map_err(to_python)
    }

    /// A DLPack capsule, with `stream` made to wait for the states.
    fn capsule<'py>(
        &self,
        py: Python<'py>,
        versioned: bool,
        stream: Option<usize>,
        copied: bool,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        stream.map_or(Ok(()), |stream| self.order_before(stream))?;
        if versioned { capsule::<Versioned>(py, self, copied) } else { capsule::<Legacy>(py, self, copied) }
    }

    /// A tensor of the framework whose exchange table `api` is, in order with its current stream.
    /// Without a usable table it gives None.
    fn exchange<'py>(&self, api: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (Some(exchange), mut tensor) = (Exchange::new(api), null_mut()) else { return Ok(None) };
        if let Some(ordinal) = self.gpu() {
            self.0.order_before(exchange.current_stream(ordinal)?).map_err(to_python)?;
        }
        // SAFETY: the GIL is held; the framework takes the export and gives a new reference.
        unsafe {
            exchange
                .check((exchange.table.managed_to_object)(dlpack::export(&self.0, false), &mut tensor))?;
            Bound::from_owned_ptr_or_err(api.py(), tensor.cast()).map(Some)
        }
    }
}
