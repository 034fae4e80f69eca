//! Encoded images, in files of their own or in a column. The caller's library decodes them, on our threads.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array as _, ArrayRef};
use arrow_schema::DataType;

use super::array::ArrayRows;
use super::data::{Encoded, Opener};
use super::picked;
use super::selection::Selection;
use super::sink::{Sink, Writer};
use super::source::{Layout, Lookup, Source};
use crate::base::error::{Error, Result};
use crate::memory::array::Array;

/// What `labels` is for the name of each image's folder.
const FOLDER: &str = "folder";

/// Decodes images that must all be like the first.
#[derive(Clone)]
pub(super) struct Decoder {
    opener: Arc<dyn Opener>,
    pub layout: Layout,
}

fn decoded(opener: &dyn Opener, image: Encoded) -> Result<(Array, String)> {
    let (pixels, form) = opener.decode(image)?.map_err(Error::format)?;
    Ok((pixels.into_samples(false)?, form))
}

impl Decoder {
    pub fn new(opener: Arc<dyn Opener>, first: Encoded) -> Result<Self> {
        let (pixels, form) = decoded(&*opener, first)?;
        Ok(Self {
            opener,
            layout: Layout { form: Some(form), ..Layout::plain(pixels.dtype(), pixels.width()) },
        })
    }

    pub fn push(&self, image: Encoded, columns: Range<usize>, writer: &mut Writer) -> Result<()> {
        let (pixels, form) = decoded(&*self.opener, image)?;
        match self.layout.form.as_ref().filter(|first| **first != form || pixels.width() != self.layout.width)
        {
            None => pixels.push(0, columns, writer),
            Some(first) => Err(unlike(&form, first)),
        }
    }
}

pub(super) fn unlike(form: &str, first: &str) -> Error {
    Error::invalid(format_args!(
        "the image is {form}, but the first is {first}; make them alike with qdp.Images(source, size=(width, height), mode=\"RGB\")"
    ))
}

/// Bytes, alone or as Hugging Face stores them: in a struct, beside a path.
pub(super) fn is_encoded(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => {
            fields.find("bytes").is_some_and(|(_, field)| field.data_type().is_binary())
                && fields.iter().all(|field| !field.data_type().is_nested())
        }
        other => other.is_binary(),
    }
}

/// Whether it starts as one of the formats does. Bytes may as well be a hash or a name.
pub(super) fn has_signature(image: &Encoded) -> bool {
    const STARTS: [&[u8]; 9] =
        [b"\x89PNG", b"\xff\xd8\xff", b"BM", b"GIF8", b"II*\0", b"MM\0*", b"RIFF", b"P5", b"P6"];
    !matches!(image, Encoded::Bytes(bytes) if !STARTS.iter().any(|start| bytes.starts_with(start)))
}

/// One image of a column that [`is_encoded`], unless it is null.
pub(super) fn in_column(column: &ArrayRef, row: usize) -> Option<Encoded<'_>> {
    column.is_valid(row).then_some(())?;
    Some(Encoded::Bytes(match column.data_type() {
        DataType::Struct(_) => return in_column(column.as_struct().column_by_name("bytes")?, row),
        DataType::Binary => column.as_binary::<i32>().value(row),
        DataType::LargeBinary => column.as_binary::<i64>().value(row),
        DataType::BinaryView => column.as_binary_view().value(row),
        _ => column.as_fixed_size_binary().value(row),
    }))
}

/// Each file is a row.
#[derive(Clone)]
struct ImageFiles {
    paths: Arc<[PathBuf]>,
    decoder: Decoder,
}

/// The images, or their labels. `root` is the path that they were found under.
pub(super) fn open(
    root: &Path,
    paths: Vec<PathBuf>,
    opener: Arc<dyn Opener>,
    selection: &Selection,
) -> Result<Box<dyn Source>> {
    let refusal = |message: &str, path: &Path| Error::invalid(message).in_file(path, 0);
    let Some(vocabulary) = &selection.vocabulary else {
        if selection.columns.is_some() || !selection.excluded.is_empty() {
            return Err(refusal("image files have no columns; leave columns out", root));
        }
        let decoder =
            Decoder::new(opener, Encoded::File(&paths[0])).map_err(|error| error.in_file(&paths[0], 0))?;
        return Ok(Box::new(ImageFiles { paths: paths.into(), decoder }));
    };
    if selection.label.as_deref() != Some(FOLDER) {
        return Err(refusal(
            "the labels of image files are \"folder\", for the name of each one's subfolder, or an array",
            root,
        ));
    }
    let name = |path: &PathBuf| {
        let folder = path.parent().filter(|folder| *folder != root).and_then(Path::file_name);
        let name = folder.map(|name| name.to_string_lossy().into_owned());
        name.ok_or_else(|| refusal("the image is in no subfolder, so it has no label; move it to one", path))
    };
    let names = paths.iter().map(name).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(ArrayRows::of_texts(vocabulary.column(&names))))
}

impl Lookup for ImageFiles {
    fn push(&self, row: usize, columns: Range<usize>, writer: &mut Writer) -> Result<()> {
        let path = &self.paths[row];
        self.decoder.push(Encoded::File(path), columns, writer).map_err(|error| error.in_file(path, 0))
    }

    fn is_slow(&self) -> bool {
        true
    }
}

impl Source for ImageFiles {
    fn layout(&self) -> &Layout {
        &self.decoder.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        Ok(self.paths.len().min(limit))
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        let Self { paths, decoder } = &*self;
        let push = |index: usize, writer: &mut Writer| {
            let path = &paths[rows.start + index];
            decoder.push(Encoded::File(path), 0..decoder.layout.width, writer)
        };
        picked::write_singly(&decoder.layout, rows.len(), &push, sink)
            .map_err(|error| error.after_rows(rows.start))
    }

    fn lookup(&mut self) -> Result<Option<Arc<dyn Lookup>>> {
        Ok(Some(Arc::new(self.clone())))
    }

    fn is_stored(&self) -> bool {
        true
    }

    fn files(&self) -> Vec<PathBuf> {
        self.paths.to_vec()
    }

    fn locate(&self, error: Error) -> Error {
        let path = &self.paths[error.row.unwrap_or(0).min(self.paths.len() - 1)];
        error.in_file(path, 0)
    }
}
