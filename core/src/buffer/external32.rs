//! The `external32` representation: big-endian, with sizes that the standard fixes.

use super::{Buffer, Pipeline};
use crate::datatype::Datatype;
use crate::datatype::float::LongDouble;
use crate::datatype::predefined::{Number, Scalar};
use crate::error::Result;
use crate::{ensure, error};

/// Native bytes converted at a time; a multiple of every scalar's size.
const STAGE: usize = 4096;

impl Buffer<'_> {
    /// Writes the data to the start of `into` in `external32`, and returns how many bytes that took.
    pub fn pack_external32(&self, into: &mut [u8]) -> Result<usize> {
        self.pack_external32_part(0, self.count(), self.datatype(), into)
    }

    /// The same for the data from the packed byte `start` on, whose signature is that of `count` of `part`.
    pub(crate) fn pack_external32_part(
        &self,
        start: usize,
        count: usize,
        part: &Datatype,
        into: &mut [u8],
    ) -> Result<usize> {
        let data = Pipeline::up_to(self, start + count * part.size());
        part.convert(count, into.len(), |scalar, offset, native, at| {
            data.pack(start + offset, native);
            let (width, external) = widths(scalar);
            for (from, to) in native.chunks(width).zip(into[at..].chunks_mut(external)) {
                let mut value = widened(from);
                if scalar.number == Number::Extended {
                    value = LongDouble(value).to_quad();
                }
                to.copy_from_slice(&value.to_be_bytes()[16 - external..]);
            }
        })
    }

    /// Fails if `external32` has too few bytes for one of the integers, of which it would keep only the lowest.
    pub fn check_external32(&self) -> Result<()> {
        let (data, mut misfit) = (Pipeline::up_to(self, self.len()), None);
        if self.datatype().external32_size(self.count())? < self.len() {
            self.datatype().convert(self.count(), usize::MAX, |scalar, offset, native, _| {
                data.pack(offset, native);
                let (width, external) = widths(scalar);
                let values =
                    native.chunks(width).filter(|_| external < width).map(|bytes| widened(bytes).cast_signed());
                let cut = |value: i128, bytes: usize| match (value << (128 - 8 * bytes), scalar.number) {
                    (high, Number::Signed) => high >> (128 - 8 * bytes),
                    (high, _) => (high.cast_unsigned() >> (128 - 8 * bytes)).cast_signed(),
                };
                let found = values.map(|value| cut(value, width)).find(|&value| cut(value, external) != value);
                misfit = misfit.or(found.map(|value| (value, external)));
            })?;
        }
        misfit.map_or(Ok(()), |(value, bytes)| {
            Err(error!(Conversion, "{value} does not fit the {bytes} bytes that its type has in external32"))
        })
    }

    /// Fills the buffer from `external32` data at the start of `from`, and returns how many bytes that took.
    pub fn unpack_external32(&self, from: &[u8]) -> Result<usize> {
        self.unpack_external32_part(0, self.count(), self.datatype(), from)
    }

    /// The inverse of [`Buffer::pack_external32_part`].
    pub(crate) fn unpack_external32_part(
        &self,
        start: usize,
        count: usize,
        part: &Datatype,
        from: &[u8],
    ) -> Result<usize> {
        let data = Pipeline::up_to(self, start + count * part.size());
        part.convert(count, from.len(), |scalar, offset, native, at| {
            let (width, external) = widths(scalar);
            for (to, from) in native.chunks_mut(width).zip(from[at..].chunks(external)) {
                let negative = scalar.number == Number::Signed && from[0] >= 0x80;
                let mut bits = [if negative { 0xff } else { 0 }; 16];
                bits[16 - external..].copy_from_slice(from);
                let mut value = u128::from_be_bytes(bits);
                if scalar.number == Number::Extended {
                    value = LongDouble::from_quad(value).0;
                }
                to.copy_from_slice(&value.to_ne_bytes()[low_bytes(width)]);
            }
            data.unpack(start + offset, native);
        })
    }
}

impl Datatype {
    /// Calls `step` for stretches of one scalar, with their packed offset, room for them, and their external offset.
    fn convert(
        &self,
        count: usize,
        room: usize,
        mut step: impl FnMut(Scalar, usize, &mut [u8], usize),
    ) -> Result<usize> {
        let size = self.external32_size(count)?;
        ensure!(size <= room, Truncate, "the data takes {size} bytes in external32, but the buffer has {room} left");
        let (mut stage, mut offset, mut at) = ([0; STAGE], 0, 0);
        self.for_each_scalar(count, &mut |scalar, mut count| {
            while count > 0 {
                let now = count.min(STAGE / scalar.size);
                step(scalar, offset, &mut stage[..now * scalar.size], at);
                (offset, at, count) = (offset + now * scalar.size, at + now * scalar.external, count - now);
            }
        });
        Ok(size)
    }
}

/// The native and the external size of each number in a scalar.
fn widths(scalar: Scalar) -> (usize, usize) {
    (scalar.size / scalar.components(), scalar.external / scalar.components())
}

/// A native number of up to 16 `bytes`, with zeroes above it.
fn widened(bytes: &[u8]) -> u128 {
    let mut bits = [0; 16];
    bits[low_bytes(bytes.len())].copy_from_slice(bytes);
    u128::from_ne_bytes(bits)
}

/// Where a native `u128` keeps its `width` least significant bytes.
fn low_bytes(width: usize) -> std::ops::Range<usize> {
    if cfg!(target_endian = "little") { 0..width } else { 16 - width..16 }
}
