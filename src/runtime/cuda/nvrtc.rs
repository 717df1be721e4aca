//! NVRTC, and the choice of the one that suits a driver and a card. cudarc's own binding would take
//! the first that it finds.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use super::libraries::{self, SEARCH_PATH};
use crate::error::{Error, Result};

/// CUDA 13 knows no card before Turing.
const OLDEST_FOR_13: i32 = 75;

type Program = *mut c_void;
type Texts = *const *const c_char;

/// Declares the functions that are used. Each returns zero if it succeeds.
macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ty),+);)+) => {
        #[derive(Clone, Copy, Debug)]
        struct Functions {
            $($field: unsafe extern "C" fn($($argument),+) -> c_int),+
        }

        impl Functions {
            fn of(library: &'static libloading::Library) -> Option<Self> {
                // SAFETY: the types are those in nvrtc.h, and the library is never unloaded.
                unsafe { Some(Self { $($field: *library.get($symbol).ok()?),+ }) }
            }
        }
    };
}

functions! {
    version = "nvrtcVersion"(*mut c_int, *mut c_int);
    count_architectures = "nvrtcGetNumSupportedArchs"(*mut c_int);
    architectures = "nvrtcGetSupportedArchs"(*mut c_int);
    create = "nvrtcCreateProgram"(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts);
    compile = "nvrtcCompileProgram"(Program, c_int, Texts);
    log_size = "nvrtcGetProgramLogSize"(Program, *mut usize);
    log = "nvrtcGetProgramLog"(Program, *mut u8);
    cubin_size = "nvrtcGetCUBINSize"(Program, *mut usize);
    cubin = "nvrtcGetCUBIN"(Program, *mut u8);
    destroy = "nvrtcDestroyProgram"(*mut Program);
}

#[derive(Clone, Debug)]
pub(crate) struct Nvrtc {
    pub path: PathBuf,
    pub version: (u32, u32),
    architectures: Vec<i32>,
    functions: Functions,
}

impl Nvrtc {
    /// The first that suits a driver's major version and a card's architecture, where those are
    /// known.
    pub fn choose(driver: Option<u32>, architecture: Option<i32>) -> Result<Self> {
        let mut faults = Vec::new();
        for nvrtc in libraries::nvrtc_candidates().iter().filter_map(|path| Self::open(path)) {
            let Some(fault) = nvrtc.fault(driver, architecture) else {
                libraries::open_beside(&nvrtc.path, "nvrtc-builtins");
                return Ok(nvrtc);
            };
            let fault = format!("{nvrtc} {fault}");
            faults.extend((!faults.contains(&fault)).then_some(fault));
        }
        let needs_12 = driver == Some(12) || architecture.is_some_and(|own| own < OLDEST_FOR_13);
        let (major, wheel) = if needs_12 { (12, "-cu12") } else { (13, "") };
        let cause =
            if faults.is_empty() { "NVRTC was not found".into() } else { faults.join("; ") };
        Err(Error::Device(format!(
            "{cause}; install the CUDA {major} toolkit or `pip install --upgrade \
             nvidia-cuda-nvrtc{wheel}`, and outside Python add the library's folder to {SEARCH_PATH}"
        )))
    }

    fn open(path: &Path) -> Option<Self> {
        let functions = Functions::of(libraries::open(path)?)?;
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the pointers are valid for writes, and the vector has the length that NVRTC asks
        // for.
        let architectures = unsafe {
            succeeded((functions.version)(&mut major, &mut minor))?;
            succeeded((functions.count_architectures)(&mut count))?;
            let mut all = vec![0; count as usize];
            succeeded((functions.architectures)(all.as_mut_ptr())).map(|()| all)?
        };
        let path = libraries::file_of(functions.version as _).unwrap_or_else(|| path.into());
        Some(Self { path, version: (major as u32, minor as u32), architectures, functions })
    }

    fn fault(&self, driver: Option<u32>, architecture: Option<i32>) -> Option<String> {
        match (self.version.0, driver, architecture) {
            (..12, ..) => Some("is too old".into()),
            (own, Some(driver), _) if own > driver => {
                Some(format!("makes code that this CUDA {driver} driver cannot load"))
            }
            (.., Some(card)) if !self.architectures.contains(&card) => {
                Some(format!("cannot compile for this card, an sm_{card}"))
            }
            _ => None,
        }
    }

    /// The source's cubin.
    pub(super) fn compile(&self, source: &str, options: &[String]) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).expect("no source or option has a NUL");
        let (source, texts) = (text(source), Vec::from_iter(options.iter().map(|own| text(own))));
        let pointers = Vec::from_iter(texts.iter().map(|option| option.as_ptr()));
        let (f, mut program) = (self.functions, null_mut());
        // SAFETY: the texts outlive the program, which is destroyed last. Each vector has the size
        // that NVRTC asks for, and NVRTC refuses a null program.
        let (cubin, log) = unsafe {
            (f.create)(&mut program, source.as_ptr(), null(), 0, null(), null());
            let status = (f.compile)(program, pointers.len() as c_int, pointers.as_ptr());
            let [cubin, log] = [(f.cubin_size, f.cubin), (f.log_size, f.log)].map(|(ask, read)| {
                let mut size = 0;
                succeeded(ask(program, &mut size))?;
                let mut bytes = vec![0; size];
                succeeded(read(program, bytes.as_mut_ptr())).map(|()| bytes)
            });
            (f.destroy)(&mut program);
            (succeeded(status).and(cubin), log.unwrap_or_default())
        };
        cubin.ok_or_else(|| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Error::Device(format!("{self} failed with {}\n{log}", options.join(" ")))
        })
    }
}

impl std::fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { version: (major, minor), path, .. } = self;
        write!(f, "NVRTC {major}.{minor} at {}", path.display())
    }
}

fn succeeded(status: c_int) -> Option<()> {
    (status == 0).then_some(())
}
