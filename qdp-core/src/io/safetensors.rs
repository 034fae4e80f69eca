//! `.safetensors` files.

use ::safetensors::Dtype as Stored;
use ::safetensors::tensor::Metadata;

use super::extent::Extent;
use super::file::OpenFile;
use super::selection::Reading;
use super::source::Source;
use super::tensor::Tensor;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub(super) fn open(file: OpenFile, reading: Reading) -> Result<Box<dyn Source>> {
    let header_len = u64::from_le_bytes(file.array(0)?);
    if header_len > MAX_HEADER_BYTES {
        return Err(Error::damaged("it has no valid safetensors header"));
    }
    let metadata: Metadata = serde_json::from_slice(&file.bytes(8, header_len)?).map_err(Error::damaged)?;
    let keys = metadata.offset_keys();
    let info = metadata.info(reading.selection.key(&keys)?).expect("a listed key");
    let dtype = match info.dtype {
        Stored::BOOL => Dtype::Bool,
        Stored::U8 => Dtype::U8,
        Stored::I8 => Dtype::I8,
        Stored::U16 => Dtype::U16,
        Stored::I16 => Dtype::I16,
        Stored::F16 => Dtype::F16,
        Stored::BF16 => Dtype::BF16,
        Stored::F32 => Dtype::F32,
        Stored::U32 => Dtype::U32,
        Stored::I32 => Dtype::I32,
        Stored::U64 => Dtype::U64,
        Stored::I64 => Dtype::I64,
        Stored::F64 => Dtype::F64,
        Stored::C64 => Dtype::C64,
        other => return Err(Dtype::refuse(other)),
    };
    let (start, end) = info.data_offsets;
    file.range(8 + header_len, metadata.data_len() as u64)?;
    let extent = Extent::plain(&file, 8 + header_len + start as u64, (end - start) as u64)?;
    let swapped = cfg!(target_endian = "big");
    Tensor { extent, offset: 0, dtype, shape: info.shape.clone(), swapped, column_major: false }
        .into_source(reading.batch)
}
