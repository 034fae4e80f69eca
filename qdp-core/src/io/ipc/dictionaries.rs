//! The values that dictionary columns point to. They are read whole, when they are first needed.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;

use super::locate;
use super::messages::Message;
use crate::base::error::{Error, Result};
use crate::base::sync::Mutex;
use crate::io::file::OpenFile;

/// A dictionary and the later additions to it.
type Edition = Vec<Message>;

pub(super) struct Dictionaries {
    file: OpenFile,
    /// The dictionary of each such field of the schema, depth first.
    ids: Vec<i64>,
    /// In a stream, a dictionary may be replaced for the batches that follow.
    editions: HashMap<i64, Vec<Edition>>,
    /// The edition of each that was read last.
    loaded: Mutex<HashMap<i64, (usize, ArrayRef)>>,
}

/// One dictionary, as it is for one batch.
pub(super) struct Dictionary {
    all: Arc<Dictionaries>,
    id: i64,
    batch_start: u64,
}

impl Dictionaries {
    pub fn new(file: &OpenFile, ids: Vec<i64>, messages: Vec<Message>) -> Result<Arc<Self>> {
        let mut editions = HashMap::<_, Vec<Edition>>::new();
        for message in messages {
            let header = message.parse(file, |parsed| {
                Ok(parsed.header_as_dictionary_batch().map(|batch| (batch.id(), batch.isDelta())))
            })?;
            let (id, is_addition) = header.ok_or_else(|| Error::damaged("a dictionary is malformed"))?;
            let editions = editions.entry(id).or_default();
            match editions.last_mut().filter(|_| is_addition) {
                Some(edition) => edition.push(message),
                None => editions.push(vec![message]),
            }
        }
        Ok(Arc::new(Self { file: file.clone(), ids, editions, loaded: Mutex::default() }))
    }

    pub fn of_batch<'a>(self: &'a Arc<Self>, batch: &Message) -> impl Iterator<Item = Dictionary> + use<'a> {
        let batch_start = batch.metadata.start;
        self.ids.iter().map(move |&id| Dictionary { all: self.clone(), id, batch_start })
    }
}

impl Dictionary {
    pub fn values(&self, value_type: &DataType) -> Result<ArrayRef> {
        let Dictionaries { file, editions, loaded, .. } = &*self.all;
        // A column of nothing but nulls needs none.
        let Some(editions) = editions.get(&self.id) else {
            return Ok(arrow_array::new_empty_array(value_type));
        };
        // In the file form, the only edition may come after its batches.
        let number = editions
            .partition_point(|edition| edition[0].metadata.start < self.batch_start)
            .saturating_sub(1);
        let mut loaded = loaded.lock();
        if let Some((_, values)) = loaded.get(&self.id).filter(|(kept, _)| *kept == number) {
            return Ok(values.clone());
        }
        let read = |message| {
            locate::dictionary(file, message, value_type).and_then(|column| column.read(0..column.len))
        };
        let parts = editions[number].iter().map(read).collect::<Result<Vec<_>>>()?;
        let values = arrow_select::concat::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())
            .map_err(Error::damaged)?;
        loaded.insert(self.id, (number, values.clone()));
        Ok(values)
    }
}
