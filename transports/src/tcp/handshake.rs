//! Making connections.
//!
//! The caller tries the listener's interfaces one after another, without giving up on the earlier ones, and tries
//! each again for as long as an [outage](super::outage) may last. The listener speaks first, with its banner. On the
//! first connection that shows the right one, the caller says its [`Hello`], and the listener answers with a verdict.
//! When two processes have said hello to each other at once, the call from the one with the lower name is kept.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::time::{Duration, Instant};

use socket2::Socket;

use super::address::Address;
use super::hello::{self, Hello};
use super::outage::Dialling;
use super::{State, Tcp, Watched, socket};
use crate::{Error, Peer, Sink};

/// The head start of each interface over the next.
pub(super) const STAGGER: Duration = Duration::from_millis(50);
/// A visitor that has not said the password by now is sent away. A rank calls again.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// With more visitors than this, or too few descriptors, patience is a tenth as long.
const CROWD: usize = 128;
/// How often a rank calls again.
const REDIALS: u8 = 20;

const WELCOME: u8 = 1;
const USE_MINE: u8 = 2;
/// The listener counts the caller as lost, or as having left.
const GONE: u8 = 3;

/// A connection that is waiting for a message of known length.
pub(super) struct Greeting {
    socket: Socket,
    heard: Vec<u8>,
    since: Instant,
}

impl Greeting {
    fn new(socket: Socket) -> Self {
        Self { socket, heard: Vec::new(), since: Instant::now() }
    }

    /// The message, once it is whole. Nothing past it is read.
    fn hear<const N: usize>(&mut self) -> io::Result<Option<[u8; N]>> {
        match (&self.socket).take((N - self.heard.len()) as u64).read_to_end(&mut self.heard) {
            Ok(_) => std::mem::take(&mut self.heard).try_into().map(Some).map_err(|_| ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A new connection always has room for these few bytes.
    fn say(&self, message: &[u8]) -> io::Result<()> {
        self.socket.send_with_flags(message, libc::MSG_NOSIGNAL).map(drop)
    }
}

/// Our attempt to reach a peer.
#[derive(Default)]
pub(super) struct Call {
    /// The attempts that are still to be made, some of them not yet.
    untried: VecDeque<Dialling>,
    ringing: Vec<(Dialling, Greeting)>,
    /// The password has gone out, on the only connection that is still ringing.
    pub(super) introduced: bool,
    /// It is in the queue for a descriptor.
    is_queued: bool,
    /// The addresses that have been given up, and why.
    failures: Vec<String>,
    redials: u8,
}

impl Call {
    pub(super) fn has_untried(&self) -> bool {
        !self.untried.is_empty()
    }

    /// The place of the first attempt whose time has come.
    fn due(&self) -> Option<usize> {
        let now = Instant::now();
        self.untried.iter().position(|dialling| dialling.start <= now)
    }

    /// The connection on which the password has gone out.
    pub(super) fn introduction(&self) -> Option<&Socket> {
        self.ringing.first().filter(|_| self.introduced).map(|(_, greeting)| &greeting.socket)
    }

    /// Plans another attempt after one that has failed, or gives its address up.
    fn fail(&mut self, dialling: Dialling, error: &io::Error, link_timeout: Duration) {
        match dialling.next(error, Instant::now(), link_timeout) {
            Some(next) => self.untried.push_back(next),
            None => self.failures.push(format!("{}: {error}", dialling.address)),
        }
    }
}

impl Tcp {
    #[cold]
    pub(super) fn call(&mut self, peer: Peer, redials: u8) {
        let address = self.links[peer].address.as_ref().expect("a peer is connected before it is sent to");
        let (candidates, now) = (address.candidates(&self.interfaces, self.proven), Instant::now());
        let untried = candidates.into_iter().map(|it| Dialling::new(it, address.closed_port, now)).collect();
        self.links[peer].state = State::Calling(Box::new(Call { untried, redials, ..Call::default() }));
        if !self.calling.contains(&peer) {
            self.calling.push(peer);
        }
        self.dial_next(peer);
        self.set_timer();
    }

    /// Starts on the next interface, now or when there is a descriptor for it. Gives up if all have failed.
    pub(super) fn dial_next(&mut self, peer: Peer) {
        let State::Calling(call) = &self.links[peer].state else { return };
        let must_queue = call.due().is_some() && self.shortage.exists() || !self.dial_in_turn(peer);
        if let State::Calling(call) = &mut self.links[peer].state
            && must_queue
            && !std::mem::replace(&mut call.is_queued, true)
        {
            self.shortage.calls.push_back(peer);
        }
    }

    /// [`Tcp::dial_next`] for a call whose turn it is. False if there is no descriptor.
    pub(super) fn dial_in_turn(&mut self, peer: Peer) -> bool {
        let (answered, link_timeout) = (self.answered(), self.options.link_timeout);
        let State::Calling(call) = &mut self.links[peer].state else { return true };
        while let Some(place) = call.due() {
            let mut dialling = call.untried[place];
            let dial = || socket::dial(dialling.target(), link_timeout);
            let Some(dialled) = self.budget.dial(answered, dial) else { return false };
            call.untried.remove(place);
            dialling.start = Instant::now();
            let error = match dialled.map(|socket| (self.epoll.watch(&socket, Watched::Link(peer)), socket)) {
                Ok((Ok(()), socket)) => {
                    call.ringing.push((dialling, Greeting::new(socket)));
                    break;
                }
                Ok((Err(error), socket)) => {
                    self.budget.close(socket, &self.epoll);
                    error
                }
                Err(error) => error,
            };
            call.fail(dialling, &error, link_timeout);
        }
        call.is_queued = false;
        if call.ringing.is_empty() && !call.has_untried() && !call.introduced {
            let tried = call.failures.join("; ");
            self.lose(
                peer,
                format!("cannot connect over TCP ({tried}). Check that it runs and that no firewall is between"),
            );
        }
        true
    }

    /// Goes on with a call on which something has happened.
    pub(super) fn continue_call(&mut self, peer: Peer) {
        let link = &mut self.links[peer];
        let (State::Calling(call), Some(Address { banner, password, .. })) = (&mut link.state, &link.address) else {
            return;
        };
        if call.introduced {
            return self.hear_verdict(peer);
        }
        let hello = Hello { process: self.me, connections: link.connections, address: self.address.clone() };
        let mut has_failed = false;
        for (dialling, mut greeting) in std::mem::take(&mut call.ringing) {
            match greeting.hear() {
                _ if call.introduced => self.budget.close(greeting.socket, &self.epoll),
                Ok(None) => call.ringing.push((dialling, greeting)),
                Ok(Some(heard)) if heard == *banner => {
                    // A failure shows as the lack of a verdict.
                    let _ = greeting.say(&hello.encode(password));
                    call.ringing.drain(..).for_each(|(_, other)| self.budget.close(other.socket, &self.epoll));
                    call.ringing.push((dialling, greeting));
                    call.untried.clear();
                    call.introduced = true;
                }
                other => {
                    let stranger = || io::Error::new(ErrorKind::InvalidData, "something else answers");
                    call.fail(dialling, &other.err().unwrap_or_else(stranger), self.options.link_timeout);
                    has_failed = true;
                    self.budget.close(greeting.socket, &self.epoll);
                }
            }
        }
        if has_failed {
            self.dial_next(peer);
            self.set_timer();
        }
    }

    fn hear_verdict(&mut self, peer: Peer) {
        let State::Calling(call) = &mut self.links[peer].state else { return };
        let Some(verdict) = call.ringing.first_mut().and_then(|(_, greeting)| greeting.hear().transpose()) else {
            return;
        };
        let ((Dialling { address, .. }, greeting), redials) = (call.ringing.remove(0), call.redials);
        if let Ok([WELCOME]) = verdict {
            self.proven = Some(address.ip()).filter(|ip| !ip.is_loopback()).or(self.proven);
            return self.establish(peer, greeting.socket, false);
        }
        self.budget.close(greeting.socket, &self.epoll);
        match verdict {
            // The peer's own call is on its way. Should that fail too, it calls again.
            Ok([USE_MINE]) => {}
            Ok([GONE]) => self.lose(peer, "it has given up on its TCP connection to this rank".into()),
            _ if redials < REDIALS => self.call(peer, redials + 1),
            _ => self.lose(peer, format!("it keeps refusing TCP connections at {address}")),
        }
    }

    /// Accepts the connections that wait, as far as there are descriptors. False if there is none for the first.
    pub(super) fn accept(&mut self) -> bool {
        for turn in 0..CROWD {
            let visitor = match self.budget.accept(|| socket::accept(&self.listener)) {
                Some(Ok(socket)) => Greeting::new(socket),
                None if turn == 0 => return false,
                // Nobody is waiting, or has already hung up, or the listener will report them again.
                _ => break,
            };
            self.visits = self.visits.wrapping_add(1);
            let greeted = visitor.say(&self.address.banner);
            match greeted.map(|()| self.epoll.watch(&visitor.socket, Watched::Visitor(self.visits))) {
                Ok(Ok(())) => _ = self.visitors.insert(self.visits, visitor),
                failure => {
                    self.budget.close(visitor.socket, &self.epoll);
                    self.lost.extend(failure.ok().and_then(Result::err).map(Error::system("watch a TCP connection")));
                }
            }
        }
        true
    }

    pub(super) fn dismiss_idle_visitors(&mut self) {
        loop {
            let patience = if self.visitors.len() > CROWD || self.shortage.exists() { PATIENCE / 10 } else { PATIENCE };
            // One that has spoken was only kept waiting by us, and has its turn in this poll or the next.
            let is_idle = |visitor: &Greeting| {
                visitor.since.elapsed() > patience
                    && visitor.socket.peek(&mut [std::mem::MaybeUninit::uninit()]).is_err()
            };
            let Some(oldest) = self.visitors.first_entry().filter(|oldest| is_idle(oldest.get())) else { return };
            let oldest = oldest.remove();
            self.turn_away(oldest);
        }
    }

    fn turn_away(&mut self, visitor: Greeting) {
        self.counts.strays += 1;
        self.budget.close(visitor.socket, &self.epoll);
    }

    pub(super) fn hear_visitor(&mut self, number: u32, sink: &mut impl Sink) {
        let Some(mut visitor) = self.visitors.remove(&number) else { return };
        let hello = match visitor.hear() {
            Ok(None) if hello::is_refused(&visitor.heard, &self.address.password) => None,
            Ok(None) => return drop(self.visitors.insert(number, visitor)),
            Ok(Some(hello)) => Hello::decode(&hello, &self.address.password),
            // Most likely a rank that has been answered on another interface.
            Err(_) if visitor.heard.is_empty() => return self.budget.close(visitor.socket, &self.epoll),
            Err(_) => None,
        };
        let Some(Hello { process, connections, address }) = hello else { return self.turn_away(visitor) };
        let peer = sink.identify(process);
        let link = self.links.entry(peer);
        link.address.get_or_insert(address);
        let verdict = match &link.state {
            State::Closed => GONE,
            _ if connections < link.connections => USE_MINE,
            State::Idle => WELCOME,
            State::Calling(call) if !call.introduced || call.ringing.is_empty() || process < self.me => WELCOME,
            // The peer has closed the parked connection, and its new one has overtaken that news.
            State::Parking(parking) if parking.is_shut && !parking.is_last => WELCOME,
            _ => USE_MINE,
        };
        if visitor.say(&[verdict]).is_ok() && verdict == WELCOME {
            self.establish(peer, visitor.socket, true);
        } else {
            self.budget.close(visitor.socket, &self.epoll);
        }
    }

    fn establish(&mut self, peer: Peer, socket: Socket, is_accepted: bool) {
        self.watch_open();
        self.epoll.rewatch(&socket, peer, false);
        let is_hidden = |address: &Address| address.ips.is_empty();
        let link = &mut self.links[peer];
        link.is_one_way =
            (is_hidden(&self.address) || link.address.as_ref().is_some_and(is_hidden)) && !socket::is_loopback(&socket);
        self.enter(peer, State::Open(socket));
        self.open.push(peer);
        self.counts.connections += 1;
        let link = &mut self.links[peer];
        if link.connections == 0 {
            self.met.push(peer);
        }
        (link.connections, link.is_accepted, link.heard) = (link.connections + 1, is_accepted, self.polls);
        if let Some(since) = &mut self.closing {
            *since = Instant::now();
            self.bid_farewell(peer);
        }
    }

    /// Changes a link's state, and closes the sockets of the old one.
    pub(super) fn enter(&mut self, peer: Peer, state: State) {
        if matches!(state, State::Closed) {
            self.departures.push(peer);
            let link = &mut self.links[peer];
            link.outgoing.discard(&mut self.completed);
            (link.address, link.incoming) = Default::default();
        }
        match std::mem::replace(&mut self.links[peer].state, state) {
            State::Calling(call) => {
                call.ringing.into_iter().for_each(|(_, greeting)| self.budget.close(greeting.socket, &self.epoll));
                self.calling.retain(|&other| other != peer);
                if call.is_queued {
                    self.shortage.calls.retain(|&other| other != peer);
                }
            }
            State::Open(socket) => {
                self.budget.close(socket, &self.epoll);
                self.open.retain(|&other| other != peer);
            }
            State::Parking(parking) => self.end_parking(peer, *parking),
            State::Idle | State::Closed => {}
        }
    }
}
