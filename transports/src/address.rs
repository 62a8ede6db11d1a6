//! Endpoint addresses: what other processes need to reach this one.

use crate::Kind;

/// One entry for each transport: its kind in a byte, the length of its address in four, and that address.
///
/// A process with several channels adds the whole address of each further one as an entry of a kind of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EndpointAddress(Vec<u8>);

impl EndpointAddress {
    /// The bytes that an entry has besides its transport's address.
    pub(crate) const ENTRY: usize = 5;
    const CHANNEL: u8 = u8::MAX;

    /// Adds the entry of one transport.
    pub fn add(&mut self, kind: Kind, address: &[u8]) {
        self.add_entry(kind as u8, address);
    }

    /// Adds the address of the process's next channel.
    pub fn add_channel(&mut self, address: &Self) {
        self.add_entry(Self::CHANNEL, &address.0);
    }

    fn add_entry(&mut self, kind: u8, address: &[u8]) {
        self.0.push(kind);
        self.0.extend((address.len() as u32).to_le_bytes());
        self.0.extend(address);
    }

    /// The address for one transport, unless it has no entry or the entries are cut short.
    pub fn of(&self, kind: Kind) -> Option<&[u8]> {
        self.entries_of(kind as u8).next()
    }

    /// The address of each of the process's channels, of which this one is the first's.
    pub fn channels(self) -> Vec<Self> {
        let later: Vec<_> = self.entries_of(Self::CHANNEL).map(|address| Self(address.into())).collect();
        [self].into_iter().chain(later).collect()
    }

    fn entries_of(&self, kind: u8) -> impl Iterator<Item = &[u8]> {
        let mut entries = &self.0[..];
        let next = move || {
            let (&[kind, a, b, c, d], rest) = entries.split_first_chunk()?;
            let address;
            (address, entries) = rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
            Some((kind, address))
        };
        std::iter::from_fn(next).filter_map(move |(found, address)| (found == kind).then_some(address))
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
