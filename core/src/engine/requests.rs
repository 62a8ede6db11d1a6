//! The table of requests.

use std::any::Any;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::bsend::Block;
use super::check::Checked;
use super::counters::Counted;
use super::operation::Operation;
use super::tasks::{Steps, Task};
use super::{Engine, Protocol};
use crate::channel::Channel;
use crate::envelope::{Context, Lane};
use crate::error;
use crate::error::{Error, Result};
use crate::status::{Completion, Status};

const INDEX_BITS: u32 = 22;
const ID_BITS: u32 = 26;
/// Enough free slots that a stale handle stays stale for a thousand requests, few enough to stay in the cache.
const FIRST_SLOTS: usize = 64;
const NONE: u32 = u32::MAX;

/// Names a pending operation, in 26 bits: a place, and a generation that exposes most stale copies. Each channel's table
/// has its own part of the places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request(u32);

impl Request {
    /// How many requests a channel can have at once.
    #[inline(always)]
    pub(crate) fn limit(channel: Channel) -> u32 {
        (1 << INDEX_BITS) / channel.parts()
    }

    /// The id as a number below 2^26.
    #[inline]
    pub fn bits(self) -> u32 {
        self.0
    }

    /// The inverse of [`Request::bits`]. The number is checked when it is used.
    #[inline]
    pub fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// The number of the channel that it belongs to, in a process that has so many `channels`.
    #[inline(always)]
    pub(crate) fn channel(self, channels: usize) -> usize {
        ((self.0 as usize % (1 << INDEX_BITS)) * channels.next_power_of_two()) >> INDEX_BITS
    }
}

/// A request's state, as the standard names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Inactive,
    Active,
    Complete,
}

/// What each start of a persistent request does.
pub(crate) trait Persistent: Any + Send {
    /// Starts the inactive `request`, and sets the `steps` that are to complete it if the engine does not.
    ///
    /// They are no part of the result, which so fits a register. Copying it from memory would wait for a send's stores.
    fn start(&mut self, engine: &mut Engine, request: Request, steps: &mut Option<Steps>) -> Result<()>;

    /// Nothing can end a round of a partitioned request but all its partitions.
    fn is_partitioned(&self) -> bool {
        false
    }
}

/// The program's side of a generalized request. Its methods are called with no lock held.
pub trait Generalized: Send + Sync {
    /// Gives the status of the complete operation, and its error if any.
    fn query(&self) -> (Status, Option<Error>);
    /// Releases what the operation holds.
    fn free(&self) -> Result<()>;
    /// Tries to cancel the operation, which may be `complete` already.
    fn cancel(&self, complete: bool) -> Result<()>;
}

/// Runs under the engine's lock when a request completes, on any thread. It is given the request's error.
pub(crate) type Callback = Box<dyn FnOnce(&mut Protocol, Option<Error>) + Send>;

/// What few requests need, kept out of line.
#[derive(Default)]
pub(super) struct Extra {
    pub(super) error: Option<Error>,
    /// The context that the error is raised on, unless the operation has it.
    pub(super) raised_on: Option<Context>,
    /// The error of a send that has been aborted, unless its receiver has matched it by now.
    pub(super) if_withdrawn: Option<Error>,
    pub(super) generalized: Option<Arc<dyn Generalized>>,
    pub(super) callback: Option<Callback>,
    pub(super) counted: Option<Counted>,
    /// The part of an attached buffer that it sends from.
    pub(super) block: Option<Block>,
    pub(super) checked: Option<Box<Checked>>,
}

pub(super) struct Slot {
    id: Request,
    next_free: u32,
    /// Nobody will wait for the request, so it is freed when it completes.
    pub(super) is_detached: bool,
    pub(super) is_persistent: bool,
    /// It is taken out while it starts the request.
    pub(super) persistent: Option<Box<dyn Persistent>>,
    /// The task that awaits it.
    pub(super) task: Option<Task>,
    pub(super) extra: Option<Box<Extra>>,
    pub(super) operation: Operation,
}

impl Slot {
    #[inline(always)]
    pub(super) fn id(&self) -> Request {
        self.id
    }

    pub(super) fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    /// Whether nothing has to happen when it completes.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        !self.is_detached && self.task.is_none() && self.extra.is_none()
    }

    pub(super) fn state(&self) -> State {
        match &self.operation {
            Operation::Inactive => State::Inactive,
            operation if operation.is_under_way() => State::Active,
            _ => State::Complete,
        }
    }

    /// The outcome of a request that is not active.
    #[inline(always)]
    pub(super) fn completion(&self) -> Completion {
        let context = match self.operation {
            Operation::Sent { to, .. } => to.envelope.context,
            Operation::Received { envelope, .. } => envelope.context,
            Operation::Done { context, .. } => context,
            _ => Context::SELF,
        };
        let error =
            self.extra.as_ref().and_then(|extra| extra.error.clone().or_else(|| extra.checked.as_ref()?.error()));
        let context = self.extra.as_ref().and_then(|extra| extra.raised_on).unwrap_or(context);
        Completion {
            status: self.operation.status().unwrap_or(Status::EMPTY),
            error,
            context: context.lane(Lane::PointToPoint),
            persists: self.is_persistent,
        }
    }
}

/// Slots are reused oldest first.
pub(super) struct Requests {
    slots: Vec<Slot>,
    first_free: u32,
    last_free: u32,
    /// The first slot's id at first, and the bits of an id that give its slot.
    first_id: u32,
    index_mask: u32,
}

impl Requests {
    pub(super) fn new(channel: Channel) -> Self {
        let (first_id, index_mask) = (channel.number() as u32 * Request::limit(channel), Request::limit(channel) - 1);
        Self { slots: Vec::new(), first_free: NONE, last_free: NONE, first_id, index_mask }
    }

    #[inline(always)]
    pub(super) fn index_of(&self, request: Request) -> u32 {
        request.0 & self.index_mask
    }

    /// A new, inactive request.
    #[inline(always)]
    pub(super) fn create(&mut self) -> Result<Request> {
        if !self.has_free() {
            self.grow()?;
        }
        Ok(self.take_free().expect("the table has grown").id)
    }

    #[inline(always)]
    pub(super) fn has_free(&self) -> bool {
        self.first_free != NONE
    }

    /// The slot of a new, inactive request, unless the table would have to grow.
    #[inline(always)]
    pub(super) fn take_free(&mut self) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(self.first_free as usize)?;
        self.first_free = slot.next_free;
        slot.operation.overwrite(Operation::Inactive);
        Some(slot)
    }

    #[cold]
    fn grow(&mut self) -> Result<()> {
        let len = self.slots.len();
        if len > self.index_mask as usize {
            return Err(error!(NoMem, "{len} requests are pending, which is the limit; complete or free some"));
        }
        let last = (len + FIRST_SLOTS - 1) as u32;
        self.slots.extend((len as u32..=last).map(|index| Slot {
            id: Request(self.first_id + index),
            next_free: if index == last { NONE } else { index + 1 },
            is_detached: false,
            is_persistent: false,
            persistent: None,
            task: None,
            extra: None,
            operation: Operation::Free,
        }));
        (self.first_free, self.last_free) = (len as u32, last);
        Ok(())
    }

    /// Frees a request that is not active.
    pub(super) fn free(&mut self, request: Request) {
        let slot = &mut self[request];
        (slot.is_detached, slot.is_persistent, slot.persistent, slot.extra) = (false, false, None, None);
        self.recycle(request);
    }

    #[inline(always)]
    fn recycle(&mut self, request: Request) {
        let (index, slot) = (self.index_of(request), &mut self[request]);
        slot.id.0 = (request.0 + (1 << INDEX_BITS)) & ((1 << ID_BITS) - 1);
        slot.next_free = NONE;
        slot.operation.overwrite(Operation::Free);
        if self.has_free() {
            self.slots[self.last_free as usize].next_free = index;
        } else {
            self.first_free = index;
        }
        self.last_free = index;
    }

    /// Frees a complete request that has nothing to drop, or makes it inactive if it persists. It must have nothing to
    /// `report` but its status, and that it persists.
    #[inline(always)]
    pub(super) fn take_plain<T>(&mut self, request: Request, report: impl FnOnce(Status, bool) -> T) -> Option<T> {
        let index = self.index_of(request) as usize;
        let slot = self.slots.get_mut(index).filter(|slot| slot.id == request && slot.extra.is_none())?;
        if slot.is_persistent {
            let status = slot.operation.status()?;
            slot.operation.overwrite(Operation::Inactive);
            return Some(report(status, true));
        }
        // Each usual kind is reported by code of its own, in which most of the status is constant.
        let reported = match slot.operation {
            Operation::Sent { .. } => report(Status::EMPTY, false),
            Operation::Received { envelope, bytes, .. } => report(Status::exact(envelope, bytes), false),
            _ => report(slot.operation.status()?, false),
        };
        self.recycle(request);
        Some(reported)
    }

    /// The slot of an id from outside, unless that is stale or made up.
    #[inline(always)]
    pub(super) fn get(&mut self, request: Request) -> Option<&mut Slot> {
        let index = self.index_of(request) as usize;
        let slot = self.slots.get_mut(index)?;
        (slot.id == request && !matches!(slot.operation, Operation::Free)).then_some(slot)
    }

    /// The slot of a request that the program may name.
    #[inline(always)]
    pub(super) fn named(&mut self, request: Request) -> Result<&mut Slot> {
        self.get(request).filter(|slot| !slot.is_detached).ok_or_else(|| stale(request))
    }

    #[inline(always)]
    pub(super) fn is_active(&self, request: Request) -> bool {
        let slot = self.slots.get(self.index_of(request) as usize);
        slot.is_some_and(|slot| slot.id == request && slot.operation.is_under_way() && !slot.is_detached)
    }

    /// Whether a request is under way, even if the program has freed it.
    #[inline]
    pub(super) fn is_under_way(&self, request: Request) -> bool {
        self[request].id == request && self[request].operation.is_under_way()
    }

    pub(super) fn slots(&self) -> &[Slot] {
        &self.slots
    }

    #[inline(always)]
    pub(super) fn at(&mut self, index: u32) -> &mut Slot {
        &mut self.slots[index as usize]
    }
}

#[cold]
pub(super) fn stale(request: Request) -> Error {
    error!(Request, "request {:#x} was never made, or has been completed or freed", request.bits())
}

impl Index<Request> for Requests {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, request: Request) -> &Slot {
        &self.slots[self.index_of(request) as usize]
    }
}

impl IndexMut<Request> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, request: Request) -> &mut Slot {
        self.at(self.index_of(request))
    }
}
