//! A JSON file that a run will write, whole or not at all.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sinograph::Error;
use tempfile::NamedTempFile;

use crate::console::{Failure, Outcome};

/// Checked before the run, so that a bad path does not waste it.
pub struct JsonFile {
    path: PathBuf,
}

impl JsonFile {
    pub fn create(path: PathBuf, overwrite: bool) -> Outcome<Self> {
        if path.extension().is_none_or(|ending| !ending.eq_ignore_ascii_case("json")) {
            return Err(Failure::Usage(format!(
                "{}: this file's name must end in .json",
                path.display()
            )));
        } else if path.exists() && !overwrite {
            let message = "this already exists; choose another name, or pass --overwrite";
            return Err(Error::file(path, message).into());
        }
        let file = Self { path };
        file.write(|_| Ok(()))?;
        Ok(file)
    }

    pub fn finish(self, json: &str) -> Outcome {
        self.write(|mut file| {
            writeln!(file, "{json}")?;
            Ok(file.persist(&self.path).map(drop)?)
        })
    }

    /// Hands over a temporary file beside this one.
    fn write(&self, fill: impl FnOnce(NamedTempFile) -> io::Result<()>) -> Outcome {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path));
        file.and_then(fill).map_err(|error| {
            let message = format!("cannot write here ({}); choose another folder", error.kind());
            Error::file(&self.path, message).into()
        })
    }
}
