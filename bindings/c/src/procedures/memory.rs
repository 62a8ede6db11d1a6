//! `MPI_Alloc_mem`.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ferrule_core::{Allocation, Info, error};

use crate::arguments::{Output, Raw};
use crate::failure::Result;
use crate::handle::lock;
use crate::life;

/// By address.
static ALLOCATIONS: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());

pub(crate) fn alloc_mem(size: usize, info: Info, address: Output) -> Result<()> {
    let allocation = life::runtime()?.allocate(size, &info)?;
    address.set(allocation.start() as isize);
    lock(&ALLOCATIONS).insert(allocation.start().addr(), allocation);
    Ok(())
}

pub(crate) fn free_mem(base: Raw<*mut u8>) -> Result<()> {
    let is_known = base.0.is_null() || lock(&ALLOCATIONS).remove(&base.0.addr()).is_some();
    if is_known {
        Ok(())
    } else {
        Err(error!(Base, "base ({:p}) is not from MPI_Alloc_mem, or has been freed", base.0).into())
    }
}
