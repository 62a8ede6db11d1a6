//! `ferrule topo`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use ferrule_core::{TransportKind, probe_transport};
use ferrule_hwloc_topo::{Cpus, Level, Machine, Policy};

use crate::{Result, print, settings};

/// Past this many ranks, paths are counted instead of listed.
const MAX_MATRIX: usize = 12;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Show where this many ranks would go, and the path between each pair
    #[arg(short = 'n', value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    ranks: Option<u16>,
    /// As for mpiexec
    #[arg(long, value_name = "LEVEL", requires = "ranks")]
    map_by: Option<String>,
    /// As for mpiexec
    #[arg(long, value_name = "LEVEL", requires = "ranks")]
    bind_to: Option<String>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let policy = Policy::new(arguments.map_by.as_deref(), arguments.bind_to.as_deref())?;
    let machine = Machine::discover(true)?.usable();
    let mut report = tree(&machine);
    if let Some(ranks) = arguments.ranks {
        let affinities = policy.place(&machine, ranks.into())?;
        report += "\n";
        for (rank, cpus) in affinities.iter().enumerate() {
            report += &format!("rank {rank}: CPUs {cpus}");
            report.extend(machine.nearest_adapters(cpus, rank).first().map(|name| format!(", nearest adapter {name}")));
            report += "\n";
        }
        report += &paths(&machine, &affinities)?;
    }
    print(&report)
}

/// A line for each set of CPUs, with all the hardware that has just those.
fn tree(machine: &Machine) -> String {
    let (mut text, mut counts, mut ancestors) = (String::new(), BTreeMap::new(), Vec::new());
    for objects in machine.tree().chunk_by(|(_, a), (_, b)| a.cpus == b.cpus) {
        let (depth, cpus) = (objects[0].0, &objects[0].1.cpus);
        ancestors.retain(|&ancestor| ancestor < depth);
        let mut names = Vec::new();
        for level in objects.iter().map(|(_, object)| object.level).filter(|&level| level != Level::Thread) {
            let count = counts.entry(level).or_insert(0);
            names.push(if level == Level::Machine { level.to_string() } else { format!("{level} {count}") });
            *count += 1;
        }
        if names.is_empty() {
            continue;
        }
        let indent = "  ".repeat(ancestors.len());
        let kind = if cpus.is_subset(&machine.slow) { " (efficiency)" } else { "" };
        text += &format!("{indent}{}: CPUs {cpus}{kind}\n", names.join(", "));
        let all = machine.cpus();
        let home = |near: &Cpus| Some(near.intersection(&all).copied().collect::<Cpus>()).filter(|it| !it.is_empty());
        let adapters = machine.adapters.iter().filter(|it| home(&it.cpus).as_ref().unwrap_or(&all) == cpus);
        text.extend(adapters.map(|adapter| format!("{indent}  Adapter {}\n", adapter.name)));
        ancestors.push(depth);
    }
    text
}

fn paths(machine: &Machine, affinities: &[Cpus]) -> Result<String> {
    let settings = settings()?;
    let allowed = &settings.transports;
    let preferred = ferrule_core::Settings::default().transports.into_iter().filter(|kind| allowed.contains(kind));
    let network =
        preferred.filter(|&kind| kind != TransportKind::Shm).find(|&kind| probe_transport(kind, &settings).is_ok());
    let network = network.map_or("none that FERRULE_TRANSPORTS allows", |kind| kind.name());
    let local = if allowed.contains(&TransportKind::Shm) { "shm" } else { network };
    let mut text = format!("\nTransport to other hosts: {network}\nTransport between these ranks: {local}\n");

    // Ranks with the same CPUs have the same paths.
    let mut groups: BTreeMap<&Cpus, usize> = BTreeMap::new();
    affinities.iter().for_each(|cpus| *groups.entry(cpus).or_default() += 1);
    if affinities.len() > MAX_MATRIX {
        let mut pairs = BTreeMap::new();
        for (a, m) in &groups {
            for (b, n) in groups.range::<&Cpus, _>(..=a) {
                *pairs.entry(machine.path(a, b)).or_insert(0) += if a == b { m * (m - 1) / 2 } else { m * n };
            }
        }
        let pairs = pairs.into_iter().rev().filter(|&(_, count)| count > 0);
        text.extend(pairs.map(|(level, count)| format!("{count:>8} pairs share a {level}\n")));
    } else if affinities.len() > 1 {
        text += "\nThe nearest hardware that each pair shares:\n    ";
        text.extend((0..affinities.len()).map(|rank| format!("{rank:>9}")));
        for (rank, a) in affinities.iter().enumerate() {
            text += &format!("\n{rank:>4}");
            let cell = |(other, b)| if other == rank { "-".into() } else { machine.path(a, b).to_string() };
            text.extend(affinities.iter().enumerate().map(|pair| format!("{:>9}", cell(pair))));
        }
        text += "\n";
    }
    Ok(text)
}
