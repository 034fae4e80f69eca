//! Finds the files that a path, a folder or a glob pattern stands for.

use std::io;
use std::path::{Path, PathBuf};

use super::formats::Format;
use crate::{Error, ErrorKind, Result};

/// Endings under which a data file would be overlooked in a folder.
const COMPRESSED: [&str; 5] = ["gz", "bz2", "xz", "zst", "zip"];
/// Deeper folders can only be a loop of links.
const MAX_DEPTH: usize = 32;

/// Writers keep their own records under such names, as in `_SUCCESS` and `.part-0.crc`.
pub(super) fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]))
}

fn is_data(path: &Path) -> bool {
    let compressed = path
        .extension()
        .is_some_and(|ending| COMPRESSED.iter().any(|known| ending.eq_ignore_ascii_case(known)));
    Format::of(path).is_some() || (compressed && Format::of(&path.with_extension("")).is_some())
}

fn gather(path: PathBuf, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.extend(is_data(&path).then_some(path));
        return Ok(());
    }
    let entries = match depth {
        MAX_DEPTH => Err(io::Error::from_raw_os_error(libc::ELOOP)),
        _ => path
            .read_dir()
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()),
    };
    let entries = entries.map_err(|error| Error::from(error).in_file(&path, 0))?;
    entries
        .into_iter()
        .filter(|entry| !is_hidden(entry))
        .try_for_each(|entry| gather(entry, depth + 1, files))
}

/// The files in sorted order, and their one format.
pub(super) fn expand(path: &Path) -> Result<(Vec<PathBuf>, &'static Format)> {
    let mut files = Vec::new();
    match (path.metadata(), path.to_str()) {
        (Ok(metadata), _) if metadata.is_dir() => gather(path.into(), 0, &mut files)?,
        (Ok(_), _) => files.push(path.into()),

        (Err(_), Some(pattern)) if pattern.contains(['*', '?', '[']) => {
            let options =
                glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
            let missing = || Error::new(ErrorKind::Os(libc::ENOENT), "no file matches");
            // A pattern that spells out a leading underscore means such files.
            let wanted = |found: &Path| is_hidden(path) || !is_hidden(found);
            for found in glob::glob_with(pattern, options).map_err(|_| missing())? {
                let found = found.map_err(|error| Error::from(std::io::Error::from(error)))?;
                if wanted(&found) {
                    gather(found, 0, &mut files)?;
                }
            }
            if files.is_empty() {
                return Err(missing());
            }
        }
        (Err(error), _) => return Err(error.into()),
    }
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    files.dedup();

    let format_of = |file: &PathBuf| Format::of(file).ok_or_else(|| Format::unknown().in_file(file, 0));
    let first = files
        .first()
        .ok_or_else(|| Error::format(format_args!("no data file is here ({})", Format::unknown())))?;
    let format = format_of(first)?;
    for file in &files {
        let other = format_of(file)?.name;
        if other != format.name {
            let message = format_args!(
                "this is {other}, but {} is {}; choose one format with a glob pattern",
                first.display(),
                format.name
            );
            return Err(Error::format(message).in_file(file, 0));
        }
    }
    Ok((files, format))
}
