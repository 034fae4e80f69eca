//! The one error type.

use std::fmt::{self, Display};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub enum ErrorKind {
    /// A bad argument, shape or value.
    InvalidInput,
    /// Data of a type that cannot be encoded.
    UnsupportedType,
    /// A damaged or unsupported file.
    FileFormat,
    /// The operating system refused a file; holds its error number.
    Os(i32),
    /// The request does not fit in device, pinned or host memory.
    OutOfMemory,
    /// No usable GPU, data on the wrong device, or a CUDA failure.
    Device,
    /// The work was abandoned because its caller left.
    Cancelled,
    /// A panic, caught on its way to the caller.
    Internal,
    /// An error of the caller's own code, such as an interrupt, handed back unchanged.
    Caller(Arc<dyn std::error::Error + Send + Sync>),
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The first bad row, counted over the whole source.
    pub row: Option<usize>,
    /// The file at fault, and how many rows of the source come before it.
    pub file: Option<(PathBuf, usize)>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), row: None, file: None }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::UnsupportedType, message)
    }

    pub fn device(message: impl Display) -> Self {
        Self::new(ErrorKind::Device, message)
    }

    pub(crate) fn format(message: impl Display) -> Self {
        Self::new(ErrorKind::FileFormat, message)
    }

    pub(crate) fn damaged(cause: impl Display) -> Self {
        const OPENING: &str = "the file is damaged or incomplete (";
        let cause = cause.to_string();
        // A decoder may hand one of these errors back inside its own.
        match cause.find(OPENING) {
            Some(start) => Self::format(&cause[start..]),
            None => Self::format(format_args!("{OPENING}{cause}); write or copy it again")),
        }
    }

    pub(crate) fn changed() -> Self {
        Self::format("the file changed while it was being read; start again")
    }

    pub fn started_before_fork() -> Self {
        Self::invalid("this iterator was started before a fork; start a new one in this process")
    }

    pub(crate) fn no_rows() -> Self {
        Self::invalid("the data has no rows; give at least one")
    }

    pub fn at_row(self, row: usize) -> Self {
        Self { row: Some(row), ..self }
    }

    /// Recounts the row for a source in which `rows` more come first.
    pub(crate) fn after_rows(self, rows: usize) -> Self {
        Self { row: self.row.map(|row| row + rows), ..self }
    }

    /// Names the file, whose rows start at `first_row` of the source. A reader's panic is the file's fault.
    pub(crate) fn in_file(self, path: &Path, first_row: usize) -> Self {
        let error = if matches!(self.kind, ErrorKind::Internal) { Self::damaged(self.message) } else { self };
        Self { file: error.file.or_else(|| Some((path.into(), first_row))), ..error }
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((path, _)) = &self.file {
            write!(out, "{}: ", path.display())?;
        }
        match (self.row, &self.file) {
            (Some(row), &Some((_, first @ 1..))) => {
                write!(out, "row {row} (row {} of this file): ", row - first)?
            }
            (Some(row), _) => write!(out, "row {row}: ")?,
            (None, _) => {}
        }
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match super::os::error_number(&error) {
            Some(number) => Self::new(ErrorKind::Os(number), error),
            None => Self::damaged(error),
        }
    }
}

/// Runs `work`, turning a panic into an error.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new(ErrorKind::Internal, text.unwrap_or("unknown failure")))
    })
}

/// A byte count as people read it.
pub(crate) struct Size(pub u128);

impl Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes ({:.2} GiB)", self.0, self.0 as f64 / f64::from(1 << 30))
    }
}
