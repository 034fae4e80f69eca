//! The rows of one or more files of one format, one file after another.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::data::{BRIEF_FILE_BYTES, FileSet, Opener, Stated};
use super::file::OpenFile;
use super::formats::Format;
use super::images;
use super::partitions::Partitions;
use super::paths;
use super::remote::Store;
use super::selection::{Reading, Selection};
use super::sink::{Sink, Visited, Writer, read_blocks};
use super::source::{Access, Layout, Lookup, Source};
use crate::base::error::{Error, Result, catch_panic};
use crate::base::trace;
use crate::base::workers::{Cancel, collect};

/// Single rows are looked up in at most this many files, which must all stay open.
const MAX_OPEN_FILES: usize = 128;
/// A file that is counted by reading it is counted at once if it is this small, which spares opening it again.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const SMALL_FILE_ROWS: usize = 1 << 16;

/// How every file is opened.
struct Recipe {
    format: &'static Format,
    /// Where remote files are.
    store: Option<Arc<Store>>,
    opener: Option<Arc<dyn Opener>>,
    partitions: Partitions,
    selection: Selection,
    batch: bool,
}

/// A local file's size and time of change.
type Stamp = Option<(u64, SystemTime)>;

struct File {
    path: PathBuf,
    /// From when it was first seen.
    stamp: Stamp,
    layout: Layout,
    /// Unknown until the end of a file that is counted by reading it.
    rows: Option<usize>,
    access: Access,
    detour: usize,
    /// Where the last read started.
    position: usize,
    /// Only files that are being read are open, since a folder may have more than a process may open.
    source: Option<Box<dyn Source>>,
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().and_then(|metadata| Ok((metadata.len(), metadata.modified()?))).ok()
}

fn verify(path: &Path, first: Stamp) -> Result<()> {
    if stamp(path).is_some_and(|now| Some(now) != first) { Err(Error::changed()) } else { Ok(()) }
}

impl Recipe {
    fn open(&self, path: &Path) -> Result<Box<dyn Source>> {
        let file = match &self.store {
            Some(store) => OpenFile::of(store.open(path)?),
            None => OpenFile::new(path)?,
        };
        self.partitions.open(path, &self.selection, &|selection| {
            self.format.open(
                file.clone(),
                path,
                self.opener.as_deref(),
                Reading { selection, batch: self.batch },
            )
        })
    }

    fn inspect(&self, path: &Path, keep_open: bool) -> Result<File> {
        let stamp = stamp(path);
        let mut source = self.open(path)?;
        let rows = match source.is_forward_only() {
            true if source.rows(1)? == 0 => Some(0),
            // A bad row is left for its turn.
            true if stamp.is_some_and(|(bytes, _)| bytes <= SMALL_FILE_BYTES) => {
                source.rows(SMALL_FILE_ROWS).ok().filter(|&rows| rows < SMALL_FILE_ROWS)
            }
            true => None,
            false => Some(source.rows(usize::MAX)?),
        };
        Ok(File {
            path: path.into(),
            stamp,
            layout: source.layout().clone(),
            rows,
            access: source.access(),
            detour: source.detour(),
            position: 0,
            source: keep_open.then_some(source),
        })
    }
}

impl File {
    fn with_source<T>(
        &mut self,
        recipe: &Recipe,
        work: impl FnOnce(&mut dyn Source) -> Result<T>,
    ) -> Result<T> {
        let result = catch_panic(|| {
            let source = self.source.take().map_or_else(|| recipe.open(&self.path), Ok)?;
            work(&mut **self.source.insert(source))
        });
        verify(&self.path, self.stamp).and(result)
    }

    fn describe(&self) -> String {
        let Layout { dtype, width, columns, is_text, .. } = &self.layout;
        let kind = if *is_text {
            "text"
        } else if dtype.is_complex() {
            "complex"
        } else {
            "real"
        };
        match columns.len() {
            0 => format!("rows of {width} {kind} values"),
            _ => format!("rows of {width} {kind} values from the columns {columns:?}"),
        }
    }
}

struct Files {
    /// Those without rows too.
    paths: Vec<PathBuf>,
    recipe: Recipe,
    files: Vec<File>,
    /// Where each file starts whose predecessors are all counted.
    starts: Vec<usize>,
    visited: Visited,
    layout: Layout,
}

pub(super) fn open(set: FileSet, reading: Reading, cancel: &Cancel) -> Result<Box<dyn Source>> {
    let store = Store::at(&set, cancel)?;
    let path = store.as_ref().map_or(&*set.path, |store| store.name());
    let found = match &store {
        Some(store) => store.expand().map(|paths| (paths, Format::parquet())),
        None => paths::expand(&set),
    };
    let (paths, format) = found.map_err(|error| error.in_file(path, 0))?;
    let must_be_images = set.stated == Some(Stated::Images) && reading.selection.vocabulary.is_none();
    if let Some(opener) = set.opener.clone().filter(|_| format == Format::image()) {
        return images::open(&set.base.join(path), paths, opener, reading.selection);
    } else if must_be_images && format != Format::parquet() {
        let message = format_args!(
            "qdp.Images takes image files, or Parquet with a column of them, not {}",
            format.name
        );
        return Err(Error::invalid(message).in_file(path, 0));
    }
    let images = set.opener.clone().filter(|_| format == Format::parquet()).map(|own| (own, must_be_images));
    let recipe = Recipe {
        format,
        store: store.clone(),
        opener: set.opener.clone(),
        partitions: Partitions::of(&paths),
        selection: Selection { images, ..reading.selection.clone() },
        batch: reading.batch,
    };
    let whole = if store.is_some() { path.into() } else { set.base.join(path) };
    let files = Files::open(path, paths, recipe, cancel)?;
    let checked = files.recipe.partitions.check_default(&whole, reading.selection, &files.layout);
    checked.map_err(|error| error.in_file(path, 0))?;
    Ok(Box::new(files))
}

impl Files {
    fn open(path: &Path, paths: Vec<PathBuf>, recipe: Recipe, cancel: &Cancel) -> Result<Self> {
        let inspect = |index: usize| recipe.inspect(&paths[index], index == 0);
        // Threads that call into Python only take turns, and lose time at each.
        let inspected = match recipe.format == Format::csv() {
            true => (0..paths.len())
                .map(|index| cancel.check().map(|()| inspect(index)))
                .collect::<Result<_>>()?,
            false => collect(paths.len(), |index| cancel.check().map(|()| inspect(index)))?,
        };
        let (mut files, mut before) = (Vec::new(), 0_usize);
        for (file, path) in inspected.into_iter().zip(&paths) {
            let file = file.map_err(|error| error.after_rows(before).in_file(path, before))?;
            before = before.saturating_add(file.rows.unwrap_or(0));
            files.extend((file.rows != Some(0)).then_some(file));
        }

        let first = files.first().ok_or_else(|| Error::no_rows().in_file(path, 0))?;
        let mut layout = Layout { is_flat: first.layout.is_flat && files.len() == 1, ..first.layout.clone() };
        for file in &files[1..] {
            if let Some((form, usual)) =
                file.layout.form.as_ref().zip(layout.form.as_ref()).filter(|(a, b)| a != b)
            {
                return Err(images::unlike(form, usual).in_file(&file.path, 0));
            } else if file.describe() != first.describe() {
                let message = format_args!(
                    "the files' schemas disagree: this has {}, but {} has {}",
                    file.describe(),
                    first.path.display(),
                    first.describe()
                );
                return Err(Error::format(message).in_file(&file.path, 0));
            }
            layout.dtype = layout.dtype.common(file.layout.dtype);
        }
        Ok(Self { paths, recipe, files, starts: vec![0], visited: Visited::default(), layout })
    }

    fn file_of(&self, row: usize) -> usize {
        (self.starts.partition_point(|&start| start <= row) - 1).min(self.files.len() - 1)
    }
}

struct Joined {
    files: Vec<(PathBuf, Stamp, Arc<dyn Lookup>)>,
    starts: Vec<usize>,
}

impl Lookup for Joined {
    fn push(&self, row: usize, columns: Range<usize>, writer: &mut Writer) -> Result<()> {
        let index = self.starts.partition_point(|&start| start <= row) - 1;
        let (path, _, lookup) = &self.files[index];
        lookup.push(row - self.starts[index], columns, writer).map_err(|error| error.in_file(path, 0))
    }

    fn verify(&self, rows: &mut dyn Iterator<Item = usize>) -> Result<()> {
        let used: BTreeSet<_> =
            rows.map(|row| self.starts.partition_point(|&start| start <= row) - 1).collect();
        let mut files = used.into_iter().map(|index| &self.files[index]);
        files.try_for_each(|(path, first, _)| verify(path, *first).map_err(|error| error.in_file(path, 0)))
    }
}

impl Source for Files {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        loop {
            let start = *self.starts.last().expect("the first start");
            let Some(file) = self.files.get_mut(self.starts.len() - 1).filter(|_| start < limit) else {
                return Ok(start.min(limit));
            };
            let rows = match file.rows {
                Some(rows) => rows,
                None => match file.with_source(&self.recipe, |source| source.rows(limit - start)) {
                    Ok(rows) if rows == limit - start => return Ok(limit),
                    counted => counted.map_err(|error| error.after_rows(start).in_file(&file.path, start))?,
                },
            };
            self.starts.push(start.saturating_add(rows));
        }
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        let _stage = trace::stage("decode");
        self.recipe.store.iter().for_each(|store| store.watch(sink.cancel));
        let counted = self.starts.len();
        self.starts.extend((counted <= self.files.len()).then_some(usize::MAX));
        self.visited.move_to(&self.starts, &rows).for_each(|left| self.files[left].source = None);
        let read =
            read_blocks(&mut self.files, &self.starts, rows, self.layout.width, sink, |file, rows, sink| {
                // What arrives in order cannot go back, but its file can be opened again.
                let back = rows.start < std::mem::replace(&mut file.position, rows.start);
                file.source.take_if(|source| back && source.is_forward_only());
                let finished = file.rows == Some(rows.end);
                let read = file.with_source(&self.recipe, |source| source.read(rows, sink));
                file.source.take_if(|_| finished);
                read.map_err(|error| if error.row.is_some() { error } else { error.in_file(&file.path, 0) })
            });
        self.starts.truncate(counted);
        read
    }

    fn count(&mut self, cancel: &Cancel) -> Result<usize> {
        let mut before = 0;
        for file in &mut self.files {
            if file.rows.is_none() {
                let counted = file.with_source(&self.recipe, |source| source.count(cancel));
                let rows = counted.map_err(|error| error.after_rows(before).in_file(&file.path, before))?;
                (file.rows, file.source) = (Some(rows), None);
            }
            before += file.rows.unwrap_or(0);
        }
        self.rows(usize::MAX)
    }

    fn lookup(&mut self) -> Result<Option<Arc<dyn Lookup>>> {
        if self.files.len() > MAX_OPEN_FILES
            || self.recipe.store.is_some()
            || self.access() == Access::Sequential
        {
            return Ok(None);
        }
        self.rows(usize::MAX)?;
        let mut files = Vec::new();
        for file in &mut self.files {
            let lookup = file.with_source(&self.recipe, |source| source.lookup());
            let Some(lookup) = lookup.map_err(|error| error.in_file(&file.path, 0))? else { return Ok(None) };
            files.push((file.path.clone(), file.stamp, lookup));
        }
        Ok(Some(Arc::new(Joined { files, starts: self.starts.clone() })))
    }

    fn access(&self) -> Access {
        self.files.iter().map(|file| file.access).min().expect("there are files")
    }

    fn detour(&self) -> usize {
        self.files.iter().map(|file| file.detour).max().unwrap_or(0)
    }

    fn is_forward_only(&self) -> bool {
        self.access() == Access::Sequential
    }

    fn is_stored(&self) -> bool {
        true
    }

    fn effort(&self, bytes: usize) -> usize {
        match self.files[..] {
            [File { stamp: Some((..=BRIEF_FILE_BYTES, _)), rows: Some(_), .. }] => bytes,
            _ => usize::MAX,
        }
    }

    fn files(&self) -> Vec<PathBuf> {
        self.paths.clone()
    }

    fn locate(&self, error: Error) -> Error {
        let index = self.file_of(error.row.unwrap_or(0));
        error.in_file(&self.files[index].path, self.starts[index])
    }
}
