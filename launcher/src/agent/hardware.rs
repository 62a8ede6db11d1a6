//! The node's hardware, which is looked at once, and only if placement or a rank asks.

use ferrule_hwloc_topo::{Cpus, Machine};

use crate::Result;
use crate::wire::Placement;

#[derive(Default)]
pub(super) struct Hardware {
    /// The machine, and whether its adapters were looked for.
    found: Option<(Machine, bool)>,
}

/// Where a rank goes.
pub(super) struct Affinity {
    pub(super) cpus: Cpus,
    /// Whether the CPUs are those of a machine that hwloc was told to imagine.
    pub(super) is_imaginary: bool,
}

impl Hardware {
    pub(super) fn machine(&mut self, with_adapters: bool) -> Result<&Machine> {
        let found = self.found.take().filter(|&(_, has_adapters)| has_adapters || !with_adapters);
        let found = found.map_or_else(|| Machine::discover(with_adapters).map(|it| (it, with_adapters)), Ok)?;
        Ok(&self.found.insert(found).0)
    }

    /// An affinity for each rank of a [share](crate::wire::Launch::share), or none if they simply inherit the agent's CPUs.
    pub(super) fn affinities(
        &mut self,
        placement: &Placement,
        share: &[(u32, u32)],
        spans_nodes: bool,
    ) -> Result<Vec<Affinity>> {
        let policy = placement.policy()?;
        if policy.is_default() && placement.cores.is_empty() && !placement.report && Machine::is_uniform() {
            return Ok(Vec::new());
        }
        let machine = self.machine(spans_nodes)?.usable();
        let by_file = |&(rank, _): &(u32, u32)| {
            let cores = &placement.cores[rank as usize];
            policy
                .cpus_of(&machine, &cores.parse()?)
                .map_err(|reason| format!("rank {rank} has slot={cores}: {reason}"))
        };
        let affinities = if placement.cores.is_empty() {
            policy.place(&machine, share.len())
        } else {
            share.iter().map(by_file).collect()
        }?;
        Ok(affinities.into_iter().map(|cpus| Affinity { cpus, is_imaginary: machine.is_imaginary }).collect())
    }

    /// Says where the `index`th rank of the node sits.
    pub(super) fn describe(&self, affinity: &Affinity, index: usize) -> String {
        let adapters = self.found.iter().flat_map(|(machine, _)| machine.nearest_adapters(&affinity.cpus, index));
        let adapter: String = adapters.take(1).map(|name| format!(", nearest adapter {name}")).collect();
        format!("CPUs {}{adapter}", affinity.cpus)
    }
}
