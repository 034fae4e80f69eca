//! Rows that the caller's own code reads, a stretch at a time.

use std::ops::Range;
use std::sync::Arc;

use super::array;
use super::selection::Reading;
use super::sink::Sink;
use super::source::{Layout, Source};
use super::vocabulary::Vocabulary;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::memory::array::{Array, Device, as_samples, element_count, row_major};

/// About this much is asked for at a time.
const STEP_BYTES: usize = 16 << 20;
/// The most that is read in order to take whole chunks.
const CHUNK_BYTES: usize = 128 << 20;

pub enum Stretch {
    /// On the host, with the rows on its first axis.
    Numbers(Array),
    Texts(Vec<String>),
}

pub trait Reader: Send + Sync {
    /// An error's row is counted over the whole source.
    fn read(&self, rows: Range<usize>) -> Result<Stretch>;
}

#[derive(Clone)]
pub struct Lent {
    pub reader: Arc<dyn Reader>,
    pub shape: Vec<usize>,
    /// Text, which can only be labels, has none.
    pub dtype: Option<Dtype>,
    /// So many rows are stored together, and decoded together.
    pub chunk_rows: usize,
    /// It may be read only on the caller's thread, during a call.
    pub is_bound: bool,
}

struct LentRows {
    lent: Lent,
    layout: Layout,
    rows: usize,
    vocabulary: Option<Arc<Vocabulary>>,
    /// The last chunks, with the number of their first row.
    held: Option<(usize, Array)>,
}

impl Lent {
    pub(super) fn open(self, reading: Reading) -> Result<Box<dyn Source>> {
        let vocabulary = reading.selection.vocabulary.clone();
        let dtype = self.dtype.or(vocabulary.as_ref().map(|_| Dtype::U32));
        let dtype = dtype.ok_or_else(|| Error::unsupported("text can only be labels; choose numbers"))?;
        let count = element_count(self.shape.iter().copied())?;
        let rows = as_samples(row_major(&self.shape, dtype), dtype, reading.batch)?[0].0;
        let layout = Layout {
            is_flat: self.shape.len() == 1,
            is_text: self.dtype.is_none(),
            ..Layout::plain(dtype, count / rows.max(1))
        };
        Ok(Box::new(LentRows { lent: self, layout, rows, vocabulary, held: None }))
    }
}

impl LentRows {
    fn fetch(&self, rows: Range<usize>) -> Result<Array> {
        let is_one_sample = self.layout.is_flat && self.layout.width > 1;
        let array =
            match self.lent.reader.read(if is_one_sample { 0..self.layout.width } else { rows.clone() }) {
                Ok(Stretch::Numbers(array)) => array.into_samples(!is_one_sample)?,
                Ok(Stretch::Texts(texts)) => {
                    self.vocabulary.as_ref().ok_or_else(Error::changed)?.column(&texts)
                }
                Err(error) => {
                    return Err(Error { row: error.row.map(|row| row.min(self.rows - 1)), ..error });
                }
            };
        let is_expected = [array.rows(), array.width()] == [rows.len(), self.layout.width]
            && array.place().device == Device::Cpu
            && (self.layout.dtype.is_complex() || !array.dtype().is_complex());
        if is_expected {
            return Ok(array);
        }
        Err(Error::invalid("the data changed its shape or type while it was being read; start again"))
    }

    /// Some rows from the first of these on.
    fn next(&mut self, rows: Range<usize>) -> Result<Array> {
        let (chunk, row_bytes) = (self.lent.chunk_rows.max(1), self.layout.row_bytes().max(1));
        let end = rows.end.min(rows.start + (STEP_BYTES / row_bytes).max(1));
        self.held.take_if(|(first, held)| !(*first..*first + held.rows()).contains(&rows.start));
        if self.held.is_none() && (2..=CHUNK_BYTES / row_bytes).contains(&chunk) {
            let first = rows.start / chunk * chunk;
            let last = (end / chunk * chunk).max(first + chunk).min(self.rows);
            self.held = match self.fetch(first..last) {
                // The bad row may be none of those that are wanted.
                Err(error) if error.row.is_some() => None,
                fetched => Some((first, fetched?)),
            };
        }
        if let Some((first, held)) = &self.held {
            return Ok(held.slice(rows.start - first..held.rows().min(rows.end - first)));
        }
        match self.fetch(rows.start..end) {
            Err(Error { row: Some(bad), .. }) if (rows.start + 1..end).contains(&bad) => {
                self.fetch(rows.start..bad)
            }
            Err(error) => Err(Error { row: error.row.map(|_| rows.start), ..error }),
            fetched => fetched,
        }
    }
}

impl Source for LentRows {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        Ok(self.rows.min(limit))
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        let mut start = rows.start;
        while start < rows.end {
            sink.cancel.check()?;
            let part = self.next(start..rows.end)?;
            array::write(&part, sink.skip((start - rows.start) * self.layout.width))?;
            start += part.rows();
        }
        Ok(())
    }

    fn detour(&self) -> usize {
        self.lent.chunk_rows.saturating_sub(1)
    }

    fn is_bound(&self) -> bool {
        self.lent.is_bound
    }
}
