//! A pass over a buffer in GPU memory, by way of chunks of pinned host memory.
//!
//! Each chunk has a stream of its own. While the caller takes the bytes of one, the GPU fills the next, and while the
//! caller fills one, the GPU empties those before it. The unsafe code relies on the [rules of buffers](super).

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;
use std::ptr;

use ferrule_gpu::{CHUNK, Chunk};
use ferrule_transports::Span;

use super::Buffer;
use super::device::or_abort;
use crate::log;

/// Nothing overlaps the first copy from the GPU, so that is short. Each further one is twice as long, up to a chunk.
const FIRST_FETCH: usize = 128 << 10;
/// The copies to the GPU that may be under way.
const STORES: usize = 2;

/// Reads or writes a buffer's packed bytes, mostly in their order. What it has been given is in the buffer once it has
/// been [flushed](Pipeline::flush) or dropped. A buffer in host memory is packed and unpacked directly.
pub(crate) struct Pipeline<'a> {
    buffer: Cow<'a, Buffer<'a>>,
    /// No bytes from here on are wanted.
    end: usize,
    /// Oldest first.
    stages: RefCell<Vec<Stage>>,
}

/// A chunk, with some of the packed bytes at its start.
struct Stage {
    bytes: Range<usize>,
    chunk: Chunk,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The bytes are coming from the GPU, or have come.
    Fetched,
    /// The caller is adding to the bytes.
    Filling,
    /// The caller has it, to put the bytes there in its own time.
    Reserved,
    /// The bytes are on their way to the GPU.
    Stored,
}

/// Bytes in a chunk, for a transport to use in place.
#[derive(Clone, Copy)]
pub(crate) struct Staged {
    pub(crate) span: Span,
    /// All of the chunk, if it stays mapped for as long as the process lasts.
    pub(crate) lasting: Option<Span>,
}

impl Stage {
    /// Those of the packed `bytes` that the chunk has room for.
    fn part(&self, bytes: Range<usize>) -> Staged {
        // SAFETY: the pipeline keeps the chunk until its user has done with it (rule 3).
        let all = unsafe { Span::new(self.chunk.start(), CHUNK) };
        let offset = bytes.start - self.bytes.start;
        Staged {
            span: all.part(offset, bytes.len().min(CHUNK - offset)),
            lasting: self.chunk.is_pinned().then_some(all),
        }
    }
}

impl<'a> Pipeline<'a> {
    /// A pass over all of a buffer.
    pub(crate) fn new(buffer: Buffer<'a>) -> Self {
        Self { end: buffer.len(), buffer: Cow::Owned(buffer), stages: RefCell::default() }
    }

    /// A pass over no more than the bytes before `end`.
    #[inline]
    pub(crate) fn up_to(buffer: &'a Buffer<'a>, end: usize) -> Self {
        Self { buffer: Cow::Borrowed(buffer), end: end.min(buffer.len()), stages: RefCell::default() }
    }

    pub(crate) fn buffer(&self) -> &Buffer<'a> {
        &self.buffer
    }

    /// Like [`Buffer::pack`].
    pub(crate) fn pack(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: `into` is borrowed mutably, so it is writable and apart from the data.
        unsafe { self.transfer::<true>(offset, into.as_mut_ptr(), into.len()) }
    }

    /// Like [`Buffer::unpack`].
    pub(crate) fn unpack(&self, offset: usize, from: &[u8]) {
        // SAFETY: `from` is only read, and by rule 2 is not the data that is being written.
        unsafe { self.transfer::<false>(offset, from.as_ptr().cast_mut(), from.len()) }
    }

    /// Like [`Buffer::transfer`].
    ///
    /// # Safety
    ///
    /// As for that.
    #[inline]
    pub(super) unsafe fn transfer<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        // SAFETY: the caller answers for `packed`.
        unsafe {
            match self.buffer.is_on_gpu() {
                true => self.transfer_by_chunks::<PACK>(offset, packed, len),
                false => self.buffer.transfer::<PACK>(offset, packed, len),
            }
        }
    }

    #[inline(never)]
    unsafe fn transfer_by_chunks<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        assert!(offset <= self.end && len <= self.end - offset);
        let mut done = 0;
        while done < len {
            let (rest, own) = (offset + done..offset + len, packed.wrapping_add(done));
            let span = if PACK { self.fetch_some(rest.clone()) } else { self.room(rest.clone()) };
            let (from, to) = if PACK { (span.start(), own) } else { (own, span.start()) };
            // SAFETY: the span is no longer than the rest, for which the caller answers.
            unsafe { ptr::copy_nonoverlapping(from, to, span.len()) };
            if PACK {
                self.release_before(rest.start..rest.start + span.len())
            } else {
                self.fill(span.len())
            }
            done += span.len();
        }
    }

    fn stage(&self, bytes: Range<usize>, state: State) -> Stage {
        let mut chunk = or_abort(self.buffer.device.expect("only GPU memory is staged").chunk());
        if !chunk.is_pinned() {
            tracing::warn!(target: log::FALLBACK, "no pinned memory is left, so GPU memory is staged in ordinary pages");
        }
        if state == State::Fetched {
            // SAFETY: the bytes fit the chunk, which is read only after a wait for its stream.
            unsafe { self.buffer.queue::<true>(bytes.clone(), chunk.start(), &mut chunk.stream) };
        }
        Stage { bytes, chunk, state }
    }

    /// Waits for some `bytes` that fit a chunk. They stay there until they are [released](Pipeline::release).
    pub(crate) fn fetch(&self, bytes: Range<usize>) -> Staged {
        assert!(bytes.len() <= CHUNK && bytes.end <= self.end);
        self.fetch_where(bytes.clone(), |held| held.start == bytes.start && bytes.end <= held.end)
    }

    /// Waits for the first few of some `bytes`.
    fn fetch_some(&self, bytes: Range<usize>) -> Span {
        self.fetch_where(bytes.clone(), |held| held.contains(&bytes.start)).span
    }

    /// Takes them from a stage that `serves` or from a new one, and starts on those after it.
    fn fetch_where(&self, bytes: Range<usize>, serves: impl Fn(&Range<usize>) -> bool) -> Staged {
        let stages = &mut *self.stages.borrow_mut();
        let fetch = |start: usize, len: usize| self.stage(start..self.end.min(start + len.min(CHUNK)), State::Fetched);
        let at = stages.iter().position(|stage| serves(&stage.bytes)).unwrap_or_else(|| {
            stages.push(fetch(bytes.start, bytes.len().max(FIRST_FETCH)));
            stages.len() - 1
        });
        let held = stages[at].bytes.clone();
        if held.end < self.end && at + 1 == stages.len() {
            stages.push(fetch(held.end, 2 * held.len()));
        }
        or_abort(stages[at].chunk.stream.wait());
        stages[at].part(bytes.start..bytes.end.min(held.end))
    }

    /// Gives up the chunk that these `bytes` were read from, if they were its last.
    fn release_before(&self, bytes: Range<usize>) {
        self.stages.borrow_mut().retain(|stage| stage.bytes.end != bytes.end || stage.bytes.start > bytes.start);
    }

    /// Gives up what has been fetched from this `offset`.
    pub(crate) fn release(&self, offset: usize) {
        self.stages.borrow_mut().retain(|stage| stage.bytes.start != offset);
    }

    /// Where to put the first few of some `bytes`. [`Pipeline::fill`] then says how many have come.
    pub(crate) fn room(&self, bytes: Range<usize>) -> Span {
        self.store_where(|stage| stage.state == State::Filling && stage.bytes.end != bytes.start);
        let stages = &mut *self.stages.borrow_mut();
        let at = stages.iter().position(|stage| stage.state == State::Filling).unwrap_or_else(|| {
            stages.push(self.stage(bytes.start..bytes.start, State::Filling));
            stages.len() - 1
        });
        stages[at].part(bytes).span
    }

    /// Counts `len` bytes of the last [room](Pipeline::room) as there.
    pub(crate) fn fill(&self, len: usize) {
        let mut stages = self.stages.borrow_mut();
        stages.iter_mut().find(|stage| stage.state == State::Filling).expect("it has given room").bytes.end += len;
        drop(stages);
        self.store_where(|stage| stage.state == State::Filling && stage.bytes.len() == CHUNK);
    }

    /// Where to put some `bytes` that fit a chunk, before they are [stored](Pipeline::store).
    pub(crate) fn reserve(&self, bytes: Range<usize>) -> Staged {
        assert!(bytes.len() <= CHUNK && bytes.end <= self.end);
        let stage = self.stage(bytes.clone(), State::Reserved);
        let staged = stage.part(bytes);
        self.stages.borrow_mut().push(stage);
        staged
    }

    /// Starts the copy of what has been reserved from this `offset`.
    pub(crate) fn store(&self, offset: usize) {
        self.store_where(|stage| stage.state == State::Reserved && stage.bytes.start == offset);
    }

    fn store_where(&self, is_ready: impl Fn(&Stage) -> bool) {
        let stages = &mut *self.stages.borrow_mut();
        let Some(at) = stages.iter().position(is_ready) else { return };
        let Stage { bytes, mut chunk, .. } = stages.remove(at);
        // SAFETY: the chunk has the bytes, and is not used again before a wait for its stream.
        unsafe { self.buffer.queue::<false>(bytes.clone(), chunk.start(), &mut chunk.stream) };
        stages.push(Stage { bytes, chunk, state: State::Stored });
        Self::await_stores(stages, STORES);
    }

    /// Waits for all copies to the GPU but the `newest` few.
    fn await_stores(stages: &mut Vec<Stage>, newest: usize) {
        let older = stages.iter().filter(|stage| stage.state == State::Stored).count().saturating_sub(newest);
        for mut stage in stages.extract_if(.., |stage| stage.state == State::Stored).take(older) {
            or_abort(stage.chunk.stream.wait());
        }
    }

    /// Waits until all that it has been given is in the buffer.
    pub(crate) fn flush(&self) {
        self.store_where(|stage| stage.state == State::Filling);
        Self::await_stores(&mut self.stages.borrow_mut(), 0);
    }
}

impl Drop for Pipeline<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.buffer.is_on_gpu() {
            self.flush();
        }
    }
}
