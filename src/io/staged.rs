//! Makes a file or folder appear whole or not at all.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::InFile;
use crate::error::{Error, Result};

/// A place in a hidden folder beside the destination. Dropping it removes what was written.
#[derive(Debug)]
pub(super) struct Staged {
    folder: TempDir,
    destination: PathBuf,
}

impl Staged {
    /// Finds out before a long run whether its result can be written. Nothing stays on disk, so
    /// interrupting the run leaves nothing behind.
    pub fn probe(destination: &Path) -> Result<PathBuf> {
        Ok(Self::new(destination)?.destination)
    }

    pub fn new(destination: &Path) -> Result<Self> {
        let parent = destination
            .parent()
            .filter(|parent| *parent != Path::new(""))
            .unwrap_or(Path::new("."));
        let folder = tempfile::Builder::new()
            .prefix(".sinograph-partial-")
            .tempdir_in(parent)
            .map_err(|error| {
                let (parent, cause) = (parent.display(), error.kind());
                let mend = "create that folder or choose another";
                Error::file(destination, format!("cannot write in {parent} ({cause}); {mend}"))
            })?;
        Ok(Self { folder, destination: destination.into() })
    }

    /// Where to write.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("new")
    }

    pub fn commit(self) -> Result<()> {
        // A rename replaces a file, but not a folder with something in it.
        let old = self.folder.path().join("old");
        let moved_aside = self.path().is_dir() && fs::rename(&self.destination, &old).is_ok();
        let renamed = fs::rename(self.path(), &self.destination);
        if renamed.is_err() && moved_aside {
            fs::rename(&old, &self.destination).in_file(&self.destination)?;
        }
        renamed.in_file(&self.destination)
    }
}
