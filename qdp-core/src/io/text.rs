//! NumPy's arrays of text, which can only be labels.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice;

use super::extent::Extent;
use super::sink::{BOUNCE_BYTES, Sink};
use super::source::{Access, Layout, Source};
use super::vocabulary::Vocabulary;
use crate::base::error::{Error, Result};
use crate::base::workers::pieces;

/// Texts of equal size, each padded with zeros.
pub(super) struct Texts {
    pub extent: Extent,
    /// Where in the extent they start.
    pub offset: usize,
    pub rows: usize,
    /// Bytes in each.
    pub size: usize,
    /// What reads a character, if they are UTF-32 and not UTF-8.
    pub character: Option<fn([u8; 4]) -> u32>,
    pub vocabulary: Arc<Vocabulary>,
    pub layout: Layout,
}

impl Texts {
    fn decode(&self, bytes: &[u8]) -> Option<String> {
        let padded = match self.character {
            Some(read) => bytes.as_chunks().0.iter().map(|&word| char::from_u32(read(word))).collect(),
            None => String::from_utf8(bytes.into()).ok(),
        };
        padded.map(|text| text.trim_end_matches('\0').into())
    }
}

impl Source for Texts {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        Ok(self.rows.min(limit))
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        pieces(rows.clone(), BOUNCE_BYTES / self.size).try_for_each(|piece| {
            let mut bytes = vec![0; piece.len() * self.size];
            self.extent.read(self.offset + piece.start * self.size, &mut bytes)?;
            let texts = bytes.chunks(self.size).map(|bytes| self.decode(bytes)).collect::<Option<Vec<_>>>();
            let texts =
                texts.ok_or_else(|| Error::format("a label is not Unicode text; save the labels as str"))?;
            let numbers = self.vocabulary.numbers(texts.iter().map(|text| Some(&**text)));
            sink.skip(piece.start - rows.start).push(self.layout.dtype, cast_slice(numbers.values()))
        })
    }

    fn access(&self) -> Access {
        if self.extent.is_sequential() { Access::Sequential } else { Access::Blocks }
    }
}
