//! Reading and writing statuses.

use ferrule_core::{Datatype, Status};

use crate::arguments::{Output, StatusVariable};
use crate::failure::Result;

pub(crate) fn get_count(status: StatusVariable, datatype: &Datatype, count: Output) -> Result<()> {
    let (bytes, size) = (status.get().bytes, datatype.size());
    count.set(bytes.is_multiple_of(size).then(|| bytes.checked_div(size).unwrap_or(0)));
    Ok(())
}

pub(crate) fn get_elements(status: StatusVariable, datatype: &Datatype, count: Output) -> Result<()> {
    count.set(datatype.elements_in(status.get().bytes));
    Ok(())
}

pub(crate) fn test_cancelled(status: StatusVariable, flag: Output) -> Result<()> {
    flag.set_exactly(status.get().cancelled)
}

pub(crate) fn status_set_cancelled(status: StatusVariable, cancelled: bool) -> Result<()> {
    status.set(Status { cancelled, ..status.get() });
    Ok(())
}

pub(crate) fn status_set_elements(status: StatusVariable, datatype: &Datatype, count: usize) -> Result<()> {
    status.set(Status { bytes: datatype.bytes_of_elements(count), ..status.get() });
    Ok(())
}

/// Between languages, whose statuses are all alike.
pub(crate) fn status_copy(from: StatusVariable, to: StatusVariable) -> Result<()> {
    to.copy_from(from);
    Ok(())
}

pub(crate) fn status_get_source(status: StatusVariable, source: Output) -> Result<()> {
    source.set_exactly(status.public(|fields| fields.source))
}

pub(crate) fn status_set_source(status: StatusVariable, source: i32) -> Result<()> {
    status.public(|fields| fields.source = source);
    Ok(())
}

pub(crate) fn status_get_tag(status: StatusVariable, tag: Output) -> Result<()> {
    tag.set_exactly(status.public(|fields| fields.tag))
}

pub(crate) fn status_set_tag(status: StatusVariable, tag: i32) -> Result<()> {
    status.public(|fields| fields.tag = tag);
    Ok(())
}

pub(crate) fn status_get_error(status: StatusVariable, error: Output) -> Result<()> {
    error.set_exactly(status.public(|fields| fields.error))
}

pub(crate) fn status_set_error(status: StatusVariable, error: i32) -> Result<()> {
    status.public(|fields| fields.error = error);
    Ok(())
}
