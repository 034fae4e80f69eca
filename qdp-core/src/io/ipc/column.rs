//! Reads a window of a column's rows as an Arrow array.

use std::ops::Range;

use arrow_array::{Array as _, ArrayRef, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::DataType;
use bytemuck::{cast_slice_mut, pod_read_unaligned};

use super::dictionaries::Dictionary;
use crate::base::error::{Error, Result};
use crate::io::extent::Extent;
use crate::memory::host::zeroed;

pub(super) struct Column {
    pub data_type: DataType,
    pub len: usize,
    pub validity: Option<Extent>,
    pub contents: Contents,
}

pub(super) enum Contents {
    Bits(Extent),
    Numbers { values: Extent, size: usize },
    Lists { offsets: Extent, size: usize, items: Box<Column> },
    Text { offsets: Extent, size: usize, bytes: Extent },
    FixedLists { length: usize, items: Box<Column> },
    ListViews { offsets: Extent, lengths: Extent, size: usize, items: Box<Column> },
    TextViews { views: Extent, bytes: Vec<Extent> },
    Keys { keys: Extent, size: usize, dictionary: Dictionary, value_type: DataType },
}

fn read_bytes(extent: &Extent, bytes: Range<usize>) -> Result<Buffer> {
    if bytes.is_empty() {
        return Ok(Buffer::from_vec(Vec::<i128>::new()));
    }
    extent.require(bytes.end, 1)?;
    let mut memory = zeroed(bytes.len())?;
    extent.read(bytes.start, &mut cast_slice_mut(&mut memory)[..bytes.len()])?;
    Ok(Buffer::from_vec(bytemuck::cast_vec::<u128, i128>(memory)).slice_with_length(0, bytes.len()))
}

fn read_bits(extent: &Extent, bits: Range<usize>) -> Result<BooleanBuffer> {
    Ok(BooleanBuffer::new(
        read_bytes(extent, bits.start / 8..bits.end.div_ceil(8))?,
        bits.start % 8,
        bits.len(),
    ))
}

fn read_integers(extent: &Extent, size: usize, which: Range<usize>) -> Result<Vec<i64>> {
    let stored = read_bytes(extent, which.start * size..which.end * size)?;
    let widen = |bytes: &[u8]| match size {
        4 => pod_read_unaligned::<i32>(bytes).into(),
        _ => pod_read_unaligned::<i64>(bytes),
    };
    Ok(stored.chunks_exact(size).map(widen).collect())
}

/// Where each of these lists starts, and then where the last ends.
fn read_offsets(extent: &Extent, size: usize, lists: Range<usize>) -> Result<Vec<i64>> {
    read_integers(extent, size, lists.start..lists.end + 1)
}

/// The same integers, counted from `origin`, in `size` bytes each.
fn counted_from(origin: i64, integers: &[i64], size: usize) -> Buffer {
    let shifted = integers.iter().map(|integer| integer.wrapping_sub(origin));
    if size == 4 { shifted.map(|integer| integer as i32).collect() } else { shifted.collect() }
}

/// These rows' views, and of each buffer the stretch that they point into.
fn read_text_views(views: &Extent, bytes: &[Extent], rows: Range<usize>) -> Result<Vec<Buffer>> {
    let mut views: Vec<u128> =
        bytemuck::pod_collect_to_vec(&read_bytes(views, rows.start * 16..rows.end * 16)?);
    let long = |view: u128| Some(ByteView::from(view)).filter(|view| view.length > MAX_INLINE_VIEW_LEN);
    let mut spans = vec![None::<Range<usize>>; bytes.len()];
    for view in views.iter().copied().filter_map(long) {
        let span = spans
            .get_mut(view.buffer_index as usize)
            .ok_or_else(|| Error::damaged("a text has no buffer"))?;
        let (start, end) = (view.offset as usize, view.offset as usize + view.length as usize);
        *span = Some(span.take().map_or(start..end, |span| span.start.min(start)..span.end.max(end)));
    }
    let spans: Vec<_> = spans.into_iter().map(Option::unwrap_or_default).collect();
    for stored in &mut views {
        if let Some(view) = long(*stored) {
            *stored =
                view.with_offset(view.offset - spans[view.buffer_index as usize].start as u32).as_u128();
        }
    }
    let texts = bytes.iter().zip(spans).map(|(extent, span)| read_bytes(extent, span));
    std::iter::once(Ok(Buffer::from_slice_ref(views))).chain(texts).collect()
}

impl Column {
    /// The buffer and the byte at which these rows start, if they are lists of `width` plain numbers that lie
    /// side by side.
    pub fn plain_rows(&self, rows: Range<usize>, width: usize) -> Result<Option<(&Extent, usize)>> {
        let (items, first) = match &self.contents {
            Contents::FixedLists { length, items } if *length == width => (items, rows.start * width),
            Contents::Lists { offsets, size, items } => {
                let offsets = read_offsets(offsets, *size, rows.clone())?;
                let even = offsets.windows(2).all(|ends| ends[1].wrapping_sub(ends[0]) == width as i64);
                (items, if even { offsets[0] as usize } else { usize::MAX })
            }
            _ => return Ok(None),
        };
        let plain = self.validity.is_none()
            && items.validity.is_none()
            && !items.data_type.is_decimal()
            && first.saturating_add(rows.len() * width) <= items.len;
        Ok(match &items.contents {
            Contents::Numbers { values, size } if plain => Some((values, first * size)),
            _ => None,
        })
    }

    pub fn is_sequential(&self) -> bool {
        self.validity.as_ref().is_some_and(Extent::is_sequential)
            || match &self.contents {
                Contents::Bits(values) | Contents::Numbers { values, .. } => values.is_sequential(),
                Contents::Lists { offsets, items, .. } => offsets.is_sequential() || items.is_sequential(),
                Contents::Text { offsets, bytes, .. } => offsets.is_sequential() || bytes.is_sequential(),
                Contents::FixedLists { items, .. } => items.is_sequential(),
                Contents::ListViews { offsets, lengths, items, .. } => {
                    offsets.is_sequential() || lengths.is_sequential() || items.is_sequential()
                }
                Contents::TextViews { views, bytes } => {
                    views.is_sequential() || bytes.iter().any(Extent::is_sequential)
                }
                Contents::Keys { keys, .. } => keys.is_sequential(),
            }
    }

    pub fn read(&self, rows: Range<usize>) -> Result<ArrayRef> {
        if rows.start > rows.end || rows.end > self.len {
            return Err(Error::damaged("a list points outside its values"));
        } else if rows.is_empty() {
            return Ok(arrow_array::new_empty_array(&self.data_type));
        }
        let validity = self.validity.as_ref().map(|bits| read_bits(bits, rows.clone())).transpose()?;
        let array =
            ArrayData::builder(self.data_type.clone()).len(rows.len()).nulls(validity.map(NullBuffer::new));
        let array = match &self.contents {
            Contents::Bits(values) => array.add_buffer(read_bits(values, rows)?.sliced()),
            Contents::Numbers { values, size } => {
                array.add_buffer(read_bytes(values, rows.start * size..rows.end * size)?)
            }
            Contents::FixedLists { length, items } => {
                array.add_child_data(items.read(rows.start * length..rows.end * length)?.to_data())
            }
            Contents::Lists { offsets, size, items } => {
                let offsets = read_offsets(offsets, *size, rows.clone())?;
                let items = items.read(offsets[0] as usize..offsets[rows.len()] as usize)?;
                array.add_buffer(counted_from(offsets[0], &offsets, *size)).add_child_data(items.to_data())
            }
            Contents::ListViews { offsets, lengths, size, items } => {
                let (offsets, lengths) =
                    (read_integers(offsets, *size, rows.clone())?, read_integers(lengths, *size, rows)?);
                let start = offsets.iter().copied().fold(i64::MAX, i64::min);
                let end = offsets
                    .iter()
                    .zip(&lengths)
                    .map(|(offset, &length)| offset.saturating_add(length))
                    .fold(start, i64::max);
                let buffers = vec![counted_from(start, &offsets, *size), counted_from(0, &lengths, *size)];
                array.buffers(buffers).add_child_data(items.read(start as usize..end as usize)?.to_data())
            }
            Contents::TextViews { views, bytes } => array.buffers(read_text_views(views, bytes, rows)?),
            Contents::Keys { keys, size, dictionary, value_type } => array
                .add_buffer(read_bytes(keys, rows.start * size..rows.end * size)?)
                .add_child_data(dictionary.values(value_type)?.to_data()),
            Contents::Text { offsets, size, bytes } => {
                let offsets = read_offsets(offsets, *size, rows.clone())?;
                let text = offsets[0] as usize..offsets[rows.len()] as usize;
                array
                    .add_buffer(counted_from(offsets[0], &offsets, *size))
                    .add_buffer(read_bytes(bytes, text)?)
            }
        };
        array.build().map(make_array).map_err(Error::damaged)
    }
}
