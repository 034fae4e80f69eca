//! A dense tensor stored in a file, read a few rows at a time.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;

use super::array;
use super::extent::Extent;
use super::sink::{Sink, Writer, parts};
use super::source::{Access, Layout, Lookup, Source};
use crate::base::convert::swap_bytes;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::workers::each_item;
use crate::memory::array::{Array, Axis, as_samples, element_count, row_major};
use crate::memory::host::zeroed;

pub(super) struct Tensor {
    pub extent: Extent,
    /// Where in the extent the values start.
    pub offset: usize,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub swapped: bool,
    pub column_major: bool,
}

struct TensorRows {
    tensor: Arc<Tensor>,
    layout: Layout,
    rows: usize,
    /// All of a compressed column-major tensor, whose every row is spread over the whole stream.
    whole: Option<Array>,
}

impl Tensor {
    pub fn into_source(mut self, batch: bool) -> Result<Box<dyn Source>> {
        let count =
            element_count(self.shape.iter().copied()).map_err(|error| Error::damaged(error.message))?;
        self.extent.require(self.offset + count * self.dtype.size(), 1)?;
        let rows = as_samples(row_major(&self.shape, self.dtype), self.dtype, batch)?[0].0;
        self.column_major &= self.shape.len() > 1;
        let layout =
            Layout { is_flat: self.shape.len() == 1, ..Layout::plain(self.dtype, count / rows.max(1)) };
        Ok(Box::new(TensorRows { tensor: Arc::new(self), layout, rows, whole: None }))
    }

    fn read(&self, first_value: usize, out: &mut [u8]) -> Result<()> {
        self.extent.read(self.offset + first_value * self.dtype.size(), out)?;
        if self.swapped {
            swap_bytes(self.dtype, out);
        }
        Ok(())
    }

    /// Some rows of a column-major tensor, still column-major.
    fn read_columns(&self, rows: Range<usize>, width: usize) -> Result<Array> {
        let run = rows.len() * self.dtype.size();
        let mut memory = zeroed(run * width)?;
        let bytes = &mut cast_slice_mut(&mut memory)[..run * width];
        if rows.len() == self.shape[0] {
            self.read(0, bytes)?;
        } else {
            each_item(bytes.chunks_mut(run), |column, out| {
                self.read(column * self.shape[0] + rows.start, out)
            })?;
        }
        let reversed: Vec<usize> = self.shape[1..].iter().rev().copied().chain([rows.len()]).collect();
        let axes: Vec<Axis> = row_major(&reversed, self.dtype).into_iter().rev().collect();
        Array::over(memory, self.dtype, axes).into_samples(true)
    }
}

impl Lookup for Tensor {
    fn push(&self, row: usize, columns: Range<usize>, writer: &mut Writer) -> Result<()> {
        let first = row * self.shape.iter().skip(1).product::<usize>() + columns.start;
        writer.push_with(self.dtype, columns.len(), |piece, out| self.read(first + piece.start, out))
    }
}

impl Source for TensorRows {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        Ok(self.rows.min(limit))
    }

    fn lookup(&mut self) -> Result<Option<Arc<dyn Lookup>>> {
        Ok((!self.tensor.column_major && !self.tensor.extent.is_sequential())
            .then(|| self.tensor.clone() as _))
    }

    fn access(&self) -> Access {
        if self.tensor.extent.is_sequential() { Access::Sequential } else { Access::Blocks }
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        let (tensor, width) = (&self.tensor, self.layout.width);
        let values = rows.start * width..rows.end * width;
        let copy = |part: Range<usize>| {
            let read = |piece: Range<usize>, out: &mut [u8]| tensor.read(part.start + piece.start, out);
            sink.skip(part.start - values.start)
                .write(part.len(), |writer| writer.push_with(tensor.dtype, part.len(), read))
        };
        let mut parts = parts(values.clone(), tensor.dtype.size());
        match (tensor.column_major, tensor.extent.is_sequential()) {
            (false, false) => each_item(parts, |_, part| copy(part)),
            (false, true) => parts.try_for_each(copy),
            (true, false) => array::write(&tensor.read_columns(rows, width)?, sink),
            (true, true) => {
                let whole = self.whole.take().map_or_else(|| tensor.read_columns(0..self.rows, width), Ok)?;
                array::write(&self.whole.insert(whole).slice(rows), sink)
            }
        }
    }
}
