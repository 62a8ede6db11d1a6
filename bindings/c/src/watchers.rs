//! Requests that need work of the bindings when they start, complete or are freed. That is done on the program's thread.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_core::{Request, Runtime};

use crate::handle::lock;

/// What happens to a request.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub(crate) enum Event {
    Starting,
    Completed,
    Freed,
}

type Watcher = Box<dyn FnMut(Event) + Send>;

static WATCHERS: Mutex<BTreeMap<u32, Watcher>> = Mutex::new(BTreeMap::new());
static IS_ANY_WATCHED: AtomicBool = AtomicBool::new(false);

#[inline]
pub(crate) fn is_any_watched() -> bool {
    IS_ANY_WATCHED.load(Relaxed)
}

/// Tells the watcher of `request`, if there is one, of `events`.
#[inline]
pub(crate) fn notify(request: Request, events: &[Event]) {
    #[cold]
    fn look_up(request: Request, events: &[Event]) {
        let mut watchers = lock(&WATCHERS);
        let Some(watcher) = watchers.get_mut(&request.bits()) else { return };
        events.iter().for_each(|&event| watcher(event));
        if events.contains(&Event::Freed) {
            watchers.remove(&request.bits());
            IS_ANY_WATCHED.store(!watchers.is_empty(), Relaxed);
        }
    }
    if is_any_watched() {
        look_up(request, events);
    }
}

/// Stops watching a request that the program gives up. One that is still active keeps what it works on for ever.
pub(crate) fn release(runtime: &Runtime, request: Request) {
    if is_any_watched() {
        if runtime.all_complete([request].into_iter()) == Ok(true) {
            notify(request, &[Event::Freed]);
        }
        lock(&WATCHERS).remove(&request.bits());
    }
}

/// Tells a `watcher` what happens to a request from now on. It may hear of one completion several times.
pub(crate) fn watch(request: Request, watcher: impl FnMut(Event) + Send + 'static) {
    let mut watchers = lock(&WATCHERS);
    watchers.insert(request.bits(), Box::new(watcher));
    IS_ANY_WATCHED.store(true, Relaxed);
}
