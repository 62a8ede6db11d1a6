//! Packing into the program's memory, natively and in `external32`.

use std::ptr;

use ferrule_core::{Comm, Datatype, Mirror, ensure, error};

use crate::arguments::{Buffer, Name, Output, Raw};
use crate::failure::Result;

/// Runs `transfer` on the `len` bytes of the packed array that are after `position`, and moves that past them.
fn advance(
    (packed, size, name): (Raw<*mut u8>, usize, &'static str),
    position: Output,
    len: usize,
    transfer: impl FnOnce(&Buffer) -> Result<()>,
) -> Result<()> {
    let start = usize::try_from(position.get()).ok().filter(|&start| start <= size);
    let start =
        start.ok_or_else(|| error!(Arg, "position is {}, outside the {size} bytes of {name}", position.get()))?;
    let left = size - start;
    let first = if left == 0 { packed.0 } else { Name::from(name).non_null(packed.0)?.wrapping_add(start) };
    ensure!(len <= left, Truncate, "the data has {len} bytes, but only {left} are left");
    // SAFETY: the program says that the array has `size` bytes. Unpacking only reads them (rule 1 of the crate).
    transfer(&unsafe { Buffer::new(first, len, &Datatype::BYTE) }?)?;
    position.set_exactly(start + len)
}

/// The bytes of a mirror of such a part.
fn bytes_of(bytes: &ferrule_core::Buffer<'_>) -> *mut [u8] {
    ptr::slice_from_raw_parts_mut(if bytes.is_empty() { ptr::dangling_mut() } else { bytes.base() }, bytes.len())
}

fn external32(representation: &[u8]) -> Result<()> {
    let name = representation.escape_ascii();
    ensure!(representation == b"external32", UnsupportedDatarep, "datarep is \"{name}\", not \"external32\"");
    Ok(())
}

pub(crate) fn pack(data: Buffer, packed: Raw<*mut u8>, size: usize, position: Output, _: &Comm) -> Result<()> {
    advance((packed, size, "outbuf"), position, data.len(), |bytes| {
        data.copy_to(bytes);
        Ok(())
    })
}

pub(crate) fn unpack(packed: Raw<*mut u8>, size: usize, position: Output, data: Buffer, _: &Comm) -> Result<()> {
    advance((packed, size, "inbuf"), position, data.len(), |bytes| {
        bytes.copy_to(&data);
        Ok(())
    })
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
    advance((packed, size, "outbuf"), position, data.datatype().external32_size(data.count())?, |bytes| {
        // SAFETY: they are in host memory, and are this call's alone (rule 1 of the crate).
        Ok(Mirror::fill(bytes, |bytes| data.pack_external32(unsafe { &mut *bytes_of(bytes) }).map(drop))?)
    })
}

pub(crate) fn unpack_external(
    representation: &[u8],
    packed: Raw<*mut u8>,
    size: usize,
    position: Output,
    data: Buffer,
) -> Result<()> {
    external32(representation)?;
    advance((packed, size, "inbuf"), position, data.datatype().external32_size(data.count())?, |bytes| {
        let mirror = Mirror::loaded(bytes)?;
        // SAFETY: they are in host memory, and nothing writes them meanwhile (rule 1 of the crate).
        data.unpack_external32(unsafe { &*bytes_of(mirror.buffer()) })?;
        Ok(())
    })
}

pub(crate) fn pack_external_size(representation: &[u8], count: usize, datatype: &Datatype, size: Output) -> Result<()> {
    external32(representation)?;
    size.set_exactly(datatype.external32_size(count)?)
}
