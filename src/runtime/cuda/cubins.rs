//! Compiles CUDA source to cubins, through a cache on disk.

use std::io::Write;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::nvrtc::Nvrtc;
use crate::error::Result;

/// The IEEE division and root branch to a slow path, which halves the speed of SART's update.
/// These are within two units in the last place.
const OPTIONS: [&str; 3] = ["--std=c++17", "--prec-div=false", "--prec-sqrt=false"];

/// A cubin rather than PTX, because a driver rejects PTX that is newer than itself. It comes with a
/// warning if it could not be cached.
pub(super) fn cubin(
    nvrtc: &Nvrtc,
    source: &str,
    architecture: i32,
) -> Result<(Vec<u8>, Option<String>)> {
    let mut options = OPTIONS.map(String::from).to_vec();
    options.push(format!("--gpu-architecture=sm_{architecture}"));
    let key = Sha256::digest(format!("{:?} {options:?}\n{source}", nvrtc.version));
    let name: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
    let path = cache_folder().map(|folder| folder.join(name));
    if let Some(cubin) = path.as_deref().and_then(read_entry) {
        return Ok((cubin, None));
    }
    let cubin = nvrtc.compile(source, &options)?;
    let warning = path.and_then(|path| {
        let (cause, folder) = (write_entry(&path, &cubin).err()?.kind(), path.parent()?.display());
        Some(format!(
            "cannot cache kernels in {folder} ({cause}), so each run compiles them again; set \
             SINOGRAPH_CACHE_DIR to another folder"
        ))
    });
    Ok((cubin, warning))
}

pub(crate) fn cache_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("SINOGRAPH_CACHE_DIR").map(PathBuf::from);
    chosen.or_else(|| Some(dirs::cache_dir()?.join("sinograph")))
}

/// An entry starts with its cubin's hash: the driver would trust a damaged one.
fn read_entry(path: &Path) -> Option<Vec<u8>> {
    let entry = std::fs::read(path).ok()?;
    let (hash, cubin) = entry.split_at_checked(Sha256::output_size())?;
    (*hash == Sha256::digest(cubin)[..]).then(|| cubin.to_vec())
}

fn write_entry(path: &Path, cubin: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().expect("joined to the cache folder");
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&[&Sha256::digest(cubin)[..], cubin].concat())?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_cache_entry_is_not_used() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kernels/entry");
        write_entry(&path, b"machine code").unwrap();
        assert_eq!(read_entry(&path).unwrap(), b"machine code");
        let entry = std::fs::read(&path).unwrap();
        for length in [0, 10, entry.len() - 1] {
            std::fs::write(&path, &entry[..length]).unwrap();
            assert_eq!(read_entry(&path), None);
        }
    }
}
