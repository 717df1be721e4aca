//! Compiles CUDA source to cubins, through a cache on disk.

use std::ffi::{CStr, CString};
use std::io::Write;
use std::path::{Path, PathBuf};

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// The IEEE division and root branch to a slow path, which halves the speed of SART's update.
/// These are within two units in the last place.
const OPTIONS: [&str; 3] = ["--std=c++17", "--prec-div=false", "--prec-sqrt=false"];

pub(crate) fn version() -> Result<(u32, u32)> {
    // SAFETY: loading NVRTC runs only its initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Device(
            "NVRTC (libnvrtc) was not found; install the CUDA toolkit or `pip install \
             nvidia-cuda-nvrtc`, and add its lib folder to LD_LIBRARY_PATH"
                .into(),
        ));
    }
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is present, and both pointers are valid for writes.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().map_err(failure)?;
    if major < 12 {
        return Err(Error::Device(format!(
            "NVRTC {major}.{minor} is too old; install version 12 or newer"
        )));
    }
    Ok((major as u32, minor as u32))
}

/// The architectures that this NVRTC compiles for, in ascending order.
pub(super) fn architectures() -> Result<Vec<i32>> {
    version()?;
    let mut count = 0;
    // SAFETY: the library is present, and the pointer is valid for writes.
    unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) }.result().map_err(failure)?;
    let mut architectures = vec![0; count as usize];
    // SAFETY: the vector has the length that NVRTC just asked for.
    unsafe { sys::nvrtcGetSupportedArchs(architectures.as_mut_ptr()) }.result().map_err(failure)?;
    Ok(architectures)
}

/// A cubin rather than PTX, because a driver rejects PTX that is newer than itself. It comes with a
/// warning if it could not be cached.
pub(super) fn cubin(source: &str, architecture: i32) -> Result<(Vec<u8>, Option<String>)> {
    let mut options = OPTIONS.map(String::from).to_vec();
    options.push(format!("--gpu-architecture=sm_{architecture}"));
    let key = Sha256::digest(format!("{:?} {options:?}\n{source}", version()?));
    let name: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
    let path = cache_folder().map(|folder| folder.join(name));
    if let Some(cubin) = path.as_deref().and_then(read_entry) {
        return Ok((cubin, None));
    }
    let cubin = Program::new(source)?.compile(&options)?;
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

fn failure(error: NvrtcError) -> Error {
    Error::Device(format!("NVRTC failed: {:?}", error.0))
}

struct Program {
    handle: sys::nvrtcProgram,
    /// Must outlive the handle.
    _source: CString,
}

impl Program {
    fn new(source: &str) -> Result<Self> {
        let source = CString::new(source).expect("generated source has no NUL");
        Ok(Self {
            handle: result::create_program(&source, None).map_err(failure)?,
            _source: source,
        })
    }

    fn compile(&self, options: &[String]) -> Result<Vec<u8>> {
        // SAFETY: the handle is live until drop.
        if let Err(error) = unsafe { result::compile_program(self.handle, options) } {
            return Err(Error::Device(format!(
                "{} with {}\n{}",
                failure(error),
                options.join(" "),
                self.log()?
            )));
        }
        let mut size = 0;
        // SAFETY: the handle is live and compiled.
        unsafe { sys::nvrtcGetCUBINSize(self.handle, &mut size) }.result().map_err(failure)?;
        let mut cubin = vec![0u8; size];
        // SAFETY: the vector has the size that NVRTC just asked for.
        unsafe { sys::nvrtcGetCUBIN(self.handle, cubin.as_mut_ptr().cast()) }
            .result()
            .map_err(failure)?;
        Ok(cubin)
    }

    fn log(&self) -> Result<String> {
        // SAFETY: the handle is live until drop.
        let log = unsafe { result::get_program_log(self.handle) }.map_err(failure)?;
        Ok(CStr::from_bytes_until_nul(bytemuck::cast_slice(&log))
            .unwrap_or_default()
            .to_string_lossy()
            .into())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the handle is destroyed only here.
        let _ = unsafe { result::destroy_program(self.handle) };
    }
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
