//! TCP, over IPv4 or IPv6.
//!
//! A pair that talks has one connection, made at the first send. A lone small message costs one system call on each
//! side; a burst of them shares a few. Bulk data goes between the caller's memory and the kernel with no other copy.
//!
//! When file descriptors are short, the least recently used connections are parked, and dialled again at the next send.

mod address;
mod budget;
mod choice;
mod farewell;
#[cfg(fuzzing)]
pub mod fuzz;
mod handshake;
mod hello;
mod outage;
mod parking;
mod readiness;
mod shortage;
mod socket;
mod stream;
mod timer;
mod traffic;
mod watch;

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::timerfd::{ClockId, TimerFd, TimerFlags};
use socket2::Socket;

pub use self::address::own_addresses;
#[cfg(feature = "libfabric")]
pub(crate) use self::address::routable_ip;
use self::address::{Address, Interface};
use self::budget::{Budget, with_descriptor};
pub use self::choice::{Interfaces, Ports};
use self::handshake::{Call, Greeting};
use self::outage::Silence;
use self::parking::Parking;
use self::readiness::Watching;
use self::shortage::Shortage;
use self::stream::{Incoming, MAX_FRAME, Outgoing};
use self::watch::{Watched, Watchlist};
use crate::table::Table;
use crate::{Bulk, Capabilities, Error, Kind, Peer, ProcessId, Region, Result, Sink, Sleep, Span, Token, Transport};

/// The thresholds of the TCP transport, and where it listens.
#[derive(Clone, Debug)]
pub struct Options {
    /// See [`Capabilities::eager_limit`].
    pub eager_limit: usize,
    /// The shortest body that the kernel is given straight from the caller's memory.
    pub zero_copy_from: usize,
    /// A send this soon after a write to the same peer, with no poll between, is part of a burst.
    pub burst: Duration,
    /// The longest outage of a link that connections outlast.
    pub link_timeout: Duration,
    /// The addresses that it offers to other hosts.
    pub interfaces: Interfaces,
    /// The ports that it may take.
    pub ports: Ports,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            eager_limit: 512 << 10,
            zero_copy_from: 16 << 10,
            burst: Duration::from_micros(50),
            link_timeout: Duration::from_secs(30),
            interfaces: Interfaces::default(),
            ports: Ports::default(),
        }
    }
}

/// This many connections are cheaper to read outright than to ask about first.
const FEW: usize = 2;
/// While they are read outright, the time between looks for new connections.
const LOOK_AROUND: Duration = Duration::from_micros(200);

/// Who can connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Processes on this host.
    Loopback,
    /// Processes anywhere.
    Hosts,
}

#[derive(Default)]
enum State {
    /// There is no connection yet, or the last one was parked.
    #[default]
    Idle,
    Calling(Box<Call>),
    Open(Socket),
    Parking(Box<Parking>),
    /// The peer has left or is lost. Whatever is sent to it is dropped.
    Closed,
}

#[derive(Default)]
struct Link {
    address: Option<Address>,
    state: State,
    outgoing: Outgoing,
    incoming: Incoming,
    /// The kernel took less than it was offered, and will say when it has room.
    blocked: bool,
    /// It is on the list of links with something to write.
    listed: bool,
    /// The number of the last poll before the last write, and the time of that write.
    written: Option<(u64, Instant)>,
    /// The place of the last send in its burst.
    burst: u32,
    /// The last burst of several sends was long enough to be held back.
    has_long_bursts: bool,
    /// The number of the last poll that read from it.
    heard: u64,
    /// How many connections the pair has had.
    connections: u64,
    /// The peer dialled the last of them.
    is_accepted: bool,
    /// One end listens on the loopback interface of another host, so the connection must never be parked.
    is_one_way: bool,
    /// Our farewell is queued or written.
    has_farewell: bool,
    silence: Silence,
}

#[derive(Default)]
struct Counts {
    connections: u64,
    parked: u64,
    strays: u64,
    writes: u64,
    reads: u64,
}

/// The TCP transport.
pub struct Tcp {
    me: ProcessId,
    scope: Scope,
    address: Address,
    interfaces: Vec<Interface>,
    /// Where a call was last answered.
    proven: Option<IpAddr>,
    listener: Socket,
    /// Holds the closed port. On the loopback interface no link can be out, so none is needed.
    _closed: Option<Socket>,
    options: Options,
    epoll: Watchlist,
    watching: Watching,
    timer: TimerFd,
    period: Option<Duration>,
    silence_checked: Instant,
    budget: Budget,
    shortage: Shortage,
    visitors: BTreeMap<u32, Greeting>,
    visits: u32,
    links: Table<Link>,
    calling: Vec<Peer>,
    /// The one heard from last comes first.
    open: Vec<Peer>,
    parking: Vec<Peer>,
    /// The peers that have ever had a connection.
    met: Vec<Peer>,
    unwritten: Vec<Peer>,
    completed: Vec<Token>,
    lost: VecDeque<Error>,
    /// The peers that have left or been lost.
    departures: Vec<Peer>,
    polls: u64,
    /// When the watch list was last asked, unless there has been a sleep since.
    looked: Option<Instant>,
    /// Once it is closing, when that began or a connection was last made.
    closing: Option<Instant>,
    counts: Counts,
}

impl Tcp {
    /// Listens for the process `me`. No name is ever resolved.
    pub fn open(me: ProcessId, scope: Scope) -> Result<Self> {
        Self::with_options(me, scope, Options::default())
    }

    /// [`Tcp::open`] with other options.
    pub fn with_options(me: ProcessId, scope: Scope, options: Options) -> Result<Self> {
        let closed = (scope == Scope::Hosts).then(|| with_descriptor(|| socket::hold_closed(options.ports)));
        let closed = closed.transpose().map_err(Error::system("take a TCP port"))?;
        let listener = with_descriptor(|| socket::listen(scope, options.ports, options.link_timeout));
        let listener = listener.map_err(Error::system("listen on a TCP port"))?;
        let port = socket::port(&listener).map_err(Error::system("read the TCP port"))?;
        let closed_port = closed.as_ref().map_or(Ok(0), socket::port).map_err(Error::system("read the TCP port"))?;
        let interfaces = match scope {
            Scope::Loopback => Vec::new(),
            Scope::Hosts => Interface::all(&options.interfaces)?,
        };
        let mut secrets = [[0; 16]; 2];
        getrandom::fill(secrets.as_flattened_mut()).map_err(Error::system("draw a secret"))?;
        let ips = interfaces.iter().map(|interface| interface.ip).collect();
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK);
        let timer = timer.map_err(Error::system("create a timer"))?;
        let epoll = Watchlist::new().map_err(Error::system("create an epoll set"))?;
        let watched = epoll.watch(&listener, Watched::Listener).and(epoll.watch(&timer, Watched::Timer));
        watched.map_err(Error::system("watch the TCP port"))?;
        let budget = Budget::new(epoll.as_fd());
        Ok(Self {
            me,
            scope,
            address: Address { banner: secrets[0], password: secrets[1], port, closed_port, ips },
            interfaces,
            proven: None,
            listener,
            _closed: closed,
            options,
            epoll,
            watching: Watching::Awake(0),
            timer,
            period: None,
            silence_checked: Instant::now(),
            budget,
            shortage: Shortage::default(),
            visitors: BTreeMap::new(),
            visits: 0,
            links: Table::default(),
            calling: Vec::new(),
            open: Vec::new(),
            parking: Vec::new(),
            met: Vec::new(),
            unwritten: Vec::new(),
            completed: Vec::new(),
            lost: VecDeque::new(),
            departures: Vec::new(),
            polls: 0,
            looked: None,
            closing: None,
            counts: Counts::default(),
        })
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.address.port
    }

    #[cold]
    fn lose(&mut self, peer: Peer, why: String) {
        self.enter(peer, State::Closed);
        if self.closing.is_none() {
            self.lost.push_back(Error::Lost { peer, why });
        }
    }

    fn sockets(&self) -> impl Iterator<Item = (Peer, &Socket)> {
        self.open.iter().filter_map(|&peer| match &self.links[peer].state {
            State::Open(socket) => Some((peer, socket)),
            _ => None,
        })
    }

    /// The sockets of the open connections, and of those that are being parked.
    fn all_sockets(&self) -> impl Iterator<Item = (Peer, &Socket)> {
        self.sockets().chain(self.parkings().map(|(peer, parking)| (peer, &parking.socket)))
    }
}

/// For a transport that uses this one as its side channel.
#[cfg(any(feature = "verbs", feature = "libfabric"))]
impl Tcp {
    /// A poll that misses nothing that has already arrived.
    pub(crate) fn poll_all(&mut self, sink: &mut impl Sink) -> Result<bool> {
        self.looked = None;
        self.poll(sink)
    }

    pub(crate) fn take_departures(&mut self) -> Vec<Peer> {
        std::mem::take(&mut self.departures)
    }
}

impl Transport for Tcp {
    fn kind(&self) -> Kind {
        Kind::Tcp
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            eager_limit: self.options.eager_limit,
            bulk: Bulk::From(self.options.zero_copy_from),
            whole_frame: crate::MIN_SLOT,
            short_frame: crate::MIN_SLOT,
            poll_cost: Capabilities::SYSTEM_CALL,
            needs_polling: false,
        }
    }

    fn address(&self) -> Vec<u8> {
        self.address.encode()
    }

    fn short_address(&self, room: usize) -> Vec<u8> {
        address::shorten(&self.address(), room).into()
    }

    fn connect(&mut self, peer: Peer, _: ProcessId, address: &[u8]) -> Result<()> {
        let malformed = || Error::Lost { peer, why: "its TCP address is malformed".into() };
        self.links.entry(peer).address = Some(Address::decode(address).ok_or_else(malformed)?);
        Ok(())
    }

    #[inline]
    fn try_send(&mut self, to: Peer, wanted: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        if !self.has_room(to) {
            return false;
        }
        fill(self.links[to].outgoing.frame(wanted.min(MAX_FRAME)));
        self.dispatch(to, false);
        true
    }

    fn send_bulk(&mut self, to: Peer, head: &[u8], body: Span, _: Option<Region>, token: Token) -> bool {
        if !self.has_room(to) {
            return false;
        }
        let outgoing = &mut self.links[to].outgoing;
        if !head.is_empty() {
            outgoing.frame(head.len()).copy_from_slice(head);
        }
        outgoing.body(body, token);
        self.dispatch(to, true);
        true
    }

    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let mut moved = !self.unwritten.is_empty() && self.write_all();
        self.polls += 1;
        let few = self.open.len() <= FEW;
        let mut heard = false;
        for place in (0..if few { self.open.len() } else { 1 }).rev() {
            heard |= self.open.get(place).copied().is_some_and(|peer| self.read(peer, sink));
        }
        if few && heard {
            self.count_heard();
        }
        let expects_more =
            !self.unwritten.is_empty() || !self.visitors.is_empty() || !self.parking.is_empty() || !few && !heard;
        if expects_more || self.looked.is_none_or(|looked| looked.elapsed() > LOOK_AROUND) {
            moved |= self.look_around(sink);
            moved |= self.write_all();
        }
        for token in self.completed.drain(..) {
            sink.completed(token);
            moved = true;
        }
        self.lost.pop_front().map_or(Ok(moved || heard), Err)
    }

    fn holds_back(&self) -> bool {
        self.closing.map_or(!self.unwritten.is_empty(), |since| self.is_taking_leave(since))
            || self.parkings().any(|(_, parking)| !parking.rest.is_empty())
    }

    fn is_delivering(&self) -> bool {
        self.holds_back() || self.all_sockets().any(|(_, socket)| socket::is_unconfirmed(socket))
    }

    fn arm(&mut self, _: Sleep) -> bool {
        if self.shortage.exists() {
            self.share_descriptors();
        }
        self.watch_open();
        (self.watching, self.looked) = (Watching::Armed, None);
        let waits = |link: &Link| {
            matches!(link.state, State::Calling(_) | State::Parking(_))
                || link.blocked && matches!(link.state, State::Open(_))
        };
        // A confirmation wakes nobody.
        self.closing.is_none()
            && self.completed.is_empty()
            && self.lost.is_empty()
            && self.unwritten.iter().all(|&peer| waits(&self.links[peer]))
    }

    fn disarm(&mut self) {
        if self.watching == Watching::Armed {
            self.watching = Watching::Awake(0);
        }
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let Counts { connections, parked, strays, writes, reads } = self.counts;
        vec![
            ("connections", connections),
            ("writes", writes),
            ("reads", reads),
            ("strays dropped", strays),
            ("connections parked", parked),
        ]
    }

    fn abandon(&mut self, peer: Peer, sink: &mut impl Sink) {
        self.links.entry(peer);
        while self.read(peer, sink) {}
        self.continue_parking(peer, sink);
        self.enter(peer, State::Closed);
        self.completed.drain(..).for_each(|token| sink.completed(token));
    }

    fn close(&mut self) {
        self.take_leave();
    }
}
