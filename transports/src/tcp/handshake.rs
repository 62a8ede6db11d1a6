//! Making connections.
//!
//! The caller tries the listener's interfaces one after another, without giving up on the earlier ones. The listener
//! speaks first, with its banner. On the first connection that shows the right one, the caller says the password and
//! its own name, and the listener answers with a verdict. When two processes have said that to each other at once, the
//! call from the one with the lower name is kept.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::address::{Address, Secret};
use super::{State, Tcp, Watched, socket};
use crate::{Error, Peer, ProcessId, Result, Sink};

/// The head start of each interface over the next.
pub(super) const STAGGER: Duration = Duration::from_millis(50);
/// A visitor that has not said the password by now is sent away. A rank calls again.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// With more visitors than this, patience is a tenth as long.
const CROWD: usize = 128;
/// How often a rank calls again.
const REDIALS: u8 = 20;

const HELLO: usize = size_of::<Secret>() + 12;
const WELCOME: u8 = 1;
const USE_MINE: u8 = 2;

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
    untried: VecDeque<SocketAddr>,
    ringing: Vec<(SocketAddr, Greeting)>,
    /// The password has gone out, on the only connection that is still ringing.
    introduced: bool,
    failures: Vec<String>,
    redials: u8,
}

impl Call {
    pub(super) fn has_untried(&self) -> bool {
        !self.untried.is_empty()
    }
}

/// The caller's name, if the password is right.
pub(super) fn admit(hello: &[u8; HELLO], password: &Secret) -> Option<ProcessId> {
    let (said, name) = hello.split_first_chunk::<16>()?;
    let (&job, rank) = name.split_first_chunk()?;
    // One comparison of whole numbers, whose time does not tell how much was right.
    let right = u128::from_ne_bytes(*said) == u128::from_ne_bytes(*password);
    right.then_some(ProcessId { job: u64::from_le_bytes(job), rank: u32::from_le_bytes(rank.try_into().ok()?) })
}

impl Tcp {
    #[cold]
    pub(super) fn call(&mut self, peer: Peer, redials: u8) {
        let address = self.links[peer].address.as_ref().expect("a peer is connected before it is sent to");
        let untried = address.candidates(&self.interfaces, self.proven).into();
        self.links[peer].state = State::Calling(Box::new(Call { untried, redials, ..Call::default() }));
        if !self.calling.contains(&peer) {
            self.calling.push(peer);
        }
        self.dial_next(peer);
        self.set_timer();
    }

    /// Starts on the next interface, and gives up if all have failed.
    pub(super) fn dial_next(&mut self, peer: Peer) {
        let State::Calling(call) = &mut self.links[peer].state else { return };
        while let Some(address) = call.untried.pop_front() {
            match socket::dial(address)
                .and_then(|socket| self.epoll.watch(&socket, Watched::Link(peer)).map(|()| socket))
            {
                Ok(socket) => return call.ringing.push((address, Greeting::new(socket))),
                Err(error) => call.failures.push(format!("{address}: {error}")),
            }
        }
        if call.ringing.is_empty() {
            let tried = call.failures.join("; ");
            self.lose(
                peer,
                format!("cannot connect over TCP ({tried}). Check that it runs and that no firewall is between"),
            );
        }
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
        let hello = [&password[..], &self.me.job.to_le_bytes(), &self.me.rank.to_le_bytes()].concat();
        let failed_before = call.failures.len();
        for (address, mut greeting) in std::mem::take(&mut call.ringing) {
            match greeting.hear() {
                _ if call.introduced => self.epoll.forget(greeting.socket),
                Ok(None) => call.ringing.push((address, greeting)),
                Ok(Some(heard)) if heard == *banner => {
                    // A failure shows as the lack of a verdict.
                    let _ = greeting.say(&hello);
                    call.ringing.drain(..).for_each(|(_, other)| self.epoll.forget(other.socket));
                    call.ringing.push((address, greeting));
                    call.untried.clear();
                    call.introduced = true;
                }
                other => {
                    let why = other.map_or_else(|error| error.to_string(), |_| "something else answers".into());
                    call.failures.push(format!("{address}: {why}"));
                    self.epoll.forget(greeting.socket);
                }
            }
        }
        if call.failures.len() > failed_before {
            self.dial_next(peer);
        }
    }

    fn hear_verdict(&mut self, peer: Peer) {
        let State::Calling(call) = &mut self.links[peer].state else { return };
        let Some(verdict) = call.ringing.first_mut().and_then(|(_, greeting)| greeting.hear().transpose()) else {
            return;
        };
        let ((address, greeting), redials) = (call.ringing.remove(0), call.redials);
        if let Ok([WELCOME]) = verdict {
            self.proven = Some(address.ip()).filter(|ip| !ip.is_loopback()).or(self.proven);
            return self.establish(peer, greeting.socket);
        }
        self.epoll.forget(greeting.socket);
        match verdict {
            // The peer's own call is on its way. Should that fail too, it calls again.
            Ok([USE_MINE]) => {}
            _ if redials < REDIALS => self.call(peer, redials + 1),
            _ => self.lose(peer, format!("it keeps refusing TCP connections at {address}")),
        }
    }

    pub(super) fn accept(&mut self) -> Result<()> {
        for _ in 0..CROWD {
            let visitor = match socket::accept(&self.listener) {
                Ok(socket) => Greeting::new(socket),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    let Some((_, oldest)) = self.visitors.pop_first() else {
                        let why = format!("cannot accept a TCP connection: {error}");
                        return Err(Error::Unusable { why, remedy: "Raise the limit with `ulimit -n`.".into() });
                    };
                    self.turn_away(oldest);
                    continue;
                }
                // Nobody is waiting, or has already hung up.
                Err(_) => break,
            };
            self.visits += 1;
            if visitor.say(&self.address.banner).is_ok() {
                let watched = self.epoll.watch(&visitor.socket, Watched::Visitor(self.visits));
                watched.map_err(Error::system("watch a TCP connection"))?;
                self.visitors.insert(self.visits, visitor);
            }
        }
        self.dismiss_idle_visitors();
        self.set_timer();
        Ok(())
    }

    pub(super) fn dismiss_idle_visitors(&mut self) {
        loop {
            let patience = if self.visitors.len() > CROWD { PATIENCE / 10 } else { PATIENCE };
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
        self.epoll.forget(visitor.socket);
    }

    pub(super) fn hear_visitor(&mut self, number: u32, sink: &mut impl Sink) {
        let Some(mut visitor) = self.visitors.remove(&number) else { return };
        let process = match visitor.hear() {
            Ok(None) => return drop(self.visitors.insert(number, visitor)),
            Ok(Some(hello)) => admit(&hello, &self.address.password),
            // Most likely a rank that has been answered on another interface.
            Err(_) if visitor.heard.is_empty() => return self.epoll.forget(visitor.socket),
            Err(_) => None,
        };
        let Some(process) = process else { return self.turn_away(visitor) };
        let peer = sink.identify(process);
        let welcome = match &self.links.entry(peer).state {
            State::Idle => true,
            State::Calling(call) => !call.introduced || call.ringing.is_empty() || process < self.me,
            State::Open(_) | State::Closed => false,
        };
        let said = visitor.say(&[if welcome { WELCOME } else { USE_MINE }]);
        if welcome && said.is_ok() {
            self.establish(peer, visitor.socket);
        } else {
            self.epoll.forget(visitor.socket);
        }
    }

    fn establish(&mut self, peer: Peer, socket: Socket) {
        self.watch_open();
        self.epoll.rewatch(&socket, peer, false);
        self.enter(peer, State::Open(socket));
        self.open.push(peer);
        self.counts.connections += 1;
        if self.closing && self.links[peer].outgoing.is_empty() {
            self.links[peer].outgoing.farewell();
            self.dispatch(peer, true);
        }
    }

    /// Changes a link's state, and closes the sockets of the old one.
    pub(super) fn enter(&mut self, peer: Peer, state: State) {
        if matches!(state, State::Closed) {
            self.departures.push(peer);
        }
        match std::mem::replace(&mut self.links[peer].state, state) {
            State::Calling(call) => {
                call.ringing.into_iter().for_each(|(_, greeting)| self.epoll.forget(greeting.socket));
                self.calling.retain(|&other| other != peer);
            }
            State::Open(socket) => {
                self.epoll.forget(socket);
                self.open.retain(|&other| other != peer);
            }
            State::Idle | State::Closed => {}
        }
    }
}
