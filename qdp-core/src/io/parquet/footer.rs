//! Reads a file's footer, and mends what some writers get wrong in it and other readers overlook.

use std::sync::Arc;

use ::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use ::parquet::errors::Result;
use ::parquet::file::FOOTER_SIZE;
use ::parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader,
    ParquetStatisticsPolicy, RowGroupMetaData,
};

use super::thrift;
use crate::io::file::OpenFile;

/// A dictionary comes after the file's signature and before the data. Any other offset stands for "none".
fn has_false_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let data = chunk.data_page_offset();
    chunk.dictionary_page_offset().is_some_and(|offset| offset <= 0 || (offset > data && data > 0))
}

fn mended(group: &RowGroupMetaData) -> Result<RowGroupMetaData> {
    let chunks = group.columns().iter().cloned().map(|chunk| match has_false_dictionary(&chunk) {
        true => chunk.into_builder().set_dictionary_page_offset(None).build(),
        false => Ok(chunk),
    });
    group.clone().into_builder().set_column_metadata(chunks.collect::<Result<_>>()?).build()
}

/// The footer without the optional fields at the end of each column's metadata, which are never used here. Some
/// writers put fields of their own there, under ids that the format has since given to others.
fn trimmed(file: &OpenFile) -> Option<ParquetMetaData> {
    const TO_COLUMN_METADATA: [i64; 3] = [4, 1, 3];
    const DICTIONARY_PAGE_OFFSET: i64 = 11;
    let end = file.len.checked_sub(FOOTER_SIZE as u64)?;
    let tail = FooterTail::try_from(&file.bytes(end, FOOTER_SIZE as u64).ok()?[..]).ok()?;
    let len = tail.metadata_length() as u64;
    let (footer, mut kept) = (file.bytes(end.checked_sub(len)?, len).ok()?, Vec::new());
    thrift::copy_trimmed(&mut &footer[..], &TO_COLUMN_METADATA, DICTIONARY_PAGE_OFFSET, &mut kept).ok()?;
    ParquetMetaDataReader::decode_metadata(&kept).ok()
}

/// The metadata, in which the file has the rows of its groups and no group is empty.
pub(super) fn read(file: &OpenFile) -> Result<ArrowReaderMetadata> {
    let options = ArrowReaderOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let stored = ArrowReaderMetadata::load(file, options.clone()).or_else(|error| {
        ArrowReaderMetadata::try_new(Arc::new(trimmed(file).ok_or(error)?), options.clone())
    })?;
    let (whole, groups) = (stored.metadata().file_metadata(), stored.metadata().row_groups());
    let rows = groups.iter().map(RowGroupMetaData::num_rows).fold(0, i64::saturating_add);
    let is_empty = |group: &RowGroupMetaData| {
        group.num_rows() == 0 && group.columns().iter().all(|chunk| chunk.num_values() == 0)
    };
    let is_usual =
        |group: &RowGroupMetaData| !is_empty(group) && !group.columns().iter().any(has_false_dictionary);
    if rows == whole.num_rows() && groups.iter().all(is_usual) {
        return Ok(stored);
    }
    let (values, schema) = (whole.key_value_metadata().cloned(), whole.schema_descr_ptr());
    let whole = FileMetaData::new(whole.version(), rows, None, values, schema, None);
    let groups = groups.iter().filter(|group| !is_empty(group)).map(mended).collect::<Result<_>>()?;
    ArrowReaderMetadata::try_new(Arc::new(ParquetMetaData::new(whole, groups)), options)
}
