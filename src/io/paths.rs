//! Keeps a run's outputs off its inputs and off each other, however their paths are spelled.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::hdf5;
use crate::error::{Error, Result};

/// A path without links, `.` or `..`, as far as it exists.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let whole = std::path::absolute(path).unwrap_or(path.into());
    let existing =
        |start: &Path| Some(start.canonicalize().ok()?.join(whole.strip_prefix(start).ok()?));
    whole.ancestors().find_map(existing).unwrap_or(whole.clone())
}

/// What all the names of one existing file have in common, hard links included.
#[cfg(unix)]
fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}

#[cfg(not(unix))]
fn identity(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()
}

pub(crate) fn check_apart(outputs: &[PathBuf]) -> Result<()> {
    let mut seen = HashSet::new();
    match outputs.iter().find(|path| !seen.insert(resolved(path))) {
        Some(path) => Err(Error::Usage(format!(
            "two outputs name one file, {}; give each its own",
            path.display()
        ))),
        None => Ok(()),
    }
}

/// Refuses an output that is one of the inputs, or a file that an HDF5 input links to. Each input
/// comes with words for what it is.
pub(crate) fn check_not_read(outputs: &[PathBuf], inputs: &[(&str, PathBuf)]) -> Result<()> {
    let existing: HashMap<_, _> =
        outputs.iter().filter_map(|path| Some((identity(path)?, path))).collect();
    if existing.is_empty() {
        return Ok(());
    }
    let mut seen = HashSet::new();
    let mut pending = Vec::from_iter(inputs.iter().rev().cloned());
    while let Some((role, input)) = pending.pop() {
        let Some(own) = identity(&input) else { continue };
        if let Some(output) = existing.get(&own) {
            let alias =
                if **output == input { String::new() } else { format!(" ({})", input.display()) };
            return Err(Error::Invalid(format!(
                "{} is {role}{alias}, which no output may replace, even with the option `overwrite`; choose another name",
                output.display()
            )));
        } else if seen.insert(own) {
            let linked = hdf5::linked_files(&input).into_iter();
            pending.extend(linked.map(|file| ("a file that an input links to", file)));
        }
    }
    Ok(())
}
