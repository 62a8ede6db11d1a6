//! The tool information interface: starting it, and its categories.
//!
//! Its control variables are the settings, and its performance variables count each transport's traffic. It has no
//! enumerations, events or sources. Its calls return codes of their own, and call no error handler.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_core::{Datatype, Settings};

use super::tool_counters::COUNTERS;
use crate::abi::{Constant, mpi};
use crate::arguments::{Output, Outputs, TextOutput, ToInteger, Variable};
use crate::failure::{Failure, Result};
use crate::handle::{Handle, Kind, Object, RawHandle};

/// How many more times the interface has been initialized than finalized.
static USERS: AtomicUsize = AtomicUsize::new(0);

struct Category {
    name: &'static str,
    description: &'static str,
    settings: usize,
    counters: usize,
}

const CATEGORIES: [Category; 2] = [
    Category { name: "settings", description: "The FERRULE_* settings.", settings: Settings::ALL.len(), counters: 0 },
    Category { name: "traffic", description: "What each transport has sent.", settings: 0, counters: COUNTERS },
];

/// The kind of `MPI_T_enum`, of which there is only the null one.
pub(crate) enum Enumeration {}

impl Kind for Enumeration {
    const KIND: u32 = 0;
    const NULL: Constant = mpi::T_ENUM_NULL;
    const CLASS: ferrule_core::Class = ferrule_core::Class::Arg;
    const NOUN: &'static str = "enumeration";
    const IS_POINTER: bool = true;
}

/// Fails with `code`, or with `MPI_T_ERR_NOT_INITIALIZED`, unless there is a `value`.
pub(super) fn required<T>(value: Option<T>, code: Constant) -> Result<T> {
    let (value, code) = if USERS.load(Relaxed) > 0 { (value, code) } else { (None, mpi::T_ERR_NOT_INITIALIZED) };
    value.ok_or_else(|| Failure::code(code.get()))
}

pub(super) fn index_below(index: i32, count: usize) -> Result<usize> {
    required(usize::try_from(index).ok().filter(|&index| index < count), mpi::T_ERR_INVALID_INDEX)
}

pub(super) fn object_of<T: Object>(handle: RawHandle, code: Constant) -> Result<Handle<T>> {
    required(T::slab().get(handle), code)
}

/// Gives the program a number, if the interface is initialized.
pub(super) fn answer(output: Output, value: impl ToInteger) -> Result<()> {
    output.set_exactly(required(Some(value), mpi::T_ERR_INVALID)?)
}

/// Gives the program a value, unless it passed a null pointer to say that it does not want it.
pub(super) fn offer(output: Option<Output>, value: impl ToInteger) {
    if let Some(output) = output {
        output.set(value);
    }
}

/// Like `offer`, for a string. `room` is then how much it wrote or, if it wrote nothing, how much it needs.
pub(super) fn offer_text(output: TextOutput, room: Option<Output>, text: &str) -> Result<()> {
    let given = room.map_or(0, |room| room.get().max(0) as usize);
    offer(room, 1 + if given == 0 || output.is_null() { text.len() } else { output.set(text, given)? });
    Ok(())
}

/// Says that a variable is for any user, has `datatype` and no enumeration, and is bound to no object.
pub(super) fn offer_type(
    verbosity: Option<Output>,
    datatype: (Option<Variable<Datatype>>, Constant),
    enumeration: Option<Variable<Enumeration>>,
    bind: Option<Output>,
) {
    offer(verbosity, mpi::T_VERBOSITY_USER_BASIC);
    datatype.0.inspect(|variable| variable.set_raw(datatype.1));
    enumeration.inspect(|variable| variable.set_null());
    offer(bind, mpi::T_BIND_NO_OBJECT);
}

pub(crate) fn t_init_thread(required: i32, provided: Option<Output>) -> Result<()> {
    USERS.fetch_add(1, Relaxed);
    offer(provided, required);
    Ok(())
}

pub(crate) fn t_finalize() -> Result<()> {
    let left = USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1));
    left.map(drop).map_err(|_| Failure::code(mpi::T_ERR_NOT_INITIALIZED.get()))
}

/// The number of events and of sources, and of changes to the categories.
pub(crate) fn t_zero(count: Output) -> Result<()> {
    answer(count, 0)
}

pub(crate) fn t_no_such_index() -> Result<()> {
    required(None, mpi::T_ERR_INVALID_INDEX)
}

pub(crate) fn t_no_such_handle() -> Result<()> {
    required(None, mpi::T_ERR_INVALID_HANDLE)
}

pub(crate) fn t_no_such_name() -> Result<()> {
    required(None, mpi::T_ERR_INVALID_NAME)
}

fn category(index: i32) -> Result<&'static Category> {
    Ok(&CATEGORIES[index_below(index, CATEGORIES.len())?])
}

pub(crate) fn t_category_get_num(count: Output) -> Result<()> {
    answer(count, CATEGORIES.len())
}

pub(crate) fn t_category_get_index(name: &str, index: Output) -> Result<()> {
    answer(index, required(CATEGORIES.iter().position(|category| category.name == name), mpi::T_ERR_INVALID_NAME)?)
}

pub(crate) fn t_category_get_info(
    index: i32,
    name: TextOutput,
    name_room: Option<Output>,
    description: TextOutput,
    description_room: Option<Output>,
    settings: Option<Output>,
    counters: Option<Output>,
    categories: Option<Output>,
) -> Result<()> {
    let category = category(index)?;
    offer(settings, category.settings);
    offer(counters, category.counters);
    offer(categories, 0);
    offer_text(name, name_room, category.name).and(offer_text(description, description_room, category.description))
}

pub(crate) fn t_category_get_cvars(index: i32, indices: Outputs) -> Result<()> {
    category(index).map(|category| indices.fill(0..category.settings))
}

pub(crate) fn t_category_get_pvars(index: i32, indices: Outputs) -> Result<()> {
    category(index).map(|category| indices.fill(0..category.counters))
}

pub(crate) fn t_category_get_categories(index: i32, _: Outputs) -> Result<()> {
    category(index).map(drop)
}

pub(crate) fn t_category_get_events(index: i32, _: Outputs) -> Result<()> {
    category(index).map(drop)
}

pub(crate) fn t_category_get_num_events(index: i32, count: Output) -> Result<()> {
    category(index).map(|_| count.set(0))
}
