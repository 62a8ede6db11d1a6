//! The hosts of the Slurm allocation that `mpiexec` runs in, and what Slurm says about them.

use std::env;

use super::{Host, MAX_RANKS, is_local};
use crate::Result;

pub(crate) fn is_allocated() -> bool {
    env::var_os("SLURM_JOB_ID").is_some() && env::var_os("SLURM_JOB_NODELIST").is_some()
}

/// The allocation's hosts, with a slot for each task.
pub(crate) fn allocation() -> Result<Vec<Host>> {
    let list = env::var("SLURM_JOB_NODELIST").unwrap_or_default();
    let counts = env::var("SLURM_TASKS_PER_NODE").or_else(|_| env::var("SLURM_JOB_CPUS_PER_NODE")).unwrap_or_default();
    hosts(&list, &counts).ok_or_else(|| {
        format!("cannot read Slurm's allocation of tasks {counts:?} on nodes {list:?}. Name the hosts with -host.")
    })
}

/// Slurm's name for the node that runs this task or batch script.
pub(crate) fn task_node() -> Option<String> {
    env::var("SLURMD_NODENAME").ok()
}

/// Slurm's name for this machine, if it is in the allocation.
pub(crate) fn own_node() -> Option<String> {
    names(&env::var("SLURM_JOB_NODELIST").ok()?)?.into_iter().find(|name| is_local(name))
}

/// The nodes on which tasks have failed, if this is such a line as `srun: error: n[1-2]: tasks 0-1: Killed`.
pub(crate) fn failed_nodes(complaint: &str) -> Vec<String> {
    let error = complaint.split_once("srun: error: ").map_or("", |(_, error)| error);
    let list = error.strip_prefix("Node failure on ").or_else(|| Some(error.split_once(": task")?.0));
    list.filter(|list| !list.contains(' ')).and_then(names).unwrap_or_default()
}

/// Expands a list such as `n[01-03,7],gpu1`.
fn names(list: &str) -> Option<Vec<String>> {
    let mut bracketed = false;
    let patterns = list.split(|c| {
        bracketed = (bracketed || c == '[') && c != ']';
        c == ',' && !bracketed
    });
    let mut names = Vec::new();
    for pattern in patterns {
        names.extend(expand(pattern, MAX_RANKS as usize - names.len())?);
    }
    Some(names)
}

/// The hosts of a list of names and its counts, such as `4(x3),2(x2)`.
pub(crate) fn hosts(list: &str, counts: &str) -> Option<Vec<Host>> {
    let (names, mut slots) = (names(list)?, Vec::new());
    for item in counts.split(',') {
        let (count, times) = item.strip_suffix(')').map_or(Some((item, "1")), |item| item.split_once("(x"))?;
        let times = times.parse().ok().filter(|&times: &usize| times <= names.len() - slots.len())?;
        slots.extend(std::iter::repeat_n(count.parse::<u32>().ok().filter(|&count| count > 0)?, times));
    }
    // A job with fewer tasks than nodes has counts for the first nodes only.
    let hosts: Vec<_> =
        names.into_iter().zip(slots).map(|(name, slots)| Host { name, slots, max_slots: None }).collect();
    (!hosts.is_empty()).then_some(hosts)
}

fn expand(mut pattern: &str, limit: usize) -> Option<Vec<String>> {
    let mut names = vec![String::new()];
    while let Some((prefix, rest)) = pattern.split_once('[') {
        let (ranges, rest) = rest.split_once(']')?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (width, range) =
                (first.len(), first.parse::<usize>().ok()?..last.parse::<usize>().ok()?.checked_add(1)?);
            if width > 20 || range.len() > limit / names.len().max(1) - numbers.len() {
                return None;
            }
            numbers.extend(range.map(|number| format!("{number:0width$}")));
        }
        names = names.iter().flat_map(|name| numbers.iter().map(move |n| format!("{name}{prefix}{n}"))).collect();
        pattern = rest;
    }
    let names: Vec<_> = names.into_iter().map(|name| name + pattern).collect();
    (names.len() <= limit && names.iter().all(|name| !name.is_empty())).then_some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros_and_counts_repeat() {
        let hosts = hosts("n[09-10,3],r[1-2]c[0-1]x,gpu", "4(x3),1(x4),2").unwrap();
        let text: String = hosts.iter().map(|host| format!("{}:{} ", host.name, host.slots)).collect();
        assert_eq!(text, "n09:4 n10:4 n3:4 r1c0x:1 r1c1x:1 r2c0x:1 r2c1x:1 gpu:2 ");
    }

    #[test]
    fn only_a_task_s_or_a_node_s_failure_names_nodes() {
        assert_eq!(failed_nodes("srun: error: n[1-2]: tasks 0-1: Killed"), ["n1", "n2"]);
        assert_eq!(failed_nodes("srun: error: Node failure on n7"), ["n7"]);
        for other in ["n1: task 0: Killed", "srun: error: Unable to create step: tasks", "srun: error: "] {
            assert_eq!(failed_nodes(other), [""; 0], "{other}");
        }
    }

    #[test]
    fn nonsense_and_endless_ranges_are_refused() {
        for (list, counts) in [("n[1-", "1"), ("n[1-2]", "1(x3)"), ("n[0-99999999999]", "1"), ("", "1"), ("n", "")] {
            assert_eq!(hosts(list, counts), None, "{list} {counts}");
        }
    }
}
