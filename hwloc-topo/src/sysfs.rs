//! Discovery from the kernel's files, for builds without hwloc and for ranks, which do not load it.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Adapter, Cpus, Level, Machine, Result};

impl Machine {
    /// This machine, as sysfs describes it.
    ///
    /// # Errors
    /// If the CPUs cannot be listed at all.
    pub fn from_sysfs(with_adapters: bool) -> Result<Self> {
        let online = cpus("/sys/devices/system/cpu/online").or_else(Cpus::allowed).ok_or("cannot list the CPUs")?;
        let mut machine = Self::default();
        machine.add(Level::Machine, online.clone());
        let mut nodes: Vec<_> = entries("/sys/devices/system/node").filter_map(|it| cpus(it.join("cpulist"))).collect();
        nodes.sort();
        nodes.into_iter().for_each(|node| machine.add(Level::NumaNode, node));
        if machine.at(Level::NumaNode).next().is_none() {
            machine.add(Level::NumaNode, online.clone());
        }
        for &cpu in online.iter() {
            let directory = PathBuf::from(format!("/sys/devices/system/cpu/cpu{cpu}"));
            machine.add(Level::Package, cpus(directory.join("topology/core_siblings_list")).unwrap_or_default());
            for cache in entries(directory.join("cache")) {
                let level =
                    fs::read_to_string(cache.join("level")).ok().and_then(|n| format!("l{}", n.trim()).parse().ok());
                level.zip(cpus(cache.join("shared_cpu_list"))).into_iter().for_each(|(at, set)| machine.add(at, set));
            }
            let core = cpus(directory.join("topology/thread_siblings_list")).unwrap_or_else(|| Cpus::from_iter([cpu]));
            core.iter().for_each(|&thread| machine.add(Level::Thread, Cpus::from_iter([thread])));
            machine.add(Level::Core, core);
        }
        machine.slow = cpus("/sys/devices/cpu_atom/cpus").unwrap_or_default();
        for device in with_adapters.then(|| entries("/sys/class/infiniband")).into_iter().flatten() {
            let name = device.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let cpus = cpus(device.join("device/local_cpulist")).unwrap_or_else(|| online.clone());
            machine.adapters.push(Adapter { name, cpus });
        }
        Ok(machine)
    }

    /// Whether this machine surely has one NUMA node, so that the default policy binds nothing. It costs one read.
    pub fn is_uniform() -> bool {
        let described = ["HWLOC_XMLFILE", "HWLOC_SYNTHETIC"].iter().any(|name| std::env::var_os(name).is_some());
        !described && cpus("/sys/devices/system/node/has_cpu").is_none_or(|nodes| nodes.len() == 1)
    }
}

fn cpus(file: impl AsRef<Path>) -> Option<Cpus> {
    fs::read_to_string(file).ok()?.parse().ok()
}

fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter()
}
