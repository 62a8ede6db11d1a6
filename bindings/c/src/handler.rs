//! Error handlers, and the way from a failed call to the right one.

use std::ffi::c_void;

use ferrule_core::{Comm, InitialErrhandler, calls};

use crate::abi::{Abi, Constant, mpi};
use crate::arguments::Function;
use crate::dialect::Dialect;
use crate::failure::{Cause, Failure, Result};
use crate::handle::{Held, Object, RawHandle, object};
use crate::procedures::files::File;
use crate::procedures::sessions::Session;
use crate::procedures::windows::Win;
use crate::word::Word;
use crate::{code, life};

/// What happens when a call fails.
pub(crate) enum Errhandler {
    /// The job ends, or with `MPI_ERRORS_ABORT` as much of it as `MPI_Abort` on the communicator would end.
    Fatal,
    Return,
    /// The program's function is called. It serves the kind of object whose null handle is `serves`.
    Call {
        function: Function,
        serves: Constant,
        kind: u32,
        dialect: Dialect,
    },
}

object!(Errhandler, 5, ERRHANDLER_NULL, Errhandler, "error handler";
    fn predefined(handle: RawHandle) -> Option<Self> {
        let all =
            [(mpi::ERRORS_ARE_FATAL, Self::Fatal), (mpi::ERRORS_ABORT, Self::Fatal), (mpi::ERRORS_RETURN, Self::Return)];
        Constant::select(handle.0, all)
    }
);

impl Errhandler {
    /// A predefined handler.
    pub(crate) fn named(handle: Constant) -> Held<Self> {
        Self::slab().get_or_make(handle.into()).expect("it is predefined").hold()
    }

    /// The initial error handler, which `mpiexec` or a spawn may have chosen.
    pub(crate) fn at_launch() -> Held<Self> {
        Self::named(match life::settings().initial_errhandler {
            InitialErrhandler::Fatal => mpi::ERRORS_ARE_FATAL,
            InitialErrhandler::Abort => mpi::ERRORS_ABORT,
            InitialErrhandler::Return => mpi::ERRORS_RETURN,
        })
    }

    /// `MPI_ERRORS_ARE_FATAL`, for a communicator that inherits no handler.
    ///
    /// In MPICH such a communicator follows the handler that `MPI_COMM_WORLD` is given later, and programs built for
    /// it rely on that. So with its ABI the communicator has none.
    pub(crate) fn initial() -> Option<Held<Self>> {
        (!Abi::Mpich.is_ours()).then(|| Self::named(mpi::ERRORS_ARE_FATAL))
    }
}

/// The argument of a call that decides whose handler hears of its failure.
#[derive(Clone, Copy)]
#[allow(dead_code)]
pub(crate) enum Site {
    Comm(RawHandle),
    Win(RawHandle),
    Session(RawHandle),
    File(RawHandle),
    /// A call about files that has no file: the handler is that of `MPI_FILE_NULL`.
    Files,
    /// A call that makes an object, and is given the handler for it.
    Errhandler(RawHandle),
    /// A call of the tool interface, which has no handlers.
    Tool,
    Nowhere,
}

/// A handler, and the handle to give it.
pub(crate) type Target = (Held<Errhandler>, RawHandle);

impl Site {
    fn target(self) -> Option<Target> {
        fn of<T: Object>(handle: RawHandle) -> Option<Target> {
            Some((T::slab().get(handle)?.notes().handler.clone()?, handle))
        }
        let own = match self {
            Self::Comm(comm) if comm.is(mpi::COMM_SELF) || comm.is(mpi::COMM_WORLD) => return of::<Comm>(comm),
            Self::Comm(comm) => of::<Comm>(comm),
            Self::Win(win) => of::<Win>(win),
            Self::File(file) => of::<File>(file).or_else(|| Self::Files.target()),
            Self::Files => Some((File::default_handler(), mpi::FILE_NULL.into())),
            Self::Session(session) => of::<Session>(session),
            Self::Errhandler(handler) => Errhandler::slab().get_or_make(handler).map(|handler| {
                let object = if let Errhandler::Call { serves, .. } = **handler { serves } else { mpi::COMM_NULL };
                (handler.hold(), object.into())
            }),
            _ => None,
        };
        // MPI 4.0 moved errors that have no object from MPI_COMM_WORLD to MPI_COMM_SELF. Older programs set only the
        // former's handler, so that still applies until the program sets the latter's.
        own.or_else(|| of::<Comm>(mpi::COMM_SELF.into())).or_else(|| of::<Comm>(mpi::COMM_WORLD.into()))
    }

    /// Runs the handler on `code`, and returns the code as the handler leaves it.
    pub(crate) fn handle(self, code: i32) -> i32 {
        Self::run(self.target(), code, None)
    }

    fn run(target: Option<Target>, mut code: i32, mut culprit: Option<i32>) -> i32 {
        let (handler, object) = target.unwrap_or_else(|| (Errhandler::at_launch(), mpi::COMM_NULL.into()));
        match &**handler {
            Errhandler::Fatal => {
                let text = code::text_of(code).ok().filter(|text| !text.is_empty());
                let text =
                    text.map_or_else(|| format!("error code {code}"), |text| String::from_utf8_lossy(&text).into());
                // The class tells most, if the exit status can hold it.
                let status = code::class_of(code).ok().filter(|class| (1..128).contains(class)).unwrap_or(1);
                let scope = if handler.raw().is(mpi::ERRORS_ABORT) { object } else { mpi::COMM_WORLD.into() };
                life::abort_within(scope, &text, status)
            }
            Errhandler::Return => {}
            Errhandler::Call { function, dialect, .. } => {
                type Signature = unsafe extern "C-unwind" fn(*mut Word, *mut i32, ...);
                let (mut object, given) = (dialect.variable(object), culprit.as_mut().unwrap_or(&mut code));
                // SAFETY: the program gave this function as an error handler (rule 3 of the crate).
                unsafe { function.cast::<Signature>()(&raw mut object, given, std::ptr::null::<c_void>()) };
            }
        }
        code
    }
}

/// Runs the `body` of the exported function `call`, and gives what that returns.
///
/// Nothing unwinds out of `body`: a panic ends the process. An error handler runs after it, so a C++ program may throw
/// from there.
#[inline(always)]
pub(crate) fn enter(call: &'static str, body: impl FnOnce() -> Result<()>, site: impl FnOnce() -> Site) -> i32 {
    let result = without_unwinding(
        #[inline(always)]
        || {
            if calls::is_on() {
                // SAFETY: each exported function passes its own name, and this is inlined into it or into its general case.
                unsafe { calls::begin(call) };
            }
            let result = body();
            if calls::is_on() {
                calls::end();
            }
            result
        },
    );
    match result {
        Ok(()) => 0,
        Err(failure) => raise(call, failure, site()),
    }
}

/// Ends the process if `body` panics.
#[inline(always)]
pub(crate) fn without_unwinding<T>(body: impl FnOnce() -> T) -> T {
    struct AbortOnUnwind;
    impl Drop for AbortOnUnwind {
        fn drop(&mut self) {
            std::process::abort();
        }
    }
    let guard = AbortOnUnwind;
    let result = body();
    std::mem::forget(guard);
    result
}

#[cold]
#[inline(never)]
fn raise(call: &str, failure: Failure, site: Site) -> i32 {
    match (site, failure.cause()) {
        (Site::Tool, Cause::Code(code)) => *code,
        (Site::Tool, Cause::Error(_)) => mpi::T_ERR_INVALID.get(),
        _ => Site::run(
            failure.heir().or_else(|| failure.site().unwrap_or(site).target()),
            failure.to_code(call),
            failure.culprit(),
        ),
    }
}
