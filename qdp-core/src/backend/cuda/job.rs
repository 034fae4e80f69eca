//! One batch on the GPU: which stream it runs on, how its input gets there, and what the caller waits for.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use qdp_kernels::params::Batch;

use super::lane::Lane;
use super::launch::{self, Launcher};
use super::upload::Upload;
use super::{Cuda, parameters};
use crate::backend::{Backend, Job, Task};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::trace;
use crate::base::workers::pieces;
use crate::driver::context::Scope;
use crate::driver::stream::{Event, Pending, Stream};
use crate::memory::array::{Array, Device, Place};
use crate::memory::device::{DeviceMemory, gather, is_pinned};
use crate::memory::pool::Block;
use crate::memory::staging::{Staging, chunk_rows};
use crate::memory::state::State;
use crate::program::family::Family;

/// Up to this much input goes up on the kernels' own stream, which saves two driver calls.
const SMALL_UPLOAD_BYTES: usize = 1 << 20;
/// Up to this much pinned input is staged like any other, in a call that will wait anyway.
const SMALL_PINNED_BYTES: usize = 64 << 10;
/// The input is checked by a kernel of its own if the result is this large, and this many times larger.
/// The caller then waits for that kernel alone.
const SEPARATE_CHECK: (usize, usize) = (16 << 20, 64);

/// What `finish` must wait for, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wait {
    Nothing,
    Signal,
    Check,
    Everything,
}

/// Device memory for one chunk of input.
struct Chunk {
    block: Block<DeviceMemory>,
    /// Passes when the kernels have read it.
    read: Option<Event>,
}

pub(super) struct CudaJob<'a> {
    cuda: &'a Cuda,
    task: &'a Task<'a>,
    /// Leaves when the job has finished.
    lane: Option<Lane>,
    /// Where the kernels run: the stream of the caller's device memory if there is any, else the lane's.
    stream: Stream,
    upload_stream: Stream,
    /// The stream of a caller's `out`.
    out_stream: Option<Stream>,
    out: Array,
    /// The double buffer. The last chunk is the one being filled.
    chunks: Vec<Chunk>,
    wait: Wait,
    _scope: Scope,
}

impl<'a> CudaJob<'a> {
    pub fn start(cuda: &'a Cuda, task: &'a Task, input: Place, out: Option<Array>) -> Result<Self> {
        let scope = cuda.context.enter()?;
        let callers = [Some(input), out.as_ref().map(|out| out.place())]
            .map(|place| place.filter(|place| place.device != Device::Cpu));
        let [input_stream, out_stream] =
            callers.map(|place| place.map(|place| place.stream.unwrap_or(Stream::LEGACY)));
        let can_be_captured =
            task.allocator.is_some() && task.never_waits && callers.iter().all(Option::is_some);
        input_stream.or(out_stream).filter(|_| !can_be_captured).map_or(Ok(()), Stream::refuse_capture)?;
        let (out, fence) = match out {
            Some(out) => (out, None),
            None => task.allocate(&cuda.pool, cuda.device())?,
        };
        let idle = cuda.idle_lanes.lock().pop();
        let lane = idle.map_or_else(|| Lane::new(cuda.context), Ok)?;
        let stream = input_stream.or(out_stream).unwrap_or(lane.compute.stream);
        fence.map_or(Ok(()), |fence| stream.wait_for(&fence))?;
        stream.follow(out_stream.unwrap_or(stream), &lane.event)?;
        // Without the owner's stream, only waiting keeps the owner's next work behind ours.
        let unordered = callers.iter().flatten().any(|place| place.stream.is_none());
        let wait = if unordered { Wait::Everything } else { Wait::Nothing };
        let (lane, chunks) = (Some(lane), Vec::new());
        Ok(Self {
            cuda,
            task,
            lane,
            stream,
            upload_stream: stream,
            out_stream,
            out,
            chunks,
            wait,
            _scope: scope,
        })
    }

    fn lane(&self) -> &Lane {
        self.lane.as_ref().expect("the job has not finished")
    }

    /// Launches the kernels for `rows`, whose first value is at `input`.
    ///
    /// # Safety
    /// The input must hold these rows, and be released only in stream order or after a wait.
    unsafe fn encode(
        &mut self,
        rows: Range<usize>,
        input: usize,
        dtype: Dtype,
        strides: [isize; 2],
    ) -> Result<()> {
        let _stage = trace::stage("launch");
        let plan = self.task.plan;
        assert!(self.task.rows.start <= rows.start && rows.end <= self.task.rows.end);
        let mut batch = Batch {
            output: self.out.address() + (rows.start - self.task.rows.start) * plan.result_bytes(),
            report: if self.task.validate { self.lane().report() } else { 0 },
            ..parameters::batch(plan, input, dtype, strides, rows.clone())
        };
        let (wait, direct) = (Cell::new(Wait::Everything), self.chunks.is_empty());
        let on_checked = || {
            if direct {
                self.lane().event.record(self.stream).map(|()| wait.set(Wait::Check))
            } else {
                Ok(())
            }
        };
        let signal = || match direct && self.task.validate {
            true => {
                wait.set(Wait::Signal);
                self.lane().arm_signal()
            }
            false => 0,
        };
        let separate = direct
            && matches!(plan.family, Family::Product(_) | Family::OneHot { .. } | Family::Layers(_))
            && rows.len() * plan.state_bytes() >= SEPARATE_CHECK.0
            && plan.state_bytes() >= SEPARATE_CHECK.1 * plan.width * dtype.size();
        if self.task.validate && separate {
            // SAFETY: the caller vouches for the input.
            unsafe { launch::check(self.cuda.context, self.stream, plan, &batch)? };
            on_checked()?;
            batch.report = 0;
        }
        // SAFETY: as above; and the result has room for these rows.
        let launcher = unsafe { Launcher::new(self.cuda, self.stream, self.task, &batch) };
        launcher.with_on_checked(&on_checked).with_signal(&signal).encode(dtype)?;
        if self.task.validate {
            self.wait = self.wait.max(wait.get());
        }
        Ok(())
    }

    /// Room for the next chunk, in the buffer that the kernels are done with first. `writer` will fill it.
    fn next_chunk(&mut self, bytes: usize, writer: Stream) -> Result<Upload<'a>> {
        self.upload_stream = writer;
        // A chunk that was staged and never encoded is simply filled again.
        let abandoned = self.chunks.last().is_some_and(|chunk| chunk.read.is_none());
        let reusable = if abandoned {
            self.chunks.pop()
        } else {
            (self.chunks.len() == 2).then(|| self.chunks.remove(0))
        };
        let block = match reusable.filter(|chunk| chunk.block.len() >= bytes) {
            Some(Chunk { block, read }) => {
                read.map_or(Ok(()), |read| writer.wait_for(&read)).map(|()| block)?
            }
            None => self.cuda.take_for(writer, bytes)?,
        };
        let start = block.address();
        self.chunks.push(Chunk { block, read: None });
        // SAFETY: the block is this long, and the pool's quarantine keeps it until the stream is done with it.
        Ok(unsafe { Upload::new(&self.cuda.slots, writer, start..start + bytes) })
    }

    fn encode_device_array(&mut self, input: &Array) -> Result<()> {
        let (rows, dtype) = (self.task.rows.clone(), input.dtype());
        if !input.address().is_multiple_of(dtype.real().size()) {
            return Err(Error::invalid("the GPU data is not aligned to its dtype; copy it first"));
        }
        if let [(_, row_stride), (_, column_stride)] = input.axes()[..] {
            // SAFETY: the array has these rows, and its owner releases it in stream order or after `finish` waits.
            return unsafe {
                self.encode(rows.clone(), input.slice(rows).address(), dtype, [row_stride, column_stride])
            };
        }
        let row_bytes = input.width() * dtype.size();
        pieces(rows, chunk_rows(row_bytes)).try_for_each(|rows| {
            let chunk = self.next_chunk(rows.len() * row_bytes, self.stream)?;
            let slice = input.slice(rows.clone());
            // SAFETY: the chunk has room for these rows, and the input is released as above.
            unsafe {
                gather(self.cuda.context, self.stream, slice.address(), dtype, slice.axes(), chunk.start())?
            };
            self.encode_staged(rows, dtype)
        })
    }

    fn encode_pinned_array(&mut self, input: &Array) -> Result<()> {
        self.wait = Wait::Everything;
        let row_bytes = input.width() * input.dtype().size();
        pieces(self.task.rows.clone(), self.task.chunk_rows(input.dtype(), 2)).try_for_each(|rows| {
            let is_all = rows == self.task.rows && rows.len() * row_bytes <= SMALL_UPLOAD_BYTES;
            let writer = if is_all { self.stream } else { self.lane().upload.stream };
            let chunk = self.next_chunk(rows.len() * row_bytes, writer)?;
            // SAFETY: the job waits for its streams before the caller has the array back.
            unsafe { chunk.send(input.slice(rows.clone()).address(), rows.len() * row_bytes)? };
            self.encode_staged(rows, input.dtype())
        })
    }

    /// Whether a framework owns the result and every other array, and goes on with the same stream.
    fn is_in_callers_order(&self) -> bool {
        self.task.allocator.is_some() && self.wait == Wait::Nothing && self.out_stream == Some(self.stream)
    }

    fn result(&self) -> Result<()> {
        self.lane().fault().map_or(Ok(()), |(row, fault)| Err(self.task.plan.reject(row, fault)))
    }
}

impl Job for CudaJob<'_> {
    fn encode_in_place(&mut self, input: &Array) -> Result<bool> {
        let least = if self.task.validate { SMALL_PINNED_BYTES } else { SMALL_UPLOAD_BYTES };
        if input.place().device != Device::Cpu {
            self.encode_device_array(input).map(|()| true)
        } else if input.bytes().is_some_and(|bytes| bytes.len() > least && is_pinned(bytes)) {
            self.encode_pinned_array(input).map(|()| true)
        } else {
            Ok(false)
        }
    }

    fn staged_dtypes(&self, dtype: Dtype) -> [Dtype; 2] {
        [self.task.plan.narrowed(dtype).unwrap_or(dtype), dtype]
    }

    fn stage(&mut self, bytes: usize) -> Result<Box<dyn Staging + '_>> {
        let writer = if bytes <= SMALL_UPLOAD_BYTES && self.chunks.is_empty() {
            self.stream
        } else {
            self.lane().upload.stream
        };
        if self.chunks.last().is_some_and(|chunk| chunk.read.is_none()) {
            writer.follow(self.upload_stream, &self.lane().event)?;
        }
        Ok(Box::new(self.next_chunk(bytes, writer)?))
    }

    fn encode_staged(&mut self, rows: Range<usize>, dtype: Dtype) -> Result<()> {
        self.stream.follow(self.upload_stream, &self.lane().event)?;
        let (block, size) = (&self.chunks.last().expect("a chunk was staged").block, dtype.size());
        let row_bytes = self.task.plan.width * size;
        assert!(rows.len() * row_bytes <= block.len());
        // SAFETY: the chunk holds these rows, and the pool's quarantine keeps it until the kernels have run.
        unsafe { self.encode(rows.clone(), block.address(), dtype, [row_bytes as isize, size as isize])? };
        if rows.end < self.task.rows.end {
            let read = Event::new(self.cuda.context)?;
            read.record(self.stream)?;
            self.chunks.last_mut().expect("a chunk was staged").read = Some(read);
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        if self.lane().fault().is_none() {
            return Ok(());
        }
        self.stream.synchronize()?;
        self.result()
    }

    fn finish(mut self: Box<Self>) -> Result<State> {
        let _stage = trace::stage("wait");
        let mut pending = None;
        if self.wait == Wait::Everything {
            // Uploads of rows that were never encoded are not behind any kernel.
            if self.upload_stream != self.stream {
                self.upload_stream.synchronize()?;
            }
            self.stream.synchronize()?;
            // SAFETY: both streams have run out.
            self.chunks.drain(..).for_each(|chunk| unsafe { chunk.block.release_idle() });
        } else if !self.is_in_callers_order() {
            let done = Event::new(self.cuda.context)?;
            done.record(self.stream)?;
            self.out_stream
                .filter(|&other| other != self.stream)
                .map_or(Ok(()), |other| other.wait_for(&done))?;
            let on = (self.stream != self.lane().compute.stream).then_some(self.stream);
            match self.wait {
                Wait::Signal => self.lane().wait_for_signal(&done)?,
                Wait::Check => self.lane().event.synchronize()?,
                Wait::Nothing | Wait::Everything => {}
            }
            pending = Some(Arc::new(Pending { done, on }));
        }
        self.result()?;
        self.cuda.idle_lanes.lock().extend(self.lane.take());
        Ok(State { array: self.out.clone(), pending })
    }
}

impl Drop for CudaJob<'_> {
    /// A job that failed lets its work run out, so that nothing touches the caller's memory or the lane later.
    fn drop(&mut self) {
        let Some(lane) = self.lane.take() else { return };
        if lane.upload.stream.synchronize().and(self.stream.synchronize()).is_ok() {
            lane.clear_fault();
            self.cuda.idle_lanes.lock().push(lane);
        }
    }
}
