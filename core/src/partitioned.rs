//! Partitioned communication. Each partition leaves as a message of its own as soon as it is ready.
//!
//! When it is made, a send tells its receive how it is partitioned and which tags its partitions use. Those greetings
//! match in the order that the requests were made, as the standard asks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::engine::requests::State;
use crate::engine::{Address, Engine};
use crate::envelope::{Envelope, Lane};
use crate::request::{Persistent, slot_of};
use crate::runtime::bytes::lend;
use crate::{
    Buffer, Comm, Completion, Datatype, Rank, Request, Result, Runtime, Scratch, Source, Status, Tag, ensure, error,
};

/// Keeps the partitions' tags apart from the program's, which the greetings use.
const PARTITION: u32 = 1 << 30;

/// The first tag, the number of partitions, and the bytes in each.
type Greeting = [usize; 3];

pub(crate) struct PartitionedSend {
    to: Option<Address>,
    /// The first partition.
    first: Buffer,
    ready: Vec<bool>,
}

pub(crate) struct PartitionedReceive {
    comm: Comm,
    status: Status,
    buffer: Buffer,
    partitions: usize,
    /// The receive of the greeting, and where it goes.
    greeting: std::sync::Mutex<Option<(Request, Box<Greeting>)>>,
    /// The sender's greeting, and which of its partitions have arrived in this round.
    sender: OnceLock<(Greeting, Arc<[AtomicBool]>)>,
}

fn partition_tag(first: u32, partition: usize) -> u32 {
    first.wrapping_add(partition as u32) & Tag::MAX.0 | PARTITION
}

impl Comm {
    /// `MPI_Psend_init`, for this many `partitions` like the `first`.
    pub fn psend_init(&self, first: &Buffer, partitions: usize, to: Option<Rank>, tag: Tag) -> Result<Request> {
        ensure!(
            partitions <= Request::LIMIT / 2,
            Count,
            "{partitions} partitions are more than the limit of {}",
            Request::LIMIT / 2
        );
        let tag = tag.checked()?;
        let mut to = to.map(|rank| self.address(self.targets().check(rank)?, Lane::Partitioned, tag)).transpose()?;
        if let Some(to) = &mut to {
            let first_tag = self.collectives().reserve_partition_tags(partitions as u32);
            let (runtime, address) = (self.runtime().clone(), *to);
            let greeting = [first_tag as usize, partitions, first.len()].map(usize::to_ne_bytes);
            let greet =
                async move { runtime.send_bytes(address, greeting.as_flattened()).await.map(|()| Status::EMPTY) };
            self.runtime().free_request(self.runtime().spawn(self.context(), greet)?)?;
            to.envelope = to.envelope.with_tag(first_tag);
        }
        self.runtime().persist(Persistent::PartitionedSend(PartitionedSend {
            to,
            first: first.clone(),
            ready: vec![false; partitions],
        }))
    }

    /// `MPI_Precv_init`, for this many `partitions` like the `first`.
    pub fn precv_init(&self, first: &Buffer, partitions: usize, source: Option<Rank>, tag: Tag) -> Result<Request> {
        let count = first
            .count()
            .checked_mul(partitions)
            .ok_or_else(|| error!(Count, "the partitions are too long together"))?;
        let (buffer, tag) = (first.elements(0, count), Some(tag.checked()?));
        let (mut status, mut greeting) = (Status::NULL, None);
        if let Some(source) = source {
            status = Status { source: Source::Rank(self.targets().check(source)?), tag, ..Status::EMPTY };
            let (mut engine, mut words) = (self.runtime().lock(), Box::<Greeting>::default());
            let request = engine.protocol.requests.create()?;
            // SAFETY: the words are read after the receive is awaited, and are leaked if it never is.
            engine.receive(
                request,
                Envelope::new(self.context().lane(Lane::Partitioned), status.source, tag),
                &unsafe { lend(&mut words[..]) },
            );
            greeting = Some((request, words));
        }
        let receive = PartitionedReceive {
            comm: self.clone(),
            status,
            buffer,
            partitions,
            greeting: greeting.into(),
            sender: OnceLock::new(),
        };
        self.runtime().persist(Persistent::PartitionedReceive(Arc::new(receive)))
    }
}

impl Drop for PartitionedReceive {
    /// The greeting still belongs to this request, and must not match a later one.
    fn drop(&mut self) {
        std::mem::forget(self.greeting.get_mut().ok().and_then(Option::take));
    }
}

impl PartitionedSend {
    pub(crate) fn start(&mut self, engine: &mut Engine, request: Request) {
        self.ready.fill(false);
        engine.protocol.begin_other(request, Envelope::EMPTY, self.ready.len());
    }
}

impl PartitionedReceive {
    /// One round, from a start to its completion.
    pub(crate) async fn round(self: Arc<Self>) -> Completion {
        Completion::from_result(self.receive().await, self.comm.context())
    }

    async fn receive(&self) -> Result<Status> {
        let runtime = self.comm.runtime();
        let greeting = self.greeting.lock().ok().and_then(|mut greeting| greeting.take());
        if let Some((request, words)) = greeting {
            runtime.completion(request).await.into_result()?;
            self.sender.get_or_init(|| (*words, (0..words[1]).map(|_| false.into()).collect()));
        }
        let Some(&([first_tag, partitions, len], ref arrived)) = self.sender.get() else { return Ok(self.status) };
        let (total, room, size) = (partitions * len, self.buffer.len(), self.buffer.datatype().size());

        // The sender's partitions may end inside one of our elements. Then they are collected, and unpacked at the end.
        let staged = (total > room || size == 0 || !len.is_multiple_of(size))
            .then(|| Scratch::new(total, &Datatype::BYTE))
            .transpose()?;
        let (into, count) = staged.as_ref().map_or_else(|| (&self.buffer, len / size), |staged| (staged.buffer(), len));
        let mut requests = Vec::new();
        for (partition, flag) in arrived.iter().enumerate() {
            flag.store(false, Ordering::Relaxed);
            let mut engine = runtime.lock();
            let request = engine.protocol.requests.create().unwrap_or_else(|error| runtime.process().fatal(error));
            if staged.is_none() {
                let arrived = Arc::<[AtomicBool]>::clone(arrived);
                engine.protocol.requests[request].extra().then =
                    Some(Box::new(move |_| arrived[partition].store(true, Ordering::Release)));
            }
            let tag = Some(Tag(partition_tag(first_tag as u32, partition)));
            let pattern = Envelope::new(self.comm.context().lane(Lane::Partitioned), self.status.source, tag);
            engine.receive(request, pattern, &into.elements((partition * count) as isize, count));
            requests.push(request);
        }
        for request in requests {
            let _ = runtime.completion(request).await;
        }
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
        let mut engine = self.lock();
        let slot = slot_of(&mut engine.protocol.requests, request)?;
        let is_started = slot.state != State::Inactive;
        let Some(Persistent::PartitionedSend(send)) = slot.extra().persistent.as_deref_mut().filter(|_| is_started)
        else {
            return Err(error!(Request, "the request is not a partitioned send that has been started"));
        };
        let partitions = send.ready.len();
        let ready = send
            .ready
            .get_mut(partition)
            .ok_or_else(|| error!(Arg, "there is no partition {} among {partitions}", partition as isize))?;
        ensure!(!std::mem::replace(ready, true), Arg, "partition {partition} has been marked ready already");
        let (to, count) = (send.to, send.first.count());
        let buffer = send.first.elements((partition * count) as isize, count);
        let Some(mut to) = to else {
            engine.protocol.settle(request, 1);
            return Ok(());
        };
        to.envelope = to.envelope.with_tag(partition_tag(to.envelope.raw_tag(), partition));
        let part = engine.protocol.requests.create()?;
        let slot = &mut engine.protocol.requests[part];
        slot.state = State::Detached;
        slot.extra().then = Some(Box::new(move |protocol| protocol.settle(request, 1)));
        engine.send(part, to, &buffer, false);
        engine.poll_if_due();
        Ok(())
    }

    /// `MPI_Parrived`.
    pub fn partition_arrived(&self, request: Request, partition: usize) -> Result<bool> {
        self.progress();
        let mut engine = self.lock();
        let slot = slot_of(&mut engine.protocol.requests, request)?;
        let is_over = slot.state != State::Active;
        let Some(Persistent::PartitionedReceive(receive)) = slot.extra().persistent.as_deref() else {
            return Err(error!(Request, "the request is not a partitioned receive"));
        };
        ensure!(
            partition < receive.partitions,
            Arg,
            "there is no partition {} among {}",
            partition as isize,
            receive.partitions
        );
        Ok(is_over || receive.has_arrived(partition))
    }
}
