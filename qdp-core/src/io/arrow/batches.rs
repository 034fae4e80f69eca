//! Record batches that arrive in order, held from when they are counted until they have been read.

use std::ops::Range;

use arrow_array::{Array as _, ArrayRef};

use super::features::Features;
use crate::base::error::{Error, Result};
use crate::base::workers::Cancel;
use crate::io::sink::{Sink, read_blocks};

type Next = Box<dyn FnMut() -> Result<Option<Vec<ArrayRef>>> + Send>;

pub(in crate::io) struct Batches {
    next: Option<Next>,
    /// The chosen columns of each batch.
    held: Vec<Vec<ArrayRef>>,
    /// Where each held batch starts, and then where the last ends.
    starts: Vec<usize>,
    /// Why no more arrived. It is raised when a row beyond the held ones is asked for.
    failure: Option<Error>,
}

impl Batches {
    /// `next` gives the batches from row `first` on.
    pub fn new(first: usize, next: impl FnMut() -> Result<Option<Vec<ArrayRef>>> + Send + 'static) -> Self {
        Self { next: Some(Box::new(next)), held: Vec::new(), starts: vec![first], failure: None }
    }

    /// Whether `row` is held or comes next.
    pub fn is_at(&self, row: usize) -> bool {
        (self.starts[0]..=self.end()).contains(&row)
    }

    fn end(&self) -> usize {
        self.starts[self.held.len()]
    }

    /// Takes in one more batch, if there is one.
    fn pull(&mut self) -> Result<bool> {
        match self.next.as_mut().map_or(Ok(None), |next| next()) {
            Ok(Some(columns)) => {
                self.starts.push(self.end() + columns[0].len());
                self.held.push(columns);
                return Ok(true);
            }
            Ok(None) => {}
            Err(error) => self.failure = Some(error),
        }
        self.next = None;
        self.failure.clone().map_or(Ok(false), Err)
    }

    /// The first column of the batch at this place in the stream, before any has been read.
    pub fn first_column(&mut self, batch: usize) -> Result<Option<ArrayRef>> {
        while self.held.len() <= batch && self.pull()? {}
        Ok(self.held.get(batch).map(|columns| columns[0].clone()))
    }

    pub fn rows(&mut self, limit: usize) -> Result<usize> {
        while self.end() < limit && self.pull()? {}
        Ok(self.end().min(limit))
    }

    /// Lets go of the batches before `row`, those yet to arrive too. Returns the rows that have arrived.
    pub fn skip_to(&mut self, row: usize, cancel: &Cancel) -> Result<usize> {
        loop {
            cancel.check()?;
            let finished = self.starts[1..].partition_point(|&end| end <= row);
            self.held.drain(..finished);
            self.starts.drain(..finished);
            if self.end() >= row || !self.pull()? {
                return Ok(self.end());
            }
        }
    }

    pub fn read(&mut self, rows: Range<usize>, features: &Features, sink: Sink) -> Result<()> {
        self.skip_to(rows.start, sink.cancel)?;
        if self.rows(rows.end)? < rows.end {
            return Err(Error::damaged("it has fewer rows than it says"));
        }
        read_blocks(&mut self.held, &self.starts, rows, features.layout.width, sink, |columns, rows, sink| {
            let columns: Vec<_> = columns.iter().map(|column| column.slice(rows.start, rows.len())).collect();
            features.write(&columns, sink).map_err(|error| error.after_rows(rows.start))
        })
    }
}
