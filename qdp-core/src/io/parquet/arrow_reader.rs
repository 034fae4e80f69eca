//! Decoding through the Arrow reader, with a wide table's columns shared among threads.

use std::io::BufReader;
use std::ops::Range;

use ::parquet::arrow::ProjectionMask;
use ::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use ::parquet::errors::ParquetError;
use ::parquet::file::reader::{ChunkReader, Length};
use arrow_array::{ArrayRef, RecordBatch};
use bytes::Bytes;

use super::Table;
use super::headers::Walker;
use crate::base::error::{Error, Result};
use crate::base::sync::Mutex;
use crate::base::workers::{available_threads, each_item};
use crate::io::arrow::batches::Batches;
use crate::io::file::{FileReader, OpenFile};

/// A page header is rarely longer.
pub(super) const HEADER_BYTES: usize = 256;
/// A row group's columns are shared among at most this many readers, of at least this many values each.
const READERS: usize = 64;
const READER_VALUES: usize = 1 << 16;

impl Length for OpenFile {
    fn len(&self) -> u64 {
        self.len
    }
}

/// The reader for a plain `File` shares one position among threads.
impl ChunkReader for OpenFile {
    type T = BufReader<FileReader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(HEADER_BYTES, self.reader(start..self.len)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.bytes(start, length as u64)
            .map(Bytes::from)
            .map_err(|error| ParquetError::General(error.message))
    }
}

/// Column chunks of which a decoder gets no page before its header has been checked.
struct Guarded {
    file: OpenFile,
    /// By their start, each with the bytes of its chunk and the furthest end of any chunk so far.
    walkers: Vec<(Range<u64>, u64, Mutex<Walker>)>,
}

impl Guarded {
    fn check(&self, position: u64) -> Result<(), ParquetError> {
        let begun = &self.walkers[..self.walkers.partition_point(|(chunk, ..)| chunk.start <= position)];
        let near = begun.iter().rev().take_while(|(_, reach, _)| position < *reach);
        for (.., walker) in near.filter(|(chunk, ..)| chunk.contains(&position)) {
            let mut walker = walker.lock();
            while walker.rest.start <= position {
                walker.next().map_err(|error| ParquetError::External(Box::new(error)))?;
            }
        }
        Ok(())
    }
}

impl Length for Guarded {
    fn len(&self) -> u64 {
        self.file.len
    }
}

impl ChunkReader for Guarded {
    type T = BufReader<FileReader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.check(start).and_then(|()| self.file.get_read(start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.check(start).and_then(|()| self.file.get_bytes(start, length))
    }
}

fn reader(
    table: &Table,
    group: usize,
    leaves: &[usize],
    first: usize,
    batch_rows: usize,
) -> Result<ParquetRecordBatchReader> {
    let mut walkers: Vec<_> = leaves.iter().map(|&leaf| table.walker(group, leaf)).collect();
    walkers.sort_by_key(|walker| walker.rest.start);
    let entry = |reach: &mut u64, walker: Walker| {
        *reach = walker.rest.end.max(*reach);
        Some((walker.rest.clone(), *reach, Mutex::new(walker)))
    };
    let walkers = walkers.into_iter().scan(0, entry).collect();
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
        Guarded { file: table.file.clone(), walkers },
        table.metadata.clone(),
    )
    .with_row_groups(vec![group])
    .with_projection(ProjectionMask::leaves(table.metadata.parquet_schema(), leaves.iter().copied()))
    .with_batch_size(batch_rows);
    if first == 0 { builder } else { builder.with_offset(first) }.build().map_err(Error::damaged)
}

/// The rows of the first chosen column, one at a time.
pub(super) fn single_rows(table: &Table, groups: Range<usize>) -> impl Iterator<Item = Result<ArrayRef>> {
    groups.flat_map(move |group| -> Box<dyn Iterator<Item = _>> {
        match reader(table, group, &table.leaves[..1], 0, 1) {
            Ok(reader) => Box::new(reader.map(|batch| Ok(batch.map_err(Error::damaged)?.column(0).clone()))),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    })
}

/// The chosen columns of a row group, from row `first` on.
pub(super) fn batches(table: &Table, group: usize, first: usize, batch_rows: usize) -> Result<Batches> {
    // Readers give their columns in the file's order, and each once.
    let mut sorted = table.leaves.clone();
    sorted.sort_unstable();
    sorted.dedup();
    let places: Vec<usize> =
        table.leaves.iter().map(|leaf| sorted.partition_point(|other| other < leaf)).collect();
    let share = sorted
        .len()
        .div_ceil(READERS.min(2 * available_threads()))
        .max(READER_VALUES.div_ceil(table.rows(group)));
    let readers = sorted.chunks(share).map(|leaves| reader(table, group, leaves, first, batch_rows));
    let mut readers = readers.collect::<Result<Vec<_>>>()?;

    Ok(Batches::new(first, move || {
        let mut decoded: Vec<Option<RecordBatch>> = vec![None; readers.len()];
        each_item(readers.iter_mut().zip(&mut decoded), |_, (reader, batch)| {
            reader.next().transpose().map(|next| *batch = next).map_err(Error::damaged)
        })?;
        let rows = |batch: &Option<RecordBatch>| batch.as_ref().map(RecordBatch::num_rows);
        if decoded.iter().any(|batch| rows(batch) != rows(&decoded[0])) {
            return Err(Error::damaged("its columns differ in length"));
        }
        let columns: Vec<&ArrayRef> = decoded.iter().flatten().flat_map(RecordBatch::columns).collect();
        Ok((!columns.is_empty()).then(|| places.iter().map(|&place| columns[place].clone()).collect()))
    }))
}
