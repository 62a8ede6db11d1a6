//! Point-to-point communication. A destination of `None` is `MPI_PROC_NULL`, and a tag of `None` is `MPI_ANY_TAG`.
//!
//! A blocking call may be given a buffer of any lifetime, since it waits for its requests before it returns. That is
//! [rule 3 of buffers](crate::buffer), on which the unsafe code here relies.

mod any_length;
mod bsend;
mod partitioned;
mod shortcuts;

use std::sync::Arc;

pub use self::bsend::BsendBuffer;
use crate::buffer::{Buffer, Scratch};
use crate::calls;
use crate::comm::Comm;
use crate::engine::{Address, Attendance, Engine, Persistent, Request, SendMode, Steps};
use crate::envelope::{Context, Envelope, Lane, Rank, Source, Tag};
use crate::error::{Error, Result};
use crate::runtime::{Awaited, Roster, Runtime};
use crate::status::{Completion, Status};

/// When a send may complete. A ready send is a standard one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once its buffer can be reused.
    Standard,
    /// Once a receive has matched it, too.
    Synchronous,
    /// At once, by way of the attached buffer.
    Buffered,
}

/// A message that a matched probe has taken, in 26 bits like a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Message(pub Request);

/// The sending half of a send-receive.
#[derive(Clone, Copy)]
pub struct Outbound<'a, 'b> {
    /// What to send, or `None` for what the receive buffer holds now.
    pub buffer: Option<&'a Buffer<'b>>,
    /// To whom.
    pub to: Option<Rank>,
    /// With which tag.
    pub tag: Tag,
}

struct PersistentSend {
    comm: Comm,
    to: Option<Address>,
    buffer: Buffer<'static>,
    mode: Mode,
}

impl Persistent for PersistentSend {
    fn start(&mut self, engine: &mut Engine, request: Request, _: &mut Option<Steps>) -> Result<()> {
        self.comm.start_send(engine, request, self.to, &self.buffer, self.mode)?;
        engine.poll_if_due();
        Ok(())
    }
}

struct PersistentReceive {
    roster: Arc<Roster>,
    pattern: Envelope,
    buffer: Buffer<'static>,
}

impl Persistent for PersistentReceive {
    fn start(&mut self, engine: &mut Engine, request: Request, _: &mut Option<Steps>) -> Result<()> {
        start_receive(engine, &self.roster, request, self.pattern, &self.buffer);
        Ok(())
    }
}

/// Completes a send to `MPI_PROC_NULL`, or a receive from it.
#[cold]
fn complete_null(engine: &mut Engine, request: Request, context: Context, error: Option<Error>) {
    engine.complete_with(request, Completion { context, error, ..Completion::of(Status::NULL) });
}

#[inline(always)]
fn start_receive(engine: &mut Engine, roster: &Roster, request: Request, pattern: Envelope, buffer: &Buffer<'static>) {
    if pattern.source() == Source::Null {
        complete_null(engine, request, pattern.context, roster.check_revocation(Tag(0)).err());
    } else if roster.is_disturbed() {
        roster.receive_with_care(engine, request, pattern, buffer);
    } else {
        engine.receive(request, pattern, buffer);
    }
}

/// The outcome of a send-receive. One half goes on when the other fails, so that its partner is not disturbed.
fn both(sent: Completion, received: Completion) -> Completion {
    if sent.error.is_some() { Completion { status: received.status, ..sent } } else { received }
}

impl Comm {
    #[inline(always)]
    fn destination(&self, to: Option<Rank>, tag: Tag) -> Result<Option<Address>> {
        let tag = tag.checked()?;
        let Some(rank) = to else { return Ok(None) };
        Ok(Some(self.participants().address(self.targets().check(rank)?, Lane::PointToPoint, tag)?))
    }

    #[inline(always)]
    fn pattern(&self, source: Source, tag: Option<Tag>) -> Result<Envelope> {
        if let Source::Rank(rank) = source {
            self.targets().check(rank)?;
        }
        Ok(Envelope::new(self.context(), source, tag.map(Tag::checked).transpose()?))
    }

    /// Fails if the communicator is revoked, or the destination is gone.
    #[inline(always)]
    fn check_destination(&self, engine: &Engine, to: Option<Address>) -> Result<()> {
        let roster = self.participants();
        if roster.is_disturbed() { roster.check_messages(engine, to.map(|to| to.peer)) } else { Ok(()) }
    }

    /// The caller holds the engine's lock, under which the attached buffer stays.
    #[inline(always)]
    fn send_mode(&self, mode: Mode) -> Result<SendMode> {
        Ok(match mode {
            Mode::Standard => SendMode::Standard,
            Mode::Synchronous => SendMode::Synchronous,
            Mode::Buffered => SendMode::Buffered(self.bsend_pool()?),
        })
    }

    #[inline(always)]
    fn start_send(
        &self,
        engine: &mut Engine,
        request: Request,
        to: Option<Address>,
        buffer: &Buffer<'static>,
        mode: Mode,
    ) -> Result<()> {
        match (to, self.check_destination(engine, to)) {
            (Some(to), Ok(())) => _ = engine.send(Some(request), to, buffer, self.send_mode(mode)?)?,
            (Some(_), Err(error)) => engine.abort(request, error, self.context()),
            (None, outcome) => complete_null(engine, request, self.context(), outcome.err()),
        }
        Ok(())
    }

    /// Sends, and returns when `buffer` can be reused.
    #[inline(always)]
    pub fn send(&self, buffer: &Buffer<'_>, to: Option<Rank>, tag: Tag, mode: Mode) -> Result<()> {
        let (to, mut engine) = (self.destination(to, tag)?, self.runtime().lock_with_news());
        self.check_destination(&engine, to)?;
        let Some(to) = to else { return Ok(()) };
        // SAFETY: the request, if there is one, is waited for below (rule 3 of buffers).
        let request = engine.send(None, to, unsafe { buffer.assume_static() }, self.send_mode(mode)?)?;
        engine.poll_if_due();
        drop(engine);
        let Some(request) = request else { return Ok(()) };
        self.runtime().await_receipts([request].into_iter());
        self.runtime().wait(request)?.into_result().map(drop)
    }

    /// Starts a send.
    #[inline(always)]
    pub fn isend(&self, buffer: &Buffer<'static>, to: Option<Rank>, tag: Tag, mode: Mode) -> Result<Request> {
        let to = self.destination(to, tag)?;
        let mut engine = self.runtime().lock_with_news();
        let request = engine.create_request()?;
        self.start_send(&mut engine, request, to, buffer, mode).inspect_err(|_| engine.free(request))?;
        engine.poll_if_due();
        self.runtime().leave(engine, request);
        Ok(request)
    }

    /// Makes a persistent send.
    pub fn send_init(&self, buffer: &Buffer<'static>, to: Option<Rank>, tag: Tag, mode: Mode) -> Result<Request> {
        let send = PersistentSend { comm: self.clone(), to: self.destination(to, tag)?, buffer: buffer.clone(), mode };
        self.runtime().lock().create_persistent(Box::new(send))
    }

    /// Receives.
    #[inline(always)]
    pub fn recv(&self, buffer: &Buffer<'_>, source: Source, tag: Option<Tag>) -> Result<Completion> {
        // SAFETY: the receive is over before this returns (rule 3 of buffers).
        let (pattern, buffer) = (self.pattern(source, tag)?, unsafe { buffer.assume_static() });
        let has_wildcard = source == Source::Any || source != Source::Null && tag.is_none();
        if has_wildcard && let Some(status) = buffer.span().and_then(|room| self.try_recv_any(room, pattern)) {
            return Ok(Completion { context: self.context(), ..Completion::of(status) });
        }
        let mut engine = self.runtime().lock_with_news();
        let request = engine.create_request()?;
        start_receive(&mut engine, self.participants(), request, pattern, buffer);
        drop(engine);
        self.runtime().wait(request)
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn irecv(&self, buffer: &Buffer<'static>, source: Source, tag: Option<Tag>) -> Result<Request> {
        let pattern = self.pattern(source, tag)?;
        let mut engine = self.runtime().lock_with_news();
        let request = engine.create_request()?;
        start_receive(&mut engine, self.participants(), request, pattern, buffer);
        self.runtime().leave(engine, request);
        Ok(request)
    }

    /// Makes a persistent receive.
    pub fn recv_init(&self, buffer: &Buffer<'static>, source: Source, tag: Option<Tag>) -> Result<Request> {
        let (roster, pattern) = (Arc::clone(self.participants()), self.pattern(source, tag)?);
        let receive = PersistentReceive { roster, pattern, buffer: buffer.clone() };
        self.runtime().lock().create_persistent(Box::new(receive))
    }

    /// Starts both halves of a send-receive, or neither. The copy, if there is one, is what the send reads.
    fn exchange(
        &self,
        send: Outbound<'_, 'static>,
        buffer: &Buffer<'static>,
        source: Source,
        tag: Option<Tag>,
    ) -> Result<(Request, Request, Option<Scratch>)> {
        let (pattern, to) = (self.pattern(source, tag)?, self.destination(send.to, send.tag)?);
        let mut copy = None;
        let outbound = match send.buffer {
            Some(outbound) => outbound,
            None => {
                let copy = copy.insert(Scratch::bytes(buffer.len())?).buffer();
                buffer.copy_to(copy);
                // SAFETY: both callers keep the copy until the send has completed (rule 3 of buffers).
                unsafe { copy.assume_static() }
            }
        };
        let mut engine = self.runtime().lock_with_news();
        let receiving = engine.create_request()?;
        let sending = engine.create_request().inspect_err(|_| engine.free(receiving))?;
        self.start_send(&mut engine, sending, to, outbound, Mode::Standard).expect("only a buffered send can fail");
        start_receive(&mut engine, self.participants(), receiving, pattern, buffer);
        // Any earlier, it would find the other side's message unexpected.
        engine.poll_if_due();
        Ok((sending, receiving, copy))
    }

    /// Sends and receives at once.
    pub fn sendrecv(
        &self,
        send: Outbound<'_, '_>,
        buffer: &Buffer<'_>,
        source: Source,
        tag: Option<Tag>,
    ) -> Result<Completion> {
        // SAFETY: both requests are waited for below (rule 3 of buffers).
        let (outbound, buffer) = unsafe { (send.buffer.map(|it| it.assume_static()), buffer.assume_static()) };
        let send = Outbound { buffer: outbound, to: send.to, tag: send.tag };
        let (sending, receiving, _copy) = self.exchange(send, buffer, source, tag)?;
        self.runtime().await_receipts([sending, receiving].into_iter());
        let (sent, received) = (self.runtime().wait(sending), self.runtime().wait(receiving));
        Ok(both(sent?, received?))
    }

    /// Starts a send-receive.
    pub fn isendrecv(
        &self,
        send: Outbound<'_, 'static>,
        buffer: &Buffer<'static>,
        source: Source,
        tag: Option<Tag>,
    ) -> Result<Request> {
        let runtime = self.runtime().clone();
        let request = runtime.lock().create_request()?;
        let started = self.exchange(send, buffer, source, tag);
        let (sending, receiving, copy) = started.inspect_err(|_| runtime.lock().free(request))?;
        runtime.lock().start_counted(request, self.context(), 1);
        let targets = calls::is_on().then(|| self.targets().clone());
        let steps = async move {
            let sent = runtime.completion(sending).await;
            drop(copy);
            // A request of the library's own cannot stay pending, so a failure that interrupts it ends it.
            if source == Source::Any && runtime.outlives_ranks() {
                runtime.until_settled(receiving).await;
            }
            let received = runtime.completion(receiving).await;
            if let (Some(targets), Status { source: Source::Rank(from), tag: Some(tag), bytes, .. }) =
                (targets, received.status)
            {
                let envelope = Envelope::of(received.context, from.0, tag.0);
                calls::note_received(targets.peer(from), envelope, bytes, runtime.lock().epoch());
            }
            both(sent, received)
        };
        let is_long =
            send.buffer.unwrap_or(buffer).len().max(buffer.len()) >= self.runtime().settings().background_from;
        let attendance = if is_long { Attendance::Prompt } else { Attendance::Eventual };
        self.runtime().run_as(request, Steps { future: Box::pin(steps), attendance });
        Ok(request)
    }

    /// Tries once to `find` a message, and fails if none can come.
    #[inline]
    fn look_for<T>(
        &self,
        engine: &mut Engine,
        pattern: Envelope,
        find: impl FnOnce(&mut Engine) -> Option<Result<T>>,
    ) -> Option<Result<T>> {
        let roster = self.participants();
        if !roster.is_disturbed() {
            return find(engine);
        }
        let found = roster.check_revocation(Tag(0)).map_or_else(|error| Some(Err(error)), |()| find(engine));
        found.or_else(|| roster.check_probe(engine, pattern).err().map(Err))
    }

    /// Tries to `find` something until that works or never can, or if not `blocking` until progress has been made once.
    fn search<T>(
        &self,
        pattern: Envelope,
        blocking: bool,
        mut find: impl FnMut(&mut Engine) -> Option<Result<T>>,
    ) -> Option<Result<T>> {
        let runtime = self.runtime();
        let mut look = |engine: &mut Engine| self.look_for(engine, pattern, &mut find);
        if blocking && let Some(mut engine) = runtime.lock_as_owner() {
            let mut found = None;
            runtime.spin_until(&mut engine, |engine| {
                found = look(engine);
                found.is_some()
            });
            if found.is_some() {
                return found;
            }
        }
        let mut look = || look(&mut runtime.lock());
        if blocking {
            return Some(runtime.wait_on(|| Awaited::Probe(pattern), look));
        }
        look().or_else(|| runtime.poll_for(|| Awaited::Probe(pattern)).then(look)?)
    }

    /// The status of the message that a receive would get now. With `blocking`, waits for one.
    pub fn probe(&self, source: Source, tag: Option<Tag>, blocking: bool) -> Result<Option<Status>> {
        let pattern = self.pattern(source, tag)?;
        if source == Source::Null {
            return self.participants().check_revocation(Tag(0)).map(|()| Some(Status::NULL));
        }
        let looks = self.runtime().direct_looks().min(if blocking { u32::MAX } else { 1 });
        let engine = self.runtime().lock_as_owner().filter(|_| !self.participants().is_disturbed());
        let found = engine.and_then(|mut engine| engine.probe_directly(pattern, looks)).map(Ok);
        found.or_else(|| self.search(pattern, blocking, |engine| engine.probe(pattern).map(Ok))).transpose()
    }

    /// Like [`Comm::probe`], and takes the message. That is `None` for `MPI_MESSAGE_NO_PROC`.
    pub fn matched_probe(
        &self,
        source: Source,
        tag: Option<Tag>,
        blocking: bool,
    ) -> Result<Option<(Option<Message>, Status)>> {
        let pattern = self.pattern(source, tag)?;
        if source == Source::Null {
            return self.participants().check_revocation(Tag(0)).map(|()| Some((None, Status::NULL)));
        }
        let found = self.search(pattern, blocking, |engine| engine.matched_probe(pattern)).transpose()?;
        Ok(found.map(|(request, status)| (Some(Message(request)), status)))
    }
}

impl Runtime {
    /// Starts receiving a probed message, or `MPI_MESSAGE_NO_PROC`.
    pub fn receive_message(&self, message: Option<Message>, buffer: &Buffer<'static>) -> Result<Request> {
        let channel = message.map_or(self, |Message(request)| self.channel_of(request));
        let mut engine = channel.lock();
        let Some(Message(request)) = message else {
            return engine
                .create_request()
                .inspect(|&request| complete_null(&mut engine, request, Context::SELF, None));
        };
        engine.receive_probed(request, buffer)?;
        channel.leave(engine, request);
        Ok(request)
    }
}
