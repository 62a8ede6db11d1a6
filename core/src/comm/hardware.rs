//! Communicators that follow the hardware: `MPI_COMM_TYPE_HW_GUIDED` and `MPI_COMM_TYPE_HW_UNGUIDED`.

use ferrule_hwloc_topo::Level;

use super::Comm;
use super::construct::hashed_tag;
use crate::error::Result;
use crate::process::host_name;

const LEVELS: usize = Level::ALL.len();

/// Stands for a level of which a process uses more than one object.
const SPREAD: u32 = u32::MAX;

/// A process's node, or `SPREAD` if it takes no part; then, for each further level, the first CPU of its object.
type Place = [u32; LEVELS];

/// Where the members of a communicator run. Its colours are for [`Comm::split`].
pub struct Places {
    all: Vec<Place>,
    own: Place,
}

impl Comm {
    /// Finds out, together with all members, where those run that `take_part`. In an intercommunicator none does.
    pub fn places(&self, take_part: bool) -> Result<Places> {
        let (runtime, mut own) = (self.runtime(), [SPREAD; LEVELS]);
        if take_part && !self.is_inter() {
            let (machine, cpus) = runtime.process().hardware(false);
            own = Level::ALL
                .map(|level| machine.enclosing(level, &cpus).and_then(|it| it.first()).map_or(SPREAD, |&it| it));
            // Node numbers mean nothing between jobs, but names do.
            let shares_job = self.group().peers().all(|peer| runtime.process().is_in_job(peer));
            own[0] =
                if shares_job { runtime.process().node_of(runtime.process().me()) } else { hashed_tag(host_name()).0 };
        }
        Ok(Places { all: runtime.block_on(self.survey(self.next_tag(), own))?.0, own })
    }
}

impl Places {
    /// The colour of this process's object of the kind `resource`, such as `hwloc://NUMANode`. There is none if the
    /// kind is unknown, or the process may run on more than one such object.
    pub fn color(&self, resource: &str) -> Option<u32> {
        let level = resource.trim_start_matches("hwloc://").parse().ok()?;
        let own = object(&self.own, level)?;
        self.all.iter().position(|place| object(place, level) == Some(own)).map(|first| first as u32)
    }

    /// The largest kind of resource that parts the processes.
    pub fn dividing_resource(&self) -> Option<String> {
        let parts = |&level: &Level| {
            let mut objects = self.all.iter().filter(|place| place[0] != SPREAD).map(|place| object(place, level));
            objects.next().is_some_and(|first| objects.any(|other| other != first))
        };
        Level::ALL.into_iter().find(parts).map(|level| format!("hwloc://{level}"))
    }
}

fn object(place: &Place, level: Level) -> Option<(u32, u32)> {
    Some((place[0], place[level as usize])).filter(|&(_, object)| object != SPREAD)
}
