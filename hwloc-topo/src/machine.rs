//! A machine's hardware, as sets of CPUs.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use crate::{Cpus, Result};

/// A kind of hardware, from the largest to the smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "hwloc's terms")]
pub enum Level {
    Machine,
    Package,
    NumaNode,
    L3,
    L2,
    L1,
    Core,
    Thread,
}

impl Level {
    /// Every level, in order.
    pub const ALL: [Self; 8] =
        [Self::Machine, Self::Package, Self::NumaNode, Self::L3, Self::L2, Self::L1, Self::Core, Self::Thread];

    /// hwloc's name for it, then the others in use.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Machine => &["Machine", "board"],
            Self::Package => &["Package", "socket"],
            Self::NumaNode => &["NUMANode", "numa"],
            Self::L3 => &["L3Cache", "l3", "l3ucache", "l3dcache"],
            Self::L2 => &["L2Cache", "l2", "l2ucache", "l2dcache"],
            Self::L1 => &["L1Cache", "l1", "l1ucache", "l1dcache"],
            Self::Core => &["Core", "cpu"],
            Self::Thread => &["PU", "hwthread", "thread"],
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.names()[0])
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> Result<Self> {
        let is_named = |level: &Self| level.names().iter().any(|name| name.eq_ignore_ascii_case(text));
        Self::ALL.into_iter().find(is_named).ok_or_else(|| {
            format!("{text:?} is not one of package, numa, l3cache, l2cache, l1cache, core and hwthread")
        })
    }
}

/// One package, cache, core or the like.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// What it is.
    pub level: Level,
    /// The CPUs in it.
    pub cpus: Cpus,
}

/// An RDMA device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adapter {
    /// As libibverbs calls it.
    pub name: String,
    /// The CPUs nearest to it.
    pub cpus: Cpus,
}

/// What placement needs to know of a machine. As text, it is a line for each object and adapter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    /// In hardware order within each level.
    objects: Vec<Object>,
    /// The RDMA devices, if they were looked for.
    pub adapters: Vec<Adapter>,
    /// On a hybrid processor, the CPUs of the efficiency cores.
    pub slow: Cpus,
    /// Whether it describes another machine than this one, so that its CPUs cannot be bound to.
    pub is_imaginary: bool,
}

impl Machine {
    /// This machine, through hwloc if that is built in. Looking for adapters takes some milliseconds more.
    ///
    /// # Errors
    /// If neither hwloc nor sysfs describes it.
    pub fn discover(with_adapters: bool) -> Result<Self> {
        #[cfg(feature = "hwloc")]
        return Self::from_hwloc(with_adapters);
        #[cfg(not(feature = "hwloc"))]
        Self::from_sysfs(with_adapters)
    }

    /// Adds an object, unless it has no CPUs or is there already, as a NUMA node with only memory would be.
    pub(crate) fn add(&mut self, level: Level, cpus: Cpus) {
        let object = Object { level, cpus };
        if !object.cpus.is_empty() && !self.objects.contains(&object) {
            self.objects.push(object);
        }
    }

    /// The CPUs of each object at `level`.
    pub fn at(&self, level: Level) -> impl Iterator<Item = &Cpus> + Clone {
        self.objects.iter().filter(move |object| object.level == level).map(|object| &object.cpus)
    }

    /// The same, for a level that the machine must have.
    pub(crate) fn objects_at(&self, level: Level) -> Result<Vec<&Cpus>> {
        let objects: Vec<_> = self.at(level).collect();
        if objects.is_empty() { Err(format!("this machine has no {level}")) } else { Ok(objects) }
    }

    /// All its CPUs.
    pub fn cpus(&self) -> Cpus {
        Cpus::union(self.at(Level::Thread))
    }

    /// The part of it that has `allowed` CPUs.
    #[must_use]
    pub fn restricted(&self, allowed: &Cpus) -> Self {
        let mut part = Self { objects: Vec::new(), ..self.clone() };
        self.objects.iter().for_each(|object| part.add(object.level, object.cpus.within(allowed)));
        part
    }

    /// The part of it that this process's CPU mask and cgroup allow.
    #[must_use]
    pub fn usable(&self) -> Self {
        Cpus::allowed().filter(|_| !self.is_imaginary).map_or_else(|| self.clone(), |allowed| self.restricted(&allowed))
    }

    /// The object at `level` that has all of `cpus`.
    pub fn enclosing(&self, level: Level, cpus: &Cpus) -> Option<&Cpus> {
        self.at(level).find(|object| cpus.is_subset(object))
    }

    /// The nearest hardware that ranks on these CPUs are sure to share, and so what their messages pass through.
    pub fn path(&self, a: &Cpus, b: &Cpus) -> Level {
        let both = Cpus::union([a, b]);
        let shared = self.objects.iter().filter(|object| both.is_subset(&object.cpus));
        shared.min_by_key(|object| (object.cpus.len(), Reverse(object.level))).map_or(Level::Machine, |it| it.level)
    }

    /// How many of a node's `ranks` share the last-level cache, the NUMA node and the package of a rank on `cpus`, for
    /// those of the three that it stays within. Ranks that are bound to cores are taken to fill them in order, and any
    /// others to be spread evenly.
    pub fn sharers(&self, cpus: &Cpus, ranks: usize) -> Vec<usize> {
        let (all, is_on_a_core) = (self.cpus().len().max(1), self.enclosing(Level::Core, cpus).is_some());
        let sharers = |object: &Cpus| {
            let side_by_side = if is_on_a_core { object.len() / cpus.len().max(1) } else { 1 };
            (ranks * object.len() / all).max(side_by_side).min(ranks)
        };
        let levels = [Level::L3, Level::NumaNode, Level::Package];
        levels.into_iter().filter_map(|level| self.enclosing(level, cpus)).map(sharers).collect()
    }

    /// The adapters for a rank on `cpus`, nearest first. Equally near ones take turns by the rank's `index` on its
    /// node.
    pub fn nearest_adapters(&self, cpus: &Cpus, index: usize) -> Vec<&str> {
        let distance = |adapter: &&Adapter| {
            (Reverse(adapter.cpus.within(cpus).len()), self.path(&adapter.cpus, cpus) == Level::Machine)
        };
        let mut adapters: Vec<_> = self.adapters.iter().collect();
        adapters.sort_by_key(distance);
        for equals in adapters.chunk_by_mut(|a, b| distance(a) == distance(b)) {
            equals.rotate_left(index % equals.len());
        }
        adapters.into_iter().map(|adapter| adapter.name.as_str()).collect()
    }

    /// Every object with its depth, each before those that it contains.
    pub fn tree(&self) -> Vec<(usize, &Object)> {
        let mut objects: Vec<_> = self.objects.iter().collect();
        objects.sort_by_key(|object| (Reverse(object.cpus.len()), object.level));
        let mut tree = Vec::new();
        descend(objects, 0, &mut tree);
        tree
    }
}

/// Lists `objects`, which are sorted from the largest.
fn descend<'a>(mut objects: Vec<&'a Object>, depth: usize, tree: &mut Vec<(usize, &'a Object)>) {
    let mut branches = Vec::new();
    while let Some((&top, rest)) = objects.split_first() {
        let (inside, outside): (Vec<_>, _) = rest.iter().partition(|object| object.cpus.is_subset(&top.cpus));
        branches.push((top, inside));
        objects = outside;
    }
    branches.sort_by_key(|(top, _)| &top.cpus);
    for (top, inside) in branches {
        tree.push((depth, top));
        descend(inside, depth + 1, tree);
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.objects.iter().try_for_each(|object| writeln!(f, "{} {}", object.level, object.cpus))?;
        self.adapters.iter().try_for_each(|adapter| writeln!(f, "Adapter {} {}", adapter.cpus, adapter.name))?;
        writeln!(f, "Slow {}", self.slow)
    }
}

impl FromStr for Machine {
    type Err = String;

    fn from_str(text: &str) -> Result<Self> {
        let mut machine = Self::default();
        for line in text.lines() {
            let mut words = line.splitn(3, ' ');
            let mut word = || words.next().unwrap_or_default();
            match (word(), word().parse()?) {
                ("Adapter", cpus) => machine.adapters.push(Adapter { name: word().into(), cpus }),
                ("Slow", cpus) => machine.slow = cpus,
                (level, cpus) => machine.objects.push(Object { level: level.parse()?, cpus }),
            }
        }
        Ok(machine)
    }
}
