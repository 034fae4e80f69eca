//! Tables and files, and the choice among the kinds of data.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::ffi_stream::ArrayStreamReader;
use arrow_array::make_array;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use qdp_core::{ArrowData, Data, Dtype, Error, Nulls, Opener, Selection, Stored};

use crate::array::Array;
use crate::errors::{from_python, to_python};

fn unreadable(cause: impl std::fmt::Display) -> PyErr {
    to_python(Error::unsupported(format_args!("the table cannot be imported: {cause}")))
}

/// Arrow data, which can be read once.
#[pyclass(frozen, module = "qdp._native")]
pub struct Table(Mutex<Option<ArrowData>>);

#[pymethods]
impl Table {
    /// Takes what `__arrow_c_stream__` returned.
    #[staticmethod]
    fn from_stream(stream: &Bound<PyCapsule>) -> PyResult<Self> {
        let stream = stream.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: a capsule of this name holds a stream, which is moved out and left marked as released.
        let reader = unsafe { ArrayStreamReader::from_raw(stream.cast().as_ptr()) }.map_err(unreadable)?;
        Ok(Self(Mutex::new(Some(ArrowData::from_reader(reader)))))
    }

    /// Takes what `__arrow_c_array__` returned.
    #[staticmethod]
    fn from_array(schema: &Bound<PyCapsule>, array: &Bound<PyCapsule>) -> PyResult<Self> {
        let schema = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
        let array = array.pointer_checked(Some(c"arrow_array"))?;
        // SAFETY: capsules of these names hold a schema and a matching array, which is moved out as above.
        let (schema, data) = unsafe {
            let schema = schema.as_ref();
            (schema, from_ffi(FFI_ArrowArray::from_raw(array.cast().as_ptr()), schema))
        };
        let field = Arc::new(schema.try_into().map_err(unreadable)?);
        let chunks = Box::new(std::iter::once(Ok(make_array(data.map_err(unreadable)?))));
        Ok(Self(Mutex::new(Some(ArrowData { field, chunks }))))
    }
}

/// `open(format, path, columns, fill_zero, label)` gives an `Array` or a `Table`. `find(format, path, columns, label)`
/// gives the fields of a [`Stored`], or None.
struct PythonOpener {
    open: Py<PyAny>,
    find: Py<PyAny>,
}

impl Opener for PythonOpener {
    fn open(&self, format: &str, path: &Path, selection: &Selection) -> qdp_core::Result<Data> {
        let arguments = (
            format,
            path.as_os_str(),
            &selection.columns,
            selection.nulls == Nulls::FillZero,
            &selection.label,
        );
        Python::attach(|py| extract(&self.open.bind(py).call1(arguments)?)).map_err(from_python)
    }

    fn find(&self, format: &str, path: &Path, selection: &Selection) -> qdp_core::Result<Option<Stored>> {
        let arguments = (format, path.as_os_str(), &selection.columns, &selection.label);
        let found: Option<(usize, String, Vec<usize>, bool)> =
            Python::attach(|py| self.find.bind(py).call1(arguments)?.extract()).map_err(from_python)?;
        found
            .map(|(offset, dtype, shape, column_major)| {
                Ok(Stored { offset, dtype: Dtype::named(&dtype)?, shape, column_major })
            })
            .transpose()
    }
}

#[pyclass(frozen, module = "qdp._native")]
pub struct Files {
    path: PathBuf,
    opener: Arc<PythonOpener>,
}

#[pymethods]
impl Files {
    #[new]
    fn new(path: PathBuf, open: Py<PyAny>, find: Py<PyAny>) -> Self {
        Self { path, opener: Arc::new(PythonOpener { open, find }) }
    }
}

pub fn selection(columns: Option<Vec<String>>, fill_zero: bool) -> Selection {
    Selection {
        columns,
        nulls: if fill_zero { Nulls::FillZero } else { Nulls::Reject },
        ..Selection::default()
    }
}

pub fn extract(data: &Bound<PyAny>) -> PyResult<Data> {
    if let Ok(array) = data.cast::<Array>() {
        Ok(Data::Array(array.get().0.clone()))
    } else if let Ok(table) = data.cast::<Table>() {
        table.get().0.lock().take().map(Data::Arrow).ok_or_else(|| unreadable("it has been read already"))
    } else {
        let Files { path, opener } = data.cast::<Files>()?.get();
        Ok(Data::Files { path: path.clone(), opener: Some(opener.clone()) })
    }
}
