//! Moves rows from an input through a back end, a chunk at a time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::backend::{Backend, Job, Task};
use crate::base::error::Result;
use crate::base::trace;
use crate::base::workers::pieces;
use crate::io::array::ArrayRows;
use crate::io::input::Input;
use crate::io::sink::Sink;
use crate::io::source::Source;
use crate::memory::array::{Array, Device, Place};
use crate::memory::staging::chunk_rows;
use crate::memory::state::State;

pub(crate) fn run(
    backend: &dyn Backend,
    task: &Task,
    input: &mut Input,
    out: Option<Array>,
) -> Result<State> {
    let place = if let Input::Array(array) = input { array.place() } else { Place::HOST };
    let mut job = backend.start(task, place, out)?;
    let chunks = if backend.device() == Device::Cpu { 1 } else { 2 };
    let fed = match input {
        Input::Array(array) => match job.encode_in_place(array)? {
            true => Ok(()),
            false => feed(&mut *job, task, chunks, &mut ArrayRows::new(array.clone())),
        },
        Input::Source(source) => feed(&mut *job, task, chunks, &mut **source),
    };
    match fed {
        // A bad value in the rows before this one would be the first bad row.
        Err(error) if error.row.is_some() => job.finish().and(Err(error)),
        fed => fed.and_then(|()| job.finish()),
    }
}

/// Stages each chunk and has it encoded. A GPU encodes one chunk while the next is read and uploaded.
fn feed(job: &mut dyn Job, task: &Task, chunks: usize, source: &mut dyn Source) -> Result<()> {
    let (width, given) = (task.plan.width, source.layout().dtype);
    let [mut dtype, full] = job.staged_dtypes(given);
    let row_bytes = width * given.size().max(full.size());
    let step = chunk_rows(row_bytes).min(task.chunk_rows(dtype, chunks));
    for (index, rows) in pieces(task.rows.clone(), step).enumerate() {
        if index > 0 {
            (task.interrupt)()?;
            job.poll()?;
        }
        let read = loop {
            let _stage = trace::stage("read");
            let out_of_range = AtomicBool::new(false);
            let staging = job.stage(rows.len() * width * dtype.size())?;
            let read = task.workers.run(source.effort(rows.len() * row_bytes), task.interrupt, |cancel| {
                source.read(rows.clone(), Sink::new(&*staging, dtype, &out_of_range, cancel))
            });
            if dtype == full
                || !out_of_range.load(Relaxed)
                || read.as_ref().is_err_and(|error| error.row.is_none())
            {
                break read;
            }
            dtype = full;
        };
        let good = read.as_ref().map_or_else(|error| error.row.unwrap_or(rows.start), |()| rows.end);
        if good > rows.start {
            job.encode_staged(rows.start..good, dtype)?;
        }
        read?;
    }
    Ok(())
}
