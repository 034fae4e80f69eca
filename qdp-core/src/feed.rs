//! Batches of a data set in an order that the caller gives. One thread reads the next window of rows while
//! another encodes the next batches.

use std::sync::{Arc, mpsc};

use crate::ahead::{Ahead, receive};
use crate::dataset::Window;
use crate::{Dataset, Engine, Error, Interrupt, Order, Request, Result, State, Values};

/// States, and their labels if the data set has any.
pub type Labelled = (State, Option<Values>);

/// It ends after an error, and dropping it stops its threads.
pub struct Feed {
    /// Goes first when dropped, which wakes the reading thread.
    orders: Option<mpsc::Sender<Order>>,
    batches: Ahead<Labelled>,
}

impl Feed {
    /// Only the encoding and the qubits of `request` are used. Up to `queued` batches wait to be taken.
    pub fn start(
        engine: Engine,
        dataset: Arc<Dataset>,
        request: &Request,
        batch_size: usize,
        queued: usize,
    ) -> Result<Self> {
        let (orders, received) = mpsc::channel();
        let reader = dataset.clone();
        let mut windows = Ahead::start(0, move |interrupt| {
            receive(&received, interrupt)?.map(|order| reader.window(order, interrupt)).transpose()
        })?;

        let (encoding, qubits) = (request.encoding.clone(), request.qubits);
        let (mut current, mut done) = (None::<Window>, 0);
        let batches = Ahead::start(queued, move |interrupt| {
            // The window that is used up goes before the next is taken, so that at most two are held.
            current.take_if(|window| done == window.rows.len());
            if current.is_none() {
                (current, done) = (windows.next(interrupt)?, 0);
            }
            let Some(window) = &current else { return Ok(None) };
            let batch = done..window.rows.len().min(done.saturating_add(batch_size));
            done = batch.end;
            let places = &window.places[batch.clone()];
            let request = Request { qubits, interrupt, ..Request::new(encoding.clone()) };
            let states = engine.encode_input(window.features.pick(places), &request).map_err(|error| {
                match error.row {
                    Some(row) => dataset.locate(error.at_row(window.rows[batch.start + row])),
                    None => error,
                }
            })?;
            let labels = window.labels.as_ref().map(|labels| dataset.values(labels, places, interrupt));
            Ok(Some((states, labels.transpose()?)))
        })?;
        Ok(Self { orders: Some(orders), batches })
    }

    /// Queues rows, which come out in batches of their own. A full batch is made of one order's rows alone.
    pub fn submit(&self, order: Order) {
        // A feed that has failed tells so when its next batch is asked for.
        drop(self.orders.as_ref().map(|orders| orders.send(order)));
    }

    /// The next batch of the rows that were submitted. If none are left, this waits for more.
    pub fn next_batch(&mut self, interrupt: Interrupt) -> Result<Labelled> {
        self.batches.next(interrupt)?.ok_or_else(|| Error::invalid("the loader's iterator has been closed"))
    }

    /// Stops the threads.
    pub fn close(&mut self) {
        self.orders = None;
        self.batches.close();
    }
}
