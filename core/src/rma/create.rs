//! Making and freeing windows.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::{Arc, Mutex};

use ferrule_transports::{NodeMemory, Span};

use super::control::{Control, Updater};
use super::holdings::{Holdings, Memory};
use super::memory::{SharedParts, alignment, improvise_node};
use super::near::{NearPart, Succession};
use super::origin::RemotePart;
use super::target::{Exposure, Server, Sharer};
use super::{Allocation, Flavor, HINTS, Part, Target, Window};
use crate::buffer::is_on_gpu;
use crate::coll::Team;
use crate::comm::Comm;
use crate::engine::{Counter, HandlerId, RemoteKey};
use crate::envelope::Rank;
use crate::error::Result;
use crate::info::Info;
use crate::{ensure, error};

/// The memory that the library provides for a window.
struct Backing {
    shared: Option<SharedParts>,
    private: Option<Allocation>,
    /// The ranks that have `shared` in common.
    sharers: Vec<Rank>,
    /// Whether they use each other's control words themselves, for which they must be able to wake each other.
    is_direct: bool,
}

impl Backing {
    /// Takes the node's shared memory if there is room in it. Otherwise a shared window gets a file of its own, any
    /// other gets private memory, and both are served by messages. The program's own memory needs only control words.
    async fn find(comm: &Comm, all: Team<'_>, flavor: Flavor, len: usize, hints: &Info) -> Result<Self> {
        let (runtime, me, neighbours) = (comm.runtime(), comm.rank(), comm.neighbours());
        let mut backing = Self { shared: None, private: None, sharers: vec![me], is_direct: false };
        let (len, hints) = if flavor.is_lent() { (0, &Info::new()) } else { (len, hints) };
        let is_shared = flavor == Flavor::Shared && comm.size() > 1;
        let packed = is_shared && hints.flag("alloc_shared_noncontig") != Some(true);
        let are_enough = if is_shared { neighbours.len() == comm.size() } else { neighbours.len() > 1 };
        let mut shortage = None;
        if let Some(node) = runtime.process().node_memory().filter(|_| are_enough) {
            let team = all.subset(&neighbours, neighbours.partition_point(|&rank| rank < me));
            match SharedParts::allocate(team, node, len, alignment(hints), packed).await {
                Ok(parts) => {
                    return Ok(Self { shared: Some(parts), sharers: neighbours, is_direct: true, ..backing });
                }
                Err(error) if error.is_interruption() => return Err(error),
                Err(error) => shortage = Some(error),
            }
        }
        if is_shared {
            let apart =
                neighbours.len() < comm.size() && comm.group().peers().all(|peer| runtime.process().is_in_job(peer));
            ensure!(!apart, RmaShared, "the ranks are not all on one node");
            let node = improvise_node(comm, all).await?;
            backing.shared = Some(SharedParts::allocate(all, &node, len, alignment(hints), packed).await?);
            backing.sharers = (0..comm.size()).map(Rank::at).collect();
        } else if !flavor.is_lent() {
            backing.private = Some(runtime.allocate(len, hints)?);
        }
        shortage.inspect(|cause| runtime.process().warn_of_shared_memory(cause));
        Ok(backing)
    }
}

impl Window {
    /// A window over memory that the program lends until the window is freed.
    pub fn create(comm: &Comm, memory: Span, unit: usize, hints: &Info) -> Result<Self> {
        Self::new(comm, Flavor::Create, Part { base: memory.start(), len: memory.len(), unit }, hints)
    }

    /// A window over new memory, which the ranks of a node map from each other.
    pub fn allocate(comm: &Comm, len: usize, unit: usize, hints: &Info) -> Result<Self> {
        Self::new(comm, Flavor::Allocate, Part { base: ptr::null_mut(), len, unit }, hints)
    }

    /// A window over new memory that all ranks map, with no gaps between their parts unless the hints allow it.
    pub fn allocate_shared(comm: &Comm, len: usize, unit: usize, hints: &Info) -> Result<Self> {
        Self::new(comm, Flavor::Shared, Part { base: ptr::null_mut(), len, unit }, hints)
    }

    /// A window with no memory yet, in which displacements are addresses.
    pub fn dynamic(comm: &Comm, hints: &Info) -> Result<Self> {
        Self::new(comm, Flavor::Dynamic, Part { base: ptr::null_mut(), len: 0, unit: 1 }, hints)
    }

    fn new(comm: &Comm, flavor: Flavor, own: Part, hints: &Info) -> Result<Self> {
        ensure!(!comm.is_inter(), Comm, "a window needs an intracommunicator");
        ensure!(own.unit > 0, Disp, "the displacement unit is not positive");
        let comm = comm.dup_with(None)?;
        comm.participants().make_private();
        let runtime = comm.runtime().clone();
        runtime.block_on(Self::assemble(comm, flavor, own, hints))
    }

    async fn assemble(comm: Comm, flavor: Flavor, mut own: Part, hints: &Info) -> Result<Self> {
        let (runtime, me) = (comm.runtime(), comm.rank());
        let call = comm.call(comm.next_tag())?;
        let (all, neighbours) = (call.local(), comm.neighbours());
        let Backing { shared, private, sharers, is_direct } =
            all.agree(Backing::find(&comm, all, flavor, own.len, hints).await).await?;
        let place = sharers.partition_point(|&rank| rank < me);
        let parts = shared.as_ref().filter(|_| !flavor.is_lent());
        own.base = parts.map(|it| it.start(place)).or(private.as_ref().map(|it| it.start())).unwrap_or(own.base);
        let own_control = Box::<Control>::default();
        let control = shared.as_ref().map_or(&raw const *own_control, |shared| shared.control(place));

        let is_direct_for = |rank: Rank| rank == me || is_direct && sharers.binary_search(&rank).is_ok();
        let is_mapped = |rank: Rank| rank == me || is_direct_for(rank) && !flavor.is_lent();
        let has_remote = !(0..comm.size()).map(Rank::at).all(is_mapped);
        // SAFETY: the memory lasts until the window is freed (rule 1), and epochs order the accesses (rule 3).
        let memory = (flavor != Flavor::Dynamic).then(|| unsafe { Span::new(own.base, own.len) });
        // Neither an adapter nor another process reaches GPU memory, so this rank serves every access to that.
        let has_gpu_memory = flavor == Flavor::Create && memory.is_some_and(is_on_gpu);
        let reachable = memory.filter(|memory| !memory.is_empty() && !has_gpu_memory);
        let members = |(node, shared): (&Arc<NodeMemory>, &SharedParts)| {
            let sharer = |(place, &rank)| {
                Some(Sharer { member: node.member(comm.group().peer(rank))?, control: shared.control(place) })
            };
            (Arc::clone(node), sharers.iter().enumerate().filter_map(sharer).collect())
        };
        let to_wake = runtime.process().node_memory().filter(|_| is_direct).zip(shared.as_ref()).map(members);
        let exposure = Arc::new(Exposure {
            memory,
            attached: Mutex::default(),
            has_gpu_memory: has_gpu_memory.into(),
            control,
            neighbours: to_wake,
        });
        let (handler, counters, (pin, key)) = {
            let (mut engine, spans_nodes) = (runtime.lock(), neighbours.len() < comm.size());
            let exposed = reachable.filter(|_| spans_nodes).and_then(|it| engine.expose(it));
            let counters = engine.counters().open(comm.size(), comm.context());
            let server = |id| Box::new(Server::new(id, Arc::clone(&exposure), &comm, counters)) as _;
            (engine.add_handler(has_remote, server), counters, exposed.unzip())
        };
        let memory = ManuallyDrop::new(Memory { shared, _private: private, _control: own_control });
        let holdings = Holdings { handler, counters, pin, memory };
        let shared = holdings.memory.shared.as_ref();
        let parts = shared.filter(|_| !flavor.is_lent());
        let [a, b, c, d, e, f, g] = RemoteKey::to_words(key);
        let address = reachable.map_or(0, |memory| memory.start().expose_provenance() as u64);
        let row = [address, own.len as u64, own.unit as u64, handler.0.into(), a, b, c, d, e, f, g];
        let rows = all.allgather_words(row).await.inspect_err(|_| holdings.retire(runtime))?;

        let target = |(rank, &[address, len, unit, handler, key @ ..]): (Rank, &[u64; 11])| {
            let place = sharers.binary_search(&rank).ok();
            let base =
                parts.zip(place).map_or(if rank == me { own.base } else { ptr::null_mut() }, |(it, at)| it.start(at));
            let control = shared.zip(place).map_or(control, |(shared, at)| shared.control(at));
            // Only the owner of a dynamic window knows what may be accessed.
            let node = runtime
                .process()
                .node_memory()
                .filter(|_| flavor == Flavor::Create && address != 0 && rank != me && is_direct_for(rank));
            let neighbour = node.and_then(|node| node.neighbour(node.member(comm.group().peer(rank))?));
            Target {
                part: Part { base, len: len as usize, unit: unit as usize },
                control: if is_direct_for(rank) { control } else { ptr::null() },
                mapped: if is_mapped(rank) { control } else { ptr::null() },
                near: neighbour.map(|neighbour| NearPart::new(neighbour, address as usize).into()),
                remote: RemotePart::new(
                    comm.group().peer(rank),
                    HandlerId(handler as u32),
                    RemoteKey::from_words(key),
                    Counter { set: counters, target: rank.0 },
                ),
                access: 0.into(),
            }
        };
        let targets = (0..).map(Rank).zip(&rows).map(target).collect();
        let mut in_force = Info::of(HINTS);
        in_force.update(hints);
        Ok(Self {
            comm: comm.clone(),
            exposure,
            updater: Updater::on(runtime.process().node_memory()),
            counters,
            flavor,
            targets,
            has_remote,
            fenced: false.into(),
            fence_used: false.into(),
            idle_syncs: 0.into(),
            succession: Succession::new(),
            epochs: Mutex::default(),
            hints: Mutex::new(in_force),
            holdings,
        })
    }

    /// Fails if an epoch is open, in which case [`Window::free`] would too.
    pub fn check_closed(&self) -> Result<()> {
        self.open_epoch().map_or(Ok(()), |epoch| Err(error!(RmaSync, "the window is still {epoch}")))
    }

    /// Frees the window, together with its other ranks. After a loss it fails, but the window is gone all the same.
    pub fn free(self) -> Result<()> {
        self.check_closed()?;
        // A fence must not match it, since the memory would then be freed under another rank's epoch.
        let (flushed, met) = (self.flush_targets(None, true), self.comm.last_barrier());
        // SAFETY: every rank flushes before the barrier, and `self` ends here.
        unsafe { self.holdings.free(&self.comm, met.is_ok()) }.and(met).and(flushed)
    }
}
