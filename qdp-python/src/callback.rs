//! Calls from the core into Python, on any thread.
//!
//! While the interpreter shuts down, Python ends any other thread that asks for the GIL by unwinding its stack,
//! which aborts the process if Rust's frames are on it. So the exit waits for the calls that are under way, and
//! holds back later ones.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::errors::from_python;
use crate::fork;

/// A call that takes longer is taken to be waiting for something that will not come.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(1);

static RUNNING: AtomicUsize = AtomicUsize::new(0);
static HELD_BACK: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_EXITING: Cell<bool> = const { Cell::new(false) };
    /// This thread's part of [`RUNNING`].
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

struct Admitted(());

impl Admitted {
    fn wait() -> Self {
        RUNNING.fetch_add(1, SeqCst);
        while HELD_BACK.load(SeqCst) && DEPTH.get() == 0 && !IS_EXITING.get() {
            RUNNING.fetch_sub(1, SeqCst);
            std::thread::sleep(100 * POLL);
            RUNNING.fetch_add(1, SeqCst);
        }
        DEPTH.set(DEPTH.get() + 1);
        Self(())
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        RUNNING.fetch_sub(1, SeqCst);
    }
}

/// Runs another library's code, which may take the GIL. The caller must not have it.
pub fn foreign<T>(work: impl FnOnce() -> qdp_core::Result<T>) -> qdp_core::Result<T> {
    let _admitted = Admitted::wait();
    fork::noting_detached(false, || qdp_core::in_callback(work))
}

pub fn python<T>(work: impl FnOnce(Python) -> PyResult<T>) -> qdp_core::Result<T> {
    foreign(|| fork::attach(|py| work(py).map_err(|error| from_python(py, error))))
}

fn hold_back() {
    HELD_BACK.store(true, SeqCst);
    let start = Instant::now();
    while RUNNING.load(SeqCst) > DEPTH.get() && start.elapsed() < PATIENCE {
        std::thread::sleep(POLL);
    }
}

/// Runs a call of the core. If a later exit handler makes it, calls into Python go on for as long as it takes.
pub fn allowing<T>(work: impl FnOnce() -> T) -> T {
    if !IS_EXITING.get() {
        return work();
    }
    HELD_BACK.store(false, SeqCst);
    let result = work();
    hold_back();
    result
}

/// For `atexit`.
#[pyfunction]
pub fn before_exit(py: Python) {
    IS_EXITING.set(true);
    py.detach(hold_back);
}

/// For a forked child, which has only this thread's calls.
#[pyfunction]
pub fn after_fork() {
    RUNNING.store(DEPTH.get(), SeqCst);
    fork::reset_in_child();
}
