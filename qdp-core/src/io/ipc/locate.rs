//! Finds the buffers of the chosen columns in a record batch.

use std::ops::Range;
use std::sync::Arc;

use arrow_ipc::{CompressionType, FieldNode, RecordBatch};
use arrow_schema::{DataType, Field, Schema};

use super::column::{Column, Contents};
use super::dictionaries::{Dictionaries, Dictionary};
use super::messages::Message;
use crate::base::error::{Error, Result};
use crate::io::extent::{Codec, Extent};
use crate::io::file::OpenFile;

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
    dictionaries: Box<dyn Iterator<Item = Dictionary> + 'a>,
}

fn mismatch() -> Error {
    Error::damaged("a batch does not match the schema")
}

impl<'a> Walker<'a> {
    fn new(file: &'a OpenFile, message: &Message, batch: RecordBatch<'a>) -> Result<Self> {
        let codec = match batch.compression().map(|compression| compression.codec()) {
            None => Codec::None,
            Some(CompressionType::LZ4_FRAME) => Codec::Lz4,
            Some(CompressionType::ZSTD) => Codec::Zstd,
            Some(_) => return Err(Error::damaged("its compression is unknown")),
        };
        Ok(Self {
            file,
            body: message.body.clone(),
            codec,
            nodes: Box::new(batch.nodes().into_iter().flatten()),
            buffers: Box::new(batch.buffers().into_iter().flatten()),
            variadic_counts: Box::new(batch.variadicBufferCounts().into_iter().flatten()),
            dictionaries: Box::new(std::iter::empty()),
        })
    }

    fn skip(&mut self, data_type: &DataType) -> Result<()> {
        if let DataType::Dictionary(..) = data_type {
            self.dictionaries.next();
        }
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
            (DataType::ListView(item) | DataType::LargeListView(item), _) => {
                let size = if matches!(data_type, DataType::ListView(_)) { 4 } else { 8 };
                let [offsets, lengths] = [self.buffer(len, size)?, self.buffer(len, size)?];
                Contents::ListViews {
                    offsets,
                    lengths,
                    size,
                    items: Box::new(self.column(name, item.data_type())?),
                }
            }
            (DataType::Utf8View, _) => {
                let (views, count) =
                    (self.buffer(len, 16)?, self.variadic_counts.next().ok_or_else(mismatch)?);
                Contents::TextViews {
                    views,
                    bytes: (0..count).map(|_| self.buffer(1, 0)).collect::<Result<_>>()?,
                }
            }
            (DataType::Dictionary(key, value), _) => {
                let size = key.primitive_width().ok_or_else(mismatch)?;
                let dictionary = self.dictionaries.next().ok_or_else(mismatch)?;
                Contents::Keys {
                    keys: self.buffer(len, size)?,
                    size,
                    dictionary,
                    value_type: (**value).clone(),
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
pub(super) fn columns(
    file: &OpenFile,
    message: &Message,
    schema: &Schema,
    dictionaries: &Arc<Dictionaries>,
    indices: &[usize],
) -> Result<Vec<Column>> {
    message.parse(file, |parsed| {
        let batch = parsed.header_as_record_batch().ok_or_else(mismatch)?;
        let start = || -> Result<_> {
            Ok(Walker {
                dictionaries: Box::new(dictionaries.of_batch(message)),
                ..Walker::new(file, message, batch)?
            })
        };
        let (mut walker, mut next) = (start()?, 0);
        // The walk only goes forward, so the columns are taken in the file's order.
        let mut order: Vec<_> = indices.iter().copied().zip(0..).collect();
        order.sort_unstable();
        let column = |(index, place): (usize, usize)| {
            if index < next {
                (walker, next) = (start()?, 0);
            }
            schema.fields()[next..index].iter().try_for_each(|field| walker.skip(field.data_type()))?;
            next = index + 1;
            let column = walker.column(schema.field(index).name(), schema.field(index).data_type())?;
            if column.len as i64 == batch.length() { Ok((place, column)) } else { Err(mismatch()) }
        };
        let mut found = order.into_iter().map(column).collect::<Result<Vec<_>>>()?;
        found.sort_unstable_by_key(|(place, _)| *place);
        Ok(found.into_iter().map(|(_, column)| column).collect())
    })
}

/// The one column of a dictionary's message.
pub(super) fn dictionary(file: &OpenFile, message: &Message, value_type: &DataType) -> Result<Column> {
    message.parse(file, |parsed| {
        let batch =
            parsed.header_as_dictionary_batch().and_then(|batch| batch.data()).ok_or_else(mismatch)?;
        Walker::new(file, message, batch)?.column("dictionary", value_type)
    })
}
