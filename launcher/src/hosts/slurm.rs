//! The hosts of the Slurm allocation that `mpiexec` runs in.

use std::env;

use super::{Host, MAX_RANKS};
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

/// Expands a list such as `n[01-03,7],gpu1` and its counts, such as `4(x3),2(x2)`.
pub(crate) fn hosts(list: &str, counts: &str) -> Option<Vec<Host>> {
    let mut bracketed = false;
    let patterns = list.split(|c| {
        bracketed = (bracketed || c == '[') && c != ']';
        c == ',' && !bracketed
    });
    let mut names = Vec::new();
    for pattern in patterns {
        names.extend(expand(pattern, MAX_RANKS as usize - names.len())?);
    }
    let mut slots = Vec::new();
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
    fn nonsense_and_endless_ranges_are_refused() {
        for (list, counts) in [("n[1-", "1"), ("n[1-2]", "1(x3)"), ("n[0-99999999999]", "1"), ("", "1"), ("n", "")] {
            assert_eq!(hosts(list, counts), None, "{list} {counts}");
        }
    }
}
