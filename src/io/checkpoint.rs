//! A solver's state in a file.
//!
//! Version 1 is the line `sinograph checkpoint 1`, a line of JSON, the arrays as row-major
//! little-endian `f32`, and the CRC-32 of the JSON line and the arrays.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crc32fast::Hasher;

use serde::{Deserialize, Serialize};

use super::InFile;
use super::staged::{Staged, unwritten};
use crate::data::{SMALL_SLAB, Shape, Source, check_shape, elements, for_each_slab};
use crate::disk::{Disk, DiskArray};
use crate::error::{Error, Result};
use crate::state::{Identity, Report, State};

const SIGNATURE: &str = "sinograph checkpoint ";
const VERSION: &str = "1";

const _: () = assert!(cfg!(target_endian = "little"), "arrays are stored as they lie in memory");

#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(flatten)]
    identity: Identity,
    iteration: usize,
    shapes: Vec<Shape>,
    /// Each with its iteration. Numbers are stored as their bits, because JSON has no NaN.
    reports: Vec<(usize, Vec<(String, u32)>)>,
}

/// The file that holds a run's latest [`State`]. Each write replaces it whole or not at all.
#[derive(Debug)]
pub struct Checkpoint {
    path: PathBuf,
    /// Whether a file of that name is this run's own, or may be overwritten.
    may_replace: AtomicBool,
}

impl Checkpoint {
    /// Makes sure that the file can be written. An existing one is an error unless `overwrite` is
    /// set.
    pub fn create(path: impl AsRef<Path>, overwrite: bool) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() {
            return Err(Error::file(path, "this is a folder; name a file"));
        } else if path.symlink_metadata().is_ok() && !overwrite {
            return Err(Error::file(
                path,
                "this already exists; give the option `resume` to go on from it, or the option `overwrite`",
            ));
        }
        Ok(Self { path: Staged::probe(path)?, may_replace: overwrite.into() })
    }

    /// Replaces the file.
    pub fn write(&self, state: &State) -> Result<()> {
        let staged = Staged::new(&self.path)?;
        File::create(staged.path())
            .and_then(|file| write(file, state))
            .map_err(|error| unwritten(&self.path, error))?;
        staged.commit(self.may_replace.load(Ordering::Relaxed))?;
        self.may_replace.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Checks a file and returns its state, which keeps it open and reads the arrays when needed.
    pub fn read(path: impl AsRef<Path>) -> Result<State> {
        let path = path.as_ref();
        let mut file = BufReader::new(File::open(path).in_file(path)?);
        let mut first = Vec::new();
        (&mut file).take(64).read_until(b'\n', &mut first).in_file(path)?;
        let message = match String::from_utf8_lossy(&first).trim_end().strip_prefix(SIGNATURE) {
            Some(VERSION) => match read(file, path) {
                Ok(state) => return Ok(state),
                Err(error) => {
                    let message = format!(
                        "this checkpoint is damaged ({error}); copy it again, or start afresh"
                    );
                    return Err(Error::file_with_source(path, message, error));
                }
            },
            Some(version) => {
                format!("this checkpoint has version {version:?}; update Sinograph to read it")
            }
            None => {
                "this is not a checkpoint; name the file that the option `checkpoint` wrote".into()
            }
        };
        Err(Error::file(path, message))
    }
}

fn write(mut file: File, state: &State) -> io::Result<()> {
    let stored = |report: &Report| {
        let scalars = report.scalars.iter().map(|(name, number)| (name.clone(), number.to_bits()));
        (report.iteration, scalars.collect())
    };
    let header = serde_json::to_string(&Header {
        identity: state.identity.clone(),
        iteration: state.iteration,
        shapes: state.arrays.iter().map(|array| array.shape()).collect(),
        reports: state.reports.iter().map(stored).collect(),
    })? + "\n";
    writeln!(file, "{SIGNATURE}{VERSION}")?;
    let mut hasher = Hasher::new();
    hasher.update(header.as_bytes());
    file.write_all(header.as_bytes())?;
    for array in &state.arrays {
        let copied = for_each_slab(&**array, SMALL_SLAB, |numbers| {
            hasher.update(bytemuck::cast_slice(numbers));
            file.write_all(bytemuck::cast_slice(numbers)).map_err(Error::other)
        });
        copied.map_err(io::Error::other)?;
    }
    file.write_all(&hasher.finalize().to_le_bytes())?;
    // The old checkpoint must not be replaced by one that a power cut would leave empty.
    file.sync_all()
}

fn read(mut file: BufReader<File>, path: &Path) -> io::Result<State> {
    let (mut line, mut hasher) = (String::new(), Hasher::new());
    file.read_line(&mut line)?;
    hasher.update(line.as_bytes());
    let Header { identity, iteration, shapes, reports } = serde_json::from_str(&line)?;

    let (mut arrays, disk) = (Vec::new(), Disk::new(file.get_ref().try_clone()?, path)?);
    for shape in shapes {
        check_shape(shape).map_err(io::Error::other)?;
        let array = DiskArray { disk: disk.clone(), offset: file.stream_position()?, shape };
        arrays.push(Arc::new(array) as Arc<dyn Source + Send>);
        let (mut left, mut bytes) = (4 * elements(shape), vec![0; 1 << 20]);
        while left > 0 {
            let bytes = &mut bytes[..left.min(1 << 20)];
            file.read_exact(bytes)?;
            hasher.update(bytes);
            left -= bytes.len();
        }
    }
    let mut checksum = [0; 4];
    file.read_exact(&mut checksum)?;
    if checksum != hasher.finalize().to_le_bytes() {
        return Err(io::Error::other("its checksum is wrong"));
    }
    let report = |(iteration, scalars): (usize, Vec<(String, u32)>)| Report {
        iteration,
        scalars: scalars.into_iter().map(|(name, bits)| (name, f32::from_bits(bits))).collect(),
    };
    Ok(State { identity, iteration, reports: reports.into_iter().map(report).collect(), arrays })
}
