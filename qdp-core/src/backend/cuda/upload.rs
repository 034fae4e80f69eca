//! Uploads through small pinned slots, which threads fill while earlier ones are on the bus.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::base::error::Result;
use crate::base::sync::Mutex;
use crate::base::trace;
use crate::driver::context::{Context, Scope};
use crate::driver::status::cuda;
use crate::driver::stream::{Event, Stream};
use crate::memory::device::{Pinned, cannot_pin};
use crate::memory::staging::{Cursor, Staging};

/// Large enough to keep the bus busy, and small enough to stay in a core's cache. Pinning is slow, about a
/// millisecond a slot, so slots are made only when none is free.
const SLOT_BYTES: usize = 1 << 20;
/// More slots than this would only wait for the bus.
const MAX_SLOTS: usize = 64;

struct Slot {
    memory: Pinned,
    sent: Event,
    _counted: Arc<()>,
}

pub(super) struct Slots {
    context: &'static Context,
    /// In the order in which they were sent.
    queue: Mutex<VecDeque<Slot>>,
    /// How many may be on their way before a thread waits instead of making another.
    in_flight: usize,
    /// Each slot holds a clone.
    counted: Arc<()>,
    most_bytes: usize,
}

impl Slots {
    pub fn new(context: &'static Context, threads: usize, most_bytes: usize) -> Self {
        Self {
            context,
            queue: Mutex::default(),
            in_flight: threads.clamp(2, MAX_SLOTS),
            counted: Arc::new(()),
            most_bytes,
        }
    }

    fn take(&self) -> Result<Slot> {
        let mut queue = self.queue.lock();
        let crowded = queue.len() >= self.in_flight;
        let oldest = queue.pop_front();
        drop(queue);
        match oldest {
            Some(slot) if crowded => return slot.sent.synchronize().map(|()| slot),
            Some(slot) if slot.sent.is_complete()? => return Ok(slot),
            Some(slot) => self.queue.lock().push_front(slot),
            None => {}
        }
        // Where no more can be pinned, a slot that is on its way will do.
        self.make().or_else(|error| {
            let slot = self.queue.lock().pop_front().ok_or(error)?;
            slot.sent.synchronize().map(|()| slot)
        })
    }

    fn make(&self) -> Result<Slot> {
        if Arc::strong_count(&self.counted) * SLOT_BYTES > self.most_bytes {
            return Err(cannot_pin(SLOT_BYTES));
        }
        let _counted = self.counted.clone();
        Ok(Slot { memory: Pinned::new(self.context, SLOT_BYTES)?, sent: Event::new(self.context)?, _counted })
    }

    pub fn clear(&self) {
        let slots = std::mem::take(&mut *self.queue.lock());
        drop(slots);
    }
}

/// Device memory that is used from the host, in the order of `stream`.
#[derive(Clone, Copy)]
pub(super) struct Upload<'a> {
    slots: &'a Slots,
    stream: Stream,
    start: usize,
    end: usize,
}

impl<'a> Upload<'a> {
    /// # Safety
    /// The device memory at `addresses` must be the caller's to write, until the stream has passed the copies.
    pub unsafe fn new(slots: &'a Slots, stream: Stream, addresses: Range<usize>) -> Self {
        Self { slots, stream, start: addresses.start, end: addresses.end }
    }

    pub fn start(&self) -> usize {
        self.start
    }

    /// Queues a copy of page-locked memory to the start.
    ///
    /// # Safety
    /// The bytes must stay as they are until the stream has passed the copy.
    pub unsafe fn send(&self, from: usize, bytes: usize) -> Result<()> {
        let _stage = trace::stage("upload");
        assert!(self.start + bytes <= self.end, "a source wrote past its rows");
        // SAFETY: the destination has room, and the caller vouches for the source.
        unsafe { cuda!(cuMemcpyHtoDAsync_v2(self.start as u64, from as *const _, bytes, self.stream.raw())) }
    }
}

impl Staging for Upload<'_> {
    fn cursor(&self, bytes: Range<usize>) -> Box<dyn Cursor + '_> {
        assert!(
            bytes.start <= bytes.end && bytes.end <= self.end - self.start,
            "a source wrote past its rows"
        );
        Box::new(UploadCursor {
            to: Upload { start: self.start + bytes.start, end: self.start + bytes.end, ..*self },
            slot: None,
            used: 0,
            scope: None,
        })
    }
}

struct UploadCursor<'a> {
    to: Upload<'a>,
    slot: Option<Slot>,
    used: usize,
    scope: Option<Scope>,
}

impl Cursor for UploadCursor<'_> {
    fn advance(&mut self, bytes: usize) -> Result<&mut [u8]> {
        if self.scope.is_none() {
            self.scope = Some(self.to.slots.context.enter()?);
        }
        if self.used == SLOT_BYTES {
            self.flush()?;
        }
        let slot = match self.slot.take() {
            Some(slot) => slot,
            None => self.to.slots.take()?,
        };
        let (start, bytes) =
            (self.slot.insert(slot).memory.address() + self.used, bytes.min(SLOT_BYTES - self.used));
        self.used += bytes;
        // SAFETY: the bytes are inside the slot, which no copy reads and no other thread holds.
        Ok(unsafe { std::slice::from_raw_parts_mut(start as *mut u8, bytes) })
    }

    fn flush(&mut self) -> Result<()> {
        let Some(slot) = self.slot.take() else { return Ok(()) };
        // SAFETY: the slot is not written again before `sent` has passed.
        unsafe { self.to.send(slot.memory.address(), self.used)? };
        slot.sent.record(self.to.stream)?;
        self.to.slots.queue.lock().push_back(slot);
        self.to.start += std::mem::take(&mut self.used);
        Ok(())
    }
}
