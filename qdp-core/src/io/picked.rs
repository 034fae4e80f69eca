//! Rows in any order, from data in which each can be reached on its own.

use std::ops::Range;
use std::sync::Arc;

use super::sink::{Sink, Writer, parts};
use super::source::{Layout, Lookup, Source};
use crate::base::error::Result;
use crate::base::workers::each_item;
use crate::memory::array::Array;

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
        write(&*self.lookup, &self.layout, rows.len(), |row| self.rows[rows.start + row], sink)
    }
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
