//! Errors on their way between the core and Python.

use std::sync::Arc;

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use qdp_core::{Error, ErrorKind};

use crate::callback;
use crate::fork::{self, Held};

fn exception(py: Python, error: Error) -> PyResult<PyErr> {
    let class = |name: &str| py.import("qdp._errors")?.getattr(name);
    let message = error.to_string();
    let instance = match &error.kind {
        ErrorKind::InvalidInput => class("InvalidInputError")?.call1((message, error.row)),
        ErrorKind::UnsupportedType => class("UnsupportedTypeError")?.call1((message,)),
        ErrorKind::FileFormat => class("FileFormatError")?.call1((message,)),
        ErrorKind::OutOfMemory => class("OutOfMemoryError")?.call1((message,)),
        ErrorKind::Device => class("DeviceError")?.call1((message,)),
        ErrorKind::Cancelled | ErrorKind::Internal => {
            class("QdpError")?.call1((format!("internal error, please report it: {message}"),))
        }
        ErrorKind::Os(number) => {
            let path = error.file.as_ref().map(|file| file.0.as_os_str());
            py.get_type::<PyOSError>().call1((number, &error.message, path))
        }
        ErrorKind::Caller(own) => {
            return Ok(own.downcast_ref::<Held<PyErr>>().expect("made by `from_python`").clone_ref(py));
        }
    };
    instance.map(PyErr::from_value)
}

pub fn to_python(error: Error) -> PyErr {
    Python::attach(|py| exception(py, error).unwrap_or_else(|failure| failure))
}

/// An exception of Python code that the core called. It comes back out unchanged, unless it is for a bad row,
/// which the core numbers within the whole source.
pub fn from_python(py: Python, error: PyErr) -> Error {
    let value = error.value(py);
    let bad_row = || -> PyResult<(String, usize)> {
        let is_ours = value.is_instance(&py.import("qdp._errors")?.getattr("BadRow")?)?;
        if is_ours { value.getattr("args")?.extract() } else { Err(error.clone_ref(py)) }
    };
    match bad_row() {
        Ok((message, row)) => Error::invalid(message).at_row(row),
        Err(_) => Error::new(ErrorKind::Caller(Arc::new(Held::new(error))), "Python raised an exception"),
    }
}

/// Raises `KeyboardInterrupt` after Ctrl-C.
pub fn interrupt() -> qdp_core::Result<()> {
    callback::python(|py| py.check_signals())
}

/// Runs `work` without the GIL. A panic becomes an exception.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> qdp_core::Result<T> + Send) -> PyResult<T> {
    let work = || fork::noting_detached(true, || qdp_core::catch_panic(work));
    py.detach(|| callback::allowing(work)).map_err(to_python)
}
