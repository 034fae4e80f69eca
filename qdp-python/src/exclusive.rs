//! What one Python thread at a time may use.

use std::sync::MutexGuard;

use qdp_core::sync::Mutex;
use qdp_core::{Error, Result};

/// The lock is only ever taken without the GIL, which the core's threads may need in order to go on.
pub struct Exclusive<T> {
    value: Mutex<T>,
    process: u32,
}

impl<T> Exclusive<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), process: std::process::id() }
    }

    /// In a forked child, this fails if another thread was using the value when the process forked.
    pub fn lock(&self) -> Result<MutexGuard<'_, T>> {
        match self.value.try_lock() {
            Some(guard) => Ok(guard),
            None if self.process == std::process::id() => Ok(self.value.lock()),
            None => Err(Error::started_before_fork()),
        }
    }
}
