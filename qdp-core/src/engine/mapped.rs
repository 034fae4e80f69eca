//! Rows that pass through the caller's data map.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice;

use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::workers::pieces;
use crate::io::sink::Sink;
use crate::io::source::{Layout, Source};
use crate::program::definition::DataMap;
use crate::program::plan::NOT_FINITE;

/// Angles that the map is asked for at once. A map that goes value by value can be interrupted in between.
const ANGLES: usize = 1 << 16;

pub(crate) struct Mapped {
    features: Box<dyn Source>,
    map: Arc<dyn DataMap>,
    layout: Layout,
}

impl Mapped {
    pub fn new(features: Box<dyn Source>, map: Arc<dyn DataMap>, width: usize) -> Self {
        Self { features, map, layout: Layout::plain(Dtype::F64, width) }
    }
}

impl Source for Mapped {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        self.features.rows(limit)
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        let (given, width) = (self.features.layout().width, self.layout.width);
        let read = |sink: Sink| self.features.read(rows.clone(), sink);
        let (features, read) = sink.capture(Dtype::F64, [rows.len(), given], rows.start, read)?;
        let values: &[f64] = features.bytes().filter(|bytes| !bytes.is_empty()).map_or(&[], cast_slice);
        let bad = values.iter().position(|value| !value.is_finite()).map(|at| at / given);
        for piece in pieces(0..bad.unwrap_or(features.rows()), ANGLES / width) {
            let angles = self.map.angles(&values[piece.start * given..piece.end * given], given)?;
            if angles.len() != piece.len() * width {
                return Err(Error::invalid(format_args!(
                    "the data map must give {width} angles for each row"
                )));
            }
            sink.put(piece.start * width, Dtype::F64, &angles)?;
        }
        bad.map_or(read, |row| Err(Error::invalid(NOT_FINITE).at_row(rows.start + row)))
    }

    fn is_forward_only(&self) -> bool {
        self.features.is_forward_only()
    }

    fn is_bound(&self) -> bool {
        self.features.is_bound()
    }

    fn is_stored(&self) -> bool {
        self.features.is_stored()
    }

    fn locate(&self, error: Error) -> Error {
        self.features.locate(error)
    }
}
