//! The stand-in for NVIDIA's driver, and its counters.

use super::prelude::*;

/// The directory of the driver and of the library that relocates buffers.
pub(super) fn built() -> Quoted {
    once("stand-in", |directory| drop(run(format!("STAND_IN_BUILT={directory} {}", relocating("true")))))
}

/// Spares each command the building of the stand-in.
pub(super) fn share() {
    export("STAND_IN_BUILT", built().to_string_lossy());
}

/// Has a command find the stand-in as its driver. The script does the same, but takes longer than most jobs.
pub(super) fn with(command: &str) -> String {
    format!("LD_LIBRARY_PATH={} {command}", built())
}

/// Has every buffer of an ordinary MPI program reach the library as a device pointer.
pub(super) fn relocating(command: &str) -> String {
    format!("{} --relocate {} {command}", source("gpu/stand-in"), prefix())
}

pub(super) fn selftest() {
    run(format!("make -s -C {} OUT={} selftest", source("gpu/driver"), built()));
    run(format!("{} {}/selftest", source("gpu/stand-in"), built()));
}

/// The counters of all processes of some commands.
pub(super) struct Counts(String);

impl Counts {
    pub(super) fn during(commands: impl FnOnce()) -> Self {
        let directory = tempfile::tempdir_in(&*here()).unwrap();
        export("STAND_IN_COUNTS", directory.path().to_string_lossy());
        commands();
        export("STAND_IN_COUNTS", "");
        Self(list(&directory).into_iter().map(|process| read(directory.path().join(process))).collect())
    }

    #[track_caller]
    pub(super) fn total(&self, name: &str) -> u64 {
        let counts = find_all(&format!(r"^{name} (\d+)$"), &self.0);
        assert!(!counts.is_empty(), "no process has reported its {name}");
        counts.iter().map(|count| count.parse::<u64>().unwrap()).sum()
    }
}
