//! Setting a file's hints on all its ranks, and reporting those in force.

use std::sync::Arc;

use super::File;
use super::agreement::add_up;
use super::caching::Caching;
use super::domains::Domains;
use super::hints::Hints;
use super::storage::Storage;
use crate::coll::{Team, join_lists, split_lists};
use crate::{Comm, Info, Result};

/// The hints, and what follows from them. All ranks have the same.
pub(super) struct Tuning {
    pub(super) hints: Hints,
    domains: Domains,
    /// Those of writes that the hints leave open, if they all go into one node's cache.
    cached_writes: Option<Domains>,
}

impl Tuning {
    /// The `old` tuning or the default, changed by the `new` hints of rank 0.
    pub(super) fn change(comm: &Comm, storage: &Storage, old: Option<Arc<Self>>, new: &Info) -> Result<Arc<Self>> {
        comm.together(async |team| {
            let mut hints = old.as_ref().map(|old| old.hints.clone()).unwrap_or_default();
            hints.update(&share(team, storage, new).await?);
            // Libraries such as HDF5 give the same hints again with every view.
            if let Some(old) = old.filter(|old| old.hints == hints) {
                return Ok(old);
            }
            let mut cached_writes = None;
            if comm.size() > 1 && comm.is_on_one_node() && hints.leave_writes_open() {
                let mut incoherent = [u64::from(storage.caching != Caching::Coherent)];
                add_up(team, &mut incoherent).await?;
                cached_writes = (incoherent == [0]).then(|| Domains::for_the_cache(comm.size()));
            }
            Ok(Arc::new(Self { domains: Domains::choose(comm, team, &hints).await?, cached_writes, hints }))
        })
    }

    pub(super) fn domains(&self, writing: bool) -> &Domains {
        self.cached_writes.as_ref().filter(|_| writing).unwrap_or(&self.domains)
    }
}

/// Gives all ranks the hints of rank 0, in which the stripes that the file really has replace those wished for.
async fn share(team: Team<'_>, storage: &Storage, hints: &Info) -> Result<Info> {
    let own = (team.rank() == 0).then(|| {
        let (mut hints, real) = (hints.clone(), storage.striping.unwrap_or_default());
        for (key, number) in [("striping_unit", real.unit), ("striping_factor", real.factor)] {
            number.map_or(Ok(()), |number| hints.set(key, &number.to_string()))?;
        }
        Ok(join_lists(&hints.iter().flat_map(|(key, value)| [key.into(), value.into()]).collect::<Vec<_>>()))
    });
    let mut shared = Info::new();
    for [key, value] in split_lists(&team.bcast_outcome(own, 0).await?).as_chunks().0 {
        shared.set(&String::from_utf8_lossy(key), &String::from_utf8_lossy(value))?;
    }
    Ok(shared)
}

impl File {
    pub(super) fn tuning(&self) -> Arc<Tuning> {
        Arc::clone(&self.state().tuning)
    }

    /// The hints in force.
    pub fn hints(&self) -> Info {
        let (tuning, mut in_force) = (self.tuning(), Info::new());
        let fixed = [(Caching::HINT, self.storage.caching.name().into()), ("filename", self.name.clone())];
        for (key, value) in tuning.domains.report(&tuning.hints).chain(tuning.hints.report()).chain(fixed) {
            // A name or a list that is too long for a value is left out.
            let _ = in_force.set(key, &value);
        }
        self.comm.with_memory_kinds(in_force)
    }

    /// Changes the hints that it knows, together with the other ranks. Rank 0's count.
    pub fn set_hints(&self, new: &Info) -> Result<()> {
        let tuning = Tuning::change(&self.comm, &self.storage, Some(self.tuning()), new)?;
        self.state().tuning = tuning;
        Ok(())
    }
}
