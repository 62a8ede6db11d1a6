//! Partitioned communication. Each partition leaves as a message of its own as soon as it is ready.
//!
//! When it is made, a send tells its receive how it is partitioned and which tags its partitions use. Those greetings
//! match in the order that the requests were made, as the standard asks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::start_receive;
use crate::boxed::boxed;
use crate::buffer::{Buffer, Scratch};
use crate::comm::Comm;
use crate::datatype::Datatype;
use crate::engine::{Address, Attendance, Engine, Persistent, Protocol, Request, SendMode, State, Steps};
use crate::envelope::{Context, Envelope, Lane, Rank, Source, Tag};
use crate::error::{Error, Result};
use crate::runtime::{Roster, Runtime};
use crate::status::{Completion, Status};
use crate::{ensure, error};

/// Keeps the partitions' tags apart from the program's, which the greetings use.
const PARTITION: u32 = 1 << 30;

/// The first tag, the number of partitions, and the bytes in each.
type Greeting = [usize; 3];

struct PartitionedSend {
    roster: Arc<Roster>,
    to: Option<Address>,
    buffer: Buffer<'static>,
    /// The elements of each partition.
    count: usize,
    ready: Vec<bool>,
}

struct PartitionedReceive {
    comm: Comm,
    status: Status,
    buffer: Buffer<'static>,
    partitions: usize,
    /// The receive of the greeting, and where it goes.
    greeting: Mutex<Option<(Request, Box<Greeting>)>>,
    /// The sender's greeting, and which of its partitions have arrived in this round.
    sender: OnceLock<(Greeting, Arc<[AtomicBool]>)>,
}

fn partition_tag(first: u32, partition: usize) -> u32 {
    first.wrapping_add(partition as u32) & Tag::MAX.0 | PARTITION
}

impl Comm {
    /// `MPI_Psend_init`, for a `buffer` of this many equal `partitions`.
    pub fn psend_init(
        &self,
        buffer: &Buffer<'static>,
        partitions: usize,
        to: Option<Rank>,
        tag: Tag,
    ) -> Result<Request> {
        let limit = Request::limit(self.runtime().process().channel()) as usize / 2;
        ensure!(partitions <= limit, Count, "{partitions} partitions are more than the limit of {limit}");
        let (runtime, tag, count) =
            (self.runtime(), tag.checked()?, buffer.count().checked_div(partitions).unwrap_or(0));
        let address = |rank| self.participants().address(self.targets().check(rank)?, Lane::Partitioned, tag);
        let mut to = to.map(address).transpose()?;
        if let Some(to) = &mut to {
            let first_tag = self.reserve_partition_tags(partitions as u32);
            let greeting = [first_tag as usize, partitions, count * buffer.datatype().size()].map(usize::to_ne_bytes);
            runtime.free_request(runtime.send_bytes(*to, greeting.as_flattened(), SendMode::Standard)?)?;
            to.envelope = to.envelope.with_tag(first_tag);
        }
        let roster = Arc::clone(self.participants());
        let send = PartitionedSend { roster, to, buffer: buffer.clone(), count, ready: vec![false; partitions] };
        runtime.lock().create_persistent(Box::new(send))
    }

    /// `MPI_Precv_init`, for a `buffer` of this many equal `partitions`.
    pub fn precv_init(
        &self,
        buffer: &Buffer<'static>,
        partitions: usize,
        source: Option<Rank>,
        tag: Tag,
    ) -> Result<Request> {
        let (tag, mut status, mut greeting) = (Some(tag.checked()?), Status::NULL, None);
        if let Some(source) = source {
            status = Status { source: Source::Rank(self.targets().check(source)?), tag, ..Status::EMPTY };
            let (mut engine, mut words) = (self.runtime().lock(), Box::<Greeting>::default());
            let (request, lane) = (engine.create_request()?, self.context().lane(Lane::Partitioned));
            let room = Buffer::of_words(&mut words[..]);
            // SAFETY: the words are read after the receive is awaited, and are leaked if it never is (rule 3 of
            // buffers).
            let into = unsafe { room.assume_static() };
            start_receive(&mut engine, self.participants(), request, Envelope::new(lane, status.source, tag), into);
            drop(room);
            greeting = Some((request, words));
        }
        let (comm, buffer, greeting) = (self.clone(), buffer.clone(), greeting.into());
        let receive = PartitionedReceive { comm, status, buffer, partitions, greeting, sender: OnceLock::new() };
        self.runtime().lock().create_persistent(Box::new(Arc::new(receive)))
    }
}

impl Persistent for PartitionedSend {
    fn start(&mut self, engine: &mut Engine, request: Request, _: &mut Option<Steps>) -> Result<()> {
        self.ready.fill(false);
        engine.start_counted(request, Context::SELF, self.ready.len());
        Ok(())
    }

    fn is_partitioned(&self) -> bool {
        true
    }
}

impl Persistent for Arc<PartitionedReceive> {
    fn start(&mut self, engine: &mut Engine, request: Request, steps: &mut Option<Steps>) -> Result<()> {
        let (receive, context) = (Arc::clone(self), self.comm.context());
        engine.start_counted(request, context, 1);
        let future = boxed!(async move { Completion::from_result(receive.round().await, context) });
        *steps = Some(Steps { future, attendance: Attendance::Eventual });
        Ok(())
    }

    fn is_partitioned(&self) -> bool {
        true
    }
}

impl Drop for PartitionedReceive {
    /// The greeting still belongs to this request, and must not match a later one.
    fn drop(&mut self) {
        std::mem::forget(self.greeting.get_mut().ok().and_then(Option::take));
    }
}

impl PartitionedReceive {
    /// One round, from a start to its completion.
    async fn round(&self) -> Result<Status> {
        let runtime = self.comm.runtime();
        let greeting = self.greeting.lock().ok().and_then(|mut greeting| greeting.take());
        if let Some((request, words)) = greeting {
            runtime.completion(request).await.into_result()?;
            self.sender.get_or_init(|| (*words, (0..words[1]).map(|_| false.into()).collect()));
        }
        let Some(&([first_tag, partitions, len], ref arrived)) = self.sender.get() else {
            // There is no sender, or an earlier round has failed to hear from it.
            let sender =
                if let Source::Rank(rank) = self.status.source { Some(self.comm.targets().peer(rank)) } else { None };
            return self.comm.participants().check_messages(&runtime.lock(), sender).map(|()| self.status);
        };
        let (total, room, size) = (partitions * len, self.buffer.len(), self.buffer.datatype().size());

        // The sender's partitions may end inside one of our elements. Then they are collected, and unpacked at the end.
        let staged = (total > room || size == 0 || !len.is_multiple_of(size))
            .then(|| Scratch::new(total, &Datatype::BYTE))
            .transpose()?;
        // SAFETY: every receive is awaited below, while the scratch lives (rules 3 and 4 of buffers).
        let staging = staged.as_ref().map(|staged| (unsafe { staged.buffer().assume_static() }, len));
        let (into, count) = staging.unwrap_or_else(|| (&self.buffer, len / size));
        let mut requests = Vec::new();
        for (partition, flag) in arrived.iter().enumerate() {
            flag.store(false, Ordering::Relaxed);
            let mut engine = runtime.lock();
            let request = engine.create_request().unwrap_or_else(|error| runtime.process().fatal(error));
            if staged.is_none() {
                let arrived = Arc::<[AtomicBool]>::clone(arrived);
                let note =
                    move |_: &mut _, error: Option<Error>| arrived[partition].store(error.is_none(), Ordering::Release);
                engine.on_completion(request, Box::new(note));
            }
            let tag = Some(Tag(partition_tag(first_tag as u32, partition)));
            let pattern = Envelope::new(self.comm.context().lane(Lane::Partitioned), self.status.source, tag);
            let room = into.elements(partition * count..(partition + 1) * count);
            start_receive(&mut engine, self.comm.participants(), request, pattern, &room);
            requests.push(request);
        }
        let mut outcome = Ok(Status::EMPTY);
        for request in requests {
            outcome = outcome.and(runtime.completion(request).await.into_result());
        }
        outcome?;
        staged.inspect(|staged| staged.buffer().copy_to(&self.buffer));
        ensure!(total <= room, Truncate, "the partitions sent have {total} bytes, but the receive buffer holds {room}");
        Ok(Status { bytes: total, ..self.status })
    }

    fn has_arrived(&self, partition: usize) -> bool {
        let own = self.buffer.len() / self.partitions;
        self.sender.get().is_some_and(|([.., len], arrived)| {
            let covering = partition * own / len.max(&1)..((partition + 1) * own).div_ceil(*len.max(&1));
            // An empty partition covers nothing, yet has not arrived before it is sent.
            let covering = if own == 0 { partition..partition + 1 } else { covering };
            arrived.get(covering).is_some_and(|flags| flags.iter().all(|flag| flag.load(Ordering::Acquire)))
        })
    }
}

impl Runtime {
    /// `MPI_Pready`: sends a partition of a started partitioned send.
    pub fn partition_ready(&self, request: Request, partition: usize) -> Result<()> {
        let channel = self.channel_of(request);
        let mut engine = channel.lock();
        let is_started = engine.state(request)? != State::Inactive;
        let Some(send) = engine.persistent::<PartitionedSend>(request).filter(|_| is_started) else {
            return Err(error!(Request, "the request is not a partitioned send that has been started"));
        };
        let partitions = send.ready.len();
        let ready = send.ready.get_mut(partition);
        let ready =
            ready.ok_or_else(|| error!(Arg, "there is no partition {} among {partitions}", partition as isize))?;
        ensure!(!std::mem::replace(ready, true), Arg, "partition {partition} has been marked ready already");
        let buffer = send.buffer.elements(partition * send.count..(partition + 1) * send.count);
        let Some(mut to) = send.to else {
            engine.count_event(request);
            return Ok(());
        };
        to.envelope = to.envelope.with_tag(partition_tag(to.envelope.raw_tag(), partition));
        let (roster, part) = (Arc::clone(&send.roster), engine.create_request()?);
        let context = roster.context();
        let count = move |protocol: &mut Protocol, error: Option<Error>| {
            error.into_iter().for_each(|error| protocol.set_error(request, error, context));
            protocol.count_event(request);
        };
        engine.detach(part);
        engine.on_completion(part, Box::new(count));
        match roster.is_disturbed().then(|| roster.check_messages(&engine, Some(to.peer))) {
            Some(Err(error)) => engine.abort(part, error, context),
            _ => _ = engine.send(Some(part), to, &buffer, SendMode::Standard)?,
        }
        engine.poll_if_due();
        channel.leave(engine, part);
        Ok(())
    }

    /// `MPI_Parrived`.
    pub fn partition_arrived(&self, request: Request, partition: usize) -> Result<bool> {
        let channel = self.channel_of(request);
        channel.progress();
        let mut engine = channel.lock();
        let is_over = engine.state(request)? != State::Active;
        let receive = engine.persistent::<Arc<PartitionedReceive>>(request);
        let receive = receive.ok_or_else(|| error!(Request, "the request is not a partitioned receive"))?;
        let partitions = receive.partitions;
        ensure!(partition < partitions, Arg, "there is no partition {} among {partitions}", partition as isize);
        Ok(is_over || receive.has_arrived(partition))
    }
}
