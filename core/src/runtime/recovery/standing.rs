//! What has befallen a communicator, and what that means for its messages.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use ferrule_transports::Peer;
use rustc_hash::FxHashSet;

use super::agreement::Agreements;
use super::tree::Members;
use super::{Notice, tell};
use crate::buffer::Buffer;
use crate::engine::{Engine, Fate, Request};
use crate::envelope::{Envelope, Lane, Source, Tag};
use crate::error::Result;
use crate::group::Group;
use crate::runtime::{Participants, Roster};
use crate::{ensure, error};

#[derive(Default)]
pub(in crate::runtime) struct Standing {
    is_revoked: bool,
    /// The members that have been told of that.
    told: FxHashSet<u32>,
    /// Those of them that cannot pass it on.
    absent: FxHashSet<u32>,
    /// The members that have failed, in the order that this process has learnt of it.
    failed: Vec<Peer>,
    /// How many of them, from the first, the program has acknowledged.
    acknowledged: usize,
    pub(super) agreements: Agreements,
}

impl Standing {
    pub(super) fn acknowledged(&self) -> &[Peer] {
        &self.failed[..self.acknowledged]
    }
}

impl Roster {
    /// Notes that a process is gone. True if it is a member.
    pub(super) fn note_loss(&self, peer: Peer, fate: Fate) -> bool {
        let is_member = self.has(peer);
        if is_member {
            self.standing().failed.extend((fate == Fate::Failed).then_some(peer));
            self.disturb();
        }
        is_member
    }

    pub(super) fn note_revocation(&self) {
        self.standing().is_revoked = true;
        self.disturb();
    }

    pub(super) fn note_absence(&self, member: u32) {
        self.standing().absent.insert(member);
    }

    /// Passes a revocation on to whoever is due to hear of it, and advances the agreements.
    pub(super) fn do_duties(&self, engine: &mut Engine) {
        let Standing { is_revoked, told, absent, failed, agreements, .. } = &mut *self.standing();
        if *is_revoked {
            let members = Members::of(self, engine);
            let mut successors = members.tree(engine).without(|member| absent.contains(&member)).successors(members.me);
            successors.retain(|member| !told.contains(member));
            let notice = Notice::Revoke { reply_to: self.context() };
            successors.iter().for_each(|&member| tell(engine, self, members.peer(member), &notice));
            told.extend(successors);
        }
        if agreements.have_begun() {
            agreements.advance(engine, self, failed);
        }
    }

    /// Fails if it is revoked. Only finalize's barrier goes on then.
    pub(crate) fn check_revocation(&self, tag: Tag) -> Result<()> {
        let name = || self.label().unwrap_or_else(|| "the communicator".into());
        ensure!(
            !self.is_disturbed() || tag == Tag::LAST || !self.standing().is_revoked,
            Revoked,
            "{} has been revoked",
            name()
        );
        Ok(())
    }

    /// Fails if it is revoked, or any member has failed.
    pub(crate) fn check_whole(&self, engine: &Engine) -> Result<()> {
        self.check_revocation(Tag(0))?;
        self.standing().failed.first().map_or(Ok(()), |&peer| engine.check_alive(peer))
    }

    /// Fails if no point-to-point message can pass to or from a `peer`, or with `None` any at all.
    #[cold]
    pub(crate) fn check_messages(&self, engine: &Engine, peer: Option<Peer>) -> Result<()> {
        if self.is_private() { self.check_whole(engine) } else { self.check_revocation(Tag(0)) }?;
        peer.map_or(Ok(()), |peer| engine.check_alive(peer))
    }

    /// Fails if a receive from any source could wait for a member whose failure the program has not acknowledged.
    pub(crate) fn check_wildcards(&self, engine: &Engine) -> Result<()> {
        let standing = self.standing();
        let Some(loss) = standing.failed.get(standing.acknowledged).and_then(|&it| engine.check_alive(it).err()) else {
            return Ok(());
        };
        Err(error!(ProcFailed, "{loss}; acknowledge that before waiting for a message from any source"))
    }

    /// Fails if a probe that finds nothing for this `pattern` may never find anything.
    #[cold]
    pub(crate) fn check_probe(&self, engine: &Engine, pattern: Envelope) -> Result<()> {
        self.check_messages(engine, self.source_of(pattern))?;
        if pattern.source() == Source::Any { self.check_wildcards(engine) } else { Ok(()) }
    }

    /// Awaits `steps` that hold no request. Whenever they wait while it is disturbed, a failed `check` ends them.
    #[inline(always)]
    pub(crate) fn guard<T>(
        &self,
        mut steps: Pin<&mut impl Future<Output = T>>,
        check: impl Fn() -> Result<()>,
    ) -> impl Future<Output = Result<T>> {
        poll_fn(move |context| {
            // Whatever a member has done before its death shows in a poll that comes after the news.
            let was_disturbed = self.is_disturbed();
            match steps.as_mut().poll(context) {
                Poll::Pending if was_disturbed => {
                    check().map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending)
                }
                polled => polled.map(Ok),
            }
        })
    }

    /// [`Engine::receive`] on a disturbed communicator. What has come from a member before its death can be received.
    #[cold]
    pub(crate) fn receive_with_care(
        &self,
        engine: &mut Engine,
        request: Request,
        pattern: Envelope,
        into: &Buffer<'static>,
    ) {
        let outcome = self.check_revocation(Tag(0)).and_then(|()| {
            engine.receive(request, pattern, into);
            self.check_messages(engine, self.source_of(pattern))
        });
        outcome.unwrap_or_else(|error| engine.abort(request, error, self.context()));
    }
}

impl Participants {
    /// Makes every member's operations on the communicator fail, now and later, but for agreements.
    pub(crate) fn revoke(&self) -> Result<()> {
        self.side(Lane::PointToPoint)?;
        let mut engine = self.runtime().lock();
        self.note_revocation();
        engine.revisit(self);
        engine.heed_news();
        Ok(())
    }

    /// Looks at the standing, with the latest news in it.
    fn look<T>(&self, look: impl FnOnce(&mut Standing) -> T) -> T {
        self.runtime().progress();
        let _engine = self.runtime().lock();
        look(&mut self.standing())
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.look(|standing| standing.is_revoked)
    }

    /// The members that are known to have failed, or with `only_acknowledged` those that have been acknowledged.
    pub(crate) fn failed(&self, only_acknowledged: bool) -> Group {
        self.look(|it| Group::of(if only_acknowledged { it.acknowledged() } else { &it.failed }.iter().copied(), None))
    }

    /// Acknowledges the first so many failures, and gives how many are acknowledged in all.
    pub(crate) fn acknowledge_failures(&self, count: usize) -> usize {
        self.look(|standing| {
            standing.acknowledged = count.clamp(standing.acknowledged, standing.failed.len());
            standing.acknowledged
        })
    }
}
