//! Fuzzes the Parquet page decoder.

#![no_main]

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

fn theirs(file: &[u8]) -> Result<Vec<RecordBatch>, ArrowError> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::copy_from_slice(file))?;
    let metadata = builder.metadata();
    // This reader gives no rows at all where the footer counts none.
    if metadata.file_metadata().num_rows() <= 0 {
        return Err(ArrowError::ParquetError("the footer counts no rows".into()));
    }
    builder.build()?.collect()
}

libfuzzer_sys::fuzz_target!(init: qdp_fuzz::stop_only_at_our_panics(), |file: &[u8]| qdp_fuzz::compare(file, "parquet", theirs));
