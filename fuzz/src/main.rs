//! Reads any bytes as Parquet. Our own code must never panic, and the values of a list column must be the
//! Arrow reader's, wherever both give some. Run it with `make fuzz`.

#![no_main]

use std::path::PathBuf;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use qdp_core::{Data, Dataset, Order, Result, Selection, Values, contain};

/// Run-length encoding lets a small file hold a great deal, which only slows the search.
const MAX_BYTES: usize = 1 << 20;

fn path() -> PathBuf {
    std::env::temp_dir().join(format!("qdp-fuzz-{}.parquet", std::process::id()))
}

/// The bytes of all rows, read in two stretches.
fn ours() -> Result<Option<Vec<u8>>> {
    let dataset =
        Dataset::open(Data::Files { path: path(), opener: None }, &Selection::default(), true, &|| Ok(()))?;
    let rows = dataset.rows();
    if rows.saturating_mul(dataset.row_bytes()) > MAX_BYTES {
        return Ok(None);
    }
    let blocks = [0..rows / 3, rows / 3..rows].into_iter().filter(|block| !block.is_empty()).collect();
    let (values, _) = dataset.read(Order { rows: (0..rows).collect(), blocks: Some(blocks) }, &|| Ok(()))?;
    Ok(if let Values::Numbers { bytes, .. } = values { Some(bytes) } else { None })
}

/// The bytes of a column of lists of plain numbers. It must be regular, since we took it.
fn flattened(column: &ArrayRef) -> Option<Vec<u8>> {
    let lists = column.as_list_opt::<i32>()?;
    let (items, size) = (lists.values().to_data(), lists.value_type().primitive_width()?);
    assert_eq!(lists.null_count() + items.null_count(), 0, "a null went unnoticed");
    assert!(
        lists.offsets().lengths().all(|length| length * lists.len() == items.len()),
        "ragged rows went unnoticed"
    );
    (!items.data_type().is_decimal()).then(|| items.buffers()[0][..items.len() * size].to_vec())
}

fn theirs(file: &[u8]) -> Option<Vec<ArrayRef>> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::copy_from_slice(file)).ok()?;
    let column =
        |batch: arrow_array::RecordBatch| (batch.num_columns() == 1).then(|| batch.column(0).clone());
    builder.build().ok()?.map(|batch| batch.ok().and_then(column)).collect()
}

libfuzzer_sys::fuzz_target!(
    init: {
        // A panic in a library is caught and becomes an error, but libFuzzer would stop at it.
        let abort = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if panic.location().is_some_and(|at| at.file().starts_with("qdp-core") || at.file().starts_with("fuzz")) {
                abort(panic);
            }
        }));
    },
    |file: &[u8]| {
        std::fs::write(path(), file).expect("a temporary file");
        if let Ok(Some(ours)) = contain(ours)
            && let Ok(Some(batches)) = contain(|| Ok(theirs(file)))
            && let Some(theirs) = batches.iter().map(flattened).collect::<Option<Vec<_>>>()
        {
            assert!(ours == theirs.concat(), "the values differ from the Arrow reader's");
        }
    }
);
