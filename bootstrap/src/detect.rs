//! Which launcher started this process, as its environment tells.

use std::env;

use crate::pmi::{Client, Ticket};
use crate::pmix::Pmix;
use crate::singleton::Singleton;
use crate::{Error, Job, Result};

const SLURM_REMEDY: &str = "Use `srun --mpi=pmi2` or `srun --mpi=pmix`, or run mpiexec inside the allocation.";
const REMEDY: &str = "Start it with Ferrule's mpiexec, or with a launcher that offers PMI-1 or PMIx.";

/// Variables in which launchers give a job's size, and what to do when that is all they give.
const SIZES: [(&str, &str); 8] = [
    ("PMI_SIZE", REMEDY),
    ("OMPI_COMM_WORLD_SIZE", REMEDY),
    ("MV2_COMM_WORLD_SIZE", REMEDY),
    ("MPIRUN_NPROCS", REMEDY),
    ("JSM_NAMESPACE_SIZE", REMEDY),
    ("FLUX_JOB_SIZE", REMEDY),
    ("PALS_LOCAL_SIZE", REMEDY),
    ("SLURM_STEP_NUM_TASKS", SLURM_REMEDY),
];

/// Joins the job that this process was started in, or makes a job of one if no launcher started it.
///
/// # Errors
/// If the launcher cannot be talked to. Running as a job of one instead would give wrong results in silence.
pub fn join() -> Result<Box<dyn Job>> {
    let job: Box<dyn Job> = if let Some(stream) = Ticket::from_environment().and_then(|ticket| ticket.enter().ok()) {
        match Client::start(stream) {
            // The rank is taken: this is a program that the rank itself has started.
            Err(Error::Refused(_)) => return Ok(Box::new(Singleton::new()?)),
            client => Box::new(client?),
        }
    } else if let Ok(descriptor) = env::var("PMI_FD") {
        Box::new(Client::inherit(&descriptor)?)
    } else if let Ok(address) = env::var("PMI_PORT") {
        Box::new(Client::connect(&address)?)
    } else if env::var_os("PMIX_RANK").is_some() {
        Box::new(Pmix::start()?)
    } else {
        refuse_unknown_launcher(|name| env::var(name).ok())?;
        return Ok(Box::new(Singleton::new()?));
    };
    flush_stdout_by_line();
    Ok(job)
}

/// Whether some launcher has started this process as a rank.
pub fn is_launched() -> bool {
    let is_set = |name| env::var_os(name).is_some();
    let has_protocol =
        Ticket::from_environment().is_some() || ["PMI_FD", "PMI_PORT", "PMIX_RANK"].into_iter().any(is_set);
    has_protocol || refuse_unknown_launcher(|name| env::var(name).ok()).is_err()
}

fn refuse_unknown_launcher(variable: impl Fn(&str) -> Option<String>) -> Result<()> {
    for (name, remedy) in SIZES {
        if let Some(size @ 2..) = variable(name).and_then(|size| size.parse::<u32>().ok()) {
            return Err(Error::Broken(format!(
                "this process is one of {size} ({name} says so), but its launcher offers no way to find the others.\n\
                 {remedy}"
            )));
        }
    }
    Ok(())
}

/// A launcher gives its ranks pipes, for which C buffers whole blocks: output would come late, and be lost in a crash.
fn flush_stdout_by_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: `stdout` is the C library's own stream, and both calls lock it.
    unsafe {
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
        libc::fflush(stdout);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<()> {
        refuse_unknown_launcher(|asked| (asked == name).then(|| value.to_owned()))
    }

    #[test]
    fn one_of_several_tasks_is_refused_with_a_remedy() {
        let message = with("SLURM_STEP_NUM_TASKS", "4").unwrap_err().to_string();
        assert!(message.contains("one of 4") && message.contains("--mpi=pmi2"), "{message}");
    }

    #[test]
    fn a_lone_task_or_a_batch_script_is_a_job_of_one() {
        assert!(with("SLURM_STEP_NUM_TASKS", "1").is_ok());
        assert!(with("SLURM_NTASKS", "4").is_ok());
    }
}
