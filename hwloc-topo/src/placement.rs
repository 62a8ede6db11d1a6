//! Which CPUs each rank of a node may use.

use crate::{Cpus, Level, Machine, Result};

/// What `--map-by` and `--bind-to` ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// Ranks go to the objects of this level in turn.
    map: Option<Level>,
    /// `ppr:N`: each object takes this many ranks at once, and no more.
    per_object: Option<usize>,
    /// `pe=N`: each rank takes this many cores.
    width: Option<usize>,
    /// Ranks may use all of the objects at this level that their cores are in.
    bind: Option<Level>,
    across_hosts: bool,
}

impl Policy {
    /// Reads the values of `--map-by` and `--bind-to`.
    ///
    /// # Errors
    /// If either is not understood.
    pub fn new(map_by: Option<&str>, bind_to: Option<&str>) -> Result<Self> {
        let mut policy = Self::default();
        map_by.map_or(Ok(()), |text| policy.read_map(text).map_err(|reason| format!("--map-by {text}: {reason}")))?;
        bind_to
            .map_or(Ok(()), |text| policy.read_bind(text).map_err(|reason| format!("--bind-to {text}: {reason}")))?;
        Ok(policy)
    }

    fn read_map(&mut self, text: &str) -> Result<()> {
        let text = text.to_ascii_lowercase();
        let mut words = text.split([':', ',']).peekable();
        if words.next_if_eq(&"ppr").is_some() {
            self.per_object = Some(count(words.next().unwrap_or_default())?);
        }
        match words.next().unwrap_or_default() {
            "node" if self.per_object.is_some() => self.map = Some(Level::Machine),
            "node" => self.across_hosts = true,
            "slot" | "" => {}
            level => self.map = Some(level.parse().map_err(|reason| format!("{reason}, nor slot or node"))?),
        }
        for word in words.filter(|&word| word != "oversubscribe") {
            let width = word.strip_prefix("pe=").ok_or_else(|| format!("{word:?} is not PE=N or OVERSUBSCRIBE"))?;
            self.width = Some(count(width)?);
        }
        Ok(())
    }

    fn read_bind(&mut self, text: &str) -> Result<()> {
        let text = text.to_ascii_lowercase();
        let (level, modifier) = text.split_once(':').map_or((&*text, None), |(level, rest)| (level, Some(rest)));
        self.bind = Some(match level {
            "none" => Level::Machine,
            level => level.parse().map_err(|reason| format!("{reason}, nor none"))?,
        });
        match modifier {
            None | Some("overload-allowed" | "if-supported") => {}
            Some(width) if self.bind >= Some(Level::Core) => self.width = Some(count(width)?),
            Some(_) => return Err("only core and hwthread take a count".into()),
        }
        Ok(())
    }

    /// Whether ranks go to the hosts in turn, instead of filling each one's slots.
    pub fn is_across_hosts(&self) -> bool {
        self.across_hosts
    }

    /// The ranks for each host, if this says. `machine` stands for every host, and is asked only if need be.
    ///
    /// # Errors
    /// If `machine` fails.
    pub fn ranks_per_host(&self, machine: impl FnOnce() -> Result<Machine>) -> Result<Option<usize>> {
        match self.per_object.zip(self.map) {
            Some((ranks, Level::Machine)) => Ok(Some(ranks)),
            Some((ranks, level)) => Ok(Some(ranks * objects(&machine()?, level)?.len())),
            None => Ok(None),
        }
    }

    /// Whether it leaves the choice of CPUs to Ferrule.
    pub fn is_default(&self) -> bool {
        self.map.is_none_or(|level| level == Level::Machine) && self.bind.is_none() && self.width.is_none()
    }

    /// The CPUs of each of `ranks` ranks on `machine`.
    ///
    /// # Errors
    /// If the machine does not have what the policy asks for.
    pub fn place(&self, machine: &Machine, ranks: usize) -> Result<Vec<Cpus>> {
        let threads = self.map == Some(Level::Thread) || self.bind == Some(Level::Thread);
        let unit = if threads || machine.at(Level::Core).next().is_none() { Level::Thread } else { Level::Core };
        if self.is_default() {
            return Ok(spread(machine, &objects(machine, unit)?, ranks));
        }
        let bind = self.bind.or(self.width.map(|_| unit)).or(self.map).expect("it is not the default");
        let map = self.map.unwrap_or(bind);
        let map = if map >= Level::Core { Level::Machine } else { map };
        let (mut units, bound, width) = (objects(machine, unit)?, objects(machine, bind)?, self.width.unwrap_or(1));
        units.sort_by_key(|unit| unit.is_subset(&machine.slow));

        // `ppr` may count ranks for each core or thread, which are otherwise simply taken in order.
        let homes = objects(machine, if self.per_object.is_some() { self.map.unwrap_or(map) } else { map })?;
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

fn objects(machine: &Machine, level: Level) -> Result<Vec<&Cpus>> {
    let objects: Vec<_> = machine.at(level).collect();
    if objects.is_empty() { Err(format!("this machine has no {level}")) } else { Ok(objects) }
}

/// `cpus`, and all of each object that has any of them.
fn touched(objects: &[&Cpus], cpus: &Cpus) -> Cpus {
    Cpus::union(objects.iter().copied().filter(|object| !object.is_disjoint(cpus)).chain([cpus]))
}

fn count(text: &str) -> Result<usize> {
    let count = text.parse().ok().filter(|count| (1..=1 << 16).contains(count));
    count.ok_or_else(|| format!("{text:?} is not a count from 1 to 65536"))
}
