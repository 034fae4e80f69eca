//! One remote object. The stretches that a reader expects to need are fetched in blocks, several at a time and
//! ahead of it, and a bounded cache keeps them for its second look.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use object_store::{GetOptions, ObjectMeta};

use super::{Store, client};
use crate::base::error::{Error, Result};
use crate::base::sync::Mutex;

/// What is fetched to learn the object's size.
pub(super) const HEAD_BYTES: u64 = 8;
const BLOCK_BYTES: u64 = 4 << 20;
/// Blocks that are fetched beyond the one that is being read.
const AHEAD: usize = 8;
/// The pipeline's chunk, whose page headers are all read before its pages, and the blocks ahead of it.
const CACHE_BYTES: u64 = 192 << 20;
/// So many stretches can be read side by side without pushing each other's blocks out of the cache.
const SIDE_BY_SIDE: usize = 4;

type Download = Shared<BoxFuture<'static, Result<Bytes>>>;

#[derive(Default)]
struct Cache {
    /// Blocks by number. The one that was wanted last is at the back.
    blocks: VecDeque<(usize, Download)>,
    process: u32,
}

pub(in crate::io) struct Object {
    store: Arc<Store>,
    meta: ObjectMeta,
    head: Bytes,
    /// In ascending order.
    blocks: OnceLock<Vec<Range<u64>>>,
    cache: Mutex<Cache>,
    failure: Mutex<Option<Error>>,
}

pub(super) fn check_same(first: &ObjectMeta, now: &ObjectMeta) -> Result<()> {
    let version = |meta: &ObjectMeta| {
        (meta.size, meta.e_tag.clone(), meta.e_tag.is_none().then_some(meta.last_modified))
    };
    if version(first) == version(now) { Ok(()) } else { Err(Error::changed()) }
}

impl Object {
    pub(super) fn new(store: Arc<Store>, meta: ObjectMeta, head: Bytes) -> Self {
        Self {
            store,
            meta,
            head,
            blocks: OnceLock::new(),
            cache: Mutex::default(),
            failure: Mutex::default(),
        }
    }

    pub fn len(&self) -> u64 {
        self.meta.size
    }

    /// The first failure of a read since this was last asked.
    pub fn take_failure(&self) -> Option<Error> {
        self.failure.lock().take()
    }

    /// Tells what will be read. The stretches of a group are read side by side, and the groups in turn.
    pub fn expect(&self, groups: impl Iterator<Item = Vec<Range<u64>>>) {
        let fits = |group: &Vec<Range<u64>>| {
            group.len() <= SIDE_BY_SIDE
                || group.iter().map(|range| range.end - range.start).sum::<u64>() <= CACHE_BYTES / 2
        };
        let mut stretches: Vec<_> = groups.filter(fits).flatten().collect();
        stretches.sort_by_key(|stretch| stretch.start);
        let mut blocks: Vec<Range<u64>> = Vec::new();
        for Range { mut start, end } in stretches {
            if let Some(last) = blocks.last_mut().filter(|last| last.end >= start) {
                last.end = end.min(last.start + BLOCK_BYTES).max(last.end);
                start = last.end;
            }
            blocks.extend(
                (start..end).step_by(BLOCK_BYTES as usize).map(|start| start..end.min(start + BLOCK_BYTES)),
            );
        }
        _ = self.blocks.set(blocks);
    }

    fn download(&self, range: Range<u64>) -> Result<Download> {
        let (client, meta, len) = (self.store.client()?, self.meta.clone(), range.end - range.start);
        let request = client::fetch(
            client.objects.clone(),
            meta.location.clone(),
            GetOptions::new().with_range(Some(range)),
        );
        let answer = client.runtime().spawn(request).map(move |answer| {
            let (now, bytes) = answer.map_err(Error::damaged)??;
            check_same(&meta, &now)?;
            if bytes.len() as u64 == len {
                Ok(bytes)
            } else {
                Err(Error::damaged("the server sent another length than it said"))
            }
        });
        Ok(answer.boxed().shared())
    }

    fn block(&self, blocks: &[Range<u64>], number: usize) -> Result<Download> {
        let mut cache = self.cache.lock();
        if std::mem::replace(&mut cache.process, std::process::id()) != std::process::id() {
            std::mem::forget(std::mem::take(&mut cache.blocks));
        }
        let mut touch = |number: usize| -> Result<Download> {
            let place = cache.blocks.iter().rposition(|block| block.0 == number);
            let kept = place.and_then(|place| cache.blocks.remove(place)).map(|block| block.1);
            let download = kept
                .filter(|download| !matches!(download.peek(), Some(Err(_))))
                .map_or_else(|| self.download(blocks[number].clone()), Ok)?;
            cache.blocks.push_back((number, download.clone()));
            Ok(download)
        };
        let wanted = touch(number)?;
        (number + 1..blocks.len()).take(AHEAD).try_for_each(|next| touch(next).map(drop))?;
        // A small block counts for more, which bounds the search.
        let bytes =
            |block: &(usize, Download)| (blocks[block.0].end - blocks[block.0].start).max(BLOCK_BYTES / 64);
        while cache.blocks.iter().map(bytes).sum::<u64>() > CACHE_BYTES {
            cache.blocks.pop_front();
        }
        Ok(wanted)
    }

    /// Bytes from `start` on: at least one, and none beyond `end`.
    fn some(&self, start: u64, end: u64) -> Result<Bytes> {
        let blocks = self.blocks.get().map_or(&[][..], Vec::as_slice);
        let number = blocks.partition_point(|block| block.end <= start);
        let (first, bytes) = match blocks.get(number).filter(|block| block.start <= start) {
            Some(block) => (block.start, self.store.wait(self.block(blocks, number)?)?),
            None if end <= self.head.len() as u64 => (0, self.head.clone()),
            None => (start, self.store.wait(self.download(start..end.min(start + 4 * BLOCK_BYTES))?)?),
        };
        Ok(bytes.slice((start - first) as usize..bytes.len().min((end - first) as usize)))
    }

    pub fn read(&self, mut start: u64, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let bytes = self.some(start, start + out.len() as u64);
            let bytes =
                bytes.inspect_err(|error| _ = self.failure.lock().get_or_insert_with(|| error.clone()))?;
            out[..bytes.len()].copy_from_slice(&bytes);
            (start, out) = (start + bytes.len() as u64, &mut out[bytes.len()..]);
        }
        Ok(())
    }
}
