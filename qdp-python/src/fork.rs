//! Keeps a fork away from two locks that a thread takes without the GIL, and that a child would inherit taken.
//!
//! Python locks its list of threads while one of the core's threads attaches, and a child of Python 3.11 needs
//! that lock before `fork` returns. PyO3 locks its list of references to release while such a thread drops one.
//!
//! The core's own guard cannot serve here. A fork waits for that one with the GIL, which an attaching thread needs.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// A fork that takes longer is taken to be waiting for a thread that it holds back, and the other way round.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_micros(200);

/// The forks that are under way.
static FORKS: AtomicUsize = AtomicUsize::new(0);
/// The values of [`ForkDelay`].
static HOLDERS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Whether this thread has given up the GIL for a call of the core.
    static IS_DETACHED: Cell<bool> = const { Cell::new(false) };
}

/// It stops at zero, since the counts are also reset.
fn lower(count: &AtomicUsize) {
    _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

fn wait_for_zero(count: &AtomicUsize) -> bool {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if count.load(SeqCst) == 0 {
            return true;
        }
        std::thread::sleep(POLL);
    }
    false
}

/// Keeps Python from forking. It must not be made with the GIL, which the fork needs in order to end.
struct ForkDelay(());

impl ForkDelay {
    fn new() -> Self {
        HOLDERS.fetch_add(1, SeqCst);
        while FORKS.load(SeqCst) > 0 {
            lower(&HOLDERS);
            if !wait_for_zero(&FORKS) {
                FORKS.store(0, SeqCst);
            }
            HOLDERS.fetch_add(1, SeqCst);
        }
        Self(())
    }
}

impl Drop for ForkDelay {
    fn drop(&mut self) {
        lower(&HOLDERS);
    }
}

fn is_unknown_to_python() -> bool {
    // SAFETY: this reads a thread-local value, and needs no GIL.
    unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null()
}

/// Runs `work`, which must not unwind, and notes whether this thread has given up the GIL for it.
pub fn noting_detached<T>(is_detached: bool, work: impl FnOnce() -> T) -> T {
    let before = IS_DETACHED.replace(is_detached);
    let result = work();
    IS_DETACHED.set(before);
    result
}

/// As `Python::attach`.
pub fn attach<T>(work: impl FnOnce(Python) -> T) -> T {
    let delay = is_unknown_to_python().then(ForkDelay::new);
    Python::attach(|py| {
        drop(delay);
        work(py)
    })
}

/// Python's objects in the hands of the core, which may drop them on any thread.
#[derive(Debug)]
pub struct Held<T>(Option<T>);

impl<T> Held<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until the drop")
    }
}

impl<T: Display> Display for Held<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        (**self).fmt(formatter)
    }
}

impl std::error::Error for Held<PyErr> {}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        let _delay = (IS_DETACHED.get() || is_unknown_to_python()).then(ForkDelay::new);
        self.0 = None;
    }
}

#[pyfunction]
pub fn before_fork(py: Python) {
    FORKS.fetch_add(1, SeqCst);
    if HOLDERS.load(SeqCst) > 0 {
        py.detach(|| wait_for_zero(&HOLDERS));
    }
}

#[pyfunction]
pub fn after_fork_in_parent() {
    lower(&FORKS);
}

pub fn reset_in_child() {
    FORKS.store(0, SeqCst);
    HOLDERS.store(0, SeqCst);
}
