//! What is kept for each peer.

use std::collections::VecDeque;
use std::time::Instant;

use super::adapter::ConnectionId;
use super::one_sided::OneSided;
use super::packet::{FIRST_WINDOW, Header, Inbound, precedes};
use super::send::Packet;
use super::setup::Plan;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Idle,
    /// We have said hello.
    Greeted,
    /// So has the peer.
    Open,
    /// The peer has left or is lost. Whatever is sent to it is dropped.
    Closed,
}

/// How to post work on a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PathHandle {
    pub(super) rail: u8,
    pub(super) connection: ConnectionId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The leader waits for the follower's end, or the follower for the outcome of the probe.
    Connecting,
    /// The leader has joined the follower's end, and has been probing since then.
    Probing {
        since: Instant,
        is_posted: bool,
    },
    Ready,
    /// Our end has stopped. Its work can go another way once the peer has `confirmed` that its end has too.
    Halted {
        confirmed: bool,
    },
}

/// A connection between one of our ports and one of the peer's.
pub(super) struct Path {
    /// The same at both ends.
    pub(super) number: u32,
    pub(super) handle: PathHandle,
    pub(super) remote_rail: u8,
    pub(super) stage: Stage,
    /// The reads and writes under way on it, and their bytes.
    pub(super) transfers: u32,
    pub(super) bytes: usize,
}

impl Path {
    pub(super) fn new(number: u32, handle: PathHandle, remote_rail: u8) -> Self {
        Self { number, handle, remote_rail, stage: Stage::Connecting, transfers: 0, bytes: 0 }
    }

    pub(super) fn is_coming_up(&self) -> bool {
        matches!(self.stage, Stage::Connecting | Stage::Probing { .. })
    }
}

/// What carries a link's packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Carrier {
    /// They wait for a path.
    #[default]
    None,
    /// A path that is ready.
    Path(PathHandle),
    /// The side channel, since no path is ready and none is expected soon.
    Side,
}

pub(super) struct Link {
    pub(super) state: State,
    pub(super) carrier: Carrier,
    /// What our packets show to the peer, with the number of the next one.
    pub(super) header: Header,
    /// We may send the packets before this number.
    pub(super) credit: u32,
    pub(super) inbound: Inbound,
    /// What waits for its link, a credit, or room in the device.
    pub(super) packets: VecDeque<Packet>,
    pub(super) one_sided: VecDeque<OneSided>,
    pub(super) notes: VecDeque<Vec<u8>>,
    /// We are closing, and the fence is still to be posted.
    pub(super) unfenced: bool,
    /// It is on the list of links with something queued.
    pub(super) listed: bool,
    /// It is on the list of links with paths to see to.
    pub(super) is_unsettled: bool,
    /// Its jobs that a device or the side channel has.
    pub(super) in_flight: u32,
    /// In the order of their numbers.
    pub(super) paths: Vec<Path>,
    /// The leader's choice of paths. The follower has none.
    pub(super) plan: Option<Box<Plan>>,
    /// More paths have been asked for.
    pub(super) is_widened: bool,
    /// While no path is ready, the side channel stands in for one.
    pub(super) may_detour: bool,
    /// The reads and writes under way on the side channel.
    pub(super) emulated: u32,
    /// The rail whose receive buffers back the peer's window.
    pub(super) backed_by: Option<u8>,
    /// Where the packets of a peer that is leaving end.
    pub(super) end: Option<u32>,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            state: State::Idle,
            carrier: Carrier::None,
            header: Header::default(),
            credit: FIRST_WINDOW,
            inbound: Inbound::default(),
            packets: VecDeque::new(),
            one_sided: VecDeque::new(),
            notes: VecDeque::new(),
            unfenced: false,
            listed: false,
            is_unsettled: false,
            in_flight: 0,
            paths: Vec::new(),
            plan: None,
            is_widened: false,
            may_detour: false,
            emulated: 0,
            backed_by: None,
            end: None,
        }
    }
}

impl Link {
    /// Whether it has something for the peer that only a poll will send.
    #[inline]
    pub(super) fn holds_back(&self) -> bool {
        let owes_credit = self.inbound.owes_credit() && self.state == State::Open;
        !self.packets.is_empty() || !self.notes.is_empty() || owes_credit || self.unfenced
    }

    #[inline]
    pub(super) fn has_queued(&self) -> bool {
        self.holds_back() || !self.one_sided.is_empty()
    }

    /// Whether a peer that has left has sent packets that no poll has seen. An adapter acknowledges a packet before it
    /// has written its completion, so the peer's farewell can overtake them.
    pub(super) fn awaits_last_packets(&self) -> bool {
        self.end.is_some_and(|end| precedes(self.inbound.expected, end))
    }

    /// The path by which a new packet can leave at once.
    #[inline]
    pub(super) fn free_handle(&self) -> Option<PathHandle> {
        match self.carrier {
            Carrier::Path(handle) if self.packets.is_empty() && precedes(self.header.number, self.credit) => {
                Some(handle)
            }
            _ => None,
        }
    }

    /// Credit only grows, though the packets that bring it may be repeated or late.
    #[inline]
    pub(super) fn take_credit(&mut self, header: Header) {
        if precedes(self.credit, header.credit) {
            self.credit = header.credit;
        }
    }

    pub(super) fn ready_paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().filter(|path| path.stage == Stage::Ready)
    }

    pub(super) fn path(&mut self, number: u32) -> Option<&mut Path> {
        self.paths.iter_mut().find(|path| path.number == number)
    }

    #[inline]
    pub(super) fn path_by(&mut self, handle: PathHandle) -> Option<&mut Path> {
        self.paths.iter_mut().find(|path| path.handle == handle)
    }
}
