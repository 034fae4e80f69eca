//! Streams and events. Unless it says otherwise, a method here needs its context to be current.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUevent_flags, CUstream_flags, CUstreamCaptureStatus};

use super::api::{self, Code};
use super::context::Context;
use super::status::{check, cuda, is_forked};
use crate::base::error::{Error, Result};

/// The handle of a CUDA stream that someone else may own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(usize);

impl Stream {
    /// The legacy default stream.
    pub const LEGACY: Self = Self(1);
    /// Stands for another stream on each thread.
    const PER_THREAD: Self = Self(2);

    /// # Safety
    /// The handle must be null, one of the driver's special values, or a stream that outlives its use here.
    pub unsafe fn from_raw(handle: usize) -> Self {
        Self(handle.max(Self::LEGACY.0))
    }

    pub(crate) fn raw(self) -> sys::CUstream {
        self.0 as sys::CUstream
    }

    pub(crate) fn wait_for(self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { cuda!(cuStreamWaitEvent(self.raw(), event.raw(), 0)) }
    }

    /// Makes later work here wait for what is queued on `other`, by way of `event`.
    pub(crate) fn follow(self, other: Self, event: &Event) -> Result<()> {
        if self == other { Ok(()) } else { event.record(other).and_then(|()| self.wait_for(event)) }
    }

    pub(crate) fn synchronize(self) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { cuda!(cuStreamSynchronize(self.raw())) }
    }

    pub(crate) fn is_capturing(self) -> Result<bool> {
        let mut status = 0;
        // SAFETY: the handle is live, and the driver writes one value.
        unsafe { cuda!(cuStreamIsCapturing(self.raw(), &mut status))? };
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32)
    }

    pub(crate) fn refuse_capture(self) -> Result<()> {
        if !self.is_capturing()? {
            return Ok(());
        }
        Err(Error::device(
            "this call cannot be captured in a CUDA graph; use qdp.torch with validate=False, or encode outside the \
             graph, into a tensor given as out",
        ))
    }
}

/// A stream of ours. It has no implicit order with the default stream.
pub(crate) struct OwnedStream {
    pub stream: Stream,
}

impl OwnedStream {
    pub fn new() -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { cuda!(cuStreamCreate(&mut handle, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))? };
        Ok(Self { stream: Stream(handle as usize) })
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        if !is_forked() {
            // SAFETY: the stream is ours, and the driver lets its queued work finish.
            unsafe { api::cuStreamDestroy_v2(self.stream.raw()) };
        }
    }
}

pub(crate) struct Event {
    handle: usize,
    context: &'static Context,
}

impl Event {
    pub(crate) fn new(context: &'static Context) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { cuda!(cuEventCreate(&mut handle, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))? };
        Ok(Self { handle: handle as usize, context })
    }

    fn raw(&self) -> sys::CUevent {
        self.handle as sys::CUevent
    }

    pub(crate) fn record(&self, stream: Stream) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { cuda!(cuEventRecord(self.raw(), stream.raw())) }
    }

    /// Records the work of every stream of the context. If one of them is capturing a graph, this fails and
    /// invalidates the capture. A driver before 555 cannot, so the work is waited for, and the event stays complete.
    pub(crate) fn record_all(&self) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe {
            match api::cuCtxRecordEvent(self.context.handle(), self.raw()) {
                Code::NOT_FOUND => cuda!(cuCtxSynchronize()),
                result => check("cuCtxRecordEvent", result),
            }
        }
    }

    pub(crate) fn is_complete(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        match unsafe { api::cuEventQuery(self.raw()) } {
            Code::NOT_READY => Ok(false),
            result => check("cuEventQuery", result).map(|()| true),
        }
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { cuda!(cuEventSynchronize(self.raw())) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if !is_forked() {
            // SAFETY: the event is ours, and the driver keeps it for as long as streams wait on it.
            unsafe { api::cuEventDestroy_v2(self.raw()) };
        }
    }
}

/// Work that may still be writing a result.
pub(crate) struct Pending {
    pub(crate) done: Event,
    /// The caller's stream, if the work is on it. Ours may be destroyed, and their handles given to others.
    pub(crate) on: Option<Stream>,
}

impl Pending {
    /// Needs no current context.
    pub fn order_before(&self, consumer: Stream) -> Result<()> {
        if self.on == Some(consumer) && consumer != Stream::PER_THREAD {
            return Ok(());
        }
        let _scope = self.done.context.enter()?;
        consumer.wait_for(&self.done)
    }
}
