//! Starting and ending: the one runtime that `MPI_Init` and all sessions share.
//!
//! A process joins its job once and leaves it once. It leaves in `MPI_Finalize`, unless it has used sessions: another
//! may then follow at any time, so it leaves at exit.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::thread::{self, ThreadId};

use ferrule_core::{Comm, Datatype, Runtime, Settings, Tag, ensure, error};

use crate::abi::{Constant, mpi};
use crate::attribute::Value;
use crate::failure::{Failure, Result};
use crate::handle::{Object, RawHandle, lock};
use crate::handler::Errhandler;

/// This process's membership of its job.
pub(crate) struct Membership {
    pub(crate) world: Comm,
    pub(crate) alone: Comm,
    /// The predefined attributes.
    pub(crate) attributes: [(Constant, Option<Value>); 7],
    /// The parent communicator's handle, which goes stale when the program frees it.
    pub(crate) parent: Option<RawHandle>,
}

/// What `MPI_Init` settled.
pub(crate) struct Initialization {
    pub(crate) thread_level: i32,
    pub(crate) main_thread: ThreadId,
}

static MEMBERSHIP: OnceLock<Membership> = OnceLock::new();
/// The runtime, from when the process has joined until it has left.
static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());
static INITIALIZATION: OnceLock<Initialization> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);
/// How many sessions are open, once there has been one. Joining and leaving hold this lock.
static SESSIONS: Mutex<Option<usize>> = Mutex::new(None);

#[inline]
pub(crate) fn runtime() -> Result<&'static Runtime> {
    // SAFETY: it is null, or points into `MEMBERSHIP`.
    unsafe { RUNTIME.load(Acquire).as_ref() }.ok_or_else(absence)
}

pub(crate) fn membership() -> Result<&'static Membership> {
    runtime().and_then(|_| MEMBERSHIP.get().ok_or_else(absence))
}

pub(crate) fn initialization() -> Result<&'static Initialization> {
    INITIALIZATION.get().ok_or_else(absence)
}

pub(crate) fn is_finalized() -> bool {
    FINALIZED.load(Acquire)
}

#[cold]
fn absence() -> Failure {
    let when = if is_finalized() { "after MPI_Finalize" } else { "before MPI_Init" };
    error!(Other, "it was called {when}").into()
}

/// Why `handle` names nothing, if it is one of the communicators that only `MPI_Init` makes.
pub(crate) fn explain_absence(handle: RawHandle) -> Option<Failure> {
    let is_running = INITIALIZATION.get().is_some() && !is_finalized();
    ((handle.is(mpi::COMM_WORLD) || handle.is(mpi::COMM_SELF)) && !is_running).then(absence)
}

/// The settings, also before the process has joined. Joining reports a value that cannot be read.
pub(crate) fn settings() -> &'static Settings {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings::from_environment().unwrap_or_default().0);
    MEMBERSHIP.get().map_or_else(|| &*SETTINGS, |membership| membership.world.runtime().settings())
}

/// Joins the job by way of `start`, unless the process has. The caller holds the lock.
fn join(start: fn() -> ferrule_core::Result<(Comm, Comm)>) -> Result<&'static Membership> {
    if MEMBERSHIP.get().is_some() {
        return membership();
    }
    crate::for_rust::keep();
    let (world, alone) = start()?;
    let value = |value: i32| Some(Value::Int(Arc::new(value)));
    let attributes = [
        (mpi::TAG_UB, value(Tag::MAX.0 as i32)),
        (mpi::HOST, value(mpi::PROC_NULL.get())),
        (mpi::IO, value(mpi::ANY_SOURCE.get())),
        (mpi::WTIME_IS_GLOBAL, value(0)),
        (mpi::APPNUM, world.runtime().app_number().and_then(|number| value(number as i32))),
        (mpi::UNIVERSE_SIZE, world.runtime().universe_size().and_then(|size| value(size as i32))),
        (mpi::X_FT, value(world.runtime().outlives_ranks().into())),
    ];
    let parent = world.connect_to_parent()?.map(|parent| Comm::slab().insert(parent)).transpose()?.map(|parent| {
        let mut notes = parent.notes();
        (notes.name, notes.handler) = (Some(b"MPI_COMM_PARENT".into()), Some(Errhandler::at_launch()));
        parent.raw()
    });
    let membership = MEMBERSHIP.get_or_init(|| Membership { world, alone, attributes, parent });
    RUNTIME.store(std::ptr::from_ref(membership.world.runtime()).cast_mut(), Release);
    Ok(membership)
}

fn leave() -> Result<()> {
    let (runtime, Membership { world, .. }) = (runtime()?, membership()?);
    if runtime.settings().check && !runtime.is_forked() {
        // Those of `MPI_Type_create_f90_real` and its like may not be freed.
        let is_own = |datatype: &Datatype| !datatype.contents().types().is_empty();
        for (left, noun) in
            [(Datatype::slab().count(is_own), "datatypes"), (Comm::slab().count(|_| true), "communicators")]
        {
            if left > 0 {
                runtime.say(format_args!("check: {noun} not freed at finalize: {left}"));
            }
        }
    }
    let result = if ferrule_core::python_has_ended() {
        // The script may have failed, which only the exit status will tell.
        runtime.take_last_step("MPI_Finalize", || runtime.finalize(world).unwrap_or_else(|error| runtime.say(error)));
        Ok(())
    } else {
        runtime.finalize(world)
    };
    RUNTIME.store(std::ptr::null_mut(), Release);
    Ok(result?)
}

pub(crate) fn initialize(thread_level: i32) -> Result<()> {
    let _joining = lock(&SESSIONS);
    ensure!(INITIALIZATION.get().is_none(), Other, "MPI can be initialized only once");
    let Membership { world, alone, .. } = join(Runtime::start)?;
    world.runtime().await_job();
    if thread_level == mpi::THREAD_SINGLE.get() {
        world.runtime().expect_one_thread();
    }
    let chosen = Some(Errhandler::at_launch()).filter(|handler| !handler.raw().is(mpi::ERRORS_ARE_FATAL));
    for (handle, comm, name, handler) in [
        (mpi::COMM_WORLD, world, "MPI_COMM_WORLD", chosen.clone().or_else(Errhandler::initial)),
        (mpi::COMM_SELF, alone, "MPI_COMM_SELF", chosen),
    ] {
        let mut notes = Comm::slab().place(handle.into(), comm.clone()).notes();
        (notes.name, notes.handler) = (Some(name.into()), handler);
    }
    INITIALIZATION.get_or_init(|| Initialization { thread_level, main_thread: thread::current().id() });
    Ok(())
}

pub(crate) fn finalize() -> Result<()> {
    let comms = [mpi::COMM_SELF, mpi::COMM_WORLD].map(|comm| Comm::slab().get(comm.into()));
    let [Some(alone), Some(world)] = comms else { return Err(absence()) };
    // A child inherits its parent's exit handlers, but not its place in the job.
    if runtime()?.is_forked() {
        FINALIZED.store(true, Release);
        return Ok(());
    }
    // Libraries hang their own last calls on these attributes, so MPI must still work.
    alone.delete_attributes()?;
    world.delete_attributes()?;
    let runtime = runtime()?;
    for attachment in [alone.attachment(), world.attachment(), runtime.attachment()] {
        runtime.detach_buffer(attachment);
    }
    if lock(&SESSIONS).is_none() {
        leave()?;
    }
    FINALIZED.store(true, Release);
    alone.release().and(world.release()).map(drop)
}

pub(crate) fn open_session() -> Result<()> {
    extern "C" fn leave_at_exit() {
        let is_done = *lock(&SESSIONS) == Some(0) && (INITIALIZATION.get().is_none() || is_finalized());
        if is_done {
            let _ = leave();
        }
    }
    let mut sessions = lock(&SESSIONS);
    let has_left = MEMBERSHIP.get().is_some() && runtime().is_err();
    ensure!(!has_left, Other, "the process left its job in MPI_Finalize; start a first session before that");
    join(Runtime::start_alone)?;
    if sessions.is_none() {
        // SAFETY: it has no preconditions.
        unsafe { libc::atexit(leave_at_exit) };
    }
    *sessions.get_or_insert(0) += 1;
    Ok(())
}

pub(crate) fn close_session() {
    *lock(&SESSIONS).get_or_insert(1) -= 1;
}

/// Prints `message` and ends the processes of `comm`. That takes the whole job, unless that is `MPI_COMM_SELF` and the
/// job outlives its ranks.
pub(crate) fn abort_within(comm: RawHandle, message: &str, status: i32) -> ! {
    if let Some(runtime) = runtime().ok().filter(|runtime| comm.is(mpi::COMM_SELF) && runtime.outlives_ranks()) {
        runtime.say(message);
        runtime.exit(status);
    }
    abort(message, status)
}

/// Prints `message` and ends the job.
pub(crate) fn abort(message: &str, status: i32) -> ! {
    if let Some(membership) = MEMBERSHIP.get() {
        membership.world.runtime().say(message);
    } else {
        eprintln!("ferrule: {message}");
    }
    if let Ok(runtime) = runtime() {
        runtime.abort(status);
    }
    // SAFETY: neither has preconditions. Exit handlers are skipped, since they may call MPI.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}
