//! Finds the processes that ranks have started, however they have regrouped. Only signals need this.

use std::collections::HashMap;
use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};

struct Process {
    id: Pid,
    parent: Pid,
    session: Pid,
}

/// Every process below this one.
pub(crate) fn descendants() -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    all().for_each(|process| children.entry(process.parent).or_default().push(process.id));
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut visited = 0;
    while let Some(parent) = found.get(visited) {
        found.extend(children.remove(parent).unwrap_or_default());
        visited += 1;
    }
    found
}

/// Every process in the session that `leader` made.
pub(crate) fn in_session(leader: Pid) -> Vec<Pid> {
    all().filter(|process| process.session == leader).map(|process| process.id).collect()
}

/// Whether a process has a handler for a signal.
pub(crate) fn catches(process: Pid, signal: Signal) -> bool {
    let status = fs::read(format!("/proc/{process}/status")).unwrap_or_default();
    let mask = String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| u128::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as i32 - 1) & 1 != 0)
}

/// Whether a process has a use for a signal. A shell with a trap on its exit catches every one, only to die of it.
pub(crate) fn handles(process: Pid, signal: Signal) -> bool {
    catches(process, signal) && !(catches(process, Signal::SIGVTALRM) && catches(process, Signal::SIGSYS))
}

/// Signals those of `processes` that are still there.
pub(crate) fn signal(processes: impl IntoIterator<Item = Pid>, signal: Signal) {
    for process in processes {
        let _ = kill(process, signal);
    }
}

fn all() -> impl Iterator<Item = Process> {
    // A /proc of another pid namespace has numbers that mean other processes here.
    let is_ours = fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == getpid().to_string().as_str());
    fs::read_dir("/proc").ok().filter(|_| is_ours).into_iter().flatten().flatten().filter_map(|entry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // After the name come the state, the parent, the group and the session.
        let mut fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
        let mut second = || fields.nth(1)?.parse().ok().map(Pid::from_raw);
        Some(Process { id, parent: second()?, session: second()? })
    })
}
