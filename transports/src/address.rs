//! Endpoint addresses: what other processes need to reach this one.

use crate::Kind;

/// One entry for each transport: its kind in a byte, the length of its address in four, and that address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EndpointAddress(Vec<u8>);

impl EndpointAddress {
    /// The bytes that an entry has besides its transport's address.
    pub(crate) const ENTRY: usize = 5;

    /// Adds the entry of one transport.
    pub fn add(&mut self, kind: Kind, address: &[u8]) {
        self.0.push(kind as u8);
        self.0.extend((address.len() as u32).to_le_bytes());
        self.0.extend(address);
    }

    /// The address for one transport, unless it has no entry or the entries are cut short.
    pub fn of(&self, kind: Kind) -> Option<&[u8]> {
        let mut entries = &self.0[..];
        loop {
            let (&[entry, a, b, c, d], rest) = entries.split_first_chunk()?;
            let (address, rest) = rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
            if entry == kind as u8 {
                return Some(address);
            }
            entries = rest;
        }
    }

    /// The form in which it travels.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<Vec<u8>> for EndpointAddress {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}
