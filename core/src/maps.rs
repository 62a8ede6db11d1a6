//! The process's mappings, as the kernel lists them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

/// The mappings that hold these `bytes`, if all are private, writable and anonymous.
///
/// Other memory cannot be watched: any process may truncate a file or punch a hole in it, and nothing reports that.
pub(crate) fn anonymous_mappings(bytes: &Range<usize>) -> Option<Vec<Range<usize>>> {
    find(open()?, bytes)
}

/// The mappings that overlap a `range`.
pub(crate) fn mappings_over(range: &Range<usize>) -> Vec<Range<usize>> {
    let all = open().into_iter().flat_map(mappings).map(|(mapping, _)| mapping);
    all.take_while(|mapping| mapping.start < range.end).filter(|mapping| mapping.end > range.start).collect()
}

/// Whether other processes can have the memory at an address, if that is mapped.
pub(crate) fn is_shared(address: usize) -> Option<bool> {
    mappings(open()?).find(|(mapping, _)| mapping.contains(&address)).map(|(_, kind)| kind == Kind::Shared)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Private, writable, and backed by no file.
    Anonymous,
    Shared,
    Other,
}

fn open() -> Option<impl BufRead> {
    File::open("/proc/self/maps").map(BufReader::new).ok()
}

/// Each mapping of a list, with its kind.
fn mappings(list: impl BufRead) -> impl Iterator<Item = (Range<usize>, Kind)> {
    list.split(b'\n').map_while(|line| parse(&String::from_utf8_lossy(&line.ok()?)))
}

fn find(list: impl BufRead, bytes: &Range<usize>) -> Option<Vec<Range<usize>>> {
    let (mut found, mut next) = (Vec::new(), bytes.start);
    for (mapping, kind) in mappings(list) {
        if mapping.end > next {
            (mapping.start <= next && kind == Kind::Anonymous).then_some(())?;
            next = mapping.end;
            found.push(mapping);
            if next >= bytes.end {
                return Some(found);
            }
        }
    }
    None
}

/// Reads a line of addresses, permissions, offset, device and inode.
fn parse(line: &str) -> Option<(Range<usize>, Kind)> {
    let mut fields = line.split(' ');
    let ((start, end), permissions) = (fields.next()?.split_once('-')?, fields.next()?);
    let has_no_file = fields.skip(1).take(2).eq(["00:00", "0"]);
    let kind = match permissions {
        "rw-p" | "rwxp" if has_no_file => Kind::Anonymous,
        _ if permissions.ends_with('s') => Kind::Shared,
        _ => Kind::Other,
    };
    Some((usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?, kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &[u8] = b"\
1000-3000 rw-p 00002000 fe:00 42                         /opt/caf\xe9
3000-5000 rw-p 00000000 00:00 0
5000-9000 rw-p 00000000 00:00 0                          [heap]
a000-b000 rw-p 00000000 00:00 0
b000-c000 r--p 00000000 00:00 0
c000-d000 rw-s 00000000 00:01 0                          /SYSV00000000 (deleted)
";

    #[test]
    fn only_private_writable_anonymous_memory_with_no_holes_is_found() {
        assert_eq!(find(LIST, &(0x4fff..0x5001)), Some(vec![0x3000..0x5000, 0x5000..0x9000]));
        assert_eq!(find(LIST, &(0xa000..0xb000)).unwrap().len(), 1);
        for bytes in [0x2fff..0x4000, 0x8000..0xa001, 0xa000..0xb001, 0xc000..0xc001, 0xd000..0xd001] {
            assert_eq!(find(LIST, &bytes), None, "{bytes:x?}");
        }
    }
}
