//! A local file or a remote object, read by position. Files are never mapped: a mapped file that is cut short
//! kills the process.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::remote::object::Object;
use crate::base::error::{Error, Result};
use crate::base::os;

#[derive(Clone)]
enum Handle {
    Local(Arc<File>),
    Remote(Arc<Object>),
}

#[derive(Clone)]
pub(super) struct OpenFile {
    handle: Handle,
    pub len: u64,
}

impl OpenFile {
    pub fn new(path: &Path) -> Result<Self> {
        // Opening a pipe would wait for its writer.
        if !path.metadata()?.is_file() {
            return Err(Error::format("this is not a regular file; save the data to one"));
        }
        Self::local(File::open(path)?)
    }

    pub fn local(file: File) -> Result<Self> {
        Ok(Self { len: file.metadata()?.len(), handle: Handle::Local(Arc::new(file)) })
    }

    pub fn of(object: Object) -> Self {
        Self { len: object.len(), handle: Handle::Remote(Arc::new(object)) }
    }

    pub fn remote(&self) -> Option<&Object> {
        if let Handle::Remote(object) = &self.handle { Some(object) } else { None }
    }

    /// Decoders take any failed read for damage. This gives the network's own error back.
    pub fn explain(&self, error: Error) -> Error {
        self.remote().and_then(Object::take_failure).unwrap_or(error)
    }

    /// The positions of `len` bytes from `start`, if the file has them.
    pub fn range(&self, start: u64, len: u64) -> Result<Range<u64>> {
        let end = start.checked_add(len).filter(|&end| end <= self.len);
        end.map(|end| start..end).ok_or_else(|| {
            Error::damaged(format_args!(
                "{len} bytes are expected at byte {start}, but it ends at {}",
                self.len
            ))
        })
    }

    pub fn read(&self, start: u64, out: &mut [u8]) -> Result<()> {
        match &self.handle {
            Handle::Local(file) => Ok(os::read_exact_at(file, out, start)?),
            Handle::Remote(object) => object.read(start, out),
        }
    }

    pub fn bytes(&self, start: u64, len: u64) -> Result<Vec<u8>> {
        self.range(start, len)?;
        let mut bytes = vec![0; len as usize];
        self.read(start, &mut bytes)?;
        Ok(bytes)
    }

    pub fn array<const N: usize>(&self, start: u64) -> Result<[u8; N]> {
        Ok(self.bytes(start, N as u64)?.try_into().expect("N bytes were read"))
    }

    /// A reader with a position of its own.
    pub fn reader(&self, range: Range<u64>) -> FileReader {
        FileReader { file: self.clone(), range }
    }
}

pub(super) struct FileReader {
    file: OpenFile,
    /// What is left to read.
    pub range: Range<u64>,
}

impl Read for FileReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let wanted = out.len().min(self.range.end.saturating_sub(self.range.start) as usize);
        match &self.file.handle {
            Handle::Local(file) => os::read_exact_at(file, &mut out[..wanted], self.range.start)?,
            Handle::Remote(object) => {
                object.read(self.range.start, &mut out[..wanted]).map_err(io::Error::other)?
            }
        }
        self.range.start += wanted as u64;
        Ok(wanted)
    }
}

impl Seek for FileReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.range.start.checked_add_signed(step),
            SeekFrom::End(step) => self.range.end.checked_add_signed(step),
        };
        self.range.start = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.range.start)
    }
}
