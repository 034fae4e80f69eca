use std::collections::HashMap;

use super::*;
use crate::base::sync::Mutex;

const CAPACITY: usize = 64 << 20;

/// Memory that only keeps books. A fence is the time at which it was made.
#[derive(Default)]
struct Ledger(Mutex<Books>);

#[derive(Default)]
struct Books {
    live: HashMap<usize, usize>,
    clock: usize,
    fences_fail: bool,
}

impl Ledger {
    fn tick(&self) -> usize {
        let mut books = self.0.lock();
        books.clock += 1;
        books.clock
    }

    fn held(&self) -> usize {
        self.0.lock().live.values().sum()
    }
}

impl Memory for Ledger {
    type Fence = usize;

    fn name(&self) -> String {
        "paper".into()
    }

    fn total(&self) -> usize {
        CAPACITY
    }

    fn available(&self) -> usize {
        CAPACITY - self.held()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<usize>> {
        let address = (bytes <= self.available()).then(|| self.tick());
        self.0.lock().live.extend(address.map(|address| (address, bytes)));
        Ok(address)
    }

    unsafe fn free(&self, address: usize, bytes: usize) {
        assert_eq!(self.0.lock().live.remove(&address), Some(bytes));
    }

    fn fence(&self) -> Option<usize> {
        let now = self.tick();
        (!self.0.lock().fences_fail).then_some(now)
    }
}

#[test]
fn random_use_keeps_every_promise() {
    const LIMIT: usize = 16 << 20;
    let mut seed = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = move |below: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % below
    };
    let pool = Pool::new(Ledger::default(), Some(LIMIT));
    let mut blocks: Vec<Block<Ledger>> = Vec::new();
    let mut busy_until = HashMap::new();
    let mut reused = 0;
    for _ in 0..20_000 {
        match random(20) {
            0..10 => {
                let bytes = (1 + random(3)) << random(24);
                match pool.take(bytes) {
                    Ok((block, fence)) => {
                        assert!(
                            block.len() >= bytes && blocks.iter().all(|other| other.address != block.address)
                        );
                        if let Some(released) = busy_until.remove(&block.address) {
                            assert!(fence > Some(released), "reused without a fence made after the release");
                            reused += 1;
                        }
                        blocks.push(block);
                    }
                    Err(error) => {
                        assert!(matches!(error.kind, ErrorKind::OutOfMemory));
                        assert_eq!(pool.stats().cached_bytes, 0);
                    }
                }
            }
            10..18 if !blocks.is_empty() => {
                let block = blocks.swap_remove(random(blocks.len()));
                busy_until.insert(block.address, pool.memory.tick());
            }
            // SAFETY: nothing is ever queued on this memory.
            18 if !blocks.is_empty() => unsafe { blocks.swap_remove(random(blocks.len())).release_idle() },
            _ => pool.memory.0.lock().fences_fail = random(4) == 0,
        }
        let stats = pool.stats();
        assert_eq!(stats.in_use_bytes, blocks.iter().map(Block::len).sum::<usize>());
        assert_eq!(stats.in_use_bytes + stats.cached_bytes, pool.memory.held());
        assert!(stats.cached_bytes <= LIMIT && stats.peak_bytes >= stats.in_use_bytes);
    }
    assert!(reused > 1000);
    pool.close();
    blocks.clear();
    assert_eq!(pool.memory.held(), 0);
}
