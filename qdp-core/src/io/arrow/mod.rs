//! Arrow tables in memory, and what the Parquet and IPC readers share with them.

pub(super) mod batches;
pub(super) mod columns;
pub(super) mod features;
pub(super) mod leaf;
mod lists;
mod scalars;

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array as _, ArrayReader, ArrayRef};
use arrow_schema::{ArrowError, DataType, Schema};

use self::batches::Batches;
use self::columns::Columns;
use self::features::Features;
use super::selection::{Reading, Selection};
use super::sink::Sink;
use super::source::{Layout, Source};
use crate::base::error::{Error, Result};
use crate::base::workers::Cancel;

/// A stream of record batches as struct arrays, or of the chunks of one column.
pub struct ArrowData {
    pub field: arrow_schema::FieldRef,
    pub chunks: Box<dyn Iterator<Item = Result<ArrayRef>> + Send>,
}

impl ArrowData {
    pub fn from_reader(reader: impl ArrayReader + Send + 'static) -> Self {
        // A producer's first lines tell what is wrong. Advice on its own options follows them.
        let failed = |error: ArrowError| {
            let text = error.to_string();
            let cause = text.rsplit("Producer error: ").next().unwrap_or_default();
            let lines: Vec<_> = cause.lines().take(3).collect();
            Error::invalid(format_args!("the table could not be read: {}", lines.join("; ")))
        };
        Self {
            field: reader.field().clone(),
            chunks: Box::new(reader.map(move |chunk| chunk.map_err(failed))),
        }
    }
}

pub(super) fn open(data: ArrowData, reading: Reading) -> Result<Box<dyn Source>> {
    let ArrowData { field, mut chunks } = data;
    let (schema, table) = match field.data_type() {
        DataType::Struct(fields) => {
            (Schema::new_with_metadata(fields.clone(), field.metadata().clone()), true)
        }
        _ => (Schema::new([field.clone()]), false),
    };
    // A lone column has been chosen already, whatever its name.
    let takes_any = reading.selection.takes_any || !table;
    let columns = Columns::choose(&schema, &Selection { takes_any, ..reading.selection.clone() })?;
    let (indices, flat) = (columns.indices.clone(), !table && !columns.is_list);
    let mut batches = Batches::new(0, move || {
        let Some(chunk) = chunks.next().transpose()? else { return Ok(None) };
        Ok(Some(match chunk.as_struct_opt().filter(|_| table) {
            Some(rows) if rows.null_count() > 0 => {
                let (_, columns) = rows.flatten();
                indices.iter().map(|&index| columns[index].clone()).collect()
            }
            Some(rows) => indices.iter().map(|&index| rows.column(index).clone()).collect(),
            None => vec![chunk; indices.len()],
        }))
    });
    let mut seen = 0;
    let features = Features::new(columns, || {
        seen += 1;
        batches.first_column(seen - 1)
    })?;
    let mut table =
        Table { layout: features.layout.clone(), features, batches, one_sample: flat && !reading.batch };
    table.layout.is_flat = flat;
    if table.one_sample {
        table.layout.width = table.batches.rows(usize::MAX)?;
    }
    Ok(Box::new(table))
}

struct Table {
    features: Features,
    batches: Batches,
    /// A bare column of numbers is read as a single row.
    one_sample: bool,
    layout: Layout,
}

impl Source for Table {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        self.batches.rows(if self.one_sample { limit.min(1) } else { limit })
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        if !self.one_sample {
            return self.batches.read(rows, &self.features, sink);
        }
        let read = self.batches.read(0..self.layout.width, &self.features, sink);
        read.map_err(|error| Error { row: error.row.map(|_| 0), ..error })
    }

    fn count(&mut self, cancel: &Cancel) -> Result<usize> {
        self.batches.skip_to(usize::MAX, cancel)
    }

    fn is_forward_only(&self) -> bool {
        true
    }
}
