//! A decoded copy of a source that is slow to enter in the middle, in a temporary file.

use std::io::Write;
use std::ops::Range;

use super::extent::Extent;
use super::file::OpenFile;
use super::input::load;
use super::source::Source;
use super::tensor::Tensor;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::workers::{Interrupt, Workers, pieces};

const STEP_BYTES: usize = 16 << 20;
/// The copy is made once jumps have cost as much as a pass, and more than so many. A checkpoint takes fewer.
const FREE_JUMPS: usize = 9;

#[derive(Default)]
pub(crate) struct Spill {
    /// Rows that were decoded only to reach others, less twice those that were wanted.
    wasted: usize,
    /// Where the last read ended.
    end: usize,
    copy: Option<Box<dyn Source>>,
    has_failed: bool,
}

/// The file has no name, so the system removes it however the process ends.
fn copy_of(
    source: &mut dyn Source,
    rows: usize,
    workers: &Workers,
    interrupt: Interrupt,
) -> Result<Box<dyn Source>> {
    let (layout, mut file) = (source.layout().clone(), tempfile::tempfile()?);
    for piece in pieces(0..rows, STEP_BYTES / layout.row_bytes().max(1)) {
        interrupt()?;
        let values = load(source, &[piece], layout.dtype, workers, interrupt)?;
        file.write_all(values.bytes().unwrap_or_default())?;
    }
    let file = OpenFile::local(file)?;
    let (extent, shape) = (Extent::plain(&file, 0, file.len)?, vec![rows, layout.width]);
    Tensor { extent, offset: 0, dtype: layout.dtype, shape, swapped: false, column_major: false }
        .into_source(true)
}

impl Spill {
    /// What to read `blocks` of a source's `rows` from.
    pub fn source_for<'a>(
        &'a mut self,
        source: &'a mut dyn Source,
        blocks: &[Range<usize>],
        rows: usize,
        workers: &Workers,
        interrupt: Interrupt,
    ) -> Result<&'a mut dyn Source> {
        let detour = source.detour().min(rows);
        for block in blocks {
            let jumped = if std::mem::replace(&mut self.end, block.end) == block.start { 0 } else { detour };
            self.wasted = self.wasted.saturating_add(jumped).saturating_sub(2 * block.len());
        }
        if self.copy.is_none()
            && !self.has_failed
            && self.wasted > FREE_JUMPS.saturating_mul(detour).max(rows)
        {
            match copy_of(source, rows, workers, interrupt) {
                Ok(copy) => self.copy = Some(copy),
                Err(error @ Error { kind: ErrorKind::Caller(_) | ErrorKind::Cancelled, .. }) => {
                    return Err(error);
                }
                // A full disk only costs time, and a bad row is reported when its turn comes.
                Err(_) => self.has_failed = true,
            }
        }
        Ok(match &mut self.copy {
            Some(copy) => &mut **copy,
            None => source,
        })
    }
}
