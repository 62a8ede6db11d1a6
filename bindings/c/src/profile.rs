//! `--profile`: timing each call. When it is off, a call pays one load and a branch.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use ferrule_core::{Comm, Profile};

use crate::handle::lock;

static IS_ON: AtomicBool = AtomicBool::new(false);
static PROFILE: Mutex<Option<Profile>> = Mutex::new(None);

thread_local! {
    /// For each call that this thread is in, the innermost last: when it began, and the bytes of its buffers.
    static CALLS: Cell<Vec<(Instant, u64)>> = const { Cell::new(Vec::new()) };
}

fn with_calls<T>(access: impl FnOnce(&mut Vec<(Instant, u64)>) -> Option<T>) -> Option<T> {
    // The thread's storage is gone by the time that exit handlers run.
    let accessed = CALLS.try_with(|cell| {
        let mut calls = cell.take();
        let result = access(&mut calls);
        cell.set(calls);
        result
    });
    accessed.ok().flatten()
}

#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub(crate) fn start() {
    *lock(&PROFILE) = Some(Profile::start());
    IS_ON.store(true, Relaxed);
}

#[cold]
pub(crate) fn begin_call() {
    with_calls(|calls| {
        calls.push((Instant::now(), 0));
        None::<()>
    });
}

/// Counts `bytes` for the call that this thread is in.
#[cold]
pub(crate) fn count(bytes: usize) {
    with_calls(|calls| calls.last_mut().map(|(_, total)| *total += bytes as u64));
}

#[cold]
pub(crate) fn end_call(call: &'static str) {
    if let Some(((start, bytes), profile)) = with_calls(Vec::pop).zip(lock(&PROFILE).as_mut()) {
        profile.record(call, start.elapsed(), bytes);
    }
}

pub(crate) fn report(world: &Comm) -> ferrule_core::Result<()> {
    let profile = lock(&PROFILE).take();
    profile.map_or(Ok(()), |profile| profile.report(world))
}
