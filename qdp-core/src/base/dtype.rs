//! Types of input values and of amplitudes.

use super::error::{Error, Result};

/// The type of an input value. The discriminants are the kernels' `Dtype`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    Bool,
    U8,
    I8,
    U16,
    I16,
    F16,
    BF16,
    F32,
    U32,
    I32,
    U64,
    I64,
    F64,
    C64,
    C128,
}

/// Each dtype, in order, with its NumPy name, its DLPack type code and its size.
const DTYPES: [(Dtype, &str, u8, usize); 15] = [
    (Dtype::Bool, "bool", 6, 1),
    (Dtype::U8, "uint8", 1, 1),
    (Dtype::I8, "int8", 0, 1),
    (Dtype::U16, "uint16", 1, 2),
    (Dtype::I16, "int16", 0, 2),
    (Dtype::F16, "float16", 2, 2),
    (Dtype::BF16, "bfloat16", 4, 2),
    (Dtype::F32, "float32", 2, 4),
    (Dtype::U32, "uint32", 1, 4),
    (Dtype::I32, "int32", 0, 4),
    (Dtype::U64, "uint64", 1, 8),
    (Dtype::I64, "int64", 0, 8),
    (Dtype::F64, "float64", 2, 8),
    (Dtype::C64, "complex64", 5, 8),
    (Dtype::C128, "complex128", 5, 16),
];

impl Dtype {
    /// The dtype of this NumPy name.
    pub fn named(name: &str) -> Result<Self> {
        DTYPES.iter().find(|entry| entry.1 == name).map(|entry| entry.0).ok_or_else(|| Self::refuse(name))
    }

    pub(crate) fn from_dlpack(code: u8, bits: u8) -> Option<Self> {
        DTYPES.iter().find(|entry| (entry.2, entry.3 * 8) == (code, bits.into())).map(|entry| entry.0)
    }

    pub(crate) fn refuse(name: impl std::fmt::Display) -> Error {
        Error::unsupported(format_args!(
            "values of type {name} cannot be encoded; convert them to bool, an integer type, float16, bfloat16, \
             float32, float64, complex64 or complex128"
        ))
    }

    pub fn name(self) -> &'static str {
        DTYPES[self as usize].1
    }

    pub(crate) fn dlpack_code(self) -> u8 {
        DTYPES[self as usize].2
    }

    /// Bytes in one value.
    pub fn size(self) -> usize {
        DTYPES[self as usize].3
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The type of a value's real part.
    pub(crate) fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            real => real,
        }
    }

    /// The smallest of float32, float64 and their complex types that holds these values.
    pub(crate) fn as_float(self) -> Self {
        match self {
            Self::U32 | Self::I32 | Self::U64 | Self::I64 | Self::F64 => Self::F64,
            Self::C64 | Self::C128 => self,
            _ => Self::F32,
        }
    }

    /// A type that holds the values of both, which are both real or both complex.
    pub(crate) fn common(self, other: Self) -> Self {
        if self == other {
            self
        } else if self.is_complex() {
            Self::C128
        } else if (self.as_float(), other.as_float()) == (Self::F32, Self::F32) {
            Self::F32
        } else {
            Self::F64
        }
    }
}

/// The float type of the amplitudes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    #[default]
    F32,
    F64,
}

impl Precision {
    /// The complex type of the states.
    pub fn dtype(self) -> Dtype {
        match self {
            Self::F32 => Dtype::C64,
            Self::F64 => Dtype::C128,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_is_in_the_order_of_the_enum() {
        for (position, entry) in super::DTYPES.iter().enumerate() {
            assert_eq!(entry.0 as usize, position);
        }
    }
}
