//! Data representations, by name.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use ferrule_core::{self as core, Buffer, Conversion, Datatype, Representation, ensure, error};

use super::attributes::Opaque;
use crate::abi::mpi;
use crate::arguments::{Function, Variable, decode};
use crate::dialect::Dialect;
use crate::failure::Result;
use crate::handle::{RawHandle, lock};
use crate::word::Word;

static REGISTERED: Mutex<Vec<(String, Arc<Callbacks>)>> = Mutex::new(Vec::new());

/// What `MPI_Register_datarep` was given.
struct Callbacks {
    read: Function,
    write: Function,
    extent: Function,
    extra_state: isize,
    dialect: Dialect,
    is_large: bool,
}

/// Calls `callback` with a handle for `datatype`.
fn with_handle(datatype: &Datatype, callback: impl FnOnce(RawHandle) -> i32) -> core::Result<()> {
    let mut handle = 0isize;
    // SAFETY: the variable is as wide as any handle, and outlives its use.
    let variable: Result<Variable<Datatype>> = unsafe { decode((&raw mut handle).cast::<RawHandle>(), "datatype") };
    let variable = variable.and_then(|variable| variable.export(datatype.clone()).map(|()| variable));
    let variable = variable.map_err(|_| error!(Conversion, "there is no handle to spare for {datatype}"))?;
    let code = callback(variable.raw());
    // This fails for a predefined type, whose handle needs no freeing.
    let _ = variable.free();
    ensure!(code == 0, Conversion, "the data representation's callback returned error code {code}");
    Ok(())
}

// Fortran's callbacks take everything by address. A count is passed as wide as any, and one that the callback takes for
// a default integer is its low half.
impl Conversion for Callbacks {
    fn extent(&self, predefined: &Datatype) -> core::Result<usize> {
        type C = unsafe extern "C" fn(Word, &mut isize, isize) -> i32;
        type Fortran = unsafe extern "C" fn(&i32, &mut isize, &isize, &mut i32);
        let (mut extent, mut code) = (0, 0);
        // SAFETY: the program gave this function to measure types, in this dialect (rule 3 of the crate).
        with_handle(predefined, |handle| unsafe {
            match self.dialect {
                Dialect::C => code = self.extent.cast::<C>()(handle.word(), &mut extent, self.extra_state),
                _ => self.extent.cast::<Fortran>()(&handle.fortran(), &mut extent, &self.extra_state, &mut code),
            }
            code
        })?;
        extent.try_into().map_err(|_| error!(Conversion, "the extent of {predefined} in the file is given as {extent}"))
    }

    fn convert(&self, writing: bool, data: &Buffer, items: Range<usize>, file: &mut [u8]) -> core::Result<bool> {
        type C = unsafe extern "C" fn(*mut u8, Word, usize, *mut u8, i64, isize) -> i32;
        type Fortran = unsafe extern "C" fn(*mut u8, &i32, &usize, *mut u8, &i64, &isize, &mut i32);
        let (function, mut code) = (if writing { self.write } else { self.read }, 0);
        if function.address() == 0 {
            return Ok(false);
        }
        let (position, items, file) = (items.start as i64, items.len(), file.as_mut_ptr());
        let fits = self.is_large || i32::try_from(items).is_ok();
        ensure!(fits, ValueTooLarge, "{items} values need a representation from MPI_Register_datarep_c");
        // SAFETY: the program gave this function to convert data, in this dialect (rule 3 of the crate).
        with_handle(data.datatype(), |handle| unsafe {
            match self.dialect {
                Dialect::C => {
                    code = function.cast::<C>()(data.base(), handle.word(), items, file, position, self.extra_state)
                }
                _ => function.cast::<Fortran>()(
                    data.base(),
                    &handle.fortran(),
                    &items,
                    file,
                    &position,
                    &self.extra_state,
                    &mut code,
                ),
            }
            code
        })
        .map(|()| true)
    }
}

fn find(registered: &[(String, Arc<Callbacks>)], name: &str) -> Option<Representation> {
    match name.to_lowercase().as_str() {
        "native" | "internal" => Some(Representation::Native),
        "external32" => Some(Representation::External32),
        _ => registered.iter().find(|(known, _)| known == name).map(|(_, found)| Representation::User(found.clone())),
    }
}

pub(super) fn representation(name: &str) -> core::Result<Representation> {
    find(&lock(&REGISTERED), name).ok_or_else(|| error!(UnsupportedDatarep, "there is no data representation {name:?}"))
}

pub(crate) fn register_datarep(
    name: &str,
    read: Function,
    write: Function,
    extent: Function,
    extra_state: Opaque,
    is_large: bool,
) -> Result<()> {
    let (dialect, limit) = (Dialect::take(), mpi::MAX_DATAREP_STRING.get() as usize);
    ensure!((1..limit).contains(&name.len()), Arg, "datarep has {} bytes, not 1 to {}", name.len(), limit - 1);
    let (extent, mut registered) = (extent.required("dtype_file_extent_fn")?, lock(&REGISTERED));
    ensure!(find(&registered, name).is_none(), DupDatarep, "there is a data representation {name:?} already");
    registered.push((
        name.into(),
        Callbacks { read, write, extent, extra_state: extra_state.0 as isize, dialect, is_large }.into(),
    ));
    Ok(())
}
