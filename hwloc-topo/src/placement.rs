//! Which CPUs each rank of a node may use.

use std::collections::HashMap;

use crate::policy::{Numbering, Turns};
use crate::{CoreList, Cpus, Level, Machine, Policy, Result};

impl Policy {
    /// The CPUs of each of `ranks` ranks on `machine`.
    ///
    /// # Errors
    /// If the machine does not have what the policy asks for.
    pub fn place(&self, machine: &Machine, ranks: usize) -> Result<Vec<Cpus>> {
        let share = self.share_of(machine)?;
        let turns: Vec<_> = match (&self.turns, &self.cores) {
            (None, _) => return self.map(&share, ranks).and_then(|mapped| self.number(&share, mapped)),
            (Some(Turns::ListedCores), None) => return Err("ORDERED needs a list of cores, from --cpu-list".into()),
            (Some(Turns::ListedCores), Some(list)) => self.resolve(machine, list)?.into_iter().cloned().collect(),
            (Some(Turns::AllCpus), _) => share.cpus().iter().map(|&cpu| Cpus::from_iter([cpu])).collect(),
            (Some(Turns::Given(sets)), _) => sets.clone(),
        };
        let (placed, allowed): (Vec<_>, _) = (turns.into_iter().cycle().take(ranks).collect(), share.cpus());
        match placed.iter().find(|cpus| !cpus.is_subset(&allowed)) {
            Some(cpus) => Err(format!("a rank is to run on CPUs {cpus}, and the job may use only {allowed} here")),
            None => Ok(placed),
        }
    }

    /// The CPUs of a rank that a rank file gives this `list`.
    ///
    /// # Errors
    /// If the machine does not have those cores.
    pub fn cpus_of(&self, machine: &Machine, list: &CoreList) -> Result<Cpus> {
        self.resolve(machine, list).map(Cpus::union)
    }

    fn resolve<'a>(&self, machine: &'a Machine, list: &CoreList) -> Result<Vec<&'a Cpus>> {
        list.resolve(machine, unit(machine, self.counts_threads))
    }

    /// The part of a machine that the job may use.
    pub(crate) fn share_of(&self, machine: &Machine) -> Result<Machine> {
        let Some(list) = &self.cores else { return Ok(machine.clone()) };
        Ok(machine.restricted(&self.cpus_of(machine, list)?))
    }

    /// Puts ranks that have been `mapped` in the order of their numbers.
    fn number(&self, machine: &Machine, mut mapped: Vec<Cpus>) -> Result<Vec<Cpus>> {
        let level = match self.numbering {
            None | Some(Numbering::Slot | Numbering::Node) => return Ok(mapped),
            Some(Numbering::Fill) => Level::Machine,
            Some(Numbering::Within(level)) => level,
            Some(Numbering::Span(level)) => level.or(self.map).unwrap_or(Level::Machine),
        };
        let first_among = |objects: &[&Cpus], cpus: &Cpus| objects.iter().position(|it| !it.is_disjoint(cpus));
        let (threads, homes) = (machine.objects_at(Level::Thread)?, machine.objects_at(level)?);
        mapped.sort_by_cached_key(|cpus| first_among(&threads, cpus));
        let (mut taken, mut turns) = (HashMap::new(), Vec::new());
        for cpus in mapped {
            let home = first_among(&homes, &cpus);
            turns.push((*taken.entry(home).and_modify(|turn| *turn += 1).or_insert(0), home, cpus));
        }
        turns.sort();
        Ok(turns.into_iter().map(|(_, _, cpus)| cpus).collect())
    }

    fn map(&self, machine: &Machine, ranks: usize) -> Result<Vec<Cpus>> {
        let unit = unit(machine, self.map == Some(Level::Thread) || self.bind == Some(Level::Thread));
        if self.spreads() {
            return Ok(spread(machine, &machine.objects_at(unit)?, ranks));
        }
        let bind = self.bind.or(self.width.map(|_| unit)).or(self.map).expect("it is not the default");
        let map = self.map.unwrap_or(bind);
        let map = if map >= Level::Core { Level::Machine } else { map };
        let (mut units, bound, width) = (machine.objects_at(unit)?, machine.objects_at(bind)?, self.width.unwrap_or(1));
        units.sort_by_key(|unit| unit.is_subset(&machine.slow));

        // `ppr` may count ranks for each core or thread, which are otherwise simply taken in order.
        let homes = machine.objects_at(if self.per_object.is_some() { self.map.unwrap_or(map) } else { map })?;
        let inside = |home: &&Cpus| units.iter().copied().filter(|unit| !unit.is_disjoint(home)).collect();
        let homes: Vec<Vec<&Cpus>> = homes.iter().map(inside).collect();
        if homes.iter().all(|units| units.len() < width) {
            return Err(format!("each rank is to have {width} of {unit}, and no {map} here has that many"));
        }
        let slots = match self.per_object {
            Some(each) if ranks > each * homes.len() => {
                return Err(format!("--map-by ppr allows {} ranks here, not {ranks}", each * homes.len()));
            }
            Some(each) => (0..ranks).map(|rank| (rank / each, rank % each)).collect(),
            None => in_turn(&homes.iter().map(|units| units.len() / width).collect::<Vec<_>>(), ranks),
        };
        let cpus = |(home, slot): (usize, usize)| {
            touched(&bound, &Cpus::union(homes[home].iter().copied().cycle().skip(slot * width).take(width)))
        };
        Ok(slots.into_iter().map(cpus).collect())
    }
}

/// The default: the cores are cut into equal shares, and a rank may use every NUMA node that its share touches.
///
/// Memory then stays local, threads have room, and two jobs are never pinned to the same few cores.
fn spread(machine: &Machine, cores: &[&Cpus], ranks: usize) -> Vec<Cpus> {
    let mut nodes: Vec<_> = machine.at(Level::NumaNode).collect();
    let all = machine.cpus();
    nodes.extend(nodes.is_empty().then_some(&all));
    let mut cores = cores.to_vec();
    cores.sort_by_key(|core| nodes.iter().position(|node| core.is_subset(node)));
    let share = |rank: usize| {
        let first = rank * cores.len() / ranks;
        Cpus::union(cores[first..((rank + 1) * cores.len() / ranks).max(first + 1)].iter().copied())
    };
    (0..ranks).map(|rank| touched(&nodes, &share(rank))).collect()
}

/// The home and slot of each rank, when homes with these many slots take turns. No slot is shared while one is free.
fn in_turn(slots: &[usize], ranks: usize) -> Vec<(usize, usize)> {
    let rounds = 0..slots.iter().copied().max().unwrap_or(0);
    let all =
        rounds.flat_map(|slot| (0..slots.len()).filter(move |&home| slot < slots[home]).map(move |home| (home, slot)));
    all.cycle().take(ranks).collect()
}

/// What ranks are given: cores, unless `threads` are asked for or the machine shows no cores.
fn unit(machine: &Machine, threads: bool) -> Level {
    if threads || machine.at(Level::Core).next().is_none() { Level::Thread } else { Level::Core }
}

/// `cpus`, and all of each object that has any of them.
fn touched(objects: &[&Cpus], cpus: &Cpus) -> Cpus {
    Cpus::union(objects.iter().copied().filter(|object| !object.is_disjoint(cpus)).chain([cpus]))
}
