//! Error codes: the standard's classes in this ABI, the messages of recent errors, and the program's own codes.
//!
//! A code that the library returns has its class in the low seven bits and a serial number above them, by which
//! `MPI_Error_string` finds the message. Codes above `MPI_ERR_LASTCODE` are the program's. In Open MPI's ABI that
//! leaves no room for a serial number, so a code is its class, and has the message of the class's latest error. So it
//! is with the classes of fault tolerance in every ABI, since programs compare codes with those.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_core::{Class, Error, ensure, error};

use crate::abi::{Constant, mpi};
use crate::failure::Result;
use crate::handle::lock;

const CLASS_BITS: u32 = 7;
/// How many messages are kept.
const REMEMBERED: usize = 100;

/// The classes that no error of the core has: the codes of the tool interface.
const OTHER_CLASSES: [(Constant, &str); 18] = [
    (mpi::T_ERR_CANNOT_INIT, "the tool interface cannot be initialized"),
    (mpi::T_ERR_NOT_ACCESSIBLE, "not accessible now"),
    (mpi::T_ERR_NOT_INITIALIZED, "the tool interface is not initialized"),
    (mpi::T_ERR_NOT_SUPPORTED, "not supported by the tool interface"),
    (mpi::T_ERR_MEMORY, "out of memory"),
    (mpi::T_ERR_INVALID, "invalid use of the tool interface"),
    (mpi::T_ERR_INVALID_INDEX, "invalid index"),
    (mpi::T_ERR_INVALID_ITEM, "invalid item"),
    (mpi::T_ERR_INVALID_SESSION, "invalid performance session"),
    (mpi::T_ERR_INVALID_HANDLE, "invalid tool handle"),
    (mpi::T_ERR_INVALID_NAME, "no such name"),
    (mpi::T_ERR_OUT_OF_HANDLES, "out of tool handles"),
    (mpi::T_ERR_OUT_OF_SESSIONS, "out of performance sessions"),
    (mpi::T_ERR_CVAR_SET_NOT_NOW, "the variable cannot be set now"),
    (mpi::T_ERR_CVAR_SET_NEVER, "the variable cannot be set"),
    (mpi::T_ERR_PVAR_NO_WRITE, "the variable cannot be written or reset"),
    (mpi::T_ERR_PVAR_NO_STARTSTOP, "the variable cannot be started or stopped"),
    (mpi::T_ERR_PVAR_NO_ATOMIC, "the variable cannot be read and reset at once"),
];

static RECENT: Mutex<VecDeque<(i32, String)>> = Mutex::new(VecDeque::new());
static ADDED: Mutex<BTreeMap<i32, Added>> = Mutex::new(BTreeMap::new());
static LAST_USED: AtomicI32 = AtomicI32::new(0);

/// A code or class of the program's. A class is its own class.
struct Added {
    class: i32,
    text: Option<Vec<u8>>,
}

/// The number of `class` in this ABI.
pub(crate) fn number(class: Class) -> i32 {
    let constant = match class {
        Class::Buffer => mpi::ERR_BUFFER,
        Class::Count => mpi::ERR_COUNT,
        Class::Type => mpi::ERR_TYPE,
        Class::Tag => mpi::ERR_TAG,
        Class::Comm => mpi::ERR_COMM,
        Class::Rank => mpi::ERR_RANK,
        Class::Request => mpi::ERR_REQUEST,
        Class::Root => mpi::ERR_ROOT,
        Class::Group => mpi::ERR_GROUP,
        Class::Op => mpi::ERR_OP,
        Class::Topology => mpi::ERR_TOPOLOGY,
        Class::Dims => mpi::ERR_DIMS,
        Class::Arg => mpi::ERR_ARG,
        Class::Truncate => mpi::ERR_TRUNCATE,
        Class::Other => mpi::ERR_OTHER,
        Class::Intern => mpi::ERR_INTERN,
        Class::Pending => mpi::ERR_PENDING,
        Class::InStatus => mpi::ERR_IN_STATUS,
        Class::Access => mpi::ERR_ACCESS,
        Class::Amode => mpi::ERR_AMODE,
        Class::Assert => mpi::ERR_ASSERT,
        Class::BadFile => mpi::ERR_BAD_FILE,
        Class::Base => mpi::ERR_BASE,
        Class::Conversion => mpi::ERR_CONVERSION,
        Class::Disp => mpi::ERR_DISP,
        Class::DupDatarep => mpi::ERR_DUP_DATAREP,
        Class::FileExists => mpi::ERR_FILE_EXISTS,
        Class::FileInUse => mpi::ERR_FILE_IN_USE,
        Class::File => mpi::ERR_FILE,
        Class::InfoKey => mpi::ERR_INFO_KEY,
        Class::InfoNokey => mpi::ERR_INFO_NOKEY,
        Class::InfoValue => mpi::ERR_INFO_VALUE,
        Class::Info => mpi::ERR_INFO,
        Class::Io => mpi::ERR_IO,
        Class::Keyval => mpi::ERR_KEYVAL,
        Class::Locktype => mpi::ERR_LOCKTYPE,
        Class::Name => mpi::ERR_NAME,
        Class::NoMem => mpi::ERR_NO_MEM,
        Class::NotSame => mpi::ERR_NOT_SAME,
        Class::NoSpace => mpi::ERR_NO_SPACE,
        Class::NoSuchFile => mpi::ERR_NO_SUCH_FILE,
        Class::Port => mpi::ERR_PORT,
        Class::Quota => mpi::ERR_QUOTA,
        Class::ReadOnly => mpi::ERR_READ_ONLY,
        Class::RmaAttach => mpi::ERR_RMA_ATTACH,
        Class::RmaConflict => mpi::ERR_RMA_CONFLICT,
        Class::RmaRange => mpi::ERR_RMA_RANGE,
        Class::RmaShared => mpi::ERR_RMA_SHARED,
        Class::RmaSync => mpi::ERR_RMA_SYNC,
        Class::Service => mpi::ERR_SERVICE,
        Class::Size => mpi::ERR_SIZE,
        Class::Spawn => mpi::ERR_SPAWN,
        Class::UnsupportedDatarep => mpi::ERR_UNSUPPORTED_DATAREP,
        Class::UnsupportedOperation => mpi::ERR_UNSUPPORTED_OPERATION,
        Class::Win => mpi::ERR_WIN,
        Class::RmaFlavor => mpi::ERR_RMA_FLAVOR,
        Class::ProcAborted => mpi::ERR_PROC_ABORTED,
        Class::ValueTooLarge => mpi::ERR_VALUE_TOO_LARGE,
        Class::Session => mpi::ERR_SESSION,
        Class::Errhandler => mpi::ERR_ERRHANDLER,
        Class::Abi => mpi::ERR_ABI,
        Class::ProcFailed => mpi::X_ERR_PROC_FAILED,
        Class::ProcFailedPending => mpi::X_ERR_PROC_FAILED_PENDING,
        Class::Revoked => mpi::X_ERR_REVOKED,
        _ => mpi::ERR_UNKNOWN,
    };
    constant.get()
}

/// A new code for `error`, which happened in `call`.
pub(crate) fn record(call: &str, error: &Error) -> i32 {
    let mut recent = lock(&RECENT);
    let serials = mpi::ERR_LASTCODE.get() >> CLASS_BITS;
    let last = recent.iter().map(|(code, _)| code >> CLASS_BITS).rfind(|&serial| serial > 0).unwrap_or(0);
    let serial = last.checked_rem(serials).filter(|_| !error.is_interruption()).map_or(0, |it| it + 1);
    let code = serial << CLASS_BITS | number(error.class());
    if recent.len() == REMEMBERED {
        recent.pop_front();
    }
    recent.push_back((code, format!("{call}: {}: {error}", error.class().meaning())));
    code
}

/// The class of `code` and what that means, if the code is the library's.
fn predefined(code: i32) -> Option<(i32, &'static str)> {
    let class = code & ((1 << CLASS_BITS) - 1);
    let of_core = || Class::ALL.iter().find(|&&other| number(other) == class).map(|it| (class, it.meaning()));
    match code {
        0 => Some((0, "no error")),
        _ if code == mpi::ERR_LASTCODE.get() => Some((code, "the last error code")),
        _ if code < 0 || code > mpi::ERR_LASTCODE.get() => None,
        _ => Constant::select(code, OTHER_CLASSES).map(|meaning| (code, meaning)).or_else(of_core),
    }
}

pub(crate) fn class_of(code: i32) -> Result<i32> {
    let added = || lock(&ADDED).get(&code).map(|added| added.class);
    Ok(predefined(code).map(|(class, _)| class).or_else(added).ok_or_else(|| unknown(code))?)
}

/// The message of `code`, or the meaning of its class if the message has been forgotten.
pub(crate) fn text_of(code: i32) -> Result<Vec<u8>> {
    let recent = lock(&RECENT).iter().rfind(|(other, _)| *other == code).map(|(_, text)| text.clone().into_bytes());
    let added = || lock(&ADDED).get(&code).map(|added| added.text.clone().unwrap_or_default());
    Ok(recent.or_else(|| predefined(code).map(|(_, text)| text.into())).or_else(added).ok_or_else(|| unknown(code))?)
}

fn unknown(code: i32) -> Error {
    error!(Arg, "{code} is not an error code")
}

/// The value of the attribute `MPI_LASTUSEDCODE`, which stays where it is and keeps up to date.
pub(crate) fn last_used() -> &'static AtomicI32 {
    LAST_USED.fetch_max(mpi::ERR_LASTCODE.get(), Relaxed);
    &LAST_USED
}

/// Adds a code of `class`, or without one a class.
pub(crate) fn add(class: Option<i32>) -> Result<i32> {
    if let Some(class) = class {
        ensure!(class != 0 && class_of(class)? == class, Arg, "{class} is not an error class");
    }
    let mut added = lock(&ADDED);
    let code = added.last_key_value().map_or(mpi::ERR_LASTCODE.get(), |(&code, _)| code) + 1;
    added.insert(code, Added { class: class.unwrap_or(code), text: None });
    if class.is_none() {
        LAST_USED.store(code, Relaxed);
    }
    Ok(code)
}

/// Removes one of the program's codes or, if `is_class`, classes.
pub(crate) fn remove(code: i32, is_class: bool) -> Result<()> {
    let mut added = lock(&ADDED);
    let noun = if is_class { "class" } else { "code" };
    let entry = added.get(&code).filter(|entry| (entry.class == code) == is_class);
    let entry = entry.ok_or_else(|| error!(Arg, "{code} is not an error {noun} that the program added"))?;
    ensure!(entry.text.is_none(), Arg, "error {noun} {code} still has a string");
    let has_codes = added.iter().any(|(&other, entry)| entry.class == code && other != code);
    ensure!(!has_codes, Arg, "error class {code} still has codes");
    added.remove(&code);
    let last = added.iter().rev().find(|(code, entry)| entry.class == **code);
    LAST_USED.store(last.map_or(mpi::ERR_LASTCODE.get(), |(&code, _)| code), Relaxed);
    Ok(())
}

/// Sets or removes the string of one of the program's codes, and returns the one that it had.
pub(crate) fn set_text(code: i32, text: Option<Vec<u8>>) -> Result<Option<Vec<u8>>> {
    let mut added = lock(&ADDED);
    let entry =
        added.get_mut(&code).ok_or_else(|| error!(Arg, "{code} is not an error code that the program added"))?;
    Ok(std::mem::replace(&mut entry.text, text))
}
