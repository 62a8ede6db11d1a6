//! Handles as integers, and what the library says of its ABI.

use ferrule_core::{Datatype, Predefined, ensure, error};

use super::info::{Hints, info_of};
use crate::abi::{Abi, Constant, mpi};
use crate::arguments::{Name, Output, Raw, Variable};
use crate::failure::Result;
use crate::handle::RawHandle;
use crate::word::Word;

pub(crate) fn handle_to_int(handle: RawHandle) -> i32 {
    handle.fortran()
}

pub(crate) fn handle_from_int(handle: i32, null: Constant) -> Word {
    RawHandle::from_fortran(handle, null).word()
}

pub(crate) fn abi_get_version(major: Output, minor: Output) -> Result<()> {
    let version = if Abi::Standard.is_ours() { [mpi::ABI_VERSION.get(), mpi::ABI_SUBVERSION.get()] } else { [-1, -1] };
    major.set(version[0]);
    minor.set_exactly(version[1])
}

pub(crate) fn abi_get_info(info: Variable<Hints>) -> Result<()> {
    info.set(info_of([("mpi_aint_size", "8"), ("mpi_count_size", "8"), ("mpi_offset_size", "8")]).into())
}

/// Fortran's datatypes are always gfortran's, whether or not the Fortran library is built.
pub(crate) fn abi_get_fortran_info(info: Variable<Hints>) -> Result<()> {
    use Predefined as P;
    // With the other ABIs, which optional types a program has depends on the header that it was compiled with.
    if !Abi::Standard.is_ours() {
        info.set_null();
        return Ok(());
    }
    let key = |named: P, suffix| format!("{}_{suffix}", named.name().to_lowercase());
    let sized = [P::Logical, P::Integer, P::Real, P::DoublePrecision];
    let sizes = sized.map(|named| (key(named, "size"), Datatype::predefined(named).size().to_string()));
    let is_optional =
        |named: &&P| named.name().ends_with(|last: char| last.is_ascii_digit()) || **named == P::DoubleComplex;
    let optional = P::ALL
        .iter()
        .filter(is_optional)
        .filter(|named| !named.name().starts_with("MPIX_"))
        .map(|&named| (key(named, "supported"), "true".to_owned()));
    let pairs: Vec<_> = sizes.into_iter().chain(optional).collect();
    info.set(info_of(pairs.iter().map(|(key, value)| (key.as_str(), value))).into())
}

pub(crate) fn abi_get_fortran_booleans(
    size: usize,
    truth: Raw<*mut u8>,
    falsehood: Raw<*mut u8>,
    is_set: Output,
) -> Result<()> {
    ensure!([1, 2, 4, 8, 16].contains(&size), Arg, "there is no LOGICAL of {size} bytes");
    for (variable, name, value) in [(truth, "logical_true", 1_u128), (falsehood, "logical_false", 0)] {
        // SAFETY: the program says that the variable has `size` bytes (rule 1 of the crate).
        unsafe { Name::from(name).non_null(variable.0)?.copy_from(value.to_le_bytes().as_ptr(), size) };
    }
    is_set.set_exactly(true)
}

/// The standard's answer from a library that knows its Fortran.
pub(crate) fn abi_set_fortran() -> Result<()> {
    Err(error!(Abi, "the library's Fortran types are fixed: they are gfortran's").into())
}
