//! Info objects, which work before `MPI_Init` and after `MPI_Finalize`.

use std::ffi::c_char;
use std::sync::Mutex;

use ferrule_core::{Info, MEMORY_KINDS, ensure, error, host_name};

use crate::abi::{Abi, Constant, mpi};
use crate::arguments::{Decode, Name, Output, Raw, TextOutput, Variable};
use crate::failure::Result;
use crate::handle::{Object, RawHandle, lock, object};
use crate::life;

/// What an `MPI_Info` names.
pub(crate) type Hints = Mutex<Info>;

object!(Hints, 7, INFO_NULL, Info, "info object";
    fn predefined(handle: RawHandle) -> Option<Self> {
        handle.is(mpi::INFO_ENV).then(|| environment().into())
    }
);

pub(super) const THREAD_LEVELS: [(Constant, &str); 4] = [
    (mpi::THREAD_SINGLE, "MPI_THREAD_SINGLE"),
    (mpi::THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
    (mpi::THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
    (mpi::THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"),
];

/// The hints that a call is given, which are none for `MPI_INFO_NULL`.
impl Decode<RawHandle> for Info {
    unsafe fn decode(raw: RawHandle, name: Name) -> Result<Self> {
        // SAFETY: the handle is the program's argument (rule 1 of the crate).
        Ok(unsafe { Option::<&Hints>::decode(raw, name) }?.map(|hints| lock(hints).clone()).unwrap_or_default())
    }
}

/// An info with the `pairs` that are short enough for one.
pub(super) fn info_of<'a>(pairs: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> Info {
    let mut info = Info::new();
    let fits = |value: &str| !Abi::OpenMpi.is_ours() || value.len() < mpi::MAX_INFO_VAL.get() as usize;
    pairs
        .into_iter()
        .filter(|(_, value)| fits(value.as_ref()))
        .for_each(|(key, value)| drop(info.set(key, value.as_ref())));
    info
}

/// How the process was started, and `more`.
fn origin(more: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Info {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let pairs = [
        ("command", words.next()),
        ("argv", Some(words.collect::<Vec<_>>().join(" "))),
        ("mpi_initial_errhandler", Some(life::settings().initial_errhandler.name().into())),
        (MEMORY_KINDS, Some(life::settings().memory_alloc_kinds.clone())),
        ("host", Some(host_name())),
        ("arch", Some(std::env::consts::ARCH.into())),
        ("wdir", std::env::current_dir().ok().map(|path| path.to_string_lossy().into())),
    ];
    info_of(pairs.into_iter().chain(more).filter_map(|(key, value)| Some((key, value.filter(|it| !it.is_empty())?))))
}

/// The contents of `MPI_INFO_ENV`.
fn environment() -> Info {
    let thread_level = life::initialization().ok().and_then(|it| Constant::select(it.thread_level, THREAD_LEVELS));
    let ranks = life::membership().ok().map(|membership| membership.world.size().to_string());
    origin([("maxprocs", ranks), ("thread_level", thread_level.map(String::from))])
}

/// Brings `MPI_INFO_ENV` up to date, if the program has looked at it already.
pub(crate) fn refresh_environment() {
    if let Some(hints) = Hints::slab().get(mpi::INFO_ENV.into()) {
        *lock(hints) = environment();
    }
}

/// The most bytes in a key. Open MPI's `MPI_MAX_INFO_KEY` is much less than the core's, and counts the terminator.
fn longest_key() -> usize {
    if Abi::OpenMpi.is_ours() { mpi::MAX_INFO_KEY.get() as usize - 1 } else { Info::MAX_KEY }
}

fn checked(key: &str) -> Result<&str> {
    let (length, limit) = (key.len(), longest_key());
    ensure!((1..=limit).contains(&length), InfoKey, "the key has {length} bytes, not 1 to {limit}");
    Ok(key)
}

/// The value of `key`.
fn value_of(info: &Hints, key: &str, flag: Output) -> Result<Option<String>> {
    let value = lock(info).get(checked(key)?).map(String::from);
    flag.set(value.is_some());
    Ok(value)
}

pub(crate) fn info_create(info: Variable<Hints>) -> Result<()> {
    info.set(Hints::default())
}

pub(crate) fn info_create_env(_argc: i32, _argv: Raw<*mut *mut c_char>, info: Variable<Hints>) -> Result<()> {
    info.set(origin([]).into())
}

pub(crate) fn info_dup(info: &Hints, new: Variable<Hints>) -> Result<()> {
    new.set(lock(info).clone().into())
}

pub(crate) fn info_free(info: Variable<Hints>) -> Result<()> {
    info.free().map(drop)
}

pub(crate) fn info_set(info: &Hints, key: &str, value: &str) -> Result<()> {
    Ok(lock(info).set(checked(key)?, value)?)
}

pub(crate) fn info_delete(info: &Hints, key: &str) -> Result<()> {
    Ok(lock(info).delete(key)?)
}

pub(crate) fn info_get(info: &Hints, key: &str, room: usize, text: TextOutput, flag: Output) -> Result<()> {
    value_of(info, key, flag)?.map_or(Ok(()), |value| text.set(value, room + 1).map(drop))
}

pub(crate) fn info_get_valuelen(info: &Hints, key: &str, length: Output, flag: Output) -> Result<()> {
    value_of(info, key, flag)?.map_or(Ok(()), |value| length.set_exactly(value.len()))
}

pub(crate) fn info_get_string(info: &Hints, key: &str, room: Output, text: TextOutput, flag: Output) -> Result<()> {
    value_of(info, key, flag)?.map_or(Ok(()), |value| text.set_measured(value, room))
}

/// The keys that a program has room for. Some of the standard's own are too long for Open MPI's ABI.
fn keys(info: &Info) -> impl Iterator<Item = &str> {
    info.iter().map(|(key, _)| key).filter(|key| key.len() <= longest_key())
}

pub(crate) fn info_get_nkeys(info: &Hints, count: Output) -> Result<()> {
    count.set_exactly(keys(&lock(info)).count())
}

pub(crate) fn info_get_nthkey(info: &Hints, n: usize, text: TextOutput) -> Result<()> {
    let info = lock(info);
    let key = keys(&info).nth(n).ok_or_else(|| error!(Arg, "n is {n}, but there are {} keys", keys(&info).count()))?;
    text.set(key, longest_key() + 1).map(drop)
}
