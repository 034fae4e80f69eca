//! Threads that make items ahead of the one who takes them, in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread::JoinHandle;

use crate::base::error::{Error, ErrorKind, Result, catch_panic};
use crate::base::sync::Mutex;
use crate::base::workers::{Cancel, Interrupt, POLL, is_in_callback};

const THREAD_NAME: &str = "qdp-stream";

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

/// Leave to make one item, and where to send it.
type Ticket<T> = SyncSender<Result<Option<T>>>;

struct Running<T> {
    tickets: Sender<Ticket<T>>,
    /// The items that have tickets, oldest first.
    coming: VecDeque<Receiver<Result<Option<T>>>>,
    depth: usize,
    cancel: Cancel,
    threads: Vec<JoinHandle<()>>,
    /// What the threads work on. It is held so that borrowed input is released on the taker's thread.
    work: Arc<dyn Send + Sync>,
    process: u32,
}

impl<T> Running<T> {
    fn issue_tickets(&mut self) {
        while self.coming.len() < self.depth {
            let (ticket, item) = mpsc::sync_channel(1);
            // Once the threads have ended, a lost ticket reads as the end.
            drop(self.tickets.send(ticket));
            self.coming.push_back(item);
        }
    }
}

/// It ends after an error, and dropping it stops its threads.
pub(crate) struct Prefetcher<T>(Option<Running<T>>);

impl<T: Send + 'static> Prefetcher<T> {
    /// One thread calls `next` until it gives `None`, an item ahead of the taker.
    pub fn serial(next: impl FnMut(Interrupt) -> Result<Option<T>> + Send + 'static) -> Result<Self> {
        Self::parallel(1, 2, next, |item, _| Ok(item))
    }

    /// The threads take turns to call `claim` until it gives `None`, and `make` its jobs into items side by
    /// side. `depth` items are made or being made, counting from the one that was last asked for.
    pub fn parallel<Job>(
        threads: usize,
        depth: usize,
        claim: impl FnMut(Interrupt) -> Result<Option<Job>> + Send + 'static,
        make: impl Fn(Job, Interrupt) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (tickets, issued) = mpsc::channel::<Ticket<T>>();
        let work = Arc::new((Mutex::new((Some(issued), claim)), make));
        let cancel = Cancel::default();
        let spawn = |_| {
            let (work, cancel) = (work.clone(), cancel.clone());
            std::thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
                let ((queue, make), interrupt) = (&*work, || cancel.check());
                loop {
                    let mut turn = queue.lock();
                    let (issued, claim) = &mut *turn;
                    let Some(ticket) = issued.as_ref().and_then(|issued| issued.recv().ok()) else { return };
                    let job = interrupt().and_then(|()| catch_panic(|| claim(&interrupt)));
                    issued.take_if(|_| !matches!(job, Ok(Some(_))));
                    drop(turn);
                    let item =
                        job.and_then(|job| job.map(|job| catch_panic(|| make(job, &interrupt))).transpose());
                    drop(ticket.send(item));
                }
            })
        };
        let threads = (0..threads).map(spawn).collect::<Result<_, _>>().map_err(|error| {
            Error::new(ErrorKind::OutOfMemory, format_args!("cannot start a thread: {error}"))
        })?;
        let (coming, depth, process) = (VecDeque::new(), depth.max(1), std::process::id());
        let mut running = Running { tickets, coming, depth, cancel, threads, work, process };
        running.issue_tickets();
        Ok(Self(Some(running)))
    }

    /// The next item. After an interrupt it can be asked for again.
    pub fn next(&mut self, interrupt: Interrupt) -> Result<Option<T>> {
        let item = match &mut self.0 {
            None => Ok(None),
            Some(running) if running.process != std::process::id() => Err(Error::started_before_fork()),
            Some(running) => {
                running.issue_tickets();
                let item = receive(&running.coming[0], interrupt)?;
                running.coming.pop_front();
                item.unwrap_or(Ok(None))
            }
        };
        if !matches!(item, Ok(Some(_))) {
            self.close();
        }
        item
    }
}

impl<T> Prefetcher<T> {
    pub fn close(&mut self) {
        match self.0.take() {
            Some(Running { tickets, coming, cancel, threads, work, process, .. })
                if process == std::process::id() =>
            {
                cancel.request();
                drop((tickets, coming));
                // A caller's callback can drop this on a thread that its own threads are waiting for.
                if !is_in_callback() {
                    threads.into_iter().for_each(|thread| drop(thread.join()));
                }
                drop(work);
            }
            inherited => std::mem::forget(inherited),
        }
    }
}

impl<T> Drop for Prefetcher<T> {
    fn drop(&mut self) {
        self.close();
    }
}
