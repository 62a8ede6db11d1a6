//! Communicators that follow the hardware: `MPI_COMM_TYPE_HW_GUIDED` and `MPI_COMM_TYPE_HW_UNGUIDED`.

use ferrule_hwloc_topo::Level;

use super::construct::hashed_tag;
use crate::{Comm, Result, ensure};

const LEVELS: usize = Level::ALL.len();

/// Stands for a level of which a process uses more than one object.
const SPREAD: u32 = u32::MAX;

/// A process's node, or `SPREAD` if it takes no part; then, for each further level, the first CPU of its object.
type Place = [u32; LEVELS];

impl Comm {
    /// One communicator for each object of the kind `resource`, such as `hwloc://NUMANode`. A process gets none if it
    /// gives no resource or an unknown one, or may run on more than one such object.
    pub fn split_by_hardware(&self, resource: Option<&str>, key: i32) -> Result<Option<Self>> {
        let level = resource.and_then(|name| name.trim_start_matches("hwloc://").parse::<Level>().ok());
        let places = self.places(level.is_some())?;
        self.split(level.and_then(|level| color(&places, self.rank().index(), level)), key)
    }

    /// Splits at the largest kind of hardware that parts the processes, and names it.
    pub fn split_by_next_hardware(&self, take_part: bool, key: i32) -> Result<Option<(Self, String)>> {
        let places = self.places(take_part)?;
        let parts = |&level: &Level| {
            let mut objects = places.iter().filter(|place| place[0] != SPREAD).map(|place| object(place, level));
            objects.next().is_some_and(|first| objects.any(|other| other != first))
        };
        let level = Level::ALL.into_iter().find(parts);
        let comm = self.split(level.and_then(|level| color(&places, self.rank().index(), level)), key)?;
        Ok(comm.zip(level.map(|level| format!("hwloc://{level}"))))
    }

    fn places(&self, take_part: bool) -> Result<Vec<Place>> {
        ensure!(!self.is_inter(), Comm, "an intercommunicator cannot be split by hardware");
        let runtime = self.runtime();
        let mut place = [SPREAD; LEVELS];
        if take_part {
            let (machine, cpus) = runtime.process().hardware(false);
            place = Level::ALL
                .map(|level| machine.enclosing(level, &cpus).and_then(|it| it.first()).map_or(SPREAD, |&it| it));
            // Node numbers mean nothing between jobs, but names do.
            let shares_job = self.group().peers().all(|peer| peer.index() < runtime.process().nodes.len());
            place[0] = if shares_job { runtime.node_of(runtime.me()) } else { hashed_tag(crate::host_name()).0 };
        }
        Ok(runtime.block_on(self.survey(self.collectives().next_tag(), place))?.0)
    }
}

fn object(place: &Place, level: Level) -> Option<(u32, u32)> {
    Some((place[0], place[level as usize])).filter(|&(_, object)| object != SPREAD)
}

/// The first rank that shares an object at `level` with `rank`.
fn color(places: &[Place], rank: usize, level: Level) -> Option<u32> {
    let own = object(&places[rank], level)?;
    places.iter().position(|place| object(place, level) == Some(own)).map(|first| first as u32)
}
