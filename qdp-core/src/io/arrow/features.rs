//! Turns the chosen columns of a batch into rows.

use arrow_array::{Array as _, ArrayRef};
use arrow_schema::{Field, FieldRef};
use serde_json::Value;

use super::columns::Columns;
use super::leaf::null_error;
use super::{lists, scalars};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::workers::each_item;
use crate::io::images::{self, Decoder};
use crate::io::selection::Nulls;
use crate::io::sink::{Sink, Writer, parts};
use crate::io::source::Layout;
use crate::io::{array, picked};
use crate::memory::array::{Axis, element_count, row_major};

pub(in crate::io) struct Features {
    pub columns: Columns,
    pub layout: Layout,
    /// The length of a row's lists at each depth. Scalar columns have none.
    pub lengths: Vec<usize>,
    /// A row's axes, where a tensor column stores them in another order than it means them.
    pub permuted: Option<Vec<Axis>>,
    pub decoder: Option<Decoder>,
}

/// The logical axes of a fixed-shape tensor column, if it has a permutation.
fn permuted_axes(field: &Field, dtype: Dtype, width: usize) -> Result<Option<Vec<Axis>>> {
    let text = field
        .extension_type_metadata()
        .filter(|_| field.extension_type_name() == Some("arrow.fixed_shape_tensor"));
    let metadata: Value = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let numbers = |key: &str| serde_json::from_value::<Vec<usize>>(metadata[key].clone()).ok();
    let Some((shape, permutation)) = numbers("shape").zip(numbers("permutation")) else { return Ok(None) };
    let mut sorted = permutation.clone();
    sorted.sort_unstable();
    if element_count(shape.iter().copied())? != width || !sorted.into_iter().eq(0..shape.len()) {
        return Err(Error::invalid(format_args!(
            "the tensor shape of column {:?} does not fit its values",
            field.name()
        )));
    }
    let stored = row_major(&shape, dtype);
    Ok((!permutation.is_sorted()).then(|| permutation.iter().map(|&axis| stored[axis]).collect()))
}

impl Features {
    /// `next` gives a list column's rows in order. It is asked until one of them shows the row width.
    pub fn new(columns: Columns, mut next: impl FnMut() -> Result<Option<ArrayRef>>) -> Result<Self> {
        if columns.images.is_some() {
            return Self::of_images(columns, next);
        }
        let field = &columns.fields[0];
        let (mut lengths, mut seen) = (lists::declared_lengths(field.data_type()), 0);
        while lengths.is_none() {
            lengths = match next()? {
                None if seen == 0 => Some(vec![0]),
                Some(rows) if seen + rows.len() == 0 => None,
                Some(rows) if columns.nulls == Nulls::FillZero || rows.is_valid(0) => {
                    seen += rows.len();
                    lists::first_lengths(&rows)
                }
                _ if columns.nulls == Nulls::Reject => return Err(null_error(field.name()).at_row(0)),
                _ => {
                    let message = format!(
                        "every row of column {:?} is null, so the row width is unknown",
                        field.name()
                    );
                    return Err(Error::invalid(message).at_row(0));
                }
            };
        }
        let lengths = lengths.expect("the loop found them");
        let width =
            if columns.is_list { element_count(lengths.iter().copied())? } else { columns.fields.len() };
        if width == 0 && seen > 0 {
            return Err(Error::invalid(format_args!(
                "column {:?} starts with an empty list; a row needs values",
                field.name()
            ))
            .at_row(0));
        }
        let permuted = permuted_axes(field, columns.dtype, width)?;
        let names = columns.fields.iter().map(|field| field.name().clone()).collect();
        Ok(Self {
            layout: Layout {
                dtype: columns.dtype,
                width,
                columns: names,
                is_text: columns.vocabulary.is_some(),
                is_flat: false,
                form: None,
            },
            columns,
            lengths,
            permuted,
            decoder: None,
        })
    }

    /// `next` gives single rows. The first image shows the row width.
    fn of_images(columns: Columns, mut next: impl FnMut() -> Result<Option<ArrayRef>>) -> Result<Self> {
        let (name, mut decoder, mut row) = (columns.fields[0].name(), None, 0);
        while let Some(opener) = columns.images.as_ref().filter(|_| decoder.is_none())
            && let Some(rows) = next()?
        {
            let image = images::in_column(&rows, 0);
            if rows.data_type().is_binary()
                && image.as_ref().is_some_and(|image| !images::has_signature(image))
            {
                return Err(Error::unsupported(format_args!(
                    "column {name:?} holds {}, not numbers or images; choose others with columns",
                    rows.data_type()
                )));
            }
            let first = image.map(|image| Decoder::new(opener.clone(), image));
            decoder = first.transpose().map_err(|error| error.at_row(row))?;
            row += 1;
        }
        if decoder.is_none() && row > 0 {
            let message =
                format_args!("column {name:?} holds no image; if it has only their paths, give their folder");
            return Err(Error::invalid(message).at_row(0));
        }
        let plain =
            decoder.as_ref().map_or(Layout::plain(columns.dtype, 0), |decoder| decoder.layout.clone());
        let layout = Layout { columns: vec![name.clone()], ..plain };
        Ok(Self { columns, layout, lengths: Vec::new(), permuted: None, decoder })
    }

    /// Writes every row of these columns, counting rows from zero in errors.
    pub fn write(&self, columns: &[ArrayRef], sink: Sink) -> Result<()> {
        if let Some(decoder) = &self.decoder {
            let push = |row: usize, writer: &mut Writer| match images::in_column(&columns[0], row) {
                Some(image) => decoder.push(image, 0..self.layout.width, writer),
                None if self.columns.nulls == Nulls::FillZero => writer.push_zeros(self.layout.width),
                None => Err(null_error(&self.layout.columns[0])),
            };
            return picked::write_singly(&self.layout, columns[0].len(), &push, sink);
        }
        let cast = |(column, field): (_, &FieldRef)| {
            arrow_cast::cast(column, field.data_type()).map_err(Error::unsupported)
        };
        let meant = self.columns.needs_cast.then(|| {
            columns.iter().map(AsRef::as_ref).zip(&self.columns.fields).map(cast).collect::<Result<Vec<_>>>()
        });
        let meant = meant.transpose()?;
        let columns = meant.as_deref().unwrap_or(columns);
        if let Some(vocabulary) = &self.columns.vocabulary {
            return scalars::write(self, &[vocabulary.number(&columns[0])?], sink);
        } else if !self.columns.is_list {
            return scalars::write(self, columns, sink);
        }
        let Layout { dtype, width, .. } = self.layout;
        each_item(parts(0..columns[0].len(), self.layout.row_bytes()), |_, part| {
            let (rows, sink) = (columns[0].slice(part.start, part.len()), sink.skip(part.start * width));
            let written = match &self.permuted {
                None => lists::write(self, &rows, sink),
                Some(axes) => {
                    let (stored, read) =
                        sink.capture(dtype, [part.len(), width], 0, |sink| lists::write(self, &rows, sink))?;
                    let axes = [&stored.axes()[..1], axes].concat();
                    array::write(&stored.with_axes(axes), sink).and(read)
                }
            };
            written.map_err(|error| error.after_rows(part.start))
        })
    }
}
