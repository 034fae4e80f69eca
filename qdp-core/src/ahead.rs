//! A thread that makes items ahead of the one who takes them.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::JoinHandle;

use crate::workers::{Cancel, POLL};
use crate::{Error, ErrorKind, Interrupt, Result, contain};

/// The next message, or `None` if no more can come. The wait can be interrupted.
pub(crate) fn receive<T>(receiver: &Receiver<T>, interrupt: Interrupt) -> Result<Option<T>> {
    loop {
        match receiver.recv_timeout(POLL) {
            Ok(message) => return Ok(Some(message)),
            Err(RecvTimeoutError::Timeout) => interrupt()?,
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
        }
    }
}

struct Running<T> {
    items: Receiver<Result<T>>,
    cancel: Cancel,
    /// It hands back what it worked on, so that borrowed input is released on the taker's thread.
    thread: JoinHandle<Box<dyn Send>>,
    process: u32,
}

/// It ends after an error, and dropping it stops the thread.
pub(crate) struct Ahead<T>(Option<Running<T>>);

impl<T: Send + 'static> Ahead<T> {
    /// `make` is called until it gives `None`. It runs `queued` + 1 items ahead.
    pub fn start(
        queued: usize,
        mut make: impl FnMut(Interrupt) -> Result<Option<T>> + Send + 'static,
    ) -> Result<Self> {
        let (sender, items) = mpsc::sync_channel(queued);
        let cancel = Cancel::default();
        let cancelled = cancel.clone();
        let thread = std::thread::Builder::new().name("qdp-stream".into()).spawn(move || {
            while let Some(item) = contain(|| make(&|| cancelled.check())).transpose() {
                let failed = item.is_err();
                if sender.send(item).is_err() || failed {
                    break;
                }
            }
            Box::new(make) as Box<dyn Send>
        });
        let thread = thread.map_err(|error| {
            Error::new(ErrorKind::OutOfMemory, format_args!("cannot start a thread: {error}"))
        })?;
        Ok(Self(Some(Running { items, cancel, thread, process: std::process::id() })))
    }

    /// The next item. After an interrupt it can be asked for again.
    pub fn next(&mut self, interrupt: Interrupt) -> Result<Option<T>> {
        let item = match &self.0 {
            None => Ok(None),
            Some(running) if running.process != std::process::id() => Err(Error::invalid(
                "this iterator was started before a fork; start a new one in this process",
            )),
            Some(running) => receive(&running.items, interrupt)?.transpose(),
        };
        if !matches!(item, Ok(Some(_))) {
            self.close();
        }
        item
    }
}

impl<T> Ahead<T> {
    pub fn close(&mut self) {
        match self.0.take() {
            Some(Running { items, cancel, thread, process }) if process == std::process::id() => {
                cancel.request();
                drop(items);
                drop(thread.join());
            }
            inherited => std::mem::forget(inherited),
        }
    }
}

impl<T> Drop for Ahead<T> {
    fn drop(&mut self) {
        self.close();
    }
}
