//! Fuzzes the Arrow IPC parser.

#![no_main]

use std::io::Cursor;

use arrow_array::RecordBatch;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::ArrowError;

fn theirs(file: &[u8]) -> Result<Vec<RecordBatch>, ArrowError> {
    // The Arrow reader allocates whatever a block of the footer or a compressed buffer claims, which we never
    // look at or never reach. So the file form is only compared where its blocks are in range, and nothing that
    // has the signature of LZ4 or zstd is.
    let is_compressed = file.windows(4).any(|word| matches!(word, b"\x04\x22\x4d\x18" | b"\x28\xb5\x2f\xfd"));
    if is_compressed || !has_sound_blocks(file).unwrap_or(true) {
        return Err(ArrowError::IpcError("it is not compared".into()));
    }
    match file.starts_with(b"ARROW1") {
        true => FileReader::try_new(Cursor::new(file), None)?.collect(),
        false => StreamReader::try_new(file, None)?.collect(),
    }
}

/// Whether each block of the footer has the lengths of the message that it points to.
fn has_sound_blocks(file: &[u8]) -> Option<bool> {
    let (rest, tail) = file.strip_suffix(b"ARROW1")?.split_last_chunk()?;
    let footer =
        arrow_ipc::root_as_footer(rest.get(rest.len().checked_sub(u32::from_le_bytes(*tail) as usize)?..)?)
            .ok()?;
    let is_sound = |block: &arrow_ipc::Block| {
        let (length, metadata) =
            file.get(block.offset() as usize..)?.strip_prefix(&[0xff; 4])?.split_first_chunk()?;
        let length = u32::from_le_bytes(*length) as usize;
        let message = arrow_ipc::root_as_message(metadata.get(..length)?).ok()?;
        Some((block.metaDataLength() as usize, block.bodyLength()) == (length + 8, message.bodyLength()))
    };
    Some(
        [footer.dictionaries(), footer.recordBatches()]
            .into_iter()
            .flatten()
            .flatten()
            .all(|block| is_sound(block) == Some(true)),
    )
}

libfuzzer_sys::fuzz_target!(init: qdp_fuzz::stop_only_at_our_panics(), |file: &[u8]| qdp_fuzz::compare(file, "arrow", theirs));
