//! Finds the files that a path, a folder or a glob pattern stands for.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::data::{FileSet, Stated};
use super::formats::{Format, Rank, has_extension};
use crate::base::error::{Error, ErrorKind, Result};

/// Endings under which a data file would be overlooked in a folder.
const COMPRESSED: [&str; 5] = ["gz", "bz2", "xz", "zst", "zip"];
/// Deeper folders can only be a loop of links.
const MAX_DEPTH: usize = 32;
pub(super) const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Writers keep their own records under such names, as in `_SUCCESS` and `.part-0.crc`.
pub(super) fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]))
}

/// The format of a data file that has been compressed as a whole.
fn inside(path: &Path) -> Option<&'static Format> {
    Format::of(&path.with_extension("")).filter(|_| has_extension(path, &COMPRESSED))
}

/// Keeps the data files: those of the first rank that is there.
fn choose(files: &mut Vec<PathBuf>, stated: Option<Stated>) {
    let is = |file: &Path, format: &Format| Format::ranked(file).is_some_and(|(own, _)| own == format);
    let wanted = stated.map(|stated| if stated == Stated::Csv { Format::csv() } else { Format::image() });
    if let Some(format) = wanted.filter(|format| files.iter().any(|file| is(file, format))) {
        files.retain(|file| is(file, format));
    } else if stated == Some(Stated::Csv) {
        return;
    }
    // Compressed CSV would be lost beside plain CSV, and ranks with it there.
    let has_csv = files.iter().any(|file| Format::of(file) == Some(Format::csv()));
    let rank = |file: &PathBuf| match (Format::ranked(file), inside(file)) {
        (Some((_, rank)), inner) if inner.is_none() || !has_csv => Some(rank),
        (_, inner) => inner.map(|_| Rank::Data),
    };
    let first = files.iter().filter_map(rank).min();
    files.retain(|file| first.is_some() && rank(file) == first);
}

fn entries(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    if depth >= MAX_DEPTH {
        return Err(
            Error::new(ErrorKind::Os(libc::ELOOP), "too many levels of symbolic links").in_file(folder, 0)
        );
    }
    let listing = Path::new(".").join(folder).read_dir();
    let entries: io::Result<_> =
        listing.and_then(|entries| entries.map(|entry| Ok(folder.join(entry?.file_name()))).collect());
    entries.map_err(|error| Error::from(error).in_file(folder, 0))
}

fn is_folder(path: &Path) -> bool {
    path.as_os_str().is_empty() || path.is_dir()
}

/// Adds what the parts of a pattern match below `at`, and all that is in the folders that they match. A hidden
/// name is matched only by a part that spells out its first character.
fn gather(at: PathBuf, parts: &[&OsStr], depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if !is_folder(&at) {
        files.extend((parts.is_empty() && at.symlink_metadata().is_ok()).then_some(at));
        return Ok(());
    }
    let visible = || entries(&at, depth).map(|entries| entries.into_iter().filter(|entry| !is_hidden(entry)));
    let Some((part, rest)) = parts.split_first().filter(|(part, rest)| **part != "**" || !rest.is_empty())
    else {
        return visible()?.try_for_each(|entry| gather(entry, &[], depth + 1, files));
    };
    if *part == "**" {
        gather(at.clone(), rest, depth, files)?;
        return visible()?.try_for_each(|entry| gather(entry, parts, depth + 1, files));
    }
    let wild = part.to_str().filter(|text| text.contains(WILDCARDS));
    let mut matched = Vec::new();
    if let Some(pattern) = wild.and_then(|text| Pattern::new(&text.replace("**", "*")).ok()) {
        matched = entries(&at, depth)?;
        matched.retain(|entry| {
            let name = entry.file_name().unwrap_or_default().to_string_lossy();
            (!is_hidden(entry) || is_hidden(Path::new(part))) && pattern.matches(&name)
        });
    }
    // A name that matches nothing as a pattern may be meant as it stands, such as `run[1]`.
    matched.extend(matched.is_empty().then(|| at.join(part)));
    matched.into_iter().try_for_each(|entry| gather(entry, rest, depth, files))
}

fn sort_key(path: &Path) -> Vec<u8> {
    let unified = |&byte: &u8| if std::path::is_separator(byte.into()) { b'/' } else { byte };
    path.as_os_str().as_encoded_bytes().iter().map(unified).collect()
}

/// The files in sorted order, and their one format.
pub(super) fn expand(set: &FileSet) -> Result<(Vec<PathBuf>, &'static Format)> {
    let (path, mut files) = (set.base.join(&set.path), Vec::new());
    let is_csv = set.stated == Some(Stated::Csv);
    match path.metadata() {
        Ok(metadata) if metadata.is_dir() => {
            gather(path, &[], 0, &mut files)?;
            choose(&mut files, set.stated);
        }
        Ok(_) => files.push(path),
        Err(_) if set.path.to_string_lossy().contains(WILDCARDS) => {
            gather(set.base.clone(), &set.path.iter().collect::<Vec<_>>(), 0, &mut files)?;
            if !is_csv {
                choose(&mut files, set.stated);
            }
            if files.is_empty() {
                return Err(Error::new(ErrorKind::Os(libc::ENOENT), "no file matches"));
            }
        }
        Err(error) => return Err(error.into()),
    }
    // The order is the same on every system, whatever its separator.
    files.sort_by_cached_key(|file| sort_key(file));
    files.dedup();

    let format_of = |file: &PathBuf| match is_csv {
        true => Ok(Format::csv()),
        false => {
            Format::ranked(file).map(|(format, _)| format).ok_or_else(|| Format::unknown().in_file(file, 0))
        }
    };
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
        let plain = file.with_extension("");
        if has_extension(file, &COMPRESSED)
            && files.binary_search_by_key(&sort_key(&plain), |other| sort_key(other)).is_ok()
        {
            let message = "this is also there uncompressed; choose one of the two with a glob pattern";
            return Err(Error::format(message).in_file(file, 0));
        }
    }
    Ok((files, format))
}
