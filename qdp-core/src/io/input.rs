//! Opening data, and reading it into memory.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytemuck::cast_slice_mut;

use super::array::ArrayRows;
use super::data::Data;
use super::picked::Picked;
use super::selection::Reading;
use super::sink::{Sink, starts};
use super::source::{Description, Layout, Source};
use super::{arrow, files};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::workers::{Cancel, Interrupt, Workers, pieces};
use crate::memory::array::{Array, Device, element_count, row_major};
use crate::memory::host::{HostMemory, zeroed};
use crate::memory::pool::Pool;
use crate::memory::staging::HostStaging;
use crate::memory::state::array_in;

/// More rows than this get a mapping of their own. The allocator would hold on to a loader's last window.
const ALLOCATED_BYTES: usize = 32 << 20;
/// A forward-only source holds all that one read asks for, so it is asked for about this much at a time.
const STEP_BYTES: usize = 8 << 20;

/// Opened data. An array stays one, so that a back end can read it in place.
pub(crate) enum Input {
    Array(Array),
    Source(Box<dyn Source>),
}

/// The same, for a caller who needs the width before the call that reads the rows.
pub struct Opened(pub(crate) Input);

impl Opened {
    pub fn width(&self) -> usize {
        self.0.width()
    }
}

impl Input {
    pub(super) fn array(array: Array, reading: Reading) -> Result<Self> {
        reading.selection.refuse_columns()?;
        array.into_samples(reading.batch).map(Self::Array)
    }

    /// Rows of a host array. Consecutive ones stay an array, which a back end may read in place.
    fn picked(array: Array, rows: Vec<usize>) -> Result<Self> {
        let array = array.into_samples(true)?;
        if array.place().device != Device::Cpu || rows.iter().any(|&row| row >= array.rows()) {
            return Err(Error::invalid("the rows to pick must be those of a host array"));
        }
        Ok(match rows.first() {
            Some(&first) if rows.iter().copied().eq(first..first + rows.len()) => {
                Self::Array(array.slice(first..first + rows.len()))
            }
            _ => {
                let layout = Layout::plain(array.dtype(), array.width());
                Self::Source(Box::new(Picked { lookup: Arc::new(array), layout, rows }))
            }
        })
    }

    pub fn open(data: Data, reading: Reading, cancel: &Cancel) -> Result<Self> {
        match data {
            Data::Array(array) => Self::array(array, reading),
            Data::Arrow(data) => arrow::open(data, reading).map(Self::Source),
            Data::Picked { array, rows } => Self::picked(array, rows),
            Data::Files(set) => files::open(set, reading, cancel).map(Self::Source),
            Data::Opened(opened) => Ok(opened.0),
            Data::Lent(lent) => lent.open(reading).map(Self::Source),
        }
    }

    pub fn describe(self) -> Description {
        let source = self.into_source();
        source.layout().describe(source.files())
    }

    pub fn into_source(self) -> Box<dyn Source> {
        match self {
            Self::Array(array) => Box::new(ArrayRows::new(array)),
            Self::Source(source) => source,
        }
    }

    pub fn device(&self) -> Device {
        if let Self::Array(array) = self { array.place().device } else { Device::Cpu }
    }

    pub fn dtype(&self) -> Dtype {
        match self {
            Self::Array(array) => array.dtype(),
            Self::Source(source) => source.layout().dtype,
        }
    }

    pub fn width(&self) -> usize {
        match self {
            Self::Array(array) => array.width(),
            Self::Source(source) => source.layout().width,
        }
    }

    pub fn rows(&mut self, limit: usize) -> Result<usize> {
        match self {
            Self::Array(array) => Ok(array.rows().min(limit)),
            Self::Source(source) => source.rows(limit),
        }
    }

    pub fn refuse_empty(&mut self) -> Result<()> {
        if self.rows(1)? == 0 { Err(self.locate(Error::no_rows())) } else { Ok(()) }
    }

    pub fn is_forward_only(&self) -> bool {
        matches!(self, Self::Source(source) if source.is_forward_only())
    }

    /// Whether it must be read on the caller's thread: a device's array is in order with the caller's stream.
    pub fn is_bound(&self) -> bool {
        self.device() != Device::Cpu || matches!(self, Self::Source(source) if source.is_bound())
    }

    pub fn locate(&self, error: Error) -> Error {
        if let Self::Source(source) = self { source.locate(error) } else { error }
    }
}

/// Some stretches of a source's rows, joined in new host memory of a dtype that holds their values.
pub(crate) fn load(
    source: &mut dyn Source,
    stretches: &[Range<usize>],
    dtype: Dtype,
    workers: &Workers,
    interrupt: Interrupt,
) -> Result<Array> {
    let shape = [stretches.iter().map(Range::len).sum(), source.layout().width];
    let bytes = element_count(shape)? * dtype.size();
    if bytes <= ALLOCATED_BYTES {
        let mut memory = zeroed(bytes)?;
        read_into(cast_slice_mut(&mut memory), source, stretches, dtype, workers, interrupt)?;
        return Ok(Array::over(memory, dtype, row_major(&shape, dtype)));
    }
    let mut array = array_in(Pool::new(HostMemory, Some(0)).take(bytes)?.0, Device::Cpu, &shape, dtype);
    // SAFETY: the array is new.
    let memory = unsafe { array.bytes_mut() }.expect("a new host array");
    read_into(memory, source, stretches, dtype, workers, interrupt).map(|_| array)
}

/// Returns whether `dtype` could hold every value.
pub(crate) fn read_into(
    memory: &mut [u8],
    source: &mut dyn Source,
    stretches: &[Range<usize>],
    dtype: Dtype,
    workers: &Workers,
    interrupt: Interrupt,
) -> Result<bool> {
    let (starts, width) = (starts(stretches.iter().map(Range::len)), source.layout().width);
    let (effort, out_of_range) = (source.effort(memory.len()), AtomicBool::new(false));
    let staging = HostStaging::new(memory);
    let step =
        if source.is_forward_only() { STEP_BYTES / source.layout().row_bytes().max(1) } else { usize::MAX };
    let read = workers.run(effort, interrupt, |cancel| {
        let sink = Sink::new(&staging, dtype, &out_of_range, cancel);
        stretches.iter().zip(starts).try_for_each(|(rows, start)| {
            pieces(rows.clone(), step).try_for_each(|piece| {
                source.read(piece.clone(), sink.skip((start + piece.start - rows.start) * width))
            })
        })
    });
    read.map_err(|error| if error.row.is_some() { source.locate(error) } else { error })?;
    Ok(!out_of_range.into_inner())
}
