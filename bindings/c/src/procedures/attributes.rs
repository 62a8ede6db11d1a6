//! Attributes and names.

use ferrule_core::{Comm, Datatype, ensure};

use crate::abi::{Abi, Constant, mpi};
use crate::arguments::{Function, Output, Raw, TextOutput, resolve};
use crate::attribute::{Keyval, Value};
use crate::dialect::Dialect;
use crate::failure::Result;
use crate::handle::{Handle, Kind, Object, RawHandle};
use crate::{code, life};

/// An attribute value or extra state, as it came.
pub(super) type Opaque = Raw<*mut u8>;

/// Whether `key` is the predefined one. MPICH's Fortran keys are one more than C's.
pub(super) fn is_key(key: i32, predefined: Constant) -> bool {
    key == predefined.get() || (Abi::Mpich.is_ours() && key == predefined.get() + 1)
}

fn keyval<T: Kind>(key: i32) -> Result<Handle<Keyval>> {
    let keyval = resolve::<Keyval>(RawHandle(key), "the key".into())?;
    ensure!(keyval.kind == T::KIND, Keyval, "the key was not made for a {}", T::NOUN);
    Ok(keyval)
}

pub(super) fn create_keyval<T: Kind>(copy: Function, delete: Function, key: Output, extra_state: Opaque) -> Result<()> {
    let keyval = Keyval { kind: T::KIND, copy, delete, extra_state: extra_state.0 as isize, dialect: Dialect::take() };
    key.set_exactly(Keyval::slab().insert(keyval)?.raw().0)
}

pub(super) fn free_keyval<T: Kind>(key: Output) -> Result<()> {
    // While an attribute still has the key, libraries free it again from its delete callback.
    drop(keyval::<T>(key.get() as i32)?.release());
    key.set_exactly(mpi::KEYVAL_INVALID)
}

pub(super) fn set_attr<T: Object>(object: Handle<T>, key: i32, value: Opaque) -> Result<()> {
    let value = Value::new(value.0 as isize, Dialect::take());
    object.set_attribute(keyval::<T>(key)?, value)
}

pub(super) fn delete_attr<T: Object>(object: Handle<T>, key: i32) -> Result<()> {
    object.delete_attribute(keyval::<T>(key)?)
}

pub(super) fn get_attr<T: Object>(object: Handle<T>, key: i32, value: Output, flag: Output) -> Result<()> {
    report(object.attribute(keyval::<T>(key)?), value, flag)
}

/// Gives the program an attribute's value, if it was `found`.
pub(super) fn report(found: Option<Value>, value: Output, flag: Output) -> Result<()> {
    let dialect = Dialect::take();
    flag.set(found.is_some());
    found.map_or(Ok(()), |found| value.set_exactly(found.seen_from(dialect)))
}

pub(super) fn set_name<T: Object>(object: Handle<T>, name: &[u8]) -> Result<()> {
    let name = &name[..name.len().min(mpi::MAX_OBJECT_NAME.get() as usize - 1)];
    object.notes().name = Some(name.trim_ascii_end().into());
    Ok(())
}

/// Gives the name of `handle`: `null` for the null handle, and `default` until the program sets one.
pub(super) fn get_name<T: Object>(
    handle: RawHandle,
    null: &str,
    default: impl FnOnce(&T) -> &str,
    name: TextOutput,
    length: Output,
) -> Result<()> {
    let text = if handle.is(T::NULL) {
        null.into()
    } else {
        let object = resolve::<T>(handle, "the handle".into())?;
        object.notes().name.clone().unwrap_or_else(|| default(object).into())
    };
    length.set_exactly(name.set_within(text, mpi::MAX_OBJECT_NAME)?)
}

pub(crate) fn comm_create_keyval(copy: Function, delete: Function, key: Output, extra_state: Opaque) -> Result<()> {
    create_keyval::<Comm>(copy, delete, key, extra_state)
}

pub(crate) fn comm_free_keyval(key: Output) -> Result<()> {
    free_keyval::<Comm>(key)
}

pub(crate) fn comm_set_attr(comm: Handle<Comm>, key: i32, value: Opaque) -> Result<()> {
    set_attr(comm, key, value)
}

pub(crate) fn comm_delete_attr(comm: Handle<Comm>, key: i32) -> Result<()> {
    delete_attr(comm, key)
}

/// Every communicator has the predefined attributes, as libraries that are given a split one expect.
pub(crate) fn comm_get_attr(comm: Handle<Comm>, key: i32, value: Output, flag: Output) -> Result<()> {
    if is_key(key, mpi::LASTUSEDCODE) {
        return report(Some(Value::Live(code::last_used())), value, flag);
    }
    match life::membership()?.attributes.iter().find(|(predefined, _)| is_key(key, *predefined)) {
        Some((_, found)) => report(found.clone(), value, flag),
        None => get_attr(comm, key, value, flag),
    }
}

pub(crate) fn comm_set_name(comm: Handle<Comm>, name: &[u8]) -> Result<()> {
    comm.set_label(&String::from_utf8_lossy(name.trim_ascii_end()));
    set_name(comm, name)
}

pub(crate) fn comm_get_name(comm: RawHandle, name: TextOutput, length: Output) -> Result<()> {
    get_name::<Comm>(comm, "MPI_COMM_NULL", |_| "", name, length)
}

pub(crate) fn type_create_keyval(copy: Function, delete: Function, key: Output, extra_state: Opaque) -> Result<()> {
    create_keyval::<Datatype>(copy, delete, key, extra_state)
}

pub(crate) fn type_free_keyval(key: Output) -> Result<()> {
    free_keyval::<Datatype>(key)
}

pub(crate) fn type_set_attr(datatype: Handle<Datatype>, key: i32, value: Opaque) -> Result<()> {
    set_attr(datatype, key, value)
}

pub(crate) fn type_delete_attr(datatype: Handle<Datatype>, key: i32) -> Result<()> {
    delete_attr(datatype, key)
}

pub(crate) fn type_get_attr(datatype: Handle<Datatype>, key: i32, value: Output, flag: Output) -> Result<()> {
    get_attr(datatype, key, value, flag)
}

pub(crate) fn type_set_name(datatype: Handle<Datatype>, name: &[u8]) -> Result<()> {
    set_name(datatype, name)
}

pub(crate) fn type_get_name(datatype: RawHandle, name: TextOutput, length: Output) -> Result<()> {
    get_name::<Datatype>(datatype, "MPI_DATATYPE_NULL", |it| it.named().map_or("", |named| named.name()), name, length)
}
