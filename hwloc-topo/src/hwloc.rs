//! Discovery through hwloc.

use hwlocality::Topology;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::{OSDeviceType, ObjectType};
use hwlocality::topology::builder::TypeFilter;

use crate::{Adapter, Cpus, Level, Machine, Result};

const TYPES: [ObjectType; Level::ALL.len()] = {
    use ObjectType::*;
    [Machine, Package, NUMANode, L3Cache, L2Cache, L1Cache, Core, PU]
};

impl Machine {
    pub(crate) fn from_hwloc(with_adapters: bool) -> Result<Self> {
        let failed = |error: &dyn std::error::Error| format!("hwloc cannot describe this machine: {error}");
        let devices = if with_adapters { TypeFilter::KeepImportant } else { TypeFilter::KeepNone };
        let builder = Topology::builder().with_io_type_filter(devices).map_err(|error| failed(&error))?;
        let topology = builder.build().map_err(|error| failed(&error))?;

        let mut machine = Self::default();
        machine.is_imaginary = !topology.is_this_system();
        for (level, kind) in Level::ALL.into_iter().zip(TYPES) {
            let sets = topology.objects_with_type(kind).filter_map(|object| object.cpuset());
            sets.for_each(|set| machine.add(level, cpus(&set)));
        }
        for device in topology.os_devices() {
            if let Some(ObjectAttributes::OSDevice(attributes)) = device.attributes()
                && attributes.device_type() == OSDeviceType::OpenFabrics
                && let Some((name, near)) = device.name().zip(device.first_non_io_ancestor().and_then(|it| it.cpuset()))
            {
                machine.adapters.push(Adapter { name: name.to_string_lossy().into_owned(), cpus: cpus(&near) });
            }
        }
        // Kinds come from the least powerful to the most, if they can be ranked.
        let kinds = topology.cpu_kinds().into_iter().flatten().filter(|kind| kind.efficiency.is_some());
        let kinds: Vec<_> = kinds.map(|kind| cpus(&kind.cpuset)).collect();
        machine.slow = Cpus::union(kinds.first().filter(|_| kinds.len() > 1));
        Ok(machine)
    }
}

fn cpus(set: &CpuSet) -> Cpus {
    set.iter_set().map(|cpu| usize::from(cpu) as u32).collect()
}
