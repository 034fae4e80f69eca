//! What back ends have made of a program, whatever its weights.

use std::any::Any;
use std::sync::Arc;

use crate::base::error::Result;
use crate::base::sync::BriefMutex;

type Entry = ([u32; 4], Arc<dyn Any + Send + Sync>);

/// Clones share their contents.
#[derive(Clone, Default)]
pub(crate) struct Cache(Arc<BriefMutex<Vec<Entry>>>);

impl Cache {
    /// What `make` gave the first time that this type was asked for under this key.
    pub fn get<T: Any + Send + Sync>(
        &self,
        key: [u32; 4],
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let find = |cache: &[Entry]| {
            cache.iter().filter(|entry| entry.0 == key).find_map(|entry| entry.1.clone().downcast().ok())
        };
        if let Some(found) = find(&self.0.lock()) {
            return Ok(found);
        }
        let made = Arc::new(make()?);
        let mut cache = self.0.lock();
        let found = find(&cache);
        if found.is_none() {
            cache.push((key, made.clone()));
        }
        drop(cache);
        Ok(found.unwrap_or(made))
    }
}
