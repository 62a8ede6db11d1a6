//! Values as bytes, in a file or packed.

use ferrule_core::{Result, ensure};

use crate::data::Buffer;
use crate::{Data, Elements, ElementsMut};

/// How values are laid out in a [`File`](crate::File), or when they are packed. In both forms, a struct's fields come in
/// the order of their declaration, with no padding. So a value may take [fewer bytes](Self::size_of) than in memory.
///
/// ```
/// # use ferrule_mpi::Representation;
/// let (mut bytes, mut back) = (Vec::new(), [(0u8, 0u16)]);
/// Representation::External32.pack(&[(1u8, 2u16)], &mut bytes)?;
/// assert_eq!(bytes, [1, 0, 2]);
/// Representation::External32.unpack(&bytes, &mut back)?;
/// assert_eq!(back, [(1, 2)]);
/// # ferrule_mpi::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Representation {
    /// Each number has the bytes that it has in memory.
    Native,
    /// MPI's portable form, which is big-endian. `usize` and `isize` have 4 bytes in it, and writing a value that needs
    /// more is an error. `u64` and `i64` have 8.
    External32,
}

impl Representation {
    /// The bytes that one `T` takes.
    pub fn size_of<T: Data>(self) -> usize {
        match self {
            Self::Native => T::datatype().size(),
            Self::External32 => T::datatype().external32_size(1).expect("it is no more than in memory"),
        }
    }

    /// Fails if it cannot hold one of the values.
    pub(crate) fn check(self, data: &Buffer) -> Result<()> {
        if self == Self::External32 { data.check_external32() } else { Ok(()) }
    }

    /// Appends `data` to some `bytes`. Natively packed bytes can be sent as `u8` and received as the values.
    pub fn pack<B: Elements + ?Sized>(self, data: &B, bytes: &mut Vec<u8>) -> Result<()> {
        // SAFETY: the data is borrowed until the call returns (rule 2 of `data`).
        let (data, start) = (unsafe { data.lend() }, bytes.len());
        self.check(&data)?;
        bytes.resize(start + self.len_of::<B::Item>(&data), 0);
        match self {
            Self::Native => data.pack(0, &mut bytes[start..]),
            Self::External32 => _ = data.pack_external32(&mut bytes[start..])?,
        }
        Ok(())
    }

    /// Fills the `room` from the start of some `bytes`, and gives the rest of them.
    pub fn unpack<'a, B: ElementsMut + ?Sized>(self, bytes: &'a [u8], room: &mut B) -> Result<&'a [u8]> {
        // SAFETY: the room is borrowed until the call returns (rules 2 and 3 of `data`).
        let (room, _bools) = unsafe { room.lend_mut() };
        let len = self.len_of::<B::Item>(&room);
        ensure!(len <= bytes.len(), Truncate, "the values take {len} bytes, but there are only {}", bytes.len());
        match self {
            Self::Native => room.unpack(0, &bytes[..len]),
            Self::External32 => _ = room.unpack_external32(bytes)?,
        }
        Ok(&bytes[len..])
    }

    fn len_of<T: Data>(self, values: &Buffer) -> usize {
        values.len() / T::datatype().size().max(1) * self.size_of::<T>()
    }
}
