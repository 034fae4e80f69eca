//! Walks the page headers of a column chunk, and refuses sizes that its bytes could not hold.

use std::io::BufReader;
use std::ops::Range;

use ::parquet::basic::{Compression, Type};
use ::parquet::file::metadata::ColumnChunkMetaData;

use super::arrow_reader::HEADER_BYTES;
use super::thrift;
use crate::base::error::{Error, Result};
use crate::io::extent::Codec;
use crate::io::file::OpenFile;

/// No encoding of a number, with its levels, takes more.
const MAX_VALUE_BYTES: u64 = 64;
/// A page may claim this much without any evidence, since it stays within the memory that a call may take.
const TRUSTED_BYTES: u64 = 64 << 20;
/// Likewise, a chunk may have this many more levels than the footer says.
const TRUSTED_LEVELS: u64 = 16 << 20;
/// Room for the headers inside a page.
const SLACK_BYTES: u64 = 64 << 10;

pub(super) struct PageAt {
    /// The header and the body.
    pub stored: Range<u64>,
    /// Values, or for a data page levels: nulls and empty lists count too.
    pub count: usize,
    pub is_dictionary: bool,
}

fn max_ratio(compression: Compression) -> u64 {
    match compression {
        Compression::UNCOMPRESSED => 1,
        Compression::SNAPPY | Compression::LZ4 | Compression::LZ4_RAW => Codec::Lz4.max_ratio(),
        Compression::GZIP(_) => Codec::Deflate.max_ratio(),
        Compression::ZSTD(_) => Codec::Zstd.max_ratio(),
        _ => u64::MAX,
    }
}

/// Goes through a column chunk only as far as it is asked to, since a remote one must be fetched for that.
pub(super) struct Walker {
    file: OpenFile,
    chunk: ColumnChunkMetaData,
    /// The bytes that are yet to be walked.
    pub rest: Range<u64>,
    levels: u64,
}

impl Walker {
    pub fn new(file: &OpenFile, chunk: &ColumnChunkMetaData) -> Self {
        let (start, len) = chunk.byte_range();
        Self { file: file.clone(), chunk: chunk.clone(), rest: start..start + len, levels: 0 }
    }

    /// The levels in all of the chunk's pages.
    pub fn levels(mut self) -> Result<usize> {
        while self.next()?.is_some() {}
        Ok(self.levels as usize)
    }

    pub fn next(&mut self) -> Result<Option<PageAt>> {
        const INDEX_PAGE: u64 = 1;
        const DICTIONARY_PAGE: u64 = 2;
        let (chunk, end) = (&self.chunk, self.rest.end);
        let damaged = |what: &str| Error::damaged(format_args!("in column {}, {what}", chunk.column_path()));
        let (mut at, mut page) = (self.rest.start, None);
        while at < end && page.is_none() {
            let [mut kind, mut unpacked, mut packed, mut count] = [u64::MAX; 4];
            let mut input = BufReader::with_capacity(HEADER_BYTES, self.file.reader(at..end));
            let mut note = |path: &[i64], value: i64| match path {
                [1] => kind = value as u64,
                [2] => unpacked = value as u64,
                [3] => packed = value as u64,
                [5 | 7 | 8, 1] => count = value as u64,
                _ => {}
            };
            thrift::read_struct(&mut input, &mut Vec::new(), &mut note)
                .map_err(|_| damaged("a page header is malformed"))?;
            let body = input.get_ref().range.start - input.buffer().len() as u64;
            if packed > end - body {
                return Err(damaged("a page runs past the column's end"));
            }
            let stored = at..body + packed;
            at = stored.end;
            if kind == INDEX_PAGE {
                continue;
            }
            let is_dictionary = kind == DICTIONARY_PAGE;
            // A text may have any length. Brotli has no greatest ratio, so for text zstd's stands in.
            let (ratio, value_bytes) = match chunk.column_type() {
                Type::BYTE_ARRAY => (max_ratio(chunk.compression()).min(Codec::Zstd.max_ratio()), u64::MAX),
                _ => (max_ratio(chunk.compression()), MAX_VALUE_BYTES),
            };
            let most = packed
                .saturating_mul(ratio)
                .min(count.saturating_mul(value_bytes))
                .saturating_add(SLACK_BYTES);
            let bytes = if chunk.compression() == Compression::UNCOMPRESSED { packed } else { unpacked };
            let plausible = count <= i32::MAX as u64
                && (!is_dictionary || count <= bytes)
                && bytes <= most.max(TRUSTED_BYTES);
            if !plausible {
                return Err(damaged("a page claims an impossible size"));
            }
            page = Some(PageAt { stored, count: count as usize, is_dictionary });
        }
        let levels = self.levels
            + page.as_ref().filter(|page| !page.is_dictionary).map_or(0, |page| page.count as u64);
        if levels > chunk.num_values().max(0) as u64 + TRUSTED_LEVELS {
            return Err(damaged("the pages and the footer disagree on the number of values"));
        }
        (self.rest.start, self.levels) = (at, levels);
        Ok(page)
    }
}
