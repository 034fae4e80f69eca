//! Arrays as a source, for when a back end cannot read one in place.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;

use super::sink::{BOUNCE_BYTES, Sink, parts};
use super::source::{Layout, Lookup, Source};
use crate::base::error::Result;
use crate::base::workers::{each_item, pieces};
use crate::driver::stream::Stream;
use crate::memory::array::{Array, Device};
use crate::memory::device;
use crate::memory::host::zeroed;

/// From this length on, a row whose values lie side by side is copied in one piece.
const COPIED_ROW_BYTES: usize = 128;
/// Rows up to this long are gathered whole, several at a time.
const GATHERED_ROW_BYTES: usize = 1 << 20;
/// In column-major data, this many rows use all of the cache lines that they fetch.
const GATHERED_ROWS: usize = 16;

/// Writes all of a host array of samples.
pub(super) fn write(array: &Array, sink: Sink) -> Result<()> {
    let (dtype, size, width) = (array.dtype(), array.dtype().size(), array.width());
    if let Some(bytes) = array.bytes().or((width == 0).then_some(&[])) {
        return each_item(parts(0..bytes.len() / size, size), |_, part| {
            sink.skip(part.start).push(dtype, &bytes[part.start * size..part.end * size])
        });
    }
    if width * size >= COPIED_ROW_BYTES && array.rows() > 0 && array.row_bytes(0).is_some() {
        return super::picked::write(array, &Layout::plain(dtype, width), array.rows(), |row| row, sink);
    }
    let (row_step, column_step) = match width * size {
        bytes @ ..=GATHERED_ROW_BYTES => ((BOUNCE_BYTES / bytes).max(GATHERED_ROWS), width),
        _ => (1, GATHERED_ROW_BYTES / size),
    };
    let blocks = pieces(0..array.rows(), row_step)
        .flat_map(|rows| pieces(0..width, column_step).map(move |columns| (rows.clone(), columns)));
    each_item(blocks, |_, (rows, columns)| {
        let sink = sink.skip(rows.start * width + columns.start);
        let mut gathered = vec![0; rows.len() * columns.len() * size];
        array.gather(rows, columns, &mut gathered);
        sink.push(dtype, &gathered)
    })
}

pub(crate) struct ArrayRows {
    array: Array,
    layout: Layout,
}

impl ArrayRows {
    pub fn new(array: Array) -> Self {
        Self { layout: Layout::plain(array.dtype(), array.width()), array }
    }

    /// The values are numbers in a vocabulary.
    pub(super) fn of_texts(array: Array) -> Self {
        Self { layout: Layout { is_text: true, ..Layout::plain(array.dtype(), array.width()) }, array }
    }
}

impl Source for ArrayRows {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        Ok(self.array.rows().min(limit))
    }

    fn lookup(&mut self) -> Result<Option<Arc<dyn Lookup>>> {
        Ok((self.array.place().device == Device::Cpu).then(|| Arc::new(self.array.clone()) as _))
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        let (bytes, array) = (rows.len() * self.layout.row_bytes(), self.array.slice(rows));
        if array.place().device == Device::Cpu {
            return write(&array, sink);
        }
        let mut memory = zeroed(bytes)?;
        let values = &mut cast_slice_mut(&mut memory)[..bytes];
        device::download(&array, array.place().stream.unwrap_or(Stream::LEGACY), values)?;
        sink.push(array.dtype(), values)
    }
}
