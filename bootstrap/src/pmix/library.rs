//! `libpmix`, loaded at run time, behind a safe face. The layouts are those of the PMIx standard's ABI.
//!
//! # Rules
//!
//! 1. Each function is called with the signature that the PMIx standard gives it.
//! 2. The library copies what it keeps of its arguments. What it returns comes from `malloc`, and is the caller's to
//!    free.

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use crate::{Error, Result};

const NAME: &str = "libpmix.so.2";

/// Stands for the whole job where a rank is asked for.
pub(super) const WHOLE_JOB: u32 = u32::MAX - 1;

const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

/// A tagged union. A number is at the start of `data`; a string or a byte object is an address, then a length.
#[repr(C)]
struct Value {
    kind: u16,
    data: [usize; 3],
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

#[repr(C)]
struct Published {
    owner: Process,
    key: [u8; 512],
    value: Value,
}

#[repr(C)]
struct App {
    command: *const c_char,
    argv: *const *const c_char,
    env: *const *const c_char,
    cwd: *const c_char,
    ranks: c_int,
    info: *const Info,
    infos: usize,
}

/// One program to spawn.
pub(super) struct Program {
    /// The executable, then its arguments.
    pub(super) argv: Vec<CString>,
    pub(super) variables: Vec<CString>,
    pub(super) directory: CString,
    pub(super) ranks: c_int,
}

/// A value that the library gave.
pub(super) enum Datum {
    Number(u32),
    Bytes(Vec<u8>),
}

/// The library, initialised. It is never unloaded, as it runs a thread.
pub(super) struct Library {
    handle: &'static libloading::Library,
    me: Process,
}

/// Calls a function that returns a PMIx status, given with the C type of each argument.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        match $library.handle.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes()) {
            Ok(function) => $library.check(stringify!($name), function($($argument),*)),
            Err(error) => Err(Error::Broken(error.to_string())),
        }
    };
}

impl Library {
    pub(super) fn start() -> Result<Self> {
        // SAFETY: libpmix's initialisers have no preconditions.
        let load = |path: PathBuf| unsafe { libloading::Library::new(path) };
        let handle = load(NAME.into()).or_else(|error| launchers_copy().and_then(|path| load(path).ok()).ok_or(error));
        let handle = handle.map_err(|error| {
            Error::Broken(format!(
                "the launcher speaks PMIx, but {error}.\n\
                 Install libpmix2, or add the directory of the launcher's {NAME} to LD_LIBRARY_PATH."
            ))
        })?;
        let mut me = Process { namespace: [0; 256], rank: 0 };
        let library = Self { handle: Box::leak(Box::new(handle)), me };
        // SAFETY: the signature is the standard's, and `me` is writable (rule 1).
        unsafe { call!(library, PMIx_Init(&mut me => *mut Process, null() => *const Info, 0 => usize)) }
            .map_err(|error| Error::Broken(format!("cannot reach the launcher that set PMIX_RANK: {error}")))?;
        Ok(Self { me, ..library })
    }

    pub(super) fn namespace(&self) -> &[u8] {
        &self.me.namespace
    }

    pub(super) fn rank(&self) -> u32 {
        self.me.rank
    }

    pub(super) fn get(&self, rank: u32, key: &CStr) -> Result<Datum> {
        let (process, mut value) = (Process { rank, ..self.me }, null_mut());
        // SAFETY: the signature is the standard's. On success the value is ours, allocated with `malloc` (rules 1 and
        // 2).
        unsafe {
            call!(self, PMIx_Get(&process => *const Process, key.as_ptr() => *const c_char, null() => *const Info,
                0 => usize, &mut value => *mut *mut Value))?;
            let datum = take(&*value);
            libc::free(value.cast());
            datum
        }
    }

    /// Publishes `bytes` to the job and waits until every rank has.
    pub(super) fn exchange(&self, key: &CStr, bytes: &[u8]) -> Result<()> {
        let value = Value { kind: BYTE_OBJECT, data: [bytes.as_ptr() as usize, bytes.len(), 0] };
        let collect = Info { key: padded("pmix.collect")?, flags: 0, value: Value { kind: BOOL, data: [TRUE, 0, 0] } };
        // SAFETY: the signatures are the standard's, and the library copies what it keeps (rules 1 and 2).
        unsafe {
            call!(self, PMIx_Put(GLOBAL_SCOPE => u8, key.as_ptr() => *const c_char, &value => *const Value))?;
            call!(self, PMIx_Commit())?;
            call!(self, PMIx_Fence(null() => *const Process, 0 => usize, &collect => *const Info, 1 => usize))
        }
    }

    pub(super) fn publish(&self, service: &str, port: &CStr) -> Result<()> {
        let value = Value { kind: STRING, data: [port.as_ptr() as usize, 0, 0] };
        let info = Info { key: padded(service)?, flags: 0, value };
        // SAFETY: the signature is the standard's, and the library copies what it keeps (rules 1 and 2).
        unsafe { call!(self, PMIx_Publish(&info => *const Info, 1 => usize)) }
    }

    pub(super) fn lookup(&self, service: &str) -> Result<Datum> {
        let mut found = Published { owner: self.me, key: padded(service)?, value: Value { kind: 0, data: [0; 3] } };
        // SAFETY: the signature is the standard's. On success the value's contents are ours (rules 1 and 2).
        unsafe {
            call!(self, PMIx_Lookup(&mut found => *mut Published, 1 => usize, null() => *const Info, 0 => usize))?;
            take(&found.value)
        }
    }

    pub(super) fn unpublish(&self, service: &str) -> Result<()> {
        let key = padded(service)?;
        let keys = [key.as_ptr(), null()];
        // SAFETY: the signature is the standard's, and the list ends with null (rule 1).
        unsafe { call!(self, PMIx_Unpublish(keys.as_ptr() => *const *const u8, null() => *const Info, 0 => usize)) }
    }

    pub(super) fn spawn(&self, programs: &[Program]) -> Result<()> {
        let list = |strings: &[CString]| strings.iter().map(|s| s.as_ptr()).chain([null()]).collect::<Vec<_>>();
        let lists: Vec<_> = programs.iter().map(|p| (list(&p.argv), list(&p.variables))).collect();
        let app = |(program, (argv, env)): (&Program, &(Vec<_>, Vec<_>))| App {
            command: argv[0],
            argv: argv.as_ptr(),
            env: env.as_ptr(),
            cwd: program.directory.as_ptr(),
            ranks: program.ranks,
            info: null(),
            infos: 0,
        };
        let apps: Vec<_> = programs.iter().zip(&lists).map(app).collect();
        let mut namespace = [0u8; 256];
        // SAFETY: the signature is the standard's, and everything that `apps` points to outlives the call (rules 1 and
        // 2).
        unsafe {
            call!(self, PMIx_Spawn(null() => *const Info, 0 => usize, apps.as_ptr() => *const App,
                apps.len() => usize, namespace.as_mut_ptr() => *mut u8))
        }
    }

    pub(super) fn finalize(&self) -> Result<()> {
        // SAFETY: the signature is the standard's (rule 1).
        unsafe { call!(self, PMIx_Finalize(null() => *const Info, 0 => usize)) }
    }

    pub(super) fn abort(&self, status: c_int) -> Result<()> {
        // SAFETY: the signature is the standard's. No list of processes means the whole job (rule 1).
        unsafe {
            call!(self, PMIx_Abort(status => c_int, c"MPI_Abort".as_ptr() => *const c_char,
                null() => *const Process, 0 => usize))
        }
    }

    fn check(&self, function: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the signature is the standard's, and the result is a static string (rule 1).
        let reason = unsafe {
            let describe = self.handle.get::<unsafe extern "C" fn(c_int) -> *const c_char>(b"PMIx_Error_string");
            describe.map_or(c"unknown error", |describe| CStr::from_ptr(describe(status)))
        };
        Err(Error::Refused(format!("{function} failed: {}", reason.to_string_lossy())))
    }
}

/// A C `true` in the first byte.
const TRUE: usize = usize::from_le(1);

/// Copies a value out and frees what it points to.
///
/// # Safety
/// The library must have filled `value` and handed over its contents.
unsafe fn take(value: &Value) -> Result<Datum> {
    let address = value.data[0] as *mut u8;
    // SAFETY: the kind says which member of the union is set; strings and byte objects come from `malloc` (rule 2).
    unsafe {
        let bytes = match value.kind {
            UINT32 => return Ok(Datum::Number(value.data.as_ptr().cast::<u32>().read())),
            STRING | BYTE_OBJECT if address.is_null() => Vec::new(),
            STRING => CStr::from_ptr(address.cast()).to_bytes().to_vec(),
            BYTE_OBJECT => std::slice::from_raw_parts(address, value.data[1]).to_vec(),
            kind => return Err(Error::Broken(format!("PMIx gave a value of the unexpected type {kind}"))),
        };
        libc::free(address.cast());
        Ok(Datum::Bytes(bytes))
    }
}

fn padded(key: &str) -> Result<[u8; 512]> {
    let mut padded = [0; 512];
    let room = padded[..511].get_mut(..key.len());
    room.ok_or_else(|| Error::Refused("PMIx allows names of at most 511 bytes".into()))?
        .copy_from_slice(key.as_bytes());
    Ok(padded)
}

/// Open MPI installs a libpmix of its own beside its launcher, off the search path.
fn launchers_copy() -> Option<PathBuf> {
    let launcher = std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id())).ok()?;
    Some(launcher.parent()?.parent()?.join("lib").join(NAME))
}
