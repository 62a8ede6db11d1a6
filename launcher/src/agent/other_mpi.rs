//! Finds out whether a job's program has loaded another MPI than Ferrule.
//!
//! A program built for Open MPI never speaks to this launcher, so only its memory map can tell. Rank 0 stands for all.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

/// Ferrule's own ranks have joined before this, and another MPI takes longer to start.
const FIRST_LOOK: Duration = Duration::from_millis(10);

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

    /// The other MPI's library, if the process or one below it has one now. The looks grow rarer with time.
    pub(super) fn look(&mut self) -> Option<String> {
        self.due = Instant::now() + FIRST_LOOK.max(self.since.elapsed() / 20);
        let mut family = vec![self.process.to_string()];
        while let Some(process) = family.pop() {
            let read = |file: &str| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
            let maps = read("maps");
            let mut libraries = libraries_in(&maps);
            // With both, Ferrule is preloaded and is the one in use.
            if libraries.clone().any(|library| library.with_file_name("pkgconfig/ferrule.pc").exists()) {
                continue;
            }
            if let Some(library) = libraries.next() {
                return Some(library.display().to_string());
            }
            family.extend(read(&format!("task/{process}/children")).split_whitespace().map(String::from));
        }
        None
    }
}

/// The C libraries of MPI in a memory map.
fn libraries_in(maps: &str) -> impl Iterator<Item = &Path> + Clone {
    let is_mpi = |file: &str| ["libmpi.so", "libmpich.so", "libmpi_abi.so"].iter().any(|name| file.starts_with(name));
    let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    paths.filter(move |path| path.rsplit('/').next().is_some_and(is_mpi)).map(Path::new)
}
