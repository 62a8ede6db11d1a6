//! The transports that reach beyond the node, as one type.

use std::os::fd::BorrowedFd;

use crate::tcp::Tcp;
use crate::{Capabilities, Kind, Peer, ProcessId, Region, RemoteMemory, Result, Sink, Sleep, Span, Token, Transport};

/// A transport that reaches beyond the node. It is an enum, and not a trait object, so that a sink's code inlines into
/// each transport's poll.
#[expect(missing_docs, reason = "each variant is the transport of its name")]
pub enum Network {
    #[cfg(feature = "verbs")]
    Verbs(Box<crate::verbs::Verbs>),
    #[cfg(feature = "libfabric")]
    Libfabric(Box<crate::libfabric::Libfabric>),
    Tcp(Box<Tcp>),
    #[cfg(feature = "sim")]
    Simulated(Box<crate::sim::Endpoint>),
    #[cfg(feature = "sim")]
    Timed(crate::sim::timed::Endpoint),
}

macro_rules! each {
    ($network:expr, $transport:ident => $call:expr) => {
        match $network {
            #[cfg(feature = "verbs")]
            Network::Verbs($transport) => $call,
            #[cfg(feature = "libfabric")]
            Network::Libfabric($transport) => $call,
            Network::Tcp($transport) => $call,
            #[cfg(feature = "sim")]
            Network::Simulated($transport) => $call,
            #[cfg(feature = "sim")]
            Network::Timed($transport) => $call,
        }
    };
}

/// Forwards methods to whichever transport it is.
macro_rules! forward {
    ($(fn $name:ident($self:ident: $receiver:ty $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)+) => {$(
        #[inline]
        fn $name($self: $receiver $(, $argument: $type)*) $(-> $result)? {
            each!($self, transport => transport.$name($($argument),*))
        }
    )+};
}

impl Transport for Network {
    forward! {
        fn kind(self: &Self) -> Kind;
        fn capabilities(self: &Self) -> Capabilities;
        fn address(self: &Self) -> Vec<u8>;
        fn short_address(self: &Self, room: usize) -> Vec<u8>;
        fn connect(self: &mut Self, peer: Peer, process: ProcessId, address: &[u8]) -> Result<()>;
        fn try_send(self: &mut Self, to: Peer, wanted: usize, fill: impl FnOnce(&mut [u8])) -> bool;
        fn send_piece(
            self: &mut Self, to: Peer, head: &[u8], body: impl crate::Body, part: std::ops::Range<usize>
        ) -> Option<usize>;
        fn send_bulk(self: &mut Self, to: Peer, head: &[u8], body: Span, region: Option<Region>, token: Token) -> bool;
        fn holds_back(self: &Self) -> bool;
        fn is_delivering(self: &Self) -> bool;
        fn arm(self: &mut Self, sleep: Sleep) -> bool;
        fn disarm(self: &mut Self);
        fn wakeup(self: &Self) -> Option<BorrowedFd<'_>>;
        fn remote_memory(self: &mut Self) -> Option<&mut dyn RemoteMemory>;
        fn counters(self: &Self) -> Vec<(&'static str, u64)>;
        fn close(self: &mut Self);
    }

    #[inline(always)]
    fn send_short(
        &mut self,
        to: Peer,
        head: usize,
        write_head: impl FnOnce(&mut [u8]),
        body: impl crate::Body,
    ) -> bool {
        each!(self, transport => transport.send_short(to, head, write_head, body))
    }

    #[inline(always)]
    fn receive_from<R>(&mut self, from: Peer, looks: u32, take: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        each!(self, transport => transport.receive_from(from, looks, take))
    }

    fn abandon(&mut self, peer: Peer, sink: &mut impl Sink) {
        each!(self, transport => transport.abandon(peer, sink));
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        each!(self, transport => transport.poll(sink))
    }
}
