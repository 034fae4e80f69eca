//! Decodes a list column page by page. If every row has `width` values, running sums of the pages' counts
//! give each page's place in the output, so that pages can be decoded in any order. Each page's levels are
//! checked to bear that out; any error here sends the row group to the Arrow reader.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ::parquet::basic::{Encoding, Type};
use ::parquet::column::page::{Page, PageReader};
use ::parquet::file::metadata::ColumnChunkMetaData;
use ::parquet::file::serialized_reader::SerializedPageReader;
use arrow_schema::DataType;
use bytes::Bytes;

use super::headers::{PageAt, Walker};
use super::hybrid::{Run, runs};
use crate::base::convert::with_size;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::workers::each_item;
use crate::io::arrow::features::Features;
use crate::io::file::OpenFile;
use crate::io::sink::{BOUNCE_BYTES, Sink, Writer, overlaps, parts};

static WRITTEN: AtomicUsize = AtomicUsize::new(0);

/// The pages that this path has decoded in reads that it finished. Both paths give the same values, so nothing
/// else shows which one ran.
pub fn fast_parquet_pages() -> usize {
    WRITTEN.load(Relaxed)
}

fn require(usual: bool) -> Result<()> {
    if usual { Ok(()) } else { Err(Error::format("a page needs the Arrow reader")) }
}

/// The values of a data page whose levels have been checked.
#[derive(Clone)]
enum Values {
    Plain(Bytes),
    Indices { bits: usize, runs: Bytes },
}

pub(super) struct Pages {
    file: OpenFile,
    chunk: ColumnChunkMetaData,
    dtype: Dtype,
    width: usize,
    walker: Walker,
    dictionary: Bytes,
    /// The data pages that have been walked.
    pages: Vec<PageAt>,
    starts: Vec<usize>,
    /// The page that the next rows start in.
    ahead: Option<(usize, Values)>,
}

impl Pages {
    /// A decoder, if the column is of the kind that this path handles.
    pub fn new(
        file: &OpenFile,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        features: &Features,
    ) -> Option<Self> {
        let (dtype, width) = (features.layout.dtype, features.layout.width);
        let (DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)) =
            features.columns.fields[0].data_type()
        else {
            return None;
        };
        let stored_as_is = match chunk.column_type() {
            Type::FLOAT => item.data_type() == &DataType::Float32,
            Type::DOUBLE => item.data_type() == &DataType::Float64,
            Type::INT32 => item.data_type().is_integer() && dtype.size() <= 4,
            Type::INT64 => item.data_type().is_integer() && dtype.size() == 8,
            _ => false,
        };
        let usual = stored_as_is
            && cfg!(target_endian = "little")
            && features.permuted.is_none()
            && chunk.column_descr().max_rep_level() == 1
            && rows.checked_mul(width) == Some(chunk.num_values() as usize);
        usual.then(|| {
            let (file, chunk, dictionary) = (file.clone(), chunk.clone(), Bytes::new());
            let walker = Walker::new(&file, &chunk);
            Self {
                file,
                chunk,
                dtype,
                width,
                walker,
                dictionary,
                pages: Vec::new(),
                starts: vec![0],
                ahead: None,
            }
        })
    }

    /// Reads and decompresses a page, and verifies its checksum if it has one.
    fn load(&self, page: &PageAt) -> Result<Page> {
        let len = page.stored.end - page.stored.start;
        let bytes = Arc::new(Bytes::from(self.file.bytes(page.stored.start, len)?));
        let alone = ColumnChunkMetaData::builder(self.chunk.column_descr_ptr())
            .set_compression(self.chunk.compression())
            .set_total_compressed_size(len as i64);
        let loaded = alone
            .build()
            .and_then(|alone| SerializedPageReader::new(bytes, &alone, 0, None)?.get_next_page());
        loaded
            .ok()
            .flatten()
            .filter(|loaded| loaded.num_values() as usize == page.count)
            .ok_or_else(|| Error::damaged("a page"))
    }

    /// `count` plainly encoded values. Integers of under 32 bits are stored as 32.
    fn plain(&self, bytes: &Bytes, count: usize) -> Result<Bytes> {
        let size = self.dtype.size();
        require(bytes.len() / size.max(4) >= count)?;
        let words = bytes.as_chunks::<4>().0.iter().take(count);
        Ok(match size {
            1 => words.map(|word| word[0]).collect::<Vec<_>>().into(),
            2 => words.map(|word| [word[0], word[1]]).collect::<Vec<_>>().into_flattened().into(),
            _ => bytes.slice(..count * size),
        })
    }

    /// Fails unless rows start exactly at the multiples of the width, and nothing is null or empty.
    fn check_levels(&self, repetition: &[u8], definition: &[u8], levels: Range<usize>) -> Result<()> {
        let mut column = levels.start % self.width;
        runs(repetition, 1, 0..levels.len(), |run| match run {
            Run::Repeated { value: 0, count } => {
                let usual = column == 0 && (count == 1 || self.width == 1);
                column = count % self.width;
                require(usual)
            }
            Run::Repeated { value, count } => {
                let usual = value == 1 && column != 0 && column + count <= self.width;
                column = (column + count) % self.width;
                require(usual)
            }
            Run::Packed { values, mut range } => require(range.all(|index| {
                let usual = (values.get(index) == 0) == (column == 0);
                column = if column + 1 == self.width { 0 } else { column + 1 };
                usual
            })),
        })?;
        let defined = self.chunk.column_descr().max_def_level() as u32;
        runs(definition, defined.ilog2() as usize + 1, 0..levels.len(), |run| match run {
            Run::Repeated { value, .. } => require(value == defined),
            Run::Packed { values, mut range } => require(range.all(|index| values.get(index) == defined)),
        })
    }

    fn decode(&self, index: usize) -> Result<Values> {
        if let Some((_, values)) = self.ahead.as_ref().filter(|ahead| ahead.0 == index) {
            return Ok(values.clone());
        }
        let page = self.load(&self.pages[index])?;
        let mut rest = page.buffer().clone();
        let mut take = |stated: Option<u32>| -> Result<Bytes> {
            let mut split = |len: usize| require(len <= rest.len()).map(|()| rest.split_to(len));
            let len = stated.map_or_else(|| split(4).map(|len| bytemuck::pod_read_unaligned(&len)), Ok)?;
            split(len as usize)
        };
        let (repetition, definition) = match page {
            Page::DataPage {
                rep_level_encoding: Encoding::RLE, def_level_encoding: Encoding::RLE, ..
            } => (take(None)?, take(None)?),
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, num_nulls: 0, .. } => {
                (take(Some(rep_levels_byte_len))?, take(Some(def_levels_byte_len))?)
            }
            _ => return Err(require(false).unwrap_err()),
        };
        self.check_levels(&repetition, &definition, self.starts[index]..self.starts[index + 1])?;
        if page.encoding() == Encoding::PLAIN {
            return self.plain(&rest, self.pages[index].count).map(Values::Plain);
        }
        require(
            matches!(page.encoding(), Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)
                && !rest.is_empty(),
        )?;
        Ok(Values::Indices { bits: rest[0].into(), runs: rest.slice(1..) })
    }

    fn look_up<const SIZE: usize>(
        &self,
        indices: &[u8],
        bits: usize,
        wanted: Range<usize>,
        writer: &mut Writer,
    ) -> Result<()> {
        let dictionary = self.dictionary.as_chunks::<SIZE>().0;
        let capacity = (BOUNCE_BYTES / SIZE).min(wanted.len());
        let mut found = Vec::with_capacity(capacity);
        runs(indices, bits, wanted, |mut run| {
            loop {
                let room = capacity - found.len();
                let mut known = true;
                let mut value_at = |index: u32| {
                    dictionary.get(index as usize).copied().unwrap_or_else(|| {
                        known = false;
                        [0; SIZE]
                    })
                };
                let left = match &mut run {
                    Run::Repeated { value, count } => {
                        found.resize(found.len() + room.min(*count), value_at(*value));
                        *count -= room.min(*count);
                        *count
                    }
                    Run::Packed { values, range } => {
                        let end = range.end.min(range.start + room);
                        found.extend((range.start..end).map(|index| value_at(values.get(index))));
                        range.start = end;
                        range.len()
                    }
                };
                require(known)?;
                if left == 0 {
                    return Ok(());
                }
                writer.push(self.dtype, found.as_flattened())?;
                found.clear();
            }
        })?;
        writer.push(self.dtype, found.as_flattened())
    }

    fn write(&self, values: &Values, wanted: Range<usize>, sink: Sink) -> Result<()> {
        let size = self.dtype.size();
        match values {
            // Some writers make pages of 100 MB.
            Values::Plain(_) if wanted.len() * size > 16 * BOUNCE_BYTES => {
                each_item(parts(wanted.clone(), size), |_, part| {
                    self.write(values, part.clone(), sink.skip(part.start - wanted.start))
                })
            }
            Values::Plain(bytes) => sink.push(self.dtype, &bytes[wanted.start * size..wanted.end * size]),
            Values::Indices { bits, runs } => sink.write(
                wanted.len(),
                |writer| with_size!(size, SIZE => self.look_up::<SIZE>(runs, *bits, wanted, writer)),
            ),
        }
    }

    /// Finds the pages up to the one that has this level.
    fn walk_to(&mut self, level: usize) -> Result<()> {
        while self.starts[self.pages.len()] <= level
            && let Some(at) = self.walker.next()?
        {
            if at.is_dictionary {
                let page = self.load(&at)?;
                require(
                    self.pages.is_empty()
                        && matches!(page.encoding(), Encoding::PLAIN | Encoding::PLAIN_DICTIONARY),
                )?;
                self.dictionary = self.plain(page.buffer(), at.count)?;
            } else {
                self.starts.push(self.starts[self.pages.len()] + at.count);
                self.pages.push(at);
            }
        }
        Ok(())
    }

    pub fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        // The level after the last row is checked too: only it shows that the row is not longer.
        let (start, end) = (rows.start * self.width, rows.end * self.width);
        self.walk_to(end)?;
        let (walked, stated) = (self.starts[self.pages.len()], self.chunk.num_values() as usize);
        require(if end == stated { walked == end } else { walked > end })?;
        let mut ahead = None;
        let mut slot = Some(&mut ahead);
        let pages = overlaps(&self.starts, start..end + 1)
            .map(|(index, wanted)| (index, wanted, slot.take_if(|_| self.starts[index + 1] > end)));
        each_item(pages, |_, (index, wanted, slot)| {
            let (values, first) = (self.decode(index)?, self.starts[index]);
            let sink = sink.skip(first + wanted.start - start);
            self.write(&values, wanted.start..wanted.end.min(end - first), sink)?;
            slot.into_iter().for_each(|slot| *slot = Some((index, values.clone())));
            Ok(())
        })?;
        self.ahead = ahead;
        WRITTEN.fetch_add(overlaps(&self.starts, start..end).count(), Relaxed);
        Ok(())
    }
}
