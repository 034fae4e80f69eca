//! An engine's threads, and the ways in which work is spread over them.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::error::{Error, ErrorKind, Result, catch_panic};
use super::sync::{BriefMutex, Mutex};

/// Called on the caller's thread during long work. An error stops the work and is handed back.
pub type Interrupt<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// How often a waiting caller is asked whether to go on.
pub(crate) const POLL: Duration = Duration::from_millis(50);

/// Work on fewer bytes takes less time than waking a thread.
const SMALL_BYTES: usize = 512 << 10;

/// Tells running work that its caller has left.
#[derive(Clone, Default)]
pub(crate) struct Cancel(Arc<AtomicBool>);

impl Cancel {
    pub fn request(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        if self.0.load(Relaxed) { Err(Error::new(ErrorKind::Cancelled, "cancelled")) } else { Ok(()) }
    }
}

thread_local! {
    static CALLBACKS: Cell<usize> = const { Cell::new(0) };
}

/// Runs code of the caller's that the core has called, on whichever thread. Such code may drop anything, as a
/// garbage collector does, so meanwhile this thread waits for no other to end.
pub fn in_callback<T>(callback: impl FnOnce() -> Result<T>) -> Result<T> {
    CALLBACKS.set(CALLBACKS.get() + 1);
    let result = catch_panic(callback);
    CALLBACKS.set(CALLBACKS.get() - 1);
    result
}

pub(crate) fn is_in_callback() -> bool {
    CALLBACKS.get() > 0
}

/// Threads that an engine and its data sets share. They start when they are first needed.
pub struct Workers {
    pub(crate) threads: usize,
    /// Made on first use, with the id of the process that has the threads.
    pool: BriefMutex<Option<(u32, Arc<ThreadPool>)>>,
}

impl Workers {
    /// By default, as many as this process may use.
    pub fn new(threads: Option<usize>) -> Self {
        let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        Self { threads, pool: BriefMutex::new(None) }
    }

    fn pool(&self) -> Result<Arc<ThreadPool>> {
        let mut slot = self.pool.lock();
        let process = std::process::id();
        match slot.take() {
            Some((owner, pool)) if owner == process => return Ok(slot.insert((owner, pool)).1.clone()),
            // A forked child has none of the threads, and could wait for ever on their locks.
            inherited => std::mem::forget(inherited),
        }
        let builder =
            ThreadPoolBuilder::new().num_threads(self.threads).thread_name(|index| format!("qdp-{index}"));
        let pool = builder.build().map_err(|error| {
            Error::new(ErrorKind::OutOfMemory, format_args!("cannot start threads ({error}); lower threads="))
        })?;
        Ok(slot.insert((process, Arc::new(pool))).1.clone())
    }

    /// Runs work that touches about `bytes` of memory. Inside it, [`each`] uses these threads.
    pub(crate) fn run<T: Send>(
        &self,
        bytes: usize,
        interrupt: Interrupt,
        work: impl FnOnce(&Cancel) -> Result<T> + Send,
    ) -> Result<T> {
        let cancel = &Cancel::default();
        if bytes <= SMALL_BYTES || rayon::current_thread_index().is_some() {
            return catch_panic(|| work(cancel));
        }
        let (sender, receiver) = mpsc::sync_channel(1);
        self.pool()?.in_place_scope(|scope| {
            scope.spawn(move |_| drop(sender.send(catch_panic(|| work(cancel)))));
            loop {
                match receiver.recv_timeout(POLL) {
                    Ok(result) => return result,
                    Err(_) => interrupt().inspect_err(|_| cancel.request())?,
                }
            }
        })
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        std::mem::forget(self.pool.lock().take_if(|(owner, _)| *owner != std::process::id()));
    }
}

/// The threads that [`each`] would use here.
pub(crate) fn available_threads() -> usize {
    rayon::current_thread_index().map_or(1, |_| rayon::current_num_threads())
}

/// Runs `task` for each index below `count`: in parallel inside [`Workers::run`], and in order elsewhere.
///
/// Returns the error of the lowest index that failed. Every task before that one has run.
pub(crate) fn each(count: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    if count <= 1 || rayon::current_thread_index().is_none() {
        return (0..count).try_for_each(task);
    }
    let failed = AtomicUsize::new(count);
    let run = |index: usize| {
        if index > failed.load(Relaxed) {
            return Ok(());
        }
        catch_panic(|| task(index)).inspect_err(|_| _ = failed.fetch_min(index, Relaxed))
    };
    (0..count).into_par_iter().with_max_len(1).map(run).reduce(|| Ok(()), Result::and)
}

/// [`each`] over items that the tasks take by value, such as disjoint slices.
pub(crate) fn each_item<T: Send>(
    items: impl IntoIterator<Item = T>,
    task: impl Fn(usize, T) -> Result<()> + Sync,
) -> Result<()> {
    if rayon::current_thread_index().is_none() {
        return items.into_iter().enumerate().try_for_each(|(index, item)| task(index, item));
    }
    let items: Vec<_> = items.into_iter().map(|item| Mutex::new(Some(item))).collect();
    each(items.len(), &|index| task(index, items[index].lock().take().expect("each index runs once")))
}

/// [`each`], keeping the results in order.
pub(crate) fn collect<T: Send>(count: usize, task: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let mut results: Vec<Option<T>> = (0..count).map(|_| None).collect();
    each_item(&mut results, |index, slot| task(index).map(|result| *slot = Some(result)))?;
    Ok(results.into_iter().flatten().collect())
}

/// Cuts `range` into consecutive pieces of at most `step`.
pub(crate) fn pieces(
    range: std::ops::Range<usize>,
    step: usize,
) -> impl Iterator<Item = std::ops::Range<usize>> {
    let (end, step) = (range.end, step.max(1));
    range.step_by(step).map(move |start| start..end.min(start.saturating_add(step)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_failure_wins_and_everything_before_it_ran() {
        let ran = AtomicUsize::new(0);
        let task = |index| match index {
            0..400 => Ok(_ = ran.fetch_add(1, Relaxed)),
            _ => Err(Error::invalid("bad").at_row(index)),
        };
        let error = Workers::new(Some(4)).run(usize::MAX, &|| Ok(()), |_| each(1000, &task)).unwrap_err();
        assert_eq!((error.row, ran.into_inner()), (Some(400), 400));
    }

    #[test]
    fn an_interrupt_cancels_the_work() {
        let wait = |cancel: &Cancel| -> Result<()> {
            loop {
                cancel.check()?;
            }
        };
        let error = Workers::new(Some(1)).run(usize::MAX, &|| Err(Error::invalid("stop")), wait).unwrap_err();
        assert_eq!(error.message, "stop");
    }
}
