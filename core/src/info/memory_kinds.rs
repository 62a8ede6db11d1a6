//! The kinds of memory that buffers may be in, as hints name them.

use super::Info;

/// The key that asks for kinds of memory, and tells which are supported.
pub const MEMORY_KINDS: &str = "mpi_memory_alloc_kinds";
/// The key with which a program promises to use only some of them with one object.
pub(super) const ASSERTED_KINDS: &str = "mpi_assert_memory_alloc_kinds";

/// Each supported kind, with the restrictors that it may have.
const SUPPORTED: [(&str, &[&str]); 3] = [
    ("mpi", &["alloc_mem", "win_allocate", "win_allocate_shared"]),
    ("system", &[]),
    ("cuda", &["host", "device", "managed"]),
];

fn kinds(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|kind| !kind.is_empty())
}

fn is_supported(kind: &str) -> bool {
    let mut words = kind.split(':');
    let name = words.next();
    SUPPORTED.iter().any(|&(known, restrictors)| name == Some(known) && words.all(|word| restrictors.contains(&word)))
}

/// The kinds that the program can have now, and then those of the `requested` ones that are supported, as they were spelled.
pub(crate) fn supported_kinds(requested: &str) -> String {
    let mut granted = vec!["mpi", "system"];
    granted.extend(ferrule_gpu::is_in_use().then_some("cuda"));
    for kind in kinds(requested).filter(|kind| is_supported(kind)) {
        if !granted.contains(&kind) && granted.join(",").len() + kind.len() < Info::MAX_VALUE {
            granted.push(kind);
        }
    }
    granted.join(",")
}

impl Info {
    /// Takes the program's assertion from its `hints`, if that names only supported kinds.
    pub(super) fn take_asserted_kinds(&mut self, hints: &Self) {
        if let Some(list) = hints.get(ASSERTED_KINDS).filter(|list| kinds(list).all(is_supported)) {
            self.set(ASSERTED_KINDS, list).expect("another info has held the value");
        }
    }
}
