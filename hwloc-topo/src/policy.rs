//! What the options for placement ask for.

use crate::{CoreList, Cpus, Level, Machine, Result};

/// What `--map-by`, `--bind-to` and `--rank-by` ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// Ranks go to the objects of this level in turn.
    pub(crate) map: Option<Level>,
    /// `ppr:N`: each object takes this many ranks at once, and no more.
    pub(crate) per_object: Option<usize>,
    /// `pe=N`: each rank takes this many cores.
    pub(crate) width: Option<usize>,
    /// Ranks may use all of the objects at this level that their cores are in.
    pub(crate) bind: Option<Level>,
    /// `pe-list`: the job has only these cores.
    pub(crate) cores: Option<CoreList>,
    /// `hwtcpus`: lists of cores count hardware threads instead.
    pub(crate) counts_threads: bool,
    pub(crate) turns: Option<Turns>,
    pub(crate) numbering: Option<Numbering>,
    across_hosts: bool,
}

/// What ranks take one each of, instead of being mapped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Turns {
    /// The cores of the `pe-list`.
    ListedCores,
    /// All CPUs, by the kernel's numbers.
    AllCpus,
    Given(Vec<Cpus>),
}

/// How ranks are numbered once they have been mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Numbering {
    /// Host by host, and there as they were mapped.
    Slot,
    /// The hosts take turns.
    Node,
    /// Host by host, and there in hardware order.
    Fill,
    /// Host by host, where the objects of a level take turns.
    Within(Level),
    /// The objects of a level take turns, on all hosts. It is the level of the map unless another is named.
    Span(Option<Level>),
}

impl Policy {
    /// Reads the values of `--map-by` and `--bind-to`.
    ///
    /// # Errors
    /// If either is not understood.
    pub fn new(map_by: Option<&str>, bind_to: Option<&str>) -> Result<Self> {
        Self::default().read("--map-by", map_by, Self::read_map)?.read("--bind-to", bind_to, Self::read_bind)
    }

    /// Adds the value of `--rank-by`.
    ///
    /// # Errors
    /// If it is not understood.
    pub fn ranked_by(self, rank_by: Option<&str>) -> Result<Self> {
        self.read("--rank-by", rank_by, Self::read_numbering)
    }

    fn read(mut self, option: &str, value: Option<&str>, read: fn(&mut Self, &str) -> Result<()>) -> Result<Self> {
        let Some(text) = value else { return Ok(self) };
        read(&mut self, &text.to_ascii_lowercase()).map_err(|reason| format!("{option} {text}: {reason}"))?;
        Ok(self)
    }

    fn read_map(&mut self, text: &str) -> Result<()> {
        // A list of cores has commas of its own.
        let mut words = text.split(':').flat_map(|word| word.split(|c| c == ',' && !word.starts_with("pe-list=")));
        let mut first = words.next().unwrap_or_default();
        if first == "ppr" {
            self.per_object = Some(count(words.next().unwrap_or_default())?);
            first = words.next().unwrap_or_default();
        }
        match first {
            "node" if self.per_object.is_some() => self.map = Some(Level::Machine),
            "node" => self.across_hosts = true,
            "slot" | "" => {}
            modifier if modifier.contains('=') => self.read_modifier(modifier)?,
            level => self.map = Some(level.parse().map_err(|reason| format!("{reason}, nor slot or node"))?),
        }
        words.try_for_each(|word| self.read_modifier(word))
    }

    fn read_modifier(&mut self, word: &str) -> Result<()> {
        match word.split_once('=').unwrap_or((word, "")) {
            ("pe", width) => self.width = Some(count(width)?),
            ("pe-list", list) => self.cores = Some(list.parse()?),
            ("ordered", _) => self.turns = Some(Turns::ListedCores),
            ("span", _) => (self.across_hosts, self.numbering) = (true, Some(Numbering::Slot)),
            ("hwtcpus" | "corecpus", _) => self.counts_threads = word == "hwtcpus",
            ("oversubscribe" | "nooversubscribe" | "noinherit", _) => {}
            _ => return Err(format!("{word:?} is not PE=N, PE-LIST=CORES, ORDERED, SPAN, HWTCPUS or OVERSUBSCRIBE")),
        }
        Ok(())
    }

    fn read_bind(&mut self, text: &str) -> Result<()> {
        let (level, modifiers) = text.split_once(':').unwrap_or((text, ""));
        match level {
            "none" => self.bind = Some(Level::Machine),
            "rr" => self.turns = Some(Turns::AllCpus),
            "user" => {
                let cpus = |set: &str| set.replace('+', ",").parse().ok().filter(|cpus: &Cpus| !cpus.is_empty());
                let sets = modifiers.split(',').map(cpus).collect::<Option<_>>();
                self.turns = Some(Turns::Given(sets.ok_or("give each rank's CPUs, as in user:0+1,2+3")?));
                return Ok(());
            }
            "cpu-list" | "cpulist" => {}
            level => self.bind = Some(level.parse().map_err(|reason| format!("{reason}, nor none"))?),
        }
        for modifier in modifiers.split([':', ',']) {
            match modifier {
                "" | "overload-allowed" | "if-supported" => {}
                "ordered" => self.turns = Some(Turns::ListedCores),
                width if self.bind >= Some(Level::Core) => self.width = Some(count(width)?),
                _ => return Err("only core and hwthread take a count".into()),
            }
        }
        Ok(())
    }

    fn read_numbering(&mut self, text: &str) -> Result<()> {
        let level = |name: &str| name.parse().map_err(|reason| format!("{reason}, nor slot, node, fill or span"));
        self.numbering = Some(match text.split_once(':').unwrap_or((text, "")) {
            ("slot", "") => Numbering::Slot,
            ("node", "") => Numbering::Node,
            ("fill", "") => Numbering::Fill,
            ("span", "") => Numbering::Span(None),
            (name, "span") => Numbering::Span(Some(level(name)?)),
            (name, "fill") => level(name).map(|_: Level| Numbering::Fill)?,
            (name, "") if level(name)? >= Level::Core => Numbering::Fill,
            (name, "") => Numbering::Within(level(name)?),
            (_, other) => return Err(format!("{other:?} is not SPAN or FILL")),
        });
        Ok(())
    }

    /// Whether ranks go to the hosts in turn, instead of filling each one's slots.
    pub fn is_across_hosts(&self) -> bool {
        self.across_hosts
    }

    /// Whether it leaves the choice of CPUs to Ferrule.
    pub fn is_default(&self) -> bool {
        self.spreads() && self.cores.is_none() && self.turns.is_none()
    }

    /// Whether it says nothing of how the CPUs are shared out.
    pub(crate) fn spreads(&self) -> bool {
        self.map.is_none_or(|level| level == Level::Machine) && self.bind.is_none() && self.width.is_none()
    }

    /// The ranks for each host, if this says. `machine` stands for every host, and is asked only if need be.
    ///
    /// # Errors
    /// If `machine` fails.
    pub fn ranks_per_host(&self, machine: impl FnOnce() -> Result<Machine>) -> Result<Option<usize>> {
        self.per_object.zip(self.map).map(|(ranks, level)| Ok(ranks * self.count(level, machine)?)).transpose()
    }

    /// How many ranks in a row a host gets before the next has its turn, if they are to be numbered anew once they have
    /// been mapped. `machine` is as for [`Policy::ranks_per_host`].
    ///
    /// # Errors
    /// If `machine` fails.
    pub fn ranks_in_a_row(&self, machine: impl FnOnce() -> Result<Machine>) -> Result<Option<usize>> {
        let in_a_row = |numbering| match numbering {
            Numbering::Node => Ok(1),
            Numbering::Span(level) => self.count(level.or(self.map).unwrap_or(Level::Machine), machine),
            _ => Ok(usize::MAX),
        };
        self.numbering.map(in_a_row).transpose()
    }

    /// The objects of a `level` that the job has on a host.
    fn count(&self, level: Level, machine: impl FnOnce() -> Result<Machine>) -> Result<usize> {
        if level == Level::Machine { Ok(1) } else { Ok(self.share_of(&machine()?)?.objects_at(level)?.len()) }
    }
}

fn count(text: &str) -> Result<usize> {
    let count = text.parse().ok().filter(|count| (1..=1 << 16).contains(count));
    count.ok_or_else(|| format!("{text:?} is not a count from 1 to 65536"))
}
