//! Starting a program's own ranks.
//!
//! The executable is started again to be `mpiexec`, which needs a process with one thread and so runs before `main`.
//! That starts the executable once for each rank, and each runs up to the same call of [`launch`].

use std::cell::Cell;
use std::ffi::OsString;
use std::process::{Command, exit};
use std::{env, thread};

use ferrule_core::{Result, ensure, error};

use crate::Mpi;

/// Set for the process that is to be `mpiexec`.
const BE_LAUNCHER: &str = "_FERRULE_LAUNCHER";
/// Set for the ranks: which of their thread's calls of [`launch`] they were started for.
const CALL: &str = "_FERRULE_LAUNCH_CALL";

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = be_launcher_if_asked;

extern "C" fn be_launcher_if_asked() {
    if env::var_os(BE_LAUNCHER).is_some() {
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
/// same test, so what precedes the call runs in every rank too. What follows it runs only in the caller.
///
/// In a process that `mpiexec` or `srun` has started, it runs `program` as one of that job's ranks, however many.
pub fn launch(ranks: usize, program: impl FnOnce(&Mpi) -> Result<()>) -> Result<()> {
    thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
    let call = CALLS.replace(CALLS.get() + 1).to_string();
    match env::var(CALL) {
        Ok(wanted) if wanted != call => Ok(()),
        Ok(_) => exit(be_rank(program).inspect_err(|error| eprintln!("ferrule: {error}")).is_err().into()),
        Err(_) if ferrule_core::is_launched() => be_rank(program),
        Err(_) => start_ranks(ranks, &call),
    }
}

fn be_rank(program: impl FnOnce(&Mpi) -> Result<()>) -> Result<()> {
    let mpi = Mpi::init()?;
    if let Err(error) = program(&mpi) {
        mpi.world().comm.runtime().say(error);
        mpi.abort(1);
    }
    mpi.finalize()
}

fn start_ranks(ranks: usize, call: &str) -> Result<()> {
    let failed = |cause| error!(Spawn, "cannot start the ranks: {cause}");
    let own = env::current_exe().map_err(failed)?;
    // The test harness names each test's thread after it.
    let test = thread::current().name().filter(|&name| name != "main").map(OsString::from);
    let mut mpiexec = Command::new(&own);
    mpiexec.env(BE_LAUNCHER, "1").env(CALL, call).args(["-n", &ranks.to_string()]).arg(&own);
    let status = match test {
        None => mpiexec.args(env::args_os().skip(1)).status().map_err(failed)?,
        Some(test) => {
            let output = mpiexec
                .arg(test)
                .args(["--exact", "--include-ignored", "--nocapture", "--quiet"])
                .output()
                .map_err(failed)?;
            print!("{}", String::from_utf8_lossy(&output.stdout));
            eprint!("{}", String::from_utf8_lossy(&output.stderr));
            output.status
        }
    };
    ensure!(status.success(), ProcAborted, "the job of {ranks} ranks ended with {status}");
    Ok(())
}
