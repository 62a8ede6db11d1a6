//! Simulated remote memory. An access that a real adapter would refuse panics.

use super::Endpoint;
use super::world::{State, Transfer};
use crate::{Access, Error, Peer, Region, RemoteAddress, RemoteMemory, Result, Sink, Span, Token};

impl Endpoint {
    /// What `region` allows, after checking that `span` is inside it.
    pub(super) fn registered(&self, region: Region, span: Span) -> Access {
        let found = self.world.lock().ranks[self.me].regions.get(&region.0).copied();
        found.filter(|(whole, _)| whole.contains(span)).expect("the memory is inside a live registration").1
    }

    fn start(&self, transfer: Transfer) {
        assert!(!transfer.local.is_empty(), "a transfer is never empty");
        self.world.lock().ranks[self.me].transfers.push(transfer);
    }
}

impl RemoteMemory for Endpoint {
    fn register(&mut self, span: Span, access: Access) -> Result<Region> {
        assert!(!span.is_empty(), "a registration is never empty");
        let mut state = self.world.lock();
        let locked: usize = state.ranks[self.me].regions.values().map(|(span, _)| span.len()).sum();
        if span.len() > self.world.config.lockable - locked {
            let why = format!("cannot register {} more bytes in the simulation", span.len());
            return Err(Error::Unusable { why, remedy: "Raise `lockable`.".into() });
        }
        state.keys += 1;
        let key = state.keys;
        state.ranks[self.me].regions.insert(key, (span, access));
        Ok(Region(key))
    }

    fn deregister(&mut self, region: Region) {
        self.world.lock().ranks[self.me].regions.remove(&region.0).expect("the region is registered");
    }

    /// Addresses are offsets, as with some real providers, which also keeps frames the same from run to run.
    fn expose(&self, region: Region, start: *const u8) -> RemoteAddress {
        let (span, _) = self.world.lock().ranks[self.me].regions[&region.0];
        RemoteAddress { address: (start.addr() - span.start().addr()) as u64, key: region.0 }
    }

    fn get(&mut self, from: Peer, remote: RemoteAddress, local: Span, region: Region, token: Token) {
        assert_ne!(self.registered(region, local), Access::Source, "a get writes its local memory");
        self.start(Transfer { owner: self.rank_of(from), remote, local, is_put: false, token });
    }

    fn put(&mut self, to: Peer, remote: RemoteAddress, local: Span, region: Region, token: Token) {
        self.registered(region, local);
        self.start(Transfer { owner: self.rank_of(to), remote, local, is_put: true, token });
    }
}

/// Carries out some of a rank's transfers, in any order, and reports what is complete. True if anything is.
pub(super) fn complete_some(state: &mut State, me: usize, jitter: bool, sink: &mut impl Sink) -> bool {
    let mut transfers = std::mem::take(&mut state.ranks[me].transfers);
    state.random.shuffle(&mut transfers);
    let put_off = if jitter { state.random.usize(..=transfers.len()) } else { 0 };
    for Transfer { owner, remote, local, is_put, token } in transfers.split_off(put_off) {
        let &(region, access) = state.ranks[owner].regions.get(&remote.key).expect("the remote key is live");
        assert!(access == Access::Full || access == Access::Source && !is_put, "the remote key allows the access");
        let remote = region.part(remote.address as usize, local.len());
        let (from, to) = if is_put { (local, remote) } else { (remote, local) };
        // SAFETY: one side is lent until the token completes, and the other until it is deregistered.
        unsafe { to.start().copy_from(from.start(), local.len()) };
        state.ranks[me].completed.push(token);
    }
    state.ranks[me].transfers = transfers;
    state.ranks[me].completed.drain(..).map(|token| sink.completed(token)).count() > 0
}
