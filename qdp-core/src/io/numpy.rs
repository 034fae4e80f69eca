//! NumPy's `.npy` and `.npz` files.

use std::io::{BufReader, Read};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use zip::{CompressionMethod, ZipArchive};

use super::extent::{Codec, Extent};
use super::file::OpenFile;
use super::selection::Reading;
use super::source::{Layout, Source};
use super::tensor::Tensor;
use super::text::Texts;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};

/// NumPy refuses longer headers too.
const MAX_HEADER_BYTES: u64 = 10_000;

fn dtype_of(header: &NpyHeader) -> Result<(Dtype, bool)> {
    if header.uses_pickled_array() {
        return Err(Error::format(
            "the array holds pickled Python objects, which are never loaded; save numbers with a numeric dtype, and text labels with dtype=str",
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

/// Python 2 wrote a shape as `(3L, 2L)`. This blanks out each such letter, so that nothing moves.
fn drop_long_suffixes(head: &mut [u8]) {
    const TEXT_START: usize = 10;
    let end = head.iter().skip(TEXT_START).position(|&byte| byte == b'}').map_or(0, |at| TEXT_START + at);
    for at in TEXT_START..end {
        if head[at] == b'L' && head[at - 1].is_ascii_digit() {
            head[at] = b' ';
        }
    }
}

fn open_array(extent: Extent, reading: Reading) -> Result<Box<dyn Source>> {
    let mut head = Vec::new();
    extent.reader()?.take(MAX_HEADER_BYTES).read_to_end(&mut head)?;
    // From version 2 on the header's length has four bytes, and the parser allocates whatever they say.
    if matches!(head[..], [_, _, _, _, _, _, 2..=255, _, _, _, third, fourth, ..] if third | fourth != 0) {
        return Err(Error::damaged("its header is too long"));
    }
    drop_long_suffixes(&mut head);
    let mut rest = &head[..];
    let header =
        NpyHeader::from_reader(&mut rest).map_err(|_| Error::damaged("it has no valid .npy header"))?;
    let shape: Vec<_> = header.shape().iter().map(|&length| length as usize).collect();
    let offset = head.len() - rest.len();
    if let (DType::Plain(text), Some(vocabulary), [rows] | [rows, 1]) =
        (header.dtype(), &reading.selection.vocabulary, &shape[..])
        && matches!(text.type_char(), TypeChar::UnicodeStr | TypeChar::ByteStr)
        && let Some(size @ 1..) = text.num_bytes()
    {
        extent.require(rows.saturating_mul(size).saturating_add(offset), 1)?;
        let read = if text.endianness() == Endianness::Big { u32::from_be_bytes } else { u32::from_le_bytes };
        let character = (text.type_char() == TypeChar::UnicodeStr).then_some(read);
        let (vocabulary, layout) =
            (vocabulary.clone(), Layout { is_text: true, ..Layout::plain(Dtype::U32, 1) });
        return Ok(Box::new(Texts { extent, offset, rows: *rows, size, character, vocabulary, layout }));
    }
    let (dtype, swapped) = dtype_of(&header)?;
    let column_major = header.order() == Order::Fortran;
    Tensor { extent, offset, dtype, shape, swapped, column_major }.into_source(reading.batch)
}

pub(super) fn open_npy(file: OpenFile, reading: Reading) -> Result<Box<dyn Source>> {
    reading.selection.refuse_columns()?;
    open_array(Extent::plain(&file, 0, file.len)?, reading)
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
    open_array(Extent::packed(&file, stored, codec, member.size(), Some(member.crc32()))?, reading)
}
