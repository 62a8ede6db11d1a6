//! What Ferrule keeps in each of the program's contexts: streams, and chunks of pinned host memory.
//!
//! Each is made on first need, and then used again. None is ever given back to the driver, since that waits for the
//! whole device, and since the program may have destroyed the context by the time that it finalizes.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

use memmap2::MmapRaw;

use crate::driver::{Driver, Error, Extent, Owner, Queue, Result, Side};
use crate::mappings::Mappings;

/// The bytes of a [`Chunk`]. A copy of that many takes several times as long as starting it does.
pub const CHUNK: usize = 1 << 20;

/// A context in which the program has memory.
pub struct Context {
    pub(crate) driver: &'static dyn Driver,
    pub(crate) owner: Owner,
    spare: Mutex<Spare>,
    pub(crate) mappings: Mutex<Mappings>,
}

#[derive(Default)]
struct Spare {
    streams: Vec<Queue>,
    pinned: Vec<MmapRaw>,
    /// The chunks that have been pinned, spare or not.
    chunks: usize,
    /// The driver has refused to pin one.
    is_refused: bool,
}

/// Memory that may have been pinned in a context that is gone. An adapter may still have it registered.
static UNPINNED: Mutex<Vec<MmapRaw>> = Mutex::new(Vec::new());

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Context {
    pub(crate) fn of(driver: &'static dyn Driver, owner: Owner) -> &'static Self {
        static KNOWN: RwLock<Vec<&'static Context>> = RwLock::new(Vec::new());
        let find = |known: &[&'static Self]| known.iter().copied().find(|context| context.owner == owner);
        if let Some(context) = find(&KNOWN.read().unwrap_or_else(PoisonError::into_inner)) {
            return context;
        }
        let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
        find(&known).unwrap_or_else(|| {
            for destroyed in known.extract_if(.., |context| context.owner.handle == owner.handle) {
                lock(&UNPINNED).append(&mut lock(&destroyed.spare).pinned);
            }
            let context =
                Box::leak(Box::new(Self { driver, owner, spare: Mutex::default(), mappings: Mutex::default() }));
            known.push(context);
            context
        })
    }

    /// An idle stream that nothing else uses.
    pub fn stream(&'static self) -> Result<Stream> {
        let spare = lock(&self.spare).streams.pop();
        let queue = spare.map_or_else(|| self.driver.create_stream(self.owner), Ok)?;
        Ok(Stream { context: self, queue, is_busy: false })
    }

    /// A chunk that nothing else uses. It is not pinned if the limit is reached, or the driver refuses.
    pub fn chunk(&'static self) -> Result<Chunk> {
        let (stream, mut spare) = (self.stream()?, lock(&self.spare));
        if let Some(memory) = spare.pinned.pop() {
            return Ok(Chunk { stream, memory: Some(memory), is_pinned: true });
        }
        let map = || {
            let no_memory = |error| Error(format!("there is no host memory to stage it in: {error}"));
            memmap2::MmapMut::map_anon(CHUNK).map(MmapRaw::from).map_err(no_memory)
        };
        if !spare.is_refused && (spare.chunks + 1) * CHUNK <= crate::limits().pinned_bytes {
            let memory = lock(&UNPINNED).pop().map_or_else(map, Ok)?;
            let start = memory.as_ptr().expose_provenance();
            // SAFETY: the memory always goes back to a list, and is never freed.
            if unsafe { self.driver.pin(self.owner, start..start + CHUNK) }.is_ok() {
                spare.chunks += 1;
                return Ok(Chunk { stream, memory: Some(memory), is_pinned: true });
            }
            spare.is_refused = true;
            lock(&UNPINNED).push(memory);
        }
        drop(spare);
        Ok(Chunk { stream, memory: Some(map()?), is_pinned: false })
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU context {:#x}", self.owner.handle)
    }
}

/// A queue of copies. Dropping it waits for them.
pub struct Stream {
    context: &'static Context,
    queue: Queue,
    is_busy: bool,
}

impl Stream {
    /// Queues a copy: in one call if the driver takes it, and otherwise row by row.
    ///
    /// # Safety
    ///
    /// Until the stream is idle, both sides are valid, nothing writes the source, and nothing touches the destination.
    pub unsafe fn copy(&mut self, from: Side, to: Side, extent: Extent) -> Result<()> {
        self.is_busy = true;
        // SAFETY: each copy is all or a part of the one that the caller answers for.
        let copy = |from, to, extent| unsafe { self.context.driver.copy(self.queue, from, to, extent) };
        copy(from, to, extent).or_else(|_| {
            (0..extent.planes * extent.rows).try_for_each(|index| {
                let (plane, row) = (index / extent.rows, index % extent.rows);
                let of =
                    |side: Side| Side { address: side.address + plane * side.plane_pitch + row * side.pitch, ..side };
                copy(of(from), of(to), Extent { rows: 1, planes: 1, ..extent })
            })
        })
    }

    /// Whether its copies are complete.
    pub fn is_idle(&mut self) -> Result<bool> {
        self.is_busy = self.is_busy && !self.context.driver.is_idle(self.queue)?;
        Ok(!self.is_busy)
    }

    /// Waits until they are.
    pub fn wait(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_busy) { self.context.driver.wait(self.queue) } else { Ok(()) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Whoever needs the copies has waited already, and has had the error.
        let _ = self.wait();
        lock(&self.context.spare).streams.push(self.queue);
    }
}

/// [`CHUNK`] bytes of host memory, with a stream for the copies to and from them.
pub struct Chunk {
    /// Its stream.
    pub stream: Stream,
    /// It is taken out when the chunk is dropped.
    memory: Option<MmapRaw>,
    is_pinned: bool,
}

impl Chunk {
    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.memory.as_ref().map_or(std::ptr::null_mut(), MmapRaw::as_mut_ptr)
    }

    /// Whether the GPU copies it directly. Such memory stays mapped for as long as the process lasts.
    pub fn is_pinned(&self) -> bool {
        self.is_pinned
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let _ = self.stream.wait();
        lock(&self.stream.context.spare).pinned.extend(self.memory.take_if(|_| self.is_pinned));
    }
}
