//! Reaching the processes of other jobs.

use std::sync::atomic::Ordering::Relaxed;

use ferrule_transports::{Kind, Peer};

use super::{Runtime, startup};
use crate::Result;

impl Runtime {
    /// What a process of another job needs to reach this one. A job on one node opens a network only now.
    pub(crate) fn card_for_strangers(&self) -> Result<Vec<u8>> {
        let mut engine = self.lock();
        if engine.links.networks.is_empty() {
            // Any other job has TCP too, and it spares the loading of a fabric's library.
            let allowed = &self.settings().transports;
            let kinds = if allowed.contains(&Kind::Tcp) { &[Kind::Tcp][..] } else { allowed };
            engine.links.networks = startup::open_networks(self.process(), kinds, true)?;
            engine.protocol.epoch += 1;
            self.0.has_network.store(true, Relaxed);
        }
        Ok(engine.links.card())
    }

    /// Notes the cards of peers, of which those of this job are known already.
    pub(crate) fn meet(&self, cards: impl IntoIterator<Item = (Peer, Vec<u8>)>) {
        let mut engine = self.lock();
        for (peer, card) in cards {
            if let Some(known) = engine.protocol.peers.card(peer) {
                *known = card;
            }
        }
    }
}
