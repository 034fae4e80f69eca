//! Stretches of a file, plain or compressed.

use std::io::{self, BufReader, Read};
use std::ops::Range;

use flate2::CrcReader;

use super::file::OpenFile;
use crate::base::error::{Error, Result};
use crate::base::sync::Mutex;

#[derive(Clone, Copy)]
pub(super) enum Codec {
    None,
    Deflate,
    Lz4,
    Zstd,
}

impl Codec {
    /// The most that the format can make of one stored byte.
    pub fn max_ratio(self) -> u64 {
        match self {
            Self::None => 1,
            Self::Lz4 => 256,
            Self::Deflate => 1100,
            Self::Zstd => 1 << 15,
        }
    }
}

/// Bytes before the position that a read may start at: neighbouring rows share an offset or a byte of a bitmap.
const OVERLAP: usize = 8;

struct Unpacking {
    reader: CrcReader<Box<dyn Read + Send>>,
    position: u64,
    last: [u8; OVERLAP],
}

pub(super) struct Extent {
    file: OpenFile,
    stored: Range<u64>,
    codec: Codec,
    /// The CRC-32 of all of the bytes.
    checksum: Option<u32>,
    /// The length once unpacked.
    pub len: u64,
    unpacking: Mutex<Option<Unpacking>>,
}

impl Extent {
    pub fn plain(file: &OpenFile, start: u64, len: u64) -> Result<Self> {
        Self::packed(file, file.range(start, len)?, Codec::None, len, None)
    }

    pub fn packed(
        file: &OpenFile,
        stored: Range<u64>,
        codec: Codec,
        len: u64,
        checksum: Option<u32>,
    ) -> Result<Self> {
        if len > (stored.end - stored.start).saturating_mul(codec.max_ratio()) {
            return Err(Error::damaged(format_args!(
                "{} stored bytes cannot hold {len}",
                stored.end - stored.start
            )));
        }
        Ok(Self { file: file.clone(), stored, codec, checksum, len, unpacking: Mutex::new(None) })
    }

    /// Reading is quick only from front to back, on one thread.
    pub fn is_sequential(&self) -> bool {
        !matches!((self.codec, self.checksum), (Codec::None, None))
    }

    /// Fails unless there are `count` items of `size` bytes.
    pub fn require(&self, count: usize, size: usize) -> Result<()> {
        match count as u128 * size as u128 {
            bytes if bytes <= self.len.into() => Ok(()),
            bytes => Err(Error::damaged(format_args!(
                "{bytes} bytes of data are expected, but there are {}",
                self.len
            ))),
        }
    }

    /// The unpacked bytes from the start.
    pub fn reader(&self) -> Result<Box<dyn Read + Send>> {
        let stored = BufReader::new(self.file.reader(self.stored.clone()));
        Ok(match self.codec {
            Codec::None => Box::new(stored),
            Codec::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(stored)),
            Codec::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(stored)),
            Codec::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
        })
    }

    pub fn read(&self, at: usize, out: &mut [u8]) -> Result<()> {
        self.require(at.saturating_add(out.len()), 1)?;
        let at = at as u64;
        if !self.is_sequential() {
            return self.file.read(self.stored.start + at, out);
        }
        let mut slot = self.unpacking.lock();
        let mut state = match slot.take().filter(|state| state.position <= at + OVERLAP as u64) {
            Some(state) => state,
            None => Unpacking { reader: CrcReader::new(self.reader()?), position: 0, last: [0; OVERLAP] },
        };
        let back = state.position.saturating_sub(at) as usize;
        let (again, fresh) = out.split_at_mut(back.min(out.len()));
        again.copy_from_slice(&state.last[OVERLAP - back..][..again.len()]);
        // The bytes just before a jump go through `last` as well, in case the read itself is short.
        let gap = at.saturating_sub(state.position);
        let mut before = vec![0; gap.min(OVERLAP as u64) as usize];
        io::copy(&mut state.reader.by_ref().take(gap - before.len() as u64), &mut io::sink())?;
        for bytes in [&mut before[..], &mut *fresh] {
            state.reader.read_exact(bytes)?;
            for &byte in &bytes[bytes.len().saturating_sub(OVERLAP)..] {
                state.last.rotate_left(1);
                state.last[OVERLAP - 1] = byte;
            }
        }
        state.position += gap + fresh.len() as u64;
        if state.position == self.len
            && self.checksum.is_some_and(|expected| expected != state.reader.crc().sum())
        {
            return Err(Error::damaged("the data does not match its checksum"));
        }
        *slot = Some(state);
        Ok(())
    }
}
