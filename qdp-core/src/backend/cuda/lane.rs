//! What one call needs for itself, so that calls on several threads do not meet.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::base::error::Result;
use crate::driver::context::Context;
use crate::driver::stream::{Event, OwnedStream};
use crate::memory::device::Pinned;
use crate::program::family::Fault;

const NO_FAULT: u64 = u64::MAX;

pub(super) struct Lane {
    pub upload: OwnedStream,
    pub compute: OwnedStream,
    /// For ordering one stream after another, and for the wait on a check.
    pub event: Event,
    /// The word in which kernels keep the lowest bad row, and one that a kernel sets when that is final.
    report: Pinned,
}

impl Lane {
    pub fn new(context: &'static Context) -> Result<Self> {
        let (upload, compute) = (OwnedStream::new()?, OwnedStream::new()?);
        let lane = Self { upload, compute, event: Event::new(context)?, report: Pinned::new(context, 16)? };
        lane.clear_fault();
        Ok(lane)
    }

    /// The address that kernels report to.
    pub fn report(&self) -> usize {
        self.report.address()
    }

    fn words(&self) -> &[AtomicU64; 2] {
        // SAFETY: the allocation is aligned and lives as long as the lane, and the device updates it atomically.
        unsafe { &*(self.report.address() as *const _) }
    }

    /// Clears the signal, and gives its address.
    pub fn arm_signal(&self) -> usize {
        self.words()[1].store(0, SeqCst);
        self.words()[1].as_ptr() as usize
    }

    /// It spins, as the driver does in a wait.
    pub fn wait_for_signal(&self, or_until: &Event) -> Result<()> {
        while self.words()[1].load(SeqCst) == 0 && !or_until.is_complete()? {
            std::thread::yield_now();
        }
        Ok(())
    }

    /// The lowest bad row so far. It is final once the kernels that report have finished.
    pub fn fault(&self) -> Option<(usize, Fault)> {
        let word = self.words()[0].load(SeqCst);
        (word != NO_FAULT).then_some(((word >> 2) as usize, Fault::ALL[word as usize % 4]))
    }

    pub fn clear_fault(&self) {
        self.words()[0].store(NO_FAULT, SeqCst);
    }
}
