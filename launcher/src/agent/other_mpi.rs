//! Finds out whether a job's program has loaded another MPI than Ferrule.
//!
//! A program built for Open MPI never speaks to this launcher, so only its memory map can tell. Rank 0 stands for all.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

/// Ferrule's own ranks have joined before this, and another MPI takes longer to start.
const FIRST_LOOK: Duration = Duration::from_millis(10);

pub(super) enum Loaded {
    Ferrule,
    /// Another MPI, with the path of its library.
    Other(String),
}

/// A watch on a rank that has not joined the job. An interpreter may load MPI at any time.
pub(super) struct Lookout {
    process: Pid,
    since: Instant,
    pub(super) due: Instant,
}

impl Lookout {
    pub(super) fn new(process: Pid) -> Self {
        let since = Instant::now();
        Self { process, since, due: since + FIRST_LOOK }
    }

    /// The MPI that the process or one below it has loaded by now. The looks grow rarer with time.
    pub(super) fn look(&mut self) -> Option<Loaded> {
        self.due = Instant::now() + FIRST_LOOK.max(self.since.elapsed() / 20);
        let mut family = vec![self.process.to_string()];
        while let Some(process) = family.pop() {
            let read = |file: &str| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
            let maps = read("maps");
            let libraries = BTreeSet::from_iter(libraries_in(&maps));
            if let Some(first) = libraries.first() {
                // With both, Ferrule is preloaded and is the one in use.
                let has_ferrule = libraries.iter().copied().any(is_ferrule);
                return Some(if has_ferrule { Loaded::Ferrule } else { Loaded::Other(first.display().to_string()) });
            }
            family.extend(read(&format!("task/{process}/children")).split_whitespace().map(String::from));
        }
        None
    }
}

/// A library that has been copied out of its installation is known by the name of a setting in it.
fn is_ferrule(library: &Path) -> bool {
    const MARK: &[u8] = b"FERRULE_TRANSPORTS";
    library.with_file_name("pkgconfig/ferrule.pc").exists()
        || fs::read(library).is_ok_and(|bytes| bytes.windows(MARK.len()).any(|part| part == MARK))
}

/// The C libraries of MPI in a memory map.
fn libraries_in(maps: &str) -> impl Iterator<Item = &Path> {
    let is_mpi = |file: &str| ["libmpi.so", "libmpich.so", "libmpi_abi.so"].iter().any(|name| file.starts_with(name));
    let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    paths.filter(move |path| path.rsplit('/').next().is_some_and(is_mpi)).map(Path::new)
}
