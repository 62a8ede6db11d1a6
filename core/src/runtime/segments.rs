//! The collective segments that no communicator is using.
//!
//! Making a segment costs as much as hundreds of short collectives. So a freed communicator leaves its segments here,
//! for the next one that has the same members.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ferrule_transports::CollectiveSegment;

use crate::process::Process;

/// How many are kept. Each holds the pages that its collectives have touched.
const KEPT: usize = 4;

#[derive(Default)]
pub(crate) struct Segments {
    state: Mutex<State>,
    hardware_sharers: OnceLock<Vec<usize>>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    idle: Vec<CollectiveSegment>,
    /// How many are in use, of those that this process is the first member of.
    led: usize,
}

impl Segments {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many of the node's ranks share each large part of the hardware with this one, for shaping a new segment.
    pub(crate) fn hardware_sharers(&self, process: &Process) -> &[usize] {
        self.hardware_sharers.get_or_init(|| {
            let (machine, cpus) = process.hardware(false);
            machine.sharers(&cpus, process.node_memory().map_or(1, |memory| memory.members()))
        })
    }

    /// An idle segment of these members. Members that have the same ones idle take the same one.
    pub(crate) fn take_idle(&self, members: &[u32]) -> Option<CollectiveSegment> {
        let idle = &mut self.state().idle;
        let fitting = idle.iter().enumerate().filter(|(_, segment)| segment.members() == members);
        let (place, _) = fitting.min_by_key(|(_, segment)| segment.id())?;
        Some(idle.remove(place))
    }

    /// How many segments that this process is the first member of are in use.
    pub(crate) fn led(&self) -> usize {
        self.state().led
    }

    pub(crate) fn note_use(&self, segment: &CollectiveSegment) {
        self.state().led += usize::from(segment.rank() == 0);
    }

    /// Takes a segment that is no longer in use.
    pub(crate) fn give_back(&self, segment: CollectiveSegment, is_reusable: bool) {
        let mut state = self.state();
        state.led -= usize::from(segment.rank() == 0);
        state.idle.extend(is_reusable.then_some(segment));
        if state.idle.len() > KEPT {
            state.idle.remove(0);
        }
    }
}
