//! Parquet objects in S3, in Google Cloud Storage and on web servers.

mod client;
pub(super) mod object;
mod patience;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::TryStreamExt;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta};
use url::{Position, Url};

use self::client::Client;
use self::object::Object;
use super::data::{FileSet, Stated};
use super::formats::Format;
use super::paths::{WILDCARDS, is_hidden};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sync::Mutex;
use crate::base::workers::Cancel;

/// What one URL stands for.
pub(super) struct Store {
    url: Url,
    /// The URL without its password and query, which may be credentials. Messages show this.
    name: String,
    /// The key, prefix or pattern in a bucket. For a web server it is empty, and the URL is the object.
    key: String,
    client: Mutex<Arc<Client>>,
    /// That of the work that is reading now.
    cancel: Mutex<Cancel>,
    /// Each object as it was first seen.
    seen: Mutex<HashMap<Key, ObjectMeta>>,
}

impl Store {
    /// The store, if the path is a URL.
    pub fn at(set: &FileSet, cancel: &Cancel) -> Result<Option<Arc<Self>>> {
        let path = &set.path;
        let Some((text, (_, rest))) = path
            .to_str()
            .and_then(|text| Some((text, text.split_once("://")?)))
            .filter(|_| !set.base.join(path).exists())
        else {
            return Ok(None);
        };
        let url = Url::parse(text)
            .map_err(|error| Error::invalid(format_args!("the URL is malformed: {error}")))?;
        let origin = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        // A key is taken as it is typed, as other clients of these stores do.
        let (name, key) = match url.scheme() {
            "http" | "https" => (origin + url.path(), ""),
            _ => {
                rest.split_once('/').map_or((origin.clone(), ""), |(_, key)| (format!("{origin}/{key}"), key))
            }
        };
        let named = |error: Error| error.in_file(Path::new(&name), 0);
        if let Some(format) = (set.stated == Some(Stated::Csv))
            .then(Format::csv)
            .or(Format::of(Path::new(&name)))
            .filter(|format| format.name != Format::parquet().name)
        {
            return Err(named(Error::format(format_args!(
                "only Parquet is read from a URL; download this {} file first",
                format.name
            ))));
        }
        let client = Mutex::new(Arc::new(Client::new(&url).map_err(named)?));
        Ok(Some(Arc::new(Self {
            url,
            name,
            key: key.into(),
            client,
            cancel: Mutex::new(cancel.clone()),
            seen: Mutex::default(),
        })))
    }

    pub fn name(&self) -> &Path {
        Path::new(&self.name)
    }

    /// Makes waits for the network end when `cancel` is requested.
    pub fn watch(&self, cancel: &Cancel) {
        *self.cancel.lock() = cancel.clone();
    }

    /// A forked child has none of its parent's threads, and gets a client of its own.
    fn client(&self) -> Result<Arc<Client>> {
        let mut client = self.client.lock();
        if client.is_inherited() {
            *client = Arc::new(Client::new(&self.url)?);
        }
        Ok(client.clone())
    }

    fn wait<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let cancel = self.cancel.lock().clone();
        self.client()?.wait(&cancel, request)
    }

    /// What comes before a key in a name.
    fn root(&self) -> &str {
        &self.name[..self.name.len() - self.key.len()]
    }

    /// The names of the objects, in sorted order. A bucket is listed for a folder or a pattern.
    pub fn expand(self: &Arc<Self>) -> Result<Vec<PathBuf>> {
        let wild = self.key.find(WILDCARDS);
        if self.url.scheme().starts_with("http") {
            return Ok(vec![self.name().into()]);
        } else if wild.is_some() || self.key.ends_with('/') || Format::of(self.name()).is_none() {
            return self.list(wild);
        }
        match self.open(self.name()) {
            // Spark and others name their folders like files.
            Err(missing @ Error { kind: ErrorKind::Os(libc::ENOENT), .. }) => {
                self.list(None).or(Err(missing))
            }
            opened => opened.map(|_| vec![self.name().into()]),
        }
    }

    /// `wild` is where the key has its first wildcard.
    fn list(&self, wild: Option<usize>) -> Result<Vec<PathBuf>> {
        let folder = wild.map_or(&*self.key, |at| &self.key[..self.key[..at].rfind('/').unwrap_or(0)]);
        let pattern = wild.map(|_| glob::Pattern::new(&self.key)).transpose().map_err(Error::invalid)?;
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let (client, prefix) = (self.client()?, Key::parse(folder).map_err(Error::invalid)?);
        let listed: Vec<ObjectMeta> = self.wait(async {
            client.objects.list(Some(&prefix)).try_collect().await.map_err(client::failure)
        })?;
        let wanted = |key: &&Path| {
            let mut folders = key.ancestors().take_while(|above| *above != Path::new(folder));
            Format::of(key).is_some_and(|format| format.name == Format::parquet().name)
                && !folders.clone().any(is_hidden)
                && pattern
                    .as_ref()
                    .is_none_or(|pattern| folders.any(|part| pattern.matches_path_with(part, options)))
        };
        let keys = listed.iter().map(|object| Path::new(object.location.as_ref())).filter(wanted);
        let mut names: Vec<_> =
            keys.map(|key| format!("{}/{}", self.root().trim_end_matches('/'), key.display())).collect();
        if names.is_empty() {
            return Err(Error::new(ErrorKind::Os(libc::ENOENT), "no .parquet object is here"));
        }
        names.sort();
        Ok(names.into_iter().map(PathBuf::from).collect())
    }

    /// Opens one of the names that [`Self::expand`] gave.
    pub fn open(self: &Arc<Self>, name: &Path) -> Result<Object> {
        let key = Key::parse(&name.to_string_lossy()[self.root().len()..]).map_err(Error::invalid)?;
        // A signed URL may allow no request but GET. The answer tells the size too.
        let (client, options) = (self.client()?, GetOptions::new().with_range(Some(0..object::HEAD_BYTES)));
        let (meta, head) = self.wait(client::fetch(client.objects.clone(), key.clone(), options))?;
        let first = self.seen.lock().entry(key).or_insert_with(|| meta.clone()).clone();
        object::check_same(&first, &meta).map(|()| Object::new(self.clone(), meta, head))
    }
}
