//! The tool interface's performance variables: the messages and the bytes that each transport has sent.

use std::sync::Mutex;

use ferrule_core::{Datatype, TransportKind};

use super::tools::{Enumeration, answer, index_below, object_of, offer, offer_text, offer_type, required};
use crate::abi::mpi;
use crate::arguments::{Name, Output, Raw, TextOutput, Variable};
use crate::failure::Result;
use crate::handle::{Handle, Held, RawHandle, lock, object};
use crate::life;

const TRANSPORTS: [TransportKind; 4] =
    [TransportKind::Shm, TransportKind::Verbs, TransportKind::Libfabric, TransportKind::Tcp];
const UNITS: [&str; 2] = ["messages", "bytes"];
pub(super) const COUNTERS: usize = TRANSPORTS.len() * UNITS.len();

/// One of the counters, by its index.
#[derive(Clone, Copy)]
struct Counter(usize);

impl Counter {
    fn transport(self) -> TransportKind {
        TRANSPORTS[self.0 / UNITS.len()]
    }

    fn unit(self) -> &'static str {
        UNITS[self.0 % UNITS.len()]
    }

    fn name(self) -> String {
        format!("{}_{}_sent", self.transport().name(), self.unit())
    }

    /// The count since the process joined its job, if it is in one now.
    fn total(self) -> Option<u64> {
        let traffic = life::runtime().ok()?.traffic();
        let own = traffic.iter().filter(|traffic| traffic.transport == self.transport());
        Some(own.map(|traffic| if self.unit() == "bytes" { traffic.bytes } else { traffic.messages }).sum())
    }
}

/// What an `MPI_T_pvar_handle` names.
pub(crate) struct Meter(Mutex<Reading>);

struct Reading {
    counter: Counter,
    value: u64,
    is_running: bool,
    /// The counter's total when `value` was last brought up to date.
    seen: u64,
}

impl Meter {
    /// Brings the reading up to date, and runs `change` on it.
    fn update<T>(&self, change: impl FnOnce(&mut Reading) -> T) -> T {
        let mut reading = lock(&self.0);
        let total = reading.counter.total().unwrap_or(reading.seen);
        let more = total.saturating_sub(std::mem::replace(&mut reading.seen, total));
        reading.value = reading.value.wrapping_add(if reading.is_running { more } else { 0 });
        change(&mut reading)
    }
}

/// What an `MPI_T_pvar_session` names.
pub(crate) struct Meters(Mutex<Vec<Held<Meter>>>);

object!(Meter, 13, T_PVAR_HANDLE_NULL, Arg, "performance variable", pointer: true);
object!(Meters, 15, T_PVAR_SESSION_NULL, Arg, "performance session", pointer: true);

fn session(handle: RawHandle) -> Result<Handle<Meters>> {
    object_of(handle, mpi::T_ERR_INVALID_SESSION)
}

fn meter(meters: RawHandle, handle: RawHandle) -> Result<Held<Meter>> {
    required(lock(&session(meters)?.0).iter().find(|meter| meter.raw() == handle).cloned(), mpi::T_ERR_INVALID_HANDLE)
}

/// Changes one reading of a session or, for `MPI_T_PVAR_ALL_HANDLES`, each.
fn change_each(meters: RawHandle, handle: RawHandle, change: fn(&mut Reading)) -> Result<()> {
    if handle.is(mpi::T_PVAR_ALL_HANDLES) {
        lock(&session(meters)?.0).iter().for_each(|meter| meter.update(change));
    } else {
        meter(meters, handle)?.update(change);
    }
    Ok(())
}

/// Runs `access` on a reading and on the program's variable for it.
fn transfer(meters: RawHandle, handle: RawHandle, buffer: Raw<*mut u8>, access: fn(&mut u64, Output)) -> Result<()> {
    let (meter, variable) = (meter(meters, handle)?, Output::Wide(Name::from("buf").non_null(buffer.0)?.cast()));
    meter.update(|reading| access(&mut reading.value, variable));
    Ok(())
}

pub(crate) fn t_pvar_get_num(count: Output) -> Result<()> {
    answer(count, COUNTERS)
}

pub(crate) fn t_pvar_get_index(name: &str, class: i32, index: Output) -> Result<()> {
    let found = (0..COUNTERS).find(|&index| Counter(index).name() == name && class == mpi::T_PVAR_CLASS_COUNTER.get());
    answer(index, required(found, mpi::T_ERR_INVALID_NAME)?)
}

pub(crate) fn t_pvar_get_info(
    index: i32,
    name: TextOutput,
    name_room: Option<Output>,
    verbosity: Option<Output>,
    class: Option<Output>,
    datatype: Option<Variable<Datatype>>,
    enumeration: Option<Variable<Enumeration>>,
    description: TextOutput,
    description_room: Option<Output>,
    bind: Option<Output>,
    read_only: Option<Output>,
    continuous: Option<Output>,
    atomic: Option<Output>,
) -> Result<()> {
    let counter = Counter(index_below(index, COUNTERS)?);
    offer_type(verbosity, (datatype, mpi::UNSIGNED_LONG_LONG), enumeration, bind);
    offer(class, mpi::T_PVAR_CLASS_COUNTER);
    offer(read_only, false);
    offer(continuous, false);
    offer(atomic, true);
    let text = format!("The {} that this process has sent by {}.", counter.unit(), counter.transport().name());
    offer_text(name, name_room, &counter.name()).and(offer_text(description, description_room, &text))
}

pub(crate) fn t_pvar_session_create(meters: Variable<Meters>) -> Result<()> {
    meters.set(required(Some(Meters(Mutex::default())), mpi::T_ERR_INVALID)?)
}

pub(crate) fn t_pvar_session_free(meters: Variable<Meters>) -> Result<()> {
    session(meters.raw())?;
    meters.free().map(drop)
}

pub(crate) fn t_pvar_handle_alloc(
    meters: RawHandle,
    index: i32,
    _object: Raw<*mut u8>,
    handle: Variable<Meter>,
    count: Output,
) -> Result<()> {
    let (meters, counter) = (session(meters)?, Counter(index_below(index, COUNTERS)?));
    let meter = handle.create(Meter(Mutex::new(Reading { counter, value: 0, is_running: false, seen: 0 })))?;
    // The session owns it, so that it goes with the session.
    lock(&meters.0).push(meter.release()?);
    count.set_exactly(1)
}

pub(crate) fn t_pvar_handle_free(meters: RawHandle, handle: Variable<Meter>) -> Result<()> {
    let meter = meter(meters, handle.raw())?;
    lock(&session(meters)?.0).retain(|other| other.raw() != meter.raw());
    handle.set_null();
    Ok(())
}

pub(crate) fn t_pvar_start(meters: RawHandle, handle: RawHandle) -> Result<()> {
    change_each(meters, handle, |reading| reading.is_running = true)
}

pub(crate) fn t_pvar_stop(meters: RawHandle, handle: RawHandle) -> Result<()> {
    change_each(meters, handle, |reading| reading.is_running = false)
}

pub(crate) fn t_pvar_reset(meters: RawHandle, handle: RawHandle) -> Result<()> {
    change_each(meters, handle, |reading| reading.value = 0)
}

pub(crate) fn t_pvar_read(meters: RawHandle, handle: RawHandle, buffer: Raw<*mut u8>) -> Result<()> {
    transfer(meters, handle, buffer, |value, variable| variable.set(*value))
}

pub(crate) fn t_pvar_readreset(meters: RawHandle, handle: RawHandle, buffer: Raw<*mut u8>) -> Result<()> {
    transfer(meters, handle, buffer, |value, variable| variable.set(std::mem::take(value)))
}

pub(crate) fn t_pvar_write(meters: RawHandle, handle: RawHandle, buffer: Raw<*mut u8>) -> Result<()> {
    transfer(meters, handle, buffer, |value, variable| *value = variable.get().cast_unsigned())
}
