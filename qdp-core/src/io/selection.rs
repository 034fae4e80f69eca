//! Which of the data's values are wanted.

use std::sync::Arc;

use super::data::Opener;
use super::vocabulary::Vocabulary;
use crate::base::error::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Nulls {
    #[default]
    Reject,
    FillZero,
}

/// Which of a table's values make a row.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// One list column, or scalar columns, or the key of an archive's array.
    pub columns: Option<Vec<String>>,
    pub nulls: Nulls,
    /// The column or key of the labels, which is never taken as a feature by default.
    pub label: Option<String>,
    /// Further columns or keys that are not features by default. Each must exist.
    pub excluded: Vec<String>,
    /// The default choice of scalar columns is made without question, as it was for a loader that is stored.
    pub takes_any: bool,
    /// With one, a single column may hold text.
    pub vocabulary: Option<Arc<Vocabulary>>,
    /// Where this selects the labels, what selects their features.
    pub beside: Option<Box<Selection>>,
    /// What decodes a column of images, and whether the column must be one.
    pub images: Option<(Arc<dyn Opener>, bool)>,
}

impl Selection {
    pub(super) fn refuse_columns(&self) -> Result<()> {
        if self.columns.is_none() && self.excluded.is_empty() {
            return Ok(());
        }
        Err(Error::invalid("columns applies to tables and archives, but this is a plain array; leave it out"))
    }

    /// Whether a column or key is left out of the default choice.
    pub(super) fn leaves_out(&self, name: &String) -> bool {
        self.label.as_ref() == Some(name) || self.excluded.contains(name)
    }

    /// Fails if one of the scalar columns that were chosen by default is named like something else than a feature.
    pub fn check_default<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> Result<()> {
        let is_doubtful = |name: &&str| {
            ["id", "index", "label", "target", "class"]
                .iter()
                .any(|word| name.trim().eq_ignore_ascii_case(word))
        };
        names.find(is_doubtful).filter(|_| !self.takes_any).map_or(Ok(()), |name| {
            Err(Error::invalid(format_args!(
                "the column {name:?} may be no feature; name the features with columns, or give it to a loader as labels"
            )))
        })
    }

    /// The chosen one of an archive's arrays.
    pub(super) fn key<'a>(&self, keys: &'a [String]) -> Result<&'a String> {
        let found = match self.columns.as_deref() {
            None => {
                let mut others = keys.iter().filter(|&key| !self.leaves_out(key));
                others.next().filter(|_| others.next().is_none())
            }
            Some([key]) => keys.iter().find(|known| *known == key),
            Some(_) => None,
        };
        found.ok_or_else(|| {
            Error::invalid(format_args!("the file holds the arrays {keys:?}; name one of them with columns"))
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    pub selection: &'a Selection,
    /// Flat data is many samples of one value, and not one sample.
    pub batch: bool,
}
