//! The operating system's file, with its errors in MPI's classes.

use std::fs::{self, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl, posix_fallocate};

use super::OpenMode;
use crate::{Class, Error, Result};

/// Programs written for ROMIO name the file system before the path.
const PREFIXES: [&str; 7] = ["ufs:", "nfs:", "lustre:", "gpfs:", "panfs:", "pvfs2:", "xfs:"];

fn failure(action: &str, path: &Path, cause: impl Into<io::Error>) -> Error {
    let cause: io::Error = cause.into();
    let class = match Errno::from_raw(cause.raw_os_error().unwrap_or(0)) {
        Errno::ENOENT => Class::NoSuchFile,
        Errno::EEXIST => Class::FileExists,
        Errno::EACCES | Errno::EPERM => Class::Access,
        Errno::EROFS => Class::ReadOnly,
        Errno::ENOSPC | Errno::EFBIG => Class::NoSpace,
        Errno::EDQUOT => Class::Quota,
        Errno::EBUSY | Errno::ETXTBSY => Class::FileInUse,
        Errno::ENAMETOOLONG | Errno::ENOTDIR | Errno::EISDIR | Errno::ELOOP => Class::BadFile,
        _ => Class::Io,
    };
    Error::new(class, format_args!("cannot {action} {}: {cause}", path.display()))
}

fn without_prefix(name: &Path) -> &Path {
    let bytes = name.as_os_str().as_bytes();
    let has =
        |prefix: &&&str| bytes.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()));
    std::ffi::OsStr::from_bytes(&bytes[PREFIXES.iter().find(has).map_or(0, |prefix| prefix.len())..]).as_ref()
}

/// `MPI_File_delete`.
pub fn delete_file(name: &Path) -> Result<()> {
    fs::remove_file(without_prefix(name)).map_err(|cause| failure("delete", name, cause))
}

pub(super) struct Storage {
    file: fs::File,
    /// Absolute, since the program may change its directory before the file is deleted.
    pub(super) path: PathBuf,
    is_dirty: AtomicBool,
}

impl Storage {
    /// Only the one rank that `creates` does what the mode says about that.
    pub(super) fn open(name: &Path, mode: OpenMode, creates: bool, permissions: u32) -> Result<Self> {
        let path = without_prefix(name);
        let file = OpenOptions::new()
            .read(mode.read)
            .write(mode.write)
            .create(creates && mode.create)
            .create_new(creates && mode.create && mode.exclusive)
            .mode(permissions)
            .open(path)
            .and_then(|file| if file.metadata()?.is_dir() { Err(Errno::EISDIR.into()) } else { Ok(file) });
        let opened = file.and_then(|file| Ok(Self { file, path: std::path::absolute(path)?, is_dirty: false.into() }));
        opened.map_err(|cause| failure("open", path, cause))
    }

    /// Fills as much of `into` as the file has, and says how much that is.
    pub(super) fn read(&self, offset: u64, into: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < into.len() {
            match self.file.read_at(&mut into[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(len) => filled += len,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(failure("read", &self.path, cause)),
            }
        }
        Ok(filled)
    }

    pub(super) fn write(&self, offset: u64, from: &[u8]) -> Result<()> {
        self.is_dirty.store(true, Relaxed);
        self.file.write_all_at(from, offset).map_err(|cause| failure("write", &self.path, cause))
    }

    pub(super) fn len(&self) -> Result<u64> {
        self.file.metadata().map(|metadata| metadata.len()).map_err(|cause| failure("measure", &self.path, cause))
    }

    pub(super) fn set_len(&self, len: u64) -> Result<()> {
        self.file.set_len(len).map_err(|cause| failure("resize", &self.path, cause))
    }

    pub(super) fn preallocate(&self, len: u64) -> Result<()> {
        let allocated = if len == 0 { Ok(()) } else { posix_fallocate(&self.file, 0, len as i64) };
        allocated.map_err(|cause| failure("allocate space for", &self.path, cause))
    }

    /// A file system that writes later reports a full disk only now.
    pub(super) fn sync(&self) -> Result<()> {
        match self.is_dirty.swap(false, Relaxed).then(|| self.file.sync_data()) {
            // A device or a pipe has nothing to synchronise.
            Some(Err(cause)) if cause.raw_os_error() != Some(libc::EINVAL) => Err(failure("write", &self.path, cause)),
            _ => Ok(()),
        }
    }

    /// Runs `access` while no other process can write the `bytes`, nor if it `writes` read them.
    pub(super) fn exclusively<T>(
        &self,
        bytes: Range<u64>,
        writes: bool,
        access: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let set = |kind: i32| loop {
            // SAFETY: zeroes are a valid value of a struct of integers.
            let mut lock: libc::flock = unsafe { std::mem::zeroed() };
            (lock.l_type, lock.l_start, lock.l_len) =
                (kind as i16, bytes.start as i64, (bytes.end - bytes.start) as i64);
            match fcntl(&self.file, FcntlArg::F_OFD_SETLKW(&lock)) {
                Err(Errno::EINTR) => {}
                result => return result.map(drop).map_err(|cause| failure("lock", &self.path, cause)),
            }
        };
        set(if writes { libc::F_WRLCK } else { libc::F_RDLCK })?;
        let result = access();
        set(libc::F_UNLCK).and(result)
    }
}
