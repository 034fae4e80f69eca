//! Serves many small reads from one large one, which all threads decode.

use std::ops::Range;
use std::sync::Arc;

use super::array;
use super::sink::Sink;
use super::source::{Layout, Source};
use crate::base::error::{Error, Result};
use crate::base::workers::Workers;
use crate::memory::array::Array;

pub(crate) struct ReadAhead {
    source: Box<dyn Source>,
    step: usize,
    workers: Arc<Workers>,
    held: Option<Held>,
}

struct Held {
    /// The rows that were asked for. If the read failed, `values` has only those before the failure.
    rows: Range<usize>,
    values: Array,
    result: Result<()>,
}

impl ReadAhead {
    pub fn new(source: Box<dyn Source>, step: usize, workers: Arc<Workers>) -> Self {
        Self { source, step, workers, held: None }
    }

    fn fetch(&mut self, wanted: Range<usize>, sink: Sink) -> Result<Held> {
        // If rows further on cannot be counted, the error comes again when they are asked for.
        let rows =
            wanted.start..self.source.rows(wanted.end.max(wanted.start + self.step)).unwrap_or(wanted.end);
        let Layout { dtype, width, .. } = *self.source.layout();
        let (values, result) = self.workers.run(usize::MAX, &|| Ok(()), |_| {
            sink.capture(dtype, [rows.len(), width], rows.start, |sink| self.source.read(rows.clone(), sink))
        })?;
        Ok(Held { rows, values, result })
    }
}

impl Source for ReadAhead {
    fn layout(&self) -> &Layout {
        self.source.layout()
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        self.source.rows(limit)
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        let held = match self.held.take().filter(|held| rows.end <= held.rows.end) {
            Some(held) => held,
            None => self.fetch(rows.clone(), sink)?,
        };
        let (start, end) = (rows.start - held.rows.start, rows.end - held.rows.start);
        array::write(&held.values.slice(start..end.min(held.values.rows())), sink)?;
        if end > held.values.rows() {
            return held.result;
        }
        self.held = Some(held);
        Ok(())
    }

    fn locate(&self, error: Error) -> Error {
        self.source.locate(error)
    }
}
