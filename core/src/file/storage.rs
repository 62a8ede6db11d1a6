//! The operating system's file, with its errors in MPI's classes.

use std::fs::{self, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrule_transports::occupy_standard_descriptors;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, fallocate, fcntl};

use super::OpenMode;
use super::caching::{Caching, drop_cache, fetch_len, revalidate_directory, write_back};
use super::hints::Striping;
use super::lustre;
use crate::{Class, Error, Info, Lock, Result};

/// Programs written for ROMIO name the file system before the path.
const PREFIXES: [&str; 7] = ["ufs:", "nfs:", "lustre:", "gpfs:", "panfs:", "pvfs2:", "xfs:"];

/// Bytes written at a time where the file system cannot allocate space by itself.
const FILLER: u64 = 4 << 20;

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
    revalidate_directory(without_prefix(name));
    fs::remove_file(without_prefix(name)).map_err(|cause| failure("delete", name, cause))
}

pub(super) struct Storage {
    file: fs::File,
    /// Absolute, since the program may change its directory before the file is deleted.
    pub(super) path: PathBuf,
    pub(super) caching: Caching,
    /// What the file system says of its stripes. Only rank 0 asks.
    pub(super) striping: Option<Striping>,
    is_readable: bool,
    is_dirty: AtomicBool,
    /// A [flushed](Caching::Flushed) cache may lack other nodes' writes, and must be emptied before its next use.
    is_expired: Mutex<bool>,
}

impl Storage {
    /// Only the one rank that `creates` does what the mode says about that.
    pub(super) fn open(name: &Path, mode: OpenMode, creates: bool, hints: &Info) -> Result<Self> {
        let path = without_prefix(name);
        let permissions =
            hints.get("file_perm").and_then(|text| u32::from_str_radix(text.trim(), 8).ok()).unwrap_or(0o666);
        revalidate_directory(path);
        occupy_standard_descriptors();
        let is_created = creates && mode.create && lustre::create(path, permissions, hints);
        let file = OpenOptions::new()
            .read(mode.read)
            .write(mode.write)
            .create(creates && mode.create)
            .create_new(creates && mode.create && mode.exclusive && !is_created)
            .mode(permissions)
            .open(path)
            .and_then(|file| if file.metadata()?.is_dir() { Err(Errno::EISDIR.into()) } else { Ok(file) });
        let opened = file.and_then(|file| {
            let (path, caching) = (std::path::absolute(path)?, Caching::arrange(&file, mode.write, hints)?);
            let striping = creates.then(|| lustre::striping(&file)).flatten();
            Ok(Self {
                file,
                path,
                caching,
                striping,
                is_readable: mode.read,
                is_dirty: false.into(),
                is_expired: true.into(),
            })
        });
        opened.map_err(|cause| failure("open", path, cause))
    }

    /// Fills as much of `into` as the file has, and says how much that is.
    pub(super) fn read(&self, offset: u64, into: &mut [u8]) -> Result<usize> {
        self.refresh()?;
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
        self.refresh()?;
        self.is_dirty.store(true, Relaxed);
        self.file.write_all_at(from, offset).map_err(|cause| failure("write", &self.path, cause))
    }

    pub(super) fn len(&self) -> Result<u64> {
        let len = match self.caching {
            Caching::Coherent => self.file.metadata().map(|metadata| metadata.len()),
            Caching::Flushed | Caching::Bypassed => fetch_len(&self.file),
        };
        len.map_err(|cause| failure("measure", &self.path, cause))
    }

    pub(super) fn set_len(&self, len: u64) -> Result<()> {
        // An NFS client does nothing if it believes that the file has this length already.
        self.len()?;
        self.file.set_len(len).map_err(|cause| failure("resize", &self.path, cause))
    }

    pub(super) fn preallocate(&self, len: u64) -> Result<()> {
        match if len == 0 { Ok(()) } else { fallocate(&self.file, FallocateFlags::empty(), 0, len as i64) } {
            Err(Errno::EOPNOTSUPP) => self.fill(len),
            allocated => allocated.map_err(|cause| failure("allocate space for", &self.path, cause)),
        }
    }

    /// Writes the first `len` bytes as they are, or as zeroes. `posix_fallocate` would trust a cached length, take a
    /// round trip for each block, and fail on a file that is open for writing only.
    fn fill(&self, len: u64) -> Result<()> {
        let first = if self.is_readable { 0 } else { self.len()? };
        for offset in (first..len).step_by(FILLER as usize) {
            let mut bytes = vec![0; FILLER.min(len - offset) as usize];
            if self.is_readable {
                self.read(offset, &mut bytes)?;
            }
            self.write(offset, &bytes)?;
        }
        self.publish()
    }

    /// A file system that writes later reports a full disk only now.
    pub(super) fn sync(&self) -> Result<()> {
        let written = if self.is_dirty.swap(false, Relaxed) { write_back(&self.file) } else { Ok(()) };
        written.map_err(|cause| failure("write", &self.path, cause))
    }

    /// Makes this rank's writes visible to a node that then [expires its cache](Storage::expire_cache).
    pub(super) fn publish(&self) -> Result<()> {
        if self.caching == Caching::Flushed { self.sync() } else { Ok(()) }
    }

    /// Has the next access see all that has been published by then.
    pub(super) fn expire_cache(&self) {
        if let Some(mut is_expired) = self.expiry() {
            *is_expired = true;
        }
    }

    fn refresh(&self) -> Result<()> {
        if let Some(mut is_expired) = self.expiry().filter(|is_expired| **is_expired) {
            drop_cache(&self.file).map_err(|cause| failure("synchronise", &self.path, cause))?;
            *is_expired = false;
        }
        Ok(())
    }

    fn expiry(&self) -> Option<MutexGuard<'_, bool>> {
        (self.caching == Caching::Flushed).then(|| self.is_expired.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Waits for the file system's lock on some bytes.
    pub(super) fn lock(&self, bytes: Range<u64>, lock: Lock) -> Result<()> {
        self.set_lock(bytes, Some(lock), true).map_err(|cause| failure("lock", &self.path, cause))
    }

    /// False if another process has the bytes locked.
    pub(super) fn try_lock(&self, bytes: Range<u64>, lock: Lock) -> Result<bool> {
        match self.set_lock(bytes, Some(lock), false) {
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            other => other.map(|()| true).map_err(|cause| failure("lock", &self.path, cause)),
        }
    }

    pub(super) fn unlock(&self, bytes: Range<u64>) -> Result<()> {
        self.set_lock(bytes, None, false).map_err(|cause| failure("unlock", &self.path, cause))
    }

    fn set_lock(&self, bytes: Range<u64>, lock: Option<Lock>, waits: bool) -> nix::Result<()> {
        let kind = lock.map_or(libc::F_UNLCK, |lock| if lock == Lock::Shared { libc::F_RDLCK } else { libc::F_WRLCK });
        // SAFETY: zeroes are a valid value of a struct of integers.
        let mut range: libc::flock = unsafe { std::mem::zeroed() };
        (range.l_type, range.l_start, range.l_len) =
            (kind as i16, bytes.start as i64, (bytes.end - bytes.start) as i64);
        loop {
            match fcntl(&self.file, if waits { FcntlArg::F_OFD_SETLKW(&range) } else { FcntlArg::F_OFD_SETLK(&range) })
            {
                Err(Errno::EINTR) => {}
                result => return result.map(drop),
            }
        }
    }
}
