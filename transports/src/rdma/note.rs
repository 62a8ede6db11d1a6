//! What two ranks say to each other over their side channel. Each note is one frame.

use super::adapter::PortInfo;
use crate::ProcessId;

/// Why a path ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// It failed, or never worked.
    Failure,
    /// One end has run out of queue pairs or locked memory, and has said so to the user.
    Shortage,
    /// Another path came up first.
    Unwanted,
}

/// A field of a note.
trait Field<'a>: Sized {
    fn write(&self, to: &mut Vec<u8>);
    fn read(from: &mut &'a [u8]) -> Option<Self>;
}

macro_rules! integer_fields {
    ($($integer:ty),+) => {$(
        impl Field<'_> for $integer {
            fn write(&self, to: &mut Vec<u8>) {
                to.extend(self.to_le_bytes());
            }

            fn read(from: &mut &[u8]) -> Option<Self> {
                Some(Self::from_le_bytes(from.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )+};
}

integer_fields!(u8, u32, u64);

/// Bytes take up the rest of the note.
impl<'a> Field<'a> for &'a [u8] {
    fn write(&self, to: &mut Vec<u8>) {
        to.extend_from_slice(self);
    }

    fn read(from: &mut &'a [u8]) -> Option<Self> {
        Some(std::mem::take(from))
    }
}

impl Field<'_> for Reason {
    fn write(&self, to: &mut Vec<u8>) {
        to.push(*self as u8);
    }

    fn read(from: &mut &[u8]) -> Option<Self> {
        [Self::Failure, Self::Shortage, Self::Unwanted].get(usize::from(u8::read(from)?)).copied()
    }
}

impl Field<'_> for ProcessId {
    fn write(&self, to: &mut Vec<u8>) {
        self.job.write(to);
        self.rank.write(to);
    }

    fn read(from: &mut &[u8]) -> Option<Self> {
        Some(Self { job: Field::read(from)?, rank: Field::read(from)? })
    }
}

impl Field<'_> for Vec<PortInfo> {
    fn write(&self, to: &mut Vec<u8>) {
        to.push(self.len() as u8);
        for port in self {
            [port.technology, port.subnet].iter().for_each(|word| word.write(to));
            port.rate.write(to);
        }
    }

    fn read(from: &mut &[u8]) -> Option<Self> {
        let count = u8::read(from).filter(|&count| usize::from(count) <= super::MAX_RAILS)?;
        let port =
            |_| Some(PortInfo { technology: Field::read(from)?, subnet: Field::read(from)?, rate: Field::read(from)? });
        (0..count).map(port).collect()
    }
}

macro_rules! notes {
    ($($(#[$doc:meta])+ $kind:literal $name:ident { $($field:ident: $type:ty),* })+) => {
        /// Of two ranks, the one with the lower name leads: it numbers the paths, and chooses their ports.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub(super) enum Note<'a> {
            $($(#[$doc])+ $name { $($field: $type),* },)+
        }

        impl<'a> Note<'a> {
            pub(super) fn encode(&self) -> Vec<u8> {
                let mut bytes = Vec::new();
                match self {
                    $(Self::$name { $($field),* } => {
                        bytes.push($kind);
                        $($field.write(&mut bytes);)*
                    })+
                }
                bytes
            }

            pub(super) fn decode(mut bytes: &'a [u8]) -> Option<Self> {
                let note = match u8::read(&mut bytes)? {
                    $($kind => Self::$name { $($field: Field::read(&mut bytes)?),* },)+
                    _ => return None,
                };
                bytes.is_empty().then_some(note)
            }
        }
    };
}

notes! {
    /// Each side's first note. The other's packets must show the `ticket`, and name their `sender` so.
    1 Hello { process: ProcessId, ticket: u32, sender: u32, ports: Vec<PortInfo> }
    /// The leader has made its end of a path.
    2 Connect { path: u32, leaders_rail: u8, followers_rail: u8, end_address: &'a [u8] }
    /// The follower has joined it, and this is the follower's end.
    3 Accept { path: u32, end_address: &'a [u8] }
    /// The leader's probe has arrived, so the path works.
    4 Ready { path: u32 }
    /// The sender has halted its end of a path, or never made one. Each side says this once.
    5 Break { path: u32, reason: Reason, why: &'a [u8] }
    /// The follower has long transfers, and would stripe them over so many paths.
    6 Widen { paths: u8 }
    /// A port of the follower's is back, so the paths that failed are worth another try.
    7 Retry { }
    /// The leader has no path to offer now.
    8 Stranded { why: &'a [u8] }
    /// A packet that no path can carry.
    9 Packet { packet: &'a [u8] }
    /// A read that no path can carry.
    10 Read { id: u32, region: u32, address: u64, len: u32 }
    /// A write that no path can carry.
    11 Write { id: u32, region: u32, address: u64, data: &'a [u8] }
    /// The data of a read, or nothing for a write that is in place.
    12 Answer { id: u32, data: &'a [u8] }
    /// The sender is leaving, and all its packets, which end before this number, have been acknowledged.
    13 Leave { end: u32 }
}

/// For `cargo fuzz`: a note that is accepted is exactly its own encoding.
#[cfg(fuzzing)]
pub fn fuzz_note(bytes: &[u8]) {
    if let Some(note) = Note::decode(bytes) {
        assert_eq!(note.encode(), bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_comes_back_and_a_cut_or_padded_one_is_refused() {
        let ports = vec![PortInfo { technology: 1, subnet: u64::MAX, rate: 200 }; 2];
        let note = Note::Hello { process: ProcessId { job: 1 << 40, rank: 3 }, ticket: 5, sender: 6, ports };
        let bytes = note.encode();
        assert_eq!(Note::decode(&bytes), Some(note));
        assert!((0..bytes.len()).all(|len| Note::decode(&bytes[..len]).is_none()));
        assert_eq!(Note::decode(&[&bytes[..], &[0]].concat()), None);
    }
}
