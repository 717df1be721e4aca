//! Finds NVIDIA's libraries, of which a machine often has several versions and pip hides some from
//! the system's loader.

use std::env::{split_paths, var_os};
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use libloading::Library;

/// The major versions of CUDA that can be used, the preferred one first.
pub(super) const MAJORS: [u32; 2] = [13, 12];

/// The variable that lists the folders in which the system looks.
pub(super) const SEARCH_PATH: &str = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };

static ADDED: RwLock<Vec<PathBuf>> = RwLock::new(Vec::new());

pub(crate) fn add_folders(folders: impl IntoIterator<Item = PathBuf>) {
    ADDED.write().unwrap_or_else(PoisonError::into_inner).extend(folders);
}

fn added() -> Vec<PathBuf> {
    ADDED.read().unwrap_or_else(PoisonError::into_inner).clone()
}

/// A library's file for one version of its interface, on Windows or elsewhere.
fn file_name(stem: &str, version: u32, is_windows: bool) -> String {
    match stem {
        _ if !is_windows => format!("lib{stem}.so.{version}"),
        "nvrtc" => format!("nvrtc64_{version}0_0.dll"),
        "nvJitLink" => format!("nvJitLink_{version}0_0.dll"),
        _ => format!("{stem}64_{version}.dll"),
    }
}

/// Everything that may be an NVRTC, in the order in which to try it. A bare name is left to the
/// system's loader.
pub(super) fn nvrtc_candidates() -> Vec<PathBuf> {
    // Windows does not tell where it has found a bare name, so its folders are listed here.
    let system = match cfg!(windows) {
        true => Vec::from_iter(split_paths(&var_os(SEARCH_PATH).unwrap_or_default())),
        false => vec![PathBuf::new()],
    };
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(var_os).flat_map(|root| {
        ["lib64", "lib", "bin", "bin/x64"].map(|folder| Path::new(&root).join(folder))
    });
    let folders = Vec::from_iter(added().into_iter().chain(system).chain(toolkits));
    let names = MAJORS.map(|major| file_name("nvrtc", major, cfg!(windows)));
    let names = names.into_iter().chain((!cfg!(windows)).then(|| "libnvrtc.so".into()));
    names.flat_map(|name| Vec::from_iter(folders.iter().map(|folder| folder.join(&name)))).collect()
}

/// Loads a library for the rest of the process, if it is there.
pub(super) fn open(path: &Path) -> Option<&'static Library> {
    // SAFETY: only NVIDIA's libraries are named, and loading one runs only its initialisers.
    Some(Box::leak(Box::new(unsafe { Library::new(path.as_os_str()) }.ok()?)))
}

/// Loads the files beside a library whose names have this part. It will ask for them by bare name,
/// which finds what is loaded already.
pub(super) fn open_beside(library: &Path, part: &str) {
    let files = library.parent().and_then(|folder| folder.read_dir().ok());
    for file in files.into_iter().flatten().flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        if name.contains(part) && !name.contains(".alt") {
            open(&file.path());
        }
    }
}

/// Loads cuBLAS, cuSOLVER or cusolverMg from the added folders, in the newest version that the
/// driver takes. cudarc then finds it by its bare name.
pub(super) fn open_added(stem: &str) {
    let driver = super::driver_version().map_or(u32::MAX, |(major, _)| major);
    let find = |stem: &str, version| {
        let name = file_name(stem, version, cfg!(windows));
        added().into_iter().map(|folder| folder.join(&name)).find(|path| path.exists())
    };
    for major in MAJORS.into_iter().filter(|&major| major <= driver) {
        // cuSOLVER's number is one behind CUDA's.
        let Some(path) = find(stem, if stem == "cublas" { major } else { major - 1 }) else {
            continue;
        };
        // On Linux each library knows where those that it needs are.
        let needed =
            [("nvJitLink", major), ("cublasLt", major), ("cublas", major), ("cusparse", 12)];
        let needed = needed.into_iter().filter(|_| cfg!(windows));
        let all = needed.filter_map(|(stem, version)| find(stem, version)).chain([path]);
        if all.map(|path| open(&path)).fold(None, |_, last| last).is_some() {
            return;
        }
    }
}

/// The file that a function was loaded from.
#[cfg(unix)]
pub(super) fn file_of(function: *const c_void) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: all zeros are a valid `Dl_info`. If the call succeeds, the name is a C string that
    // lives as long as the library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let name = (libc::dladdr(function, &mut info) != 0).then_some(info.dli_fname)?;
        Some(std::ffi::OsStr::from_bytes(std::ffi::CStr::from_ptr(name).to_bytes()).into())
    }
}

#[cfg(not(unix))]
pub(super) fn file_of(_: *const c_void) -> Option<PathBuf> {
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_names_are_those_in_nvidias_wheels_for_windows() {
        let names = [("nvrtc", 12), ("nvrtc", 13), ("nvJitLink", 12), ("cublasLt", 13)]
            .map(|(stem, version)| super::file_name(stem, version, true));
        let expected =
            ["nvrtc64_120_0.dll", "nvrtc64_130_0.dll", "nvJitLink_120_0.dll", "cublasLt64_13.dll"];
        assert_eq!(names, expected);
    }
}
