//! A rank's journal of its calls, for `--timeline` and `--profile-to`.
//!
//! It lives in files that the agent holds open, so it outlasts a rank that is killed, and nobody reads it before the
//! job has ended. The *tables* are a sparse file in memory, of 64-bit words:
//!
//! ```text
//! | header | the call that each thread is in | sizes | latest events | definitions | tallies | traffic to each rank |
//! ```
//!
//! Full blocks of events go to the *spill*, a temporary file with no name. So memory does not grow with the run. Each
//! count in the header is raised after what it counts has been written.

mod clock;
mod read;
mod write;

use std::time::Duration;

use nix::time::ClockId;
use serde::{Deserialize, Serialize};

pub use self::clock::Clock;
pub use self::read::{Reader, Summary};
pub use self::write::{Journal, Writer};
use crate::source::Site;

/// The threads whose unfinished calls are known.
const THREADS: usize = 1024;
/// Messages are counted by the number of bits in their length.
pub const SIZES: usize = 48;
/// The words of an event, and the events of a block.
const EVENT: usize = 4;
const BLOCK: usize = 4096;
/// The words of a tally, and the most tallies.
const TALLY: usize = 6;
const TALLIES: usize = 1 << 20;
const DEFINITION_BYTES: usize = 16 << 20;

/// Where each part of the tables starts, in words.
mod at {
    use super::{BLOCK, DEFINITION_BYTES, EVENT, SIZES as SIZE_CLASSES, TALLIES as MOST_TALLIES, TALLY, THREADS};

    pub(super) const START: usize = 0;
    pub(super) const END: usize = 1;
    pub(super) const DEFINED_BYTES: usize = 2;
    pub(super) const TALLY_COUNT: usize = 3;
    pub(super) const EVENT_COUNT: usize = 4;
    /// When the timeline ran out of room, if it has.
    pub(super) const CUT: usize = 5;
    pub(super) const FIXES: usize = 6;
    pub(super) const UNDER_WAY: usize = 16;
    pub(super) const SIZES: usize = UNDER_WAY + 2 * THREADS;
    pub(super) const EVENTS: usize = SIZES + 2 * SIZE_CLASSES;
    pub(super) const DEFINITIONS: usize = EVENTS + BLOCK * EVENT;
    pub(super) const TALLIES: usize = DEFINITIONS + DEFINITION_BYTES / 8;
    pub(super) const TRAFFIC: usize = TALLIES + MOST_TALLIES * TALLY;
}

/// What a journal is kept for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purpose {
    /// It has events.
    pub timeline: bool,
    /// It has tallies, sizes and traffic.
    pub profile: bool,
}

/// The host's steady clock, in nanoseconds. All times in a journal are by it.
#[inline]
pub fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC)
}

#[inline]
fn read(clock: ClockId) -> u64 {
    Duration::from(clock.now().expect("Linux has that clock")).as_nanos() as u64
}

/// A comparison of the host's clock with the job's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fix {
    /// When it was made.
    pub time: u64,
    /// What to add to get the job's time.
    pub offset: i64,
}

impl Fix {
    /// The one that takes this host's time of day for the job's time.
    pub fn by_time_of_day() -> Self {
        let time = now();
        Self { time, offset: read(ClockId::CLOCK_REALTIME).wrapping_sub(time) as i64 }
    }
}

/// A name for the numbers in events and tallies.
#[derive(Serialize, Deserialize)]
enum Definition {
    Site(u32, Site),
    Communicator(u32, String),
}

/// Something on the timeline of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum Event {
    /// A call, whose buffers had so many `bytes`.
    Call { site: u32, start: u64, end: u64, bytes: u64 },
    /// So many tests in a row that have found nothing.
    Polls { site: u32, start: u64, end: u64, count: u64 },
    /// A message of the next call.
    Message(Message),
}

/// A message that a call has started to send, or has seen to be received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// Which of the two.
    pub is_sent: bool,
    /// When.
    pub time: u64,
    /// The rank at the other end. A number beyond the job's ranks stands for a process of another job.
    pub peer: u32,
    /// The receiver's number for the communicator.
    pub context: u32,
    /// Its tag.
    pub tag: u32,
    /// Its length.
    pub bytes: u64,
}

impl Event {
    /// The last word has the kind, the thread, and the site or the tag.
    #[inline]
    fn to_words(self, thread: u32) -> [u64; EVENT] {
        let last = |kind: u64, number: u32| kind << 62 | u64::from(thread & 0x3fff_ffff) << 32 | u64::from(number);
        match self {
            Self::Call { site, start, end, bytes } => [start, end, bytes, last(0, site)],
            Self::Polls { site, start, end, count } => [start, end, count, last(1, site)],
            Self::Message(Message { is_sent, time, peer, context, tag, bytes }) => {
                [time, bytes, u64::from(peer) << 32 | u64::from(context), last(2 + u64::from(is_sent), tag)]
            }
        }
    }

    /// The events in some bytes from a [`Reader`], each with its thread.
    pub fn all_in(bytes: &[u8]) -> impl Iterator<Item = (u32, Self)> {
        bytes.as_chunks::<{ 8 * EVENT }>().0.iter().map(|bytes| {
            let [a, b, c, last] = std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
            let event = match (last >> 62, last as u32) {
                (0, site) => Self::Call { site, start: a, end: b, bytes: c },
                (1, site) => Self::Polls { site, start: a, end: b, count: c },
                (kind, tag) => {
                    let (peer, context) = ((c >> 32) as u32, c as u32);
                    Self::Message(Message { is_sent: kind == 3, time: a, peer, context, tag, bytes: b })
                }
            };
            ((last >> 32) as u32 & 0x3fff_ffff, event)
        })
    }
}

/// What a tally counts at its site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subject {
    /// Calls that are no collectives.
    Calls,
    /// Tests that have found nothing.
    Polls,
    /// Collective calls on a communicator.
    Collectives {
        /// What all its members call it.
        id: u64,
        /// What this one does.
        context: u32,
    },
    /// The part of the calls that has gone by until a message from this rank was there.
    From(u32),
    /// The part that has gone by until a message to this rank had left.
    To(u32),
}

impl Subject {
    #[inline]
    fn to_words(self, site: u32) -> [u64; 3] {
        let (kind, number, id) = match self {
            Self::Calls => (0, 0, 0),
            Self::Polls => (1, 0, 0),
            Self::Collectives { id, context } => (2, context, id),
            Self::From(peer) => (3, peer, 0),
            Self::To(peer) => (4, peer, 0),
        };
        [kind << 32 | u64::from(site), number.into(), id]
    }

    fn from_words([first, number, id]: [u64; 3]) -> Option<(u32, Self)> {
        let number = number as u32;
        let all =
            [Self::Calls, Self::Polls, Self::Collectives { id, context: number }, Self::From(number), Self::To(number)];
        Some((first as u32, *all.get(usize::try_from(first >> 32).ok()?)?))
    }
}

/// How many, how long and how much.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// The calls or the messages.
    pub count: u64,
    /// Their time.
    pub nanoseconds: u64,
    /// Their data.
    pub bytes: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.count = self.count.saturating_add(more.count);
        self.nanoseconds = self.nanoseconds.saturating_add(more.nanoseconds);
        self.bytes = self.bytes.saturating_add(more.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: Purpose = Purpose { timeline: true, profile: true };

    fn reader(writer: &Writer) -> Reader {
        let open = |descriptor| std::fs::File::open(format!("/proc/self/fd/{descriptor}")).unwrap();
        let [tables, spill] = writer.descriptors();
        Reader::new(open(tables), open(spill))
    }

    fn call(index: u64) -> Event {
        Event::Call { site: 1, start: index, end: index + 1, bytes: 8 }
    }

    fn events(reader: &Reader) -> Vec<(u32, Event)> {
        reader.blocks().flat_map(|block| Event::all_in(&block).collect::<Vec<_>>()).collect()
    }

    #[test]
    fn every_event_is_read_once_wherever_the_writer_has_stopped() {
        let (_, mut writer) = Journal::create(BOTH, 2, usize::MAX).unwrap();
        let (reader, mut written) = (reader(&writer), 0);
        for count in [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK, 3 * BLOCK + 5].map(|count| count as u64) {
            (std::mem::replace(&mut written, count)..count).for_each(|index| writer.push(7, call(index)));
            assert_eq!(events(&reader), Vec::from_iter((0..count).map(|index| (7, call(index)))));
        }
    }

    #[test]
    fn the_timeline_ends_at_its_limit_and_the_tallies_go_on() {
        let (_, mut writer) = Journal::create(BOTH, 2, BLOCK * EVENT * 8).unwrap();
        let one = Tally { count: 1, nanoseconds: 2, bytes: 3 };
        for index in 0..5 * BLOCK as u64 {
            writer.push(0, call(index));
            writer.tally(1, Subject::From(1), one);
        }
        let reader = reader(&writer);
        let (summary, count) = (reader.summary().unwrap(), 5 * BLOCK as u64);
        assert!(summary.cut.is_some() && events(&reader).len() == 2 * BLOCK);
        assert_eq!(summary.tallies, [(1, Subject::From(1), Tally { count, nanoseconds: 2 * count, bytes: 3 * count })]);
    }

    #[test]
    fn vain_polls_in_a_row_are_one_event() {
        let (_, mut writer) = Journal::create(BOTH, 2, usize::MAX).unwrap();
        let polls = |start, end, count| Event::Polls { site: 1, start, end, count };
        [polls(0, 1, 1), polls(2, 3, 1), polls(1_000_000, 1_000_001, 1)].into_iter().for_each(|it| writer.push(0, it));
        assert_eq!(events(&reader(&writer)), [(0, polls(0, 3, 2)), (0, polls(1_000_000, 1_000_001, 1))]);
    }
}
