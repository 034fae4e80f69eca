//! Tables and files, and the choice among the kinds of data.

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::ffi_stream::ArrayStreamReader;
use arrow_array::{ArrayRef, make_array};
use arrow_schema::FieldRef;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyIterator};
use qdp_core::sync::Mutex;
use qdp_core::{
    ArrowData, Data, Description, Dtype, Encoded, Error, FileSet, Nulls, Opener, Reader, Selection, Stated,
    Stored, Stretch,
};

use crate::array::Array;
use crate::callback;
use crate::errors::to_python;
use crate::fork::Held;

fn unreadable(cause: impl std::fmt::Display) -> PyErr {
    to_python(Error::unsupported(format_args!("the table cannot be imported: {cause}")))
}

/// Imports an object that has `__arrow_c_array__`.
fn import(chunk: &Bound<PyAny>) -> PyResult<(FieldRef, ArrayRef)> {
    let capsules: (Bound<PyCapsule>, Bound<PyCapsule>) =
        chunk.call_method0("__arrow_c_array__")?.extract()?;
    let (schema, array) = &capsules;
    let schema = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
    let array = array.pointer_checked(Some(c"arrow_array"))?;
    // SAFETY: capsules of these names hold a schema and a matching array, which is moved out and left marked as
    // released.
    let (schema, data) = unsafe {
        let schema = schema.as_ref();
        (schema, from_ffi(FFI_ArrowArray::from_raw(array.cast().as_ptr()), schema))
    };
    Ok((Arc::new(schema.try_into().map_err(unreadable)?), make_array(data.map_err(unreadable)?)))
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
        let ArrowData { field, mut chunks } = ArrowData::from_reader(reader);
        let chunks = std::iter::from_fn(move || callback::foreign(|| chunks.next().transpose()).transpose());
        Ok(Self(Mutex::new(Some(ArrowData { field, chunks: Box::new(chunks) }))))
    }

    /// Takes an iterator of one or more objects of one type that have `__arrow_c_array__`.
    #[staticmethod]
    fn from_chunks(mut chunks: Bound<PyIterator>) -> PyResult<Self> {
        let (field, first) =
            import(&chunks.next().ok_or_else(|| to_python(Error::invalid("there is no chunk")))??)?;
        let chunks = Held::new(chunks.unbind());
        let next =
            move |py: Python| chunks.bind(py).clone().next().map(|chunk| Ok(import(&chunk?)?.1)).transpose();
        let rest = std::iter::from_fn(move || callback::python(&next).transpose());
        Ok(Self(Mutex::new(Some(ArrowData {
            field,
            chunks: Box::new(std::iter::once(Ok(first)).chain(rest)),
        }))))
    }
}

/// Some rows of a host array, given as the bytes of 64-bit row numbers.
#[pyclass(frozen, module = "qdp._native")]
pub struct Picked(qdp_core::Array, Vec<usize>);

#[pymethods]
impl Picked {
    #[new]
    fn new(array: &Array, rows: &[u8]) -> Self {
        Self(array.0.clone(), bytemuck::pod_collect_to_vec(rows))
    }
}

/// A function from a start and a stop to an `Array` or a list of strings.
struct PythonReader(Held<Py<PyAny>>);

impl Reader for PythonReader {
    fn read(&self, rows: Range<usize>) -> qdp_core::Result<Stretch> {
        callback::python(|py| {
            let values = self.0.bind(py).call1((rows.start, rows.end))?;
            match values.cast::<Array>() {
                Ok(array) => Ok(Stretch::Numbers(array.get().0.clone())),
                Err(_) => values.extract().map(Stretch::Texts),
            }
        })
    }
}

/// Rows that Python reads. The arguments are the fields of the core's `Lent`.
#[pyclass(frozen, module = "qdp._native")]
pub struct Lent(qdp_core::Lent);

#[pymethods]
impl Lent {
    #[new]
    fn new(
        read: Py<PyAny>,
        shape: Vec<usize>,
        dtype: Option<&str>,
        chunk_rows: usize,
        is_bound: bool,
    ) -> PyResult<Self> {
        let dtype = dtype.map(Dtype::named).transpose().map_err(to_python)?;
        Ok(Self(qdp_core::Lent {
            reader: Arc::new(PythonReader(Held::new(read))),
            shape,
            dtype,
            chunk_rows,
            is_bound,
        }))
    }
}

/// An object with the methods of [`Opener`]. `open` gives an `Array`, a `Lent` or a `Table`, and `find` the fields of a
/// [`Stored`] or None. Both take the format, the path, the columns, what is excluded, and whether labels are wanted.
#[derive(Debug)]
struct PythonOpener(Held<Py<PyAny>>);

impl PythonOpener {
    fn call<'py>(
        &self,
        py: Python<'py>,
        method: &str,
        format: &str,
        path: &Path,
        selection: &Selection,
    ) -> PyResult<Bound<'py, PyAny>> {
        let Selection { columns, excluded, vocabulary, .. } = selection;
        self.0
            .bind(py)
            .call_method1(method, (format, path.as_os_str(), columns, excluded, vocabulary.is_some()))
    }
}

impl Opener for PythonOpener {
    fn open(&self, format: &str, path: &Path, selection: &Selection) -> qdp_core::Result<Data> {
        callback::python(|py| extract(&self.call(py, "open", format, path, selection)?))
    }

    fn find(&self, format: &str, path: &Path, selection: &Selection) -> qdp_core::Result<Option<Stored>> {
        let found: Option<(usize, String, Vec<usize>, bool)> =
            callback::python(|py| self.call(py, "find", format, path, selection)?.extract())?;
        found
            .map(|(offset, dtype, shape, column_major)| {
                Ok(Stored { offset, dtype: Dtype::named(&dtype)?, shape, column_major })
            })
            .transpose()
    }

    fn decode(&self, image: Encoded) -> qdp_core::Result<Result<(qdp_core::Array, String), String>> {
        callback::python(|py| {
            let decoded = match image {
                Encoded::File(path) => self.0.bind(py).call_method1("decode", (path.as_os_str(),)),
                Encoded::Bytes(bytes) => self.0.bind(py).call_method1("decode", (bytes,)),
            };
            let (pixels, text): (Option<Bound<Array>>, String) = decoded?.extract()?;
            Ok(match pixels {
                Some(pixels) => Ok((pixels.get().0.clone(), text)),
                None => Err(text),
            })
        })
    }
}

#[pyclass(frozen, module = "qdp._native")]
pub struct Files(FileSet);

#[pymethods]
impl Files {
    #[new]
    fn new(path: PathBuf, base: PathBuf, is_csv: bool, are_images: bool, opener: Py<PyAny>) -> Self {
        let stated = is_csv.then_some(Stated::Csv).or(are_images.then_some(Stated::Images));
        Self(FileSet { path, base, stated, opener: Some(Arc::new(PythonOpener(Held::new(opener)))) })
    }
}

#[pyclass(frozen, module = "qdp._native")]
pub struct Opened(pub Mutex<Option<qdp_core::Opened>>);

/// The columns, whether nulls are zeros, the labels' column, what else is left out, and whether any default will do.
pub type Chosen = (Option<Vec<String>>, bool, Option<String>, Vec<String>, bool);

/// None stands for the default of everything.
pub fn selection(chosen: Option<Chosen>) -> Selection {
    let (columns, fill_zero, label, excluded, takes_any) = chosen.unwrap_or_default();
    let nulls = if fill_zero { Nulls::FillZero } else { Nulls::Reject };
    Selection { columns, nulls, label, excluded, takes_any, ..Selection::default() }
}

/// The names of scalar columns, whether the data is flat, and its files.
pub type Described = (Vec<String>, bool, Vec<OsString>);

pub fn described(Description { columns, is_flat, files }: Description) -> Described {
    (columns, is_flat, files.into_iter().map(Into::into).collect())
}

pub fn extract(data: &Bound<PyAny>) -> PyResult<Data> {
    if let Ok(array) = data.cast::<Array>() {
        Ok(Data::Array(array.get().0.clone()))
    } else if let Ok(picked) = data.cast::<Picked>() {
        Ok(Data::Picked { array: picked.get().0.clone(), rows: picked.get().1.clone() })
    } else if let Ok(lent) = data.cast::<Lent>() {
        Ok(Data::Lent(lent.get().0.clone()))
    } else if let Ok(table) = data.cast::<Table>() {
        table.get().0.lock().take().map(Data::Arrow).ok_or_else(|| unreadable("it has been read already"))
    } else if let Ok(opened) = data.cast::<Opened>() {
        opened.get().0.lock().take().map(Data::Opened).ok_or_else(|| unreadable("it has been read already"))
    } else {
        Ok(Data::Files(data.cast::<Files>()?.get().0.clone()))
    }
}
