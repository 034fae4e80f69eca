//! Columns that are kept in the names of folders, as in `digit=7/part-0.parquet`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytemuck::cast_slice;

use super::arrow::leaf::null_error;
use super::selection::{Nulls, Selection};
use super::sink::Sink;
use super::source::{Access, Layout, Source};
use crate::base::convert::convert;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::workers::{Cancel, pieces};

/// What writers call the folder of the rows in which the column is null.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// Values that are put together at a time.
const STEP_VALUES: usize = 1 << 20;

/// The column and the value of each of the folders above a file that has them, the innermost last.
fn keys(file: &Path) -> impl Iterator<Item = (String, String)> {
    let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = file.parent().into_iter().flatten().filter_map(|name| name.to_str()?.split_once('='));
    folders.map(move |(name, value)| (decoded(name), decoded(value)))
}

fn as_bool(text: &str) -> Option<bool> {
    text.to_ascii_lowercase().parse().ok()
}

/// The type of a column with these values, or `None` for text.
fn dtype_of(values: &[String]) -> Option<Dtype> {
    let all = |is: fn(&str) -> bool| values.iter().all(|value| value == NULL || is(value));
    let whole = all(|text| text.parse::<i64>().is_ok()).then_some(Dtype::I64);
    let real = all(|text| text.parse().is_ok_and(f64::is_finite)).then_some(Dtype::F64);
    whole.or(real).or(all(|text| as_bool(text).is_some()).then_some(Dtype::Bool))
}

/// The partition columns of some files.
pub(super) struct Partitions(BTreeMap<String, Option<Dtype>>);

impl Partitions {
    pub fn of(files: &[PathBuf]) -> Self {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        files
            .iter()
            .flat_map(|file| keys(file))
            .for_each(|(name, value)| values.entry(name).or_default().push(value));
        Self(values.into_iter().map(|(name, values)| (name, dtype_of(&values))).collect())
    }

    /// Where a table's scalar columns were chosen by default, a partition column may or may not be meant as one
    /// of them. That is an error, unless the path of the whole source fixes its value.
    pub fn check_default(&self, source: &Path, selection: &Selection, layout: &Layout) -> Result<()> {
        let are_scalars = layout.columns.len() == layout.width && layout.form.is_none();
        if selection.columns.is_some() || selection.takes_any || !are_scalars {
            return Ok(());
        }
        let below = source.join("file");
        let is_fixed = |name: &String| {
            keys(&below).any(|(key, value)| key == *name && !value.contains(super::paths::WILDCARDS))
        };
        self.0.keys().find(|name| !selection.leaves_out(name) && !is_fixed(name)).map_or(Ok(()), |name| {
            Err(Error::invalid(format_args!(
                "the folders are partitioned by {name:?}, which may or may not be a feature; name the features with columns, or give it to a loader as labels"
            )))
        })
    }

    /// Opens a file with its own columns where it has those that are asked for, and else with its folders' too.
    pub fn open(
        &self,
        file: &Path,
        selection: &Selection,
        open: &dyn Fn(&Selection) -> Result<Box<dyn Source>>,
    ) -> Result<Box<dyn Source>> {
        let values: BTreeMap<_, _> = keys(file).collect();
        let is_own = |name: &&String| !values.contains_key(*name);
        let names = selection.columns.as_deref().unwrap_or_default();
        let plain = open(selection);
        if plain.is_ok() || names.iter().chain(&selection.excluded).all(|name| is_own(&name)) {
            return plain;
        }
        let own: Vec<_> = names.iter().filter(is_own).cloned().collect();
        let of_file = Selection {
            columns: Some(own.clone()).filter(|own| !own.is_empty()),
            excluded: selection.excluded.iter().filter(is_own).cloned().collect(),
            ..selection.clone()
        };
        // Labels that the file lacks still need its number of rows.
        let inner = selection.beside.as_ref().map_or_else(
            || open(&of_file),
            |beside| {
                self.open(file, &Selection { images: selection.images.clone(), ..(**beside).clone() }, open)
            },
        )?;
        if names.is_empty() {
            return Ok(inner);
        } else if !own.is_empty() && inner.layout().width != own.len() {
            return Err(Error::invalid("columns must be one list column, or scalar columns"));
        }
        let is_text = selection.vocabulary.is_some() && self.0[&names[0]].is_none();
        let dtype = match names {
            [only] if selection.vocabulary.is_some() => self.0[only].unwrap_or(Dtype::U32),
            _ => Dtype::F64,
        };
        let constant =
            |name: &String| values.get(name).map(|text| self.bytes(name, text, dtype, selection)).transpose();
        let constants = names.iter().map(constant).collect::<Result<_>>()?;
        let layout = Layout { columns: names.into(), is_text, ..Layout::plain(dtype, names.len()) };
        Ok(Box::new(Partitioned { inner, layout, constants }))
    }

    /// A folder's value as `dtype`.
    fn bytes(&self, name: &str, text: &str, dtype: Dtype, selection: &Selection) -> Result<Vec<u8>> {
        let checked = "the type was chosen to hold every value";
        let (own, bytes) = match (self.0[name], &selection.vocabulary) {
            _ if text == NULL && selection.nulls == Nulls::Reject => return Err(null_error(name).at_row(0)),
            (Some(_), _) if text == NULL => (Dtype::Bool, vec![0]),
            (Some(Dtype::Bool), _) => (Dtype::Bool, vec![as_bool(text).expect(checked).into()]),
            (Some(Dtype::I64), _) => (Dtype::I64, text.parse::<i64>().expect(checked).to_ne_bytes().into()),
            (Some(_), _) => (Dtype::F64, text.parse::<f64>().expect(checked).to_ne_bytes().into()),
            (None, Some(words)) => (Dtype::U32, cast_slice(words.numbers([Some(text)]).values()).into()),
            (None, None) => {
                return Err(Error::unsupported(format_args!(
                    "the partition column {name:?} holds text, not numbers; use it as labels, or leave it out of columns"
                )));
            }
        };
        let mut converted = vec![0; dtype.size()];
        convert(own, &bytes, dtype, &mut converted);
        Ok(converted)
    }
}

/// A file's rows, with its folders' values among them.
struct Partitioned {
    inner: Box<dyn Source>,
    layout: Layout,
    /// Each column's value, or `None` for the file's next column.
    constants: Vec<Option<Vec<u8>>>,
}

impl Source for Partitioned {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        self.inner.rows(limit)
    }

    fn count(&mut self, cancel: &Cancel) -> Result<usize> {
        self.inner.count(cancel)
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        let Layout { dtype, width, .. } = self.layout;
        let own = self.constants.iter().filter(|constant| constant.is_none()).count();
        pieces(rows.clone(), STEP_VALUES / width).try_for_each(|piece| {
            let read = |sink: Sink| if own == 0 { Ok(()) } else { self.inner.read(piece.clone(), sink) };
            let (given, read) = sink.capture(dtype, [piece.len(), own], piece.start, read)?;
            let mut values = given.bytes().unwrap_or_default().chunks(dtype.size());
            let mut joined = Vec::with_capacity(given.rows() * self.layout.row_bytes());
            for constant in self.constants.iter().cycle().take(given.rows() * width) {
                joined
                    .extend(constant.as_deref().or_else(|| values.next()).expect("a value for each column"));
            }
            sink.skip((piece.start - rows.start) * width).push(dtype, &joined).and(read)
        })
    }

    fn access(&self) -> Access {
        self.inner.access()
    }

    fn detour(&self) -> usize {
        self.inner.detour()
    }

    fn is_forward_only(&self) -> bool {
        self.inner.is_forward_only()
    }
}
