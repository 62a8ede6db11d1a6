//! Reading the ranks' stacks from outside: all of them on demand, and that of a thread which has crashed.

mod objects;
mod pause;
mod python;
mod walk;

use std::collections::BTreeMap;
use std::fs;

use ferrule_observe::crash::RELEASE;
use nix::unistd::Pid;

pub(super) use self::objects::Objects;
use self::walk::Memory;
use super::service::Crash;
use crate::wire::{RankId, Stack};

/// A thread of a process.
#[derive(Clone, Copy)]
struct Thread {
    process: Pid,
    id: Pid,
}

impl Thread {
    fn all_of(process: Pid) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
        entries.filter_map(move |entry| {
            Some(Self { process, id: Pid::from_raw(entry.file_name().to_str()?.parse().ok()?) })
        })
    }

    fn read(self, file: &str) -> String {
        let bytes = fs::read(format!("/proc/{}/task/{}/{file}", self.process, self.id)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }

    fn is_main(self) -> bool {
        self.id == self.process
    }

    /// Whether it is the library's own, or a worker that waits for work.
    fn is_idle(self) -> bool {
        let is_in_futex = || self.read("syscall").split(' ').next().is_some_and(|it| it.parse() == Ok(libc::SYS_futex));
        !self.is_main() && (self.read("comm").trim_end() == "ferrule" || is_in_futex())
    }

    /// The id that it knows itself by, which is another in a container.
    fn own_id(self) -> i32 {
        let status = self.read("status");
        let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
        ids.and_then(|ids| ids.split_whitespace().last()?.parse().ok()).unwrap_or(self.id.as_raw())
    }

    fn signal(self, signal: i32) {
        // SAFETY: it takes only numbers.
        unsafe { libc::syscall(libc::SYS_tgkill, self.process.as_raw(), self.id.as_raw(), signal) };
    }
}

/// The stacks of the threads of some `ranks` that are not idle. They stand still for as long as that takes.
pub(super) fn sample(ranks: &[(RankId, Pid)], objects: &mut Objects) -> Vec<(Stack, Vec<(RankId, i32)>)> {
    let of_rank =
        |&(rank, process)| Thread::all_of(process).filter(|it| !it.is_idle()).map(move |thread| (rank, thread));
    let (ranks, threads): (Vec<_>, Vec<_>) = ranks.iter().flat_map(of_rank).unzip();
    let in_machine_code =
        pause::while_stopped(&threads, |thread, registers| Ok(Memory::of(thread.process)?.walk(registers, objects)));
    let in_python = python::stacks(threads.iter().map(|&thread| Some(thread).filter(|it| it.is_main())));
    let mut stacks = BTreeMap::<_, Vec<_>>::new();
    for (((rank, thread), machine), python) in ranks.into_iter().zip(threads).zip(in_machine_code).zip(in_python) {
        let stack = match machine {
            Ok(machine) => Stack::Read { machine, python },
            Err(_) if !python.is_empty() => Stack::Read { machine: Vec::new(), python },
            Err(error) if thread.is_main() => Stack::Hidden(error.to_string()),
            // It may just have ended.
            Err(_) => continue,
        };
        stacks.entry(stack).or_default().push((rank, thread.process.as_raw()));
    }
    stacks.into_iter().collect()
}

/// The stack of a thread of a `process` that has crashed, which is then let go on and die.
pub(super) fn read_crash(process: Pid, crash: &Crash, objects: &mut Objects) -> Option<Stack> {
    let thread = Thread::all_of(process).find(|thread| thread.own_id() == crash.thread)?;
    let stack = match Memory::of(process) {
        Ok(memory) => {
            let (machine, python) = (memory.walk(crash.registers, objects), python::stacks([Some(thread)]).remove(0));
            Stack::Read { machine, python }
        }
        Err(error) => Stack::Hidden(error.to_string()),
    };
    thread.signal(RELEASE as i32);
    Some(stack)
}
