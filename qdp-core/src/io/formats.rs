//! The table of file formats.

use std::path::Path;

use super::data::{Data, Opener, Stored};
use super::extent::Extent;
use super::file::OpenFile;
use super::input::Input;
use super::selection::{Reading, Selection};
use super::source::Source;
use super::tensor::Tensor;
use super::{ipc, numpy, parquet, safetensors};
use crate::base::error::{Error, Result, catch_panic};
use crate::base::workers::Cancel;

type Open = fn(OpenFile, Reading) -> Result<Box<dyn Source>>;

/// In a folder or a pattern, only the files of the first rank that is there count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Data,
    /// What may lie beside data, such as a plot or a model.
    Companion,
    /// What may lie beside anything, such as a README.
    Text,
}

pub(super) struct Format {
    pub name: &'static str,
    extensions: &'static [&'static str],
    rank: Rank,
    /// What a file of this format, and of hardly any other, starts with.
    signature: Option<&'static [u8]>,
    /// Without one, the format is read through the caller's [`Opener`].
    open: Option<Open>,
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

const ZIP: &[u8] = b"PK\x03\x04";
/// Rarer names of images. Such a file is read if it can be, and else an error, since skipping it would lose a row.
const OTHER_IMAGES: [&str; 10] = ["jfif", "jpe", "pbm", "pnm", "avif", "heic", "heif", "jp2", "jxl", "tga"];
/// Further extensions of CSV, and those that may follow any of its own.
const TEXT: [&str; 4] = ["txt", "data", "dat", "tab"];
const PACKED: [&str; 2] = ["gz", "zst"];

const fn data(
    name: &'static str,
    extensions: &'static [&'static str],
    signature: Option<&'static [u8]>,
    open: Option<Open>,
) -> Format {
    Format { name, extensions, rank: Rank::Data, signature, open }
}

const fn companion(name: &'static str, extensions: &'static [&'static str]) -> Format {
    Format { name, extensions, rank: Rank::Companion, signature: None, open: None }
}

static FORMATS: [Format; 10] = [
    data("Parquet", &["parquet"], Some(b"PAR1"), Some(parquet::open)),
    data("CSV", &["csv", "tsv"], None, None),
    companion("an image", &["png", "jpg", "jpeg", "bmp", "gif", "tif", "tiff", "webp", "pgm", "ppm"]),
    data("Arrow IPC", &["arrow", "feather", "ipc", "arrows"], Some(ipc::MAGIC), Some(ipc::open)),
    data("NumPy", &["npy"], Some(b"\x93NUMPY"), Some(numpy::open_npy)),
    data("NumPy zip", &["npz"], Some(ZIP), Some(numpy::open_npz)),
    data("safetensors", &["safetensors"], None, Some(safetensors::open)),
    data("PyTorch", &["pt", "pth"], Some(ZIP), None),
    companion("HDF5", &["h5", "hdf5"]),
    companion("MATLAB", &["mat"]),
];

pub(super) fn has_extension(path: &Path, among: &[&str]) -> bool {
    path.extension().is_some_and(|own| among.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

impl Format {
    pub fn ranked(path: &Path) -> Option<(&'static Self, Rank)> {
        let unpacked = has_extension(path, &PACKED).then(|| path.with_extension(""));
        if has_extension(unpacked.as_deref().unwrap_or(path), &TEXT)
            || unpacked.is_some_and(|inner| has_extension(&inner, Self::csv().extensions))
        {
            return Some((Self::csv(), Rank::Text));
        } else if has_extension(path, &OTHER_IMAGES) {
            return Some((Self::image(), Rank::Companion));
        }
        FORMATS
            .iter()
            .find(|format| has_extension(path, format.extensions))
            .map(|format| (format, format.rank))
    }

    /// The format, where the name leaves no doubt that the file is data.
    pub fn of(path: &Path) -> Option<&'static Self> {
        Self::ranked(path).filter(|(_, rank)| *rank == Rank::Data).map(|(format, _)| format)
    }

    pub fn parquet() -> &'static Self {
        &FORMATS[0]
    }

    pub fn csv() -> &'static Self {
        &FORMATS[1]
    }

    pub fn image() -> &'static Self {
        &FORMATS[2]
    }

    pub fn unknown() -> Error {
        let known: Vec<_> = FORMATS
            .iter()
            .flat_map(|format| format.extensions)
            .chain(&TEXT)
            .map(|name| format!(".{name}"))
            .collect();
        Error::format(format_args!(
            "the format is not known from the name; use one of {}, or qdp.CsvFile for text",
            known.join(", ")
        ))
    }

    fn check_signature(&self, file: &OpenFile) -> Result<()> {
        let head = file.bytes(0, file.len.min(8))?;
        if head.is_empty() {
            return Err(Error::format("the file is empty, so it has no rows"));
        }
        let matches = |format: &Self| format.signature.is_some_and(|signature| head.starts_with(signature));
        match FORMATS.iter().find(|format| matches(format)) {
            Some(actual) if !matches(self) => Err(Error::format(format_args!(
                "the name says {}, but the contents look like {}; if they are, rename the file to .{}",
                self.name, actual.name, actual.extensions[0]
            ))),
            _ => Ok(()),
        }
    }

    pub fn open(
        &self,
        file: OpenFile,
        path: &Path,
        opener: Option<&dyn Opener>,
        reading: Reading,
    ) -> Result<Box<dyn Source>> {
        self.check_signature(&file)?;
        if let Some(open) = self.open {
            return catch_panic(|| open(file.clone(), reading)).map_err(|error| file.explain(error));
        }
        let opener = opener.ok_or_else(|| {
            Error::format(format_args!("{} files are read by the Python package", self.name))
        })?;
        if let Some(Stored { offset, dtype, shape, column_major }) =
            opener.find(self.name, path, reading.selection)?
        {
            let extent = Extent::plain(&file, 0, file.len)?;
            return Tensor { extent, offset, dtype, shape, swapped: false, column_major }
                .into_source(reading.batch);
        }
        let data = opener.open(self.name, path, reading.selection)?;
        let chosen = Selection { excluded: Vec::new(), ..reading.selection.clone() };
        let selection =
            &Selection { columns: chosen.columns.filter(|_| matches!(data, Data::Arrow(_))), ..chosen };
        Ok(Input::open(data, Reading { selection, ..reading }, &Cancel::default())?.into_source())
    }
}
