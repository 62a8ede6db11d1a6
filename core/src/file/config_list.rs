//! The hint `cb_config_list`, which says how many aggregators each host may have: `io1:4,login:0,*:1`.

use std::fmt;

/// Stands for any host, and for all ranks of a host.
const ANY: &str = "*";

/// Hosts, each with a number of aggregators, or with `None` for as many as it has ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ConfigList(Vec<(String, Option<usize>)>);

impl ConfigList {
    /// A host without a number has one aggregator.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let entry = |entry: &str| {
            let (host, count) = entry.split_once(':').unwrap_or((entry, "1"));
            let count = if count.trim() == ANY { None } else { Some(count.trim().parse().ok()?) };
            (!host.trim().is_empty()).then(|| (host.trim().into(), count))
        };
        let entries: Vec<_> = text.split(',').filter(|it| !it.trim().is_empty()).map(entry).collect::<Option<_>>()?;
        (!entries.is_empty()).then_some(Self(entries))
    }

    /// The most aggregators of a `host` that has so many `ranks`. A name may have its domain on one side only.
    pub(super) fn allowance(&self, host: &str, ranks: usize) -> usize {
        let is_short_for = |short: &str, long: &str| long.split('.').next().unwrap_or(long).eq_ignore_ascii_case(short);
        let is_host =
            |name: &str| name.eq_ignore_ascii_case(host) || is_short_for(name, host) || is_short_for(host, name);
        let entry =
            self.0.iter().find(|(name, _)| is_host(name)).or_else(|| self.0.iter().find(|(name, _)| name == ANY));
        entry.map_or(0, |(_, count)| count.unwrap_or(ranks).min(ranks))
    }
}

impl fmt::Display for ConfigList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = |(host, count): &(String, Option<usize>)| match count {
            Some(count) => format!("{host}:{count}"),
            None => format!("{host}:{ANY}"),
        };
        f.write_str(&self.0.iter().map(entry).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_what_its_name_is_given_or_else_what_all_are() {
        let list = ConfigList::parse("*:2, io1 : *,login.example.org:0,io2,").unwrap();
        let hosts = ["node7", "IO1.example.org", "login", "login.example.com", "io2", "io"];
        assert_eq!(hosts.map(|host| list.allowance(host, 8)), [2, 8, 0, 2, 1, 2]);
        assert_eq!(list.allowance("node7", 1), 1);
        assert_eq!(list.to_string(), "*:2,io1:*,login.example.org:0,io2:1");
        assert_eq!(ConfigList::parse("io1:4").unwrap().allowance("node7", 8), 0);
    }

    #[test]
    fn a_list_with_a_bad_entry_is_refused_whole() {
        assert_eq!(["", ",", ":1", "*:", "*:-1", "a:1,b:two", "a:1:2"].map(ConfigList::parse), [const { None }; 7]);
    }
}
