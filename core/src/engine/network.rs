//! The transports that reach beyond the node, as one type.

use std::os::fd::BorrowedFd;

use ferrule_transports::{
    Kind, Peer, ProcessId, Profile, Region, RemoteMemory, Result, Sink, Sleep, Span, Token, Transport,
};

pub(crate) enum Network {
    Tcp(Box<ferrule_transports::tcp::Tcp>),
    #[cfg(feature = "sim")]
    Simulated(Box<ferrule_transports::sim::Endpoint>),
}

macro_rules! each {
    ($network:expr, $transport:ident => $call:expr) => {
        match $network {
            Network::Tcp($transport) => $call,
            #[cfg(feature = "sim")]
            Network::Simulated($transport) => $call,
        }
    };
}

/// Forwards methods to whichever transport it is.
macro_rules! forward {
    ($(fn $name:ident($self:ident: $receiver:ty $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)+) => {$(
        fn $name($self: $receiver $(, $argument: $type)*) $(-> $result)? {
            each!($self, transport => transport.$name($($argument),*))
        }
    )+};
}

impl Transport for Network {
    forward! {
        fn kind(self: &Self) -> Kind;
        fn profile(self: &Self) -> Profile;
        fn address(self: &Self) -> Vec<u8>;
        fn connect(self: &mut Self, peer: Peer, process: ProcessId, address: &[u8]) -> Result<()>;
        fn try_send(self: &mut Self, to: Peer, wanted: usize, fill: impl FnOnce(&mut [u8])) -> bool;
        fn send_bulk(self: &mut Self, to: Peer, head: &[u8], body: Span, region: Option<Region>, token: Token) -> bool;
        fn poll(self: &mut Self, sink: &mut impl Sink) -> Result<bool>;
        fn holds_back(self: &Self) -> bool;
        fn arm(self: &mut Self, sleep: Sleep) -> bool;
        fn disarm(self: &mut Self);
        fn wakeup(self: &Self) -> Option<BorrowedFd<'_>>;
        fn remote_memory(self: &mut Self) -> Option<&mut dyn RemoteMemory>;
        fn counters(self: &Self) -> Vec<(&'static str, u64)>;
        fn close(self: &mut Self);
    }
}

impl Network {
    /// The kinds that reach other nodes, most preferred first.
    pub(crate) const KINDS: [Kind; 1] = [Kind::Tcp];

    /// Opens one of [`Network::KINDS`]. A job that does not `span_nodes` stays on the loopback interface.
    pub(crate) fn open(kind: Kind, me: ProcessId, spans_nodes: bool) -> Result<Self> {
        use ferrule_transports::tcp::{Scope, Tcp};
        match kind {
            Kind::Tcp => {
                Ok(Self::Tcp(Box::new(Tcp::open(me, if spans_nodes { Scope::Hosts } else { Scope::Loopback })?)))
            }
            _ => unreachable!("{kind} is not a network"),
        }
    }
}
