//! Finds the schema, the dictionaries and the record batches of an IPC file or stream.

use std::ops::Range;

use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::{MessageHeader, root_as_footer, root_as_message};
use arrow_schema::Schema;

use crate::base::error::{Error, Result};
use crate::io::file::OpenFile;

/// What the file form starts and ends with.
pub(in crate::io) const MAGIC: &[u8] = b"ARROW1";
/// Enough for the metadata of a million columns.
const MAX_METADATA_BYTES: u32 = 256 << 20;

pub(super) struct Message {
    pub metadata: Range<u64>,
    pub body: Range<u64>,
    kind: MessageHeader,
}

impl Message {
    /// The message that starts at `at`, or `None` for the mark that ends a stream.
    fn at(file: &OpenFile, at: u64) -> Result<Option<Self>> {
        let word = |at: u64| file.array(at).map(u32::from_le_bytes);
        // Since Arrow 0.15 a marker comes before the length.
        let at = if word(at)? == u32::MAX { at + 4 } else { at };
        let metadata = match word(at)? {
            0 => return Ok(None),
            len @ ..=MAX_METADATA_BYTES => file.range(at + 4, len.into())?,
            _ => return Err(Error::damaged("it is not in the Arrow IPC format")),
        };
        let mut message = Self { body: metadata.end..metadata.end, metadata, kind: MessageHeader::NONE };
        let (kind, body_len) =
            message.parse(file, |parsed| Ok((parsed.header_type(), parsed.bodyLength())))?;
        (message.kind, message.body) = (kind, file.range(message.metadata.end, body_len as u64)?);
        Ok(Some(message))
    }

    pub fn parse<T>(&self, file: &OpenFile, take: impl FnOnce(arrow_ipc::Message) -> Result<T>) -> Result<T> {
        let bytes = file.bytes(self.metadata.start, self.metadata.end - self.metadata.start)?;
        take(root_as_message(&bytes).map_err(|_| Error::damaged("a message is malformed"))?)
    }
}

pub(super) struct Contents {
    pub schema: Schema,
    /// The dictionary of each field that has one, depth first.
    pub dictionary_ids: Vec<i64>,
    pub dictionaries: Vec<Message>,
    pub batches: Vec<Message>,
}

fn dictionary_ids<'a>(fields: impl IntoIterator<Item = arrow_ipc::Field<'a>>) -> Vec<i64> {
    let ids = |field: arrow_ipc::Field| match field.dictionary() {
        Some(dictionary) => vec![dictionary.id()],
        None => field.children().map(dictionary_ids).unwrap_or_default(),
    };
    fields.into_iter().flat_map(ids).collect()
}

/// The contents as far as the schema tells them.
fn schema_of(schema: Option<arrow_ipc::Schema>) -> Result<Contents> {
    let schema = schema.ok_or_else(|| Error::damaged("it has no schema"))?;
    if !schema.endianness().equals_to_target_endianness() {
        return Err(Error::format(
            "the file is in another byte order than this machine; write it again here",
        ));
    }
    Ok(Contents {
        schema: try_fb_to_schema(schema).map_err(Error::damaged)?,
        dictionary_ids: schema.fields().map(dictionary_ids).unwrap_or_default(),
        dictionaries: Vec::new(),
        batches: Vec::new(),
    })
}

fn scan_file(file: &OpenFile) -> Result<Contents> {
    let tail_at = file.len.saturating_sub(10);
    let tail: [u8; 10] = file.array(tail_at)?;
    let len = u32::from_le_bytes([tail[0], tail[1], tail[2], tail[3]]);
    let start =
        tail_at.checked_sub(len.into()).filter(|_| tail.ends_with(MAGIC) && len <= MAX_METADATA_BYTES);
    let bytes = file.bytes(start.ok_or_else(|| Error::damaged("its footer is missing"))?, len.into())?;
    let footer = root_as_footer(&bytes).map_err(|_| Error::damaged("its footer is malformed"))?;
    let blocks = footer.recordBatches().ok_or_else(|| Error::damaged("its footer lists no batches"))?;
    let batch = |block: &arrow_ipc::Block| {
        Message::at(file, block.offset() as u64)?.ok_or_else(|| Error::damaged("a batch is missing"))
    };
    Ok(Contents {
        dictionaries: footer.dictionaries().into_iter().flatten().map(batch).collect::<Result<_>>()?,
        batches: blocks.iter().map(batch).collect::<Result<_>>()?,
        ..schema_of(footer.schema())?
    })
}

fn scan_stream(file: &OpenFile) -> Result<Contents> {
    let first = Message::at(file, 0)?.ok_or_else(|| Error::damaged("it has no schema"))?;
    let mut contents = first.parse(file, |parsed| schema_of(parsed.header_as_schema()))?;
    let mut at = first.body.end;
    // The format lets a stream end without its mark.
    while at < file.len
        && let Some(message) = Message::at(file, at)?
    {
        at = message.body.end;
        match message.kind {
            MessageHeader::DictionaryBatch => contents.dictionaries.push(message),
            _ => contents.batches.push(message),
        }
    }
    Ok(contents)
}

pub(super) fn scan(file: &OpenFile) -> Result<Contents> {
    match &file.array::<6>(0)?[..] {
        MAGIC => scan_file(file),
        [b'F', b'E', b'A', b'1', ..] => {
            Err(Error::format("this is Feather version 1; write it again as version 2"))
        }
        _ => scan_stream(file),
    }
}
