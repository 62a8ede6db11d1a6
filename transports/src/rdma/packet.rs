//! Packets, and the registered buffers that hold them.

use memmap2::MmapRaw;

use super::adapter::{Adapter, Piece};
use crate::{Error, MIN_SLOT, Peer, Result, Span};

pub(super) const HEADER: usize = 16;
/// The most bytes after the header: 8 KiB of data, and whatever the caller puts before them.
pub(super) const PAYLOAD: usize = (8 << 10) + 2 * MIN_SLOT - HEADER;
const BUFFER: usize = HEADER + PAYLOAD;

/// What starts each packet. One that has nothing after it only returns credits, and takes no number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Header {
    /// The secret that the receiver chose for this link.
    pub(super) ticket: u64,
    /// The receiver's number for the sender.
    pub(super) sender: u32,
    pub(super) number: u16,
    pub(super) credits: u8,
    /// The length of a frame that comes before the rest of the payload, or 0.
    pub(super) head: u8,
}

impl Header {
    #[inline]
    pub(super) fn encode(self) -> [u8; HEADER] {
        let high = u64::from(self.sender) | u64::from(self.number) << 32;
        let high = high | u64::from(self.credits) << 48 | u64::from(self.head) << 56;
        (u128::from(high) << 64 | u128::from(self.ticket)).to_le_bytes()
    }

    /// The header and the payload, if the packet is well formed.
    #[inline]
    pub(super) fn decode(packet: &[u8]) -> Option<(Self, &[u8])> {
        let (&header, payload) = packet.split_first_chunk()?;
        let bits = u128::from_le_bytes(header);
        let (ticket, sender, number) = (bits as u64, (bits >> 64) as u32, (bits >> 96) as u16);
        let header = Self { ticket, sender, number, credits: (bits >> 112) as u8, head: (bits >> 120) as u8 };
        (usize::from(header.head) <= payload.len()).then_some((header, payload))
    }

    pub(super) fn from(self) -> Peer {
        Peer(self.sender)
    }
}

/// The memory of all packet buffers. It must outlive the adapter.
#[derive(Default)]
pub(super) struct Arena {
    mappings: Vec<MmapRaw>,
}

impl Arena {
    /// Maps and registers `count` more buffers.
    pub(super) fn grow(&mut self, adapter: &mut impl Adapter, count: usize) -> Result<Vec<Piece>> {
        let mapping = memmap2::MmapMut::map_anon(count * BUFFER).map_err(Error::system("allocate RDMA buffers"))?;
        let mapping = MmapRaw::from(mapping);
        // SAFETY: the mapping is kept until the adapter is gone, and each buffer has one user at a time.
        let whole = adapter.register(unsafe { Span::new(mapping.as_mut_ptr(), mapping.len()) }, None)?.whole;
        self.mappings.push(mapping);
        Ok((0..count).map(|index| whole.part(index * BUFFER, BUFFER)).collect())
    }

    pub(super) fn len(&self) -> usize {
        self.mappings.iter().map(MmapRaw::len).sum()
    }
}
