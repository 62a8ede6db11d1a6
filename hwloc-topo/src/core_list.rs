//! Cores by their places in a machine, as rank files and `--cpu-list` name them.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{Cpus, Level, Machine, Result};

/// A list such as `0-3,8`, or `0:2;1:*` for core 2 of the first package and all of the second. The numbers count cores
/// in hardware order, among those that the job may use, and are not the kernel's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreList(Vec<Item>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Item {
    /// The packages that the numbers count within, unless they count within the machine.
    packages: Option<Numbers>,
    cores: Numbers,
}

/// A range, or `None` for all.
type Numbers = Option<RangeInclusive<usize>>;

fn numbers(text: &str) -> Option<Numbers> {
    if text == "*" {
        return Some(None);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())).filter(Option::is_some)
}

fn select<'a>(objects: &[&'a Cpus], numbers: &Numbers, level: Level, home: &str) -> Result<Vec<&'a Cpus>> {
    let range = numbers.clone().unwrap_or(0..=objects.len().saturating_sub(1));
    let lacking = || format!("{home} has no {level} {}: the job may use {} there", range.end(), objects.len());
    objects.get(range.clone()).map(<[_]>::to_vec).ok_or_else(lacking)
}

impl FromStr for CoreList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || format!("{text:.80?} is not a list of cores, such as 0-3,8 or 1:0-3 for those of package 1");
        let mut items = Vec::new();
        for group in text.split(';') {
            let mut packages = None;
            for item in group.split(',').map(str::trim) {
                let cores = match item.split_once(':') {
                    Some((named, cores)) => {
                        packages = Some(numbers(named).ok_or_else(invalid)?);
                        cores
                    }
                    None => item,
                };
                items.push(Item { packages: packages.clone(), cores: numbers(cores).ok_or_else(invalid)? });
            }
        }
        Ok(Self(items))
    }
}

impl CoreList {
    /// The CPUs of each, in the list's order. The numbers count objects of the `unit`, which is cores or threads.
    pub(crate) fn resolve<'a>(&self, machine: &'a Machine, unit: Level) -> Result<Vec<&'a Cpus>> {
        let (units, mut found): (Vec<_>, _) = (machine.at(unit).collect(), Vec::new());
        for Item { packages, cores } in &self.0 {
            let Some(packages) = packages else {
                found.extend(select(&units, cores, unit, "this machine")?);
                continue;
            };
            let all: Vec<_> = machine.at(Level::Package).collect();
            for package in select(&all, packages, Level::Package, "this machine")? {
                let inside: Vec<_> = units.iter().copied().filter(|unit| unit.is_subset(package)).collect();
                found.extend(select(&inside, cores, unit, "that package")?);
            }
        }
        Ok(found)
    }
}
