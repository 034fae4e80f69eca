//! NumPy's `.npy` and `.npz` files.

use std::io::{BufReader, Read};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use zip::{CompressionMethod, ZipArchive};

use super::extent::{Codec, Extent};
use super::file::OpenFile;
use super::tensor::Tensor;
use super::{Reading, Source};
use crate::{Dtype, Error, Result};

/// NumPy refuses longer headers too.
const MAX_HEADER_BYTES: u64 = 10_000;

fn dtype_of(header: &NpyHeader) -> Result<(Dtype, bool)> {
    if header.uses_pickled_array() {
        return Err(Error::format(
            "the array holds pickled Python objects, which are never loaded; save it with a numeric dtype",
        ));
    }
    let refuse = || Dtype::refuse(header.dtype().descr());
    let DType::Plain(text) = header.dtype() else { return Err(refuse()) };
    let bits = text.size_field().saturating_mul(8);
    let name = match text.type_char() {
        TypeChar::Bool => "bool".into(),
        TypeChar::Int => format!("int{bits}"),
        TypeChar::Uint => format!("uint{bits}"),
        TypeChar::Float => format!("float{bits}"),
        TypeChar::Complex => format!("complex{bits}"),
        _ => return Err(refuse()),
    };
    Ok((
        Dtype::named(&name)?,
        ![Endianness::of_machine(), Endianness::Irrelevant].contains(&text.endianness()),
    ))
}

fn open_array(extent: Extent, batch: bool) -> Result<Box<dyn Source>> {
    let mut head = Vec::new();
    extent.reader()?.take(MAX_HEADER_BYTES).read_to_end(&mut head)?;
    // From version 2 on the header's length has four bytes, and the parser allocates whatever they say.
    if matches!(head[..], [_, _, _, _, _, _, 2..=255, _, _, _, third, fourth, ..] if third | fourth != 0) {
        return Err(Error::damaged("its header is too long"));
    }
    let mut rest = &head[..];
    let header =
        NpyHeader::from_reader(&mut rest).map_err(|_| Error::damaged("it has no valid .npy header"))?;
    let (dtype, swapped) = dtype_of(&header)?;
    let shape = header.shape().iter().map(|&length| length as usize).collect();
    let column_major = header.order() == Order::Fortran;
    Tensor { extent, offset: head.len() - rest.len(), dtype, shape, swapped, column_major }.into_source(batch)
}

pub(super) fn open_npy(file: OpenFile, reading: Reading) -> Result<Box<dyn Source>> {
    reading.selection.refuse_columns()?;
    open_array(Extent::plain(&file, 0, file.len)?, reading.batch)
}

pub(super) fn open_npz(file: OpenFile, reading: Reading) -> Result<Box<dyn Source>> {
    let mut archive = ZipArchive::new(BufReader::new(file.reader(0..file.len))).map_err(Error::damaged)?;
    let keys: Vec<String> =
        archive.file_names().filter_map(|name| name.strip_suffix(".npy")).map(Into::into).collect();
    if keys.is_empty() {
        return Err(Error::format("the archive holds no .npy arrays; write it with numpy.savez"));
    }
    let member =
        archive.by_name(&format!("{}.npy", reading.selection.key(&keys)?)).map_err(Error::damaged)?;
    let codec = match member.compression() {
        CompressionMethod::Stored => Codec::None,
        CompressionMethod::Deflated => Codec::Deflate,
        other => {
            return Err(Error::format(format_args!(
                "{other} compression is not supported; write it with numpy.savez"
            )));
        }
    };
    let stored = file.range(member.data_start(), member.compressed_size())?;
    open_array(Extent::packed(&file, stored, codec, member.size(), Some(member.crc32()))?, reading.batch)
}
