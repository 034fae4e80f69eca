//! CUDA graph captures on other threads. A fence behind all streams would invalidate them, and so might freeing
//! memory. The driver cannot be asked whether there are any, so the caller tells.

use crate::base::sync::{Mutex, RwLock};

static CAPTURES: RwLock<usize> = RwLock::new(0);
static POSTPONED: Mutex<Vec<Box<dyn FnOnce() + Send>>> = Mutex::new(Vec::new());

/// Make one before any stream starts to capture a graph, and drop it after the capture has ended. Meanwhile
/// engines neither reuse nor free the device memory that is released.
pub struct CaptureGuard(());

impl CaptureGuard {
    pub fn begin() -> Self {
        *CAPTURES.write() += 1;
        Self(())
    }
}

impl Drop for CaptureGuard {
    fn drop(&mut self) {
        *CAPTURES.write() -= 1;
        let postponed = std::mem::take(&mut *POSTPONED.lock());
        postponed.into_iter().for_each(after_captures);
    }
}

/// No capture begins while `work` runs.
pub(crate) fn unless_capturing<T>(work: impl FnOnce() -> T) -> Option<T> {
    let captures = CAPTURES.read();
    (*captures == 0).then(work)
}

/// Runs `work` now, or once no graph is being captured.
pub(crate) fn after_captures(work: Box<dyn FnOnce() + Send>) {
    // A forked child may have inherited the locks in any state, and has nothing of its own to free.
    if super::status::is_forked() {
        return;
    }
    let captures = CAPTURES.read();
    if *captures == 0 { work() } else { POSTPONED.lock().push(work) }
}
