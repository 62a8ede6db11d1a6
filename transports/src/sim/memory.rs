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
    fn register(&mut self, span: Span, access: Access, _: Option<Peer>) -> Result<Region> {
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
    fn expose(&mut self, region: Region, part: Span, _: Option<Peer>) -> RemoteAddress {
        let (span, _) = self.world.lock().ranks[self.me].regions[&region.0];
        assert!(span.contains(part), "what is exposed is inside its registration");
        RemoteAddress { address: (part.start().addr() - span.start().addr()) as u64, key: [region.0.into(); 5] }
    }

    fn get(&mut self, from: Peer, &remote: &RemoteAddress, local: Span, region: Option<Region>, token: Token) {
        let may_write = |region| self.registered(region, local).covers(Access::Destination);
        assert!(region.is_none_or(may_write), "a get writes its local memory");
        self.start(Transfer { owner: self.rank_of(from), remote, local, copy: None, is_put: false, token });
    }

    fn put(&mut self, to: Peer, &remote: &RemoteAddress, local: Span, region: Option<Region>, token: Token) {
        let may_read = |region| self.registered(region, local).covers(Access::Source);
        assert!(region.is_none_or(may_read), "a put reads its local memory");
        let is_copied = region.is_none() && local.len() <= self.world.config.capabilities.whole_frame;
        // SAFETY: the memory is lent at least until this call returns.
        let copy = is_copied.then(|| unsafe { std::slice::from_raw_parts(local.start(), local.len()) }.into());
        self.start(Transfer { owner: self.rank_of(to), remote, local, copy, is_put: true, token });
    }
}

/// Carries out some of a rank's transfers, in any order, and reports what is complete. True if anything is.
pub(super) fn complete_some(state: &mut State, me: usize, jitter: bool, sink: &mut impl Sink) -> bool {
    let mut transfers = std::mem::take(&mut state.ranks[me].transfers);
    state.random.shuffle(&mut transfers);
    let put_off = if jitter { state.random.usize(..=transfers.len()) } else { 0 };
    for Transfer { owner, remote, local, mut copy, is_put, token } in transfers.split_off(put_off) {
        if state.ranks[owner].is_dead {
            continue;
        }
        let &(region, access) =
            state.ranks[owner].regions.get(&(remote.key[0] as u32)).expect("the remote key is live");
        assert!(
            access.covers(if is_put { Access::Window } else { Access::Source }),
            "the remote key allows the access"
        );
        let remote = region.part(remote.address as usize, local.len());
        let ours = copy.as_mut().map_or(local.start(), |copy| copy.as_mut_ptr());
        let (from, to) = if is_put { (ours, remote.start()) } else { (remote.start(), ours) };
        // SAFETY: one side is a copy or is lent until the token completes, and the other until it is deregistered.
        unsafe { to.copy_from(from, local.len()) };
        state.ranks[me].completed.push(token);
    }
    state.ranks[me].transfers = transfers;
    state.ranks[me].completed.drain(..).map(|token| sink.completed(token)).count() > 0
}
