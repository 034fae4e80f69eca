//! Where rows come from. A source knows no encodings and no devices: it writes values to a [`Sink`].

mod array;
mod arrow;
mod extent;
mod file;
mod files;
mod formats;
mod ipc;
mod mapped;
mod numpy;
mod parquet;
mod paths;
mod picked;
mod read_ahead;
mod remote;
mod safetensors;
mod sink;
mod strips;
mod tensor;
mod vocabulary;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::array::ArrayRows;
pub use self::arrow::ArrowData;
pub(crate) use self::mapped::Mapped;
pub(crate) use self::picked::{Lookup, Picked};
pub(crate) use self::read_ahead::ReadAhead;
pub(crate) use self::sink::{Cursor, Sink, Staging, load, starts};
pub(crate) use self::strips::{RUN, Run, Strips};
pub use self::vocabulary::Vocabulary;
use crate::workers::Cancel;
use crate::{Array, Device, Dtype, Error, Result};

/// Something to encode.
pub enum Data {
    Array(Array),
    Arrow(ArrowData),
    /// A file, a folder or a glob pattern.
    Files {
        path: PathBuf,
        opener: Option<Arc<dyn Opener>>,
    },
}

/// Reads the formats that need a library outside Rust: `"CSV"` and `"PyTorch"`.
pub trait Opener: Send + Sync {
    /// An array or a table of the file's contents. An array has been chosen by `selection.columns` already.
    fn open(&self, format: &str, path: &Path, selection: &Selection) -> Result<Data>;

    /// Where the chosen tensor is, if it lies in the file as it would in memory. It is then read from there, a
    /// few rows at a time, and `open` is not called.
    fn find(&self, _format: &str, _path: &Path, _selection: &Selection) -> Result<Option<Stored>> {
        Ok(None)
    }
}

/// A dense tensor in a file, in this machine's byte order.
pub struct Stored {
    pub offset: usize,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub column_major: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Nulls {
    #[default]
    Reject,
    FillZero,
}

/// Which of a table's values make a row.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// One list column, or scalar columns, or the key of an archive's array.
    pub columns: Option<Vec<String>>,
    pub nulls: Nulls,
    /// The column or key of the labels, which is never taken as a feature by default.
    pub label: Option<String>,
    /// With one, a single column may hold text.
    pub vocabulary: Option<Arc<Vocabulary>>,
}

impl Selection {
    fn refuse_columns(&self) -> Result<()> {
        match self.columns {
            Some(_) => Err(Error::invalid(
                "columns applies to tables and archives, but this is a plain array; leave it out",
            )),
            None => Ok(()),
        }
    }

    /// The chosen one of an archive's arrays.
    fn key<'a>(&self, keys: &'a [String]) -> Result<&'a String> {
        let found = match self.columns.as_deref() {
            None => {
                let mut others = keys.iter().filter(|&key| Some(key) != self.label.as_ref());
                others.next().filter(|_| others.next().is_none())
            }
            Some([key]) => keys.iter().find(|known| *known == key),
            Some(_) => None,
        };
        found.ok_or_else(|| {
            Error::invalid(format_args!("the file holds the arrays {keys:?}; name one of them with columns"))
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    pub selection: &'a Selection,
    /// Flat data is many samples of one value, and not one sample.
    pub batch: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// A type that holds every value.
    pub dtype: Dtype,
    pub width: usize,
    /// The names of the table columns that make a row.
    pub columns: Vec<String>,
    /// The values are numbers in a [`Vocabulary`].
    pub is_text: bool,
}

impl Layout {
    pub fn plain(dtype: Dtype, width: usize) -> Self {
        Self { dtype, width, columns: Vec::new(), is_text: false }
    }

    pub fn row_bytes(&self) -> usize {
        self.width * self.dtype.size()
    }
}

/// How freely one can move among a source's rows, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Reaching a row means decoding all before it.
    Sequential,
    /// Any stretch can be read, if it is not too short.
    Blocks,
    Random,
}

/// Rows of equal width.
pub(crate) trait Source: Send {
    fn layout(&self) -> &Layout;

    /// The number of rows, or `limit` if there are at least that many.
    fn rows(&mut self, limit: usize) -> Result<usize>;

    /// The number of rows, found without holding them. A source that is arriving is used up by this.
    fn count(&mut self, _: &Cancel) -> Result<usize> {
        self.rows(usize::MAX)
    }

    /// Writes rows that have been counted, using the current workers. If the source is arriving, a range starts
    /// no earlier than the one before it. If the error has a row, the rows before that one have been written.
    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()>;

    /// A way to single rows, where each can be reached at once.
    fn lookup(&mut self) -> Result<Option<Arc<dyn Lookup>>> {
        Ok(None)
    }

    /// How [`Self::read`] may move.
    fn access(&self) -> Access {
        if self.is_arriving() { Access::Sequential } else { Access::Blocks }
    }

    /// Rows can only be counted by taking them into memory.
    fn is_arriving(&self) -> bool {
        false
    }

    /// Rows are in files, where small reads are slow.
    fn is_stored(&self) -> bool {
        false
    }

    /// What reading so many bytes counts for in [`Workers::run`](crate::workers::Workers::run). A stored byte
    /// may take any time to come, so the caller stays free to interrupt.
    fn effort(&self, bytes: usize) -> usize {
        if self.is_stored() { usize::MAX } else { bytes }
    }

    /// Adds the file that an error's row is in.
    fn locate(&self, error: Error) -> Error {
        error
    }
}

/// Opened data. An array stays one, so that a back end can read it in place.
pub(crate) enum Input {
    Array(Array),
    Source(Box<dyn Source>),
}

impl Input {
    fn array(array: Array, reading: Reading) -> Result<Self> {
        reading.selection.refuse_columns()?;
        array.into_samples(reading.batch).map(Self::Array)
    }

    pub fn open(data: Data, reading: Reading, cancel: &Cancel) -> Result<Self> {
        match data {
            Data::Array(array) => Self::array(array, reading),
            Data::Arrow(data) => arrow::open(data, reading).map(Self::Source),
            Data::Files { path, opener } => {
                Ok(Self::Source(Box::new(files::Files::open(&path, opener, reading, cancel)?)))
            }
        }
    }

    pub fn into_source(self) -> Box<dyn Source> {
        match self {
            Self::Array(array) => Box::new(ArrayRows::new(array)),
            Self::Source(source) => source,
        }
    }

    pub fn device(&self) -> Device {
        if let Self::Array(array) = self { array.place.device } else { Device::Cpu }
    }

    pub fn dtype(&self) -> Dtype {
        match self {
            Self::Array(array) => array.dtype,
            Self::Source(source) => source.layout().dtype,
        }
    }

    pub fn width(&self) -> usize {
        match self {
            Self::Array(array) => array.width(),
            Self::Source(source) => source.layout().width,
        }
    }

    pub fn rows(&mut self, limit: usize) -> Result<usize> {
        match self {
            Self::Array(array) => Ok(array.rows().min(limit)),
            Self::Source(source) => source.rows(limit),
        }
    }

    pub fn is_arriving(&self) -> bool {
        matches!(self, Self::Source(source) if source.is_arriving())
    }

    pub fn locate(&self, error: Error) -> Error {
        if let Self::Source(source) = self { source.locate(error) } else { error }
    }
}
