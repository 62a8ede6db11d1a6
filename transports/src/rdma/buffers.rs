//! Where outgoing bytes are kept until they are known to have arrived, and where gets land that have no registration.

use memmap2::{MmapMut, MmapRaw};
use slab::Slab;

use super::Rdma;
use super::adapter::{Adapter, Sge};
use super::packet::BUFFER;
use crate::{Detour, Error, Region, Result, Span};

/// The size of the buffers for what goes inline. No device is asked to take more.
pub(super) const SMALL: usize = 256;
/// The fewest registered buffers that are added at a time.
const GROWTH: usize = 64;

/// Memory for `count` buffers. The mapping must outlive the adapters that register it.
pub(super) fn map_buffers(count: usize) -> Result<(MmapRaw, Span)> {
    let mapping = MmapRaw::from(MmapMut::map_anon(count * BUFFER).map_err(Error::system("allocate RDMA buffers"))?);
    // SAFETY: the caller keeps the mapping, and gives each buffer one user at a time (rule 1 of RDMA).
    let whole = unsafe { Span::new(mapping.as_mut_ptr(), mapping.len()) };
    Ok((mapping, whole))
}

/// A buffer with one owner, who gives it back with [`Buffers::recycle`]. It has no destructor, and so stays in
/// registers.
pub(super) struct Buffer {
    span: Span,
    home: Home,
}

#[derive(Clone, Copy)]
enum Home {
    /// Its bytes go inline, or wait. Waiting takes no registered memory, so a deaf peer takes none from the others.
    Heap(u32),
    Registered(Region),
}

impl Buffer {
    #[inline(always)]
    pub(super) fn bytes(&mut self, len: usize) -> &mut [u8] {
        // SAFETY: the buffer has one owner, who lends it to the device only while not using it. Its memory is
        // initialised, and lasts until it is recycled (rule 1 of RDMA).
        unsafe { std::slice::from_raw_parts_mut(self.span.part(0, len).start(), len) }
    }
}

/// All the buffers' memory, and the buffers that are free. The registered ones grow with what is under way.
pub(super) struct Buffers {
    small: Vec<(Span, u32)>,
    registered: Vec<(Span, Region)>,
    heap: Slab<Vec<u8>>,
    mappings: Vec<MmapRaw>,
    /// How many registered buffers there are, and may be.
    count: usize,
    most: usize,
}

impl Buffers {
    /// The registered buffers will take at most `budget` bytes.
    pub(super) fn new(budget: usize) -> Self {
        let most = (budget / BUFFER).max(GROWTH);
        Self { small: Vec::new(), registered: Vec::new(), heap: Slab::new(), mappings: Vec::new(), count: 0, most }
    }

    #[inline(always)]
    pub(super) fn on_heap(&mut self, len: usize) -> Buffer {
        if len > SMALL || self.small.is_empty() {
            self.allocate(len.max(SMALL));
        }
        let (span, number) = self.small.pop().expect("one has just been added");
        Buffer { span, home: Home::Heap(number) }
    }

    #[cold]
    fn allocate(&mut self, len: usize) {
        let number = self.heap.insert(vec![0; len]);
        // SAFETY: the bytes do not move, and are freed only once their buffer is recycled (rule 1 of RDMA).
        self.small.push((unsafe { Span::new(self.heap[number].as_mut_ptr(), len) }, number as u32));
    }

    #[inline(always)]
    pub(super) fn recycle(&mut self, Buffer { span, home }: Buffer) {
        match home {
            Home::Heap(number) if span.len() == SMALL => self.small.push((span, number)),
            Home::Heap(number) => drop(self.heap.remove(number as usize)),
            Home::Registered(region) => self.registered.push((span, region)),
        }
    }

    /// Whether the registered buffers are so nearly used up that the rest are kept for links that have none.
    #[inline(always)]
    pub(super) fn are_scarce(&self) -> bool {
        self.registered.len() + self.most - self.count < self.most / 2
    }

    pub(super) fn registered_bytes(&self) -> usize {
        self.count * BUFFER
    }
}

impl<A: Adapter> Rdma<A> {
    /// Adds registered buffers, on one rail at first.
    #[cold]
    pub(super) fn grow_buffers(&mut self, rail: u8) -> Result<()> {
        let count = self.buffers.count.max(GROWTH).min(self.buffers.most - self.buffers.count);
        let (mapping, whole) = map_buffers(count)?;
        let region = self.regions.register(&mut self.rails, rail, whole, None)?;
        self.buffers.mappings.push(mapping);
        self.buffers.registered.extend((0..count).rev().map(|index| (whole.part(index * BUFFER, BUFFER), region)));
        self.buffers.count += count;
        Ok(())
    }

    #[cold]
    fn try_to_grow_buffers(&mut self, rail: u8) {
        if self.buffers.count < self.buffers.most
            && let Err(error) = self.grow_buffers(rail)
        {
            self.buffers.most = self.buffers.count;
            self.warn(Detour::LockedMemory, format!("{error}\nUntil then, fewer messages are under way at once."));
        }
    }

    /// A registered buffer, unless all are under way. They come back whether or not their peers poll.
    #[inline(always)]
    pub(super) fn registered_buffer(&mut self, rail: u8) -> Option<Buffer> {
        if self.buffers.registered.is_empty() {
            self.try_to_grow_buffers(rail);
        }
        self.buffers.registered.pop().map(|(span, region)| Buffer { span, home: Home::Registered(region) })
    }

    /// The best buffer for `len` bytes that will leave by a `rail` at once, or else wait.
    #[inline(always)]
    pub(super) fn buffer_for(&mut self, len: usize, rail: Option<u8>) -> Buffer {
        let registered = rail.filter(|_| len > self.limits.inline).and_then(|rail| self.registered_buffer(rail));
        registered.unwrap_or_else(|| self.buffers.on_heap(len))
    }

    /// The first `len` bytes of a buffer, in a form that a rail can send: inline if they `may_inline` and fit, or else
    /// registered, for which they may move.
    #[inline(always)]
    pub(super) fn stage(&mut self, buffer: &mut Buffer, len: usize, rail: u8, may_inline: bool) -> Staged {
        if may_inline && len <= self.limits.inline {
            return Ok(Sge { span: buffer.span.part(0, len), descriptor: None });
        }
        if let Home::Heap(_) = buffer.home {
            let mut registered = self.registered_buffer(rail).ok_or(Obstacle::Busy)?;
            registered.bytes(len).copy_from_slice(buffer.bytes(len));
            self.buffers.recycle(std::mem::replace(buffer, registered));
        }
        let Home::Registered(region) = buffer.home else { unreachable!("the bytes have just moved") };
        self.regions.piece(&mut self.rails, rail, region, buffer.span.part(0, len)).ok_or(Obstacle::Unregistered)
    }
}

/// Why work cannot be posted on a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// There will be room or buffers when other work completes.
    Busy,
    /// The rail will not register the memory.
    Unregistered,
}

pub(super) type Staged = std::result::Result<Sge, Obstacle>;
