//! What a caller can give as data.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::arrow::ArrowData;
use super::selection::Selection;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::memory::array::Array;

/// Something to encode.
pub enum Data {
    Array(Array),
    Arrow(ArrowData),
    /// Some rows of a host array of samples, in this order.
    Picked {
        array: Array,
        rows: Vec<usize>,
    },
    Files(FileSet),
}

#[derive(Clone, Default)]
pub struct FileSet {
    /// A file, a folder, a glob pattern or a URL.
    pub path: PathBuf,
    /// Where a relative path starts. It is never read as a pattern.
    pub base: PathBuf,
    /// The files are CSV, whatever their names.
    pub is_csv: bool,
    pub opener: Option<Arc<dyn Opener>>,
}

/// Reads the formats that need a library outside Rust: `"CSV"` and `"PyTorch"`.
pub trait Opener: Send + Sync {
    /// An array or a table of the file's contents, without what is excluded. An array has been chosen already.
    fn open(&self, format: &str, path: &Path, selection: &Selection) -> Result<Data>;

    /// Where the chosen tensor is, if it lies in the file as it would in memory. It is then read from there, a
    /// few rows at a time, and `open` is not called.
    fn find(&self, _format: &str, _path: &Path, _selection: &Selection) -> Result<Option<Stored>> {
        Ok(None)
    }

    /// Tells the user of something that is no error.
    fn warn(&self, message: &str) -> Result<()>;
}

/// A dense tensor in a file, in this machine's byte order.
pub struct Stored {
    pub offset: usize,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub column_major: bool,
}
