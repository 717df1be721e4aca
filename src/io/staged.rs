//! Makes a file or a folder's slices appear whole or not at all, and never over what they must not
//! replace.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use crate::error::{Error, Result};

/// The hidden folders that this process has made and not yet removed. Outputs are moved into place
/// under this lock, so that [`discard_unfinished`] never finds one half moved.
static UNFINISHED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

fn unfinished() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes all that this process has written of outputs which are not finished. Call it before a
/// signal ends the program, from an ordinary thread. No output can start or finish until the
/// returned guard is dropped.
#[must_use = "hold it until the program has ended"]
pub fn discard_unfinished() -> impl Sized {
    let mut folders = unfinished();
    std::mem::take(&mut *folders).iter().for_each(|folder| remove(folder));
    folders
}

fn remove(folder: &Path) {
    // Under another name, a thread or a rank that is still writing can add no more files to it.
    // Another rank may have given it that name already.
    let doomed = folder.with_extension("discarded");
    let _ = fs::rename(folder, &doomed);
    // But each may be in the middle of making one, which keeps the folder from going.
    let is_busy = |error: io::Error| error.kind() == io::ErrorKind::DirectoryNotEmpty;
    for folder in [&doomed, folder] {
        let _ = (0..100).find(|_| !fs::remove_dir_all(folder).is_err_and(is_busy));
    }
}

/// A place to write, in a hidden folder on the destination's disk. Dropping it removes that folder.
#[derive(Debug)]
pub(crate) struct Staged {
    folder: PathBuf,
    destination: PathBuf,
    /// If another rank has made it, only a signal has this one remove it.
    is_own: bool,
}

impl Staged {
    /// Finds out before a long run whether its result can be written. Nothing stays on disk.
    pub fn probe(destination: &Path) -> Result<PathBuf> {
        Self::new(destination).map(|_| destination.into())
    }

    pub fn new(destination: &Path) -> Result<Self> {
        let (parent, mut folders) = (folder_for(destination), unfinished());
        let made = tempfile::Builder::new().prefix(".sinograph-partial-").tempdir_in(parent);
        let folder = made.map(|folder| folder.keep()).map_err(|error| {
            let (parent, cause) = (parent.display(), error.kind());
            let message =
                format!("cannot write in {parent} ({cause}); create that folder or choose another");
            Error::file_with_source(destination, message, error)
        })?;
        folders.insert(folder.clone());
        Ok(Self { folder, destination: destination.into(), is_own: true })
    }

    /// The folder's name, by which other ranks can [`join`](Self::join) in.
    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn join(destination: &Path, name: &str) -> Result<Self> {
        let folder = folder_for(destination).join(name);
        if !folder.is_dir() {
            let message = "the first rank's folder of this name is another one; write to a disk that all ranks share";
            return Err(Error::file(folder_for(destination), message));
        }
        unfinished().insert(folder.clone());
        Ok(Self { folder, destination: destination.into(), is_own: false })
    }

    /// A file of text, ready to be committed.
    pub fn text(destination: &Path, text: &str) -> Result<Self> {
        let staged = Self::new(destination)?;
        fs::write(staged.path(), format!("{text}\n"))
            .map_err(|error| unwritten(destination, error))?;
        Ok(staged)
    }

    /// Where to write.
    pub fn path(&self) -> PathBuf {
        self.folder.join("new")
    }

    /// Gives the file its name. Unless `replace` is set, that fails if another has taken the name
    /// meanwhile.
    pub fn commit(self, replace: bool) -> Result<()> {
        let _lock = unfinished();
        let rename = if replace { fs::rename } else { rename_new };
        rename(self.path(), self.destination.clone()).map_err(|error| self.failure(error))
    }

    /// Gives the folder its name. If there is such a folder already, it stays, since it may be a
    /// link or a mount point or hold other files: the new files move into it, in place of the
    /// `outdated` ones.
    pub fn commit_folder(self, outdated: &[PathBuf]) -> Result<()> {
        let mut folders = unfinished();
        if !self.destination.exists() && fs::rename(self.path(), &self.destination).is_ok() {
            return Ok(());
        }
        let mut moves = Vec::from_iter(
            outdated
                .iter()
                .map(|old| (old.clone(), self.folder.join(old.file_name().unwrap_or_default()))),
        );
        let new = self.path().read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut new = new.map_err(|error| self.failure(error))?;
        // Of two runs, the one that places its first slice first goes on.
        new.sort_by_key(fs::DirEntry::file_name);
        moves.extend(new.iter().map(|file| (file.path(), self.destination.join(file.file_name()))));
        for (done, (from, to)) in moves.iter().enumerate() {
            let Err(error) = rename_new(from.clone(), to.clone()) else { continue };
            if moves[..done].iter().rev().any(|(from, to)| fs::rename(to, from).is_err()) {
                // It holds earlier slices now, so it must stay.
                folders.remove(&self.folder);
                let kept = self.folder.display();
                let message =
                    format!("cannot replace its slices ({error}); some of them are in {kept}");
                return Err(Error::file_with_source(&self.destination, message, error));
            }
            return Err(self.failure(error));
        }
        Ok(())
    }

    fn failure(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::AlreadyExists => taken(&self.destination),
            _ => unwritten(&self.destination, error),
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let mut folders = unfinished();
        if folders.remove(&self.folder) && self.is_own {
            remove(&self.folder);
        }
    }
}

/// The folder on whose disk an output will lie: itself if it is a folder already, or else its
/// parent.
pub(crate) fn folder_for(output: &Path) -> &Path {
    let parent = output.parent().filter(|parent| *parent != Path::new(""));
    if output.is_dir() { output } else { parent.unwrap_or(Path::new(".")) }
}

/// A rename that fails if the new name is taken.
fn rename_new(from: PathBuf, to: PathBuf) -> io::Result<()> {
    // Making a link tests and takes the name in one step. Some file systems have no links.
    let is_plain = from.symlink_metadata()?.is_file();
    match is_plain && fs::hard_link(&from, &to).is_ok() {
        true => fs::remove_file(from),
        false if to.symlink_metadata().is_ok() => Err(io::ErrorKind::AlreadyExists.into()),
        false => fs::rename(from, to),
    }
}

/// Refuses a name that is taken, even by a link that leads nowhere, unless it may be replaced.
pub(crate) fn check_free(path: &Path, overwrite: bool) -> Result<()> {
    match overwrite || path.symlink_metadata().is_err() {
        true => Ok(()),
        false => Err(exists(path)),
    }
}

pub(super) fn exists(path: &Path) -> Error {
    Error::file(path, "this already exists; choose another name, or give the option `overwrite`")
}

pub(super) fn taken(path: &Path) -> Error {
    Error::file(
        path,
        "something else has written this since the run began, and it is kept; choose another name",
    )
}

pub(super) fn unwritten(
    path: &Path,
    error: impl Into<Box<dyn std::error::Error + Send + Sync>>,
) -> Error {
    let error = error.into();
    Error::file_with_source(path, format!("cannot write ({error}); check the free space"), error)
}
