//! The first steps of the commonest calls, for a caller that has contiguous data and no [`Buffer`](crate::Buffer) yet.
//!
//! Each does the whole of a call when nothing is out of the ordinary, and otherwise does nothing and gives `None`. The
//! caller then makes the general call, which knows every case and names every error. With no buffer to describe and no
//! error to keep, a shortcut stays in registers. That matters beyond its length: a load that cannot be served from an
//! earlier store waits for all stores before it, and a send's last one has to fetch its line from another core.

use ferrule_transports::Span;

use crate::calls;
use crate::comm::Comm;
use crate::engine::{Address, Engine, Request};
use crate::envelope::{Envelope, Lane, Rank, Tag};
use crate::status::Status;

impl Comm {
    #[inline(always)]
    fn accepts(&self, rank: Rank, tag: Tag) -> bool {
        rank.index() < self.participants().open_ranks() && tag <= Tag::MAX
    }

    #[inline(always)]
    fn try_pattern(&self, from: Rank, tag: Tag) -> Option<Envelope> {
        self.accepts(from, tag).then_some(Envelope::of(self.context(), from.0, tag.0))
    }

    /// Sends a short message if `allows` agrees, and gives what `then` makes of it.
    #[inline(always)]
    fn try_send_short<T>(
        &self,
        data: Span,
        to: Rank,
        tag: Tag,
        allows: impl FnOnce(&Engine) -> bool,
        then: impl FnOnce(&mut Engine, Address) -> T,
    ) -> Option<T> {
        self.accepts(to, tag).then_some(())?;
        let to = self.participants().address_if_ready(to, Lane::PointToPoint, tag)?;
        let mut engine = self.runtime().lock_as_owner()?;
        let is_sent = !engine.is_poll_due() && allows(&engine) && engine.send_short(to, data);
        if is_sent { Some(then(&mut engine, to)) } else { None }
    }

    /// The first step of [`Comm::send`] in standard mode.
    #[inline(always)]
    pub fn try_send(&self, data: Span, to: Rank, tag: Tag) -> Option<()> {
        self.try_send_short(data, to, tag, |_| true, |_, _| ())
    }

    /// The first step of [`Comm::send`] in buffered mode.
    #[inline(always)]
    pub fn try_bsend(&self, data: Span, to: Rank, tag: Tag) -> Option<()> {
        let fits = move |engine: &Engine| self.attached_pool().is_some_and(|pool| data.len() <= engine.pool_size(pool));
        self.try_send_short(data, to, tag, fits, |_, _| ())
    }

    /// The first step of [`Comm::isend`] in standard mode.
    #[inline(always)]
    pub fn try_isend(&self, data: Span, to: Rank, tag: Tag) -> Option<Request> {
        self.try_send_short(
            data,
            to,
            tag,
            Engine::has_free_request,
            #[inline(always)]
            |engine, to| engine.record_short_send(to),
        )
    }

    /// The first step of [`Comm::irecv`].
    #[inline(always)]
    pub fn try_irecv(&self, data: Span, from: Rank, tag: Tag) -> Option<Request> {
        // Under the lock, no loss can come between the look at the communicator and the posting.
        let mut engine = self.runtime().lock_as_owner()?;
        engine.receive_into_span(self.try_pattern(from, tag)?, data)
    }

    /// The first step of [`Comm::recv`], for a short message that is there or comes in a moment.
    #[inline(always)]
    pub fn try_recv(&self, data: Span, from: Rank, tag: Tag) -> Option<Status> {
        let pattern = self.try_pattern(from, tag)?;
        self.runtime().receive_directly(self.targets().peer(from), pattern, data)
    }

    /// The same for a `pattern` with wildcards.
    #[inline(always)]
    pub(super) fn try_recv_any(&self, data: Span, pattern: Envelope) -> Option<Status> {
        (!calls::is_on() && !self.participants().is_disturbed()).then_some(())?;
        let looks = self.runtime().direct_looks();
        self.runtime().lock_as_owner()?.receive_any_directly(pattern, data, looks)
    }
}
