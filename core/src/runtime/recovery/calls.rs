//! Collective calls that are under way when their communicator loses a member.
//!
//! The member may have died just after its last step, and the others can then still end the call. So a call fails only
//! where it waits for a process that will do no more in it. That is the dead one, or one that has failed the call itself
//! or will refuse to begin it. A rank finds out by asking each process that it waits for, which answers once it has no
//! part in the call any more.

use std::sync::Arc;

use ferrule_transports::Peer;
use rustc_hash::{FxHashMap, FxHashSet};

use super::notice::Notice;
use crate::engine::Fate;
use crate::envelope::{Context, Tag};
use crate::error::Result;
use crate::group::Group;
use crate::runtime::{Locked, Participants, Roster, Runtime};

struct Call {
    roster: Arc<Roster>,
    /// Those that take part, unless all members do.
    among: Option<Group>,
    /// One of them that has failed.
    lost: Option<Peer>,
    asked: FxHashSet<Peer>,
    /// Those that have answered.
    ended: FxHashSet<Peer>,
    /// Those that wait for an answer, with their contexts.
    askers: Vec<(Peer, Context)>,
}

impl Call {
    /// A process of another job may do its part and finalize before this one begins, so that dooms no call.
    fn note_loss(&mut self, peer: Peer, fate: Fate) {
        if self.among.as_ref().map_or_else(|| self.roster.has(peer), |group| group.rank_of(peer).is_some()) {
            self.lost = self.lost.or((fate == Fate::Failed).then_some(peer));
            self.roster.disturb();
        }
    }
}

/// The calls under way, by context and tag. Only a job that outlives its ranks keeps them.
#[derive(Default)]
pub(super) struct Calls(FxHashMap<(Context, Tag), Call>);

impl Calls {
    pub(super) fn note_loss(&mut self, peer: Peer, fate: Fate) {
        self.0.values_mut().for_each(|call| call.note_loss(peer, fate));
    }

    pub(super) fn roster(&self, context: Context, tag: Tag) -> Option<Arc<Roster>> {
        self.0.get(&(context, tag)).map(|call| Arc::clone(&call.roster))
    }
}

/// Has a call count as under way, until it is dropped.
pub(crate) struct Enrolment<'a> {
    runtime: &'a Runtime,
    key: (Context, Tag),
}

impl Participants {
    /// Begins the call with this `tag`, unless the communicator is revoked or one of those that it is `among` has failed.
    #[inline]
    pub(crate) fn enrol(&self, tag: Tag, among: Option<&Group>) -> Result<Option<Enrolment<'_>>> {
        if self.runtime().process().is_tolerant() || self.is_disturbed() {
            self.enrol_with_care(tag, among)
        } else {
            Ok(None)
        }
    }

    #[inline(never)]
    fn enrol_with_care(&self, tag: Tag, among: Option<&Group>) -> Result<Option<Enrolment<'_>>> {
        let (mut engine, key) = (self.runtime().lock(), (self.context(), tag));
        engine.heed_news();
        self.check_revocation(tag)?;
        let (asked, ended, askers) = Default::default();
        let mut call = Call { roster: Arc::clone(self), among: among.cloned(), lost: None, asked, ended, askers };
        if self.is_disturbed() || self.context() == Context::RESERVED {
            engine.recovery.gone.iter().for_each(|&peer| call.note_loss(peer, engine.fate(peer)));
            call.lost.map_or(Ok(()), |lost| engine.check_alive(lost))?;
        }
        engine.recovery.calls.0.insert(key, call);
        Ok(Some(Enrolment { runtime: self.runtime(), key }))
    }
}

impl Drop for Enrolment<'_> {
    fn drop(&mut self) {
        let mut engine = self.runtime.lock();
        for (asker, context) in engine.recovery.calls.0.remove(&self.key).into_iter().flat_map(|call| call.askers) {
            engine.send_notice(asker, &Notice::Ended { tag: self.key.1 }.encode(context));
        }
    }
}

impl Locked {
    /// Fails if a `peer` will do no more in the call with this `tag`. If the call has lost another, this asks it.
    pub(crate) fn check_partner(&mut self, roster: &Roster, tag: Tag, peer: Peer) -> Result<()> {
        roster.check_revocation(tag)?;
        self.check_alive(peer)?;
        let Some(call) = self.recovery.calls.0.get_mut(&(roster.context(), tag)) else { return Ok(()) };
        let Some(lost) = call.lost else { return Ok(()) };
        if call.ended.contains(&peer) {
            return self.check_alive(lost);
        }
        if call.asked.insert(peer) {
            let ask = Notice::Ask { tag, lost: self.peers().process(lost), reply_to: roster.context() };
            super::tell(self, roster, peer, &ask);
        }
        Ok(())
    }

    pub(super) fn hear_ask(&mut self, key: (Context, Tag), asker: Peer, reply_to: Context) {
        match self.recovery.calls.0.get_mut(&key) {
            Some(call) => call.askers.push((asker, reply_to)),
            None => self.send_notice(asker, &Notice::Ended { tag: key.1 }.encode(reply_to)),
        }
    }

    pub(super) fn hear_ended(&mut self, key: (Context, Tag), from: Peer) {
        self.recovery.calls.0.entry(key).and_modify(|call| _ = call.ended.insert(from));
    }
}
