//! Memory that several threads fill side by side: how rows reach a back end.

use std::marker::PhantomData;
use std::ops::Range;

use crate::base::error::Result;
use crate::base::sync::Mutex;

/// The most input bytes in a chunk, unless one row is larger. It is many pages for each thread to decode,
/// and two chunks stay within the working space that a call may take.
const CHUNK_BYTES: usize = 128 << 20;

/// The rows that are staged at a time.
pub(crate) fn chunk_rows(row_bytes: usize) -> usize {
    (CHUNK_BYTES / row_bytes.max(1)).max(1)
}

pub(crate) trait Staging: Sync {
    /// A way to write these bytes. It may panic if they are out of bounds, or if another cursor has some of them.
    fn cursor(&self, bytes: Range<usize>) -> Box<dyn Cursor + '_>;
}

pub(crate) trait Cursor {
    /// The next bytes, to be filled at once: as many as asked for, or fewer but a whole number of values.
    fn advance(&mut self, bytes: usize) -> Result<&mut [u8]>;
    fn flush(&mut self) -> Result<()>;
}

pub(crate) struct HostStaging<'a> {
    address: usize,
    length: usize,
    /// The bytes that cursors have. No two overlap.
    lent: Mutex<Vec<Range<usize>>>,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> HostStaging<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        let (address, length) = (bytes.as_mut_ptr() as usize, bytes.len());
        Self { address, length, lent: Mutex::default(), borrow: PhantomData }
    }
}

impl Staging for HostStaging<'_> {
    fn cursor(&self, bytes: Range<usize>) -> Box<dyn Cursor + '_> {
        assert!(bytes.start <= bytes.end && bytes.end <= self.length, "a source wrote past its rows");
        let mut lent = self.lent.lock();
        let overlaps = |other: &Range<usize>| other.start.max(bytes.start) < other.end.min(bytes.end);
        assert!(!lent.iter().any(overlaps), "two threads wrote the same values");
        lent.push(bytes.clone());
        // SAFETY: the bytes are inside the borrowed slice, and no other cursor gets them until this one is dropped.
        let rest =
            unsafe { std::slice::from_raw_parts_mut((self.address + bytes.start) as *mut u8, bytes.len()) };
        Box::new(HostCursor { lent: &self.lent, bytes, rest })
    }
}

struct HostCursor<'a> {
    lent: &'a Mutex<Vec<Range<usize>>>,
    bytes: Range<usize>,
    rest: &'a mut [u8],
}

impl Cursor for HostCursor<'_> {
    fn advance(&mut self, bytes: usize) -> Result<&mut [u8]> {
        Ok(self.rest.split_off_mut(..bytes).expect("a source wrote past its rows"))
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Drop for HostCursor<'_> {
    fn drop(&mut self) {
        self.lent.lock().retain(|other| *other != self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cursors_take_turns_at_the_same_bytes() {
        let mut bytes = [0; 4];
        let staging = HostStaging::new(&mut bytes);
        let mut first = staging.cursor(0..3);
        first.advance(3).unwrap().fill(1);
        staging.cursor(3..4).advance(1).unwrap().fill(2);
        drop(first);
        staging.cursor(2..3).advance(1).unwrap().fill(3);
        assert_eq!(bytes, [1, 1, 3, 2]);
    }

    #[test]
    #[should_panic = "the same values"]
    fn two_cursors_cannot_share_a_byte() {
        let mut bytes = [0; 4];
        let staging = HostStaging::new(&mut bytes);
        let _both = (staging.cursor(0..3), staging.cursor(2..4));
    }
}
