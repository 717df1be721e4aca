//! The numbers of a file, in one piece after its header, written by many threads.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use memmap2::MmapOptions;
use positioned_io::{RandomAccessFile, WriteAt};

pub(super) struct Body {
    file: RandomAccessFile,
    /// The same file, if it lies in memory. Plain writes to it would take turns at 2 GB/s, and
    /// mapped ones are three times as fast.
    mapped: Option<File>,
    start: u64,
}

impl Body {
    pub fn open(path: &Path, start: u64) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        let mapped = memory::holds(&file).then(|| file.try_clone()).transpose()?;
        Ok(Self { file: RandomAccessFile::try_new(file)?, mapped, start })
    }

    /// Must come before those bytes are written, so that a full disk is an error. A mapping would
    /// meet it with a signal.
    pub fn claim(&self, bytes: Range<u64>) -> io::Result<()> {
        let (offset, length) = (self.start + bytes.start, bytes.end - bytes.start);
        self.mapped.iter().try_for_each(|file| memory::claim(file, offset, length))
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let offset = self.start + offset;
        let Some(file) = &self.mapped else { return (&self.file).write_all_at(offset, bytes) };
        // SAFETY: the range is claimed, and only this thread writes it. The file is in a hidden
        // folder of this run, so no other program shortens it.
        let mut range =
            unsafe { MmapOptions::new().offset(offset).len(bytes.len()).map_mut(file) }?;
        range.copy_from_slice(bytes);
        Ok(())
    }
}

/// File systems in memory, such as `/dev/shm`.
#[cfg(target_os = "linux")]
mod memory {
    use rustix::fs::{FallocateFlags, fallocate, fstatfs};

    use super::{File, io};

    pub fn holds(file: &File) -> bool {
        fstatfs(file).is_ok_and(|system| system.f_type as u64 == libc::TMPFS_MAGIC as u64)
    }

    pub fn claim(file: &File, offset: u64, length: u64) -> io::Result<()> {
        Ok(rustix::io::retry_on_intr(|| fallocate(file, FallocateFlags::empty(), offset, length))?)
    }
}

#[cfg(not(target_os = "linux"))]
mod memory {
    use super::{File, io};

    pub fn holds(_: &File) -> bool {
        false
    }

    pub fn claim(_: &File, _: u64, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
