//! A process's open transports, and the choice among them for each peer.

use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};

use crate::shm::Shm;
use crate::{
    Body, Capabilities, EndpointAddress, Error, Kind, Local, Neighbour, Network, Pace, Peer, ProcessId, Region,
    RemoteMemory, Result, Sink, Sleep, Span, Token, Transport,
};

/// Names one transport of a [`TransportSet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route(u8);

impl Route {
    /// Lower numbers are places in the list of networks.
    const SHM: Self = Self(u8::MAX);
    /// The route of a process to itself.
    pub const LOCAL: Self = Self(u8::MAX - 1);

    /// Whether it can reach beyond the node. Only such a transport holds frames back.
    #[inline(always)]
    pub fn is_network(self) -> bool {
        self.0 < Self::LOCAL.0
    }
}

/// Evaluates `$call` with the route's transport as its own type, so that the call inlines.
macro_rules! on_route {
    ($set:expr, $route:expr, $transport:ident => $call:expr) => {
        match ($route, &mut $set.shm) {
            (Route::SHM, Some($transport)) => $call,
            (Route(index), _) => match $set.networks.get_mut(usize::from(index)) {
                Some($transport) => $call,
                None => {
                    let $transport = &mut $set.local;
                    $call
                }
            },
        }
    };
}

/// Evaluates `$call` for each open transport.
macro_rules! for_each {
    ($set:expr, $transport:ident => $call:expr) => {
        let $transport = &mut $set.local;
        $call;
        if let Some($transport) = &mut $set.shm {
            $call;
        }
        for $transport in &mut $set.networks {
            $call;
        }
    };
}

/// The transports of one process. A method that takes a [`Route`] calls its namesake in [`Transport`].
pub struct TransportSet {
    me: Peer,
    local: Local,
    shm: Option<Shm>,
    /// Most preferred first.
    networks: Vec<Network>,
    /// How many of them, from the first, are polled every time. The rest have carried nothing, and are only paced.
    in_use: usize,
    pace: Pace,
}

impl TransportSet {
    /// The set of the process `me`, which reaches only itself so far.
    pub fn new(me: Peer) -> Self {
        Self { me, local: Local::new(me), shm: None, networks: Vec::new(), in_use: 1, pace: Pace::default() }
    }

    /// Adds the transport within the node.
    pub fn add_shm(&mut self, shm: Shm) {
        self.shm = Some(shm);
    }

    /// Adds a network, which is less preferred than those before it.
    pub fn add_network(&mut self, network: Network) {
        self.networks.push(network);
    }

    /// Whether any network is open.
    pub fn has_network(&self) -> bool {
        !self.networks.is_empty()
    }

    /// The routes to other processes, most preferred first.
    pub fn routes(&self) -> impl Iterator<Item = Route> + use<> {
        self.shm.is_some().then_some(Route::SHM).into_iter().chain((0..self.networks.len() as u8).map(Route))
    }

    /// This process's address on all its networks.
    pub fn address(&self) -> EndpointAddress {
        let mut address = EndpointAddress::default();
        self.networks.iter().for_each(|network| address.add(network.kind(), &network.address()));
        address
    }

    /// Its address on the last network alone, which is the one that most processes have, in at most `room` bytes.
    pub fn short_address(&self, room: usize) -> Result<EndpointAddress> {
        let (network, mut address) = (self.networks.last().expect("a network is open"), EndpointAddress::default());
        address.add(network.kind(), &network.short_address(room - EndpointAddress::ENTRY));
        if address.as_bytes().len() > room {
            let why = format!("an address of {} does not fit a port's name", network.kind());
            return Err(Error::Unusable { why, remedy: "Add tcp to FERRULE_TRANSPORTS".into() });
        }
        Ok(address)
    }

    /// The route to a peer that is reached with no address: this process, or one that shares its node's memory.
    pub fn route_within_node(&self, peer: Peer) -> Option<Route> {
        if peer == self.me { Some(Route::LOCAL) } else { self.shm.as_ref()?.reaches(peer).then_some(Route::SHM) }
    }

    /// Connects by the best network that the peer has too. The peer makes the same choice, since the order is the same.
    pub fn connect(&mut self, peer: Peer, process: ProcessId, address: &EndpointAddress) -> Result<Route> {
        for (index, network) in (0..).zip(&mut self.networks) {
            if let Some(address) = address.of(network.kind()) {
                self.in_use = self.in_use.max(usize::from(index) + 1);
                return network.connect(peer, process, address).map(|()| Route(index));
            }
        }
        let ours: Vec<_> = self.networks.iter().map(|network| network.kind().name()).collect();
        let ours = if ours.is_empty() { "none".into() } else { ours.join(", ") };
        let why = format!(
            "it has none of this rank's network transports ({ours}). Allow one that both have in FERRULE_TRANSPORTS, \
             such as tcp; `ferrule info` shows what a machine has"
        );
        Err(Error::Lost { peer, why })
    }

    /// [`Transport::kind`].
    #[inline]
    pub fn kind(&mut self, route: Route) -> Kind {
        on_route!(self, route, transport => transport.kind())
    }

    /// [`Transport::capabilities`].
    #[inline]
    pub fn capabilities(&mut self, route: Route) -> Capabilities {
        on_route!(self, route, transport => transport.capabilities())
    }

    /// [`Transport::remote_memory`].
    #[inline]
    pub fn remote_memory(&mut self, route: Route) -> Option<&mut dyn RemoteMemory> {
        on_route!(self, route, transport => transport.remote_memory())
    }

    /// [`Transport::neighbour`].
    pub fn neighbour(&mut self, route: Route, peer: Peer) -> Option<Neighbour> {
        on_route!(self, route, transport => transport.neighbour(peer))
    }

    /// [`Transport::counters`].
    pub fn counters(&mut self, route: Route) -> Vec<(&'static str, u64)> {
        on_route!(self, route, transport => transport.counters())
    }

    /// [`Transport::send_short`]. Only shared memory is inlined, since a call is nothing beside a network's latency.
    #[inline(always)]
    pub fn send_short(
        &mut self,
        route: Route,
        to: Peer,
        head: usize,
        write_head: impl FnOnce(&mut [u8]),
        body: impl Body,
    ) -> bool {
        match (route, &mut self.shm) {
            (Route::SHM, Some(shm)) => shm.send_short(to, head, write_head, body),
            _ => out_of_line(move || on_route!(self, route, it => it.send_short(to, head, write_head, body))),
        }
    }

    /// [`Transport::send_piece`].
    #[inline]
    pub fn send_piece(
        &mut self,
        route: Route,
        to: Peer,
        head: &[u8],
        body: impl Body,
        part: Range<usize>,
    ) -> Option<usize> {
        on_route!(self, route, transport => transport.send_piece(to, head, body, part))
    }

    /// [`Transport::send_bulk`].
    pub fn send_bulk(
        &mut self,
        route: Route,
        to: Peer,
        head: &[u8],
        body: Span,
        region: Option<Region>,
        token: Token,
    ) -> bool {
        on_route!(self, route, transport => transport.send_bulk(to, head, body, region, token))
    }

    /// [`Transport::receive_from`]. A peer that has been sent nothing has no route, but may still be on this node.
    #[inline(always)]
    pub fn receive_from<R>(
        &mut self,
        route: Option<Route>,
        from: Peer,
        looks: u32,
        take: impl FnOnce(&[u8]) -> Option<R>,
    ) -> Option<R> {
        match route {
            Some(Route(index)) if Route(index).is_network() => {
                self.networks.get_mut(usize::from(index))?.receive_from(from, looks, take)
            }
            _ => self.shm.as_mut()?.receive_from(from, looks, take),
        }
    }

    /// [`Transport::sole_sender`], if only the transport within the node can have frames.
    #[inline(always)]
    pub fn sole_sender(&mut self, looks: u32) -> Option<Peer> {
        if self.has_others_to_poll() { None } else { self.shm.as_mut()?.sole_sender(looks) }
    }

    /// Polls the transport within the node, which cannot fail. True if anything moved.
    #[inline(always)]
    pub fn poll_node(&mut self, sink: &mut impl Sink) -> bool {
        matches!(
            self.shm.as_mut().map(
                #[inline(always)]
                |shm| shm.poll(sink)
            ),
            Some(Ok(true))
        )
    }

    /// Whether [`TransportSet::poll_others`] has anything to poll.
    #[inline(always)]
    pub fn has_others_to_poll(&self) -> bool {
        self.has_network() || self.has_own_frames()
    }

    /// Polls every other transport. True if anything moved.
    #[inline(always)]
    pub fn poll_others(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let mut moved = self.has_own_frames() && self.local.poll(sink)?;
        for (index, network) in self.networks.iter_mut().enumerate() {
            if index == self.in_use && !self.pace.is_due(moved) {
                break;
            }
            if network.poll(sink)? {
                (moved, self.in_use) = (true, self.in_use.max(index + 1));
            }
        }
        Ok(moved)
    }

    /// What a poll that finds nothing costs, as [`Capabilities::poll_cost`] counts.
    pub fn poll_cost(&self) -> u32 {
        self.networks.first().map_or(1, |network| network.capabilities().poll_cost)
    }

    /// Whether this process has sent itself frames that no poll has seen.
    #[inline(always)]
    pub fn has_own_frames(&self) -> bool {
        self.local.holds_back()
    }

    /// Whether a network has frames that will not leave without another poll.
    #[inline]
    pub fn holds_back(&self) -> bool {
        self.networks.iter().take(self.in_use).any(Network::holds_back)
    }

    /// Whether a network has frames that wait for their link.
    pub fn is_delivering(&self) -> bool {
        self.networks.iter().take(self.in_use).any(Network::is_delivering)
    }

    /// Prepares every transport for sleep, and gives the descriptors to sleep on. `None` means "poll first".
    pub fn arm(&mut self, sleep: Sleep) -> Option<Vec<RawFd>> {
        let (mut armed, mut wakeups) = (true, Vec::new());
        self.pace.hasten();
        for_each!(self, transport => {
            armed = armed && transport.arm(sleep);
            wakeups.extend(transport.wakeup().map(|wakeup| wakeup.as_raw_fd()));
        });
        armed.then_some(wakeups)
    }

    /// Ends a sleep, or an attempt at one.
    pub fn disarm(&mut self) {
        for_each!(self, transport => transport.disarm());
        self.pace.hasten();
    }

    /// [`Transport::abandon`] on all transports, since a peer may have sent by one that has sent it nothing.
    pub fn abandon(&mut self, peer: Peer, sink: &mut impl Sink) {
        for_each!(self, transport => transport.abandon(peer, sink));
    }

    /// Takes leave of every peer. The caller polls while the set [holds back](TransportSet::holds_back), and then
    /// [drops the networks](TransportSet::drop_networks).
    pub fn close(&mut self) {
        for_each!(self, transport => transport.close());
    }

    /// Gives the networks' descriptors and adapters back to the system.
    pub fn drop_networks(&mut self) {
        self.networks.clear();
    }
}

#[inline(never)]
fn out_of_line<T>(call: impl FnOnce() -> T) -> T {
    call()
}
