//! Counted rows and their labels, which can be read again and again and in any order.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::sync::{BriefMutex, Mutex};
use crate::base::workers::{Interrupt, Workers};
use crate::io::array::ArrayRows;
use crate::io::arrow::ArrowData;
use crate::io::data::Data;
use crate::io::input::{Input, load};
use crate::io::picked::Picked;
use crate::io::selection::{Nulls, Reading, Selection};
use crate::io::sink::starts;
use crate::io::source::{Access, Description, Layout, Lookup, Source};
use crate::io::spill::Spill;
use crate::io::vocabulary::Vocabulary;
use crate::memory::array::{Array, Device};

/// The values of some rows, on the host.
pub enum Values {
    /// Row-major, with this many in a row.
    Numbers {
        dtype: Dtype,
        width: usize,
        bytes: Vec<u8>,
    },
    Text(Vec<Arc<str>>),
}

/// Rows that can be picked by their place.
#[derive(Clone)]
pub(crate) struct RandomAccess {
    lookup: Arc<dyn Lookup>,
    /// The same rows, if they are in memory.
    array: Option<Array>,
    layout: Layout,
}

impl RandomAccess {
    fn of(array: Array, layout: &Layout) -> Self {
        Self { lookup: Arc::new(array.clone()), array: Some(array), layout: layout.clone() }
    }

    pub fn pick(&self, places: &[usize]) -> Input {
        match &self.array {
            Some(array) if places.windows(2).all(|pair| pair[1] == pair[0] + 1) => {
                Input::Array(array.slice(places[0]..places[0] + places.len()))
            }
            _ => Input::Source(Box::new(Picked {
                lookup: self.lookup.clone(),
                layout: self.layout.clone(),
                rows: places.into(),
            })),
        }
    }
}

/// The features or the labels.
struct Part {
    source: Mutex<(Box<dyn Source>, Spill)>,
    /// All rows, if any of them can be reached at once.
    all: Option<RandomAccess>,
    /// All rows of a file, once a window has held them all.
    loaded: BriefMutex<Option<RandomAccess>>,
    layout: Layout,
    access: Access,
    rows: usize,
}

impl Part {
    fn open(data: Data, reading: Reading, workers: &Workers, interrupt: Interrupt) -> Result<Self> {
        let is_picked = matches!(data, Data::Picked { .. });
        let in_memory = is_picked || matches!(data, Data::Arrow(_));
        // Counting a table may take any time.
        let effort = if matches!(data, Data::Arrow(_)) { usize::MAX } else { data.effort() };
        let input = workers.run(effort, interrupt, |cancel| Input::open(data, reading, cancel))?;
        let mut array = if let Input::Array(array) = &input { Some(array.clone()) } else { None };
        if input.device() != Device::Cpu {
            return Err(Error::device("a data set must be on the host"));
        }
        let mut source = input.into_source();
        let layout = source.layout().clone();
        let count = |cancel: &_| if in_memory { source.rows(usize::MAX) } else { source.count(cancel) };
        let rows = workers.run(effort, interrupt, count)?;
        if rows == 0 {
            return Err(source.locate(Error::no_rows()));
        } else if layout.width == 0 && array.is_none() && !is_picked {
            return Err(source.locate(Error::invalid("the rows have no values")));
        } else if in_memory {
            let all = load(&mut *source, std::slice::from_ref(&(0..rows)), layout.dtype, workers, interrupt)?;
            source = Box::new(ArrayRows::new(array.insert(all).clone()));
        }
        let lookup = workers.run(effort, interrupt, |_| source.lookup())?;
        let all = lookup.map(|lookup| RandomAccess { lookup, array, layout: layout.clone() });
        let access = if all.is_some() { Access::Random } else { source.access() };
        Ok(Self {
            source: Mutex::new((source, Spill::default())),
            all,
            loaded: BriefMutex::default(),
            layout,
            access,
            rows,
        })
    }

    fn is_stored(&self) -> bool {
        self.all.as_ref().is_none_or(|all| all.array.is_none())
    }

    fn reach(
        &self,
        blocks: Option<&[Range<usize>]>,
        workers: &Workers,
        interrupt: Interrupt,
    ) -> Result<RandomAccess> {
        let Some(blocks) = blocks else {
            return self.all.clone().ok_or_else(|| Error::invalid("these rows can only be read in blocks"));
        };
        let whole = matches!(blocks, [only] if only.len() == self.rows);
        if let Some(loaded) = self.loaded.lock().clone().filter(|_| whole) {
            return Ok(loaded);
        }
        let (source, spill) = &mut *self.source.lock();
        let source = spill.source_for(&mut **source, blocks, self.rows, workers, interrupt)?;
        let array = load(source, blocks, self.layout.dtype, workers, interrupt)?;
        let rows = RandomAccess::of(array, &self.layout);
        if whole {
            *self.loaded.lock() = Some(rows.clone());
        }
        Ok(rows)
    }
}

/// Rows to be taken together.
pub struct Order {
    /// In the order in which they are wanted.
    pub rows: Vec<usize>,
    /// Ascending stretches that hold them all, and are read into memory first. Only a data set of
    /// [`Access::Random`] can do without.
    pub blocks: Option<Vec<Range<usize>>>,
}

/// An [`Order`] whose rows are ready to be picked.
pub(crate) struct Window {
    pub dataset: Arc<Dataset>,
    pub rows: Vec<usize>,
    /// Where each of them is in `features` and `labels`.
    pub places: Vec<usize>,
    pub features: RandomAccess,
    pub labels: Option<RandomAccess>,
}

pub struct Dataset {
    features: Part,
    labels: Option<Part>,
    vocabulary: Arc<Vocabulary>,
    workers: Arc<Workers>,
}

/// The same data twice. A table may be readable only once, so its chunks are kept and shared.
fn twice(data: Data, interrupt: Interrupt) -> Result<[Data; 2]> {
    Ok(match data {
        Data::Array(_) | Data::Picked { .. } | Data::Lent(_) | Data::Opened(_) => {
            return Err(Error::invalid(
                "labels names a column, but this is a plain array; give an array of labels",
            ));
        }
        Data::Files(files) => [Data::Files(files.clone()), Data::Files(files)],
        Data::Arrow(ArrowData { field, chunks }) => {
            let chunks = chunks.map(|chunk| interrupt().and(chunk)).collect::<Result<Vec<_>>>()?;
            let table =
                || ArrowData { field: field.clone(), chunks: Box::new(chunks.clone().into_iter().map(Ok)) };
            [Data::Arrow(table()), Data::Arrow(table())]
        }
    })
}

impl Dataset {
    /// Counts the rows. The labels are the column or array that `selection.label` names, if it names one.
    /// Without `batch`, flat data is one sample.
    pub fn open(
        data: Data,
        selection: &Selection,
        batch: bool,
        workers: Arc<Workers>,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let (vocabulary, stopped) = (Arc::<Vocabulary>::default(), OnceLock::<Error>::new());
        // The caller says only once that it has left.
        let interrupt: Interrupt = &|| match stopped.get() {
            Some(error) => Err(error.clone()),
            None => interrupt().map_err(|error| stopped.get_or_init(|| error).clone()),
        };
        let open =
            |data, selection: &Selection| Part::open(data, Reading { selection, batch }, &workers, interrupt);
        let Some(label) = &selection.label else {
            return Ok(Self { features: open(data, selection)?, labels: None, vocabulary, workers });
        };
        if selection.columns.as_ref().is_some_and(|columns| columns.contains(label)) {
            return Err(Error::invalid(format_args!(
                "{label:?} holds the labels, so it cannot be in columns too"
            )));
        }
        let of_labels = Selection {
            columns: Some(vec![label.clone()]),
            nulls: Nulls::Reject,
            label: Some(label.clone()),
            vocabulary: Some(vocabulary.clone()),
            beside: Some(Box::new(selection.clone())),
            ..Selection::default()
        };
        let [data, again] = twice(data, interrupt)?;
        // A reader of text keeps the labels that it passes. What is wrong with them may be why the features fail.
        let features = open(data, selection);
        let (labels, features) = (interrupt().and_then(|()| open(again, &of_labels))?, features?);
        if labels.rows != features.rows {
            let is_turned = features.layout.width == labels.rows;
            let hint =
                if is_turned { "; the samples seem to be columns, so transpose the features" } else { "" };
            return Err(Error::invalid(format_args!(
                "there are {} rows but {} labels{hint}",
                features.rows, labels.rows
            )));
        }
        Ok(Self { features, labels: Some(labels), vocabulary, workers })
    }

    pub fn rows(&self) -> usize {
        self.features.rows
    }

    /// Bytes of features and labels in a row.
    pub fn row_bytes(&self) -> usize {
        self.parts().map(|part| part.layout.row_bytes()).sum()
    }

    /// What data consists of, found without counting its rows.
    pub fn peek(
        data: Data,
        selection: &Selection,
        workers: &Workers,
        interrupt: Interrupt,
    ) -> Result<Description> {
        let reading = Reading { selection, batch: true };
        workers.run(usize::MAX, interrupt, |cancel| Input::open(data, reading, cancel)).map(Input::describe)
    }

    pub fn describe(&self) -> Description {
        self.features.layout.describe(Vec::new())
    }

    pub fn width(&self) -> usize {
        self.features.layout.width
    }

    pub fn access(&self) -> Access {
        self.parts().map(|part| part.access).min().expect("there are features")
    }

    /// Whether the rows are in files, and not in memory.
    pub fn is_stored(&self) -> bool {
        self.features.is_stored()
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        std::iter::once(&self.features).chain(&self.labels)
    }

    /// The features and the labels of some rows, without encoding them.
    pub fn read(self: &Arc<Self>, order: Order, interrupt: Interrupt) -> Result<(Values, Option<Values>)> {
        let Window { places, features, labels, .. } = self.window(order, interrupt)?;
        let values = |part: RandomAccess| self.values(&part, &places, interrupt);
        Ok((values(features)?, labels.map(values).transpose()?))
    }

    pub(crate) fn window(
        self: &Arc<Self>,
        Order { rows, blocks }: Order,
        interrupt: Interrupt,
    ) -> Result<Window> {
        // Rows in memory need no source, and so no lock that a forked child could find taken.
        let (every, blocks) = (0..self.rows(), blocks.filter(|_| self.parts().any(Part::is_stored)));
        let (blocks, stretches) =
            (blocks.as_deref(), blocks.as_deref().unwrap_or(std::slice::from_ref(&every)));
        let starts = starts(stretches.iter().map(Range::len));
        let place = |row: &usize| {
            let index = stretches.partition_point(|block| block.end <= *row);
            let block = stretches.get(index).filter(|block| block.contains(row))?;
            Some(starts[index] + row - block.start)
        };
        let places = rows.iter().map(place).collect::<Option<Vec<_>>>();
        let places = places
            .filter(|places| !places.is_empty() && stretches.iter().all(|block| block.end <= every.end))
            .ok_or_else(|| Error::invalid("an order must have rows, all within its blocks and the data"))?;
        let reach = |part: &Part| part.reach(blocks, &self.workers, interrupt);
        Ok(Window {
            dataset: self.clone(),
            features: reach(&self.features)?,
            labels: self.labels.as_ref().map(reach).transpose()?,
            rows,
            places,
        })
    }

    pub(crate) fn values(
        &self,
        part: &RandomAccess,
        places: &[usize],
        interrupt: Interrupt,
    ) -> Result<Values> {
        let Layout { dtype, width, is_text, .. } = part.layout;
        // NumPy has no bfloat16.
        let dtype = if dtype == Dtype::BF16 { Dtype::F32 } else { dtype };
        let (mut source, all) = (part.pick(places).into_source(), 0..places.len());
        let array = load(&mut *source, std::slice::from_ref(&all), dtype, &self.workers, interrupt)?;
        let bytes = array.bytes().expect("a new host array");
        Ok(match is_text {
            true => Values::Text(self.vocabulary.texts(bytemuck::cast_slice(bytes))),
            false => Values::Numbers { dtype, width, bytes: bytes.into() },
        })
    }

    /// Adds the file that an error's row is in.
    pub(crate) fn locate(&self, error: Error) -> Error {
        if self.is_stored() { self.features.source.lock().0.locate(error) } else { error }
    }
}
