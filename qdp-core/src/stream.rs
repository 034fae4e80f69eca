//! Batches of states, made one ahead of the caller.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::JoinHandle;

use crate::plan::Plan;
use crate::source::{Input, ReadAhead};
use crate::workers::{Cancel, POLL};
use crate::{Device, Engine, Error, ErrorKind, Interrupt, Result, State, contain};

/// The default size of a batch's states or of its input, whichever is larger.
const BATCH_BYTES: usize = 64 << 20;
/// Files are read at least this much at a time, however small the batches are.
const READ_BYTES: usize = 16 << 20;

struct Batches {
    engine: Engine,
    input: Input,
    plan: Plan,
    size: usize,
    done: usize,
}

impl Batches {
    fn next(&mut self, interrupt: Interrupt) -> Result<Option<State>> {
        let rows = self.done..self.input.rows(self.done.saturating_add(self.size))?;
        self.done = rows.end;
        let encode = || self.engine.run(&mut self.input, &self.plan, rows.clone(), None, true, interrupt);
        (!rows.is_empty()).then(encode).transpose()
    }
}

/// A thread that makes the next batch and waits until it is taken.
struct Ahead {
    batches: Receiver<Result<State>>,
    cancel: Arc<Cancel>,
    thread: JoinHandle<Box<Batches>>,
    process: u32,
}

impl Ahead {
    fn start(mut batches: Box<Batches>) -> Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(0);
        let cancel = Arc::new(Cancel::default());
        let cancelled = cancel.clone();
        let thread = std::thread::Builder::new().name("qdp-stream".into()).spawn(move || {
            while let Some(batch) = contain(|| batches.next(&|| cancelled.check())).transpose() {
                let failed = batch.is_err();
                if sender.send(batch).is_err() || failed {
                    break;
                }
            }
            // Borrowed input goes back to the caller's thread to be released.
            batches
        });
        let thread = thread.map_err(|error| {
            Error::new(ErrorKind::OutOfMemory, format_args!("cannot start a thread: {error}"))
        })?;
        Ok(Self { batches: receiver, cancel, thread, process: std::process::id() })
    }
}

enum Mode {
    /// Device input is encoded on the caller's thread, to keep it in order with the caller's stream.
    Direct(Box<Batches>),
    Ahead(Ahead),
    Ended,
}

/// Consecutive batches of states. It ends after an error, and dropping it stops its thread.
pub struct StateStream(Mode);

impl StateStream {
    pub(crate) fn start(engine: Engine, mut input: Input, plan: Plan, size: Option<usize>) -> Result<Self> {
        let row_bytes = input.width() * input.dtype().as_float().size();
        let size = match size {
            Some(0) => return Err(Error::invalid("batch_size must be at least 1")),
            Some(size) => size,
            None => (BATCH_BYTES / plan.state_bytes().max(row_bytes)).max(1),
        };
        let together = READ_BYTES / row_bytes.saturating_mul(size);
        input = match input {
            Input::Source(source) if together > 1 && source.is_stored() => {
                Input::Source(Box::new(ReadAhead::new(source, together * size, engine.workers())))
            }
            other => other,
        };
        let on_host = input.device() == Device::Cpu;
        let batches = Box::new(Batches { engine, input, plan, size, done: 0 });
        Ok(Self(if on_host { Mode::Ahead(Ahead::start(batches)?) } else { Mode::Direct(batches) }))
    }

    /// The next batch. After an interrupt the stream can go on where it was.
    pub fn next_batch(&mut self, interrupt: Interrupt) -> Result<Option<State>> {
        let batch = match &mut self.0 {
            Mode::Ended => Ok(None),
            Mode::Direct(batches) => batches.next(interrupt),
            Mode::Ahead(ahead) if ahead.process != std::process::id() => {
                Err(Error::invalid("this stream was started before a fork; start a new one in this process"))
            }
            Mode::Ahead(ahead) => loop {
                match ahead.batches.recv_timeout(POLL) {
                    Ok(batch) => break batch.map(Some),
                    Err(RecvTimeoutError::Timeout) => interrupt()?,
                    Err(RecvTimeoutError::Disconnected) => break Ok(None),
                }
            },
        };
        if !matches!(batch, Ok(Some(_))) {
            self.close();
        }
        batch
    }

    /// Stops the thread and releases the input.
    pub fn close(&mut self) {
        match std::mem::replace(&mut self.0, Mode::Ended) {
            Mode::Ahead(ahead) if ahead.process != std::process::id() => std::mem::forget(ahead),
            Mode::Ahead(Ahead { batches, cancel, thread, .. }) => {
                cancel.request();
                drop(batches);
                drop(thread.join());
            }
            _ => {}
        }
    }
}

impl Iterator for StateStream {
    type Item = Result<State>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch(&|| Ok(())).transpose()
    }
}

impl Drop for StateStream {
    fn drop(&mut self) {
        self.close();
    }
}
