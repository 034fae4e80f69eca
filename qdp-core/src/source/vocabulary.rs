//! Text labels, which travel through sources as numbers.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, UInt32Array};
use arrow_schema::DataType;
use parking_lot::Mutex;

use crate::{Error, Result};

#[derive(Debug, Default)]
struct Words {
    by_number: Vec<Arc<str>>,
    numbers: HashMap<Arc<str>, u32>,
}

/// Every distinct text that has been read so far.
#[derive(Debug, Default)]
pub struct Vocabulary(Mutex<Words>);

pub(super) fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => other.is_string(),
    }
}

impl Vocabulary {
    /// The number of each text. Nulls stay nulls.
    pub(super) fn number(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        let texts = arrow_cast::cast(texts, &DataType::LargeUtf8).map_err(Error::unsupported)?;
        let Words { by_number, numbers } = &mut *self.0.lock();
        let mut number = |text: &str| {
            numbers.get(text).copied().unwrap_or_else(|| {
                let (text, number) = (Arc::<str>::from(text), by_number.len() as u32);
                by_number.push(text.clone());
                numbers.insert(text, number);
                number
            })
        };
        Ok(Arc::new(
            texts.as_string::<i64>().iter().map(|text| text.map(&mut number)).collect::<UInt32Array>(),
        ))
    }

    pub(crate) fn texts(&self, numbers: &[u32]) -> Vec<Arc<str>> {
        let words = self.0.lock();
        numbers.iter().map(|&number| words.by_number[number as usize].clone()).collect()
    }
}
