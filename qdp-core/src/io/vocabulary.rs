//! Text labels, which travel through sources as numbers.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, UInt32Array};
use arrow_schema::DataType;

use super::arrow::leaf::looked_up;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::sync::BriefMutex;
use crate::memory::array::{Array, row_major};

#[derive(Debug, Default)]
struct Words {
    by_number: Vec<Arc<str>>,
    numbers: HashMap<Arc<str>, u32>,
}

/// Every distinct text that has been read so far.
#[derive(Debug, Default)]
pub struct Vocabulary(BriefMutex<Words>);

pub(super) fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => other.is_string(),
    }
}

impl Vocabulary {
    /// The number of each text of an array. Nulls stay nulls.
    pub(super) fn number(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        // Neither a dictionary nor views are spelled out, since many rows may share one long text.
        Ok(Arc::new(match (texts.as_any_dictionary_opt(), texts.data_type()) {
            (Some(dictionary), _) => return looked_up(dictionary.keys(), &self.number(dictionary.values())?),
            (None, DataType::Utf8View) => self.numbers(texts.as_string_view()),
            (None, DataType::Utf8) => self.numbers(texts.as_string::<i32>()),
            (None, _) => self.numbers(texts.as_string::<i64>()),
        }))
    }

    /// A column of the numbers of these texts.
    pub(super) fn column(&self, texts: &[String]) -> Array {
        let numbers = self.numbers(texts.iter().map(|text| Some(&**text)));
        Array::over(numbers.values().to_vec(), Dtype::U32, row_major(&[texts.len(), 1], Dtype::U32))
    }

    pub(super) fn numbers<'a>(&self, texts: impl IntoIterator<Item = Option<&'a str>>) -> UInt32Array {
        let Words { by_number, numbers } = &mut *self.0.lock();
        let mut number = |text: &str| {
            numbers.get(text).copied().unwrap_or_else(|| {
                let (text, number) = (Arc::<str>::from(text), by_number.len() as u32);
                by_number.push(text.clone());
                numbers.insert(text, number);
                number
            })
        };
        texts.into_iter().map(|text| text.map(&mut number)).collect()
    }

    pub(crate) fn texts(&self, numbers: &[u32]) -> Vec<Arc<str>> {
        let words = self.0.lock();
        numbers.iter().map(|&number| words.by_number[number as usize].clone()).collect()
    }
}
