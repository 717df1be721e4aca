//! Scan descriptions, image stacks, volume files, previews and checkpoints.
//! Files meet a plan only as [`Source`](crate::Source)s and [`Sink`](crate::Sink)s.

mod angles;
mod checkpoint;
mod images;
mod npy;
mod output;
mod preview;
mod scan_file;
mod scan_geometry;
mod scan_toml;
mod staged;
mod tiff;

use std::fmt::Display;
use std::path::Path;

pub use checkpoint::Checkpoint;
pub use images::Images;
pub use output::OutputFile;
pub use preview::Preview;
pub use scan_file::{ScanFile, Values};

use crate::error::{Error, Result};

/// Names the file in an error.
trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> InFile<T> for std::result::Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::file(path, error))
    }
}

/// A file's ending, in lower case.
fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).in_file(path)?;
    let text = String::from_utf8(bytes)
        .map_err(|_| Error::file(path, "this is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
