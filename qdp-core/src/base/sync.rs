//! Locks that are never poisoned, and that a forked child can still use.
//!
//! A child has only the thread that forked, so a lock that another thread held stays held for ever. These keep
//! no state outside themselves, and `fork` waits until no [`BriefMutex`] is held.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{self, MutexGuard, Once, PoisonError, RwLockReadGuard, RwLockWriteGuard, TryLockError};

#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(crate) struct RwLock<T>(sync::RwLock<T>);

impl<T> RwLock<T> {
    pub const fn new(value: T) -> Self {
        Self(sync::RwLock::new(value))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The threads that hold or wait for a [`BriefMutex`], or [`FORKING`].
static HOLDERS: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = usize::MAX;

/// Keeps the process from forking.
struct NoFork(());

impl NoFork {
    fn new() -> Self {
        extern "C" fn before_fork() {
            while HOLDERS.compare_exchange(0, FORKING, SeqCst, SeqCst).is_err() {
                std::thread::yield_now();
            }
        }
        extern "C" fn after_fork() {
            HOLDERS.store(0, SeqCst);
        }
        static WATCHING: Once = Once::new();
        WATCHING.call_once(|| {
            // SAFETY: the handlers touch one atomic word and nothing else.
            unsafe { super::os::at_fork(Some(before_fork), Some(after_fork), Some(after_fork)) }
        });
        while HOLDERS.fetch_update(SeqCst, SeqCst, |holders| holders.checked_add(1)).is_err() {
            std::thread::yield_now();
        }
        Self(())
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        HOLDERS.fetch_sub(1, SeqCst);
    }
}

/// A lock for what a forked child goes on using. Its holder may wait for no other thread, and call no user code.
#[derive(Debug, Default)]
pub(crate) struct BriefMutex<T>(Mutex<T>);

pub(crate) struct BriefGuard<'a, T> {
    /// It is released first.
    guard: MutexGuard<'a, T>,
    _no_fork: NoFork,
}

impl<T> BriefMutex<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self) -> BriefGuard<'_, T> {
        let no_fork = NoFork::new();
        BriefGuard { guard: self.0.lock(), _no_fork: no_fork }
    }
}

impl<T> Deref for BriefGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for BriefGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
