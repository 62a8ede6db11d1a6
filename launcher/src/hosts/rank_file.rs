//! Rank files, in Open MPI's syntax: a line such as `rank 0=node1 slot=0-3` gives a rank its host and its cores.

use std::collections::BTreeMap;
use std::path::Path;

use ferrule_core::text_lines;
use ferrule_hwloc_topo::CoreList;

use super::{MAX_RANKS, file, read_text};
use crate::Result;

pub(crate) struct RankFile {
    name: String,
    places: BTreeMap<u32, Place>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) host: HostName,
    /// A valid [`CoreList`].
    pub(crate) cores: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum HostName {
    Given(String),
    /// `+nN`, which counts the job's hosts from 0.
    Relative(usize),
}

impl RankFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::parse(path.display().to_string(), &read_text(path)?)
    }

    pub(crate) fn parse(name: String, text: &str) -> Result<Self> {
        let lines = (1..).zip(text_lines(text).map(|line| line.split('#').next().unwrap_or_default().trim()));
        let mut places = BTreeMap::new();
        for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
            let mistake = |reason| format!("{name}: line {number}: {reason}");
            let (rank, place) = entry(line).map_err(mistake)?;
            if places.insert(rank, place).is_some() {
                return Err(mistake(format!("rank {rank} has a line already")));
            }
        }
        if places.is_empty() { Err(format!("{name} names no rank")) } else { Ok(Self { name, places }) }
    }

    /// The size of a job that ends with its highest rank.
    pub(crate) fn size(&self) -> u32 {
        self.places.last_key_value().map_or(0, |(rank, _)| rank + 1)
    }

    pub(crate) fn place(&self, rank: u32) -> Result<&Place> {
        self.places.get(&rank).ok_or_else(|| format!("{} has no line for rank {rank}", self.name))
    }
}

fn entry(line: &str) -> Result<(u32, Place)> {
    let malformed = || format!("{line:.80?} is not of the form `rank N=HOST slot=CORES`");
    let mut parts = line.splitn(3, '=').map(str::trim);
    let (rank, middle, cores) = (parts.next().unwrap_or_default(), parts.next().ok_or_else(malformed)?, parts.next());
    let rank = rank.to_ascii_lowercase().strip_prefix("rank").and_then(|number| number.trim().parse().ok());
    let rank = rank.ok_or_else(malformed)?;
    if rank >= MAX_RANKS {
        return Err(format!("a job may have at most {MAX_RANKS} ranks"));
    }
    let is_keyword = |word: &str| ["slot", "slots"].iter().any(|known| known.eq_ignore_ascii_case(word));
    let (host, cores) = match (&middle.split_whitespace().collect::<Vec<_>>()[..], cores) {
        (&[host, keyword], Some(cores)) if is_keyword(keyword) => (host, cores),
        (&[host], None) => (host, "*"),
        _ => return Err(malformed()),
    };
    cores.parse::<CoreList>()?;
    let host = match host.strip_prefix("+n").or(host.strip_prefix("+N")) {
        Some(index) => HostName::Relative(index.parse().map_err(|_| malformed())?),
        None => HostName::Given(file::host(host, "1")?.name),
    };
    Ok((rank, Place { host, cores: cores.into() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<RankFile> {
        RankFile::parse("f".into(), text)
    }

    #[test]
    fn lines_come_in_any_order_and_any_case() {
        let file = parse("# two\r\n\r\nRANK 2 = +n1 Slot = 1:0-1, 3 # why\rrank\t0=ada@B slots=0\nrank 3=c").unwrap();
        let place = |host, cores: &str| Place { host, cores: cores.into() };
        assert_eq!(file.place(0), Ok(&place(HostName::Given("ada@B".into()), "0")));
        assert_eq!(file.place(2), Ok(&place(HostName::Relative(1), "1:0-1, 3")));
        assert_eq!(file.place(3), Ok(&place(HostName::Given("c".into()), "*")));
        assert_eq!((file.size(), file.place(1)), (4, Err("f has no line for rank 1".into())));
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, cause) in [
            ("rank 0=a slot=0\r\nrank 0=b slot=1", "line 2: rank 0 has a line already"),
            ("rank 0=a core=0", "not of the form"),
            ("rank 0=a slot", "not of the form"),
            ("0=a slot=0", "not of the form"),
            ("rank 0=a slot=0 rank 1=a slot=1", "not a list of cores"),
            ("rank 0=-oProxyCommand slot=0", "not a host name"),
            ("rank 4000000=a slot=0", "at most"),
            ("# nothing", "names no rank"),
        ] {
            let error = parse(text).err().unwrap();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
