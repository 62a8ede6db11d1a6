//! The memory behind a window, and `MPI_Alloc_mem`.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Arc;

use ferrule_transports::{NodeHost, NodeMemory, Peer, SharedRegion, Span};

use super::control::Control;
use crate::coll::Team;
use crate::comm::{Comm, hashed_tag};
use crate::engine::Lease;
use crate::error::Result;
use crate::info::Info;
use crate::process::host_name;
use crate::runtime::Runtime;
use crate::{ensure, error};

const PAGE: usize = 4096;

/// Memory that is registered for RDMA at most once, however often it is sent from or received into.
pub struct Allocation {
    runtime: Runtime,
    start: NonNull<u8>,
    layout: Layout,
    pin: Option<Lease>,
}

// SAFETY: it owns its memory, and gives out only a raw pointer.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

pub(super) fn alignment(hints: &Info) -> usize {
    let wish = hints.get("mpi_minimum_memory_alignment").and_then(|text| text.trim().parse::<usize>().ok());
    wish.filter(|wish| wish.is_power_of_two()).unwrap_or(1)
}

impl Runtime {
    /// `MPI_Alloc_mem`: `len` uninitialised bytes, aligned to a cache line or as the hints ask.
    pub fn allocate(&self, len: usize, hints: &Info) -> Result<Allocation> {
        let no_memory = || error!(NoMem, "cannot allocate {len} bytes");
        let layout = Layout::from_size_align(len.max(1), alignment(hints).max(64)).map_err(|_| no_memory())?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(no_memory)?;
        // SAFETY: the memory lasts until the pin ends.
        let pin = self.lock().pin(unsafe { Span::new(start.as_ptr(), len) });
        Ok(Allocation { runtime: self.clone(), start, layout, pin: Some(pin) })
    }
}

impl Allocation {
    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(pin) = self.pin.take() {
            self.runtime.lock().unpin(pin);
        }
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// A region with a [`Control`] for each member of a team, and then each one's memory.
pub(super) struct SharedParts {
    region: SharedRegion,
    /// Where each member's memory starts. An empty part has a place only among parts with no gaps.
    offsets: Vec<Option<usize>>,
}

impl SharedParts {
    /// Allocates `len` bytes for the caller, at a multiple of its `alignment`. Parts that are `packed` have no gaps, so
    /// only the first is aligned, as strictly as any member asks.
    pub(super) async fn allocate(
        team: Team<'_>,
        node: &Arc<NodeMemory>,
        len: usize,
        alignment: usize,
        packed: bool,
    ) -> Result<Self> {
        let wishes =
            team.allgather_words([len as u64, alignment.max(align_of::<Control>()) as u64, packed.into()]).await?;
        let strictest = wishes.iter().fold(PAGE, |strictest, &[_, alignment, _]| strictest.max(alignment as usize));
        let (mut offsets, mut end) = (Vec::new(), (wishes.len() * size_of::<Control>()).next_multiple_of(strictest));
        for [len, alignment, packed] in wishes.iter().map(|wish| wish.map(|word| word as usize)) {
            let start = if packed != 0 { end } else { end.checked_next_multiple_of(alignment).unwrap_or(usize::MAX) };
            offsets.push(Some(start).filter(|_| len > 0 || packed != 0));
            end = start.saturating_add(len);
        }
        let no_memory = |error| error!(NoMem, "cannot allocate {end} bytes of shared memory: {error}");
        let allocated = (team.rank() == 0).then(|| node.allocate(end, strictest).map_err(no_memory));
        let offset = allocated
            .as_ref()
            .map(|it| it.as_ref().map(|region| region.offset().to_le_bytes().into()).map_err(Clone::clone));
        let offset =
            team.bcast_outcome(offset, 0).await.map(|it| u64::from_le_bytes(it.try_into().unwrap_or_default()));
        let region = allocated.unwrap_or_else(|| node.map(offset?, end, strictest).map_err(no_memory));
        match team.agree(region.as_ref().map(drop).map_err(Clone::clone)).await {
            // A rank that has been told of the region may still be about to map it.
            Err(error) if error.is_interruption() && team.rank() == 0 => {
                std::mem::forget(region);
                Err(error)
            }
            agreed => agreed.and(region).map(|region| Self { region, offsets }),
        }
    }

    pub(super) fn start(&self, member: usize) -> *mut u8 {
        self.offsets[member].map_or(std::ptr::null_mut(), |offset| self.region.start().wrapping_add(offset))
    }

    pub(super) fn control(&self, member: usize) -> *const Control {
        self.region.start().cast::<Control>().wrapping_add(member)
    }
}

/// Shared memory for processes of one host that have none to use: those of several jobs, with its transport not
/// allowed, or whose job's is full.
pub(super) async fn improvise_node(comm: &Comm, team: Team<'_>) -> Result<Arc<NodeMemory>> {
    let runtime = team.runtime();
    let places = team.allgather_words([hashed_tag(host_name()).0]).await?;
    ensure!(places.iter().all(|place| *place == places[0]), RmaShared, "the ranks are not all on one node");
    let failed = |error| error!(RmaShared, "{error}");
    let members: Vec<_> = (0..places.len() as u32).map(Peer).collect();
    let host = (team.rank() == 0).then(|| NodeHost::new(members.clone()).map_err(failed));
    let handle = host.as_ref().map(|host| host.as_ref().map(NodeHost::handle).map_err(Clone::clone));
    let handle = team.bcast_outcome(handle, 0).await?;
    // What follows blocks without making progress.
    runtime.until(|engine| (!engine.transports().holds_back()).then_some(())).await;
    let check = || comm.participants().check_whole(&runtime.lock_with_news());
    let memory = match host {
        Some(host) => host?.share(|| check().is_ok()),
        None => NodeMemory::join(&handle, &members, team.rank(), || check().is_ok()),
    };
    // The first rank may have died a moment before the launcher tells of it.
    let give_up = |error| match runtime.outlives_ranks() {
        true => check().err().unwrap_or_else(|| error!(ProcFailed, "{error}")),
        false => runtime.process().fatal(error),
    };
    memory.map(Arc::new).map_err(give_up).inspect_err(|error| team.break_off(error.clone()))
}
