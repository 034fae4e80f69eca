//! Parquet's hybrid of run-length encoding and bit packing, which holds levels and dictionary indices.

use std::ops::Range;

use super::thrift::varint;
use crate::base::error::{Error, Result};

pub(super) enum Run<'a> {
    Repeated { value: u32, count: usize },
    Packed { values: Packed<'a>, range: Range<usize> },
}

#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    /// The run and all that follows it, so that most values can be taken from one wide load.
    bytes: &'a [u8],
    bits: usize,
}

impl Packed<'_> {
    #[inline(always)]
    pub fn get(self, index: usize) -> u32 {
        let (from, shift) = (&self.bytes[index * self.bits / 8..], index * self.bits % 8);
        let word = match from.first_chunk() {
            Some(&word) => u64::from_le_bytes(word),
            None => from.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        (word >> shift & ((1 << self.bits) - 1)) as u32
    }
}

/// Calls `visit` with the runs that make up the `wanted` values of `bits` bits each, cut to fit.
#[inline]
pub(super) fn runs<'a>(
    mut bytes: &'a [u8],
    bits: usize,
    wanted: Range<usize>,
    mut visit: impl FnMut(Run<'a>) -> Result<()>,
) -> Result<()> {
    let short = || Error::damaged("a page has too few values");
    let mut position = 0;
    while position < wanted.end {
        let header = varint(&mut bytes)?;
        let (packed, length) = (header & 1 == 1, u32::try_from(header >> 1).map_err(|_| short())? as usize);
        let count = if packed { 8 * length } else { length };
        let range = wanted.start.saturating_sub(position)..count.min(wanted.end - position);
        // A writer may leave out the padding of the last group.
        let needed = if packed { range.end * bits } else { bits }.div_ceil(8);
        if bits > 32 || count == 0 || bytes.len() < needed {
            return Err(short());
        }
        match (range.is_empty(), packed) {
            (true, _) => {}
            (false, true) => visit(Run::Packed { values: Packed { bytes, bits }, range })?,
            (false, false) => {
                visit(Run::Repeated { value: Packed { bytes, bits: 8 * needed }.get(0), count: range.len() })?
            }
        }
        bytes = bytes.get(if packed { length * bits } else { needed }..).unwrap_or_default();
        position += count;
    }
    Ok(())
}
