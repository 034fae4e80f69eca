//! Batches of a data set in an order that the caller gives. One thread reads the next window of rows while
//! others encode the next batches.

use std::ops::Range;
use std::sync::{Arc, mpsc};

use crate::ahead::{Ahead, receive};
use crate::dataset::Window;
use crate::workers::pieces;
use crate::{Dataset, Encoding, Engine, Error, Interrupt, Order, Request, Result, State, Values};

/// Threads that take turns at the batches, so that one uploads while another waits for its kernels.
const ENCODERS: usize = 2;

/// States, and their labels if the data set has any.
pub type Labelled = (State, Option<Values>);

type Windows = Box<dyn FnMut(Interrupt) -> Result<Option<Arc<Window>>> + Send>;

/// Makes every [`ENCODERS`]th batch.
struct Encoder {
    engine: Engine,
    dataset: Arc<Dataset>,
    encoding: Encoding,
    qubits: Option<u32>,
    batch_size: usize,
    windows: Windows,
    /// The window, and the batches of it that are yet to come.
    current: Option<(Arc<Window>, std::vec::IntoIter<Range<usize>>)>,
    /// Batches of the others before the next of ours.
    skip: usize,
}

impl Encoder {
    fn next(&mut self, allowed: &mpsc::Receiver<()>, interrupt: Interrupt) -> Result<Option<Labelled>> {
        loop {
            // A window that is used up goes before the next is taken, so that few are held.
            if let Some((window, mut batches)) = self.current.take() {
                let left = batches.len();
                if let Some(batch) = batches.nth(self.skip) {
                    let Some(()) = receive(allowed, interrupt)? else { return Ok(None) };
                    let made = self.encode(&window, batch, interrupt);
                    (self.current, self.skip) = (Some((window, batches)), ENCODERS - 1);
                    return made.map(Some);
                }
                self.skip -= left;
            }
            let Some(window) = (self.windows)(interrupt)? else { return Ok(None) };
            let batches: Vec<_> = pieces(0..window.rows.len(), self.batch_size).collect();
            self.current = Some((window, batches.into_iter()));
        }
    }

    fn encode(&self, window: &Window, batch: Range<usize>, interrupt: Interrupt) -> Result<Labelled> {
        let places = &window.places[batch.clone()];
        let request = Request { qubits: self.qubits, interrupt, ..Request::new(self.encoding.clone()) };
        let states =
            self.engine.encode_input(window.features.pick(places), &request).map_err(
                |error| match error.row {
                    Some(row) => self.dataset.locate(error.at_row(window.rows[batch.start + row])),
                    None => error,
                },
            )?;
        let labels = window.labels.as_ref().map(|labels| self.dataset.values(labels, places, interrupt));
        Ok((states, labels.transpose()?))
    }
}

/// The windows of the orders that come. Files are read ahead by a thread; rows in memory need none.
fn windows(dataset: Arc<Dataset>, orders: mpsc::Receiver<Order>) -> Result<Windows> {
    let stored = dataset.is_stored();
    let next = move |interrupt: Interrupt| {
        receive(&orders, interrupt)?.map(|order| dataset.window(order, interrupt).map(Arc::new)).transpose()
    };
    if !stored {
        return Ok(Box::new(next));
    }
    let mut reader = Ahead::start(0, next)?;
    Ok(Box::new(move |interrupt| reader.next(interrupt)))
}

/// The same windows for each encoder. The first takes them, and passes them on.
fn share(mut windows: Windows) -> Vec<Windows> {
    let (senders, receivers): (Vec<_>, Vec<_>) = (1..ENCODERS).map(|_| mpsc::channel()).unzip();
    let first: Windows = Box::new(move |interrupt| {
        let window = windows(interrupt);
        senders.iter().for_each(|sender| drop(sender.send(window.clone())));
        window
    });
    let follow = |receiver| {
        Box::new(move |interrupt: Interrupt| receive(&receiver, interrupt)?.unwrap_or(Ok(None))) as Windows
    };
    std::iter::once(first).chain(receivers.into_iter().map(follow)).collect()
}

/// It ends after an error, and dropping it stops its threads.
pub struct Feed {
    /// These two go first when the feed is dropped, which wakes the threads that wait on them.
    orders: Option<mpsc::Sender<Order>>,
    /// An encoder starts a batch only once it is allowed to.
    allowances: Vec<mpsc::Sender<()>>,
    encoders: Vec<Ahead<Labelled>>,
    prefetch: usize,
    allowed: usize,
    taken: usize,
    process: u32,
}

impl Feed {
    /// Only the encoding and the qubits of `request` are used. `prefetch` batches are made or being made, counting
    /// from the one that was last asked for. With two, their input and the caller's last batch take the memory of four.
    pub fn start(
        engine: &Engine,
        dataset: &Arc<Dataset>,
        request: &Request,
        batch_size: usize,
        prefetch: usize,
    ) -> Result<Self> {
        let (orders, received) = mpsc::channel();
        let windows = share(windows(dataset.clone(), received)?);
        let prefetch = prefetch.max(1);
        let mut feed = Self {
            orders: Some(orders),
            allowances: Vec::new(),
            encoders: Vec::new(),
            prefetch,
            allowed: 0,
            taken: 0,
            process: std::process::id(),
        };
        for (skip, windows) in windows.into_iter().enumerate() {
            let (engine, dataset, encoding) = (engine.clone(), dataset.clone(), request.encoding.clone());
            let mut encoder = Encoder {
                engine,
                dataset,
                encoding,
                qubits: request.qubits,
                batch_size,
                windows,
                current: None,
                skip,
            };
            let (allowance, allowed) = mpsc::channel();
            feed.allowances.push(allowance);
            feed.encoders.push(Ahead::start(prefetch, move |interrupt| encoder.next(&allowed, interrupt))?);
        }
        Ok(feed)
    }

    fn allow(&mut self) {
        while self.allowed < self.taken + self.prefetch {
            // An encoder that has failed tells so when its batch is asked for.
            _ = self.allowances.get(self.allowed % ENCODERS).map(|allowance| allowance.send(()));
            self.allowed += 1;
        }
    }

    /// Queues rows, which come out in batches of their own. A full batch is made of one order's rows alone.
    pub fn submit(&mut self, order: Order) {
        self.allow();
        drop(self.orders.as_ref().map(|orders| orders.send(order)));
    }

    /// The next batch of the rows that were submitted. If none are left, this waits for more.
    pub fn next_batch(&mut self, interrupt: Interrupt) -> Result<Labelled> {
        self.allow();
        let batch = self.encoders[self.taken % ENCODERS].next(interrupt)?;
        self.taken += usize::from(batch.is_some());
        batch.ok_or_else(|| Error::invalid("the loader's iterator has been closed"))
    }

    /// Stops the threads.
    pub fn close(&mut self) {
        let senders = (self.orders.take(), std::mem::take(&mut self.allowances));
        // In a forked child, a channel's lock may be held by a thread that the child lacks.
        if self.process == std::process::id() {
            drop(senders)
        } else {
            std::mem::forget(senders)
        }
        self.encoders.iter_mut().for_each(Ahead::close);
    }
}
