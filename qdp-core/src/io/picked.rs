//! Rows in any order, from data in which each can be reached on its own.

use std::ops::Range;
use std::sync::Arc;

use super::sink::{Sink, Writer, parts};
use super::source::{Layout, Lookup, Source};
use crate::base::error::{Error, Result};
use crate::base::workers::{available_threads, each, each_item, pieces};
use crate::memory::array::Array;

const GATHERED_BYTES: usize = 4 << 20;

impl Lookup for Array {
    fn push(&self, row: usize, columns: Range<usize>, writer: &mut Writer) -> Result<()> {
        let size = self.dtype().size();
        if let Some(bytes) = self.row_bytes(row) {
            return writer.push(self.dtype(), &bytes[columns.start * size..columns.end * size]);
        }
        writer.push_with(self.dtype(), columns.len(), |piece, out| {
            self.gather(row..row + 1, columns.start + piece.start..columns.start + piece.end, out);
            Ok(())
        })
    }
}

pub(crate) struct Picked {
    pub lookup: Arc<dyn Lookup>,
    pub layout: Layout,
    pub rows: Vec<usize>,
}

impl Source for Picked {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        Ok(self.rows.len().min(limit))
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        let pick = |row: usize| self.rows[rows.start + row];
        if !self.lookup.is_slow() {
            return write(&*self.lookup, &self.layout, rows.len(), pick, sink);
        }
        let push =
            |row: usize, writer: &mut Writer| self.lookup.push(pick(row), 0..self.layout.width, writer);
        // The caller does not know these rows by their place here.
        write_singly(&self.layout, rows.len(), &push, sink).map_err(|error| Error { row: None, ..error })
    }

    fn is_stored(&self) -> bool {
        self.lookup.is_slow()
    }
}

/// Writes `count` rows that are slow to make, each in a task of its own. They are gathered on the host, since
/// a GPU's staging takes one upload for each writer.
pub(super) fn write_singly(
    layout: &Layout,
    count: usize,
    push: &(dyn Fn(usize, &mut Writer) -> Result<()> + Sync),
    sink: Sink,
) -> Result<()> {
    let Layout { dtype, width, .. } = *layout;
    pieces(0..count, (GATHERED_BYTES / layout.row_bytes().max(1)).max(available_threads())).try_for_each(
        |rows| {
            let (made, result) = sink.capture(dtype, [rows.len(), width], rows.start, |sink| {
                each(rows.len(), &|index| {
                    let written =
                        sink.skip(index * width).write(width, |writer| push(rows.start + index, writer));
                    written.map_err(|error| error.at_row(rows.start + index))
                })
            })?;
            sink.skip(rows.start * width).push(dtype, made.bytes().unwrap_or_default()).and(result)
        },
    )
}

/// Writes the rows `pick(0)` to `pick(count - 1)`.
pub(super) fn write(
    lookup: &dyn Lookup,
    layout: &Layout,
    count: usize,
    pick: impl Fn(usize) -> usize + Sync,
    sink: Sink,
) -> Result<()> {
    let width = layout.width;
    let written = each_item(parts(0..count * width, layout.dtype.size()), |_, part| {
        sink.skip(part.start).write(part.len(), |writer| {
            (part.start / width..part.end.div_ceil(width)).try_for_each(|row| {
                let columns = part.start.saturating_sub(row * width)..width.min(part.end - row * width);
                lookup.push(pick(row), columns, writer)
            })
        })
    });
    lookup.verify(&mut (0..count).map(pick)).and(written)
}
