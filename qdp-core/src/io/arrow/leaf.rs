//! Flat Arrow arrays of numbers.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal32Type, Decimal64Type, Decimal128Type, DecimalType, Float64Type};
use arrow_array::{Array, ArrayRef, downcast_integer_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer};
use arrow_cast::single_decimal_to_float_lossy;
use arrow_schema::DataType;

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

fn doubles<D: DecimalType>(array: &ArrayRef, scale: i8, unscaled: impl Fn(D::Native) -> f64) -> Buffer {
    let double = |value| single_decimal_to_float_lossy::<D, _>(&unscaled, value, scale.into());
    array.as_primitive::<D>().unary::<_, Float64Type>(double).into_parts().1.into_inner()
}

fn flags(bits: &BooleanBuffer) -> Buffer {
    let mut bytes = vec![0_u8; bits.len()];
    for (own, word) in bytes.chunks_mut(64).zip(bits.bit_chunks().iter_padded()) {
        own.iter_mut().enumerate().for_each(|(bit, byte)| *byte = (word >> bit) as u8 & 1);
    }
    bytes.into()
}

/// For each key, the value at that place. A null may hold any key.
pub(in crate::io) fn looked_up<T: Copy + Default>(keys: &dyn Array, values: &[T]) -> Result<Vec<T>> {
    let found = downcast_integer_array!(
        keys => {
            let value = |key: &_| values.get(ArrowNativeType::as_usize(*key)).copied();
            let mut have_values = true;
            let found = keys.values().iter().map(value).inspect(|own| have_values &= own.is_some());
            let found = found.map(Option::unwrap_or_default).collect();
            (have_values || keys.iter().flatten().all(|key| value(&key).is_some())).then_some(found)
        },
        _ => None
    );
    found.ok_or_else(|| Error::damaged("a key is not in its dictionary"))
}

impl Leaf {
    /// Arrow's casts between all pairs of types are left unoptimised, to shorten the build. So the usual ones are here.
    pub fn new(array: &ArrayRef) -> Result<Self> {
        let (data_type, dtype) = native(array.data_type()).expect("the column was checked");
        let values = match *array.data_type() {
            DataType::Boolean => flags(array.as_boolean().values()),
            DataType::Decimal32(_, scale) => doubles::<Decimal32Type>(array, scale, f64::from),
            DataType::Decimal64(_, scale) => doubles::<Decimal64Type>(array, scale, |value| value as f64),
            DataType::Decimal128(_, scale) => doubles::<Decimal128Type>(array, scale, |value| value as f64),
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                let (keys, values) = (dictionary.keys(), Self::new(dictionary.values())?.values);
                match dtype.size() {
                    1 => looked_up::<u8>(keys, values.typed_data())?.into(),
                    2 => looked_up::<u16>(keys, values.typed_data())?.into(),
                    4 => looked_up::<u32>(keys, values.typed_data())?.into(),
                    _ => looked_up::<u64>(keys, values.typed_data())?.into(),
                }
            }
            _ => {
                let data = arrow_cast::cast(array, &data_type).map_err(Error::unsupported)?.to_data();
                data.buffers()[0].slice_with_length(data.offset() * dtype.size(), data.len() * dtype.size())
            }
        };
        Ok(Self { dtype, values, nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0) })
    }

    pub fn bytes(&self, values: std::ops::Range<usize>) -> &[u8] {
        &self.values[values.start * self.dtype.size()..values.end * self.dtype.size()]
    }
}

pub(in crate::io) fn null_error(column: &str) -> Error {
    Error::invalid(format_args!("column {column:?} has a null; fill it, or set null_handling=\"fill_zero\""))
}
