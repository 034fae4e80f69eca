//! What a caller can give as data.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::arrow::ArrowData;
use super::input::Opened;
use super::lent::Lent;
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
    Lent(Lent),
    Opened(Opened),
}

/// A local file of up to this size is read before another thread would have woken.
pub(super) const BRIEF_FILE_BYTES: u64 = 64 << 10;

impl Data {
    /// What opening it counts for in [`Workers::run`](crate::base::workers::Workers::run). Only the metadata of files is
    /// read, but a folder may have much of it.
    pub(crate) fn effort(&self) -> usize {
        let is_brief = |own: std::fs::Metadata| own.is_file() && own.len() <= BRIEF_FILE_BYTES;
        match self {
            Self::Files(set) if !set.base.join(&set.path).metadata().is_ok_and(is_brief) => usize::MAX,
            _ => 0,
        }
    }
}

/// What the caller says that files hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stated {
    /// Whatever their names.
    Csv,
    /// They are image files, or Parquet with a column of images.
    Images,
}

pub enum Encoded<'a> {
    File(&'a Path),
    Bytes(&'a [u8]),
}

#[derive(Clone, Default)]
pub struct FileSet {
    /// A file, a folder, a glob pattern or a URL.
    pub path: PathBuf,
    /// Where a relative path starts. It is never read as a pattern.
    pub base: PathBuf,
    pub stated: Option<Stated>,
    pub opener: Option<Arc<dyn Opener>>,
}

/// Reads the formats that need a library outside Rust: `"CSV"`, `"PyTorch"`, `"HDF5"`, `"MATLAB"` and images.
pub trait Opener: std::fmt::Debug + Send + Sync {
    /// The file's contents, without what is excluded. Of anything but a table, the array has been chosen already.
    fn open(&self, format: &str, path: &Path, selection: &Selection) -> Result<Data>;

    /// Where the chosen tensor is, if it lies in the file as it would in memory. It is then read from there, a
    /// few rows at a time, and `open` is not called.
    fn find(&self, _format: &str, _path: &Path, _selection: &Selection) -> Result<Option<Stored>> {
        Ok(None)
    }

    /// An image's pixels, flat, with words for its size and mode; or why it has none.
    fn decode(&self, image: Encoded) -> Result<Result<(Array, String), String>>;
}

/// A dense tensor in a file, in this machine's byte order.
pub struct Stored {
    pub offset: usize,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub column_major: bool,
}
