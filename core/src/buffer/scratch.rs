//! The library's own memory for elements of a type.

use std::mem::MaybeUninit;
use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Buffer;
use crate::datatype::Datatype;
use crate::error;
use crate::error::Result;

/// The last few blocks of these many bytes are kept for the next call. `malloc` would give them back to the kernel, and
/// a collective would spend most of its time on page faults.
const KEPT_BYTES: RangeInclusive<usize> = 32 << 10..=4 << 20;
const KEPT_BLOCKS: usize = 4;

/// The alignment of the most demanding predefined type.
#[derive(Debug)]
#[repr(align(16))]
struct Unit(#[expect(dead_code, reason = "reached through pointers")] MaybeUninit<[u8; 16]>);

/// Memory for some elements of a type.
#[derive(Debug)]
pub(crate) struct Scratch {
    /// It is lent out only for as long as the scratch is borrowed.
    buffer: Buffer<'static>,
    memory: Vec<Unit>,
    /// How much of its capacity is in use.
    units: usize,
    is_zeroed: bool,
}

impl Scratch {
    /// Room for `count` elements, zeroed, so that a message that turns out short leaves nothing uninitialised.
    pub(crate) fn new(count: usize, datatype: &Datatype) -> Result<Self> {
        let mut scratch = Self::uninitialised(count, datatype)?;
        scratch.memory.spare_capacity_mut()[..scratch.units].fill_with(MaybeUninit::zeroed);
        scratch.is_zeroed = true;
        Ok(scratch)
    }

    /// Room for `count` elements that are certain to be written before they are read.
    pub(crate) fn uninitialised(count: usize, datatype: &Datatype) -> Result<Self> {
        let data = match datatype.named().and(count.checked_mul(datatype.extent() as usize)) {
            Some(len) => isize::try_from(len).ok().map(|len| 0..len),
            None => datatype.footprint(count),
        };
        let data = data.ok_or_else(|| error!(Count, "{count} elements of {datatype} do not fit 63 bits"))?;
        // The base is aligned, so each field is as aligned as its displacement.
        let low = data.start & -(size_of::<Unit>() as isize);
        let len = data.end.abs_diff(low);
        let units = len.div_ceil(size_of::<Unit>());
        let mut memory = reuse(units).unwrap_or_default();
        memory
            .try_reserve_exact(units)
            .map_err(|_| error!(NoMem, "cannot allocate {len} bytes for {count} elements of {datatype}"))?;
        let base = memory.as_mut_ptr().cast::<u8>().wrapping_offset(low.wrapping_neg());
        // SAFETY: the memory covers the elements' footprint, and lasts as long as the scratch (rule 1).
        Ok(Self { buffer: unsafe { Buffer::unchecked(base, count, datatype) }, memory, units, is_zeroed: false })
    }

    /// Room for `len` bytes that are certain to be written before they are read.
    pub(crate) fn bytes(len: usize) -> Result<Self> {
        Self::uninitialised(len, &Datatype::BYTE)
    }

    /// A copy of some bytes.
    pub(crate) fn copy_of(bytes: &[u8]) -> Result<Self> {
        Self::bytes(bytes.len()).inspect(|copy| copy.buffer.unpack(0, bytes))
    }

    /// Room for the same elements as in `buffer`.
    pub(crate) fn like(buffer: &Buffer<'_>) -> Result<Self> {
        Self::new(buffer.count(), buffer.datatype())
    }

    /// Lends room for the same elements as in `buffer`, which are certain to be written before they are read. A short
    /// run is on the stack.
    #[inline]
    pub(crate) fn lend_like(buffer: &Buffer<'_>, borrow: impl FnOnce(&Buffer<'_>) -> Result<()>) -> Result<()> {
        let mut stack = MaybeUninit::<[Unit; 32]>::uninit();
        if buffer.run() != Some(buffer.base()) || buffer.len() > size_of_val(&stack) {
            return borrow(Self::uninitialised(buffer.count(), buffer.datatype())?.buffer());
        }
        // SAFETY: the elements are one run from their base, which fits and outlives the loan (rule 1).
        borrow(&unsafe { Buffer::unchecked(stack.as_mut_ptr().cast(), buffer.count(), buffer.datatype()) })
    }

    /// The memory.
    #[inline]
    pub(crate) fn buffer(&self) -> &Buffer<'_> {
        &self.buffer
    }

    /// The same as plain bytes. Panics unless it is one run that [`Scratch::new`] has made.
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        let start = self.buffer.run().filter(|_| self.is_zeroed).expect("the scratch is one zeroed run");
        // SAFETY: the bytes are initialised, and the exclusive borrow ends every loan of the buffer.
        unsafe { std::slice::from_raw_parts_mut(start, self.buffer.len()) }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if is_kept(self.memory.capacity()) {
            let mut kept = kept();
            kept.truncate(KEPT_BLOCKS - 1);
            kept.insert(0, std::mem::take(&mut self.memory));
        }
    }
}

fn is_kept(units: usize) -> bool {
    KEPT_BYTES.contains(&units.saturating_mul(size_of::<Unit>()))
}

/// Newest first.
fn kept() -> MutexGuard<'static, Vec<Vec<Unit>>> {
    static KEPT: Mutex<Vec<Vec<Unit>>> = Mutex::new(Vec::new());
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A kept block with room for so many `units`, and not for twice as many.
fn reuse(units: usize) -> Option<Vec<Unit>> {
    let mut kept = is_kept(units).then(kept)?;
    let at = kept.iter().position(|block| (units..2 * units).contains(&block.capacity()))?;
    Some(kept.remove(at))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::datatype::{Contents, Predefined};

    #[test]
    fn the_memory_covers_the_elements_wherever_they_lie() {
        let old = Datatype::predefined(Predefined::Double);
        for (first, extent, count) in [(0, 8, 3), (-40, 24, 5), (4104, 8, 2), (24, -56, 4), (-8, 0, 9), (8, 8, 0)] {
            let placed = Contents::HindexedBlock { length: 1, displacements: vec![first], old: old.clone() };
            let resized = Datatype::new(Contents::Resized { lb: 0, extent, old: Datatype::new(placed).unwrap() });
            let scratch = Scratch::new(count, &resized.unwrap()).unwrap();
            let (base, start) = (scratch.buffer().base().addr(), scratch.memory.as_ptr().addr());
            assert!(base.is_multiple_of(align_of::<Unit>()));
            for element in (0..count as isize).map(|index| base.wrapping_add_signed(first + index * extent)) {
                assert!(start <= element && element + 8 <= start + scratch.units * size_of::<Unit>());
            }
        }
    }

    #[test]
    fn memory_that_is_used_again_is_zeroed_and_has_one_user() {
        for len in [100_000, 100_000, 70_001, 3 << 20, 3 << 20] {
            let all = [(); KEPT_BLOCKS + 1].map(|()| Scratch::new(len, &Datatype::BYTE).unwrap());
            for scratch in &all {
                let mut bytes = vec![1; len];
                scratch.buffer().pack(0, &mut bytes);
                assert!(bytes == vec![0; len]);
                scratch.buffer().unpack(0, &vec![1; len]);
            }
            drop(all);
            assert!((1..=KEPT_BLOCKS).contains(&kept().len()));
        }
    }
}
