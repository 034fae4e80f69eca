//! Flat Arrow arrays of numbers.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::DataType;
use arrow_select::take::{TakeOptions, take};

use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};

/// Each Arrow type that is stored exactly as a dtype.
const NATIVE: [(DataType, Dtype); 11] = [
    (DataType::UInt8, Dtype::U8),
    (DataType::Int8, Dtype::I8),
    (DataType::UInt16, Dtype::U16),
    (DataType::Int16, Dtype::I16),
    (DataType::Float16, Dtype::F16),
    (DataType::Float32, Dtype::F32),
    (DataType::UInt32, Dtype::U32),
    (DataType::Int32, Dtype::I32),
    (DataType::UInt64, Dtype::U64),
    (DataType::Int64, Dtype::I64),
    (DataType::Float64, Dtype::F64),
];

/// The native type that values of this type are read as, if they are numbers.
fn native(data_type: &DataType) -> Option<(DataType, Dtype)> {
    match data_type {
        DataType::Boolean => Some((DataType::UInt8, Dtype::Bool)),
        DataType::Dictionary(_, values) => native(values),
        decimal if decimal.is_decimal() => native(&DataType::Float64),
        _ => NATIVE.into_iter().find(|entry| entry.0 == *data_type),
    }
}

pub(super) fn dtype_of(data_type: &DataType) -> Option<Dtype> {
    native(data_type).map(|entry| entry.1)
}

pub(super) struct Leaf {
    pub dtype: Dtype,
    values: Buffer,
    /// Present only if there are nulls.
    pub nulls: Option<NullBuffer>,
}

/// For each key, the value at that place. Arrow's own cast of a dictionary panics at a key that has none.
pub(in crate::io) fn looked_up(keys: &dyn Array, values: &dyn Array) -> Result<ArrayRef> {
    take(values, keys, Some(TakeOptions { check_bounds: true }))
        .map_err(|_| Error::damaged("a key is not in its dictionary"))
}

impl Leaf {
    pub fn new(array: &ArrayRef) -> Result<Self> {
        let (data_type, dtype) = native(array.data_type()).expect("the column was checked");
        let cast = |array| arrow_cast::cast(array, &data_type).map_err(Error::unsupported);
        let data = match array.as_any_dictionary_opt() {
            Some(dictionary) => looked_up(dictionary.keys(), &cast(dictionary.values())?)?.to_data(),
            None => cast(array)?.to_data(),
        };
        let values =
            data.buffers()[0].slice_with_length(data.offset() * dtype.size(), data.len() * dtype.size());
        Ok(Self { dtype, values, nulls: data.nulls().filter(|nulls| nulls.null_count() > 0).cloned() })
    }

    pub fn bytes(&self, values: std::ops::Range<usize>) -> &[u8] {
        &self.values[values.start * self.dtype.size()..values.end * self.dtype.size()]
    }
}

pub(in crate::io) fn null_error(column: &str) -> Error {
    Error::invalid(format_args!("column {column:?} has a null; fill it, or set null_handling=\"fill_zero\""))
}
