//! Batches of states, made one ahead of the caller.

use super::Engine;
use super::prefetch::Prefetcher;
use crate::base::error::{Error, Result};
use crate::base::workers::Interrupt;
use crate::io::input::Input;
use crate::io::read_ahead::ReadAhead;
use crate::memory::array::Device;
use crate::memory::state::State;
use crate::program::plan::Plan;

/// The default size of a batch's states or of its input, whichever is larger.
const BATCH_BYTES: usize = 64 << 20;
/// Files are read at least this much at a time, however small the batches are.
const READ_BYTES: usize = 16 << 20;

/// The rows in a batch, unless the caller chooses.
pub(crate) fn default_batch_size(input: &Input, plan: &Plan) -> usize {
    (BATCH_BYTES / plan.state_bytes().max(input.width() * input.dtype().as_float().size())).max(1)
}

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

enum Mode {
    /// Device input is encoded on the caller's thread, to keep it in order with the caller's stream.
    Direct(Box<Batches>),
    Prefetched(Prefetcher<State>),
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
            None => default_batch_size(&input, &plan),
        };
        let together = READ_BYTES / row_bytes.saturating_mul(size);
        input = match input {
            Input::Source(source) if together > 1 && source.is_stored() => {
                Input::Source(Box::new(ReadAhead::new(source, together * size, engine.workers())))
            }
            other => other,
        };
        let on_host = input.device() == Device::Cpu;
        let mut batches = Box::new(Batches { engine, input, plan, size, done: 0 });
        Ok(Self(match on_host {
            true => Mode::Prefetched(Prefetcher::serial(move |interrupt| batches.next(interrupt))?),
            false => Mode::Direct(batches),
        }))
    }

    /// The next batch. After an interrupt the stream can go on where it was.
    pub fn next_batch(&mut self, interrupt: Interrupt) -> Result<Option<State>> {
        let batch = match &mut self.0 {
            Mode::Ended => Ok(None),
            Mode::Direct(batches) => batches.next(interrupt),
            Mode::Prefetched(batches) => return batches.next(interrupt),
        };
        if !matches!(batch, Ok(Some(_))) {
            self.close();
        }
        batch
    }

    /// Stops the thread and releases the input.
    pub fn close(&mut self) {
        self.0 = Mode::Ended;
    }
}

impl Iterator for StateStream {
    type Item = Result<State>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch(&|| Ok(())).transpose()
    }
}
