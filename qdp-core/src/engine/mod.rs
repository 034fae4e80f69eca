//! The engine: the only part that sees every stage.

mod backward;
mod checks;
pub(crate) mod dataset;
pub(crate) mod estimate;
pub(crate) mod feed;
pub(crate) mod gram;
mod mapped;
pub(crate) mod pages;
mod pipeline;
mod prefetch;
pub(crate) mod request;
mod shared;
pub(crate) mod stream;

use self::mapped::Mapped;
use self::pages::Pages;
use self::request::{BackendKind, Request, Settings};
use self::stream::StateStream;
use crate::backend::cpu::Cpu;
use crate::backend::cuda::Cuda;
use crate::backend::{Backend, Task};
use crate::base::dtype::Precision;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::simd::vector_bits;
use crate::base::trace;
use crate::base::workers::{Interrupt, Workers};
use crate::io::data::Data;
use crate::io::input::{Input, Opened};
use crate::io::selection::{Reading, Selection};
use crate::memory::array::{Array, Device};
use crate::memory::pool::MemoryStats;
use crate::memory::state::State;
use crate::program::family::Family;
use crate::program::plan::Plan;

#[cfg(test)]
mod loops;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

/// Encodes data on one device. Clones share their threads and memory, and may be used from any thread.
#[derive(Clone)]
pub struct Engine {
    backend: Arc<dyn Backend>,
    workers: Arc<Workers>,
    precision: Precision,
}

impl Engine {
    pub fn new(settings: &Settings) -> Result<Self> {
        vector_bits()?;
        let workers = settings.workers.clone().unwrap_or_else(|| Arc::new(Workers::new(None)));
        let backend: Arc<dyn Backend> = match settings.backend {
            BackendKind::Cpu => Arc::new(Cpu::new(settings.cache_limit)),
            BackendKind::Cuda => {
                Arc::new(Cuda::new(settings.device_id, settings.cache_limit, workers.threads)?)
            }
        };
        Ok(Self { backend, workers, precision: settings.precision })
    }

    /// Encodes one flat sample, or a two-dimensional batch.
    pub fn encode(&self, data: Data, request: &Request) -> Result<State> {
        self.encode_input(self.open(data, request, false)?, request)
    }

    /// Encodes a batch whose first axis is the samples. Further axes are flattened.
    pub fn encode_batch(&self, data: Data, request: &Request) -> Result<State> {
        self.encode_input(self.open(data, request, true)?, request)
    }

    /// As [`Self::encode_batch`], for the encodings that have Hadamard transforms, which run on tensor cores.
    pub fn encode_batch_tc(&self, data: Data, request: &Request) -> Result<State> {
        let _stage = trace::stage("encode");
        if !matches!(request.program.family, Family::Layers(_)) {
            return Err(Error::invalid(format_args!(
                "tensor cores are for iqp, IQPEmbedding and ZZFeatureMap; use encode_batch for {}",
                request.program.name
            )));
        }
        self.backend.check_tensor_cores()?;
        let (input, plan) = self.plan(self.open(data, request, true)?, request)?;
        self.encode_all(input, &Plan { tensor_cores: true, ..plan }, request)
    }

    /// Encodes a few rows at a time, working ahead of the caller. `request.out` is not used. With `is_batch` the
    /// data is taken as by [`Self::encode_batch`], and else as by [`Self::encode`].
    pub fn stream(
        &self,
        data: Data,
        request: &Request,
        batch_size: Option<usize>,
        is_batch: bool,
    ) -> Result<StateStream> {
        let (input, plan) = self.plan(self.open(data, request, is_batch)?, request)?;
        self.check_weights(None, &plan, 0, input.device())?;
        StateStream::start(self.clone(), input, plan, batch_size, request.validate)
    }

    /// The rows in each batch of [`Self::stream`] by default. It fails where that would fail to start.
    pub fn default_batch_size(&self, data: Data, request: &Request) -> Result<usize> {
        let (input, plan) = self.plan(self.open(data, request, true)?, request)?;
        Ok(stream::default_batch_size(&input, &plan))
    }

    /// Prepares pages of 2 to the power `page_qubits` amplitudes of the states that `encode` would give. Neither
    /// `request.out` nor `request.validate` is used.
    pub fn pages(&self, data: Data, request: &Request, page_qubits: u32) -> Result<Pages> {
        let (input, plan) = self.plan(self.open(data, request, false)?, request)?;
        Pages::start(self.clone(), input, &plan, page_qubits, request.interrupt)
    }

    pub fn memory_stats(&self) -> MemoryStats {
        self.backend.stats()
    }

    /// Gives cached memory back to the system.
    pub fn empty_cache(&self) {
        self.backend.empty_cache();
    }

    pub(crate) fn workers(&self) -> Arc<Workers> {
        self.workers.clone()
    }

    /// Opens data ahead of a call, whose program depends on the width of its rows.
    pub fn open_ahead(
        &self,
        data: Data,
        selection: &Selection,
        batch: bool,
        interrupt: Interrupt,
    ) -> Result<Opened> {
        let mut input = self.open_with(data, Reading { selection, batch }, interrupt)?;
        input.refuse_empty().map(|()| Opened(input))
    }

    fn open(&self, data: Data, request: &Request, batch: bool) -> Result<Input> {
        self.open_with(data, Reading { selection: &request.selection, batch }, request.interrupt)
    }

    fn open_with(&self, data: Data, reading: Reading, interrupt: Interrupt) -> Result<Input> {
        let _stage = trace::stage("open");
        self.workers.run(data.effort(), interrupt, |cancel| Input::open(data, reading, cancel))
    }

    fn plan(&self, mut input: Input, request: &Request) -> Result<(Input, Plan)> {
        let device = self.backend.device();
        if ![Device::Cpu, device].contains(&input.device()) {
            return Err(Error::device(format_args!(
                "the data is on {}, but this engine works on {device}; move the data, or make an engine for its device",
                input.device()
            )));
        }
        input.refuse_empty()?;
        let program = &*request.program;
        let plan = Plan::new(program, request.qubits, input.width(), input.dtype(), self.precision)
            .map_err(|error| input.locate(error))?;
        if let Some(map) = &program.map {
            input = Input::Source(Box::new(Mapped::new(input.into_source(), map.clone(), plan.width)));
        }
        Ok((input, plan))
    }

    fn encode_input(&self, input: Input, request: &Request) -> Result<State> {
        let _stage = trace::stage("encode");
        let (input, plan) = self.plan(input, request)?;
        self.encode_all(input, &plan, request)
    }

    /// Encodes one of a loader's batches, of which `at_once` are being made.
    pub(crate) fn encode_ahead(&self, input: Input, request: &Request, at_once: usize) -> Result<State> {
        let _stage = trace::stage("encode");
        let (input, plan) = self.plan(input, request)?;
        self.encode_all(input, &Plan { staged_share: 1.0 / at_once as f64, ..plan }, request)
    }

    fn encode_all(&self, mut input: Input, plan: &Plan, request: &Request) -> Result<State> {
        let rows = self.count(&mut input, plan, request.interrupt)?;
        if let Some(out) = &request.out {
            self.check_out(out, &input, plan, rows)?;
        }
        let Request { validate, never_waits, interrupt, allocator, .. } = *request;
        let (weights, workers) = (request.weights.as_ref(), &*self.workers);
        let states = self.checked_states(request.states.as_ref(), plan, rows)?;
        self.run_task(
            &mut input,
            &Task {
                plan,
                rows: 0..rows,
                validate,
                never_waits,
                workers,
                interrupt,
                weights,
                allocator,
                states,
                seeds: self.checked_seeds(request.seeds.as_ref(), rows)?,
            },
            request.out.clone(),
        )
    }

    /// A table that arrives in batches tells its length only at its end, which may be too far to reach.
    pub(crate) fn count(&self, input: &mut Input, plan: &Plan, interrupt: Interrupt) -> Result<usize> {
        let mut limit = 1 << 16;
        let effort = match input {
            Input::Source(source) if source.is_forward_only() => source.effort(0),
            _ => 0,
        };
        loop {
            let rows = self.workers.run(effort, interrupt, |_| input.rows(limit))?;
            if rows < limit || !input.is_forward_only() {
                return input.rows(usize::MAX);
            }
            interrupt()?;
            self.check_room(rows, plan)?;
            limit += (limit / 4).min(1 << 20);
        }
    }

    pub(crate) fn check_room(&self, rows: usize, plan: &Plan) -> Result<()> {
        self.backend.check_room(rows as u128 * plan.result_bytes() as u128)
    }

    /// Encodes these rows of the input.
    pub(crate) fn run(
        &self,
        input: &mut Input,
        plan: &Plan,
        rows: Range<usize>,
        validate: bool,
        interrupt: Interrupt,
    ) -> Result<State> {
        let task = Task {
            plan,
            rows,
            validate,
            never_waits: false,
            workers: &self.workers,
            interrupt,
            weights: None,
            allocator: None,
            states: None,
            seeds: None,
        };
        self.run_task(input, &task, None)
    }

    fn run_task(&self, input: &mut Input, task: &Task, out: Option<Array>) -> Result<State> {
        self.check_weights(task.weights, task.plan, task.rows.end, input.device())?;
        pipeline::run(&*self.backend, task, input, out).map_err(|error| {
            if matches!(error.kind, ErrorKind::OutOfMemory) {
                self.empty_cache();
            }
            if error.row.is_some() { input.locate(error) } else { error }
        })
    }
}
