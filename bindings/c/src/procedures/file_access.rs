//! Reads and writes of files. They differ in where, with whom, and how they end.

use ferrule_core::Position::{Explicit, Individual, Shared};
use ferrule_core::{Position, Request, Transfer};

use super::files::File;
use crate::arguments::{Buffer, Raw, StatusOutput, Variable};
use crate::failure::Result;

fn read(data: &Buffer, position: Position) -> Transfer<'_, 'static> {
    Transfer { data, position, writing: false, collective: false }
}

fn write(data: &Buffer, position: Position) -> Transfer<'_, 'static> {
    Transfer { writing: true, ..read(data, position) }
}

fn all<'a>(transfer: Transfer<'a, 'static>) -> Transfer<'a, 'static> {
    Transfer { collective: true, ..transfer }
}

fn blocking(file: &File, transfer: Transfer<'_, 'static>, status: StatusOutput) -> Result<()> {
    status.set(file.transfer(transfer)?);
    Ok(())
}

pub(crate) fn file_split_end(file: &File, _: Raw<*mut u8>, status: StatusOutput) -> Result<()> {
    status.set(file.end_split()?);
    Ok(())
}

pub(crate) fn file_read(file: &File, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, read(&data, Individual), status)
}

pub(crate) fn file_iread(file: &File, data: Buffer, request: Variable<Request>) -> Result<()> {
    request.start(file.start_transfer(read(&data, Individual)))
}

pub(crate) fn file_read_all(file: &File, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, all(read(&data, Individual)), status)
}

pub(crate) fn file_iread_all(file: &File, data: Buffer, request: Variable<Request>) -> Result<()> {
    request.start(file.start_transfer(all(read(&data, Individual))))
}

pub(crate) fn file_read_all_begin(file: &File, data: Buffer) -> Result<()> {
    Ok(file.begin_split(all(read(&data, Individual)))?)
}

pub(crate) fn file_read_at(file: &File, offset: usize, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, read(&data, Explicit(offset as u64)), status)
}

pub(crate) fn file_iread_at(file: &File, offset: usize, data: Buffer, request: Variable<Request>) -> Result<()> {
    request.start(file.start_transfer(read(&data, Explicit(offset as u64))))
}

pub(crate) fn file_read_at_all(file: &File, offset: usize, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, all(read(&data, Explicit(offset as u64))), status)
}

pub(crate) fn file_iread_at_all(file: &File, offset: usize, data: Buffer, request: Variable<Request>) -> Result<()> {
    request.start(file.start_transfer(all(read(&data, Explicit(offset as u64)))))
}

pub(crate) fn file_read_at_all_begin(file: &File, offset: usize, data: Buffer) -> Result<()> {
    Ok(file.begin_split(all(read(&data, Explicit(offset as u64))))?)
}

pub(crate) fn file_read_shared(file: &File, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, read(&data, Shared), status)
}

pub(crate) fn file_iread_shared(file: &File, data: Buffer, request: Variable<Request>) -> Result<()> {
    request.start(file.start_transfer(read(&data, Shared)))
}

pub(crate) fn file_read_ordered(file: &File, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, all(read(&data, Shared)), status)
}

pub(crate) fn file_read_ordered_begin(file: &File, data: Buffer) -> Result<()> {
    Ok(file.begin_split(all(read(&data, Shared)))?)
}

pub(crate) fn file_write(file: &File, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, write(&data, Individual), status)
}

pub(crate) fn file_iwrite(file: &File, data: Buffer, request: Variable<Request>) -> Result<()> {
    request.start(file.start_transfer(write(&data, Individual)))
}

pub(crate) fn file_write_all(file: &File, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, all(write(&data, Individual)), status)
}

pub(crate) fn file_iwrite_all(file: &File, data: Buffer, request: Variable<Request>) -> Result<()> {
    request.start(file.start_transfer(all(write(&data, Individual))))
}

pub(crate) fn file_write_all_begin(file: &File, data: Buffer) -> Result<()> {
    Ok(file.begin_split(all(write(&data, Individual)))?)
}

pub(crate) fn file_write_at(file: &File, offset: usize, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, write(&data, Explicit(offset as u64)), status)
}

pub(crate) fn file_iwrite_at(file: &File, offset: usize, data: Buffer, request: Variable<Request>) -> Result<()> {
    request.start(file.start_transfer(write(&data, Explicit(offset as u64))))
}

pub(crate) fn file_write_at_all(file: &File, offset: usize, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, all(write(&data, Explicit(offset as u64))), status)
}

pub(crate) fn file_iwrite_at_all(file: &File, offset: usize, data: Buffer, request: Variable<Request>) -> Result<()> {
    request.start(file.start_transfer(all(write(&data, Explicit(offset as u64)))))
}

pub(crate) fn file_write_at_all_begin(file: &File, offset: usize, data: Buffer) -> Result<()> {
    Ok(file.begin_split(all(write(&data, Explicit(offset as u64))))?)
}

pub(crate) fn file_write_shared(file: &File, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, write(&data, Shared), status)
}

pub(crate) fn file_iwrite_shared(file: &File, data: Buffer, request: Variable<Request>) -> Result<()> {
    request.start(file.start_transfer(write(&data, Shared)))
}

pub(crate) fn file_write_ordered(file: &File, data: Buffer, status: StatusOutput) -> Result<()> {
    blocking(file, all(write(&data, Shared)), status)
}

pub(crate) fn file_write_ordered_begin(file: &File, data: Buffer) -> Result<()> {
    Ok(file.begin_split(all(write(&data, Shared)))?)
}
