//! Parquet files. A plain list column is decoded page by page on all threads. Everything else, and every
//! row group in which that path meets something unusual, goes through the Arrow reader.

mod arrow_reader;
mod footer;
mod headers;
mod hybrid;
mod pages;
mod thrift;

use std::ops::Range;

use ::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use ::parquet::file::metadata::ColumnChunkMetaData;

use self::headers::Walker;
use self::pages::Pages;
use super::arrow::batches::Batches;
use super::arrow::columns::Columns;
use super::arrow::features::Features;
use super::file::OpenFile;
use super::selection::Reading;
use super::sink::{Sink, Visited, read_blocks, starts};
use super::source::{Layout, Source};
use crate::base::error::{Error, ErrorKind, Result, catch_panic};

pub use self::pages::fast_parquet_pages;

/// The Arrow reader decodes about this much at a time.
const BATCH_BYTES: usize = 8 << 20;
/// Each batch costs something for each column, so a wide table's have so many rows, within so many bytes.
const WIDE_ROWS: usize = 256;
const WIDE_BYTES: usize = 48 << 20;
/// An encoded image may be far larger than its row.
const IMAGE_ROWS: usize = 32;

fn batch_rows(features: &Features) -> usize {
    let (bytes, is_wide) = (features.layout.row_bytes(), !features.columns.is_list);
    let least = if is_wide { WIDE_ROWS.min(WIDE_BYTES / bytes) } else { 0 };
    if features.decoder.is_some() { IMAGE_ROWS } else { (BATCH_BYTES / bytes).max(least).max(1) }
}

/// The chosen columns of a file.
struct Table {
    file: OpenFile,
    metadata: ArrowReaderMetadata,
    /// The Parquet column of each chosen one, in the order of the features.
    leaves: Vec<usize>,
}

impl Table {
    fn rows(&self, group: usize) -> usize {
        self.metadata.metadata().row_group(group).num_rows() as usize
    }

    fn chunk(&self, group: usize, leaf: usize) -> &ColumnChunkMetaData {
        self.metadata.metadata().row_group(group).column(leaf)
    }

    /// Fails unless the file could hold the rows that the footer claims, since room is made for them on trust.
    fn check(&self) -> Result<()> {
        for (index, group) in self.metadata.metadata().row_groups().iter().enumerate() {
            for &leaf in &self.leaves {
                let chunk = self.chunk(index, leaf);
                let (start, len) = chunk.byte_range();
                self.file.range(start, len)?;
                if group.num_rows() <= 0 {
                    return Err(Error::damaged("it has more rows than it says"));
                }
                // The count of values is not needed to read them, so the pages have the last word.
                if group.num_rows() > chunk.num_values()
                    && self.rows(index) > self.walker(index, leaf).levels()?
                {
                    return Err(Error::damaged(format_args!(
                        "column {} has fewer values than rows",
                        chunk.column_path()
                    )));
                }
            }
        }
        Ok(())
    }

    fn walker(&self, group: usize, leaf: usize) -> Walker {
        Walker::new(&self.file, self.chunk(group, leaf))
    }
}

enum Decoder {
    Unopened,
    Pages(Box<Pages>),
    Arrow(Option<Batches>),
}

struct Group {
    index: usize,
    decoder: Decoder,
}

impl Group {
    fn read(&mut self, table: &Table, features: &Features, rows: Range<usize>, sink: Sink) -> Result<()> {
        if let Decoder::Unopened = self.decoder {
            let pages = Pages::new(
                &table.file,
                table.chunk(self.index, table.leaves[0]),
                table.rows(self.index),
                features,
            );
            self.decoder = pages.map(Box::new).map_or(Decoder::Arrow(None), Decoder::Pages);
        }
        if let Decoder::Pages(pages) = &mut self.decoder {
            match catch_panic(|| pages.read(rows.clone(), sink)) {
                Err(Error { kind: ErrorKind::FileFormat | ErrorKind::Internal, .. }) => {
                    table.file.remote().and_then(|object| object.take_failure()).map_or(Ok(()), Err)?;
                    self.decoder = Decoder::Arrow(None)
                }
                done => return done,
            }
        }
        let Decoder::Arrow(slot) = &mut self.decoder else {
            unreachable!("the other decoders have returned")
        };
        let batches = match slot.take().filter(|batches| batches.is_at(rows.start)) {
            Some(batches) => batches,
            None => arrow_reader::batches(table, self.index, rows.start, batch_rows(features))?,
        };
        let (batches, end) = (slot.insert(batches), rows.end);
        batches.read(rows, features, sink)?;
        if end == table.rows(self.index) && batches.rows(end + 1)? > end {
            return Err(Error::damaged("it has more rows than it says"));
        }
        Ok(())
    }
}

struct Parquet {
    table: Table,
    features: Features,
    groups: Vec<Group>,
    starts: Vec<usize>,
    visited: Visited,
}

pub(super) fn open(file: OpenFile, reading: Reading) -> Result<Box<dyn Source>> {
    let metadata = footer::read(&file).map_err(Error::damaged)?;
    let columns = Columns::choose(metadata.schema(), reading.selection)?;
    let descriptor = metadata.parquet_schema();
    let mut leaf_of_root = vec![0; metadata.schema().fields().len()];
    // Of a struct, only an image's bytes are ever read.
    let is_bytes = |leaf: &usize| descriptor.column(*leaf).name() == "bytes";
    for leaf in (0..descriptor.num_columns()).chain((0..descriptor.num_columns()).filter(is_bytes)) {
        leaf_of_root[descriptor.get_column_root_idx(leaf)] = leaf;
    }
    let leaves = columns.indices.iter().map(|&root| leaf_of_root[root]).collect();
    let group_count = metadata.metadata().num_row_groups();
    let table = Table { file, metadata, leaves };
    table.check()?;
    if let Some(object) = table.file.remote() {
        object.expect(
            (0..group_count)
                .map(|group| table.leaves.iter().map(|&leaf| table.walker(group, leaf).rest).collect()),
        );
    }

    let mut first_rows = arrow_reader::single_rows(&table, 0..group_count);
    let features = Features::new(columns, || first_rows.next().transpose())?;
    drop(first_rows);
    let groups = (0..group_count).map(|index| Group { index, decoder: Decoder::Unopened }).collect();
    let starts = starts((0..group_count).map(|group| table.rows(group)));
    Ok(Box::new(Parquet { table, features, groups, starts, visited: Visited::default() }))
}

impl Source for Parquet {
    fn layout(&self) -> &Layout {
        &self.features.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        Ok(self.starts[self.groups.len()].min(limit))
    }

    fn detour(&self) -> usize {
        let Self { table, features, .. } = self;
        let is_paged = |group: &usize| {
            Pages::new(&table.file, table.chunk(*group, table.leaves[0]), table.rows(*group), features)
                .is_some()
        };
        let longest = (0..self.groups.len()).max_by_key(|&group| table.rows(group));
        longest.filter(|group| !is_paged(group)).map_or(0, |group| table.rows(group) / 2)
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        self.visited
            .move_to(&self.starts, &rows)
            .for_each(|left| self.groups[left].decoder = Decoder::Unopened);
        read_blocks(
            &mut self.groups,
            &self.starts,
            rows,
            self.features.layout.width,
            sink,
            |group, rows, sink| {
                let finished = rows.end == self.table.rows(group.index);
                let read = group.read(&self.table, &self.features, rows, sink);
                if finished {
                    group.decoder = Decoder::Unopened;
                }
                read
            },
        )
        .map_err(|error| self.table.file.explain(error))
    }
}
