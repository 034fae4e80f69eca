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

pub(super) struct Format {
    pub name: &'static str,
    extensions: &'static [&'static str],
    /// What a file of this format, and of hardly any other, starts with.
    signature: Option<&'static [u8]>,
    /// Without one, the format is read through the caller's [`Opener`].
    open: Option<Open>,
}

const ZIP: &[u8] = b"PK\x03\x04";

static FORMATS: [Format; 7] = [
    Format { name: "Parquet", extensions: &["parquet"], signature: Some(b"PAR1"), open: Some(parquet::open) },
    Format {
        name: "Arrow IPC",
        extensions: &["arrow", "feather", "ipc", "arrows"],
        signature: Some(ipc::MAGIC),
        open: Some(ipc::open),
    },
    Format {
        name: "NumPy",
        extensions: &["npy"],
        signature: Some(b"\x93NUMPY"),
        open: Some(numpy::open_npy),
    },
    Format { name: "NumPy zip", extensions: &["npz"], signature: Some(ZIP), open: Some(numpy::open_npz) },
    Format {
        name: "safetensors",
        extensions: &["safetensors"],
        signature: None,
        open: Some(safetensors::open),
    },
    Format { name: "PyTorch", extensions: &["pt", "pth"], signature: Some(ZIP), open: None },
    Format { name: "CSV", extensions: &["csv", "tsv"], signature: None, open: None },
];

impl Format {
    pub fn of(path: &Path) -> Option<&'static Self> {
        let extension = path.extension()?;
        FORMATS
            .iter()
            .find(|format| format.extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)))
    }

    pub fn parquet() -> &'static Self {
        &FORMATS[0]
    }

    pub fn csv() -> &'static Self {
        &FORMATS[FORMATS.len() - 1]
    }

    pub fn unknown() -> Error {
        let known: Vec<_> =
            FORMATS.iter().flat_map(|format| format.extensions).map(|name| format!(".{name}")).collect();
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
            &Selection { columns: chosen.columns.filter(|_| !matches!(data, Data::Array(_))), ..chosen };
        Ok(Input::open(data, Reading { selection, ..reading }, &Cancel::default())?.into_source())
    }
}
