//! Borrowing other libraries' arrays.

use std::ptr::null_mut;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use qdp_core::dlpack::abi::{self, ExchangeApi, Legacy, Versioned};
use qdp_core::dlpack::{self, Managed};
use qdp_core::{CudaStream, Dtype, Place};

use crate::errors::{from_python, to_python};
use crate::fork::Held;

const NAME: &std::ffi::CStr = c"dlpack_exchange_api";

/// A framework's table of C functions, from its `__dlpack_c_exchange_api__`.
#[derive(Clone, Copy)]
pub struct Exchange<'py> {
    pub table: &'static ExchangeApi,
    py: Python<'py>,
}

impl<'py> Exchange<'py> {
    /// The table, if `api` has one of a version that we know.
    pub fn new(api: &Bound<'py, PyAny>) -> Option<Self> {
        let capsule = api.cast::<PyCapsule>().ok().filter(|capsule| capsule.is_valid_checked(Some(NAME)))?;
        let newest = capsule.pointer_checked(Some(NAME)).ok()?;
        // SAFETY: a capsule of this name holds a table, which lives as long as the process.
        Some(Self { table: unsafe { ExchangeApi::find(newest.as_ptr()) }?, py: api.py() })
    }

    /// A function of the table that fails has set Python's exception.
    pub fn check(self, status: i32) -> PyResult<()> {
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(self.py)) }
    }

    pub fn current_stream(self, ordinal: u32) -> PyResult<CudaStream> {
        let mut handle = null_mut();
        // SAFETY: the GIL is held, and the function writes one handle, which the framework keeps alive.
        unsafe {
            self.check((self.table.current_stream)(abi::CUDA, ordinal as i32, &mut handle))?;
            Ok(CudaStream::from_raw(handle as usize))
        }
    }
}

fn consume<M: Managed>(capsule: &Bound<PyCapsule>, stream: Option<usize>) -> PyResult<qdp_core::Array> {
    let [fresh, used] = M::CAPSULE;
    let managed = capsule.pointer_checked(Some(fresh))?;
    // SAFETY: a capsule of this name holds a tensor, and renaming it makes the tensor ours. The Python package
    // passes only the producer's own current stream.
    unsafe {
        pyo3::ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr());
        dlpack::import(
            managed.cast::<M>().as_ptr(),
            |_| Ok(stream.map(|handle| CudaStream::from_raw(handle))),
        )
    }
    .map_err(to_python)
}

#[pyclass(frozen, module = "qdp._native")]
pub struct Array(pub qdp_core::Array);

impl Array {
    /// An array of ours, or a framework's tensor. `borrow` takes one that has no exchange table, or says what is wrong.
    pub fn of(value: &Bound<PyAny>, borrow: &Bound<PyAny>) -> PyResult<qdp_core::Array> {
        if let Ok(own) = value.cast::<Self>() {
            return Ok(own.get().0.clone());
        }
        let api = value.get_type().getattr(pyo3::intern!(value.py(), "__dlpack_c_exchange_api__"));
        match api.and_then(|api| Self::from_exchange(value, &api)) {
            Ok(Some(own)) => Ok(own.0),
            _ => Ok(borrow.call1((value,))?.cast::<Self>()?.get().0.clone()),
        }
    }
}

#[pymethods]
impl Array {
    /// Takes a DLPack capsule. `stream` is the producer's current stream, where that is known.
    #[staticmethod]
    fn from_capsule(capsule: &Bound<PyCapsule>, stream: Option<usize>) -> PyResult<Self> {
        match capsule.is_valid_checked(Some(Versioned::CAPSULE[0])) {
            true => consume::<Versioned>(capsule, stream).map(Self),
            false => consume::<Legacy>(capsule, stream).map(Self),
        }
    }

    /// Borrows a tensor of the framework whose exchange table `api` is. Without a usable table it gives None.
    #[staticmethod]
    fn from_exchange(tensor: &Bound<PyAny>, api: &Bound<PyAny>) -> PyResult<Option<Self>> {
        let (Some(exchange), mut managed) = (Exchange::new(api), null_mut()) else { return Ok(None) };
        // SAFETY: the GIL is held, the tensor is of the table's framework, and its export is ours to release.
        let array = unsafe {
            exchange.check((exchange.table.managed_from_object)(tensor.as_ptr().cast(), &mut managed))?;
            dlpack::import(managed, |ordinal| {
                exchange.current_stream(ordinal).map(Some).map_err(|error| from_python(api.py(), error))
            })
        };
        array.map(Self).map(Some).map_err(to_python)
    }

    /// Borrows a NumPy array whose values are of the dtype with this name. Unlike DLPack, this takes any byte
    /// order and any strides.
    #[staticmethod]
    fn from_numpy(array: &Bound<PyAny>, dtype: &str, swapped: bool) -> PyResult<Self> {
        let dtype = Dtype::named(dtype).map_err(to_python)?;
        let py = array.py();
        let shape: Vec<usize> = array.getattr(pyo3::intern!(py, "shape"))?.extract()?;
        let strides: Vec<isize> = array.getattr(pyo3::intern!(py, "strides"))?.extract()?;
        let interface = array.getattr(pyo3::intern!(py, "__array_interface__"))?;
        let (address, read_only): (usize, bool) = interface.get_item(pyo3::intern!(py, "data"))?.extract()?;
        let (axes, owner) =
            (shape.into_iter().zip(strides).collect(), Arc::new(Held::new(array.clone().unbind())));
        // SAFETY: this is NumPy's own account of memory that the array keeps alive, and may be written.
        let array = unsafe {
            qdp_core::Array::from_raw(address, dtype, axes, Place::HOST, owner)
                .map(|array| array.with_writable(!read_only))
        };
        Ok(Self(array.map_err(to_python)?.with_swapped_bytes(swapped)))
    }
}
