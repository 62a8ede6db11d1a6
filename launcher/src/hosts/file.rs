//! Host lists and hostfiles, in MPICH's syntax (`node:4`) and Open MPI's (`node slots=4`).

use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::path::Path;

use ferrule_core::text_lines;

use super::{Host, MAX_RANKS};
use crate::Result;

const MAX_FILE: u64 = 64 << 20;

/// Reads the value of `-host`.
pub(crate) fn parse_list(list: &str) -> Result<Vec<Host>> {
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
    let hosts = entries.map(entry).collect::<Result<_>>().and_then(usable);
    hosts.map_err(|reason| format!("host list {list:?}: {reason}"))
}

pub(crate) fn read_file(path: &Path) -> Result<Vec<Host>> {
    parse_file(&read_text(path)?).map_err(|reason| format!("{}: {reason}", path.display()))
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes)) {
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        Ok(length) if length as u64 > MAX_FILE => Err(format!("{} is over {} MiB", path.display(), MAX_FILE >> 20)),
        Ok(_) => Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned()),
    }
}

pub(crate) fn parse_file(text: &str) -> Result<Vec<Host>> {
    let lines = (1..).zip(text_lines(text).map(|line| line.split('#').next().unwrap_or_default()));
    let entries = lines.filter(|(_, line)| !line.trim().is_empty());
    let hosts = entries.map(|(number, line)| entry(line).map_err(|reason| format!("line {number}: {reason}")));
    usable(hosts.collect::<Result<_>>()?)
}

pub(super) fn usable(mut hosts: Vec<Host>) -> Result<Vec<Host>> {
    hosts.retain(|host| host.slots > 0);
    if hosts.is_empty() { Err("it names no host with a slot".into()) } else { Ok(hosts) }
}

fn entry(line: &str) -> Result<Host> {
    let line = close_up(&close_up(line, "="), ":");
    let mut words = line.split_whitespace();
    let (name, slots) = split_address(words.next().unwrap_or_default());
    let (mut name, mut slots, mut max_slots) = (name.to_owned(), slots.map(count).transpose()?, None);
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or(("slots", word));
        match key.to_ascii_lowercase().replace('-', "_").as_str() {
            "slots" | "cpu" | "count" if slots.is_some() => {
                return Err(format!("{word:?} follows the slots of {name}"));
            }
            "slots" | "cpu" | "count" => slots = Some(count(value)?),
            "max_slots" => max_slots = Some(count(value)?),
            "user" | "username" => name = format!("{value}@{name}"),
            // Hydra's hints. Ferrule finds interfaces by itself, and takes bindings on the command line.
            "ifhn" | "binding" => {}
            _ => return Err(format!("unknown setting {word:?}. Use slots=N, max_slots=N or user=NAME.")),
        }
    }
    Ok(Host { name: checked(name)?, slots: slots.or(max_slots).unwrap_or(1), max_slots })
}

/// A host whose name and slots are given apart.
pub(super) fn host(name: &str, slots: &str) -> Result<Host> {
    Ok(Host { name: checked(name.into())?, slots: count(slots)?, max_slots: None })
}

fn checked(name: String) -> Result<String> {
    // The name becomes an argument of ssh, which must not take it for an option.
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._@:%".contains(c);
    if name.is_empty() || name.len() > 320 || name.starts_with('-') || !name.chars().all(allowed) {
        return Err(format!("{name:.80?} is not a host name. Write HOST, HOST:SLOTS or HOST slots=N."));
    }
    Ok(name)
}

/// Removes the blanks around each `mark`.
fn close_up(line: &str, mark: &str) -> String {
    line.split(mark).map(str::trim).collect::<Vec<_>>().join(mark)
}

/// Splits `HOST:SLOTS`, where an IPv6 address needs brackets only if slots follow.
fn split_address(word: &str) -> (&str, Option<&str>) {
    if let Some((address, rest)) = word.strip_prefix('[').and_then(|word| word.split_once(']')) {
        return (address, (!rest.is_empty()).then(|| rest.trim_start_matches(':')));
    }
    let is_ipv6 = word.split(['@', '%']).any(|part| part.parse::<Ipv6Addr>().is_ok());
    word.split_once(':').filter(|_| !is_ipv6).map_or((word, None), |(name, slots)| (name, Some(slots)))
}

fn count(text: &str) -> Result<u32> {
    let count = text.parse().ok().filter(|&count| count <= MAX_RANKS);
    count.ok_or_else(|| format!("{text:?} is not a number of slots from 0 to {MAX_RANKS}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(hosts: Result<Vec<Host>>) -> String {
        hosts.unwrap().iter().map(|host| format!("{}*{} ", host.name, host.slots)).collect()
    }

    #[test]
    fn both_syntaxes() {
        let text = "a\nb:4 # four\n\n\tc SLOTS = 2 max-slots=8\rd 3\r\ne : 2 user=me ifhn=e-ib\nidle slots=0";
        assert_eq!(summary(parse_file(text)), "a*1 b*4 c*2 d*3 me@e*2 ");
        assert_eq!(parse_file(text).unwrap()[2].max_slots, Some(8));
        assert_eq!(summary(parse_list("a:2, b,[fd00::1]:3,fd00::2,")), "a*2 b*1 fd00::1*3 fd00::2*1 ");
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "\u{feff}a:2\r\nb\r\n";
        for bytes in [text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(summary(read_file(file.path())), "a*2 b*1 ");
        }
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, cause) in [
            ("a\r\nb:x", "line 2: \"x\" is not a number"),
            ("a slot=2", "unknown setting \"slot=2\""),
            ("a:2 slots=3", "follows the slots"),
            ("a b", "\"b\" is not a number"),
            ("a,b", "not a host name"),
            ("-oProxyCommand", "not a host name"),
            ("# nothing\n", "no host"),
        ] {
            let error = parse_file(text).unwrap_err();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
        assert!(read_file("/dev/zero".as_ref()).unwrap_err().contains("over 64 MiB"));
    }
}
