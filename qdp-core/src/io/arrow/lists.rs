//! List columns, perhaps nested, in which each row is a sample.

use arrow_array::cast::AsArray;
use arrow_array::{Array as _, ArrayRef, GenericListArray, OffsetSizeTrait};
use arrow_schema::DataType;

use super::columns::item_type;
use super::features::Features;
use super::leaf::{Leaf, null_error};
use crate::base::error::{Error, Result};
use crate::io::selection::Nulls;
use crate::io::sink::{Sink, Writer};

/// The lengths at each depth, if the type fixes them all.
pub(super) fn declared_lengths(data_type: &DataType) -> Option<Vec<usize>> {
    match data_type {
        DataType::FixedSizeList(item, length) => {
            Some([vec![*length as usize], declared_lengths(item.data_type())?].concat())
        }
        other => item_type(other).is_none().then(Vec::new),
    }
}

/// The items of one list.
fn items(lists: &ArrayRef, index: usize) -> ArrayRef {
    match lists.data_type() {
        DataType::List(_) => lists.as_list::<i32>().value(index),
        DataType::LargeList(_) => lists.as_list::<i64>().value(index),
        DataType::ListView(_) => lists.as_list_view::<i32>().value(index),
        DataType::LargeListView(_) => lists.as_list_view::<i64>().value(index),
        _ => lists.as_fixed_size_list().value(index),
    }
}

/// The lengths at each depth of the first list that shows them all.
pub(super) fn first_lengths(array: &ArrayRef) -> Option<Vec<usize>> {
    if item_type(array.data_type()).is_none() {
        return Some(Vec::new());
    }
    (0..array.len()).filter(|&index| array.is_valid(index)).find_map(|index| match items(array, index) {
        items if items.is_empty() => Some(vec![0]),
        items => Some([vec![items.len()], first_lengths(&items)?].concat()),
    })
}

/// The items of all of the lists, if none is null, all have this length and they lie side by side.
fn all_items(lists: &ArrayRef, length: usize) -> Option<ArrayRef> {
    fn by_offsets<O: OffsetSizeTrait>(lists: &GenericListArray<O>, length: usize) -> Option<ArrayRef> {
        let even = lists.offsets().lengths().all(|actual| actual == length);
        even.then(|| lists.values().slice(lists.offsets()[0].as_usize(), lists.len() * length))
    }
    match lists.data_type() {
        _ if lists.null_count() > 0 => None,
        DataType::List(_) => by_offsets(lists.as_list::<i32>(), length),
        DataType::LargeList(_) => by_offsets(lists.as_list::<i64>(), length),
        DataType::FixedSizeList(..) => {
            Some(lists.as_fixed_size_list().values().slice(0, lists.len() * length))
        }
        _ => (lists.len() == 1).then(|| items(lists, 0)).filter(|items| items.len() == length),
    }
}

/// Writes a list column's rows, counting them from zero in errors.
pub(super) fn write(features: &Features, rows: &ArrayRef, sink: Sink) -> Result<()> {
    sink.write(rows.len() * features.layout.width, |writer| {
        Flattener { features, writer }.lists(rows, &features.lengths)
    })
}

struct Flattener<'a, 'w> {
    features: &'a Features,
    writer: &'a mut Writer<'w>,
}

impl Flattener<'_, '_> {
    fn column(&self) -> &str {
        &self.features.layout.columns[0]
    }

    fn row(&self) -> usize {
        self.writer.written / self.features.layout.width
    }

    fn nulls(&mut self, count: usize) -> Result<()> {
        match self.features.columns.nulls {
            Nulls::Reject if count > 0 => Err(null_error(self.column()).at_row(self.row())),
            _ => self.writer.push_zeros(count),
        }
    }

    /// Takes as many lists at once as are regular, and halves the others down to the one that is not.
    fn lists(&mut self, array: &ArrayRef, lengths: &[usize]) -> Result<()> {
        let Some((&length, inner)) = lengths.split_first() else { return self.numbers(array) };
        if let Some(items) = all_items(array, length) {
            self.lists(&items, inner)
        } else if array.null_count() == array.len() {
            self.nulls(array.len() * lengths.iter().product::<usize>())
        } else if array.len() > 1 {
            let half = array.len() / 2;
            self.lists(&array.slice(0, half), lengths)?;
            self.lists(&array.slice(half, array.len() - half), lengths)
        } else {
            let (column, actual) = (self.column(), items(array, 0).len());
            let message = format_args!(
                "column {column:?} has a list of {actual} values where the first row has {length}; rows must be of equal length"
            );
            Err(Error::invalid(message).at_row(self.row()))
        }
    }

    fn numbers(&mut self, array: &ArrayRef) -> Result<()> {
        let leaf = Leaf::new(array)?;
        let Some(nulls) = &leaf.nulls else {
            return self.writer.push(leaf.dtype, leaf.bytes(0..array.len()));
        };
        let mut done = 0;
        for (start, end) in nulls.valid_slices() {
            self.nulls(start - done)?;
            self.writer.push(leaf.dtype, leaf.bytes(start..end))?;
            done = end;
        }
        self.nulls(array.len() - done)
    }
}
