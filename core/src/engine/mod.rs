//! The engine: requests, matching, the eager and rendezvous protocols, and registration.
//!
//! It is all of a process's communication state, and the runtime keeps it behind one lock. It never blocks and never
//! calls the program. It has two halves, because a transport is borrowed while it delivers:
//!
//! - [`Protocol`] does no I/O, and is what the transports deliver to. What it wants sent or registered waits in a
//!   queue.
//! - [`Engine`] has the protocol and the transports. [`Engine::flush`] works through those queues.
//!
//! A message starts in [`send`], may wait in an [`outbox`], comes in through [`frames`], and ends in [`receive`].

mod active;
mod background;
mod bsend;
mod cancel;
mod check;
mod completion;
mod control;
mod counters;
mod device_copy;
mod direct;
mod frames;
mod influx;
mod inspect;
mod loss;
mod matching;
mod one_sided;
mod operation;
mod outbox;
mod payload;
mod peers;
mod queues;
mod receive;
mod registry;
mod rendezvous;
mod requests;
mod send;
mod single_copy;
mod tasks;
mod unexpected;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ferrule_transports::{self as transports, EndpointAddress, Peer, Route, TransportSet};

use self::active::Handlers;
pub(crate) use self::active::{Handler, HandlerId};
pub(crate) use self::background::{Background, Duty, Signals};
pub use self::bsend::Attachment;
pub(crate) use self::bsend::PoolId;
use self::bsend::Pools;
use self::check::Checks;
pub(crate) use self::check::Signature;
use self::control::Reply;
use self::counters::Counters;
pub(crate) use self::counters::{Counter, CounterSet, Outstanding};
use self::device_copy::DeviceCopy;
use self::influx::Influx;
pub use self::inspect::Traffic;
pub(crate) use self::inspect::{Pending, Transit};
pub(crate) use self::loss::{Fate, Tiding};
use self::matching::Posted;
pub(crate) use self::one_sided::{Direction, RemoteKey};
pub(crate) use self::payload::Payload;
use self::peers::Peers;
pub(crate) use self::registry::Lease;
use self::registry::Registry;
use self::rendezvous::{Deferred, Rendezvous};
use self::requests::Requests;
pub use self::requests::{Generalized, Request};
pub(crate) use self::requests::{Persistent, State};
pub(crate) use self::send::{Address, SendMode};
use self::single_copy::Pull;
use self::tasks::Ready;
pub(crate) use self::tasks::{Attendance, Steps, Task};
use self::unexpected::Unexpected;
#[cfg(fuzzing)]
pub use self::{device_copy::fuzz_share, wire::fuzz_header};
use crate::envelope::Envelope;
use crate::log;
use crate::process::Process;

/// Bytes that are sent, or received directly, between two polls.
const POLL_INTERVAL: isize = 256 << 10;
/// What each message counts for besides its bytes.
const MESSAGE_COST: usize = 256;

pub(crate) struct Engine {
    transports: TransportSet,
    protocol: Protocol,
    background: Background,
    /// What is left of the [`POLL_INTERVAL`]. A sender that never polled would never hear `Throttle`.
    until_poll: isize,
    /// Receives of fewer bytes than this may watch their peer directly. With `--check`, none may.
    direct_below: usize,
    /// Receives of fewer bytes than this need nothing but to be posted. With `--check` or several channels, none do.
    plain_below: usize,
    /// The peer whose next frame a probe has reported, unless that has been received since.
    probed: Option<Peer>,
    /// The messages and bytes that `--profile` [adds](Engine::tally) to those sent to each peer.
    tallies: BTreeMap<Peer, [i64; 2]>,
}

pub(crate) struct Protocol {
    process: Arc<Process>,
    requests: Requests,
    peers: Peers,
    posted: Posted,
    unexpected: Unexpected,
    /// What the last probe has looked for in vain. A poll pauses when that comes.
    probed_for: Option<Envelope>,
    rendezvous: Rendezvous,
    influx: Influx,
    pulls: Vec<Pull>,
    device_copies: Vec<DeviceCopy>,
    ready: Ready,
    registry: Registry,
    pools: Pools,
    handlers: Handlers,
    counters: Counters,
    /// The peers whose outbox is not empty.
    backlog: Vec<Peer>,
    replies: VecDeque<(Peer, Reply)>,
    deferred: VecDeque<Deferred>,
    tidings: VecDeque<Tiding>,
    mishaps: u64,
    signals: Arc<Signals>,
    /// There may be work for [`Engine::flush`].
    needs_flush: bool,
    /// `--check` is on.
    is_checking: bool,
    checks: Checks,
    /// Something may become possible after this long, with no event to say so.
    next_look: Option<Duration>,
    /// Grows with everything that another thread may be waiting for.
    epoch: u64,
}

impl Engine {
    pub(crate) fn new(process: Arc<Process>, transports: TransportSet, background: Background) -> Self {
        let settings = process.settings();
        let direct_below = if settings.check { 0 } else { settings.short_limit.saturating_add(1) };
        let plain_below = if settings.check || process.channel().count() > 1 { 0 } else { settings.background_from };
        let protocol = Protocol {
            requests: Requests::new(process.channel()),
            peers: Peers::new(&process),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            probed_for: None,
            rendezvous: Rendezvous::default(),
            influx: Influx::default(),
            pulls: Vec::new(),
            device_copies: Vec::new(),
            ready: Ready::new(Arc::clone(&background.signals)),
            registry: Registry::new(settings),
            pools: Pools::default(),
            handlers: Handlers::default(),
            counters: Counters::default(),
            backlog: Vec::new(),
            replies: VecDeque::new(),
            deferred: VecDeque::new(),
            tidings: VecDeque::new(),
            mishaps: 0,
            signals: Arc::clone(&background.signals),
            needs_flush: false,
            is_checking: settings.check,
            checks: Checks::default(),
            next_look: None,
            epoch: 0,
            process,
        };
        Self {
            transports,
            protocol,
            background,
            until_poll: 0,
            direct_below,
            plain_below,
            probed: None,
            tallies: BTreeMap::new(),
        }
    }

    /// The transports, for opening, sleeping and closing. Only the engine sends on them.
    #[inline]
    pub(crate) fn transports(&mut self) -> &mut TransportSet {
        &mut self.transports
    }

    pub(crate) fn peers(&mut self) -> &mut Peers {
        &mut self.protocol.peers
    }

    #[inline(always)]
    pub(crate) fn signals(&self) -> &Signals {
        &self.background.signals
    }

    #[inline]
    pub(crate) fn counters(&mut self) -> &mut Counters {
        &mut self.protocol.counters
    }

    /// A number that grows with everything that another thread may be waiting for.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        self.protocol.epoch
    }

    /// Counts something that has happened outside the engine, so that waiting threads look again.
    pub(crate) fn note_change(&mut self) {
        self.protocol.note_change();
    }

    /// Takes in what has arrived and sends what now can be. True if anything moved.
    #[inline(always)]
    pub(crate) fn progress(&mut self) -> bool {
        self.until_poll = POLL_INTERVAL;
        let mut moved = self.probed.is_some_and(|from| self.take_in_probed(from));
        moved |= self.transports.poll_node(&mut self.protocol);
        if self.transports.has_others_to_poll() {
            moved |= self.poll_others();
        }
        if !self.protocol.pulls.is_empty() {
            self.pull();
            moved = true;
        }
        moved | self.flush()
    }

    #[inline(never)]
    fn poll_others(&mut self) -> bool {
        let polled = self.transports.poll_others(&mut self.protocol);
        let moved = polled.unwrap_or_else(|error| self.protocol.excuse(&error));
        self.protocol.needs_flush |= self.protocol.registry.read_news();
        if moved {
            self.protocol.epoch += 1;
            self.tick_if_held_back();
        }
        moved
    }

    #[inline(always)]
    pub(crate) fn is_poll_due(&self) -> bool {
        self.until_poll < 0
    }

    /// Counts a message of `len` bytes that has passed without a poll.
    #[inline(always)]
    fn count_towards_poll(&mut self, len: usize) {
        self.until_poll -= (len + MESSAGE_COST) as isize;
    }

    /// Ends every call that sends, unless it has seen beforehand that no poll is due.
    #[inline(always)]
    pub(crate) fn poll_if_due(&mut self) {
        #[cold]
        fn poll(engine: &mut Engine) {
            engine.progress();
        }
        if self.is_poll_due() {
            poll(self);
        }
    }

    /// Does what the protocol has queued. True if anything moved.
    #[inline(always)]
    pub(crate) fn flush(&mut self) -> bool {
        self.protocol.needs_flush && self.flush_queues()
    }

    #[inline(never)]
    fn flush_queues(&mut self) -> bool {
        let mut moved = !self.protocol.deferred.is_empty();
        while let Some(work) = self.protocol.deferred.pop_front() {
            self.do_deferred(work);
        }
        let mut is_retrying = self.retry_handlers();
        if !self.protocol.device_copies.is_empty() {
            moved |= self.protocol.poll_device_copies();
            is_retrying |= !self.protocol.device_copies.is_empty();
        }
        moved |= self.send_replies();
        let mut index = 0;
        while let Some(&peer) = self.protocol.backlog.get(index) {
            moved |= self.drain_outbox(peer);
            if self.protocol.peers[peer].outbox.is_empty() {
                self.protocol.backlog.swap_remove(index);
            } else {
                index += 1;
            }
        }
        if self.protocol.registry.has_retired() {
            self.protocol.registry.deregister_retired(&mut self.transports);
        }
        // A send that has just completed may have had a callback that replies.
        self.protocol.needs_flush =
            !self.protocol.backlog.is_empty() || !self.protocol.replies.is_empty() || is_retrying;
        self.protocol.epoch += u64::from(moved);
        self.tick_if_held_back();
        moved
    }

    /// Keeps the next sleep short enough for something that becomes possible after a `delay`, with no event.
    pub(crate) fn look_again_within(&mut self, delay: Duration) {
        self.protocol.look_again_within(delay);
    }

    /// How much of a `wanted` sleep may be had.
    pub(crate) fn limit_sleep(&mut self, wanted: Duration) -> Duration {
        self.protocol.next_look.take().map_or(wanted, |delay| delay.min(wanted))
    }

    /// The route to `peer`. The first call connects.
    #[inline]
    fn route(&mut self, peer: Peer) -> Route {
        self.protocol.peers[peer].route.unwrap_or_else(|| self.connect(peer))
    }

    #[cold]
    fn connect(&mut self, peer: Peer) -> Route {
        let process = self.protocol.peers.process(peer);
        let route = self.transports.route_within_node(peer).unwrap_or_else(|| {
            let known: Option<EndpointAddress> = self.protocol.peers.address(peer).cloned();
            let address = known.unwrap_or_else(|| self.protocol.process.address_of(peer));
            self.transports.connect(peer, process, &address).unwrap_or_else(|error| self.protocol.fail(&error))
        });
        self.protocol.peers[peer].route = Some(route);
        tracing::info!(
            target: log::TRANSPORT,
            "{} is reached by {}: short up to {} bytes, eager up to {}, and then by rendezvous",
            self.protocol.describe(peer),
            self.transports.kind(route),
            self.short_limit(route),
            self.transports.capabilities(route).eager_limit,
        );
        route
    }
}

impl Protocol {
    /// See [`Engine::note_change`].
    pub(crate) fn note_change(&mut self) {
        self.epoch += 1;
    }

    /// See [`Engine::look_again_within`]. It holds for one sleep, so each look that is in vain says so again.
    pub(crate) fn look_again_within(&mut self, delay: Duration) {
        self.next_look = Some(self.next_look.map_or(delay, |sooner| sooner.min(delay)));
    }

    /// A peer as messages name it.
    fn describe(&self, peer: Peer) -> String {
        self.process.describe(self.peers.process(peer))
    }

    /// Survives the loss of a peer that was only being tried, or of any if the job does. Something has then happened.
    #[cold]
    fn excuse(&mut self, error: &transports::Error) -> bool {
        match error {
            transports::Error::Lost { peer, why } if self.peers.note_loss(*peer, why) => true,
            transports::Error::Lost { peer, why } if self.process.is_tolerant() => {
                self.suspect(*peer, why);
                true
            }
            _ => self.fail(error),
        }
    }

    /// A transport's failure leaves messages lost, so it ends the job.
    #[cold]
    fn fail(&self, error: &transports::Error) -> ! {
        match error {
            transports::Error::Lost { peer, why } => {
                self.process.fatal(format_args!("cannot reach {}: {why}", self.describe(*peer)))
            }
            _ => self.process.fatal(error),
        }
    }
}
