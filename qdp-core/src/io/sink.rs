//! Where sources put their values: a flat, row-major run that many threads fill, converting on the way.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::cast_slice_mut;

use crate::base::convert::convert;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::{Cancel, available_threads, each_item, pieces};
use crate::memory::array::{Array, row_major};
use crate::memory::host::zeroed;
use crate::memory::staging::{Cursor, HostStaging, Staging};

/// Bytes that pass through a thread's own buffer at a time, few enough to stay in its cache.
pub(super) const BOUNCE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Sink<'a> {
    staging: &'a dyn Staging,
    dtype: Dtype,
    offset: usize,
    /// Set if a value was narrowed that `dtype` cannot hold.
    out_of_range: &'a AtomicBool,
    pub cancel: &'a Cancel,
}

impl<'a> Sink<'a> {
    pub fn new(
        staging: &'a dyn Staging,
        dtype: Dtype,
        out_of_range: &'a AtomicBool,
        cancel: &'a Cancel,
    ) -> Self {
        Self { staging, dtype, offset: 0, out_of_range, cancel }
    }

    /// The sink that starts this many values later.
    pub fn skip(self, values: usize) -> Self {
        Self { offset: self.offset + values * self.dtype.size(), ..self }
    }

    /// Writes up to `count` consecutive values from the start. What `fill` wrote before it failed is kept.
    pub(super) fn write(self, count: usize, fill: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        self.cancel.check()?;
        let cursor = self.staging.cursor(self.offset..self.skip(count).offset);
        let mut writer = Writer { sink: self, cursor, written: 0 };
        let result = fill(&mut writer);
        writer.cursor.flush().and(result)
    }

    /// Writes these values from the start.
    pub(super) fn push(self, dtype: Dtype, values: &[u8]) -> Result<()> {
        self.write(values.len() / dtype.size(), |writer| writer.push(dtype, values))
    }

    /// Writes doubles of `dtype`, this many values from the start.
    pub fn put(self, at: usize, dtype: Dtype, values: &[f64]) -> Result<()> {
        self.skip(at).push(dtype, bytemuck::cast_slice(values))
    }

    /// Has `read` write `rows` rows to new host memory of `dtype`. Returns those that are good, and its result.
    /// The first row is number `first` in `read`'s errors.
    pub fn capture(
        self,
        dtype: Dtype,
        [rows, width]: [usize; 2],
        first: usize,
        read: impl FnOnce(Sink) -> Result<()>,
    ) -> Result<(Array, Result<()>)> {
        let mut memory = zeroed(rows * width * dtype.size())?;
        let staging = HostStaging::new(cast_slice_mut(&mut memory));
        let result = read(Sink::new(&staging, dtype, self.out_of_range, self.cancel));
        let good = result.as_ref().map_or_else(|error| error.row.map_or(0, |row| row - first), |()| rows);
        Ok((Array::over(memory, dtype, row_major(&[good, width], dtype)), result))
    }
}

pub(crate) struct Writer<'a> {
    sink: Sink<'a>,
    cursor: Box<dyn Cursor + 'a>,
    /// Values so far.
    pub written: usize,
}

impl Writer<'_> {
    /// Calls `fill` with the staged bytes of each stretch of the next `count` values.
    fn stretches(
        &mut self,
        count: usize,
        mut fill: impl FnMut(Range<usize>, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let (size, mut done) = (self.sink.dtype.size(), 0);
        while done < count {
            let bytes = self.cursor.advance((count - done) * size)?;
            let end = done + bytes.len() / size;
            fill(done..end, bytes)?;
            done = end;
        }
        self.written += count;
        Ok(())
    }

    pub fn push(&mut self, dtype: Dtype, values: &[u8]) -> Result<()> {
        let (sink, size) = (self.sink, dtype.size());
        self.stretches(values.len() / size, |stretch, staged| {
            if !convert(dtype, &values[stretch.start * size..stretch.end * size], sink.dtype, staged) {
                sink.out_of_range.store(true, Relaxed);
            }
            Ok(())
        })
    }

    pub fn push_zeros(&mut self, count: usize) -> Result<()> {
        self.stretches(count, |_, staged| {
            staged.fill(0);
            Ok(())
        })
    }

    /// Pushes `count` values that `produce(which, bytes)` makes in order, in place if they need no conversion.
    pub fn push_with(
        &mut self,
        dtype: Dtype,
        count: usize,
        mut produce: impl FnMut(Range<usize>, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if dtype == self.sink.dtype {
            return self.stretches(count, produce);
        }
        let mut bounce = vec![0; BOUNCE_BYTES.min(count * dtype.size())];
        pieces(0..count, BOUNCE_BYTES / dtype.size()).try_for_each(|piece| {
            let bytes = &mut bounce[..piece.len() * dtype.size()];
            produce(piece, bytes)?;
            self.push(dtype, bytes)
        })
    }
}

/// Cuts `items` of `item_bytes` each into parts for the current workers: several for each thread, and large
/// enough that each upload is efficient.
pub(super) fn parts(items: Range<usize>, item_bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let threads = available_threads();
    let bytes = (items.len() * item_bytes / (2 * threads)).next_power_of_two().clamp(BOUNCE_BYTES, 2 << 20);
    pieces(items, bytes / item_bytes.max(1))
}

/// The stretches of `range` that fall in each of a sequence of blocks, as (block, stretch counted from the
/// block's start). `starts` holds where each block starts, and then where the last ends.
pub(super) fn overlaps(starts: &[usize], range: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let first = starts.partition_point(|&start| start <= range.start).saturating_sub(1);
    let blocks = starts.windows(2).enumerate().skip(first).take_while(move |(_, block)| block[0] < range.end);
    blocks
        .map(move |(index, block)| {
            (index, range.start.max(block[0]) - block[0]..range.end.min(block[1]) - block[0])
        })
        .filter(|(_, stretch)| !stretch.is_empty())
}

/// Where each of the blocks with these lengths starts, and then where the last ends.
pub(crate) fn starts(lengths: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let ends = lengths.into_iter().scan(0_usize, |end, length| {
        *end = end.saturating_add(length);
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

/// The blocks that a read may have left open, and that the next one has moved away from.
#[derive(Default)]
pub(super) struct Visited(Range<usize>);

impl Visited {
    pub fn move_to(&mut self, starts: &[usize], rows: &Range<usize>) -> impl Iterator<Item = usize> + use<> {
        let block_of = |row: usize| starts.partition_point(|&start| start <= row) - 1;
        let now = block_of(rows.start)..block_of(rows.end - 1) + 1;
        std::mem::replace(&mut self.0, now.clone()).filter(move |block| !now.contains(block))
    }
}

/// Reads `rows` from consecutive blocks of rows in parallel. `read(block, its rows, sink)` counts rows, in
/// its errors too, from the block's start.
pub(super) fn read_blocks<Block: Send>(
    blocks: &mut [Block],
    starts: &[usize],
    rows: Range<usize>,
    width: usize,
    sink: Sink,
    read: impl Fn(&mut Block, Range<usize>, Sink) -> Result<()> + Sync,
) -> Result<()> {
    let (mut blocks, mut next) = (blocks.iter_mut(), 0);
    let chosen = overlaps(starts, rows.clone()).map(|(index, stretch)| {
        let skipped = index - std::mem::replace(&mut next, index + 1);
        (blocks.nth(skipped).expect("a block for each start"), starts[index], stretch)
    });
    each_item(chosen, |_, (block, start, stretch)| {
        let sink = sink.skip((start + stretch.start - rows.start) * width);
        read(block, stretch, sink).map_err(|error| error.after_rows(start))
    })
}
