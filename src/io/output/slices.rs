//! The names in a folder of slices, and which of its files a new volume replaces.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::io::{InFile, is_hidden, paths};

pub(super) fn name(index: usize, count: usize) -> String {
    let digits = (count - 1).to_string().len().max(4);
    format!("slice_{index:0digits$}.tif")
}

fn index(path: &Path) -> Option<usize> {
    path.file_name()?.to_str()?.strip_prefix("slice_")?.strip_suffix(".tif")?.parse().ok()
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.is_dir().then(|| folder.read_dir()).transpose().in_file(folder)?;
    entries.into_iter().flatten().map(|entry| Ok(entry.in_file(folder)?.path())).collect()
}

/// The slices that a folder holds, in order. There are none if it is no folder.
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut slices = entries(folder)?;
    slices.retain(|path| index(path).is_some() && !path.is_dir());
    slices.sort_by_key(|path| index(path));
    Ok(slices)
}

/// Refuses a folder that has another use. Besides slices it may hold the run's `own` other outputs,
/// and what the system puts there.
pub(super) fn check_dedicated(folder: &Path, own: &[PathBuf]) -> Result<()> {
    let own = Vec::from_iter(own.iter().map(|path| paths::resolved(path)));
    let is_foreign = |path: &PathBuf| {
        (index(path).is_none() || path.is_dir())
            && !is_hidden(path)
            && !path.ends_with("lost+found")
            && !own.iter().any(|own| own.starts_with(paths::resolved(path)))
    };
    let Some(foreign) = entries(folder)?.into_iter().find(is_foreign) else { return Ok(()) };
    let name = foreign.file_name().unwrap_or_default();
    let message = format!(
        "this folder holds {name:?}, which is not an earlier slice; choose a new or empty folder"
    );
    Err(Error::file(folder, message))
}

/// What a new volume of `count` slices replaces: the slices that were there when its run began, and
/// any volume that has been written there since. A stray file that only has a slice's name stays.
pub(super) fn outdated(folder: &Path, earlier: &[PathBuf], count: usize) -> Result<Vec<PathBuf>> {
    let is_outdated = |(place, path): &(usize, PathBuf)| {
        index(path).is_some_and(|index| index == *place || index < count) || earlier.contains(path)
    };
    Ok(list(folder)?.into_iter().enumerate().filter(is_outdated).map(|(_, path)| path).collect())
}
