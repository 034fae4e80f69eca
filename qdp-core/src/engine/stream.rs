//! Batches of states, made one ahead of the caller.

use super::Engine;
use super::prefetch::Prefetcher;
use crate::base::error::{Error, Result};
use crate::base::workers::Interrupt;
use crate::io::input::Input;
use crate::io::read_ahead::ReadAhead;
use crate::memory::state::State;
use crate::program::family::Family;
use crate::program::plan::Plan;

/// The default size of a batch's states or of its input, whichever is larger.
const BATCH_BYTES: usize = 64 << 20;
/// A batch of read-outs is made from at most so many amplitudes.
const BATCH_AMPLITUDES: usize = 1 << 27;
/// Files are read at least this much at a time, however small the batches are.
const READ_BYTES: usize = 16 << 20;

/// The rows in a batch, unless the caller chooses.
pub(crate) fn default_batch_size(input: &Input, plan: &Plan) -> usize {
    let row_bytes = plan.result_bytes().max(input.width() * input.dtype().as_float().size());
    let makes_states = !matches!(&plan.family, Family::Gates(gates) if gates.has_closed_form());
    (BATCH_BYTES / row_bytes)
        .min(if makes_states { BATCH_AMPLITUDES >> plan.qubits } else { usize::MAX })
        .max(1)
}

struct Batches {
    engine: Engine,
    input: Input,
    plan: Plan,
    size: usize,
    done: usize,
    validate: bool,
}

impl Batches {
    fn next(&mut self, interrupt: Interrupt) -> Result<Option<State>> {
        let rows = self.done..self.input.rows(self.done.saturating_add(self.size))?;
        self.done = rows.end;
        let encode = || self.engine.run(&mut self.input, &self.plan, rows.clone(), self.validate, interrupt);
        (!rows.is_empty()).then(encode).transpose()
    }
}

enum Mode {
    /// On the caller's thread.
    Direct(Box<Batches>),
    Prefetched(Prefetcher<State>),
    Ended,
}

/// Consecutive batches of states. It ends after an error, and dropping it stops its thread.
pub struct StateStream(Mode);

impl StateStream {
    pub(crate) fn start(
        engine: Engine,
        mut input: Input,
        plan: Plan,
        size: Option<usize>,
        validate: bool,
    ) -> Result<Self> {
        let row_bytes = input.width() * input.dtype().as_float().size();
        let size = match size {
            Some(0) => return Err(Error::invalid("batch_size must be at least 1")),
            Some(size) => size,
            None => default_batch_size(&input, &plan),
        };
        let together = READ_BYTES / row_bytes.max(1).saturating_mul(size);
        input = match input {
            Input::Source(source) if together > 1 && source.is_stored() => {
                Input::Source(Box::new(ReadAhead::new(source, together * size, engine.workers())))
            }
            other => other,
        };
        let (is_free, plan) = (!input.is_bound(), Plan { staged_share: 1.0, ..plan });
        let mut batches = Box::new(Batches { engine, input, plan, size, done: 0, validate });
        Ok(Self(match is_free {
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
