//! The processes that an algorithm runs among, and its messages to them.
//!
//! All of a call's messages have one tag. Both ends of each pair send and receive in the same order, so that is enough,
//! also when one algorithm follows another or runs on a subset.
//!
//! In a reduction every message must have just the length expected. A rank that sees one that has not *gives up*: it
//! goes on through its algorithm, but sends only [`poison`], from which the ranks that depend on it learn the same. It
//! no longer waits to receive, since a rank with another count may have chosen another algorithm.
//!
//! A call that loses a rank that it needs, or whose communicator is revoked, *breaks*. It then goes through the rest of
//! its algorithm with no messages and no arithmetic, so it ends at once, and its buffers hold nothing of use.

use std::marker::PhantomData;
use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferrule_bootstrap::NodeMap;
use ferrule_transports::Peer;

use super::hierarchy::Hierarchy;
use super::segment::Segment;
use super::select::{Operation, Shape, log_choice, select};
use super::{Blocks, Reduction};
use crate::boxed::boxed;
use crate::buffer::{Buffer, Scratch};
use crate::datatype::Datatype;
use crate::engine::{Address, Request, SendMode};
use crate::envelope::{Envelope, Lane, Rank, Tag};
use crate::error;
use crate::error::{Class, Error, Result};
use crate::group::Group;
use crate::runtime::{ContextTable, Enrolment, Locked, Participants, Roster, Runtime};
use crate::settings::Algorithm;
use crate::status::Completion;

/// A message of a length that a reduction is most unlikely to expect. An empty one would pass for an empty piece.
#[cold]
pub(super) fn poison() -> Buffer<'static> {
    // SAFETY: it is only ever sent (rule 2 of buffers).
    unsafe { Buffer::read_only(&[0; 31]) }
}

/// A group, and the lane and contexts that reach it.
#[derive(Clone, Copy)]
struct Side<'a> {
    group: &'a Group,
    contexts: &'a ContextTable,
    lane: Lane,
}

/// One rank's part in one collective call.
pub(crate) struct Call<'a> {
    runtime: &'a Runtime,
    roster: &'a Roster,
    local: Side<'a>,
    targets: Side<'a>,
    tag: Tag,
    /// Where the ranks of the local group are, if they all take part.
    hierarchy: Option<&'a Hierarchy>,
    /// The caller waits for the call to end, so a receive may wait on the spot.
    is_blocking: bool,
    /// It is a reduction.
    is_exact: bool,
    /// `--profile` is on, and is not to show its messages.
    is_left_out_of_profile: bool,
    is_broken: AtomicBool,
    /// An algorithm goes on after an error, since the other ranks depend on it and its buffers are in use.
    error: OnceLock<Error>,
    _enrolment: Option<Enrolment<'a>>,
}

impl<'a> Call<'a> {
    /// A call of all ranks. It is broken from the start if one of them has failed.
    #[inline(always)]
    pub(super) fn new(comm: &'a Participants, hierarchy: &'a Hierarchy, tag: Tag) -> Result<Self> {
        let local = if comm.is_inter() { Lane::Local } else { Lane::Collective };
        Ok(Self { hierarchy: Some(hierarchy), ..Self::on_lanes(comm, [local, Lane::Collective], tag, None)? })
    }

    /// A call among a `group` of an intracommunicator's ranks, which this process is in.
    pub(crate) fn among(comm: &'a Participants, group: &Group, tag: Tag) -> Result<Self> {
        Self::on_lanes(comm, [Lane::Local; 2], tag, Some(group))
    }

    #[inline(always)]
    fn on_lanes(comm: &'a Participants, [local, targets]: [Lane; 2], tag: Tag, among: Option<&Group>) -> Result<Self> {
        let side = |lane| comm.side(lane).map(|(group, contexts)| Side { group, contexts, lane });
        let sides = [side(local)?, side(targets)?];
        let (_enrolment, error) = match comm.enrol(tag, among) {
            Ok(enrolment) => (enrolment, OnceLock::new()),
            Err(error) => (None, error.into()),
        };
        let is_broken = error.get().is_some().into();
        Ok(Self { _enrolment, is_broken, error, ..Self::of(comm.runtime(), comm, sides, tag) })
    }

    #[inline(always)]
    fn of(runtime: &'a Runtime, roster: &'a Roster, [local, targets]: [Side<'a>; 2], tag: Tag) -> Self {
        Self {
            runtime,
            roster,
            local,
            targets,
            tag,
            hierarchy: None,
            is_blocking: false,
            is_exact: false,
            is_left_out_of_profile: false,
            is_broken: false.into(),
            error: OnceLock::new(),
            _enrolment: None,
        }
    }

    /// Notes that the caller waits for the call's end. A call is too large to be moved for that.
    pub(super) fn set_blocking(&mut self) {
        self.is_blocking = true;
    }

    /// A call for setting up what this one needs, in an intracommunicator. Its messages have their own lane, so that a
    /// rank which has made another call by mistake cannot take them for data.
    pub(super) fn for_setting_up(&self) -> Self {
        let call = Self::of(self.runtime, self.roster, [Side { lane: Lane::Local, ..self.local }; 2], self.tag);
        Self { is_blocking: self.is_blocking, is_left_out_of_profile: self.runtime.settings().profile, ..call }
    }

    pub(super) fn set_exact(&mut self, is_exact: bool) {
        self.is_exact = is_exact;
    }

    fn team<'b>(&'b self, side: &'b Side<'a>) -> Team<'b> {
        Team {
            call: self,
            side,
            members: Members::All,
            rank: self.roster.rank().index(),
            size: side.group.size(),
            hierarchy: None,
            node_segment: None,
        }
    }

    /// The caller's own group.
    pub(crate) fn local(&self) -> Team<'_> {
        Team { hierarchy: self.hierarchy, ..self.team(&self.local) }
    }

    /// The group that ranks refer to. In an intercommunicator the caller is not in it, and can only send and receive.
    pub(super) fn targets(&self) -> Team<'_> {
        self.team(&self.targets)
    }

    pub(super) fn fail(&self, error: Error) {
        self.error.get_or_init(|| error);
    }

    #[cold]
    pub(crate) fn break_off(&self, error: Error) {
        self.is_broken.store(true, Relaxed);
        self.fail(error);
    }

    #[inline(always)]
    pub(super) fn is_broken(&self) -> bool {
        self.is_broken.load(Relaxed)
    }

    /// On a disturbed communicator, has a transfer that has just started fail if it can never end.
    #[inline(always)]
    fn review(&self, engine: &mut Locked, request: Request) {
        if self.roster.is_disturbed() {
            engine.review(self.roster, request);
        }
    }

    #[inline(always)]
    pub(super) fn has_given_up(&self) -> bool {
        self.is_exact && self.error.get().is_some()
    }

    /// Whether some operand may not have come, so that rooms and partial results may hold anything.
    #[inline(always)]
    pub(super) fn lacks_operands(&self) -> bool {
        self.is_broken() || self.has_given_up()
    }

    /// Room for an operand that is to be received, or for a partial result. A reduction combines nothing once a message
    /// has turned out short, so it need not spend time on zeroes.
    pub(super) fn room_for_operand(&self, count: usize, datatype: &Datatype) -> Result<Scratch> {
        if self.is_exact { Scratch::uninitialised(count, datatype) } else { Scratch::new(count, datatype) }
    }

    /// Gives the length that was `received`, after comparing it with the one `expected`.
    #[inline(always)]
    fn measure(&self, received: usize, expected: usize) -> usize {
        if self.is_exact && received != expected {
            self.disagree(Class::Truncate, "a message was too short");
        }
        received
    }

    #[cold]
    pub(super) fn disagree(&self, class: Class, how: &str) {
        self.fail(Error::new(class, format_args!("the ranks disagree on how much data there is: {how}")));
    }

    /// The first error so far.
    pub(crate) fn outcome(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }
}

/// Which ranks of a group a team has.
#[derive(Clone, Copy)]
pub(super) enum Members<'a> {
    All,
    Listed(&'a [Rank]),
    /// Those of the caller's node.
    Node(&'a Hierarchy),
    /// The leader of one share on each node.
    Leaders {
        hierarchy: &'a Hierarchy,
        share: u16,
        shares: u16,
    },
    /// All, node by node.
    InNodeOrder(&'a NodeMap),
}

/// Ranks `0..size`, of which the caller is `rank`.
#[derive(Clone, Copy)]
pub(crate) struct Team<'a> {
    pub(super) call: &'a Call<'a>,
    side: &'a Side<'a>,
    members: Members<'a>,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// Where they are, if they are a communicator's whole local group.
    pub(super) hierarchy: Option<&'a Hierarchy>,
    /// The segment of those on this node, if the call has one.
    pub(super) node_segment: Option<&'a Segment>,
}

/// A message under way, which borrows its buffer. Whoever starts one [finishes](Team::finish) it, with no early return
/// between, as [rule 3 of buffers](crate::buffer) asks.
#[must_use = "its buffer is in use until it is finished"]
pub(crate) struct Transfer<'b> {
    /// `None` if it is over already.
    request: Option<Request>,
    /// The room of a receive.
    room: Option<usize>,
    buffer: PhantomData<&'b ()>,
}

impl Transfer<'_> {
    const OVER: Self = Self { request: None, room: None, buffer: PhantomData };
}

/// Several of those. Only the ones that are not over are kept, so short messages allocate nothing.
#[derive(Default)]
#[must_use = "their buffers are in use until they are finished"]
pub(super) struct Transfers<'b>(Vec<Transfer<'b>>);

impl<'b> Transfers<'b> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn push(&mut self, transfer: Transfer<'b>) {
        if transfer.request.is_some() {
            self.0.push(transfer);
        }
    }
}

impl<'b> Extend<Transfer<'b>> for Transfers<'b> {
    #[inline]
    fn extend<I: IntoIterator<Item = Transfer<'b>>>(&mut self, transfers: I) {
        transfers.into_iter().for_each(|transfer| self.push(transfer));
    }
}

impl<'b> FromIterator<Transfer<'b>> for Transfers<'b> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Transfer<'b>>>(transfers: I) -> Self {
        let mut all = Self::default();
        all.extend(transfers);
        all
    }
}

impl<'a> Team<'a> {
    /// The team of the group's `members`, among which the caller is at `rank`.
    pub(crate) fn subset(self, members: &'a [Rank], rank: usize) -> Self {
        self.with_members(Members::Listed(members), rank, members.len())
    }

    pub(super) fn with_members(self, members: Members<'a>, rank: usize, size: usize) -> Self {
        Self { members, rank, size, hierarchy: None, node_segment: None, ..self }
    }

    pub(crate) fn rank(self) -> usize {
        self.rank
    }

    pub(crate) fn runtime(self) -> &'a Runtime {
        self.call.runtime
    }

    /// The call's first error so far.
    pub(crate) fn outcome(self) -> Result<()> {
        self.call.outcome()
    }

    pub(crate) fn break_off(self, error: Error) {
        self.call.break_off(error);
    }

    #[inline(always)]
    fn member(self, index: usize) -> Rank {
        fn look_up(members: Members<'_>, index: usize) -> usize {
            match members {
                Members::All => index,
                Members::Listed(members) => members[index].index(),
                Members::Node(hierarchy) => hierarchy.nodes.rank_at(hierarchy.node, index),
                Members::Leaders { hierarchy, share, shares } => hierarchy.leader(index, share.into(), shares.into()),
                Members::InNodeOrder(nodes) => nodes.rank_in_node_order(index),
            }
        }
        Rank::at(if let Members::All = self.members { index } else { look_up(self.members, index) })
    }

    /// How many teams like this one use the same links at once.
    #[inline]
    pub(super) fn shares(self) -> usize {
        if let Members::Leaders { shares, .. } = self.members { shares.into() } else { 1 }
    }

    pub(super) fn peer(self, index: usize) -> Peer {
        self.side.group.peer(self.member(index))
    }

    /// The other ranks, starting after the caller so that not everyone turns to the same one first.
    #[inline(always)]
    pub(super) fn others(self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (self.rank + 1..self.size).chain(0..self.rank)
    }

    /// What the choice of algorithm depends on, apart from the data.
    #[inline]
    pub(super) fn shape(self) -> Shape {
        Shape {
            ranks: self.size,
            has_segment: self.node_segment.is_some_and(|segment| segment.size() == self.size),
            has_levels: self.hierarchy.is_some_and(Hierarchy::has_levels),
            ..Shape::default()
        }
    }

    #[inline]
    pub(super) fn shape_of_reduction(self, reduction: &Reduction<'_>) -> Shape {
        let (shape, input) = (self.shape(), reduction.input());
        Shape {
            has_segment: shape.has_segment && reduction.kernel().is_some(),
            has_levels: shape.has_levels && self.hierarchy.is_some_and(|it| it.keeps_order_for(&reduction.op)),
            bytes: input.len(),
            count: input.count(),
            ..shape
        }
    }

    #[inline]
    pub(super) fn shape_of_exchange(self, blocks: &Blocks<'_>) -> Shape {
        Shape { is_regular: blocks.is_regular(), ..self.shape() }
    }

    #[inline(always)]
    pub(super) fn select(self, operation: Operation, shape: Shape) -> Algorithm {
        let algorithm = select(operation, shape, self.runtime().settings());
        log_choice(operation, shape.ranks, || shape.bytes, algorithm);
        algorithm
    }

    pub(super) fn segment(self) -> &'a Segment {
        self.node_segment.expect("the segment was chosen for a team that has one")
    }

    /// Takes `steps` in the team's segment, unless the call is broken or breaks meanwhile.
    pub(super) async fn in_segment<T, F>(self, steps: impl FnOnce(&'a Segment) -> F) -> Option<T>
    where
        F: Future<Output = T>,
    {
        let segment = Some(self.segment()).filter(|_| !self.call.is_broken())?;
        let outcome = self.call.roster.guard(pin!(steps(segment)), || self.check_segment()).await;
        outcome.inspect_err(|_| segment.spoil()).map_err(|error| self.call.break_off(error)).ok()
    }

    /// Fails if a rank that has yet to take the caller's step in the segment never will. In a tree, one may also have
    /// died on its way up.
    #[cold]
    fn check_segment(self) -> Result<()> {
        let (Call { roster, tag, .. }, segment, mut engine) = (self.call, self.segment(), self.runtime().lock());
        roster.check_revocation(*tag)?;
        self.others().try_for_each(|rank| {
            let outcome = engine.check_partner(roster, *tag, self.peer(rank));
            match segment.has_shown(rank, segment.position()) {
                true if segment.is_tree() => engine.check_alive(self.peer(rank)),
                true => Ok(()),
                false => outcome,
            }
        })
    }

    fn address(self, to: usize) -> Address {
        let (Side { group, contexts, lane }, to) = (*self.side, self.member(to));
        let envelope = Envelope::of(contexts.of(to).lane(lane), self.call.roster.rank().0, self.call.tag.0);
        Address { peer: group.peer(to), envelope }
    }

    fn pattern(self, from: usize) -> Envelope {
        Envelope::of(self.call.roster.context().lane(self.side.lane), self.member(from).0, self.call.tag.0)
    }

    /// What matches the call's next message from whichever rank.
    pub(crate) fn any_source(self) -> Envelope {
        Envelope::of(self.call.roster.context().lane(self.side.lane), Envelope::ANY, self.call.tag.0)
    }

    /// The rank `distance` further round the team.
    pub(super) fn after(self, rank: usize, distance: usize) -> usize {
        (rank + distance) % self.size
    }

    /// The rank `distance` back, which is at most the size.
    pub(super) fn before(self, rank: usize, distance: usize) -> usize {
        (rank + self.size - distance) % self.size
    }

    pub(crate) fn isend<'b>(self, to: usize, buffer: &Buffer<'b>) -> Transfer<'b> {
        if self.call.is_broken() {
            return Transfer::OVER;
        }
        let (to, mut engine, poison) = (self.address(to), self.runtime().lock(), self.call.has_given_up().then(poison));
        // SAFETY: the transfer keeps the borrow, and is finished (rule 3 of buffers).
        let buffer = poison.as_ref().unwrap_or(unsafe { buffer.assume_static() });
        let request = engine.send(None, to, buffer, SendMode::Standard).map_err(|error| self.call.fail(error));
        if self.call.is_left_out_of_profile {
            engine.tally(to.peer, -1, -(buffer.len() as i64));
        }
        match request {
            Ok(Some(request)) => self.call.review(&mut engine, request),
            _ => engine.poll_if_due(),
        }
        Transfer { request: request.unwrap_or_default(), ..Transfer::OVER }
    }

    pub(crate) fn irecv<'b>(self, from: usize, buffer: &Buffer<'b>) -> Transfer<'b> {
        if self.call.is_broken() {
            return Transfer::OVER;
        }
        let mut engine = self.runtime().lock();
        let Ok(request) = engine.create_request().map_err(|error| self.call.fail(error)) else { return Transfer::OVER };
        if self.call.has_given_up() {
            // The message, if it ever comes, is dropped, so that its sender goes on.
            engine.detach(request);
            engine.receive(request, self.pattern(from), &Buffer::empty());
            return Transfer::OVER;
        }
        // SAFETY: the transfer keeps the borrow, and is finished (rule 3 of buffers).
        engine.receive(request, self.pattern(from), unsafe { buffer.assume_static() });
        self.call.review(&mut engine, request);
        Transfer { request: Some(request), room: Some(buffer.len()), ..Transfer::OVER }
    }

    /// Gives the bytes received.
    pub(crate) async fn finish(self, transfer: Transfer<'_>) -> usize {
        let Some(request) = transfer.request else { return 0 };
        if self.call.is_broken() {
            self.abort(request);
        }
        let Completion { status, error, .. } = self.runtime().completion(request).await;
        match error {
            Some(error) if error.is_interruption() => self.call.break_off(error),
            Some(error) => self.call.disagree(error.class(), "a message did not fit"),
            None => {}
        }
        self.call.measure(status.bytes, transfer.room.unwrap_or(status.bytes))
    }

    #[cold]
    fn abort(self, request: Request) {
        let error = self.outcome().expect_err("the call is broken");
        self.runtime().lock().abort(request, error, self.call.roster.context());
    }

    pub(super) async fn finish_all(self, Transfers(transfers): Transfers<'_>) {
        for transfer in transfers {
            self.finish(transfer).await;
        }
    }

    pub(crate) async fn send(self, to: usize, buffer: &Buffer<'_>) {
        self.finish(self.isend(to, buffer)).await;
    }

    /// A whole receive, if the call may block and a short message comes in a moment.
    #[inline(always)]
    fn try_recv(self, from: usize, buffer: &Buffer<'_>) -> Option<usize> {
        (self.call.is_blocking && !self.call.has_given_up() && !self.call.is_broken()).then_some(())?;
        // SAFETY: the receive is over when this returns (rule 3 of buffers).
        let room = unsafe { buffer.assume_static() }.span()?;
        let status = self.runtime().receive_directly_in_collective(self.peer(from), self.pattern(from), room)?;
        Some(self.call.measure(status.bytes, room.len()))
    }

    /// Adds a receive to some `transfers`. While none is under way, it may be done on the spot.
    #[inline]
    pub(super) fn add_receive<'b>(self, transfers: &mut Transfers<'b>, from: usize, buffer: &Buffer<'b>) {
        if !transfers.is_empty() || self.try_recv(from, buffer).is_none() {
            transfers.push(self.irecv(from, buffer));
        }
    }

    pub(crate) async fn recv(self, from: usize, buffer: &Buffer<'_>) -> usize {
        match self.try_recv(from, buffer) {
            Some(len) => len,
            None => self.finish(self.irecv(from, buffer)).await,
        }
    }

    pub(super) async fn exchange(self, to: usize, send: &Buffer<'_>, from: usize, recv: &Buffer<'_>) {
        let sending = self.isend(to, send);
        if sending.request.is_some() || self.try_recv(from, recv).is_none() {
            self.finish(self.irecv(from, recv)).await;
            match sending.request {
                Some(request) if self.call.has_given_up() && !self.call.is_broken() => {
                    boxed!(self.retract(to, request)).await;
                }
                _ => _ = self.finish(sending).await,
            }
        }
    }

    /// Sends and receives some messages all at once. One of them may be from the caller to itself.
    pub(super) async fn exchange_all<'b>(
        self,
        sends: impl Iterator<Item = (usize, Buffer<'b>)>,
        receives: impl Iterator<Item = (usize, Buffer<'b>)>,
    ) {
        let (mut transfers, mut given, mut room) = (Transfers::default(), None, None);
        for (from, buffer) in receives {
            if from == self.rank { room = Some(buffer) } else { transfers.push(self.irecv(from, &buffer)) }
        }
        for (to, buffer) in sends {
            if to == self.rank { given = Some(buffer) } else { transfers.push(self.isend(to, &buffer)) }
        }
        given.zip(room).filter(|_| !self.call.lacks_operands()).inspect(|(given, room)| self.copy(given, room));
        self.finish_all(transfers).await;
    }

    /// An exchange with one partner, in which either way may have no message.
    pub(super) async fn trade(self, partner: usize, send: Option<&Buffer<'_>>, recv: Option<&Buffer<'_>>) {
        match (send, recv) {
            (Some(send), Some(recv)) => self.exchange(partner, send, partner, recv).await,
            (Some(send), None) => self.send(partner, send).await,
            (None, Some(recv)) => _ = self.recv(partner, recv).await,
            (None, None) => {}
        }
    }

    /// Replaces a send that may never be received by poison.
    async fn retract(self, to: usize, send: Request) {
        {
            let mut engine = self.runtime().lock();
            if engine.is_active(send) {
                engine.cancel(send);
            }
        }
        if self.runtime().completion(send).await.status.cancelled {
            self.send(to, &poison()).await;
        }
    }

    /// What a message from the caller to itself would do.
    pub(super) fn copy(self, from: &Buffer<'_>, to: &Buffer<'_>) {
        if from.len() > to.len() {
            self.call.fail(error!(Truncate, "a block of {} bytes does not fit the {} for it", from.len(), to.len()));
        }
        from.copy_to(to);
    }
}
