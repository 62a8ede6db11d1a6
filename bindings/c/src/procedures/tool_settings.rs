//! The tool interface's control variables: the settings, which only the environment can change.

use ferrule_core::{Datatype, Setting, SettingValue, Settings};

use super::tools::{Enumeration, answer, index_below, object_of, offer, offer_text, offer_type, required};
use crate::abi::mpi;
use crate::arguments::{Name, Output, Raw, TextOutput, Variable};
use crate::failure::Result;
use crate::handle::{RawHandle, object};
use crate::life;

/// What an `MPI_T_cvar_handle` names: a setting, and the bytes that the program has been told to expect.
pub(crate) struct Control {
    setting: &'static Setting,
    room: usize,
}

object!(Control, 10, T_CVAR_HANDLE_NULL, Arg, "control variable", pointer: true);

fn setting(index: i32) -> Result<&'static Setting> {
    Ok(&Settings::ALL[index_below(index, Settings::ALL.len())?])
}

/// The value in force or, before MPI has started, the one that will be.
fn value_of(setting: &Setting) -> Result<SettingValue> {
    Ok(match life::runtime() {
        Ok(runtime) => (setting.get)(runtime.settings()),
        Err(_) => (setting.get)(&Settings::from_environment()?.0),
    })
}

/// The value as C has it.
fn bytes_of(value: &SettingValue) -> Vec<u8> {
    match value {
        SettingValue::Flag(on) => i32::from(*on).to_ne_bytes().into(),
        SettingValue::Bytes(bytes) => bytes.to_ne_bytes().into(),
        SettingValue::Text(text) => text.bytes().chain([0]).collect(),
    }
}

pub(crate) fn t_cvar_get_num(count: Output) -> Result<()> {
    answer(count, Settings::ALL.len())
}

pub(crate) fn t_cvar_get_index(name: &str, index: Output) -> Result<()> {
    answer(index, required(Settings::ALL.iter().position(|setting| setting.name == name), mpi::T_ERR_INVALID_NAME)?)
}

pub(crate) fn t_cvar_get_info(
    index: i32,
    name: TextOutput,
    name_room: Option<Output>,
    verbosity: Option<Output>,
    datatype: Option<Variable<Datatype>>,
    enumeration: Option<Variable<Enumeration>>,
    description: TextOutput,
    description_room: Option<Output>,
    bind: Option<Output>,
    scope: Option<Output>,
) -> Result<()> {
    let setting = setting(index)?;
    let constant = match (setting.get)(&Settings::default()) {
        SettingValue::Flag(_) => mpi::INT,
        SettingValue::Bytes(_) => mpi::UNSIGNED_LONG_LONG,
        SettingValue::Text(_) => mpi::CHAR,
    };
    offer_type(verbosity, (datatype, constant), enumeration, bind);
    offer(scope, mpi::T_SCOPE_READONLY);
    offer_text(name, name_room, setting.name).and(offer_text(description, description_room, setting.help))
}

pub(crate) fn t_cvar_handle_alloc(
    index: i32,
    _object: Raw<*mut u8>,
    handle: Variable<Control>,
    count: Output,
) -> Result<()> {
    let setting = setting(index)?;
    let value = value_of(setting)?;
    let room = bytes_of(&value).len();
    count.set(if let SettingValue::Text(_) = value { room } else { 1 });
    handle.set(Control { setting, room })
}

pub(crate) fn t_cvar_handle_free(handle: Variable<Control>) -> Result<()> {
    object_of::<Control>(handle.raw(), mpi::T_ERR_INVALID_HANDLE)?;
    handle.free().map(drop)
}

pub(crate) fn t_cvar_read(handle: RawHandle, buffer: Raw<*mut u8>) -> Result<()> {
    let control = object_of::<Control>(handle, mpi::T_ERR_INVALID_HANDLE)?;
    let bytes = Some(bytes_of(&value_of(control.setting)?)).filter(|bytes| bytes.len() <= control.room);
    let (bytes, buffer) = (required(bytes, mpi::T_ERR_INVALID)?, Name::from("buf").non_null(buffer.0)?);
    // SAFETY: the program was told how much room to give (rule 1 of the crate).
    unsafe { buffer.copy_from(bytes.as_ptr(), bytes.len()) };
    Ok(())
}

pub(crate) fn t_cvar_write(handle: RawHandle, _: Raw<*mut u8>) -> Result<()> {
    object_of::<Control>(handle, mpi::T_ERR_INVALID_HANDLE)?;
    required(None, mpi::T_ERR_CVAR_SET_NEVER)
}
