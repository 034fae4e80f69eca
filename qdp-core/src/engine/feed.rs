//! Batches of data sets in an order that the caller gives. One thread reads the next window of rows while
//! others encode the next batches.

use std::ops::Range;
use std::sync::{Arc, mpsc};

use super::Engine;
use super::dataset::{Dataset, Order, Values, Window};
use super::prefetch::{Prefetcher, receive};
use super::request::Request;
use crate::base::error::{Error, Result};
use crate::base::workers::{Cancel, Interrupt, pieces};
use crate::io::data::Data;
use crate::io::input::{Input, load, read_into};
use crate::io::selection::{Reading, Selection};
use crate::memory::array::{Array, Device};
use crate::memory::state::State;
use crate::program::Program;
use crate::program::plan::Plan;

/// Threads that take turns at the batches, so that one uploads while another waits for its kernels.
const ENCODERS: usize = 2;

/// States, and their labels if the data set has any.
pub type Labelled = (State, Option<Values>);

/// With the qubits, if they are stated.
type Encoding = (Arc<Program>, Option<u32>);

type Windows = Box<dyn FnMut(Interrupt) -> Result<Option<Window>> + Send>;

/// The windows of the orders that come. Files are read ahead by a thread; rows in memory need none.
fn windows(orders: mpsc::Receiver<(Arc<Dataset>, Order)>, read_ahead: bool) -> Result<Windows> {
    let next = move |interrupt: Interrupt| {
        receive(&orders, interrupt)?.map(|(dataset, order)| dataset.window(order, interrupt)).transpose()
    };
    if !read_ahead {
        return Ok(Box::new(next));
    }
    let mut reader = Prefetcher::serial(next)?;
    Ok(Box::new(move |interrupt| reader.next(interrupt)))
}

/// The rows themselves, on the host and in the engine's precision.
fn gather(engine: &Engine, input: Input, interrupt: Interrupt) -> Result<State> {
    let (complex, mut source) = (engine.precision.dtype(), input.into_source());
    let dtype = if source.layout().dtype.is_complex() { complex } else { complex.real() };
    let all = 0..source.rows(usize::MAX)?;
    State::of(load(&mut *source, &[all], dtype, &engine.workers, interrupt)?, Device::Cpu)
}

/// All rows, in the dtype that the engine's device would be sent. `encoding` tells what they are for.
fn copy(engine: &Engine, data: Data, encoding: Option<&Encoding>, interrupt: Interrupt) -> Result<Array> {
    let mut source =
        Input::open(data, Reading { selection: &Selection::default(), batch: true }, &Cancel::default())?
            .into_source();
    let (given, width, all) = (source.layout().dtype, source.layout().width, 0..source.rows(usize::MAX)?);
    // Rows that do not fit the encoding are refused when their turn comes.
    let plan =
        |(program, qubits): &Encoding| Plan::new(program, *qubits, width, given, engine.precision).ok();
    let on_gpu = encoding.filter(|_| engine.backend.device() != Device::Cpu);
    let mut dtype = on_gpu.and_then(plan).and_then(|plan| plan.narrowed(given)).unwrap_or(given);
    loop {
        let mut array = engine.backend.room_for_copy([all.len(), width], dtype)?;
        // SAFETY: the array is new.
        let memory = unsafe { array.bytes_mut() }.unwrap_or_default();
        let stretches = std::slice::from_ref(&all);
        if read_into(memory, &mut *source, stretches, dtype, &engine.workers, interrupt)? || dtype == given {
            return Ok(array);
        }
        dtype = given;
    }
}

fn make(
    window: &Window,
    batch: Range<usize>,
    work: impl FnOnce(Input) -> Result<State>,
    interrupt: Interrupt,
) -> Result<Labelled> {
    let (dataset, places) = (&window.dataset, &window.places[batch.clone()]);
    let states = work(window.features.pick(places)).map_err(|error| match error.row {
        Some(row) => dataset.locate(error.at_row(window.rows[batch.start + row])),
        None => error,
    })?;
    let labels = window.labels.as_ref().map(|labels| dataset.values(labels, places, interrupt));
    Ok((states, labels.transpose()?))
}

/// It ends after an error, and dropping it stops its threads.
pub struct Feed {
    orders: Option<mpsc::Sender<(Arc<Dataset>, Order)>>,
    batches: Prefetcher<Labelled>,
    process: u32,
    engine: Engine,
    encoding: Option<Encoding>,
}

impl Feed {
    /// Only the encoding and the qubits of `request` are used, and without one a batch is the rows themselves.
    /// `prefetch` batches are made or being made, counting from the one that was last asked for. With two, their
    /// input and the caller's last batch take the memory of four.
    /// `from_files` tells that the data sets will be stored ones.
    pub fn start(
        engine: &Engine,
        request: Option<&Request>,
        batch_size: usize,
        prefetch: usize,
        from_files: bool,
    ) -> Result<Self> {
        let (orders, received) = mpsc::channel();
        let mut windows = windows(received, from_files)?;
        let mut left = Vec::new().into_iter();
        let claim = move |interrupt: Interrupt| {
            if left.len() == 0 {
                let Some(window) = windows(interrupt)?.map(Arc::new) else { return Ok(None) };
                let batches = pieces(0..window.rows.len(), batch_size).map(|batch| (window.clone(), batch));
                left = batches.collect::<Vec<_>>().into_iter();
            }
            Ok(left.next())
        };
        let encoders = ENCODERS.min(engine.workers().threads);
        let (engine, encoding) =
            (engine.clone(), request.map(|request| (request.program.clone(), request.qubits)));
        let kept = (engine.clone(), encoding.clone());
        let make = move |(window, batch): (Arc<Window>, _), interrupt: Interrupt| {
            let work = |input| match encoding.clone() {
                Some((program, qubits)) => engine.encode_ahead(
                    input,
                    &Request { qubits, interrupt, ..Request::new(program) },
                    encoders,
                ),
                None => gather(&engine, input, interrupt),
            };
            make(&window, batch, work, interrupt)
        };
        let batches = Prefetcher::parallel(encoders, prefetch, claim, make)?;
        Ok(Self {
            orders: Some(orders),
            batches,
            process: std::process::id(),
            engine: kept.0,
            encoding: kept.1,
        })
    }

    /// Queues rows, which come out in batches of their own. A full batch is made of one order's rows alone.
    pub fn submit(&mut self, dataset: Arc<Dataset>, order: Order) {
        if let Some(orders) = self.orders.as_ref().filter(|_| self.process == std::process::id()) {
            drop(orders.send((dataset, order)));
        }
    }

    /// As [`Self::submit`], for all rows of host data that can be read only during this call.
    pub fn submit_copy(&mut self, data: Data, interrupt: Interrupt) -> Result<()> {
        if self.process != std::process::id() {
            return Err(Error::started_before_fork());
        }
        let array = copy(&self.engine, data, self.encoding.as_ref(), interrupt)?;
        let (order, workers) =
            (Order { rows: (0..array.rows()).collect(), blocks: None }, self.engine.workers());
        let dataset = Dataset::open(Data::Array(array), &Selection::default(), true, workers, interrupt)?;
        self.submit(Arc::new(dataset), order);
        Ok(())
    }

    /// The next batch of the rows that were submitted. If none are left, this waits for more.
    pub fn next_batch(&mut self, interrupt: Interrupt) -> Result<Labelled> {
        self.batches.next(interrupt)?.ok_or_else(|| Error::invalid("the loader's iterator has been closed"))
    }

    /// Stops the threads.
    pub fn close(&mut self) {
        // This wakes those that wait for an order. In a forked child, the channel's lock may be held for ever.
        match self.orders.take() {
            orders if self.process == std::process::id() => drop(orders),
            inherited => std::mem::forget(inherited),
        }
        self.batches.close();
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.close();
    }
}
