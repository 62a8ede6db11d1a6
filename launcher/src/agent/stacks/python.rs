//! Asking threads that run Python for their lines, in the way that [`ferrule_observe::python`] has prepared.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use ferrule_observe::python::{FILE, SIGNAL, read_stack};
use ferrule_observe::source::Frame;

use super::Thread;

/// How long all threads together have to answer. One that is stopped never does.
const PATIENCE: Duration = Duration::from_millis(500);
/// An answer is whole once it has not grown for this long.
const PAUSE: Duration = Duration::from_millis(10);

/// The frames of each thread that is given, of which no two are in one process.
pub(super) fn stacks(threads: impl IntoIterator<Item = Option<Thread>>) -> Vec<Vec<Frame>> {
    let files: Vec<_> = threads.into_iter().map(|thread| ask(thread?)).collect();
    let lengths = || Vec::from_iter(files.iter().flatten().map(|file| file.metadata().map_or(0, |it| it.len())));
    let (deadline, mut before) = (Instant::now() + PATIENCE, Vec::new());
    while Instant::now() < deadline {
        let now = lengths();
        if now == before && !now.contains(&0) {
            break;
        }
        before = now;
        std::thread::sleep(PAUSE);
    }
    files.into_iter().map(|file| file.map(read_stack).unwrap_or_default()).collect()
}

/// The file that the thread will answer in, if its process has one.
fn ask(thread: Thread) -> Option<File> {
    let is_ours = |entry: &fs::DirEntry| {
        fs::read_link(entry.path()).is_ok_and(|link| link.to_string_lossy().starts_with(&format!("/memfd:{FILE}")))
    };
    let entry = fs::read_dir(format!("/proc/{}/fd", thread.process)).ok()?.flatten().find(is_ours)?;
    let file = File::options().read(true).write(true).truncate(true).open(entry.path()).ok()?;
    thread.signal(SIGNAL);
    Some(file)
}
