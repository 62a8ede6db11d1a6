//! Starting a program's own ranks.
//!
//! The executable is started again to be `mpiexec`, which needs a process with one thread and so runs before `main`.
//! That starts the executable once for each rank, and each runs up to the same call of [`launch`].

use std::cell::Cell;
use std::ffi::OsString;
use std::fmt::Debug;
use std::path::Path;
use std::process::{Command, exit};
use std::time::Duration;
use std::{env, fs, thread};

use ferrule_core::{Result, ensure, error};

use crate::Mpi;

/// Set for the process that is to be `mpiexec`.
const BE_LAUNCHER: &str = "_FERRULE_LAUNCHER";
/// Set for the ranks: which thread's call of [`launch`] they were started for, and which of its calls.
const CALL: &str = "_FERRULE_LAUNCH_CALL";
/// The executable that has that call. A program that the ranks spawn inherits both variables.
const CALLER: &str = "_FERRULE_LAUNCH_CALLER";

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = be_launcher_if_asked;

extern "C" fn be_launcher_if_asked() {
    if env::var_os(BE_LAUNCHER).is_some() || env::args_os().nth(1).is_some_and(|it| ferrule_launcher::is_agent(&it)) {
        // SAFETY: there is no other thread yet. Ignoring SIGPIPE is what Rust would do before `main`.
        unsafe {
            env::remove_var(BE_LAUNCHER);
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        }
        exit(ferrule_launcher::mpiexec(env::args_os().skip(1).collect()).into());
    }
}

/// Runs `program` on this many `ranks` of this machine, and returns when all have succeeded or one has failed.
///
/// Call it from `main` or from a `#[test]`. Each rank is this executable run again, with the same arguments or for the
/// same test, so what precedes the call runs in every rank too. What follows it runs only in the caller. An error or a
/// panic in one rank ends the job, and so does a deadlock, after its report. [`Launch`] has options.
///
/// In a process that `mpiexec` or `srun` has started, it runs `program` as one of that job's ranks, however many.
pub fn launch(ranks: usize, program: impl FnOnce(&Mpi) -> Result<()>) -> Result<()> {
    Launch::new(ranks).here_or_there(|mpi| {
        if let Err(error) = program(&mpi) {
            mpi.runtime().say(error);
            mpi.abort(1);
        }
        mpi.finalize()
    })
}

/// [`launch`] with options, for a program that may return any error.
///
/// ```
/// # use std::{error::Error, time::Duration};
/// ferrule_mpi::Launch::new(2).timeout(Duration::from_secs(60)).check().run(|mpi| -> Result<(), Box<dyn Error>> {
///     let steps: u32 = "12".parse()?;
///     Ok((0..steps).try_for_each(|_| mpi.world().barrier())?)
/// })
/// # .unwrap();
/// ```
///
/// The options do not count in a process that `mpiexec` or `srun` has started.
#[derive(Clone, Debug)]
#[must_use = "no rank starts until it is run"]
pub struct Launch {
    ranks: usize,
    options: Vec<OsString>,
}

impl Launch {
    /// A job of this many `ranks`.
    pub fn new(ranks: usize) -> Self {
        Self { ranks, options: Vec::new() }
    }

    /// Ends the job after this long, with a report of where each rank is.
    pub fn timeout(self, limit: Duration) -> Self {
        self.options(["--timeout".into(), limit.as_secs_f64().to_string()])
    }

    /// Runs on these `hosts`, each a name or `NAME:SLOTS`, which are reached by ssh. They must have this executable at
    /// the same path.
    pub fn hosts(self, hosts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let hosts: Vec<_> = hosts.into_iter().map(|host| host.as_ref().to_owned()).collect();
        self.options(["-host".into(), hosts.join(",")])
    }

    /// Looks for mismatched types and collectives and for other mistakes, as `mpiexec --check` does.
    pub fn check(self) -> Self {
        self.options(["--check"])
    }

    /// Adds any of `mpiexec`'s options, such as `["--with-ft", "mpi"]`.
    pub fn options(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.options.extend(words.into_iter().map(Into::into));
        self
    }

    /// Runs `program` as [`launch`] does. Its error is printed as `main`'s would be.
    ///
    /// Each rank stays in the job [until it exits](Mpi::until_exit).
    pub fn run<E: Debug>(self, program: impl FnOnce(&'static Mpi) -> Result<(), E>) -> Result<()> {
        self.here_or_there(|mpi| {
            let mpi = mpi.until_exit();
            program(mpi).or_else(|error| {
                mpi.runtime().say(format_args!("{error:?}"));
                mpi.abort(1)
            })
        })
    }

    /// Starts the ranks, or is one of them.
    fn here_or_there(self, be_rank: impl FnOnce(Mpi) -> Result<()>) -> Result<()> {
        thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
        let own = env::current_exe().map_err(cannot_start)?;
        let call = format!("{} {:?}", CALLS.replace(CALLS.get() + 1), thread::current().name());
        match env::var(CALL).ok().filter(|_| env::var_os(CALLER).is_some_and(|caller| caller == own)) {
            Some(wanted) if wanted != call => Ok(()),
            Some(_) => {
                exit(Mpi::init().and_then(be_rank).inspect_err(|error| eprintln!("ferrule: {error}")).is_err().into())
            }
            None if ferrule_core::is_launched() => Mpi::init().and_then(be_rank),
            None => self.start_ranks(&own, &call),
        }
    }

    fn start_ranks(self, own: &Path, call: &str) -> Result<()> {
        let (Self { ranks, options }, mut mpiexec) = (self, Command::new(own));
        mpiexec.env(BE_LAUNCHER, "1").env(CALL, call).env(CALLER, own);
        mpiexec.args(["--on-deadlock", "abort"]).args(options).args(["-n", &ranks.to_string()]).arg(own);
        let status = match current_test(own) {
            None => mpiexec.args(env::args_os().skip(1)).status().map_err(cannot_start)?,
            Some(test) => {
                // With more threads, the harness keeps waking to look at the time, and no deadlock could be proved.
                let options = ["--exact", "--include-ignored", "--nocapture", "--quiet", "--test-threads=1"];
                let output = mpiexec.arg(test).args(options).output().map_err(cannot_start)?;
                print!("{}", String::from_utf8_lossy(&output.stdout));
                eprint!("{}", String::from_utf8_lossy(&output.stderr));
                output.status
            }
        };
        ensure!(status.success(), ProcAborted, "the job of {ranks} ranks ended with {status}");
        Ok(())
    }
}

fn cannot_start(cause: std::io::Error) -> ferrule_core::Error {
    error!(Spawn, "cannot start the ranks: {cause}")
}

/// The test that this thread runs, if it does. The harness names the thread after it, but any thread may have a name.
fn current_test(own: &Path) -> Option<String> {
    let name = thread::current().name().filter(|&name| name != "main")?.to_owned();
    // Only the harness can be asked for its tests, and it is known by a variable that it reads. The name is put together
    // here, so that this very line does not count.
    let (bytes, mark) = (fs::read(own).ok()?, std::hint::black_box(["RUST_TEST", "THREADS"]).join("_"));
    // SAFETY: each pointer comes with its length.
    let found = unsafe { libc::memmem(bytes.as_ptr().cast(), bytes.len(), mark.as_ptr().cast(), mark.len()) };
    let list =
        || Command::new(own).args([&name, "--exact", "--include-ignored", "--list", "--format=terse"]).output().ok();
    (!found.is_null() && list()?.stdout.starts_with(name.as_bytes())).then_some(name)
}
