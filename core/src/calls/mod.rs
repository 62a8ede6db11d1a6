//! Following the program's calls, for `--profile`, `--profile-to`, `--timeline` and `--check`.
//!
//! A binding says when a call begins and ends, and the layers below note what happens in it. Each does so only if
//! following [is on](is_on), which costs a load and a branch. A call within a call, as from a callback, is part of the
//! outer one.

mod sites;
mod stack;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use ferrule_observe::journal::{Clock, Event, Journal, Message, Subject, Tally, Writer, now};
use ferrule_observe::python;
use ferrule_observe::source::Site;
use ferrule_transports::Peer;

use self::sites::Met;
pub(crate) use self::sites::SiteId;
use crate::envelope::{Context, Envelope};
use crate::lock::{BiasedLock, Shared};

static IS_ON: AtomicBool = AtomicBool::new(false);
static JOURNAL: OnceLock<Journal> = OnceLock::new();
/// An atomic instruction at the end of a send would wait until its message had reached the other core.
static BOOKS: LazyLock<BiasedLock<Books>> = LazyLock::new(|| BiasedLock::new(Books { writer: None, by_name: None }));

/// What all threads write when a call ends.
struct Books {
    writer: Option<Writer>,
    by_name: Option<ByName>,
}

impl Shared for Books {
    fn before_unlock(&mut self) {}

    fn allows_bias(&self) -> bool {
        true
    }
}

/// The tallies that `--profile` prints.
pub(crate) struct ByName {
    pub(crate) start: u64,
    pub(crate) calls: BTreeMap<&'static str, Tally>,
}

#[derive(Default)]
struct Thread {
    number: u32,
    met: Met,
    clock: Clock,
    /// How many calls it is in. The rest is about the outermost.
    depth: u32,
    name: &'static str,
    site: SiteId,
    start: u64,
    bytes: u64,
    /// What it has turned out to be, unless it is an ordinary call.
    subject: Option<Subject>,
    messages: Vec<Message>,
    /// The parts of it that have gone by waiting for one rank each, and when the last of those has ended.
    waits: Vec<(Subject, Tally)>,
    waited_until: u64,
    /// The engine's epoch at that time. While that stays the same, there is no need to ask the clock again.
    epoch: Option<u64>,
}

/// A Rust program's call: its name in the standard, and its place unless it is made by a drop.
type Named = (&'static str, Option<&'static Location<'static>>);

thread_local! {
    static THREAD: RefCell<Thread> = {
        static THREADS: AtomicU32 = AtomicU32::new(0);
        Thread { number: THREADS.fetch_add(1, Relaxed), ..Thread::default() }.into()
    };
    static NAMED: Cell<Option<Named>> = const { Cell::new(None) };
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with_writer(write: impl FnOnce(&mut Writer)) {
    BOOKS.lock().writer.as_mut().map(write);
}

/// The thread's storage is gone by the time that exit handlers run, and their calls are not followed.
#[inline(always)]
fn with_thread<T>(access: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    THREAD.try_with(|thread| thread.try_borrow_mut().ok().map(|mut thread| access(&mut thread))).ok().flatten()
}

/// The same, if the thread is in a call. The progress thread never is.
#[inline(always)]
fn with_call<T>(access: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    with_thread(|thread| (thread.depth > 0).then(|| access(thread))).flatten()
}

/// Whether calls are being followed.
#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Follows calls from now on: in a `journal`, by name for `--profile`, or else only so that their sites are known.
pub(crate) fn follow(journal: Option<(Journal, Writer)>, is_by_name: bool) {
    let (journal, writer) = journal.unzip();
    *BOOKS.lock() = Books { writer, by_name: is_by_name.then(|| ByName { start: now(), calls: BTreeMap::new() }) };
    journal.into_iter().for_each(|journal| JOURNAL.get_or_init(|| journal).begin());
    name_communicator(Context::WORLD, "MPI_COMM_WORLD");
    name_communicator(Context::SELF, "MPI_COMM_SELF");
    IS_ON.store(true, Relaxed);
}

pub(crate) fn journal() -> Option<&'static Journal> {
    JOURNAL.get()
}

pub(crate) fn take_by_name() -> Option<ByName> {
    BOOKS.lock().by_name.take()
}

pub(crate) fn name_communicator(context: Context, name: &str) {
    with_writer(|writer| writer.name_communicator(context.0, name));
}

/// Begins a call of the C library.
///
/// # Safety
///
/// Each `name` comes here from one exported function, through the same calls every time.
#[cold]
#[inline(never)]
pub unsafe fn begin(name: &'static str) {
    let anchor = 0_usize;
    let anchor = std::hint::black_box(&raw const anchor).expose_provenance();
    // SAFETY: the anchor is in this function's frame, and the caller answers for those above it.
    with_thread(|thread| thread.begin(name, |met| unsafe { met.in_c(name, anchor) }));
}

/// Ends the call that has last begun on this thread.
#[cold]
#[inline(never)]
pub fn end() {
    with_call(Thread::end);
}

/// Counts the `bytes` of one of the call's buffers.
#[cold]
pub fn count(bytes: usize) {
    with_call(|call| call.bytes += bytes as u64);
}

/// A Rust program's call, which lasts until the value is dropped.
#[must_use = "the call ends when this is dropped"]
pub struct RustCall {
    is_outermost: bool,
}

impl RustCall {
    /// Begins one with this `name` in the standard, made where the caller has been called.
    #[inline(always)]
    #[track_caller]
    pub fn begin(name: &'static str) -> Self {
        Self::begin_at(name, Some(Location::caller()))
    }

    /// Begins one at a given place, or at none. That is kept even while calls are not followed, since the stack cannot
    /// tell the library from the program.
    #[inline(always)]
    pub fn begin_at(name: &'static str, location: Option<&'static Location<'static>>) -> Self {
        #[cold]
        fn follow(name: &'static str, location: Option<&'static Location<'static>>) {
            with_thread(|thread| thread.begin(name, |met| met.in_rust(name, location)));
        }
        let is_outermost = NAMED.get().is_none();
        if is_outermost {
            NAMED.set(Some((name, location)));
            if is_on() {
                follow(name, location);
            }
        }
        Self { is_outermost }
    }
}

impl Drop for RustCall {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_outermost {
            if is_on() {
                end();
            }
            NAMED.set(None);
        }
    }
}

/// Has reports name a call and its place while a thread of the library's takes some `steps` for it.
pub(crate) fn named<T>(
    name: &'static str,
    location: Option<&'static Location<'static>>,
    steps: impl FnOnce() -> T,
) -> T {
    let outer = NAMED.replace(Some((name, location)));
    let value = steps();
    NAMED.set(outer);
    value
}

/// The site of the call that this thread is in, while calls are followed.
pub(crate) fn site() -> SiteId {
    with_call(|call| call.site).unwrap_or_default()
}

/// The same at any time. It takes some tens of microseconds.
pub(crate) fn find_site() -> Site {
    let Some((name, location)) = NAMED.get() else {
        let Site { call, frame } = stack::site();
        return Site { call, frame: python::caller().or(frame) };
    };
    sites::in_rust(name, location)
}

/// Notes that the call is a collective one, in which this rank has so many `bytes`.
#[cold]
pub(crate) fn note_collective(id: u64, context: Context, bytes: usize) {
    with_call(|call| {
        call.subject.get_or_insert(Subject::Collectives { id, context: context.0 });
        call.bytes = call.bytes.max(bytes as u64);
    });
}

/// Notes that the call is a test that has found nothing.
#[cold]
pub(crate) fn note_vain_poll() {
    with_call(|call| _ = call.subject.get_or_insert(Subject::Polls));
}

/// Notes data for a `peer` that is no message of the program's own.
#[cold]
pub(crate) fn note_traffic(peer: Peer, bytes: usize) {
    journal().inspect(|journal| journal.count_traffic(peer.0, bytes as u64));
}

/// Notes that a message has been started.
#[cold]
pub(crate) fn note_send(to: Peer, envelope: Envelope, bytes: usize) {
    note_traffic(to, bytes);
    if envelope.context.is_point_to_point() {
        with_call(|call| call.messages.push(message(true, call.start, to, envelope, bytes)));
    }
}

/// Notes that the program has learnt of a message's having left, at this `epoch` of the engine.
#[cold]
pub(crate) fn note_sent(to: Peer, envelope: Envelope, epoch: u64) {
    if envelope.context.is_point_to_point() {
        with_call(|call| call.end_wait(Subject::To(to.0), 0, epoch));
    }
}

/// Notes that the program has learnt of a message's arrival.
#[cold]
pub(crate) fn note_received(from: Peer, envelope: Envelope, bytes: usize, epoch: u64) {
    if envelope.context.is_point_to_point() {
        with_call(|call| {
            call.end_wait(Subject::From(from.0), bytes as u64, epoch);
            call.messages.push(message(false, call.waited_until, from, envelope, bytes));
        });
    }
}

#[inline(always)]
fn message(is_sent: bool, time: u64, peer: Peer, envelope: Envelope, bytes: usize) -> Message {
    Message { is_sent, time, peer: peer.0, context: envelope.context.0, tag: envelope.raw_tag(), bytes: bytes as u64 }
}

impl Thread {
    #[inline(always)]
    fn begin(&mut self, name: &'static str, site: impl FnOnce(&mut Met) -> SiteId) {
        self.depth += 1;
        if self.depth == 1 {
            (self.name, self.site) = (name, site(&mut self.met));
            (self.start, self.bytes, self.subject, self.epoch) = (self.clock.now(), 0, None, None);
            self.waited_until = self.start;
            journal().inspect(|journal| journal.set_under_way(self.number, self.site.0, self.start));
        }
    }

    /// Puts the time since the last wait's end down to this `subject`. Only a profile needs to know.
    #[inline(always)]
    fn end_wait(&mut self, subject: Subject, bytes: u64, epoch: u64) {
        if journal().is_some_and(|journal| journal.purpose().profile) {
            let until = if self.epoch.replace(epoch) == Some(epoch) { self.waited_until } else { self.clock.now() };
            let nanoseconds = until - std::mem::replace(&mut self.waited_until, until);
            self.waits.push((subject, Tally { count: 1, nanoseconds, bytes }));
        }
    }

    #[inline(always)]
    fn end(&mut self) {
        self.depth -= 1;
        if self.depth > 0 {
            return;
        }
        let (site, start, end) = (self.site.0, self.start, self.clock.now());
        // The Rust binding does not count its buffers.
        let is_counted = self.bytes > 0 || NAMED.get().is_none();
        let bytes = if is_counted { self.bytes } else { self.messages.iter().map(|message| message.bytes).sum() };
        let subject = match self.subject {
            Some(Subject::Polls) if !self.messages.is_empty() => Subject::Calls,
            subject => subject.unwrap_or(Subject::Calls),
        };
        let (mut as_owner, mut contended) = (BOOKS.lock_as_owner(), None);
        let Books { writer, by_name } =
            as_owner.as_deref_mut().unwrap_or_else(|| &mut **contended.insert(BOOKS.lock()));
        let tally = Tally { count: 1, nanoseconds: end - start, bytes };
        if let Some(by_name) = by_name {
            *by_name.calls.entry(self.name).or_default() += tally;
        }
        if let Some((writer, journal)) = writer.as_mut().zip(journal()) {
            for message in &self.messages {
                let is_timed = message.is_sent || self.epoch.is_some();
                writer.push(
                    self.number,
                    Event::Message(Message { time: if is_timed { message.time } else { end }, ..*message }),
                );
            }
            let event = match subject {
                Subject::Polls => Event::Polls { site, start, end, count: 1 },
                _ => Event::Call { site, start, end, bytes },
            };
            writer.push(self.number, event);
            writer.tally(site, subject, tally);
            self.waits.iter().for_each(|&(subject, wait)| writer.tally(site, subject, wait));
            journal.set_under_way(self.number, 0, 0);
        }
        self.messages.clear();
        self.waits.clear();
    }
}
