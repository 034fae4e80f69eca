//! Reads any bytes as a table. Our own code must never panic, and the values of a column must be the Arrow
//! reader's, wherever both give some. Run it with `make fuzz`.

use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, DataType};
use qdp_core::{Data, Dataset, FileSet, Order, Result, Selection, Values, Workers, catch_panic};

/// Run-length encoding lets a small file hold a great deal, which only slows the search.
const MAX_BYTES: usize = 1 << 20;
/// The column that the seeds keep their text labels in.
const LABELS: &str = "y";

/// A panic in a library is caught and becomes an error, but libFuzzer would stop at it.
pub fn stop_only_at_our_panics() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic
            .location()
            .is_some_and(|at| at.file().starts_with("qdp-core") || at.file().starts_with("fuzz"))
        {
            abort(panic);
        }
    }));
}

/// The features and the labels of all rows, read in two stretches.
fn ours(files: &FileSet, label: Option<&str>) -> Result<Option<(Values, Option<Values>)>> {
    static WORKERS: LazyLock<Arc<Workers>> = LazyLock::new(|| Arc::new(Workers::new(Some(1))));
    let selection = Selection { label: label.map(Into::into), ..Selection::default() };
    let dataset =
        Arc::new(Dataset::open(Data::Files(files.clone()), &selection, true, WORKERS.clone(), &|| Ok(()))?);
    let rows = dataset.rows();
    if rows.saturating_mul(dataset.row_bytes()) > MAX_BYTES {
        return Ok(None);
    }
    let blocks = [0..rows / 3, rows / 3..rows].into_iter().filter(|block| !block.is_empty()).collect();
    dataset.read(Order { rows: (0..rows).collect(), blocks: Some(blocks) }, &|| Ok(())).map(Some)
}

/// The bytes of a column of lists of plain numbers. It must be regular, since we took it.
fn flattened(column: &ArrayRef) -> Option<Vec<u8>> {
    let lists = column.as_list_opt::<i32>()?;
    let (ends, size) = (lists.offsets(), lists.value_type().primitive_width()?);
    let items = lists.values().slice(ends[0] as usize, (ends[lists.len()] - ends[0]) as usize).to_data();
    assert_eq!(lists.null_count() + items.null_count(), 0, "a null went unnoticed");
    assert!(ends.lengths().all(|length| length * lists.len() == items.len()), "ragged rows went unnoticed");
    (!items.data_type().is_decimal()).then(|| items.buffers()[0][..items.len() * size].to_vec())
}

fn texts(batch: &RecordBatch) -> Option<Vec<Arc<str>>> {
    let column = catch_panic(|| {
        Ok(arrow_cast::cast(batch.column_by_name(LABELS).expect("we read it"), &DataType::LargeUtf8))
    })
    .ok()?
    .ok()?;
    Some(column.as_string::<i64>().iter().map(|text| text.expect("a null went unnoticed").into()).collect())
}

/// `theirs` is only asked about a file that we read, so that it need not bound its memory.
pub fn compare(file: &[u8], extension: &str, theirs: fn(&[u8]) -> Result<Vec<RecordBatch>, ArrowError>) {
    let path = std::env::temp_dir().join(format!("qdp-fuzz-{}.{extension}", std::process::id()));
    std::fs::write(&path, file).expect("a temporary file");
    let files = FileSet { path, ..FileSet::default() };
    let read = catch_panic(|| ours(&files, Some(LABELS))).or_else(|_| catch_panic(|| ours(&files, None)));
    let Ok(Some((Values::Numbers { bytes, .. }, labels))) = read else { return };
    let Ok(Ok(batches)) = catch_panic(|| Ok(theirs(file))) else { return };
    let features = |batch: &RecordBatch| {
        (batch.num_columns() == 1 + usize::from(labels.is_some()))
            .then(|| flattened(batch.columns().last()?))?
    };
    if let Some(theirs) = batches.iter().map(features).collect::<Option<Vec<_>>>() {
        assert!(bytes == theirs.concat(), "the values differ from the Arrow reader's");
    }
    if let Some(Values::Text(labels)) = labels
        && let Some(theirs) = batches.iter().map(texts).collect::<Option<Vec<_>>>()
    {
        assert!(labels == theirs.concat(), "the labels differ from the Arrow reader's");
    }
}
