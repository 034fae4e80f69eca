//! What every kind of data is read through.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::sink::{Sink, Writer};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::workers::Cancel;

/// What data consists of.
pub struct Description {
    /// The name of each feature, if they are scalar columns.
    pub columns: Vec<String>,
    /// The data has one axis.
    pub is_flat: bool,
    pub files: Vec<PathBuf>,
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
    /// The data has one axis, so its rows are single values or it is a single row.
    pub is_flat: bool,
    /// The size and mode of the images, if the rows are their pixels.
    pub form: Option<String>,
}

impl Layout {
    pub fn plain(dtype: Dtype, width: usize) -> Self {
        Self { dtype, width, columns: Vec::new(), is_text: false, is_flat: false, form: None }
    }

    pub fn describe(&self, files: Vec<PathBuf>) -> Description {
        let columns = if self.columns.len() == self.width && !self.is_flat && self.form.is_none() {
            self.columns.clone()
        } else {
            Vec::new()
        };
        Description { columns, is_flat: self.is_flat, files }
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

    /// The number of rows, found without holding them. A source that is forward-only is used up by this.
    fn count(&mut self, _: &Cancel) -> Result<usize> {
        self.rows(usize::MAX)
    }

    /// Writes rows that have been counted, using the current workers. If the source is forward-only, a range starts
    /// no earlier than the one before it. If the error has a row, the rows before that one have been written.
    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()>;

    /// A way to single rows, where each can be reached at once.
    fn lookup(&mut self) -> Result<Option<Arc<dyn Lookup>>> {
        Ok(None)
    }

    /// How [`Self::read`] may move.
    fn access(&self) -> Access {
        if self.is_forward_only() { Access::Sequential } else { Access::Blocks }
    }

    /// About how many other rows are decoded in order to jump to one.
    fn detour(&self) -> usize {
        0
    }

    /// It may be read only on the caller's thread, during a call.
    fn is_bound(&self) -> bool {
        false
    }

    /// Rows can only be counted by taking them into memory.
    fn is_forward_only(&self) -> bool {
        false
    }

    /// Rows are in files, where small reads are slow.
    fn is_stored(&self) -> bool {
        false
    }

    /// What reading so many bytes counts for in [`Workers::run`](crate::base::workers::Workers::run). A stored byte
    /// may take any time to come, so the caller stays free to interrupt.
    fn effort(&self, bytes: usize) -> usize {
        match (self.is_bound(), self.is_stored()) {
            (true, _) => 0,
            (_, true) => usize::MAX,
            _ => bytes,
        }
    }

    fn files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Adds the file that an error's row is in.
    fn locate(&self, error: Error) -> Error {
        error
    }
}

/// Rows of which each can be reached on its own.
pub(crate) trait Lookup: Send + Sync {
    /// Pushes some columns of one row.
    fn push(&self, row: usize, columns: Range<usize>, writer: &mut Writer) -> Result<()>;

    /// A row takes long enough to be worth a thread of its own.
    fn is_slow(&self) -> bool {
        false
    }

    /// Fails if these rows may have changed since they were opened. It is asked after they have been read.
    fn verify(&self, _rows: &mut dyn Iterator<Item = usize>) -> Result<()> {
        Ok(())
    }
}
