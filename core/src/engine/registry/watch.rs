//! Hearing from the kernel, through `userfaultfd`, when watched memory is unmapped, moved or discarded.
//!
//! Mappings are registered for write protection with no page protected, so no fault is ever trapped. A thread that
//! changes one waits in its system call until the report has been read, and a monitor thread does that. The rules:
//!
//! 1. The monitor never ends, and never allocates or frees, since the allocator may unmap and so wait for it. Nor does
//!    anyone who holds the lock on the news.
//! 2. It raises `has_news` before it reads. So once a change has returned, any thread finds the flag raised.
//! 3. Another thread can reuse an address while the change has yet to return, and `shmat` replaces memory with no
//!    report at all. [`Watch::is_intact`] catches both.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, Mutex, OnceLock, PoisonError};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Changes that are kept apart. With more, everything counts as changed.
const CAPACITY: usize = 256;

/// The numbers of `<linux/userfaultfd.h>`. Its structures are all arrays of 64-bit words.
mod uffd {
    pub(super) const USER_MODE_ONLY: i32 = 1;
    pub(super) const VERSION: u64 = 0xaa;
    /// Reports of `mremap`, of `madvise` and of `munmap`.
    pub(super) const FEATURES: u64 = 1 << 2 | 1 << 3 | 1 << 6;
    pub(super) const MODE_WRITE_PROTECT: u64 = 2;
    pub(super) const EVENT_REMAP: u8 = 0x14;
    nix::ioctl_readwrite!(api, 0xaa, 0x3f, [u64; 3]);
    nix::ioctl_readwrite!(register, 0xaa, 0x00, [u64; 4]);
    nix::ioctl_read!(unregister, 0xaa, 0x01, [u64; 2]);
    nix::ioctl_readwrite!(resume, 0xaa, 0x07, [u64; 4]);
}

/// The ranges that have changed.
#[derive(Clone, Copy)]
struct News {
    changes: [(usize, usize); CAPACITY],
    len: usize,
}

impl News {
    fn add(&mut self, start: u64, end: u64) {
        if self.len == CAPACITY {
            (self.changes[0], self.len) = ((0, usize::MAX), 1);
        }
        self.changes[self.len] = (start as usize, end as usize);
        self.len += 1;
    }
}

pub(super) struct Watch {
    descriptor: OwnedFd,
    has_news: AtomicBool,
    news: Mutex<News>,
    started: Barrier,
}

impl Watch {
    /// The process's watch, for the first caller only, since news is told once. `None` where the kernel or a container
    /// does not allow one.
    pub(super) fn claim() -> Option<&'static Self> {
        static CLAIMED: OnceLock<()> = OnceLock::new();
        CLAIMED.set(()).ok()?;
        Self::start()
    }

    pub(super) fn start() -> Option<&'static Self> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | uffd::USER_MODE_ONLY;
        // SAFETY: the first call gives a new descriptor, and the second stays within its argument.
        let descriptor = unsafe {
            let number = Errno::result(libc::syscall(libc::SYS_userfaultfd, flags)).ok()?;
            let descriptor = OwnedFd::from_raw_fd(number as i32);
            uffd::api(descriptor.as_raw_fd(), &mut [uffd::VERSION, uffd::FEATURES, 0]).ok()?;
            descriptor
        };
        let news = Mutex::new(News { changes: [(0, 0); CAPACITY], len: 0 });
        let watch = Self { descriptor, has_news: false.into(), news, started: Barrier::new(2) };
        // A kernel before 5.13 does not know the question, and gives the answer that stands for "intact" to any.
        let unwatched = (&raw const watch).addr() & !(page_size() - 1);
        (watch.ask(&(unwatched..unwatched + page_size())) == Err(Errno::ENOENT)).then_some(())?;
        let watch = &*Box::leak(Box::new(watch));
        crate::threads::spawn(|| watch.monitor()).ok()?;
        // A thread allocates as it starts.
        watch.started.wait();
        Some(watch)
    }

    fn monitor(&self) {
        self.started.wait();
        let mut waiting = [PollFd::new(self.descriptor.as_fd(), PollFlags::POLLIN)];
        // If the program closes the descriptor, nothing is intact from then on.
        while waiting[0].revents() != Some(PollFlags::POLLNVAL) {
            let _ = poll(&mut waiting, PollTimeout::NONE);
            let (mut news, mut report) = (self.news.lock().unwrap_or_else(PoisonError::into_inner), [[0; 8]; 4]);
            self.has_news.store(true, SeqCst);
            while nix::unistd::read(&self.descriptor, report.as_flattened_mut()) == Ok(size_of_val(&report)) {
                let [_, first, second, len] = report.map(u64::from_ne_bytes);
                if report[0][0] == uffd::EVENT_REMAP {
                    [first, second].into_iter().for_each(|start| news.add(start, start + len));
                } else {
                    news.add(first, second);
                }
            }
        }
    }

    /// Starts watching a whole mapping. Watching a part would split it, and the program could no longer `mremap` it.
    pub(super) fn add(&self, mapping: &Range<usize>) -> bool {
        let mut request = [mapping.start as u64, mapping.len() as u64, uffd::MODE_WRITE_PROTECT, 0];
        // SAFETY: the call stays within its argument, and changes no memory's contents.
        unsafe { uffd::register(self.descriptor.as_raw_fd(), &mut request) }.is_ok()
    }

    /// Stops watching what is left of a mapping. If that fails, reports just go on coming.
    pub(super) fn remove(&self, mapping: &Range<usize>) {
        // SAFETY: the call stays within its argument, and changes no memory's contents.
        let _ =
            unsafe { uffd::unregister(self.descriptor.as_raw_fd(), &mut [mapping.start as u64, mapping.len() as u64]) };
    }

    /// Whether these pages lie in one watched mapping, with no report of any change still on its way.
    pub(super) fn is_intact(&self, pages: &Range<usize>) -> bool {
        self.ask(pages) == Err(Errno::EINVAL)
    }

    /// Asks to resume faults of a kind that anonymous memory cannot have. The kernel refuses with `EAGAIN` while a
    /// report is unread, with `ENOENT` unless the pages are in one watched mapping, and only then with `EINVAL`.
    fn ask(&self, pages: &Range<usize>) -> nix::Result<i32> {
        // SAFETY: the call stays within its argument, and changes no memory's contents.
        unsafe { uffd::resume(self.descriptor.as_raw_fd(), &mut [pages.start as u64, pages.len() as u64, 0, 0]) }
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.has_news.load(SeqCst)
    }

    /// The ranges that have changed since the last call.
    pub(super) fn take_news(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let mut news = self.news.lock().unwrap_or_else(PoisonError::into_inner);
        self.has_news.store(false, SeqCst);
        news.changes.into_iter().take(std::mem::take(&mut news.len)).map(|(start, end)| start..end)
    }
}

/// Lets a forked child have these registered `bytes`, which libibverbs keeps from it if anyone in the process has asked
/// for safety from `fork`. A kernel that allows a watch needs no such measure, since it copies pinned pages for the
/// child.
pub(super) fn pass_to_children(bytes: &Range<usize>) {
    let start = bytes.start / page_size() * page_size();
    // SAFETY: this advice changes no contents.
    unsafe { libc::madvise(start as _, bytes.end - start, libc::MADV_DOFORK) };
}

pub(super) fn page_size() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
