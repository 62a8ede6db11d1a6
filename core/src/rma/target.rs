//! The target's side of a window: serving other ranks' accesses and locks, as a handler of active messages.
//!
//! The unsafe code relies on the [rules of windows](super).

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferrule_transports::{NodeMemory, Peer, Span};
use rustc_hash::FxHashMap;

use super::attached::Attached;
use super::control::{Control, Update, Updater};
use super::lock::{Refusal, Ticket};
use super::wire::{Header, Piece, Spot};
use crate::buffer::{Buffer, Scratch};
use crate::codec::Field;
use crate::comm::Comm;
use crate::datatype::{Datatype, Predefined};
use crate::engine::{Counter, CounterSet, Handler, HandlerId, Protocol};
use crate::error::Result;
use crate::group::Group;
use crate::op::Builtin;
use crate::{ensure, error};

/// A rank of this node that takes the window's locks in shared memory itself.
pub(super) struct Sharer {
    pub(super) member: usize,
    pub(super) control: *const Control,
}

/// What this process lets others access. The window and its handler share it.
pub(super) struct Exposure {
    /// `None` for a dynamic window.
    pub(super) memory: Option<Span>,
    pub(super) attached: Mutex<Attached>,
    /// Some of that is, or has been, in a GPU's memory.
    pub(super) has_gpu_memory: AtomicBool,
    pub(super) control: *const Control,
    pub(super) neighbours: Option<(Arc<NodeMemory>, Vec<Sharer>)>,
}

// SAFETY: the control words are atomics, and last as long as anything uses the exposure (rule 1).
unsafe impl Send for Exposure {}
// SAFETY: as for `Send`.
unsafe impl Sync for Exposure {}

impl Exposure {
    pub(super) fn control(&self) -> &Control {
        // SAFETY: the handler is removed before the window's memory is freed (rule 1).
        unsafe { &*self.control }
    }

    pub(super) fn attached(&self) -> MutexGuard<'_, Attached> {
        self.attached.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Elements in the window. Only one that has GPU memory asks where they are, so no other waits for the dynamic
    /// loader under the engine's lock.
    ///
    /// # Safety
    ///
    /// As for [`Buffer::new`].
    #[inline(always)]
    pub(super) unsafe fn buffer(&self, base: *mut u8, count: usize, datatype: &Datatype) -> Result<Buffer<'static>> {
        // SAFETY: the caller answers for the memory.
        unsafe {
            match self.has_gpu_memory.load(Acquire) {
                true => Buffer::new(base, count, datatype),
                false => Buffer::in_memory(base, count, datatype, None),
            }
        }
    }

    /// Wakes the ranks of this node that may be waiting for a lock of the window.
    pub(super) fn wake_neighbours(&self) {
        if let Some((node, sharers)) = &self.neighbours {
            sharers.iter().for_each(|sharer| node.wake_if_asleep(sharer.member));
        }
    }

    /// Whether the lock of a part on this node, which is busy, may be so for ever. The words do not say who has a lock,
    /// so that is taken to hold once a rank of the node has died with any lock of the window.
    pub(super) fn is_lock_lost(&self, part: &Control) -> bool {
        // SAFETY: the control words of all parts last as long as this one's (rule 1).
        let had_locks = |sharer: &Sharer| unsafe { &*sharer.control }.locks_in_use.load(Acquire) > 0;
        let has_lost_holder = |(node, sharers): &(Arc<NodeMemory>, Vec<Sharer>)| {
            sharers.iter().any(|sharer| node.is_lost(sharer.member) && had_locks(sharer))
        };
        part.is_lock_lost.load(Acquire) || self.neighbours.as_ref().is_some_and(has_lost_holder)
    }
}

pub(super) struct Server {
    id: HandlerId,
    exposure: Arc<Exposure>,
    /// The derived type that each origin has last described. A loop of like accesses describes its type once.
    layouts: FxHashMap<Peer, Datatype>,
    /// Origins waiting for the lock, oldest first.
    waiting: VecDeque<(Peer, Ticket, Counter)>,
    /// Origins that have it.
    holders: Vec<Peer>,
    /// The window's ranks, and this process's counters for them.
    group: Group,
    counters: CounterSet,
    updater: Updater,
}

impl Server {
    pub(super) fn new(id: HandlerId, exposure: Arc<Exposure>, comm: &Comm, counters: CounterSet) -> Self {
        let (group, updater) = (comm.group().clone(), Updater::on(comm.runtime().process().node_memory()));
        let (layouts, waiting, holders) = Default::default();
        Self { id, exposure, layouts, waiting, holders, group, counters, updater }
    }

    /// The memory that an origin means, if it is all inside the window.
    fn resolve(&self, origin: Peer, spot: Spot) -> Result<Buffer<'static>> {
        let datatype = spot.element.map(Datatype::predefined).or_else(|| self.layouts.get(&origin).cloned());
        let datatype = datatype.ok_or_else(|| error!(Type, "its datatype is unknown"))?;
        let data = datatype.footprint(spot.count).unwrap_or(isize::MIN..isize::MAX);
        let (first, end) = (spot.offset.wrapping_add_signed(data.start), spot.offset.wrapping_add_signed(data.end));
        let base = match self.exposure.memory {
            Some(memory) => {
                ensure!(first <= end && end <= memory.len(), RmaRange, "it leaves the window's {} bytes", memory.len());
                memory.start().wrapping_add(spot.offset)
            }
            None => {
                self.exposure.attached().check(spot.offset, spot.count, &datatype)?;
                std::ptr::with_exposed_provenance_mut(spot.offset)
            }
        };
        // SAFETY: it has been checked to lie in the window (rule 2), and the program's epochs order the access (rule
        // 3).
        unsafe { self.exposure.buffer(base, spot.count, &datatype) }
    }

    /// Applies an `operand` to a piece of the target, and gives the old contents if the origin `fetches` them.
    fn accumulate(
        &self,
        target: &Buffer<'_>,
        Piece { start, len }: Piece,
        op: Builtin,
        operand: &Buffer<'_>,
        fetches: bool,
    ) -> Result<Option<Scratch>> {
        let (control, size) = (self.exposure.control(), target.datatype().size());
        if start.is_multiple_of(size) && len.is_multiple_of(size) {
            let old = fetches.then(|| Scratch::bytes(len)).transpose()?;
            let elements = target.elements(start / size..(start + len) / size);
            control.take_turn(&self.updater).update(
                &elements,
                Update::Combine(op, operand),
                old.as_ref().map(Scratch::buffer),
            );
            return Ok(old);
        }
        let (new, old) = (Scratch::bytes(operand.len())?, Scratch::bytes(len)?);
        operand.copy_to(new.buffer());
        control.update_piece(&self.updater, target, start..start + len, op, new.buffer(), old.buffer());
        Ok(Some(old).filter(|_| fetches))
    }
}

#[inline(always)]
fn read_header(message: &mut &[u8]) -> Result<Header> {
    Header::read(message).ok_or_else(|| error!(Intern, "it makes no sense. Do both run one version of Ferrule?"))
}

impl Handler for Server {
    fn handle(&mut self, protocol: &mut Protocol, from: Peer, mut message: &[u8]) -> Result<()> {
        let mut header = read_header(&mut message)?;
        // The reply leaves only once the message has been served.
        if let Header::Confirmed { counter } = header {
            protocol.confirm_to(from, counter);
            header = read_header(&mut message)?;
        }
        // SAFETY: it is only ever an operand.
        let body = unsafe { Buffer::read_only(message) };
        match header {
            Header::Layout {} => _ = self.layouts.insert(from, Datatype::from_bytes(message)?),
            Header::Put { spot } => body.copy_to(&self.resolve(from, spot)?),
            Header::PutBytes { offset } => {
                body.copy_to(&self.resolve(from, Spot { offset, count: body.len(), element: Some(Predefined::Byte) })?);
            }
            Header::Confirmed { .. } => return Err(error!(Intern, "it asks for two confirmations")),
            Header::Get { spot, reply } => protocol.answer(from, reply, 0, (&self.resolve(from, spot)?).into()),
            Header::Accumulate { spot, piece, op, reply } => {
                let old = self.accumulate(&self.resolve(from, spot)?, piece, op, &body, reply.is_some())?;
                reply
                    .zip(old)
                    .into_iter()
                    .for_each(|(reply, old)| protocol.answer(from, reply, piece.start, old.into()));
            }
            Header::CompareAndSwap { spot, reply } => {
                let (target, len) = (self.resolve(from, spot)?, body.len() / 2);
                let (new, expected, old) = (&body.elements(0..len), &body.elements(len..2 * len), Scratch::bytes(len)?);
                self.exposure.control().take_turn(&self.updater).update(
                    &target,
                    Update::Swap { new, expected },
                    Some(old.buffer()),
                );
                protocol.answer(from, reply, 0, old.into());
            }
            Header::Lock { lock, counter } => {
                self.waiting.push_back((from, Ticket::new(lock), counter));
                protocol.retry_later(self.id);
            }
            Header::Flush { unlock, counter } => {
                if let Some(lock) = unlock {
                    self.holders.retain(|&holder| holder != from);
                    self.exposure.control().lock.unlock(lock);
                    self.exposure.wake_neighbours();
                    protocol.note_change();
                }
                protocol.confirm_to(from, counter);
            }
        }
        Ok(())
    }

    /// A put lands in the window itself.
    fn landing(&mut self, from: Peer, start: &mut &[u8]) -> Result<Option<Buffer<'static>>> {
        if let Header::Put { spot } = read_header(start)? { self.resolve(from, spot).map(Some) } else { Ok(None) }
    }

    /// Grants the locks whose turn has come.
    fn retry(&mut self, protocol: &mut Protocol) -> bool {
        let control = self.exposure.control();
        self.waiting.retain(|&(origin, ticket, counter)| {
            match control.lock.try_ticket(ticket) {
                Ok(()) => {
                    self.holders.push(origin);
                    protocol.confirm_to(origin, counter);
                }
                Err(_) if self.exposure.is_lock_lost(control) => {
                    control.lock.withdraw(ticket);
                    protocol.refuse_to(origin, counter);
                }
                Err(Refusal::HeldBack(delay)) => {
                    protocol.look_again_within(delay);
                    return true;
                }
                Err(Refusal::Busy) => return true,
            }
            false
        });
        !self.waiting.is_empty()
    }

    fn lose(&mut self, protocol: &mut Protocol, peer: Peer) {
        let Some(rank) = self.group.rank_of(peer) else { return };
        let control = self.exposure.control();
        protocol.write_off(Counter { set: self.counters, target: rank.0 });
        self.waiting.iter().filter(|it| it.0 == peer).for_each(|&(_, ticket, _)| control.lock.withdraw(ticket));
        self.waiting.retain(|it| it.0 != peer);
        if self.holders.contains(&peer) {
            control.is_lock_lost.store(true, Release);
        }
        self.exposure.wake_neighbours();
    }
}
