//! Buffers in GPU memory: telling them from the host's, and queueing their copies.
//!
//! Such a buffer has no [run](Buffer::run), so no other code has an address of it to load from. The unsafe code relies
//! on the [rules of buffers](super).

use std::ops::Range;

use ferrule_gpu::{self as gpu, Allocation, Context, Side, Stream};
use ferrule_transports::Span;
use rustc_hash::FxHashSet;

use super::{Buffer, Pipeline};
use crate::datatype::{Datatype, Strided};
use crate::ensure;
use crate::error::Result;
use crate::log;
use crate::settings::Settings;

/// A type of addresses is looked up once for each of its first few pages. One with more is over an array of the host's,
/// and then once for each of the blocks in which drivers take addresses.
const FEW_PAGES: usize = 64;
const PAGE: usize = 4096;
const DRIVER_BLOCK: usize = 2 << 20;

/// The context in which to copy `count` elements at `base`, if any of them are in GPU memory.
#[cold]
pub(super) fn locate(base: usize, count: usize, datatype: &Datatype) -> Result<Option<&'static Context>> {
    let (len, first) = (count * datatype.size(), base.wrapping_add_signed(datatype.true_lb()));
    if len == 0 {
        return Ok(None);
    }
    let Some(Allocation { bytes, context, is_shareable, .. }) = gpu::locate(first) else {
        return Ok(datatype.may_span_objects().then(|| locate_any_run(base, datatype)).flatten());
    };
    // Memory that the program has mapped itself may go on in the next allocation.
    let fits = !datatype.is_contiguous(count)
        || len <= bytes.end.saturating_sub(first)
        || !is_shareable && gpu::locate(first.wrapping_add(len - 1)).is_some();
    let room = bytes.end.saturating_sub(first);
    ensure!(fits, Buffer, "the buffer has {len} bytes, but its allocation in GPU memory ends after {room}");
    Ok(Some(context))
}

/// The same for a type whose lowest byte is in host memory.
fn locate_any_run(base: usize, datatype: &Datatype) -> Option<&'static Context> {
    let (mut found, mut seen) = (None, FxHashSet::default());
    let mut last = base.wrapping_add_signed(datatype.true_lb()) & !(PAGE - 1);
    datatype.for_each_run(0..datatype.size(), |offset, _| {
        let address = base.wrapping_add_signed(offset);
        let block = address & !(if seen.len() < FEW_PAGES { PAGE } else { DRIVER_BLOCK } - 1);
        if found.is_none() && std::mem::replace(&mut last, block) != block && seen.insert(block) {
            found = gpu::locate(address);
        }
    });
    found.map(|allocation| allocation.context)
}

/// Whether bytes that the program lends, and that are no buffer yet, are in a GPU's memory.
pub(crate) fn is_on_gpu(memory: Span) -> bool {
    !memory.is_empty() && gpu::locate(memory.start().addr()).is_some()
}

/// Ends the process if a copy has failed, as a fault in host memory does.
pub(crate) fn or_abort<T>(outcome: std::result::Result<T, impl std::fmt::Display>) -> T {
    outcome.unwrap_or_else(|error| {
        eprintln!(
            "ferrule: cannot copy a buffer in GPU memory: {error}.\nCheck that the buffer is still allocated, that its \
             count and datatype fit, and that no kernel has failed."
        );
        std::process::abort()
    })
}

fn moved(side: Side, base: *mut u8) -> Side {
    Side { address: side.address.wrapping_add(base.expose_provenance()), ..side }
}

impl<'a> Buffer<'a> {
    /// Whether it is best sent, within a node, as a message that goes from device to device.
    #[inline(always)]
    pub(crate) fn goes_by_handle(&self, settings: &Settings) -> bool {
        self.is_on_gpu() && settings.gpu_ipc && self.len >= settings.gpu_ipc_from
    }

    /// The allocation of GPU memory that has all the data, if one does.
    pub(crate) fn allocation(&self) -> Option<Allocation> {
        let Range { start, end } = self.device.and(self.datatype.footprint(self.count))?;
        let [start, end] = [start, end].map(|offset| self.base.addr().wrapping_add_signed(offset));
        gpu::locate(start).filter(|allocation| end <= allocation.bytes.end)
    }

    /// Queues the copy of these packed `bytes` to host memory if `PACK`, or else from there.
    ///
    /// # Safety
    ///
    /// So many bytes are valid at `packed`, and are left alone until the stream is idle.
    pub(super) unsafe fn queue<const PACK: bool>(&self, bytes: Range<usize>, packed: *mut u8, stream: &mut Stream) {
        assert!(bytes.end <= self.len);
        let mut queue = |block: Strided| {
            let (data, packed) = (moved(block.data, self.base), moved(block.packed, packed));
            let (from, to) = if PACK { (data, packed) } else { (packed, data) };
            // SAFETY: the block is inside the buffer (rules 1 and 2), and the caller answers for the other side.
            or_abort(unsafe { stream.copy(from, to, block.extent) });
        };
        if !self.datatype.is_contiguous(self.count) && self.allocation().is_some() {
            return self.datatype.strided(bytes).into_iter().for_each(queue);
        }
        // A strided copy takes all its rows to be in the same kind of memory as its first.
        let mut done = 0;
        self.datatype.for_each_run(bytes, |at, len| {
            queue(Strided::run(at, done, len));
            done += len;
        });
    }

    /// Starts a copy of the first `len` bytes that does not pass through the host. That takes a side that is
    /// contiguous, or two that are strided alike. All of `to` is in one allocation, or in a mapping of one.
    ///
    /// # Safety
    ///
    /// The stream is waited for before the borrow of either buffer ends (rule 3).
    pub(crate) unsafe fn start_copy_to(&self, to: &Buffer<'_>, len: usize) -> Option<Stream> {
        assert!(len <= self.len.min(to.len));
        let context = self.allocation()?.context;
        let start = |buffer: &Buffer<'_>| buffer.base.wrapping_offset(buffer.datatype.true_lb());
        let (ours, theirs) = (self.datatype.strided(0..len), to.datatype.strided(0..len));
        let is_alike =
            |(ours, theirs): (&Strided, &Strided)| (ours.extent, ours.packed) == (theirs.extent, theirs.packed);
        let copies: Vec<_> = if to.datatype.is_contiguous(to.count) {
            ours.iter().map(|it| (moved(it.data, self.base), moved(it.packed, start(to)), it.extent)).collect()
        } else if self.datatype.is_contiguous(self.count) {
            theirs.iter().map(|it| (moved(it.packed, start(self)), moved(it.data, to.base), it.extent)).collect()
        } else if ours.iter().zip(&theirs).all(is_alike) {
            let pairs = ours.iter().zip(&theirs);
            pairs
                .map(|(ours, theirs)| (moved(ours.data, self.base), moved(theirs.data, to.base), ours.extent))
                .collect()
        } else {
            tracing::warn!(target: log::FALLBACK, "GPU buffers with different strides are copied through the host");
            return None;
        };
        let mut stream = or_abort(context.stream());
        for (from, to, extent) in copies {
            // SAFETY: each side is inside its buffer (rules 1 and 2), which the caller keeps.
            or_abort(unsafe { stream.copy(from, to, extent) });
        }
        Some(stream)
    }

    /// [`Buffer::transfer`] for GPU memory.
    ///
    /// # Safety
    ///
    /// As for that.
    #[cold]
    pub(super) unsafe fn transfer_by_gpu<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        // SAFETY: the caller answers for `packed`.
        unsafe { Pipeline::up_to(self, offset + len).transfer::<PACK>(offset, packed, len) }
    }
}
