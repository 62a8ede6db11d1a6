//! The hardware around this process, and the transports that work on it.

use ferrule_hwloc_topo::{Cpus, Level, Machine};
use ferrule_transports::{Kind, ProcessId};

use super::{Process, Runtime};
use crate::engine::network::Network;
use crate::{Info, Result, ensure, error};

impl Process {
    /// The machine, and the CPUs of it that this process runs on.
    ///
    /// `mpiexec` runs hwloc once for the node. Under another launcher each rank reads sysfs, which loads no library.
    pub(crate) fn hardware(&self, with_adapters: bool) -> (Machine, Cpus) {
        let told = self.job().hardware(with_adapters);
        let machine = told.as_ref().and_then(|told| told.machine.parse().ok());
        let machine = machine.or_else(|| Machine::from_sysfs(with_adapters).ok()).unwrap_or_default();
        let cpus = told.and_then(|told| told.cpus?.parse().ok()).or_else(Cpus::allowed);
        let cpus = cpus.unwrap_or_else(|| machine.cpus());
        (machine, cpus)
    }
}

impl Runtime {
    /// `MPI_Get_hw_resource_info`: for each kind of hardware, whether this process is confined to one of it.
    pub fn hardware_info(&self) -> Result<Info> {
        let (machine, cpus) = self.process().hardware(false);
        let mut info = Info::default();
        for level in Level::ALL.into_iter().filter(|&level| machine.at(level).next().is_some()) {
            info.set(&format!("hwloc://{level}"), &machine.enclosing(level, &cpus).is_some().to_string())?;
        }
        Ok(info)
    }
}

/// Tries to open a transport as a job on several nodes would, and says why not if it cannot.
pub fn probe_transport(kind: Kind) -> Result<()> {
    if kind == Kind::Shm {
        return ferrule_transports::shm::Host::new([0, 1].map(ferrule_transports::Peer).into())
            .map(drop)
            .map_err(|error| error!(Other, "{error}"));
    }
    ensure!(
        Network::KINDS.contains(&kind),
        Other,
        "this build leaves it out. Build with `make`, or with `--features {kind}`."
    );
    Network::open(kind, ProcessId { job: 0, rank: 0 }, true).map(drop).map_err(|error| error!(Other, "{error}"))
}
