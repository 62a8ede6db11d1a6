//! Sets of hardware threads, by the kernel's numbers.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// More than any kernel has.
const MAX_CPUS: u32 = 1 << 16;

/// A set of hardware threads, written as the kernel writes them: `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpus(BTreeSet<u32>);

impl Cpus {
    /// Those that the calling thread may run on, unless the machine has more than a mask holds.
    pub fn allowed() -> Option<Self> {
        let mask = sched_getaffinity(Pid::from_raw(0)).ok()?;
        Some((0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).map(|cpu| cpu as u32).collect())
    }

    /// The set as the kernel takes it, if it fits.
    pub fn to_mask(&self) -> Option<CpuSet> {
        let mut mask = CpuSet::new();
        self.iter().try_for_each(|&cpu| mask.set(cpu as usize)).ok().map(|()| mask)
    }

    pub(crate) fn within(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub(crate) fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        sets.into_iter().flat_map(|set| set.iter().copied()).collect()
    }
}

impl Deref for Cpus {
    type Target = BTreeSet<u32>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl FromIterator<u32> for Cpus {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> crate::Result<Self> {
        let number = |text: &str| text.parse().ok().filter(|&cpu| cpu < MAX_CPUS);
        let ranges = text.trim().split(',').filter(|range| !range.is_empty()).map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(number(first)?..=number(last)?)
        });
        let ranges: Vec<_> = ranges.collect::<Option<_>>().ok_or_else(|| format!("{text:?} is not a list of CPUs"))?;
        Ok(ranges.into_iter().flatten().collect())
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<_> = self.iter().collect();
        let ranges = cpus.chunk_by(|&&a, &&b| a + 1 == b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.pad(&ranges.collect::<Vec<_>>().join(","))
    }
}
