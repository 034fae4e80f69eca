//! Arrow IPC files and streams. Writers put a whole table in one record batch, so batches are never loaded:
//! only the stretches of their buffers that the wanted rows need are read.

mod column;
mod dictionaries;
mod locate;
mod messages;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::Schema;

use self::column::Column;
use self::dictionaries::Dictionaries;
use self::messages::{Contents, Message};
use super::arrow::columns::Columns;
use super::arrow::features::Features;
use super::file::OpenFile;
use super::selection::Reading;
use super::sink::{Sink, Visited, parts, read_blocks, starts};
use super::source::{Layout, Source};
use crate::base::error::Result;
use crate::base::workers::{collect, each_item, pieces};

pub(super) use self::messages::MAGIC;

/// Scalar and compressed columns are read about this much at a time, each column by one thread.
const WINDOW_BYTES: usize = 16 << 20;

struct Batch {
    message: Message,
    /// The chosen columns, while the batch is being read.
    columns: Option<Vec<Column>>,
}

struct Ipc {
    file: OpenFile,
    schema: Schema,
    dictionaries: Arc<Dictionaries>,
    features: Features,
    batches: Vec<Batch>,
    starts: Vec<usize>,
    detour: usize,
    visited: Visited,
}

pub(super) fn open(file: OpenFile, reading: Reading) -> Result<Box<dyn Source>> {
    let Contents { schema, dictionary_ids, dictionaries, batches: messages } = messages::scan(&file)?;
    let dictionaries = Dictionaries::new(&file, dictionary_ids, dictionaries)?;
    let columns = Columns::choose(&schema, reading.selection)?;
    let indices = columns.indices.clone();
    let locate = |message: &Message| locate::columns(&file, message, &schema, &dictionaries, &indices);
    // Locating the columns also shows that their buffers can hold the rows that each batch claims.
    let located = collect(messages.len(), |index| {
        locate(&messages[index]).map(|columns| (columns[0].len, columns.iter().any(Column::is_sequential)))
    })?;
    let detour =
        located.iter().filter(|(_, is_packed)| *is_packed).map(|(rows, _)| rows / 2).max().unwrap_or(0);

    let mut first_rows = messages.iter().flat_map(|message| -> Box<dyn Iterator<Item = Result<ArrayRef>>> {
        match locate(message) {
            Ok(columns) => Box::new((0..columns[0].len).map(move |row| columns[0].read(row..row + 1))),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    });
    let features = Features::new(columns, || first_rows.next().transpose())?;
    drop(first_rows);
    let batches = messages.into_iter().map(|message| Batch { message, columns: None }).collect();
    Ok(Box::new(Ipc {
        file,
        schema,
        dictionaries,
        features,
        batches,
        starts: starts(located.iter().map(|(rows, _)| *rows)),
        detour,
        visited: Visited::default(),
    }))
}

fn write(columns: &[Column], features: &Features, rows: Range<usize>, sink: Sink) -> Result<()> {
    let copy = |window: Range<usize>| {
        let Layout { dtype, width, .. } = features.layout;
        let sink = sink.skip((window.start - rows.start) * width);
        if features.permuted.is_none()
            && !features.columns.needs_cast
            && let Some((values, start)) = columns[0].plain_rows(window.clone(), width)?
        {
            let read =
                |piece: Range<usize>, out: &mut [u8]| values.read(start + piece.start * dtype.size(), out);
            return sink
                .write(window.len() * width, |writer| writer.push_with(dtype, window.len() * width, read));
        }
        let arrays = collect(columns.len(), |index| columns[index].read(window.clone()))?;
        features.write(&arrays, sink).map_err(|error| error.after_rows(window.start))
    };
    match columns {
        [only] if !only.is_sequential() => {
            each_item(parts(rows.clone(), features.layout.row_bytes()), |_, part| copy(part))
        }
        _ => pieces(rows.clone(), WINDOW_BYTES / features.layout.row_bytes()).try_for_each(copy),
    }
}

impl Source for Ipc {
    fn layout(&self) -> &Layout {
        &self.features.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        Ok(self.starts[self.batches.len()].min(limit))
    }

    fn detour(&self) -> usize {
        self.detour
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        self.visited.move_to(&self.starts, &rows).for_each(|left| self.batches[left].columns = None);
        read_blocks(
            &mut self.batches,
            &self.starts,
            rows,
            self.features.layout.width,
            sink,
            |batch, rows, sink| {
                let locate = || {
                    locate::columns(
                        &self.file,
                        &batch.message,
                        &self.schema,
                        &self.dictionaries,
                        &self.features.columns.indices,
                    )
                };
                let columns = batch.columns.take().map_or_else(locate, Ok)?;
                let read = write(&columns, &self.features, rows.clone(), sink);
                batch.columns = (rows.end < columns[0].len).then_some(columns);
                read
            },
        )
    }
}
