//! The origin's side of accesses to a target whose memory is not mapped here.
//!
//! Puts and gets go by RDMA where there is any. All else is an active message that the target serves in order, so one
//! confirmation covers everything sent before it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use ferrule_transports::{Body, Peer, Span};

use super::control::{Update, piece_len};
use super::lock::Lock;
use super::wire::{Header, Piece, Spot};
use crate::buffer::{Buffer, Scratch};
use crate::datatype::{Datatype, Predefined};
use crate::engine::{Counter, Direction, Engine, HandlerId, Payload, RemoteKey, Request};
use crate::envelope::Rank;
use crate::error::{Error, Result};
use crate::op::Builtin;
use crate::settings::Settings;

const LONGEST_COPIED: usize = 1 << 10;

/// Elements at a byte offset into a target's part.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) offset: isize,
    pub(super) count: usize,
    pub(super) datatype: &'a Datatype,
}

/// An access, with the origin's buffers.
#[derive(Clone, Copy)]
pub(super) enum RemoteAccess<'a> {
    Put(&'a Buffer<'static>),
    Get(&'a Buffer<'static>),
    /// With where the old contents go.
    Update(Update<'a, 'static>, Option<&'a Buffer<'static>>),
}

/// The runs that the first `len` bytes of a target's `datatype` have, if they are worth a transfer each.
pub(super) fn count_runs(
    origin: &Buffer<'static>,
    datatype: &Datatype,
    len: usize,
    settings: &Settings,
) -> Option<u32> {
    (origin.span().is_some() || len <= settings.rma_pack_up_to).then_some(())?;
    let (mut runs, most) = (0, (settings.rma_few_runs as usize).max(len / settings.rma_long_run.max(1)));
    datatype.for_each_run(0..len, |_, _| runs += 1);
    u32::try_from(runs).ok().filter(|_| (1..=most).contains(&runs))
}

/// What a message that has to wait sends from. Programs change a short operand before its epoch ends, which the
/// standard forbids but other libraries bear, so that is copied.
fn hold(data: &Buffer<'static>) -> Result<Payload> {
    if data.len() > LONGEST_COPIED {
        return Ok(data.into());
    }
    Scratch::bytes(data.len()).inspect(|copy| data.copy_to(copy.buffer())).map(Payload::from)
}

/// Another rank's part of a window. Its state changes only under the engine's lock.
pub(super) struct RemotePart {
    peer: Peer,
    /// What serves the window there.
    handler: HandlerId,
    key: Option<RemoteKey>,
    /// Counts the accesses and questions to it that are not complete.
    counter: Counter,
    /// A message has written there, and the target has not yet been asked to confirm it.
    is_unconfirmed: AtomicBool,
    /// The messages that have written there since the last flush, and whether that has followed just one.
    writes: AtomicU32,
    flushes_each: AtomicBool,
    /// The derived type that was last described to it.
    described: Mutex<Option<Datatype>>,
}

impl RemotePart {
    pub(super) fn new(peer: Peer, handler: HandlerId, key: Option<RemoteKey>, counter: Counter) -> Self {
        Self {
            peer,
            handler,
            key,
            counter,
            is_unconfirmed: false.into(),
            writes: 0.into(),
            flushes_each: false.into(),
            described: Mutex::new(None),
        }
    }

    #[inline]
    pub(super) fn rank(&self) -> Rank {
        Rank(self.counter.target)
    }

    pub(super) fn peer(&self) -> Peer {
        self.peer
    }

    /// Has the next synchronisation with it fail.
    pub(super) fn note_failure(&self, engine: &mut Engine) {
        engine.counters().note_failure(self.counter);
    }

    /// Sends a header whose confirmation is outstanding until it comes.
    #[inline]
    fn ask(&self, engine: &mut Engine, header: Header) {
        engine.expect_confirmation(self.counter);
        engine.send_active(self.peer, self.handler, header);
    }

    pub(super) fn lock(&self, engine: &mut Engine, lock: Lock) {
        self.ask(engine, Header::Lock { lock, counter: self.counter });
    }

    /// Asks for confirmation of what was written, if anything was, and gives up the lock to `unlock`.
    #[inline]
    pub(super) fn flush(&self, engine: &mut Engine, unlock: Option<Lock>) {
        if let writes @ 1.. = self.writes.load(Relaxed) {
            self.writes.store(0, Relaxed);
            self.flushes_each.store(writes == 1 && unlock.is_none(), Relaxed);
        }
        if self.is_unconfirmed.load(Relaxed) || unlock.is_some() {
            self.is_unconfirmed.store(false, Relaxed);
            self.ask(engine, Header::Flush { unlock, counter: self.counter });
        }
    }

    /// Whether all messages that have written there are confirmed, or are about to be.
    pub(super) fn is_confirmed(&self) -> bool {
        !self.is_unconfirmed.load(Relaxed)
    }

    /// Sends a message that writes there, if it is short enough to leave at once. If the program flushes each of its
    /// writes, it asks for the confirmation too, which saves the flush a message.
    #[inline(always)]
    fn try_write(&self, engine: &mut Engine, header: Header, data: impl Body) -> Option<()> {
        let asks = self.writes.load(Relaxed) == 0 && self.flushes_each.load(Relaxed);
        let prefix = asks.then_some(Header::Confirmed { counter: self.counter });
        engine.try_send_active((self.peer, self.handler), (prefix, header), data).then_some(())?;
        if asks {
            engine.expect_confirmation(self.counter);
        }
        self.count_write(!asks);
        Some(())
    }

    #[inline(always)]
    fn count_write(&self, is_unconfirmed: bool) {
        self.writes.store(self.writes.load(Relaxed).saturating_add(1), Relaxed);
        self.is_unconfirmed.store(is_unconfirmed, Relaxed);
    }

    /// Starts a put or a get of contiguous bytes at an `offset`, if it is short enough to need no request.
    #[inline(always)]
    pub(super) fn access_short(
        &self,
        engine: &mut Engine,
        direction: Direction,
        local: Span,
        offset: usize,
    ) -> Option<()> {
        if let Some(remote) = self.key.as_ref().and_then(|key| engine.reach(self.peer, key)) {
            return engine.transfer_short(direction, remote.offset(offset as isize), local, self.counter);
        }
        (direction == Direction::Put).then(|| self.try_write(engine, Header::PutBytes { offset }, local))?
    }

    /// Starts an access to a place that is not empty. It gives a request unless it is over here, and nobody waits for
    /// that unless it `is_kept`.
    ///
    /// The `part` is all of the place's packed bytes, except that an accumulate may be given a few pieces at a time.
    pub(super) fn access(
        &self,
        (engine, settings): (&mut Engine, &Settings),
        access: RemoteAccess<'_>,
        place: Place<'_>,
        part: Range<usize>,
        is_kept: bool,
    ) -> Result<Option<Request>> {
        if let Some(started) = self.access_by_rdma(engine, settings, access, place, is_kept) {
            return started.map(Some);
        }
        let spot = self.describe(engine, place, matches!(access, RemoteAccess::Update(..)))?;
        let (to, len) = ((self.peer, self.handler), part.len());
        // The request of an access that fetches is its receive, which cannot complete before the operand has been read.
        let reply = match access {
            RemoteAccess::Get(into) => {
                Some(engine.expect_answer(self.peer, into, len, self.counter.holding(0), is_kept)?)
            }
            RemoteAccess::Update(_, Some(old)) => {
                Some(engine.expect_answer(self.peer, old, len, self.counter.holding(len), is_kept)?)
            }
            _ => None,
        };
        let tracking = reply.is_none().then(|| (self.counter.holding(0), is_kept));
        let whole = match access {
            RemoteAccess::Put(data) => Some((Header::Put { spot }, data)),
            RemoteAccess::Update(Update::Combine(op, operand), None) => {
                Some((Header::Accumulate { spot, piece: Piece { start: 0, len }, op, reply }, operand))
            }
            _ => None,
        };
        if whole.is_some_and(|(header, data)| self.try_write(engine, header, data).is_some()) {
            return Ok(None);
        }
        if reply.is_none() {
            self.count_write(true);
        }
        let send = match (access, reply) {
            (RemoteAccess::Put(data), _) => {
                engine.send_active_data(to, hold(data)?, [(Header::Put { spot }, 0..data.len())], tracking)?
            }
            (RemoteAccess::Update(Update::Combine(op, operand), _), _) => {
                let (operand, step) =
                    (if op == Builtin::NoOp { &Buffer::empty() } else { operand }, piece_len(place.datatype));
                let pieces = part.clone().step_by(step).map(|start| {
                    let piece = Piece { start, len: step.min(part.end - start) };
                    let body = operand.len().min(start)..operand.len().min(start + piece.len);
                    (Header::Accumulate { spot, piece, op, reply }, body)
                });
                engine.send_active_data(to, hold(operand)?, pieces, tracking)?
            }
            (RemoteAccess::Update(Update::Swap { new, expected }, _), Some(reply)) => {
                let both = Scratch::bytes(2 * len)?;
                new.copy_to(both.buffer());
                expected.copy_to(&both.buffer().elements(len..2 * len));
                engine.send_active_data(
                    to,
                    both.into(),
                    [(Header::CompareAndSwap { spot, reply }, 0..2 * len)],
                    None,
                )?
            }
            (RemoteAccess::Get(_), Some(reply)) => {
                engine.send_active(self.peer, self.handler, Header::Get { spot, reply });
                reply
            }
            (_, None) => unreachable!("a get and a compare-and-swap fetch"),
        };
        Ok(reply.or(Some(send)))
    }

    /// Names a place to its owner, after telling it the datatype unless a run of one predefined type will do.
    fn describe(
        &self,
        engine: &mut Engine,
        Place { offset, count, datatype }: Place<'_>,
        needs_type: bool,
    ) -> Result<Spot> {
        let element = if needs_type { datatype.basic() } else { Some(Predefined::Byte) };
        let is_run =
            |element: &Predefined| datatype.is_contiguous(count) && Datatype::predefined(*element).is_contiguous(2);
        if let Some(element) = element.filter(is_run) {
            let count = count * datatype.size() / Datatype::predefined(element).size();
            return Ok(Spot {
                offset: offset.wrapping_add(datatype.true_lb()) as usize,
                count,
                element: Some(element),
            });
        }
        let mut described = self.described.lock().unwrap_or_else(PoisonError::into_inner);
        if described.as_ref() != Some(datatype) {
            let bytes = datatype.to_bytes();
            let layout = Payload::from(Scratch::copy_of(&bytes)?);
            engine.send_active_data((self.peer, self.handler), layout, [(Header::Layout {}, 0..bytes.len())], None)?;
            *described = Some(datatype.clone());
        }
        Ok(Spot { offset: offset as usize, count, element: None })
    }

    /// Starts a put or a get by RDMA, if that suits it. Each run of the target's datatype is one transfer, and the
    /// origin's data is packed unless it is contiguous.
    fn access_by_rdma(
        &self,
        engine: &mut Engine,
        settings: &Settings,
        access: RemoteAccess<'_>,
        Place { offset, count, datatype }: Place<'_>,
        is_kept: bool,
    ) -> Option<Result<Request>> {
        let (direction, origin, len) = match access {
            RemoteAccess::Put(origin) => (Direction::Put, origin, origin.len()),
            RemoteAccess::Get(origin) => (Direction::Get, origin, count * datatype.size()),
            RemoteAccess::Update(..) => return None,
        };
        let remote = engine.reach(self.peer, self.key.as_ref()?)?.offset(offset);
        let target = (remote, datatype, count_runs(origin, datatype, len, settings)?);

        let tracking = (self.counter.holding(0), is_kept);
        if let Some(local) = origin.span() {
            return Some(engine.transfer(direction, target, (local.part(0, len), true), tracking));
        }
        Some(Scratch::bytes(len).and_then(|packed| {
            if direction == Direction::Put {
                origin.copy_to(packed.buffer());
            }
            // SAFETY: the callback keeps the scratch until the transfer has completed (rule 3 of buffers).
            let local = unsafe { packed.buffer().assume_static() }.span().expect("bytes are contiguous");
            let (request, origin) = (engine.transfer(direction, target, (local, false), tracking)?, origin.clone());
            let unpack = move |_: &mut _, error: Option<Error>| {
                if direction == Direction::Get && error.is_none() {
                    packed.buffer().copy_to(&origin);
                }
            };
            engine.on_completion(request, Box::new(unpack));
            Ok(request)
        }))
    }
}
