//! The batch scheduler whose allocation `mpiexec` runs in, and the hosts and slots that it has given.

use std::env;
use std::path::Path;

use ferrule_core::text_lines;

use super::{Host, file, read_file, read_text, slurm};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheduler {
    Slurm,
    /// PBS Professional, OpenPBS and Torque.
    Pbs,
    Lsf,
    /// Any descendant of Sun Grid Engine.
    Sge,
}

/// A line for each slot.
const PBS_FILE: &str = "PBS_NODEFILE";
/// Each host and its slots, as in `a 2 b 4`; a file with a line for each slot; and a word for each slot.
const LSF_COUNTS: &str = "LSB_MCPU_HOSTS";
const LSF_FILE: &str = "LSB_DJOB_HOSTFILE";
const LSF_SLOTS: &str = "LSB_HOSTS";
/// A line for each host and queue: the host, the slots, the queue and the processors.
const SGE_FILE: &str = "PE_HOSTFILE";

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl Scheduler {
    /// Slurm is first, since its wrappers for the others' commands set their variables too.
    pub(crate) const ALL: [Self; 4] = [Self::Slurm, Self::Pbs, Self::Lsf, Self::Sge];

    pub(crate) fn name(self) -> &'static str {
        ["Slurm", "PBS", "LSF", "SGE"][self as usize]
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scheduler| scheduler.name().eq_ignore_ascii_case(name))
    }

    pub(crate) fn current() -> Option<Self> {
        Self::ALL.into_iter().find(|scheduler| scheduler.is_allocated())
    }

    pub(crate) fn is_allocated(self) -> bool {
        match self {
            Self::Slurm => slurm::is_allocated(),
            Self::Pbs => variable(PBS_FILE).is_some(),
            Self::Lsf => [LSF_COUNTS, LSF_FILE, LSF_SLOTS].into_iter().any(|name| variable(name).is_some()),
            Self::Sge => variable(SGE_FILE).is_some(),
        }
    }

    /// The hosts of an allocation that is there.
    pub(crate) fn allocation(self) -> Result<Vec<Host>> {
        let value = |name| variable(name).unwrap_or_default();
        let hosts = match self {
            Self::Slurm => return slurm::allocation(),
            Self::Pbs => read_file(value(PBS_FILE).as_ref()),
            Self::Lsf => match (variable(LSF_COUNTS), variable(LSF_FILE)) {
                (Some(counts), _) => lsf_hosts(&counts).map_err(|reason| format!("{LSF_COUNTS}: {reason}")),
                (None, Some(path)) => read_file(path.as_ref()),
                (None, None) => file::parse_list(&value(LSF_SLOTS).replace(char::is_whitespace, ",")),
            },
            Self::Sge => {
                let path = value(SGE_FILE);
                read_text(Path::new(&path)).and_then(|text| sge_hosts(&text).map_err(|why| format!("{path}: {why}")))
            }
        };
        hosts.map_err(|reason| format!("cannot use {}'s allocation: {reason}. Name the hosts with -host.", self.name()))
    }
}

pub(crate) fn lsf_hosts(counts: &str) -> Result<Vec<Host>> {
    let words: Vec<_> = counts.split_whitespace().collect();
    match words.as_chunks() {
        (pairs, []) => file::usable(pairs.iter().map(|[name, slots]| file::host(name, slots)).collect::<Result<_>>()?),
        (_, [name, ..]) => Err(format!("{name:.80?} has no number of slots")),
    }
}

pub(crate) fn sge_hosts(text: &str) -> Result<Vec<Host>> {
    let hosts = (1..).zip(text_lines(text)).filter_map(|(number, line)| {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let host = file::host(words.next()?, words.next().unwrap_or_default());
        Some(host.map_err(|reason| format!("line {number}: {reason}")))
    });
    file::usable(hosts.collect::<Result<_>>()?)
}
