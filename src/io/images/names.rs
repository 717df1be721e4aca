//! The files that a pattern stands for, and their order.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::io::{InFile, ending, is_hidden};

/// A file, the TIFFs of a folder or the matches of a glob, in natural order.
pub(super) fn matching(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let plain = folder.join(pattern);
    let literal = |path: &Path| PathBuf::from(glob::Pattern::escape(&path.to_string_lossy()));
    let (pattern, is_folder) = match plain.metadata() {
        Ok(found) if found.is_dir() => (literal(&plain).join("*"), true),
        Ok(_) => return Ok(vec![plain]),
        Err(_) => (literal(folder).join(pattern), false),
    };
    // A pattern that is written on Windows finds `.TIF` for `.tif`.
    let options = glob::MatchOptions { case_sensitive: false, ..Default::default() };
    let found = glob::glob_with(&pattern.to_string_lossy(), options).in_file(&plain)?;
    let mut paths = found.collect::<Result<Vec<_>, _>>().in_file(&plain)?;
    let is_wanted = |path: &Path| !is_folder || matches!(ending(path).as_str(), "tif" | "tiff");
    paths.retain(|path| is_wanted(path) && !path.is_dir() && !is_hidden(path));
    paths.sort_by(|a, b| natord::compare_ignore_case(&a.to_string_lossy(), &b.to_string_lossy()));
    Ok(paths)
}

pub(super) fn doubt_numbering(paths: &[&Path]) -> Option<String> {
    let number = |path: &&Path| -> Option<i64> {
        let mut runs = path.file_stem()?.to_str()?.rsplit(|letter: char| !letter.is_ascii_digit());
        runs.find(|digits| !digits.is_empty())?.parse().ok()
    };
    let numbers: Vec<i64> = paths.iter().map(number).collect::<Option<_>>()?;
    let steps: Vec<i64> = numbers.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let usual = *steps.iter().min().filter(|&&step| step > 0)?;
    let gap = steps.iter().position(|&step| step >= usual.saturating_mul(2))?;
    let [before, after] = [gap, gap + 1].map(|index| paths[index].display());
    Some(format!(
        "the numbers jump from {before} to {after}; if a projection is missing, list the angles of \
         the rest"
    ))
}
