//! Packing into the program's memory, natively and in `external32`.

use ferrule_core::{Comm, Datatype, ensure, error};

use crate::arguments::{Buffer, Name, Output, Raw};
use crate::failure::Result;

/// Runs `transfer` on the part of the packed array that is after `position`, and moves that past what it used.
fn advance(
    packed: Raw<*mut u8>,
    size: usize,
    position: Output,
    name: &'static str,
    transfer: impl FnOnce(&mut [u8]) -> Result<usize>,
) -> Result<()> {
    let start = usize::try_from(position.get()).ok().filter(|&start| start <= size);
    let start =
        start.ok_or_else(|| error!(Arg, "position is {}, outside the {size} bytes of {name}", position.get()))?;
    let rest = match size - start {
        0 => &mut [],
        // SAFETY: the program says that the array has `size` bytes. Unpacking only reads them (rule 1 of the crate).
        length => unsafe { std::slice::from_raw_parts_mut(Name::from(name).non_null(packed.0)?.add(start), length) },
    };
    position.set_exactly(start + transfer(rest)?)
}

fn fitting(data: &Buffer, rest: &[u8]) -> Result<usize> {
    ensure!(data.len() <= rest.len(), Truncate, "the data has {} bytes, but only {} are left", data.len(), rest.len());
    Ok(data.len())
}

fn external32(representation: &[u8]) -> Result<()> {
    let name = representation.escape_ascii();
    ensure!(representation == b"external32", UnsupportedDatarep, "datarep is \"{name}\", not \"external32\"");
    Ok(())
}

pub(crate) fn pack(data: Buffer, packed: Raw<*mut u8>, size: usize, position: Output, _: &Comm) -> Result<()> {
    advance(packed, size, position, "outbuf", |rest| {
        fitting(&data, rest).inspect(|&len| data.pack(0, &mut rest[..len]))
    })
}

pub(crate) fn unpack(packed: Raw<*mut u8>, size: usize, position: Output, data: Buffer, _: &Comm) -> Result<()> {
    advance(packed, size, position, "inbuf", |rest| fitting(&data, rest).inspect(|&len| data.unpack(0, &rest[..len])))
}

pub(crate) fn pack_size(count: usize, datatype: &Datatype, _: &Comm, size: Output) -> Result<()> {
    size.set(count.checked_mul(datatype.size()).and_then(|size| i64::try_from(size).ok()));
    Ok(())
}

pub(crate) fn pack_external(
    representation: &[u8],
    data: Buffer,
    packed: Raw<*mut u8>,
    size: usize,
    position: Output,
) -> Result<()> {
    external32(representation)?;
    advance(packed, size, position, "outbuf", |rest| Ok(data.pack_external32(rest)?))
}

pub(crate) fn unpack_external(
    representation: &[u8],
    packed: Raw<*mut u8>,
    size: usize,
    position: Output,
    data: Buffer,
) -> Result<()> {
    external32(representation)?;
    advance(packed, size, position, "inbuf", |rest| Ok(data.unpack_external32(rest)?))
}

pub(crate) fn pack_external_size(representation: &[u8], count: usize, datatype: &Datatype, size: Output) -> Result<()> {
    external32(representation)?;
    size.set_exactly(datatype.external32_size(count)?)
}
