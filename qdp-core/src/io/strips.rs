//! Some columns of some rows, as doubles and a little at a time, so that a row need not fit in memory.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytemuck::cast_slice_mut;

use super::array::ArrayRows;
use super::input::Input;
use super::sink::Sink;
use super::source::{Layout, Lookup, Source};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::{Cancel, each_item, pieces};
use crate::memory::array::Array;
use crate::memory::staging::HostStaging;

/// Values that a thread takes at a time. A run never has more.
pub(crate) const RUN: usize = 1 << 15;
/// What is taken into memory at a time where values cannot be read in place, unless a row must be whole.
const BLOCK_BYTES: usize = 32 << 20;

/// Values of one row. A complex value is two doubles.
pub(crate) struct Run<'a> {
    pub row: usize,
    pub column: usize,
    pub values: &'a mut [f64],
}

pub(crate) struct Strips {
    source: Box<dyn Source>,
    lookup: Option<Arc<dyn Lookup>>,
    /// A two-dimensional array, of which any block can be copied.
    matrix: Option<Array>,
    /// The rows that were read whole last.
    whole: Option<(Range<usize>, Array)>,
}

/// Rows of a source in new host memory.
fn copy(source: &mut dyn Source, rows: Range<usize>, cancel: &Cancel) -> Result<Array> {
    let Layout { dtype, width, .. } = *source.layout();
    let (nowhere, out_of_range) = (HostStaging::new(&mut []), AtomicBool::new(false));
    let sink = Sink::new(&nowhere, dtype, &out_of_range, cancel);
    let (array, read) =
        sink.capture(dtype, [rows.len(), width], rows.start, |sink| source.read(rows, sink))?;
    read.map(|()| array)
}

impl Strips {
    /// The input must not be forward-only.
    pub fn new(input: Input) -> Result<Self> {
        let matrix = if let Input::Array(array) = &input { Some(array.clone()) } else { None };
        let mut source = input.into_source();
        Ok(Self {
            lookup: source.lookup()?,
            matrix: matrix.filter(|array| array.axes().len() == 2),
            source,
            whole: None,
        })
    }

    pub fn source(&self) -> &dyn Source {
        &*self.source
    }

    /// The type of a run's values.
    pub fn dtype(&self) -> Dtype {
        if self.source.layout().dtype.is_complex() { Dtype::C128 } else { Dtype::F64 }
    }

    /// Calls `visit` in parallel for runs that start at multiples of [`RUN`] from the first column.
    pub fn each_run(
        &mut self,
        rows: Range<usize>,
        columns: Range<usize>,
        cancel: &Cancel,
        visit: &(dyn Fn(Run) -> Result<()> + Sync),
    ) -> Result<()> {
        let dtype = self.dtype();
        // The lookup's first value is at `origin`.
        let runs = |lookup: &dyn Lookup, rows: Range<usize>, columns: Range<usize>, origin: [usize; 2]| {
            let tasks = pieces(rows, RUN / columns.len().max(1))
                .flat_map(|rows| pieces(columns.clone(), RUN).map(move |columns| (rows.clone(), columns)));
            each_item(tasks, |_, (mut rows, columns)| {
                let mut values = vec![0.0; columns.len() * dtype.size() / 8];
                rows.try_for_each(|row| {
                    let wanted = columns.start - origin[1]..columns.end - origin[1];
                    Sink::new(
                        &HostStaging::new(cast_slice_mut(&mut values)),
                        dtype,
                        &AtomicBool::new(false),
                        cancel,
                    )
                    .write(wanted.len(), |writer| lookup.push(row - origin[0], wanted, writer))?;
                    visit(Run { row, column: columns.start, values: &mut values })
                })
            })
        };
        let size = self.source.layout().dtype.size();
        let step = if self.lookup.is_some() || self.matrix.is_some() {
            columns.len()
        } else {
            self.source.layout().width
        };
        for rows in pieces(rows.clone(), BLOCK_BYTES / (step * size).max(1)) {
            for columns in pieces(columns.clone(), BLOCK_BYTES / size) {
                if let Some(lookup) = &self.lookup {
                    runs(&**lookup, rows.clone(), columns, [0, 0])?;
                } else if let Some(matrix) = &self.matrix {
                    let block =
                        copy(&mut ArrayRows::new(matrix.columns(columns.clone())), rows.clone(), cancel)?;
                    runs(&block, rows.clone(), columns.clone(), [rows.start, columns.start])?;
                } else {
                    let kept = self.whole.take().filter(|(kept, _)| *kept == rows).map(|(_, block)| block);
                    let block = kept.map_or_else(|| copy(&mut *self.source, rows.clone(), cancel), Ok)?;
                    runs(
                        &self.whole.insert((rows.clone(), block)).1,
                        rows.clone(),
                        columns,
                        [rows.start, 0],
                    )?;
                }
            }
        }
        self.lookup.as_ref().map_or(Ok(()), |lookup| lookup.verify(&mut rows.into_iter()))
    }
}
