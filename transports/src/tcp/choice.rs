//! What a site may choose for TCP: the interfaces that ranks offer each other, and the ports that they take.

use std::fmt;
use std::io;
use std::net::IpAddr;

use super::address::bits;

/// Some of a host's addresses. As text it is `auto`, or a list of interfaces and subnets, such as `ib0,10.1.0.0/16`,
/// which after a `^` are the ones to leave out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interfaces {
    listed: Vec<Pattern>,
    is_exclusion: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    Name(String),
    /// An address, and how many of its first bits count.
    Subnet(IpAddr, u32),
}

fn width(ip: IpAddr) -> u32 {
    if ip.is_ipv4() { 32 } else { 128 }
}

impl Pattern {
    fn parse(text: &str) -> Option<Self> {
        match (text.split_once('/'), text.parse()) {
            (Some((ip, prefix)), _) => {
                let (ip, prefix) = (ip.parse().ok()?, prefix.parse().ok()?);
                (prefix <= width(ip)).then_some(Self::Subnet(ip, prefix))
            }
            (None, Ok(ip)) => Some(Self::Subnet(ip, width(ip))),
            (None, Err(_)) => (!text.contains('^')).then(|| Self::Name(text.into())),
        }
    }

    fn matches(&self, name: &str, ip: IpAddr) -> bool {
        match *self {
            Self::Name(ref wanted) => wanted.eq_ignore_ascii_case(name),
            Self::Subnet(subnet, prefix) => {
                let differing = (bits(subnet) ^ bits(ip)).checked_shr(width(subnet) - prefix).unwrap_or(0);
                subnet.is_ipv4() == ip.is_ipv4() && differing == 0
            }
        }
    }
}

impl Interfaces {
    /// Reads the text.
    pub fn parse(text: &str) -> Option<Self> {
        if text == "auto" {
            return Some(Self::default());
        }
        let (list, is_exclusion) = text.strip_prefix('^').map_or((text, false), |list| (list, true));
        let words = list.split([',', ' ']).filter(|word| !word.is_empty());
        let listed: Vec<_> = words.map(Pattern::parse).collect::<Option<_>>()?;
        (!listed.is_empty()).then_some(Self { listed, is_exclusion })
    }

    /// Whether they have this address of the interface with this `name`.
    pub fn include(&self, name: &str, ip: IpAddr) -> bool {
        self.listed.is_empty() || self.listed.iter().any(|pattern| pattern.matches(name, ip)) != self.is_exclusion
    }
}

impl fmt::Display for Interfaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.listed.iter().map(|pattern| match pattern {
            Pattern::Name(name) => name.clone(),
            Pattern::Subnet(ip, prefix) => format!("{ip}/{prefix}"),
        });
        match words.collect::<Vec<_>>().join(",") {
            list if list.is_empty() => f.write_str("auto"),
            list if self.is_exclusion => write!(f, "^{list}"),
            list => f.write_str(&list),
        }
    }
}

/// A range of ports, or the kernel's choice. As text it is `auto`, or the first and the last, such as `20000-20999`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ports {
    first: u16,
    last: u16,
}

impl Ports {
    /// Reads the text.
    pub fn parse(text: &str) -> Option<Self> {
        if text == "auto" {
            return Some(Self::default());
        }
        let (first, last) = text.split_once(['-', ':'])?;
        let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (1..=last).contains(&first).then_some(Self { first, last })
    }

    /// Tries one port after another until `bind` finds one that is not in use. Port 0 is the kernel's choice.
    ///
    /// # Errors
    /// If none is free, or `bind` fails for another reason.
    pub fn take<T>(self, mut bind: impl FnMut(u16) -> io::Result<T>) -> io::Result<T> {
        // The ranks of a node start at different ports, so that few try the same.
        let count = u32::from(self.last - self.first) + 1;
        let start = self.first + (std::process::id().wrapping_mul(2) % count) as u16;
        for port in (start..=self.last).chain(self.first..start) {
            match bind(port) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && port != 0 => {}
                outcome => return outcome,
            }
        }
        let why = format!("all of FERRULE_TCP_PORTS ({self}) are in use. Allow four for each rank of a node");
        Err(io::Error::new(io::ErrorKind::AddrInUse, why))
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == 0 { f.write_str("auto") } else { write!(f, "{}-{}", self.first, self.last) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(text: &str) -> String {
        let all = [("eth0", "10.1.2.3"), ("enP1s0", "10.2.0.1"), ("ib0", "fd00::1"), ("lo", "127.0.0.1")];
        let interfaces = Interfaces::parse(text).unwrap();
        assert_eq!(Interfaces::parse(&interfaces.to_string()).as_ref(), Some(&interfaces));
        let included = all.into_iter().filter(|(name, ip)| interfaces.include(name, ip.parse().unwrap()));
        included.map(|(name, _)| name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn interfaces_are_chosen_by_name_or_by_subnet() {
        assert_eq!(chosen("auto"), "eth0 enP1s0 ib0 lo");
        assert_eq!(chosen("enp1s0, ib0"), "enP1s0 ib0");
        assert_eq!(chosen("10.1.0.0/16,fd00::1"), "eth0 ib0");
        assert_eq!(chosen("^lo,10.0.0.0/8"), "ib0");
        assert_eq!([chosen("0.0.0.0/0"), chosen("::/0")], ["eth0 enP1s0 lo", "ib0"]);
        assert!(["^", "10.0.0.0/33", "eth0/8", "a,^b"].into_iter().all(|text| Interfaces::parse(text).is_none()));
    }

    #[test]
    fn each_port_of_a_range_is_tried_once() {
        let mut tried = Vec::new();
        let outcome = Ports::parse("65530-65535").unwrap().take(|port| {
            tried.push(port);
            Err::<(), _>(io::ErrorKind::AddrInUse.into())
        });
        tried.sort_unstable();
        assert!(tried.into_iter().eq(65530..=65535) && outcome.unwrap_err().to_string().contains("65530-65535"));
        assert_eq!(Ports::default().take(Ok).unwrap(), 0);
        assert!(["0-5", "9-8", "7", "1-65536"].into_iter().all(|text| Ports::parse(text).is_none()));
    }
}
