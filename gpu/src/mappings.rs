//! Other processes' allocations, mapped here by their handles.
//!
//! Mapping takes far longer than a copy, so mappings are cached. The owner names its allocation anew for every message,
//! with the driver's id for it. An address that has been freed and allocated again has another id, so a stale mapping
//! is never used.

use std::ops::Range;
use std::sync::Arc;

use crate::context::{Context, lock};
use crate::{Allocation, Handle, Result};

/// The most mappings that a context caches, however small they are.
const MOST: usize = 1024;

/// An allocation, as its owner describes it to another process.
pub struct Export {
    /// Its addresses in the owner.
    pub bytes: Range<usize>,
    /// Tells it from earlier allocations at the same address.
    pub id: u64,
    /// The driver's name for it.
    pub handle: Handle,
}

impl Allocation {
    /// Describes an allocation that is shareable.
    pub fn export(&self) -> Result<Export> {
        let handle = self.context.driver.export(self.context.owner, self.bytes.start)?;
        Ok(Export { bytes: self.bytes.clone(), id: self.id, handle })
    }
}

/// Another process's allocation.
pub struct Mapping {
    context: &'static Context,
    start: usize,
}

impl Mapping {
    /// Where it starts in this process.
    pub fn start(&self) -> usize {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whoever copies to it holds a reference. If the driver refuses, it lasts until the process ends.
        let _ = unsafe { self.context.driver.unmap(self.context.owner, self.start) };
    }
}

struct Entry {
    process: [u64; 2],
    bytes: Range<usize>,
    id: u64,
    /// `None` if the driver has refused it.
    mapping: Option<Arc<Mapping>>,
}

/// The least recently used comes first.
#[derive(Default)]
pub(crate) struct Mappings(Vec<Entry>);

impl Context {
    /// The mapping of what a `process`, by any name that is its alone, has exported. The driver's refusal is an error once, and `None` from then on.
    pub fn map(&'static self, process: [u64; 2], export: &Export) -> Result<Option<Arc<Mapping>>> {
        let Mappings(entries) = &mut *lock(&self.mappings);
        let is_same = |entry: &Entry| (entry.process, entry.id, &entry.bytes) == (process, export.id, &export.bytes);
        if let Some(at) = entries.iter().rposition(is_same) {
            entries[at..].rotate_left(1);
            return Ok(entries.last().and_then(|entry| entry.mapping.clone()));
        }
        // What had any of these addresses has been freed.
        let overlaps = |bytes: &Range<usize>| bytes.start < export.bytes.end && export.bytes.start < bytes.end;
        entries.retain(|entry| entry.process != process || !overlaps(&entry.bytes));
        let held = |entry: &Entry| entry.mapping.as_ref().map_or(0, |_| entry.bytes.len());
        let mut total = export.bytes.len() + entries.iter().map(held).sum::<usize>();
        while entries.len() >= MOST || total > crate::limits().mapped_bytes && !entries.is_empty() {
            total -= held(&entries.remove(0));
        }
        let mapped =
            self.driver.map(self.owner, &export.handle).map(|start| Arc::new(Mapping { context: self, start }));
        if crate::limits().mapped_bytes == 0 && mapped.is_ok() {
            return mapped.map(Some);
        }
        entries.push(Entry {
            process,
            bytes: export.bytes.clone(),
            id: export.id,
            mapping: mapped.as_ref().ok().cloned(),
        });
        mapped.map(Some)
    }
}
