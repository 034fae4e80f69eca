//! Locates a column's buffers in a record batch, and reads a window of its rows as an Arrow array.

use std::ops::Range;

use arrow_array::{Array as _, ArrayRef, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_ipc::{CompressionType, FieldNode};
use arrow_schema::{DataType, Field, Schema};
use bytemuck::{cast_slice_mut, pod_read_unaligned};

use super::messages::Message;
use crate::memory::zeroed;
use crate::source::extent::{Codec, Extent};
use crate::source::file::OpenFile;
use crate::{Error, Result};

pub(super) struct Column {
    data_type: DataType,
    pub len: usize,
    validity: Option<Extent>,
    contents: Contents,
}

enum Contents {
    Bits(Extent),
    Numbers { values: Extent, size: usize },
    Lists { offsets: Extent, size: usize, items: Box<Column> },
    Text { offsets: Extent, size: usize, bytes: Extent },
    FixedLists { length: usize, items: Box<Column> },
}

fn children(data_type: &DataType) -> Vec<&Field> {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => vec![item],
        Struct(fields) => fields.iter().map(AsRef::as_ref).collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field.as_ref()).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    }
}

/// Goes through a batch's flattened lists of arrays and buffers, which follow the schema depth first.
struct Walker<'a> {
    file: &'a OpenFile,
    body: Range<u64>,
    codec: Codec,
    nodes: Box<dyn Iterator<Item = &'a FieldNode> + 'a>,
    buffers: Box<dyn Iterator<Item = &'a arrow_ipc::Buffer> + 'a>,
    variadic_counts: Box<dyn Iterator<Item = i64> + 'a>,
}

fn mismatch() -> Error {
    Error::damaged("a batch does not match the schema")
}

impl Walker<'_> {
    fn skip(&mut self, data_type: &DataType) -> Result<()> {
        let layout = arrow_data::layout(data_type);
        let extra =
            if layout.variadic { self.variadic_counts.next().ok_or_else(mismatch)? as usize } else { 0 };
        let count = (layout.buffers.len() + usize::from(layout.can_contain_null_mask)).saturating_add(extra);
        if self.nodes.next().is_none() || self.buffers.by_ref().take(count).count() != count {
            return Err(mismatch());
        }
        children(data_type).into_iter().try_for_each(|child| self.skip(child.data_type()))
    }

    /// The next buffer, which must hold `count` items of `size` bytes.
    fn buffer(&mut self, count: usize, size: usize) -> Result<Extent> {
        let buffer = self.buffers.next().ok_or_else(mismatch)?;
        let stored = self
            .file
            .range(self.body.start.saturating_add(buffer.offset() as u64), buffer.length() as u64)?;
        let len = stored.end - stored.start;
        let extent = match self.codec {
            _ if stored.end > self.body.end => return Err(mismatch()),
            // A compressed buffer starts with its length once unpacked, or with -1 if it was left as it is.
            Codec::Lz4 | Codec::Zstd if len >= 8 && count > 0 => {
                match i64::from_le_bytes(self.file.array(stored.start)?) {
                    -1 => Extent::plain(self.file, stored.start + 8, len - 8)?,
                    unpacked => Extent::packed(
                        self.file,
                        stored.start + 8..stored.end,
                        self.codec,
                        unpacked as u64,
                        None,
                    )?,
                }
            }
            _ => Extent::plain(self.file, stored.start, len)?,
        };
        extent.require(count, size).map(|()| extent)
    }

    fn column(&mut self, name: &str, data_type: &DataType) -> Result<Column> {
        let node = self.nodes.next().ok_or_else(mismatch)?;
        let len = usize::try_from(node.length()).map_err(|_| mismatch())?;
        let has_nulls = node.null_count() != 0;
        let validity =
            Some(self.buffer(if has_nulls { len.div_ceil(8) } else { 0 }, 1)?).filter(|_| has_nulls);
        let contents = match (data_type, data_type.primitive_width()) {
            (DataType::Boolean, _) => Contents::Bits(self.buffer(len.div_ceil(8), 1)?),
            (_, Some(size)) => Contents::Numbers { values: self.buffer(len, size)?, size },
            (DataType::List(item) | DataType::LargeList(item), _) => {
                let size = if matches!(data_type, DataType::List(_)) { 4 } else { 8 };
                let offsets = self.buffer(len + len.min(1), size)?;
                Contents::Lists { offsets, size, items: Box::new(self.column(name, item.data_type())?) }
            }
            (DataType::Utf8 | DataType::LargeUtf8, _) => {
                let size = if *data_type == DataType::Utf8 { 4 } else { 8 };
                Contents::Text {
                    offsets: self.buffer(len + len.min(1), size)?,
                    size,
                    bytes: self.buffer(1, 0)?,
                }
            }
            (DataType::FixedSizeList(item, length), _) => {
                let (length, items) = (*length as usize, Box::new(self.column(name, item.data_type())?));
                len.checked_mul(length).filter(|&needed| needed <= items.len).ok_or_else(mismatch)?;
                Contents::FixedLists { length, items }
            }
            _ => {
                let message = format_args!(
                    "column {name:?} is stored as {data_type}; cast it to plain numbers, lists or strings"
                );
                return Err(Error::unsupported(message));
            }
        };
        Ok(Column { data_type: data_type.clone(), len, validity, contents })
    }
}

/// The columns at these places in the schema.
pub(super) fn locate(
    file: &OpenFile,
    message: &Message,
    schema: &Schema,
    indices: &[usize],
) -> Result<Vec<Column>> {
    message.parse(file, |parsed| {
        let batch = parsed.header_as_record_batch().ok_or_else(mismatch)?;
        let codec = match batch.compression().map(|compression| compression.codec()) {
            None => Codec::None,
            Some(CompressionType::LZ4_FRAME) => Codec::Lz4,
            Some(CompressionType::ZSTD) => Codec::Zstd,
            Some(_) => return Err(Error::damaged("its compression is unknown")),
        };
        let start = || Walker {
            file,
            body: message.body.clone(),
            codec,
            nodes: Box::new(batch.nodes().into_iter().flatten()),
            buffers: Box::new(batch.buffers().into_iter().flatten()),
            variadic_counts: Box::new(batch.variadicBufferCounts().into_iter().flatten()),
        };
        let (mut walker, mut next) = (start(), 0);
        let column = |&index: &usize| {
            if index < next {
                (walker, next) = (start(), 0);
            }
            schema.fields()[next..index].iter().try_for_each(|field| walker.skip(field.data_type()))?;
            next = index + 1;
            let column = walker.column(schema.field(index).name(), schema.field(index).data_type())?;
            if column.len as i64 == batch.length() { Ok(column) } else { Err(mismatch()) }
        };
        indices.iter().map(column).collect()
    })
}

fn read_bytes(extent: &Extent, bytes: Range<usize>) -> Result<Buffer> {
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

/// Where each of these lists starts, and then where the last ends.
fn read_offsets(extent: &Extent, size: usize, lists: Range<usize>) -> Result<Vec<i64>> {
    let stored = read_bytes(extent, lists.start * size..(lists.end + 1) * size)?;
    let widen = |bytes: &[u8]| match size {
        4 => pod_read_unaligned::<i32>(bytes).into(),
        _ => pod_read_unaligned::<i64>(bytes),
    };
    Ok(stored.chunks_exact(size).map(widen).collect())
}

/// The same offsets, counted from the first, in `size` bytes each.
fn from_zero(offsets: &[i64], size: usize) -> Buffer {
    let shifted = offsets.iter().map(|offset| offset.wrapping_sub(offsets[0]));
    if size == 4 { shifted.map(|offset| offset as i32).collect() } else { shifted.collect() }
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
                array.add_buffer(from_zero(&offsets, *size)).add_child_data(items.to_data())
            }
            Contents::Text { offsets, size, bytes } => {
                let offsets = read_offsets(offsets, *size, rows.clone())?;
                let text = offsets[0] as usize..offsets[rows.len()] as usize;
                bytes.require(text.end, 1)?;
                array.add_buffer(from_zero(&offsets, *size)).add_buffer(read_bytes(bytes, text)?)
            }
        };
        array.build().map(make_array).map_err(Error::damaged)
    }
}
