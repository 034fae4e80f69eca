//! Scalar columns, which hold one feature each and are transposed into rows.

use arrow_array::{Array as _, ArrayRef};

use super::features::Features;
use super::leaf::{Leaf, null_error};
use crate::base::convert::convert;
use crate::base::error::Result;
use crate::base::workers::{each_item, pieces};
use crate::io::selection::Nulls;
use crate::io::sink::{BOUNCE_BYTES, Sink};
use crate::io::source::Layout;
use crate::memory::array::Array;

/// Fewer rows at a time would use only part of each cache line that is fetched from a column.
const MIN_ROWS: usize = 64;

/// Writes every row of these columns, counting rows from zero in errors.
pub(super) fn write(features: &Features, columns: &[ArrayRef], sink: Sink) -> Result<()> {
    let Layout { dtype, width, .. } = features.layout;
    let size = dtype.size();
    let leaves = columns.iter().map(Leaf::new).collect::<Result<Vec<_>>>()?;
    let first_nulls = leaves.iter().enumerate().filter_map(|(column, leaf)| {
        let nulls = leaf.nulls.as_ref().filter(|_| features.columns.nulls == Nulls::Reject)?;
        Some((nulls.iter().position(|valid| !valid)?, column))
    });
    let rejected = first_nulls.min();

    let good = rejected.map_or(columns[0].len(), |(row, _)| row);
    each_item(pieces(0..good, (2 * BOUNCE_BYTES / (width * size)).max(MIN_ROWS)), |_, rows| {
        let run = rows.len() * size;
        let mut by_column = vec![0_u8; run * width];
        for (leaf, out) in leaves.iter().zip(by_column.chunks_exact_mut(run)) {
            convert(leaf.dtype, leaf.bytes(rows.clone()), dtype, out);
            if let Some(nulls) = &leaf.nulls {
                let values = rows.clone().zip(out.chunks_exact_mut(size));
                values.filter(|(row, _)| nulls.is_null(*row)).for_each(|(_, value)| value.fill(0));
            }
        }
        let mut by_row = vec![0; run * width];
        let axes = vec![(rows.len(), size as isize), (width, run as isize)];
        Array::over(by_column, dtype, axes).gather(0..rows.len(), 0..width, &mut by_row);
        sink.skip(rows.start * width).push(dtype, &by_row)
    })?;
    rejected.map_or(Ok(()), |(row, column)| Err(null_error(&features.layout.columns[column]).at_row(row)))
}
